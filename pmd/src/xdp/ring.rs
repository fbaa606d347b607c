//! The rings that an AF_XDP socket shares with the kernel. Each has one producer and one consumer.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::net::xdp::XdpRingOffset;

use crate::os::Mapping;

/// `xdp_desc`: one piece of a frame, by its offset in the frame memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Descriptor {
    pub(super) offset: u64,
    pub(super) len: u32,
    pub(super) options: u32,
}

impl Descriptor {
    /// The option on every piece but a frame's last.
    pub(super) const CONTINUED: u32 = 1;
}

/// The mapping of one ring of `T`, and our own position in it.
struct Ring<T> {
    _mapping: Mapping,
    producer: NonNull<AtomicU32>,
    consumer: NonNull<AtomicU32>,
    flags: NonNull<AtomicU32>,
    entries: NonNull<T>,
    /// A power of two.
    size: u32,
    /// Runs ahead of the index that we have published.
    position: u32,
}

/// Which ring of a socket to map, and how the kernel laid it out.
pub(super) struct Place<'a> {
    pub(super) socket: BorrowedFd<'a>,
    pub(super) file_offset: u64,
    pub(super) layout: XdpRingOffset,
    pub(super) size: u32,
}

impl<T> Ring<T> {
    /// The kernel refuses a mapping longer than its ring, so every entry is backed.
    fn map(Place { socket, file_offset, layout, size }: Place<'_>) -> io::Result<Self> {
        let flags_at = layout.flags.ok_or(io::ErrorKind::Unsupported)?;
        let len = layout.desc as usize + size as usize * size_of::<T>();
        let mapping = Mapping::at(socket, file_offset, len, true)?;
        let start = mapping.start();
        // SAFETY: the kernel's offsets lie inside the mapping.
        let at = |offset: u64| unsafe { start.add(offset as usize) };
        Ok(Self {
            _mapping: mapping,
            producer: at(layout.producer).cast(),
            consumer: at(layout.consumer).cast(),
            flags: at(flags_at).cast(),
            entries: at(layout.desc).cast(),
            size,
            position: 0,
        })
    }

    #[inline]
    fn word(&self, word: NonNull<AtomicU32>) -> &AtomicU32 {
        // SAFETY: it is one of the three aligned words in the mapping, which outlives the borrow.
        unsafe { word.as_ref() }
    }

    /// The entry `ahead` of our position.
    #[inline]
    fn entry(&self, ahead: u32) -> NonNull<T> {
        // SAFETY: the mask keeps the index inside the ring.
        unsafe { self.entries.add((self.position.wrapping_add(ahead) & (self.size - 1)) as usize) }
    }
}

/// A ring that we write: chunks to fill, or frames to send.
pub(super) struct Producer<T>(Ring<T>);

impl<T> Producer<T> {
    pub(super) fn map(place: Place<'_>) -> io::Result<Self> {
        Ring::map(place).map(Self)
    }

    /// Stages `entry`. There is always room: a ring has an entry for each chunk that can be in it.
    #[inline]
    pub(super) fn push(&mut self, entry: T) {
        // SAFETY: the kernel has finished with this entry, and reads it again only once published.
        unsafe { self.0.entry(0).write(entry) };
        self.0.position = self.0.position.wrapping_add(1);
    }

    #[inline]
    pub(super) fn publish(&self) {
        self.0.word(self.0.producer).store(self.0.position, Ordering::Release);
    }

    /// Whether the kernel has taken every entry.
    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        self.0.word(self.0.consumer).load(Ordering::Acquire) == self.0.position
    }

    /// Whether the kernel will look at this ring only after a system call.
    #[inline]
    pub(super) fn needs_wakeup(&self) -> bool {
        self.0.word(self.0.flags).load(Ordering::Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}

/// A ring that we read: frames received, or chunks sent.
pub(super) struct Consumer<T>(Ring<T>);

impl<T: Copy> Consumer<T> {
    pub(super) fn map(place: Place<'_>) -> io::Result<Self> {
        Ring::map(place).map(Self)
    }

    /// The entries that wait, oldest first. They stay until [`release`](Self::release).
    #[inline]
    pub(super) fn waiting(&self) -> impl ExactSizeIterator<Item = T> + Clone {
        let published = self.0.word(self.0.producer).load(Ordering::Acquire);
        // SAFETY: the kernel leaves a published entry alone until we release it.
        (0..published.wrapping_sub(self.0.position)).map(|at| unsafe { self.0.entry(at).read() })
    }

    #[inline]
    pub(super) fn release(&mut self, count: usize) {
        self.0.position = self.0.position.wrapping_add(count as u32);
        self.0.word(self.0.consumer).store(self.0.position, Ordering::Release);
    }
}
