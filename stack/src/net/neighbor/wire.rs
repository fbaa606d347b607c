//! ARP (RFC 826) and neighbor discovery (RFC 4861) as one kind of message, with link addresses of
//! 6 or 20 bytes (RFC 4391 §9). `smoltcp::wire` knows only the shorter.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pollwire_hugepages::Buffer;
use pollwire_pmd::ip::{IPV6_HEADER, ethertype, protocol};
use pollwire_pmd::{Destination, LinkAddress, LinkKind};

use crate::net::icmp::checksum_of;
use crate::net::{Datagram, Envelope};
use crate::plan::InterfaceId;

const ARP_REQUEST: u8 = 1;
const ARP_REPLY: u8 = 2;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const SOURCE_ADDRESS_OPTION: u8 = 1;
const TARGET_ADDRESS_OPTION: u8 = 2;
const ROUTER: u8 = 0x80;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
/// Only a packet from this link can still have it (RFC 4861 §3.1).
const HOP_LIMIT: u8 = 255;

/// A message that came in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sighting {
    pub(super) interface: InterfaceId,
    /// Whose link address this gives. Unspecified when a host checks that an address is free.
    pub(super) sender: IpAddr,
    pub(super) link: Option<LinkAddress>,
    /// The address asked for, in a question.
    pub(super) asks_for: Option<IpAddr>,
    /// Whether it may replace a link address that we have.
    pub(super) overrides: bool,
    /// The driver's note of where it came from.
    pub(super) peer: Destination,
}

/// A message to send.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub(super) purpose: Purpose,
    pub(super) ours: IpAddr,
    pub(super) our_link: LinkAddress,
    /// The neighbor asked or told. In an announcement, ourselves.
    pub(super) theirs: IpAddr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Ask,
    /// To the asker at this link address.
    Answer(Option<LinkAddress>),
    /// To everyone.
    Announce,
    /// To one neighbor who has not asked.
    Correct(LinkAddress),
}

fn arp_prefix(kind: LinkKind) -> [u8; 7] {
    let hardware = if kind == LinkKind::Ethernet { 1 } else { 32 };
    let [high, low] = ethertype::IPV4.to_be_bytes();
    [0, hardware, high, low, kind.address_len() as u8, 4, 0]
}

/// Where the address starts in its option. IPoIB's has two bytes of padding in front.
fn option_address_at(kind: LinkKind) -> usize {
    if kind == LinkKind::Ethernet { 2 } else { 4 }
}

fn unicast(bytes: &[u8]) -> Option<LinkAddress> {
    LinkAddress::from_bytes(bytes).filter(|address| !address.is_multicast())
}

impl Sighting {
    pub(super) fn from_arp(
        packet: &[u8],
        kind: LinkKind,
        interface: InterfaceId,
        peer: Destination,
    ) -> Option<Self> {
        let (&operation, rest) = packet.strip_prefix(&arp_prefix(kind))?.split_first()?;
        let (link, rest) = rest.split_at_checked(kind.address_len())?;
        let (sender, rest) = rest.split_first_chunk()?;
        // Real hosts put all sorts of things in the target's link address.
        let target = rest.get(kind.address_len()..)?.first_chunk()?;
        let asks_for = match operation {
            ARP_REQUEST if target != sender => Some(Ipv4Addr::from_octets(*target).into()),
            ARP_REQUEST | ARP_REPLY => None,
            _ => return None,
        };
        let (sender, link) = (Ipv4Addr::from_octets(*sender).into(), Some(unicast(link)?));
        Some(Self { interface, sender, link, asks_for, overrides: true, peer })
    }

