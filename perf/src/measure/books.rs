//! Counts every reply and records its round trip, in memory that was touched beforehand.

use std::hint::black_box;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::ledger::{Entry, Phase, Reply};
use super::outcome::{Counts, Latencies};
use crate::clock::nanoseconds;
use crate::workload::Workload;

/// How many parts of a run have a histogram of their own.
const INTERVALS: u64 = 50;
const HOUR: Duration = Duration::from_secs(3600);

pub(super) struct Books {
    pub(super) counts: Counts,
    pub(super) latencies: Latencies,
    pub(super) last_sent: u64,
    /// When the last reply that counts came.
    pub(super) last_reply: u64,
    /// The highest sequence number answered on each flow.
    highest: Vec<u64>,
    current: usize,
    current_ends: u64,
    open_loop: bool,
    timeout: u64,
}

impl Books {
    pub(super) fn new(workload: &Workload) -> Self {
        let histogram = || {
            let longest = nanoseconds(workload.duration.saturating_add(HOUR));
            let mut histogram = Histogram::new_with_max(longest, 3).expect("the bounds are valid");
            // Writing to its pages now keeps page faults out of the measurement.
            black_box(&mut histogram).reset();
            histogram
        };
        // A log gives its times in whole milliseconds.
        let milliseconds = nanoseconds(workload.duration).div_ceil(1_000_000).max(1);
        let interval = milliseconds.div_ceil(INTERVALS);
        let latencies = Latencies {
            intervals: (0..milliseconds.div_ceil(interval)).map(|_| histogram()).collect(),
            interval: Duration::from_millis(interval),
            from_send: histogram(),
            warm_up: histogram(),
            warm_up_sent: 0,
        };
        Self {
            counts: Counts::default(),
            latencies,
            last_sent: 0,
            last_reply: 0,
            highest: vec![0; workload.connections],
            current: 0,
            current_ends: u64::MAX,
            open_loop: workload.load.is_some(),
            timeout: nanoseconds(workload.timeout),
        }
    }

    /// Starts the first interval, and forgets stray replies from before it.
    pub(super) fn start(&mut self, now: u64) {
        self.counts = Counts::default();
        self.current_ends = now + nanoseconds(self.latencies.interval);
    }

    #[inline]
    pub(super) fn note_sent(&mut self, phase: Phase, now: u64) {
        self.last_sent = now;
        self.counts.sent += u64::from(phase == Phase::Measured);
        self.latencies.warm_up_sent += u64::from(phase == Phase::WarmUp);
    }

    /// Accounts for a reply, which is `None` if damaged. Gives its message if it is the first.
    #[inline]
    pub(super) fn note_reply(&mut self, reply: Option<Reply>, now: u64) -> Option<Entry> {
        match reply {
            Some(Reply::First(entry)) => {
                self.record(&entry, now);
                return Some(entry);
            }
            Some(Reply::Duplicate) => self.counts.duplicated += 1,
            Some(Reply::Forgotten) => self.counts.late += 1,
            Some(Reply::NeverSent) | None => self.counts.corrupt += 1,
        }
        None
    }

    #[inline]
    fn record(&mut self, entry: &Entry, now: u64) {
        let (from_due, from_send) = (now.saturating_sub(entry.due), now.saturating_sub(entry.sent));
        match entry.phase {
            Phase::Probe => return,
            Phase::WarmUp => return self.latencies.warm_up.saturating_record(from_due),
            Phase::Measured => {}
        }
        let highest = &mut self.highest[entry.flow as usize];
        self.counts.received += 1;
        self.counts.late += u64::from(from_send > self.timeout);
        self.counts.reordered += u64::from(entry.sequence < *highest);
        *highest = entry.sequence.max(*highest);
        self.last_reply = now;
        while now >= self.current_ends && self.current + 1 < self.latencies.intervals.len() {
            self.current += 1;
            self.current_ends += nanoseconds(self.latencies.interval);
        }
        self.latencies.intervals[self.current].saturating_record(from_due);
        if self.open_loop {
            self.latencies.from_send.saturating_record(from_send);
        }
    }
}
