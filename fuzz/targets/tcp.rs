//! Segments and ICMP errors against live connections, while the application works and time passes.
//!
//! Whatever sequence number a segment has, its payload is what belongs there. So any other byte
//! that is read or sent is the stack's fault.

#![cfg_attr(fuzzing, no_main)]

#[allow(dead_code)]
#[path = "../../stack/tests/sockets"]
mod sockets {
    pub(crate) mod exchange;
    pub(crate) mod link;
    pub(crate) mod peer;
    pub(crate) mod world;
}

use std::time::Duration;

use pollwire_fuzz::{Input, noise, target};
use pollwire_pmd::checksum::Sum;
use pollwire_stack::{CongestionControl, Event, SocketError, SocketLimits, TcpListener, TcpStream};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::TcpControl::{self, Fin, None as Plain, Psh, Rst, Syn};
use smoltcp::wire::{IpProtocol, TcpPacket, TcpSeqNumber, TcpTimestampRepr};
use sockets::exchange::pattern;
use sockets::peer::{Peer, Sent, packet};
use sockets::{link, world};
use world::{MILLISECOND, PORT, SECOND, v6};

target!(run, noise, rounds = 500);

/// The peer's port of the first conversation. Each has its own.
const FIRST_PORT: u16 = 5000;

/// What the peer and the application know of one pair of ports.
#[derive(Default)]
struct Conversation {
    stack_port: u16,
    stream: Option<TcpStream>,
    was_opened: bool,
    /// The number of the peer's first byte.
    origin: TcpSeqNumber,
    /// The number of the stack's first byte, by each SYN that it has sent. Cookies differ.
    stack_origins: Vec<TcpSeqNumber>,
    /// The highest numbers that the stack has acknowledged and sent.
    marks: (TcpSeqNumber, TcpSeqNumber),
    /// The latest that the peer has acknowledged.
    acknowledged: TcpSeqNumber,
    /// Where the peer has said that its stream ends.
    ends: Vec<TcpSeqNumber>,
    /// The numbers of the peer's segments that ran ahead.
    ahead: Vec<TcpSeqNumber>,
    /// The peer's timestamp.
    clock: u32,
    read: usize,
    written: usize,
}

struct Siege {
    peer: Peer,
    conversations: Vec<Conversation>,
    /// The conversation that the script speaks of.
    at: usize,
    buffer: usize,
}

fn run(input: &mut Input) {
    let limits = SocketLimits {
        connections: input.pick(&[8, 2, 4]),
        listeners: 1,
        udp_sockets: 0,
        receive_buffer: input.pick(&[8192, 256, 1000, 65_535, 65_536, 140_000]),
        send_buffer: input.pick(&[30_000, 256, 3000, 70_000]),
        memory: input.pick(&[1 << 30, 1 << 30, 1 << 30, 200_000]),
        congestion_control: input.pick(&[CongestionControl::Cubic, CongestionControl::Reno]),
        ..SocketLimits::default()
    };
    let mut peer = Peer::with(&limits, input.pick(&[1, 1, 1, 2]));
    if input.bool() {
        peer.from.set_ip(v6(1));
        peer.to.set_ip(v6(2));
    }
    let backlog = input.pick(&[8, 1]);
    let listener = TcpListener::bind_with_backlog(peer.stack(), PORT, backlog).unwrap();
    let mut siege = Siege { peer, conversations: vec![], at: 0, buffer: limits.receive_buffer };
    siege.open(input, listener);
    while input.has_more() {
        match input.below(32) {
            0 => siege.open(input, listener),
            1 => siege.turn_to(input.below(siege.conversations.len())),
            2 => siege.accept(listener),
            3 => siege.complain(input),
            4..7 => siege.wait(Duration::from_micros(1 << input.below(26))),
            7..14 => siege.work(input),
            14 => siege.acknowledge_all(),
            _ => siege.fire(input),
        }
        if !input.one_in(4) {
            siege.hear();
        }
    }
    siege.finish(listener, &limits);
}

impl Siege {
    fn turn_to(&mut self, at: usize) {
        self.at = at;
        self.peer.from.set_port(FIRST_PORT + at as u16);
        self.peer.to.set_port(self.conversations[at].stack_port);
    }

