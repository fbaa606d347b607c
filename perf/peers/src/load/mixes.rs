//! The kinds of traffic.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use pollwire_pmd::LinkAddress;

use super::traffic::{FRAME, Flow, NEXT_HOP_MAC, Route, SOURCE, Scatter, Traffic, ethernet};

const FLOWS: u32 = 1024;
const MANY_ROUTES: usize = 100_000;
const MANY_NEIGHBORS: u32 = 16_000;
const VLANS: u16 = 64;

/// The subnets of a VLAN on the way in and on the way out are 198.18.*n*.0/24, for these *n*.
pub(crate) fn vlan_subnets(vlan: u16) -> [u8; 2] {
    [127, 191].map(|before| before + vlan as u8)
}

/// What is forwarded. Unless the name says otherwise, 1,024 IPv4 flows of 64-byte frames, each to
/// a host of its own behind one next hop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mix {
    Ipv4,
    Ipv6,
    /// Random prefixes over many next hops, and a random destination in every frame.
    Scattered {
        v6: bool,
    },
    /// This many rules, of several shapes.
    Rules(usize),
    /// From any of 64 VLANs to any of 64 others.
    Vlans,
    /// Over eight next hops.
    EqualCost,
    Fragments,
    /// Frames of 64, 590 and 1,514 bytes, as 7 to 4 to 1.
    MixedSizes,
    /// Frames of 1,514 bytes.
    Long,
}

impl Mix {
    pub(crate) fn traffic(self) -> Traffic {
        let v6 = matches!(self, Self::Ipv6 | Self::Scattered { v6: true });
        let to = if v6 { "fd00:19::/32" } else { "198.19.0.0/16" };
        let paths = if self == Self::EqualCost { 8 } else { 1 };
        let via = (0..paths).map(|number| neighbor(v6, number)).collect();
        let routes = vec![Route { to: to.into(), via, vlan: 0 }];
        let (flows, mut random) = ((0..FLOWS).map(|number| flow(v6, number)), Rng::with_seed(1));
        match self {
            Self::Ipv4 | Self::Ipv6 | Self::EqualCost => Traffic::new(routes, flows),
            Self::Scattered { v6 } => scattered(v6, &mut random),
            Self::Vlans => between_vlans(&mut random),
            Self::Rules(count) => {
                let varied = |flow| Flow {
                    from: [198, 18, 0, random.u8(2..255)].into(),
                    to: [198, 19, random.u8(..), random.u8(..)].into(),
                    ports: [random.u16(1024..), random.u16(1..2048)],
                    ..flow
                };
                let mut traffic = Traffic::new(routes, flows.map(varied));
                traffic.rules = (0..count).map(|_| rule(&mut random)).collect();
                traffic
            }
            Self::Fragments => {
                let piece = |flow| Flow { fragment: 0x2000 | random.u16(..4) << 8, ..flow };
                Traffic::new(routes, flows.map(piece))
            }
            Self::MixedSizes => {
                let lengths = [[FRAME; 7].as_slice(), &[590; 4], &[1514]].concat();
                let sized = |flow| Flow { len: *random.choice(&lengths).unwrap(), ..flow };
                Traffic::new(routes, flows.map(sized))
            }
            Self::Long => Traffic::new(routes, flows.map(|flow| Flow { len: 1514, ..flow })),
        }
    }
}

fn flow(v6: bool, number: u32) -> Flow {
    let (from, to) = match v6 {
        false => {
            (SOURCE.into(), Ipv4Addr::from_bits(198 << 24 | 19 << 16 | (1 + number * 61)).into())
        }
        true => (
            Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2).into(),
            Ipv6Addr::new(0xfd00, 0x19, 0, number as u16 * 61, 0, 0, 0, 1).into(),
        ),
    };
    let ports = [number as u16 | 0x8000, 9];
    Flow { from, to, ports, vlan: 0, len: FRAME, fragment: 0, route: 0 }
}

/// One of the routers on the way out. The first has [`NEXT_HOP_MAC`].
fn neighbor(v6: bool, number: u32) -> (IpAddr, LinkAddress) {
    let address = match v6 {
        false => Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 64, 2).to_bits() + number).into(),
        true => Ipv6Addr::new(0xfd00, 1, 0, 0, 0, 0, 0, 2 + number as u16).into(),
    };
    let mut mac = NEXT_HOP_MAC;
    [.., mac[2], mac[3]] = number.to_be_bytes();
    (address, ethernet(mac))
}

