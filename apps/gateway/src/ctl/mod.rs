//! The control socket, and its client.
//!
//! A connection carries one [`Request`] and its answer, each a line of JSON. The answer is
//! `{"Ok": ...}` or `{"Err": ...}`. A capture then goes on with pieces of the file, each after a
//! line that gives its length, until the client shuts down its sending side.

mod client;
mod protocol;
mod serve;

pub use client::{CaptureStream, ask, capture};
pub use protocol::{Refusal, Request};
pub(crate) use serve::{listen, serve};
