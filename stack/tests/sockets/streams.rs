//! A stream's life: opening, closing, failing, and the calls in between.

use std::io::{self, Read, Write};
use std::time::Duration;

use pollwire_stack::{Event, SocketError, SocketLimits, TcpListener, TcpStream, UdpSocket};
use smoltcp::wire::TcpControl::{Fin, None as Plain, Rst, Syn};

use crate::exchange::pattern;
use crate::link::Conditions;
use crate::peer::Peer;
use crate::recovery::transfer;
use crate::world::{MILLISECOND, PORT, SECOND, World, v4, v6};

#[test]
fn a_half_closed_stream_still_reads() {
    let mut world = World::new();
    let listener = world.listen();
    let [client, server] = world.connect(listener, v6(2));
    assert_eq!(client.local_addr(&world.hosts[0]), server.peer_addr(&world.hosts[1]));
    client.write(&mut world.hosts[0], b"question").unwrap();
    client.shutdown(&mut world.hosts[0]).unwrap();
    assert_eq!(client.write(&mut world.hosts[0], b"more"), Err(SocketError::Shutdown));
    world.wait(100 * SECOND);

    let mut text = String::new();
    server.io(&mut world.hosts[1]).read_to_string(&mut text).unwrap();
    write!(server.io(&mut world.hosts[1]), "{text} answered").unwrap();
    server.close(&mut world.hosts[1]).unwrap();
    let early = client.io(&mut world.hosts[0]).read(&mut [0]).unwrap_err();
    assert_eq!(early.kind(), io::ErrorKind::WouldBlock);
    world.wait(MILLISECOND);
    assert_eq!(io::read_to_string(client.io(&mut world.hosts[0])).unwrap(), "question answered");
}

#[test]
fn failures_are_told_apart() {
    let mut world = World::new();
    let outcome = |world: &mut World, to| {
        let stream = TcpStream::connect(&mut world.hosts[0], (to, PORT).into())?;
        let Event::Failed(failed, error) = world.event(0) else { return Ok(()) };
        assert_eq!((failed, stream.write(&mut world.hosts[0], b"x")), (stream, Err(error)));
        Err(error)
    };
    assert_eq!(outcome(&mut world, v4(2)), Err(SocketError::Refused));
    assert_eq!(outcome(&mut world, v4(3)), Err(SocketError::Unreachable));
    assert_eq!(outcome(&mut world, v4(255)), Err(SocketError::InvalidAddress));

    let [client, server] = world.pair();
    server.abort(&mut world.hosts[1]).unwrap();
    assert_eq!(world.event(0), Event::Failed(client, SocketError::Reset));
    world.cut();
    assert_eq!(outcome(&mut world, v4(2)), Err(SocketError::TimedOut));
}

#[test]
fn closed_and_foreign_handles_are_stale() {
    let mut world = World::new();
    let listener = world.listen();
    let [old, server] = world.connect(listener, v4(2));
    old.abort(&mut world.hosts[0]).unwrap();
    server.abort(&mut world.hosts[1]).unwrap();
    let [new, _] = world.connect(listener, v4(2));
    let stack = &mut world.hosts[0];
    let socket = UdpSocket::bind(stack, 0).unwrap();
    assert_eq!((new.index(), TcpStream::from_bits(new.to_bits())), (old.index(), new));
    for stale in [old.to_bits(), socket.to_bits(), 0, u64::MAX].map(TcpStream::from_bits) {
        assert_eq!(stale.write(stack, b"x"), Err(SocketError::Stale));
        assert_eq!(stale.close(stack), Err(SocketError::Stale));
    }
    assert_eq!(new.write(stack, b"x"), Ok(1));
}

#[test]
fn closing_delivers_what_is_queued_unless_bytes_are_unread() {
    let mut world = World::new();
    let listener = world.listen();
    let [client, server] = world.connect(listener, v4(2));
    assert_eq!(client.write(&mut world.hosts[0], pattern(0, 200_000)), Ok(200_000));
    client.close(&mut world.hosts[0]).unwrap();
    world.wait(MILLISECOND);
    let mut bytes = Vec::new();
    server.io(&mut world.hosts[1]).read_to_end(&mut bytes).unwrap();
    assert!(bytes == pattern(0, 200_000));
    server.close(&mut world.hosts[1]).unwrap();

    let [client, server] = world.connect(listener, v4(2));
    client.write(&mut world.hosts[0], b"unread").unwrap();
    world.wait(MILLISECOND);
    server.close(&mut world.hosts[1]).unwrap();
    assert_eq!(world.event(0), Event::Failed(client, SocketError::Reset));
}

