//! The way to a destination: its route, its link, and the neighbor there.

use core::hash::BuildHasher;
use core::net::{IpAddr, Ipv6Addr};

use pollwire_pmd::LinkAddress;
use pollwire_pmd::ip::Outline;

use super::Network;
use super::hashing::fold;
use super::header::{Flow, Header};
use super::link::{Adjacency, Link};
use super::shortcuts::Heading;
use crate::Discard;
use crate::plan::{Hop, Interface, InterfaceId, Leaf, Target, is_host_address, is_scoped};

#[derive(Clone, Copy, Debug)]
pub(super) enum Way {
    Local,
    Out(Link, Next),
    Nowhere(Discard),
}

/// Who takes a packet on the link that it leaves by.
#[derive(Clone, Copy, Debug)]
pub(super) enum Next {
    Neighbor(Adjacency),
    Unresolved(IpAddr),
    Group(IpAddr),
    Broadcast,
}

impl Network {
    #[inline]
    pub(super) fn way(&mut self, to: IpAddr, flow: impl FnOnce() -> Flow) -> Way {
        match self.ways.get(to) {
            Some((&way, _)) => way,
            None => self.find_way(to, flow()),
        }
    }

    #[inline(never)]
    fn find_way(&mut self, to: IpAddr, flow: Flow) -> Way {
        let way = if is_host_address(to) && !is_scoped(to) {
            match self.plan.route(to) {
                None => Way::Nowhere(Discard::NoRoute),
                Some(Target::Local) => Way::Local,
                Some(Target::Broadcast(id)) => self.way_out(id, Next::Broadcast),
                Some(Target::Connected(interface)) => self.way_via(Hop { interface, address: to }),
                Some(Target::Via(&[hop])) => self.way_via(hop),
                Some(Target::Via(hops)) => {
                    let (own, taken) = self.choose(hops, to, flow);
                    if own != taken && self.neighbors.is_silent(&own) {
                        self.want(own, false);
                    }
                    return self.way_via(taken);
                }
            }
        } else {
            self.way_without_route(to)
        };
        if !matches!(way, Way::Out(_, Next::Unresolved(_))) {
            self.ways.put(to, way);
        }
        way
    }

    /// The neighbor that an admitted packet is for, given its destination's `leaf`. The same heading has the
    /// same way.
    #[inline(always)]
    pub(super) fn heading(&self, packet: &[u8], &outline: &Outline, leaf: Leaf) -> Option<Heading> {
        let (source, to) = outline.addresses(packet);
        match leaf {
            Leaf::Connected(_) => Some(Heading::Host(to)),
            Leaf::Via { first, count: 1 } => Some(Heading::Router(first)),
            Leaf::Via { first, count } => {
                let flow = Header { outline, source, destination: to }.flow(packet);
                Some(Heading::Router(first + self.spread(count.into(), to, flow)))
            }
            _ => None,
        }
    }

    /// Which of `count` equal-cost paths a flow takes.
    #[inline(always)]
    fn spread(&self, count: u64, to: IpAddr, flow: Flow) -> u32 {
        let (source, ports) = flow.map_or((0, 0), |(source, ports)| (fold(source), ports));
        let hash = self.hasher.hash_one((fold(to), source, ports));
        // One round of the hash leaves patterns among neighboring addresses.
        (((self.hasher.hash_one(hash) >> 32) * count) >> 32) as u32
    }

    /// A flow's own next hop, and the one to take: the first from there on whose link is up, and
    /// that answers if any does.
    fn choose(&self, hops: &[Hop], to: IpAddr, flow: Flow) -> (Hop, Hop) {
        let (before, from) = hops.split_at(self.spread(hops.len() as u64, to, flow) as usize);
        let is_up =
            |hop: &&Hop| self.ports.get(hop.interface.port).is_some_and(|port| port.status.up);
        let mut up = from.iter().chain(before).filter(is_up);
        let answering = up.clone().find(|hop| !self.neighbors.is_silent(hop));
        (from[0], *answering.or_else(|| up.next()).unwrap_or(&from[0]))
    }

