//! Link headers: Ethernet with an optional VLAN tag, and IPoIB (RFC 4391 §6).

use pollwire_pmd::ip::ethertype;
use pollwire_pmd::{Destination, LinkAddress, Packet};

use crate::Discard;
use crate::plan::InterfaceId;

/// What the data path needs to know of an interface, given its port's present state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Link {
    pub(super) id: InterfaceId,
    /// Its place among the plan's interfaces.
    pub(super) index: u16,
    pub(super) mtu: u16,
    /// The P_Key's low 15 bits, or zero on Ethernet.
    pub(super) partition: u16,
}

impl Link {
    /// Whether traffic between the two needs no rule to allow it: they are not two partitions.
    #[inline]
    pub(super) fn is_on_the_side_of(self, other: Self) -> bool {
        self.partition == other.partition || self.partition == 0 || other.partition == 0
    }
}

/// How a frame is addressed to a neighbor or a group: a MAC address, or a queue's [`Destination`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Adjacency([u8; 6]);

impl Adjacency {
    pub(super) fn new(address: &LinkAddress, destination: Destination) -> Self {
        let [a, b, c, d] = destination.0.to_ne_bytes();
        Self(address.as_bytes().try_into().unwrap_or([a, b, c, d, 0, 0]))
    }

    /// Means something on IPoIB only.
    #[inline]
    pub(super) fn destination(self) -> Destination {
        let [bytes @ .., _, _] = self.0;
        Destination(u32::from_ne_bytes(bytes))
    }
}

/// The partition that a link with this broadcast address is on.
pub(super) fn partition(broadcast: &LinkAddress) -> u16 {
    match broadcast {
        LinkAddress::Ethernet(_) => 0,
        LinkAddress::Ipoib(group) => group.gid().segments()[2] & 0x7fff,
    }
}

/// What a received frame's link header says.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) header_len: usize,
    pub(super) vlan: u16,
    /// The EtherType.
    pub(super) kind: u16,
    pub(super) multicast: bool,
}

/// Reads the link header of a frame that arrived at `ours`.
#[inline(always)]
pub(super) fn parse(frame: &Packet, ours: &LinkAddress) -> Result<Arrival, Discard> {
    let multicast = frame.flags.multicast;
    let LinkAddress::Ethernet(ours) = ours else {
        let &[high, low, _, _] = frame.first_chunk().ok_or(Discard::Malformed)?;
        return Ok(Arrival {
            header_len: 4,
            vlan: 0,
            kind: u16::from_be_bytes([high, low]),
            multicast,
        });
    };
    // Whatever we speak is longer than a tagged header.
    let header: &[u8; 18] = frame.first_chunk().ok_or(Discard::Malformed)?;
    let word = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
    let to_another = header[..6] != ours.0;
    if to_another && header[0] & 1 == 0 {
        return Err(Discard::NotForUs);
    }
    let multicast = multicast || to_another;
    Ok(match word(12) {
        ethertype::VLAN => {
            Arrival { header_len: 18, vlan: word(14) & 0xfff, kind: word(16), multicast }
        }
        kind => Arrival { header_len: 14, vlan: 0, kind, multicast },
    })
}

/// Recognises the frames whose link header is the same as a given one's, but for its sender.
pub(super) struct Likeness {
    /// The masks and values of the words at bytes 0 and 12.
    masks: [u64; 2],
    values: [u64; 2],
    header_len: u8,
}

impl Likeness {
    /// Matches no frame.
    pub(super) const NONE: Self = Self { masks: [0; 2], values: [1; 2], header_len: 0 };

    #[inline(always)]
    pub(super) fn of(frame: &[u8], header_len: usize) -> Option<Self> {
        let first = |bytes: usize| (1 << (8 * bytes)) - 1;
        let masks = match header_len.checked_sub(12) {
            Some(tag_and_kind) => [first(6), first(tag_and_kind)],
            None => [first(2), 0],
        };
        let words = Self::words(frame)?;
        Some(Self {
            masks,
            values: [words[0] & masks[0], words[1] & masks[1]],
            header_len: header_len as u8,
        })
    }

    #[inline(always)]
    pub(super) fn header_len(&self) -> usize {
        self.header_len.into()
    }

    #[inline(always)]
    pub(super) fn matches(&self, frame: &[u8]) -> bool {
        Self::words(frame).is_some_and(|words| {
            words[0] & self.masks[0] == self.values[0] && words[1] & self.masks[1] == self.values[1]
        })
    }

    #[inline(always)]
    fn words(frame: &[u8]) -> Option<[u64; 2]> {
        let start: &[u8; 20] = frame.first_chunk()?;
        Some([u64::from_le_bytes(*start.first_chunk()?), u64::from_le_bytes(*start.last_chunk()?)])
    }
}

/// Takes the link header off a frame that arrived at `ours`, and gives its VLAN and EtherType.
#[inline(always)]
pub(super) fn strip(frame: &mut Packet, ours: &LinkAddress) -> Result<(u16, u16), Discard> {
    let Arrival { header_len, vlan, kind, multicast } = parse(frame, ours)?;
    frame.flags.multicast = multicast;
    frame.advance(header_len);
    Ok((vlan, kind))
}

/// The length of the link header that `ours` puts on a packet.
#[inline(always)]
pub(super) fn header_len(ours: &LinkAddress, vlan: u16) -> u8 {
    match ours {
        LinkAddress::Ipoib(_) => 4,
        LinkAddress::Ethernet(_) if vlan == 0 => 14,
        LinkAddress::Ethernet(_) => 18,
    }
}

/// Puts a link header on a packet from `ours`.
#[inline(always)]
pub(super) fn frame(packet: &mut Packet, ours: &LinkAddress, vlan: u16, to: Adjacency, kind: u16) {
    packet.prepend(header_len(ours, vlan).into());
    write_header(packet, ours, vlan, to, kind);
}

/// Fills in a `frame` that already starts with room for its link header.
#[inline(always)]
pub(super) fn write_header(
    frame: &mut Packet,
    ours: &LinkAddress,
    vlan: u16,
    to: Adjacency,
    kind: u16,
) {
    let [high, low] = kind.to_be_bytes();
    let LinkAddress::Ethernet(ours) = ours else {
        frame[..4].copy_from_slice(&[high, low, 0, 0]);
        frame.peer = to.destination();
        return;
    };
    let bytes = &mut frame[..];
    if vlan == 0 {
        bytes[12..14].copy_from_slice(&[high, low]);
    } else {
        let tag = u32::from(ethertype::VLAN) << 16 | u32::from(vlan);
        bytes[16..18].copy_from_slice(&[high, low]);
        bytes[12..16].copy_from_slice(&tag.to_be_bytes());
    }
    bytes[..6].copy_from_slice(&to.0);
    bytes[6..12].copy_from_slice(&ours.0);
}