#[test]
fn a_stalled_reader_is_waited_for_though_its_window_update_is_lost() {
    let mut world = World::new();
    let [client, server] = world.pair();
    let mut sent = 0;
    for _ in 0..5 {
        sent += client.write(&mut world.hosts[0], pattern(sent, 1 << 19)).unwrap_or(0);
        world.wait(50 * SECOND);
    }
    assert_eq!(client.write_room(&mut world.hosts[0]), Err(SocketError::WouldBlock));
    world.clock.lanes[1].borrow_mut().lose = 1;
    let mut bytes = Vec::new();
    world.until(5 * SECOND, |hosts| {
        server.io(&mut hosts[1]).read_to_end(&mut bytes).unwrap_err();
        bytes.len() == sent
    });
    assert!(bytes == pattern(0, sent));
}

/// A connection whose round trip is 20 ms, and its client's end.
fn over_a_long_path() -> (World, TcpStream) {
    let conditions = Conditions { delay: 10_000_000, ..Conditions::default() };
    let mut world = World::with(&SocketLimits::default(), conditions, 1);
    let [client, _] = world.pair();
    world.wait(SECOND);
    (world, client)
}

/// Writes a byte, and polls once, 5 ms later.
fn write_and_tick(world: &mut World, client: TcpStream) -> Result<usize, SocketError> {
    let written = client.write(&mut world.hosts[0], b".");
    world.clock.elapsed += 5 * MILLISECOND;
    world.clock.step(&mut world.hosts, Duration::ZERO);
    written
}

#[test]
fn a_sleep_straight_after_a_write_counts_in_the_round_trip() {
    let (mut world, client) = over_a_long_path();
    for _ in 0..30 {
        client.write(&mut world.hosts[0], b".").unwrap();
        world.wait(100 * MILLISECOND);
    }
    let stats = client.stats(&world.hosts[0]).unwrap();
    assert!(stats.round_trip > 19 * MILLISECOND, "{stats:?}");
}

#[test]
fn a_write_before_every_poll_neither_shortens_the_round_trip_nor_puts_off_the_timeout() {
    let (mut world, client) = over_a_long_path();
    (0..200).for_each(|_| _ = write_and_tick(&mut world, client).unwrap());
    let stats = client.stats(&world.hosts[0]).unwrap();
    assert!(stats.round_trip > 15 * MILLISECOND, "{stats:?}");

    client.set_timeout(&mut world.hosts[0], SECOND).unwrap();
    world.cut();
    let failure = (0..220).find_map(|_| write_and_tick(&mut world, client).err());
    assert_eq!(failure, Some(SocketError::TimedOut));
}

#[test]
fn time_that_the_application_takes_is_not_held_against_the_peer() {
    let mut world = World::new();
    let [client, server] = world.pair();
    client.write(&mut world.hosts[0], b"at last").unwrap();
    world.clock.elapsed += 100 * SECOND;
    world.wait(SECOND);
    assert_eq!((server.unread(&world.hosts[1]), world.hosts[0].next_event()), (Ok(7), None));
    let stats = client.stats(&world.hosts[0]).unwrap();
    assert!(stats.resent_segments == 0 && stats.round_trip < MILLISECOND, "{stats:?}");
}

#[test]
fn keep_alive_finds_a_dead_peer_and_only_a_dead_one() {
    let mut world = World::new();
    let [client, server] = world.pair();
    client.set_keep_alive(&mut world.hosts[0], Some(10 * SECOND)).unwrap();
    client.set_timeout(&mut world.hosts[0], 2 * SECOND).unwrap();
    world.wait(105 * SECOND);
    assert_eq!((world.hosts[0].next_event(), world.hosts[1].next_event()), (None, None));
    world.cut();
    assert_eq!(world.event(0), Event::Failed(client, SocketError::TimedOut));
    assert_eq!(world.clock.elapsed.as_secs(), 112);
    world.wait(100 * SECOND);
    assert_eq!(server.read(&mut world.hosts[1], &mut [0]), Err(SocketError::WouldBlock));
}

