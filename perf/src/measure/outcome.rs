//! What a measurement found, or why it could not be made.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::workload::{Mode, Proto};

/// Why a measurement could not start, or ended early.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it all")]
pub enum MeasureError {
    #[error(
        "no answer from {target} over {proto} in {patience:?}{}; {}",
        cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default(),
        advice(*proto, *mode)
    )]
    NoAnswer {
        target: SocketAddr,
        proto: Proto,
        mode: Mode,
        patience: Duration,
        cause: Option<io::Error>,
    },
    #[error("{target} refused {proto}; start `pollwire serve` there, or name the right port")]
    Refused { target: SocketAddr, proto: Proto },
    #[error("cannot open connection {number}: {cause}; check --addr, or lower --connections")]
    Open { number: usize, cause: io::Error },
    #[error("cannot send: {0}; lower --size")]
    TooLong(io::Error),
    #[error("the connection failed: {0}")]
    Broken(#[from] io::Error),
    #[error("the responder closed the connection early")]
    Closed,
    #[error("the stream stood still for {0:?}; check the path, or allow longer with --wait")]
    Stalled(Duration),
    #[error("the responder stopped answering")]
    Silent,
    #[error("the echo differs from what was sent, first at byte {0}")]
    Mismatch(u64),
    #[error("interrupted before anything was measured")]
    Interrupted,
}

fn advice(proto: Proto, mode: Mode) -> &'static str {
    match (proto, mode) {
        (Proto::Raw, _) => "run `pollwire serve --proto raw` with that address on the same link",
        (Proto::Udp, Mode::Stream) => {
            "a UDP stream needs `pollwire serve` there, to count what arrives"
        }
        _ => "check that a responder runs there and that --port, --addr and --via lead to it",
    }
}

/// What became of the messages. `sent` is always `received` plus `lost`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    /// Handed to the transport.
    pub sent: u64,
    /// Answered intact, or in a stream, confirmed by the receiver.
    pub received: u64,
    /// Sent, and not received.
    pub lost: u64,
    /// Answered after the timeout.
    pub late: u64,
    /// Further replies to a message that had one.
    pub duplicated: u64,
    /// Answered after a later message of the same connection.
    pub reordered: u64,
    /// Replies that differ from every message sent. The message itself then counts as lost.
    pub corrupt: u64,
    /// Due by the schedule, but still not sent when the time was up.
    pub unsent: u64,
}

impl Counts {
    fn add(&mut self, other: Self) {
        self.sent += other.sent;
        self.received += other.received;
        self.lost += other.lost;
        self.late += other.late;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.corrupt += other.corrupt;
        self.unsent += other.unsent;
    }
}

/// Round trips in nanoseconds, to three significant figures.
#[derive(Clone, Debug)]
pub struct Latencies {
    /// From the scheduled send, by when the reply came. The last also holds any stragglers.
    pub intervals: Vec<Histogram<u64>>,
    /// The length of each interval.
    pub interval: Duration,
    /// From the actual send, under an open-loop load.
    pub from_send: Histogram<u64>,
    /// The replies to the warm-up, which are in no other figure.
    pub warm_up: Histogram<u64>,
    /// The messages of the warm-up.
    pub warm_up_sent: u64,
}

impl Latencies {
    /// The round trips of all intervals.
    pub fn total(&self) -> Histogram<u64> {
        let mut total = Histogram::new_from(&self.warm_up);
        self.intervals.iter().for_each(|interval| total += interval);
        total
    }

    /// Each interval up to the last with a reply, and when it begins.
    pub fn timeline(&self) -> impl Iterator<Item = (Duration, &Histogram<u64>)> {
        let used = self.intervals.iter().rposition(|interval| !interval.is_empty());
        let begins = (0..).map(|index| self.interval * index);
        begins.zip(&self.intervals[..used.map_or(0, |last| last + 1)])
    }

    fn add(&mut self, other: &Self) {
        self.intervals.iter_mut().zip(&other.intervals).for_each(|(ours, theirs)| *ours += theirs);
        self.from_send += &other.from_send;
        self.warm_up += &other.warm_up;
        self.warm_up_sent += other.warm_up_sent;
    }
}

/// What a measurement found.
#[derive(Debug, Default)]
pub struct Outcome {
    /// What became of the messages.
    pub counts: Counts,
    /// The payload received, counted one way.
    pub bytes: u64,
    /// The time that the messages took. A backlog makes it longer than was asked for.
    pub elapsed: Duration,
    /// The part of that time by which the messages outlasted their schedule.
    pub overrun: Duration,
    /// The round trips, if latency was measured.
    pub latencies: Option<Latencies>,
    /// The user ended it early.
    pub interrupted: bool,
    /// What went wrong after it had started.
    pub failure: Option<MeasureError>,
}

impl Outcome {
    /// Adds what another core found at the same time.
    pub(crate) fn add(&mut self, other: Self) {
        self.counts.add(other.counts);
        self.bytes += other.bytes;
        self.elapsed = self.elapsed.max(other.elapsed);
        self.overrun = self.overrun.max(other.overrun);
        match (&mut self.latencies, other.latencies) {
            (Some(ours), Some(theirs)) => ours.add(&theirs),
            (ours, theirs) => *ours = theirs,
        }
        self.interrupted |= other.interrupted;
        self.failure = self.failure.take().or(other.failure);
    }
}