    /// Makes the checks of RFC 4861 §7.1.
    pub(super) fn from_discovery(
        datagram: &Datagram<'_>,
        kind: LinkKind,
        peer: Destination,
    ) -> Option<Self> {
        let (&[message, code, _, _, flags, _, _, _], rest) =
            datagram.payload().split_first_chunk()?;
        let (target, mut options) = rest.split_first_chunk()?;
        let target = IpAddr::from(Ipv6Addr::from_octets(*target));
        let wanted =
            if message == SOLICITATION { SOURCE_ADDRESS_OPTION } else { TARGET_ADDRESS_OPTION };
        let mut link = None;
        while let &[option, units, ..] = options {
            let bytes;
            (bytes, options) =
                options.split_at_checked(8 * usize::from(units)).filter(|_| units > 0)?;
            if option == wanted {
                link = Some(unicast(
                    bytes.get(option_address_at(kind)..)?.get(..kind.address_len())?,
                )?);
            }
        }
        let (sender, asks_for, sound) = match message {
            SOLICITATION => {
                (datagram.source, Some(target), !datagram.source.is_unspecified() || link.is_none())
            }
            _ => (target, None, !datagram.destination.is_multicast() || flags & SOLICITED == 0),
        };
        let overrides = message == SOLICITATION || flags & OVERRIDE != 0;
        (sound && datagram.bytes[7] == HOP_LIMIT && code == 0 && !target.is_multicast()).then_some(
            Self { interface: datagram.interface, sender, link, asks_for, overrides, peer },
        )
    }
}

impl Message {
    /// Writes the message, and gives its EtherType. Neighbor discovery is addressed to `to`.
    pub(super) fn write(&self, packet: &mut Buffer, to: IpAddr, is_router: bool) -> u16 {
        match (self.ours, self.theirs) {
            (IpAddr::V4(ours), IpAddr::V4(theirs)) => {
                self.write_arp(packet, ours, theirs);
                ethertype::ARP
            }
            _ => {
                self.write_discovery(packet, to, is_router);
                ethertype::IPV6
            }
        }
    }

    fn write_arp(&self, packet: &mut Buffer, ours: Ipv4Addr, theirs: Ipv4Addr) {
        let kind = self.our_link.kind();
        let (operation, their_link) = match self.purpose {
            Purpose::Ask | Purpose::Announce => (ARP_REQUEST, None),
            Purpose::Answer(link) => (ARP_REPLY, link),
            Purpose::Correct(link) => (ARP_REPLY, Some(link)),
        };
        packet.extend_from_slice(&arp_prefix(kind));
        packet.extend_from_slice(&[operation]);
        packet.extend_from_slice(self.our_link.as_bytes());
        packet.extend_from_slice(&ours.octets());
        match their_link {
            Some(link) => packet.extend_from_slice(link.as_bytes()),
            None => packet.append(kind.address_len()).fill(0),
        }
        packet.extend_from_slice(&theirs.octets());
    }

    fn write_discovery(&self, packet: &mut Buffer, to: IpAddr, is_router: bool) {
        let claim = OVERRIDE | if is_router { ROUTER } else { 0 };
        let (message, flags, target, option) = match self.purpose {
            Purpose::Ask => (SOLICITATION, 0, self.theirs, SOURCE_ADDRESS_OPTION),
            Purpose::Answer(_) => {
                (ADVERTISEMENT, claim | SOLICITED, self.ours, TARGET_ADDRESS_OPTION)
            }
            _ => (ADVERTISEMENT, claim, self.ours, TARGET_ADDRESS_OPTION),
        };
        packet.extend_from_slice(&[message, 0, 0, 0, flags, 0, 0, 0]);
        if let IpAddr::V6(target) = target {
            packet.extend_from_slice(&target.octets());
        }
        let (at, link) = (option_address_at(self.our_link.kind()), self.our_link.as_bytes());
        packet.extend_from_slice(&[option, ((at + link.len()) / 8) as u8, 0, 0][..at]);
        packet.extend_from_slice(link);

        let envelope = Envelope { source: self.ours, destination: to, protocol: protocol::ICMPV6 };
        [packet[2], packet[3]] = checksum_of(&envelope, packet, &[]);
        let len = packet.len();
        envelope.write(packet.prepend(IPV6_HEADER), len, HOP_LIMIT, 0);
    }
}
