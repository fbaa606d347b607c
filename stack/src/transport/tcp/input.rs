//! What a connection does with a segment.

use smoltcp::time::{Duration, Instant};

use super::connection::{Connection, Owner, Phase, Receiver};
use super::engine::Engine;
use super::guard::{self, Bounds, Passage, Verdict};
use super::handshake::Offer;
use super::segment::{Control, HEADERS, Segment, distance, within};
use super::stamps;
use crate::Discard;
use crate::net::Network;
use crate::transport::SocketError;
use crate::transport::memory::{Arena, Pressure};

/// How long the ACK of one segment waits for a reply to ride on. It is well inside a peer's least
/// timeout, and short enough that a peer that waits for it hardly stalls.
pub(super) const ACK_DELAY: Duration = Duration::from_micros(100);
/// The least time between challenge ACKs on one connection (RFC 5961 §7).
const CHALLENGE_GAP: Duration = Duration::from_millis(1);

impl Connection {
    /// Takes the options of the peer's SYN.
    pub(super) fn agree(&mut self, net: &mut Network, offer: Offer) {
        (self.phase, self.sender.peer) = (Phase::SynReceived, offer);
        self.receiver = Receiver::new(offer.first + 1);
        self.sender.follow_path(self.tuple.path_mss(net), net.now());
    }

    /// Takes a segment during the handshake. If that opens the connection and is not a SYN, it is
    /// for [`receive`](Self::receive) next.
    pub(super) fn shake_hands(
        &mut self,
        net: &mut Network,
        engine: &mut Engine,
        segment: &Segment,
    ) -> Result<(), Discard> {
        let header = &segment.header;
        let (seq, next) = (header.seq, self.receiver.next);
        let is_first = self.phase == Phase::SynSent;
        let acks_syn = header.ack == Some(self.sender.sent);
        match header.control {
            Control::Rst if if is_first { acks_syn } else { seq == next } => {
                self.fail(SocketError::Refused);
                return Ok(());
            }
            Control::Rst => return Err(Discard::OutOfWindow),
            _ if header.ack.is_some() && !acks_syn => {
                self.tuple.refuse(net, segment);
                return Err(Discard::OutOfWindow);
            }
            Control::Syn if is_first => self.agree(net, Offer::of(segment)),
            Control::Syn if !acks_syn || seq + 1 == next => {}
            _ if acks_syn && !is_first && within(next, seq, next + usize::from(u16::MAX)) => {}
            _ => return Err(Discard::OutOfWindow),
        }
        if !acks_syn {
            self.sender.repeat_syn(net.now());
            self.send_syn(net);
            return Ok(());
        }
        // The window of a SYN is never scaled. That of an ACK is read again by `receive`.
        self.sender.establish(header.window.into(), net.now());
        engine.establish(&mut self.machine, self.sender.sent, self.receiver.next);
        (self.phase, self.vigil.heard_at) = (Phase::Open, net.now());
        if header.control == Control::Syn {
            self.owe_ack();
        }
        self.news.connected = self.owner == Owner::Application;
        Ok(())
    }

    /// Takes a segment on an open connection. Its payload ends `packet`.
    #[inline]
    pub(super) fn receive(
        &mut self,
        net: &mut Network,
        engine: &mut Engine,
        arena: &mut Arena,
        segment: &Segment,
        packet: &mut [u8],
    ) -> Result<(), Discard> {
        let (bounds, now) = (self.bounds(), net.now());
        let mut passage = match guard::screen(segment, &bounds) {
            Verdict::Pass(passage) => passage,
            Verdict::Reset => {
                self.fail(SocketError::Reset);
                return Ok(());
            }
            Verdict::Challenge => {
                self.challenge(net, engine);
                return Err(Discard::OutOfWindow);
            }
            Verdict::Drop => return Err(Discard::OutOfWindow),
        };
        if !self.take_stamp(segment, now) && passage.is_news(&bounds) {
            self.challenge(net, engine);
            return Err(Discard::OutOfWindow);
        }
        if passage.len > 0 && self.owner == Owner::Nobody {
            // Nobody will read it, and the peer should know (RFC 1122 §4.2.2.13).
            self.abort(net, SocketError::Reset);
            return Err(Discard::PortClosed);
        }
        let is_starved = arena.pressure() == Pressure::Full && self.would_hoard(&passage);
        if is_starved {
            passage = Passage { seq: bounds.next, len: 0, fin: false, ..passage };
        }

        let had_gap = self.receiver.highest > bounds.next;
        let mut block = None;
        if passage.is_news(&bounds) {
            let start = packet.len() - segment.len + passage.stale;
            block = self.feed(
                engine,
                arena,
                &passage,
                &mut packet[start - HEADERS..start + passage.len],
            );
        }
        (self.vigil.heard_at, self.vigil.suspicion) = (now, SocketError::TimedOut);
        // A reader may stall for as long as it answers probes (RFC 9293 §3.8.6.1).
        if self.sender.is_window_closed() && self.owner != Owner::Nobody {
            self.vigil.progress_at = now;
        }
        self.sender.take_ack(segment, now);
        if passage.ack != bounds.unacknowledged {
            self.vigil.progress_at = now;
            self.offer_room();
        }

        let (seq, control) = (segment.header.seq, segment.header.control);
        let is_whole = passage.len == segment.len && passage.fin == (control == Control::Fin);
        if is_starved {
            self.hold_off(net);
        } else if !is_whole || passage.len > 0 && (had_gap || block.is_some()) {
            // The peer's recovery feeds on these, so each leaves at once (RFC 5681 §4.2).
            let stale = distance(seq, bounds.next).min(segment.len + control.len());
            let duplicate = (stale > 0).then(|| (seq.0 as u32, (seq + stale).0 as u32));
            self.acknowledge(net, engine, [duplicate.or(block), duplicate.and(block), None]);
        } else if passage.fin
            || distance(self.receiver.acknowledged, self.receiver.next) > self.sender.mss
        {
            self.owe_ack();
        } else if passage.len > 0 {
            self.receiver.ack_due = self.receiver.ack_due.min(now + ACK_DELAY);
        } else if seq + 1 == bounds.next {
            // A keep-alive or window probe.
            self.challenge(net, engine);
        }
        if self.receiver.finished && self.sender.closing && self.sender.is_drained() {
            if self.owes_ack() {
                self.acknowledge(net, engine, [None; 3]);
            }
            self.phase = Phase::Ended;
        }
        if is_starved { Err(Discard::SocketMemory) } else { Ok(()) }
    }