/// Prefixes of /25 to /32 anywhere in 10.0.0.0/8, or of /41 to /48 anywhere in fd19::/16. None
/// lies in another, so the one that a destination is drawn from is its route.
fn scattered(v6: bool, random: &mut Rng) -> Traffic {
    let mut masks = BTreeMap::<u32, u32>::new();
    while masks.len() < MANY_ROUTES {
        let rest = (1 << random.u8(..8)) - 1;
        let first = if v6 { random.u32(..) } else { 10 << 24 | random.u32(..1 << 24) } & !rest;
        if masks.range(..=first | rest).next_back().is_none_or(|(at, rest)| at | rest < first) {
            masks.insert(first, rest);
        }
    }
    let mut prefixes = Vec::from_iter(masks.into_iter().map(<[u32; 2]>::from));
    random.shuffle(&mut prefixes);
    let address = |bits: u32| match v6 {
        false => IpAddr::V4(bits.into()),
        true => IpAddr::V6((0xfd19 << 112 | u128::from(bits) << 80).into()),
    };
    let route = |(&[first, rest], number): (&[u32; 2], _)| Route {
        to: format!("{}/{}", address(first), rest.leading_zeros() + if v6 { 16 } else { 0 }),
        via: vec![neighbor(v6, number)],
        vlan: 0,
    };
    let routes = prefixes.iter().zip((0..MANY_NEIGHBORS).cycle()).map(route).collect();
    let flows = (0..FLOWS).map(|number| Flow { to: address(0), ..flow(v6, number) });
    let mut traffic = Traffic::new(routes, flows);
    let (at, checksums_at) = if v6 { (40, &[60][..]) } else { (30, &[24, 40][..]) };
    traffic.scatter = Some(Scatter { at, checksums_at, prefixes });
    traffic
}

fn between_vlans(random: &mut Rng) -> Traffic {
    let route = |vlan| Route {
        to: format!("198.19.{vlan}.0/24"),
        via: vec![([198, 18, vlan_subnets(vlan)[1], 2].into(), neighbor(false, vlan.into()).1)],
        vlan,
    };
    let tagged = |number| {
        let [vlan, exit] = [(); 2].map(|()| random.u16(1..=VLANS));
        let from = [198, 18, vlan_subnets(vlan)[0], 2].into();
        let to = [198, 19, exit as u8, random.u8(..)].into();
        Flow { from, to, vlan, route: usize::from(exit - 1), ..flow(false, number) }
    };
    let mut traffic = Traffic::new((1..=VLANS).map(route).collect(), (0..FLOWS).map(tagged));
    traffic.vlans = VLANS;
    traffic
}

/// A rule among the flows' own addresses and ports. It allows UDP or denies TCP.
fn rule(random: &mut Rng) -> String {
    let source = format!("source = \"198.18.0.{}/30\"", random.u8(..64) * 4);
    let destination = format!("destination = \"198.19.{}.0/24\"", random.u8(..));
    let port = format!("destination_port = {}", random.u16(1..2048));
    let first = random.u16(1024..65_000);
    let source_ports = format!("source_port = \"{first}-{}\"", first + random.u16(..500));
    let fields = match random.u8(..4) {
        0 => [destination, port],
        1 => [source, destination],
        2 => [source, source_ports],
        _ => ["from = \"entry\"".into(), port],
    };
    let (action, protocol) = if random.bool() { ("allow", "udp") } else { ("deny", "tcp") };
    format!("[[rule]]\naction = {action:?}\nprotocol = {protocol:?}\n{}\n", fields.join("\n"))
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use pollwire_pmd::checksum;

    use super::*;

    #[test]
    fn only_a_properly_routed_frame_passes() {
        for (mix, ip_at) in [(Mix::Ipv4, 14), (Mix::Vlans, 18), (Mix::Scattered { v6: false }, 14)]
        {
            let traffic = mix.traffic();
            let (sent, route) = traffic.frame(7);
            let mut routed = sent.clone();
            routed[..6].copy_from_slice(route.via[0].1.as_bytes());
            if route.vlan != 0 {
                routed[14..16].copy_from_slice(&route.vlan.to_be_bytes());
            }
            routed[ip_at + 8] -= 1;
            checksum::fill_ipv4_header(&mut routed[ip_at..ip_at + 20]);
            let passes =
                |number, frame: &[u8]| catch_unwind(|| traffic.check(number, frame, true)).is_ok();
            assert!(passes(7, &routed) && !passes(8, &routed) && !passes(7, &sent));
            assert_eq!(passes(7 + 1024, &routed), traffic.scatter.is_none());
            // The source address is the router's own choice.
            for at in (0..6).chain(12..FRAME) {
                let mut damaged = routed.clone();
                damaged[at] ^= 1;
                assert!(!passes(7, &damaged), "byte {at} in {mix:?}");
            }
        }
    }
}
