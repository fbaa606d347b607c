//! The 40 bytes in front of a UD receive: a GRH, an IPv6 header, or an IPv4 header in their
//! second half.

use core::net::{Ipv4Addr, Ipv6Addr};

use super::GRH_LEN;
use crate::checksum::Sum;
use crate::ip::IPV4_HEADER;

/// Who sent a datagram, and to whom. IPv4 addresses are mapped, as they are in a GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) source: Ipv6Addr,
    pub(crate) destination: Ipv6Addr,
}

impl Route {
    #[inline]
    pub(crate) fn parse(grh: &[u8; GRH_LEN]) -> Option<Self> {
        let v6 = grh[0] >> 4 == 6;
        let v4 = &grh[GRH_LEN - IPV4_HEADER..];
        // What lies before an IPv4 header is undefined and can look like IPv6. Then the checksum
        // decides, as it does in Linux.
        if v4[0] == 0x45 && (!v6 || Sum::of(v4).is_valid()) {
            let (both, _) = v4[12..].as_chunks();
            let gid = |index: usize| Ipv4Addr::from_octets(both[index]).to_ipv6_mapped();
            return Some(Self { source: gid(0), destination: gid(1) });
        }
        let (both, _) = grh[8..].as_chunks();
        v6.then(|| Self { source: both[0].into(), destination: both[1].into() })
    }

    #[inline]
    pub(crate) fn is_multicast(&self) -> bool {
        self.destination.to_canonical().is_multicast()
    }

    /// The InfiniBand GRH of a `len`-byte datagram on this route.
    #[cfg(feature = "std")]
    pub(crate) fn to_grh(self, len: u16) -> [u8; GRH_LEN] {
        const NEXT_HEADER_IBA: u8 = 0x1b;
        let mut grh = [0; GRH_LEN];
        let [high, low] = len.to_be_bytes();
        grh[..8].copy_from_slice(&[0x60, 0, 0, 0, high, low, NEXT_HEADER_IBA, 0]);
        grh[8..24].copy_from_slice(&self.source.octets());
        grh[24..].copy_from_slice(&self.destination.octets());
        grh
    }
}
