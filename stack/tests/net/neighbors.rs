//! ARP and neighbor discovery.

use std::collections::HashSet;

use pollwire_pmd::{Flags, LinkKind};
use pollwire_stack::plan::{StaticNeighbor, Topology};
use pollwire_stack::{Discard, Duration};

use crate::lab::{FABRIC, LAN, Lab, pairs, route, topology};
use crate::packets::{Arp, Ip, ip, nth};
use crate::wire::wire;

fn arps(lab: &mut Lab, side: usize) -> Vec<Arp> {
    lab.settle();
    let frames = lab.talk[side].drain(..).filter(|frame| frame.ethertype == 0x0806);
    frames.map(|frame| Arp::read(&frame.bytes)).collect()
}

#[test]
fn addresses_are_announced_at_start_and_their_groups_joined() {
    let mut lab = Lab::new(topology());
    let (link, broadcast) =
        (lab.wires[FABRIC].borrow().ours(0), lab.wires[FABRIC].borrow().broadcast());
    assert_eq!(lab.told[&ip("ff02::1")], lab.wires[LAN].borrow().ours(0));
    assert!(lab.talk[FABRIC].iter().any(|frame| frame.to == broadcast.for_group(ip("ff02::1"))));
    let ours = ip("198.18.0.1");
    assert_eq!(arps(&mut lab, FABRIC), [Arp { request: true, link, sender: ours, target: ours }]);
    for group in ["224.0.0.1", "ff02::1", "ff02::1:ff00:1"] {
        assert!(lab.wires[FABRIC].borrow().groups.contains(&broadcast.for_group(ip(group))));
    }
    lab.wait(5000);
    assert_eq!(arps(&mut lab, FABRIC).len(), 3);

    let mut ipv4_only = topology();
    ipv4_only.interfaces[0].addresses.pop();
    lab.apply(ipv4_only);
    assert_eq!(lab.wires[FABRIC].borrow().groups.len(), 1);
    lab.finish();
}

#[test]
fn questions_are_answered_on_both_kinds_of_link() {
    let mut lab = Lab::new(topology());
    let [v4, v6] = pairs();
    for side in [FABRIC, LAN] {
        let ours = lab.wires[side].borrow().ours(0);
        let link = lab.link_of(side, v4[side], 0);
        lab.talk[side].clear();
        lab.send_arp(side, Arp { request: true, link, sender: v4[side], target: v4[2 + side] });
        lab.send_arp(side, Arp { request: true, link, sender: v4[side], target: v4[3 - side] });
        lab.settle();
        assert_eq!(lab.talk[side].iter().map(|frame| frame.to).collect::<Vec<_>>(), [link]);
        assert_eq!(lab.told[&v4[side]], ours);

        lab.send(side, &Ip::discovery(135, v6[side], ip("ff02::1:ff00:1"), v6[2 + side], link));
        lab.settle();
        let answer = Ip::read(&lab.talk[side].last().unwrap().bytes);
        assert_eq!(answer.icmp_fields(), (136, 0, 0xe000_0000), "router, solicited, override");
        assert_eq!(lab.told[&v6[side]], ours);
    }
    assert_eq!(lab.cores[0].neighbors(0).count(), 4);
    lab.finish();
}

#[test]
fn discovery_from_beyond_the_link_is_refused() {
    let mut lab = Lab::new(topology());
    let [_, [host, _, ours, _]] = pairs();
    let question = Ip::discovery(135, host, ours, ours, lab.link_of(FABRIC, host, 0));
    lab.expect_drop(FABRIC, &Ip { hops: 254, ..question }, Discard::Malformed);
}

