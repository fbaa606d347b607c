//! What tests share when they need more than Rust: root, other programs, network namespaces.
//!
//! Such a test target sets `harness = false` and calls [`run`] from its `main`.

mod child;
mod fair_time;
mod namespace;
mod need;

pub use child::{Child, output, wait_until};
pub use fair_time::fair_time;
pub use namespace::Namespace;
pub use need::{Need, Test, program, run, workspace};
