//! The pool as its users see it.

use std::collections::HashSet;
use std::rc::Rc;

use pollwire_hugepages::{BUFFER_SIZE, Backing, Buffer, CAPACITY, HEADROOM, MapError, Pool};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn drain(pool: &Pool) -> Vec<Buffer> {
    std::iter::from_fn(|| pool.take()).collect()
}

#[test]
fn the_count_and_size_of_buffers_ignore_the_page_size() {
    // A run that is meant to have other pages says so, and must really have them.
    if let Ok(size) = std::env::var("POLLWIRE_PAGE_SIZE") {
        assert_eq!(rustix::param::page_size().to_string(), size);
    }
    let pool = Pool::map(3).unwrap();
    assert_eq!(pool.span().len(), 3 * 16_384);
    let buffers = drain(&pool);
    assert_eq!((buffers.len(), pool.available()), (3, 0));
    drop(buffers);
    assert_eq!(pool.available(), 3);
}

#[test]
fn the_buffer_freed_last_is_taken_first() {
    let pool = Pool::map(4).unwrap();
    let (first, second) = (pool.take().unwrap(), pool.take().unwrap());
    let start = first.start();
    drop(second);
    drop(first);
    assert_eq!(pool.take().unwrap().start(), start);
}

#[test]
fn packets_start_aligned_and_in_different_cache_sets() {
    let buffers = drain(&Pool::map(64).unwrap());
    let starts = || buffers.iter().map(|buffer| buffer.start().addr().get());
    assert!(starts().all(|start| start % 16 == 0));
    assert_eq!(starts().map(|start| start / 64 % 64).collect::<HashSet<_>>().len(), 64);
}

#[test]
fn supplied_memory_need_not_be_aligned() {
    let memory = vec![0; 2 * BUFFER_SIZE + 65].leak();
    let pool = Pool::from_static(&mut memory[1..]);
    assert_eq!(pool.capacity(), 2);
    assert_eq!(pool.take().unwrap().start().addr().get() % 64, HEADROOM % 64);
}

#[test]
#[allow(unsafe_code)]
fn memory_lives_until_the_last_buffer_is_back() {
    let mut memory = vec![0u8; 2 * BUFFER_SIZE];
    let witness = Rc::new(());
    let owner = Box::new(witness.clone());
    // SAFETY: `memory` outlives the pool and its buffer, and is not used meanwhile.
    let pool = unsafe { Pool::from_raw(memory.as_mut_slice().into(), Backing::Supplied, owner) };
    let buffer = pool.clone().take().unwrap();
    drop(pool);
    assert_eq!(Rc::strong_count(&witness), 2);
    drop(buffer);
    assert_eq!(Rc::strong_count(&witness), 1);
}

#[test]
fn too_little_memory_is_refused_with_the_need_and_the_fix() {
    let error = Pool::map(1 << 30).unwrap_err();
    assert!(matches!(error, MapError::TooLittle { .. }));
    let message = error.to_string();
    assert!(message.contains("16777216 MiB") && message.contains("fewer"), "{message}");
}

#[test]
#[should_panic]
fn a_buffer_cannot_grow_into_its_neighbor() {
    Pool::map(2).unwrap().take().unwrap().append(CAPACITY - HEADROOM + 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn live_buffers_never_overlap(steps in prop::collection::vec(any::<(bool, u8)>(), 0..400)) {
        let pool = Pool::map(70).unwrap();
        let mut held: Vec<(Buffer, u8)> = Vec::new();
        for (free, mark) in steps {
            if free && !held.is_empty() && mark % 2 == 0 {
                held.swap_remove(usize::from(mark) % held.len());
            } else if let Some(mut buffer) = pool.take() {
                buffer.reset(0, CAPACITY);
                buffer.fill(mark);
                held.push((buffer, mark));
            }
            prop_assert_eq!(pool.available() + held.len(), 70);
        }
        prop_assert!(held.iter().all(|(buffer, mark)| buffer.iter().all(|byte| byte == mark)));
    }
}