#[test]
fn our_address_is_defended_and_a_rival_is_counted() {
    let mut lab = Lab::new(topology());
    let (ours, link) = (ip("198.19.0.1"), lab.link_of(LAN, ip("198.19.0.9"), 0));
    lab.talk[LAN].clear();
    lab.send_arp(LAN, Arp { request: true, link, sender: ip("0.0.0.0"), target: ours });
    assert!(
        matches!(arps(&mut lab, LAN)[..], [Arp { request: false, sender, .. }] if sender == ours)
    );
    lab.send_arp(LAN, Arp { request: true, link, sender: ours, target: ours });
    lab.settle();
    assert_eq!(
        (lab.discarded(Discard::AddressConflict), lab.cores[0].neighbors(0).count()),
        (1, 0)
    );
}

#[test]
fn packets_wait_in_order_for_a_slow_neighbor() {
    for [far, near, ..] in pairs() {
        let mut lab = Lab::new(topology());
        lab.alive = Box::new(|_| None);
        (0..50).for_each(|mark| lab.send(LAN, &Ip::udp(near, far, 100, mark)));
        lab.wait(700);
        assert_eq!((lab.packets(FABRIC).len(), lab.cores[0].counters().held), (0, 50));
        lab.alive = Box::new(|_| Some(0));
        lab.wait(500);
        assert!(lab.packets(FABRIC).iter().map(Ip::mark).eq(0..50));
        lab.finish();
    }
}

#[test]
fn a_dead_host_is_reported_unreachable_and_found_once_it_is_back() {
    for ([far, near, ..], unreachable) in pairs().into_iter().zip([(3, 1, 0), (1, 3, 0)]) {
        let mut lab = Lab::new(topology());
        lab.alive = Box::new(move |host| (host != far).then_some(0));
        lab.send(LAN, &Ip::udp(near, far, 100, 0));
        lab.wait(3100);
        assert_eq!(lab.packet(LAN).icmp_fields(), unreachable);
        assert_eq!(lab.cores[0].last_discard(far).unwrap().reason, Discard::NeighborUnreachable);
        lab.alive = Box::new(|_| Some(0));
        lab.send(LAN, &Ip::udp(near, far, 100, 1));
        assert_eq!(lab.packet(FABRIC).mark(), 1);
        lab.finish();
    }
}

#[test]
fn two_thousand_live_hosts_resolve_in_two_seconds_beside_fifty_dead() {
    for (source, first) in [("198.19.0.2", "198.18.1.0"), ("fd01::2", "fd00::1:0")] {
        let mut lab = Lab::new(topology());
        let dead: HashSet<_> = (0..50).map(|n| nth(first, n)).collect();
        lab.alive = Box::new(move |host| (!dead.contains(&host)).then_some(0));
        (0..2050).for_each(|n| lab.send(LAN, &Ip::udp(ip(source), nth(first, n), 64, n)));
        lab.wait(2000);
        assert_eq!(lab.cores[0].neighbors(0).count(), 2000);
        lab.finish();
    }
}

#[test]
fn a_hundred_flaps_give_a_hundred_recoveries() {
    let mut lab = Lab::new(topology());
    let [[far, near, ours, _], _] = pairs();
    for flap in 0..100 {
        lab.wires[FABRIC].borrow_mut().up = false;
        lab.wait(1000);
        lab.send(LAN, &Ip::udp(near, far, 100, flap));
        lab.wait(u64::from(flap) * 100);
        lab.talk[FABRIC].clear();
        lab.wires[FABRIC].borrow_mut().up = true;
        lab.wait(1500);
        assert!(arps(&mut lab, FABRIC).iter().any(|arp| arp.target == ours), "no announcement");
        lab.send(LAN, &Ip::udp(near, far, 100, 1000 + flap));
        assert_eq!(lab.packets(FABRIC).last().map(Ip::mark), Some(1000 + flap));
    }
    lab.finish();
}

