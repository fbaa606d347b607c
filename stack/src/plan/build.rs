//! Checks a topology and arranges it into a plan.

use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;

use foldhash::fast::FixedState;
use indexmap::IndexMap;
use ipnet::IpNet;
use pollwire_pmd::ip::protocol;

use super::routes::Routes;
use super::sort::sort_by_key;
use super::{
    Hop, Interface, InterfaceId, Item, Leaf, MAX_ADDRESSES, MAX_INTERFACES, MAX_NEXT_HOPS,
    MAX_ROUTES, MAX_RULES, NextHop, Plan, PlanError, Problem, Route, Rule, Sieve, Topology,
    is_host_address, is_scoped, last_byte,
};

/// Every IPv4 host takes this much in one piece (RFC 791).
pub(crate) const IPV4_MIN_MTU: u16 = 576;
/// RFC 8200 §5.
pub const IPV6_MIN_MTU: u16 = 1280;

impl Plan {
    /// Checks `topology`, and stops at its first fault. This takes time: keep it off poll cores.
    pub fn new(mut topology: Topology) -> Result<Self, PlanError> {
        within("interfaces", topology.interfaces.len(), MAX_INTERFACES, Item::Interface)?;
        within("routes", topology.routes.len(), MAX_ROUTES, Item::Route)?;
        within("rules", topology.rules.len(), MAX_RULES, Item::Rule)?;

        let can_forward = cfg!(feature = "forwarding");
        if !can_forward && (topology.forwarding || !topology.rules.is_empty()) {
            return Err(Problem::NotBuilt("forwarding").at(Item::Interface(0)));
        }

        let mut draft = Draft::new(&topology.interfaces);
        for index in 0..topology.interfaces.len() {
            draft.add_interface(index)?;
        }
        let (mut seen, mut statics) = (Prefixes::default(), Vec::new());
        for (index, neighbor) in topology.neighbors.iter().enumerate() {
            let at = |problem: Problem| problem.at(Item::Neighbor(index));
            let hop = draft.locate(neighbor.address.into()).map_err(at)?;
            require(!neighbor.link.is_multicast(), || Problem::GroupLinkAddress).map_err(at)?;
            let before = seen.insert(hop.address.into(), NOWHERE);
            require(before.is_none(), || Problem::SameAddress(neighbor.address)).map_err(at)?;
            statics.push((hop, neighbor.link));
        }
        sort_by_key(&mut statics, |&(hop, _)| hop);
        for (index, route) in topology.routes.iter().enumerate() {
            draft.add_route(index, route)?;
        }
        for (index, rule) in topology.rules.iter().enumerate().filter(|_| can_forward) {
            draft.check_rule(rule).map_err(|problem| problem.at(Item::Rule(index)))?;
        }

        let Draft { prefixes, leaves, hops, own_last_bytes, .. } = draft;
        let routes = Routes::new(prefixes.into_iter().collect(), leaves);
        sort_by_key(&mut topology.interfaces, |interface| interface.id);
        let places = places_of(&topology.interfaces);
        let mut plan =
            Self { topology, places, routes, hops, statics, sieve: None, own_last_bytes };
        if plan.forwards() && !plan.topology.rules.is_empty() {
            plan.sieve = Some(Sieve::new(&plan.topology.rules, |id| plan.index_of(id)));
        }
        Ok(plan)
    }
}

/// The places of some sorted `interfaces`, by port and then by VLAN.
fn places_of(interfaces: &[Interface]) -> Vec<Vec<Option<u16>>> {
    let mut places: Vec<Vec<_>> = Vec::new();
    for (place, Interface { id, .. }) in (0..).zip(interfaces) {
        let port = usize::from(id.port.0);
        places.resize_with(port + 1, Vec::new);
        places[port].resize(id.vlan.into(), None);
        places[port].push(Some(place));
    }
    places
}

fn require(holds: bool, problem: impl FnOnce() -> Problem) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(problem()) }
}

fn within(
    what: &'static str,
    count: usize,
    limit: usize,
    item: impl FnOnce(usize) -> Item,
) -> Result<(), PlanError> {
    require(count <= limit, || Problem::TooMany { what, limit })
        .map_err(|many| many.at(item(limit)))
}

/// The broadcast address of a subnet that has one (RFC 3021).
fn broadcast_of(subnet: IpNet) -> Option<IpAddr> {
    (subnet.addr().is_ipv4() && subnet.prefix_len() < 31).then(|| subnet.broadcast())
}

