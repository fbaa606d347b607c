//! UDP sockets.
//!
//! These use smoltcp's wire format and packet ring, but not its socket, whose interface would parse
//! each packet a second time and queue each one on its way out.

use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use pollwire_pmd::LinkAddress;
use pollwire_pmd::ip::protocol;
use smoltcp::storage::{PacketBuffer, PacketMetadata};
use smoltcp::wire::{UDP_HEADER_LEN, UdpPacket};

use super::memory::Arena;
use super::ports::Ports;
use super::slots::{Kind, Slots, Worklist};
use super::{Endpoint, Key, Shared, SocketError, SocketLimits};
use crate::Discard;
use crate::net::{Cast, Datagram, Envelope, Network, Notice, NoticeKind, SendError};
use crate::plan::InterfaceId;

/// The most that UDP carries over IPv4. IPv6 is held to the same.
const LONGEST: usize = 65_507;
/// A socket holds one datagram for each this many bytes of its buffer.
const BYTES_PER_DATAGRAM: usize = 128;
/// As on Linux.
const GROUPS_PER_SOCKET: usize = 20;

/// Where a datagram came from, and where it was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// The sender.
    pub from: SocketAddr,
    /// One of our addresses, a broadcast address, or a group.
    pub to: IpAddr,
    /// Whether it was sent to us alone.
    pub unicast: bool,
    /// The interface that it came in by.
    pub interface: InterfaceId,
}

/// A way out that no route chooses, for reaching a host that has no address yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Departure {
    /// The interface to leave by.
    pub interface: InterfaceId,
    /// The address to send from.
    pub from: IpAddr,
    /// The link address to send to, or `None` for the link's broadcast address.
    pub link: Option<LinkAddress>,
}

struct Socket {
    endpoint: Endpoint,
    received: PacketBuffer<'static, Arrival>,
    groups: Vec<IpAddr>,
}

impl Socket {
    fn new(buffer: usize, arena: &mut Arena) -> Option<Self> {
        let (payloads, _) = arena.lend(buffer)?;
        let arrivals = vec![PacketMetadata::EMPTY; buffer / BYTES_PER_DATAGRAM];
        Some(Self {
            endpoint: Endpoint::default(),
            received: PacketBuffer::new(arrivals, payloads),
            groups: Vec::with_capacity(GROUPS_PER_SOCKET),
        })
    }
}

/// One core's UDP sockets.
pub(crate) struct Udp {
    sockets: Slots<Socket>,
    ports: Ports,
    ready: Worklist,
    buffer: usize,
    /// Where a closure writes a datagram that cannot go straight into one packet.
    draft: Vec<u8>,
}

impl Udp {
    pub(super) fn new(
        limits: &SocketLimits,
        shared: &Shared,
        core: usize,
        arena: &mut Arena,
    ) -> Self {
        let (count, buffer) = (limits.udp_sockets, limits.datagram_buffer);
        let mut sockets = Slots::new(Kind::Udp, count);
        if !arena.is_lazy() {
            sockets.fill(|| Socket::new(buffer, arena));
        }
        let ports = Ports::new(count, &shared.udp, core, shared.secret.derive("udp ports"));
        let draft = vec![0; if count > 0 { buffer.min(LONGEST) } else { 0 }];
        Self { sockets, ports, ready: Worklist::new(count), buffer, draft }
    }

    pub(crate) fn bind(
        &mut self,
        net: &Network,
        arena: &mut Arena,
        wanted: Endpoint,
    ) -> Result<Key, SocketError> {
        let endpoint = self.ports.reserve(net, wanted)?;
        let index = self.sockets.take(|| Socket::new(self.buffer, arena))?;
        self.sockets[index].endpoint = endpoint;
        self.ports.bind(endpoint, index);
        Ok(self.sockets.issue(index))
    }

