//! When to ask the SA about each GID, and in what order when several are due.

use alloc::collections::{BTreeMap, BTreeSet};
use core::net::Ipv6Addr;

use enum_map::{Enum, EnumMap};

use crate::Instant;

/// Who goes first.
#[derive(Clone, Copy, Debug, Enum)]
pub(super) enum Urgency {
    /// Until we have joined, peers cannot reach us.
    Membership,
    /// Frames are waiting.
    Wanted,
    /// A refresh, or another try at what failed.
    Routine,
}

/// At most one appointment for each GID.
#[derive(Debug, Default)]
pub(super) struct Agenda {
    by_time: EnumMap<Urgency, BTreeSet<(Instant, Ipv6Addr)>>,
    by_gid: BTreeMap<Ipv6Addr, (Urgency, Instant)>,
}

impl Agenda {
    /// Makes or moves an appointment.
    pub(super) fn set(&mut self, gid: Ipv6Addr, urgency: Urgency, at: Instant) {
        self.cancel(gid);
        self.by_gid.insert(gid, (urgency, at));
        self.by_time[urgency].insert((at, gid));
    }

    /// Like [`set`](Self::set), but never puts an appointment off.
    pub(super) fn hasten(&mut self, gid: Ipv6Addr, urgency: Urgency, at: Instant) {
        self.set(gid, urgency, self.by_gid.get(&gid).map_or(at, |&(_, due)| due.min(at)));
    }

    pub(super) fn cancel(&mut self, gid: Ipv6Addr) {
        if let Some((urgency, at)) = self.by_gid.remove(&gid) {
            self.by_time[urgency].remove(&(at, gid));
        }
    }

    /// Takes the most urgent appointment that is due.
    pub(super) fn take_due(&mut self, now: Instant) -> Option<Ipv6Addr> {
        let (_, gid) = self.firsts().find(|&(at, _)| at <= now)?;
        self.cancel(gid);
        Some(gid)
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.firsts().map(|(at, _)| at).min()
    }

    fn firsts(&self) -> impl Iterator<Item = (Instant, Ipv6Addr)> {
        self.by_time.values().filter_map(|queue| queue.first().copied())
    }
}