/// Each prefix's place among the leaves.
type Prefixes = IndexMap<IpNet, u32, FixedState>;
const NOWHERE: u32 = 0;
const LOCAL: u32 = 1;

#[derive(Default)]
struct Draft<'a> {
    interfaces: &'a [Interface],
    by_name: IndexMap<&'a str, (), FixedState>,
    by_id: IndexMap<InterfaceId, &'a Interface, FixedState>,
    /// The widest subnets so far, which never overlap, in order, with their interfaces.
    subnets: Vec<(IpNet, &'a Interface)>,
    prefixes: Prefixes,
    leaves: Vec<Leaf>,
    /// The leaf of each list of next hops.
    by_via: IndexMap<&'a [NextHop], u32, FixedState>,
    hops: Vec<Hop>,
    own_last_bytes: [u32; 8],
}

impl<'a> Draft<'a> {
    fn new(interfaces: &'a [Interface]) -> Self {
        Self { interfaces, leaves: vec![Leaf::Nowhere, Leaf::Local], ..Self::default() }
    }

    fn add_leaf(&mut self, leaf: Leaf) -> u32 {
        self.leaves.push(leaf);
        self.leaves.len() as u32 - 1
    }

    fn add_interface(&mut self, index: usize) -> Result<(), PlanError> {
        let interface = &self.interfaces[index];
        self.enrol(interface).map_err(|problem| problem.at(Item::Interface(index)))?;
        within("addresses", interface.addresses.len(), MAX_ADDRESSES, |n| Item::Address(index, n))?;
        for (position, &address) in interface.addresses.iter().enumerate() {
            self.add_address(interface, address)
                .map_err(|problem| problem.at(Item::Address(index, position)))?;
        }
        Ok(())
    }

    fn enrol(&mut self, interface: &'a Interface) -> Result<(), Problem> {
        let namesake = self.by_name.insert(&interface.name, ());
        require(namesake.is_none(), || Problem::SameName(interface.name.clone()))?;
        if let Some(other) = self.by_id.insert(interface.id, interface) {
            return Err(Problem::SameLink(other.name.clone()));
        }
        require(cfg!(feature = "ipv6") || !interface.has_ipv6(), || Problem::NotBuilt("ipv6"))?;
        require(interface.id.vlan < 4095, || Problem::BadVlan(interface.id.vlan))?;
        let (version, least) =
            if interface.has_ipv6() { ("IPv6", IPV6_MIN_MTU) } else { ("IPv4", IPV4_MIN_MTU) };
        let mtu = interface.mtu.unwrap_or(least);
        require(mtu >= least, || Problem::SmallMtu { mtu, version, least })
    }

    fn add_address(&mut self, interface: &'a Interface, ours: IpNet) -> Result<(), Problem> {
        let (address, subnet, broadcast) = (ours.addr(), ours.trunc(), broadcast_of(ours));
        let reserved = broadcast.is_some_and(|last| address == last || address == subnet.addr());
        require(is_host_address(address) && !reserved, || Problem::NotAHost(ours))?;
        // Every link has the link-local subnet, so it is in no table.
        if is_scoped(address) {
            return Ok(());
        }
        self.claim(subnet, interface)?;
        let before = self.prefixes.insert(address.into(), LOCAL);
        require(before != Some(LOCAL), || Problem::SameAddress(address))?;
        let connected = self.add_leaf(Leaf::Connected(interface.id));
        self.prefixes.entry(subnet).or_insert(connected);
        if let Some(broadcast) = broadcast {
            let leaf = self.add_leaf(Leaf::Broadcast(interface.id));
            self.prefixes.entry(broadcast.into()).or_insert(leaf);
        }
        for last in broadcast.into_iter().chain([address]).map(last_byte) {
            self.own_last_bytes[usize::from(last / 32)] |= 1 << (last % 32);
        }
        Ok(())
    }

    /// Records that `subnet` is on `interface`. Subnets may overlap only on the same interface.
    fn claim(&mut self, subnet: IpNet, interface: &'a Interface) -> Result<(), Problem> {
        let mut widest = subnet;
        let mut place = self.subnets_up_to(subnet.broadcast()).len();
        while let Some(&(other, owner)) = self.subnets[..place].last()
            && (other.contains(&subnet) || subnet.contains(&other))
        {
            let overlap = || Problem::Overlap { subnet, other, interface: owner.name.clone() };
            require(owner.id == interface.id, overlap)?;
            if other.contains(&subnet) {
                widest = other;
            }
            place -= 1;
            self.subnets.remove(place);
        }
        self.subnets.insert(place, (widest, interface));
        Ok(())
    }

