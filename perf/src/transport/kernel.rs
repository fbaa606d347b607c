//! The kernel's sockets, used as a careful low-latency program would use them.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use pollwire_stack::runtime::Idle;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, sockopt,
};
use slab::Slab;

use super::{Arrival, Event, Socket, Stream, Transport};
use crate::idle::{Idler, Stop};

/// The most reads that one event leads to, so that a busy socket cannot hold up the rest.
const READS_PER_EVENT: u32 = 32;
/// After this many events in a row from one socket, it is read without asking epoll first.
const STREAK: u32 = 4;
/// Epoll is then asked once in this many turns.
const TURNS_PER_POLL: u32 = 32;
/// The key of the stop signal in the epoll set.
const STOP_KEY: u64 = u64::MAX;

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Datagrams,
    Listener,
    Connecting,
    Connected,
}

struct Entry {
    fd: OwnedFd,
    role: Role,
    local: SocketAddr,
    /// Where an unconnected socket sends: a group's replies come from other addresses.
    group: Option<SocketAddr>,
    /// It is listed in `unfinished`.
    unfinished: bool,
}

/// One thread's kernel sockets.
pub(crate) struct Kernel {
    addresses: Vec<IpAddr>,
    /// Other threads listen on the same ports.
    shared_ports: bool,
    epoll: OwnedFd,
    entries: Slab<Entry>,
    polled: Vec<epoll::Event>,
    events: VecDeque<Event>,
    /// Sockets that used up their reads, and get another event next turn.
    unfinished: Vec<usize>,
    reads_left: u32,
    /// The socket of the latest events, and how many in a row it has had.
    streak: (usize, u32),
    turns: u32,
    worked: bool,
    buffer: Box<[u8]>,
    idler: Idler,
    stop: Arc<Stop>,
}

impl Kernel {
    pub(crate) fn new(
        addresses: Vec<IpAddr>,
        shared_ports: bool,
        idle: Idle,
        stop: Arc<Stop>,
    ) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, stop.as_fd(), EventData::new_u64(STOP_KEY), EventFlags::IN)?;
        Ok(Self {
            addresses,
            shared_ports,
            epoll,
            entries: Slab::new(),
            polled: Vec::with_capacity(64),
            events: VecDeque::with_capacity(256),
            unfinished: Vec::with_capacity(256),
            reads_left: 0,
            streak: (0, 0),
            turns: 0,
            worked: false,
            buffer: vec![0; 128 << 10].into(),
            idler: Idler::new(idle),
            stop,
        })
    }

    /// Our address of the same family as `peer`, or else the wildcard.
    fn source_for(&self, peer: IpAddr) -> IpAddr {
        let any = if peer.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        self.addresses.iter().copied().find(|ours| ours.is_ipv4() == peer.is_ipv4()).unwrap_or(any)
    }

    fn bound(&self, kind: SocketType, local: SocketAddr) -> io::Result<OwnedFd> {
        let family = if local.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let fd = net::socket_with(family, kind, FLAGS, None)?;
        let (serving, group) = (local.port() != 0, local.ip().is_multicast());
        sockopt::set_socket_reuseaddr(&fd, serving && (kind == SocketType::STREAM || group))?;
        sockopt::set_socket_reuseport(&fd, serving && self.shared_ports)?;
        if kind == SocketType::STREAM {
            sockopt::set_tcp_nodelay(&fd, true)?;
        } else {
            // Room for bursts. The kernel cuts this down to `net.core.rmem_max`.
            sockopt::set_socket_recv_buffer_size(&fd, 4 << 20)?;
        }
        if serving || !local.ip().is_unspecified() {
            net::bind(&fd, &local)?;
        }
        Ok(fd)
    }

    fn watch(&mut self, fd: OwnedFd, role: Role, local: SocketAddr) -> io::Result<usize> {
        let mut interest = EventFlags::IN | EventFlags::ET;
        interest.set(EventFlags::OUT, matches!(role, Role::Connecting | Role::Connected));
        let key = EventData::new_u64(self.entries.vacant_key() as u64);
        epoll::add(&self.epoll, &fd, key, interest)?;
        Ok(self.entries.insert(Entry { fd, role, local, group: None, unfinished: false }))
    }

    fn announce(&mut self, key: usize, flags: EventFlags) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let event = match entry.role {
            Role::Listener => return self.accept(key),
            Role::Datagrams => Event::Datagrams(Socket(key), entry.local.port()),
            Role::Connecting if flags & (EventFlags::OUT | EventFlags::ERR) == EventFlags::OUT => {
                entry.role = Role::Connected;
                Event::Connected(Stream(key))
            }
            Role::Connecting | Role::Connected => Event::Ready(Stream(key)),
        };
        self.events.push_back(event);
    }

    fn accept(&mut self, key: usize) {
        let local = self.entries[key].local;
        for _ in 0..READS_PER_EVENT {
            let fd = match net::accept_with(&self.entries[key].fd, FLAGS) {
                Ok(fd) => fd,
                Err(Errno::CONNABORTED) => continue,
                // None waits, or we are out of descriptors until the next one knocks.
                Err(_) => return,
            };
            if let Ok(stream) = self.watch(fd, Role::Connected, local) {
                self.events.push_back(Event::Accepted(Stream(stream), local.port()));
            }
        }
        self.carry_over(key);
    }

    /// Lists a socket just once, or under a flood each poll would add to every later turn.
    fn carry_over(&mut self, key: usize) {
        if let Some(entry) = self.entries.get_mut(key).filter(|entry| !entry.unfinished) {
            entry.unfinished = true;
            self.unfinished.push(key);
        }
    }

    fn spend_read(&mut self, key: usize) -> io::Result<()> {
        if self.reads_left == 0 {
            self.carry_over(key);
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.reads_left -= 1;
        Ok(())
    }

    fn forget(&mut self, key: usize) {
        self.entries.remove(key);
        self.streak.1 = 0;
    }
}

