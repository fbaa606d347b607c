//! Interfaces, routes and rules, as an immutable snapshot that all cores share.
//!
//! Describe a [`Topology`], check it into a [`Plan`] off the poll cores, and hand that to
//! [`Stack::apply`](crate::Stack::apply).

mod build;
mod error;
mod rules;
mod topology;

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use poptrie::Poptrie;

pub(crate) use build::IPV4_MIN_MTU;
pub use build::IPV6_MIN_MTU;
pub use error::{Item, PlanError, Problem};
pub use rules::{Action, Rule};
pub(crate) use rules::{Crossing, first_match};
pub use topology::{Interface, InterfaceId, NextHop, PortId, Route, StaticNeighbor, Topology};

/// The most interfaces in a plan.
pub const MAX_INTERFACES: usize = 4096;
/// The most addresses on one interface.
pub const MAX_ADDRESSES: usize = 256;
/// The most routes in a plan.
pub const MAX_ROUTES: usize = 2_000_000;
/// The most equal-cost next hops of one route.
pub const MAX_NEXT_HOPS: usize = 64;
/// The most rules in a plan. They are tried in order, so each costs time.
pub const MAX_RULES: usize = 1024;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hop {
    /// The link.
    pub interface: InterfaceId,
    /// The neighbor there.
    pub address: IpAddr,
}

/// A [`Target`] as the tries store it.
#[derive(Clone, Copy, Debug)]
enum Leaf {
    Local,
    Broadcast(InterfaceId),
    Connected(InterfaceId),
    Via { first: u32, count: u8 },
}

/// A checked [`Topology`], arranged for lookups.
#[derive(Debug, Default)]
pub struct Plan {
    /// With the interfaces sorted by id.
    topology: Topology,
    ipv4: Poptrie<(Ipv4Addr, u8), Leaf>,
    ipv6: Poptrie<(Ipv6Addr, u8), Leaf>,
    hops: Vec<Hop>,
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
        self.topology.interfaces.binary_search_by_key(&id, |interface| interface.id).ok()
    }

    /// The longest-prefix match for `destination`.
    #[inline]
    pub fn route(&self, destination: IpAddr) -> Option<Target<'_>> {
        let leaf = match destination {
            IpAddr::V4(address) => self.ipv4.lookup(address),
            IpAddr::V6(address) => self.ipv6.lookup(address),
        };
        Some(match *leaf? {
            Leaf::Local => Target::Local,
            Leaf::Broadcast(interface) => Target::Broadcast(interface),
            Leaf::Connected(interface) => Target::Connected(interface),
            Leaf::Via { count: 0, .. } => return None,
            Leaf::Via { first, count } => Target::Via(&self.hops[first as usize..][..count.into()]),
        })
    }

    /// The first interface on whose link `neighbor` can be.
    pub fn interface_toward(&self, neighbor: IpAddr) -> Option<InterfaceId> {
        match self.route(neighbor) {
            Some(Target::Connected(id)) => Some(id),
            _ => self.topology.interfaces.iter().find(|it| it.is_on_link(neighbor)).map(|it| it.id),
        }
    }

    /// The prefix that [`route`](Self::route) matches, even if that has no next hop.
    pub fn matching_prefix(&self, destination: IpAddr) -> Option<ipnet::IpNet> {
        let len = match destination {
            IpAddr::V4(address) => self.ipv4.lookup_with_prefix(address)?.0.1,
            IpAddr::V6(address) => self.ipv6.lookup_with_prefix(address)?.0.1,
        };
        Some(ipnet::IpNet::new(destination, len).ok()?.trunc())
    }

    /// Whether packets are forwarded with no rule to consult, so that a destination decides all.
    #[inline]
    pub(crate) fn forwards(&self) -> bool {
        cfg!(feature = "forwarding") && self.topology.forwarding && self.topology.rules.is_empty()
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

#[inline(always)]
fn last_byte(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(address) => address.octets()[3],
        IpAddr::V6(address) => address.octets()[15],
    }
}

/// Whether `address` can name one host on a link (RFC 1812 §5.3.7, RFC 4291 §2.5).
#[inline(always)]
pub(crate) fn is_host_address(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !matches!(address.octets()[0], 0 | 127 | 224..),
        // The block of zeros holds the unspecified, loopback and IPv4-mapped addresses.
        IpAddr::V6(address) => !address.is_multicast() && address.to_bits() >> 48 != 0,
    }
}

/// Whether `address` is in `fe80::/10`, and so means something on one link only.
#[inline(always)]
pub(crate) fn is_scoped(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}
