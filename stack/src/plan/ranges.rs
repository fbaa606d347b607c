//! Finds which of many ranges an address is in, with a few loads and hardly a branch.
//!
//! The ranges lie end to end in one sorted array. An index cuts the keys between the first and last
//! boundary into even slots, about as many as there are boundaries. A slot says where in the array
//! to start comparing, or, if it is crowded, names an index of its own.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::{Range, Sub};

/// The most boundaries in a slot that has no index. All are compared, which needs no branch.
const WINDOW: usize = 4;

/// Marks a slot that names an index.
const CROWDED: u32 = 1 << 31;

/// The first of some keys, and how many they are.
pub(super) type Span<K> = (K, K);

/// The bits of an address.
pub(super) trait Key: Copy + Default + Ord + Sub<Output = Self> + TryFrom<u128> {
    const MAX: Self;

    /// How many steps of `1 << shift` this is above `low`, up to `most`.
    fn steps_above(self, low: Self, shift: u8, most: u32) -> u32;

    /// One comparison and not two, since which side of `span` a key lies on is hard to predict.
    fn is_in(self, span: Span<Self>) -> bool;
}

macro_rules! impl_key {
    ($($bits:ty),*) => {$(
        impl Key for $bits {
            const MAX: Self = Self::MAX;

            #[inline(always)]
            fn steps_above(self, low: Self, shift: u8, most: u32) -> u32 {
                (self.saturating_sub(low) >> shift).min(most.into()) as u32
            }

            #[inline(always)]
            fn is_in(self, (first, count): Span<Self>) -> bool {
self.wrapping_sub(first) < count
            }
        }
    )*};
}
impl_key!(u32, u128);

#[derive(Clone, Copy, Debug, Default)]
struct Index<K> {
    low: K,
    shift: u8,
    first_slot: u32,
    last_step: u32,
}

impl<K: Key> Index<K> {
    #[inline(always)]
    fn slot_of(&self, key: K) -> usize {
        (self.first_slot + key.steps_above(self.low, self.shift, self.last_step)) as usize
    }
}

/// A number for every key.
#[derive(Debug)]
pub(super) struct Ranges<K> {
    /// Where each range starts, and its number. Empty ones at the end fill the last window.
    starts: Vec<(K, u32)>,
    root: Index<K>,
    indexes: Vec<Index<K>>,
    slots: Vec<u32>,
}

impl<K: Key> Default for Ranges<K> {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl<K: Key> Ranges<K> {
    /// Keys have the number zero up to the first of `changes`, which are in order. Of several at
    /// one key the last holds, and those past the last key are left out.
    pub(super) fn new(changes: &[(u128, u32)]) -> Self {
        let mut starts = vec![(K::default(), 0)];
        for &(at, number) in changes {
            let Ok(at) = K::try_from(at) else { break };
            starts.pop_if(|last| last.0 == at);
            if starts.last().is_none_or(|last| last.1 != number) {
                starts.push((at, number));
            }
        }
        let count = starts.len();
        starts.extend([(K::MAX, starts[count - 1].1); WINDOW + 1]);
        let mut ranges =
            Self { starts, root: Index::default(), indexes: Vec::new(), slots: Vec::new() };
        ranges.root = ranges.index(1..count);
        ranges
    }

    /// Indexes some `boundaries`. The first and the last get different slots, so this ends.
    fn index(&mut self, boundaries: Range<usize>) -> Index<K> {
        let [low, high] = [boundaries.start, boundaries.end - 1].map(|at| self.starts[at].0);
        let steps = |shift| high.steps_above(low, shift, u32::MAX);
        let shift = (0..128).find(|&shift| steps(shift) as usize <= 2 * boundaries.len());
        let (shift, first_slot) = (shift.unwrap_or_default(), self.slots.len());
        let index = Index { low, shift, first_slot: first_slot as u32, last_step: steps(shift) };
        self.slots.resize(first_slot + index.last_step as usize + 1, 0);

        let mut next = boundaries.start;
        for slot in first_slot..self.slots.len() {
            let rest = self.starts[next..boundaries.end].iter();
            let inside = next..next + rest.take_while(|it| index.slot_of(it.0) == slot).count();
            next = inside.end;
            self.slots[slot] = if inside.len() <= WINDOW {
                inside.start as u32 - 1
            } else {
                let finer = self.index(inside);
                self.indexes.push(finer);
                CROWDED | (self.indexes.len() as u32 - 1)
            };
        }
        index
    }

    /// The number of `key`, and keys around it that have the same.
    #[inline(always)]
    pub(super) fn find(&self, key: K) -> (u32, Span<K>) {
        let mut slot = self.slots[self.root.slot_of(key)];
        while slot & CROWDED != 0 {
            slot = self.finer(slot, key);
        }
        self.compare(slot, key)
    }

    /// Leaves the numbers of `keys` in `slots`, taking them all through each step in turn.
    #[inline(always)]
    pub(super) fn find_all(&self, keys: &[K], slots: &mut [u32]) {
        let mut marks = 0;
        for (slot, &key) in slots.iter_mut().zip(keys) {
            *slot = self.slots[self.root.slot_of(key)];
            marks |= *slot;
        }
        while core::mem::take(&mut marks) & CROWDED != 0 {
            for (slot, &key) in slots.iter_mut().zip(keys).filter(|(slot, _)| **slot & CROWDED != 0)
            {
                *slot = self.finer(*slot, key);
                marks |= *slot;
            }
        }
        for (slot, &key) in slots.iter_mut().zip(keys) {
            *slot = self.compare(*slot, key).0;
        }
    }

    #[inline(always)]
    fn finer(&self, crowded: u32, key: K) -> u32 {
        self.slots[self.indexes[(crowded ^ CROWDED) as usize].slot_of(key)]
    }

    #[inline(always)]
    fn compare(&self, slot: u32, key: K) -> (u32, Span<K>) {
        let window: &[_; WINDOW + 2] = self.starts[slot as usize..].first_chunk().expect("padded");
        let passed =
            (0..WINDOW).fold(0, |passed, at| passed + usize::from(window[at + 1].0 <= key));
        let (start, number) = window[passed];
        (number, (start, window[passed + 1].0 - start))
    }
}
