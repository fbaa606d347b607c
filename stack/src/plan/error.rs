//! What can be wrong with a topology.

use alloc::string::String;
use core::net::IpAddr;

use ipnet::IpNet;

/// A part of a [`Topology`](super::Topology), by its indexes in the order given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    /// An interface.
    Interface(usize),
    /// An interface and one of its addresses.
    Address(usize, usize),
    /// A route.
    Route(usize),
    /// A route and one of its next hops.
    NextHop(usize, usize),
    /// A static neighbor.
    Neighbor(usize),
    /// A rule.
    Rule(usize),
}

/// A topology's first fault, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
pub struct PlanError {
    /// Where.
    pub item: Item,
    /// What, with its fix.
    pub problem: Problem,
}

/// A fault in a topology. Each message gives the cause, a semicolon, and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Problem {
    #[error("there are more than {limit} {what}; use fewer")]
    TooMany { what: &'static str, limit: usize },
    #[error("this build leaves out the `{0}` feature; build with it")]
    NotBuilt(&'static str),
    #[error("two interfaces are named {0:?}; rename one")]
    SameName(String),
    #[error("interface {0:?} already has this port and VLAN; use another port or VLAN")]
    SameLink(String),
    #[error("{0} is not a VLAN id; use 1 to 4094")]
    BadVlan(u16),
    #[error("an MTU of {mtu} is too small for {version}; use {least} or more")]
    SmallMtu { mtu: u16, version: &'static str, least: u16 },
    #[error("{0} cannot be a host's address; use a unicast address inside the subnet")]
    NotAHost(IpNet),
    #[error("{0} is given twice; keep one")]
    SameAddress(IpAddr),
    #[error(
        "{subnet} overlaps {other} on interface {interface:?}; give each interface a subnet of its own"
    )]
    Overlap { subnet: IpNet, other: IpNet, interface: String },
    #[error("{0} has bits set past its prefix; write {net}", net = .0.trunc())]
    HostBits(IpNet),
    #[error("there is already a route to {0}; list equal-cost next hops in one route")]
    SameRoute(IpNet),
    #[error("{0} is already an interface's subnet or address; remove the route")]
    Connected(IpNet),
    #[error("{hop} cannot lead to {to}; use a next hop of the same IP version")]
    OtherVersion { hop: IpAddr, to: IpNet },
    #[error(
        "{0} is on no interface's subnet; use an address there, or give an interface that subnet"
    )]
    OffLink(IpAddr),
    #[error("{0} is our own or a broadcast address; give the neighbor's address")]
    NotANeighbor(IpAddr),
    #[error(
        "{0} is link-local, and several interfaces have IPv6; name its interface or use a global address"
    )]
    AmbiguousScope(IpAddr),
    #[error("the link address is a multicast one; give the neighbor's own")]
    GroupLinkAddress,
    #[error("the rule names an interface that does not exist; name one that does")]
    NoSuchInterface,
    #[error("the rule mixes IPv4 and IPv6, so it can never match; write one rule for each")]
    MixedVersions,
    #[error(
        "{0} never uses this protocol, so the rule cannot match; use icmp with IPv4 and icmpv6 with IPv6"
    )]
    OtherIcmp(IpNet),
    #[error("only TCP and UDP have ports; give the rule one of those protocols")]
    PortsWithoutProtocol,
}

impl Problem {
    pub(super) fn at(self, item: Item) -> PlanError {
        PlanError { item, problem: self }
    }
}
