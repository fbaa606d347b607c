//! Drives smoltcp, which keeps a connection's state, its two rings and its reassembly.
//!
//! smoltcp sees an idealised peer: one fixed IPv4 tuple, no options, a window that is always wide
//! open, and a clock that stands still. So it sends exactly when asked, as many bytes as the MTU of
//! the interface that it is polled through, and never of its own accord. [`guard`](super::guard)
//! says which of its defects that keeps away.
//!
//! Bytes that can leave as they are written never come back through here. It is asked for those that
//! had to wait, and for those that are sent again. Segments may wait in a [`Tray`] on their way in, so
//! whatever needs smoltcp to be up to date first calls [`Engine::catch_up`].

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use pollwire_pmd::ip::{IPV4_HEADER, protocol};
use smoltcp::iface::{Interface, SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer, State};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::TcpPacket;

use super::device::{Link, interface};
use super::handshake::window_scale;
use super::segment::{Control, HEADERS, LONGEST_HEADER, Options, Segment, Seq, distance, header};
use super::tray::{Batch, Tray};

/// The most payload that fits behind [`HEADERS`]. Only fragments of IPv6 can bring more.
pub(super) const LONGEST_PAYLOAD: usize = u16::MAX as usize - HEADERS;
/// Holds any segment of smoltcp's that has no payload.
const BARE_SEGMENT: usize = IPV4_HEADER + LONGEST_HEADER;

/// Both ends of every connection, as far as smoltcp knows.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const PORTS: [u16; 2] = [1; 2];
/// Longer than smoltcp's longest retransmission timeout.
const LEAP: Duration = Duration::from_secs(61);

/// One connection's smoltcp socket. Sequence numbers here are those on the wire.
pub(super) struct Machine {
    /// A set of one, since smoltcp scans a whole set for each packet.
    set: SocketSet<'static>,
    clock: Instant,
    /// What turns smoltcp's own sequence numbers, which are predictable, into ours.
    offset: i32,
    /// The next byte that smoltcp would send. It takes ACKs for bytes beyond, which left without it.
    cursor: Seq,
    /// The right edge of the receive window, as smoltcp last stated it.
    edge: Seq,
    /// How many bytes wait for the application, in the ring and in the tray.
    unread: usize,
    /// The core's tray, while this machine has the use of it.
    pub(super) tray: Option<Box<Tray>>,
    pub(super) scale: u8,
    pub(super) receive_capacity: usize,
    pub(super) send_capacity: usize,
}

impl Machine {
    pub(super) fn new(receive: &'static mut [u8], send: &'static mut [u8]) -> Self {
        let (receive_capacity, send_capacity) = (receive.len(), send.len());
        let scale = window_scale(receive_capacity);
        let mut socket = Socket::new(SocketBuffer::new(receive), SocketBuffer::new(send));
        socket.set_congestion_control(CongestionControl::None);
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        let mut set = SocketSet::new(Vec::from([SocketStorage::EMPTY]));
        set.add(socket);
        Self {
            set,
            clock: Instant::ZERO,
            offset: 0,
            cursor: Seq(0),
            edge: Seq(0),
            unread: 0,
            tray: None,
            scale,
            receive_capacity,
            send_capacity,
        }
    }

    #[inline]
    fn socket(&self) -> &Socket<'static> {
        self.set.get(SocketHandle::default())
    }

    #[inline]
    fn socket_mut(&mut self) -> &mut Socket<'static> {
        self.set.get_mut(SocketHandle::default())
    }

    /// The sequence number past the last one that may be fed in.
    #[inline]
    pub(super) fn edge(&self) -> Seq {
        self.edge
    }

    #[inline]
    pub(super) fn unread(&self) -> usize {
        self.unread
    }

    /// How many bytes the send ring holds.
    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.socket().send_queue()
    }

    /// Whether both FINs have passed, and ours went first or crossed the peer's.
    pub(super) fn is_in_time_wait(&self) -> bool {
        self.socket().state() == State::TimeWait
    }

    /// Notes that our FIN is leaving, perhaps not for the first time.
    pub(super) fn close(&mut self) {
        if matches!(self.socket().state(), State::Established | State::CloseWait) {
            self.socket_mut().close();
        }
    }

    /// Forgets the connection, and all that its rings hold.
    pub(super) fn reset(&mut self) {
        if let Some(tray) = &mut self.tray {
            tray.take();
        }
        self.unread = 0;
        self.socket_mut().abort();
        self.socket_mut().listen(PORTS[1]).expect("a closed socket can listen");
    }

    #[inline]
    fn note_window(&mut self, sent: &TcpPacket<&[u8]>) {
        self.edge = sent.ack_number() + (usize::from(sent.window_len()) << self.scale);
    }
}

