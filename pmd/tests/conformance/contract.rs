//! What every driver promises.

use std::collections::BTreeSet;
use std::sync::{Barrier, OnceLock};
use std::time::Duration;
use std::{iter, thread};

use pollwire_pmd::{
    Burst, Checksum, Flags, LinkAddress, LinkKind, Loss, MAX_BURST, PortSpec, checksum,
};
use pollwire_rig::wait_until;

use crate::common::{End, is_readable};
use crate::end::spin_until;
use crate::frames::Addressed;
use crate::link::{Link, Medium};

/// Far longer than a wake-up takes on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(20);

fn numbered(link: &Link<'_>, count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|mark| link.unicast().marked(300, mark)).collect()
}

/// Waits until the sender has as many buffers free as it had when `idle`.
fn await_full_pool(sender: &mut End, idle: usize) {
    wait_until("the pool is full again", || {
        sender.step();
        sender.poll_all();
        sender.pool.available() == idle
    });
}

/// The buffers free once the sender holds only those posted for receiving.
fn idle_level(link: &mut Link<'_>) -> usize {
    let mut level = 0;
    for _ in 0..10 {
        thread::sleep(Duration::from_millis(1));
        link.step();
        level = link.sender.pool.available();
    }
    level
}

pub(crate) fn the_status_describes_the_link(medium: &Medium) {
    let link = medium.connect(1);
    let spec: PortSpec = medium.specs[0].parse().unwrap();
    let status = link.sender.status();
    assert!(spec.link().is_none_or(|kind| kind == status.address.kind()));
    assert!(status.up && status.mtu >= 1500 && medium.mtu.is_none_or(|mtu| mtu == status.mtu));
    assert!(!status.address.is_multicast() && status.broadcast.is_multicast());
    assert_eq!(status.broadcast, link.receiver.status().broadcast);
    assert_eq!(link.sender.port.describe().lines().count(), 1);
    assert_eq!(link.sender.queues.len(), 1);

    let pool = link.sender.pool.clone();
    assert!(pool.capacity() - pool.available() <= link.sender.promised);
    drop(link);
    assert_eq!(pool.available(), pool.capacity());
}

pub(crate) fn frames_of_every_length_arrive_whole_and_in_order(medium: &Medium) {
    let mut link = medium.connect(1);
    let mtu = usize::from(link.sender.status().mtu);
    // Drivers change their ways at small sizes, at multiples of a chunk, and at the MTU.
    let near_a_boundary = |len: &usize| *len < 300 || (len + 24) % 256 < 28 || mtu - len < 8;
    let lengths = (0..=mtu).filter(|len| near_a_boundary(len) || len % 101 == 0);
    let frames: Vec<_> = lengths.map(|len| link.unicast().marked(len, len)).collect();
    let before = link.sender.queues[0].losses();
    link.carry(&frames);
    assert_eq!(link.sender.queues[0].losses(), before);
}

pub(crate) fn receiving_appends_no_more_than_the_limit(medium: &Medium) {
    let mut link = medium.connect(1);
    let frames = numbered(&link, MAX_BURST);
    link.send(&frames);
    let (mut burst, mut limits) = (Burst::new(), [0, 1, 2, 5].into_iter().cycle());
    spin_until("the frames arrive", || {
        let (before, limit) = (burst.len(), limits.next().unwrap());
        link.step();
        link.receiver.queues[0].receive(&mut burst, limit);
        assert!((before..=before + limit).contains(&burst.len()));
        burst.len() == frames.len()
    });
    assert!(burst.iter().map(|packet| &packet[..]).eq(&frames));
}

pub(crate) fn bad_lengths_are_counted_and_the_rest_are_sent(medium: &Medium) {
    let mut link = medium.connect(1);
    let idle = idle_level(&mut link);
    let good = numbered(&link, 2);
    // Ethernet has room for a tag beyond the MTU.
    let long = link.unicast().marked(usize::from(link.sender.status().mtu) + 5, 0);
    link.send(&[vec![], good[0].clone(), vec![8, 0, 0], long, good[1].clone()]);
    assert!(link.expect(2).iter().map(|(frame, _)| frame).eq(&good));
    assert_eq!(link.sender.queues[0].losses()[Loss::TxBadLength], 3);
    await_full_pool(&mut link.sender, idle);
}

pub(crate) fn unfilled_checksums_are_filled_or_announced(medium: &Medium) {
    let mut link = medium.connect(1);
    let (way, ip) = (link.unicast(), link.sender.kind().header_len());
    for (filled, fields) in [
        (way.udp(false, 4000, 333), &[10, 20 + 6][..]),
        (way.udp(true, 4000, 0), &[40 + 6]),
        (way.tcp(false, 1, 0x18, 1), &[10, 20 + 16]),
        (way.tcp(true, 1, 0x18, 1200), &[40 + 16]),
    ] {
        let mut unfilled = filled.clone();
        fields.iter().for_each(|at| unfilled[ip + at..][..2].fill(0x5a));
        link.send_on(0, way.to, &[unfilled], Flags::UNFILLED);
        let (mut frame, mut flags) = link.expect(1).remove(0);
        checksum::fill(&mut frame[ip..], &mut flags);
        assert_eq!(frame, filled);
    }
}

