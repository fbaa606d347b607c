//! Routers that have been asked in vain, so that flows with another path can take it.

use alloc::collections::VecDeque;

use crate::plan::{Hop, MAX_NEXT_HOPS};

/// Oldest first. One that is pushed out is merely tried again.
pub(super) struct Silent(VecDeque<Hop>);

impl Silent {
    /// `waiting` is how many packets can wait for next hops.
    pub(super) fn new(waiting: usize) -> Self {
        Self(VecDeque::with_capacity(waiting.min(MAX_NEXT_HOPS)))
    }

    pub(super) fn contains(&self, hop: &Hop) -> bool {
        self.0.contains(hop)
    }

    pub(super) fn add(&mut self, hop: Hop) {
        self.remove(&hop);
        if self.0.len() == self.0.capacity() {
            self.0.pop_front();
        }
        self.0.push_back(hop);
    }

    /// Says whether `hop` was there.
    pub(super) fn remove(&mut self, hop: &Hop) -> bool {
        self.0.iter().position(|silent| silent == hop).and_then(|at| self.0.remove(at)).is_some()
    }
}