#[test]
fn a_host_with_a_new_queue_pair_is_followed_at_once_if_it_says_so() {
    for [far, near, ..] in pairs() {
        let mut lab = Lab::new(topology());
        lab.send(LAN, &Ip::udp(near, far, 100, 0));
        assert_eq!(lab.frames(FABRIC)[0].to, lab.link_of(FABRIC, far, 0));
        let link = lab.link_of(FABRIC, far, 1);
        match far.is_ipv4() {
            true => lab.send_arp(FABRIC, Arp { request: true, link, sender: far, target: far }),
            false => lab.send(FABRIC, &Ip::discovery(136, far, ip("ff02::1"), far, link)),
        }
        lab.settle();
        lab.send(LAN, &Ip::udp(near, far, 100, 1));
        assert_eq!(lab.frames(FABRIC)[0].to, link);
        lab.finish();
    }
}

#[test]
fn a_host_that_moves_in_silence_is_found_without_a_gap_for_one_that_stays() {
    let mut lab = Lab::new(topology());
    let (near, moves, stays) = (ip("198.19.0.2"), ip("198.18.0.2"), ip("198.18.0.3"));
    let mut links = Vec::new();
    for second in 0..100 {
        lab.alive = Box::new(move |host| Some((host == moves && second > 0).into()));
        lab.send(LAN, &Ip::udp(near, stays, 100, second));
        assert_eq!(lab.packet(FABRIC).mark(), second);
        lab.send(LAN, &Ip::udp(near, moves, 100, second));
        links.push(lab.frames(FABRIC)[0].to);
        lab.wait(1000);
    }
    assert!(links[35..].iter().all(|&link| link == lab.link_of(FABRIC, moves, 1)));
    lab.finish();
}

#[test]
fn a_static_neighbor_is_never_asked_for_or_overridden() {
    let mut lab = Lab::new(topology());
    let [[far, near, ..], _] = pairs();
    let (link, rival) = (lab.link_of(LAN, near, 5), lab.link_of(LAN, near, 0));
    lab.apply(Topology { neighbors: vec![StaticNeighbor { address: near, link }], ..topology() });
    lab.send_arp(LAN, Arp { request: false, link: rival, sender: near, target: near });
    lab.wait(60_000);
    lab.talk[LAN].clear();
    lab.send(FABRIC, &Ip::udp(far, near, 100, 0));
    assert_eq!((lab.frames(LAN)[0].to, lab.talk[LAN].len()), (link, 0));
    lab.finish();
}

#[test]
fn a_scan_of_a_whole_16_disturbs_neither_16_000_neighbors_nor_100_000_routes() {
    let mut large = topology();
    let prefix = |n: u32| format!("{}/24", nth("20.0.0.0", n << 8));
    let router = |n: u32| nth("198.18.1.0", n % 16_000);
    large.routes = (0..100_000).map(|n| route(&prefix(n), &[&router(n).to_string()])).collect();
    let mut lab = Lab::new(large);
    let (near, ours) = (ip("198.19.0.2"), ip("198.18.0.1"));
    lab.alive = Box::new(move |host| {
        (host == near || (router(0)..=router(15_999)).contains(&host)).then_some(0)
    });
    for sender in (0..16_000).map(router) {
        lab.send_arp(
            FABRIC,
            Arp { request: true, link: lab.link_of(FABRIC, sender, 0), sender, target: ours },
        );
    }
    // The scan runs while every entry is due to be checked.
    lab.wait(29_000);
    lab.told.clear();
    assert_eq!(lab.cores[0].neighbors(0).count(), 16_000);

    for n in 0..100_000 {
        lab.send(LAN, &Ip::udp(near, nth("198.18.0.0", 2 + n % 65_533), 64, u32::MAX));
        lab.send(LAN, &Ip::udp(near, nth("20.0.0.7", n << 8), 64, n));
        lab.now += Duration::from_micros(80);
        let frames = lab.frames(FABRIC);
        let flow = frames.iter().find(|frame| Ip::read(&frame.bytes).mark() == n);
        assert_eq!(
            flow.map(|frame| frame.to),
            Some(lab.link_of(FABRIC, router(n), 0)),
            "packet {n}"
        );
        lab.told.clear();
    }
    assert!(lab.discarded(Discard::NeighborBacklog) > 40_000);
    assert!(lab.cores[0].neighbors(0).count() >= 16_000);
    lab.finish();
}

