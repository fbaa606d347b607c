//! The handle that owns one pool buffer.

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::{fmt, slice};

use crate::free_list::FreeList;

/// The size of every buffer, whatever the machine's page size.
pub const BUFFER_SIZE: usize = 16 * 1024;

/// Buffers start at offsets spread over this span, so that headers fall in different cache sets.
pub(crate) const STAGGER_SPAN: usize = 4096;

/// The bytes a handle can reach, headroom included.
pub const CAPACITY: usize = BUFFER_SIZE - STAGGER_SPAN;

/// The room in front of a fresh buffer's contents.
///
/// An IP header put here is 16-byte aligned, and shares a cache line with its Ethernet header.
pub const HEADROOM: usize = 80;

/// One buffer of a [`Pool`](crate::Pool), seen as the bytes it holds. Dropping it gives it back.
///
/// It has one owner, so it cannot be freed twice or used once freed:
///
/// ```compile_fail,E0382
/// # let pool = pollwire_hugepages::Pool::map(1).unwrap();
/// let buffer = pool.take().unwrap();
/// drop(buffer);
/// buffer.len();
/// ```
///
/// It stays on its pool's thread:
///
/// ```compile_fail,E0277
/// # let pool = pollwire_hugepages::Pool::map(1).unwrap();
/// let buffer = pool.take().unwrap();
/// std::thread::spawn(move || drop(buffer));
/// ```
pub struct Buffer {
    /// The first of `CAPACITY` initialised bytes that only this handle reaches.
    origin: NonNull<u8>,
    home: NonNull<FreeList>,
    /// Invariant: `head + len <= CAPACITY`.
    head: u16,
    len: u16,
}

impl Buffer {
    /// # Safety
    ///
    /// `origin` was just popped from `home`.
    #[inline]
    pub(crate) unsafe fn new(origin: NonNull<u8>, home: NonNull<FreeList>) -> Self {
        Self { origin, home, head: HEADROOM as u16, len: 0 }
    }

    /// How many bytes [`prepend`](Self::prepend) can add.
    #[inline]
    pub fn headroom(&self) -> usize {
        self.head.into()
    }

    /// How many bytes [`append`](Self::append) can add.
    #[inline]
    pub fn tailroom(&self) -> usize {
        CAPACITY - self.headroom() - usize::from(self.len)
    }

    /// Sets the contents to the `len` bytes after `headroom`, whatever they hold.
    ///
    /// # Panics
    ///
    /// If they end past [`CAPACITY`].
    #[inline(always)]
    pub fn reset(&mut self, headroom: usize, len: usize) {
        assert!(headroom <= CAPACITY && len <= CAPACITY - headroom);
        (self.head, self.len) = (headroom as u16, len as u16);
    }

    /// Grows the front by `count` bytes and returns them to be overwritten.
    ///
    /// # Panics
    ///
    /// If `count` exceeds the [`headroom`](Self::headroom).
    #[inline(always)]
    pub fn prepend(&mut self, count: usize) -> &mut [u8] {
        assert!(count <= self.headroom());
        self.head -= count as u16;
        self.len += count as u16;
        &mut self[..count]
    }

    /// Grows the end by `count` bytes and returns them to be overwritten.
    ///
    /// # Panics
    ///
    /// If `count` exceeds the [`tailroom`](Self::tailroom).
    #[inline(always)]
    pub fn append(&mut self, count: usize) -> &mut [u8] {
        assert!(count <= self.tailroom());
        let end = self.len();
        self.len += count as u16;
        &mut self[end..]
    }

    /// Appends a copy of `bytes`, and panics as [`append`](Self::append) does.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        self.append(bytes.len()).copy_from_slice(bytes);
    }

    /// Turns the first `count` bytes into headroom.
    ///
    /// # Panics
    ///
    /// If there are fewer.
    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        assert!(count <= self.len());
        self.head += count as u16;
        self.len -= count as u16;
    }

    /// Keeps at most the first `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = len.min(self.len.into()) as u16;
    }

    /// The first byte of the contents, for a device. The headroom and tailroom lie around it.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        // SAFETY: `head <= CAPACITY`, so this stays inside the buffer.
        unsafe { self.origin.add(self.head.into()) }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the invariant keeps the contents inside the bytes that this handle owns.
        unsafe { slice::from_raw_parts(self.start().as_ptr(), self.len.into()) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the handle is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start().as_ptr(), self.len.into()) }
    }
}

impl Drop for Buffer {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the origin came from `home`, and a handle is dropped once.
        unsafe { FreeList::push(self.home, self.origin) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len)
    }
}
