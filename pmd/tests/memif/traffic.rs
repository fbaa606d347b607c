//! Our server against our client.

use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;
use std::time::Duration;

use pollwire_pmd::{Instant, Loss, Losses};
use pollwire_rig::wait_until;

use crate::common::{End, frame, is_readable};
use crate::end::{MTU, connect, new_socket};

pub(crate) fn every_length_crosses_in_pieces() {
    // Enough slots go by for the 16-bit counters to wrap.
    let [mut server, mut client] = End::pair("slots=128,buffer=200");
    for len in 14..=usize::from(MTU) + 14 {
        assert!(server.try_send(0, &frame(len, len)) && client.try_send(0, &frame(len, len + 1)));
        assert_eq!(client.poll_frames(), [frame(len, len)]);
        assert_eq!(server.poll_frames(), [frame(len, len + 1)]);
    }
    for end in [server, client] {
        assert_eq!(end.queues[0].losses(), Losses::default());
        assert_eq!(end.pool.available(), end.pool.capacity());
    }
}

pub(crate) fn a_full_ring_holds_frames_back_until_it_stalls() {
    for sender in [0, 1] {
        let mut ends = End::pair("slots=16");
        ends.swap(0, sender);
        let [sender, receiver] = &mut ends;
        assert_eq!((0..20).filter(|&seed| sender.try_send(0, &frame(64, seed))).count(), 16);
        sender.queues[0].maintain(Instant::from_millis(1));
        sender.queues[0].maintain(Instant::from_millis(900));
        assert!(!sender.try_send(0, &frame(64, 0)));
        sender.queues[0].maintain(Instant::from_millis(1100));
        assert!(sender.try_send(0, &frame(64, 0)));
        assert_eq!(sender.queues[0].losses()[Loss::TxPeerFull], 1);
        assert_eq!(receiver.poll_frames(), Vec::from_iter((0..16).map(|seed| frame(64, seed))));
        sender.exchange(receiver);
    }
}

pub(crate) fn a_frame_larger_than_the_ring_is_dropped() {
    let [mut server, mut client] = End::pair("slots=16,buffer=128");
    for end in [&mut server, &mut client] {
        assert!(end.try_send(0, &frame(16 * 128 + 1, 0)));
        assert_eq!(end.queues[0].losses()[Loss::TxBadLength], 1);
    }
    server.exchange(&mut client);
}

pub(crate) fn each_core_can_send_whatever_the_ring_count() {
    for (servers, clients) in [(4, 4), (3, 2), (1, 4), (4, 1)] {
        let socket = new_socket();
        let mut server = End::try_memif(&socket, servers).unwrap();
        let mut client = End::try_memif(&format!("{socket},role=client"), clients).unwrap();
        connect([&mut server, &mut client]);
        let rings = servers.min(clients);
        let mut ends = [server, client];
        for _direction in 0..2 {
            ends.swap(0, 1);
            let [from, to] = &mut ends;
            for queue in 0..from.queues.len() {
                assert!(from.try_send(queue, &frame(80, queue)));
                let mut burst = Vec::new();
                to.queues[queue % rings].receive(&mut burst, 8);
                assert_eq!(
                    Vec::from_iter(burst.iter().map(|packet| packet.to_vec())),
                    [frame(80, queue)]
                );
            }
        }
    }
}

/// Each side sleeps for every frame, so one lost wake-up stops the rally.
pub(crate) fn no_wake_up_is_lost() {
    fn rally(name: &str, serves: bool, finished: &AtomicU8) {
        let mut end = End::memif(name);
        connect([&mut end]);
        for stroke in 0..2000 {
            assert!(!serves || end.try_send(0, &frame(64, stroke)));
            while end.poll_frames().is_empty() {
                let queue = &mut end.queues[0];
                assert!(
                    !queue.arm() || is_readable(&[queue.descriptor()], Duration::from_secs(30))
                );
                queue.disarm();
            }
            // Sweeps the reply across the moment at which the other side falls asleep.
            let start = std::time::Instant::now();
            while start.elapsed() < Duration::from_nanos(stroke as u64 * 10) {}
            assert!(serves || end.try_send(0, &frame(64, stroke)));
        }
        // The other side's last interrupt may come well after its frame.
        finished.fetch_add(1, Ordering::SeqCst);
        wait_until("both have finished", || finished.load(Ordering::SeqCst) == 2);
        assert!(end.queues[0].arm());
        assert!(!is_readable(&[end.queues[0].descriptor()], Duration::ZERO));
    }
    let (socket, finished) = (new_socket(), AtomicU8::new(0));
    thread::scope(|scope| {
        scope.spawn(|| rally(&socket, false, &finished));
        rally(&format!("{socket},role=client"), true, &finished);
    });
}

pub(crate) fn either_side_can_restart() {
    let socket = new_socket();
    let names = [socket.clone(), format!("{socket},role=client")];
    // A client that stays waits a tenth of a second before each call.
    for (stays, restarts) in [(0, 100), (1, 3)] {
        let mut survivor = End::memif(&names[stays]);
        for epoch in 1..=restarts {
            let mut other = End::memif(&names[1 - stays]);
            connect([&mut survivor, &mut other]);
            assert_eq!(survivor.queues[0].status().epoch, epoch);
            assert_ne!(survivor.queues[0].status().address, other.queues[0].status().address);
            survivor.exchange(&mut other);

            assert!(survivor.queues[0].arm());
            drop(other);
            assert!(is_readable(&[survivor.port.descriptor()], Duration::from_secs(30)));
            wait_until("the link is down", || !survivor.turn());
            assert!(is_readable(&[survivor.queues[0].descriptor()], Duration::ZERO));
            survivor.queues[0].disarm();
            assert!(survivor.try_send(0, &frame(64, 0)));
            assert_eq!(survivor.queues[0].losses()[Loss::TxLinkDown], u64::from(epoch));
        }
        survivor.turn();
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("pollwire-memif"));
    }
}
