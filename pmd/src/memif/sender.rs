//! Putting frames into a ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use super::ring::{Descriptor, Ring};
use super::session::Owner;
use crate::frame::refusal;
use crate::{Burst, LinkKind, Loss, Losses, Status, checksum, os};

pub(super) struct Sender {
    ring: Arc<Ring>,
    owner: Owner,
    /// The next slot to fill.
    next: u16,
    /// The first slot that is not ours, as of the last look at the receiver's counter.
    limit: u16,
}

impl Sender {
    pub(super) fn new(ring: Arc<Ring>, owner: Owner) -> Self {
        Self { ring, owner, next: 0, limit: 0 }
    }

    /// Sends from the front of `burst` until the ring is full.
    #[inline]
    pub(super) fn transmit(&mut self, burst: &mut Burst, status: &Status, losses: &mut Losses) {
        if usize::from(self.room()) < burst.len() {
            self.find_room();
        }
        let start = self.next;
        let mut taken = 0;
        for frame in burst.iter_mut() {
            if let Some(loss) = refusal(frame, status) {
                losses[loss] += 1;
            } else if self.room() == 0 {
                break;
            } else {
                checksum::fill_frame(frame, LinkKind::Ethernet);
                let buffer = self.empty_buffer(self.next);
                if frame.len() <= buffer.len as usize {
                    self.fill(buffer, frame, false, losses);
                } else if !self.scatter(frame, losses) {
                    break;
                }
            }
            taken += 1;
        }
        if self.next != start {
            self.publish();
            self.prepare(self.next.wrapping_sub(start));
        }
        burst.drain(..taken);
    }

    #[inline(always)]
    fn room(&self) -> u16 {
        self.limit.wrapping_sub(self.next)
    }

    fn find_room(&mut self) {
        self.limit = match self.owner {
            Owner::Us { .. } => self.ring.tail().load(Acquire).wrapping_add(self.ring.slots()),
            Owner::Peer => self.ring.head().load(Acquire),
        };
        // A counter that makes no sense offers nothing.
        if self.room() > self.ring.slots() {
            self.limit = self.next;
        }
    }

    /// A free slot's buffer, with its capacity as the length.
    #[inline(always)]
    fn empty_buffer(&self, index: u16) -> Descriptor {
        let offered = self.ring.descriptor(index);
        match self.owner {
            Owner::Us { buffer } => Descriptor { len: buffer, ..offered },
            Owner::Peer => offered,
        }
    }

    /// Uses up the next slot. A buffer that is not really there goes back empty, and ends the frame.
    #[inline(always)]
    fn fill(
        &mut self,
        buffer: Descriptor,
        bytes: &[u8],
        continues: bool,
        losses: &mut Losses,
    ) -> bool {
        let written = self.ring.write(buffer, bytes);
        if written {
            self.ring.describe(self.next, bytes.len() as u32, continues);
        } else {
            self.ring.describe(self.next, 0, false);
            losses[Loss::TxError] += 1;
        }
        self.next = self.next.wrapping_add(1);
        written
    }

    /// Spreads a frame over several slots, or returns `false` to wait for more.
    #[inline(never)]
    fn scatter(&mut self, mut frame: &[u8], losses: &mut Losses) -> bool {
        // Writing a slot's length destroys its capacity, so first see that the frame will fit.
        let Some(pieces) = self.pieces(frame.len()).or_else(|| {
            self.find_room();
            self.pieces(frame.len())
        }) else {
            let never = self.room() == self.ring.slots();
            losses[Loss::TxBadLength] += u64::from(never);
            return never;
        };
        for left in (0..pieces).rev() {
            let buffer = self.empty_buffer(self.next);
            let (piece, rest) = frame.split_at(frame.len().min(buffer.len as usize));
            if !self.fill(buffer, piece, left > 0, losses) {
                return true;
            }
            frame = rest;
        }
        // Something is left only if the peer shrank a buffer while it was on offer.
        losses[Loss::TxError] += u64::from(!frame.is_empty());
        true
    }

    /// How many of the free slots `len` bytes need, if there are enough.
    fn pieces(&self, mut len: usize) -> Option<u16> {
        (1..=self.room()).find(|count| {
            len = len
                .saturating_sub(self.empty_buffer(self.next.wrapping_add(count - 1)).len as usize);
            len == 0
        })
    }

    #[inline]
    fn publish(&self) {
        match self.owner {
            Owner::Us { .. } => self.ring.head().store(self.next, Release),
            Owner::Peer => self.ring.tail().store(self.next, Release),
        }
        // The receiver makes up for the lack of a real fence: see its `SETTLING`.
        compiler_fence(SeqCst);
        self.ring.notify();
    }

    /// Takes the lines that another burst of `count` would write. Stores commit in order, so one
    /// that waits for a line holds up all those behind it; prefetches wait side by side.
    #[inline]
    fn prepare(&mut self, count: u16) {
        if self.room() < count {
            self.find_room();
        }
        let count = count.min(self.room());
        self.ring.claim_slots(self.next, count);
        for step in 0..count {
            os::prefetch_write(self.ring.hint(self.next.wrapping_add(step)));
        }
    }
}
