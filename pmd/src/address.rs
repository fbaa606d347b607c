//! Link addresses: Ethernet's 6 bytes and IPoIB's 20 (RFC 4391 §9.1.1).

use core::fmt;
use core::net::{IpAddr, Ipv6Addr};
use core::str::FromStr;

/// The bit of a P_Key that marks a full member of its partition.
pub const FULL_MEMBER: u16 = 0x8000;

/// The framing that a port speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    /// Frames start with two MAC addresses and an EtherType.
    Ethernet,
    /// Frames start with an EtherType and two reserved bytes. The address travels beside them.
    Ipoib,
}

impl LinkKind {
    /// The bytes before the IP header of an untagged frame.
    pub const fn header_len(self) -> usize {
        match self {
            Self::Ethernet => 14,
            Self::Ipoib => 4,
        }
    }

    /// The bytes in an address.
    pub const fn address_len(self) -> usize {
        match self {
            Self::Ethernet => 6,
            Self::Ipoib => 20,
        }
    }
}

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MacAddress(pub [u8; 6]);

impl MacAddress {
    /// Every station.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// Makes any six bytes a locally administered unicast address.
    pub const fn local(mut bytes: [u8; 6]) -> Self {
        bytes[0] = bytes[0] & !1 | 2;
        Self(bytes)
    }
}

/// A queue pair on a port, or a multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IpoibAddress([u8; 20]);

impl IpoibAddress {
    /// The queue pair number of every multicast group.
    pub const MULTICAST_QPN: u32 = 0xff_ffff;

    /// The address of queue pair `qpn` on the port with `gid`.
    pub fn new(qpn: u32, gid: Ipv6Addr) -> Self {
        let mut bytes = [0; 20];
        bytes[1..4].copy_from_slice(&qpn.to_be_bytes()[1..]);
        bytes[4..].copy_from_slice(&gid.octets());
        Self(bytes)
    }

    /// The link-local broadcast group of a partition (RFC 4391 §4).
    pub fn broadcast(pkey: u16) -> Self {
        let mgid = Ipv6Addr::new(0xff12, 0x401b, pkey | FULL_MEMBER, 0, 0, 0, 0xffff, 0xffff);
        Self::new(Self::MULTICAST_QPN, mgid)
    }

    /// The queue pair number.
    pub fn qpn(&self) -> u32 {
        u32::from_be_bytes([0, self.0[1], self.0[2], self.0[3]])
    }

    /// The port's GID, or the group's MGID.
    pub fn gid(&self) -> Ipv6Addr {
        let [_, _, _, _, gid @ ..] = self.0;
        gid.into()
    }
}

/// An address on either kind of link. As text it is hex bytes between colons, as `ip link` prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LinkAddress {
    /// On Ethernet.
    Ethernet(MacAddress),
    /// On a fabric.
    Ipoib(IpoibAddress),
}

