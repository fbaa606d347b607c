//! Peers that mean harm: random segments, floods, forged cookies and forged ICMP.

use std::time::Duration;

use allocation_counter::measure;
use pollwire_stack::{Discard, Event, Instant, SocketError, SocketLimits, TcpStream};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::TcpControl::{Fin, None as Plain, Psh, Rst, Syn};
use smoltcp::wire::{IpProtocol, TcpPacket, TcpSeqNumber, checksum};

use crate::exchange::pattern;
use crate::peer::{Peer, Sent, packet};
use crate::world::{MILLISECOND, SECOND, v4, v6};

/// One connection under fire. Whatever sequence number a segment of ours has, its payload is what
/// belongs there, so any other byte that is read, or that is sent to us, is the stack's fault.
struct Siege {
    stream: TcpStream,
    /// The numbers of the first byte from the peer, and of the first to it.
    origins: (TcpSeqNumber, TcpSeqNumber),
    /// The highest numbers that the stack has acknowledged and sent.
    marks: (TcpSeqNumber, TcpSeqNumber),
    read: usize,
    written: usize,
    buffer: usize,
}

impl Siege {
    fn begin(peer: &mut Peer, random: &mut fastrand::Rng, buffer: usize) -> Self {
        peer.from.set_port(peer.from.port() % 60_000 + 1);
        (peer.seq, peer.window) = (TcpSeqNumber(random.i32(..)), random.u16(..));
        let stream = peer.open_with(|syn| {
            syn.window_scale = random.bool().then(|| random.u8(..16));
            syn.max_seg_size = random.bool().then(|| random.u16(..2000));
            syn.sack_permitted = random.bool();
        });
        let origins = (peer.seq, peer.ack);
        Self { stream, origins, marks: origins, read: 0, written: 0, buffer }
    }

    fn fire(&self, peer: &mut Peer, random: &mut fastrand::Rng) {
        let mut near = |mark: TcpSeqNumber, reach: i32, flight: bool| {
            let offset = match random.u8(..16) {
                0..=6 => 0,
                7..=9 => random.i32(-3000..3000),
                10 => random.i32(-2..3),
                11 | 12 if flight => -random.i32(0..8) * 1460,
                11 => reach + random.i32(-1500..3),
                12 => random.i32(-reach..2 * reach),
                13 => i32::MIN.wrapping_add(random.i32(-3..3) + reach * random.i32(0..2)),
                14 => random.i32(..),
                _ => random.i32(-20_000..20_000),
            };
            TcpSeqNumber(mark.0.wrapping_add(offset))
        };
        (peer.seq, peer.ack) =
            (near(self.marks.0, self.buffer as i32, false), near(self.marks.1, 9000, true));
        let blocks =
            [(); 3].map(|()| [(); 2].map(|()| near(self.marks.1, 9000, true).0 as u32).into());
        peer.window = [0, 1, 1000, u16::MAX, random.u16(..)][random.usize(..5)];
        let control = match random.u16(..1000) {
            0..2 => Rst,
            2..8 => Fin,
            8..20 => Syn,
            20..200 => Psh,
            _ => Plain,
        };
        // Numbers before the first byte are those of the pattern's previous period.
        let offset = i64::from(peer.seq.0.wrapping_sub(self.origins.0.0)).rem_euclid(1_000_003);
        let len = [0, 0, 1, random.usize(..100), random.usize(..=1400)][random.usize(..5)];
        let mut segment = peer.segment(control, pattern(offset as usize, len));
        let count = random.usize(..8).saturating_sub(4);
        segment.sack_ranges[..count].copy_from_slice(&blocks.map(Some)[..count]);
        segment.ack_number = segment.ack_number.filter(|_| random.u8(..) > 0);
        // A SYN would start a connection of its own once this one is over.
        if control == Syn {
            (segment.ack_number, segment.sack_ranges) = (Some(peer.ack), [None; 3]);
        }
        peer.post(&segment);
    }