    /// Starts a conversation from either end, and usually completes its handshake.
    fn open(&mut self, input: &mut Input, listener: TcpListener) {
        let at = self.conversations.len();
        let origin = TcpSeqNumber(input.pick(&[1, -2000, i32::MAX - 2000, i32::MIN]));
        let mut new = Conversation { stack_port: PORT, origin, ..Conversation::default() };
        new.marks.0 = origin;
        let is_active = input.one_in(3);
        if is_active {
            let remote = (self.peer.from.ip(), FIRST_PORT + at as u16).into();
            let Ok(stream) = TcpStream::connect(self.peer.stack(), remote) else { return };
            new.stack_port = stream.local_addr(self.peer.stack()).unwrap().port();
            (new.stream, new.was_opened) = (Some(stream), true);
        }
        self.conversations.push(new);
        self.turn_to(at);
        self.hear();
        if !input.one_in(16) {
            self.synchronize(input, is_active);
            self.hear();
        }
        if !input.one_in(16) {
            self.acknowledge_all();
            self.accept(listener);
        }
    }

    fn synchronize(&mut self, input: &mut Input, acknowledges: bool) {
        let talk = &self.conversations[self.at];
        (self.peer.seq, self.peer.window) = (talk.origin - 1, !input.u16());
        let mut syn = self.peer.segment(Syn, pattern(0, input.pick(&[0, 0, 0, 100])));
        syn.ack_number = acknowledges.then_some(talk.marks.1);
        syn.window_scale = input.pick(&[Some(0), None, Some(2), Some(14), Some(255)]);
        syn.max_seg_size = input.pick(&[Some(1460), None, Some(0), Some(100), Some(u16::MAX)]);
        syn.sack_permitted = !input.one_in(4);
        syn.timestamp = input.bool().then(|| TcpTimestampRepr::new(talk.clock, 0));
        self.peer.post(&syn);
    }

    fn acknowledge_all(&mut self) {
        let talk = &mut self.conversations[self.at];
        ((self.peer.seq, self.peer.ack), self.peer.window) = (talk.marks, u16::MAX);
        talk.acknowledged = talk.marks.1;
        self.peer.post(&self.peer.segment(Plain, &[]));
        self.hear();
    }

    fn accept(&mut self, listener: TcpListener) {
        let stack = self.peer.stack();
        let Ok(stream) = listener.accept(stack) else { return };
        let port = stream.peer_addr(stack).unwrap().port();
        let talk = &mut self.conversations[usize::from(port - FIRST_PORT)];
        if std::mem::replace(&mut talk.was_opened, true) {
            stream.abort(stack).unwrap();
        } else {
            talk.stream = Some(stream);
        }
    }

    fn fire(&mut self, input: &mut Input) {
        let control = match input.u8() {
            0..200 => Plain,
            200..236 => Psh,
            236..244 => Fin,
            244..248 => Rst,
            248..252 => Syn,
            _ => {
                let acknowledges = input.bool();
                return self.synchronize(input, acknowledges);
            }
        };
        let talk = &mut self.conversations[self.at];
        // Another SYN in a handshake would move the stream's origin.
        if control == Syn && talk.read == 0 {
            return;
        }
        let seq = near(input, talk.marks.0, self.buffer);
        talk.ahead.extend((seq != talk.marks.0).then_some(seq));
        let base = input.pick(&[talk.acknowledged, talk.acknowledged, talk.marks.1]);
        let ack = near(input, base, 0);
        if (0..=talk.marks.1.0.wrapping_sub(talk.acknowledged.0))
            .contains(&ack.0.wrapping_sub(talk.acknowledged.0))
        {
            talk.acknowledged = ack;
        }
        (self.peer.seq, self.peer.ack) = (seq, ack);
        self.peer.window = input.pick(&[u16::MAX, u16::MAX, u16::MAX, 0, 1, 1000, 3000]);
        // Numbers before the first byte are those of the pattern's previous period.
        let offset = i64::from(seq.0.wrapping_sub(talk.origin.0)).rem_euclid(1_000_003);
        let len = input.pick(&[0, 0, 0, 1, 7, 100, 256, 1000, 1360]);
        let mut segment = self.peer.segment(control, pattern(offset as usize, len));
        (segment.ack_number, segment.sack_permitted, segment.max_seg_size) =
            (Some(ack), false, None);
        talk.clock = talk.clock.wrapping_add_signed(input.pick(&[0, 0, 1, 1, 9, -1, -9, i32::MAX]));
        segment.timestamp = (!input.one_in(4)).then(|| TcpTimestampRepr::new(talk.clock, 0));
        for block in &mut segment.sack_ranges[..input.below(6).saturating_sub(2)] {
            let start = near(input, talk.acknowledged, 0);
            *block = Some((start.0 as u32, near(input, start, 0).0 as u32));
        }
        let mut bytes = vec![0; segment.buffer_len()];
        let (any, unsummed) = (self.peer.to.ip().into(), ChecksumCapabilities::ignored());
        segment.emit(&mut TcpPacket::new_unchecked(&mut bytes), &any, &any, &unsummed);
        if input.one_in(16) {
            garble(input, &mut bytes, control);
        }
        if TcpPacket::new_unchecked(&bytes).fin() {
            talk.ends.push(seq + len);
        }
        let lane = if self.peer.stacks.len() > 1 { input.below(2) } else { 0 };
        self.peer.core = lane;
        self.peer.post_packet(IpProtocol::Tcp, &bytes);
        self.peer.core = 0;
    }