impl LinkAddress {
    /// Reads 6 or 20 bytes. IPoIB's flags byte is not part of the address, and is cleared.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        if let Ok(mac) = bytes.try_into() {
            return Some(Self::Ethernet(MacAddress(mac)));
        }
        let mut ipoib: [u8; 20] = bytes.try_into().ok()?;
        ipoib[0] = 0;
        Some(Self::Ipoib(IpoibAddress(ipoib)))
    }

    /// The address as it goes on the wire.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Ethernet(mac) => &mac.0,
            Self::Ipoib(ipoib) => &ipoib.0,
        }
    }

    /// The kind of link that has such addresses.
    pub fn kind(&self) -> LinkKind {
        match self {
            Self::Ethernet(_) => LinkKind::Ethernet,
            Self::Ipoib(_) => LinkKind::Ipoib,
        }
    }

    /// Whether this names a group, broadcast included.
    pub fn is_multicast(&self) -> bool {
        match self {
            Self::Ethernet(mac) => mac.0[0] & 1 != 0,
            Self::Ipoib(ipoib) => ipoib.qpn() == IpoibAddress::MULTICAST_QPN || ipoib.0[4] == 0xff,
        }
    }

    /// The address of an IP multicast `group` on the link whose broadcast address this is
    /// (RFC 1112 §6.4, RFC 2464 §7, RFC 4391 §4).
    pub fn for_group(&self, group: IpAddr) -> Self {
        match (*self, group) {
            (Self::Ethernet(_), IpAddr::V4(group)) => {
                let [_, b, c, d] = group.octets();
                Self::Ethernet(MacAddress([0x01, 0x00, 0x5e, b & 0x7f, c, d]))
            }
            (Self::Ethernet(_), IpAddr::V6(group)) => {
                let [.., a, b, c, d] = group.octets();
                Self::Ethernet(MacAddress([0x33, 0x33, a, b, c, d]))
            }
            (Self::Ipoib(broadcast), group) => {
                const SCOPE_AND_PKEY: u128 = 0xffff_0000_ffff << 80;
                let (signature, low_bits) = match group {
                    IpAddr::V4(group) => (0x401b_u128, u128::from(group.to_bits() & 0x0fff_ffff)),
                    IpAddr::V6(group) => (0x601b, group.to_bits() & ((1 << 80) - 1)),
                };
                let mgid = broadcast.gid().to_bits() & SCOPE_AND_PKEY | signature << 96 | low_bits;
                Self::Ipoib(IpoibAddress::new(IpoibAddress::MULTICAST_QPN, mgid.into()))
            }
        }
    }
}

impl fmt::Display for LinkAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, byte) in self.as_bytes().iter().enumerate() {
            write!(f, "{}{byte:02x}", if index == 0 { "" } else { ":" })?;
        }
        Ok(())
    }
}

/// The text is not a link address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a link address is 6 (Ethernet) or 20 (IPoIB) hex bytes, such as 02:00:00:00:01:fe")]
pub struct ParseAddressError;

impl FromStr for LinkAddress {
    type Err = ParseAddressError;

    fn from_str(text: &str) -> Result<Self, ParseAddressError> {
        let mut bytes = [0; 20];
        let mut len = 0;
        for digits in text.split([':', '-']) {
            let byte = u8::from_str_radix(digits, 16).ok();
            let byte = byte.filter(|_| digits.len() <= 2 && !digits.starts_with('+'));
            *bytes.get_mut(len).ok_or(ParseAddressError)? = byte.ok_or(ParseAddressError)?;
            len += 1;
        }
        Self::from_bytes(&bytes[..len]).ok_or(ParseAddressError)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_map_as_the_rfcs_say() {
        let fabric = LinkAddress::Ipoib(IpoibAddress::broadcast(0x7fff));
        for (group, mgid, mac) in [
            ("224.0.0.1", "ff12:401b:ffff::1", "01:00:5e:00:00:01"),
            ("239.129.2.3", "ff12:401b:ffff::f81:203", "01:00:5e:01:02:03"),
            ("ff05::1:ff00:1895", "ff12:601b:ffff::1:ff00:1895", "33:33:ff:00:18:95"),
        ] {
            let group = group.parse().unwrap();
            let expected = IpoibAddress::new(0xff_ffff, mgid.parse().unwrap());
            assert_eq!(fabric.for_group(group), LinkAddress::Ipoib(expected));
            let ethernet = LinkAddress::Ethernet(MacAddress::BROADCAST);
            assert_eq!(ethernet.for_group(group).to_string(), mac);
        }
    }

    #[test]
    fn text_is_read_in_either_case_without_the_ipoib_flags() {
        let text = "80:00:00:48:FE:80:00:00:00:00:00:00:00:02:C9:02:00:24:F6:36";
        let expected = IpoibAddress::new(0x48, "fe80::2:c902:24:f636".parse().unwrap());
        assert_eq!(text.parse(), Ok(LinkAddress::Ipoib(expected)));
        for bad in ["", "02:00:00:00:01", "02:00:00:00:01:fg", "02:00:00:00:01:+1"] {
            assert_eq!(bad.parse::<LinkAddress>(), Err(ParseAddressError));
        }
    }
}
