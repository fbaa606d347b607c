//! Connections in TIME-WAIT. Each is three words, and holds no slot, buffer or timer.

use alloc::vec;
use alloc::vec::Vec;

use smoltcp::time::{Duration, Instant};

use super::segment::{Seq, Tuple};
use crate::transport::ports::Secret;

/// Twice the longest that a segment is taken to live.
const LIFETIME: Duration = Duration::from_secs(60);
/// A tuple may be in this many places. When all are taken, the oldest entry makes way.
const WAYS: usize = 4;

/// Where a closed connection's two sequences ended.
#[derive(Clone, Copy)]
pub(super) struct Remains {
    pub(super) sent: Seq,
    pub(super) received: Seq,
}

/// The tuple's keyed hash, when the entry expires, and the two sequence numbers. As plain numbers,
/// a table of them starts as untouched zero pages.
type Entry = (u64, i64, [i32; 2]);

pub(super) struct TimeWait {
    entries: Vec<Entry>,
    secret: Secret,
}

impl TimeWait {
    pub(super) fn new(connections: usize, secret: Secret) -> Self {
        Self { entries: vec![(0, 0, [0; 2]); connections.next_power_of_two().max(WAYS)], secret }
    }

    pub(super) fn insert(&mut self, tuple: &Tuple, remains: Remains, now: Instant) {
        let (tag, set) = self.set(tuple);
        if let Some(entry) = set.iter_mut().min_by_key(|entry| (entry.0 != tag, entry.1)) {
            *entry = (tag, (now + LIFETIME).total_micros(), [remains.sent.0, remains.received.0]);
        }
    }

    /// Takes the entry for `tuple` out.
    pub(super) fn take(&mut self, tuple: &Tuple, now: Instant) -> Option<Remains> {
        let (tag, set) = self.set(tuple);
        let entry = set.iter_mut().find(|entry| entry.0 == tag && entry.1 > now.total_micros())?;
        let (_, _, [sent, received]) = core::mem::take(entry);
        Some(Remains { sent: Seq(sent), received: Seq(received) })
    }

    fn set(&mut self, tuple: &Tuple) -> (u64, &mut [Entry]) {
        let tag = self.secret.hash(tuple);
        let first = (tag as usize).wrapping_mul(WAYS) & (self.entries.len() - 1);
        (tag, &mut self.entries[first..first + WAYS])
    }
}
