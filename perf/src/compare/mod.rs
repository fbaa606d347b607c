//! Tells a regression from noise, given repeated runs before and after a change.

mod noise;
mod results;

use std::f64::consts::LN_2;
use std::fmt;

pub use results::{ReadError, Results};

use self::results::{Measurement, Run};
use crate::report::units;

/// The chance that noise alone fails a comparison. It is shared among all its figures.
const RISK: f64 = 0.05;
/// A smaller change in the share of messages lost is never reported.
const LEAST_LOSS: f64 = 0.001;

/// Why two sets of results cannot be compared.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it all")]
pub enum CompareError {
    #[error("the files share no measurement; run bench with the same flags for both")]
    NothingInCommon,
    #[error("one run of {0} cannot show its noise; record both files with `bench --repeat 5`")]
    SingleRun(String),
}

/// A figure of a run. Each is judged by its badness, in which a step means the same everywhere.
#[derive(Clone, Copy)]
enum Figure {
    RoundTrip(&'static str),
    Rate,
    Loss,
}

impl Figure {
    const ALL: [Self; 4] = [Self::RoundTrip("p50"), Self::RoundTrip("p99"), Self::Rate, Self::Loss];

    fn name(self) -> &'static str {
        match self {
            Self::RoundTrip(percentile) => percentile,
            Self::Rate => "rate",
            Self::Loss => "lost",
        }
    }

    fn badness(self, run: &Run) -> Option<f64> {
        let logarithm = |value: f64| value.max(1e-3).ln();
        match self {
            Self::RoundTrip(key) => run.round_trip_ns.as_ref()?.get(key)?.map(logarithm),
            Self::Rate => Some(-logarithm(run.messages_per_s)),
            // A stream that runs flat out loses more merely because its sender got faster.
            Self::Loss if run.round_trip_ns.is_none() && run.offered_per_s.is_none() => None,
            Self::Loss => Some(run.lost / run.sent.max(1.0)),
        }
    }

    fn show(self, badness: f64) -> String {
        match self {
            Self::RoundTrip(_) => units::time(badness.exp().round()),
            Self::Rate => units::count((-badness).exp()) + "/s",
            Self::Loss => format!("{:.2}%", 100.0 * badness),
        }
    }

    /// What a rise in badness does to the figure, in percent or in percentage points.
    fn percent(self, rise: f64) -> f64 {
        match self {
            Self::RoundTrip(_) => 100.0 * rise.exp_m1(),
            Self::Rate => 100.0 * (-rise).exp_m1(),
            Self::Loss => 100.0 * rise,
        }
    }
}

struct Row {
    measurement: Measurement,
    figure: Figure,
    old: f64,
    new: f64,
    /// The change in badness that noise can explain, or that is too small to matter.
    margin: f64,
}

impl Row {
    fn is_regression(&self) -> bool {
        self.new - self.old > self.margin
    }

    /// Whether it looks twice as bad, and only the noise excuses that. A tail often does by chance.
    fn is_doubtful(&self) -> bool {
        let is_tail = matches!(self.figure, Figure::RoundTrip("p99"));
        !is_tail && !self.is_regression() && self.new - self.old > LN_2
    }

    fn verdict(&self) -> &'static str {
        match () {
            () if self.is_regression() => "REGRESSION",
            () if self.old - self.new > self.margin => "better",
            () if self.is_doubtful() => "DOUBTFUL: far worse, but too noisy to be sure",
            () if self.margin > LN_2 => "too noisy to show even a doubling; add repeats",
            () => "within the noise",
        }
    }
}

/// The verdict on each figure. It prints as a table.
pub struct Comparison {
    rows: Vec<Row>,
    /// Measured before, and not now.
    missing: Vec<Measurement>,
    added: Vec<Measurement>,
    incomplete: usize,
}

impl Comparison {
    /// A change counts if it exceeds both the noise and `threshold`, which is a ratio such as 0.05.
    pub fn new(old: &Results, new: &Results, threshold: f64) -> Result<Self, CompareError> {
        let mut samples = Vec::new();
        for (measurement, before) in &old.runs {
            let Some(after) = new.runs.get(measurement) else { continue };
            if before.len().min(after.len()) < 2 {
                return Err(CompareError::SingleRun(measurement.to_string()));
            }
            for figure in Figure::ALL {
                let [old, new]: [Vec<f64>; 2] = [before, after]
                    .map(|runs| runs.iter().filter_map(|run| figure.badness(run)).collect());
                if old.len().min(new.len()) >= 2 {
                    samples.push((measurement, figure, old, new));
                }
            }
        }
        if samples.is_empty() {
            return Err(CompareError::NothingInCommon);
        }
        let risk = RISK / samples.len() as f64;
        let rows = samples.into_iter().map(|(measurement, figure, old, new)| {
            let least = if matches!(figure, Figure::Loss) { LEAST_LOSS } else { threshold.ln_1p() };
            let margin = noise::margin(&old, &new, risk).max(least);
            let (old, new) = (noise::mean(&old), noise::mean(&new));
            Row { measurement: measurement.clone(), figure, old, new, margin }
        });
        let only = |these: &Results, those: &Results| {
            these.runs.keys().filter(|it| !those.runs.contains_key(it)).cloned().collect()
        };
        Ok(Self {
            rows: rows.collect(),
            missing: only(old, new),
            added: only(new, old),
            incomplete: old.incomplete + new.incomplete,
        })
    }

    /// The figures that got worse, and the measurements that no longer complete.
    pub fn regressions(&self) -> usize {
        self.rows.iter().filter(|row| row.is_regression()).count() + self.missing.len()
    }

    /// The figures that look twice as bad or worse, in runs too noisy to say whether they are.
    pub fn doubts(&self) -> usize {
        self.rows.iter().filter(|row| row.is_doubtful()).count()
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for rows in self.rows.chunk_by(|a, b| a.measurement == b.measurement) {
            writeln!(f, "{}", rows[0].measurement)?;
            writeln!(f, "  {:4} {:>10} {:>10} {:>9} {:>9}", "", "old", "new", "change", "allowed")?;
            for row @ &Row { figure, old, new, margin, .. } in rows {
                let verdict = row.verdict();
                let [change, allowed] = [new - old, margin].map(|rise| figure.percent(rise));
                let (name, old, new) = (figure.name(), figure.show(old), figure.show(new));
                writeln!(
                    f,
                    "  {name:4} {old:>10} {new:>10} {change:+8.1}% {allowed:+8.1}%  {verdict}"
                )?;
            }
        }
        self.missing.iter().try_for_each(|it| writeln!(f, "{it}: MISSING from the new results"))?;
        self.added.iter().try_for_each(|it| writeln!(f, "{it}: only in the new results"))?;
        match self.incomplete {
            0 => Ok(()),
            count => writeln!(f, "runs left out because they were interrupted or failed: {count}"),
        }
    }
}
