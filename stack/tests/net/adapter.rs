//! A whole stack on a `verbs` port, whose adapter is scripted.

use std::sync::Arc;

use pollwire_hugepages::Pool;
use pollwire_pmd::{LinkAddress, OpenOptions, PortSpec};
use pollwire_scripted_verbs::verbs::IBV_WC_IP_CSUM_OK;
use pollwire_scripted_verbs::{Datagram, Wire};
use pollwire_stack::plan::{Plan, PortId, Topology};
use pollwire_stack::{Discard, Instant, Limits, Seat, Stack, UdpSocket, host_memory};

use crate::lab::interface;
use crate::packets::{Ip, ip};

#[derive(Debug, PartialEq)]
enum Fate {
    Read,
    Dropped(Discard),
    Neither,
}

#[test]
fn the_adapters_flag_skips_the_check_of_plain_packets_only() {
    let adapter = Wire::new().roce("fe80::1".parse().unwrap());
    let spec: PortSpec = format!("verbs:{}", adapter.name()).parse().unwrap();
    let mut opened = spec.open(&OpenOptions::default()).unwrap();
    let (pool, limits) = (Pool::map(opened.buffers + 256).unwrap(), Limits::default());
    let queue = opened.queues.remove(0)(&pool).unwrap();
    let LinkAddress::Ipoib(address) = queue.status().address else { unreachable!() };
    let memory = host_memory(&limits.sockets).unwrap();
    let mut stack = Stack::new(Seat::alone([1; 32]), pool, &limits, memory);
    stack.attach(PortId(0), queue);
    let interfaces = vec![interface("fabric", 0, &["198.18.0.1/24"])];
    stack.apply(Arc::new(Plan::new(Topology { interfaces, ..Topology::default() }).unwrap()));
    let socket = UdpSocket::bind(&mut stack, 9).unwrap();

    let mut fate = |packets: &[Vec<u8>], flags| {
        let before = stack.counters().discarded;
        for packet in packets {
            let frame = &[&[8, 0, 0, 0], &packet[..]].concat();
            assert!(
                adapter.inject(address.qpn(), &Datagram { frame, flags, ..Default::default() })
            );
        }
        stack.poll(Instant::from_secs(1), 64);
        let after = stack.counters().discarded;
        match after.iter().find(|&(reason, &count)| count > before[reason]) {
            _ if socket.recv_with(&mut stack, |_, _| ()).is_ok() => Fate::Read,
            Some((reason, _)) => Fate::Dropped(reason),
            None => Fate::Neither,
        }
    };
    let corrupt = |mut packet: Ip| {
        packet.payload[20] ^= 1;
        packet
    };
    let fragments = |packet: &Ip| packet.split(40).iter().map(Ip::bytes).collect::<Vec<_>>();
    let (from, to) = (ip("198.18.0.2"), ip("198.18.0.1"));
    let (udp, ping) = (Ip::udp(from, to, 100, 0), Ip::ping(from, to, 56));
    let (bad_udp, bad_ping) = (corrupt(udp.clone()), corrupt(ping.clone()));
    let mut bad_header = udp.bytes();
    bad_header[10] ^= 1;
    let caught = Fate::Dropped(Discard::BadChecksum);

    assert_eq!(fate(&[udp.bytes()], 0), Fate::Read);
    assert_eq!(fate(&[bad_udp.bytes()], 0), caught);
    assert_eq!(fate(&[bad_header.clone()], 0), Fate::Dropped(Discard::BadHeaderChecksum));
    // Only a packet that software would refuse can show that software did not look.
    assert_eq!(fate(&[bad_udp.bytes()], IBV_WC_IP_CSUM_OK), Fate::Read);
    assert_eq!(fate(&[bad_header], IBV_WC_IP_CSUM_OK), Fate::Read);

    assert_eq!(fate(&fragments(&udp), IBV_WC_IP_CSUM_OK), Fate::Read);
    assert_eq!(fate(&fragments(&bad_udp), IBV_WC_IP_CSUM_OK), caught);
    assert_eq!(fate(&[ping.bytes()], IBV_WC_IP_CSUM_OK), Fate::Neither);
    assert_eq!(fate(&[bad_ping.bytes()], IBV_WC_IP_CSUM_OK), caught);
}
