//! Poll-mode drivers: they move bursts of frames between a port and a core's pool.
//!
//! A port has two halves. Each core owns a [`Queue`], which never blocks. Whatever can block
//! belongs to the `Port`, which a control thread serves, or the caller where there are no threads.
//! `PortSpec` reads `KIND:NAME[,key=value...]` and opens both.
//!
//! ```
//! use pollwire_hugepages::Pool;
//! use pollwire_pmd::{Burst, MAX_BURST, OpenOptions, PortSpec};
//!
//! let spec: PortSpec = "shm:pmd-example,mtu=2044".parse()?;
//! let mut opened = spec.open(&OpenOptions::default())?;
//! let pool = Pool::map(opened.buffers + MAX_BURST)?;
//! let mut queue = opened.queues.remove(0)(&pool)?;
//! assert_eq!(queue.status().mtu, 2044);
//!
//! // One turn of a loop. Nobody else is on this fabric, so nothing comes.
//! let mut burst = Burst::with_capacity(MAX_BURST);
//! opened.port.service();
//! queue.receive(&mut burst, MAX_BURST);
//! assert!(burst.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![cfg_attr(not(feature = "std"), no_std)]
// Drivers share their plumbing, so a build with only some leaves part of it unused.
#![cfg_attr(all(feature = "std", not(feature = "drivers")), allow(dead_code, unused_imports))]

extern crate alloc;
#[cfg(all(test, feature = "loom"))]
extern crate self as pollwire_pmd;

mod address;
pub mod checksum;
#[cfg(feature = "std")]
mod driver;
mod frame;
pub mod ib;
pub mod ip;
#[cfg(feature = "std")]
mod link_watch;
#[cfg(feature = "memif")]
pub mod memif;
#[cfg(all(test, feature = "loom"))]
mod model;
#[cfg(feature = "std")]
mod needs;
mod nic;
#[cfg(feature = "std")]
mod os;
mod packet;
#[cfg(feature = "pcap")]
mod pcap;
#[cfg(feature = "std")]
mod port;
mod queue;
#[cfg(feature = "shm")]
mod shm;
#[cfg(feature = "std")]
mod spec;
#[cfg(feature = "tap")]
mod tap;
pub mod ud;
#[cfg(feature = "verbs")]
mod verbs;
#[cfg(feature = "std")]
mod wakeup;
#[cfg(feature = "xdp")]
mod xdp;

// The atomics of our own rings and wake-ups, which the models replace.
#[cfg(all(feature = "std", not(all(test, feature = "loom"))))]
use std::sync::atomic;

#[cfg(all(test, feature = "loom"))]
use model::atomic;

pub use address::{
    FULL_MEMBER, IpoibAddress, LinkAddress, LinkKind, MacAddress, ParseAddressError,
};
#[cfg(feature = "std")]
pub use driver::SpecError;
#[cfg(feature = "std")]
pub use needs::{HostDevice, Needs};
pub use nic::{Nic, NicQueue};
#[cfg(feature = "std")]
pub use os::SocketFile;
pub use packet::{Burst, Checksum, Destination, Flags, Packet};
#[cfg(feature = "std")]
pub use port::{OpenError, OpenOptions, Opened, Port, QueueSeed};
pub use queue::{Loss, Losses, MAX_BURST, Queue, Status};
pub use smoltcp::time::{Duration, Instant};
#[cfg(feature = "std")]
pub use spec::PortSpec;
#[cfg(feature = "verbs")]
pub use verbs::needs_grh;
#[cfg(feature = "std")]
pub use wakeup::Wakeup;
