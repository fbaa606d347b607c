//! A poll-mode IP stack: IPoIB and Ethernet links, IPv4 and IPv6, forwarding, TCP and UDP.
//!
//! Each core has one [`Stack`]. It takes bytes and a time, makes no system call and reads no clock.
//! With `std`, the [`runtime`] pins a thread to each core and drives its stack.
//!
//! Here a host on a fabric in shared memory sends itself a datagram:
//!
//! ```
//! use pollwire_stack::runtime::{Config, Runtime};
//! use pollwire_stack::{Event, SocketError, UdpSocket};
//!
//! let config = Config::endpoint("shm:stack-example".parse()?, &["198.18.0.1/24".parse()?], &[])?;
//! let ourselves = "198.18.0.1:7".parse()?;
//! let runtime = Runtime::start(config, move |core| {
//!     UdpSocket::bind(core, 7)?.send_to(core, b"hello", ourselves)?;
//!     while core.turn() {
//!         if let Some(Event::Datagram(socket)) = core.next_event() {
//!             return socket.recv_with(core, |bytes, _| bytes.to_vec());
//!         }
//!     }
//!     Err(SocketError::WouldBlock)
//! })?;
//! assert_eq!(runtime.join(), [Ok(b"hello".to_vec())]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Talk to other hosts | [`TcpListener`], [`TcpStream`], [`UdpSocket`] and [`Event`] |
//! | Set addresses, routes and rules | [`plan`] |
//! | Run without threads or `std` | [`Stack`], [`Limits`] and [`Slab`] |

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
mod socket_limits;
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
pub use socket_limits::{CongestionControl, LimitError, SocketLimits};
pub use stack::{Seat, Stack};
#[cfg(feature = "std")]
pub use transport::host_memory;
pub use transport::{Arrival, Departure, Endpoint, Slab, SocketError, SocketMemory, StreamStats};