    /// Notes a segment's timestamp (RFC 7323 §4.3), or gives `false` if that shows it to be from an
    /// earlier round of the sequence numbers (§5.3).
    #[inline]
    fn take_stamp(&mut self, segment: &Segment, now: Instant) -> bool {
        let (Some(stamp), Some(recent)) = (segment.header.stamp, &mut self.sender.peer.stamp)
        else {
            return true;
        };
        if stamp.is_before(*recent) && now < self.vigil.heard_at + stamps::COMPARABLE_FOR {
            return false;
        }
        if segment.header.seq <= self.receiver.acknowledged || stamp.is_before(*recent) {
            *recent = stamp.value;
        }
        true
    }

    #[inline]
    fn bounds(&self) -> Bounds {
        Bounds {
            next: self.receiver.next,
            edge: self.machine.edge(),
            receive_span: self.machine.receive_capacity + 1,
            finished: self.receiver.finished,
            unacknowledged: self.sender.unacknowledged,
            sent: self.sender.sent,
            send_span: self.sender.widest_window.min(self.machine.send_capacity) + 1,
        }
    }

    /// Whether `passage` would take new pages for bytes that are not the next to be read.
    fn would_hoard(&self, passage: &Passage) -> bool {
        passage.len > 0
            && self.footprint.receive.furthest < self.machine.receive_capacity
            && (self.machine.unread() > 0 || passage.seq != self.receiver.next)
    }

    /// Gives smoltcp `passage`, now or later. Returns the SACK block for it, if it leaves a gap.
    #[inline]
    fn feed(
        &mut self,
        engine: &mut Engine,
        arena: &mut Arena,
        passage: &Passage,
        packet: &mut [u8],
    ) -> Option<(u32, u32)> {
        let Self { receiver, machine, footprint, .. } = self;
        let &Passage { seq, ack, len, fin, .. } = passage;
        // smoltcp alone knows what a gap or a FIN comes to.
        let is_plain =
            seq == receiver.next && receiver.highest <= seq && !fin && !self.sender.closing;
        let (gained, block) = if cfg!(feature = "std")
            && is_plain
            && engine.defer(machine, seq, ack, &packet[HEADERS..])
        {
            (len, None)
        } else {
            let (control, unread) =
                (if fin { Control::Fin } else { Control::None }, machine.unread());
            let block = engine.feed(machine, control, seq, ack, packet);
            (machine.unread() - unread, block)
        };
        receiver.next += gained + usize::from(fin);
        receiver.highest = receiver.highest.max(seq + len);
        receiver.finished |= fin;
        self.news.readable |= gained > 0 || fin;

        footprint.receive.advance(gained, machine.receive_capacity);
        let untouched = machine.receive_capacity - footprint.receive.at;
        footprint.scatter(
            len.saturating_sub(gained),
            distance(receiver.next, receiver.highest).min(untouched),
        );
        arena.charge(&mut self.plot, footprint.total());
        block
    }

    /// Tells a waiting writer of room, once there is enough to be worth a call.
    #[inline]
    fn offer_room(&mut self) {
        if self.awaits_room && self.sender.queued() <= self.machine.send_capacity / 8 * 7 {
            (self.awaits_room, self.news.writable) = (false, true);
        }
    }

    fn challenge(&mut self, net: &mut Network, engine: &mut Engine) {
        if self.receiver.challenge_at <= net.now() {
            self.receiver.challenge_at = net.now() + CHALLENGE_GAP;
            self.acknowledge(net, engine, [None; 3]);
        }
    }
}
