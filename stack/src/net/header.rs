//! What the rest of the layer asks of a packet's IP header.

use core::net::IpAddr;

use pollwire_pmd::ip::{Outline, protocol};

/// What keeps a packet on one of several equal-cost paths, beside its destination.
pub(super) type Flow = Option<(IpAddr, u32)>;

/// An IP header whose version and lengths are sound.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) outline: Outline,
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
}

impl Header {
    pub(super) fn of(packet: &[u8]) -> Option<Self> {
        Some(Self::outlined(Outline::parse(packet)?, packet))
    }

    #[inline(always)]
    pub(super) fn of_version<const VERSION: u8>(packet: &[u8]) -> Option<Self> {
        Some(Self::outlined(Outline::parse_version::<VERSION>(packet)?, packet))
    }

    #[inline(always)]
    fn outlined(outline: Outline, packet: &[u8]) -> Self {
        let (source, destination) = outline.addresses(packet);
        Self { outline, source, destination }
    }

    /// Only TCP's ports count. A UDP flow may mix whole datagrams with fragments, which have none.
    #[inline]
    pub(super) fn flow(&self, packet: &[u8]) -> Flow {
        let ports = packet.get(self.outline.payload_at..).and_then(<[u8]>::first_chunk);
        let ports = ports.filter(|_| self.outline.protocol == protocol::TCP);
        let ports = ports.filter(|_| self.outline.fragment.is_none());
        Some((self.source, ports.map_or(0, |ports| u32::from_ne_bytes(*ports))))
    }

    pub(super) fn is_limited_broadcast(&self) -> bool {
        matches!(self.destination, IpAddr::V4(address) if address.is_broadcast())
    }
}
