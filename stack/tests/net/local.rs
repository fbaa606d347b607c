//! Packets for the stack itself: ping, checksums, reassembly and group reports.

use pollwire_pmd::{Checksum, Flags};
use pollwire_stack::Discard;

use crate::lab::{FABRIC, LAN, Lab, pairs, topology};
use crate::packets::{Ip, ip};

#[track_caller]
fn assert_echoes(request: &Ip, reply: &Ip) {
    assert_eq!(reply.icmp_fields().0, if request.from.is_ipv4() { 0 } else { 129 });
    assert_eq!(
        (reply.from, reply.to, &reply.payload[4..]),
        (request.to, request.from, &request.payload[4..])
    );
}

#[test]
fn every_address_answers_ping_and_no_broadcast_does() {
    let mut lab = Lab::new(topology());
    let [v4, v6] = pairs();
    let link_local = (ip("fe80::2"), ip("fe80::ff:fe00:1"));
    for (from, to) in [(v4[1], v4[3]), (v4[1], v4[2]), (v6[1], v6[3]), link_local] {
        let request = Ip::ping(from, to, 57);
        lab.send(LAN, &request);
        assert_echoes(&request, &lab.packet(LAN));
    }
    lab.expect_drop(LAN, &Ip::ping(v4[1], ip("198.19.255.255"), 56), Discard::NotForUs);
    lab.expect_drop(LAN, &Ip::syn(v4[1], ip("255.255.255.255"), (4000, 7), &[]), Discard::Martian);
    lab.finish();
}

#[test]
fn the_longest_ping_is_reassembled_in_any_order_and_sent_back_in_fragments() {
    let mut lab = Lab::new(topology());
    for ([_, near, _, ours], longest) in pairs().into_iter().zip([65_507, 65_527]) {
        let request = Ip::ping(near, ours, longest);
        let mut fragments = request.split(1448);
        fragments.reverse();
        fragments.swap(3, 20);
        fragments.insert(9, fragments[2].clone());
        fragments.iter().for_each(|fragment| lab.send(LAN, fragment));
        assert_echoes(&request, &Ip::join(&lab.packets(LAN)));
    }
    lab.finish();
}

#[test]
fn overlapping_oversize_and_unfinished_datagrams_are_dropped() {
    let mut lab = Lab::new(topology());
    for [_, near, _, ours] in pairs() {
        let request = Ip::ping(near, ours, 3000);
        let before = lab.discarded(Discard::BadFragment);
        for fragment in [&request.split(1000)[0], &request.split(800)[1], &request.split(1000)[3]] {
            lab.send(LAN, fragment);
        }
        lab.wait(7000);
        assert_eq!(lab.discarded(Discard::BadFragment), before + 2);
        let past_the_end = Ip { payload: vec![8; 65_600], ..request }.split(1400).pop().unwrap();
        lab.expect_drop(LAN, &past_the_end, Discard::BadFragment);
    }
    assert_eq!(lab.discarded(Discard::ReassemblyTimeout), 2);
    lab.finish();
}

#[test]
fn a_flag_is_trusted_only_for_plain_tcp_and_udp() {
    let mut lab = Lab::new(topology());
    let [[far, _, ours, _], _] = pairs();
    let corrupt = |mut packet: Ip| {
        packet.payload[9] ^= 1;
        packet
    };
    let mut is_caught = |packets: &[Ip], status| {
        let before = lab.discarded(Discard::BadChecksum);
        let flags = Flags { header: status, transport: status, multicast: false };
        packets.iter().for_each(|packet| lab.send_flagged(FABRIC, packet, flags));
        lab.settle();
        lab.discarded(Discard::BadChecksum) > before
    };
    let udp = corrupt(Ip::udp(far, ours, 100, 0));
    assert!(is_caught(std::slice::from_ref(&udp), Checksum::Unchecked));
    for status in [Checksum::Verified, Checksum::Unfilled] {
        assert!(!is_caught(std::slice::from_ref(&udp), status));
        assert!(is_caught(&udp.split(40), status));
        assert!(is_caught(&[corrupt(Ip::ping(far, ours, 56))], status));
    }
    assert!(is_caught(&[Ip { options: vec![1; 4], ..udp }], Checksum::Verified));
}

#[test]
fn a_closed_port_and_an_unknown_protocol_are_refused() {
    let mut lab = Lab::new(topology());
    for ([_, near, ours, _], expected) in
        pairs().into_iter().zip([[(3, 3, 0), (3, 2, 0)], [(1, 4, 0), (4, 1, 6)]])
    {
        let udp = Ip::udp(near, ours, 100, 0);
        for (packet, fields) in [udp.clone(), Ip { protocol: 253, ..udp }].iter().zip(expected) {
            lab.send(LAN, packet);
            let error = lab.packet(LAN);
            assert_eq!((error.from, error.icmp_fields()), (ours, fields));
        }
    }
    lab.expect_drop(
        LAN,
        &Ip::udp(ip("198.19.0.2"), ip("198.19.255.255"), 100, 0),
        Discard::PortClosed,
    );
    lab.finish();
}

#[test]
fn a_listener_query_draws_a_report_for_each_solicited_node_group() {
    let mut lab = Lab::new(topology());
    lab.wait(5000);
    lab.talk[LAN].clear();
    let query = Ip::icmp(ip("fe80::9"), ip("ff02::1"), [vec![130], vec![0; 23]].concat());
    (0..50).for_each(|_| lab.send(LAN, &Ip { hops: 1, ..query.clone() }));
    lab.wait(1000);
    assert_eq!(lab.talk[LAN].len(), 2);
    let report = Ip::read(&lab.talk[LAN][0].bytes);
    assert_eq!(
        (report.from, report.to, report.hops),
        (ip("fe80::ff:fe00:1"), ip("ff02::1:ff00:1"), 1)
    );
    assert_eq!(report.payload[..6], [58, 0, 5, 2, 0, 0], "router alert");
    assert_eq!(
        Ip { protocol: 58, payload: report.payload[8..].into(), ..report }.icmp_fields().0,
        131
    );
    lab.finish();
}