#[test]
fn a_scan_leaves_buffers_for_other_traffic_when_ports_hold_most() {
    let mut lab = Lab::new(topology());
    let [[far, near, ..], _] = pairs();
    lab.alive = Box::new(move |host| (host == far).then_some(0));
    lab.send(LAN, &Ip::udp(near, far, 64, 0));
    lab.frames(FABRIC);
    let posted: Vec<_> = (0..768).map(|_| lab.cores[0].pool().take().unwrap()).collect();
    (0..1000).for_each(|n| lab.send(LAN, &Ip::udp(near, nth("198.18.1.0", n), 64, n)));
    lab.send(LAN, &Ip::udp(near, far, 64, 1));
    assert_eq!(lab.packet(FABRIC).mark(), 1);
    drop(posted);
    lab.finish();
}

#[test]
fn a_scan_keeps_no_other_sender_from_a_new_host() {
    for cores in [1, 2] {
        let wires = [wire(LinkKind::Ipoib, 2044), wire(LinkKind::Ethernet, 1500)];
        let mut lab = Lab::on(wires, cores, topology());
        let (scanner, client, server) = (ip("198.18.0.66"), ip("198.18.0.2"), ip("198.19.200.2"));
        lab.alive = Box::new(move |host| (host == server).then_some(0));
        let send = |lab: &Lab, packet: Ip| {
            lab.inject(FABRIC, cores - 1, 0, 0x0800, &packet.bytes(), Flags::default())
        };
        // The scan is ten times as fast as the questions, and has long filled their queue.
        for n in 0..20_000 {
            send(&lab, Ip::udp(scanner, nth("198.19.1.0", n), 64, 0));
            if n == 10_005 {
                send(&lab, Ip::udp(client, server, 64, 7));
            }
            lab.now += Duration::from_micros(10);
            lab.step();
        }
        assert_eq!(lab.packet(LAN).mark(), 7);
        lab.finish();
    }
}

#[test]
fn a_full_table_that_wakes_at_once_loses_no_packet() {
    let mut lab = Lab::new(topology());
    let (near, ours) = (ip("198.19.0.2"), ip("198.18.0.1"));
    let hosts: Vec<_> = (0..30_000).map(|n| nth("198.18.1.0", n)).collect();
    for &sender in &hosts {
        let link = lab.link_of(FABRIC, sender, 0);
        lab.send_arp(FABRIC, Arp { request: true, link, sender, target: ours });
    }
    lab.wait(60_000);
    // The second round comes when those that have not answered are given up.
    for _ in 0..2 {
        lab.told.clear();
        hosts.iter().for_each(|&host| lab.send(LAN, &Ip::udp(near, host, 64, 0)));
        assert_eq!(lab.frames(FABRIC).len(), hosts.len());
        lab.wait(4500);
    }
    lab.finish();
}

#[test]
fn made_up_senders_cannot_push_out_a_neighbor_in_use() {
    let mut lab = Lab::new(topology());
    let [_, [far, near, ours, _]] = pairs();
    lab.send(LAN, &Ip::udp(near, far, 100, 0));
    lab.frames(FABRIC);
    lab.alive = Box::new(|_| None);
    for sender in (0..80_000).map(|n| nth("fd00::1:0", n)) {
        lab.send(FABRIC, &Ip::discovery(135, sender, ours, ours, lab.link_of(FABRIC, sender, 0)));
    }
    lab.wait(1500);
    assert_eq!(lab.cores[0].neighbors(0).count(), 32_768);
    lab.send(LAN, &Ip::udp(near, far, 100, 1));
    assert_eq!(lab.packet(FABRIC).mark(), 1);
    lab.finish();
}
