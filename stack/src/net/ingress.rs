//! From a port to the decision that every IP packet meets: is it ours, or to be passed on?

use core::mem;

use pollwire_pmd::checksum::Sum;
use pollwire_pmd::ip::{IPV4_HEADER, ethertype};
use pollwire_pmd::{Checksum, Flags, MAX_BURST, Packet};

use super::header::Header;
use super::link;
use super::local::Arrival;
use super::tally::Origin;
use super::way::{Next, Way};
use super::{Cast, Direction, Network, Upper};
use crate::Discard;
use crate::plan::{InterfaceId, PortId};

impl Network {
    /// Takes up to `budget` packets from the other cores, the loopback and the ports.
    #[inline]
    pub(crate) fn receive(&mut self, budget: usize, upper: &mut impl Upper) -> usize {
        let mut done = 0;
        // Half at most, so that talk among ourselves cannot shut the ports out.
        if self.cores() > 1 {
            done += self.receive_mail(budget.div_ceil(2), upper);
        }
        if !self.loopback.is_empty() {
            done += self.receive_loopback(budget.div_ceil(2) - done, upper);
        }
        for port in self.ports.ids_in_turn() {
            while let Some(queue) = self.ports.get_mut(port).and_then(|port| port.queue.as_mut()) {
                queue.receive(&mut self.arrivals, (budget - done).min(MAX_BURST));
                let count = self.arrivals.len();
                if count > 0 {
                    done += count;
                    self.receive_burst(port, upper);
                }
                // A busy gateway shares a turn's fixed costs among more than one burst. The ports
                // take turns at going first, so none is starved.
                if count < MAX_BURST || done == budget || !self.plan.forwards() {
                    break;
                }
            }
        }
        done
    }

    fn receive_loopback(&mut self, budget: usize, upper: &mut impl Upper) -> usize {
        let count = self.loopback.len().min(budget);
        for _ in 0..count {
            let Some(packet) = self.loopback.pop_front() else { break };
            self.tally.counters.received += 1;
            match Header::of(&packet) {
                Some(header) => {
                    self.deliver(packet, header, InterfaceId::default(), Cast::Unicast, upper)
                }
                None => self.tally.count(Origin::Received, Discard::Malformed),
            }
        }
        count
    }

    #[inline(always)]
    fn receive_burst(&mut self, port: PortId, upper: &mut impl Upper) {
        let Some(attachment) = self.ports.get_mut(port) else { return };
        let frames = &self.arrivals;
        if attachment.monitors.are_on() {
            attachment.monitors.show(Direction::In, &attachment.status, frames);
        }
        attachment.counters.rx_packets += frames.len() as u64;
        attachment.counters.rx_bytes += frames.iter().map(|frame| frame.len() as u64).sum::<u64>();
        self.tally.counters.received += frames.len() as u64;
        if frames.len() > 1 || self.plan.forwards() {
            self.receive_all(port, upper);
        } else if let Some(frame) = self.arrivals.pop() {
            self.receive_frame(frame, port, upper);
        }
    }

    #[inline(never)]
    fn receive_all(&mut self, port: PortId, upper: &mut impl Upper) {
        let Some(ours) = self.ports.get(port).map(|port| port.status.address) else { return };
        let (mut frames, mut exits) = (mem::take(&mut self.arrivals), [None; MAX_BURST]);
        if self.plan.forwards() {
            self.route_express(&mut frames, port, &ours, &mut exits);
        }
        for (index, frame) in frames.drain(..).enumerate() {
            match exits.get(index) {
                Some(&Some(exit)) => self.send_express(frame, exit),
                _ => self.receive_frame(frame, port, upper),
            }
        }
        self.arrivals = frames;
    }