    /// Sends an ICMP error about one of the stack's segments.
    fn complain(&mut self, input: &mut Input) {
        let (from, to) = (self.peer.from, self.peer.to);
        let seq = near(input, self.conversations[self.at].acknowledged, 0);
        let tcp = [&to.port().to_be_bytes()[..], &from.port().to_be_bytes(), &seq.0.to_be_bytes()];
        let (protocol, kinds) = match to.is_ipv4() {
            true => (IpProtocol::Icmp, [[3, 4], [3, 1], [3, 3], [11, 0]]),
            false => (IpProtocol::Icmpv6, [[2, 0], [1, 3], [1, 4], [3, 0]]),
        };
        let mtu = input.pick(&[1280_u16, 0, 68, 576, 1400, 9000]).to_be_bytes();
        let quote = packet(to.ip(), from.ip(), IpProtocol::Tcp, &tcp.concat());
        let mut message = [&input.pick(&kinds)[..], &[0; 4], &mtu, &quote].concat();
        let mut sum = Sum::of(&message);
        if to.is_ipv6() {
            sum = sum + Sum::pseudo_header_for(from.ip(), to.ip(), protocol.into(), message.len());
        }
        message[2..4].copy_from_slice(&sum.checksum());
        self.peer.post_packet(protocol, &message);
    }

    /// Makes one of the application's calls.
    fn work(&mut self, input: &mut Input) {
        let (talk, stack) = (&mut self.conversations[self.at], self.peer.stack());
        let Some(stream) = talk.stream else { return };
        match input.below(32) {
            0..14 => {
                let len = input.pick(&[1, 100, 1460, 5000, 20_000]);
                talk.written += stream.write(stack, pattern(talk.written, len)).unwrap_or(0);
            }
            14..26 => {
                let most = input.pick(&[usize::MAX, 1, 500]);
                let read = stream.read_with(stack, |bytes| {
                    assert!(bytes == pattern(talk.read, bytes.len()), "a wrong byte was read");
                    most
                });
                talk.read += read.unwrap_or(0);
                // A peer that sends bytes beyond its own FIN may have them delivered.
                let is_reached =
                    |end: &TcpSeqNumber| end.0.wrapping_sub(talk.origin.0) as usize <= talk.read;
                assert!(read != Ok(0) || talk.ends.iter().any(is_reached), "the stream was cut");
            }
            26 => _ = stream.shutdown(stack),
            27 => _ = stream.set_keep_alive(stack, input.pick(&[Some(SECOND), None])),
            28 => _ = stream.set_timeout(stack, input.pick(&[MILLISECOND, 5 * SECOND])),
            29 => self.peer.clock.lanes.last().unwrap().borrow_mut().conditions.refusal = 0.5,
            30 => talk.stream.take().unwrap().close(stack).unwrap(),
            _ => talk.stream.take().unwrap().abort(stack).unwrap(),
        }
    }

    fn wait(&mut self, span: Duration) {
        let end = self.peer.clock.elapsed + span;
        while let Some(sent) = self.peer.segment_within(end.saturating_sub(self.peer.clock.elapsed))
        {
            self.check(&sent);
        }
    }

    fn hear(&mut self) {
        self.peer.segments().iter().for_each(|sent| self.check(sent));
        while let Some(event) = self.peer.stack().next_event() {
            if let Event::Connected(it)
            | Event::Readable(it)
            | Event::Writable(it)
            | Event::Failed(it, _) = event
            {
                assert!(self.conversations.iter().any(|talk| talk.stream == Some(it)), "{event:?}");
            }
        }
    }

