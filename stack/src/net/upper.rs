//! What the network layer hands up to TCP and UDP.

use core::net::{IpAddr, SocketAddr};

use super::Network;
use crate::plan::InterfaceId;

/// Who a packet is addressed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cast {
    Unicast,
    Broadcast,
    /// Any group. Whether a socket has joined it is for the transport to know.
    Multicast,
}

/// A whole IP packet for this host, with its checksums already checked.
pub(crate) struct Datagram<'a> {
    /// From the IP header to the end of the payload.
    pub(crate) bytes: &'a mut [u8],
    pub(crate) payload_at: usize,
    pub(crate) protocol: u8,
    pub(crate) source: IpAddr,
    pub(crate) destination: IpAddr,
    pub(crate) cast: Cast,
    /// It comes from another core, not from a port.
    pub(crate) handed_over: bool,
    pub(crate) interface: InterfaceId,
}

impl Datagram<'_> {
    /// A copy to give to code that is not inlined, which lets this one stay in registers.
    #[inline(always)]
    pub(crate) fn lend(&mut self) -> Datagram<'_> {
        Datagram { bytes: self.bytes, ..*self }
    }

    #[inline]
    pub(crate) fn payload(&self) -> &[u8] {
        &self.bytes[self.payload_at..]
    }
}

/// News that a packet of ours did not arrive. Anyone can forge it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Notice {
    pub(crate) kind: NoticeKind,
    pub(crate) protocol: u8,
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    /// Of the quoted TCP segment.
    pub(crate) sequence: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoticeKind {
    /// The path's MTU, never below the least that its IP version allows.
    TooBig(u16),
    PortUnreachable,
    Unreachable,
}

/// The layer above.
pub(crate) trait Upper {
    fn deliver(&mut self, net: &mut Network, datagram: Datagram<'_>);
    fn notify(&mut self, net: &mut Network, notice: Notice);
}
