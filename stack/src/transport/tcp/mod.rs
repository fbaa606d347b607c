//! TCP: a table of connections, each with a smoltcp socket of its own behind a guard.
//!
//! Nothing here scans. A connection is touched when a segment names it, when the application calls,
//! when its alarm rings, or when it is in the queue of those with something to send.

mod congestion;
mod connection;
mod device;
mod engine;
mod flows;
mod gate;
mod guard;
mod handshake;
mod input;
mod listener;
mod output;
mod scoreboard;
mod segment;
mod sender;
mod stream;
mod time_wait;
mod timeout;
mod timers;
mod tray;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem::take;

use pollwire_hugepages::Buffer;

use smoltcp::time::Instant;

pub(crate) use listener::DEFAULT_BACKLOG;
pub(crate) use stream::Source;
pub use stream::StreamStats;

use super::memory::{Arena, Pressure};
use super::ports::Ports;
use super::slots::{Kind, Slots, Worklist};
use super::{Key, Shared, SocketError, SocketLimits};
use crate::Discard;
use crate::net::{Datagram, Network, Notice, NoticeKind};
use connection::{Connection, News, Owner, Phase};
use engine::Engine;
use flows::Flows;
use gate::Gate;
use handshake::Sequencer;
use listener::Listener;
use segment::{Control, NEVER, Segment, Seq, Tuple, within};
use time_wait::{Remains, TimeWait};
use timers::Timers;
use tray::Tray;

/// One thing that has happened to a stream.
pub(crate) enum Readiness {
    Connected,
    Readable,
    Writable,
    Failed(SocketError),
}

/// One core's connections and listeners.
pub(crate) struct Tcp {
    limits: SocketLimits,
    connections: Slots<Connection>,
    listeners: Slots<Listener>,
    ports: Ports,
    flows: Flows,
    time_wait: TimeWait,
    timers: Timers,
    gate: Gate,
    /// Connections that may have something to send.
    egress: Worklist,
    /// Connections that the application has had make packets, which leave in the next poll.
    departing: Worklist,
    /// Connections with news for the application.
    ready: Worklist,
    /// Listeners with connections to accept.
    incoming: Worklist,
    half_open: usize,
    /// The time of the previous poll.
    polled_at: Instant,
    /// How many polls there have been, modulo 2³².
    polls: u32,
    sequencer: Sequencer,
    engine: Engine,
    /// The tray, unless it is lent.
    tray: Option<Box<Tray>>,
    /// The connection that has it until the next poll, which also sets that connection's alarm.
    borrower: Option<u32>,
    pieces: Vec<Buffer>,
}

impl Tcp {
    pub(super) fn new(
        limits: &SocketLimits,
        shared: &Shared,
        core: usize,
        arena: &mut Arena,
    ) -> Self {
        let (slots, secret) = (limits.connections, &shared.secret);
        let mut connections = Slots::new(Kind::Stream, slots);
        if !arena.is_lazy() {
            connections.fill(|| Connection::new(limits, arena));
        }
        Self {
            limits: limits.clone(),
            connections,
            listeners: Slots::new(Kind::Listener, limits.listeners),
            ports: Ports::new(limits.listeners, &shared.tcp, core, secret.derive("tcp ports")),
            flows: Flows::new(slots, secret.derive("flows")),
            time_wait: TimeWait::new(slots, secret.derive("time-wait")),
            timers: Timers::new(slots),
            gate: Gate::new(limits.in_flight, slots),
            egress: Worklist::new(slots),
            departing: Worklist::new(slots),
            ready: Worklist::new(slots),
            incoming: Worklist::new(limits.listeners),
            half_open: 0,
            polled_at: Instant::ZERO,
            polls: 1,
            sequencer: Sequencer::new(secret, core),
            engine: Engine::new(),
            tray: Some(Box::new(Tray::new(limits.receive_buffer))),
            borrower: None,
            pieces: Vec::with_capacity(output::MOST_PIECES),
        }
    }

    #[inline]
    pub(super) fn poll(&mut self, net: &mut Network, arena: &mut Arena, budget: usize) -> usize {
        // Timers go by the previous poll's time. If this thread has been held up, the ACKs that
        // came meanwhile are then read before anything is taken for lost.
        let then = core::mem::replace(&mut self.polled_at, net.now());
        self.polls = self.polls.wrapping_add(1);
        while let Some(index) = self.departing.pop() {
            self.connections[index].depart(then, net.now());
        }
        if let Some(index) = self.borrower.take() {
            self.take_tray_back(arena, index);
        }
        if self.timers.earliest() <= then {
            self.ring_alarms(net, arena, then, budget);
        }
        self.gate.expire(then);
        if self.has_senders() { self.transmit(net, arena, budget) } else { 0 }
    }

