//! TCP and UDP.

use alloc::boxed::Box;

use smoltcp::time::Instant;

use crate::Discard;
use crate::net::{Datagram, Network, Notice, Upper};

/// Sizes for TCP and UDP.
#[derive(Clone, Debug, Default)]
pub struct SocketLimits {}

/// Where socket buffers come from.
pub trait SocketMemory {}

/// Socket memory for a host.
#[cfg(feature = "std")]
pub fn host_memory(
    _: &SocketLimits,
) -> Result<Box<dyn SocketMemory>, pollwire_hugepages::MapError> {
    struct Nothing;
    impl SocketMemory for Nothing {}
    Ok(Box::new(Nothing))
}

#[derive(Clone)]
pub(crate) struct Shared;

impl Shared {
    pub(crate) fn new(_cores: usize, _secret: [u8; 32]) -> Self {
        Self
    }
}

/// A transport with every port closed.
pub(crate) struct Transport;

impl Transport {
    pub(crate) fn new(_: &SocketLimits, _: Shared, _: usize, _: Box<dyn SocketMemory>) -> Self {
        Self
    }

    pub(crate) fn poll(&mut self, _: &mut Network, _budget: usize) -> usize {
        0
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        None
    }

    pub(crate) fn has_events(&self) -> bool {
        false
    }
}

impl Upper for Transport {
    fn deliver(&mut self, net: &mut Network, datagram: Datagram<'_>) {
        net.refuse(&datagram);
        net.discard(Discard::PortClosed, &datagram);
    }

    fn notify(&mut self, _: &mut Network, _: Notice) {}
}
