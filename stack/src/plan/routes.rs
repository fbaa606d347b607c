//! The routing table. Nested prefixes are flattened into ranges, so a lookup never backtracks.

use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;

use ipnet::IpNet;

use super::ids::{IPV4_EDGES, IPV6_EDGES, InterfaceId, may_travel};
use super::ranges::{Key, Ranges, Span};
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

/// Neighboring addresses with the same route. It serves one IP version at a time.
#[derive(Default)]
pub(crate) struct Stretch {
    ipv4: Span<u32>,
    ipv6: Span<u128>,
    pub(crate) leaf: Leaf,
    /// Whether packets to and from them may be forwarded.
    pub(crate) may_travel: bool,
}

impl Stretch {
    /// Takes on a route that was found elsewhere, and with it no addresses.
    #[inline(always)]
    pub(crate) fn adopt<const VERSION: u8>(&mut self, leaf: Leaf, may_travel: bool) {
        match VERSION {
            4 => self.ipv4 = Span::default(),
            _ => self.ipv6 = Span::default(),
        }
        (self.leaf, self.may_travel) = (leaf, may_travel);
    }

    #[inline(always)]
    pub(crate) fn holds(&self, address: IpAddr) -> bool {
        match address {
            IpAddr::V4(address) => address.to_bits().is_in(self.ipv4),
            IpAddr::V6(address) => address.to_bits().is_in(self.ipv6),
        }
    }
}

#[derive(Debug)]
pub(super) struct Routes {
    /// A number here is twice a place among the leaves, plus one if the addresses may travel.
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
        let ipv4 = mark(flatten(ipv4), IPV4_EDGES, |bits| IpAddr::V4((bits as u32).into()));
        let ipv6 = mark(flatten(ipv6), IPV6_EDGES, |bits| IpAddr::V6(bits.into()));
        Self { ipv4: Ranges::new(&ipv4), ipv6: Ranges::new(&ipv6), leaves }
    }

    #[inline(always)]
    pub(super) fn find(&self, address: IpAddr, stretch: &mut Stretch) {
        let number;
        match address {
            IpAddr::V4(address) => (number, stretch.ipv4) = self.ipv4.find(address.to_bits()),
            IpAddr::V6(_) if !cfg!(feature = "ipv6") => number = 0,
            IpAddr::V6(address) => (number, stretch.ipv6) = self.ipv6.find(address.to_bits()),
        }
        (stretch.leaf, stretch.may_travel) = self.meaning(number);
    }

    #[inline(always)]
    pub(super) fn find_all<const VERSION: u8, const N: usize>(
        &self,
        addresses: impl Iterator<Item = Option<IpAddr>>,
    ) -> impl Iterator<Item = (Leaf, bool)> {
        let (mut ipv4, mut ipv6, mut numbers, mut count) = ([0; N], [0; N], [0; N], 0);
        for address in addresses.take(N) {
            match address {
                Some(IpAddr::V4(address)) => ipv4[count] = address.to_bits(),
                Some(IpAddr::V6(address)) => ipv6[count] = address.to_bits(),
                None => {}
            }
            count += 1;
        }
        match VERSION {
            4 => self.ipv4.find_all(&ipv4[..count], &mut numbers),
            _ => self.ipv6.find_all(&ipv6[..count], &mut numbers),
        }
        numbers.into_iter().take(count).map(|number| self.meaning(number))
    }

    #[inline(always)]
    fn meaning(&self, number: u32) -> (Leaf, bool) {
        (self.leaves[number as usize / 2], number % 2 == 1)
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

/// Cuts the ranges between `changes` at some `edges`, and marks those that may travel.
fn mark(
    mut changes: Vec<(u128, u32)>,
    edges: &[u128],
    address: fn(u128) -> IpAddr,
) -> Vec<(u128, u32)> {
    for &edge in edges {
        let place = changes.partition_point(|&(at, _)| at <= edge);
        changes.insert(place, (edge, changes[..place].last().map_or(0, |&(_, leaf)| leaf)));
    }
    changes
        .iter_mut()
        .for_each(|(at, leaf)| *leaf = 2 * *leaf + u32::from(may_travel(address(*at))));
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_knows_every_address_that_may_not_travel() {
        let (routes, mut stretch) = (Routes::default(), Stretch::default());
        let blocks =
            (0..=0xffff_u128).flat_map(|high| [high << 112, ((high + 1) << 112).wrapping_sub(1)]);
        for bits in blocks.chain([(1 << 48) - 1, 1 << 48]) {
            let both = [IpAddr::V4(((bits >> 96) as u32).into()), IpAddr::V6(bits.into())];
            for address in both.into_iter().filter(|it| it.is_ipv4() || cfg!(feature = "ipv6")) {
                routes.find(address, &mut stretch);
                assert_eq!(stretch.may_travel, may_travel(address), "{address}");
            }
        }
    }
}
