//! Bare datagrams on one queue of a port: what the driver costs with no stack above it.
//!
//! After the link header come four 16-bit fields: the receiver's number for the sender, two ports,
//! and the payload's length. A completion does not say how to reach a sender, so stations first
//! greet each other on port 0. They go by IP addresses, which serve only as names here.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time;

use pollwire_hugepages::Pool;
use pollwire_pmd::{
    Burst, Destination, Flags, Instant, LinkAddress, MAX_BURST, Packet, Queue, Status,
};
use pollwire_stack::runtime::Idle;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use slab::Slab;

use super::{Arrival, Event, Socket, Stream, Transport};
use crate::idle::{Idler, Stop};

/// IEEE 802's first EtherType for local experiments.
const ETHER_TYPE: [u8; 2] = 0x88b5_u16.to_be_bytes();
const HEADER_LEN: usize = 8;
const GREETING_PORT: u16 = 0;
/// The source port of a greeting that asks for one in return.
const WHO_HAS: u16 = 1;
const FIRST_CLIENT_PORT: u16 = 1024;
/// Beyond this many stations, the one greeted first is forgotten.
const MAX_STATIONS: usize = 256;
const TURNS_PER_MAINTENANCE: u32 = 1024;
const LONGEST_SLEEP: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// The pool buffers that the transport itself may hold.
pub(crate) const BUFFERS: usize = 4 * MAX_BURST;

#[derive(Clone, Copy)]
struct Station {
    name: IpAddr,
    link: LinkAddress,
    destination: Destination,
    /// Its number for us.
    knows_us_as: u16,
}

/// The fields after the link header, in order.
#[derive(Clone, Copy)]
struct Header {
    station: u16,
    source_port: u16,
    destination_port: u16,
}

/// One queue, used for datagrams only. A socket's number is its port.
pub(crate) struct Raw {
    queue: Box<dyn Queue>,
    pool: Pool,
    status: Status,
    names: Vec<IpAddr>,
    stations: Vec<Station>,
    greetings: usize,
    /// The peers of our own sockets, by port less `FIRST_CLIENT_PORT`.
    peers: Slab<SocketAddr>,
    /// Kept in reverse, so that the next frame is the last.
    received: Burst,
    /// The port of the last frame in `received` has been announced.
    announced: bool,
    outgoing: Burst,
    turns: u32,
    worked: bool,
    started: time::Instant,
    idler: Idler,
    stop: Arc<Stop>,
}

impl Raw {
    /// `names` must not be empty.
    pub(crate) fn new(
        queue: Box<dyn Queue>,
        pool: Pool,
        names: Vec<IpAddr>,
        idle: Idle,
        stop: Arc<Stop>,
    ) -> Self {
        Self {
            status: queue.status(),
            queue,
            pool,
            names,
            stations: Vec::with_capacity(MAX_STATIONS),
            greetings: 0,
            peers: Slab::new(),
            received: Burst::with_capacity(MAX_BURST),
            announced: false,
            outgoing: Burst::with_capacity(2 * MAX_BURST),
            turns: 0,
            worked: false,
            started: time::Instant::now(),
            idler: Idler::new(idle),
            stop,
        }
    }

    #[inline]
    fn enqueue(&mut self, to: &Station, header: Header, payload: &[u8]) -> io::Result<()> {
        if HEADER_LEN + payload.len() > self.status.mtu.into() {
            let most = usize::from(self.status.mtu).saturating_sub(HEADER_LEN);
            let cause = format!("a raw datagram on this port holds {most} bytes at most");
            return Err(io::Error::new(ErrorKind::InvalidInput, cause));
        }
        let room = self.outgoing.len() < self.outgoing.capacity();
        let mut buffer = room.then(|| self.pool.take()).flatten().ok_or(ErrorKind::WouldBlock)?;
        let fields =
            [header.station, header.source_port, header.destination_port, payload.len() as u16];
        buffer.extend_from_slice(fields.map(u16::to_be_bytes).as_flattened());
        buffer.extend_from_slice(payload);
        match (to.link, self.status.address) {
            (LinkAddress::Ethernet(theirs), LinkAddress::Ethernet(ours)) => {
                buffer.prepend(2).copy_from_slice(&ETHER_TYPE);
                buffer.prepend(12).copy_from_slice([theirs.0, ours.0].as_flattened());
            }
            _ => buffer.prepend(4).copy_from_slice([ETHER_TYPE, [0; 2]].as_flattened()),
        }
        self.outgoing.push(Packet { buffer, flags: Flags::default(), peer: to.destination });
        self.worked = true;
        Ok(())
    }

