//! Loss, duplication, reordering and full queues.

use std::time::Duration;

use pollwire_stack::{CongestionControl, Event, SocketLimits, TcpStream};
use smoltcp::wire::{TcpControl, TcpRepr};

use crate::exchange::{Exchange, pattern};
use crate::link::Conditions;
use crate::peer::Peer;
use crate::world::{MILLISECOND, SECOND, World, v4, v6};

const CONTROLS: [CongestionControl; 2] = [CongestionControl::Cubic, CongestionControl::Reno];

/// Has each end send its number of `bytes`, and says how long that took.
pub(crate) fn transfer(world: &mut World, streams: [TcpStream; 2], bytes: [usize; 2]) -> Duration {
    let mut ends = [0, 1].map(|it| Exchange::start(&mut world.hosts[it], streams[it], bytes[it]));
    let took =
        world.until(60 * SECOND, |hosts| ends[0].run(&mut hosts[0]) & ends[1].run(&mut hosts[1]));
    assert_eq!([ends[1].received, ends[0].received], bytes);
    took
}

#[test]
fn a_thousand_seeded_runs_on_bad_links_deliver_every_byte() {
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut chance = |most: f64| if random.bool() { random.f64() * most } else { 0.0 };
        let conditions = Conditions {
            loss: chance(0.1),
            duplication: chance(0.1),
            reordering: chance(0.3),
            refusal: chance(0.8),
            mtu: [1280, 1500, 4092, 9000][random.usize(..4)],
            gbit_per_s: [1, 10, 100][random.usize(..3)],
            delay: [1_000, 5_000, 200_000][random.usize(..3)],
            queue: [2_000, 20_000, 1_000_000][random.usize(..3)],
        };
        let mut limits =
            SocketLimits { congestion_control: CONTROLS[seed as usize % 2], ..Default::default() };
        if seed % 3 == 2 {
            (limits.receive_buffer, limits.send_buffer) =
                (random.usize(2000..150_000), random.usize(2000..150_000));
        }
        let bytes = [
            random.usize(..1 << 20),
            random.usize(..1 << 20) >> random.choice([0, 8, 20]).unwrap(),
        ];
        println!("seed {seed}: {conditions:?}");

        let mut world = World::with(&limits, conditions, seed);
        let listener = world.listen();
        let streams = world.connect(listener, if random.bool() { v4(2) } else { v6(2) });
        let took = transfer(&mut world, streams, bytes);
        assert!(took < 2 * SECOND, "took {took:?}");
    }
}

#[test]
fn a_lost_last_segment_is_recovered_within_10_ms() {
    for segments in [0, 1, 3] {
        let mut world = World::new();
        let [client, server] = world.pair();
        let size = usize::from(client.stats(&world.hosts[0]).unwrap().segment_size);
        let len = (segments * size).max(1);
        let last = (len - 1) / size * size;
        client.write(&mut world.hosts[0], pattern(0, last)).unwrap();
        world.hosts[0].flush();
        world.clock.lanes[0].borrow_mut().lose = 1;
        client.write(&mut world.hosts[0], pattern(last, len - last)).unwrap();
        let took = world.until(10 * MILLISECOND, |hosts| server.unread(&hosts[1]) == Ok(len));
        println!("{len} bytes in {took:?}");
        assert_eq!(client.stats(&world.hosts[0]).unwrap().resent_segments, 1);
    }
}

#[test]
fn a_burst_of_loss_costs_milliseconds() {
    for lost in [2, 8, 10] {
        let mut world = World::new();
        let streams = world.pair();
        world.clock.lanes[0].borrow_mut().lose = lost;
        let took = transfer(&mut world, streams, [1 << 20, 0]);
        assert!(took < 5 * MILLISECOND, "{lost} lost segments took {took:?}");
    }
}

#[test]
fn a_100_gbit_link_that_loses_one_in_a_thousand_carries_50() {
    for congestion_control in CONTROLS {
        let limits = SocketLimits { congestion_control, ..SocketLimits::default() };
        let mut world =
            World::with(&limits, Conditions { loss: 0.001, ..Conditions::default() }, 1);
        let (streams, bytes) = (world.pair(), 200 << 20);
        let gbit_per_s =
            8.0 * bytes as f64 / transfer(&mut world, streams, [bytes, 0]).as_nanos() as f64;
        let resent = streams[0].stats(&world.hosts[0]).unwrap().resent_segments;
        println!("{congestion_control:?}: {gbit_per_s:.1} Gbit/s, {resent} segments resent");
        assert!(gbit_per_s >= 50.0 && resent > 20);
    }
}

#[test]
fn a_sender_slows_to_a_bottleneck_with_a_short_queue() {
    for congestion_control in CONTROLS {
        let limits = SocketLimits { congestion_control, ..SocketLimits::default() };
        let conditions = Conditions { gbit_per_s: 10, queue: 50_000, ..Conditions::default() };
        let mut world = World::with(&limits, conditions, 1);
        let (streams, bytes) = (world.pair(), 40 << 20);
        let gbit_per_s =
            8.0 * bytes as f64 / transfer(&mut world, streams, [bytes, 0]).as_nanos() as f64;
        let resent = streams[0].stats(&world.hosts[0]).unwrap().resent_segments as usize;
        println!("{congestion_control:?}: {gbit_per_s:.1} Gbit/s, {resent} segments resent");
        assert!(gbit_per_s > 8.0 && resent > 0 && resent < bytes / 4052 / 50);
    }
}

