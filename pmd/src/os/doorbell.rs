//! Signalling an eventfd that another process holds too.
//!
//! That process can make the eventfd blocking and fill its counter, and a write would then wait for
//! as long as it liked. The kernel's own signal never waits, and it gives one when asynchronous I/O
//! completes. So a ring is an empty read of the eventfd, which fails at once.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::LazyLock;

use libc::{SYS_io_getevents, SYS_io_setup, SYS_io_submit, c_long, c_ulong, syscall};
use rustix::event::Timespec;

/// The completions that one ring collects. The kernel makes room for eight for each processor.
const COMPLETIONS: usize = 8;
/// `IOCB_FLAG_RESFD`.
const SIGNAL_WHEN_DONE: u32 = 1;

/// `iocb`, whose zeros ask for a read of no bytes.
#[derive(Default)]
#[repr(C)]
struct EmptyRead {
    _tag_and_operation: [u32; 5],
    file: i32,
    _buffer_and_offset: [u64; 4],
    flags: u32,
    eventfd: i32,
}

/// A peer's eventfd.
#[derive(Debug)]
pub(crate) struct Doorbell {
    eventfd: OwnedFd,
    /// The process's context for asynchronous I/O, or zero if the kernel gives none.
    context: c_ulong,
}

impl Doorbell {
    pub(crate) fn new(eventfd: OwnedFd) -> Self {
        static CONTEXT: LazyLock<c_ulong> = LazyLock::new(|| {
            let mut context = 0;
            // SAFETY: the call writes only the context, and only if it succeeds.
            unsafe { syscall(SYS_io_setup, COMPLETIONS, &raw mut context) };
            context
        });
        Self { eventfd, context: *CONTEXT }
    }

    /// Makes the eventfd readable.
    #[cold]
    pub(crate) fn ring(&self) {
        let file = self.eventfd.as_raw_fd();
        let mut read =
            EmptyRead { file, flags: SIGNAL_WHEN_DONE, eventfd: file, ..EmptyRead::default() };
        let (mut completions, at_once) = ([[0u64; 4]; COMPLETIONS], Timespec::default());
        // SAFETY: the request names no memory, and the kernel is done with it when the call
        // returns. There is room for that many completions, of four words each.
        let signalled = unsafe {
            let submitted = syscall(SYS_io_submit, self.context, 1 as c_long, &[&raw mut read]);
            let (room, at_once) = (completions.as_mut_ptr(), ptr::from_ref(&at_once));
            syscall(SYS_io_getevents, self.context, 0 as c_long, COMPLETIONS, room, at_once);
            submitted == 1
        };
        if !signalled {
            // Fails only when the count is at its limit, and so is already readable.
            let _ = rustix::io::write(&self.eventfd, &1u64.to_ne_bytes());
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }
}
