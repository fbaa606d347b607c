//! A network as its operator describes it.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use pollwire_pmd::LinkAddress;

use super::{InterfaceId, Rule, is_scoped};

/// A link, and our addresses on it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    /// What people call it.
    pub name: String,
    /// Its port and VLAN.
    pub id: InterfaceId,
    /// Our addresses, each with its subnet's prefix length.
    pub addresses: Vec<IpNet>,
    /// A limit below the port's own MTU.
    pub mtu: Option<u16>,
}

impl Interface {
    /// Our address for talking to `peer`: one in its subnet, or else any of its version and scope.
    #[inline]
    pub fn address_for(&self, peer: IpAddr) -> Option<IpAddr> {
        let alike = |ours: &&IpNet| {
            ours.addr().is_ipv4() == peer.is_ipv4() && is_scoped(ours.addr()) == is_scoped(peer)
        };
        let on_link = self.addresses.iter().find(|ours| ours.contains(&peer));
        on_link.or_else(|| self.addresses.iter().find(alike)).map(IpNet::addr)
    }

    /// Whether `address` can be a neighbor here.
    pub fn is_on_link(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|ours| ours.contains(&address))
            || (is_scoped(address) && self.has_ipv6())
    }

    /// Whether it speaks IPv6.
    pub fn has_ipv6(&self) -> bool {
        self.addresses.iter().any(|ours| ours.addr().is_ipv6())
    }
}

/// A router on one of our links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NextHop {
    /// Its address.
    pub address: IpAddr,
    /// Its link. Needed only for a link-local address when several interfaces have IPv6.
    pub interface: Option<InterfaceId>,
}

impl From<IpAddr> for NextHop {
    fn from(address: IpAddr) -> Self {
        Self { address, interface: None }
    }
}

/// The way to a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The prefix.
    pub to: IpNet,
    /// Equal-cost next hops. A flow keeps to one. With none, the prefix has no route, even where a
    /// shorter one covers it.
    pub via: Vec<NextHop>,
}

/// A neighbor that is never asked for and never forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StaticNeighbor {
    /// Its IP address, on one of our subnets.
    pub address: IpAddr,
    /// Its link address.
    pub link: LinkAddress,
}

/// What a [`Plan`](super::Plan) is made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    /// The links.
    pub interfaces: Vec<Interface>,
    /// The ways beyond them.
    pub routes: Vec<Route>,
    /// Neighbors known in advance.
    pub neighbors: Vec<StaticNeighbor>,
    /// What may be forwarded. The first rule that matches decides.
    pub rules: Vec<Rule>,
    /// Whether to pass on packets for other hosts. Off by default.
    pub forwarding: bool,
    /// Whether to lower the MSS of forwarded SYNs to fit both links. On by default.
    pub clamp_mss: bool,
    /// Whether to drop, and not forward, packets whose source shows them to be forged: it is on
    /// another interface's subnet, or a rule that names no interface would allow them for it while
    /// the route back leads elsewhere. On by default.
    pub check_sources: bool,
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            interfaces: Vec::new(),
            routes: Vec::new(),
            neighbors: Vec::new(),
            rules: Vec::new(),
            forwarding: false,
            clamp_mss: true,
            check_sources: true,
        }
    }
}

impl Topology {
    /// A host with `addresses` on port 0, and default routes through `via`.
    pub fn endpoint(name: &str, addresses: &[IpNet], via: &[IpAddr]) -> Self {
        let default_route = |everywhere: IpAddr| {
            let alike = via.iter().filter(|router| router.is_ipv4() == everywhere.is_ipv4());
            let via: Vec<_> = alike.copied().map(NextHop::from).collect();
            (!via.is_empty()).then(|| Route { to: IpNet::new_assert(everywhere, 0), via })
        };
        let interface =
            Interface { name: name.into(), addresses: addresses.into(), ..Interface::default() };
        let versions = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        Self {
            interfaces: vec![interface],
            routes: versions.into_iter().filter_map(default_route).collect(),
            ..Self::default()
        }
    }
}