    #[inline(never)]
    fn receive_frame(&mut self, mut frame: Packet, port: PortId, upper: &mut impl Upper) {
        let Some(ours) = self.ports.get(port).map(|port| &port.status.address) else { return };
        let arrival = link::strip(&mut frame, ours).and_then(|(vlan, kind)| {
            let id = InterfaceId { port, vlan };
            self.plan.index_of(id).map(|_| (id, kind)).ok_or(Discard::NoInterface)
        });
        match arrival {
            Ok((from, ethertype::IPV4)) => self.receive_ip::<4>(frame, from, upper),
            Ok((from, ethertype::IPV6)) if cfg!(feature = "ipv6") => {
                self.receive_ip::<6>(frame, from, upper)
            }
            Ok((from, ethertype::ARP)) if let Some(link) = self.link(from) => {
                self.receive_arp(frame, link)
            }
            Ok(_) => self.tally.count(Origin::Received, Discard::UnknownProtocol),
            Err(reason) => self.tally.count(Origin::Received, reason),
        }
    }

    /// Compiled once for each IP version, so that no test of the version is left on the way.
    #[inline(always)]
    fn receive_ip<const VERSION: u8>(
        &mut self,
        mut packet: Packet,
        from: InterfaceId,
        upper: &mut impl Upper,
    ) {
        let header = match check::<VERSION>(&packet.buffer, &mut packet.flags) {
            Ok(header) => header,
            Err(reason) => return self.drop_packet(Origin::Received, reason, &packet),
        };
        packet.truncate(header.outline.len);
        let is_whole = header.outline.fragment.is_none() && !header.outline.has_options();
        if let Some((Way::Local, _)) = self.ways.get(header.destination)
            && is_whole
            && self.plan.is_plausible(header.source)
        {
            let arrival = Arrival::of(&packet, from, Cast::Unicast);
            self.deliver_whole(&mut packet, header, arrival, upper);
        } else {
            self.sort(packet, from, upper);
        }
    }

    /// Decides on any checked packet. It reads the header again, so that the caller's can stay in
    /// registers.
    #[inline(never)]
    fn sort(&mut self, packet: Packet, from: InterfaceId, upper: &mut impl Upper) {
        let (Some(header), Some(from)) = (Header::of(&packet), self.link(from)) else { return };
        let way = self.way(header.destination, || header.flow(&packet));
        let plausible = self.plan.is_plausible(header.source);
        let cast = match way {
            Way::Out(_, Next::Group(_)) | Way::Nowhere(_) if header.destination.is_multicast() => {
                Cast::Multicast
            }
            Way::Out(_, Next::Broadcast) if header.is_limited_broadcast() => Cast::Broadcast,
            Way::Out(to, Next::Broadcast) if to.id == from.id => Cast::Broadcast,
            Way::Local => Cast::Unicast,
            way if plausible => return self.forward(packet, &header, from, way),
            _ => return self.drop_packet(Origin::Received, Discard::Martian, &packet),
        };
        // A host without an address yet sends from none, to find one.
        if plausible || (header.source.is_unspecified() && cast != Cast::Unicast) {
            self.deliver(packet, header, from.id, cast, upper);
        } else {
            self.drop_packet(Origin::Received, Discard::Martian, &packet);
        }
    }
}

/// Checks an IP header, and keeps only what the `flags` really vouch for.
#[inline(always)]
pub(super) fn check<const VERSION: u8>(
    packet: &[u8],
    flags: &mut Flags,
) -> Result<Header, Discard> {
    let header = Header::of_version::<VERSION>(packet).ok_or(Discard::Malformed)?;
    let outline = &header.outline;
    if (flags.header, flags.transport) != (Checksum::Unchecked, Checksum::Unchecked) {
        // What adapters report for fragments, options and other protocols is undocumented.
        let plain = outline.transport_checksum_at().is_some();
        let verifiable = plain && !outline.has_options();
        if flags.header == Checksum::Verified && !verifiable {
            flags.header = Checksum::Unchecked;
        }
        if !(if flags.transport == Checksum::Verified { verifiable } else { plain }) {
            flags.transport = Checksum::Unchecked;
        }
    }
    if VERSION == 4 && flags.header == Checksum::Unchecked {
        let mut sum = Sum::of(&packet[..IPV4_HEADER]);
        if outline.has_options() {
            sum = sum + Sum::of(&packet[IPV4_HEADER..outline.payload_at]);
        }
        if !sum.is_valid() {
            return Err(Discard::BadHeaderChecksum);
        }
    }
    Ok(header)
}
