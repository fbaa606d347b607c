//! Records as rows of a table, printed one at a time as they come.

use std::fmt::Write;

use super::percentiles::Percentiles;
use super::record::Record;
use super::units;
use crate::workload::Mode;

/// The columns that both kinds of table start with.
const COMMON: [&str; 6] = ["proto", "size", "conns", "offered/s", "received/s", "lost"];
const STREAM: [&str; 3] = ["received", "throughput", "verified"];

/// What a table of this mode shows.
pub(crate) fn caption(mode: Mode) -> &'static str {
    match mode {
        Mode::Latency => "Round trip, there and back",
        Mode::Stream => "Stream, one way, as the receiver got it",
    }
}

pub(crate) fn headings(mode: Mode) -> Vec<&'static str> {
    let own: &[&str] = if mode == Mode::Latency { &Percentiles::NAMES } else { &STREAM };
    [&COMMON, own].concat()
}

/// A row of its own for a record, and one for each set of round trips that stands beside it.
pub(crate) fn rows(record: &Record) -> Vec<Vec<String>> {
    let mut first = vec![
        record.proto.to_string(),
        record.size.to_string(),
        record.connections.to_string(),
        record.offered.as_ref().map_or("-".into(), |load| units::count(load.offered_per_s)),
        units::count(record.messages_per_s),
        record.counts.lost.to_string(),
    ];
    let Some(trips) = &record.round_trips else {
        let verified = record.verified.map_or("-", |verified| if verified { "yes" } else { "no" });
        first.extend([
            units::bytes(record.bytes),
            units::bit_rate(record.gbit_per_s),
            verified.into(),
        ]);
        return vec![first];
    };
    let times = |percentiles: &Percentiles| {
        percentiles.columns().map(|time| time.map_or("-".into(), |time| units::time(time as f64)))
    };
    let beside = |name: &str, percentiles| {
        ["", "", "", "", "", name].map(String::from).into_iter().chain(times(percentiles)).collect()
    };
    first.extend(times(&trips.round_trip_ns));
    let mut rows = vec![first];
    rows.extend(trips.from_send_ns.as_ref().map(|times| beside("from send", times)));
    rows.extend((trips.warm_up.sent > 0).then(|| beside("warm-up", &trips.warm_up.round_trip_ns)));
    rows
}

/// Remembers which headings were printed last.
#[derive(Debug, Default)]
pub struct Table {
    mode: Option<Mode>,
}

impl Table {
    /// The lines to print for `record`, with headings first if the last ones do not fit it.
    pub fn lines(&mut self, record: &Record) -> String {
        let (mode, mut text) = (record.mode, String::new());
        if self.mode.replace(mode) != Some(mode) {
            text = format!("\n{}\n{}", caption(mode), line(mode, &headings(mode)));
        }
        text.extend(rows(record).iter().map(|row| line(mode, row)));
        text.extend(record.warnings().iter().map(|warning| format!("  note: {warning}\n")));
        text
    }
}

fn line(mode: Mode, cells: &[impl AsRef<str>]) -> String {
    let own = if mode == Mode::Latency { 7 } else { 11 };
    let widths = [5, 5, 9, 10, 9].into_iter().chain(std::iter::repeat(own));
    let mut line = format!("{:5}", cells[0].as_ref());
    for (cell, width) in cells[1..].iter().zip(widths) {
        let _ = write!(line, "  {:>width$}", cell.as_ref());
    }
    line + "\n"
}
