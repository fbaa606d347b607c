//! Periodic work, and knowing when the core may sleep.

use smoltcp::time::{Duration, Instant};

use super::Network;

const TICK: Duration = Duration::from_millis(1);

/// The cache of ways is emptied this often, so each neighbor in use is seen to be in use.
const HOUSEKEEPING: Duration = Duration::from_secs(1);

/// How soon to offer frames again to a queue that was full.
const RETRY_SEND: Duration = Duration::from_micros(50);

pub(super) struct Timers {
    tick_at: Instant,
    housekeeping_at: Instant,
}

impl Timers {
    pub(super) const fn new() -> Self {
        Self { tick_at: Instant::ZERO, housekeeping_at: Instant::ZERO }
    }
}

impl Network {
    #[inline]
    pub(crate) fn run_timers(&mut self, budget: usize) {
        if self.now >= self.timers.tick_at {
            self.tick(budget);
        }
    }

    #[inline(never)]
    fn tick(&mut self, budget: usize) {
        let now = self.now;
        self.timers.tick_at = now + TICK;
        self.ports.ids().for_each(|port| self.maintain(port));
        self.tend_neighbors(budget);
        self.report_if_due();
        if now >= self.timers.housekeeping_at {
            self.timers.housekeeping_at = now + HOUSEKEEPING;
            self.ways.clear();
            self.reassembly.expire(now, &mut self.tally.counters);
            self.path_mtus.retain(|_, &mut (_, expires)| now < expires);
            // In case a letter was lost to a full ring.
            self.ports.ids().for_each(|port| self.share_status(port));
        }
    }

    pub(crate) fn next_deadline(&self) -> Instant {
        if !self.loopback.is_empty() || !self.mailbox.is_empty() {
            return self.now;
        }
        let timers = [self.neighbors.next_deadline(), self.groups.report_at];
        let timer = timers.into_iter().flatten().fold(self.timers.housekeeping_at, Instant::min);
        let timer = timer.max(self.timers.tick_at);
        match self.ports.iter().all(|port| port.outgoing.is_empty()) {
            true => timer,
            false => timer.min(self.now + RETRY_SEND),
        }
    }

    pub(crate) fn arm(&mut self) -> bool {
        self.flush();
        self.loopback.is_empty()
            && self.mailbox.is_empty()
            && self.ports.queues_mut().all(|queue| queue.arm())
    }

    pub(crate) fn disarm(&mut self) {
        self.ports.queues_mut().for_each(|queue| queue.disarm());
        // News from a port's control half may be what ended the sleep.
        self.timers.tick_at = Instant::ZERO;
    }
}
