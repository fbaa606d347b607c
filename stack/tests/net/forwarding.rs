//! What a router must do.

use std::collections::HashMap;

use pollwire_pmd::{Checksum, Flags, LinkKind};
use pollwire_stack::Discard;
use pollwire_stack::plan::{Action, Interface, InterfaceId, PortId, Rule, Topology};

use crate::lab::{FABRIC, LAN, Lab, interface, pairs, route, topology};
use crate::packets::{DONT_FRAGMENT, Ip, ip};
use crate::wire::wire;

#[test]
fn a_packet_crosses_with_only_its_hop_limit_changed() {
    let mut lab = Lab::new(topology());
    for [far, near, ..] in pairs() {
        for (side, packet) in
            [(LAN, Ip::udp(near, far, 200, 1)), (FABRIC, Ip::udp(far, near, 200, 2))]
        {
            lab.send(side, &packet);
            assert_eq!(lab.packet(1 - side), Ip { hops: 63, ..packet });
        }
    }
    assert_eq!(lab.cores[0].counters().forwarded, 4);
    lab.finish();
}

#[test]
fn an_endpoint_forwards_nothing() {
    let mut lab = Lab::new(Topology { forwarding: false, ..topology() });
    let [[far, near, ..], _] = pairs();
    lab.expect_drop(LAN, &Ip::udp(near, far, 64, 0), Discard::NotForwarding);
}

#[test]
fn the_last_hop_and_a_missing_route_are_reported_with_the_packet_quoted() {
    let mut lab = Lab::new(topology());
    let cases = [(ip("203.0.113.1"), (11, 0, 0), (3, 0, 0)), (ip("fd99::1"), (3, 0, 0), (1, 0, 0))];
    for ([far, near, _, ours], (nowhere, expired, no_route)) in pairs().into_iter().zip(cases) {
        let packet = Ip { hops: 1, ..Ip::udp(near, far, 100, 0) };
        lab.send(LAN, &packet);
        let error = lab.packet(LAN);
        assert_eq!((error.from, error.to, error.icmp_fields()), (ours, near, expired));
        assert_eq!(error.payload[8..], packet.bytes());
        lab.send(LAN, &Ip::udp(near, nowhere, 100, 0));
        assert_eq!(lab.packet(LAN).icmp_fields(), no_route);
        lab.expect_drop(LAN, &Ip { hops: 1, from: near, to: far, ..error }, Discard::HopLimit);
    }
    lab.finish();
}

#[test]
fn errors_are_rate_limited_and_too_big_has_its_own_share() {
    let mut lab = Lab::new(topology());
    let [[far, near, ..], _] = pairs();
    (0..1000).for_each(|_| lab.send(FABRIC, &Ip { hops: 1, ..Ip::udp(far, near, 64, 0) }));
    assert_eq!(lab.packets(FABRIC).len(), 100);
    lab.send(FABRIC, &Ip { fragment: DONT_FRAGMENT, ..Ip::udp(far, near, 2000, 0) });
    assert_eq!(lab.packet(FABRIC).icmp_fields(), (3, 4, 1500));
    lab.finish();
}

#[test]
fn martians_and_source_routes_go_no_further() {
    let routes = vec![route("0.0.0.0/0", &["198.18.0.9"]), route("::/0", &["fd00::9"])];
    let mut lab = Lab::new(Topology { routes, ..topology() });
    let [v4, v6] = pairs();
    let either_end = [
        "0.0.0.0",
        "0.1.2.3",
        "127.0.0.1",
        "240.0.0.1",
        "169.254.0.1",
        "198.18.255.255",
        "::",
        "::1",
        "::ffff:1.2.3.4",
        "fe80::77",
    ];
    let sources =
        ["224.0.0.5", "255.255.255.255", "198.18.0.1", "198.19.0.1", "ff02::1", "fd00::1"];
    for (address, as_destination) in
        either_end.map(|it| (ip(it), true)).into_iter().chain(sources.map(|it| (ip(it), false)))
    {
        let [far, near, ..] = if address.is_ipv4() { v4 } else { v6 };
        lab.expect_drop(LAN, &Ip::udp(address, far, 100, 0), Discard::Martian);
        if as_destination {
            lab.expect_drop(LAN, &Ip::udp(near, address, 100, 0), Discard::Martian);
        }
    }
    let packet = Ip::udp(v4[1], v4[0], 100, 0);
    let loose_route = vec![1, 131, 7, 4, 198, 18, 0, 9];
    lab.expect_drop(LAN, &Ip { options: loose_route, ..packet }, Discard::ForbiddenOption);
    let payload = [&[17, 2, 0, 1, 0, 0, 0, 0][..], &[7; 24]].concat();
    lab.expect_drop(
        LAN,
        &Ip { protocol: 43, payload, ..Ip::udp(v6[1], v6[0], 100, 0) },
        Discard::ForbiddenOption,
    );

    lab.send_flagged(
        FABRIC,
        &Ip::udp(v4[0], v4[1], 100, 0),
        Flags { multicast: true, ..Flags::default() },
    );
    assert_eq!(lab.packets(LAN), []);
    lab.finish();
}