impl Transport for Kernel {
    fn turn(&mut self) -> bool {
        let sleep = self.idler.may_sleep(std::mem::take(&mut self.worked));
        self.turns = self.turns.wrapping_add(1);
        let carried_over = self.unfinished.len();
        for index in 0..carried_over {
            let key = self.unfinished[index];
            if let Some(entry) = self.entries.get_mut(key) {
                entry.unfinished = false;
            }
            self.announce(key, EventFlags::IN);
        }
        self.unfinished.drain(..carried_over);
        if self.streak.1 >= STREAK && !sleep && !self.turns.is_multiple_of(TURNS_PER_POLL) {
            if self.events.is_empty() {
                self.announce(self.streak.0, EventFlags::IN);
            }
            return !self.stop.is_set();
        }
        let timeout = (!sleep || carried_over > 0).then(Timespec::default);
        // It fails only when a signal interrupts it.
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut self.polled), timeout.as_ref());
        for index in 0..self.polled.len() {
            let epoll::Event { flags, data, .. } = self.polled[index];
            let key = data.u64() as usize;
            let run = if key == self.streak.0 { self.streak.1.saturating_add(1) } else { 1 };
            self.streak = (key, run);
            self.announce(key, flags);
        }
        self.polled.clear();
        !self.stop.is_set()
    }

    fn next_event(&mut self) -> Option<Event> {
        self.reads_left = READS_PER_EVENT;
        self.events.pop_front()
    }

    fn listen(&mut self, port: u16, groups: &[IpAddr]) -> io::Result<()> {
        // Bound to single addresses, the sockets hear no broadcasts and reply from the right one.
        for index in 0..self.addresses.len() {
            let local = SocketAddr::new(self.addresses[index], port);
            let listener = self.bound(SocketType::STREAM, local)?;
            sockopt::set_socket_keepalive(&listener, true)?;
            net::listen(&listener, i32::MAX)?;
            self.watch(listener, Role::Listener, local)?;
            self.watch(self.bound(SocketType::DGRAM, local)?, Role::Datagrams, local)?;
        }
        for &group in groups {
            let local = SocketAddr::new(group, port);
            let fd = self.bound(SocketType::DGRAM, local)?;
            for &address in &self.addresses {
                let joined = match (group, address) {
                    (IpAddr::V4(group), IpAddr::V4(ours)) => {
                        sockopt::set_ip_add_membership(&fd, &group, &ours)
                    }
                    // The routes choose the interface.
                    (IpAddr::V6(group), _) => sockopt::set_ipv6_add_membership(&fd, &group, 0),
                    _ => continue,
                };
                // Two addresses may share an interface.
                joined
                    .or_else(|error| if error == Errno::ADDRINUSE { Ok(()) } else { Err(error) })?;
            }
            self.watch(fd, Role::Datagrams, local)?;
        }
        Ok(())
    }

    fn open(&mut self, peer: SocketAddr) -> io::Result<Socket> {
        let local = SocketAddr::new(self.source_for(peer.ip()), 0);
        let fd = self.bound(SocketType::DGRAM, local)?;
        let group = peer.ip().is_multicast().then_some(peer);
        if group.is_none() {
            net::connect(&fd, &peer)?;
        }
        let key = self.watch(fd, Role::Datagrams, local)?;
        self.entries[key].group = group;
        Ok(Socket(key))
    }

    fn send(&mut self, socket: Socket, payload: &[u8]) -> io::Result<()> {
        let Entry { fd, group, .. } = &self.entries[socket.0];
        self.worked = true;
        match group {
            Some(group) => net::sendto(fd, payload, SendFlags::empty(), group)?,
            None => net::send(fd, payload, SendFlags::empty())?,
        };
        Ok(())
    }

    fn reply(&mut self, socket: Socket, payload: &[u8], arrival: &Arrival) -> io::Result<()> {
        net::sendto(&self.entries[socket.0].fd, payload, SendFlags::empty(), &arrival.from)?;
        Ok(())
    }

    fn receive<R>(
        &mut self,
        socket: Socket,
        read: impl FnOnce(&[u8], &Arrival) -> R,
    ) -> io::Result<R> {
        self.spend_read(socket.0)?;
        let entry = self.entries.get(socket.0).ok_or(io::ErrorKind::WouldBlock)?;
        let (len, _, from) = net::recvfrom(&entry.fd, &mut *self.buffer, RecvFlags::empty())?;
        let (from, to) = (from.ok_or(Errno::AFNOSUPPORT)?.try_into()?, entry.local.ip());
        self.worked = true;
        Ok(read(
            &self.buffer[..len],
            &Arrival { from, to, unicast: !to.is_multicast(), interface: Default::default() },
        ))
    }

    fn release(&mut self, socket: Socket) {
        self.forget(socket.0);
    }

    fn connect(&mut self, peer: SocketAddr) -> io::Result<Stream> {
        let local = SocketAddr::new(self.source_for(peer.ip()), 0);
        let fd = self.bound(SocketType::STREAM, local)?;
        match net::connect(&fd, &peer) {
            Ok(()) | Err(Errno::INPROGRESS) => self.watch(fd, Role::Connecting, local).map(Stream),
            Err(error) => Err(error.into()),
        }
    }

    fn write(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<usize> {
        let written = net::send(&self.entries[stream.0].fd, bytes, SendFlags::NOSIGNAL)?;
        self.worked = true;
        Ok(written)
    }

    fn read(&mut self, stream: Stream, read: impl FnOnce(&[u8])) -> io::Result<usize> {
        self.spend_read(stream.0)?;
        let fd = &self.entries[stream.0].fd;
        let (len, _) = net::recv(fd, &mut *self.buffer, RecvFlags::empty())?;
        self.worked = true;
        read(&self.buffer[..len]);
        Ok(len)
    }

    #[allow(unsafe_code)]
    fn unacknowledged(&mut self, stream: Stream) -> io::Result<usize> {
        use rustix::ioctl::{Getter, Opcode, ioctl};
        type SendQueue = Getter<{ libc::TIOCOUTQ as Opcode }, libc::c_int>;
        // SAFETY: on a socket this request is SIOCOUTQ, which writes one int.
        let queued = unsafe { ioctl(&self.entries[stream.0].fd, SendQueue::new()) }?;
        Ok(queued as usize)
    }

    fn shutdown(&mut self, stream: Stream) -> io::Result<()> {
        Ok(net::shutdown(&self.entries[stream.0].fd, Shutdown::Write)?)
    }

    fn close(&mut self, stream: Stream) {
        self.forget(stream.0);
    }
}

