//! Packets made on this host.

use core::hash::BuildHasher;
use core::net::{IpAddr, Ipv4Addr};

use pollwire_hugepages::Buffer;
use pollwire_pmd::checksum::Sum;
use pollwire_pmd::ip::{Fragment, IPV4_HEADER, IPV6_HEADER, protocol};
use pollwire_pmd::{Checksum, Flags, LinkAddress, Packet};
use smoltcp::time::Duration;

use super::egress::ethertype_of;
use super::fragment::Oversize;
use super::header::Header;
use super::link::{Adjacency, Link};
use super::tally::Origin;
use super::way::{Next, Way};
use super::{Cast, Network};
use crate::Discard;
use crate::plan::InterfaceId;

pub(super) const HOP_LIMIT: u8 = 64;
const DONT_FRAGMENT: u8 = 0x40;
const LOOPBACK_MTU: u16 = 9000;
/// RFC 1191 §6.3, RFC 8201 §4.
const PATH_MTU_LIFETIME: Duration = Duration::from_secs(600);

/// What a sender needs to know of the way to an address.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Path {
    pub(crate) source: IpAddr,
    pub(crate) mtu: u16,
    pub(crate) cast: Cast,
}

/// What goes in an IP header. Both addresses are of one version.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope {
    pub(crate) source: IpAddr,
    pub(crate) destination: IpAddr,
    pub(crate) protocol: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SendError {
    NoRoute,
    TooLong,
    /// Try again after a poll.
    NoRoom,
}

impl Envelope {
    #[inline(always)]
    pub(crate) fn header_len(&self) -> usize {
        if self.destination.is_ipv4() { IPV4_HEADER } else { IPV6_HEADER }
    }

    /// The length of a UDP or ICMP packet.
    #[inline(always)]
    fn len_with(&self, payload: &[u8]) -> usize {
        self.header_len() + 8 + payload.len()
    }

    /// Writes the header for `payload_len` bytes. An IPv4 header is left without its checksum, and
    /// lets routers fragment.
    #[inline(always)]
    pub(super) fn write(&self, header: &mut [u8], payload_len: usize, hop_limit: u8, id: u16) {
        match (self.source, self.destination) {
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                let [high, low] = (payload_len as u16).to_be_bytes();
                header[..8].copy_from_slice(&[0x60, 0, 0, 0, high, low, self.protocol, hop_limit]);
                header[8..24].copy_from_slice(&source.octets());
                header[24..40].copy_from_slice(&destination.octets());
            }
            (source, destination) => {
                let octets = |address| match address {
                    IpAddr::V4(address) => address.octets(),
                    IpAddr::V6(_) => Ipv4Addr::UNSPECIFIED.octets(),
                };
                let [high, low] = ((IPV4_HEADER + payload_len) as u16).to_be_bytes();
                let [id_high, id_low] = id.to_be_bytes();
                header[..8].copy_from_slice(&[0x45, 0, high, low, id_high, id_low, 0, 0]);
                header[8..12].copy_from_slice(&[hop_limit, self.protocol, 0, 0]);
                header[12..16].copy_from_slice(&octets(source));
                header[16..20].copy_from_slice(&octets(destination));
            }
        }
    }
}

impl Network {
    /// The way to `to`, if there is one.
    pub(crate) fn path(&mut self, to: IpAddr) -> Option<Path> {
        let way = self.way(to, || None);
        let source = match (way, self.known_source(to)) {
            (_, Some(source)) => source,
            (Way::Nowhere(_), _) => return None,
            (Way::Local, _) => to,
            (Way::Out(link, _), _) => self.source_for(self.interface(link), to)?,
        };
        self.ways.set_source(to, source);
        let cast = match way {
            Way::Out(_, Next::Group(_)) => Cast::Multicast,
            Way::Out(_, Next::Broadcast) => Cast::Broadcast,
            _ => Cast::Unicast,
        };
        Some(Path { source, mtu: self.mtu_of(way, to), cast })
    }

    /// The source of the [`path`](Self::path) to `to`, if that has been asked for lately.
    #[inline(always)]
    pub(crate) fn known_source(&self, to: IpAddr) -> Option<IpAddr> {
        self.ways.get(to)?.1
    }

    /// The way to `to`, if it has been taken lately and leads to a neighbor.
    #[inline(always)]
    fn beaten_way(&self, to: IpAddr) -> Option<(Link, Adjacency)> {
        match *self.ways.get(to)?.0 {
            Way::Out(link, Next::Neighbor(neighbor)) => Some((link, neighbor)),
            _ => None,
        }
    }

