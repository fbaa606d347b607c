//! Finds the first rule that matches a packet, without trying the rules in turn.
//!
//! For each field, a packet's value selects the set of rules that it satisfies, as bits. The rules
//! that match are in every set. Sets are cut into groups, and a summary says which groups are
//! empty, so that few are ever read (Baboescu and Varghese's aggregated bit vectors).

use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::ops::RangeInclusive;

use ipnet::IpNet;

use super::ranges::Ranges;
use super::routes::bounds;
use super::{Action, InterfaceId, MAX_RULES, Rule};

const GROUP: usize = u32::BITS as usize;

/// A bit for each rule.
type Set = [u32; MAX_RULES / GROUP];

/// The first and last values that a rule accepts in a field, if it accepts any.
type Accepted = Option<(u128, u128)>;
const EVERY_VALUE: Accepted = Some((0, u128::MAX));

/// A packet about to be forwarded, as rules see it.
pub(crate) struct Crossing {
    /// Places among the plan's interfaces.
    pub(crate) from: u16,
    pub(crate) to: u16,
    pub(crate) source: IpAddr,
    pub(crate) destination: IpAddr,
    pub(crate) protocol: u8,
    /// Source and destination. A fragment after the first has none.
    pub(crate) ports: Option<(u16, u16)>,
}

/// The set for each value of a short field. Values past the end have the last one's.
#[derive(Debug)]
struct Listing(Vec<u16>);

impl Listing {
    fn new(changes: &[(u128, u32)]) -> Self {
        let mut sets = Vec::new();
        for &(value, set) in changes {
            sets.resize(value as usize, sets.last().copied().unwrap_or(0));
            sets.push(set as u16);
        }
        Self(sets)
    }

    #[inline(always)]
    fn find(&self, value: u16) -> u32 {
        self.0[usize::from(value).min(self.0.len() - 1)].into()
    }
}

/// The set for each address.
#[derive(Debug)]
struct Addresses {
    ipv4: Ranges<u32>,
    ipv6: Ranges<u128>,
}

impl Addresses {
    #[inline(always)]
    fn find(&self, address: IpAddr) -> u32 {
        match address {
            IpAddr::V4(address) => self.ipv4.find(address.to_bits()).0,
            IpAddr::V6(address) => self.ipv6.find(address.to_bits()).0,
        }
    }
}

/// Every set that a value can select, by number.
#[derive(Debug, Default)]
struct Sets {
    members: Vec<Set>,
    /// A bit for each group that has a member.
    summaries: Vec<u32>,
}

impl Sets {
    fn add(&mut self, set: Set) -> u32 {
        let summary = set.iter().rfold(0, |summary, &group| summary << 1 | u32::from(group != 0));
        self.summaries.push(summary);
        self.members.push(set);
        self.members.len() as u32 - 1
    }

    /// Adds the sets of one field, and gives the value from which each holds.
    fn add_field(&mut self, rules: &[&Rule], of: &dyn Fn(&Rule) -> Accepted) -> Vec<(u128, u32)> {
        let mut edges = Vec::new();
        for (bit, &rule) in rules.iter().enumerate() {
            if let Some((first, last)) = of(rule).filter(|(first, last)| first <= last) {
                edges.push((first, bit));
                edges.extend(last.checked_add(1).map(|past| (past, bit)));
            }
        }
        edges.sort_unstable();
        let mut set = Set::default();
        let mut changes = vec![(0, self.add(set))];
        for together in edges.chunk_by(|a, b| a.0 == b.0) {
            together.iter().for_each(|(_, bit)| set[bit / GROUP] ^= 1 << (bit % GROUP));
            changes.push((together[0].0, self.add(set)));
        }
        changes
    }
}

/// Some rules, arranged for lookups.
#[derive(Debug)]
pub(crate) struct Sieve {
    sets: Sets,
    from: Listing,
    to: Listing,
    protocol: Listing,
    source_port: Listing,
    destination_port: Listing,
    /// The set that stands in for both ports where a packet has none.
    portless: u32,
    source: Addresses,
    destination: Addresses,
    /// For each bit, its rule's place in the list, and its action.
    verdicts: Vec<(u16, Action)>,
}

