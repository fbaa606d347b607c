//! Packets held until their next hop answers.

use alloc::collections::VecDeque;
use core::net::IpAddr;

use foldhash::fast::FixedState;
use pollwire_pmd::Packet;
use pollwire_pmd::ip::Outline;
use smoltcp::time::{Duration, Instant};

use crate::Discard;
use crate::net::Network;
use crate::net::egress::ethertype_of;
use crate::net::hashing::{Table, table};
use crate::net::icmp::Complaint;
use crate::net::link::Adjacency;
use crate::net::tally::Origin;
use crate::plan::Hop;

/// Long enough for every probe to be answered.
const PATIENCE: Duration = Duration::from_secs(3);

/// Enough for the fragments of the longest datagram, and no more, so that traffic for one dead
/// host cannot push out what waits for live ones.
const PER_NEIGHBOR: u16 = 128;

struct Held {
    packet: Packet,
    hop: Hop,
    origin: Origin,
    expires: Instant,
}

pub(super) struct Waiting {
    /// Oldest first.
    packets: VecDeque<Held>,
    counts: Table<Hop, u16>,
}

impl Waiting {
    pub(super) fn new(limit: usize, hasher: &FixedState) -> Self {
        Self { packets: VecDeque::with_capacity(limit), counts: table(limit, hasher) }
    }

    pub(super) fn holds_for(&self, hop: &Hop) -> bool {
        self.counts.contains_key(hop)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.packets.front().map(|held| held.expires)
    }
}

impl Network {
    /// Holds an IP packet, and asks for its next hop.
    pub(in crate::net) fn hold(&mut self, packet: Packet, hop: Hop, origin: Origin) {
        let sender = addresses(&packet).map(|(source, _)| source);
        let urgent = sender.is_some_and(|it| self.neighbors.turns.take(it, self.now, &self.hasher));
        // Waiting packets must leave buffers over to ask with, and for other traffic.
        let limit = self.limits.waiting.min(self.pool.capacity() / 2);
        if limit == 0 || self.neighbors.waiting.counts.get(&hop) >= Some(&PER_NEIGHBOR) {
            self.drop_packet(origin, Discard::NeighborBacklog, &packet);
        } else {
            // The ports' receive rings may have most of the pool.
            let held = self.neighbors.waiting.packets.len();
            if held >= limit || held > self.pool.available() {
                self.drop_oldest_waiting(Discard::NeighborBacklog);
            }
            let waiting = &mut self.neighbors.waiting;
            *waiting.counts.entry(hop).or_default() += 1;
            waiting.packets.push_back(Held { packet, hop, origin, expires: self.now + PATIENCE });
            self.tally.counters.held += u64::from(origin == Origin::Received);
        }
        self.want(hop, urgent);
    }

    /// Sends what waited for `hop`, in order.
    pub(super) fn release_waiting(&mut self, hop: Hop, adjacency: Adjacency) {
        if self.neighbors.waiting.counts.swap_remove(&hop).is_none() {
            return;
        }
        for _ in 0..self.neighbors.waiting.packets.len() {
            match self.neighbors.waiting.packets.pop_front() {
                Some(Held { packet, hop: next, origin, .. }) if next == hop => {
                    self.tally.counters.held -= u64::from(origin == Origin::Received);
                    self.enqueue(
                        packet,
                        ethertype_of(hop.address),
                        hop.interface,
                        adjacency,
                        origin,
                    );
                }
                other => self.neighbors.waiting.packets.extend(other),
            }
        }
    }

    pub(super) fn expire_waiting(&mut self, budget: usize) {
        for _ in 0..budget {
            if self.neighbors.waiting.next_deadline().is_none_or(|expires| self.now < expires) {
                return;
            }
            if let Some((packet, hop)) = self.drop_oldest_waiting(Discard::NeighborUnreachable) {
                if addresses(&packet).is_some_and(|(_, destination)| destination != hop.address) {
                    self.neighbors.silent.add(hop);
                }
                self.complain(Complaint::NoNeighbor, &packet);
            }
        }
    }

    fn drop_oldest_waiting(&mut self, reason: Discard) -> Option<(Packet, Hop)> {
        let waiting = &mut self.neighbors.waiting;
        let Held { packet, hop, origin, .. } = waiting.packets.pop_front()?;
        match waiting.counts.get_mut(&hop) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = waiting.counts.swap_remove(&hop),
        }
        self.tally.counters.held -= u64::from(origin == Origin::Received);
        self.drop_packet(origin, reason, &packet);
        Some((packet, hop))
    }
}

fn addresses(packet: &[u8]) -> Option<(IpAddr, IpAddr)> {
    Outline::parse_quoted(packet).map(|outline| outline.addresses(packet))
}
