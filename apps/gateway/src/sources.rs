//! The one place where the running plan is put together.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use pollwire_stack::IpNet;
use pollwire_stack::plan::{
    Interface, MAX_NEXT_HOPS, MAX_ROUTES, NextHop, Plan, PlanError, Route, Target, Topology,
};

use crate::Config;

/// Everything that has a say in the plan.
#[derive(Clone)]
pub(crate) struct Sources {
    pub(crate) config: Arc<Config>,
    /// Addresses added while running, each with its interface's name.
    pub(crate) added: Vec<(String, IpNet)>,
    /// Routes from a routing daemon, usable or not.
    pub(crate) learned: Arc<[Route]>,
}

impl Sources {
    pub(crate) fn new(config: Config) -> Self {
        Self { config: config.into(), added: Vec::new(), learned: Arc::default() }
    }

    /// The file's routes come first in the plan's topology, and the learned ones after them.
    pub(crate) fn compose(&self) -> Result<Plan, PlanError> {
        let mut topology = self.config.topology.clone();
        for interface in &mut topology.interfaces {
            let added = self.added.iter().filter(|(name, _)| *name == interface.name);
            interface.addresses.extend(added.map(|(_, address)| address));
        }
        if !self.learned.is_empty() {
            admit(&self.learned, &mut topology)?;
        }
        Plan::new(topology)
    }
}

/// Adds what can be used of `learned`: no route from a daemon may make the plan fail.
fn admit(learned: &[Route], topology: &mut Topology) -> Result<(), PlanError> {
    let interfaces = topology.interfaces.clone();
    let links = Plan::new(Topology { interfaces, ..Topology::default() })?;
    let addresses = topology.interfaces.iter().flat_map(|interface| &interface.addresses);
    let ours =
        addresses.flat_map(|ours| [ours.trunc(), ours.addr().into(), ours.broadcast().into()]);
    let mut taken: HashSet<IpNet> = ours.chain(topology.routes.iter().map(|it| it.to)).collect();
    for route in learned {
        let (to, mut via) = (route.to.trunc(), Vec::new());
        for hop in route.via.iter().filter_map(|&hop| locate(hop, &links)) {
            let alike = hop.address.is_ipv4() == to.addr().is_ipv4();
            if alike && via.len() < MAX_NEXT_HOPS && !via.contains(&hop) {
                via.push(hop);
            }
        }
        if !via.is_empty() && topology.routes.len() < MAX_ROUTES && taken.insert(to) {
            topology.routes.push(Route { to, via });
        }
    }
    Ok(())
}

/// Fills in the interface of a next hop that is a neighbor on exactly one.
fn locate(NextHop { address, interface: named }: NextHop, links: &Plan) -> Option<NextHop> {
    let id = if matches!(address, IpAddr::V6(address) if address.is_unicast_link_local()) {
        let fits = |it: &&Interface| named.is_none_or(|id| id == it.id) && it.is_on_link(address);
        let mut fitting = links.topology().interfaces.iter().filter(fits);
        fitting.next().filter(|_| fitting.next().is_none())?.id
    } else {
        let Target::Connected(id) = links.route(address)? else { return None };
        id
    };
    named.is_none_or(|named| named == id).then_some(NextHop { address, interface: Some(id) })
}