    fn check(&mut self, sent: &Sent) {
        if sent.control == Rst {
            return;
        }
        self.marks.0 = self.marks.0.max(sent.ack.unwrap());
        self.marks.1 = self.marks.1.max(sent.seq + sent.payload.len() + sent.control.len());
        // A single zero is a probe.
        if !sent.payload.is_empty() && sent.payload != [0] {
            let offset = sent.seq - self.origins.1;
            assert!(offset + sent.payload.len() <= self.written);
            assert!(sent.payload == pattern(offset, sent.payload.len()), "a wrong byte was sent");
        }
    }

    /// Reads, writes or shuts down. Returns whether the connection is still worth firing at.
    fn work(&mut self, peer: &mut Peer, random: &mut fastrand::Rng) -> bool {
        let outcome = match random.u8(..100) {
            0 => self.stream.shutdown(peer.stack()),
            1..50 => {
                let written =
                    self.stream.write(peer.stack(), pattern(self.written, random.usize(..9000)));
                written.map(|written| self.written += written)
            }
            _ => {
                let read = self.stream.read_with(peer.stack(), |bytes| {
                    assert!(bytes == pattern(self.read, bytes.len()), "a wrong byte was read");
                    bytes.len() >> random.u8(..2)
                });
                read.map(|read| self.read += read)
            }
        };
        matches!(outcome, Ok(()) | Err(SocketError::WouldBlock | SocketError::Shutdown))
            && random.u8(..100) > 0
    }
}

#[test]
fn ten_million_random_segments_corrupt_nothing() {
    let (mut read, mut resent) = (0, 0);
    for (seed, buffer) in [1000, 8192, 65_535, 65_536, 256 << 10].into_iter().enumerate() {
        let limits =
            SocketLimits { receive_buffer: buffer, send_buffer: buffer, ..SocketLimits::default() };
        let (mut peer, random) =
            (Peer::with(&limits, 1), &mut fastrand::Rng::with_seed(seed as u64));
        let mut fired = 0;
        while fired < 2_000_000 {
            let mut siege = Siege::begin(&mut peer, random, buffer);
            while siege.work(&mut peer, random) {
                for _ in 0..random.u8(1..8) {
                    siege.fire(&mut peer, random);
                    fired += 1;
                }
                if random.u8(..20) == 0 {
                    peer.clock.elapsed += Duration::from_micros(random.u64(..20_000));
                }
                peer.segments().iter().for_each(|sent| siege.check(sent));
            }
            read += siege.read;
            resent += siege.stream.stats(peer.stack()).unwrap().resent_segments;
            siege.stream.abort(peer.stack()).unwrap();
            peer.segments();
        }
    }
    // The segments did get through to reassembly and to loss recovery.
    println!("{read} bytes read, {resent} segments resent");
    assert!(read > 10 << 20 && resent > 10_000);
}

#[test]
fn a_segment_too_long_for_ipv4_does_not_end_the_stream_early() {
    let mut peer = Peer::new();
    peer.from.set_ip(v6(1));
    peer.to.set_ip(v6(2));
    let stream = peer.open();
    let (giant, mut bytes) = (peer.segment(Fin, pattern(0, 65_500)), vec![0; 65_520]);
    let (from, to, summed) = (v6(1).into(), v6(2).into(), ChecksumCapabilities::default());
    giant.emit(&mut TcpPacket::new_unchecked(&mut bytes), &from, &to, &summed);
    for (offset, piece) in (0..).step_by(1400).zip(bytes.chunks(1400)) {
        let [high, low] = (offset as u16 | u16::from(piece.len() == 1400)).to_be_bytes();
        let header = [IpProtocol::Tcp.into(), 0, high, low, 0, 0, 0, 1];
        peer.post_packet(IpProtocol::Ipv6Frag, &[&header, piece].concat());
    }
    peer.segments();
    assert_eq!(stream.read(peer.stack(), &mut [0]), Err(SocketError::WouldBlock));
    assert_eq!(peer.stack().counters().discarded[Discard::Malformed], 1);
}

