//! A bell that one thread rings and another sleeps on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};

use crate::atomic::{AtomicBool, Ordering, fence};

/// A non-blocking eventfd: readable from [`ring`](Self::ring) until [`clear`](Self::clear).
#[derive(Debug)]
pub struct Wakeup {
    eventfd: OwnedFd,
    asleep: AtomicBool,
}

impl Wakeup {
    /// Makes a silent one.
    pub fn new() -> io::Result<Self> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { eventfd, asleep: AtomicBool::default() })
    }

    /// Wakes the sleeper.
    pub fn ring(&self) {
        // Fails only when the count is at its limit, and so is already readable.
        let _ = rustix::io::write(&self.eventfd, &1u64.to_ne_bytes());
    }

    /// Asks [`ring_sleepers`](Self::ring_sleepers) for a ring. Look for work once more after this.
    pub fn announce_sleep(&self) {
        self.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Withdraws that request.
    pub fn end_sleep(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }

    /// Rings those of `bells` whose thread has announced a sleep, once work has been left for them.
    #[inline]
    pub fn ring_sleepers<'a>(bells: impl Iterator<Item = &'a Self>) {
        // Pairs with the fence in `announce_sleep`: either they see the work, or we see them asleep.
        fence(Ordering::SeqCst);
        for bell in bells {
            if bell.asleep.load(Ordering::Relaxed) && bell.asleep.swap(false, Ordering::Relaxed) {
                bell.ring();
            }
        }
    }

    /// Forgets past rings.
    pub fn clear(&self) {
        // Fails only when there were none.
        let _ = rustix::io::read(&self.eventfd, &mut [0; 8]);
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }
}
