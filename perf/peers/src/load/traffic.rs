//! The frames that are offered, the routes that they need, and what a router must make of them.

use std::net::{IpAddr, Ipv4Addr};

use pollwire_pmd::checksum::{self, Sum};
use pollwire_pmd::ip::{IPV4_HEADER, IPV6_HEADER, ethertype, protocol};
use pollwire_pmd::{Flags, LinkAddress, LinkKind, MacAddress};

/// The length of an Ethernet frame, unless the traffic is about sizes.
pub(super) const FRAME: usize = 64;
pub(super) const ETHERNET_HEADER: usize = LinkKind::Ethernet.header_len();

const SOURCE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub(crate) const ENTRY_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub(crate) const EXIT_MAC: [u8; 6] = [2, 0, 0, 0, 1, 1];
pub(crate) const NEXT_HOP_MAC: [u8; 6] = [2, 0, 0, 0, 1, 2];

pub(super) const SOURCE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
pub(super) const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

pub(crate) fn mac_text(mac: [u8; 6]) -> String {
    ethernet(mac).to_string()
}

pub(super) fn ethernet(mac: [u8; 6]) -> LinkAddress {
    LinkAddress::Ethernet(MacAddress(mac))
}

/// Whether an Ethernet frame of `len` bytes is load, and not a router's own ARP or discovery.
#[inline]
pub(super) fn is_load(len: usize) -> bool {
    len == FRAME || len > 2 * FRAME
}

pub(crate) struct Route {
    pub(crate) to: String,
    /// Equal-cost next hops, each with its link address.
    pub(crate) via: Vec<(IpAddr, LinkAddress)>,
    /// Their VLAN, or zero.
    pub(super) vlan: u16,
}

/// What one UDP frame is made from.
#[derive(Clone, Copy)]
pub(super) struct Flow {
    pub(super) from: IpAddr,
    pub(super) to: IpAddr,
    pub(super) ports: [u16; 2],
    pub(super) vlan: u16,
    pub(super) len: usize,
    /// IPv4's flags and fragment offset.
    pub(super) fragment: u16,
    /// Its place among the routes.
    pub(super) route: usize,
}

/// Destinations that never repeat in a cycle: each frame's is drawn from its number.
pub(super) struct Scatter {
    /// Where in a frame the 32 bits lie that vary. Flows have zeros there.
    pub(super) at: usize,
    /// The checksums that cover them.
    pub(super) checksums_at: &'static [usize],
    /// For each route, the bits of its prefix, and a mask of the rest.
    pub(super) prefixes: Vec<[u32; 2]>,
}

/// A cycle of UDP frames, a power of two long, and what a router needs for them.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) routes: Vec<Route>,
    /// How many VLANs each port has.
    pub(crate) vlans: u16,
    /// Rules for the gateway's file. None denies any of the frames.
    pub(crate) rules: String,
    pub(super) scatter: Option<Scatter>,
    /// Each with its route.
    frames: Vec<(Vec<u8>, usize)>,
}

impl Traffic {
    pub(super) fn new(routes: Vec<Route>, flows: impl IntoIterator<Item = Flow>) -> Self {
        let frames = flows.into_iter().map(|flow| (flow.frame(), flow.route)).collect();
        Self { routes, frames, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.frames.len()
    }

    /// Frame `number`, on Ethernet, and its route.
    pub(super) fn frame(&self, number: u64) -> (Vec<u8>, &Route) {
        let mut frame = vec![0; self.frames[number as usize & (self.len() - 1)].0.len()];
        let route = self.write(number, &mut frame);
        (frame, &self.routes[route])
    }

    /// Writes frame `number` into a `frame` of its length, and gives the place of its route.
    #[inline(always)]
    pub(super) fn write(&self, number: u64, frame: &mut [u8]) -> usize {
        let (bytes, route) = &self.frames[number as usize & (self.len() - 1)];
        frame.copy_from_slice(bytes);
        let Some(Scatter { at, checksums_at, prefixes }) = &self.scatter else { return *route };
        let mut random = fastrand::Rng::with_seed(number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let route = random.usize(..prefixes.len());
        let [prefix, rest] = prefixes[route];
        let word = (prefix | random.u32(..) & rest).to_be_bytes();
        frame[*at..at + 4].copy_from_slice(&word);
        let added = Sum::of(&word).checksum().map(|byte| !byte);
        for &at in *checksums_at {
            let sum = checksum::adjust([bytes[at], bytes[at + 1]], [0; 2], added);
            frame[at..at + 2].copy_from_slice(&sum);
        }
        route
    }

    /// Panics unless `arrived`, on either kind of link, is what should become of frame `number`.
    pub(super) fn check(&self, number: u64, arrived: &[u8], routed: bool) {
        let (mut expected, route) = self.frame(number);
        let ip_at = checksum::ip_offset(&expected, LinkKind::Ethernet).unwrap();
        let (sent_header, sent) = expected.split_at_mut(ip_at);
        let (header, packet) = arrived.split_at(arrived.len().saturating_sub(sent.len()));
        let mut sound = true;
        if routed {
            let kind = u16::from_be_bytes(*sent_header.last_chunk().unwrap());
            sound = route.via.iter().any(|(_, link)| {
                link.kind() == LinkKind::Ipoib
                    || header.starts_with(link.as_bytes())
                        && header[12..] == tag_and_kind(route.vlan, kind)
            });
            if kind == ethertype::IPV6 {
                sent[7] -= 1;
            } else {
                sent[8] -= 1;
                // Zero has two forms, so the checksum is verified and not compared.
                sound &= Sum::of(&packet[..IPV4_HEADER]).is_valid();
                sent[10..12].copy_from_slice(&packet[10..12]);
            }
        }
        assert!(
            sound && packet == sent,
            "frame {number} arrived as {arrived:02x?}, not with {sent:02x?}"
        );
    }
}

/// What follows the addresses in an Ethernet header.
fn tag_and_kind(vlan: u16, kind: u16) -> Vec<u8> {
    let words = if vlan == 0 { &[kind][..] } else { &[ethertype::VLAN, vlan, kind] };
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

impl Flow {
    fn frame(&self) -> Vec<u8> {
        let kind = if self.to.is_ipv4() { ethertype::IPV4 } else { ethertype::IPV6 };
        let mut frame = [&ENTRY_MAC[..], &SOURCE_MAC, &tag_and_kind(self.vlan, kind)].concat();
        let (ip_at, udp) = (frame.len(), u16::from(protocol::UDP));
        let len = (self.len - ip_at) as u16;
        let words = match self.to {
            IpAddr::V4(_) => &[0x4500, len, 0, 0, 64 << 8 | udp, 0][..],
            IpAddr::V6(_) => &[0x6000, 0, len - IPV6_HEADER as u16, udp << 8 | 64],
        };
        frame.extend(words.iter().flat_map(|word| word.to_be_bytes()));
        for address in [self.from, self.to] {
            match address {
                IpAddr::V4(address) => frame.extend(address.octets()),
                IpAddr::V6(address) => frame.extend(address.octets()),
            }
        }
        let [from, to] = self.ports;
        frame.extend([from, to, (self.len - frame.len()) as u16, 0].map(u16::to_be_bytes).concat());
        frame.extend((frame.len()..self.len).map(|at| at as u8 ^ from as u8));
        let packet = &mut frame[ip_at..];
        checksum::fill(packet, &mut { Flags::UNFILLED });
        if self.fragment != 0 {
            packet[6..8].copy_from_slice(&self.fragment.to_be_bytes());
            checksum::fill_ipv4_header(&mut packet[..IPV4_HEADER]);
        }
        frame
    }
}
