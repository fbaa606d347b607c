//! Putting frames into a ring.
//!
//! The cost here is in cache lines that the receiver holds. Stores commit in order, so one that
//! waits for its line holds up all those behind it, whereas prefetches wait side by side. Each
//! line is therefore asked for well before it is used.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use super::ring::Ring;
use super::session::Owner;
use super::slots::{CACHE_LINE, Descriptor};
use crate::atomic::{AtomicU16, compiler_fence};
use crate::frame::refusal;
use crate::{Burst, Flags, LinkKind, Loss, Losses, MAX_BURST, Packet, Status, checksum, os};

const HEADER: usize = LinkKind::Ethernet.header_len();

/// How many free buffers can be noted at once, and so the most pieces that a frame can have.
const WINDOW: u16 = 256;

/// An empty buffer, as its slot described it.
#[derive(Clone, Copy, Default)]
struct Offer {
    region: u16,
    offset: u32,
    capacity: u32,
}

pub(super) struct Sender {
    ring: Arc<Ring>,
    owner: Owner,
    /// The next slot to fill.
    next: u16,
    /// The first slot whose buffer is not in `offers`.
    noted: u16,
    /// The first slot that is not ours, as of the last look at the receiver's counter.
    limit: u16,
    /// The buffers of the slots from `next` to `noted`.
    ///
    /// They are read ahead of time because the receiver's own prefetching keeps taking away the
    /// descriptors just past those that it has been given.
    offers: Box<[Offer; WINDOW as usize]>,
}

impl Sender {
    pub(super) fn new(ring: Arc<Ring>, owner: Owner) -> Self {
        let offers = Box::new([Offer::default(); _]);
        Self { ring, owner, next: 0, noted: 0, limit: 0, offers }
    }

    /// Sends from the front of `burst` until the ring is full.
    #[inline]
    pub(super) fn transmit(&mut self, burst: &mut Burst, status: &Status, losses: &mut Losses) {
        let start = self.next;
        let count = burst.len().min(usize::from(WINDOW) - 1) as u16;
        if let Owner::Peer = self.owner {
            self.ring.prefetch_head();
        }
        // The counter is claimed beside the descriptors. In a longer burst the receiver's polling
        // would only take it back.
        if count == 1 {
            os::prefetch_write(std::ptr::from_ref(self.counter()).cast());
        }
        self.ring.slots().lines(start, count).for_each(os::prefetch_write);
        // One more than is needed, so that each frame can ask for the lines of the next.
        self.note_offers(count + 1);
        // A sum's loads would wait behind the copies' stores to the ring, so a burst that was made
        // here has all its sums filled in first. One that is forwarded is spared the extra pass.
        if burst.first().is_some_and(|frame| frame.flags == Flags::UNFILLED) {
            burst.iter_mut().for_each(|frame| checksum::fill_frame(frame, LinkKind::Ethernet));
        }
        let mut taken = 0;
        loop {
            taken += self.send_plain(&mut burst[taken..], status.mtu);
            let Some(frame) = burst.get_mut(taken) else { break };
            if let Some(loss) = refusal(frame, status) {
                losses[loss] += 1;
            } else if !self.scatter(frame, losses) {
                break;
            }
            taken += 1;
        }
        if self.next != start {
            self.publish();
            let sent = self.next.wrapping_sub(start).min(MAX_BURST as u16);
            self.note_offers(sent + 1);
            if let [lone] = &burst[..]
                && self.ready() > 0
            {
                // The next frame is likely to be like it, and to be waited for.
                let Offer { region, offset, .. } = self.offer(0);
                let region = self.ring.slots().region(region);
                region.later_lines(offset, lone.len()).for_each(os::prefetch_write);
            }
            let unread = self.limit.wrapping_sub(self.noted).min(sent);
            self.ring.slots().lines(self.noted, unread).for_each(os::prefetch);
        }
        if taken == burst.len() {
            // Last first, so that the next burst gets the buffers in the same order.
            while burst.pop().is_some() {}
        } else {
            burst.drain(..taken);
        }
        if self.next != start {
            self.ring.notify();
        }
    }