/// Sends `count` SYNs from addresses that never answer. Returns what the stack allocated meanwhile.
fn flood(peer: &mut Peer, random: &mut fastrand::Rng, count: usize) -> u64 {
    let (real, mut allocations) = (peer.from, 0);
    for _ in 0..count / 25 {
        for _ in 0..25 {
            peer.from = ([198, 19, random.u8(..), random.u8(1..255)], random.u16(1..)).into();
            peer.post(&peer.segment(Syn, &[]));
        }
        peer.clock.elapsed += Duration::from_micros(50);
        // The answers are lost before the test's link would allocate for them.
        peer.clock.lanes[1].borrow_mut().lose = usize::MAX;
        let now = Instant::from_micros(peer.clock.elapsed.as_micros() as i64);
        allocations += measure(|| _ = peer.stack().poll(now, 64)).count_total;
    }
    peer.clock.lanes[1].borrow_mut().lose = 0;
    peer.from = real;
    allocations
}

#[test]
fn real_clients_connect_during_a_million_syns_and_memory_stays_flat() {
    let (mut peer, random) = (Peer::new(), &mut fastrand::Rng::with_seed(1));
    let listener = peer.listen();
    assert!(flood(&mut peer, random, 2000) > 0, "the first SYNs are given slots");
    for client in 0..1000 {
        assert_eq!(flood(&mut peer, random, 1000), 0);
        peer.from.set_port(10_000 + client);
        peer.shake_hands(|_| {});
        let stream = listener.accept(peer.stack()).unwrap();
        // Slots are dense, so this counts every connection that the flood has made.
        assert!(stream.index() <= 1024);
        peer.send(Plain, b"hello");
        assert_eq!(peer.drain(stream), b"hello");
        stream.abort(peer.stack()).unwrap();
    }
    assert!(peer.stack().counters().received > 1_000_000);
}

/// A stack so small that it answers every SYN with a cookie.
fn cookie_peer() -> Peer {
    Peer::with(&SocketLimits { connections: 2, ..SocketLimits::default() }, 1)
}

#[test]
fn a_cookie_keeps_the_options() {
    let mut peer = cookie_peer();
    peer.window = 1000;
    let stream = peer.open_with(|syn| (syn.max_seg_size, syn.window_scale) = (Some(1300), Some(2)));
    stream.write(peer.stack(), pattern(0, 10_000)).unwrap();
    let sizes: Vec<_> = peer.segments().iter().map(|sent| sent.payload.len()).collect();
    assert_eq!(sizes, [1220; 3]);
}

#[test]
fn forged_and_stale_cookies_open_nothing() {
    let mut peer = cookie_peer();
    let listener = peer.listen();
    let cookie = peer.send(Syn, &[])[0].seq;
    for bit in 0..32 {
        peer.ack = TcpSeqNumber(cookie.0 ^ 1 << bit) + 1;
        peer.send(Plain, &[]);
    }
    peer.segment_within(50 * SECOND);
    peer.send_with(Syn, &[], |other| (other.src_port, other.seq_number) = (1, TcpSeqNumber(1)));
    peer.segment_within(20 * SECOND);
    peer.ack = cookie + 1;
    peer.send(Plain, &[]);
    assert_eq!(listener.accept(peer.stack()), Err(SocketError::WouldBlock));
}

#[test]
fn a_half_open_connection_is_retried_and_then_forgotten() {
    let mut peer = Peer::new();
    let listener = peer.listen();
    let answer = peer.send(Syn, &[]).swap_remove(0);
    let repeats: Vec<_> = std::iter::from_fn(|| peer.segment_within(10 * SECOND)).collect();
    assert!((3..10).contains(&repeats.len()) && repeats.iter().all(|repeat| *repeat == answer));
    peer.ack = answer.seq + 1;
    assert_eq!(peer.send(Plain, &[])[0].control, Rst);
    assert_eq!(listener.accept(peer.stack()), Err(SocketError::WouldBlock));
}

