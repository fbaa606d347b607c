//! The one place where the running plan is put together.

use std::sync::Arc;

use pollwire_stack::IpNet;
use pollwire_stack::plan::{InterfaceId, Plan, PlanError, Topology};

use crate::{Config, kernel};

/// Everything that has a say in the plan.
#[derive(Clone)]
pub(crate) struct Sources {
    pub(crate) config: Arc<Config>,
    /// Addresses added while running, each with its interface's name.
    pub(crate) added: Vec<(String, IpNet)>,
    /// Routes from a routing daemon, usable or not.
    pub(crate) learned: Arc<kernel::Table>,
}

impl Sources {
    pub(crate) fn new(config: Config) -> Self {
        Self { config: config.into(), added: Vec::new(), learned: Arc::default() }
    }

    /// The file's routes come first in the plan's topology, and the learned ones after them.
    pub(crate) fn compose(&self) -> Result<Plan, PlanError> {
        Plan::new(self.topology()?.0)
    }

    /// What the plan is made from, and the learned routes that are left out of it.
    pub(crate) fn topology(&self) -> Result<(Topology, kernel::Skipped), PlanError> {
        let mut topology = self.config.topology.clone();
        for interface in &mut topology.interfaces {
            let added = self.added.iter().filter(|(name, _)| *name == interface.name);
            interface.addresses.extend(added.map(|(_, address)| address));
        }
        let skipped = self.learned.admit(&mut topology)?;
        Ok((topology, skipped))
    }
}

/// The running plan, and what it was composed from.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) sources: Sources,
    pub(crate) plan: Arc<Plan>,
}

impl Snapshot {
    /// A core may be a reload ahead of us, so an interface may be unknown.
    pub(crate) fn name(&self, id: InterfaceId) -> String {
        self.plan.interface(id).map(|interface| interface.name.clone()).unwrap_or_default()
    }
}
