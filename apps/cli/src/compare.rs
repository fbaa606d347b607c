//! `pollwire compare`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use pollwire_perf::compare::{Comparison, Results};

use crate::failure::Failure;

/// Compare two files from `bench --json --repeat N`, and fail on a regression beyond the noise
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The results before the change
    old: PathBuf,
    /// The results after it
    new: PathBuf,
    /// Overlook a change of less than this, however steady
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percentage)]
    threshold: f64,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|it| (0.0..1e6).contains(it));
    percent.ok_or("write a percentage from 0 up, as in 5 or 2.5%")
}

pub(crate) fn run(Arguments { old, new, threshold }: Arguments) -> Result<(), Failure> {
    let comparison = Comparison::new(&read(&old)?, &read(&new)?, threshold / 100.0);
    let comparison = comparison.map_err(Failure::usage)?;
    write!(io::stdout(), "{comparison}")?;
    match comparison.regressions() {
        0 if comparison.doubts() > 0 => Err(Failure::failed(
            "the runs are too noisy to rule out a large regression; record both files again with a \
             higher --repeat, or on a quieter machine",
        )),
        0 => Ok(()),
        count => Err(Failure::failed(format!("regressions in {}: {count}", new.display()))),
    }
}

fn read(path: &Path) -> Result<Results, Failure> {
    let unusable = |why: String| Failure::usage(format!("cannot use {}: {why}", path.display()));
    let file = File::open(path).map_err(|error| unusable(error.to_string()))?;
    Results::read(file).map_err(|error| unusable(error.to_string()))
}