#[test]
fn sequence_numbers_and_ports_follow_no_pattern() {
    let mut peer = Peer::new();
    let mut connect = |port| {
        TcpStream::connect(peer.stack(), (v4(1), port).into()).unwrap();
        let syn = peer.wait_for_segment();
        [syn.seq.0, syn.ports.0.into()]
    };
    let syns: Vec<_> = (1..=64).map(&mut connect).collect();
    for field in 0..2 {
        let steps = syns.windows(2).map(|pair| pair[1][field].wrapping_sub(pair[0][field]) >> 8);
        assert!(steps.collect::<std::collections::HashSet<_>>().len() > 48);
    }
}

/// Sends an ICMP error of `kind` and `code` about a segment numbered `seq`.
fn complain(peer: &mut Peer, [kind, code]: [u8; 2], mtu: u16, seq: TcpSeqNumber) -> Vec<Sent> {
    let tcp =
        [&peer.to.port().to_be_bytes()[..], &peer.from.port().to_be_bytes(), &seq.0.to_be_bytes()];
    let quoted = packet(peer.to.ip(), peer.from.ip(), IpProtocol::Tcp, &tcp.concat());
    let mut message = [&[kind, code, 0, 0, 0, 0][..], &mtu.to_be_bytes(), &quoted].concat();
    let (from, to) = (peer.from.ip().into(), peer.to.ip().into());
    let pseudo_header =
        checksum::pseudo_header(&from, &to, IpProtocol::Icmpv6, message.len() as u32);
    let sum = !checksum::combine(&[
        checksum::data(&message),
        if peer.to.is_ipv4() { 0 } else { pseudo_header },
    ]);
    message[2..4].copy_from_slice(&sum.to_be_bytes());
    peer.post_packet(
        if peer.to.is_ipv4() { IpProtocol::Icmp } else { IpProtocol::Icmpv6 },
        &message,
    );
    peer.segments()
}

#[test]
fn too_big_is_believed_only_about_data_in_flight() {
    for (ends, too_big, mss) in [([v4(1), v4(2)], [3, 4], 1260), ([v6(1), v6(2)], [2, 0], 1240)] {
        let mut peer = Peer::new();
        peer.from.set_ip(ends[0]);
        peer.to.set_ip(ends[1]);
        let (stream, start) = (peer.open(), peer.ack);
        stream.write(peer.stack(), pattern(0, 2 * mss)).unwrap();
        peer.segments();
        assert_eq!(complain(&mut peer, too_big, 1280, start + 100_000), []);
        let resent = complain(&mut peer, too_big, 1300, start);
        let payloads: Vec<_> = resent.iter().map(|sent| &sent.payload).collect();
        assert_eq!(payloads, [pattern(0, mss), pattern(mss, mss)]);
    }
}

#[test]
fn unreachable_does_not_end_an_open_connection_but_explains_its_timeout() {
    let mut peer = Peer::new();
    let (stream, start) = (peer.open(), peer.ack);
    stream.set_timeout(peer.stack(), 100 * MILLISECOND).unwrap();
    stream.write(peer.stack(), b"anyone?").unwrap();
    peer.segments();
    complain(&mut peer, [3, 1], 0, start);
    assert_eq!(peer.stack().next_event(), None);
    while peer.wait_for_segment().control != Rst {}
    assert_eq!(peer.stack().next_event(), Some(Event::Failed(stream, SocketError::Unreachable)));
}

#[test]
fn one_far_byte_is_not_charged_a_whole_buffer() {
    let mut peer = Peer::with(&SocketLimits { memory: 1 << 20, ..SocketLimits::default() }, 1);
    // The fourth buffer would pass the limit, and the fifth connection would be refused.
    for port in 1..=100 {
        peer.from.set_port(port);
        peer.open_with(|syn| syn.window_scale = Some(7));
        let acks = peer.send_with(Plain, b"x", |far| far.seq_number += 300_000);
        assert_eq!(acks[0].ack, Some(peer.seq));
    }
    let discarded = peer.stack().counters().discarded;
    assert_eq!(discarded[Discard::SocketMemory] + discarded[Discard::OutOfWindow], 0);
}