    #[inline]
    fn send_from(&mut self, source_port: u16, to: SocketAddr, payload: &[u8]) -> io::Result<()> {
        if !self.status.up {
            return Err(ErrorKind::NetworkDown.into());
        }
        let Some(&station) = self.stations.iter().find(|station| station.name == to.ip()) else {
            // The datagram is lost, as one is that waits too long for ARP.
            return self.ask_for(to.ip());
        };
        let header =
            Header { station: station.knows_us_as, source_port, destination_port: to.port() };
        self.enqueue(&station, header, payload)
    }

    /// Broadcasts a greeting, having numbered the station so that its answer can be placed.
    #[cold]
    fn ask_for(&mut self, name: IpAddr) -> io::Result<()> {
        let link = self.status.broadcast;
        let destination = self.queue.open_destination(&link).ok_or(ErrorKind::WouldBlock)?;
        let everyone = Station { name, link, destination, knows_us_as: 0 };
        let sent = self.greet(&everyone, self.names[0], self.greetings % MAX_STATIONS, WHO_HAS);
        self.queue.close_destination(destination);
        sent
    }

    /// A greeting holds the receiver's name, the sender's name and the sender's link address. Its
    /// station field is the sender's number for the receiver.
    fn greet(&mut self, to: &Station, ours: IpAddr, number: usize, kind: u16) -> io::Result<()> {
        let names = [to.name, ours].map(|name| match name {
            IpAddr::V4(name) => name.to_ipv6_mapped().octets(),
            IpAddr::V6(name) => name.octets(),
        });
        let greeting = [names.as_flattened(), self.status.address.as_bytes()].concat();
        let header =
            Header { station: number as u16, source_port: kind, destination_port: GREETING_PORT };
        self.enqueue(to, header, &greeting)
    }

    #[cold]
    fn take_greeting(&mut self, header: Header, greeting: &[u8]) -> Option<()> {
        let (wanted, rest) = greeting.split_first_chunk::<16>()?;
        let (name, link) = rest.split_first_chunk::<16>()?;
        let [wanted, name] = [wanted, name].map(|name| Ipv6Addr::from(*name).to_canonical());
        let link = LinkAddress::from_bytes(link)?;
        if !self.names.contains(&wanted) || link.kind() != self.status.address.kind() {
            return None;
        }
        let destination = self.queue.open_destination(&link)?;
        let station = Station { name, link, destination, knows_us_as: header.station };
        let number =
            self.stations.iter().position(|known| known.name == name).unwrap_or_else(|| {
                self.greetings += 1;
                (self.greetings - 1) % MAX_STATIONS
            });
        match self.stations.get_mut(number) {
            Some(old) => self.queue.close_destination(std::mem::replace(old, station).destination),
            None => self.stations.push(station),
        }
        (header.source_port == WHO_HAS).then(|| self.greet(&station, wanted, number, 0).ok())?
    }

    /// The header and payload of a frame, if it is one of ours.
    #[inline]
    fn parse<'a>(&self, frame: &'a [u8]) -> Option<(Header, &'a [u8])> {
        let rest = match self.status.address {
            LinkAddress::Ethernet(_) => frame.get(12..)?.strip_prefix(&ETHER_TYPE)?,
            LinkAddress::Ipoib(_) => frame.strip_prefix(&ETHER_TYPE)?.get(2..)?,
        };
        let (fields, payload) = rest.split_first_chunk::<HEADER_LEN>()?;
        let field = |at: usize| u16::from_be_bytes([fields[2 * at], fields[2 * at + 1]]);
        let header =
            Header { station: field(0), source_port: field(1), destination_port: field(2) };
        Some((header, payload.get(..field(3).into())?))
    }

    #[cold]
    fn sleep(&mut self) {
        if self.queue.arm()
            && let Some(queue) = self.queue.descriptor()
        {
            let mut wakers =
                [queue, self.stop.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            // It fails only when a signal interrupts it.
            let _ = poll(&mut wakers, Some(&LONGEST_SLEEP));
        }
        self.queue.disarm();
    }
}