    /// Groups, broadcasts and link-local addresses. Without a scope to go by, they take the first
    /// interface that will do.
    fn way_without_route(&mut self, to: IpAddr) -> Way {
        let interfaces = &self.plan.topology().interfaces;
        let speaks = |link: &&Interface| match to {
            IpAddr::V4(_) => link.address_for(to).is_some(),
            IpAddr::V6(_) => link.has_ipv6(),
        };
        let Some(first) = interfaces.iter().find(speaks) else {
            return Way::Nowhere(Discard::NoRoute);
        };
        match to {
            _ if to.is_multicast() => self.way_out(first.id, Next::Group(to)),
            IpAddr::V4(address) if address.is_broadcast() => {
                self.way_out(first.id, Next::Broadcast)
            }
            _ if !is_scoped(to) => Way::Nowhere(Discard::Martian),
            _ if self.is_local(to) => Way::Local,
            _ => {
                let hop = |link: &Interface| Hop { interface: link.id, address: to };
                let known = interfaces.iter().map(hop).find(|hop| self.neighbors.knows(hop));
                self.way_via(known.unwrap_or(hop(first)))
            }
        }
    }

    pub(super) fn way_via(&mut self, hop: Hop) -> Way {
        let next = self.use_neighbor(hop).map_or(Next::Unresolved(hop.address), Next::Neighbor);
        self.way_out(hop.interface, next)
    }

    fn way_out(&self, interface: InterfaceId, next: Next) -> Way {
        self.link(interface).map_or(Way::Nowhere(Discard::LinkDown), |link| Way::Out(link, next))
    }

    #[inline]
    pub(super) fn link(&self, id: InterfaceId) -> Option<Link> {
        self.link_at(self.plan.index_of(id)?)
    }

    /// The link of the plan's interface number `index`.
    #[inline]
    pub(super) fn link_at(&self, index: usize) -> Option<Link> {
        let &Interface { id, mtu, .. } = self.plan.topology().interfaces.get(index)?;
        let (port, limit) = (self.ports.get(id.port)?, mtu.unwrap_or(u16::MAX));
        Some(Link {
            id,
            index: index as u16,
            mtu: limit.min(port.status.mtu),
            partition: port.partition(),
        })
    }

    #[inline]
    pub(super) fn interface(&self, link: Link) -> &Interface {
        &self.plan.topology().interfaces[usize::from(link.index)]
    }

    pub(crate) fn is_local(&self, address: IpAddr) -> bool {
        match is_scoped(address) {
            true => self.plan.topology().interfaces.iter().any(|link| self.owns(link, address)),
            false => self.plan.route(address) == Some(Target::Local),
        }
    }

    pub(super) fn owns(&self, interface: &Interface, address: IpAddr) -> bool {
        self.addresses_on(interface).any(|ours| ours == address)
    }

    /// The configured addresses, and the link-local one that IPv6 needs if none of them is.
    pub(super) fn addresses_on<'a>(
        &self,
        interface: &'a Interface,
    ) -> impl Iterator<Item = IpAddr> + Clone + use<'a> {
        let configured = interface.addresses.iter().map(ipnet::IpNet::addr);
        let derived = match configured.clone().any(is_scoped) {
            true => None,
            false => self.derive_link_local(interface).map(IpAddr::from),
        };
        configured.chain(derived)
    }

    /// Our address on `interface` for talking to `peer`, or failing that one from elsewhere.
    #[inline]
    pub(super) fn source_for(&self, interface: &Interface, peer: IpAddr) -> Option<IpAddr> {
        interface.address_for(peer).or_else(|| match is_scoped(peer) {
            true => self.derive_link_local(interface).map(IpAddr::from),
            false => {
                self.plan.topology().interfaces.iter().find_map(|other| other.address_for(peer))
            }
        })
    }

    fn derive_link_local(&self, interface: &Interface) -> Option<Ipv6Addr> {
        let global = interface.addresses.iter().find_map(|ours| match ours.addr() {
            IpAddr::V6(address) => Some(address.to_bits()),
            IpAddr::V4(_) => None,
        })?;
        let id = match self.ports.get(interface.id.port)?.status.address {
            // RFC 4291 appendix A.
            LinkAddress::Ethernet(mac) => {
                let [a, b, c, d, e, f] = mac.0;
                u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f])
            }
            // RFC 4391 §8 would take the port's GUID alone, but the kernel's interface on the same
            // port has that address, and so would every other queue pair there.
            LinkAddress::Ipoib(port) => {
                port.gid().to_bits() as u64 ^ (global >> 64 ^ global) as u64
            }
        };
        Some(Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(id)))
    }
}
