//! The express path against the ordinary one.

use pollwire_pmd::{Checksum, Flags, LinkKind, MAX_BURST, checksum};
use pollwire_stack::Duration;
use pollwire_stack::plan::{Action, Interface, InterfaceId, PortId, Rule, Topology};

use crate::lab::{FABRIC, LAN, Lab, interface, pairs, route, topology};
use crate::packets::{Ip, ip};
use crate::wire::wire;

const IPV4_HOSTS: &[&str] =
    &["198.18.0.2", "198.19.0.2", "192.0.2.2", "203.0.113.2", "198.51.100.2"];
const IPV6_HOSTS: &[&str] = &["fd00::2", "fd01::2", "fd02::2"];
const NEXT_HOPS: [&str; 2] = ["198.18.0.8", "198.19.0.8"];

/// A fabric, a LAN and a VLAN on it, with a route with two next hops, one with one, and one rule.
fn network() -> Topology {
    let mut network = topology();
    let id = InterfaceId { port: PortId(1), vlan: 100 };
    let tagged = interface("tagged", 1, &["192.0.2.1/24", "fd02::1/64"]);
    network.interfaces.push(Interface { id, mtu: Some(1400), ..tagged });
    network.routes.push(route("203.0.113.0/24", &NEXT_HOPS));
    network.routes.push(route("198.51.100.0/24", &NEXT_HOPS[1..]));
    let rule = Rule { from: Some(id), protocol: Some(6), ..Rule::any(Action::Deny) };
    network.rules.push(Rule { source_ports: Some(0..=30_000), ..rule });
    network
}

/// A packet that is usually sound, with its EtherType and flags.
fn packet(random: &mut fastrand::Rng, is_odd: bool) -> (u16, Vec<u8>, Flags) {
    let (ethertype, hosts, strangers): (_, &[_], &[_]) = match random.bool() {
        true => (
            0x0800,
            IPV4_HOSTS,
            &["198.18.0.1", "198.19.255.255", "127.0.0.1", "169.254.0.1", "224.0.0.5"],
        ),
        false => (0x86dd, IPV6_HOSTS, &["fd00::1", "fe80::7", "::1", "ff02::1"]),
    };
    let to = ip(hosts[if is_odd { random.usize(..hosts.len()) } else { 1 }]);
    let senders = if is_odd && random.u8(..8) == 0 { strangers } else { hosts };
    let from = ip(random.choice(senders).unwrap());
    let mut packet = Ip::udp(from, to, 100, random.u32(..));
    if !is_odd {
        return (ethertype, packet.bytes(), Flags::default());
    }
    match random.u8(..8) {
        0 => packet = Ip::syn(from, to, (random.u16(..), 80), &[2, 4, 30, 0]),
        1 => packet = Ip::udp(from, to, random.choice([1400, 1401, 1500, 1501]).unwrap(), 0),
        2 => packet = Ip::ping(from, to, 20),
        3 => packet.hops = random.u8(..3),
        4 if from.is_ipv4() => packet.options = vec![1, random.choice([7, 131]).unwrap(), 3, 4],
        _ => {}
    }
    let mut bytes = packet.bytes();
    bytes.resize(bytes.len() - 2 + random.choice([0, 2, 2, 2, 9]).unwrap(), 0);
    if random.bool() {
        bytes[random.usize(..40)] ^= 1 << random.u8(..8);
        if random.bool() {
            checksum::fill(&mut bytes, &mut { Flags::UNFILLED });
        }
    }
    let multicast = random.u8(..16) == 0;
    let mut status = || {
        random
            .choice([
                Checksum::Unchecked,
                Checksum::Unchecked,
                Checksum::Verified,
                Checksum::Unfilled,
            ])
            .unwrap()
    };
    (ethertype, bytes, Flags { header: status(), transport: status(), multicast })
}

/// A new plan voids every shortcut, so a gateway that gets one before each burst never takes any.
#[test]
fn shortcuts_change_nothing_but_speed() {
    let (lan, partitions) =
        ((LinkKind::Ethernet, [0xffff; 2]), (LinkKind::Ipoib, [0x8001, 0x8002]));
    // Routes that no packet takes make the table large enough to be looked up a burst at a time.
    for ((first, pkeys), unused_routes) in [(lan, 0), (partitions, 0), (lan, 12_000)] {
        let [mut express, mut ordinary] = [unused_routes, 0].map(|unused_routes| {
            let wires = [wire(LinkKind::Ipoib, 2044), wire(first, 1500)];
            wires.iter().zip(pkeys).for_each(|(wire, pkey)| wire.borrow_mut().pkey = pkey);
            let mut plan = if first == LinkKind::Ethernet { network() } else { topology() };
            let unused =
                |n: u32| route(&format!("10.{}.{}.0/25", n >> 8, n & 255), &NEXT_HOPS[..1]);
            plan.routes.extend((0..unused_routes).map(unused));
            let mut lab = Lab::on(wires, 1, plan);
            for host in IPV4_HOSTS.iter().chain(IPV6_HOSTS).chain(&NEXT_HOPS).map(|host| ip(host)) {
                let [far, near, ..] = pairs()[usize::from(host.is_ipv6())];
                lab.send(FABRIC, &Ip::udp(far, host, 100, 0));
                lab.send(LAN, &Ip::udp(near, host, 100, 0));
            }
            lab.settle();
            lab
        });
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let side = random.usize(..2);
            let is_mixed = random.u8(..4) > 0;
            for _ in 0..random.usize(1..=MAX_BURST) {
                let vlan =
                    if is_mixed { random.choice([0, 0, 0, 100, 100, 101]).unwrap() } else { 0 };
                let is_odd = is_mixed && random.bool();
                let (ethertype, bytes, flags) = packet(&mut random, is_odd);
                for lab in [&express, &ordinary] {
                    lab.inject(side, 0, vlan, ethertype, &bytes, flags);
                }
            }
            ordinary.apply(ordinary.cores[0].plan().topology().clone());
            let [left, right] = [&mut express, &mut ordinary].map(|lab| {
                lab.now += Duration::from_micros(100);
                lab.cores[0].poll(lab.now, 64);
                let sent =
                    lab.wires.each_ref().map(|wire| std::mem::take(&mut wire.borrow_mut().sent));
                let count = lab.cores[0].counters();
                format!("{sent:?} {} {:?}", count.forwarded, count.discarded)
            });
            assert_eq!(left, right);
        }
        assert!(express.cores[0].counters().forwarded > 5000);
    }
}
