//! The socket API: small handles, calls that never block, and events that say when to call.
//!
//! A handle belongs to the stack that made it, and lives until it is closed, even after a failure.

mod event;
mod handle;
mod io;
mod listener;
mod stream;
mod udp;

pub use event::Event;
pub use handle::{TcpListener, TcpStream, UdpSocket};
pub use io::StreamIo;
