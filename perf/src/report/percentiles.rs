//! The percentiles that a number of samples can support.

use hdrhistogram::Histogram;
use serde::Serialize;

/// Round trips in nanoseconds. A percentile is given only if at least one sample lies beyond it.
///
/// In JSON, the keys that scripts rely on are then null, and the others are absent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[allow(missing_docs, reason = "each field is named for its percentile")]
pub struct Percentiles {
    pub samples: u64,
    pub min: Option<u64>,
    pub mean: Option<u64>,
    pub p50: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p90: Option<u64>,
    pub p99: Option<u64>,
    #[serde(rename = "p99.9")]
    pub p99_9: Option<u64>,
    #[serde(rename = "p99.99", skip_serializing_if = "Option::is_none")]
    pub p99_99: Option<u64>,
    #[serde(rename = "p99.999", skip_serializing_if = "Option::is_none")]
    pub p99_999: Option<u64>,
    pub max: Option<u64>,
}

impl Percentiles {
    /// The headings of [`columns`](Self::columns).
    pub(crate) const NAMES: [&str; 7] = ["p50", "p90", "p99", "p99.9", "p99.99", "p99.999", "max"];

    /// Reads them from a histogram.
    pub fn of(histogram: &Histogram<u64>) -> Self {
        let any = !histogram.is_empty();
        Self {
            samples: histogram.len(),
            min: any.then(|| histogram.min()),
            mean: any.then(|| histogram.mean().round() as u64),
            p50: exceeded_by_one_in(histogram, 2.0),
            p90: exceeded_by_one_in(histogram, 10.0),
            p99: exceeded_by_one_in(histogram, 1e2),
            p99_9: exceeded_by_one_in(histogram, 1e3),
            p99_99: exceeded_by_one_in(histogram, 1e4),
            p99_999: exceeded_by_one_in(histogram, 1e5),
            max: any.then(|| histogram.max()),
        }
    }

    pub(crate) fn columns(&self) -> [Option<u64>; 7] {
        [self.p50, self.p90, self.p99, self.p99_9, self.p99_99, self.p99_999, self.max]
    }
}

/// The value that one sample in `count` exceeds, if there are that many.
pub(crate) fn exceeded_by_one_in(histogram: &Histogram<u64>, count: f64) -> Option<u64> {
    (histogram.len() as f64 >= count).then(|| histogram.value_at_quantile(1.0 - 1.0 / count))
}
