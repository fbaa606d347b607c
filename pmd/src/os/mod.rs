//! What the shared-memory drivers need of Linux and of the processor.

mod memory;
mod poller;
mod socket;

pub(crate) use memory::{SharedMemory, prefetch, prefetch_write};
pub(crate) use poller::Poller;
pub(crate) use socket::{Channel, Listener};
