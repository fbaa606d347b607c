//! Many busy connections, which take turns at what their core may have in flight.

use pollwire_stack::{SocketLimits, TcpStream};
use smoltcp::wire::TcpControl::None as Plain;

use crate::exchange::pattern;
use crate::link::Conditions;
use crate::peer::Peer;
use crate::recovery::transfer;
use crate::world::{MILLISECOND, SECOND, World, v4};

/// Has 5,000 connections write at once into a queue of 1,000 frames. Returns the segments resent.
fn stampede(limits: &SocketLimits) -> u32 {
    let conditions = Conditions { gbit_per_s: 10, queue: 94_000, ..Conditions::default() };
    let mut world = World::with(limits, conditions, 1);
    let listener = world.listen();
    let mut pairs: Vec<_> = (0..5000).map(|_| world.connect(listener, v4(2))).collect();
    let clients: Vec<_> = pairs.iter().map(|&[client, _]| client).collect();
    for client in &clients {
        client.write(&mut world.hosts[0], pattern(0, 64)).unwrap();
    }
    world.until(10 * SECOND, |hosts| {
        while pairs.pop_if(|[_, server]| server.unread(&hosts[1]) == Ok(64)).is_some() {}
        pairs.is_empty()
    });
    clients.iter().map(|client| client.stats(&world.hosts[0]).unwrap().resent_segments).sum()
}

#[test]
fn connections_that_all_write_at_once_do_not_overrun_a_short_queue() {
    assert_eq!(stampede(&SocketLimits::default()), 0);
    assert!(stampede(&SocketLimits { in_flight: 1 << 20, ..SocketLimits::default() }) > 1000);
}

#[test]
fn dead_peers_delay_a_live_one_by_a_millisecond_for_each_full_flight() {
    let mut peer = Peer::new();
    let mut open = |port| {
        peer.from.set_port(port);
        peer.open()
    };
    let flights = 4 * SocketLimits::default().in_flight as u16;
    let streams: Vec<TcpStream> = (10_000..=10_000 + flights).map(&mut open).collect();
    let (&live, dead) = streams.split_last().unwrap();
    dead.iter().for_each(|stream| _ = stream.write(peer.stack(), b"anyone?").unwrap());
    for _ in 0..20 {
        let start = peer.clock.elapsed;
        live.write(peer.stack(), b"hello").unwrap();
        while peer.wait_for_segment().ports.1 != peer.from.port() {}
        assert!(peer.clock.elapsed - start < 5 * MILLISECOND);
        peer.ack += 5;
        peer.send(Plain, &[]);
    }
}

#[test]
fn a_long_path_is_not_held_to_the_limit() {
    let limits = SocketLimits { in_flight: 16, ..SocketLimits::default() };
    let mut world = World::with(&limits, Conditions { delay: 400_000, ..Conditions::default() }, 1);
    let streams = world.pair();
    // At 16 segments a round trip, it would take 100 ms.
    assert!(transfer(&mut world, streams, [8 << 20, 0]) < 50 * MILLISECOND);
}
