//! UDP sockets.
//!
//! These use smoltcp's wire format but not its socket, whose interface would parse each packet a
//! second time and queue each one on its way out.

use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr, SocketAddrV4, SocketAddrV6};

use pollwire_pmd::LinkAddress;
use pollwire_pmd::ip::protocol;

use smoltcp::wire::{UDP_HEADER_LEN, UdpPacket};

use super::inbox::{Arrival, Inbox};
use super::memory::Arena;
use super::ports::Ports;
use super::slots::{Kind, Slots, Worklist};
use super::{Endpoint, Key, Shared, SocketError};
use crate::Discard;
use crate::net::{Cast, Datagram, Envelope, Network, Notice, NoticeKind, SendError};
use crate::plan::InterfaceId;
use crate::socket_limits::SocketLimits;

/// The most that UDP carries over IPv4. IPv6 is held to the same.
const LONGEST: usize = 65_507;
/// As on Linux.
const GROUPS_PER_SOCKET: usize = 20;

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
    inbox: Inbox,
    groups: Vec<IpAddr>,
}

impl Socket {
    fn new(buffer: usize, arena: &mut Arena) -> Option<Self> {
        let (payloads, _) = arena.lend(buffer)?;

        Some(Self {
            endpoint: Endpoint::default(),
            inbox: Inbox::new(payloads),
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
    /// The datagrams sent in this turn, and in the last that sent any.
    sent: u32,
    sent_before: u32,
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
        Self { sockets, ports, ready: Worklist::new(count), buffer, draft, sent: 0, sent_before: 1 }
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
        socket.inbox.clear();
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
    #[inline(never)]
    pub(crate) fn send(
        &mut self,
        net: &mut Network,
        key: Key,
        payload: &[u8],
        source: Option<&IpAddr>,
        to: &SocketAddr,
    ) -> Result<(), SocketError> {
        // Compiled once for each IP version, so that the addresses stay in registers.
        let sent = match *to {
            SocketAddr::V4(to) => self.send_at_once(net, key, payload, source, to.into()),
            SocketAddr::V6(to) => self.send_at_once(net, key, payload, source, to.into()),
        };
        if sent.is_none() {
            self.send_any_way(net, key, payload, source, to)?;
        }
        self.note_sent(net);
        Ok(())
    }

    #[inline(always)]
    fn send_at_once(
        &self,
        net: &mut Network,
        key: Key,
        payload: &[u8],
        source: Option<&IpAddr>,
        to: SocketAddr,
    ) -> Option<()> {
        let known = |to| net.known_source(to);
        let (envelope, header) = self.address(key, payload.len(), source, to, known).ok()?;
        net.send_datagram_at_once(envelope, header, payload)
    }

    #[inline(never)]
    fn send_any_way(
        &self,
        net: &mut Network,
        key: Key,
        payload: &[u8],
        source: Option<&IpAddr>,
        to: &SocketAddr,
    ) -> Result<(), SocketError> {
        let routed = |to| Some(net.path(to)?.source);
        let (envelope, header) = self.address(key, payload.len(), source, *to, routed)?;
        net.send_datagram(envelope, header, payload).map_err(refusal)
    }

    /// A datagram that is likely to be its turn's only one leaves at once, so that the peer works
    /// while the application finishes the turn. Those that come in crowds share a burst.
    #[inline(always)]
    fn note_sent(&mut self, net: &mut Network) {
        self.sent = self.sent.saturating_add(1);
        if (self.sent, self.sent_before) == (1, 1) {
            net.flush();
        }
    }

    #[inline]
    pub(super) fn begin_turn(&mut self) {
        if self.sent > 0 {
            self.sent_before = core::mem::take(&mut self.sent);
        }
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
        let (envelope, header) = self.address(key, payload.len(), Some(&from), to, |_| None)?;
        net.send_datagram_on(interface, link, envelope, header, payload).map_err(refusal)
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
        let path = net.path(to.ip());
        let (envelope, header) = self.address(key, len, None, to, |_| Some(path?.source))?;
        let path = path.ok_or(SocketError::NoRoute)?;
        if !net.has_room(to.ip()) {
            return Err(SocketError::WouldBlock);
        }
        if path.cast == Cast::Unicast
            && envelope.header_len() + header.len() + len <= path.mtu.into()
        {
            let mut packet = net.take_buffer().ok_or(SocketError::WouldBlock)?;
            packet.append(envelope.header_len());
            packet.extend_from_slice(&header);
            fill(packet.append(len));
            net.send(envelope, packet);
        } else {
            fill(self.draft.get_mut(..len).ok_or(SocketError::TooLong)?);
            net.send_datagram(envelope, header, &self.draft[..len]).map_err(refusal)?;
        }
        self.note_sent(net);
        Ok(())
    }

    /// The headers of a datagram. `route` gives its source, if neither caller nor socket has one.
    #[inline(always)]
    fn address(
        &self,
        key: Key,
        len: usize,
        source: Option<&IpAddr>,
        to: SocketAddr,
        route: impl FnOnce(IpAddr) -> Option<IpAddr>,
    ) -> Result<(Envelope, [u8; UDP_HEADER_LEN]), SocketError> {
        let (endpoint, destination) = (&self.sockets.get(key)?.endpoint, to.ip());
        if to.port() == 0 || destination.is_unspecified() {
            return Err(SocketError::InvalidAddress);
        }
        if len > LONGEST {
            return Err(SocketError::TooLong);
        }
        let bound =
            || endpoint.address.as_ref().filter(|it| !it.is_unspecified() && !it.is_multicast());
        let source = match (source.or_else(bound), destination) {
            (Some(&IpAddr::V4(source)), IpAddr::V4(_)) => source.into(),
            (Some(&IpAddr::V6(source)), IpAddr::V6(_)) => source.into(),
            (Some(_), _) => return Err(SocketError::NoRoute),
            (None, _) => route(destination).ok_or(SocketError::NoRoute)?,
        };
        let mut header = UdpPacket::new_unchecked([0; UDP_HEADER_LEN]);
        header.set_src_port(endpoint.port);
        header.set_dst_port(to.port());
        header.set_len((UDP_HEADER_LEN + len) as u16);
        Ok((Envelope { source, destination, protocol: protocol::UDP }, header.into_inner()))
    }

    /// Shows `read` the oldest datagram, which is consumed unless `read` fails.
    #[inline]
    pub(crate) fn receive<R>(
        &mut self,
        key: Key,
        read: impl FnOnce(&[u8], &Arrival) -> Result<R, SocketError>,
    ) -> Result<R, SocketError> {
        let inbox = &mut self.sockets.get_mut(key)?.inbox;
        let (payload, arrival) = inbox.oldest().ok_or(SocketError::WouldBlock)?;
        let outcome = read(payload, arrival)?;
        inbox.drop_oldest();
        Ok(outcome)
    }

    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        net: &mut Network,
        datagram: &mut Datagram<'_>,
    ) -> Result<(), Discard> {
        let header = UdpPacket::new_checked(datagram.payload()).map_err(|_| Discard::Malformed)?;
        let (from_port, port) = (header.src_port(), header.dst_port());
        let payload = UDP_HEADER_LEN..header.len().into();
        let unicast = datagram.cast == Cast::Unicast;
        let index = match self.ports.find(datagram.destination, port) {
            Some(index) if unicast => index,
            found => match self.share(net, &datagram.lend(), port, found)? {
                Some(index) => index,
                None => return Ok(()),
            },
        };
        let Datagram { source, destination: to, interface, .. } = *datagram;
        let from = match source {
            IpAddr::V4(source) => SocketAddrV4::new(source, from_port).into(),
            IpAddr::V6(source) => SocketAddrV6::new(source, from_port, 0, 0).into(),
        };
        let arrival = Arrival { from, to, unicast, interface };
        let kept = self.sockets[index].inbox.push(&datagram.payload()[payload], arrival);
        kept.ok_or(Discard::SocketFull)?;
        self.ready.push(index);
        Ok(())
    }

    /// Hands a datagram to other cores that have bound its port: to one if it is unicast, and else
    /// to all. Gives the socket `found` here if that takes it too, and refuses what nobody takes.
    #[inline(never)]
    fn share(
        &self,
        net: &mut Network,
        datagram: &Datagram<'_>,
        port: u16,
        found: Option<u32>,
    ) -> Result<Option<u32>, Discard> {
        let is_shared = match datagram.cast {
            _ if datagram.handed_over => false,
            Cast::Unicast => {
                let stand_in = self.ports.stand_in(port, datagram.source);
                stand_in.inspect(|&core| net.hand_off(core, datagram)).is_some()
            }
            _ => self.ports.elsewhere(port).filter(|&core| net.copy_to(core, datagram)).count() > 0,
        };
        let has_joined = |index: u32| self.sockets[index].groups.contains(&datagram.destination);
        let found = found.filter(|&index| datagram.cast != Cast::Multicast || has_joined(index));
        if found.is_none() && !is_shared {
            net.refuse(datagram);
            return Err(Discard::PortClosed);
        }
        Ok(found)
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
