//! Forwarding a burst's plain packets where they lie, once their destinations have shortcuts.
//!
//! This path never drops and never decides a doubtful case. A packet that is unusual in any way is
//! left untouched for [`ingress`](super::ingress) and [`forward`](super::forward), which alone
//! make shortcuts. So the two can differ only in speed.

use core::net::IpAddr;

use pollwire_pmd::checksum::Sum;
use pollwire_pmd::ip::{self, IPV4_HEADER, IPV6_HEADER, Outline, ethertype};
use pollwire_pmd::{Burst, Checksum, Flags, LinkAddress, MAX_BURST, Packet};

use super::egress::ethertype_of;
use super::forward::{count_hop, hop_limit_at, is_syn, stays_on_link};
use super::link::{self, Likeness, Link};
use super::tally::Origin;
use super::{Network, options};
use crate::Discard;
use crate::plan::{InterfaceId, PortId, is_host_address};

/// For each frame of a burst, the port that it has been made ready for.
pub(super) type Exits = [Option<PortId>; MAX_BURST];

/// A way from one interface to another, found open. Frames tend to come in runs that share one.
struct Lane {
    /// The link header that they arrive with.
    arrival: Likeness,
    v6: bool,
    to: Link,
    /// Our address on `to`.
    ours: LinkAddress,
}

impl Network {
    /// Routes what it can of `frames`, which arrived at `ours` on `port`.
    ///
    /// If all share a lane they are queued at once. Otherwise the caller goes through them in
    /// order, and gives those that have an exit to [`send_express`](Self::send_express).
    #[inline(never)]
    pub(super) fn route_express(
        &mut self,
        frames: &mut Burst,
        port: PortId,
        ours: &LinkAddress,
        exits: &mut Exits,
    ) {
        let (mut done, count) = (0, frames.len().min(MAX_BURST));
        while done < count {
            let Some(lane) = self.open_lane(&frames[done], port, ours, count) else {
                done += 1;
                continue;
            };
            let run = match lane.v6 {
                false => self.run::<IPV4_HEADER>(&mut frames[done..count], &lane),
                true => self.run::<IPV6_HEADER>(&mut frames[done..count], &lane),
            };
            if run == frames.len()
                && let Some(exit) = self.ports.get_mut(lane.to.id.port)
            {
                exit.append(frames);
                self.tally.counters.forwarded += run as u64;
                return;
            }
            exits[done..done + run].fill(Some(lane.to.id.port));
            done += run.max(1);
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

    /// Checks all that depends on `frame`'s two interfaces, and that the exit has room for `count`.
    #[inline(always)]
    fn open_lane(
        &self,
        frame: &Packet,
        port: PortId,
        ours: &LinkAddress,
        count: usize,
    ) -> Option<Lane> {
        let arrival = link::parse(frame, ours).ok().filter(|arrival| !arrival.multicast)?;
        let packet = frame.get(arrival.header_len..)?;
        let (_, destination) = match arrival.kind {
            ethertype::IPV4 => addresses::<IPV4_HEADER>(packet.first_chunk()?),
            ethertype::IPV6 => addresses::<IPV6_HEADER>(packet.first_chunk()?),
            _ => return None,
        };
        let interface = usize::from(self.ways.shortcuts().get(destination)?.interface);
        let from = self.link(InterfaceId { port, vlan: arrival.vlan })?;
        let to = self.link_at(interface)?;
        let exit = self.ports.get(to.id.port)?;
        let open = exit.status.up && exit.room() >= count && from.is_on_the_side_of(to);
        let (arrival, v6) = (Likeness::of(frame, arrival.header_len)?, destination.is_ipv6());
        open.then_some(Lane { arrival, v6, to, ours: exit.status.address })
    }

    /// Makes `frames` ready to leave, up to the first that is not plain or not for this `lane`.
    ///
    /// `HEADER` is the length of their IP header, and so says which version they are.
    #[inline(never)]
    fn run<const HEADER: usize>(&self, frames: &mut [Packet], lane: &Lane) -> usize {
        let (shortcuts, plan, at) = (self.ways.shortcuts(), &*self.plan, lane.arrival.header_len());
        let framing = usize::from(link::header_len(&lane.ours, lane.to.id.vlan));
        for (index, frame) in frames.iter_mut().enumerate() {
            let (flags, headroom) = (frame.flags, frame.headroom());
            if frame.len() < at + HEADER || !lane.arrival.matches(frame) {
                return index;
            }
            let packet = &mut frame[at..];
            let Some(header) = packet.first_chunk::<HEADER>() else { return index };
            let Some(outline) = plain_outline(header, packet.len().min(lane.to.mtu.into())) else {
                return index;
            };
            let (source, destination) = addresses(header);
            let Some(&shortcut) = shortcuts.get(destination) else { return index };
            if shortcut.interface != lane.to.index
                || header[hop_limit_at(&outline)] <= 1
                || !is_host_address(source)
                || stays_on_link(source)
                || plan.is_forged(source)
                || is_syn(packet, &outline)
                || (flags != Flags::default() && !may_keep(flags, header, &outline))
                || (!outline.v6
                    && flags.header == Checksum::Unchecked
                    && !Sum::of(header).is_valid())
            {
                return index;
            }
            count_hop(packet, &outline);
            frame.reset(headroom + at - framing, framing + outline.len);
            link::write_header(
                frame,
                &lane.ours,
                lane.to.id.vlan,
                shortcut.neighbor,
                ethertype_of(destination),
            );
        }
        frames.len()
    }
}

/// Outlines a packet of at most `longest` bytes that has no options or extension headers.
/// An IPv4 fragment is forwarded like any packet, and is not marked.
#[inline(always)]
fn plain_outline<const HEADER: usize>(header: &[u8; HEADER], longest: usize) -> Option<Outline> {
    let word = |at: usize| usize::from(u16::from_be_bytes([header[at], header[at + 1]]));
    let v6 = HEADER == IPV6_HEADER;
    let (plain, protocol, len) = match v6 {
        false => (header[0] == 0x45, header[9], word(2)),
        true => (
            header[0] >> 4 == 6 && !options::is_extension_header(header[6]),
            header[6],
            HEADER + word(4),
        ),
    };
    let outline = Outline { v6, protocol, payload_at: HEADER, len, fragment: None };
    (plain && (HEADER..=longest).contains(&len)).then_some(outline)
}

#[inline(always)]
fn addresses<const HEADER: usize>(header: &[u8; HEADER]) -> (IpAddr, IpAddr) {
    ip::addresses(header, HEADER == IPV6_HEADER)
}

/// Whether a driver's `flags` can travel on just as they are: with a whole TCP or UDP packet.
#[inline(always)]
fn may_keep<const HEADER: usize>(flags: Flags, header: &[u8; HEADER], outline: &Outline) -> bool {
    let is_fragment = !outline.v6 && u16::from_be_bytes([header[6], header[7]]) & 0x3fff != 0;
    !flags.multicast && !is_fragment && outline.transport_checksum_at().is_some()
}
