//! Changes under a running stack: ports that come, go and change state, and new plans.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use core::mem;
use core::net::IpAddr;

use pollwire_pmd::{LinkAddress, LinkKind, Queue, Status};

use super::Network;
use super::mail::Letter;
use super::ports::Attachment;
use crate::plan::{Hop, IPV6_MIN_MTU, Interface, Plan, PortId};
use crate::{Discard, PortCounters};

/// Why a plan does not suit the ports that it would run on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Misfit {
    #[error("interface {0:?} has no port; attach one before applying the plan")]
    NoPort(String),
    #[error(
        "{interface:?} carries IP packets of {mtu} bytes, and IPv6 needs 1280; remove its IPv6 \
         addresses or raise its MTU (on RoCE, raise the Ethernet MTU to 2144 or more)"
    )]
    TooNarrowForIpv6 { interface: String, mtu: u16 },
    #[error("interface {0:?} has a VLAN, which IPoIB lacks; use a partition (pkey=) instead")]
    VlanOnFabric(String),
    #[error("neighbor {address} is on a link with {len}-byte addresses; give it one of those")]
    WrongLinkAddress { address: IpAddr, len: usize },
    #[error("there are more than {0} static neighbors; leave some to be learned")]
    TooManyNeighbors(usize),
}

impl Network {
    pub(crate) fn attach(&mut self, id: PortId, queue: Option<Box<dyn Queue>>, status: Status) {
        self.detach(id);
        self.ports.insert(id, Attachment::new(queue, status, &self.limits, self.cores()));
        for &(hop, link) in
            self.plan.clone().statics().iter().filter(|it| it.0.interface.port == id)
        {
            self.pin_neighbor(hop, link);
        }
        self.link_changed(id);
    }

    pub(crate) fn detach(&mut self, id: PortId) {
        self.forget_neighbors(|hop| hop.interface.port == id);
        if let Some(port) = self.ports.remove(id) {
            self.tally.counters.unsent[Discard::LinkDown] += port.outgoing.len() as u64;
        }
        self.ways.clear();
    }

    /// Takes the driver's news.
    pub(super) fn maintain(&mut self, id: PortId) {
        let Some(Attachment { queue: Some(queue), status, .. }) = self.ports.get_mut(id) else {
            return;
        };
        queue.maintain(self.now);
        if mem::replace(status, queue.status()) != *status {
            self.link_changed(id);
        }
    }

    fn link_changed(&mut self, id: PortId) {
        self.ways.clear();
        self.share_status(id);
        if self.leads() {
            self.subscribe(id);
            self.announce(id);
        }
    }

    /// The first core tells the others, who may have no queue there; they tell it their addresses.
    pub(crate) fn share_status(&mut self, id: PortId) {
        let Some(port) = self.ports.get(id).filter(|port| port.queue.is_some()) else { return };
        let letter = Letter::Status(id, port.status);
        if self.leads() {
            self.mailbox.post_to_all(letter);
        } else {
            self.mailbox.post(0, letter);
        }
    }

    pub(super) fn sibling_status(&mut self, core: usize, id: PortId, status: Status) {
        let leads = self.leads();
        match self.ports.get_mut(id) {
            Some(port) if leads => {
                let address = status.up.then_some(status.address);
                if mem::replace(&mut port.siblings[core], address) != address {
                    self.restore_spread_soon(id);
                }
            }
            Some(port) if port.queue.is_none() && port.status != status => {
                port.status = status;
                self.ways.clear();
            }
            _ => {}
        }
    }

    pub(crate) fn check(&self, plan: &Plan) -> Result<(), Misfit> {
        let topology = plan.topology();
        if topology.neighbors.len() > self.limits.neighbors / 2 {
            return Err(Misfit::TooManyNeighbors(self.limits.neighbors / 2));
        }
        for interface in &topology.interfaces {
            let name = || interface.name.clone();
            let Status { address, mtu, .. } =
                self.ports.get(interface.id.port).ok_or_else(|| Misfit::NoPort(name()))?.status;
            if interface.has_ipv6() && mtu < IPV6_MIN_MTU {
                return Err(Misfit::TooNarrowForIpv6 { interface: name(), mtu });
            }
            if interface.id.vlan != 0 && address.kind() == LinkKind::Ipoib {
                return Err(Misfit::VlanOnFabric(name()));
            }
        }
        for &(Hop { interface, address }, link) in plan.statics() {
            if let Some(kind) = self.ports.get(interface.port).map(|it| it.status.address.kind())
                && kind != link.kind()
            {
                return Err(Misfit::WrongLinkAddress { address, len: kind.address_len() });
            }
        }
        Ok(())
    }

    /// Traffic waits meanwhile, so only what has changed is touched.
    pub(crate) fn apply(&mut self, plan: Arc<Plan>) -> Arc<Plan> {
        let old = mem::replace(&mut self.plan, plan.clone());
        let (before, after) = (&old.topology().interfaces, &plan.topology().interfaces);
        self.ways.clear();
        if old.statics() != plan.statics() {
            left_out(&old, &plan).for_each(|&(hop, _)| self.remove_neighbor(hop));
            left_out(&plan, &old).for_each(|&(hop, link)| self.pin_neighbor(hop, link));
        }
        if before == after {
            return old;
        }
        if before.iter().any(|interface| has_more_than_in(interface, &plan)) {
            self.forget_neighbors(|hop| {
                !plan.interface(hop.interface).is_some_and(|link| link.is_on_link(hop.address))
            });
        }
        if self.leads() {
            for id in self.ports.ids() {
                self.subscribe(id);
                // Addresses bring groups of their own, and sockets must still join without allocating.
                let joinable = self.groups.room();
                self.ports.get_mut(id).into_iter().for_each(|port| port.joined.reserve(joinable));
            }
            let gainers = after.iter().filter(|interface| has_more_than_in(interface, &old));
            gainers.for_each(|interface| self.announce(interface.id.port));
        }
        old
    }

    pub(crate) fn port_report(&self, id: PortId) -> Option<(Status, PortCounters)> {
        self.ports.get(id).map(Attachment::report)
    }

    #[cfg(feature = "std")]
    pub(crate) fn queues(&self) -> impl Iterator<Item = &dyn Queue> {
        self.ports.iter().filter_map(|port| port.queue.as_deref())
    }
}

/// The static neighbors of `plan` that `other` lacks, or has at another link address.
fn left_out<'a>(plan: &'a Plan, other: &'a Plan) -> impl Iterator<Item = &'a (Hop, LinkAddress)> {
    let mut others = other.statics().iter().peekable();
    plan.statics().iter().filter(move |ours| {
        while others.next_if(|theirs| theirs.0 != ours.0 && theirs.0 < ours.0).is_some() {}
        others.next_if_eq(ours).is_none()
    })
}

/// Whether `interface` has an address that it lacks in the `other` plan.
fn has_more_than_in(interface: &Interface, other: &Plan) -> bool {
    let theirs = other.interface(interface.id).map_or(&[][..], |it| &it.addresses);
    interface.addresses != theirs && !interface.addresses.iter().all(|ours| theirs.contains(ours))
}
