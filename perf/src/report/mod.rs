//! What was measured, for people and for programs.

mod chart;
mod environment;
pub mod hlog;
pub mod html;
mod percentiles;
mod record;
pub mod table;
pub(crate) mod units;

pub use environment::Environment;
pub use percentiles::Percentiles;
pub use record::{FORMAT, Offered, Record, RoundTrips, WarmUp};