    #[inline(never)]
    fn take_tray_back(&mut self, arena: &mut Arena, index: u32) {
        let machine = &mut self.connections[index].machine;
        self.engine.catch_up(machine);
        self.tray = machine.tray.take();
        self.set_alarm(arena, index);
    }

    fn ring_alarms(&mut self, net: &mut Network, arena: &mut Arena, then: Instant, budget: usize) {
        for _ in 0..budget {
            let Some(index) = self.timers.pop(then) else { break };
            self.connections[index].expire(net, arena, then);
            self.settle(arena, index);
        }
    }

    #[inline]
    fn has_senders(&self) -> bool {
        !self.egress.is_empty() || self.gate.can_admit()
    }

    fn transmit(&mut self, net: &mut Network, arena: &mut Arena, budget: usize) -> usize {
        let mut work = 0;
        for _ in 0..self.egress.len().min(budget) {
            let Some(index) = (work < budget).then(|| self.egress.pop()).flatten() else { break };
            let allowance = self.gate.allowance(&self.connections[index].sender);
            work += self.give_turn(net, arena, index, budget - work, allowance);
        }
        // Those who have waited get a budget of their own, so that ACKs cannot crowd them out.
        let mut admitted = 0;
        while admitted < budget
            && let Some(index) = self.gate.admit()
        {
            admitted +=
                self.give_turn(net, arena, index, budget - admitted, self.gate.room()).max(1);
        }
        work + admitted
    }

    /// Lets a connection send, and queues it again if it has more. Returns the work done.
    #[inline(never)]
    fn give_turn(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        index: u32,
        budget: usize,
        allowance: usize,
    ) -> usize {
        let connection = &mut self.connections[index];
        let turn = connection.transmit(net, &mut self.engine, &mut self.pieces, budget, allowance);
        if turn.segments > 0 {
            connection.ticket = self.gate.issue(&connection.sender, turn.segments, net.now());
        }
        if turn.held {
            self.gate.hold(index);
        }
        if turn.unfinished {
            self.egress.push(index);
        }
        self.set_alarm(arena, index);
        turn.work
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        if !self.egress.is_empty() || self.borrower.is_some() {
            return Some(Instant::ZERO);
        }
        Some(self.timers.earliest().min(self.gate.deadline())).filter(|&at| at != NEVER)
    }

    #[inline]
    pub(super) fn deliver(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        datagram: &mut Datagram<'_>,
    ) -> Result<(), Discard> {
        let segment = Segment::parse(datagram.payload());
        let segment = segment.ok_or(Discard::Malformed)?;
        if segment.len > engine::LONGEST_PAYLOAD {
            return Err(Discard::Malformed);
        }

        let index = match self.flows.route(datagram, &segment) {
            Some(index)
                if self.connections[index].phase == Phase::SynReceived
                    && self.pass_on_stray(net, index, &segment, datagram) =>
            {
                return Ok(());
            }
            Some(index) => index,
            None => match self.greet(net, arena, &segment, datagram)? {
                Some(index) => index,
                None => return Ok(()),
            },
        };
        let outcome = self.take_segment(net, arena, index, &segment, datagram.bytes);
        self.settle(arena, index);
        outcome
    }

    #[inline]
    fn take_segment(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        index: u32,
        segment: &Segment,
        packet: &mut [u8],
    ) -> Result<(), Discard> {
        if self.connections[index].phase != Phase::Open {
            self.advance_handshake(net, index, segment)?;
            if self.connections[index].phase != Phase::Open
                || segment.header.control == Control::Syn
            {
                return Ok(());
            }
        }
        let connection = &mut self.connections[index];
        if let Some(tray) = self.tray.take() {
            (connection.machine.tray, self.borrower) = (Some(tray), Some(index));
        }
        let unacknowledged = connection.sender.unacknowledged;
        let outcome = connection.receive(net, &mut self.engine, arena, segment, packet);
        if connection.sender.unacknowledged != unacknowledged
            && let Some(ticket) = connection.ticket
        {
            self.gate.answer(&connection.sender, ticket, net.now());
        }
        if connection.phase == Phase::Ended && connection.machine.is_in_time_wait() {
            let remains =
                Remains { sent: connection.sender.sent, received: connection.receiver.next };
            self.time_wait.insert(&connection.tuple, remains, net.now());
        }
        outcome
    }