pub(crate) fn a_corrupt_packet_is_neither_repaired_nor_vouched_for(medium: &Medium) {
    let mut link = medium.connect(1);
    let way = link.unicast();
    for mut corrupt in
        [false, true].map(|v6| [way.udp(v6, 4000, 99), way.tcp(v6, 1, 0x10, 99)]).concat()
    {
        *corrupt.last_mut().unwrap() ^= 1;
        link.send(&[corrupt.clone()]);
        let (frame, flags) = link.expect(1).remove(0);
        assert_eq!((frame, flags.transport), (corrupt, Checksum::Unchecked));
    }
}

pub(crate) fn broadcasts_and_joined_groups_arrive(medium: &Medium) {
    let mut link = medium.connect(1);
    let broadcast = link.sender.status().broadcast;
    let groups = ["239.1.2.3", "ff02::1:ff00:1"].map(|ip| broadcast.for_group(ip.parse().unwrap()));
    for end in [&mut link.sender, &mut link.receiver] {
        groups.iter().for_each(|group| end.queues[0].join(group));
    }
    // Every step checks that the sender does not hear itself.
    for to in [broadcast, groups[0], groups[1], link.unicast().to] {
        link.probe(|_| to);
        let frame = [link.to(to).marked(100, 0)];
        link.send_on(0, to, &frame, Flags::default());
        let (arrived, flags) = link.expect(1).remove(0);
        assert_eq!([arrived], frame);
        assert!(to.kind() == LinkKind::Ethernet || flags.multicast == to.is_multicast());
    }
}

pub(crate) fn a_flood_leaves_the_pool_full_and_the_link_working(medium: &Medium) {
    let mut link = medium.connect(1);
    let (idle, way) = (idle_level(&mut link), link.unicast());
    // Nobody reads, and no ring is this deep.
    for round in 0..100 {
        let frames: Vec<_> = (0..MAX_BURST).map(|at| way.marked(300, round << 8 | at)).collect();
        let mut burst = link.sender.burst(0, way.to, &frames, Flags::default());
        link.sender.queues[0].transmit(&mut burst);
        let left = &frames[frames.len() - burst.len()..];
        assert!(burst.iter().map(|packet| &packet[..]).eq(left), "those left are not the last");
        let held = link.sender.pool.capacity() - link.sender.pool.available() - burst.len();
        assert!(held <= link.sender.promised);
    }
    await_full_pool(&mut link.sender, idle);
    link.await_traffic();
    link.carry(&numbered(&link, 3 * MAX_BURST));
}

pub(crate) fn traffic_resumes_after_both_pools_were_empty(medium: &Medium) {
    let mut link = medium.connect(1);
    let (idle, way, frames) = (idle_level(&mut link), link.unicast(), numbered(&link, MAX_BURST));
    let receivers_pool: Vec<_> = iter::from_fn(|| link.receiver.pool.take()).collect();
    let mut hoard = Burst::new();
    for _ in 0..40 {
        // The sender's last free buffers go into the queue, so only the queue can give one back.
        let mut burst = link.sender.burst(0, way.to, &frames, Flags::default());
        let senders_pool: Vec<_> = iter::from_fn(|| link.sender.pool.take()).collect();
        link.sender.queues[0].transmit(&mut burst);
        drop(burst);
        spin_until("the sent buffers come back", || {
            link.step();
            link.receiver.queues[0].receive(&mut hoard, MAX_BURST);
            link.sender.pool.available() + senders_pool.len() == idle
        });
    }
    drop((receivers_pool, hoard));
    link.await_traffic();
    link.carry(&frames);
    await_full_pool(&mut link.sender, idle);
}

/// Arms the first queue once it has nothing left to do.
fn fall_asleep(end: &mut End) {
    wait_until("an idle queue sleeps", || {
        end.queues[0].disarm();
        end.step();
        assert_eq!(end.poll_all(), []);
        end.queues[0].arm() && !is_readable(&[end.queues[0].descriptor()], Duration::ZERO)
    });
}

pub(crate) fn a_waiting_frame_prevents_sleep(medium: &Medium) {
    let mut link = medium.connect(1);
    link.send(&numbered(&link, 2));
    let mut burst = Burst::new();
    spin_until("the first frame arrives", || {
        link.step();
        link.receiver.queues[0].receive(&mut burst, 1);
        !burst.is_empty()
    });
    let queue = &mut link.receiver.queues[0];
    assert!(!queue.arm() || is_readable(&[queue.descriptor()], PATIENCE));
    queue.disarm();
    link.expect(1);
    fall_asleep(&mut link.receiver);
}

