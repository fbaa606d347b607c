//! The IPoIB destinations that a queue has open. A recording needs only their addresses.

use std::collections::HashMap;

use crate::{Destination, Duration, Instant, LinkAddress};

/// How long a closed destination keeps working.
const LINGER: Duration = Duration::from_secs(1);
/// How many entries a full table looks through for one to reuse.
const SEARCH: usize = 64;

struct Entry {
    address: LinkAddress,
    users: u32,
    closed_at: Instant,
}

pub(super) struct Names {
    entries: Vec<Entry>,
    by_address: HashMap<LinkAddress, usize>,
    capacity: usize,
    next_searched: usize,
    pub(super) now: Instant,
}

impl Names {
    pub(super) fn new(capacity: usize) -> Self {
        let (entries, by_address) =
            (Vec::with_capacity(capacity), HashMap::with_capacity(capacity));
        Self { entries, by_address, capacity, next_searched: 0, now: Instant::ZERO }
    }

    pub(super) fn open(&mut self, address: LinkAddress) -> Option<Destination> {
        let index = self.by_address.get(&address).copied().or_else(|| self.insert(address))?;
        self.entries[index].users += 1;
        Some(Destination(index as u32))
    }

    fn insert(&mut self, address: LinkAddress) -> Option<usize> {
        let entry = Entry { address, users: 0, closed_at: self.now };
        let mut index = self.entries.len();
        if index < self.capacity {
            self.entries.push(entry);
        } else {
            index = (0..SEARCH.min(self.capacity)).find_map(|_| {
                self.next_searched = (self.next_searched + 1) % self.capacity;
                let old = &self.entries[self.next_searched];
                (old.users == 0 && old.closed_at + LINGER <= self.now).then_some(self.next_searched)
            })?;
            self.by_address.remove(&std::mem::replace(&mut self.entries[index], entry).address);
        }
        self.by_address.insert(address, index);
        Some(index)
    }

    pub(super) fn close(&mut self, destination: Destination) {
        if let Some(entry) = self.entries.get_mut(destination.0 as usize) {
            (entry.users, entry.closed_at) = (entry.users.saturating_sub(1), self.now);
        }
    }

    pub(super) fn address(&self, destination: Destination) -> Option<&LinkAddress> {
        self.entries.get(destination.0 as usize).map(|entry| &entry.address)
    }
}
