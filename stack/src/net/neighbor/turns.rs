//! Gives each sender a turn at the front of the questions, so that one's scan holds up no other.

use core::hash::BuildHasher;
use core::net::IpAddr;

use foldhash::fast::FixedState;
use smoltcp::time::{Duration, Instant};

use crate::net::hashing::fold;

/// With 64 turns a round, even the most cores together stay below the pace of questions.
const ROUND: Duration = Duration::from_millis(250);

pub(super) struct Turns {
    taken: u64,
    round_ends: Instant,
}

impl Turns {
    pub(super) const fn new() -> Self {
        Self { taken: 0, round_ends: Instant::ZERO }
    }

    /// Takes `sender`'s turn, if it has one left. Senders share turns differently in each round.
    pub(super) fn take(&mut self, sender: IpAddr, now: Instant, hasher: &FixedState) -> bool {
        if now >= self.round_ends {
            *self = Self { taken: 0, round_ends: now + ROUND };
        }
        let turn = 1 << (hasher.hash_one((fold(sender), self.round_ends.total_micros())) >> 58);
        let is_free = self.taken & turn == 0;
        self.taken |= turn;
        is_free
    }
}
