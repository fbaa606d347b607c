//! A peer or group that the port is interested in.

use alloc::collections::VecDeque;
use core::mem;
use core::net::Ipv6Addr;

use super::agenda::Urgency;
use super::link::Change;
use crate::ib::mad::Route;
use crate::ib::sa::SaError;
use crate::{Duration, Instant};

const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const MAX_BACK_OFF: Duration = Duration::from_secs(4);
/// Silence has already cost a wait of 2 s, and a manager that is back must be found within 5.
const MAX_BACK_OFF_UNANSWERED: Duration = Duration::from_secs(2);
/// The kernel leaves a group for the whole port when its own interface is done with it.
const REJOIN_EVERY: Duration = Duration::from_secs(30);
/// A group that we only send to may end, and come back under another LID.
const REVISIT_EVERY: Duration = Duration::from_secs(10);
/// The least time between queries about one GID, whatever frames claim to come from it.
const RECHECK_SPACING: Duration = Duration::from_secs(1);
/// How long a route is kept after it was last asked for. Queues ask each minute for one in use.
const KEEP: Duration = Duration::from_secs(150);
/// How long a failure is remembered, for the sake of backing off.
const KEEP_FAILURE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Target {
    gid: Ipv6Addr,
    /// Whether it is a group that we listen to.
    pub(super) member: bool,
    pub(super) route: Option<Route>,
    /// The multicast LID that the queue pair is attached to.
    attached: Option<u16>,
    pub(super) wanted_at: Option<Instant>,
    /// Whether someone awaits the SA's word on it.
    pub(super) awaited: bool,
    pub(super) in_flight: bool,
    pub(super) failures: u8,
    /// Why the last query failed, if it did.
    pub(super) error: Option<SaError>,
    /// The earliest that a question about it can lead to another query.
    pub(super) recheck_at: Instant,
}

impl Target {
    pub(super) fn new(gid: Ipv6Addr) -> Self {
        Self {
            gid,
            member: false,
            route: None,
            attached: None,
            wanted_at: None,
            awaited: false,
            in_flight: false,
            failures: 0,
            error: None,
            recheck_at: Instant::ZERO,
        }
    }

    /// Whether it is checked unasked. Peers and their solicited-node groups are too many for that.
    pub(super) fn is_kept_fresh(&self) -> bool {
        let solicited_node =
            matches!(self.gid.segments(), [_, 0x601b, _, 0, 0, 1, 0xff00..=0xffff, _]);
        self.member || (self.gid.is_multicast() && !solicited_node)
    }

    /// When it is forgotten, unless it is awaited or we are a member.
    pub(super) fn kept_until(&self) -> Instant {
        let keep = if self.route.is_some() { KEEP } else { KEEP_FAILURE };
        self.wanted_at.map_or(Instant::ZERO, |wanted_at| wanted_at + keep)
    }

    pub(super) fn urgency(&self) -> Urgency {
        match (self.member, self.awaited && self.failures == 0) {
            (true, _) => Urgency::Membership,
            (_, true) => Urgency::Wanted,
            _ => Urgency::Routine,
        }
    }

    /// Takes the outcome of a query, passes on what follows, and says when to think of it again.
    pub(super) fn learn(
        &mut self,
        outcome: Result<Route, SaError>,
        now: Instant,
        random: &mut fastrand::Rng,
        changes: &mut VecDeque<Change>,
    ) -> Instant {
        let back_off = FIRST_BACK_OFF * (1 << self.failures.min(16));
        let pause = match outcome {
            Err(SaError::Transfer(_)) => back_off.min(MAX_BACK_OFF_UNANSWERED),
            Err(_) => back_off.min(MAX_BACK_OFF),
            Ok(_) if self.member => REJOIN_EVERY,
            Ok(_) => REVISIT_EVERY,
        };
        let pause = pause.total_micros();
        let next = now + Duration::from_micros(random.u64(pause / 2..=pause));
        (self.failures, self.recheck_at) = match outcome {
            Ok(_) => (0, now + RECHECK_SPACING),
            Err(_) => (self.failures.saturating_add(1), next),
        };
        (self.in_flight, self.error) = (false, outcome.err());

        let route = match outcome {
            // Switches go on forwarding without their manager.
            Err(error) if error.is_inconclusive() => self.route,
            _ => outcome.ok(),
        };
        let awaited = mem::take(&mut self.awaited);
        if mem::replace(&mut self.route, route) != route || (awaited && route.is_none()) {
            changes.push_back(Change::Resolved(self.gid, route));
        }
        self.attach(changes);
        next
    }

    /// Brings the queue pair's attachment into line with the membership and the route.
    pub(super) fn attach(&mut self, changes: &mut VecDeque<Change>) {
        let wanted = self.route.filter(|_| self.member).map(|route| route.lid);
        if wanted != self.attached {
            changes.extend(self.attached.map(|mlid| Change::Detach(self.gid, mlid)));
            changes.extend(wanted.map(|mlid| Change::Attach(self.gid, mlid)));
            self.attached = wanted;
        }
    }
}
