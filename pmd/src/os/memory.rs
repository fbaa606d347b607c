//! Memory shared with another process, which can change it but cannot take it away.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

/// A larger mapping is left to fault in, so that a peer cannot make us back a huge sparse file.
const MOST_PREFAULTED: usize = 64 << 20;

/// Makes a memory file of `len` zero bytes, sealed at that size. `name` shows in `/proc`.
pub(crate) fn sealed_file(name: &str, len: usize) -> io::Result<OwnedFd> {
    let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, len as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// A mapped memory file. No access to its bytes can fault, whatever its other holders do.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: this only owns a mapping; reaching the bytes takes a raw pointer.
unsafe impl Send for Mapping {}
// SAFETY: likewise.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the first `len` bytes of a peer's `file`, unless touching them could raise SIGBUS.
    pub(crate) fn new(file: &OwnedFd, len: usize, prefault: bool) -> io::Result<Self> {
        if !fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(io::Error::other("the memory is not sealed against shrinking"));
        }
        // No seal stops a hole being punched, and a huge page may not be there to fill it.
        if fs::fstatfs(file)?.f_type != libc::TMPFS_MAGIC as fs::FsWord {
            return Err(io::Error::other("the memory is on reserved huge pages"));
        }
        if (fs::fstat(file)?.st_size as u64) < len as u64 {
            return Err(io::Error::other("the memory is smaller than announced"));
        }
        Self::at(file.as_fd(), 0, len, prefault)
    }

    /// Maps `len` bytes at `offset` of a `file` that is known to stay backed, such as a kernel ring.
    pub(crate) fn at(
        file: BorrowedFd<'_>,
        offset: u64,
        len: usize,
        prefault: bool,
    ) -> io::Result<Self> {
        let mut flags = MapFlags::SHARED;
        flags.set(MapFlags::POPULATE, prefault);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an address that nothing else uses.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, access, flags, file, offset) }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, len })
    }

    /// The first byte, which is page-aligned.
    #[inline]
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// How many bytes are mapped.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

/// A prefaulted [`Mapping`] that keeps its file, to hand to peers.
#[derive(Debug)]
pub(crate) struct SharedMemory {
    mapping: Mapping,
    file: OwnedFd,
}

impl SharedMemory {
    /// Maps a new [`sealed_file`].
    pub(crate) fn create(name: &str, len: usize) -> io::Result<Self> {
        Self::map(sealed_file(name, len)?, len)
    }

    /// Maps the first `len` bytes of a peer's `file`, as [`Mapping::new`] does.
    pub(crate) fn map(file: OwnedFd, len: usize) -> io::Result<Self> {
        Ok(Self { mapping: Mapping::new(&file, len, len <= MOST_PREFAULTED)?, file })
    }
}

impl std::ops::Deref for SharedMemory {
    type Target = Mapping;

    #[inline]
    fn deref(&self) -> &Mapping {
        &self.mapping
    }
}

impl AsFd for SharedMemory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whoever points into it keeps this value alive.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// Issues a prefetch instruction on the architectures that we know one for.
macro_rules! hint {
    ($address:expr, $x86:literal, $arm:literal) => {{
        let _address: *const u8 = $address;
        // SAFETY: a prefetch changes nothing that a program can see, and never faults.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!($x86, in(reg) _address, options(nostack, readonly, preserves_flags));
        }
        // SAFETY: likewise.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!($arm, in(reg) _address, options(nostack, readonly, preserves_flags));
        }
    }};
}

/// Starts fetching the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    hint!(address, "prefetcht0 [{}]", "prfm pldl1keep, [{}]");
}

/// Starts taking the cache line at `address` from other cores, so that a store need not wait.
#[inline(always)]
pub(crate) fn prefetch_write(address: *const u8) {
    hint!(address, "prefetchw [{}]", "prfm pstl1keep, [{}]");
}
