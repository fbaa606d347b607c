//! The client of the subnet administrator (SA), which knows a subnet's nodes, groups and paths.

mod answer;
mod client;
mod group;
mod node;
mod path;
mod query;
mod units;

pub use answer::{Answer, CutShort, Refusal, SaError};
pub use client::Client;
pub use group::{Group, JoinState};
pub use node::Node;
pub use path::Path;
pub use query::{Query, Record};
pub use units::{mtu_bytes, rate_mbit_per_s};
