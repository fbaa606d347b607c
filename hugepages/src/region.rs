//! Private mappings: prefaulted ones for packets, lazy ones for socket buffers.

use std::alloc::Layout;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::param::page_size;

use crate::{Backing, budget};

/// Why memory could not be had.
#[derive(Debug, thiserror::Error)]
pub enum MapError {
    /// Touching it would call in the kernel's out-of-memory killer.
    #[error(
        "{} MiB of packet memory is needed, but only {} MiB is free; \
         free some, raise the cgroup's memory.max, or use fewer cores or buffers",
        needed.div_ceil(1 << 20), free >> 20
    )]
    TooLittle {
        /// The bytes asked for.
        needed: usize,
        /// The bytes that the machine and our cgroups have left.
        free: usize,
    },
    /// The kernel refused.
    #[error(
        "cannot map {} MiB of memory: {cause}; raise `ulimit -v`, or use fewer cores or buffers",
        needed.div_ceil(1 << 20)
    )]
    Refused {
        /// The bytes asked for.
        needed: usize,
        /// The kernel's answer.
        cause: io::Error,
    },
}

/// Zeroed, page-aligned private memory, unmapped when dropped.
#[derive(Debug)]
pub struct Region {
    start: NonNull<u8>,
    len: usize,
    backing: Backing,
}

// SAFETY: a region only owns its mapping; reaching the bytes takes a raw pointer.
unsafe impl Send for Region {}

impl Region {
    /// Maps and touches `len` bytes on the calling core's NUMA node: reserved huge pages if there
    /// are enough, else transparent huge pages, else plain pages.
    pub fn packet_memory(len: usize) -> Result<Self, MapError> {
        // A fuzzer makes thousands of pools a second, and touches little of each.
        if cfg!(fuzzing) {
            return Self::lazy(len);
        }
        if let Some(region) = Self::reserved(len) {
            return Ok(region);
        }
        let free = budget::touchable();
        if len > free {
            return Err(MapError::TooLittle { needed: len, free });
        }
        let mut region = Self::anonymous(len, MapFlags::empty())?;
        // Kernels built without transparent huge pages refuse, which leaves plain ones.
        let _ = region.advise(0..len, Advice::LinuxHugepage);
        region.prefault().map_err(|cause| refused(len, cause))?;
        if budget::transparent_bytes(region.start.addr().get()).is_some_and(|huge| huge > len / 2) {
            region.backing = Backing::Transparent;
        }
        Ok(region)
    }

    /// Reserves `len` bytes of plain pages, each of which costs nothing until it is touched.
    pub fn lazy(len: usize) -> Result<Self, MapError> {
        let region = Self::anonymous(len, MapFlags::NORESERVE)?;
        let _ = region.advise(0..len, Advice::LinuxNoHugepage);
        Ok(region)
    }

    /// The mapped bytes.
    pub fn span(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.len)
    }

    /// The kind of pages that the kernel gave.
    pub fn backing(&self) -> Backing {
        self.backing
    }

    /// Gives the kernel back the whole pages inside `range`. They read as zeros afterwards.
    ///
    /// # Safety
    ///
    /// Nothing is reading or writing those bytes, or relies on what they hold.
    pub unsafe fn discard(&self, range: Range<usize>) {
        let page = page_size();
        let pages = range.start.next_multiple_of(page)..range.end.min(self.len) / page * page;
        if !pages.is_empty() {
            // Refused only for locked memory, which then simply stays.
            let _ = self.advise(pages, Advice::LinuxDontNeed);
        }
    }

    fn reserved(len: usize) -> Option<Self> {
        // `hugepage_rs` panics on a kernel that names no huge page size.
        budget::huge_page_size()?;
        let layout = Layout::array::<u8>(len).ok().filter(|_| len > 0)?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { hugepage_rs::alloc(layout) })?;
        let region = Self { start, len, backing: Backing::Reserved };
        region.prefault().ok().map(|()| region)
    }

    fn anonymous(len: usize, flags: MapFlags) -> Result<Self, MapError> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an address that nothing else uses.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE | flags) }
                .map_err(|cause| refused(len, cause))?;
        let start = NonNull::new(start.cast()).ok_or_else(|| refused(len, Errno::NOMEM))?;
        Ok(Self { start, len, backing: Backing::Plain })
    }

    /// Backs every page now, on the local node.
    ///
    /// Under a cgroup's limit, huge pages can map and then not be there. Asking the kernel to
    /// populate them gives an error where touching them would give SIGBUS.
    fn prefault(&self) -> Result<(), Errno> {
        self.prefer_local_node();
        match self.advise(0..self.len, Advice::LinuxPopulateWrite) {
            // Before Linux 5.14. Plain pages are safe to touch.
            Err(Errno::INVAL) if self.backing == Backing::Plain => {
                // SAFETY: the region is ours alone, and still holds only zeros.
                unsafe { self.start.write_bytes(0, self.len) };
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Overrides an inherited policy, such as `numactl --interleave`. Fails harmlessly without NUMA.
    fn prefer_local_node(&self) {
        let (start, no_nodes) = (self.start.as_ptr(), ptr::null::<u8>());
        // SAFETY: this only sets where our own mapping's pages will come from.
        unsafe {
            libc::syscall(libc::SYS_mbind, start, self.len, libc::MPOL_LOCAL, no_nodes, 0usize, 0)
        };
    }

    fn advise(&self, range: Range<usize>, advice: Advice) -> Result<(), Errno> {
        // SAFETY: callers keep the range inside the mapping. The one advice that changes its
        // contents comes from `discard`, whose caller vouches for that.
        unsafe { mm::madvise(self.start.add(range.start).as_ptr().cast(), range.len(), advice) }
    }
}

fn refused(needed: usize, cause: Errno) -> MapError {
    MapError::Refused { needed, cause: cause.into() }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and is undone the way it was made, with the same size.
        unsafe {
            if self.backing == Backing::Reserved {
                let layout = Layout::from_size_align_unchecked(self.len, 1);
                hugepage_rs::dealloc(self.start.as_ptr(), layout);
            } else {
                let _ = mm::munmap(self.start.as_ptr().cast(), self.len);
            }
        }
    }
}
