//! The network layer in virtual time, among simulated hosts, and the runtime that drives it.

mod adapter;
mod cores;
mod express;
mod footprint;
mod forwarding;
mod hostile;
mod lab;
mod local;
mod neighbors;
mod packets;
mod plans;
mod rules;
mod runtime;
mod wire;
