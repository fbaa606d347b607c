//! A clock for tests that promise a time, on a machine that may have other work.

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(10);

/// The time since the first call, less what a runnable thread would have spent waiting for a core.
///
/// On a machine with a core to spare it keeps to the wall clock, so a bound on it loses nothing.
pub fn fair_time() -> Duration {
    static START: Once = Once::new();
    static NANOSECONDS: AtomicU64 = AtomicU64::new(0);
    START.call_once(|| {
        thread::spawn(|| {
            loop {
                let start = Instant::now();
                thread::sleep(TICK);
                // A sleeper is let in ahead of others. This takes it to the back of the queue.
                thread::yield_now();
                let given = start.elapsed().min(TICK + TICK / 10);
                NANOSECONDS.fetch_add(given.as_nanos() as u64, Ordering::Relaxed);
            }
        });
    });
    Duration::from_nanos(NANOSECONDS.load(Ordering::Relaxed))
}