/// The interfaces that all of a core's machines are polled through.
pub(super) struct Engine {
    inbound: Interface,
    outbound: Interface,
    /// The most payload that `outbound` lets through.
    outbound_limit: usize,
}

impl Engine {
    pub(super) fn new() -> Self {
        Self { inbound: interface(BARE_SEGMENT), outbound: interface(HEADERS), outbound_limit: 0 }
    }

    /// Takes a reset machine through a handshake that has already happened on the wire. `send` and
    /// `receive` are the numbers of the first byte each way.
    #[inline(never)]
    pub(super) fn establish(&mut self, machine: &mut Machine, send: Seq, receive: Seq) {
        let options = Options {
            mss: Some(u16::MAX),
            window_scale: Some(14),
            sack: true,
            ..Options::default()
        };
        let (syn, mut packet) =
            (header(Control::Syn, receive - 1, None, u16::MAX), [0; BARE_SEGMENT]);
        let len = syn.write_with(&options, PORTS, &mut packet[IPV4_HEADER..]);
        self.input(machine, &mut packet[..IPV4_HEADER + len]);
        let mut link = Link::sending(&mut packet);
        self.inbound.poll_egress(machine.clock, &mut link, &mut machine.set);
        let own_first = TcpPacket::new_unchecked(&packet[IPV4_HEADER..]).seq_number() + 1;
        machine.offset = send.0.wrapping_sub(own_first.0);
        machine.cursor = send;
        self.feed(machine, Control::None, receive, send, &mut packet[..HEADERS]);
        // Defect 1: smoltcp now reads its SYN's window as scaled, far past the end of its ring.
        let window = machine.receive_capacity >> machine.scale << machine.scale;
        machine.edge = receive + window;
    }

    /// Leaves a segment that is next in order in the machine's tray, if it has one that will take it.
    #[inline]
    pub(super) fn defer(
        &mut self,
        machine: &mut Machine,
        seq: Seq,
        ack: Seq,
        payload: &[u8],
    ) -> bool {
        if machine.tray.as_ref().is_some_and(|tray| !tray.has_room_for(payload)) {
            self.catch_up(machine);
        }
        let is_added = machine.tray.as_mut().is_some_and(|tray| tray.add(seq, ack, payload));
        machine.unread += if is_added { payload.len() } else { 0 };
        is_added
    }

    /// Feeds in what waits in the machine's tray.
    #[inline]
    pub(super) fn catch_up(&mut self, machine: &mut Machine) {
        if let Some(mut tray) =
            machine.tray.take_if(|tray| cfg!(feature = "std") && !tray.is_empty())
        {
            self.feed_tray(machine, &mut tray);
            machine.tray = Some(tray);
        }
    }

    #[inline(never)]
    fn feed_tray(&mut self, machine: &mut Machine, tray: &mut Tray) {
        let Some(Batch { seq, ack, mut read, packet }) = tray.take() else { return };
        self.feed(machine, Control::None, seq, ack, packet);
        // The tray is read only while the ring is empty, so those bytes are now at its front.
        let mut skip = |bytes: &mut [u8]| {
            let len = bytes.len().min(read);
            read -= len;
            (len, len > 0 && read > 0)
        };
        while machine.socket_mut().recv(&mut skip) == Ok(true) {}
        machine.unread = machine.socket().recv_queue();
    }

    /// Shows `read` the first unread bytes, and consumes as many as it returns.
    #[inline]
    pub(super) fn read(
        &mut self,
        machine: &mut Machine,
        read: impl FnOnce(&[u8]) -> usize,
    ) -> usize {
        let taken = match &mut machine.tray {
            Some(tray) if tray.unread() == machine.unread => tray.read(read),
            _ => {
                self.catch_up(machine);
                let consume = |bytes: &mut [u8]| {
                    let taken = read(bytes).min(bytes.len());
                    (taken, taken)
                };
                machine.socket_mut().recv(consume).unwrap_or(0)
            }
        };
        machine.unread -= taken;
        taken
    }

    /// Adds `bytes`, for which there is room, to the send ring.
    #[inline]
    pub(super) fn write(&mut self, machine: &mut Machine, bytes: &[u8]) {
        self.catch_up(machine);
        let written = machine.socket_mut().send_slice(bytes);
        debug_assert_eq!(written, Ok(bytes.len()));
    }

