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

/// How a frame is addressed to a neighbor or a group. Each kind of link uses one of the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Adjacency {
    pub(super) destination: Destination,
    mac: [u8; 6],
}

impl Adjacency {
    pub(super) fn new(address: &LinkAddress, destination: Destination) -> Self {
        Self { destination, mac: address.as_bytes().try_into().unwrap_or_default() }
    }
}

/// The partition that a link with this broadcast address is on.
pub(super) fn partition(broadcast: &LinkAddress) -> u16 {
    match broadcast {
        LinkAddress::Ethernet(_) => 0,
        LinkAddress::Ipoib(group) => group.gid().segments()[2] & 0x7fff,
    }
}

/// Takes the link header off a frame that arrived at `ours`, and gives its VLAN and EtherType.
#[inline(always)]
pub(super) fn strip(frame: &mut Packet, ours: &LinkAddress) -> Result<(u16, u16), Discard> {
    let LinkAddress::Ethernet(ours) = ours else {
        let &[high, low, _, _] = frame.first_chunk().ok_or(Discard::Malformed)?;
        frame.advance(4);
        return Ok((0, u16::from_be_bytes([high, low])));
    };
    // Whatever we speak is longer than a tagged header.
    let header: [u8; 18] = *frame.first_chunk().ok_or(Discard::Malformed)?;
    let word = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
    if header[..6] != ours.0 {
        if header[0] & 1 == 0 {
            return Err(Discard::NotForUs);
        }
        frame.flags.multicast = true;
    }
    if word(12) == ethertype::VLAN {
        frame.advance(18);
        Ok((word(14) & 0xfff, word(16)))
    } else {
        frame.advance(14);
        Ok((0, word(12)))
    }
}

/// Puts a link header on a packet from `ours`.
#[inline(always)]
pub(super) fn frame(packet: &mut Packet, ours: &LinkAddress, vlan: u16, to: Adjacency, kind: u16) {
    let [high, low] = kind.to_be_bytes();
    let LinkAddress::Ethernet(ours) = ours else {
        packet.prepend(4).copy_from_slice(&[high, low, 0, 0]);
        packet.peer = to.destination;
        return;
    };
    packet.prepend(2).copy_from_slice(&[high, low]);
    if vlan != 0 {
        let tag = u32::from(ethertype::VLAN) << 16 | u32::from(vlan);
        packet.prepend(4).copy_from_slice(&tag.to_be_bytes());
    }
    let addresses = packet.prepend(12);
    addresses[..6].copy_from_slice(&to.mac);
    addresses[6..].copy_from_slice(&ours.0);
}
