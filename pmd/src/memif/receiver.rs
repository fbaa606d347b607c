//! Taking frames out of a ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::compiler_fence;
use std::time::{Duration, Instant};

use pollwire_hugepages::{Buffer, Pool};

use super::ring::Ring;
use super::session::Owner;
use super::slots::{CACHE_LINE, Descriptor, Slots};
use crate::atomic::fence;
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
    /// Where the next frame probably lies.
    likeliest: Descriptor,
    /// Whether the last frame had no others with it.
    came_alone: bool,
}

impl Receiver {
    pub(super) fn new(ring: Arc<Ring>, owner: Owner) -> Self {
        ring.want_interrupts(false);
        if let Owner::Us { .. } = owner {
            ring.head().store(ring.capacity(), Release);
        }
        Self {
            ring,
            owner,
            next: 0,
            filled: 0,
            returned: 0,
            interrupts: false,
            likeliest: Descriptor::default(),
            came_alone: false,
        }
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
            if self.came_alone {
                // The next descriptor then crosses together with the counter.
                self.ring.slots().lines(self.next, 1).for_each(os::prefetch);
            }
            self.filled = self.published();
            if self.waiting() == 0 {
                return;
            }
            self.prefetch_likeliest();
            if self.waiting() > self.ring.capacity() {
                losses[Loss::RxMalformed] += 1;
                (self.next, self.returned) = (self.filled, self.filled);
                return self.return_slots();
            }
        }
        let wanted = usize::from(self.waiting()).min(limit);
        self.came_alone = wanted == 1;
        let slots = self.ring.slots();
        prefetch(slots, self.next, wanted as u16);
        let plain = copy_plain(slots, self.next, wanted, pool, burst);
        let mut next = self.next.wrapping_add(plain as u16);
        for _ in plain..wanted {
            if next != self.filled
                && let Some(buffer) = pool.take()
            {
                match gather(slots, &mut next, self.filled, buffer) {
                    Some(buffer) => burst.push(Packet::new(buffer, Flags::default())),
                    None => losses[Loss::RxMalformed] += 1,
                }
            }
        }
        // Nothing that is decided about a frame may come from reading the peer's copy again.
        compiler_fence(SeqCst);
        self.next = next;
        if next == self.filled {
            let [last, before] = [1, 2].map(|back| slots.descriptor(next.wrapping_sub(back)));
            let offset = last.offset.wrapping_add(last.offset.wrapping_sub(before.offset));
            self.likeliest = Descriptor { offset, ..last };
        }
        if next.wrapping_sub(self.returned) >= RETURN_BATCH.min(self.ring.capacity() / 16) {
            self.return_slots();
        }
        if self.interrupts {
            self.interrupts = false;
            self.ring.want_interrupts(false);
        }
    }

    /// Lets a frame cross from the sender together with its descriptor, and not after it. Clients
    /// lay their buffers out evenly, so the last two tell where the next is.
    #[inline(always)]
    fn prefetch_likeliest(&self) {
        let Descriptor { region, offset, len, .. } = self.likeliest;
        let region = self.ring.slots().region(region);
        os::prefetch(region.hint(offset));
        region.later_lines(offset, (len as usize).min(4 * CACHE_LINE)).for_each(os::prefetch);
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
                    ring.slots().describe(self.returned.wrapping_add(step), buffer, false);
                }
                ring.head().store(self.next.wrapping_add(ring.capacity()), Release);
            }
            Owner::Peer => ring.tail().store(self.next, Release),
        }
        self.returned = self.next;
    }
}

/// Asks for the first line of `count` frames, so that they cross from the sender side by side.
#[inline(always)]
fn prefetch(slots: Slots<'_>, next: u16, count: u16) {
    let region = slots.region(slots.descriptor(next).region);
    for step in 0..count {
        os::prefetch(region.hint(slots.offset(next.wrapping_add(step))));
    }
}

/// Copies out up to `count` frames, and stops at the first that is not sound, in one piece, and
/// in the same region as the others. Gives how many.
///
/// Each packet is built in its place. With `push` it would be built on the stack and read back
/// before its stores had committed, which stalls the processor for longer than the copy takes.
#[inline(never)]
#[allow(unsafe_code)]
fn copy_plain(
    slots: Slots<'_>,
    mut next: u16,
    count: usize,
    pool: &Pool,
    burst: &mut Burst,
) -> usize {
    let index = slots.descriptor(next).region;
    let region = slots.region(index);
    let mut copied = 0;
    burst.reserve(count);
    for place in &mut burst.spare_capacity_mut()[..count] {
        let frame = slots.descriptor(next);
        let len = frame.len as usize;
        if frame.continues || frame.region != index || !(HEADER..=MAX_FRAME).contains(&len) {
            break;
        }
        let Some(span) = region.part(frame.offset, len) else { break };
        let Some(mut buffer) = pool.take() else { break };
        if len > CACHE_LINE && copied + 1 < count {
            region.later_lines(slots.offset(next.wrapping_add(1)), len).for_each(os::prefetch);
        }
        buffer.reset(ETHERNET_AT, len);
        span.read(&mut buffer);
        place.write(Packet::new(buffer, Flags::default()));
        next = next.wrapping_add(1);
        copied += 1;
    }
    // SAFETY: that many places have just been filled.
    unsafe { burst.set_len(burst.len() + copied) };
    copied
}

/// Joins the pieces of the frame at `next` and steps past them. Gives the frame if it is sound.
#[inline(never)]
fn gather(slots: Slots<'_>, next: &mut u16, filled: u16, mut frame: Buffer) -> Option<Buffer> {
    frame.reset(ETHERNET_AT, 0);
    let mut sound = true;
    while *next != filled {
        let piece = slots.descriptor(*next);
        if piece.continues {
            // DPDK sets this flag and never clears it, so the slot's next frame would be joined too.
            slots.describe(*next, piece.len, false);
        }
        *next = next.wrapping_add(1);
        match slots.span(piece, piece.len as usize) {
            Some(span) if sound && span.len() <= frame.tailroom() => {
                span.read(frame.append(span.len()))
            }
            _ => sound = false,
        }
        if !piece.continues {
            return (sound && frame.len() >= HEADER).then_some(frame);
        }
    }
    // A sender publishes whole frames only.
    None
}
