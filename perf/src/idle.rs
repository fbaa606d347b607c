//! Resting and stopping, for the cores that the stack's runtime does not drive.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use pollwire_pmd::Wakeup;
use pollwire_stack::runtime::Idle;

/// How long a core spins after its last work before it sleeps.
const QUIET_SPELL: Duration = Duration::from_millis(1);

/// Carries out an [`Idle`] policy.
pub(crate) struct Idler {
    idle: Idle,
    quiet_since: Option<Instant>,
}

impl Idler {
    pub(crate) fn new(idle: Idle) -> Self {
        Self { idle, quiet_since: None }
    }

    /// Called once a turn, with whether the last one found work.
    #[inline]
    pub(crate) fn may_sleep(&mut self, worked: bool) -> bool {
        match self.idle {
            Idle::Spin => {}
            Idle::Yield => thread::yield_now(),
            Idle::Sleep if worked => self.quiet_since = None,
            Idle::Sleep => {
                return self.quiet_since.get_or_insert_with(Instant::now).elapsed() > QUIET_SPELL;
            }
        }
        false
    }
}

/// A flag that stays set, and wakes whoever sleeps on it.
#[derive(Debug)]
pub(crate) struct Stop {
    flag: AtomicBool,
    bell: Wakeup,
}

impl Stop {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { flag: AtomicBool::new(false), bell: Wakeup::new()? })
    }

    pub(crate) fn set(&self) {
        self.flag.store(true, Ordering::Relaxed);
        self.bell.ring();
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.flag.load(Ordering::Relaxed)
    }
}

impl AsFd for Stop {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