    #[inline]
    fn mtu_of(&self, way: Way, to: IpAddr) -> u16 {
        match way {
            Way::Out(link, _) => {
                self.path_mtus.get(&to).map_or(link.mtu, |&(mtu, _)| mtu.min(link.mtu))
            }
            _ => LOOPBACK_MTU,
        }
    }

    /// Believes a too-big notice that the transport has matched to one of its sockets.
    pub(crate) fn lower_path_mtu(&mut self, to: IpAddr, mtu: u16) {
        let known = self.path_mtus.get(&to).map(|&(known, _)| known);
        if known.is_none() && self.path_mtus.len() >= self.limits.remotes {
            self.path_mtus.pop();
        }
        if known.is_none_or(|known| mtu < known) {
            self.path_mtus.insert(to, (mtu, self.now + PATH_MTU_LIFETIME));
        }
    }

    /// Whether a few packets to `to` would be queued rather than dropped.
    #[inline(always)]
    pub(crate) fn has_room(&mut self, to: IpAddr) -> bool {
        let room = match self.ways.get(to) {
            Some((way, _)) => self.room_on(way),
            None => {
                let way = self.way(to, || None);
                self.room_on(&way)
            }
        };
        self.pool.available() > 0 && room > self.limits.send_queue / 2
    }

    #[inline(always)]
    fn room_on(&self, way: &Way) -> usize {
        match way {
            Way::Local => self.loopback.capacity() - self.loopback.len(),
            Way::Out(link, _) => {
                self.ports.get(link.id.port).map_or(usize::MAX, |port| port.room())
            }
            Way::Nowhere(_) => usize::MAX,
        }
    }

    #[inline(always)]
    pub(crate) fn take_buffer(&mut self) -> Option<Buffer> {
        self.pool.take()
    }

    /// Sends a TCP or UDP packet that fits its path, and has room at its front for the IP header.
    /// Its checksums are left to the port.
    #[cfg_attr(feature = "std", inline(always))]
    pub(crate) fn send(&mut self, envelope: Envelope, mut packet: Buffer) {
        let (to, len) = (envelope.destination, packet.len() - envelope.header_len());
        envelope.write(&mut packet, len, HOP_LIMIT, self.next_id() as u16);
        // TCP discovers its path's MTU (RFC 1191).
        if envelope.protocol == protocol::TCP && to.is_ipv4() {
            packet[6] = DONT_FRAGMENT;
        }
        match self.beaten_way(to) {
            Some((link, neighbor)) => {
                let packet = Packet::new(packet, Flags::UNFILLED);
                self.enqueue(packet, ethertype_of(to), link.id, neighbor, Origin::Ours);
            }
            None => self.send_anywhere(Packet::new(packet, Flags::UNFILLED)),
        }
    }

    #[inline(never)]
    fn send_anywhere(&mut self, packet: Packet) {
        let Some(header) = Header::of(&packet) else { return };
        let way = self.way(header.destination, || header.flow(&packet));
        self.send_by(way, packet, ethertype_of(header.destination), Origin::Ours);
    }

    #[inline]
    pub(super) fn send_by(&mut self, way: Way, packet: Packet, kind: u16, origin: Origin) {
        match way {
            Way::Out(link, next) => self.emit(packet, kind, link, next, origin),
            Way::Local if self.room_on(&way) > 0 => self.loopback.push_back(packet),
            Way::Local => self.drop_packet(origin, Discard::QueueFull, &packet),
            Way::Nowhere(reason) => self.drop_packet(origin, reason, &packet),
        }
    }

    /// Sends a UDP `header` and its `payload` by a beaten way, if nothing stands in it.
    #[inline(always)]
    pub(crate) fn send_datagram_at_once(
        &mut self,
        envelope: Envelope,
        header: [u8; 8],
        payload: &[u8],
    ) -> Option<()> {
        let (link, neighbor) = self.beaten_way(envelope.destination)?;
        let fits = self.path_mtus.is_empty() && envelope.len_with(payload) <= link.mtu.into();
        (fits && self.ports.get(link.id.port)?.room() > 0).then_some(())?;
        let packet = self.compose(envelope, header, payload)?;
        self.enqueue(packet, ethertype_of(envelope.destination), link.id, neighbor, Origin::Ours);
        Some(())
    }

    /// Sends a UDP `header` and its `payload`, in fragments if need be.
    pub(crate) fn send_datagram(
        &mut self,
        envelope: Envelope,
        header: [u8; 8],
        payload: &[u8],
    ) -> Result<(), SendError> {
        let way = self.way(envelope.destination, || None);
        self.send_datagram_by(way, envelope, header, payload)
    }

