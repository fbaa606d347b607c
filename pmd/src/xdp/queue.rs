//! One core's share of a device's queues.

use std::os::fd::{AsFd, BorrowedFd};

use pollwire_hugepages::Pool;

use super::socket::Socket;
use crate::checksum::{self, Sum};
use crate::link_watch::LinkView;
use crate::{Burst, Checksum, Instant, LinkKind, Losses, Packet, Queue, Status, frame};

pub(super) struct XdpQueue {
    /// At least one. The first also sends.
    sockets: Vec<Socket>,
    /// The socket that is read first next time, so that a busy one starves no other.
    turn: usize,
    link: LinkView,
    pool: Pool,
    on_veth: bool,
    losses: Losses,
}

impl XdpQueue {
    pub(super) fn new(sockets: Vec<Socket>, link: LinkView, pool: Pool, on_veth: bool) -> Self {
        Self { sockets, turn: 0, link, pool, on_veth, losses: Losses::default() }
    }

    /// Frames staged just as the link went down wait for it, and do not keep the core awake.
    fn has_unsent(&self) -> bool {
        self.link.status.up && self.sockets[0].has_unsent()
    }
}

/// A veth's peer leaves checksums to a device that is not there, and XDP has no flag to say so.
/// What it leaves in the field is the sum of the pseudo-header.
#[inline]
fn note_unfinished_checksum(packet: &mut Packet) {
    if let Some((ip_at, outline, field)) = checksum::locate(packet, LinkKind::Ethernet)
        && packet[field..field + 2] == Sum::pseudo_header(&packet[ip_at..], &outline).folded()
    {
        packet.flags.transport = Checksum::Unfilled;
    }
}

impl Queue for XdpQueue {
    fn receive(&mut self, burst: &mut Burst, limit: usize) {
        if self.has_unsent() {
            self.sockets[0].send(&mut self.losses);
        }
        let before = burst.len();
        let (earlier, later) = self.sockets.split_at_mut(self.turn);
        for socket in later.iter_mut().chain(earlier) {
            socket.receive(&self.pool, burst, before + limit - burst.len(), &mut self.losses);
        }
        self.turn = if self.turn + 1 < self.sockets.len() { self.turn + 1 } else { 0 };
        if self.on_veth {
            burst[before..].iter_mut().for_each(note_unfinished_checksum);
        }
    }

    fn transmit(&mut self, burst: &mut Burst) {
        let socket = &mut self.sockets[0];
        socket.reap();
        let mut taken = 0;
        for packet in burst.iter_mut() {
            if let Some(loss) = frame::refusal(packet, &self.link.status) {
                self.losses[loss] += 1;
            } else {
                checksum::fill_frame(packet, LinkKind::Ethernet);
                if !socket.stage(packet) {
                    break;
                }
            }
            taken += 1;
        }
        burst.drain(..taken);
        socket.send(&mut self.losses);
    }

    fn status(&self) -> Status {
        self.link.status
    }

    fn losses(&self) -> Losses {
        let mut losses = self.losses;
        self.sockets.iter().for_each(|socket| socket.count_kernel_losses(&mut losses));
        losses
    }

    fn maintain(&mut self, _now: Instant) {
        self.link.refresh();
        // A full completion ring would stall the device's queue.
        self.sockets[0].reap();
    }

    fn arm(&mut self) -> bool {
        !self.has_unsent()
            && !self.link.has_news()
            && self.sockets.iter().all(|socket| !socket.has_frames() && self.link.watch(socket))
    }

    fn disarm(&mut self) {
        self.link.wake(&self.sockets);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.link.as_fd())
    }
}
