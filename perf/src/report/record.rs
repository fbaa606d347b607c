//! One measurement as it is printed and stored.

use std::net::SocketAddr;
use std::time::SystemTime;

use serde::Serialize;

use super::environment::Environment;
use super::percentiles::Percentiles;
use super::units;
use crate::measure::{Counts, Outcome};
use crate::workload::{Mode, Proto, Workload};

/// The version of the stored form. Keys are added freely; it rises when one changes its meaning.
pub const FORMAT: u32 = 1;

/// A rate is met if no more than this share of it is missing.
const RATE_TOLERANCE: f64 = 0.01;
/// Beyond this, the clock's error would show in three significant figures.
const DRIFT_TOLERANCE_PPM: f64 = 1000.0;

/// One measurement. As JSON, it is one line of `bench --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Record {
    /// [`FORMAT`].
    pub format: u32,
    /// The user's name for the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// When it ended, in UTC.
    pub time: String,
    /// The sender's port.
    pub port: String,
    /// Where the messages went.
    pub target: SocketAddr,
    /// What carried them.
    pub proto: Proto,
    /// What was measured.
    pub mode: Mode,
    /// The payload of each, in bytes.
    pub size: usize,
    /// Connections or sockets.
    pub connections: usize,
    /// The time that the rates refer to.
    pub duration_s: f64,
    /// What became of the messages.
    #[serde(flatten)]
    pub counts: Counts,
    /// The payload received, counted one way.
    pub bytes: u64,
    /// Messages sent a second.
    pub sent_per_s: f64,
    /// Messages received a second.
    pub messages_per_s: f64,
    /// Payload received, counted one way.
    pub gbit_per_s: f64,
    /// The load, in an open loop.
    #[serde(flatten)]
    pub offered: Option<Offered>,
    /// The round trips, when latency was measured.
    #[serde(flatten)]
    pub round_trips: Option<RoundTrips>,
    /// Whether every byte of a stream came back unchanged, if that was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<bool>,
    /// The user ended it early.
    pub interrupted: bool,
    /// What went wrong part-way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What a reader must know before trusting the figures.
    pub notes: Vec<String>,
    /// What it ran on.
    pub environment: Environment,
}

/// An open-loop load, and whether it was carried.
#[derive(Clone, Debug, Serialize)]
pub struct Offered {
    /// The rate asked for.
    pub offered_per_s: f64,
    /// How the messages were spread in time.
    pub arrivals: String,
    /// Whether what the schedule called for was sent and received in time, within 1%.
    pub rate_met: bool,
}

/// Whole round trips, never halves.
#[derive(Clone, Debug, Serialize)]
pub struct RoundTrips {
    /// From the scheduled send in an open loop, and otherwise from the send.
    pub round_trip_ns: Percentiles,
    /// From the actual send, in an open loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_send_ns: Option<Percentiles>,
    /// The warm-up, which is in no other figure.
    pub warm_up: WarmUp,
}

/// The messages before the measurement.
#[derive(Clone, Debug, Serialize)]
pub struct WarmUp {
    /// How many there were.
    pub sent: u64,
    /// The round trips of those answered.
    pub round_trip_ns: Percentiles,
}

impl Record {
    /// Sums up a measurement that has just ended.
    pub fn new(
        workload: &Workload,
        target: SocketAddr,
        outcome: &Outcome,
        environment: Environment,
    ) -> Self {
        let (counts, seconds) = (outcome.counts, outcome.elapsed.as_secs_f64().max(1e-9));
        let offered = workload.load.map(|load| {
            // Measured against the schedule as drawn, since a Poisson count varies by chance.
            let delivered = counts.received as f64 / (counts.sent + counts.unsent).max(1) as f64;
            let punctual = 1.0 - outcome.overrun.as_secs_f64() / seconds;
            let rate_met = delivered * punctual >= 1.0 - RATE_TOLERANCE;
            Offered { offered_per_s: load.rate, arrivals: load.arrivals.to_string(), rate_met }
        });
        let round_trips = outcome.latencies.as_ref().map(|latencies| RoundTrips {
            round_trip_ns: Percentiles::of(&latencies.total()),
            from_send_ns: workload.load.map(|_| Percentiles::of(&latencies.from_send)),
            warm_up: WarmUp {
                sent: latencies.warm_up_sent,
                round_trip_ns: Percentiles::of(&latencies.warm_up),
            },
        });
        let mut record = Self {
            format: FORMAT,
            label: None,
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            port: environment.port.clone(),
            target,
            proto: workload.proto,
            mode: workload.mode,
            size: workload.size,
            connections: workload.connections,
            duration_s: seconds,
            counts,
            bytes: outcome.bytes,
            sent_per_s: counts.sent as f64 / seconds,
            messages_per_s: counts.received as f64 / seconds,
            gbit_per_s: outcome.bytes as f64 * 8e-9 / seconds,
            offered,
            round_trips,
            verified: workload.verify.then_some(outcome.failure.is_none() && counts.lost == 0),
            interrupted: outcome.interrupted,
            error: outcome.failure.as_ref().map(ToString::to_string),
            notes: Vec::new(),
            environment,
        };
        record.notes = record.warnings();
        record.notes.extend(record.environment.caveat().map(String::from));
        record
    }

    /// What to say about this measurement in particular.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let Counts { sent, lost, late, duplicated, reordered, corrupt, unsent, .. } = self.counts;
        let mut warnings = Vec::new();
        if let Some(offered) = self.offered.as_ref().filter(|offered| !offered.rate_met) {
            let [offered, sent, received] =
                [offered.offered_per_s, self.sent_per_s, self.messages_per_s].map(units::count);
            warnings.push(format!(
                "the rate was not met: of {offered} a second, {sent} were sent and {received} received"
            ));
        }
        let faults = [
            (lost, "lost"),
            (late, "late"),
            (duplicated, "duplicated"),
            (reordered, "reordered"),
            (corrupt, "corrupt"),
            (unsent, "more never sent"),
        ];
        let faults = faults.iter().filter(|(count, _)| *count > 0);
        let faults: Vec<_> = faults.map(|(count, fault)| format!("{count} {fault}")).collect();
        if !faults.is_empty() {
            let timed = self.mode == Mode::Latency && lost + unsent > 0;
            let scope = if timed { "; the percentiles cover only those answered" } else { "" };
            warnings.push(format!("of {sent} messages, {}{scope}", faults.join(", ")));
        }
        let clock = self.environment.clock;
        if clock.steps_back > 0 || clock.drift_ppm.abs() > DRIFT_TOLERANCE_PPM {
            warnings.push(format!(
                "the clock is unsound: it stepped back {} times and is {} ppm off the kernel's",
                clock.steps_back, clock.drift_ppm
            ));
        }
        warnings.extend(
            self.interrupted.then(|| format!("interrupted after {:.2} s", self.duration_s)),
        );
        warnings
    }
}
