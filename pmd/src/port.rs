//! The half of a port that may block, and how a port is opened.

use std::fmt::Display;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use pollwire_hugepages::Pool;

use crate::{LinkAddress, MacAddress, Queue};

/// Serves a port's slow work: handshakes, device events, address resolution.
///
/// Drop it after its queues.
pub trait Port: Send {
    /// Does what is due, and says how soon to be called again at the latest.
    fn service(&mut self) -> Duration;

    /// Becomes readable when [`service`](Self::service) has work. It never changes.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// One line for an operator: what the port is attached to, or what it is waiting for.
    fn describe(&self) -> String;

    /// One line on the way to a peer, on links that have paths.
    fn describe_path(&self, _peer: &LinkAddress) -> Option<String> {
        None
    }
}

/// What the user of a port asks of it.
#[derive(Clone, Debug)]
pub struct OpenOptions {
    /// The queues wanted: one a core. A port gives at least one, and may give fewer than this.
    pub queues: usize,
    /// The IP MTU wanted. A port that cannot carry it refuses to open.
    pub mtu: Option<u16>,
    /// The address that an Ethernet port is to use in place of its own.
    pub mac: Option<MacAddress>,
    /// How many destinations each IPoIB queue can have open.
    pub destinations: usize,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self { queues: 1, mtu: None, mac: None, destinations: 1 << 16 }
    }
}

/// Becomes a queue on the core that will poll it, given that core's pool.
pub type QueueSeed = Box<dyn FnOnce(&Pool) -> Result<Box<dyn Queue>, OpenError> + Send>;

/// A port that has just been opened.
pub struct Opened {
    /// The control half.
    pub port: Box<dyn Port>,
    /// The queues, for the first cores in order.
    pub queues: Vec<QueueSeed>,
    /// The most pool buffers that each queue holds at a time.
    pub buffers: usize,
}

/// Why a port could not be opened, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct OpenError {
    /// The step that failed, and how.
    pub cause: String,
    /// What the user can do.
    pub fix: String,
}

impl OpenError {
    /// Pairs a cause with its fix.
    pub fn new(cause: impl Display, fix: impl Display) -> Self {
        Self { cause: cause.to_string(), fix: fix.to_string() }
    }
}
