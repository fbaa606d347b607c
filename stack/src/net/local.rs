//! Packets for this host: reassembly, checksums, and the protocol that takes them.

use pollwire_pmd::checksum::Sum;
use pollwire_pmd::ip::{Outline, protocol};
use pollwire_pmd::{Checksum, Destination, Packet};

use super::header::Header;
use super::icmp::Complaint;
use super::tally::Origin;
use super::{Cast, Datagram, Network, Upper, options};
use crate::Discard;
use crate::plan::InterfaceId;

/// What is known of a packet beside its bytes.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    interface: InterfaceId,
    cast: Cast,
    checksum: Checksum,
    /// The driver's note of the sender. A reassembled datagram has none.
    peer: Option<Destination>,
}

impl Arrival {
    #[inline(always)]
    pub(super) fn of(packet: &Packet, interface: InterfaceId, cast: Cast) -> Self {
        Self { interface, cast, checksum: packet.flags.transport, peer: Some(packet.peer) }
    }
}

impl Network {
    #[inline(never)]
    pub(super) fn deliver(
        &mut self,
        mut packet: Packet,
        header: Header,
        interface: InterfaceId,
        cast: Cast,
        upper: &mut impl Upper,
    ) {
        let arrival = Arrival::of(&packet, interface, cast);
        if header.outline.has_options() && !options::may_deliver(&packet, header.outline) {
            self.drop_packet(Origin::Received, Discard::ForbiddenOption, &packet);
        } else if header.outline.fragment.is_some() {
            self.deliver_fragment(&packet, header, arrival, upper);
        } else {
            self.deliver_whole(&mut packet, header, arrival, upper);
        }
    }

    #[inline(never)]
    fn deliver_fragment(
        &mut self,
        packet: &[u8],
        header: Header,
        arrival: Arrival,
        upper: &mut impl Upper,
    ) {
        let Some(fragment) = header.outline.fragment else { return };
        match self.reassembly.add(packet, &header, fragment, self.now, &mut self.tally.counters) {
            Ok(None) => {}
            Ok(Some(mut whole)) => {
                let packet = whole.packet();
                let acceptable = |header: &Header| {
                    header.outline.fragment.is_none()
                        && options::may_deliver(packet, header.outline)
                };
                match Header::of(packet).filter(acceptable) {
                    Some(header) => {
                        let arrival =
                            Arrival { checksum: Checksum::Unchecked, peer: None, ..arrival };
                        self.deliver_whole(packet, header, arrival, upper);
                    }
                    None => self.drop_packet(Origin::Received, Discard::BadFragment, packet),
                }
                self.reassembly.give_back(whole);
            }
            Err(reason) => self.drop_packet(Origin::Received, reason, packet),
        }
    }

    #[inline(always)]
    pub(super) fn deliver_whole(
        &mut self,
        bytes: &mut [u8],
        Header { outline, source, destination }: Header,
        arrival: Arrival,
        upper: &mut impl Upper,
    ) {
        if arrival.checksum == Checksum::Unchecked && !is_intact(bytes, &outline) {
            return self.drop_packet(Origin::Received, Discard::BadChecksum, bytes);
        }
        let datagram = |bytes| Datagram {
            bytes,
            payload_at: outline.payload_at,
            protocol: outline.protocol,
            source,
            destination,
            cast: arrival.cast,
            handed_over: false,
            interface: arrival.interface,
        };
        self.tally.counters.delivered += 1;
        match (outline.protocol, arrival.cast) {
            (protocol::UDP, _) | (protocol::TCP, Cast::Unicast) => {
                upper.deliver(self, datagram(bytes))
            }
            _ => self.deliver_here(&datagram(bytes), arrival.peer, upper),
        }
    }

    /// Takes what is not for a socket.
    #[inline(never)]
    fn deliver_here(
        &mut self,
        datagram: &Datagram<'_>,
        peer: Option<Destination>,
        upper: &mut impl Upper,
    ) {
        let outcome = match (datagram.protocol, datagram.source.is_ipv6()) {
            // smoltcp would answer from the broadcast address (RFC 1122 §4.2.3.10).
            (protocol::TCP, _) => Err(Discard::Martian),
            (protocol::ICMP, false) | (protocol::ICMPV6, true) => {
                self.receive_icmp(datagram, peer, upper)
            }
            (protocol::IGMP, false) => self.receive_igmp(datagram),
            _ => {
                self.complain(Complaint::UnknownProtocol, datagram.bytes);
                Err(Discard::UnknownProtocol)
            }
        };
        if let Err(reason) = outcome {
            self.discard(reason, datagram.bytes);
        }
    }
}

/// Checks the checksum of every protocol that we speak.
#[inline(always)]
fn is_intact(packet: &[u8], outline: &Outline) -> bool {
    let payload = &packet[outline.payload_at..];
    match outline.protocol {
        // Zero says that there is no checksum, which only IPv4 allows (RFC 8200 §8.1).
        protocol::UDP if payload.get(6..8) == Some(&[0, 0]) => !outline.v6,
        protocol::TCP | protocol::UDP | protocol::ICMPV6 => {
            (Sum::pseudo_header(packet, outline) + Sum::of(payload)).is_valid()
        }
        protocol::ICMP | protocol::IGMP => Sum::of(payload).is_valid(),
        _ => true,
    }
}
