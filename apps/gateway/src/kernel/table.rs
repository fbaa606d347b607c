//! A copy of a kernel routing table, and what of it suits our links.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use pollwire_stack::IpNet;
use pollwire_stack::plan::{
    MAX_NEXT_HOPS, MAX_ROUTES, NextHop, Plan, PlanError, Route, Target, Topology,
};

/// Why a route, or one of its next hops, is not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Skip {
    #[error("next hop {0} is not a neighbor on any interface; give an interface its subnet")]
    OffLink(IpAddr),
    #[error(
        "next hop {0} is link-local on an unknown link; give the kernel's interface an address \
         in the subnet of one of ours that has IPv6"
    )]
    UnknownLink(IpAddr),
    #[error("the file has a route or an address there, which comes first")]
    Configured,
    #[error("it has no next hop; give it one, or set net.ipv4.nexthop_compat_mode=1")]
    NoNextHop,
    #[error("the kernel has marked its next hop dead")]
    Dead,
    #[error("it is local, broadcast or multicast; export only unicast routes")]
    NotUnicast,
    #[error("it depends on the source or the type of service; route by destination")]
    Selective,
    #[error("it goes through a tunnel; use a plain next hop")]
    Tunnel,
    #[error("its next hop is of the other IP version; use one of the same")]
    OtherVersion,
    #[error("there are more than {MAX_ROUTES} routes; export fewer")]
    TooMany,
}

/// What could not be used of a table, and why.
pub(crate) type Skipped = Vec<(IpNet, Skip)>;

/// A next hop, with the index of the kernel's interface towards it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct KernelHop {
    pub(super) address: IpAddr,
    pub(super) link: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct KernelRoute {
    pub(super) to: IpNet,
    pub(super) metric: u32,
    /// Empty for a blackhole and its like.
    pub(super) via: Vec<Result<KernelHop, Skip>>,
}

/// What the kernel said at one time.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Table {
    /// In order of prefix, and then of metric.
    pub(super) routes: Vec<KernelRoute>,
    /// The kernel's addresses, by its interfaces' indexes. They tell which of our links each is on.
    pub(super) addresses: Vec<(u32, IpAddr)>,
}

impl Table {
    pub(super) fn new(mut routes: Vec<KernelRoute>, addresses: Vec<(u32, IpAddr)>) -> Self {
        routes.sort_by_key(|route| (route.to, route.metric));
        Self { routes, addresses }
    }

    /// This table, and the routes of `earlier` to prefixes that it lacks.
    pub(super) fn filled_from(&self, earlier: &Self) -> Self {
        let is_missing =
            |old: &&KernelRoute| self.routes.binary_search_by_key(&old.to, |it| it.to).is_err();
        let routes = self.routes.iter().chain(earlier.routes.iter().filter(is_missing));
        Self::new(routes.cloned().collect(), self.addresses.clone())
    }

    /// Appends to `topology` the best usable route to each prefix, and says what it passed over.
    /// Whatever a daemon writes, the result makes a plan if `topology` did.
    pub(crate) fn admit(&self, topology: &mut Topology) -> Result<Skipped, PlanError> {
        if self.routes.is_empty() {
            return Ok(Vec::new());
        }
        let interfaces = topology.interfaces.clone();
        let links = Plan::new(Topology { interfaces, ..Topology::default() })?;
        let addresses = topology.interfaces.iter().flat_map(|interface| &interface.addresses);
        let ours =
            addresses.flat_map(|ours| [ours.trunc(), ours.addr().into(), ours.broadcast().into()]);
        let configured: HashSet<_> = ours.chain(topology.routes.iter().map(|it| it.to)).collect();

        // A large table has few next hops.
        let (mut located, mut skipped) = (HashMap::new(), Vec::new());
        for rivals in self.routes.chunk_by(|one, other| one.to == other.to) {
            let to = rivals[0].to;
            if configured.contains(&to) || topology.routes.len() >= MAX_ROUTES {
                let reason =
                    if configured.contains(&to) { Skip::Configured } else { Skip::TooMany };
                skipped.push((to, reason));
                continue;
            }
            for route in rivals {
                let mut via = Vec::with_capacity(route.via.len());
                for hop in &route.via {
                    let locate =
                        |hop| *located.entry(hop).or_insert_with(|| self.locate(hop, &links));
                    match hop.and_then(locate) {
                        Ok(hop) if hop.address.is_ipv4() != to.addr().is_ipv4() => {
                            skipped.push((to, Skip::OtherVersion))
                        }
                        Ok(hop) if via.len() < MAX_NEXT_HOPS && !via.contains(&hop) => {
                            via.push(hop)
                        }
                        Ok(_) => {}
                        Err(reason) => skipped.push((to, reason)),
                    }
                }
                if !via.is_empty() || route.via.is_empty() {
                    topology.routes.push(Route { to, via });
                    break;
                }
            }
        }
        Ok(skipped)
    }

    fn locate(
        &self,
        KernelHop { address, link }: KernelHop,
        links: &Plan,
    ) -> Result<NextHop, Skip> {
        let interface_of = |address| match links.route(address)? {
            Target::Connected(id) => links.interface(id),
            _ => None,
        };
        let interface = match address {
            IpAddr::V6(scoped) if scoped.is_unicast_link_local() => (self.addresses.iter())
                .filter_map(|&(index, kernels)| interface_of(kernels).filter(|_| index == link))
                .find(|interface| interface.is_on_link(address))
                .ok_or(Skip::UnknownLink(address))?,
            _ => interface_of(address).ok_or(Skip::OffLink(address))?,
        };
        Ok(NextHop { address, interface: Some(interface.id) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_next_hop_of_the_other_version_spoils_only_its_own_route() {
        let mut topology = Topology::endpoint("lan", &["198.18.0.1/24".parse().unwrap()], &[]);
        let via = vec![Ok(KernelHop { address: [198, 18, 0, 2].into(), link: 1 })];
        let route = |to: &str| KernelRoute { to: to.parse().unwrap(), metric: 0, via: via.clone() };
        let table = Table::new(vec![route("fd00::/8"), route("10.0.0.0/8")], Vec::new());
        assert_eq!(
            table.admit(&mut topology).unwrap(),
            [(route("fd00::/8").to, Skip::OtherVersion)]
        );
        assert!(topology.routes.len() == 1 && Plan::new(topology).is_ok());
    }
}