#[test]
fn reordering_is_soon_not_taken_for_loss() {
    let conditions = Conditions { reordering: 0.05, ..Conditions::default() };
    let mut world = World::with(&SocketLimits::default(), conditions, 1);
    let (streams, bytes) = (world.pair(), 40 << 20);
    let took = transfer(&mut world, streams, [bytes, 0]);
    let resent = streams[0].stats(&world.hosts[0]).unwrap().resent_segments as usize;
    println!("{took:?}, {resent} segments resent");
    assert!(resent < bytes / 4052 / 100);
}

#[test]
fn needless_resends_teach_the_peers_ack_delay() {
    let mut peer = Peer::new();
    let stream = peer.open();
    for _ in 0..100 {
        stream.write(peer.stack(), b"message").unwrap();
        let first = peer.wait_for_segment();
        let end = first.seq + first.payload.len();
        // Like Linux, it holds its ACK for 40 ms, but answers a duplicate at once.
        let is_resent = peer.segment_within(40 * MILLISECOND).is_some();
        peer.ack = end;
        let duplicate = is_resent.then_some((first.seq.0 as u32, end.0 as u32));
        peer.send_with(TcpControl::None, &[], |ack| ack.sack_ranges[0] = duplicate);
    }
    assert!((1..=4).contains(&stream.stats(peer.stack()).unwrap().resent_segments));
}

#[test]
fn a_peer_without_sack_gets_a_fast_retransmit() {
    let mut peer = Peer::new();
    let stream = peer.open_with(|syn| syn.sack_permitted = false);
    stream.write(peer.stack(), pattern(0, 8000)).unwrap();
    let lost = peer.segments().swap_remove(0);
    let mut replies = (0..3).map(|_| peer.send(TcpControl::None, &[]));
    assert_eq!((replies.next(), replies.next()), (Some(vec![]), Some(vec![])));
    assert_eq!(replies.next().unwrap(), [lost]);
}

#[test]
fn small_writes_in_one_turn_share_their_packets() {
    let mut peer = Peer::new();
    let stream = peer.open();
    for offset in (0..2000).step_by(10) {
        stream.write(peer.stack(), pattern(offset, 10)).unwrap();
    }
    let payloads: Vec<_> = peer.segments().into_iter().map(|sent| sent.payload).collect();
    assert_eq!(payloads, [pattern(0, 10), pattern(10, 1460), pattern(1470, 530)]);
}

#[test]
fn a_reply_carries_the_ack_and_nothing_waits_for_one() {
    let mut world = World::new();
    let [client, server] = world.pair();
    world.wait(SECOND);
    let before = world.clock.lanes[1].borrow().carried;
    for _ in 0..100 {
        // Two writes and then a read is the pattern that Nagle's algorithm stalls.
        for half in [b"ab", b"cd"] {
            client.write(&mut world.hosts[0], half).unwrap();
            world.hosts[0].flush();
        }
        world.until(Duration::from_micros(8), |hosts| server.unread(&hosts[1]) == Ok(4));
        server.read_with(&mut world.hosts[1], <[u8]>::len).unwrap();
        server.write(&mut world.hosts[1], b"reply").unwrap();
        assert_eq!(world.event(0), Event::Readable(client));
        client.read_with(&mut world.hosts[0], <[u8]>::len).unwrap();
    }
    assert_eq!(world.clock.lanes[1].borrow().carried - before, 100);
}

#[test]
fn an_overtaken_segment_does_not_shrink_the_window() {
    let mut peer = Peer::new();
    let stream = peer.open();
    let late = peer.segment(TcpControl::None, &[]);
    peer.send(TcpControl::None, b"newer");
    peer.send(TcpControl::None, b"newest");
    peer.post(&TcpRepr { window_len: 0, ..late });
    peer.segments();
    stream.write(peer.stack(), b"reply").unwrap();
    assert_eq!(peer.segments().pop().unwrap().payload, b"reply");
}

#[test]
fn a_path_that_silently_drops_large_segments_gets_smaller_ones_for_a_while() {
    for (carried, mss) in [(1300, 1220), (1000, 536)] {
        let mut peer = Peer::new();
        let (stream, start) = (peer.open(), peer.ack);
        stream.write(peer.stack(), pattern(0, 20 * 1460)).unwrap();
        while peer.ack < start + 20 * 1460 {
            let sent = peer.segment_within(2 * SECOND).unwrap();
            if sent.payload.len() <= carried && sent.seq == peer.ack {
                assert!(sent.payload == pattern(sent.seq - start, sent.payload.len()));
                peer.ack += sent.payload.len();
                peer.post(&peer.segment(TcpControl::None, &[]));
            }
            assert!(peer.clock.elapsed < 2 * SECOND);
        }
        assert_eq!(stream.stats(peer.stack()).unwrap().segment_size, mss);
        while peer.segment_within(10 * SECOND).is_some() {}
        stream.write(peer.stack(), pattern(0, 1460)).unwrap();
        assert_eq!(peer.wait_for_segment().payload.len(), 1460);
    }
}