impl Sieve {
    /// `place_of` finds an interface among the plan's.
    pub(super) fn new(rules: &[Rule], place_of: impl Fn(InterfaceId) -> Option<usize>) -> Self {
        // Rules that name the same fields share groups, which a single field can then rule out.
        let mut order = Vec::from_iter(0..rules.len());
        order.sort_by_key(|&place| rules[place].named_fields());
        // The first match in a group must be the earliest.
        order.chunks_mut(GROUP).for_each(<[usize]>::sort_unstable);
        let verdicts = order.iter().map(|&place| (place as u16, rules[place].action)).collect();
        let rules = Vec::from_iter(order.iter().map(|&place| &rules[place]));

        let only = |value: usize| (value as u128, value as u128);
        let link = |id: Option<InterfaceId>| id.map_or(EVERY_VALUE, |id| place_of(id).map(only));
        let ports = |ports: &Option<RangeInclusive<u16>>| match ports {
            Some(ports) => Some(((*ports.start()).into(), (*ports.end()).into())),
            None => EVERY_VALUE,
        };
        let protocol = |rule: &Rule| rule.protocol.map(|it| only(it.into())).or(EVERY_VALUE);
        let mut sets = Sets::default();
        let mut addresses = |of: fn(&Rule) -> Option<IpNet>| {
            let [ipv4, ipv6] = [true, false].map(|ipv4| {
                let accepted = |it: IpNet| (it.addr().is_ipv4() == ipv4).then(|| bounds(it));
                sets.add_field(&rules, &|rule| of(rule).map_or(EVERY_VALUE, accepted))
            });
            Addresses { ipv4: Ranges::new(&ipv4), ipv6: Ranges::new(&ipv6) }
        };
        let (source, destination) = (addresses(|it| it.source), addresses(|it| it.destination));
        let mut listing =
            |of: &dyn Fn(&Rule) -> Accepted| Listing::new(&sets.add_field(&rules, of));
        // Later fragments are useless without the first, so that one alone is judged by port.
        let portless = |rule: &Rule| {
            EVERY_VALUE.filter(|_| !rule.names_ports() || rule.action == Action::Allow)
        };
        Self {
            from: listing(&|rule| link(rule.from)),
            to: listing(&|rule| link(rule.to)),
            protocol: listing(&protocol),
            source_port: listing(&|rule| ports(&rule.source_ports)),
            destination_port: listing(&|rule| ports(&rule.destination_ports)),
            portless: listing(&portless).find(0),
            source,
            destination,
            sets,
            verdicts,
        }
    }

    /// The first rule that matches `packet`: its place in the list, and what it says.
    #[inline(always)]
    pub(crate) fn judge(&self, packet: &Crossing) -> Option<(u16, Action)> {
        let [source_port, destination_port] = match packet.ports {
            Some((from, to)) => [self.source_port.find(from), self.destination_port.find(to)],
            None => [self.portless; 2],
        };
        let sets = [
            self.from.find(packet.from),
            self.to.find(packet.to),
            self.protocol.find(packet.protocol.into()),
            source_port,
            destination_port,
            self.source.find(packet.source),
            self.destination.find(packet.destination),
        ];
        let in_all = |bits: &dyn Fn(usize) -> u32| {
            sets.iter().fold(u32::MAX, |common, &set| common & bits(set as usize))
        };
        let mut groups = in_all(&|set| self.sets.summaries[set]);
        let mut earliest: Option<(u16, Action)> = None;
        while groups != 0 {
            let group = groups.trailing_zeros() as usize;
            groups &= groups - 1;
            let matches = in_all(&|set| self.sets.members[set][group]);
            if matches != 0 {
                let verdict = self.verdicts[group * GROUP + matches.trailing_zeros() as usize];
                earliest = earliest.filter(|earlier| earlier.0 < verdict.0).or(Some(verdict));
            }
        }
        earliest
    }
}
