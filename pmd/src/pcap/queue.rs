//! The core's half, which only copies between the belts and its pool.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use pollwire_hugepages::{HEADROOM, Pool};

use super::belt::{End, SLOTS};
use super::framing;
use super::names::Names;
use super::port::Shared;
use crate::{
    Burst, Destination, Flags, Instant, LinkAddress, LinkKind, Loss, Losses, Packet, Queue, Status,
    checksum, frame,
};

pub(super) struct PcapQueue {
    pub(super) incoming: End,
    pub(super) outgoing: Option<End>,
    /// Only on IPoIB.
    pub(super) names: Option<Names>,
    pub(super) status: Status,
    pub(super) pool: Pool,
    pub(super) losses: Losses,
    pub(super) shared: Arc<Shared>,
}

impl PcapQueue {
    /// The replay waits for the recording, so that a slow disk loses no answer.
    fn can_receive(&self) -> bool {
        self.incoming.waiting() > 0
            && self.outgoing.as_ref().is_none_or(|belt| belt.waiting() >= SLOTS / 2)
    }

    /// Records or drops `packet`, or returns `false` if it must wait.
    fn send(&mut self, packet: &mut Packet) -> bool {
        let destination = self.names.as_ref().map(|names| names.address(packet.peer));
        let unreachable = (destination == Some(None)).then_some(Loss::TxUnreachable);
        if let Some(loss) = frame::refusal(packet, &self.status).or(unreachable) {
            self.losses[loss] += 1;
        } else if let Some(belt) = &self.outgoing {
            let Some(mut slot) = belt.take() else { return false };
            checksum::fill_frame(packet, self.status.address.kind());
            framing::join(&mut slot, packet, destination.flatten());
            belt.pass_on(slot);
        }
        true
    }
}

impl Queue for PcapQueue {
    fn receive(&mut self, burst: &mut Burst, limit: usize) {
        if !self.can_receive() {
            return;
        }
        let link = self.status.address.kind();
        for _ in 0..limit {
            let Some(mut buffer) = self.pool.take() else { break };
            let Some(slot) = self.incoming.take() else { break };
            if let Some((frame, destination)) = framing::split(&slot, link) {
                buffer.reset(HEADROOM - link.header_len(), 0);
                buffer.extend_from_slice(frame);
                let multicast = link == LinkKind::Ipoib && destination.is_multicast();
                burst.push(Packet::new(buffer, Flags { multicast, ..Flags::default() }));
            }
            self.incoming.pass_on(slot);
        }
        // Waking the port costs two system calls, so it is left until there is plenty to read.
        if self.incoming.waiting() < SLOTS / 2 {
            self.shared.port_bell.ring();
        }
    }

    fn transmit(&mut self, burst: &mut Burst) {
        let taken = burst.iter_mut().map_while(|packet| self.send(packet).then_some(())).count();
        burst.drain(..taken);
        if taken > 0 && self.outgoing.is_some() {
            self.shared.port_bell.ring();
        }
    }

    fn status(&self) -> Status {
        self.status
    }

    fn losses(&self) -> Losses {
        let mut losses = self.losses;
        losses[Loss::RxMalformed] = self.shared.unusable.load(Ordering::Relaxed);
        losses[Loss::TxError] = self.shared.unwritten.load(Ordering::Relaxed);
        losses
    }

    fn maintain(&mut self, now: Instant) {
        if let Some(names) = &mut self.names {
            names.now = now;
        }
    }

    fn open_destination(&mut self, address: &LinkAddress) -> Option<Destination> {
        self.names.as_mut().map_or(Some(Destination::default()), |names| names.open(*address))
    }

    fn close_destination(&mut self, destination: Destination) {
        if let Some(names) = &mut self.names {
            names.close(destination);
        }
    }

    fn arm(&mut self) -> bool {
        // The port rings for every change, so only what came before this matters.
        self.shared.queue_bell.clear();
        !self.can_receive()
    }

    fn disarm(&mut self) {
        self.shared.queue_bell.clear();
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.shared.queue_bell.as_fd())
    }
}