    /// Sends a datagram straight to a link address on `interface`, or else to everyone there.
    pub(crate) fn send_datagram_on(
        &mut self,
        interface: InterfaceId,
        to: Option<LinkAddress>,
        envelope: Envelope,
        header: [u8; 8],
        payload: &[u8],
    ) -> Result<(), SendError> {
        let link = self.link(interface).ok_or(SendError::NoRoute)?;
        let port = self.ports.get_mut(interface.port).ok_or(SendError::NoRoute)?;
        let to = to.unwrap_or(port.status.broadcast);
        if to.kind() != port.status.address.kind() {
            return Err(SendError::NoRoute);
        }
        let adjacency = port.open(&to).ok_or(SendError::NoRoom)?;
        let way = Way::Out(link, Next::Neighbor(adjacency));
        let sent = self.send_datagram_by(way, envelope, header, payload);
        if let Some(port) = self.ports.get_mut(interface.port) {
            port.close(adjacency);
        }
        sent
    }

    /// Sends a UDP or ICMP datagram. UDP's checksum is filled in below; ICMP brings its own.
    pub(super) fn send_datagram_by(
        &mut self,
        way: Way,
        envelope: Envelope,
        header: [u8; 8],
        payload: &[u8],
    ) -> Result<(), SendError> {
        let to = envelope.destination;
        if matches!(way, Way::Nowhere(_)) || envelope.source.is_ipv4() != to.is_ipv4() {
            return Err(SendError::NoRoute);
        }
        let mtu = self.mtu_of(way, to);
        if envelope.len_with(payload) > mtu.into() {
            return self.send_oversize(way, mtu, envelope, header, payload);
        }
        let packet = self.compose(envelope, header, payload).filter(|_| self.room_on(&way) > 0);
        self.send_by(way, packet.ok_or(SendError::NoRoom)?, ethertype_of(to), Origin::Ours);
        Ok(())
    }

    /// Makes one packet of a datagram, unless the pool is empty.
    #[inline(always)]
    fn compose(&mut self, envelope: Envelope, header: [u8; 8], payload: &[u8]) -> Option<Packet> {
        let mut buffer = self.pool.take()?;
        let packet = buffer.append(envelope.len_with(payload));
        let (ip_header, datagram) = packet.split_at_mut(envelope.header_len());
        let hop_limit = hop_limit_to(envelope.destination);
        envelope.write(ip_header, datagram.len(), hop_limit, self.next_id() as u16);
        datagram[..header.len()].copy_from_slice(&header);
        datagram[header.len()..].copy_from_slice(payload);
        let mut flags = Flags::UNFILLED;
        if envelope.protocol != protocol::UDP {
            flags.transport = Checksum::Unchecked;
        }
        Some(Packet::new(buffer, flags))
    }

    #[inline(never)]
    fn send_oversize(
        &mut self,
        way: Way,
        mtu: u16,
        envelope: Envelope,
        mut header: [u8; 8],
        payload: &[u8],
    ) -> Result<(), SendError> {
        let Envelope { source, destination, protocol } = envelope;
        let len = header.len() + payload.len();
        if len > 0xffff - if destination.is_ipv4() { IPV4_HEADER } else { 0 } {
            return Err(SendError::TooLong);
        }
        if protocol == protocol::UDP {
            header[6..].fill(0);
            let pseudo_header = Sum::pseudo_header_for(source, destination, protocol, len);
            [header[6], header[7]] =
                (pseudo_header + Sum::of(&header) + Sum::of(payload)).udp_checksum();
        }
        let id = self.next_id();
        let ip_header = &mut [0; IPV6_HEADER][..envelope.header_len()];
        envelope.write(ip_header, len, hop_limit_to(destination), id as u16);
        // IPv6 has the bits for an id that cannot be guessed (RFC 7739).
        let place = Fragment { id: self.hasher.hash_one(id) as u32, offset: 0, more: false };
        let datagram = Oversize { header: ip_header, parts: [&header, payload], place };

        let count = datagram.count(mtu);
        if count > self.pool.capacity().min(self.limits.send_queue) {
            return Err(SendError::TooLong);
        }
        if count > self.pool.available().min(self.room_on(&way)) {
            return Err(SendError::NoRoom);
        }
        self.send_fragments(&datagram, mtu, way, Origin::Ours);
        Ok(())
    }

    /// The cores take turns at the ids, so that their fragments cannot be mixed up.
    #[inline(always)]
    fn next_id(&mut self) -> u32 {
        self.last_id = self.last_id.wrapping_add(self.id_stride);
        self.last_id
    }
}

/// Multicast stays on its link, as it does by default on any host (RFC 1112 §6.1).
#[inline(always)]
fn hop_limit_to(destination: IpAddr) -> u8 {
    if destination.is_multicast() { 1 } else { HOP_LIMIT }
}
