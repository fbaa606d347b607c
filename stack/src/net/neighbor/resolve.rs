//! Asking, answering and learning, which the first core does for all.

use core::net::IpAddr;

use pollwire_pmd::{Destination, Flags, LinkAddress, Packet};
use smoltcp::time::Instant;

use super::table::REACHABLE;
use super::wire::{Message, Purpose, Sighting};
use crate::Discard;
use crate::net::groups::{ALL_NODES_V6, solicited_node};
use crate::net::link::Link;
use crate::net::mail::Letter;
use crate::net::tally::Origin;
use crate::net::{Datagram, Network};
use crate::plan::{Hop, InterfaceId, is_host_address};

/// A known neighbor is asked this often at its own address before the whole link is.
const UNICAST_ATTEMPTS: u8 = 2;

/// Another station's claim to one of our addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// When it was heard.
    pub at: Instant,
    /// Where.
    pub interface: InterfaceId,
    /// Our address.
    pub address: IpAddr,
    /// The station, if it said who it is.
    pub link: Option<LinkAddress>,
}

impl Network {
    pub(crate) fn last_conflict(&self) -> Option<Conflict> {
        self.neighbors.conflict
    }

    #[inline(never)]
    pub(in crate::net) fn receive_arp(&mut self, packet: Packet, link: Link) {
        let kind = self.ports.get(link.id.port).map(|port| port.status.address.kind());
        let sighting =
            kind.and_then(|kind| Sighting::from_arp(&packet, kind, link.id, packet.peer));
        // With a small pool, the answer may need this buffer.
        drop(packet);
        match self.report_sighting(sighting) {
            Ok(()) => self.tally.counters.delivered += 1,
            Err(reason) => self.tally.count(Origin::Received, reason),
        }
    }

    pub(in crate::net) fn receive_discovery(
        &mut self,
        datagram: &Datagram<'_>,
        peer: Destination,
    ) -> Result<(), Discard> {
        let kind = self.ports.get(datagram.interface.port).map(|port| port.status.address.kind());
        self.report_sighting(kind.and_then(|kind| Sighting::from_discovery(datagram, kind, peer)))
    }

    fn report_sighting(&mut self, sighting: Option<Sighting>) -> Result<(), Discard> {
        let sighting = sighting.ok_or(Discard::Malformed)?;
        if self.leads() {
            return self.consider(sighting);
        }
        self.mailbox.post(0, Letter::Heard(sighting)).then_some(()).ok_or(Discard::CoreBusy)
    }

    /// Learns from a message, and answers it if it asks for us.
    pub(in crate::net) fn consider(&mut self, sighting: Sighting) -> Result<(), Discard> {
        let Sighting { interface: id, sender, link, asks_for, .. } = sighting;
        let interface = self.plan.interface(id).ok_or(Discard::NoInterface)?;
        if self.owns(interface, sender) {
            // One of our own queues may hear what another sent.
            let port = self.ports.get(id.port);
            let echo = port.is_some_and(|port| {
                link == Some(port.status.address) || port.siblings.contains(&link)
            });
            if echo {
                return Err(Discard::NotForUs);
            }
            self.neighbors.conflict =
                Some(Conflict { at: self.now, interface: id, address: sender, link });
            return Err(Discard::AddressConflict);
        }
        // Questions for others teach us nothing, so a peer's broadcasts cannot move us to another
        // of its queue pairs.
        if asks_for.is_some_and(|target| !self.owns(interface, target)) {
            return Err(Discard::NotForUs);
        }
        if !is_host_address(sender) && !sender.is_unspecified() || self.plan.is_forged(sender) {
            return Err(Discard::Martian);
        }
        let learned =
            interface.is_on_link(sender) && !sender.is_unspecified() && self.learn(&sighting);
        let Some(ours) = asks_for else { return learned.then_some(()).ok_or(Discard::NotForUs) };
        match sender {
            // A host that checks whether our address is free is told in public (RFC 4861 §7.2.4).
            IpAddr::V6(none) if none.is_unspecified() => {
                self.tell(id, Purpose::Announce, ours, ours, None)
            }
            _ => self.tell(id, Purpose::Answer(link), ours, sender, link),
        }
        Ok(())
    }

