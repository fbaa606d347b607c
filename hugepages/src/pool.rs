//! A fixed set of buffers cut from one block of memory.

use alloc::boxed::Box;
use core::any::Any;
use core::fmt;
use core::ptr::NonNull;

use crate::Backing;
use crate::buffer::{BUFFER_SIZE, Buffer, STAGGER_SPAN};
use crate::free_list::FreeList;

const CACHE_LINE: usize = 64;

/// One core's buffers. Clones are handles to the same pool.
///
/// The buffer freed last is taken first, since it is the likeliest to be in cache.
pub struct Pool {
    list: NonNull<FreeList>,
    span: NonNull<[u8]>,
    backing: Backing,
}

impl Pool {
    /// Maps `buffers` buffers on the best memory to be had. Call it on the core that will use them.
    #[cfg(feature = "std")]
    pub fn map(buffers: usize) -> Result<Self, crate::MapError> {
        let region = crate::Region::packet_memory(buffers.saturating_mul(BUFFER_SIZE))?;
        let (span, backing) = (region.span(), region.backing());
        // SAFETY: a region is zeroed, private, and mapped until it is dropped.
        Ok(unsafe { Self::from_raw(span, backing, Box::new(region)) })
    }

    /// Cuts `memory` into as many buffers as fit after aligning it to 64 bytes.
    pub fn from_static(memory: &'static mut [u8]) -> Self {
        // SAFETY: the borrow is exclusive and never ends.
        unsafe { Self::from_raw(memory.into(), Backing::Supplied, Box::new(())) }
    }

    /// Like [`from_static`](Self::from_static), for memory that `owner` keeps alive.
    ///
    /// # Safety
    ///
    /// `span` is initialised and writable, and nothing else uses it until `owner` is dropped.
    pub unsafe fn from_raw(span: NonNull<[u8]>, backing: Backing, owner: Box<dyn Any>) -> Self {
        let base = span.cast::<u8>();
        let padding = base.align_offset(CACHE_LINE);
        let buffers = span.len().saturating_sub(padding) / BUFFER_SIZE;
        let origins = (0..buffers).rev().map(|index| {
            let stagger = index * CACHE_LINE % STAGGER_SPAN;
            // SAFETY: buffer `index` lies inside the span, and the stagger inside the buffer.
            unsafe { base.add(padding + index * BUFFER_SIZE + stagger) }
        });
        Self { list: FreeList::new(origins, owner), span, backing }
    }

    /// Takes an empty buffer with [`HEADROOM`](crate::HEADROOM), if one is free.
    #[inline]
    pub fn take(&self) -> Option<Buffer> {
        let origin = self.list().pop()?;
        // SAFETY: the origin was just popped from this list.
        Some(unsafe { Buffer::new(origin, self.list) })
    }

    /// How many buffers are free.
    #[inline]
    pub fn available(&self) -> usize {
        self.list().free()
    }

    /// How many buffers there are.
    pub fn capacity(&self) -> usize {
        self.list().total()
    }

    /// The kind of memory under the buffers.
    pub fn backing(&self) -> Backing {
        self.backing
    }

    /// The memory under all buffers, to register with a device.
    pub fn span(&self) -> NonNull<[u8]> {
        self.span
    }

    #[inline]
    fn list(&self) -> &FreeList {
        // SAFETY: the list outlives every pool handle.
        unsafe { self.list.as_ref() }
    }
}

impl Clone for Pool {
    fn clone(&self) -> Self {
        self.list().add_pool();
        Self { ..*self }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: this handle was counted when it was made, and is dropped once.
        unsafe { FreeList::remove_pool(self.list) }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({} of {} free)", self.available(), self.capacity())
    }
}
