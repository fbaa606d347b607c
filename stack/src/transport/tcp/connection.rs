//! One connection's state, and its timers. Segments come in through `input` and leave by `output`.

use smoltcp::time::{Duration, Instant};

use super::engine::{Engine, Machine};
use super::footprint::Footprint;
use super::gate::Ticket;
use super::segment::{Control, NEVER, Options, Seq, Tuple, distance, header};
use super::sender::Sender;
use crate::net::Network;
use crate::socket_limits::{CongestionControl, SocketLimits};
use crate::transport::memory::{Arena, Plot};
use crate::transport::{Key, SocketError};

/// How long a peer may make no progress, unless the application says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a peer has to answer our SYN-ACK.
const HALF_OPEN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long resends may go unanswered before they are tried in smaller segments.
const BLACK_HOLE: Duration = Duration::from_millis(250);
/// How far the bytes may have come through an empty receive ring before it starts from its front.
const REWIND_AFTER: usize = 2048;
/// How long empty buffers stay resident.
const IDLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    SynSent,
    SynReceived,
    /// Established or closing: smoltcp knows which.
    Open,
    /// Nothing more passes on the wire. There may still be bytes to read.
    Ended,
}

/// Who is waiting for the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// A listener, once the handshake is over.
    Listener(Key),
    /// A listener's queue, in which the slot given comes next.
    Backlog(Option<u32>),
    Application,
    /// The application has closed it, and it is finishing by itself.
    Nobody,
    /// The slot is free.
    Vacant,
}

/// What the application has yet to be told.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct News {
    pub(super) connected: bool,
    pub(super) readable: bool,
    pub(super) writable: bool,
    pub(super) failed: bool,
}

/// The receiving half, beside what smoltcp holds.
pub(super) struct Receiver {
    /// The next byte expected.
    pub(super) next: Seq,
    /// The byte after the highest received, which is past `next` while there is a gap.
    pub(super) highest: Seq,
    /// What our last ACK said.
    pub(super) acknowledged: Seq,
    /// Whether the peer's FIN has been taken.
    pub(super) finished: bool,
    pub(super) ack_due: Instant,
    /// When the next challenge ACK may leave.
    pub(super) challenge_at: Instant,
}

impl Receiver {
    pub(super) fn new(next: Seq) -> Self {
        let (highest, acknowledged, challenge_at) = (next, next, Instant::ZERO);
        Self { next, highest, acknowledged, finished: false, ack_due: NEVER, challenge_at }
    }

    #[inline]
    pub(super) fn note_ack_sent(&mut self) {
        (self.acknowledged, self.ack_due) = (self.next, NEVER);
    }
}

/// What tells a quiet peer from a dead one.
pub(super) struct Vigil {
    /// When the peer last sent a valid segment.
    pub(super) heard_at: Instant,
    /// When it last acknowledged something new, or was given something to acknowledge.
    pub(super) progress_at: Instant,
    pub(super) probed_at: Instant,
    pub(super) timeout: Duration,
    pub(super) keep_alive: Option<Duration>,
    /// What to report if the timeout passes.
    pub(super) suspicion: SocketError,
}

impl Vigil {
    fn new(now: Instant) -> Self {
        Self {
            heard_at: now,
            progress_at: now,
            probed_at: now,
            timeout: DEFAULT_TIMEOUT,
            keep_alive: None,
            suspicion: SocketError::TimedOut,
        }
    }
}

pub(super) struct Connection {
    pub(super) tuple: Tuple,
    pub(super) phase: Phase,
    pub(super) owner: Owner,
    /// Whether the peer opened it.
    pub(super) is_accepted: bool,
    pub(super) news: News,
    /// Whether the application has found the send ring full.
    pub(super) awaits_room: bool,
    /// The poll after which it last made a small write.
    pub(super) wrote_after: u32,
    pub(super) stamp_origin: u32,
    pub(super) failure: Option<SocketError>,
    pub(super) machine: Machine,
    pub(super) receiver: Receiver,
    pub(super) vigil: Vigil,
    pub(super) footprint: Footprint,
    pub(super) plot: Plot,
    pub(super) ticket: Option<Ticket>,
    pub(super) sender: Sender,
}