#[test]
fn keep_alive_asks_a_long_silent_peer_before_giving_up() {
    let mut world = World::new();
    let [client, _] = world.pair();
    world.wait(100 * SECOND);
    client.set_keep_alive(&mut world.hosts[0], Some(10 * SECOND)).unwrap();
    world.wait(100 * SECOND);
    assert_eq!(world.hosts[0].next_event(), None);
}

#[test]
fn a_peer_without_window_scaling_may_send_all_that_it_was_offered() {
    let mut peer = Peer::new();
    let stream = peer.open_with(|syn| syn.window_scale = None);
    let mut edge = peer.seq + 65_535;
    while peer.seq < edge {
        let ack = peer.send(Plain, pattern(0, (edge - peer.seq).min(1001))).pop();
        let ack = ack.unwrap_or_else(|| peer.wait_for_segment());
        assert_eq!(ack.ack, Some(peer.seq));
        edge = edge.max(peer.seq + usize::from(ack.window));
    }
    assert!(stream.unread(peer.stack()).unwrap() > SocketLimits::default().receive_buffer - 16);
}

#[test]
fn both_ends_may_close_at_once_though_segments_are_lost() {
    for lost in 0..9 {
        let mut world = World::new();
        let listener = world.listen();
        let streams = world.connect(listener, v4(2));
        for (end, lose) in [lost / 3, lost % 3].into_iter().enumerate() {
            world.clock.lanes[end].borrow_mut().lose = lose;
            streams[end].shutdown(&mut world.hosts[end]).unwrap();
        }
        world.wait(100 * SECOND);
        for (stream, stack) in streams.into_iter().zip(&mut world.hosts) {
            assert_eq!(stack.next_event(), Some(Event::Readable(stream)));
            assert_eq!((stream.read(stack, &mut [0]), stack.next_event()), (Ok(0), None));
            stream.close(stack).unwrap();
        }
        // Their slots are free at once, so both had finished.
        assert_eq!(world.connect(listener, v4(2)).map(TcpStream::index), [0, 0]);
    }
}

#[test]
fn a_closed_stream_does_not_wait_for_ever_for_the_peers_fin() {
    let mut peer = Peer::new();
    peer.open().close(peer.stack()).unwrap();
    peer.ack = peer.wait_for_segment().seq + 1;
    peer.send(Plain, &[]);
    assert_eq!(peer.segment_within(29 * SECOND), None);
    assert_eq!(peer.segment_within(2 * SECOND).unwrap().control, Rst);
}

#[test]
fn time_wait_repeats_its_ack_and_yields_to_a_newer_syn() {
    let mut peer = Peer::new();
    let first = peer.seq;
    peer.open().close(peer.stack()).unwrap();
    peer.ack = peer.wait_for_segment().seq + 1;
    let (fin, last) = (peer.seq, peer.ack);
    peer.send(Fin, &[]);
    for (control, seq) in [(Fin, fin), (Syn, first)] {
        let replies = peer.send_with(control, &[], |old| old.seq_number = seq);
        assert_eq!(
            (replies[0].control, replies[0].seq, replies[0].ack),
            (Plain, last, Some(fin + 1))
        );
    }
    peer.seq += 1000;
    let stream = peer.open();
    assert!(peer.ack > last);
    peer.send(Plain, b"again");
    assert_eq!(peer.drain(stream), b"again");
}

#[test]
fn more_connections_than_ports_open_and_close_in_a_row() {
    let mut world = World::new();
    let listener = world.listen();
    for round in 0..70_000 {
        let streams = world.connect(listener, v4(2));
        let [first, second] = if round % 3 == 0 { [1, 0] } else { [0, 1] };
        streams[first].close(&mut world.hosts[first]).unwrap();
        assert_eq!(world.event(second), Event::Readable(streams[second]));
        streams[second].close(&mut world.hosts[second]).unwrap();
        assert!(streams.iter().all(|stream| stream.index() < 4));
    }
    assert!(world.clock.elapsed < 70_000 * MILLISECOND / 25);
}

