//! When messages fall due, and when sending ends.
//!
//! Due times depend on the start alone. A sender that stalls finds the same messages waiting, each
//! with its own time, so the stall shows in their latency.

use std::time::Duration;

use crate::clock::nanoseconds;
use crate::workload::{Arrivals, Load, Workload};

/// Due times carry this many bits below the nanosecond, so that rounding never adds up.
const FRACTION_BITS: u32 = 32;

struct Schedule {
    load: Load,
    due: u128,
    mean_gap: u128,
    sent_in_burst: u32,
    random: fastrand::Rng,
}

/// One spell of sending.
pub(super) struct Pace {
    /// With none, a message is always due.
    schedule: Option<Schedule>,
    start: u64,
    end: u64,
    /// When a sender that is behind its schedule stops catching up.
    cutoff: u64,
    /// Until something is sent, the spell lasts this long: a busy machine can miss a short one.
    first_chance_ends: u64,
}

impl Pace {
    pub(super) fn new(workload: &Workload, start: u64, length: Duration) -> Self {
        let schedule = workload.load.map(|load| Schedule {
            load,
            due: u128::from(start) << FRACTION_BITS,
            // Rounded up, so that a whole number of gaps never ends just short of a whole second.
            mean_gap: (1e9 / load.rate * (1u64 << FRACTION_BITS) as f64).next_up().ceil() as u128,
            sent_in_burst: 0,
            random: fastrand::Rng::with_seed(workload.seed ^ start),
        });
        let end = start + nanoseconds(length);
        let grace = nanoseconds(workload.timeout.min(length));
        let first_chance_ends =
            if length.is_zero() { 0 } else { end + nanoseconds(workload.patience) };
        Self { schedule, start, end, cutoff: end + grace, first_chance_ends }
    }

    /// When the next message fell due, if it has by `now`.
    #[inline]
    pub(super) fn due(&self, now: u64) -> Option<u64> {
        self.next_due().map_or(Some(now), |due| (due <= now && due < self.end).then_some(due))
    }

    /// Notes that the message due has been sent.
    #[inline]
    pub(super) fn advance(&mut self) {
        self.first_chance_ends = 0;
        let Some(schedule) = &mut self.schedule else { return };
        schedule.due += match schedule.load.arrivals {
            Arrivals::Fixed => schedule.mean_gap,
            Arrivals::Poisson => {
                let gaps = -(1.0 - schedule.random.f64()).ln();
                let scale = (1u64 << 24) as f64;
                (schedule.mean_gap * u128::from((gaps * scale) as u32)) >> 24
            }
            Arrivals::Burst(count) => {
                schedule.sent_in_burst = (schedule.sent_in_burst + 1) % count;
                if schedule.sent_in_burst == 0 { schedule.mean_gap * u128::from(count) } else { 0 }
            }
        };
    }

    #[inline]
    pub(super) fn is_over(&self, now: u64) -> bool {
        now >= self.end.max(self.first_chance_ends)
            && (now >= self.cutoff || self.next_due().is_none_or(|due| due >= self.end))
    }

    /// Ends the spell at `now`, if it would have gone on.
    pub(super) fn cut_short(&mut self, now: u64) {
        self.end = self.end.min(now);
        self.cutoff = self.end;
    }

    /// About how many messages fell due and were never sent.
    pub(super) fn unsent(&self) -> u64 {
        let Some(schedule) = &self.schedule else { return 0 };
        let behind = (u128::from(self.end) << FRACTION_BITS).saturating_sub(schedule.due);
        (behind.div_ceil(schedule.mean_gap) as u64).saturating_sub(schedule.sent_in_burst.into())
    }

    /// The time that the messages took, given when the work on them was `done`. On schedule, that
    /// is the time until the next would be due, so that a few messages still give a true rate.
    pub(super) fn elapsed(&self, done: u64) -> Duration {
        let until = self.next_due().map_or(done, |due| due.max(self.end).max(done));
        Duration::from_nanos(until.saturating_sub(self.start))
    }

    /// How long after the end of the schedule the work was `done`.
    pub(super) fn overrun(&self, done: u64) -> Duration {
        let planned = self.next_due().map_or(done, |due| due.max(self.end));
        Duration::from_nanos(done.saturating_sub(planned))
    }

    #[inline]
    fn next_due(&self) -> Option<u64> {
        self.schedule.as_ref().map(|schedule| (schedule.due >> FRACTION_BITS) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{Mode, Proto};

    fn due_times(rate: f64, arrivals: Arrivals, start: u64, seconds: u64) -> Vec<u64> {
        let load = Some(Load { rate, arrivals });
        let workload = Workload { load, ..Workload::new(Proto::Udp, Mode::Latency) };
        let mut pace = Pace::new(&workload, start, Duration::from_secs(seconds));
        let next = || pace.due(u64::MAX).inspect(|_| pace.advance()).map(|due| due - start);
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn fixed_rates_are_exact_even_after_years() {
        for rate in [1, 3, 7, 10, 29_999, 300_007] {
            let due = due_times(rate as f64, Arrivals::Fixed, 1 << 57, 3);
            assert_eq!(due.len(), 3 * rate);
            assert_eq!(due[2 * rate], 2_000_000_000);
        }
    }

    #[test]
    fn a_burst_falls_due_at_once() {
        let due = due_times(8.0, Arrivals::Burst(4), 0, 1);
        assert_eq!(due, [[0; 4], [500_000_000; 4]].concat());
    }

    #[test]
    fn poisson_gaps_are_exponential() {
        let due = due_times(200_000.0, Arrivals::Poisson, 0, 1);
        assert!(due.len().abs_diff(200_000) < 2000, "{}", due.len());
        for means in [0.1, 1.0, 3.0] {
            let longer = due.windows(2).filter(|pair| (pair[1] - pair[0]) as f64 > means * 5000.0);
            let share = longer.count() as f64 / due.len() as f64;
            assert!((share - f64::exp(-means)).abs() < 0.005, "{share} beyond {means} means");
        }
    }
}