    fn check(&mut self, sent: &Sent) {
        let talk = &mut self.conversations[usize::from(sent.ports.1 - FIRST_PORT)];
        let end = sent.seq + sent.payload.len() + sent.control.len();
        match sent.control {
            Rst => return,
            Syn if !talk.stack_origins.contains(&end) => {
                talk.stack_origins.push(end);
                (talk.marks.1, talk.acknowledged) = (end, end);
            }
            _ => {}
        }
        let later =
            |a: TcpSeqNumber, b: TcpSeqNumber| if b.0.wrapping_sub(a.0) > 0 { b } else { a };
        talk.marks =
            (later(talk.marks.0, sent.ack.unwrap_or(talk.origin)), later(talk.marks.1, end));
        let fits = |origin: &TcpSeqNumber| {
            let offset = sent.seq.0.wrapping_sub(origin.0) as u32 as usize;
            let end = offset + sent.payload.len();
            (end == talk.written || (end < talk.written && sent.control != Fin))
                && sent.payload == pattern(offset, sent.payload.len())
        };
        // A single zero is a probe.
        if (!sent.payload.is_empty() && sent.payload != [0]) || sent.control == Fin {
            assert!(talk.stack_origins.iter().any(fits), "not what was written: {sent:?}");
        }
    }

    /// Turns honest, to see that nothing is stuck, and then silent, to see that nothing is left.
    fn finish(mut self, listener: TcpListener, limits: &SocketLimits) {
        self.peer.clock.lanes.last().unwrap().borrow_mut().conditions.refusal = 0.0;
        self.hear();
        for at in 0..self.conversations.len() {
            self.turn_to(at);
            if let Some(stream) = self.conversations[at].stream {
                self.expect_progress(stream);
            }
        }
        for stream in self.conversations.iter_mut().filter_map(|talk| talk.stream.take()) {
            stream.abort(self.peer.stack()).unwrap();
        }
        listener.close(self.peer.stack()).unwrap();
        self.wait(130 * SECOND);
        for stack in &self.peer.stacks {
            let count = stack.counters();
            let out = count.delivered + count.handed_out + count.discarded.values().sum::<u64>();
            assert_eq!(count.received + count.handed_in, out, "{count:?}");
            assert_eq!(stack.pool().available(), stack.pool().capacity());
        }
        let remote = (self.peer.from.ip(), 1).into();
        for _ in 0..limits.connections {
            let outcome = TcpStream::connect(self.peer.stack(), remote);
            assert!(outcome != Err(SocketError::TooManySockets), "a connection has leaked");
        }
    }

    fn expect_progress(&mut self, stream: TcpStream) {
        let Ok(before @ 1..) = stream.unacknowledged(self.peer.stack()) else { return };
        // No earlier segment can reopen a window that one of these has closed (RFC 9293 §3.10.7.4).
        for seq in std::mem::take(&mut self.conversations[self.at].ahead) {
            self.acknowledge_all();
            self.peer.seq = seq;
            self.peer.post(&self.peer.segment(Plain, &[]));
        }
        for round in 0..24 {
            self.acknowledge_all();
            let stack = self.peer.stack();
            let has_failed = stream.write_room(stack).is_err_and(|error| {
                !matches!(error, SocketError::WouldBlock | SocketError::Shutdown)
            });
            if has_failed || stream.unacknowledged(stack) != Ok(before) {
                return;
            }
            self.wait(Duration::from_micros(16 << round).min(10 * SECOND));
        }
        panic!("{before} bytes are stuck: {:?}", stream.stats(self.peer.stack()));
    }
}

/// A number at `mark`, some segments from it, at the edge of a window of `reach`, or anywhere.
fn near(input: &mut Input, mark: TcpSeqNumber, reach: usize) -> TcpSeqNumber {
    let offset = match input.below(16) {
        0..7 => 0,
        7..11 => input.below(12) as i32 * input.pick(&[1460, 1440, 1000, 100]),
        11 => (input.u8() as i8).into(),
        12 => (input.u16() as i16).into(),
        13 => reach as i32 - i32::from(input.u8()) * 6 + 2,
        14 => i32::MIN.wrapping_add((input.u8() as i8).into()),
        _ => input.u32() as i32,
    };
    TcpSeqNumber(mark.0.wrapping_add(offset))
}

/// Gives a segment any options, and any flags but SYN, and leaves its payload where it belongs.
fn garble(input: &mut Input, segment: &mut Vec<u8>, control: TcpControl) {
    let (old, words) = (usize::from(segment[12] >> 4) * 4, input.below(11));
    segment.splice(20..old, (0..4 * words).map(|_| input.u8()));
    segment[12] = (5 + words as u8) << 4 | input.u8() & 0xf;
    if control != Syn {
        segment[13] = input.u8() & !2;
    }
    segment[18..20].copy_from_slice(&input.array::<2>());
}
