//! One core's stack, and the turn of its loop.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::IpAddr;

use pollwire_hugepages::Pool;
use pollwire_pmd::{Queue, Status};
use smoltcp::time::Instant;

use crate::net::{Mailbox, Network};
use crate::plan::{Hop, Plan, PortId};
use crate::transport::{Shared, Transport};
use crate::{
    Conflict, Counters, LastDiscard, Limits, MAX_CORES, Misfit, Monitor, NeighborEntry,
    PortCounters, SocketMemory,
};

/// One core's place among the cores that share their ports. Send it there to make a [`Stack`].
pub struct Seat {
    mailbox: Mailbox,
    shared: Shared,
    hash_seed: u64,
}

impl Seat {
    /// Makes a seat for each of `cores` cores. The first leads: it speaks ARP and neighbor
    /// discovery for all, and must have a queue on every port.
    ///
    /// `secret` must be unpredictable. It keys hashes, sequence numbers and ports.
    ///
    /// # Panics
    ///
    /// Unless there are 1 to [`MAX_CORES`] cores, or just one without the `multicore` feature.
    pub fn group(cores: usize, secret: [u8; 32]) -> Vec<Self> {
        assert!((1..=if cfg!(feature = "multicore") { MAX_CORES } else { 1 }).contains(&cores));
        let shared = Shared::new(cores, secret);
        // Folded, so that whoever learns this seed has learned none of the transport's keys.
        let hash_seed =
            secret.as_chunks().0.iter().fold(0, |seed, part| seed ^ u64::from_le_bytes(*part));
        let seat = |mailbox| Self { mailbox, shared: shared.clone(), hash_seed };
        Mailbox::mesh(cores).into_iter().map(seat).collect()
    }

    /// The seat of a stack that runs on one core.
    pub fn alone(secret: [u8; 32]) -> Self {
        Self::group(1, secret).swap_remove(0)
    }
}

/// Everything that one core owns: its queues, pool, tables and sockets.
pub struct Stack {
    pub(crate) net: Network,
    pub(crate) transport: Transport,
}

impl Stack {
    /// Makes a stack with no port and an empty plan.
    pub fn new(seat: Seat, pool: Pool, limits: &Limits, memory: Box<dyn SocketMemory>) -> Self {
        let transport = Transport::new(&limits.sockets, seat.shared, seat.mailbox.core(), memory);
        Self { net: Network::new(seat.mailbox, seat.hash_seed, pool, limits), transport }
    }

    /// Runs one turn of the loop, and says how many packets and timers it handled.
    ///
    /// It sends what sockets have ready, runs the timers that are due, and receives. Each of the
    /// three handles at most `budget` items, so a flood delays neither sends nor timers. Replies
    /// wait for the next turn, where an ACK can ride on what the application has written meanwhile.
    #[inline]
    pub fn poll(&mut self, now: Instant, budget: usize) -> usize {
        self.net.set_time(now);
        let sent = self.transport.poll(&mut self.net, budget) + self.net.flush();
        self.net.run_timers(budget);
        let received = self.net.receive(budget, &mut self.transport);
        sent + received + self.net.flush()
    }

    /// Sends what sockets have ready without waiting for the next [`poll`](Self::poll).
    pub fn flush(&mut self) {
        self.transport.poll(&mut self.net, pollwire_pmd::MAX_BURST);
        self.net.flush();
    }

    /// The time given to the latest [`poll`](Self::poll).
    pub fn now(&self) -> Instant {
        self.net.now()
    }

    /// When to poll again if nothing arrives first. A time in the past means at once.
    pub fn next_deadline(&self) -> Instant {
        let net = self.net.next_deadline();
        self.transport.next_deadline().map_or(net, |transport| transport.min(net))
    }

    /// Prepares to sleep on the queues' descriptors, or returns `false` because there is work.
    /// Either way, call [`disarm`](Self::disarm) before the next poll.
    pub fn arm(&mut self) -> bool {
        self.net.arm()
    }

    /// Ends a sleep, or an attempt at one.
    pub fn disarm(&mut self) {
        self.net.disarm();
    }

    /// What to sleep on once armed.
    #[cfg(feature = "std")]
    pub fn descriptors(&self) -> impl Iterator<Item = std::os::fd::BorrowedFd<'_>> {
        self.net.queues().filter_map(|queue| queue.descriptor())
    }

    /// The cores that were sent something since the last call, as a bit each. Wake any that sleeps.
    pub fn take_cores_to_wake(&mut self) -> u32 {
        self.net.take_cores_to_wake()
    }

    /// This core's place in its group, from zero.
    pub fn core(&self) -> usize {
        self.net.core()
    }

    /// This core's buffers.
    pub fn pool(&self) -> &Pool {
        self.net.pool()
    }

    /// Gives this core its queue on `port`.
    ///
    /// # Panics
    ///
    /// If `port` is not below [`Limits::ports`].
    pub fn attach(&mut self, port: PortId, queue: Box<dyn Queue>) {
        let status = queue.status();
        self.net.attach(port, Some(queue), status);
    }

    /// Lets a core that has no queue on the Ethernet `port` send through the first core, which
    /// reports `status` there. Panics as [`attach`](Self::attach) does.
    pub fn attach_relay(&mut self, port: PortId, status: Status) {
        self.net.attach(port, None, status);
    }

    /// Closes this core's queue on `port`, and forgets the neighbors there.
    pub fn detach(&mut self, port: PortId) {
        self.net.detach(port);
    }

    /// Checks `plan` against the attached ports and this stack's limits. Ask the first core.
    pub fn check(&self, plan: &Plan) -> Result<(), Misfit> {
        self.net.check(plan)
    }

    /// Switches to `plan`, and returns the old one to be freed off the poll core.
    pub fn apply(&mut self, plan: Arc<Plan>) -> Arc<Plan> {
        self.net.apply(plan)
    }

    /// The plan in force.
    pub fn plan(&self) -> &Arc<Plan> {
        self.net.plan()
    }

    /// What this core has done.
    pub fn counters(&self) -> &Counters {
        self.net.counters()
    }

    /// The state of a port's link, and this core's traffic on it.
    pub fn port(&self, port: PortId) -> Option<(Status, PortCounters)> {
        self.net.port_report(port)
    }

    /// This core's copy of the neighbors, from the `first`. When one is removed, the last takes
    /// its place.
    pub fn neighbors(&self, first: usize) -> impl ExactSizeIterator<Item = NeighborEntry> {
        self.net.neighbor_entries(first)
    }

    /// What this core knows of one neighbor.
    pub fn neighbor(&self, hop: Hop) -> Option<NeighborEntry> {
        self.net.neighbor_entry(hop)
    }

    /// The latest claim to one of our addresses. Only the first core knows.
    pub fn last_conflict(&self) -> Option<Conflict> {
        self.net.last_conflict()
    }

    /// Shows `monitor` this core's frames on `port`. It is dropped when that queue is, or at once
    /// if there is none.
    pub fn add_monitor(&mut self, port: PortId, key: u64, monitor: Monitor) {
        self.net.add_monitor(port, key, monitor);
    }

    /// Drops the monitors that were added under `key`.
    pub fn remove_monitors(&mut self, key: u64) {
        self.net.remove_monitors(key);
    }

    /// The latest packet to or from `address` that this core dropped, if it is still remembered.
    pub fn last_discard(&self, address: IpAddr) -> Option<LastDiscard> {
        self.net.last_discard(address)
    }
}
