//! `pollwire bench`.

use crate::failure::Failure;
use crate::signals;

/// Measure round trips and throughput
#[derive(clap::Args)]
pub(crate) struct Arguments {}

pub(crate) fn run(_: Arguments) -> Result<(), Failure> {
    signals::on_stop(|| ())?;
    Err(Failure::usage("this build has no port to measure"))
}
