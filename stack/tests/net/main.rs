//! The network layer in virtual time, among simulated hosts whose packets smoltcp reads and writes.

mod cores;
mod forwarding;
mod hostile;
mod lab;
mod local;
mod neighbors;
mod packets;
mod plans;
mod wire;
