//! A ring's descriptors, and checked access to the buffers that they name.
//!
//! The peer may rewrite anything at any moment. So a descriptor is copied out once and then
//! checked, and no reference to a buffer's bytes is ever made.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::Relaxed};

use crate::os::SharedMemory;

const CONTINUES: u16 = 1;
pub(super) const CACHE_LINE: usize = 64;
const SLOTS_PER_LINE: usize = CACHE_LINE / size_of::<Slot>();

/// A descriptor as it lies in shared memory.
#[repr(C)]
pub(super) struct Slot {
    flags: AtomicU16,
    region: AtomicU16,
    len: AtomicU32,
    offset: AtomicU32,
    _metadata: AtomicU32,
}

/// A private copy of what a slot said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

/// The slots of a ring, named by free-running counters. It is small, to stay in registers.
#[derive(Clone, Copy)]
pub struct Slots<'a> {
    /// Invariant: not empty.
    slots: &'a [Slot],
    regions: &'a [SharedMemory],
}

impl<'a> Slots<'a> {
    /// There is a power of two of `slots`.
    #[inline(always)]
    pub(super) fn new(slots: &'a [Slot], regions: &'a [SharedMemory]) -> Self {
        assert!(!slots.is_empty());
        Self { slots, regions }
    }

    /// Reads a slot.
    #[inline(always)]
    pub fn descriptor(self, index: u16) -> Descriptor {
        let slot = self.slot(index);
        Descriptor {
            continues: slot.flags.load(Relaxed) & CONTINUES != 0,
            region: slot.region.load(Relaxed),
            offset: slot.offset.load(Relaxed),
            len: slot.len.load(Relaxed),
        }
    }

    /// Reads just where in its region a slot's buffer starts.
    #[inline(always)]
    pub(super) fn offset(self, index: u16) -> u32 {
        self.slot(index).offset.load(Relaxed)
    }

    /// Points a slot at a buffer. Only a client does this.
    pub fn assign(self, index: u16, region: u16, offset: u32) {
        self.slot(index).region.store(region, Relaxed);
        self.slot(index).offset.store(offset, Relaxed);
    }

    /// Says what a slot's buffer holds, or can hold.
    #[inline(always)]
    pub fn describe(self, index: u16, len: u32, continues: bool) {
        let slot = self.slot(index);
        slot.flags.store(if continues { CONTINUES } else { 0 }, Relaxed);
        slot.len.store(len, Relaxed);
    }

    /// The first `len` bytes of a buffer, unless any lies outside the memory.
    #[inline(always)]
    pub fn span(self, buffer: Descriptor, len: usize) -> Option<Span<'a>> {
        self.region(buffer.region).part(buffer.offset, len)
    }

    /// One region, to check a run of buffers against. If there is none such, nothing lies in it.
    #[inline(always)]
    pub(super) fn region(self, index: u16) -> Span<'a> {
        Span::of_region(self.regions, index)
    }

    /// The cache lines under `count` slots from `index` on, for prefetching.
    #[inline(always)]
    pub(super) fn lines(self, index: u16, count: u16) -> impl Iterator<Item = *const u8> {
        let slots = (0..count).step_by(SLOTS_PER_LINE);
        slots.map(move |step| ptr::from_ref(self.slot(index.wrapping_add(step))).cast())
    }

    #[inline(always)]
    fn slot(self, index: u16) -> &'a Slot {
        // SAFETY: there is a slot, so the masked index is below their number.
        unsafe { self.slots.get_unchecked(usize::from(index) & (self.slots.len() - 1)) }
    }
}

/// Bytes that are known to lie inside a region.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    start: NonNull<u8>,
    len: usize,
    region: PhantomData<&'a SharedMemory>,
}

impl<'a> Span<'a> {
    #[inline(always)]
    pub(super) fn of_region(regions: &'a [SharedMemory], index: u16) -> Self {
        let region = regions.get(usize::from(index));
        let (start, len) =
            region.map_or((NonNull::dangling(), 0), |region| (region.start(), region.len()));
        Self { start, len, region: PhantomData }
    }

    /// The `len` bytes at `offset`, if all of them lie inside.
    #[inline(always)]
    pub(super) fn part(self, offset: u32, len: usize) -> Option<Self> {
        if u64::from(offset).checked_add(len as u64)? > self.len as u64 {
            return None;
        }
        // SAFETY: the offset is inside the span.
        let start = unsafe { self.start.add(offset as usize) };
        Some(Self { start, len, ..self })
    }

    /// The cache lines after the first under `len` bytes at `offset`. Unchecked, like a hint.
    #[inline(always)]
    pub(super) fn later_lines(self, offset: u32, len: usize) -> impl Iterator<Item = *const u8> {
        let start = self.hint(offset);
        (1..len.div_ceil(CACHE_LINE)).map(move |line| start.wrapping_add(line * CACHE_LINE))
    }

    /// The address at `offset`. Unchecked, and so good only for prefetching.
    #[inline(always)]
    pub(super) fn hint(self, offset: u32) -> *const u8 {
        self.start.as_ptr().wrapping_add(offset as usize)
    }

    #[inline(always)]
    pub(super) fn start(self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        self.len
    }

    /// Copies the bytes out. Panics unless `bytes` is just as long.
    #[inline(always)]
    pub fn read(self, bytes: &mut [u8]) {
        assert!(bytes.len() == self.len);
        // SAFETY: both have that length, and no slice points into shared memory.
        unsafe { copy(self.start.as_ptr(), bytes.as_mut_ptr(), self.len) }
    }

    /// Copies `bytes` in. Panics unless it is just as long.
    #[inline(always)]
    pub fn write(self, bytes: &[u8]) {
        assert!(bytes.len() == self.len);
        // SAFETY: as in `read`.
        unsafe { copy(bytes.as_ptr(), self.start.as_ptr(), self.len) }
    }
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