#[test]
fn every_mtu_step_gives_the_right_size_or_fragments() {
    for (fabric, lan) in [(2044, 1500), (4092, 1500), (2044, 9000), (4092, 9000)] {
        let mut lab =
            Lab::on([wire(LinkKind::Ipoib, fabric), wire(LinkKind::Ethernet, lan)], 1, topology());
        let (wide, narrow) = if fabric > lan { (FABRIC, LAN) } else { (LAN, FABRIC) };
        let (most, mtu) = (usize::from(fabric.max(lan)), usize::from(fabric.min(lan)));
        for (hosts, too_big) in pairs().into_iter().zip([(3, 4, mtu as u32), (2, 0, mtu as u32)]) {
            let udp = |len| Ip::udp(hosts[wide], hosts[narrow], len, 0);
            lab.send(wide, &Ip { fragment: DONT_FRAGMENT, ..udp(mtu) });
            assert_eq!(lab.packet(narrow).bytes().len(), mtu);
            lab.send(wide, &Ip { fragment: DONT_FRAGMENT, ..udp(mtu + 1) });
            assert_eq!(lab.packet(wide).icmp_fields(), too_big);
        }

        // Fragments of fragments, with one option that is copied and one that is not.
        let [hosts, _] = pairs();
        let packet = Ip {
            options: vec![148, 4, 0, 0, 7, 3, 4, 1],
            ..Ip::udp(hosts[wide], hosts[narrow], 30_000, 0)
        };
        packet.split((most - 28) & !7).iter().for_each(|fragment| lab.send(wide, fragment));
        let fragments = lab.packets(narrow);
        assert_eq!(fragments[1].options, [148, 4, 0, 0, 1, 1, 1, 1]);
        assert_eq!(Ip::join(&fragments), Ip { hops: 63, ..packet });
        lab.finish();
    }
}

#[test]
fn a_syn_is_clamped_to_the_narrower_link_in_both_directions() {
    let mut lab = Lab::new(topology());
    for (hosts, limit) in pairs().into_iter().zip([1460u16, 1440]) {
        for (side, padding, offered) in
            [(FABRIC, 0, 2004), (FABRIC, 1, 2004), (LAN, 3, 8960), (LAN, 0, 536)]
        {
            let syn = |mss: u16| {
                let mut options = [1; 8];
                options[padding..][..4].copy_from_slice(&[2, 4, (mss >> 8) as u8, mss as u8]);
                Ip::syn(hosts[side], hosts[1 - side], (4000, 80), &options)
            };
            lab.send(side, &syn(offered));
            assert_eq!(lab.packet(1 - side), Ip { hops: 63, ..syn(limit.min(offered)) });

            let mut corrupt = syn(offered);
            corrupt.payload[5] ^= 1;
            lab.send(side, &corrupt);
            assert!(!lab.packet(1 - side).is_intact(), "a bad checksum must stay bad");
        }
    }
    lab.finish();
}

#[test]
fn a_transport_status_is_kept_and_a_missing_sum_is_filled_before_fragmenting() {
    let mut lab = Lab::new(topology());
    let [[far, near, ..], _] = pairs();
    for transport in [Checksum::Unchecked, Checksum::Verified, Checksum::Unfilled] {
        lab.send_flagged(
            FABRIC,
            &Ip::udp(far, near, 100, 0),
            Flags { transport, ..Flags::default() },
        );
        assert_eq!(lab.frames(LAN)[0].flags.transport, transport);
    }
    let mut packet = Ip::udp(far, near, 2000, 0);
    packet.payload[6..8].fill(0x55);
    lab.send_flagged(FABRIC, &packet, Flags::UNFILLED);
    assert!(Ip::join(&lab.packets(LAN)).is_intact());

    let mut bytes = Ip::udp(far, near, 100, 0).bytes();
    bytes[10] ^= 1;
    lab.inject(FABRIC, 0, 0, 0x0800, &bytes, Flags::default());
    assert_eq!((lab.packets(LAN), lab.discarded(Discard::BadHeaderChecksum)), (vec![], 1));
    lab.finish();
}

