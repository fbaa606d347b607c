//! Packet memory: regions, the pool of fixed 16 KiB buffers, and the handle that owns one.
//!
//! A [`Pool`] belongs to one core. Its [`Buffer`]s go back to it when dropped, cannot leave the
//! thread, and keep the memory alive for as long as they do.
//!
//! ```
//! let pool = pollwire_hugepages::Pool::map(8)?;
//! let mut buffer = pool.take().expect("a new pool is full");
//! buffer.extend_from_slice(b"payload");
//! buffer.prepend(2).copy_from_slice(b"h:");
//! assert_eq!(&buffer[..], b"h:payload");
//! # Ok::<(), pollwire_hugepages::MapError>(())
//! ```

#![cfg_attr(not(feature = "std"), no_std)]
#![allow(unsafe_code)]

extern crate alloc;

mod backing;
#[cfg(feature = "std")]
mod budget;
mod buffer;
mod free_list;
mod pool;
#[cfg(feature = "std")]
mod region;

pub use backing::Backing;
pub use buffer::{BUFFER_SIZE, Buffer, CAPACITY, HEADROOM};
pub use pool::Pool;
#[cfg(feature = "std")]
pub use region::{MapError, Region};
