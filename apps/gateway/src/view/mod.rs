//! What a gateway shows of itself. The field names are the keys of `pollwire ctl --json`.
//!
//! A core is only ever asked for a little at a time, and all else is done on the asking thread.

mod counters;
mod explain;
mod status;
mod tables;

pub use counters::{CoreCounters, Counters, Fates, PortCounters, Reasons};
pub use explain::{Exit, Explanation, LastDrop};
pub use status::{Interface, Status};
pub use tables::{Neighbor, NeighborState, Origin, Route, SkippedRoute, Via};

pub use crate::handle::Reloads;

fn seconds(span: pollwire_stack::Duration) -> f64 {
    span.total_millis() as f64 / 1000.0
}
