//! Changes to a running gateway. They are made one at a time, and each in full or not at all.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pollwire_stack::runtime::Control;

use crate::sources::Sources;
use crate::{Config, Error, dhcp, kernel};

/// Inspects, changes and stops a gateway, from any thread but a poll core's.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    control: Control,
    /// What the running plan was composed from.
    sources: Mutex<Sources>,
    /// Held for the length of a change, which readers of `sources` need not wait for.
    changing: Mutex<()>,
    relay: Arc<dhcp::Relay>,
}

impl Handle {
    pub(crate) fn new(control: Control, sources: Sources, relay: Arc<dhcp::Relay>) -> Self {
        relay.configure(&sources.config.dhcp_servers);
        Self(Arc::new(Shared {
            control,
            sources: sources.into(),
            changing: Mutex::default(),
            relay,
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
    pub(crate) fn learn(&self, table: kernel::Table) -> Result<kernel::Skipped, Error> {
        self.change(|sources| {
            sources.learned = table.into();
            Ok(())
        })?;
        Ok(self.sources().topology()?.1)
    }

    /// How many DHCP messages have been relayed, and how many refused for each reason.
    pub fn dhcp_outcomes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.relay.outcomes()
    }

    pub(crate) fn sources(&self) -> Sources {
        lock(&self.0.sources).clone()
    }

    fn change(&self, edit: impl FnOnce(&mut Sources) -> Result<(), Error>) -> Result<(), Error> {
        let _alone = lock(&self.0.changing);
        let mut next = self.sources();
        edit(&mut next)?;
        self.control().apply(next.compose()?.into())?;
        self.0.relay.configure(&next.config.dhcp_servers);
        *lock(&self.0.sources) = next;
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
