//! A poll-mode IP stack: IPoIB and Ethernet links, IPv4 and IPv6, forwarding, TCP and UDP.
//!
//! Each core has one [`Stack`]. It takes bytes and a time, makes no system call and reads no clock.
//! With `std`, the [`runtime`] pins a thread to each core and drives its stack.

#![cfg_attr(not(feature = "std"), no_std)]
// A feature that is off closes the way into its code, and the linker drops what is behind it.
#![cfg_attr(not(all(feature = "tcp", feature = "udp")), allow(dead_code, unused_imports))]

extern crate alloc;

mod counters;
mod drops;
mod footprint;
mod limits;
mod net;
pub mod plan;
#[cfg(feature = "std")]
pub mod runtime;
mod socket;
mod stack;
mod transport;

pub use counters::{Counters, PortCounters};
pub use drops::{Discard, Discards, LastDiscard};
pub use footprint::Footprint;
pub use ipnet::IpNet;
pub use limits::{Limits, MAX_CORES, MAX_PORTS};
pub use net::{Conflict, Direction, Misfit, Monitor, NeighborEntry};
pub use smoltcp::time::{Duration, Instant};
pub use socket::{Event, StreamIo, TcpListener, TcpStream, UdpSocket};
pub use stack::{Seat, Stack};
#[cfg(feature = "std")]
pub use transport::host_memory;
pub use transport::{
    Arrival, CongestionControl, Departure, Endpoint, LimitError, Slab, SocketError, SocketLimits,
    SocketMemory, StreamStats,
};
