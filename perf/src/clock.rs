//! Time in nanoseconds, and a check of the clock that gives it.

use std::hint::black_box;
use std::time::{Duration, Instant};

use serde::Serialize;

/// A source of time: the processor's counter, or virtual time in a test.
pub trait Clock {
    /// Nanoseconds since a moment of the clock's choosing.
    fn now(&self) -> u64;
}

/// A span on a [`Clock`]. Centuries are cut short, so that a few spans can be added safely.
pub(crate) fn nanoseconds(span: Duration) -> u64 {
    span.as_nanos().min(1 << 61) as u64
}

/// The processor's cycle counter where its rate is constant, and otherwise the kernel's clock.
#[derive(Clone, Debug)]
pub struct CycleClock {
    counter: quanta::Clock,
    origin: u64,
    /// The nanoseconds in 2³² counts. Scaling by a fixed shift is quicker than by quanta's.
    scale: u64,
    started: Instant,
}

/// What a clock costs and how far it can be trusted.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ClockCheck {
    /// The time that one reading takes. Every round trip includes about one.
    pub cost_ns: f64,
    /// The smallest step seen between two readings.
    pub resolution_ns: u64,
    /// How often a reading was earlier than the one before.
    pub steps_back: u32,
    /// How much faster it has run than the kernel's monotonic clock, in parts per million.
    pub drift_ppm: f64,
}

impl CycleClock {
    /// Starts at zero. The first call in a process calibrates the counter, for 200 ms at most.
    pub fn calibrated() -> Self {
        let counter = quanta::Clock::new();
        let (origin, started) = paired_reading(&counter);
        Self { scale: counter.delta_as_nanos(0, 1 << 32), counter, origin, started }
    }

    #[inline]
    fn time_of(&self, raw: u64) -> u64 {
        ((u128::from(raw.saturating_sub(self.origin)) * u128::from(self.scale)) >> 32) as u64
    }

    /// Times the clock itself, and compares it with the kernel's since it was made.
    pub fn check(&self) -> ClockCheck {
        const READINGS: u32 = 1000;
        let (mut cheapest, mut resolution_ns, mut steps_back) = (Duration::MAX, u64::MAX, 0);
        // The best of several rounds, since any one may be interrupted.
        for _ in 0..8 {
            let (round, mut last) = (Instant::now(), self.now());
            for _ in 0..READINGS {
                let now = black_box(self.now());
                steps_back += u32::from(now < last);
                if now > last {
                    resolution_ns = resolution_ns.min(now - last);
                }
                last = now;
            }
            cheapest = cheapest.min(round.elapsed());
        }
        let (raw, now) = paired_reading(&self.counter);
        let ours = self.time_of(raw) as f64;
        let kernels = (now - self.started).as_nanos() as f64;
        ClockCheck {
            cost_ns: cheapest.as_nanos() as f64 / f64::from(READINGS),
            resolution_ns,
            steps_back,
            drift_ppm: ((ours / kernels - 1.0) * 1e6).round(),
        }
    }
}

impl Clock for CycleClock {
    #[inline]
    fn now(&self) -> u64 {
        self.time_of(self.counter.raw())
    }
}

/// Reads both clocks at one moment: the tightest of a few tries.
fn paired_reading(counter: &quanta::Clock) -> (u64, Instant) {
    let tries = [(); 4].map(|()| (counter.raw(), Instant::now(), counter.raw()));
    let tightest = tries.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    let (raw, instant, _) = tightest.expect("there were four tries");
    (raw, instant)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Arm's counters run at anything from 1 MHz to 1 GHz, and x86's at the processor's rate.
    #[test]
    fn any_counter_frequency_keeps_time_for_years() {
        let clock = CycleClock::calibrated();
        for hertz in [1_000_000, 19_200_000, 24_000_000, 121_875_000, 1_000_000_000, 5_700_000_000]
        {
            let clock = CycleClock { scale: (1_000_000_000 << 32) / hertz, ..clock.clone() };
            for seconds in [1, 57 * 3600, 3 * 365 * 86_400] {
                let (told, real) =
                    (clock.time_of(clock.origin + seconds * hertz), seconds * 1_000_000_000);
                assert!(told.abs_diff(real) <= real / 1_000_000, "{told} for {real} at {hertz} Hz");
            }
        }
    }
}
