//! Stopping cleanly on SIGINT and SIGTERM.

use std::thread;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::failure::Failure;

/// Calls `stop`, on a thread of its own, at the first SIGINT or SIGTERM. A second one ends the
/// process at once. Call this before saying `ready`.
pub(crate) fn on_stop(stop: impl FnOnce() + Send + 'static) -> Result<(), Failure> {
    let refused = |error| Failure::failed(format!("cannot watch for signals: {error}"));
    let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(refused)?;
    let watch = move || {
        let mut arrivals = signals.forever();
        arrivals.next();
        stop();
        arrivals.next().map(emulate_default_handler)
    };
    thread::Builder::new().name("signals".into()).spawn(watch).map(drop).map_err(refused)
}
