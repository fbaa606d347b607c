//! InfiniBand management: what a port must ask of its subnet before IPoIB can send a packet.
//!
//! From the bottom up: RMPP cuts and joins long messages; an [`Agent`] runs transactions over it;
//! an [`sa::Client`] paces and retries queries; a [`Subnet`] keeps a port's link, groups and paths.
//! All of them take bytes and a time, and do no I/O. `Umad` connects an agent to a real port.

mod agent;
mod field;
mod mad;
mod port_state;
mod rmpp;
pub mod sa;
#[cfg(feature = "verbs")]
mod session;
mod subnet;
#[cfg(feature = "verbs")]
#[allow(unsafe_code)]
mod umad;

pub use agent::{Agent, Event, Reply, Transaction, TransferError};
pub use mad::{Datagram, GlobalRoute, Header, MAD_LEN, Message, Method, Peer, Route};
pub use port_state::{NotReady, Phase, PortState};
pub use rmpp::Fault;
pub use subnet::{Change, Link, Obstacle, Subnet};
#[cfg(feature = "verbs")]
pub use {
    session::Session,
    umad::{LocalPort, Umad, clock},
};