/// `N` ports that are free on `address` for both TCP and UDP, and need no privilege.
pub(crate) fn free_ports<const N: usize>(address: IpAddr) -> io::Result<[u16; N]> {
    let (mut held, mut ports) = (Vec::new(), Vec::new());
    loop {
        let listener = TcpListener::bind((address, 0))?;
        let port = listener.local_addr()?.port();
        ports.extend(UdpSocket::bind((address, port)).map(|_| port));
        held.push(listener);
        if let Ok(ports) = ports[..].try_into() {
            return Ok(ports);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_that_never_runs_dry_takes_no_more_of_each_turn() {
        let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
        let stop = Arc::new(Stop::new().unwrap());
        let mut kernel = Kernel::new(vec![], false, Idle::Spin, stop).unwrap();
        let socket = kernel.open(peer.local_addr().unwrap()).unwrap();
        kernel.send(socket, b"hello").unwrap();
        let (_, ours) = peer.recv_from(&mut [0; 8]).unwrap();
        let flood = || peer.send_to(b"more", ours).unwrap();
        flood();
        for _ in 0..4 * TURNS_PER_POLL {
            kernel.turn();
            let mut reads = 0;
            while kernel.next_event().is_some() {
                while kernel.receive(socket, |_, _| flood()).is_ok() {
                    reads += 1;
                }
            }
            assert!(reads <= 2 * READS_PER_EVENT, "{reads} reads in one turn");
        }
    }
}