    pub(crate) fn close(&mut self, net: &mut Network, key: Key) -> Result<(), SocketError> {
        let socket = self.sockets.revoke(key)?;
        self.ports.unbind(socket.endpoint);
        socket.groups.drain(..).for_each(|group| net.leave(group));
        while socket.received.dequeue().is_ok() {}
        self.sockets.release(key.index);
        Ok(())
    }

    pub(crate) fn port(&self, key: Key) -> Result<u16, SocketError> {
        Ok(self.sockets.get(key)?.endpoint.port)
    }

    pub(crate) fn join(
        &mut self,
        net: &mut Network,
        key: Key,
        group: IpAddr,
    ) -> Result<(), SocketError> {
        let groups = &mut self.sockets.get_mut(key)?.groups;
        if !group.is_multicast() {
            return Err(SocketError::InvalidAddress);
        }
        if !groups.contains(&group) {
            if groups.len() == GROUPS_PER_SOCKET || net.join(group).is_err() {
                return Err(SocketError::TooManyGroups);
            }
            groups.push(group);
        }
        Ok(())
    }

    pub(crate) fn leave(
        &mut self,
        net: &mut Network,
        key: Key,
        group: IpAddr,
    ) -> Result<(), SocketError> {
        let groups = &mut self.sockets.get_mut(key)?.groups;
        groups.extract_if(.., |joined| *joined == group).for_each(|group| net.leave(group));
        Ok(())
    }

    /// Sends `payload` from `source`, or else from the socket's address or the route's.
    #[inline]
    pub(crate) fn send(
        &self,
        net: &mut Network,
        key: Key,
        payload: &[u8],
        source: Option<IpAddr>,
        to: SocketAddr,
    ) -> Result<(), SocketError> {
        let (envelope, header) = self.address(net, key, payload.len(), source, to)?;
        net.send_datagram(envelope, &header, payload).map_err(refusal)
    }

    pub(crate) fn send_by(
        &self,
        net: &mut Network,
        key: Key,
        payload: &[u8],
        to: SocketAddr,
        Departure { interface, from, link }: Departure,
    ) -> Result<(), SocketError> {
        if !net.is_local(from) {
            return Err(SocketError::AddressNotLocal);
        }
        let (envelope, header) = self.address(net, key, payload.len(), Some(from), to)?;
        net.send_datagram_on(interface, link, envelope, &header, payload).map_err(refusal)
    }

    /// Sends the `len` bytes that `fill` writes, in the packet itself if one packet holds them.
    #[inline]
    pub(crate) fn send_with(
        &mut self,
        net: &mut Network,
        key: Key,
        len: usize,
        to: SocketAddr,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), SocketError> {
        let (envelope, header) = self.address(net, key, len, None, to)?;
        let path = net.path(to.ip()).ok_or(SocketError::NoRoute)?;
        if !net.has_room(to.ip()) {
            return Err(SocketError::WouldBlock);
        }
        if path.cast != Cast::Unicast
            || envelope.header_len() + header.len() + len > path.mtu.into()
        {
            fill(self.draft.get_mut(..len).ok_or(SocketError::TooLong)?);
            return self.send(net, key, &self.draft[..len], None, to);
        }
        let mut packet = net.take_buffer().ok_or(SocketError::WouldBlock)?;
        packet.append(envelope.header_len());
        packet.extend_from_slice(&header);
        fill(packet.append(len));
        net.send(envelope, packet);
        Ok(())
    }