pub(crate) fn a_frame_ends_a_sleep(medium: &Medium) {
    let mut link = medium.connect(1);
    let (way, frames) = (link.unicast(), numbered(&link, 1));
    for _ in 0..3 {
        fall_asleep(&mut link.receiver);
        let mut burst = link.sender.burst(0, way.to, &frames, Flags::default());
        link.sender.queues[0].transmit(&mut burst);
        assert!(is_readable(&[link.receiver.queues[0].descriptor()], PATIENCE));
        link.receiver.queues[0].disarm();
        link.expect(1);
    }
}

/// Two threads play ping-pong with one frame, and each sleeps whenever it finds nothing. A lost
/// wake-up stops the game.
pub(crate) fn no_wake_up_is_lost_between_threads(medium: &Medium) {
    const RALLY: usize = 1500;
    let addresses: [OnceLock<LinkAddress>; 2] = Default::default();
    let finished = Barrier::new(2);
    let heard: [OnceLock<()>; 2] = Default::default();
    let play = |side: usize| {
        let mut end = medium.open(side, 1);
        let send = |end: &mut End, len, mark| {
            let way = Addressed { from: end.status().address, to: *addresses[1 - side].wait() };
            let mut burst = end.burst(0, way.to, &[way.marked(len, mark)], Flags::default());
            end.queues[0].transmit(&mut burst);
        };
        wait_until("the link is up", || {
            end.step();
            end.status().up
        });
        addresses[side].set(end.status().address).unwrap();
        let is_the_ball = |(frame, _): &(Vec<u8>, Flags)| frame.len() > 100;
        let mut has_ball = side == 0;
        wait_until("each side has heard the other", || {
            end.step();
            if addresses[1 - side].get().is_some() {
                send(&mut end, 46, 0);
            }
            for arrival in end.poll_all() {
                heard[side].get_or_init(|| ());
                has_ball |= is_the_ball(&arrival);
            }
            heard.iter().all(|it| it.get().is_some())
        });
        for stroke in 0..RALLY {
            while !has_ball {
                if end.queues[0].arm() {
                    let bells = [end.queues[0].descriptor(), end.port.descriptor()];
                    assert!(is_readable(&bells, PATIENCE), "slept through stroke {stroke}");
                }
                end.queues[0].disarm();
                end.step();
                has_ball = end.poll_all().iter().any(is_the_ball);
            }
            send(&mut end, 200, stroke);
            has_ball = false;
        }
        end
    };
    thread::scope(|scope| {
        for side in 0..2 {
            let (play, finished) = (&play, &finished);
            scope.spawn(move || {
                // Each end stays open until the other is done, whether or not that went well.
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| play(side)));
                finished.wait();
                assert!(outcome.is_ok());
            });
        }
    });
}

pub(crate) fn the_pool_returns_to_full_when_the_peer_goes_and_comes(medium: &Medium) {
    let mut link = medium.connect(1);
    let (idle, way, frames) = (idle_level(&mut link), link.unicast(), numbered(&link, MAX_BURST));
    link.send(&frames);
    drop(link.receiver);
    for _ in 0..8 {
        let mut burst = link.sender.burst(0, way.to, &frames, Flags::default());
        link.sender.queues[0].transmit(&mut burst);
        drop(burst);
        await_full_pool(&mut link.sender, idle);
    }
    link.receiver = medium.open(1, 1);
    link.await_traffic();
    link.carry(&numbered(&link, MAX_BURST));
}

pub(crate) fn every_queue_sends_and_each_frame_arrives_once(medium: &Medium) {
    let mut link = medium.connect(2);
    assert_eq!((link.sender.queues.len(), link.receiver.queues.len()), (2, 2));
    for (from, to) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let way = link.to(link.receiver.queues[to].status().address);
        let flows: Vec<_> = (0..16).map(|flow| way.udp(false, 4000 + flow, 20)).collect();
        link.send_on(from, way.to, &flows, Flags::default());
        let arrivals = link.expect(flows.len());
        assert_eq!(arrivals.len(), flows.len());
        let arrived: BTreeSet<_> = arrivals.into_iter().map(|(frame, _)| frame).collect();
        assert_eq!(arrived, flows.into_iter().collect());
    }
}

pub(crate) fn the_steady_state_allocates_nothing(medium: &Medium) {
    let mut link = medium.connect(1);
    let way = link.unicast();
    let segments = (0..16).map(|at| way.tcp(false, at * 1000, 0x10, 1000));
    let frames: Vec<_> = segments.chain(numbered(&link, 16)).collect();
    let mut arrived = Burst::with_capacity(2 * MAX_BURST);
    for _ in 0..20 {
        let mut burst = link.sender.burst(0, way.to, &frames, Flags::default());
        spin_until("the burst crosses", || {
            let allocations = allocation_counter::measure(|| {
                link.sender.queues[0].transmit(&mut burst);
                link.receiver.queues[0].receive(&mut arrived, MAX_BURST);
            });
            assert_eq!(allocations.count_total, 0);
            link.step();
            arrived.len() == frames.len()
        });
        arrived.clear();
    }
}