#[test]
fn equal_cost_paths_share_flows_and_keep_each_on_one() {
    let routers = ["198.19.0.7", "198.19.0.8", "198.19.0.9"];
    let mut lab = Lab::new(Topology { routes: vec![route("20.0.0.0/8", &routers)], ..topology() });
    let (from, to) = (ip("198.18.0.2"), ip("20.1.1.1"));
    let mut path = |packets: &[Ip]| {
        packets.iter().for_each(|packet| lab.send(FABRIC, packet));
        let frames = lab.frames(LAN);
        assert!(
            frames.len() == packets.len() && frames.iter().all(|frame| frame.to == frames[0].to)
        );
        frames[0].to
    };
    let mut flows = HashMap::new();
    for port in 0..900 {
        *flows.entry(path(&vec![Ip::syn(from, to, (port, 80), &[]); 3])).or_insert(0) += 1;
    }
    assert!(
        flows.len() == 3 && flows.values().all(|count| (200..400).contains(count)),
        "{flows:?}"
    );
    path(&[vec![Ip::udp(from, to, 100, 0)], Ip::udp(from, to, 5000, 0).split(1000)].concat());
    lab.finish();
}

#[test]
fn flows_leave_a_next_hop_whose_link_is_down() {
    let routes = vec![route("20.0.0.0/8", &["198.18.0.7", "198.19.0.7"])];
    let mut lab = Lab::new(Topology { routes, ..topology() });
    lab.wires[LAN].borrow_mut().up = false;
    lab.wait(1000);
    (0..50).for_each(|port| {
        lab.send(FABRIC, &Ip::syn(ip("198.18.0.2"), ip("20.0.0.1"), (port, 80), &[]))
    });
    assert_eq!(lab.packets(FABRIC).len(), 50);
}

#[test]
fn flows_leave_a_next_hop_that_falls_silent_and_return_when_it_answers() {
    let routers = ["198.19.0.7", "198.19.0.8"];
    let mut lab = Lab::new(Topology { routes: vec![route("20.0.0.0/8", &routers)], ..topology() });
    // Where each of some flows is sent after so many seconds of traffic.
    let paths_after = |lab: &mut Lab, seconds| {
        let second = |_| {
            lab.wait(1000);
            lab.frames(LAN);
            for port in 0..20 {
                lab.send(FABRIC, &Ip::syn(ip("198.18.0.2"), ip("20.0.0.1"), (port, 80), &[]));
            }
            lab.frames(LAN).iter().map(|frame| frame.to).collect::<Vec<_>>()
        };
        (0..seconds).map(second).fold(Vec::new(), |_, latest| latest)
    };
    let [dead, alive] = routers.map(|router| lab.link_of(LAN, ip(router), 0));
    let before = paths_after(&mut lab, 2);
    assert!(before.contains(&dead) && before.contains(&alive));
    lab.alive = Box::new(move |host| (host != ip(routers[0])).then_some(0));
    assert_eq!(paths_after(&mut lab, 40), [alive; 20]);
    lab.alive = Box::new(|_| Some(0));
    assert_eq!(paths_after(&mut lab, 3), before);
    lab.finish();
}

#[test]
fn a_source_from_another_interfaces_subnet_is_dropped_unless_that_check_is_off() {
    for [far, near, ..] in pairs() {
        let mut lab = Lab::new(topology());
        // This opens the express path as well.
        lab.send(LAN, &Ip::udp(near, far, 100, 0));
        lab.packet(FABRIC);
        let forged = Ip::udp(ip(if far.is_ipv4() { "198.18.0.9" } else { "fd00::9" }), far, 100, 1);
        lab.expect_drop(LAN, &forged, Discard::WrongInterface);
        lab.apply(Topology { check_sources: false, ..topology() });
        lab.send(LAN, &forged);
        assert_eq!(lab.packet(FABRIC).mark(), 1);
        lab.finish();
    }
}

#[test]
fn a_source_that_a_rule_trusts_must_come_from_where_it_lives() {
    let trusted = Rule { source: Some("20.0.0.0/8".parse().unwrap()), ..Rule::any(Action::Allow) };
    let (rules, routes) =
        (vec![trusted, Rule::any(Action::Deny)], vec![route("0.0.0.0/0", &["198.19.0.7"])]);
    let mut lab = Lab::new(Topology { rules, routes, ..topology() });
    let [[far, near, ..], _] = pairs();
    lab.send(LAN, &Ip::udp(ip("20.0.0.1"), far, 64, 1));
    assert_eq!(lab.packet(FABRIC).mark(), 1);
    lab.expect_drop(FABRIC, &Ip::udp(ip("20.0.0.1"), near, 64, 0), Discard::WrongInterface);
    lab.finish();
}

