//! Measures round trips and throughput on the stack, on bare ports and on kernel sockets.
//!
//! [`measure`] and the [`Responder`] are written once, over a [`Transport`](transport::Transport)
//! and a [`Clock`]. A [`Session`] and a [`Server`] run them on pinned cores, and [`report`] presents
//! what they find.
//!
//! ```
//! use std::time::Duration;
//!
//! use pollwire_perf::{Layout, Mode, Proto, Session, Setup, Workload};
//!
//! // With no target, a session starts a responder of its own on a private fabric.
//! let session = Session::start(Layout::new(&Setup::default())?, Default::default())?;
//! let duration = Duration::from_millis(200);
//! let outcome = session.measure(&Workload { duration, ..Workload::new(Proto::Udp, Mode::Latency) })?;
//! println!("{} round trips", outcome.counts.received);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod clock;
pub mod compare;
mod endpoint;
mod host;
mod idle;
mod layout;
mod measure;
pub mod report;
mod responder;
mod server;
mod session;
pub mod transport;
mod wire;
mod workload;

pub use clock::{Clock, ClockCheck, CycleClock};
pub use endpoint::{Attachment, Endpoint, StartError};
pub use layout::{Layout, Setup, Target};
pub use measure::{Counts, Cues, Latencies, MeasureError, Outcome, measure};
pub use responder::{ListenError, Responder, Services};
pub use server::Server;
pub use session::Session;
pub use workload::{Arrivals, Load, Mode, Proto, Workload};
