//! Long lists of rules, against trying each rule in turn.

use std::net::IpAddr;

use pollwire_stack::plan::{Action, MAX_RULES, PortId, Rule, Topology};
use pollwire_stack::{Discard, IpNet};

use crate::lab::{Lab, topology};
use crate::packets::{Ip, nth};

const SUBNETS: [[&str; 2]; 2] = [["198.18.0.2", "198.19.0.2"], ["fd00::2", "fd01::2"]];

fn host(random: &mut fastrand::Rng, version: usize, side: usize) -> IpAddr {
    nth(SUBNETS[version][side], random.u32(..64))
}

/// Near either end, where a range's edges could overflow.
fn port(random: &mut fastrand::Rng) -> u16 {
    random.u16(..32).wrapping_sub(16)
}

/// A rule that names each field with a chance of `narrowness` in 8.
fn rule(random: &mut fastrand::Rng, narrowness: u8) -> Rule {
    let mut chance = random.fork();
    let mut names = || chance.u8(..8) < narrowness;
    let version = random.usize(..2);
    let [source, destination] = [(); 2].map(|()| {
        let side = random.usize(..2);
        let widest = IpNet::from(host(random, version, side));
        let len = widest.prefix_len().saturating_sub(random.choice([0, 1, 2, 4, 20, 128]).unwrap());
        names().then(|| IpNet::new_assert(widest.addr(), len).trunc())
    });
    let [from, to] = [(); 2].map(|()| names().then(|| PortId(random.u8(..2)).into()));
    let protocol = names().then(|| random.choice([6, 17, 17, 47]).unwrap());
    let [source_ports, destination_ports] = [(); 2].map(|()| {
        let first = port(random);
        let ports = first..=first.saturating_add(random.u16(..4));
        (names() && matches!(protocol, Some(6 | 17))).then_some(ports)
    });
    let action = random.choice([Action::Allow, Action::Deny]).unwrap();
    Rule { action, from, to, source, destination, protocol, source_ports, destination_ports }
}

fn matches(rule: &Rule, side: usize, packet: &Ip, ports: Option<[u16; 2]>) -> bool {
    let mut ranges = [&rule.source_ports, &rule.destination_ports].into_iter().enumerate();
    rule.from.is_none_or(|from| usize::from(from.port.0) == side)
        && rule.to.is_none_or(|to| usize::from(to.port.0) != side)
        && rule.source.is_none_or(|prefix| prefix.contains(&packet.from))
        && rule.destination.is_none_or(|prefix| prefix.contains(&packet.to))
        && rule.protocol.is_none_or(|protocol| protocol == packet.protocol)
        && ranges.all(|(end, range)| match (range, ports) {
            (Some(range), Some(ports)) => range.contains(&ports[end]),
            (Some(_), None) => rule.action == Action::Allow,
            (None, _) => true,
        })
}

#[test]
fn any_list_of_rules_decides_as_if_tried_in_order() {
    let mut random = fastrand::Rng::with_seed(3);
    let (mut lab, mut outcomes) = (Lab::new(topology()), [0; 2]);
    for (count, narrowness) in [(1, 2), (5, 3), (32, 5), (33, 5), (200, 6), (MAX_RULES, 7)] {
        let rules = Vec::from_iter((0..count).map(|_| rule(&mut random, narrowness)));
        lab.apply(Topology { rules: rules.clone(), ..topology() });
        for _ in 0..2000 {
            let (version, side) = (random.usize(..2), random.usize(..2));
            let [from, to] = [side, 1 - side].map(|side| host(&mut random, version, side));
            let ports = [port(&mut random), port(&mut random)];
            let mut packet = Ip::syn(from, to, ports.into(), &[]);
            packet.protocol = random.choice([6, 17, 17, 47]).unwrap();
            packet.fragment = if from.is_ipv4() && random.u8(..8) == 0 { 100 } else { 0 };
            let ports = (packet.protocol != 47 && packet.fragment == 0).then_some(ports);
            let first = rules.iter().find(|rule| matches(rule, side, &packet, ports));
            let denied = first.is_some_and(|rule| rule.action == Action::Deny);

            let before = lab.cores[0].counters().discarded[Discard::DeniedByRule];
            lab.send(side, &packet);
            lab.cores[0].poll(lab.now, 64);
            let after = lab.cores[0].counters().discarded[Discard::DeniedByRule];
            assert_eq!(after - before, u64::from(denied), "{packet:?} and {first:?}");
            outcomes[usize::from(denied)] += 1;
        }
        lab.settle();
    }
    assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
}