#[test]
fn the_first_matching_rule_decides() {
    let tcp = |action| Rule { protocol: Some(6), ..Rule::any(action) };
    let rules = vec![
        Rule {
            source: Some("198.19.0.2/32".parse().unwrap()),
            destination_ports: Some(22..=23),
            ..tcp(Action::Allow)
        },
        Rule { from: Some(PortId(1).into()), ..tcp(Action::Deny) },
    ];
    let mut lab = Lab::new(Topology { rules, ..topology() });
    let [[far, near, ..], [far_v6, near_v6, ..]] = pairs();
    lab.send(LAN, &Ip::syn(near, far, (4000, 22), &[]));
    lab.send(LAN, &Ip::udp(near, far, 64, 0));
    lab.send(FABRIC, &Ip::syn(far, near, (4000, 80), &[]));
    assert_eq!((lab.packets(FABRIC).len(), lab.packets(LAN).len()), (2, 1));
    lab.expect_drop(LAN, &Ip::syn(near, far, (4000, 80), &[]), Discard::DeniedByRule);
    lab.expect_drop(LAN, &Ip::syn(ip("198.19.0.3"), far, (4000, 22), &[]), Discard::DeniedByRule);

    // Neither extension headers nor tiny fragments hide a segment from the rules.
    let syn = Ip::syn(near_v6, far_v6, (4000, 22), &[]);
    let hidden =
        Ip { protocol: 60, payload: [&[6, 0, 1, 4, 0, 0, 0, 0], &syn.payload[..]].concat(), ..syn };
    lab.expect_drop(LAN, &hidden, Discard::DeniedByRule);
    lab.expect_drop(LAN, &hidden.split(16)[0], Discard::BadFragment);
    lab.expect_drop(LAN, &Ip::syn(near, far, (4000, 22), &[]).split(8)[1], Discard::BadFragment);
    lab.finish();
}

#[test]
fn partitions_stay_apart_until_a_rule_joins_them() {
    let wires = [wire(LinkKind::Ipoib, 2044), wire(LinkKind::Ipoib, 2044)];
    wires[1].borrow_mut().pkey = 0x8001;
    let mut lab = Lab::on(wires, 1, topology());
    let [[first, second, ..], _] = pairs();
    lab.expect_drop(0, &Ip::udp(first, second, 64, 0), Discard::DeniedBetweenPartitions);
    let one_way = Rule { from: Some(PortId(0).into()), ..Rule::any(Action::Allow) };
    lab.apply(Topology { rules: vec![one_way], ..topology() });
    lab.send(0, &Ip::udp(first, second, 64, 7));
    assert_eq!(lab.packet(1).mark(), 7);
    lab.expect_drop(1, &Ip::udp(second, first, 64, 0), Discard::DeniedBetweenPartitions);
}

#[test]
fn vlans_are_links_of_their_own() {
    let mut tagged = topology();
    let id = InterfaceId { port: PortId(1), vlan: 100 };
    tagged.interfaces.push(Interface {
        id,
        mtu: Some(1400),
        ..interface("storage", 1, &["10.0.0.1/24"])
    });
    let mut lab = Lab::new(tagged);
    let (near, stored) = (ip("198.19.0.2"), ip("10.0.0.2"));
    lab.send(LAN, &Ip::udp(near, stored, 1500, 0));
    assert_eq!(lab.frames(LAN).iter().map(|frame| frame.vlan).collect::<Vec<_>>(), [100, 100]);
    for vlan in [100, 101] {
        lab.inject(LAN, 0, vlan, 0x0800, &Ip::udp(stored, near, 100, 0).bytes(), Flags::default());
    }
    assert_eq!(lab.frames(LAN).iter().map(|frame| frame.vlan).collect::<Vec<_>>(), [0]);
    assert_eq!(lab.discarded(Discard::NoInterface), 1);
    lab.finish();
}

#[test]
fn a_jammed_port_costs_only_its_own_traffic_and_recovers() {
    let mut lab = Lab::new(topology());
    let [[far, near, ..], _] = pairs();
    lab.send(LAN, &Ip::udp(near, far, 64, 0));
    lab.frames(FABRIC);
    lab.wires[FABRIC].borrow_mut().jammed = true;
    (0..5000).for_each(|mark| lab.send(LAN, &Ip::udp(near, far, 64, mark)));
    lab.settle();
    lab.send(FABRIC, &Ip::udp(far, near, 64, 1));
    assert_eq!((lab.packet(LAN).mark(), lab.discarded(Discard::QueueFull)), (1, 5000 - 256));
    lab.wires[FABRIC].borrow_mut().jammed = false;
    assert!(lab.packets(FABRIC).iter().map(Ip::mark).eq(0..256));
    lab.finish();
}
