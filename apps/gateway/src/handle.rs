//! Changes to a running gateway. They are made one at a time, and each in full or not at all.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pollwire_stack::plan::Plan;
use pollwire_stack::runtime::Control;
use serde::{Deserialize, Serialize};

use crate::sources::{Snapshot, Sources};
use crate::transition::Transition;
use crate::{Config, Error, dhcp, kernel};

/// Inspects, changes and stops a gateway, from any thread but a poll core's.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    control: Control,
    running: Mutex<Snapshot>,
    /// Held for the length of a change, which readers of `running` need not wait for.
    changing: Mutex<()>,
    relay: Arc<dhcp::Relay>,
    reloads: Mutex<Reloads>,
    /// Each running capture holds a reference.
    captures: Arc<()>,
}

impl Handle {
    pub(crate) fn new(
        control: Control,
        sources: Sources,
        plan: Arc<Plan>,
        relay: Arc<dhcp::Relay>,
    ) -> Self {
        relay.configure(&sources.config.dhcp_servers);
        Self(Arc::new(Shared {
            control,
            running: Snapshot { sources, plan }.into(),
            changing: Mutex::default(),
            relay,
            reloads: Mutex::default(),
            captures: Arc::default(),
        }))
    }

    /// The poll cores and ports.
    pub fn control(&self) -> &Control {
        &self.0.control
    }

    /// The file as it was last read with success.
    pub fn config(&self) -> Arc<Config> {
        self.sources().config
    }

    /// Replaces the routes that come from a routing daemon. They outlast a reload.
    pub(crate) fn learn(&self, table: Arc<kernel::Table>) -> Result<kernel::Skipped, Error> {
        self.change(|sources| {
            sources.learned = table;
            Ok(())
        })?;
        Ok(self.sources().topology()?.1)
    }

    /// How many DHCP messages have been relayed, and how many refused for each reason.
    pub(crate) fn dhcp_outcomes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.relay.outcomes()
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        lock(&self.0.running).clone()
    }

    pub(crate) fn sources(&self) -> Sources {
        self.snapshot().sources
    }

    pub(crate) fn reloads(&self) -> MutexGuard<'_, Reloads> {
        lock(&self.0.reloads)
    }

    pub(crate) fn capture_slots(&self) -> &Arc<()> {
        &self.0.captures
    }

    /// Edits the sources, and runs the plan that they then make.
    pub(crate) fn change(
        &self,
        edit: impl FnOnce(&mut Sources) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let _alone = lock(&self.0.changing);
        // Kept to the end, so that the old plan is freed here, outside the readers' lock.
        let before = self.snapshot();
        let mut sources = before.sources.clone();
        edit(&mut sources)?;
        let reread = !Arc::ptr_eq(&sources.config, &before.sources.config);
        let plan = Arc::new(sources.compose()?);
        let ports =
            reread.then(|| Transition::begin(self.control(), &sources.config)).transpose()?;
        self.control().apply(plan.clone())?;
        self.0.relay.configure(&sources.config.dhcp_servers);
        *lock(&self.0.running) = Snapshot { sources, plan };
        if let Some(ports) = ports {
            ports.finish();
        }
        Ok(())
    }
}

/// How reloads have gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reloads {
    /// Those that took effect.
    pub applied: u64,
    /// Those that changed nothing.
    pub refused: u64,
    /// Why the latest was refused, if it was.
    pub last_error: Option<String>,
}

impl Reloads {
    pub(crate) fn record(&mut self, error: Option<&Error>) {
        *if error.is_some() { &mut self.refused } else { &mut self.applied } += 1;
        self.last_error = error.map(Error::to_string);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
