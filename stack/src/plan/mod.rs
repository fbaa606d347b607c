//! Interfaces, routes and rules, as an immutable snapshot that all cores share.
//!
//! Describe a [`Topology`], check it into a [`Plan`] off the poll cores, and hand that to
//! [`Stack::apply`](crate::Stack::apply).

mod build;
mod error;
mod ids;
mod limits;
mod ranges;
mod routes;
mod rules;
mod sieve;
mod sort;
mod topology;

use alloc::vec::Vec;
use core::net::IpAddr;

use ipnet::IpNet;
use pollwire_pmd::LinkAddress;

pub(crate) use build::IPV4_MIN_MTU;
pub use build::IPV6_MIN_MTU;
pub use error::{Item, PlanError, Problem};
use ids::last_byte;
pub use ids::{InterfaceId, PortId};
pub(crate) use ids::{is_host_address, is_scoped};
pub use limits::{MAX_ADDRESSES, MAX_INTERFACES, MAX_NEXT_HOPS, MAX_ROUTES, MAX_RULES};
pub(crate) use routes::{Leaf, Stretch};
pub use rules::{Action, Rule};
pub(crate) use sieve::{Crossing, Sieve};
pub use topology::{Interface, NextHop, Route, StaticNeighbor, Topology};

/// Where the routing table sends a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target<'a> {
    /// It is one of our own addresses.
    Local,
    /// It is the broadcast address of a subnet on this interface.
    Broadcast(InterfaceId),
    /// It is a neighbor on this interface.
    Connected(InterfaceId),
    /// It lies beyond any one of these.
    Via(&'a [Hop]),
}

/// An address on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hop {
    /// The link.
    pub interface: InterfaceId,
    /// The neighbor there.
    pub address: IpAddr,
}

/// A checked [`Topology`], arranged for lookups.
#[derive(Debug, Default)]
pub struct Plan {
    /// With the interfaces sorted by id.
    topology: Topology,
    /// By port and then by VLAN, each interface's place among them.
    places: Vec<Vec<Option<u16>>>,
    routes: routes::Routes,
    hops: Vec<Hop>,
    /// The static neighbors, in order.
    statics: Vec<(Hop, LinkAddress)>,
    /// The rules, if there are any.
    sieve: Option<Sieve>,
    /// A bit for each last byte that our own and our subnets' broadcast addresses have.
    own_last_bytes: [u32; 8],
}

impl Plan {
    /// What the plan was made from, with the interfaces sorted by id.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// The interface with this id.
    pub fn interface(&self, id: InterfaceId) -> Option<&Interface> {
        self.index_of(id).map(|index| &self.topology.interfaces[index])
    }

    #[inline]
    pub(crate) fn index_of(&self, id: InterfaceId) -> Option<usize> {
        let place = self.places.get(usize::from(id.port.0))?.get(usize::from(id.vlan))?;
        place.map(usize::from)
    }

