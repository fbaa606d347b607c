//! A peer or group that the port is interested in.

use core::net::Ipv6Addr;

use super::agenda::Urgency;
use crate::ib::mad::Route;
use crate::{Duration, Instant};

const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const MAX_BACK_OFF: Duration = Duration::from_secs(4);

/// What is known of the way to a peer or group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Resolution {
    /// The SA has not answered yet.
    #[default]
    Pending,
    /// Frames go this way.
    Found(Route),
    /// There is none for now. The SA will be asked again.
    Unreachable,
}

#[derive(Debug, Default)]
pub(super) struct Target {
    /// How many destinations have this GID. Several queue pairs share a port.
    pub(super) senders: u32,
    /// Whether it is a group that we listen to.
    pub(super) member: bool,
    pub(super) resolution: Resolution,
    /// The multicast LID that the queue pair is attached to.
    pub(super) attached: Option<u16>,
    pub(super) asked_at: Option<Instant>,
    /// A LID that the peer has sent from since it was last asked about.
    pub(super) heard_at: Option<u16>,
    pub(super) failures: u8,
}

impl Target {
    /// How long an answer is trusted. Nothing tells us when a peer's LID or a group's changes.
    pub(super) fn lifetime(&self, gid: Ipv6Addr) -> Duration {
        Duration::from_secs(match (gid.is_multicast(), self.member) {
            (false, _) => 300,
            // The kernel leaves a group for the whole port when its own interface is done with it.
            (true, true) => 30,
            // The group may end, and its LID go to another.
            (true, false) => 10,
        })
    }

    /// Its place in the queue when no frame is known to wait for it.
    pub(super) fn urgency(&self) -> Urgency {
        if self.member { Urgency::Membership } else { Urgency::Routine }
    }

    /// Counts a failure, and says how long to let pass before the next try.
    pub(super) fn back_off(&mut self) -> Duration {
        let pause = MAX_BACK_OFF.min(FIRST_BACK_OFF * (1 << self.failures.min(16)));
        self.failures = self.failures.saturating_add(1);
        pause
    }

    /// Whether the route already leads to the port that has `lid`.
    pub(super) fn leads_to(&self, lid: u16, path_mask: u16) -> bool {
        matches!(self.resolution, Resolution::Found(route) if (route.lid ^ lid) & !path_mask == 0)
    }
}
