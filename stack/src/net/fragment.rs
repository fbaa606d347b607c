//! Cutting a datagram to fit a link (RFC 791 §3.2, RFC 8200 §4.5).

use pollwire_pmd::checksum;
use pollwire_pmd::ip::{Fragment, IPV4_HEADER, IPV6_HEADER, Outline, ethertype, protocol};
use pollwire_pmd::{Checksum, Flags, Packet};

use super::tally::Origin;
use super::way::Way;
use super::{Network, link::Link, options, way::Next};
use crate::Discard;

const FRAGMENT_HEADER: usize = 8;

/// A datagram, or a fragment of one, that is too long for its link.
pub(super) struct Oversize<'a> {
    /// An IPv4 header with its options, or the fixed IPv6 header.
    pub(super) header: &'a [u8],
    /// What follows the header, with its checksum filled in.
    pub(super) parts: [&'a [u8]; 2],
    /// Where all that lies in the whole datagram.
    pub(super) place: Fragment,
}

impl Oversize<'_> {
    fn is_v6(&self) -> bool {
        self.header[0] >> 4 == 6
    }

    fn len(&self) -> usize {
        self.parts[0].len() + self.parts[1].len()
    }

    /// The payload of every fragment but the last.
    fn step(&self, mtu: u16) -> usize {
        let headers = self.header.len() + if self.is_v6() { FRAGMENT_HEADER } else { 0 };
        (usize::from(mtu).saturating_sub(headers) & !7).max(8)
    }

    pub(super) fn count(&self, mtu: u16) -> usize {
        self.len().div_ceil(self.step(mtu))
    }

    /// Writes the fragment that carries the payload from `start` to `end`.
    fn write(&self, packet: &mut Packet, start: usize, end: usize) {
        let offset = self.place.offset + start as u16;
        let more = u16::from(end < self.len() || self.place.more);
        packet.extend_from_slice(self.header);
        if self.is_v6() {
            let [high, low] = (offset | more).to_be_bytes();
            packet.extend_from_slice(&[self.header[6], 0, high, low]);
            packet.extend_from_slice(&self.place.id.to_be_bytes());
        }
        let [first, second] = self.parts;
        let split = first.len();
        packet.extend_from_slice(&first[start.min(split)..end.min(split)]);
        packet.extend_from_slice(&second[start.saturating_sub(split)..end.saturating_sub(split)]);

        let len = packet.len() as u16;
        if self.is_v6() {
            packet[4..6].copy_from_slice(&(len - IPV6_HEADER as u16).to_be_bytes());
            packet[6] = protocol::FRAGMENT;
        } else {
            packet[2..4].copy_from_slice(&len.to_be_bytes());
            packet[6..8].copy_from_slice(&(more << 13 | offset >> 3).to_be_bytes());
            if start > 0 {
                options::keep_copied(&mut packet[IPV4_HEADER..self.header.len()]);
            }
            checksum::fill_ipv4_header(&mut packet[..self.header.len()]);
        }
    }
}

impl Network {
    /// Sends `datagram` in pieces of at most `mtu`. The first piece is counted as `origin` says.
    pub(super) fn send_fragments(
        &mut self,
        datagram: &Oversize<'_>,
        mtu: u16,
        way: Way,
        mut origin: Origin,
    ) {
        let kind = if datagram.is_v6() { ethertype::IPV6 } else { ethertype::IPV4 };
        let step = datagram.step(mtu);
        for start in (0..datagram.len()).step_by(step) {
            let Some(buffer) = self.pool.take() else {
                return self.drop_packet(origin, Discard::NoBuffer, datagram.header);
            };
            let mut packet = Packet::new(buffer, Flags::default());
            datagram.write(&mut packet, start, datagram.len().min(start + step));
            self.send_by(way, packet, kind, origin);
            origin = Origin::Ours;
        }
    }

    /// Forwards an IPv4 packet that is too long for the link `to`.
    #[cold]
    pub(super) fn forward_in_fragments(&mut self, mut packet: Packet, to: Link, next: Next) {
        // No device can sum a datagram once it is in pieces.
        if packet.flags.transport == Checksum::Unfilled {
            checksum::fill(&mut packet.buffer, &mut packet.flags);
        }
        let whole = Fragment { id: 0, offset: 0, more: false };
        let outline =
            Outline::parse(&packet).map(|outline| (outline, outline.fragment.unwrap_or(whole)));
        match outline.filter(|(outline, place)| usize::from(place.offset) + outline.len <= 0xffff) {
            Some((outline, place)) => {
                let (header, payload) = packet.split_at(outline.payload_at);
                let datagram = Oversize { header, parts: [payload, &[]], place };
                self.send_fragments(&datagram, to.mtu, Way::Out(to, next), Origin::Received);
            }
            None => self.drop_packet(Origin::Received, Discard::BadFragment, &packet),
        }
    }
}
