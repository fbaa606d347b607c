//! Stopping cleanly on SIGINT and SIGTERM, and reloading on SIGHUP.

use std::time::{Duration, Instant};
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::failure::Failure;

/// `timeout` signals a process and then its whole group. That is one request, and not two.
const ECHO: Duration = Duration::from_millis(100);

/// Calls `stop`, on a thread of its own, at the first SIGINT or SIGTERM. A second one ends the
/// process at once. Call this before saying `ready`.
pub(crate) fn on_stop(stop: impl FnOnce() + Send + 'static) -> Result<(), Failure> {
    let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(refused)?;
    let watch = move || {
        let mut arrivals = signals.forever();
        arrivals.next();
        stop();
        let first = Instant::now();
        arrivals.find(|_| first.elapsed() > ECHO).map(emulate_default_handler)
    };
    thread::Builder::new().name("signals".into()).spawn(watch).map(drop).map_err(refused)
}

/// SIGHUP, which no longer ends the process once this exists.
pub(crate) struct Hangups(Signals);

impl Hangups {
    pub(crate) fn catch() -> Result<Self, Failure> {
        Signals::new([SIGHUP]).map(Self).map_err(refused)
    }

    /// Runs `serve` on a thread of its own, with the signals from [`catch`](Self::catch) on.
    pub(crate) fn serve(
        mut self,
        serve: impl FnOnce(&mut dyn Iterator<Item = i32>) + Send + 'static,
    ) -> Result<(), Failure> {
        let watch = move || serve(&mut self.0.forever());
        thread::Builder::new().name("hangups".into()).spawn(watch).map(drop).map_err(refused)
    }
}

fn refused(error: io::Error) -> Failure {
    Failure::failed(format!("cannot watch for signals: {error}"))
}
