//! Neighbors: one table for ARP and IPv6 neighbor discovery, on Ethernet and IPoIB alike.
//!
//! The first core alone asks, answers and learns ([`resolve`]), and tells the others what it finds.
//! Each core has its own copy ([`table`]) and holds its own packets while it waits ([`waiting`]).
//! A copy ages its entries itself, so a lost letter between cores heals like a lost reply.

mod announce;
mod probes;
mod resolve;
mod silent;
mod table;
mod turns;
mod waiting;
mod wire;

use foldhash::fast::FixedState;
use smoltcp::time::Instant;

pub use resolve::Conflict;
pub use table::NeighborEntry;
pub(super) use wire::Sighting;

use super::Network;
use super::hashing::{self, Table};
use crate::Limits;
use crate::plan::Hop;

pub(super) struct Neighbors {
    table: Table<Hop, table::Neighbor>,
    /// Where the search for an entry to evict goes on from.
    eviction_cursor: usize,
    waiting: waiting::Waiting,
    probes: probes::Probes,
    turns: turns::Turns,
    silent: silent::Silent,
    announcer: announce::Announcer,
    conflict: Option<Conflict>,
}

impl Neighbors {
    pub(super) fn new(limits: &Limits, hasher: &FixedState) -> Self {
        Self {
            table: hashing::table(limits.neighbors, hasher),
            eviction_cursor: 0,
            waiting: waiting::Waiting::new(limits.waiting, hasher),
            probes: probes::Probes::new(limits, hasher),
            turns: turns::Turns::new(),
            silent: silent::Silent::new(limits.waiting),
            announcer: announce::Announcer::default(),
            conflict: None,
        }
    }

    pub(super) fn knows(&self, hop: &Hop) -> bool {
        self.table.contains_key(hop)
    }

    /// Whether `hop` is a router that packets have waited for in vain, and not heard from since.
    pub(super) fn is_silent(&self, hop: &Hop) -> bool {
        self.silent.contains(hop)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let timers = [
            self.waiting.next_deadline(),
            self.probes.next_deadline(),
            self.announcer.next_deadline(),
        ];
        timers.into_iter().flatten().min()
    }
}

impl Network {
    pub(super) fn tend_neighbors(&mut self, budget: usize) {
        self.announce_if_due();
        self.probe(budget);
        self.expire_waiting(budget);
        self.restore_spread();
    }
}
