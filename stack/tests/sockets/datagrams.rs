//! UDP.

use std::net::IpAddr;

use pollwire_stack::{Discard, Event, SocketError, UdpSocket};

use crate::exchange::pattern;
use crate::world::{MILLISECOND, PORT, World, v4, v6};

fn sockets(world: &mut World) -> [UdpSocket; 2] {
    [(0, 0), (1, PORT)].map(|(host, port)| UdpSocket::bind(&mut world.hosts[host], port).unwrap())
}

#[test]
fn every_size_comes_back_over_both_versions() {
    let mut world = World::new();
    let [client, server] = sockets(&mut world);
    let mut buffer = vec![0; 65_507];
    for to in [v4(2), v6(2)] {
        for len in [0, 1, 4044, 4045, 4064, 4065, 8000, 65_507] {
            let fill = |room: &mut [u8]| room.copy_from_slice(pattern(len, len));
            client.send_with(&mut world.hosts[0], len, (to, PORT).into(), fill).unwrap();
            assert_eq!(world.event(1), Event::Datagram(server));
            let (got, arrival) = server.recv(&mut world.hosts[1], &mut buffer).unwrap();
            assert_eq!((arrival.to, arrival.unicast), (to, true));
            server.reply(&mut world.hosts[1], &buffer[..got], &arrival).unwrap();
            assert_eq!(world.event(0), Event::Datagram(client));
            let check = |bytes: &[u8], _: &_| bytes == pattern(len, len);
            assert_eq!(client.recv_with(&mut world.hosts[0], check), Ok(true));
        }
        let sent = client.send_to(&mut world.hosts[0], pattern(0, 65_508), (to, PORT).into());
        assert_eq!(sent, Err(SocketError::TooLong));
    }
}

#[test]
fn a_datagram_that_does_not_fit_stays_and_a_full_socket_counts_its_drops() {
    let mut world = World::new();
    let [client, server] = sockets(&mut world);
    for index in 0..70 {
        client.send_to(&mut world.hosts[0], pattern(index, 4000), (v4(2), PORT).into()).unwrap();
    }
    world.wait(MILLISECOND);
    let stack = &mut world.hosts[1];
    assert_eq!(server.recv(stack, &mut [0; 3999]), Err(SocketError::TooLong));
    for index in 0..65 {
        assert_eq!(server.recv_with(stack, |bytes, _| bytes == pattern(index, 4000)), Ok(true));
    }
    assert_eq!(server.recv(stack, &mut []), Err(SocketError::WouldBlock));
    assert_eq!(stack.counters().discarded[Discard::SocketFull], 5);
}

#[test]
fn broadcasts_arrive_and_groups_only_while_joined() {
    let mut world = World::new();
    let [client, server] = sockets(&mut world);
    let hears = |world: &mut World, to: IpAddr| {
        client.send_to(&mut world.hosts[0], pattern(0, 9000), (to, PORT).into()).unwrap();
        world.wait(MILLISECOND);
        let check = |bytes: &[u8], arrival: &pollwire_stack::Arrival| {
            assert!(bytes == pattern(0, 9000) && arrival.to == to && !arrival.unicast);
        };
        server.recv_with(&mut world.hosts[1], check).is_ok()
    };
    assert!(hears(&mut world, v4(255)) && hears(&mut world, [255; 4].into()));
    for group in ["239.1.2.3", "ff15::123"].map(|text| text.parse().unwrap()) {
        assert!(!hears(&mut world, group));
        server.join(&mut world.hosts[1], group).unwrap();
        assert!(hears(&mut world, group));
        server.leave(&mut world.hosts[1], group).unwrap();
        assert!(!hears(&mut world, group));
    }
    assert_eq!(server.join(&mut world.hosts[1], v4(1)), Err(SocketError::InvalidAddress));
}

#[test]
fn a_reused_slot_holds_nothing_of_the_closed_socket() {
    let mut world = World::new();
    let [client, old] = sockets(&mut world);
    client.send_to(&mut world.hosts[0], b"for the old", (v4(2), PORT).into()).unwrap();
    world.wait(MILLISECOND);
    let stack = &mut world.hosts[1];
    assert_eq!(UdpSocket::bind(stack, PORT), Err(SocketError::AddressInUse));
    old.close(stack).unwrap();
    let new = UdpSocket::bind(stack, PORT).unwrap();
    assert_eq!(new.recv(stack, &mut [0; 99]), Err(SocketError::WouldBlock));
    assert_eq!(old.recv(stack, &mut [0; 99]), Err(SocketError::Stale));
}
