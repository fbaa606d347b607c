//! `pollwire bench`.

mod arguments;
mod output;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use arguments::Arguments;
use pollwire_perf::{Layout, MeasureError, Proto, Session, Workload};

use self::output::Output;
use crate::failure::Failure;
use crate::signals;

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let round = arguments.workloads(Layout::new(&arguments.setup(false))?.sender.cores.len())?;
    let mut output = Output::new(&arguments.output, round.len() * usize::from(arguments.repeat))?;
    let interrupt = Arc::new(AtomicBool::new(false));
    let flag = interrupt.clone();
    signals::on_stop(move || flag.store(true, Ordering::Relaxed))?;

    // Whole rounds are repeated, so that a slow drift of the machine counts as noise in each.
    let workloads = (0..arguments.repeat).flat_map(|_| &round);
    let measuring = measure_all(arguments, workloads, &interrupt, &mut output);
    let finishing = output.finish();
    measuring.and(finishing)
}

fn measure_all<'a>(
    arguments: &Arguments,
    workloads: impl Iterator<Item = &'a Workload>,
    interrupt: &Arc<AtomicBool>,
    output: &mut Output<'_>,
) -> Result<(), Failure> {
    let (mut running, mut measured): (Option<Session>, bool) = (None, false);
    for workload in workloads {
        // A port speaks either IP or bare datagrams, so going from one to the other reopens it.
        let raw = workload.proto == Proto::Raw;
        let session = match running.take().filter(|session| session.layout().sender.raw == raw) {
            Some(session) => session,
            None => Session::start(Layout::new(&arguments.setup(raw))?, interrupt.clone())?,
        };
        output.begin(&session, workload)?;
        let outcome = match session.measure(workload) {
            Ok(outcome) => outcome,
            Err(MeasureError::Interrupted) if measured => break,
            Err(error @ MeasureError::TooLong(_)) => return Err(Failure::usage(error)),
            Err(error) => return Err(Failure::failed(error)),
        };
        output.add(&session, workload, &outcome)?;
        if let Some(error) = outcome.failure {
            return Err(Failure::failed(error));
        }
        (running, measured) = (Some(session), true);
    }
    Ok(())
}