    /// Lets `fill` write up to `room` bytes in the send ring. Returns them, and how many it was
    /// offered, which is fewer where the ring wraps.
    #[inline]
    pub(super) fn write_with<'a>(
        &mut self,
        machine: &'a mut Machine,
        room: usize,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> (&'a [u8], usize) {
        self.catch_up(machine);
        let enqueued = machine.socket_mut().send(|ring| {
            let offered = room.min(ring.len());
            let written = fill(&mut ring[..offered]).min(offered);
            (written, (&ring[..written], offered))
        });
        enqueued.unwrap_or_default()
    }

    /// Feeds in the payload that follows the first [`HEADERS`] bytes of `packet`, which are
    /// overwritten. Returns the SACK block that smoltcp answers with, if it leaves a gap.
    #[inline]
    pub(super) fn feed(
        &mut self,
        machine: &mut Machine,
        control: Control,
        seq: Seq,
        ack: Seq,
        packet: &mut [u8],
    ) -> Option<(u32, u32)> {
        self.catch_up(machine);
        machine.cursor = machine.cursor.max(ack);
        let own_ack = Seq(ack.0.wrapping_sub(machine.offset));
        // Defect 7 needs a window of zero.
        header(control, seq, Some(own_ack), u16::MAX).write(PORTS, &mut packet[IPV4_HEADER..]);
        let block = self.input(machine, packet);
        machine.unread = machine.socket().recv_queue();
        block
    }

    #[inline]
    fn input(&mut self, machine: &mut Machine, packet: &mut [u8]) -> Option<(u32, u32)> {
        let ([high, low], [a, b, c, d]) = ((packet.len() as u16).to_be_bytes(), ADDRESS.octets());
        let ip = [0x45, 0, high, low, 0, 0, 0, 0, 64, protocol::TCP, 0, 0, a, b, c, d, a, b, c, d];
        packet[..IPV4_HEADER].copy_from_slice(&ip);

        let mut reply = [0; BARE_SEGMENT];
        let mut link = Link { received: Some(packet), ..Link::sending(&mut reply) };
        self.inbound.poll_ingress_single(machine.clock, &mut link, &mut machine.set);
        let reply = link.room.get(IPV4_HEADER..link.sent)?;
        machine.note_window(&TcpPacket::new_unchecked(reply));
        Segment::parse(reply)?.options.blocks[0]
    }

    /// Brings [`Machine::edge`] up to date with what has been received and read.
    pub(super) fn refresh_window(&mut self, machine: &mut Machine, end: Seq) {
        self.catch_up(machine);
        self.pull(machine, end, &mut [0; HEADERS]);
    }

    /// Copies bytes of the send ring, from `seq` on, to `packet` after its first [`HEADERS`] bytes.
    /// The ring holds the bytes of `held`.
    ///
    /// Returns how many, which is fewer where the ring wraps. It is 0 if this call only moved
    /// towards `seq`: smoltcp can go back to the start of its ring, and forward only by sending.
    #[inline]
    pub(super) fn fetch(
        &mut self,
        machine: &mut Machine,
        held: core::ops::Range<Seq>,
        seq: Seq,
        wanted: usize,
        packet: &mut [u8],
    ) -> usize {
        self.catch_up(machine);
        if seq < machine.cursor {
            machine.clock += LEAP;
            machine.cursor = held.start;
        }
        let skip = distance(machine.cursor, seq).min(packet.len() - HEADERS);
        let len = if skip > 0 { skip } else { wanted };
        let pulled = self.pull(machine, held.end, &mut packet[..HEADERS + len]);
        if skip > 0 { 0 } else { pulled }
    }

    /// Has smoltcp send as much as fits in `packet`, and returns the payload's length.
    #[inline]
    fn pull(&mut self, machine: &mut Machine, end: Seq, packet: &mut [u8]) -> usize {
        let (waiting, limit) = (distance(machine.cursor, end), packet.len() - HEADERS);
        if waiting.min(limit) != waiting.min(self.outbound_limit) {
            (self.outbound, self.outbound_limit) = (interface(packet.len()), limit);
        }
        // Defect 6 needs a device with no room, and this one always has.
        let mut link = Link::sending(packet);
        self.outbound.poll_egress(machine.clock, &mut link, &mut machine.set);
        let Some(sent) = link.room.get(IPV4_HEADER..link.sent) else { return 0 };
        let (len, sent) = (link.sent - HEADERS, TcpPacket::new_unchecked(sent));
        machine.note_window(&sent);
        machine.cursor += len + usize::from(sent.fin());
        len
    }
}
