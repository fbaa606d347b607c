//! HdrHistogram interval logs, in nanoseconds.

use std::io::{self, Write};
use std::time::SystemTime;

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;

use crate::measure::Outcome;
use crate::workload::Workload;

/// The standard tools expect each line's maximum in milliseconds.
const NANOSECONDS_PER_MILLISECOND: f64 = 1e6;

/// Writes the round trips of a measurement that has just ended. A stream has none.
///
/// The lines have no tags, since some readers skip tagged ones. So a log holds one measurement.
pub fn write(mut log: impl Write, workload: &Workload, outcome: &Outcome) -> io::Result<()> {
    let Some(latencies) = &outcome.latencies else { return Ok(()) };
    let (start, mut serializer) = (SystemTime::now() - outcome.elapsed, V2DeflateSerializer::new());
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .add_comment(&format!("{workload}: whole round trips in nanoseconds"))
        .with_start_time(start)
        .with_base_time(start)
        .with_max_value_divisor(NANOSECONDS_PER_MILLISECOND)
        .begin_log_with(&mut log, &mut serializer)?;
    for (begins, histogram) in latencies.timeline() {
        let written = writer.write_histogram(histogram, begins, latencies.interval, None);
        written.map_err(|error| io::Error::other(error.to_string()))?;
    }
    log.flush()
}
