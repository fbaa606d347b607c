//! What a connection puts on the wire.

use alloc::vec::Vec;

use pollwire_hugepages::{Buffer, HEADROOM};
use smoltcp::time::Instant;

use super::connection::{Connection, Phase};
use super::engine::Engine;
use super::segment::{Blocks, Control, HEADERS, Header, Options, Seq, Tuple, distance};
use super::sender::{Run, Sender};
use super::stamps::Stamp;
use crate::net::Network;

/// The most segments that are cut from one of smoltcp's.
pub(super) const MOST_PIECES: usize = 16;
/// Every path carries a payload of this size, so a shorter run need not ask.
const SAFE_MSS: usize = 500;

/// What a turn at sending came to.
#[derive(Default)]
pub(super) struct Turn {
    /// Packets sent, and steps taken towards bytes to resend.
    pub(super) work: usize,
    /// Those of the packets that carry data or a FIN.
    pub(super) segments: usize,
    /// Whether there is more to send as soon as there is room or budget.
    pub(super) unfinished: bool,
    /// Whether there is more to send than it was allowed.
    pub(super) held: bool,
}

impl Connection {
    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.phase == Phase::Open && (self.owes_ack() || self.sender.has_work())
    }

    /// Sends what the windows allow, within `budget` and an `allowance` of segments. `pieces` is an
    /// empty list to work in.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        net: &mut Network,
        engine: &mut Engine,
        pieces: &mut Vec<Buffer>,
        budget: usize,
        allowance: usize,
    ) -> Turn {
        let mut turn = Turn::default();
        while self.has_output() {
            let Some(run) = self.sender.next_run(net.now()) else { break };
            if turn.segments >= allowance {
                turn.held = true;
                break;
            }
            let has_room = turn.work < budget && net.has_room(self.tuple.remote);
            let Some(packet) = has_room.then(|| net.take_buffer()).flatten() else {
                turn.unfinished = true;
                break;
            };
            let segments = self.send_run(net, engine, run, packet, pieces);
            turn.segments += segments;
            turn.work += segments.max(1);
        }
        if self.phase == Phase::Open && self.owes_ack() {
            self.acknowledge(net, engine, [None; 3]);
            turn.work += usize::from(!self.owes_ack());
            turn.unfinished |= self.owes_ack();
        }
        turn
    }

    /// Sends the front of `run`, and returns the number of segments.
    ///
    /// smoltcp makes one long segment in `packet`, since its cost is by the call. The first piece
    /// leaves from where it lies, and the rest are copied out.
    #[inline]
    fn send_run(
        &mut self,
        net: &mut Network,
        engine: &mut Engine,
        run: Run,
        mut packet: Buffer,
        pieces: &mut Vec<Buffer>,
    ) -> usize {
        let (overhead, end) = (self.overhead(), self.sender.end);
        let mut wanted = distance(run.start, run.end.min(end));
        if wanted > SAFE_MSS {
            self.sender.follow_path(self.tuple.path_mss(net), net.now());
        }
        let has_fin = run.end > end;
        if has_fin {
            self.machine.close();
        }
        packet.append(packet.tailroom());
        let room = packet.len() - overhead;
        let mss = self.sender.mss.min(room);
        if wanted > mss {
            let whole = if wanted <= room { wanted.div_ceil(mss) } else { room / mss };
            pieces.extend((1..whole.min(MOST_PIECES)).map_while(|_| net.take_buffer()));
            wanted = wanted.min((1 + pieces.len()) * mss);
        }

        let mut len = 0;
        if wanted > 0 {
            let (held, room) = (self.sender.unacknowledged..end, &mut packet[overhead - HEADERS..]);
            len = engine.fetch(&mut self.machine, held, run.start, wanted, room);
            if len == 0 {
                pieces.clear();
                return 0;
            }
        } else {
            engine.refresh_window(&mut self.machine, end);
        }
        let rest = packet[overhead + len.min(mss)..overhead + len].chunks(mss);
        pieces.truncate(rest.len());
        for (piece, payload) in pieces.iter_mut().zip(rest) {
            piece.reset(HEADROOM, overhead);
            piece.extend_from_slice(payload);
        }
        packet.truncate(overhead + len.min(mss));

        let (segments, mut seq) = (1 + pieces.len(), run.start);
        let mut send = |packet: Buffer| {
            let start = seq;
            seq += packet.len() - overhead;
            let last = if has_fin { Control::Fin } else { Control::Psh };
            let header =
                self.header(if seq == end { last } else { Control::None }, start, net.now());
            self.tuple.send_packet(net, header, packet);
        };
        send(packet);
        pieces.drain(..).for_each(send);
        if self.sender.flight() == 0 {
            self.vigil.progress_at = net.now();
        }
        let sent = run.start..seq + usize::from(has_fin && seq == end);
        self.sender.note_sent(sent, segments, net.now());
        self.receiver.note_ack_sent();
        segments
    }

    /// Sends an ACK with no data, and with `blocks` if the peer understands them.
    pub(super) fn acknowledge(&mut self, net: &mut Network, engine: &mut Engine, blocks: Blocks) {
        self.refresh_window(engine);
        let blocks = if self.sender.peer.sack { blocks } else { [None; 3] };
        // Defect 5: the number is the highest sent, wherever smoltcp has gone back to.
        let ack = self.header(Control::None, self.sender.sent, net.now());
        if self.tuple.send(net, ack, &Options { blocks, ..Options::default() }) {
            self.receiver.note_ack_sent()
        } else {
            self.owe_ack()
        }
    }

    /// Answers bytes that there was no memory for. A closed window has the peer wait for as long as
    /// it takes, where an open one would have it time out. Its next resend tries again.
    pub(super) fn hold_off(&self, net: &mut Network) {
        let closed =
            Header { window: 0, ..self.header(Control::None, self.sender.sent, net.now()) };
        self.tuple.send(net, closed, &Options::default());
    }

    /// Draws an ACK from the peer with one byte that it already has (RFC 9293 §3.8.4). Linux
    /// answers a probe with no byte only twice a second.
    pub(super) fn probe(&mut self, net: &mut Network) {
        self.vigil.probed_at = net.now();
        if let Some(mut packet) = net.take_buffer() {
            packet.append(self.overhead() + 1).fill(0);
            let header = self.header(Control::None, self.sender.unacknowledged - 1, net.now());
            self.tuple.send_packet(net, header, packet);
        }
    }

    /// Sends our SYN, with an ACK if we have the peer's.
    pub(super) fn send_syn(&mut self, net: &mut Network) {
        let Some(mss) = self.tuple.path_mss(net) else { return };
        let buffer = self.machine.receive_capacity;
        let (mut syn, options) = self.sender.peer.answer(self.sender.unacknowledged, mss, buffer);
        syn.ack = syn.ack.filter(|_| self.phase == Phase::SynReceived);
        syn.stamp = self.stamp(net.now());
        self.tuple.send(net, syn, &options);
    }

    /// The bytes in front of a data segment's payload.
    #[inline]
    fn overhead(&self) -> usize {
        self.tuple.overhead() + self.sender.peer.options_len()
    }

    #[inline]
    fn stamp(&self, now: Instant) -> Option<Stamp> {
        self.sender.peer.stamp.map(|echo| Stamp::new(self.stamp_origin, now, echo))
    }

    #[inline]
    pub(super) fn header(&self, control: Control, seq: Seq, now: Instant) -> Header {
        // smoltcp's edge can step back by a rounding, so the peer is promised that much less.
        let rounding = (1 << self.machine.scale) - 1;
        let room = distance(self.receiver.next + rounding, self.machine.edge());
        let scale = self.sender.peer.window_scale.map_or(0, |_| self.machine.scale);
        let window = (room >> scale).min(u16::MAX.into());
        Header {
            control,
            seq,
            ack: Some(self.receiver.next),
            window: window as u16,
            stamp: self.stamp(now),
        }
    }
}

