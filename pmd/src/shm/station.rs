//! Where a `shm` port leaves news of peers for one of its queues, and what that queue sleeps on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::{Receiver, Sender};

use super::channel::Channel;
use super::member::Member;
use crate::Wakeup;
use crate::os::Poller;

pub(super) struct Station {
    pub(super) member: Member,
    /// Never holds more channels than the process has descriptors.
    arrivals: (Sender<Arc<Channel>>, Receiver<Arc<Channel>>),
    /// Whether a peer has come or gone since the queue last looked.
    changed: AtomicBool,
    bell: Wakeup,
    /// Watches the bell and every channel, for edges only.
    poller: Poller,
}

impl Station {
    pub(super) fn new(member: Member) -> io::Result<Self> {
        let (bell, poller) = (Wakeup::new()?, Poller::new()?);
        poller.add_edges(&bell)?;
        let arrivals = crossbeam_channel::unbounded();
        Ok(Self { member, arrivals, changed: AtomicBool::new(false), bell, poller })
    }

    pub(super) fn introduce(&self, channel: Arc<Channel>) -> io::Result<()> {
        self.poller.add_edges(&channel)?;
        // Cannot fail, since we hold the other end.
        let _ = self.arrivals.0.send(channel);
        self.notify();
        Ok(())
    }

    pub(super) fn notify(&self) {
        self.changed.store(true, Ordering::SeqCst);
        self.bell.ring();
    }

    pub(super) fn has_changed(&self) -> bool {
        self.changed.load(Ordering::SeqCst)
    }

    pub(super) fn take_change(&self) -> bool {
        self.has_changed() && self.changed.swap(false, Ordering::SeqCst)
    }

    pub(super) fn next_arrival(&self) -> Option<Arc<Channel>> {
        self.arrivals.1.try_recv().ok()
    }

    /// Makes the descriptor unreadable until the next wake-up.
    pub(super) fn quieten(&self) {
        self.poller.clear();
    }
}

impl AsFd for Station {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
