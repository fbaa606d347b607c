//! What a gateway shows of itself. The field names are the keys of `pollwire ctl --json`.
//!
//! A core is only ever asked for a little at a time, and all else is done on the asking thread.

mod counters;
mod explain;
mod status;
mod tables;

use std::sync::Arc;

use pollwire_stack::plan::{InterfaceId, Plan};

pub use counters::{CoreCounters, Counters, Fates, PortCounters, Reasons};
pub use explain::{Exit, Explanation, LastDrop};
pub use status::{Interface, Reloads, Status};
pub use tables::{Neighbor, NeighborState, Origin, Route, SkippedRoute, Via};

use crate::sources::Sources;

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

fn seconds(span: pollwire_stack::Duration) -> f64 {
    span.total_millis() as f64 / 1000.0
}
