//! A rate limit that allows bursts.

use smoltcp::time::{Duration, Instant};

/// A token bucket, kept as the time at which it will be full again.
pub(super) struct Bucket {
    interval: Duration,
    depth: Duration,
    full_at: Instant,
}

impl Bucket {
    pub(super) const fn new(per_second: u64, burst: u64) -> Self {
        let micros = 1_000_000 / per_second;
        Self {
            interval: Duration::from_micros(micros),
            depth: Duration::from_micros(micros * (burst - 1)),
            full_at: Instant::ZERO,
        }
    }

    /// Takes a token if there is one.
    pub(super) fn take(&mut self, now: Instant) -> bool {
        let allowed = self.full_at <= now + self.depth;
        if allowed {
            self.full_at = self.full_at.max(now) + self.interval;
        }
        allowed
    }
}
