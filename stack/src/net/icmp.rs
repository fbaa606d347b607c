//! ICMP for both IP versions (RFC 792, RFC 4443): echo, and errors in and out.

use core::net::{IpAddr, SocketAddr};

use pollwire_pmd::Destination;
use pollwire_pmd::checksum::{self, Sum};
use pollwire_pmd::ip::{IPV4_HEADER, IPV6_HEADER, Outline, protocol};

use super::bucket::Bucket;
use super::header::Header;
use super::tally::Origin;
use super::way::Way;
use super::{Cast, Datagram, Envelope, Network, Notice, NoticeKind, SendError, Upper};
use crate::Discard;
use crate::plan::{Hop, IPV4_MIN_MTU, IPV6_MIN_MTU, is_host_address, is_scoped};

const HEADER: usize = 8;

mod v4 {
    pub(super) const ECHO_REPLY: u8 = 0;
    pub(super) const UNREACHABLE: u8 = 3;
    pub(super) const ECHO_REQUEST: u8 = 8;
    pub(super) const TIME_EXCEEDED: u8 = 11;
}

mod v6 {
    pub(super) const UNREACHABLE: u8 = 1;
    pub(super) const TOO_BIG: u8 = 2;
    pub(super) const TIME_EXCEEDED: u8 = 3;
    pub(super) const PARAMETER_PROBLEM: u8 = 4;
    pub(super) const ECHO_REQUEST: u8 = 128;
    pub(super) const ECHO_REPLY: u8 = 129;
    pub(super) const LISTENER_QUERY: u8 = 130;
    pub(super) const SOLICITATION: u8 = 135;
    pub(super) const ADVERTISEMENT: u8 = 136;
}

/// What an ICMP error says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Complaint {
    NoRoute,
    NoNeighbor,
    UnknownProtocol,
    PortClosed,
    HopLimit,
    TooBig(u16),
}

impl Complaint {
    /// The type, the code, and the word after the checksum.
    fn fields(self, v6: bool) -> (u8, u8, u32) {
        match (self, v6) {
            (Self::NoRoute, false) => (v4::UNREACHABLE, 0, 0),
            (Self::NoNeighbor, false) => (v4::UNREACHABLE, 1, 0),
            (Self::UnknownProtocol, false) => (v4::UNREACHABLE, 2, 0),
            (Self::PortClosed, false) => (v4::UNREACHABLE, 3, 0),
            (Self::TooBig(mtu), false) => (v4::UNREACHABLE, 4, mtu.into()),
            (Self::HopLimit, false) => (v4::TIME_EXCEEDED, 0, 0),
            (Self::NoRoute, true) => (v6::UNREACHABLE, 0, 0),
            (Self::NoNeighbor, true) => (v6::UNREACHABLE, 3, 0),
            (Self::UnknownProtocol, true) => (v6::PARAMETER_PROBLEM, 1, 6),
            (Self::PortClosed, true) => (v6::UNREACHABLE, 4, 0),
            (Self::TooBig(mtu), true) => (v6::TOO_BIG, 0, mtu.into()),
            (Self::HopLimit, true) => (v6::TIME_EXCEEDED, 0, 0),
        }
    }
}

/// How many errors a core may send. Too-big messages have their own share, since transfers stall
/// without them while a scan uses up the rest.
pub(super) struct Allowance {
    too_big: Bucket,
    others: Bucket,
}

impl Allowance {
    pub(super) const fn new() -> Self {
        Self { too_big: Bucket::new(10_000, 1000), others: Bucket::new(1000, 100) }
    }
}

/// The checksum of an ICMP, ICMPv6 or IGMP message whose checksum field is still zero.
pub(super) fn checksum_of(envelope: &Envelope, header: &[u8], body: &[u8]) -> [u8; 2] {
    let Envelope { source, destination, protocol } = *envelope;
    let pseudo_header = match protocol {
        protocol::ICMPV6 => {
            Sum::pseudo_header_for(source, destination, protocol, header.len() + body.len())
        }
        _ => Sum::default(),
    };
    (pseudo_header + Sum::of(header) + Sum::of(body)).checksum()
}

impl Network {
    #[inline(never)]
    pub(super) fn receive_icmp(
        &mut self,
        datagram: &Datagram<'_>,
        peer: Option<Destination>,
        upper: &mut impl Upper,
    ) -> Result<(), Discard> {
        let (&[kind, code, _, _, word @ ..], body) =
            datagram.payload().split_first_chunk::<HEADER>().ok_or(Discard::Malformed)?;
        let word = u32::from_be_bytes(word);
        let kind = match (datagram.source.is_ipv6(), kind, code) {
            (false, v4::ECHO_REQUEST, _) => return self.echo(datagram, v4::ECHO_REPLY, word, body),
            (true, v6::ECHO_REQUEST, _) => return self.echo(datagram, v6::ECHO_REPLY, word, body),
            // Neighbor discovery is never fragmented (RFC 6980).
            (true, v6::SOLICITATION | v6::ADVERTISEMENT, _) => {
                return self.receive_discovery(datagram, peer.ok_or(Discard::BadFragment)?);
            }
            (true, v6::LISTENER_QUERY, _) => return self.receive_group_query(),
            (false, v4::UNREACHABLE, 4) => NoticeKind::TooBig((word as u16).max(IPV4_MIN_MTU)),
            (true, v6::TOO_BIG, _) => {
                NoticeKind::TooBig(word.clamp(IPV6_MIN_MTU.into(), 0xffff) as u16)
            }
            (false, v4::UNREACHABLE, 2 | 3) | (true, v6::UNREACHABLE, 4) => {
                NoticeKind::PortUnreachable
            }
            (false, v4::UNREACHABLE | v4::TIME_EXCEEDED, _)
            | (true, v6::UNREACHABLE | v6::TIME_EXCEEDED, _) => NoticeKind::Unreachable,
            _ => return Err(Discard::UnknownProtocol),
        };
        let notice = read_quote(kind, body).ok_or(Discard::Malformed)?;
        if notice.local.ip() != datagram.destination {
            return Err(Discard::NotForUs);
        }
        self.share_notice(notice);
        upper.notify(self, notice);
        Ok(())
    }

