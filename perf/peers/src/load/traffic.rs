//! The frames that are offered, the routes that they need, and what a router must make of them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pollwire_pmd::checksum::{self, Sum};
use pollwire_pmd::ip::{IPV4_HEADER, IPV6_HEADER, ethertype, protocol};
use pollwire_pmd::{Flags, LinkAddress, LinkKind, MacAddress};

/// The length of an Ethernet frame. No ARP or neighbor discovery frame has it.
pub(super) const FRAME: usize = 64;
pub(super) const ETHERNET_HEADER: usize = LinkKind::Ethernet.header_len();
const PACKET: usize = FRAME - ETHERNET_HEADER;

const SOURCE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub(crate) const ENTRY_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub(crate) const EXIT_MAC: [u8; 6] = [2, 0, 0, 0, 1, 1];
pub(crate) const NEXT_HOP_MAC: [u8; 6] = [2, 0, 0, 0, 1, 2];

pub(super) const SOURCE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
pub(super) const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const FIRST_NEXT_HOP: Ipv4Addr = Ipv4Addr::new(198, 18, 64, 2);

const FLOWS: u32 = 1024;
const MANY_ROUTES: usize = 100_000;
const MANY_NEIGHBORS: u32 = 16_000;
const MANY_FLOWS: usize = 1 << 17;

pub(crate) fn mac_text(mac: [u8; 6]) -> String {
    ethernet(mac).to_string()
}

fn ethernet(mac: [u8; 6]) -> LinkAddress {
    LinkAddress::Ethernet(MacAddress(mac))
}

pub(crate) struct Route {
    pub(crate) to: String,
    pub(crate) via: IpAddr,
    /// The link address of `via`.
    pub(crate) link: LinkAddress,
}

/// A cycle of UDP frames, a power of two long.
pub(crate) struct Traffic {
    pub(crate) routes: Vec<Route>,
    frames: Vec<[u8; FRAME]>,
    /// Which route each frame takes.
    taken: Vec<u32>,
}

impl Traffic {
    /// 1,024 flows, each to a host of its own behind one next hop.
    pub(crate) fn ipv4() -> Self {
        let host =
            |flow| Ipv4Addr::from_bits(Ipv4Addr::new(198, 19, 0, 1).to_bits() + flow * 61).into();
        Self::one_route("198.19.0.0/16", FIRST_NEXT_HOP.into(), host)
    }

    /// The same in IPv6.
    pub(crate) fn ipv6() -> Self {
        let host = |flow| Ipv6Addr::new(0xfd00, 0x19, 0, flow as u16 * 61, 0, 0, 0, 1).into();
        Self::one_route("fd00:19::/32", Ipv6Addr::new(0xfd00, 1, 0, 0, 0, 0, 0, 2).into(), host)
    }

    fn one_route(to: &str, via: IpAddr, host: impl Fn(u32) -> IpAddr) -> Self {
        Self {
            routes: vec![Route { to: to.into(), via, link: ethernet(NEXT_HOP_MAC) }],
            frames: (0..FLOWS).map(|flow| frame(host(flow), flow as u16)).collect(),
            taken: vec![0; FLOWS as usize],
        }
    }

    /// 100,000 host routes over 16,000 next hops, taken in random order.
    pub(crate) fn scattered() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let base = Ipv4Addr::new(198, 18, 0, 0).to_bits();
        // All of 198.18.0.0/15 that is on neither of the router's own subnets.
        let mut hosts = Vec::from_iter(
            (0x100..0x4000).chain(0x8000..0x2_0000).map(|at| Ipv4Addr::from_bits(base + at)),
        );
        random.shuffle(&mut hosts);
        let routes = hosts.iter().take(MANY_ROUTES).zip((0..MANY_NEIGHBORS).cycle()).map(
            |(host, neighbor)| {
                let [_, _, high, low] = neighbor.to_be_bytes();
                let via = Ipv4Addr::from_bits(FIRST_NEXT_HOP.to_bits() + neighbor).into();
                Route { to: format!("{host}/32"), via, link: ethernet([2, 0, 0, 1, high, low]) }
            },
        );
        let taken = Vec::from_iter((0..MANY_FLOWS).map(|_| random.u32(..MANY_ROUTES as u32)));
        let frames =
            taken.iter().map(|&route| frame(hosts[route as usize].into(), route as u16)).collect();
        Self { routes: routes.collect(), frames, taken }
    }

    pub(super) fn len(&self) -> usize {
        self.frames.len()
    }

    /// Frame `number`, on Ethernet.
    #[inline]
    pub(super) fn frame(&self, number: u64) -> &[u8; FRAME] {
        &self.frames[number as usize & (self.len() - 1)]
    }

    /// Panics unless `arrived`, on either kind of link, is what should become of frame `number`.
    pub(super) fn check(&self, number: u64, arrived: &[u8], routed: bool) {
        let mut expected = *self.frame(number);
        let (header, packet) = arrived.split_at(arrived.len() - PACKET);
        let (sent_header, sent) = expected.split_at_mut(ETHERNET_HEADER);
        let mut sound = true;
        if routed {
            let link = self.routes[self.taken[number as usize & (self.len() - 1)] as usize].link;
            sound = link.kind() == LinkKind::Ipoib
                || header.starts_with(link.as_bytes()) && header.ends_with(&sent_header[12..]);
            if sent[0] >> 4 == 6 {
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

fn frame(to: IpAddr, flow: u16) -> [u8; FRAME] {
    let (kind, header) = match to {
        IpAddr::V4(to) => {
            let fixed = [0x45, 0, 0, PACKET as u8, 0, 0, 0, 0, 64, protocol::UDP, 0, 0];
            (ethertype::IPV4, [&fixed[..], &SOURCE.octets(), &to.octets()].concat())
        }
        IpAddr::V6(to) => {
            let fixed = [0x60, 0, 0, 0, 0, (PACKET - IPV6_HEADER) as u8, protocol::UDP, 64];
            let from = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2);
            (ethertype::IPV6, [&fixed[..], &from.octets(), &to.octets()].concat())
        }
    };
    let udp = [flow | 0x8000, 9, (PACKET - header.len()) as u16, 0].map(u16::to_be_bytes).concat();
    let headers = [&ENTRY_MAC[..], &SOURCE_MAC, &kind.to_be_bytes(), &header, &udp].concat();
    let mut frame =
        std::array::from_fn(|at| headers.get(at).copied().unwrap_or(at as u8 ^ flow as u8));
    checksum::fill(&mut frame[ETHERNET_HEADER..], &mut { Flags::UNFILLED });
    frame
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn only_a_properly_routed_frame_passes() {
        let traffic = Traffic::ipv4();
        let mut routed = *traffic.frame(7);
        routed[..6].copy_from_slice(&NEXT_HOP_MAC);
        routed[22] -= 1;
        checksum::fill_ipv4_header(&mut routed[14..34]);
        let passes = |number, frame: [u8; FRAME]| {
            catch_unwind(|| traffic.check(number, &frame, true)).is_ok()
        };
        assert!(passes(7, routed) && passes(7 + 1024, routed));
        assert!(!passes(8, routed) && !passes(7, *traffic.frame(7)));
        // The source address is the router's own choice.
        for at in (0..6).chain(12..FRAME) {
            let mut damaged = routed;
            damaged[at] ^= 1;
            assert!(!passes(7, damaged), "byte {at}");
        }
    }
}
