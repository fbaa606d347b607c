//! From a packet whose way is known to its port.

use core::net::IpAddr;

use pollwire_pmd::ip::ethertype;
use pollwire_pmd::{LinkAddress, Packet};

use super::Network;
use super::link::{self, Adjacency, Link};
use super::tally::Origin;
use super::way::Next;
use crate::Discard;
use crate::plan::{Hop, InterfaceId};

#[inline(always)]
pub(super) fn ethertype_of(address: IpAddr) -> u16 {
    if address.is_ipv4() { ethertype::IPV4 } else { ethertype::IPV6 }
}

impl Network {
    /// Sends a packet of EtherType `kind` that fits `link`, and counts what becomes of it.
    pub(super) fn emit(
        &mut self,
        packet: Packet,
        kind: u16,
        Link { id: on, .. }: Link,
        next: Next,
        origin: Origin,
    ) {
        let Some(broadcast) = self.ports.get(on.port).map(|port| &port.status.broadcast) else {
            return self.drop_packet(origin, Discard::LinkDown, &packet);
        };
        match next {
            Next::Neighbor(adjacency) => self.enqueue(packet, kind, on, adjacency, origin),
            Next::Unresolved(address) => self.hold(packet, Hop { interface: on, address }, origin),
            Next::Group(group) => self.emit_to(packet, kind, on, &broadcast.for_group(group)),
            Next::Broadcast => self.emit_to(packet, kind, on, &{ *broadcast }),
        }
    }

    /// Sends a packet of ours straight to a link address.
    pub(super) fn emit_to(&mut self, packet: Packet, kind: u16, on: InterfaceId, to: &LinkAddress) {
        let Some(adjacency) = self.ports.get_mut(on.port).and_then(|port| port.open(to)) else {
            return self.drop_packet(Origin::Ours, Discard::QueueFull, &packet);
        };
        self.enqueue(packet, kind, on, adjacency, Origin::Ours);
        if let Some(port) = self.ports.get_mut(on.port) {
            port.close(adjacency);
            // A round of announcements must not need more buffers than a small pool has.
            if self.pool.available() == 0 {
                port.transmit();
            }
        }
    }

    #[cfg_attr(feature = "std", inline(always))]
    pub(super) fn enqueue(
        &mut self,
        mut packet: Packet,
        kind: u16,
        on: InterfaceId,
        to: Adjacency,
        origin: Origin,
    ) {
        let Some(port) = self.ports.get_mut(on.port).filter(|port| port.status.up) else {
            return self.drop_packet(origin, Discard::LinkDown, &packet);
        };
        if port.room() == 0 && port.transmit() == 0 {
            return self.drop_packet(origin, Discard::QueueFull, &packet);
        }
        link::frame(&mut packet, &port.status.address, on.vlan, to, kind);
        port.push(packet);
        self.tally.counters.forwarded += u64::from(origin == Origin::Received);
    }

    /// Offers every port its waiting frames, and says how many were taken.
    #[inline]
    pub(crate) fn flush(&mut self) -> usize {
        let mut taken = 0;
        for id in self.ports.ids() {
            match self.ports.get_mut(id).filter(|port| !port.outgoing.is_empty()) {
                Some(port) if port.queue.is_some() => taken += port.transmit(),
                Some(_) => taken += self.relay(id),
                None => {}
            }
        }
        taken
    }
}
