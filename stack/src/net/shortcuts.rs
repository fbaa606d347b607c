//! The exits of the neighbors that have been forwarded to, packed so that many stay in cache.

use alloc::boxed::Box;
use alloc::vec;
use core::net::IpAddr;

use super::hashing::fold;
use super::link::Adjacency;

/// How many entries an address can choose from. For IPv4 they fill one cache line.
const WAYS: usize = 4;

/// The neighbor that the routing table sends a packet to.
#[derive(Clone, Copy)]
pub(super) enum Heading {
    /// The destination itself, on one of our subnets.
    Host(IpAddr),
    /// A place among the plan's hops. However many destinations lie beyond, it is one entry.
    Router(u32),
}

/// Where a neighbor's packets leave, and how they are addressed.
#[derive(Clone, Copy, Default)]
pub(super) struct Shortcut {
    /// A place among the plan's interfaces.
    pub(super) interface: u16,
    pub(super) neighbor: Adjacency,
}

#[derive(Clone, Copy, Default)]
struct Entry<A> {
    address: A,
    epoch: u32,
    shortcut: Shortcut,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Set<A>([Entry<A>; WAYS]);

struct Table<A>(Box<[Set<A>]>);

impl<A: Copy + Default + PartialEq> Table<A> {
    fn new(entries: usize) -> Self {
        Self(vec![Set::default(); entries.div_ceil(WAYS).next_power_of_two()].into())
    }

    #[inline(always)]
    fn set_of(&self, place: usize) -> usize {
        (place / WAYS) & self.0.len().wrapping_sub(1)
    }

    #[inline(always)]
    fn get(&self, address: A, place: usize, epoch: u32) -> Option<&Shortcut> {
        let Set(set) = self.0.get(self.set_of(place))?;
        let own = &set[place % WAYS];
        if own.address == address && own.epoch == epoch {
            return Some(&own.shortcut);
        }
        Self::search(set, address, epoch)
    }

    #[cold]
    fn search(set: &[Entry<A>; WAYS], address: A, epoch: u32) -> Option<&Shortcut> {
        let entry = set.iter().find(|entry| entry.address == address && entry.epoch == epoch);
        entry.map(|entry| &entry.shortcut)
    }

    /// Takes the address's own place if it is void or the whole set is full, else a void one.
    fn put(&mut self, entry: Entry<A>, place: usize) {
        let Set(set) = &mut self.0[self.set_of(place)];
        let mut ways = (place..place + WAYS).map(|way| way % WAYS);
        let free =
            ways.find(|&way| set[way].epoch != entry.epoch || set[way].address == entry.address);
        set[free.unwrap_or(place % WAYS)] = entry;
    }
}

/// A collision, chosen or not, only sends a packet by the ordinary path.
pub(super) struct Shortcuts {
    ipv4: Table<[u8; 4]>,
    ipv6: Table<[u8; 16]>,
    routers: Table<u32>,
    /// Entries of any other epoch are void.
    epoch: u32,
}

impl Shortcuts {
    pub(super) fn new(destinations: usize) -> Self {
        let count = 4 * destinations;
        Self {
            ipv4: Table::new(count),
            ipv6: Table::new(count),
            routers: Table::new(count),
            epoch: 1,
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, heading: Heading) -> Option<&Shortcut> {
        match heading {
            Heading::Host(to @ IpAddr::V4(it)) => self.ipv4.get(it.octets(), place(to), self.epoch),
            Heading::Host(to @ IpAddr::V6(it)) => self.ipv6.get(it.octets(), place(to), self.epoch),
            Heading::Router(hop) => self.routers.get(hop, hop as usize, self.epoch),
        }
    }

    #[inline]
    pub(super) fn put(&mut self, heading: Heading, shortcut: Shortcut) {
        let epoch = self.epoch;
        match heading {
            Heading::Host(to @ IpAddr::V4(it)) => {
                self.ipv4.put(Entry { address: it.octets(), epoch, shortcut }, place(to))
            }
            Heading::Host(to @ IpAddr::V6(it)) => {
                self.ipv6.put(Entry { address: it.octets(), epoch, shortcut }, place(to))
            }
            Heading::Router(hop) => {
                self.routers.put(Entry { address: hop, epoch, shortcut }, hop as usize)
            }
        }
    }

    /// Forgets everything, in constant time.
    pub(super) fn clear(&mut self) {
        self.epoch = self.epoch.wrapping_add(1);
        if self.epoch == 0 {
            self.ipv4.0.fill(Set::default());
            self.ipv6.0.fill(Set::default());
            self.routers.0.fill(Set::default());
            self.epoch = 1;
        }
    }
}

/// Neighboring addresses get neighboring places, and so share cache lines and pages. Within an
/// aligned block as large as the default table, none collide.
#[inline(always)]
fn place(address: IpAddr) -> usize {
    let bits = fold(address);
    bits.wrapping_add((bits >> 16).wrapping_mul(0x9e37_79b1) >> 8) as usize
}