    fn echo(
        &mut self,
        request: &Datagram<'_>,
        kind: u8,
        word: u32,
        body: &[u8],
    ) -> Result<(), Discard> {
        // Answering a whole link at once would make us an amplifier (RFC 1122 §3.2.2.6).
        if request.cast != Cast::Unicast {
            return Err(Discard::NotForUs);
        }
        let to = request.source;
        let way = match is_scoped(to) {
            true => self.way_via(Hop { interface: request.interface, address: to }),
            false => self.way(to, || None),
        };
        self.send_icmp(way, request.destination, to, (kind, 0, word), body);
        Ok(())
    }

    /// Tells the sender of a UDP datagram that nothing listens on its port.
    pub(crate) fn refuse(&mut self, datagram: &Datagram<'_>) {
        self.complain(Complaint::PortClosed, datagram.bytes);
    }

    /// Tells the sender of an IP `packet` what became of it, where RFC 1812 §4.3.2.7 and
    /// RFC 4443 §2.4 allow that.
    #[cold]
    pub(super) fn complain(&mut self, complaint: Complaint, packet: &[u8]) {
        let Some(header) = Header::of(packet).filter(|header| deserves_complaint(packet, header))
        else {
            return;
        };
        let Header { outline, source: sender, destination } = header;
        if self.plan.is_forged(destination) && !self.is_local(destination) {
            return;
        }
        let bucket = match complaint {
            Complaint::TooBig(_) => &mut self.icmp.too_big,
            _ => &mut self.icmp.others,
        };
        // Our own sockets always get to hear.
        if !bucket.take(self.now) && !self.is_local(sender) {
            return self.tally.count(Origin::Ours, Discard::RateLimited);
        }
        let source = match complaint {
            Complaint::PortClosed | Complaint::UnknownProtocol => Some(destination),
            _ => self.path(sender).map(|path| path.source),
        };
        let Some(source) = source else { return self.tally.count(Origin::Ours, Discard::NoRoute) };

        let room = match outline.v6 {
            true => usize::from(IPV6_MIN_MTU) - IPV6_HEADER - HEADER,
            false => usize::from(IPV4_MIN_MTU) - IPV4_HEADER - HEADER,
        };
        let quote = &mut [0; IPV6_MIN_MTU as usize][..packet.len().min(room)];
        quote.copy_from_slice(&packet[..quote.len()]);
        if !outline.v6 {
            checksum::fill_ipv4_header(&mut quote[..outline.payload_at]);
        }
        let way = self.way(sender, || None);
        self.send_icmp(way, source, sender, complaint.fields(outline.v6), quote);
    }

    fn send_icmp(
        &mut self,
        way: Way,
        source: IpAddr,
        destination: IpAddr,
        fields: (u8, u8, u32),
        body: &[u8],
    ) {
        let protocol = if source.is_ipv4() { protocol::ICMP } else { protocol::ICMPV6 };
        let envelope = Envelope { source, destination, protocol };
        let (kind, code, [a, b, c, d]) = (fields.0, fields.1, fields.2.to_be_bytes());
        let mut header = [kind, code, 0, 0, a, b, c, d];
        [header[2], header[3]] = checksum_of(&envelope, &header, body);
        if let Err(error) = self.send_datagram_by(way, envelope, header, body) {
            let reason = match error {
                SendError::NoRoute => Discard::NoRoute,
                SendError::TooLong => Discard::TooBig,
                SendError::NoRoom => Discard::QueueFull,
            };
            self.tally.count(Origin::Ours, reason);
        }
    }
}

/// No error answers an error, a later fragment, or a packet that is not between two hosts.
fn deserves_complaint(packet: &[u8], Header { outline, source, destination }: &Header) -> bool {
    let is_error = match (outline.protocol, packet.get(outline.payload_at)) {
        (protocol::ICMP, kind) => !matches!(kind, Some(&v4::ECHO_REQUEST | &v4::ECHO_REPLY | 13..)),
        (protocol::ICMPV6, kind) => !matches!(kind, Some(128..)),
        _ => false,
    };
    let is_first = outline.fragment.is_none_or(|fragment| fragment.offset == 0);
    is_first && !is_error && is_host_address(*source) && is_host_address(*destination)
}

/// Reads the start of our own packet, as an error quotes it.
fn read_quote(kind: NoticeKind, quote: &[u8]) -> Option<Notice> {
    let outline = Outline::parse_quoted(quote)?;
    let is_first = outline.fragment.is_none_or(|fragment| fragment.offset == 0);
    let &[a, b, c, d, sequence @ ..] = quote[outline.payload_at..].first_chunk::<8>()?;
    let (source, destination) = outline.addresses(quote);
    is_first.then(|| Notice {
        kind,
        protocol: outline.protocol,
        local: SocketAddr::new(source, u16::from_be_bytes([a, b])),
        remote: SocketAddr::new(destination, u16::from_be_bytes([c, d])),
        sequence: u32::from_be_bytes(sequence),
    })
}
