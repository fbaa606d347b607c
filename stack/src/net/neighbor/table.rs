//! A core's copy of the neighbors.

use core::net::IpAddr;

use pollwire_pmd::LinkAddress;
use smoltcp::time::{Duration, Instant};

use crate::net::Network;
use crate::net::link::Adjacency;
use crate::plan::{Hop, InterfaceId};

/// How long an answer is believed (RFC 4861 §10). After that, using the neighbor asks again.
pub(super) const REACHABLE: Duration = Duration::from_secs(30);

/// How long a neighbor that has been asked again stays in use without answering. A full table
/// of the default size can be asked in this time.
const GRACE: Duration = Duration::from_secs(4);

/// How many entries compete to be evicted from a full table.
const EVICTION_SAMPLE: usize = 16;

pub(super) struct Neighbor {
    pub(super) address: LinkAddress,
    adjacency: Adjacency,
    /// A static entry has none.
    pub(super) confirmed: Option<Instant>,
    asked: Option<Instant>,
    used: Option<Instant>,
}

/// A neighbor, as an operator sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NeighborEntry {
    /// Its link.
    pub interface: InterfaceId,
    /// Its IP address.
    pub address: IpAddr,
    /// Its link address.
    pub link: LinkAddress,
    /// The time since it was last heard from. A static entry has none.
    pub age: Option<Duration>,
    /// Whether it has been asked again and has not answered yet.
    pub probing: bool,
}

impl Network {
    /// How to reach `hop`, if it is known. An old entry goes on being used while it is checked.
    #[inline]
    pub(in crate::net) fn use_neighbor(&mut self, hop: Hop) -> Option<Adjacency> {
        let now = self.now;
        let neighbor = self.neighbors.table.get_mut(&hop)?;
        let adjacency = neighbor.adjacency;
        neighbor.used = Some(now);
        if neighbor.confirmed.is_some_and(|confirmed| now >= confirmed + REACHABLE) {
            if neighbor.asked.is_some_and(|asked| now >= asked + GRACE) {
                self.remove_neighbor(hop);
                return None;
            }
            // A question that found no room must not count against the neighbor.
            if self.want(hop, true) {
                self.neighbors.table.get_mut(&hop)?.asked.get_or_insert(now);
            }
        }
        Some(adjacency)
    }

    /// Notes that `hop` has just been heard at `address`.
    pub(in crate::net) fn record_neighbor(&mut self, hop: Hop, address: LinkAddress) {
        self.put_neighbor(hop, address, Some(self.now));
    }

    fn put_neighbor(&mut self, hop: Hop, address: LinkAddress, confirmed: Option<Instant>) {
        let used = match self.neighbors.table.get_mut(&hop) {
            Some(known) if known.confirmed.is_none() => return,
            Some(known) if known.address == address => {
                (known.confirmed, known.asked) = (confirmed, None);
                return;
            }
            Some(known) => {
                let used = known.used;
                self.remove_neighbor(hop);
                used
            }
            None => self.neighbors.waiting.holds_for(&hop).then_some(self.now),
        };
        if self.neighbors.table.len() >= self.limits.neighbors && !self.evict_neighbor() {
            return;
        }
        let port = self.ports.get_mut(hop.interface.port);
        let port = port.filter(|port| port.status.address.kind() == address.kind());
        let Some(adjacency) = port.and_then(|port| port.open(&address)) else { return };
        self.neighbors
            .table
            .insert(hop, Neighbor { address, adjacency, confirmed, asked: None, used });
        self.release_waiting(hop, adjacency);
        if self.neighbors.silent.remove(&hop) {
            self.ways.clear();
        }
    }

    /// Makes room, at the cost of the least recently used of a few learned entries. Those that a
    /// flood of made-up senders leaves behind have never been used, so they go first.
    fn evict_neighbor(&mut self) -> bool {
        let (table, first) = (&self.neighbors.table, self.neighbors.eviction_cursor);
        self.neighbors.eviction_cursor = first.wrapping_add(EVICTION_SAMPLE);
        let sample = (0..EVICTION_SAMPLE)
            .filter_map(|step| table.get_index(first.wrapping_add(step).checked_rem(table.len())?));
        let learned = sample.filter(|(_, neighbor)| neighbor.confirmed.is_some());
        let victim = learned.min_by_key(|(_, neighbor)| neighbor.used).map(|(hop, _)| *hop);
        victim.map(|hop| self.remove_neighbor(hop)).is_some()
    }

    pub(in crate::net) fn remove_neighbor(&mut self, hop: Hop) {
        let Some(neighbor) = self.neighbors.table.swap_remove(&hop) else { return };
        if let Some(port) = self.ports.get_mut(hop.interface.port) {
            port.close(neighbor.adjacency);
        }
        if neighbor.used.is_some() {
            self.ways.clear();
        }
    }

    /// Removes the neighbors that `unwanted` picks.
    pub(in crate::net) fn forget_neighbors(&mut self, unwanted: impl Fn(&Hop) -> bool) {
        for index in (0..self.neighbors.table.len()).rev() {
            if let Some((&hop, _)) = self.neighbors.table.get_index(index)
                && unwanted(&hop)
            {
                self.remove_neighbor(hop);
            }
        }
    }

    /// Notes a neighbor that is never asked for, unless one is there already.
    pub(in crate::net) fn pin_neighbor(&mut self, hop: Hop, address: LinkAddress) {
        self.put_neighbor(hop, address, None);
    }

    pub(crate) fn neighbor_entries(
        &self,
        first: usize,
    ) -> impl ExactSizeIterator<Item = NeighborEntry> {
        let entries = self.neighbors.table.get_range(first..).unwrap_or_default().iter();
        entries.map(|(hop, neighbor)| NeighborEntry {
            interface: hop.interface,
            address: hop.address,
            link: neighbor.address,
            age: neighbor.confirmed.map(|confirmed| self.now - confirmed),
            probing: neighbor.asked.is_some(),
        })
    }

    pub(crate) fn neighbor_entry(&self, hop: Hop) -> Option<NeighborEntry> {
        self.neighbor_entries(self.neighbors.table.get_index_of(&hop)?).next()
    }
}
