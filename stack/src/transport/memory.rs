//! Where socket buffers come from.
//!
//! smoltcp never gives a buffer back, so a socket slot keeps its own for good, and slots are reused.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::ptr::NonNull;

#[cfg(feature = "std")]
use pollwire_hugepages::{MapError, Region};

/// In lazy memory, buffers start anywhere in this much room in front of them. Little but their
/// fronts is used, and at an even stride those would all fall in the same cache and TLB sets.
const STAGGER: usize = 64 << 10;
/// How much further in each starts than the last: an odd number of cache lines, over 4 KiB.
const STAGGER_STEP: usize = 67 * 64;

/// The memory that a stack cuts its socket buffers from.
///
/// # Safety
///
/// [`span`](Self::span) always gives the same bytes. They are initialised and writable, and nothing
/// but the stack uses them until the value is dropped.
pub unsafe trait SocketMemory {
    /// All of the memory.
    fn span(&self) -> NonNull<[u8]>;

    /// Whether bytes cost nothing until touched. Sockets are then made as they are needed.
    /// Otherwise all are made at the start, and nothing is allocated afterwards.
    fn is_lazy(&self) -> bool {
        false
    }

    /// More memory of the same kind, asked for when this has all been lent out.
    fn more(&self) -> Option<Box<dyn SocketMemory>> {
        None
    }

    /// Lets go of what backs `range`.
    ///
    /// # Safety
    ///
    /// Nothing is reading or writing those bytes, or relies on what they hold.
    unsafe fn discard(&self, _range: Range<usize>) {}
}

/// Socket memory that the caller brings. [`buffer_memory`](crate::SocketLimits::buffer_memory) says
/// how much.
#[derive(Debug)]
pub struct Slab(NonNull<[u8]>);

impl Slab {
    /// Takes over `memory`.
    pub fn new(memory: &'static mut [u8]) -> Self {
        Self(memory.into())
    }
}

// SAFETY: the borrow that the slab was made from is exclusive and never ends.
unsafe impl SocketMemory for Slab {
    fn span(&self) -> NonNull<[u8]> {
        self.0
    }
}

// SAFETY: a region is zeroed, private, and mapped until it is dropped.
#[cfg(feature = "std")]
unsafe impl SocketMemory for Region {
    fn span(&self) -> NonNull<[u8]> {
        Region::span(self)
    }

    fn is_lazy(&self) -> bool {
        true
    }

    fn more(&self) -> Option<Box<dyn SocketMemory>> {
        let reserve = || Region::lazy(self.span().len()).ok();
        // Under a limit, as much again is left for the heap, where running out would abort.
        let _heap_room = reserve()?;
        Some(Box::new(reserve()?))
    }

    unsafe fn discard(&self, range: Range<usize>) {
        // SAFETY: the caller's duties are the same.
        unsafe { Region::discard(self, range) }
    }
}

/// Address space that is reserved 32 MiB at a time, as sockets are made. Pages are taken when
/// touched, and given back when a connection has been idle for a while.
#[cfg(feature = "std")]
pub fn host_memory(limits: &crate::SocketLimits) -> Result<Box<dyn SocketMemory>, MapError> {
    let limits = limits.clamped();
    let largest = limits.datagram_buffer.max(limits.receive_buffer + limits.send_buffer);
    Ok(Box::new(Region::lazy(limits.buffer_memory().min(32 << 20).max(STAGGER + largest))?))
}

/// How much of the memory allowed is resident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pressure {
    Low,
    /// Over half: buffers are given back as soon as they are empty.
    High,
    /// All: buffers that hold something may not grow, and no connection opens.
    Full,
}

/// A socket's place in the arena, and how much of it has been touched.
#[derive(Debug)]
pub(super) struct Plot {
    part: usize,
    range: Range<usize>,
    resident: usize,
}

impl Plot {
    pub(super) fn is_resident(&self) -> bool {
        self.resident > 0
    }
}

/// Lends out socket memory, and keeps count of how much is resident.
pub(crate) struct Arena {
    parts: Vec<Box<dyn SocketMemory>>,
    lazy: bool,
    /// How much of the last part.
    lent: usize,
    /// Where in its [`STAGGER`] the next buffer starts.
    shift: usize,
    resident: usize,
    allowed: usize,
}

impl Arena {
    pub(super) fn new(memory: Box<dyn SocketMemory>, allowed: usize) -> Self {
        let lazy = memory.is_lazy();
        Self {
            parts: vec![memory],
            lazy,
            lent: 0,
            shift: 0,
            resident: 0,
            allowed: if lazy { allowed } else { usize::MAX },
        }
    }

    pub(super) fn is_lazy(&self) -> bool {
        self.lazy
    }

    /// Lends `len` bytes. They are `'static` only in name, since smoltcp's sockets must name some
    /// lifetime: the borrower has to be a part of the transport that owns this arena.
    pub(super) fn lend(&mut self, len: usize) -> Option<(&'static mut [u8], Plot)> {
        let (slack, shift) = if self.lazy { (STAGGER, self.shift) } else { (0, 0) };
        let (last, size) = (self.parts.last()?, slack + len);
        if size > last.span().len() - self.lent {
            self.parts.push(last.more().filter(|more| more.span().len() >= size)?);
            self.lent = 0;
        }
        let part = self.parts.len() - 1;
        let span = self.parts[part].span();
        let range = self.lent..self.lent + size;
        (self.lent, self.shift) = (range.end, (shift + STAGGER_STEP) % STAGGER);
        // SAFETY: the range is inside the span and is lent only this once. The transport drops its
        // arena last, and shows buffers to its callers only for as long as they borrow it.
        let bytes = unsafe {
            NonNull::slice_from_raw_parts(span.cast::<u8>().add(range.start + shift), len).as_mut()
        };
        Some((bytes, Plot { part, range, resident: 0 }))
    }

    /// Notes that `touched` bytes of `plot` have been written since it was last cleared.
    #[inline]
    pub(super) fn charge(&mut self, plot: &mut Plot, touched: usize) {
        if self.lazy && touched > plot.resident {
            self.resident += touched - plot.resident;
            plot.resident = touched;
        }
    }

    /// Gives back the pages of `plot`, whose buffers are empty.
    pub(super) fn clear(&mut self, plot: &mut Plot) {
        self.resident -= core::mem::take(&mut plot.resident);
        // SAFETY: the plot is borrowed exclusively with its socket, so no call is using its bytes,
        // and an empty ring writes each byte before reading it again.
        unsafe { self.parts[plot.part].discard(plot.range.clone()) }
    }

    #[inline]
    pub(super) fn pressure(&self) -> Pressure {
        match self.resident {
            resident if resident <= self.allowed / 2 => Pressure::Low,
            resident if resident < self.allowed => Pressure::High,
            _ => Pressure::Full,
        }
    }
}
