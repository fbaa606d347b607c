//! Counts every reply and records its round trip, in memory that was touched beforehand.

use std::hint::cold_path;
use std::time::Duration;

use super::ledger::{Entry, Phase, Reply};
use super::outcome::{Counts, Latencies};
use super::tally::Tally;
use crate::clock::nanoseconds;
use crate::workload::Workload;

/// How many parts of a run have a histogram of their own.
const INTERVALS: u64 = 50;
const HOUR: Duration = Duration::from_secs(3600);

pub(super) struct Books {
    pub(super) counts: Counts,
    pub(super) last_sent: u64,
    /// When the last reply that counts came.
    pub(super) last_reply: u64,
    intervals: Vec<Tally>,
    interval: Duration,
    from_send: Tally,
    warm_up: Tally,
    warm_up_sent: u64,
    /// The highest sequence number answered on each flow.
    highest: Vec<u64>,
    current: usize,
    current_ends: u64,
    open_loop: bool,
    timeout: u64,
}

impl Books {
    pub(super) fn new(workload: &Workload) -> Self {
        let tally = || Tally::up_to(nanoseconds(workload.duration.saturating_add(HOUR)));
        // A log gives its times in whole milliseconds.
        let milliseconds = nanoseconds(workload.duration).div_ceil(1_000_000).max(1);
        let interval = milliseconds.div_ceil(INTERVALS);
        Self {
            counts: Counts::default(),
            last_sent: 0,
            last_reply: 0,
            intervals: (0..milliseconds.div_ceil(interval)).map(|_| tally()).collect(),
            interval: Duration::from_millis(interval),
            from_send: tally(),
            warm_up: tally(),
            warm_up_sent: 0,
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
        self.current_ends = now + nanoseconds(self.interval);
    }

    pub(super) fn into_latencies(self) -> Latencies {
        Latencies {
            intervals: self.intervals.into_iter().map(Tally::into_histogram).collect(),
            interval: self.interval,
            from_send: self.from_send.into_histogram(),
            warm_up: self.warm_up.into_histogram(),
            warm_up_sent: self.warm_up_sent,
        }
    }

    #[inline]
    pub(super) fn note_sent(&mut self, phase: Phase, now: u64) {
        self.last_sent = now;
        match phase {
            Phase::Measured => self.counts.sent += 1,
            Phase::WarmUp => self.warm_up_sent += 1,
            Phase::Probe => {}
        }
    }

    /// Accounts for a reply, which is `None` if damaged. Gives its message if it is the first.
    #[inline(always)]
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

    #[inline(always)]
    fn record(&mut self, entry: &Entry, now: u64) {
        let (from_due, from_send) = (now.saturating_sub(entry.due), now.saturating_sub(entry.sent));
        match entry.phase {
            Phase::Probe => return,
            Phase::WarmUp => return self.warm_up.record(from_due),
            Phase::Measured => {}
        }
        let highest = &mut self.highest[entry.flow as usize];
        self.counts.received += 1;
        if from_send > self.timeout {
            cold_path();
            self.counts.late += 1;
        }
        if entry.sequence < *highest {
            cold_path();
            self.counts.reordered += 1;
        } else {
            *highest = entry.sequence;
        }
        self.last_reply = now;
        while now >= self.current_ends && self.current + 1 < self.intervals.len() {
            cold_path();
            self.current += 1;
            self.current_ends += nanoseconds(self.interval);
        }
        self.intervals[self.current].record(from_due);
        if self.open_loop {
            self.from_send.record(from_send);
        }
    }
}