impl Connection {
    /// Makes a vacant slot, if there is memory for its rings.
    pub(super) fn new(limits: &SocketLimits, arena: &mut Arena) -> Option<Self> {
        let (rings, plot) = arena.lend(limits.receive_buffer + limits.send_buffer)?;
        let (receive, send) = rings.split_at_mut(limits.receive_buffer);
        Some(Self {
            tuple: Tuple::NONE,
            phase: Phase::Ended,
            owner: Owner::Vacant,
            is_accepted: false,
            news: News::default(),
            awaits_room: false,
            wrote_after: 0,
            stamp_origin: 0,
            failure: None,
            machine: Machine::new(receive, send),
            receiver: Receiver::new(Seq(0)),
            vigil: Vigil::new(Instant::ZERO),
            footprint: Footprint::default(),
            plot,
            ticket: None,
            sender: Sender::new(Seq(0), limits.congestion_control, Instant::ZERO),
        })
    }

    /// Starts a connection in a vacant slot. Its SYN is numbered `first`.
    pub(super) fn begin(
        &mut self,
        tuple: Tuple,
        first: Seq,
        control: CongestionControl,
        now: Instant,
    ) {
        (self.tuple, self.phase, self.failure, self.ticket) = (tuple, Phase::SynSent, None, None);
        self.receiver = Receiver::new(Seq(0));
        self.vigil = Vigil::new(now);
        self.sender = Sender::new(first, control, now);
        self.machine.reset();
    }

    /// Empties the slot. What its rings have touched stays resident for the next connection.
    pub(super) fn vacate(&mut self) {
        (self.owner, self.news, self.awaits_room) = (Owner::Vacant, News::default(), false);
        (self.footprint.receive.at, self.footprint.scattered) = (0, 0);
    }

    pub(super) fn fail(&mut self, error: SocketError) {
        (self.phase, self.failure, self.news.failed) = (Phase::Ended, Some(error), true);
    }

    /// Fails, and tells the peer.
    pub(super) fn abort(&mut self, net: &mut Network, error: SocketError) {
        if matches!(self.phase, Phase::SynReceived | Phase::Open) {
            let reset = header(Control::Rst, self.sender.sent, Some(self.receiver.next), 0);
            self.tuple.send(net, reset, &Options::default());
        }
        self.fail(error);
    }

    /// When [`expire`](Self::expire) or [`rest`](Self::rest) next has something to do.
    #[inline]
    pub(super) fn deadline(&self) -> Instant {
        if self.phase == Phase::Ended {
            return self.rest_at();
        }
        let sender = self.sender.due.min(self.sender.gap_due);
        // An ACK that is owed at once is the business of the egress queue.
        let ack = if self.owes_ack() { NEVER } else { self.receiver.ack_due };
        sender.min(ack).min(self.give_up_at()).min(self.keep_alive_at()).min(self.rest_at())
    }

    #[inline]
    fn give_up_at(&self) -> Instant {
        let Vigil { heard_at, progress_at, timeout, keep_alive, .. } = self.vigil;
        match self.owner {
            Owner::Listener(_) => progress_at + HALF_OPEN_TIMEOUT,
            Owner::Nobody => progress_at + timeout,
            _ if self.sender.is_drained() => {
                keep_alive.map_or(NEVER, |idle| heard_at + idle + timeout)
            }

            _ => progress_at + timeout,
        }
    }

    #[inline]
    fn keep_alive_at(&self) -> Instant {
        let Vigil { heard_at, probed_at, timeout, keep_alive, .. } = self.vigil;
        let idle = match keep_alive {
            Some(idle) if self.sender.is_drained() => idle,
            _ if self.sender.is_window_closed() && self.sender.due != NEVER => timeout / 4,
            _ => return NEVER,
        };
        match self.phase {
            Phase::Open if probed_at > heard_at => probed_at + idle.min(timeout / 4),
            Phase::Open => heard_at + idle,
            _ => NEVER,
        }
    }

    #[inline]
    fn rest_at(&self) -> Instant {
        let busy_at = self.vigil.heard_at.max(self.vigil.progress_at);
        if self.can_rest() { busy_at + IDLE } else { NEVER }
    }

