//! The messages that await a reply, found by sequence number in a ring.
//!
//! The numbers whose slots are still awaited are skipped, so a reply is matched however late it is.
//! Only when half the ring is awaited are datagrams past their timeout forgotten. A connection loses
//! nothing, so its sender waits instead, and the schedule keeps the time.

use std::hint::cold_path;

use crate::clock::nanoseconds;
use crate::workload::Workload;

/// Enough for a million messages a second to go unanswered for a second.
const MAX_SLOTS: usize = 1 << 21;

/// Which part of a measurement a message belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Finding out whether the responder is there.
    Probe,
    WarmUp,
    Measured,
}

/// A message that has been sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) sequence: u64,
    pub(super) due: u64,
    pub(super) sent: u64,
    pub(super) flow: u32,
    pub(super) phase: Phase,
}

/// What an intact reply turns out to be.
pub(super) enum Reply {
    First(Entry),
    Duplicate,
    /// So old that its message may have been forgotten.
    Forgotten,
    NeverSent,
}

pub(super) struct Ledger {
    /// Their number is a power of two that a tag can count to.
    slots: Vec<Option<Entry>>,
    tag_mask: u64,
    next: u64,
    awaited: usize,
    newest_forgotten: u64,
    forget_after: u64,
}

impl Ledger {
    pub(super) fn new(workload: &Workload, tag_mask: u64, lossy: bool) -> Self {
        let patience = workload.timeout.min(workload.warm_up + workload.duration).as_secs_f64();
        let in_flight = workload.load.map_or(0.0, |load| load.rate * patience) as usize;
        let wanted = (2 * in_flight.min(MAX_SLOTS / 2)).max(4 * workload.connections).max(1024);
        let slots = (wanted.next_power_of_two() - 1) & tag_mask as usize;
        Self {
            slots: vec![None; slots + 1],
            tag_mask,
            next: 1,
            awaited: 0,
            newest_forgotten: 0,
            forget_after: if lossy { nanoseconds(workload.timeout) } else { u64::MAX },
        }
    }

    /// The number for the next message, or `None` if too many are awaited.
    #[inline]
    pub(super) fn next_sequence(&mut self, now: u64) -> Option<u64> {
        let last = self.slots.len() - 1;
        while let Some(entry) = &self.slots[self.next as usize & last] {
            cold_path();
            if self.awaited <= last / 2 {
                self.next += 1;
            } else if now.saturating_sub(entry.sent) > self.forget_after {
                self.newest_forgotten = self.newest_forgotten.max(entry.sequence);
                self.slots[self.next as usize & last] = None;
                self.awaited -= 1;
            } else {
                return None;
            }
        }
        Some(self.next)
    }

    /// Enters the message that [`next_sequence`](Self::next_sequence) has just numbered.
    #[inline]
    pub(super) fn enter(&mut self, entry: Entry) {
        *self.slot(entry.sequence) = Some(entry);
        self.next += 1;
        self.awaited += 1;
    }

    #[inline]
    pub(super) fn settle(&mut self, tag: u64) -> Reply {
        let tag_mask = self.tag_mask;
        match self.slot(tag).take_if(|entry| entry.sequence & tag_mask == tag) {
            Some(entry) => {
                self.awaited -= 1;
                Reply::First(entry)
            }
            None if tag >= self.next => Reply::NeverSent,
            None if tag <= self.newest_forgotten => Reply::Forgotten,
            None => Reply::Duplicate,
        }
    }

    #[inline]
    fn slot(&mut self, sequence: u64) -> &mut Option<Entry> {
        let last = self.slots.len() - 1;
        &mut self.slots[sequence as usize & last]
    }
}
