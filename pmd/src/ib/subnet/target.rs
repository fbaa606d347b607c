//! A peer or group that the port is interested in.

use alloc::collections::{BTreeSet, VecDeque};
use core::mem;
use core::net::Ipv6Addr;

use super::Change;
use crate::ib::mad::Route;
use crate::ib::sa::SaError;
use crate::{Duration, Instant, IpoibAddress};

const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const MAX_BACK_OFF: Duration = Duration::from_secs(4);
/// How long a path is handed out unchecked. Nothing tells us when a peer's LID changes.
const PATH_LIFE: Duration = Duration::from_secs(60);
/// The kernel leaves a group for the whole port when its own interface is done with it.
const MEMBERSHIP_LIFE: Duration = Duration::from_secs(30);
/// A group that we only send to may end, and come back under another LID.
const SEND_ONLY_LIFE: Duration = Duration::from_secs(10);
/// The least time between queries about one GID, whatever frames claim to come from it.
const RECHECK_SPACING: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Target {
    gid: Ipv6Addr,
    /// Whether it is a group that we listen to.
    pub(super) member: bool,
    pub(super) route: Option<Route>,
    /// The multicast LID that the queue pair is attached to.
    attached: Option<u16>,
    /// The queue pairs at this GID whose askers await the SA's word.
    pub(super) askers: BTreeSet<u32>,
    pub(super) in_flight: bool,
    pub(super) failures: u8,
    /// When the last answer is no longer to be relied on.
    pub(super) stale_at: Instant,
    /// The earliest that a doubt can lead to another query.
    pub(super) recheck_at: Instant,
    /// When it is forgotten, unless we are a member.
    pub(super) kept_until: Instant,
}

impl Target {
    pub(super) fn new(gid: Ipv6Addr) -> Self {
        Self {
            gid,
            member: false,
            route: None,
            attached: None,
            askers: BTreeSet::new(),
            in_flight: false,
            failures: 0,
            stale_at: Instant::ZERO,
            recheck_at: Instant::ZERO,
            kept_until: Instant::ZERO,
        }
    }

    /// Whether it is checked unasked. Peers and their solicited-node groups are too many for that.
    pub(super) fn is_kept_fresh(&self) -> bool {
        let solicited_node =
            matches!(self.gid.segments(), [_, 0x601b, _, 0, 0, 1, 0xff00..=0xffff, _]);
        self.member || (self.gid.is_multicast() && !solicited_node)
    }

    /// Takes the outcome of a query, and passes on what follows from it.
    pub(super) fn learn(
        &mut self,
        outcome: Result<Route, SaError>,
        now: Instant,
        random: &mut fastrand::Rng,
        changes: &mut VecDeque<Change>,
    ) {
        let life = match (outcome, self.gid.is_multicast(), self.member) {
            (Err(_), ..) => MAX_BACK_OFF.min(FIRST_BACK_OFF * (1 << self.failures.min(16))),
            (_, false, _) => PATH_LIFE,
            (_, true, true) => MEMBERSHIP_LIFE,
            (_, true, false) => SEND_ONLY_LIFE,
        };
        let life = life.total_micros();
        self.stale_at = now + Duration::from_micros(random.u64(life / 2..=life));
        self.recheck_at = if outcome.is_ok() { now + RECHECK_SPACING } else { self.stale_at };
        self.failures = if outcome.is_ok() { 0 } else { self.failures.saturating_add(1) };
        self.in_flight = false;

        let route = match outcome {
            // Switches go on forwarding without their manager.
            Err(error) if error.is_inconclusive() => self.route,
            _ => outcome.ok(),
        };
        if self.gid.is_multicast() && route != self.route {
            self.askers.insert(IpoibAddress::MULTICAST_QPN);
        }
        self.route = route;
        self.attach(changes);
        let addresses = mem::take(&mut self.askers).into_iter();
        changes.extend(addresses.map(|qpn| Change::Path(IpoibAddress::new(qpn, self.gid), route)));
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
