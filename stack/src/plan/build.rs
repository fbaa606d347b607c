//! Checks a topology and arranges it into a plan.

use alloc::vec::Vec;
use core::net::IpAddr;

use foldhash::fast::FixedState;
use indexmap::IndexMap;
use ipnet::IpNet;
use pollwire_pmd::ip::protocol;

use super::{
    Hop, Interface, Item, Leaf, MAX_ADDRESSES, MAX_INTERFACES, MAX_NEXT_HOPS, MAX_ROUTES,
    MAX_RULES, NextHop, Plan, PlanError, Problem, Route, Rule, Topology, is_host_address,
    is_scoped, last_byte,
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

        if topology.forwarding && !cfg!(feature = "forwarding") {
            return Err(Problem::NotBuilt("forwarding").at(Item::Interface(0)));
        }

        let mut draft = Draft::new(&topology.interfaces);
        for index in 0..topology.interfaces.len() {
            draft.add_interface(index)?;
        }
        let mut seen = Leaves::default();
        for (index, neighbor) in topology.neighbors.iter().enumerate() {
            let at = |problem: Problem| problem.at(Item::Neighbor(index));
            let hop = draft.locate(neighbor.address.into()).map_err(at)?;
            require(!neighbor.link.is_multicast(), || Problem::GroupLinkAddress).map_err(at)?;
            let before = seen.insert(hop.address.into(), Leaf::Connected(hop.interface));
            require(before.is_none(), || Problem::SameAddress(neighbor.address)).map_err(at)?;
        }
        for (index, route) in topology.routes.iter().enumerate() {
            draft.add_route(index, route)?;
        }
        for (index, rule) in topology.rules.iter().enumerate() {
            draft.check_rule(rule).map_err(|problem| problem.at(Item::Rule(index)))?;
        }

        let Draft { leaves, hops, .. } = draft;
        let (mut ipv4, mut ipv6, mut own_last_bytes) = (Vec::new(), Vec::new(), [0; 8]);
        for (prefix, leaf) in leaves {
            if matches!(leaf, Leaf::Local | Leaf::Broadcast(_)) {
                let last = usize::from(last_byte(prefix.addr()));
                own_last_bytes[last / 32] |= 1 << (last % 32);
            }
            match prefix {
                IpNet::V4(prefix) => ipv4.push(((prefix.addr(), prefix.prefix_len()), leaf)),
                IpNet::V6(prefix) => ipv6.push(((prefix.addr(), prefix.prefix_len()), leaf)),
            }
        }
        topology.interfaces.sort_unstable_by_key(|interface| interface.id);
        let ipv4 = ipv4.into_iter().collect();
        let ipv6 =
            if cfg!(feature = "ipv6") { ipv6.into_iter().collect() } else { Default::default() };
        Ok(Self { topology, ipv4, ipv6, hops, own_last_bytes })
    }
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

type Leaves = IndexMap<IpNet, Leaf, FixedState>;

struct Draft<'a> {
    interfaces: &'a [Interface],
    /// The widest subnets so far, which never overlap, in order, with their interfaces.
    subnets: Vec<(IpNet, &'a Interface)>,
    leaves: Leaves,
    hops: Vec<Hop>,
}

impl<'a> Draft<'a> {
    fn new(interfaces: &'a [Interface]) -> Self {
        Self { interfaces, subnets: Vec::new(), leaves: Leaves::default(), hops: Vec::new() }
    }

    fn add_interface(&mut self, index: usize) -> Result<(), PlanError> {
        let interface = &self.interfaces[index];
        self.check_interface(interface, &self.interfaces[..index])
            .map_err(|problem| problem.at(Item::Interface(index)))?;
        within("addresses", interface.addresses.len(), MAX_ADDRESSES, |n| Item::Address(index, n))?;
        for (position, &address) in interface.addresses.iter().enumerate() {
            self.add_address(interface, address)
                .map_err(|problem| problem.at(Item::Address(index, position)))?;
        }
        Ok(())
    }

    fn check_interface(&self, interface: &Interface, earlier: &[Interface]) -> Result<(), Problem> {
        for other in earlier {
            require(other.name != interface.name, || Problem::SameName(other.name.clone()))?;
            require(other.id != interface.id, || Problem::SameLink(other.name.clone()))?;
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
        let before = self.leaves.insert(address.into(), Leaf::Local);
        require(!matches!(before, Some(Leaf::Local)), || Problem::SameAddress(address))?;
        self.leaves.entry(subnet).or_insert(Leaf::Connected(interface.id));
        if let Some(broadcast) = broadcast {
            self.leaves.entry(broadcast.into()).or_insert(Leaf::Broadcast(interface.id));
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

    fn add_route(&mut self, index: usize, route: &Route) -> Result<(), PlanError> {
        let (to, first) = (route.to, self.hops.len());
        let at_route = |problem: Problem| problem.at(Item::Route(index));
        require(to == to.trunc(), || Problem::HostBits(to)).map_err(at_route)?;
        within("next hops", route.via.len(), MAX_NEXT_HOPS, |hop| Item::NextHop(index, hop))?;
        for (position, &next) in route.via.iter().enumerate() {
            let at_hop = |problem: Problem| problem.at(Item::NextHop(index, position));
            let alike = next.address.is_ipv4() == to.addr().is_ipv4();
            require(alike, || Problem::OtherVersion { hop: next.address, to }).map_err(at_hop)?;
            let hop = self.locate(next).map_err(at_hop)?;
            require(!self.hops[first..].contains(&hop), || Problem::SameAddress(hop.address))
                .map_err(at_hop)?;
            self.hops.push(hop);
        }
        let leaf = Leaf::Via { first: first as u32, count: route.via.len() as u8 };
        match self.leaves.insert(to, leaf) {
            None => Ok(()),
            Some(Leaf::Via { .. }) => Err(at_route(Problem::SameRoute(to))),
            Some(_) => Err(at_route(Problem::Connected(to))),
        }
    }

    /// Finds the link that a neighbor is on.
    fn locate(&self, NextHop { address, interface: named }: NextHop) -> Result<Hop, Problem> {
        let ours = self.leaves.get(&IpNet::from(address));
        let ours = matches!(ours, Some(Leaf::Local | Leaf::Broadcast(_)));
        require(!ours, || Problem::NotANeighbor(address))?;
        let fits =
            |link: &&Interface| named.is_none_or(|id| id == link.id) && link.is_on_link(address);
        let link = if is_scoped(address) {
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
            let exists = self.interfaces.iter().any(|interface| interface.id == id);
            require(exists, || Problem::NoSuchInterface)?;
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
