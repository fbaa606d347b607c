//! The stack of free buffers that a pool and its handles share.

use alloc::boxed::Box;
use core::any::Any;
use core::cell::Cell;
use core::ptr::NonNull;

/// Lives on the heap until the last pool handle is gone and every buffer is back.
///
/// That rule needs no reference count per packet: a returning buffer makes one comparison.
pub(crate) struct FreeList {
    /// The first `free` entries are the origins of the free buffers, the last freed on top.
    origins: Box<[Cell<NonNull<u8>>]>,
    free: Cell<usize>,
    pools: Cell<usize>,
    /// Out of reach while a pool handle lives; after that, the count of all buffers.
    finished_at: Cell<usize>,
    _memory: Box<dyn Any>,
}

impl FreeList {
    /// Makes a full list with one pool handle. `memory` owns what `origins` point into.
    pub(crate) fn new(
        origins: impl Iterator<Item = NonNull<u8>>,
        memory: Box<dyn Any>,
    ) -> NonNull<Self> {
        let origins: Box<[_]> = origins.map(Cell::new).collect();
        NonNull::from(Box::leak(Box::new(Self {
            free: Cell::new(origins.len()),
            origins,
            pools: Cell::new(1),
            finished_at: Cell::new(usize::MAX),
            _memory: memory,
        })))
    }

    pub(crate) fn free(&self) -> usize {
        self.free.get()
    }

    pub(crate) fn total(&self) -> usize {
        self.origins.len()
    }

    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<NonNull<u8>> {
        let top = self.free.get().wrapping_sub(1);
        let origin = self.origins.get(top)?.get();
        self.free.set(top);
        Some(origin)
    }

    /// # Safety
    ///
    /// `origin` was popped from `list` and has not been pushed since. The caller uses neither again.
    #[inline(always)]
    pub(crate) unsafe fn push(list: NonNull<Self>, origin: NonNull<u8>) {
        // SAFETY: a buffer is out, so the list is alive and has an empty place at `free`.
        unsafe {
            let this = list.as_ref();
            let free = this.free.get();
            this.origins.get_unchecked(free).set(origin);
            this.free.set(free + 1);
            if free + 1 == this.finished_at.get() {
                Self::destroy(list);
            }
        }
    }

    pub(crate) fn add_pool(&self) {
        self.pools.set(self.pools.get().strict_add(1));
    }

    /// # Safety
    ///
    /// The caller is a pool handle counted in `list`, and does not use it again.
    pub(crate) unsafe fn remove_pool(list: NonNull<Self>) {
        // SAFETY: the caller's handle has kept the list alive until now.
        let this = unsafe { list.as_ref() };
        this.pools.set(this.pools.get() - 1);
        if this.pools.get() == 0 {
            this.finished_at.set(this.total());
            if this.free() == this.total() {
                // SAFETY: no pool handle and no buffer is left.
                unsafe { Self::destroy(list) };
            }
        }
    }

    #[cold]
    unsafe fn destroy(list: NonNull<Self>) {
        // SAFETY: `new` leaked this box, and the caller held the last way to reach it.
        drop(unsafe { Box::from_raw(list.as_ptr()) });
    }
}