    /// The longest-prefix match for `destination`.
    pub fn route(&self, destination: IpAddr) -> Option<Target<'_>> {
        Some(match self.stretch(destination).leaf {
            Leaf::Nowhere => return None,
            Leaf::Local => Target::Local,
            Leaf::Broadcast(interface) => Target::Broadcast(interface),
            Leaf::Connected(interface) => Target::Connected(interface),
            Leaf::Via { first, count } => Target::Via(self.hops(first, count)),
        })
    }

    /// The same match as the table stores it.
    pub(crate) fn stretch(&self, destination: IpAddr) -> Stretch {
        let mut stretch = Stretch::default();
        self.move_to(destination, &mut stretch);
        stretch
    }

    /// Makes `stretch` the one that `address` is in.
    #[inline(always)]
    pub(crate) fn move_to(&self, address: IpAddr, stretch: &mut Stretch) {
        self.routes.find(address, stretch);
    }

    /// The leaf of each of up to `N` `addresses` of one IP `VERSION`, and whether it may travel.
    #[inline(always)]
    pub(crate) fn find_all<const VERSION: u8, const N: usize>(
        &self,
        addresses: impl Iterator<Item = Option<IpAddr>>,
    ) -> impl Iterator<Item = (Leaf, bool)> {
        self.routes.find_all::<VERSION, N>(addresses)
    }

    /// Whether lookups of scattered addresses will mostly miss the processor's nearest caches.
    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        self.topology.routes.len() > 10_000
    }

    #[inline(always)]
    pub(crate) fn sieve(&self) -> Option<&Sieve> {
        self.sieve.as_ref()
    }

    pub(crate) fn statics(&self) -> &[(Hop, LinkAddress)] {
        &self.statics
    }

    /// The first interface on whose link `neighbor` can be.
    pub fn interface_toward(&self, neighbor: IpAddr) -> Option<InterfaceId> {
        match self.route(neighbor) {
            Some(Target::Connected(id)) => Some(id),
            _ => self.topology.interfaces.iter().find(|it| it.is_on_link(neighbor)).map(|it| it.id),
        }
    }

    /// Whether the route to `address` leaves by `interface`, or one of its equal-cost paths does.
    pub fn lies_beyond(&self, address: IpAddr, interface: InterfaceId) -> bool {
        self.leaves_by(self.stretch(address).leaf, interface)
    }

    #[inline(always)]
    fn leaves_by(&self, route: Leaf, interface: InterfaceId) -> bool {
        match route {
            Leaf::Connected(id) => id == interface,
            Leaf::Via { first, count } => {
                self.hops(first, count).iter().any(|hop| hop.interface == interface)
            }
            _ => false,
        }
    }

    fn hops(&self, first: u32, count: u8) -> &[Hop] {
        &self.hops[first as usize..][..count.into()]
    }

    /// Whether a `rule` takes a packet's source at its word, though the `way_back` is not by `from`.
    #[inline(always)]
    pub(crate) fn is_misled(&self, rule: u16, way_back: Leaf, from: InterfaceId) -> bool {
        let rule = &self.topology.rules[usize::from(rule)];
        let trusts_source = rule.source.is_some() && rule.from.is_none();
        trusts_source && self.topology.check_sources && !self.leaves_by(way_back, from)
    }

    /// The prefix that [`route`](Self::route) matches, even if that has no next hop. This reads
    /// every route: keep it off poll cores.
    pub fn matching_prefix(&self, destination: IpAddr) -> Option<IpNet> {
        if self.is_ours_or_broadcast(destination) {
            return Some(destination.into());
        }
        let ours = self.topology.interfaces.iter().flat_map(|interface| &interface.addresses);
        let subnets = ours.filter(|ours| !is_scoped(ours.addr())).map(IpNet::trunc);
        let prefixes = subnets.chain(self.topology.routes.iter().map(|route| route.to));
        prefixes.filter(|prefix| prefix.contains(&destination)).max_by_key(IpNet::prefix_len)
    }

    #[inline]
    pub(crate) fn forwards(&self) -> bool {
        cfg!(feature = "forwarding") && self.topology.forwarding
    }

    /// Whether a packet from `source` can have come from another host.
    #[inline(always)]
    pub(crate) fn is_plausible(&self, source: IpAddr) -> bool {
        is_host_address(source) && !self.is_forged(source)
    }

    /// Whether `source` is ours or a subnet's broadcast address, which no neighbor may send from.
    #[inline(always)]
    pub(crate) fn is_forged(&self, source: IpAddr) -> bool {
        let last = usize::from(last_byte(source));
        self.own_last_bytes[last / 32] >> (last % 32) & 1 != 0 && self.is_ours_or_broadcast(source)
    }

    #[cold]
    fn is_ours_or_broadcast(&self, source: IpAddr) -> bool {
        matches!(self.route(source), Some(Target::Local | Target::Broadcast(_)))
    }
}
