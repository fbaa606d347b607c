//! This core's side of each port: its queue, the frames waiting for it, and its link's state.

use alloc::boxed::Box;
use alloc::vec::Vec;

use pollwire_pmd::{Burst, Destination, LinkAddress, MAX_BURST, Packet, Queue, Status};

use super::link::{self, Adjacency};
use super::monitor::{Direction, Monitors};
use crate::plan::PortId;
use crate::{Limits, MAX_PORTS, PortCounters};

pub(super) struct Attachment {
    /// A core without one sends through the first core.
    pub(super) queue: Option<Box<dyn Queue>>,
    pub(super) status: Status,
    pub(super) outgoing: Burst,
    pub(super) counters: PortCounters,
    pub(super) monitors: Monitors,
    /// On the first core: the address of each core's queue, once that core has told it.
    pub(super) siblings: Vec<Option<LinkAddress>>,
    /// On the first core: the groups that the queue has been asked to receive.
    pub(super) joined: Vec<LinkAddress>,
    /// On the first core: how many more times to announce our addresses.
    pub(super) announcements: u8,
}

impl Attachment {
    pub(super) fn new(
        queue: Option<Box<dyn Queue>>,
        status: Status,
        limits: &Limits,
        cores: usize,
    ) -> Self {
        Self {
            queue,
            status,
            outgoing: Burst::with_capacity(limits.send_queue),
            counters: PortCounters::default(),
            monitors: Monitors::default(),
            siblings: alloc::vec![None; cores],
            // Room for the groups of IPv6 itself as well.
            joined: Vec::with_capacity(limits.groups * cores + 8),
            announcements: 0,
        }
    }

    /// Frames that can still be queued.
    #[inline]
    pub(super) fn room(&self) -> usize {
        self.outgoing.capacity() - self.outgoing.len()
    }

    /// Queues a frame for which there is [`room`](Self::room).
    #[inline(always)]
    pub(super) fn push(&mut self, frame: Packet) {
        self.counters.tx_bytes += frame.len() as u64;
        frame.join(&mut self.outgoing);
        // The peer can work on one burst while we make the next.
        if self.outgoing.len().is_multiple_of(MAX_BURST) {
            self.transmit();
        }
    }

    /// Queues all of `frames`, for which there is [`room`](Self::room).
    #[inline]
    pub(super) fn append(&mut self, frames: &mut Burst) {
        self.counters.tx_bytes += frames.iter().map(|frame| frame.len() as u64).sum::<u64>();
        self.outgoing.append(frames);
        if self.outgoing.len() >= MAX_BURST {
            self.transmit();
        }
    }

    /// Offers the waiting frames to the driver, and says how many it took.
    pub(super) fn transmit(&mut self) -> usize {
        let Some(queue) = &mut self.queue else { return 0 };
        let offered = self.outgoing.len();
        if self.monitors.are_on() {
            self.monitors.show(Direction::Out, &self.status, &self.outgoing);
        }
        queue.transmit(&mut self.outgoing);
        self.monitors.shown = self.outgoing.len();
        let taken = offered - self.outgoing.len();
        self.counters.tx_packets += taken as u64;
        taken
    }

    /// Prepares to send to `address`, until [`close`](Self::close).
    pub(super) fn open(&mut self, address: &LinkAddress) -> Option<Adjacency> {
        let destination = match &mut self.queue {
            Some(queue) => queue.open_destination(address)?,
            None => Destination::default(),
        };
        Some(Adjacency::new(address, destination))
    }

    pub(super) fn close(&mut self, adjacency: Adjacency) {
        if let Some(queue) = &mut self.queue {
            queue.close_destination(adjacency.destination());
        }
    }

    pub(super) fn partition(&self) -> u16 {
        link::partition(&self.status.broadcast)
    }

    pub(super) fn report(&self) -> (Status, PortCounters) {
        // Bytes are counted as frames are queued, while they are in a register anyway.
        let waiting: u64 = self.outgoing.iter().map(|frame| frame.len() as u64).sum();
        let losses = self.queue.as_ref().map(|queue| queue.losses()).unwrap_or_default();
        let tx_bytes = self.counters.tx_bytes - waiting;
        (self.status, PortCounters { tx_bytes, losses, ..self.counters })
    }
}

/// The attachments, by port id.
pub(super) struct Ports {
    /// Ends at the last port that has been attached, so that a turn looks no further.
    slots: Vec<Option<Attachment>>,
    limit: usize,
    /// Who receives first in the next turn, so that a small budget starves no port.
    first: usize,
}

impl Ports {
    pub(super) fn new(limits: &Limits) -> Self {
        let limit = limits.ports.min(MAX_PORTS);
        Self { slots: Vec::with_capacity(limit), limit, first: 0 }
    }

    pub(super) fn insert(&mut self, port: PortId, attachment: Attachment) {
        let index = usize::from(port.0);
        assert!(index < self.limit, "port {index} is past the limit of {} ports", self.limit);
        self.slots.resize_with(self.slots.len().max(index + 1), || None);
        self.slots[index] = Some(attachment);
    }

    pub(super) fn remove(&mut self, port: PortId) -> Option<Attachment> {
        self.slots.get_mut(usize::from(port.0))?.take()
    }

    #[inline]
    pub(super) fn get(&self, port: PortId) -> Option<&Attachment> {
        self.slots.get(usize::from(port.0))?.as_ref()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, port: PortId) -> Option<&mut Attachment> {
        self.slots.get_mut(usize::from(port.0))?.as_mut()
    }

    /// Every id that may have a port.
    #[inline]
    pub(super) fn ids(&self) -> impl Iterator<Item = PortId> + use<> {
        (0..self.slots.len() as u8).map(PortId)
    }

    /// The same ids, starting one further on each time.
    #[inline]
    pub(super) fn ids_in_turn(&mut self) -> impl Iterator<Item = PortId> + use<> {
        let count = self.slots.len();
        let first = if self.first + 1 < count { self.first + 1 } else { 0 };
        self.first = first;
        (first..first + count).map(move |id| PortId(id.checked_sub(count).unwrap_or(id) as u8))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Attachment> {
        self.slots.iter().flatten()
    }

    pub(super) fn queues_mut(&mut self) -> impl Iterator<Item = &mut Box<dyn Queue>> {
        self.slots.iter_mut().flatten().filter_map(|port| port.queue.as_mut())
    }
}
