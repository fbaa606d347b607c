//! A ring of descriptors in a peer's reach, and checked access to the buffers that they name.
//!
//! The peer may rewrite anything at any moment. So a descriptor is copied out once and then
//! checked, and no reference to a buffer's bytes is ever made.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::Relaxed};

use super::message::{MOST_LOG2_SLOTS, Place};
use crate::os::{self, SharedMemory};

const COOKIE: u32 = 0x03e3_1f20;
const NO_INTERRUPTS: u16 = 1;
const CONTINUES: u16 = 1;
const CACHE_LINE: usize = 64;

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

#[repr(C)]
struct Slot {
    flags: AtomicU16,
    region: AtomicU16,
    len: AtomicU32,
    offset: AtomicU32,
    _metadata: AtomicU32,
}

/// A private copy of what a slot said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    /// The frame goes on in the next slot.
    pub continues: bool,
    /// Which memory holds the buffer.
    pub region: u16,
    /// Where in it the buffer starts.
    pub offset: u32,
    /// The bytes in the buffer, or its capacity while it is on offer to a server.
    pub len: u32,
}

/// One ring, which keeps its memory mapped.
#[derive(Debug)]
pub struct Ring {
    /// Invariant: a header and `mask + 1` slots lie here, inside one of `regions`.
    header: NonNull<Header>,
    mask: u16,
    regions: Arc<[SharedMemory]>,
    interrupt: OwnedFd,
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
        let header = locate(&regions, place.region, place.offset, Self::footprint(slots));
        let header = header.map(NonNull::cast::<Header>).filter(|header| header.is_aligned());
        let header =
            header.ok_or_else(|| io::Error::other("a ring is misaligned or outside its region"))?;
        Ok(Self { header, mask: (slots - 1) as u16, regions, interrupt })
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
    pub fn slots(&self) -> u16 {
        self.mask + 1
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
            // Fails only when the count is at its limit, and so is already readable.
            let _ = rustix::io::write(&self.interrupt, &1u64.to_ne_bytes());
        }
    }

    pub(super) fn interrupt(&self) -> BorrowedFd<'_> {
        self.interrupt.as_fd()
    }

    /// Reads the slot that the free-running `index` falls on.
    #[inline(always)]
    pub fn descriptor(&self, index: u16) -> Descriptor {
        let slot = self.slot(index);
        Descriptor {
            continues: slot.flags.load(Relaxed) & CONTINUES != 0,
            region: slot.region.load(Relaxed),
            offset: slot.offset.load(Relaxed),
            len: slot.len.load(Relaxed),
        }
    }

    /// Points a slot at a buffer. Only a client does this.
    pub fn assign(&self, index: u16, region: u16, offset: u32) {
        self.slot(index).region.store(region, Relaxed);
        self.slot(index).offset.store(offset, Relaxed);
    }

    /// Says what a slot's buffer holds, or can hold.
    #[inline(always)]
    pub fn describe(&self, index: u16, len: u32, continues: bool) {
        self.slot(index).flags.store(if continues { CONTINUES } else { 0 }, Relaxed);
        self.slot(index).len.store(len, Relaxed);
    }

    /// Fills `bytes` from the start of a buffer, unless that would read outside the memory.
    #[inline(always)]
    #[must_use]
    pub fn read(&self, buffer: Descriptor, bytes: &mut [u8]) -> bool {
        let from = locate(&self.regions, buffer.region, buffer.offset, bytes.len());
        // SAFETY: `locate` vouches for the source, and no slice points into shared memory.
        from.map(|from| unsafe { copy(from.as_ptr(), bytes.as_mut_ptr(), bytes.len()) }).is_some()
    }

    /// Puts `bytes` at the start of a buffer, unless that would write outside the memory.
    #[inline(always)]
    #[must_use]
    pub fn write(&self, buffer: Descriptor, bytes: &[u8]) -> bool {
        let to = locate(&self.regions, buffer.region, buffer.offset, bytes.len());
        // SAFETY: as in `read`.
        to.map(|to| unsafe { copy(bytes.as_ptr(), to.as_ptr(), bytes.len()) }).is_some()
    }

    /// Where a slot says that its buffer is. Unchecked, and so good only for prefetching.
    #[inline(always)]
    pub(super) fn hint(&self, index: u16) -> *const u8 {
        let slot = self.slot(index);
        let region = self.regions.get(usize::from(slot.region.load(Relaxed)));
        let start = region.map_or(self.header.cast(), |region| region.start());
        start.as_ptr().wrapping_add(slot.offset.load(Relaxed) as usize)
    }

    /// Starts taking the slots from `index` on away from the peer's cache.
    #[inline]
    pub(super) fn claim_slots(&self, index: u16, count: u16) {
        for step in (0..count).step_by(CACHE_LINE / size_of::<Slot>()) {
            os::prefetch_write(std::ptr::from_ref(self.slot(index.wrapping_add(step))).cast());
        }
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: by the invariant; and any bytes are valid atomics.
        unsafe { self.header.as_ref() }
    }

    #[inline(always)]
    fn slot(&self, index: u16) -> &Slot {
        // SAFETY: as in `header`, and the mask keeps the index among the slots.
        unsafe { self.header.add(1).cast::<Slot>().add((index & self.mask).into()).as_ref() }
    }
}

/// The address of `len` bytes, if all of them lie inside the region.
#[inline(always)]
fn locate(regions: &[SharedMemory], region: u16, offset: u32, len: usize) -> Option<NonNull<u8>> {
    let region = regions.get(usize::from(region))?;
    let inside = u64::from(offset) + len as u64 <= region.len() as u64;
    // SAFETY: the offset is inside the mapping.
    inside.then(|| unsafe { region.start().add(offset as usize) })
}

/// Copies a short frame with a few overlapping moves, since a call would cost more than they do.
///
/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each piece lies within the first `len` bytes.
    let piece = |at, count| unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), count) };
    match len {
        32..=64 => {
            piece(0, 32);
            piece(len - 32, 32);
        }
        65..=128 => {
            piece(0, 64);
            piece(len - 64, 64);
        }
        _ => piece(0, len),
    }
}
