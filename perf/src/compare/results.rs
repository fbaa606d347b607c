//! Reads stored results: what `bench --json` printed, or the same as `jq` lays it out.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use crate::report::FORMAT;

/// Room for some 30,000 results.
const LONGEST_FILE: usize = 32 << 20;

/// A result takes a hundred times its length to parse, at worst. A real one is about 1 KiB.
const LONGEST_RESULT: usize = 1 << 20;

/// Why a file of results cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it all")]
pub enum ReadError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is longer than {} MiB; keep fewer runs in one file", LONGEST_FILE >> 20)]
    LongFile,
    #[error("result {0} is longer than {most} MiB; use the output of `pollwire bench --json`", most = LONGEST_RESULT >> 20)]
    LongResult(usize),
    #[error("it is not JSON ({0}); save just the standard output of `pollwire bench --json`")]
    Syntax(#[from] serde_json::Error),
    #[error("result {0} is not as `pollwire bench --json` prints it: {1}")]
    Shape(usize, serde_json::Error),
    #[error("result {0} is in format {1}, and this version reads {FORMAT}; upgrade pollwire")]
    Newer(usize, f64),
    #[error("it holds no complete result; fill it with `pollwire bench --json --repeat 5`")]
    Empty,
}

/// The part of a record that a comparison needs. Some tools write whole numbers as `64.0`.
#[derive(Debug, Deserialize)]
pub(super) struct Run {
    port: String,
    proto: String,
    mode: String,
    size: f64,
    connections: Option<f64>,
    pub(super) offered_per_s: Option<f64>,
    arrivals: Option<String>,
    verified: Option<bool>,
    pub(super) sent: f64,
    pub(super) lost: f64,
    pub(super) messages_per_s: f64,
    pub(super) round_trip_ns: Option<BTreeMap<String, Option<f64>>>,
    interrupted: Option<bool>,
    error: Option<String>,
}

/// What runs must share to be repeats of one measurement.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Measurement {
    /// Its kind and options. The name of a private fabric differs each time.
    port: String,
    mode: String,
    proto: String,
    size: u64,
    connections: u64,
    load: Option<(u64, String)>,
    verified: bool,
}

impl Run {
    fn measurement(&self) -> Measurement {
        let (head, options) = self.port.split_at(self.port.find(',').unwrap_or(self.port.len()));
        let arrivals = self.arrivals.clone().unwrap_or_default();
        Measurement {
            port: head.split(':').next().unwrap_or(head).to_owned() + options,
            mode: self.mode.clone(),
            proto: self.proto.clone(),
            size: self.size as u64,
            connections: self.connections.map_or(1, |count| count as u64),
            load: self.offered_per_s.map(|rate| (rate as u64, arrivals)),
            verified: self.verified.is_some(),
        }
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { port, mode, proto, size, connections, load, verified } = self;
        let mut name = format!("{port} {proto} {mode} {size} B");
        name.extend((*connections > 1).then(|| format!(" on {connections} connections")));
        name.extend(load.iter().map(|(rate, arrivals)| format!(" at {rate}/s {arrivals}")));
        name.extend(verified.then_some(" verified"));
        write!(f, "{}", name.escape_debug())
    }
}

/// The runs in one file, by measurement.
#[derive(Debug, Default)]
pub struct Results {
    pub(super) runs: BTreeMap<Measurement, Vec<Run>>,
    /// Runs that were interrupted or failed, and so are left out.
    pub(super) incomplete: usize,
}

impl Results {
    /// Reads a file to its end.
    pub fn read(file: impl Read) -> Result<Self, ReadError> {
        let mut bytes = Vec::new();
        if file.take(LONGEST_FILE as u64 + 1).read_to_end(&mut bytes)? > LONGEST_FILE {
            return Err(ReadError::LongFile);
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let (mut results, mut number) = (Self::default(), 0);
        for value in Deserializer::from_str(&text).into_iter::<&RawValue>() {
            let records = match value? {
                list if list.get().starts_with('[') => serde_json::from_str(list.get())?,
                record => vec![record],
            };
            for record in records {
                number += 1;
                results.add(number, record)?;
            }
        }
        if results.runs.is_empty() { Err(ReadError::Empty) } else { Ok(results) }
    }

    fn add(&mut self, number: usize, record: &RawValue) -> Result<(), ReadError> {
        if record.get().len() > LONGEST_RESULT {
            return Err(ReadError::LongResult(number));
        }
        let record: Value = serde_json::from_str(record.get())?;
        if let Some(format) = record["format"].as_f64().filter(|&format| format > FORMAT.into()) {
            return Err(ReadError::Newer(number, format));
        }
        let run = Run::deserialize(record).map_err(|error| ReadError::Shape(number, error))?;
        if run.interrupted == Some(true) || run.error.is_some() {
            self.incomplete += 1;
        } else {
            self.runs.entry(run.measurement()).or_default().push(run);
        }
        Ok(())
    }
}
