//! One listener's state.

use smoltcp::time::Instant;

use crate::transport::Endpoint;

/// How many connections may wait to be accepted, unless the application says otherwise.
pub(crate) const DEFAULT_BACKLOG: usize = 1024;

#[derive(Default)]
pub(super) struct Listener {
    pub(super) endpoint: Endpoint,
    pub(super) backlog: usize,
    /// The first and last of the connections that wait, which are linked through their owners.
    pub(super) queue: Option<(u32, u32)>,
    pub(super) waiting: usize,
    /// Until when a cookie that it gave out may come back.
    pub(super) cookies_until: Option<Instant>,
}

impl Listener {
    pub(super) fn expects_cookies(&self, now: Instant) -> bool {
        self.cookies_until.is_some_and(|until| now < until)
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting >= self.backlog
    }
}
