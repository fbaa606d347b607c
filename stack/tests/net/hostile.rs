//! Damaged packets of every kind, and floods.

use pollwire_pmd::{Checksum, Flags};
use pollwire_stack::Duration;
use pollwire_stack::plan::{Action, Rule, Topology};

use crate::lab::{FABRIC, LAN, Lab, pairs, topology};
use crate::packets::{Arp, Ip, ip};

/// Valid packets from a host on `side`, with their EtherTypes.
fn samples(lab: &Lab, side: usize) -> Vec<(u16, Vec<u8>)> {
    let [v4, v6] = pairs();
    let link = lab.link_of(side, v4[side], 0);
    let mut samples =
        vec![(0x0806, Arp { request: true, link, sender: v4[side], target: v4[2 + side] }.bytes())];
    for (hosts, ethertype, unreachable) in [(v4, 0x0800, [3, 4]), (v6, 0x86dd, [2, 0])] {
        let (from, ours) = (hosts[side], hosts[2 + side]);
        let quote = Ip::syn(ours, from, (4000, 80), &[]).bytes();
        let mut packets =
            vec![Ip::icmp(from, ours, [&unreachable[..], &[0, 0, 0, 0, 5, 0], &quote].concat())];
        for to in [ours, hosts[1 - side]] {
            let udp = Ip::udp(from, to, if side == FABRIC { 2000 } else { 100 }, 0);
            let extended = [&[17, 0, 1, 4, 0, 0, 0, 0], &udp.payload[..]].concat();
            packets.extend(Ip::ping(from, to, 100).split(48));
            packets.push(Ip::syn(from, to, (4000, 80), &[1, 2, 4, 30, 0, 3, 3, 7]));
            packets.push(match from.is_ipv4() {
                true => Ip { options: vec![148, 4, 0, 0, 7, 3, 4, 1], ..udp.clone() },
                false => Ip { protocol: 60, payload: extended, ..udp.clone() },
            });
            packets.push(udp);
        }
        if from.is_ipv6() {
            packets.extend([135, 136].map(|kind| Ip::discovery(kind, from, ours, ours, link)));
        }
        samples.extend(packets.iter().map(|packet| (ethertype, packet.bytes())));
    }
    samples
}

#[test]
fn damaged_packets_cause_no_panic_and_are_all_accounted_for() {
    let rule =
        Rule { protocol: Some(17), destination_ports: Some(53..=53), ..Rule::any(Action::Deny) };
    let mut lab = Lab::new(Topology { rules: vec![rule], ..topology() });
    let mut random = fastrand::Rng::with_seed(1);
    let samples = [FABRIC, LAN].map(|side| samples(&lab, side));
    for _ in 0..300_000 {
        let side = random.usize(..2);
        let (ethertype, mut bytes) = random.choice(&samples[side]).unwrap().clone();
        for _ in 0..random.usize(..4) {
            let at = random.usize(..bytes.len().min(80));
            bytes[at] = if random.bool() { random.u8(..) } else { bytes[at] ^ 1 << random.u8(..8) };
        }
        // A right sum, or a flag that vouches for it, takes the damage further in.
        let mut flags = Flags::UNFILLED;
        if ethertype != 0x0806 && random.bool() {
            pollwire_pmd::checksum::fill(&mut bytes, &mut flags);
            flags.transport = *random.choice(&[Checksum::Unchecked, Checksum::Verified]).unwrap();
        }
        if random.u8(..) < 16 {
            bytes.truncate(random.usize(..bytes.len()));
        }
        lab.inject(side, 0, 0, ethertype, &bytes, flags);
        lab.now += Duration::from_micros(200);
        lab.cores[0].poll(lab.now, 64);
        // What was forwarded is as damaged as what came, so the hosts do not get to read it.
        lab.wires.iter().for_each(|wire| wire.borrow_mut().sent.clear());
    }
    assert!(
        lab.cores[0].counters().forwarded > 10_000 && lab.cores[0].counters().delivered > 10_000
    );
    lab.alive = Box::new(|_| None);
    lab.finish();
}

#[test]
fn a_flood_on_one_port_keeps_to_the_budget_and_starves_neither_timers_nor_the_other_port() {
    let mut lab = Lab::new(topology());
    let [[far, near, ..], _] = pairs();
    (0..10_000).for_each(|_| lab.send(FABRIC, &Ip::udp(far, ip("239.1.1.1"), 64, 0)));
    lab.send(LAN, &Ip::udp(near, far, 64, 0));
    for _ in 0..1000 {
        let before = lab.cores[0].counters().received;
        lab.now += Duration::from_millis(1);
        lab.cores[0].poll(lab.now, 4);
        assert_eq!(lab.cores[0].counters().received - before, 4);
    }
    let wire = lab.wires[FABRIC].borrow();
    let asked = wire
        .sent
        .iter()
        .filter(|frame| frame.ethertype == 0x0806 && Arp::read(&frame.bytes).target == far);
    assert_eq!(asked.count(), 2, "the question, and its repeat after half a second");
}
