//! From a port to the decision that every IP packet meets: is it ours, or to be passed on?

use core::mem;
use core::net::IpAddr;

use pollwire_pmd::checksum::Sum;
use pollwire_pmd::ip::{IPV4_HEADER, Outline, ethertype};
use pollwire_pmd::{Checksum, Flags, MAX_BURST, Packet};

use super::link::{self, Link};
use super::tally::Origin;
use super::way::{Next, Way};
use super::{Cast, Direction, Network, Upper};
use crate::Discard;
use crate::plan::{InterfaceId, PortId};

/// A received IP packet's header, checked.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) outline: Outline,
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
}

impl Header {
    #[inline(always)]
    pub(super) fn of(packet: &[u8]) -> Option<Self> {
        let outline = Outline::parse(packet)?;
        let (source, destination) = outline.addresses(packet);
        Some(Self { outline, source, destination })
    }
}

impl Network {
    /// Takes up to `budget` packets from the other cores, the loopback and the ports.
    #[inline]
    pub(crate) fn receive(&mut self, budget: usize, upper: &mut impl Upper) -> usize {
        let mut done = 0;
        if self.mailbox.cores() > 1 || !self.loopback.is_empty() {
            // Half at most, so that talk among ourselves cannot shut the ports out.
            done += self.receive_mail(budget.div_ceil(2), upper);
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
            let Some(mut packet) = self.loopback.pop_front() else { break };
            self.tally.counters.received += 1;
            match Header::of(&packet) {
                Some(header) => {
                    self.deliver(&mut packet, &header, InterfaceId::default(), Cast::Unicast, upper)
                }
                None => self.tally.count(Origin::Received, Discard::Malformed),
            }
        }
        count
    }

    #[inline(never)]
    fn receive_burst(&mut self, port: PortId, upper: &mut impl Upper) {
        let mut frames = mem::take(&mut self.arrivals);
        let Some(attachment) = self.ports.get_mut(port) else { return };
        let ours = attachment.status.address;
        if attachment.monitors.are_on() {
            attachment.monitors.show(Direction::In, &attachment.status, &frames);
        }
        attachment.counters.rx_packets += frames.len() as u64;
        attachment.counters.rx_bytes += frames.iter().map(|frame| frame.len() as u64).sum::<u64>();
        self.tally.counters.received += frames.len() as u64;

        let mut exits = [None; MAX_BURST];
        if self.plan.forwards() {
            self.route_express(&mut frames, port, &ours, &mut exits);
        }
        let untagged = if frames.is_empty() { None } else { self.link(port.into()) };
        for (index, mut frame) in frames.drain(..).enumerate() {
            if let Some(&Some(exit)) = exits.get(index) {
                self.send_express(frame, exit);
                continue;
            }
            let arrival = link::strip(&mut frame, &ours).and_then(|(vlan, kind)| {
                let link = if vlan == 0 { untagged } else { self.link(InterfaceId { port, vlan }) };
                Ok((link.ok_or(Discard::NoInterface)?, kind))
            });
            match arrival {
                Ok((link, ethertype::IPV4)) => self.receive_ip::<4>(frame, link, upper),
                Ok((link, ethertype::IPV6)) if cfg!(feature = "ipv6") => {
                    self.receive_ip::<6>(frame, link, upper)
                }
                Ok((link, ethertype::ARP)) => self.receive_arp(frame, link),
                Ok(_) => self.tally.count(Origin::Received, Discard::UnknownProtocol),
                Err(reason) => self.tally.count(Origin::Received, reason),
            }
        }
        self.arrivals = frames;
    }

    /// Compiled once for each IP version, so that no test of the version is left on the way.
    #[inline(always)]
    fn receive_ip<const VERSION: u8>(
        &mut self,
        mut packet: Packet,
        from: Link,
        upper: &mut impl Upper,
    ) {
        let header = match check::<VERSION>(&packet.buffer, &mut packet.flags) {
            Ok(header) => header,
            Err(reason) => return self.drop_packet(Origin::Received, reason, &packet),
        };
        packet.truncate(header.outline.len);
        // A host without an address yet sends from none, to find one.
        let plausible = self.plan.is_plausible(header.source);
        let cast = match self.way(header.destination, || header.flow(&packet)) {
            Way::Out(_, Next::Group(_)) | Way::Nowhere(_) if header.destination.is_multicast() => {
                Cast::Multicast
            }
            Way::Out(_, Next::Broadcast) if header.is_limited_broadcast() => Cast::Broadcast,
            Way::Out(to, Next::Broadcast) if to.id == from.id => Cast::Broadcast,
            Way::Local => Cast::Unicast,
            way if plausible => return self.forward(packet, &header, from, way),
            _ => return self.drop_packet(Origin::Received, Discard::Martian, &packet),
        };
        if plausible || (header.source.is_unspecified() && cast != Cast::Unicast) {
            self.deliver(&mut packet, &header, from.id, cast, upper);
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
    if packet.first().is_none_or(|first| first >> 4 != VERSION) {
        return Err(Discard::Malformed);
    }
    let header = Header::of(packet).ok_or(Discard::Malformed)?;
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

impl Header {
    fn is_limited_broadcast(&self) -> bool {
        matches!(self.destination, IpAddr::V4(address) if address.is_broadcast())
    }
}
