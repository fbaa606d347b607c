//! What names a port, an interface or a host.

use core::net::IpAddr;

/// A port's number, the same on every core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId(pub u8);

/// An interface is a port, or one VLAN on it. Neighbors outlive a plan under this id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InterfaceId {
    /// The port.
    pub port: PortId,
    /// The VLAN, or zero for untagged frames.
    pub vlan: u16,
}

impl From<PortId> for InterfaceId {
    fn from(port: PortId) -> Self {
        Self { port, vlan: 0 }
    }
}

#[inline(always)]
pub(super) fn last_byte(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(address) => address.octets()[3],
        IpAddr::V6(address) => address.octets()[15],
    }
}

/// Whether `address` can name one host on a link (RFC 1812 §5.3.7, RFC 4291 §2.5).
#[inline(always)]
pub(crate) fn is_host_address(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !matches!(address.octets()[0], 0 | 127 | 224..),
        // The block of zeros holds the unspecified, loopback and IPv4-mapped addresses.
        IpAddr::V6(address) => !address.is_multicast() && address.to_bits() >> 48 != 0,
    }
}

/// Whether `address` is in `fe80::/10`, and so means something on one link only.
#[inline(always)]
pub(crate) fn is_scoped(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// Whether packets to or from `address` may be forwarded: it names a host, and is not link-local
/// (RFC 3927 §2.7, RFC 4291 §2.5.6).
pub(super) fn may_travel(address: IpAddr) -> bool {
    is_host_address(address)
        && !is_scoped(address)
        && !matches!(address, IpAddr::V4(address) if address.is_link_local())
}

/// The addresses of each version at which [`may_travel`] changes its answer.
pub(super) const IPV4_EDGES: &[u128] =
    &[1 << 24, 127 << 24, 128 << 24, 0xa9fe << 16, 0xa9ff << 16, 224 << 24];
pub(super) const IPV6_EDGES: &[u128] = &[1 << 48, 0xfe80 << 112, 0xfec0 << 112, 0xff00 << 112];