/// Sends as much of `bytes`, which were just written, as the windows and an `allowance` of segments
/// let leave now. `header` is that of the first. Returns what was sent, and in how many segments.
#[inline]
pub(super) fn send_fresh(
    net: &mut Network,
    tuple: &Tuple,
    sender: &mut Sender,
    mut header: Header,
    bytes: &[u8],
    allowance: usize,
) -> Option<(Run, usize)> {
    if bytes.len() > SAFE_MSS {
        sender.follow_path(tuple.path_mss(net), net.now());
    }
    let run = sender.next_run(net.now()).filter(|run| run.start == header.seq)?;
    let (mut rest, mut segments) = (&bytes[..run.end - run.start], 0);
    while !rest.is_empty() && segments < allowance && net.has_room(tuple.remote) {
        let Some(mut packet) = net.take_buffer() else { break };
        packet.append(tuple.overhead() + sender.peer.options_len());
        let (payload, after) = rest.split_at(rest.len().min(sender.mss).min(packet.tailroom()));
        packet.extend_from_slice(payload);
        header.control = if after.is_empty() { Control::Psh } else { Control::None };
        tuple.send_packet(net, header, packet);
        (header.seq, rest, segments) = (header.seq + payload.len(), after, segments + 1);
    }
    (segments > 0).then_some((run.start..header.seq, segments))
}
