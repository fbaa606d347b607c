//! Readiness and the watchdog, for systemd (sd_notify(3)). Without it, this does nothing.

use std::thread;
use std::time::Duration;

use pollwire_stack::runtime::{Control, avoid};
use sd_notify::NotifyState;

use crate::failure::Failure;

/// Says that the gateway is ready, and from then on that its cores are turning.
pub(crate) fn report(control: &Control) -> Result<(), Failure> {
    let refused = |error| Failure::failed(format!("cannot report to the service manager: {error}"));
    if let Some(timeout) = sd_notify::watchdog_enabled() {
        let control = control.clone();
        // A message that is lost counts as a missed beat, and the next makes up for it.
        let beat = || _ = sd_notify::notify(&[NotifyState::Watchdog]);
        let watch = move || {
            avoid(control.cores());
            while_turning(&control, timeout / 4, beat);
        };
        thread::Builder::new().name("watchdog".into()).spawn(watch).map_err(refused)?;
    }
    sd_notify::notify(&[NotifyState::Ready]).map_err(refused)
}

/// Calls `beat` each time that every core has answered, which a core does only between two turns.
fn while_turning(control: &Control, pause: Duration, mut beat: impl FnMut()) {
    while control.call_each(|_| ()).is_ok() {
        beat();
        thread::sleep(pause);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use pollwire_stack::plan::Plan;
    use pollwire_stack::runtime::{Config, Runtime, available_cores};

    use super::*;

    #[test]
    fn one_stuck_core_stops_the_beats() {
        let mut config = Config::new([].into(), Plan::default());
        config.cores = available_cores().into_iter().take(2).collect();
        let last = config.cores.len() - 1;
        let runtime = Runtime::start(config, |core| while core.turn() {}).unwrap();
        let control = runtime.control().clone();
        let ((beat, beats), (stuck, is_stuck)) = (mpsc::channel(), mpsc::channel());
        let (release, released) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let block = move |_: &mut _| (stuck.send(()), released.recv());
            scope.spawn(|| control.call(last, block));
            is_stuck.recv().unwrap();
            scope.spawn(|| while_turning(&control, Duration::from_millis(1), || _ = beat.send(())));
            let early = beats.recv_timeout(Duration::from_millis(200));
            drop(release);
            let later = beats.recv_timeout(Duration::from_secs(60));
            runtime.stopper().stop();
            assert!(early.is_err() && later.is_ok(), "{early:?}, then {later:?}");
        });
    }
}
