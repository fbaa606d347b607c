//! Where the parts of an IP packet lie. Drivers need this for checksums, and the stack for all else.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// IP protocol numbers.
#[allow(missing_docs)]
pub mod protocol {
    pub const HOP_BY_HOP: u8 = 0;
    pub const ICMP: u8 = 1;
    pub const IGMP: u8 = 2;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const ROUTING: u8 = 43;
    pub const FRAGMENT: u8 = 44;
    pub const ICMPV6: u8 = 58;
    pub const DESTINATION_OPTIONS: u8 = 60;
}

/// EtherTypes, which IPoIB uses too.
#[allow(missing_docs)]
pub mod ethertype {
    pub const IPV4: u16 = 0x0800;
    pub const ARP: u16 = 0x0806;
    pub const VLAN: u16 = 0x8100;
    pub const IPV6: u16 = 0x86dd;
}

/// The length of an IPv4 header without options.
pub const IPV4_HEADER: usize = 20;
/// The length of the fixed IPv6 header.
pub const IPV6_HEADER: usize = 40;

/// RFC 8200 §4.1 expects five before the payload. A longer chain is only work for us.
const MAX_EXTENSION_HEADERS: usize = 8;

/// A packet's place in a fragmented datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    /// Tells the datagram from others between the same two hosts.
    pub id: u32,
    /// Where the payload goes in the datagram's, in bytes.
    pub offset: u16,
    /// Whether more of the datagram follows.
    pub more: bool,
}

/// The shape of one IP packet. Once parsed, `payload_at <= len <= packet.len()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outline {
    /// IPv6, or else IPv4.
    pub v6: bool,
    /// What the payload is.
    pub protocol: u8,
    /// Where the payload starts: after options and extension headers, or a fragment header.
    pub payload_at: usize,
    /// The length that the header gives, which leaves out the link's padding.
    pub len: usize,
    /// Set in a fragment.
    pub fragment: Option<Fragment>,
}

impl Outline {
    /// Checks the version and every length, but no checksum.
    #[inline]
    pub fn parse(packet: &[u8]) -> Option<Self> {
        Self::parse_quoted(packet).filter(|outline| outline.len <= packet.len())
    }

    /// The same for a packet that must be of IP `VERSION`, with no trace of the other left.
    #[inline(always)]
    pub fn parse_version<const VERSION: u8>(packet: &[u8]) -> Option<Self> {
        let outline = Self::headers::<VERSION>(packet)?;
        (outline.len <= packet.len()).then_some(outline)
    }

    /// Reads a packet that may be cut short, as in an ICMP error. Only its headers need be there.
    #[inline]
    pub fn parse_quoted(packet: &[u8]) -> Option<Self> {
        let outline = Self::headers::<4>(packet).or_else(|| Self::headers::<6>(packet))?;
        (outline.payload_at <= packet.len()).then_some(outline)
    }

    #[inline(always)]
    fn headers<const VERSION: u8>(packet: &[u8]) -> Option<Self> {
        (packet.first()? >> 4 == VERSION).then_some(())?;
        let outline =
            if VERSION == 4 { Self::ipv4(packet.first_chunk()?) } else { Self::ipv6(packet) }?;
        (outline.payload_at <= outline.len).then_some(outline)
    }

    #[inline(always)]
    fn ipv4(header: &[u8; IPV4_HEADER]) -> Option<Self> {
        let word = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
        let payload_at = usize::from(header[0] & 0xf) * 4;
        let fragment = (word(6) & 0x3fff != 0).then(|| Fragment {
            id: word(4).into(),
            offset: word(6) << 3,
            more: word(6) & 0x2000 != 0,
        });
        let (protocol, len) = (header[9], word(2).into());
        (payload_at >= IPV4_HEADER).then_some(Self {
            v6: false,
            protocol,
            payload_at,
            len,
            fragment,
        })
    }

    #[inline(always)]
    fn ipv6(packet: &[u8]) -> Option<Self> {
        let header: &[u8; IPV6_HEADER] = packet.first_chunk()?;
        let len = IPV6_HEADER + usize::from(u16::from_be_bytes([header[4], header[5]]));
        let mut outline =
            Self { v6: true, protocol: header[6], payload_at: IPV6_HEADER, len, fragment: None };
        for _ in 0..=MAX_EXTENSION_HEADERS {
            use protocol::{DESTINATION_OPTIONS, FRAGMENT, HOP_BY_HOP, ROUTING};
            if !matches!(outline.protocol, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS) {
                return Some(outline);
            }
            let &[next, units, high, low, id @ ..] =
                packet.get(outline.payload_at..)?.first_chunk::<8>()?;
            if core::mem::replace(&mut outline.protocol, next) == FRAGMENT {
                let offset = u16::from_be_bytes([high, low & !7]);
                let more = low & 1 != 0;
                outline.fragment = Some(Fragment { id: u32::from_be_bytes(id), offset, more });
                outline.payload_at += 8;
                return Some(outline);
            }
            outline.payload_at += 8 + 8 * usize::from(units);
        }
        None
    }

    /// The source and destination in the `packet` that this outlines.
    #[inline(always)]
    pub fn addresses(&self, packet: &[u8]) -> (IpAddr, IpAddr) {
        addresses(packet, self.v6)
    }

    /// Whether there are IPv4 options or IPv6 extension headers.
    #[inline(always)]
    pub fn has_options(&self) -> bool {
        self.payload_at != if self.v6 { IPV6_HEADER } else { IPV4_HEADER }
    }

    /// Where the checksum lies, if this is a whole TCP or UDP packet long enough to hold one.
    #[inline(always)]
    pub fn transport_checksum_at(&self) -> Option<usize> {
        let at = match self.protocol {
            protocol::TCP => self.payload_at + 16,
            protocol::UDP => self.payload_at + 6,
            _ => return None,
        };
        (self.fragment.is_none() && at + 2 <= self.len).then_some(at)
    }
}

/// The source and destination in a `packet` that holds a whole fixed header.
#[inline(always)]
pub fn addresses(packet: &[u8], v6: bool) -> (IpAddr, IpAddr) {
    if v6 {
        let (both, _) = packet[8..IPV6_HEADER].as_chunks();
        (Ipv6Addr::from_octets(both[0]).into(), Ipv6Addr::from_octets(both[1]).into())
    } else {
        let (both, _) = packet[12..IPV4_HEADER].as_chunks();
        (Ipv4Addr::from_octets(both[0]).into(), Ipv4Addr::from_octets(both[1]).into())
    }
}
