//! What every kind of measurement has to hand.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::outcome::MeasureError;
use crate::clock::{Clock, nanoseconds};
use crate::transport::Transport;
use crate::workload::Workload;

/// What the cores of one measurement share: when to start, and when to stop early.
#[derive(Debug)]
pub struct Cues {
    interrupt: Arc<AtomicBool>,
    cores: usize,
    ready: AtomicUsize,
}

impl Cues {
    /// For a measurement on `cores` cores, which ends early once `interrupt` is set.
    pub fn new(cores: usize, interrupt: Arc<AtomicBool>) -> Self {
        Self { interrupt, cores, ready: AtomicUsize::new(0) }
    }

    /// Lets the others start without a core that has failed.
    pub(crate) fn excuse_core(&self) {
        self.ready.fetch_add(1, Ordering::Relaxed);
    }
}

pub(super) struct Run<'a, T, C> {
    pub(super) transport: &'a mut T,
    pub(super) clock: &'a C,
    pub(super) workload: &'a Workload,
    pub(super) target: SocketAddr,
    pub(super) cues: &'a Cues,
}

impl<T: Transport, C: Clock> Run<'_, T, C> {
    #[inline]
    pub(super) fn is_interrupted(&self) -> bool {
        self.cues.interrupt.load(Ordering::Relaxed)
    }

    /// Waits until every core has reached its responder. Events are left waiting.
    pub(super) fn start_together(&mut self) {
        self.cues.ready.fetch_add(1, Ordering::Relaxed);
        // Another core's packets may have to pass through this one.
        while self.cues.ready.load(Ordering::Relaxed) < self.cues.cores && self.transport.turn() {}
    }

    /// Gives up on a responder that has been silent from `since` until `now`, if that is too long.
    pub(super) fn keep_waiting(
        &self,
        since: u64,
        now: u64,
        last_error: &mut Option<io::Error>,
    ) -> Result<(), MeasureError> {
        let refused = |error: &io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if self.is_interrupted() {
            Err(MeasureError::Interrupted)
        } else if last_error.as_ref().is_some_and(refused) {
            Err(MeasureError::Refused { target: self.target, proto: self.workload.proto })
        } else if now.saturating_sub(since) > nanoseconds(self.workload.patience) {
            let Workload { proto, mode, patience, .. } = *self.workload;
            let cause = last_error.take();
            Err(MeasureError::NoAnswer { target: self.target, proto, mode, patience, cause })
        } else {
            Ok(())
        }
    }
}
