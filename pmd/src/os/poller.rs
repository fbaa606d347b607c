//! One descriptor that stands for a changing set of others.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};

/// An epoll instance: readable while any member has something to report.
#[derive(Debug)]
pub(crate) struct Poller(OwnedFd);

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Reports `member` for as long as it is readable or hung up.
    pub(crate) fn add(&self, member: impl AsFd) -> io::Result<()> {
        Ok(epoll::add(&self.0, member, EventData::new_u64(0), EventFlags::IN)?)
    }

    /// Reports each write to the eventfd `member` until [`clear`](Self::clear). It need never be
    /// read, which matters when a peer holds it too and could make a read block.
    pub(crate) fn add_edges(&self, member: impl AsFd) -> io::Result<()> {
        Ok(epoll::add(&self.0, member, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?)
    }

    /// Reports the socket `member` once, when its peer hangs up.
    pub(crate) fn add_hang_up(&self, member: impl AsFd) -> io::Result<()> {
        let interest = EventFlags::RDHUP | EventFlags::ONESHOT;
        Ok(epoll::add(&self.0, member, EventData::new_u64(0), interest)?)
    }

    /// Forgets `member`. Closing it is not enough while another process has it open.
    pub(crate) fn remove(&self, member: impl AsFd) {
        // Fails only if it was not a member.
        let _ = epoll::delete(&self.0, member);
    }

    /// Forgets the writes reported so far.
    pub(crate) fn clear(&self) {
        let mut events = [std::mem::MaybeUninit::<Event>::uninit(); 64];
        let _ = epoll::wait(&self.0, &mut events, Some(&Timespec::default()));
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
