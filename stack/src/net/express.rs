//! Forwarding a burst's packets where they lie, once their next hops have shortcuts.
//!
//! This path makes the same checks as the ordinary one, by calling them, but never drops. A packet
//! that fails one, or that needs more than a new link header, is left untouched for
//! [`ingress`](super::ingress) and [`forward`](super::forward), which alone make shortcuts.

use pollwire_pmd::ip::ethertype;
use pollwire_pmd::{Burst, LinkAddress, MAX_BURST, Packet};

use super::Network;
use super::ingress::check;
use super::link::{self, Arrival, Link};
use super::tally::Origin;
use super::way::{Next, Way};
use crate::Discard;
use crate::plan::{InterfaceId, LastRoute, PortId, is_host_address};

/// For each frame of a burst, the port that it has been made ready for.
pub(super) type Exits = [Option<PortId>; MAX_BURST];

/// What was found for the frame before. Frames tend to come in runs that share it.
struct Lane<'a> {
    route: LastRoute,
    route_back: LastRoute,
    from: Link,
    to: Link,
    /// Our address on `to`.
    ours: &'a LinkAddress,
    /// How often the port of `to` has changed.
    ports_taken: u8,
    /// The room that a port must have.
    frames: usize,
}

impl Network {
    /// Routes what it can of `frames`, which arrived at `ours` on `port`.
    ///
    /// If all leave by one port they are queued at once. Otherwise the caller goes through them in
    /// order, and gives those that have an exit to [`send_express`](Self::send_express).
    #[inline(never)]
    pub(super) fn route_express(
        &mut self,
        frames: &mut Burst,
        port: PortId,
        ours: &LinkAddress,
        exits: &mut Exits,
    ) {
        let id = InterfaceId { port: PortId(u8::MAX), vlan: u16::MAX };
        let unknown = Link { id, index: u16::MAX, mtu: 0, partition: 0 };
        let (route, route_back) = Default::default();
        let mut lane = Lane {
            route,
            route_back,
            from: unknown,
            to: unknown,
            ours,
            ports_taken: 0,
            frames: frames.len(),
        };
        let mut routed = 0;
        for (frame, exit) in frames.iter_mut().zip(exits) {
            let Ok(arrival) = link::parse(frame, ours) else { continue };
            let outcome = match arrival.kind {
                ethertype::IPV4 => self.route::<4>(frame, port, arrival, &mut lane),
                ethertype::IPV6 => self.route::<6>(frame, port, arrival, &mut lane),
                _ => None,
            };
            if outcome.is_some() {
                *exit = outcome;
                routed += 1;
            }
        }
        if let (1, exit) = (lane.ports_taken, lane.to.id.port)
            && routed == frames.len()
            && let Some(exit) = self.ports.get_mut(exit)
        {
            exit.append(frames);
            self.tally.counters.forwarded += routed as u64;
        }
    }

    /// Queues a frame that [`route_express`](Self::route_express) made ready.
    #[inline(always)]
    pub(super) fn send_express(&mut self, frame: Packet, exit: PortId) {
        match self.ports.get_mut(exit).filter(|port| port.room() > 0) {
            Some(port) => {
                port.push(frame);
                self.tally.counters.forwarded += 1;
            }
            // There was room, but earlier frames of the burst became many fragments.
            None => self.tally.count(Origin::Received, Discard::QueueFull),
        }
    }

    /// Makes `frame` ready to leave and gives its port, or leaves it as it is.
    #[inline(always)]
    fn route<'a, const VERSION: u8>(
        &'a self,
        frame: &mut Packet,
        port: PortId,
        Arrival { header_len, vlan, kind, multicast }: Arrival,
        lane: &mut Lane<'a>,
    ) -> Option<PortId> {
        if vlan != lane.from.id.vlan {
            lane.from = self.link(InterfaceId { port, vlan })?;
        }
        let (mut flags, headroom) = (frame.flags, frame.headroom());
        let packet = frame.get_mut(header_len..)?;
        let header = check::<VERSION>(packet, &mut flags).ok()?;
        let packet = &mut packet[..header.outline.len];
        let shortcut =
            *self.ways.shortcuts.get(self.heading(packet, &header, &mut lane.route)?)?;
        if shortcut.interface != lane.to.index {
            self.turn_to(shortcut.interface, lane)?;
        }
        let (from, to) = (lane.from, lane.to);
        if packet.len() > to.mtu.into() || !is_host_address(header.source) {
            return None;
        }
        let way = Way::Out(to, Next::Neighbor(shortcut.neighbor));
        self.admit(packet, &header, multicast, from, way, &mut lane.route_back).ok()?;
        self.mark_as_forwarded(packet, &header.outline, flags, from, to);

        let framing = usize::from(link::header_len(lane.ours, to.id.vlan));
        frame.flags = flags;
        frame.reset(headroom + header_len - framing, framing + header.outline.len);
        link::write_header(frame, lane.ours, to.id.vlan, shortcut.neighbor, kind);
        Some(to.id.port)
    }

    /// Points `lane` at another `interface`, if that is up and has room.
    #[inline(always)]
    fn turn_to<'a>(&'a self, interface: u16, lane: &mut Lane<'a>) -> Option<()> {
        let to = self.link_at(interface.into())?;
        if to.id.port != lane.to.id.port {
            let port = self.ports.get(to.id.port)?;
            (port.status.up && port.room() >= lane.frames).then_some(())?;
            lane.ours = &port.status.address;
            lane.ports_taken += 1;
        }
        lane.to = to;
        Some(())
    }
}
