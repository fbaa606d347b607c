//! TCP and UDP through the public API, in virtual time unless a test says otherwise.

mod allocation;
mod chatter;
mod cores;
mod crowds;
mod datagrams;
mod defects;
mod exchange;
mod hostile;
mod limits;
mod link;
mod peer;
mod recovery;
mod stamps;
mod streams;
mod turns;
mod world;
