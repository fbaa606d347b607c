//! The flow table: from a segment's addresses and ports to its connection's slot.

use alloc::vec;
use alloc::vec::Vec;

use super::segment::{Segment, Tuple};
use crate::net::Datagram;
use crate::transport::ports::Secret;

/// A slot's index plus one, so that a table of zeros is empty and costs no memory until used.
type Link = u32;

/// A hash table chained through slot indices. It never grows or rehashes.
pub(super) struct Flows {
    buckets: Vec<Link>,
    /// For each slot so far, its tuple and the next slot in its bucket.
    entries: Vec<(Tuple, Link)>,
    /// Segments come in runs, so the last match usually spares the hash.
    last: u32,
    secret: Secret,
}

impl Flows {
    pub(super) fn new(slots: usize, secret: Secret) -> Self {
        let buckets = vec![0; slots.next_power_of_two()];
        Self { buckets, entries: Vec::with_capacity(slots), last: 0, secret }
    }

    /// Finds the slot of a received segment.
    #[inline]
    pub(super) fn route(&mut self, datagram: &Datagram<'_>, segment: &Segment) -> Option<u32> {
        if self
            .entries
            .get(self.last as usize)
            .is_none_or(|(last, _)| !last.matches(datagram, segment))
        {
            self.last = self.find(&Tuple::of(datagram, segment))?;
        }
        Some(self.last)
    }

    pub(super) fn find(&self, tuple: &Tuple) -> Option<u32> {
        self.chain(self.bucket(tuple)).find(|&slot| self.entries[slot as usize].0 == *tuple)
    }

    pub(super) fn insert(&mut self, tuple: Tuple, slot: u32) {
        if self.entries.len() <= slot as usize {
            self.entries.resize(slot as usize + 1, (Tuple::NONE, 0));
        }
        let bucket = self.bucket(&tuple);
        self.entries[slot as usize] = (tuple, self.buckets[bucket]);
        self.buckets[bucket] = slot + 1;
    }

    /// Takes `slot` out, if it is in.
    pub(super) fn remove(&mut self, slot: u32) {
        let (tuple, next) = core::mem::replace(&mut self.entries[slot as usize], (Tuple::NONE, 0));
        if tuple == Tuple::NONE {
            return;
        }
        let bucket = self.bucket(&tuple);
        let before = self.chain(bucket).find(|&it| self.entries[it as usize].1 == slot + 1);
        match before {
            Some(before) => self.entries[before as usize].1 = next,
            None => self.buckets[bucket] = next,
        }
    }

    fn bucket(&self, tuple: &Tuple) -> usize {
        self.secret.hash(tuple) as usize & (self.buckets.len() - 1)
    }

    fn chain(&self, bucket: usize) -> impl Iterator<Item = u32> {
        let first = self.buckets[bucket].checked_sub(1);
        core::iter::successors(first, |&slot| self.entries[slot as usize].1.checked_sub(1))
    }
}
