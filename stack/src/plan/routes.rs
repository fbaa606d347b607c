//! The routing table. Nested prefixes are flattened into ranges, so a lookup never backtracks.

use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::ops::Range;

use ipnet::IpNet;

use super::InterfaceId;
use super::ranges::{Key, Ranges};
use super::sort::sort_by_key;

/// A [`Target`](super::Target) as the table stores it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Leaf {
    #[default]
    Nowhere,
    Local,
    Broadcast(InterfaceId),
    Connected(InterfaceId),
    /// Places among the plan's hops. Routes that list the same next hops share them.
    Via {
        first: u32,
        count: u8,
    },
}

/// The range that the last lookup of each version fell in. The next packet's often does too.
#[derive(Default)]
pub(crate) struct LastRoute {
    ipv4: (Range<u32>, Leaf),
    ipv6: (Range<u128>, Leaf),
}

#[derive(Debug)]
pub(super) struct Routes {
    ipv4: Ranges<u32>,
    ipv6: Ranges<u128>,
    leaves: Vec<Leaf>,
}

impl Default for Routes {
    fn default() -> Self {
        Self::new(Vec::new(), vec![Leaf::Nowhere])
    }
}

impl Routes {
    /// Each of `prefixes` has a place in `leaves`. Addresses in none of them get the first leaf.
    pub(super) fn new(mut prefixes: Vec<(IpNet, u32)>, leaves: Vec<Leaf>) -> Self {
        sort_by_key(&mut prefixes, |&(prefix, _)| prefix);
        let (ipv4, ipv6) = prefixes.split_at(prefixes.partition_point(|it| it.0.addr().is_ipv4()));
        Self { ipv4: Ranges::new(&flatten(ipv4)), ipv6: Ranges::new(&flatten(ipv6)), leaves }
    }

    #[inline(always)]
    pub(super) fn find(&self, destination: IpAddr, last: &mut LastRoute) -> Leaf {
        match destination {
            IpAddr::V4(address) => self.find_in(&self.ipv4, address.to_bits(), &mut last.ipv4),
            IpAddr::V6(_) if !cfg!(feature = "ipv6") => Leaf::Nowhere,
            IpAddr::V6(address) => self.find_in(&self.ipv6, address.to_bits(), &mut last.ipv6),
        }
    }

    #[inline(always)]
    fn find_in<K: Key>(&self, ranges: &Ranges<K>, key: K, last: &mut (Range<K>, Leaf)) -> Leaf {
        if !key.is_in(&last.0) {
            let (leaf, around) = ranges.find(key);
            *last = (around, self.leaves[leaf as usize]);
        }
        last.1
    }
}

/// The first and last addresses of `prefix`.
pub(super) fn bounds(prefix: IpNet) -> (u128, u128) {
    match prefix {
        IpNet::V4(it) => (it.network().to_bits().into(), it.broadcast().to_bits().into()),
        IpNet::V6(it) => (it.network().to_bits(), it.broadcast().to_bits()),
    }
}

/// The addresses at which the longest of some sorted `prefixes` changes, each with its leaf.
fn flatten(prefixes: &[(IpNet, u32)]) -> Vec<(u128, u32)> {
    let mut changes = Vec::with_capacity(2 * prefixes.len());
    // The prefixes around the present address, widest first, each with its last address.
    let mut open: Vec<(u128, u32)> = Vec::new();
    for next in prefixes.iter().map(|&(prefix, leaf)| Some((bounds(prefix), leaf))).chain([None]) {
        let reached = next.map_or(u128::MAX, |((first, _), _)| first);
        while let Some((last, _)) = open.pop_if(|(last, _)| *last < reached) {
            changes.push((last + 1, open.last().map_or(0, |&(_, leaf)| leaf)));
        }
        if let Some(((first, last), leaf)) = next {
            changes.push((first, leaf));
            open.push((last, leaf));
        }
    }
    changes
}
