//! The kernel's queues of events, and the descriptors that libibverbs reads them through.

use std::collections::VecDeque;
use std::io::{self, PipeWriter, Write};
use std::os::fd::{IntoRawFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub(crate) struct Events<T> {
    /// Readable while an event waits. It belongs to the context or channel that names it.
    pub(crate) descriptor: RawFd,
    writer: PipeWriter,
    queue: VecDeque<T>,
}

impl<T> Events<T> {
    pub(crate) fn new() -> Self {
        let (reader, writer) = io::pipe().unwrap();
        Self { descriptor: reader.into_raw_fd(), writer, queue: VecDeque::with_capacity(8) }
    }

    pub(crate) fn push(&mut self, event: T) {
        self.queue.push_back(event);
        self.writer.write_all(&[0]).unwrap();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let event = self.queue.pop_front()?;
        // SAFETY: there is room for the one byte.
        assert_eq!(unsafe { libc::read(self.descriptor, [0u8].as_mut_ptr().cast(), 1) }, 1);
        Some(event)
    }

    /// Whether the descriptor has yet to be closed.
    pub(crate) fn is_open(&self) -> bool {
        let mut polled = [PollFd::new(&self.writer, PollFlags::empty())];
        poll(&mut polled, Some(&Timespec::default())).unwrap() == 0
    }

    pub(crate) fn close(self) {
        // SAFETY: only the descriptor's owner calls this, as it is destroyed.
        unsafe { libc::close(self.descriptor) };
    }
}