    /// Whether the rings have pages, and nothing in them.
    #[inline]
    pub(super) fn can_rest(&self) -> bool {
        self.plot.is_resident()
            && self.machine.tray.is_none()
            && (self.owner == Owner::Vacant
                || self.sender.queued() == 0
                    && self.receiver.highest <= self.receiver.next
                    && self.machine.unread() == 0)
    }

    /// Gives back the pages of the rings.
    pub(super) fn rest(&mut self, arena: &mut Arena) {
        arena.clear(&mut self.plot);
        self.footprint = Footprint::default();
    }

    /// Starts the receive ring from its front again, if both rings are empty. The send ring's next
    /// byte is numbered `send`.
    ///
    /// Left alone, the ring has small messages walk through all of its pages, taking a fault at each.
    /// smoltcp goes back only for a new connection, so it is taken through a handshake again.
    #[inline]
    pub(super) fn rewind(&mut self, engine: &mut Engine, send: Seq) {
        if cfg!(feature = "std")
            && self.footprint.receive.at >= REWIND_AFTER
            && self.phase == Phase::Open
            && self.sender.unacknowledged == send
            && self.machine.unread() == 0
            && self.receiver.highest == self.receiver.next
            && !(self.receiver.finished || self.sender.closing)
        {
            self.machine.reset();
            engine.establish(&mut self.machine, send, self.receiver.next);
            self.footprint.receive.at = 0;
        }
    }

    /// The window that the peer has been offered, and the room that there really is.
    #[inline]
    pub(super) fn window_and_room(&self) -> (usize, usize) {
        let room = self.machine.receive_capacity - self.machine.unread();
        (distance(self.receiver.next, self.machine.edge()), room)
    }

    /// Asks smoltcp for the window, if ours has fallen far enough behind to be worth the call.
    #[inline]
    pub(super) fn refresh_window(&mut self, engine: &mut Engine) {
        let (window, room) = self.window_and_room();
        if window < room - room / 8 {
            engine.refresh_window(&mut self.machine, self.sender.end);
        }
    }

    /// Moves the timers that were started since the poll at `then` on to `now`, when their packets
    /// really leave. The application may have taken any time in between.
    #[inline]
    pub(super) fn depart(&mut self, then: Instant, now: Instant) {
        if self.sender.postpone(then, now) {
            self.vigil.progress_at = now;
        }
    }

    /// Serves the timers that had run out by `then`.
    pub(super) fn expire(&mut self, net: &mut Network, arena: &mut Arena, then: Instant) {
        let now = net.now();
        if self.rest_at() <= then {
            self.rest(arena);
            self.sender.congestion.restart(self.sender.mss);
        }
        if self.phase == Phase::Ended {
            return;
        }
        if self.give_up_at() <= then {
            return match self.owner {
                // Its address may be forged, and has had enough from us.
                Owner::Listener(_) => self.fail(SocketError::TimedOut),
                _ => self.abort(net, self.vigil.suspicion),
            };
        }
        if self.phase != Phase::Open {
            if self.sender.due <= then {
                self.sender.repeat_syn(now);
                self.send_syn(net);
            }
            return;
        }
        if self.receiver.ack_due <= then {
            self.owe_ack();
        }
        if self.sender.gap_due <= then {
            self.sender.recover_gaps();
        }
        let is_due = self.sender.due <= then;
        if is_due {
            self.sender.expire(now);
            if self.vigil.progress_at + BLACK_HOLE <= then {
                self.sender.suspect_black_hole(self.tuple.remote.is_ipv4(), now);
            }
        }
        if is_due && self.sender.flight() == 0 || self.keep_alive_at() <= then {
            self.probe(net);
        }
    }

    /// Has an ACK leave in the next poll, on data if there is any by then.
    #[inline]
    pub(super) fn owe_ack(&mut self) {
        self.receiver.ack_due = Instant::ZERO;
    }

    #[inline]
    pub(super) fn owes_ack(&self) -> bool {
        self.receiver.ack_due == Instant::ZERO
    }
}