impl Transport for Raw {
    #[inline]
    fn turn(&mut self) -> bool {
        if !self.outgoing.is_empty() {
            self.queue.transmit(&mut self.outgoing);
        }
        let slept = self.idler.may_sleep(std::mem::take(&mut self.worked));
        if slept {
            self.sleep();
        }
        if slept || self.turns.is_multiple_of(TURNS_PER_MAINTENANCE) {
            self.queue.maintain(Instant::from_micros(self.started.elapsed().as_micros() as i64));
            self.status = self.queue.status();
        }
        self.turns = self.turns.wrapping_add(1);
        self.received.clear();
        self.announced = false;
        self.queue.receive(&mut self.received, MAX_BURST);
        self.received.reverse();
        self.worked = !self.received.is_empty();
        !self.stop.is_set()
    }

    #[inline]
    fn next_event(&mut self) -> Option<Event> {
        if std::mem::take(&mut self.announced) {
            // Nobody has that port.
            self.received.pop();
        }
        loop {
            let port = self.parse(self.received.last()?).map(|(header, _)| header.destination_port);
            if let Some(port @ 1..) = port {
                self.announced = true;
                return Some(Event::Datagrams(Socket(port.into()), port));
            }
            let frame = self.received.pop()?;
            self.parse(&frame).and_then(|(header, payload)| self.take_greeting(header, payload));
        }
    }

    fn listen(&mut self, _port: u16, groups: &[IpAddr]) -> io::Result<()> {
        if groups.is_empty() { Ok(()) } else { Err(ErrorKind::Unsupported.into()) }
    }

    fn open(&mut self, peer: SocketAddr) -> io::Result<Socket> {
        let port = self.peers.vacant_key() + usize::from(FIRST_CLIENT_PORT);
        if port > u16::MAX.into() {
            return Err(io::Error::other("every port is in use"));
        }
        self.peers.insert(peer);
        Ok(Socket(port))
    }

    #[inline]
    fn send(&mut self, socket: Socket, payload: &[u8]) -> io::Result<()> {
        let peer = self.peers[socket.0 - usize::from(FIRST_CLIENT_PORT)];
        self.send_from(socket.0 as u16, peer, payload)
    }

    #[inline]
    fn reply(&mut self, socket: Socket, payload: &[u8], arrival: &Arrival) -> io::Result<()> {
        self.send_from(socket.0 as u16, arrival.from, payload)
    }

    #[inline]
    fn receive<R>(
        &mut self,
        socket: Socket,
        read: impl FnOnce(&[u8], &Arrival) -> R,
    ) -> io::Result<R> {
        let next = self.received.last().and_then(|frame| self.parse(frame));
        let ours = next.filter(|(header, _)| usize::from(header.destination_port) == socket.0);
        let (header, payload) = ours.ok_or(ErrorKind::WouldBlock)?;
        let sender = self.stations.get(usize::from(header.station)).ok_or(ErrorKind::WouldBlock)?;
        let from = SocketAddr::new(sender.name, header.source_port);
        let result = read(
            payload,
            &Arrival { from, to: self.names[0], unicast: true, interface: Default::default() },
        );
        self.received.pop();
        self.announced = false;
        Ok(result)
    }

    fn release(&mut self, socket: Socket) {
        self.peers.remove(socket.0 - usize::from(FIRST_CLIENT_PORT));
    }

    fn connect(&mut self, _: SocketAddr) -> io::Result<Stream> {
        Err(ErrorKind::Unsupported.into())
    }

    fn write(&mut self, _: Stream, _: &[u8]) -> io::Result<usize> {
        Err(ErrorKind::Unsupported.into())
    }

    fn read(&mut self, _: Stream, _: impl FnOnce(&[u8])) -> io::Result<usize> {
        Err(ErrorKind::Unsupported.into())
    }

    fn unacknowledged(&mut self, _: Stream) -> io::Result<usize> {
        Err(ErrorKind::Unsupported.into())
    }

    fn shutdown(&mut self, _: Stream) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn close(&mut self, _: Stream) {}
}