    #[inline]
    fn address(
        &self,
        net: &mut Network,
        key: Key,
        len: usize,
        source: Option<IpAddr>,
        to: SocketAddr,
    ) -> Result<(Envelope, [u8; UDP_HEADER_LEN]), SocketError> {
        let endpoint = self.sockets.get(key)?.endpoint;
        let bound = endpoint.address.filter(|it| !it.is_unspecified() && !it.is_multicast());
        if to.port() == 0 || to.ip().is_unspecified() {
            return Err(SocketError::InvalidAddress);
        }
        if len > LONGEST {
            return Err(SocketError::TooLong);
        }
        let source = match source.or(bound) {
            Some(source) if source.is_ipv4() == to.is_ipv4() => source,
            Some(_) => return Err(SocketError::NoRoute),
            None => net.path(to.ip()).ok_or(SocketError::NoRoute)?.source,
        };
        let mut header = UdpPacket::new_unchecked([0; UDP_HEADER_LEN]);
        header.set_src_port(endpoint.port);
        header.set_dst_port(to.port());
        header.set_len((UDP_HEADER_LEN + len) as u16);
        let envelope = Envelope { source, destination: to.ip(), protocol: protocol::UDP };
        Ok((envelope, header.into_inner()))
    }

    /// Shows `read` the oldest datagram, which is consumed unless `read` fails.
    #[inline]
    pub(crate) fn receive<R>(
        &mut self,
        key: Key,
        read: impl FnOnce(&[u8], &Arrival) -> Result<R, SocketError>,
    ) -> Result<R, SocketError> {
        let received = &mut self.sockets.get_mut(key)?.received;
        let outcome = received.dequeue_with(|arrival, payload| read(payload, arrival));
        outcome.unwrap_or(Err(SocketError::WouldBlock))
    }

    #[inline]
    pub(super) fn deliver(
        &mut self,
        net: &mut Network,
        datagram: &Datagram<'_>,
    ) -> Result<(), Discard> {
        let packet = UdpPacket::new_checked(datagram.payload());
        let packet = packet.map_err(|_| Discard::Malformed)?;
        let (to, port, unicast) =
            (datagram.destination, packet.dst_port(), datagram.cast == Cast::Unicast);
        let index = self.ports.find(to, port).filter(|&index| {
            datagram.cast != Cast::Multicast || self.sockets[index].groups.contains(&to)
        });
        let is_shared = (!unicast || index.is_none()) && self.share(net, datagram, port);
        let Some(index) = index else {
            if is_shared {
                return Ok(());
            }
            net.refuse(datagram);
            return Err(Discard::PortClosed);
        };
        let from = (datagram.source, packet.src_port()).into();
        let arrival = Arrival { from, to, unicast, interface: datagram.interface };
        let room = self.sockets[index].received.enqueue(packet.payload().len(), arrival);
        room.map_err(|_| Discard::SocketFull)?.copy_from_slice(packet.payload());
        self.ready.push(index);
        Ok(())
    }

    /// Hands a datagram to other cores that have bound its port: to one if it is unicast, and else
    /// to all. Returns whether there were any.
    fn share(&self, net: &mut Network, datagram: &Datagram<'_>, port: u16) -> bool {
        match datagram.cast {
            _ if datagram.handed_over => false,
            Cast::Unicast => {
                let stand_in = self.ports.stand_in(port, datagram.source);
                stand_in.inspect(|&core| net.hand_off(core, datagram)).is_some()
            }
            _ => self.ports.elsewhere(port).filter(|&core| net.copy_to(core, datagram)).count() > 0,
        }
    }

    /// Learns the path's MTU from an ICMP error that quotes one of our sockets.
    pub(super) fn notify(&self, net: &mut Network, notice: &Notice) {
        if let NoticeKind::TooBig(mtu) = notice.kind
            && self.ports.find(notice.local.ip(), notice.local.port()).is_some()
        {
            net.lower_path_mtu(notice.remote.ip(), mtu);
        }
    }

    #[inline]
    pub(super) fn has_events(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next socket that has had a datagram come in.
    #[inline]
    pub(crate) fn next_ready(&mut self) -> Option<Key> {
        core::iter::from_fn(|| self.ready.pop()).find_map(|index| self.sockets.key(index))
    }
}

#[inline]
fn refusal(error: SendError) -> SocketError {
    match error {
        SendError::NoRoute => SocketError::NoRoute,
        SendError::TooLong => SocketError::TooLong,
        SendError::NoRoom => SocketError::WouldBlock,
    }
}