#[test]
fn both_ends_may_open_at_once() {
    let mut peer = Peer::new();
    let to = peer.from;
    let stream = TcpStream::connect(peer.stack(), to).unwrap();
    let syn = peer.wait_for_segment();
    peer.to.set_port(syn.ports.0);
    assert_eq!(peer.send(Syn, &[])[0].ack, Some(peer.seq));
    peer.ack = syn.seq + 1;
    peer.send(Plain, b"hello");
    assert_eq!(peer.stack().next_event(), Some(Event::Connected(stream)));
    assert_eq!(peer.drain(stream), b"hello");
}

#[test]
fn a_stack_connects_to_itself() {
    let mut world = World::new();
    let listener = TcpListener::bind(&mut world.hosts[0], (v4(1), 0)).unwrap();
    let to = (v4(1), listener.local_port(&world.hosts[0]).unwrap());
    let client = TcpStream::connect(&mut world.hosts[0], to.into()).unwrap();
    world.wait(MILLISECOND);
    let server = listener.accept(&mut world.hosts[0]).unwrap();
    assert_eq!(client.write(&mut world.hosts[0], pattern(0, 100_000)), Ok(100_000));
    world.until(MILLISECOND, |hosts| server.unread(&hosts[0]) == Ok(100_000));
}

#[test]
fn binding_is_refused_with_the_reason() {
    let mut world = World::new();
    let stack = &mut world.hosts[1];
    assert_eq!(TcpListener::bind(stack, (v4(9), PORT)), Err(SocketError::AddressNotLocal));
    let only_v4 = TcpListener::bind(stack, ([0; 4], PORT)).unwrap();
    assert_eq!(TcpListener::bind(stack, PORT), Err(SocketError::AddressInUse));
    assert_eq!(TcpListener::bind(stack, (v4(2), PORT)), Err(SocketError::AddressInUse));
    let only_v6 = TcpListener::bind(stack, (v6(2), PORT)).unwrap();
    world.connect(only_v4, v4(2));
    let streams = world.connect(only_v6, v6(2));
    only_v6.close(&mut world.hosts[1]).unwrap();
    transfer(&mut world, streams, [100_000; 2]);
}

#[test]
fn bytes_are_shown_together_however_they_came_and_were_read() {
    let limits = SocketLimits { receive_buffer: 1 << 16, ..SocketLimits::default() };
    let (mut peer, mut random) = (Peer::with(&limits, 1), fastrand::Rng::with_seed(1));
    let stream = peer.open();
    let (mut sent, mut read) = (0, 0);
    // Less than a ring, so that it does not wrap.
    while sent < 60_000 {
        for _ in 0..random.u8(1..4) {
            let len = random.usize(1..1460) >> random.u8(..8);
            peer.post(&peer.segment(Plain, pattern(sent, len)));
            (peer.seq, sent) = (peer.seq + len, sent + len);
        }
        peer.clock.step(&mut peer.stacks, Duration::ZERO);
        let take = |bytes: &[u8]| {
            assert!(bytes == pattern(read, sent - read));
            bytes.len() >> random.u8(..2)
        };
        read += stream.read_with(peer.stack(), take).unwrap_or(0);
        assert_eq!(stream.unread(peer.stack()), Ok(sent - read));
    }
}

#[test]
fn bytes_written_in_place_arrive_across_the_rings_end() {
    let limits = SocketLimits { send_buffer: 5000, ..SocketLimits::default() };
    let mut world = World::with(&limits, Conditions { loss: 0.05, ..Conditions::default() }, 1);
    let [client, server] = world.pair();
    let mut written = 0;
    world.until(SECOND, |hosts| {
        let fill = |room: &mut [u8]| {
            let len = room.len().min(700).min(100_000 - written);
            room[..len].copy_from_slice(pattern(written, len));
            len
        };
        written += client.write_with(&mut hosts[0], fill).unwrap_or(0);
        server.unread(&hosts[1]) == Ok(100_000)
    });
    let read = server.read_with(&mut world.hosts[1], |bytes| {
        usize::from(bytes == pattern(0, 100_000)) * bytes.len()
    });
    assert_eq!(read, Ok(100_000));
}
