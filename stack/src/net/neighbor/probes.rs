//! Whom to ask for next. One pace covers all, and dead hosts never hold up live ones.

use alloc::collections::VecDeque;

use foldhash::fast::FixedState;
use smoltcp::time::{Duration, Instant};

use crate::Limits;
use crate::net::bucket::Bucket;
use crate::net::hashing::{Table, table};
use crate::plan::Hop;

const ATTEMPTS: u8 = 5;
const RETRY: Duration = Duration::from_millis(500);

/// Every host on the link must look at each broadcast, so a scan may not draw more than this.
const PER_SECOND: u64 = 10_000;

pub(super) struct Probes {
    /// How often each wanted neighbor has been asked. The queues may still name answered ones.
    attempts: Table<Hop, u8>,
    unasked: VecDeque<Hop>,
    retries: VecDeque<(Instant, Hop)>,
    limit: usize,
    pace: Bucket,
}

impl Probes {
    pub(super) fn new(limits: &Limits, hasher: &FixedState) -> Self {
        let limit = limits.probes.max(1);
        // After a quiet spell, every known neighbor may fall due at once.
        let unasked = VecDeque::with_capacity(limit + limits.neighbors);
        Self {
            attempts: table(unasked.capacity() + limit, hasher),
            unasked,
            retries: VecDeque::with_capacity(limit),
            limit,
            pace: Bucket::new(PER_SECOND, 64),
        }
    }

    /// Wants `hop`, and says whether it will be asked. One that is `urgent` goes first, and has
    /// room of its own, so a scan can neither age it out nor shut it out.
    pub(super) fn add(&mut self, hop: Hop, urgent: bool) -> bool {
        if self.attempts.contains_key(&hop) {
            return true;
        }
        if self.unasked.len() >= if urgent { self.unasked.capacity() } else { self.limit } {
            return false;
        }
        self.attempts.insert(hop, 0);
        match urgent {
            true => self.unasked.push_front(hop),
            false => self.unasked.push_back(hop),
        }
        true
    }

    /// Stops asking for `hop`, and says whether it was wanted.
    pub(super) fn answered(&mut self, hop: &Hop) -> bool {
        self.attempts.swap_remove(hop).is_some()
    }

    /// The next neighbor to ask, if the pace allows, with how often it has been asked before.
    pub(super) fn next(&mut self, now: Instant) -> Option<(Hop, u8)> {
        let hop = loop {
            let due = self.retries.front().filter(|(due, _)| *due <= now).map(|&(_, hop)| hop);
            let hop = self.unasked.front().copied().or(due)?;
            let wanted = self.attempts.get(&hop).is_some_and(|&attempts| attempts < ATTEMPTS);
            if wanted && !self.pace.take(now) {
                return None;
            }
            if self.unasked.pop_front().is_none() {
                self.retries.pop_front();
            }
            if wanted {
                break hop;
            }
            self.attempts.swap_remove(&hop);
        };
        // Whoever has stayed silent longest is the likeliest to be dead.
        if self.retries.len() >= self.limit
            && let Some((_, silent)) = self.retries.pop_front()
            && silent != hop
        {
            self.attempts.swap_remove(&silent);
        }
        self.retries.push_back((now + RETRY, hop));
        let attempts = self.attempts.get_mut(&hop)?;
        *attempts += 1;
        Some((hop, *attempts - 1))
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        match self.unasked.is_empty() {
            true => self.retries.front().map(|&(due, _)| due),
            false => Some(Instant::ZERO),
        }
    }
}
