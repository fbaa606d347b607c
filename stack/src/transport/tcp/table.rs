//! One core's tables, and how a connection enters them, moves among their queues and leaves.

use alloc::boxed::Box;
use alloc::vec::Vec;

use pollwire_hugepages::Buffer;
use smoltcp::time::Instant;

use super::connection::{Connection, News, Owner, Phase};
use super::engine::Engine;
use super::flows::Flows;
use super::gate::Gate;
use super::handshake::Sequencer;
use super::input::ACK_DELAY;
use super::listener::Listener;
use super::output::MOST_PIECES;
use super::segment::{NEVER, Seq, Tuple};
use super::time_wait::TimeWait;
use super::timers::Timers;
use super::tray::Tray;
use crate::socket_limits::SocketLimits;
use crate::transport::memory::{Arena, Pressure};
use crate::transport::ports::Ports;
use crate::transport::slots::{Kind, Slots, Worklist};
use crate::transport::{Shared, SocketError};

/// One core's connections and listeners.
pub(crate) struct Tcp {
    pub(super) limits: SocketLimits,
    pub(super) connections: Slots<Connection>,
    pub(super) listeners: Slots<Listener>,
    pub(super) ports: Ports,
    pub(super) flows: Flows,
    pub(super) time_wait: TimeWait,
    pub(super) timers: Timers,
    pub(super) gate: Gate,
    /// Connections that may have something to send.
    pub(super) egress: Worklist,
    /// Connections that the application has had make packets, which leave in the next poll.
    pub(super) departing: Worklist,
    /// Connections with news for the application.
    pub(super) ready: Worklist,
    /// Listeners with connections to accept.
    pub(super) incoming: Worklist,
    pub(super) half_open: usize,
    /// The time of the previous poll.
    pub(super) polled_at: Instant,
    /// How many polls there have been, modulo 2³².
    pub(super) polls: u32,
    pub(super) sequencer: Sequencer,
    pub(super) engine: Engine,
    /// The tray, unless it is lent. Firmware saves its memory and its code.
    pub(super) tray: Option<Box<Tray>>,
    /// The connection that has it until the next poll, which also sets that connection's alarm.
    pub(super) borrower: Option<u32>,
    pub(super) pieces: Vec<Buffer>,
}

impl Tcp {
    pub(in crate::transport) fn new(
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
            tray: cfg!(feature = "std").then(|| Box::new(Tray::new(limits.receive_buffer))),
            borrower: None,
            pieces: Vec::with_capacity(MOST_PIECES),
        }
    }

    /// Takes a slot for a connection whose SYN is numbered `first`.
    pub(super) fn open(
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
        self.connections[index].stamp_origin = self.sequencer.stamp_origin(&tuple);
        self.connections[index].owner = owner;
        self.connections[index].is_accepted = matches!(owner, Owner::Listener(_));
        self.half_open += usize::from(matches!(owner, Owner::Listener(_)));
        self.flows.insert(tuple, index);
        Ok(index)
    }

    /// Puts a connection that has changed in the queues where it now belongs.
    #[inline]
    pub(super) fn settle(&mut self, arena: &mut Arena, index: u32) {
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
    pub(super) fn set_alarm(&mut self, arena: &mut Arena, index: u32) {
        if self.borrower == Some(index) {
            return;
        }
        // A busy connection's alarm is nearly always about to ring, and only a gap cannot wait for it.
        let can_wait = self.timers.rings_by(index, self.polled_at + ACK_DELAY)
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
}