    /// The subnets that start at or before `address`.
    fn subnets_up_to(&self, address: IpAddr) -> &[(IpNet, &'a Interface)] {
        &self.subnets[..self.subnets.partition_point(|(subnet, _)| subnet.addr() <= address)]
    }

    fn add_route(&mut self, index: usize, Route { to, via }: &'a Route) -> Result<(), PlanError> {
        let (to, at_route) = (*to, |problem: Problem| problem.at(Item::Route(index)));
        require(to == to.trunc(), || Problem::HostBits(to)).map_err(at_route)?;
        within("next hops", via.len(), MAX_NEXT_HOPS, |hop| Item::NextHop(index, hop))?;
        if let Some(odd) = via.iter().position(|it| it.address.is_ipv4() != to.addr().is_ipv4()) {
            let hop = via[odd].address;
            return Err(Problem::OtherVersion { hop, to }.at(Item::NextHop(index, odd)));
        }
        let leaf = match self.by_via.get(&via[..]) {
            Some(&leaf) => leaf,
            None if via.is_empty() => NOWHERE,
            None => self.add_hops(index, via)?,
        };
        match self.prefixes.insert(to, leaf).map(|before| self.leaves[before as usize]) {
            None => Ok(()),
            Some(Leaf::Via { .. } | Leaf::Nowhere) => Err(at_route(Problem::SameRoute(to))),
            Some(_) => Err(at_route(Problem::Connected(to))),
        }
    }

    /// Makes a leaf for the next hops of route number `index`.
    fn add_hops(&mut self, index: usize, via: &'a [NextHop]) -> Result<u32, PlanError> {
        let first = self.hops.len();
        for (position, &next) in via.iter().enumerate() {
            let at_hop = |problem: Problem| problem.at(Item::NextHop(index, position));
            let hop = self.locate(next).map_err(at_hop)?;
            require(!self.hops[first..].contains(&hop), || Problem::SameAddress(hop.address))
                .map_err(at_hop)?;
            self.hops.push(hop);
        }
        let leaf = self.add_leaf(Leaf::Via { first: first as u32, count: via.len() as u8 });
        self.by_via.insert(via, leaf);
        Ok(leaf)
    }

    /// Finds the link that a neighbor is on.
    fn locate(&self, NextHop { address, interface: named }: NextHop) -> Result<Hop, Problem> {
        let ours = self.prefixes.get(&IpNet::from(address)).map(|&it| self.leaves[it as usize]);
        let ours = matches!(ours, Some(Leaf::Local | Leaf::Broadcast(_)));
        require(!ours, || Problem::NotANeighbor(address))?;
        let fits = |link: &&Interface| link.is_on_link(address);
        let link = if let Some(id) = named {
            self.by_id.get(&id).copied().filter(fits)
        } else if is_scoped(address) {
            let mut links = self.interfaces.iter().filter(fits);
            let first = links.next();
            require(links.next().is_none(), || Problem::AmbiguousScope(address))?;
            first
        } else {
            self.subnets_up_to(address).last().map(|&(_, link)| link).filter(fits)
        };
        link.map(|link| Hop { interface: link.id, address }).ok_or(Problem::OffLink(address))
    }

    fn check_rule(&self, rule: &Rule) -> Result<(), Problem> {
        for id in [rule.from, rule.to].into_iter().flatten() {
            require(self.by_id.contains_key(&id), || Problem::NoSuchInterface)?;
        }
        for prefix in [rule.source, rule.destination].into_iter().flatten() {
            require(prefix == prefix.trunc(), || Problem::HostBits(prefix))?;
        }
        if let (Some(source), Some(destination)) = (rule.source, rule.destination) {
            let alike = source.addr().is_ipv4() == destination.addr().is_ipv4();
            require(alike, || Problem::MixedVersions)?;
        }
        for prefix in [rule.source, rule.destination].into_iter().flatten() {
            let other = if prefix.addr().is_ipv4() { protocol::ICMPV6 } else { protocol::ICMP };
            require(rule.protocol != Some(other), || Problem::OtherIcmp(prefix))?;
        }
        let has_ports = matches!(rule.protocol, Some(protocol::TCP | protocol::UDP));
        require(has_ports || !rule.names_ports(), || Problem::PortsWithoutProtocol)
    }
}
