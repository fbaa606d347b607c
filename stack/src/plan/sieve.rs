//! Finds the first rule that matches a packet, without trying the rules in turn.
//!
//! For each field, a packet's value selects the set of rules that it satisfies, as bits. The rules
//! that match are in every set. Sets are cut into groups, and a summary says which groups are
//! empty, so that few are ever read (Baboescu and Varghese's aggregated bit vectors).

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::array;
use core::net::IpAddr;
use core::ops::RangeInclusive;

use ipnet::IpNet;

use super::ranges::Ranges;
use super::routes::bounds;
use super::{Action, InterfaceId, MAX_INTERFACES, MAX_RULES, Rule};

const GROUP: usize = u32::BITS as usize;

const _: () =
    assert!(MAX_RULES <= GROUP * u32::BITS as usize, "a summary has a bit for each group");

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

/// The set of all rules, which stands in for a field that no rule names.
const EVERY_RULE: u32 = 0;

/// The set for each value of a short field. It is empty if no rule names the field.
#[derive(Debug)]
struct Listing(Box<[u16]>);

impl Listing {
    fn new(changes: &[(u128, u32)], values: usize) -> Self {
        let mut sets = Vec::new();
        for &(value, set) in changes {
            sets.resize(value as usize, sets.last().copied().unwrap_or(0));
            sets.push(set as u16);
        }
        if let Some(&last) = sets.last() {
            sets.resize(values, last);
        }
        Self(sets.into())
    }

    #[inline(always)]
    fn find(&self, value: u16) -> Option<u32> {
        self.0.get(usize::from(value)).map(|&set| set.into())
    }
}

/// The set for each address, if any rule names the field.
#[derive(Debug)]
struct Addresses {
    ipv4: Option<Ranges<u32>>,
    ipv6: Option<Ranges<u128>>,
}

impl Addresses {
    #[inline(always)]
    fn find(&self, address: IpAddr) -> Option<u32> {
        Some(match address {
            IpAddr::V4(address) => self.ipv4.as_ref()?.find(address.to_bits()).0,
            IpAddr::V6(address) => self.ipv6.as_ref()?.find(address.to_bits()).0,
        })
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

    /// Adds the sets of one field, and gives the value from which each holds. There are none if
    /// every rule accepts every value.
    fn add_field(&mut self, rules: &[&Rule], of: &dyn Fn(&Rule) -> Accepted) -> Vec<(u128, u32)> {
        if rules.iter().all(|rule| of(rule) == EVERY_VALUE) {
            return Vec::new();
        }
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
    portless: Option<u32>,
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
        sets.add(array::from_fn(|group| {
            (0..GROUP)
                .rfold(0, |bits, bit| bits << 1 | u32::from(group * GROUP + bit < rules.len()))
        }));
        let mut addresses = |of: fn(&Rule) -> Option<IpNet>| {
            let [ipv4, ipv6] = [true, false].map(|ipv4| {
                let accepted = |it: IpNet| (it.addr().is_ipv4() == ipv4).then(|| bounds(it));
                sets.add_field(&rules, &|rule| of(rule).map_or(EVERY_VALUE, accepted))
            });
            let is_named = !ipv4.is_empty();
            Addresses {
                ipv4: is_named.then(|| Ranges::new(&ipv4)),
                ipv6: is_named.then(|| Ranges::new(&ipv6)),
            }
        };
        let (source, destination) = (addresses(|it| it.source), addresses(|it| it.destination));
        let mut listing = |values, of: &dyn Fn(&Rule) -> Accepted| {
            Listing::new(&sets.add_field(&rules, of), values)
        };
        // Later fragments are useless without the first, so that one alone is judged by port.
        let portless = |rule: &Rule| {
            EVERY_VALUE.filter(|_| !rule.names_ports() || rule.action == Action::Allow)
        };
        Self {
            from: listing(MAX_INTERFACES, &|rule| link(rule.from)),
            to: listing(MAX_INTERFACES, &|rule| link(rule.to)),
            protocol: listing(1 << 8, &protocol),
            source_port: listing(1 << 16, &|rule| ports(&rule.source_ports)),
            destination_port: listing(1 << 16, &|rule| ports(&rule.destination_ports)),
            portless: listing(1, &portless).find(0),
            source,
            destination,
            sets,
            verdicts,
        }
    }

    /// The first rule that matches `packet`: its place in the list, and what it says.
    #[inline(always)]
    pub(crate) fn judge(&self, packet: &Crossing) -> Option<(u16, Action)> {
        let mut groups = self.sets.summaries[EVERY_RULE as usize];
        let mut narrow = |set: Option<u32>| {
            set.inspect(|&set| groups &= self.sets.summaries[set as usize]).unwrap_or(EVERY_RULE)
        };
        let (source_port, destination_port) = match packet.ports {
            Some((from, to)) => {
                (narrow(self.source_port.find(from)), narrow(self.destination_port.find(to)))
            }
            None => (narrow(self.portless), EVERY_RULE),
        };
        let sets = [
            source_port,
            destination_port,
            narrow(self.from.find(packet.from)),
            narrow(self.to.find(packet.to)),
            narrow(self.protocol.find(packet.protocol.into())),
            narrow(self.source.find(packet.source)),
            narrow(self.destination.find(packet.destination)),
        ];
        if groups == 0 { None } else { self.earliest(groups, &sets) }
    }

    /// The earliest rule of these `groups` that is in all the `sets`.
    #[inline(never)]
    fn earliest(&self, mut groups: u32, sets: &[u32; 7]) -> Option<(u16, Action)> {
        let sets = sets.map(|set| &self.sets.members[set as usize]);
        let mut earliest: Option<(u16, Action)> = None;
        while groups != 0 {
            let group = groups.trailing_zeros() as usize;
            groups &= groups - 1;
            let matches = sets.iter().fold(u32::MAX, |common, set| common & set[group]);
            if matches != 0 {
                let verdict = self.verdicts[group * GROUP + matches.trailing_zeros() as usize];
                earliest = earliest.filter(|earlier| earlier.0 < verdict.0).or(Some(verdict));
            }
        }
        earliest
    }
}
