//! Neighbors and routes.

use std::net::IpAddr;

use pollwire_stack::plan::NextHop;
use pollwire_stack::{IpNet, NeighborEntry};
use serde::{Deserialize, Serialize};

use super::seconds;
use crate::sources::Snapshot;
use crate::{Error, Handle};

/// The neighbors that a core copies out between two turns: a few microseconds' work.
const PIECE: usize = 256;

/// A station on one of our links.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Neighbor {
    /// Its IP address.
    pub address: IpAddr,
    /// Our interface on its link.
    pub interface: String,
    /// Its link address.
    pub link: String,
    /// How far to trust that.
    pub state: NeighborState,
    /// Seconds since it last answered or asked. A static entry has none.
    pub age_s: Option<f64>,
}

/// How a neighbor is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NeighborState {
    /// From the file.
    Static,
    /// From ARP or neighbor discovery.
    Learned,
    /// It has been asked again, and has not answered yet.
    Probing,
}

/// The way to a prefix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// The prefix.
    pub to: IpNet,
    /// Where the route comes from.
    pub origin: Origin,
    /// Its equal-cost ways out. A blackhole has none.
    pub via: Vec<Via>,
}

/// A route of the kernel's table, or one of its next hops, that is not in use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkippedRoute {
    /// The prefix.
    pub to: IpNet,
    /// Why, with the fix if there is one.
    pub reason: String,
}

/// Where a route comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Origin {
    /// It is an interface's subnet.
    Connected,
    /// The file.
    Static,
    /// A routing daemon.
    Learned,
}

/// One way out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Via {
    /// The next hop. A connected route has none.
    pub address: Option<IpAddr>,
    /// The interface.
    pub interface: String,
}

impl Snapshot {
    pub(super) fn neighbor(&self, entry: NeighborEntry) -> Neighbor {
        Neighbor {
            address: entry.address,
            interface: self.name(entry.interface),
            link: entry.link.to_string(),
            state: match (entry.age, entry.probing) {
                (None, _) => NeighborState::Static,
                (_, true) => NeighborState::Probing,
                (_, false) => NeighborState::Learned,
            },
            age_s: entry.age.map(seconds),
        }
    }

    /// Every route, in no order.
    pub(super) fn routes(&self, wanted: impl Fn(IpNet) -> bool) -> Vec<Route> {
        let (topology, mut routes) = (self.plan.topology(), Vec::new());
        for interface in &topology.interfaces {
            for to in interface.addresses.iter().map(IpNet::trunc).filter(|&to| wanted(to)) {
                let via = vec![Via { address: None, interface: interface.name.clone() }];
                routes.push(Route { to, origin: Origin::Connected, via });
            }
        }
        let from_file = self.sources.config.topology.routes.len();
        for (index, route) in topology.routes.iter().enumerate().filter(|(_, it)| wanted(it.to)) {
            let origin = if index < from_file { Origin::Static } else { Origin::Learned };
            let via = route.via.iter().map(|&hop| self.via(hop)).collect();
            routes.push(Route { to: route.to, origin, via });
        }
        routes
    }

    fn via(&self, NextHop { address, interface }: NextHop) -> Via {
        let id = interface.or_else(|| self.plan.interface_toward(address));
        Via { address: Some(address), interface: id.map(|id| self.name(id)).unwrap_or_default() }
    }
}

impl Handle {
    /// The neighbors, by address. Any that is there throughout the call is listed.
    pub fn neighbors(&self) -> Result<Vec<Neighbor>, Error> {
        let count = self.control().call(0, |stack| stack.neighbors(0).len())?;
        let mut entries = Vec::with_capacity(count);
        // A removal moves the last entry forward. Reading backward may see it twice, but not never.
        for first in (0..count).step_by(PIECE).rev() {
            let mut piece = Vec::with_capacity(PIECE);
            entries.extend(self.control().call(0, move |stack| {
                piece.extend(stack.neighbors(first).take(PIECE));
                piece
            })?);
        }
        entries.sort_unstable_by_key(|entry| (entry.address, entry.interface));
        entries.dedup_by_key(|entry| (entry.address, entry.interface));
        let snapshot = self.snapshot();
        Ok(entries.into_iter().map(|entry| snapshot.neighbor(entry)).collect())
    }

    /// The routes, by prefix. No core is troubled for these.
    pub fn routes(&self) -> Vec<Route> {
        let mut routes = self.snapshot().routes(|_| true);
        routes.sort_by_key(|route| route.to);
        routes.dedup();
        routes
    }

    /// What is left out of the kernel's table, by prefix.
    pub fn skipped_routes(&self) -> Result<Vec<SkippedRoute>, Error> {
        let skipped = self.sources().topology()?.1.into_iter();
        Ok(skipped.map(|(to, reason)| SkippedRoute { to, reason: reason.to_string() }).collect())
    }
}
