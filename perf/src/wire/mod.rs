//! What the sender and the responder say to each other.

pub(crate) mod message;
pub(crate) mod receipt;
pub(crate) mod sockperf;
