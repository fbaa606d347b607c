//! What the drivers need of Linux and of the processor.

mod doorbell;
mod interface;
mod memory;
mod poller;
mod socket;
mod socket_file;

pub(crate) use doorbell::Doorbell;
pub(crate) use interface::{Interface, Request};
pub(crate) use memory::{Mapping, SharedMemory, prefetch, prefetch_write, sealed_file};
pub(crate) use poller::Poller;
pub(crate) use socket::{Channel, Listener};
pub use socket_file::SocketFile;
