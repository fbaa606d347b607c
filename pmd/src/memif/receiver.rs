//! Taking frames out of a ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{compiler_fence, fence};
use std::time::{Duration, Instant};

use pollwire_hugepages::{Buffer, Pool};

use super::ring::Ring;
use super::session::Owner;
use crate::frame::{ETHERNET_AT, MAX_FRAME};
use crate::{Burst, Flags, LinkKind, Loss, Losses, Packet, os};

const HEADER: usize = LinkKind::Ethernet.header_len();

/// Slots go back this many at a time, which spares a lone frame a cache line's crossing.
const RETURN_BATCH: u16 = 32;

/// How long a sender's store may take to become visible, with a wide margin.
///
/// Senders (DPDK's, VPP's and ours) read the interrupt flag with no fence after publishing, so a
/// frame can appear just after a sender has seen that no interrupt is wanted. A fence there would
/// tax every burst. Watching the ring this long costs only the one who is about to sleep.
const SETTLING: Duration = Duration::from_micros(10);

pub(super) struct Receiver {
    ring: Arc<Ring>,
    owner: Owner,
    /// The next slot to read.
    next: u16,
    /// The sender's counter, as last read.
    filled: u16,
    /// The first slot that has been read but not given back.
    returned: u16,
    interrupts: bool,
}

impl Receiver {
    pub(super) fn new(ring: Arc<Ring>, owner: Owner) -> Self {
        ring.want_interrupts(false);
        if let Owner::Us { .. } = owner {
            ring.head().store(ring.slots(), Release);
        }
        Self { ring, owner, next: 0, filled: 0, returned: 0, interrupts: false }
    }

    #[inline]
    pub(super) fn receive(
        &mut self,
        pool: &Pool,
        burst: &mut Burst,
        limit: usize,
        losses: &mut Losses,
    ) {
        if usize::from(self.waiting()) < limit {
            self.filled = self.published();
            if self.waiting() == 0 {
                return;
            }
            if self.waiting() > self.ring.slots() {
                losses[Loss::RxMalformed] += 1;
                (self.next, self.returned) = (self.filled, self.filled);
                return self.return_slots();
            }
        }
        let ring = &*self.ring;
        let (mut next, filled) = (self.next, self.filled);
        let count = self.waiting().min(limit as u16);
        for step in 0..count {
            os::prefetch(ring.hint(next.wrapping_add(step)));
        }
        for _ in 0..count {
            if next == filled {
                break;
            }
            let Some(mut buffer) = pool.take() else { break };
            let first = ring.descriptor(next);
            let len = first.len as usize;
            if !first.continues && (HEADER..=MAX_FRAME).contains(&len) {
                next = next.wrapping_add(1);
                buffer.reset(ETHERNET_AT, len);
                if ring.read(first, &mut buffer) {
                    burst.push(Packet::new(buffer, Flags::default()));
                } else {
                    losses[Loss::RxMalformed] += 1;
                }
            } else {
                let whole;
                (next, whole) = gather(ring, next, filled, buffer);
                losses[Loss::RxMalformed] += u64::from(whole.is_none());
                burst.extend(whole.map(|buffer| Packet::new(buffer, Flags::default())));
            }
        }
        // Nothing that is decided about a frame may come from reading the peer's copy again.
        compiler_fence(SeqCst);
        self.next = next;
        if next.wrapping_sub(self.returned) >= RETURN_BATCH.min(ring.slots() / 16) {
            self.return_slots();
        }
        if self.interrupts {
            self.interrupts = false;
            self.ring.want_interrupts(false);
        }
    }

    /// Gives back whatever slots have been held for a fuller batch.
    pub(super) fn flush(&mut self) {
        if self.returned != self.next {
            self.return_slots();
        }
    }

    /// Asks for interrupts, which stay on until a frame comes. Says whether the ring is empty.
    pub(super) fn arm(&mut self) -> bool {
        self.flush();
        if !self.interrupts {
            self.interrupts = true;
            self.ring.want_interrupts(true);
            fence(SeqCst);
            let asked = Instant::now();
            while self.published() == self.next && asked.elapsed() < SETTLING {}
        }
        self.published() == self.next
    }

    #[inline]
    fn waiting(&self) -> u16 {
        self.filled.wrapping_sub(self.next)
    }

    #[inline]
    fn published(&self) -> u16 {
        match self.owner {
            Owner::Us { .. } => self.ring.tail().load(Acquire),
            Owner::Peer => self.ring.head().load(Acquire),
        }
    }

    fn return_slots(&mut self) {
        let ring = &*self.ring;
        match self.owner {
            Owner::Us { buffer } => {
                for step in 0..self.next.wrapping_sub(self.returned) {
                    ring.describe(self.returned.wrapping_add(step), buffer, false);
                }
                ring.head().store(self.next.wrapping_add(ring.slots()), Release);
            }
            Owner::Peer => ring.tail().store(self.next, Release),
        }
        self.returned = self.next;
    }
}

/// Joins the pieces of the frame at `next`. Gives the slot after it, and the frame if it is sound.
#[inline(never)]
fn gather(ring: &Ring, mut next: u16, filled: u16, mut frame: Buffer) -> (u16, Option<Buffer>) {
    frame.reset(ETHERNET_AT, 0);
    let mut sound = true;
    while next != filled {
        let piece = ring.descriptor(next);
        next = next.wrapping_add(1);
        let len = piece.len as usize;
        sound = sound && len <= frame.tailroom() && ring.read(piece, frame.append(len));
        if !piece.continues {
            return (next, (sound && frame.len() >= HEADER).then_some(frame));
        }
    }
    // A sender publishes whole frames only.
    (next, None)
}