    /// Takes an ICMP error, if it quotes a segment that is in flight (RFC 5927 §4.1).
    pub(super) fn notify(&mut self, net: &mut Network, arena: &mut Arena, notice: &Notice) {
        let Some(index) = self.flows.find(&Tuple::new(notice.local, notice.remote)) else { return };
        let connection = &mut self.connections[index];
        let sender = &connection.sender;
        if !within(sender.unacknowledged - 1, Seq(notice.sequence as i32), sender.sent) {
            return;
        }
        match (notice.kind, connection.phase) {
            (NoticeKind::TooBig(mtu), Phase::Open) => {
                let before = sender.mss;
                net.lower_path_mtu(connection.tuple.remote, mtu);
                connection.sender.follow_path(connection.tuple.path_mss(net), net.now());
                if connection.sender.mss < before {
                    connection.sender.resend_all();
                }
            }
            (NoticeKind::TooBig(_), _) => {}
            // Routes come back, so an open connection only takes note (RFC 1122 §4.2.3.9).
            (_, Phase::Open) => connection.vigil.suspicion = SocketError::Unreachable,
            (NoticeKind::PortUnreachable, _) => connection.fail(SocketError::Refused),
            (NoticeKind::Unreachable, _) => connection.fail(SocketError::Unreachable),
        }
        self.settle(arena, index);
    }

    /// Takes a slot for a connection whose SYN is numbered `first`.
    fn open(
        &mut self,
        arena: &mut Arena,
        tuple: Tuple,
        first: Seq,
        owner: Owner,
        now: Instant,
    ) -> Result<u32, SocketError> {
        if arena.pressure() == Pressure::Full {
            return Err(SocketError::OutOfMemory);
        }
        let index = self.connections.take(|| Connection::new(&self.limits, arena))?;
        self.connections[index].begin(tuple, first, self.limits.congestion_control, now);
        self.connections[index].owner = owner;
        self.half_open += usize::from(matches!(owner, Owner::Listener(_)));
        self.flows.insert(tuple, index);
        Ok(index)
    }

    /// Puts a connection that has changed in the queues where it now belongs.
    #[inline]
    fn settle(&mut self, arena: &mut Arena, index: u32) {
        let connection = &self.connections[index];
        if connection.owner == Owner::Application && connection.news != News::default() {
            self.ready.push(index);
        }
        if connection.has_output() {
            self.egress.push(index);
        } else if connection.phase == Phase::Ended {
            self.retire(index);
        }
        self.set_alarm(arena, index);
    }

    /// Frees the tuple of a connection that has ended, and its slot unless someone will ask for it.
    fn retire(&mut self, index: u32) {
        self.flows.remove(index);
        let connection = &mut self.connections[index];
        if let owner @ (Owner::Listener(_) | Owner::Nobody) = connection.owner {
            self.half_open -= usize::from(owner != Owner::Nobody);
            connection.vacate();
            self.connections.release(index);
        }
    }

    #[inline(always)]
    fn set_alarm(&mut self, arena: &mut Arena, index: u32) {
        if self.borrower == Some(index) {
            return;
        }
        // A busy connection's alarm is nearly always about to ring, and only a gap cannot wait for it.
        let can_wait = self.timers.rings_by(index, self.polled_at + input::ACK_DELAY)
            && self.connections[index].sender.gap_due == NEVER;
        if !can_wait || arena.pressure() >= Pressure::High {
            self.reset_alarm(arena, index);
        }
    }

    fn reset_alarm(&mut self, arena: &mut Arena, index: u32) {
        let connection = &mut self.connections[index];
        if arena.pressure() >= Pressure::High && connection.can_rest() {
            connection.rest(arena);
        }
        self.timers.arm(index, connection.deadline(), self.polled_at);
    }

    #[inline]
    pub(super) fn has_events(&self) -> bool {
        !self.ready.is_empty() || !self.incoming.is_empty()
    }

    /// The next listener that has had a connection come in.
    #[inline]
    pub(crate) fn next_incoming(&mut self) -> Option<Key> {
        core::iter::from_fn(|| self.incoming.pop()).find_map(|index| self.listeners.key(index))
    }

    /// The next thing that has happened to a stream.
    #[inline]
    pub(crate) fn next_ready(&mut self) -> Option<(Key, Readiness)> {
        loop {
            let index = self.ready.pop()?;
            let Some(key) = self.connections.key(index) else { continue };
            let Connection { news, failure, .. } = &mut self.connections[index];
            let readiness = match *failure {
                _ if take(&mut news.connected) => Readiness::Connected,
                _ if take(&mut news.readable) => Readiness::Readable,
                _ if take(&mut news.writable) => Readiness::Writable,
                Some(error) if take(&mut news.failed) => Readiness::Failed(error),
                _ => continue,
            };
            if *news != News::default() {
                self.ready.push(index);
            }
            return Some((key, readiness));
        }
    }
}
