//! Four cores that share their ports.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use pollwire_pmd::{Flags, LinkKind};
use pollwire_stack::Duration;

use crate::lab::{FABRIC, LAN, Lab, topology};
use crate::packets::{Arp, Ip, ip, nth};
use crate::wire::wire;

/// Forty hosts on the fabric that have each asked for the gateway.
fn crowd() -> (Lab, Vec<IpAddr>) {
    let mut lab =
        Lab::on([wire(LinkKind::Ipoib, 2044), wire(LinkKind::Ethernet, 1500)], 4, topology());
    lab.wait(5000);
    let hosts: Vec<_> = (0..20).flat_map(|n| [nth("198.18.0.2", n), nth("fd00::2", n)]).collect();
    for &sender in &hosts {
        let link = lab.link_of(FABRIC, sender, 0);
        match sender.is_ipv4() {
            true => {
                lab.send_arp(FABRIC, Arp { request: true, link, sender, target: ip("198.18.0.1") })
            }
            false => lab.send(
                FABRIC,
                &Ip::discovery(135, sender, ip("ff02::1:ff00:1"), ip("fd00::1"), link),
            ),
        }
    }
    lab.settle();
    (lab, hosts)
}

fn hosts_per_queue(lab: &Lab, hosts: &[IpAddr]) -> [usize; 4] {
    [0, 1, 2, 3]
        .map(|queue| hosts.iter().filter(|&&host| lab.queue_for(FABRIC, host) == queue).count())
}

#[test]
fn peers_are_spread_over_the_cores_and_spread_again_after_a_broadcast() {
    let (mut lab, hosts) = crowd();
    assert_eq!(hosts_per_queue(&lab, &hosts), [10; 4]);
    lab.send(LAN, &Ip::udp(ip("198.19.0.2"), ip("198.18.7.7"), 64, 0));
    lab.settle();
    assert_ne!(hosts_per_queue(&lab, &hosts), [10; 4], "the broadcast pulls peers onto one core");
    lab.wait(2000);
    assert_eq!(hosts_per_queue(&lab, &hosts), [10; 4]);
    lab.finish();
}

#[test]
fn no_flow_is_reordered_on_its_way_through_any_core() {
    let (mut lab, hosts) = crowd();
    for mark in 0..100 {
        for (n, &host) in hosts.iter().enumerate() {
            // Each goes to a neighbor that has yet to be found, by cores with no queue on the LAN.
            let to = nth(if host.is_ipv4() { "198.19.0.2" } else { "fd01::2" }, n as u32);
            lab.send(FABRIC, &Ip::udp(host, to, 200, mark));
        }
        lab.step();
    }
    let mut flows: HashMap<_, Vec<_>> = HashMap::new();
    lab.packets(LAN)
        .iter()
        .for_each(|packet| flows.entry(packet.from).or_default().push(packet.mark()));
    assert!(
        flows.len() == 40 && flows.values().all(|marks| marks.iter().copied().eq(0..100)),
        "{flows:?}"
    );
    assert!(lab.cores.iter().all(|core| core.counters().forwarded == 1000));
    lab.finish();
}

#[test]
fn any_core_answers_any_packet_and_every_copy_follows_a_move() {
    let (mut lab, hosts) = crowd();
    let (host, moved) = (hosts[0], lab.link_of(FABRIC, hosts[0], 1));
    let announcement = Arp { request: true, link: moved, sender: host, target: host };
    lab.inject(FABRIC, 2, 0, 0x0806, &announcement.bytes(), Flags::default());
    lab.settle();
    for queue in 0..4 {
        lab.inject(
            FABRIC,
            queue,
            0,
            0x0800,
            &Ip::ping(host, ip("198.18.0.1"), 56).bytes(),
            Flags::default(),
        );
    }
    let replies = lab.frames(FABRIC);
    assert_eq!(replies.len(), 4);
    assert_eq!(replies.iter().map(|frame| frame.to).collect::<HashSet<_>>(), [moved].into());
    lab.finish();
}

#[test]
fn a_scan_through_the_other_cores_disturbs_none_of_their_flows() {
    let (mut lab, hosts) = crowd();
    let senders = [1, 2, 3].map(|queue| {
        *hosts.iter().find(|&&it| it.is_ipv4() && lab.queue_for(FABRIC, it) == queue).unwrap()
    });
    let server = ip("198.19.0.2");
    lab.alive = Box::new(move |host| (host == server).then_some(0));
    lab.send(FABRIC, &Ip::udp(senders[0], server, 64, 0));
    lab.frames(LAN);
    // The server's entries fall due during the scan, which gives the first core no rest.
    lab.wait(28_000);
    for mark in 0..200 {
        for sender in senders {
            for n in 0..31 {
                lab.send(FABRIC, &Ip::udp(sender, nth("198.19.1.0", 31 * mark + n), 64, 0));
            }
            lab.send(FABRIC, &Ip::udp(sender, server, 64, mark));
        }
        lab.now += Duration::from_millis(50);
        lab.step();
        lab.step();
        lab.traffic[FABRIC].clear();
        let marks = lab.traffic[LAN].drain(..).map(|frame| Ip::read(&frame.bytes).mark());
        assert_eq!(marks.collect::<Vec<_>>(), [mark; 3]);
    }
    lab.finish();
}