    /// Believes a neighbor that we know, that we want, or that asks for us.
    fn learn(&mut self, sighting: &Sighting) -> bool {
        let hop = Hop { interface: sighting.interface, address: sighting.sender };
        let known = self.neighbors.table.get(&hop).map(|neighbor| neighbor.address);
        let Some(address) = sighting.link.or(known) else { return false };
        if known.is_some_and(|known| known != address) && !sighting.overrides {
            return false;
        }
        if !self.neighbors.probes.answered(&hop) && known.is_none() && sighting.asks_for.is_none() {
            return false;
        }
        self.mailbox.post_to_all(Letter::Learned(hop, address));
        self.record_neighbor(hop, address);
        if let Some(queue) =
            self.ports.get_mut(hop.interface.port).and_then(|port| port.queue.as_mut())
        {
            queue.heard_from(&address, sighting.peer);
        }
        true
    }

    /// Finds `hop`, or sees that it is still there. Says whether there was room to ask.
    pub(in crate::net) fn want(&mut self, hop: Hop, urgent: bool) -> bool {
        if !self.leads() {
            return self.mailbox.post(0, Letter::Want { hop, urgent });
        }
        match self.neighbors.table.get(&hop) {
            // Another core's copy has missed the news.
            Some(known) if known.confirmed.is_none_or(|at| self.now < at + REACHABLE / 2) => {
                self.mailbox.post_to_all(Letter::Learned(hop, known.address));
                true
            }
            known => {
                let added = self.neighbors.probes.add(hop, urgent || known.is_some());
                self.probe(1);
                added
            }
        }
    }

    pub(super) fn probe(&mut self, budget: usize) {
        for _ in 0..budget {
            let Some((hop, attempts)) = self.neighbors.probes.next(self.now) else { return };
            let known = self.neighbors.table.get(&hop).filter(|_| attempts < UNICAST_ATTEMPTS);
            let link = known.map(|neighbor| neighbor.address);
            if let Some(ours) = self.source_on(hop) {
                self.tell(hop.interface, Purpose::Ask, ours, hop.address, link);
            }
        }
    }

    pub(super) fn source_on(&self, hop: Hop) -> Option<IpAddr> {
        self.source_for(self.plan.interface(hop.interface)?, hop.address)
    }

    /// Sends a message about `ours`, to `link` if that is given. It names the queue pair of the
    /// core that serves `theirs`.
    pub(super) fn tell(
        &mut self,
        on: InterfaceId,
        purpose: Purpose,
        ours: IpAddr,
        theirs: IpAddr,
        link: Option<LinkAddress>,
    ) {
        let Some(port) = self.ports.get(on.port).filter(|port| port.status.up) else { return };
        let home =
            if purpose == Purpose::Announce { None } else { port.siblings[self.home_core(theirs)] };
        let (our_link, broadcast) = (home.unwrap_or(port.status.address), port.status.broadcast);
        let (to, link) = match (theirs, purpose, link) {
            (_, _, Some(_)) | (_, Purpose::Answer(_), _) => (theirs, link),
            (IpAddr::V4(_), ..) => (theirs, Some(broadcast)),
            (IpAddr::V6(target), ..) => {
                let group =
                    if purpose == Purpose::Ask { solicited_node(target) } else { ALL_NODES_V6 };
                (group, Some(broadcast.for_group(group)))
            }
        };
        let Some(buffer) = self.pool.take() else {
            return self.tally.count(Origin::Ours, Discard::NoBuffer);
        };
        let mut packet = Packet::new(buffer, Flags::default());
        let message = Message { purpose, ours, our_link, theirs };
        let kind = message.write(&mut packet, to, self.plan.topology().forwarding);
        match link {
            Some(link) => self.emit_to(packet, kind, on, &link),
            // The asker left its link address out, expecting us to have it.
            None => {
                let way = self.way_via(Hop { interface: on, address: theirs });
                self.send_by(way, packet, kind, Origin::Ours);
            }
        }
        if link == Some(broadcast) || to == ALL_NODES_V6 {
            self.restore_spread_soon(on.port);
        }
    }
}
