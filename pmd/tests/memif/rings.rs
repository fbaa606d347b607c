//! A client that connects properly, and then writes nonsense into its rings.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Duration;

use pollwire_pmd::Loss;
use pollwire_pmd::memif::BareClient;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::common::{End, frame};
use crate::end::{connect, new_socket};

fn pair() -> (End, BareClient) {
    let socket = new_socket();
    let mut server = End::memif(&socket);
    let client = thread::spawn(move || BareClient::connect(&socket, 0, Duration::from_secs(30)));
    connect([&mut server]);
    (server, client.join().unwrap().unwrap())
}

pub(crate) fn bad_descriptors_are_counted_drops() {
    let (mut server, client) = pair();
    let ring = &client.transmit;
    let last = client.receive.slots().descriptor(1023);
    let end = last.offset + 2048 + 64;
    // Region, offset, length, and whether it continues.
    let bad: [&[(u16, u32, u32, bool)]; _] = [
        &[(1, 0, 64, false)],
        &[(0, end - 63, 64, false)],
        &[(0, u32::MAX, 64, false)],
        &[(0, 0, u32::MAX, false)],
        &[(0, 0, 13_000, false)],
        &[(0, 0, 13, false)],
        &[(0, 0, 8000, true), (0, 0, 8000, true), (0, 0, 64, false)],
        &[(9, 0, 64, true), (0, 0, 64, false)],
    ];
    let mut head = 0;
    for (case, pieces) in bad.into_iter().enumerate() {
        ring.slots().span(last, 64).unwrap().write(&frame(64, case));
        for &(region, offset, len, continues) in pieces.iter().chain([&(0, last.offset, 64, false)])
        {
            ring.slots().assign(head, region, offset);
            ring.slots().describe(head, len, continues);
            head += 1;
        }
        ring.head().store(head, Release);
        assert_eq!(server.poll_frames(), [frame(64, case)], "case {case}");
        assert_eq!(server.queues[0].losses()[Loss::RxMalformed], case as u64 + 1);
    }
    // A chain with no end, and then a counter far beyond the ring.
    ring.slots().describe(head, 64, true);
    for step in [1, 2000] {
        ring.head().store(head + step, Release);
        assert!(server.poll_frames().is_empty());
    }
    assert_eq!(server.queues[0].losses()[Loss::RxMalformed], bad.len() as u64 + 2);
    assert_eq!(server.pool.available(), server.pool.capacity());
}

pub(crate) fn bad_offers_are_counted_drops() {
    let (mut server, client) = pair();
    let ring = &client.receive;
    ring.head().store(5000, Release);
    assert!(!server.try_send(0, &frame(64, 0)));
    ring.slots().assign(0, 0, u32::MAX - 10);
    ring.slots().assign(1, 3, 0);
    ring.head().store(3, Release);
    assert!((0..3).all(|seed| server.try_send(0, &frame(64, seed))));
    assert_eq!(server.queues[0].losses()[Loss::TxError], 2);
    assert_eq!(ring.tail().load(Acquire), 3);
    assert_eq!([0, 1, 2].map(|slot| ring.slots().descriptor(slot).len), [0, 0, 64]);
}

pub(crate) fn random_ring_contents_are_survived() {
    let (server, client) = pair();
    let server = std::cell::RefCell::new(server);
    let number = || prop_oneof![4 => 0..3000u32, 2 => 0..5_000_000u32, 1 => any::<u32>()];
    let slot = (prop_oneof![9 => Just(0), 1 => any::<u16>()], number(), number(), any::<bool>());
    let step = (
        prop::collection::vec(slot, 0..40),
        prop_oneof![9 => Just(0), 1 => any::<u16>()],
        14..9000usize,
    );
    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        cases: 3000,
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&step, |(slots, leap, len)| {
        let server = &mut *server.borrow_mut();
        for ring in [&client.transmit, &client.receive] {
            let mut head = ring.tail().load(Acquire);
            for &(region, offset, len, continues) in &slots {
                ring.slots().assign(head, region, offset);
                ring.slots().describe(head, len, continues);
                head = head.wrapping_add(1);
            }
            ring.head().store(head.wrapping_add(leap), Release);
        }
        prop_assert!(server.poll_frames().iter().all(|frame| frame.len() >= 14));
        server.try_send(0, &frame(len, 0));
        prop_assert!(server.turn());
        prop_assert_eq!(server.pool.available(), server.pool.capacity());
        Ok(())
    });
    outcome.unwrap();
    let losses = server.borrow().queues[0].losses();
    assert!(losses[Loss::RxMalformed] > 100 && losses[Loss::TxError] > 100, "{losses:?}");
}
