//! A ring in shared memory: two counters, an interrupt flag, and the slots.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::message::{MOST_LOG2_SLOTS, Place};
use super::slots::{Slot, Slots, Span};
use crate::atomic::{AtomicU16, AtomicU32};
use crate::os::{self, Doorbell, SharedMemory};

const COOKIE: u32 = 0x03e3_1f20;
const NO_INTERRUPTS: u16 = 1;

/// The start of a ring. Each side's counter has a cache line of its own.
#[repr(C)]
struct Header {
    cookie: AtomicU32,
    flags: AtomicU16,
    head: AtomicU16,
    _rest_of_line: [AtomicU32; 14],
    tail: AtomicU16,
    _rest_of_next_line: [AtomicU16; 31],
}

/// One ring, which keeps its memory mapped.
#[derive(Debug)]
pub struct Ring {
    /// Invariant: a header and `capacity` slots lie here, inside one of `regions`.
    header: NonNull<Header>,
    capacity: u16,
    regions: Arc<[SharedMemory]>,
    interrupt: Doorbell,
}

// SAFETY: the header and slots are atomics, and buffers are only ever copied through raw pointers.
unsafe impl Send for Ring {}
// SAFETY: likewise.
unsafe impl Sync for Ring {}

impl Ring {
    /// The bytes that a ring of `slots` takes up.
    pub(super) const fn footprint(slots: usize) -> usize {
        size_of::<Header>() + slots * size_of::<Slot>()
    }

    /// Checks that a ring fits at `place`. `interrupt` is the eventfd that wakes its receiver.
    pub(super) fn new(
        regions: Arc<[SharedMemory]>,
        place: Place,
        interrupt: OwnedFd,
    ) -> io::Result<Self> {
        if place.log2_slots > MOST_LOG2_SLOTS {
            return Err(io::Error::other("a ring has too many slots"));
        }
        let slots = 1 << place.log2_slots;
        let header =
            Span::of_region(&regions, place.region).part(place.offset, Self::footprint(slots));
        let header =
            header.map(|span| span.start().cast::<Header>()).filter(|header| header.is_aligned());
        let header =
            header.ok_or_else(|| io::Error::other("a ring is misaligned or outside its region"))?;
        Ok(Self { header, capacity: slots as u16, regions, interrupt: Doorbell::new(interrupt) })
    }

    /// Marks a new ring as one.
    pub(super) fn stamp(&self) {
        self.header().cookie.store(COOKIE, Relaxed);
    }

    pub(super) fn is_stamped(&self) -> bool {
        self.header().cookie.load(Relaxed) == COOKIE
    }

    /// How many slots there are.
    #[inline]
    pub fn capacity(&self) -> u16 {
        self.capacity
    }

    /// The slots.
    #[inline(always)]
    pub fn slots(&self) -> Slots<'_> {
        // SAFETY: by the invariant; and any bytes are valid atomics.
        let slots = unsafe {
            std::slice::from_raw_parts(self.header.add(1).cast().as_ptr(), self.capacity.into())
        };
        Slots::new(slots, &self.regions)
    }

    /// The client's counter: of slots filled for the server, or of empty ones offered to it.
    #[inline]
    pub fn head(&self) -> &AtomicU16 {
        &self.header().head
    }

    /// The server's counter: of slots that it has emptied, or filled.
    #[inline]
    pub fn tail(&self) -> &AtomicU16 {
        &self.header().tail
    }

    /// Says, as the receiver, whether to be woken for new frames.
    pub(super) fn want_interrupts(&self, wanted: bool) {
        self.header().flags.store(if wanted { 0 } else { NO_INTERRUPTS }, Relaxed);
    }

    /// Wakes the receiver, if it has asked for that.
    #[inline]
    pub fn notify(&self) {
        if self.header().flags.load(Relaxed) & NO_INTERRUPTS == 0 {
            self.interrupt.ring();
        }
    }

    pub(super) fn interrupt(&self) -> BorrowedFd<'_> {
        self.interrupt.as_fd()
    }

    /// Starts fetching the head and the interrupt flag.
    #[inline(always)]
    pub(super) fn prefetch_head(&self) {
        os::prefetch(self.header.as_ptr().cast());
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: by the invariant; and any bytes are valid atomics.
        unsafe { self.header.as_ref() }
    }
}
