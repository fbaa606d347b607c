//! Bounds the segments that all of a core's connections have in flight together.
//!
//! Congestion control is by the connection, and allows each at least one segment. Ten thousand of
//! them would overrun a peer's receive queue, and lose lone segments, which only a timeout recovers.
//! So they wait here instead, and take turns.
//!
//! Segments are numbered as they leave. An ACK shows that its segment has left the network, and all
//! earlier ones are taken to have left too, whoever they were for. Peers that are dead or slow to
//! acknowledge therefore hold nothing while any other answers, and [`SILENCE`] covers the rest.

use smoltcp::time::{Duration, Instant};

use super::segment::NEVER;
use super::sender::Sender;
use crate::transport::slots::Worklist;

/// After this long without an answer, all that was sent is taken to have left the network.
const SILENCE: Duration = Duration::from_millis(1);
/// A later ACK was held back by the peer, and says nothing about its queue.
const PROMPT: Duration = Duration::from_millis(5);
/// On a path with a longer round trip, a flight lies in the wire rather than in a queue.
const NEAR: Duration = Duration::from_micros(300);

/// The number of a connection's latest segment, and when it left.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    number: u64,
    left_at: Instant,
}

pub(super) struct Gate {
    limit: usize,
    issued: u64,
    answered: u64,
    forget_at: Instant,
    waiting: Worklist,
}

impl Gate {
    pub(super) fn new(limit: usize, slots: usize) -> Self {
        let waiting = Worklist::new(slots);
        Self { limit, issued: 0, answered: 0, forget_at: Instant::ZERO, waiting }
    }

    /// Whether nothing is in flight.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.issued == self.answered
    }

    /// How many more segments may leave.
    #[inline]
    pub(super) fn room(&self) -> usize {
        self.limit.saturating_sub((self.issued - self.answered) as usize)
    }

    /// How many segments `sender` may send without having waited its turn.
    #[inline]
    pub(super) fn allowance(&self, sender: &Sender) -> usize {
        match self.waiting.is_empty() {
            _ if is_exempt(sender) => usize::MAX,
            true => self.room(),
            false => 0,
        }
    }

    /// Has the connection in slot `index` wait its turn.
    pub(super) fn hold(&mut self, index: u32) {
        self.waiting.push(index);
    }

    /// Whether it is some connection's turn.
    #[inline]
    pub(super) fn can_admit(&self) -> bool {
        cfg!(feature = "std") && !self.waiting.is_empty() && self.room() > 0
    }

    /// The connection whose turn it is.
    pub(super) fn admit(&mut self) -> Option<u32> {
        if self.can_admit() { self.waiting.pop() } else { None }
    }

    /// Counts `segments` that `sender` has just sent.
    #[inline]
    pub(super) fn issue(
        &mut self,
        sender: &Sender,
        segments: usize,
        now: Instant,
    ) -> Option<Ticket> {
        if is_exempt(sender) {
            return None;
        }
        if self.is_idle() {
            self.forget_at = now + SILENCE;
        }
        self.issued += segments as u64;
        Some(Ticket { number: self.issued, left_at: now })
    }

    /// Takes the news that `sender`, whose latest segment has `ticket`, has had some acknowledged.
    #[inline]
    pub(super) fn answer(&mut self, sender: &Sender, ticket: Ticket, now: Instant) {
        if now <= ticket.left_at + PROMPT {
            let flight = sender.flight();
            let behind = if flight == 0 { 0 } else { flight.div_ceil(sender.mss) };
            self.answered = self.answered.max(ticket.number.saturating_sub(behind as u64));
            self.forget_at = now + SILENCE;
        }
    }

    /// Forgets what is in flight, if nothing had answered for too long by `then`.
    #[inline]
    pub(super) fn expire(&mut self, then: Instant) {
        if self.forget_at <= then {
            self.answered = self.issued;
        }
    }

    /// When a connection that waits will have its turn, if nothing answers first.
    pub(super) fn deadline(&self) -> Instant {
        match self.room() {
            _ if self.waiting.is_empty() => NEVER,
            0 => self.forget_at,
            _ => Instant::ZERO,
        }
    }
}

/// Firmware has too few connections to be worth the code.
#[inline]
fn is_exempt(sender: &Sender) -> bool {
    !cfg!(feature = "std") || sender.timeout.shortest_round_trip() > NEAR
}