    /// Notes the buffers of the next `count` slots, or of as many as are free.
    #[inline(always)]
    fn note_offers(&mut self, count: u16) {
        if self.ready() >= count {
            return;
        }
        if self.room() < count {
            self.find_room();
        }
        let (slots, owner) = (self.ring.slots(), self.owner);
        let (next, offers) = (self.next, &mut *self.offers);
        let end = count.min(self.limit.wrapping_sub(next));
        let (mut index, end) = (self.noted, next.wrapping_add(end));
        let region = slots.region(slots.descriptor(index).region);
        while index != end {
            let Descriptor { region: number, offset, len, .. } = slots.descriptor(index);
            let capacity = if let Owner::Us { buffer } = owner { buffer } else { len };
            os::prefetch_write(region.hint(offset));
            offers[usize::from(index % WINDOW)] = Offer { region: number, offset, capacity };
            index = index.wrapping_add(1);
        }
        self.noted = end;
    }

    #[inline(always)]
    fn ready(&self) -> u16 {
        self.noted.wrapping_sub(self.next)
    }

    #[inline(always)]
    fn room(&self) -> u16 {
        self.limit.wrapping_sub(self.next)
    }

    #[inline(always)]
    fn offer(&self, step: u16) -> Offer {
        self.offers[usize::from(self.next.wrapping_add(step) % WINDOW)]
    }

    fn find_room(&mut self) {
        let limit = match self.owner {
            Owner::Us { .. } => self.ring.tail().load(Acquire).wrapping_add(self.ring.capacity()),
            Owner::Peer => self.ring.head().load(Acquire),
        };
        // A counter that has gone backwards, or too far, offers nothing.
        if (self.room()..=self.ring.capacity()).contains(&limit.wrapping_sub(self.next)) {
            self.limit = limit;
        }
    }

    /// Sends frames up to the first that is out of the ordinary or finds no room. Gives the count.
    #[inline(never)]
    fn send_plain(&mut self, frames: &mut [Packet], mtu: u16) -> usize {
        let (slots, first, offers) = (self.ring.slots(), self.next, &*self.offers);
        let index = self.offer(0).region;
        let (region, most) = (slots.region(index), frames.len().min(self.ready().into()));
        let mut next = first;
        for frame in &mut frames[..most] {
            checksum::fill_frame(frame, LinkKind::Ethernet);
            let (bytes, offer) = (&frame[..], &offers[usize::from(next % WINDOW)]);
            let len = bytes.len();
            if len.wrapping_sub(HEADER) > mtu.into()
                || len as u32 > offer.capacity
                || offer.region != index
            {
                break;
            }
            let Some(span) = region.part(offer.offset, len) else { break };
            slots.describe(next, len as u32, false);
            span.write(bytes);
            next = next.wrapping_add(1);
            if len > CACHE_LINE && next != self.noted {
                region
                    .later_lines(offers[usize::from(next % WINDOW)].offset, len)
                    .for_each(os::prefetch_write);
            }
        }
        self.next = next;
        next.wrapping_sub(first).into()
    }

    /// Sends a frame in as many slots as it needs, or returns `false` to wait for more.
    #[inline(never)]
    fn scatter(&mut self, frame: &mut Packet, losses: &mut Losses) -> bool {
        let (mut pieces, mut capacity) = (0, 0);
        while capacity < frame.len() as u64 {
            if pieces == WINDOW.min(self.ring.capacity()) {
                losses[Loss::TxBadLength] += 1;
                return true;
            }
            self.note_offers(pieces + 1);
            if self.ready() == pieces {
                return false;
            }
            capacity += u64::from(self.offer(pieces).capacity);
            pieces += 1;
        }
        checksum::fill_frame(frame, LinkKind::Ethernet);
        let (slots, mut rest) = (self.ring.slots(), &frame[..]);
        while !rest.is_empty() {
            let (index, offer) = (self.next, self.offer(0));
            self.next = index.wrapping_add(1);
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(offer.capacity as usize));
            let Some(span) = slots.region(offer.region).part(offer.offset, piece.len()) else {
                // A buffer that is not really there goes back empty, and ends the frame.
                slots.describe(index, 0, false);
                losses[Loss::TxError] += 1;
                break;
            };
            span.write(piece);
            slots.describe(index, piece.len() as u32, !rest.is_empty());
        }
        true
    }

    #[inline(always)]
    fn counter(&self) -> &AtomicU16 {
        match self.owner {
            Owner::Us { .. } => self.ring.head(),
            Owner::Peer => self.ring.tail(),
        }
    }

    #[inline]
    fn publish(&self) {
        self.counter().store(self.next, Release);
        // The receiver makes up for the lack of a real fence: see its `SETTLING`.
        compiler_fence(SeqCst);
    }
}
