//! The reliable multi-packet protocol, which carries messages longer than one MAD.
//!
//! A [`Sender`] and a [`Receiver`] each handle one direction of one transaction. They take packets
//! and a time, and give packets back. Where the specification leaves a choice, they make Linux's.

mod packet;
mod receiver;
mod sender;

pub use packet::Fault;
pub(super) use packet::{Ack, Packet};
pub(super) use receiver::Receiver;
pub(super) use sender::Sender;
