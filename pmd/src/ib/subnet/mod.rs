//! Keeping a port in an IPoIB subnet: its link, its groups and its paths (RFC 4391 §5 and §10).
//!
//! Port events come in any order, twice, or not at all. So nothing here follows their sequence:
//! the caller shows the port as it now is, and [`Subnet`] works out what is still to be done.

mod agenda;
mod link;
mod target;

use alloc::collections::{BTreeMap, VecDeque};
use core::net::Ipv6Addr;

use self::agenda::{Agenda, Urgency};
pub use self::link::{Link, Obstacle};
pub use self::target::Resolution;
use self::target::Target;
use super::agent::Agent;
use super::mad::{Peer, Route};
use super::port_state::{NotReady, PortState};
use super::sa::{Answer, Client, Group, JoinState, Path, SaError, mtu_bytes};
use crate::{Duration, Instant, IpoibAddress, LinkKind};

/// The longest pause before rejoining. A new subnet manager calls on every port at once.
const REJOIN_SPREAD: Duration = Duration::from_millis(200);
/// The least time between queries about one GID, whatever frames claim to come from it.
const RECHECK_SPACING: Duration = Duration::from_secs(1);

/// What the owner of the queue pairs is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Carry traffic on these terms, and announce our addresses. It may follow another `Up`.
    Up(Link),
    /// Stop, or stay stopped for a new reason.
    Down(Obstacle),
    /// Start receiving a group, by its MGID and LID.
    Attach(Ipv6Addr, u16),
    /// Undo an `Attach`.
    Detach(Ipv6Addr, u16),
    /// Send to a GID this way from now on.
    Resolved(Ipv6Addr, Resolution),
}

/// A port that can talk to the SA and use the partition.
#[derive(Debug)]
struct Footing {
    port: PortState,
    administrator: Peer,
    pkey_index: u16,
}

impl Footing {
    /// What our routes, and peers' routes to us, depend on.
    fn identity(&self) -> impl PartialEq {
        (self.port.gid, self.port.lid, self.port.lmc, self.pkey_index)
    }
}

/// One port's place in one partition. It does no I/O, and never leaves a group at the SA, since
/// membership belongs to the whole port.
#[derive(Debug)]
pub struct Subnet {
    pkey: u16,
    broadcast: Ipv6Addr,
    footing: Option<Footing>,
    link: Result<Link, Obstacle>,
    /// The broadcast group, once the present SA has confirmed it. All other queries wait for it.
    group: Option<Group>,
    /// When to join the broadcast group next, unless that is under way.
    join_at: Option<Instant>,
    targets: BTreeMap<Ipv6Addr, Target>,
    agenda: Agenda,
    client: Client<Ipv6Addr>,
    changes: VecDeque<Change>,
    random: fastrand::Rng,
}

impl Subnet {
    /// Starts with the link down. `seed` should differ between ports: it keeps them out of step.
    pub fn new(pkey: u16, seed: u64) -> Self {
        let broadcast = IpoibAddress::broadcast(pkey).gid();
        Self {
            pkey,
            broadcast,
            footing: None,
            link: Err(Obstacle::Port(NotReady::NoLink)),
            group: None,
            join_at: None,
            targets: [(broadcast, Target { member: true, ..Target::default() })].into(),
            agenda: Agenda::default(),
            client: Client::default(),
            changes: VecDeque::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// The link, or what it waits for.
    pub fn link(&self) -> Result<Link, Obstacle> {
        self.link
    }

    /// The way to a GID that is [wanted](Self::want).
    pub fn resolution(&self, gid: Ipv6Addr) -> Option<Resolution> {
        self.targets.get(&gid).map(|target| target.resolution)
    }

    /// The agent, which the caller connects to the wire.
    pub fn agent(&mut self) -> &mut Agent {
        self.client.agent()
    }

    /// Whether the SA owes an answer.
    pub fn is_waiting(&self) -> bool {
        self.client.is_waiting()
    }

    /// Takes the port's present state. Call it after every event, and now and then besides: some
    /// adapters raise none when the subnet manager moves.
    pub fn observe(&mut self, port: PortState, now: Instant) {
        let ready = port.administrator().and_then(|sa| Ok((sa, port.pkey_index(self.pkey)?)));
        let old = self.footing.take();
        let (administrator, pkey_index) = match ready {
            Ok(ready) => ready,
            Err(reason) => {
                self.forget_administrator();
                return self.go_down(Obstacle::Port(reason));
            }
        };
        let new = Footing { port, administrator, pkey_index };
        let moved = old.as_ref().is_none_or(|old| old.identity() != new.identity());
        self.footing = Some(new);
        if moved {
            self.go_down(Obstacle::Joining);
        }
        if moved || old.is_some_and(|old| old.administrator != administrator) {
            self.rejoin(now);
        }
    }

    /// Assumes that the SA has forgotten us, and that paths are stale. Traffic flows meanwhile.
    pub fn rejoin(&mut self, now: Instant) {
        self.forget_administrator();
        self.targets.values_mut().for_each(|target| target.failures = 0);
        let pause = Duration::from_micros(self.random.u64(..=REJOIN_SPREAD.total_micros()));
        self.join_at = self.footing.is_some().then_some(now + pause);
    }

    /// Asks for the way to a peer or group, which is then kept fresh until [released](Self::release).
    pub fn want(&mut self, gid: Ipv6Addr, now: Instant) {
        let target = self.targets.entry(gid).or_default();
        target.senders += 1;
        match target.resolution {
            Resolution::Pending if target.senders == 1 && !target.member => self.recheck(gid, now),
            Resolution::Pending => {}
            found @ Resolution::Found(_) => self.changes.push_back(Change::Resolved(gid, found)),
            Resolution::Unreachable => {
                self.changes.push_back(Change::Resolved(gid, Resolution::Unreachable));
                self.recheck(gid, now);
            }
        }
    }

    /// Undoes one [`want`](Self::want).
    pub fn release(&mut self, gid: Ipv6Addr) {
        self.withdraw(gid, |target| target.senders = target.senders.saturating_sub(1));
    }

    /// Starts listening to a group, which is created if need be.
    pub fn join(&mut self, mgid: Ipv6Addr, now: Instant) {
        if mgid.is_multicast() && mgid != self.broadcast {
            self.targets.entry(mgid).or_default().member = true;
            self.agenda.set(mgid, Urgency::Membership, now);
        }
    }

    /// Stops listening to a group.
    pub fn leave(&mut self, mgid: Ipv6Addr) {
        if mgid != self.broadcast {
            self.withdraw(mgid, |target| target.member = false);
        }
    }

    /// Takes the news that the port with `gid` sent a frame from `lid`. Anyone can claim a GID,
    /// so a LID that differs from the path's is only a reason to ask the SA.
    pub fn heard_from(&mut self, gid: Ipv6Addr, lid: u16, now: Instant) {
        if let (Some(target), Some(footing)) = (self.targets.get_mut(&gid), &self.footing)
            && !gid.is_multicast()
            && !target.leads_to(lid, footing.port.path_mask())
        {
            target.heard_at = Some(lid);
            if target.resolution != Resolution::Pending {
                self.recheck(gid, now);
            }
        }
    }

    /// Takes answers and asks what is due. Follow it with [`next_change`](Self::next_change).
    pub fn poll(&mut self, now: Instant) {
        while let Some((gid, outcome)) = self.client.poll(now) {
            if gid == self.broadcast {
                self.broadcast_answered(outcome, now);
            } else {
                self.answered(gid, outcome, now);
            }
        }
        while self.client.room_at().is_some_and(|room| room <= now) && self.ask_next(now).is_some()
        {
        }
    }

    /// The next thing for the owner of the queue pairs to do. The order matters.
    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    /// When [`poll`](Self::poll) next has work, if no MAD comes first.
    pub fn deadline(&self) -> Option<Instant> {
        let others = self.group.and_then(|_| self.agenda.next_due());
        let due = self.join_at.into_iter().chain(others).min();
        let next_query = due.zip(self.client.room_at()).map(|(due, room)| due.max(room));
        next_query.into_iter().chain(self.client.deadline()).min()
    }

    fn ask_next(&mut self, now: Instant) -> Option<()> {
        let Footing { port, administrator, .. } = self.footing.as_ref()?;
        let (gid, query) = if self.join_at.take_if(|at| *at <= now).is_some() {
            (self.broadcast, Group::join(self.broadcast, port.gid, self.pkey, JoinState::Full))
        } else {
            let group = self.group.as_ref()?;
            let gid = self.agenda.take_due(now)?;
            let target = self.targets.get_mut(&gid)?;
            (target.asked_at, target.heard_at) = (Some(now), None);
            let query = match (gid.is_multicast(), target.member) {
                (false, _) => Path::find(port.gid, gid, self.pkey, group.traffic_class),
                (true, true) => group.join_or_create(gid, port.gid),
                // This kind creates nothing. As we never leave, any other would let a scan of an
                // IPv6 prefix use up the subnet's multicast LIDs.
                (true, false) => Group::join(gid, port.gid, self.pkey, JoinState::SendOnly),
            };
            (gid, query)
        };
        self.client.ask(gid, query, *administrator, now);
        Some(())
    }

    fn broadcast_answered(&mut self, outcome: Result<Answer, SaError>, now: Instant) {
        let Some(Footing { port, pkey_index, .. }) = &self.footing else { return };
        let joined = outcome.and_then(|answer| {
            let group: Group = answer.record()?;
            let (route, mtu) = group.route().zip(mtu_bytes(group.mtu)).ok_or(SaError::Malformed)?;
            let ip_mtu = mtu - LinkKind::Ipoib.header_len() as u16;
            let (gid, lid, pkey_index) = (port.gid, port.lid, *pkey_index);
            Ok((group, route, Link { gid, lid, pkey_index, qkey: group.qkey, ip_mtu }))
        });
        let pause = self.learn(self.broadcast, joined.map(|(_, route, _)| route));
        self.join_at = Some(now + pause);
        match joined {
            Ok((group, _, link)) => {
                // The join state also shows what the port's other users hold.
                let group = Group { join_state: 0, ..group };
                if self.group.replace(group) != Some(group) {
                    self.go_up(link, now);
                }
            }
            // Switches go on forwarding without their manager.
            Err(error) if error.is_inconclusive() && self.link.is_ok() => {}
            Err(error) => self.go_down(Obstacle::of_join(self.broadcast, error)),
        }
    }

    fn answered(&mut self, gid: Ipv6Addr, outcome: Result<Answer, SaError>, now: Instant) {
        let Some(Footing { port, .. }) = self.footing.as_ref().filter(|_| self.link.is_ok()) else {
            return;
        };
        let path_mask = port.path_mask();
        let route = outcome.and_then(|answer| {
            let route = match gid.is_multicast() {
                true => answer.record::<Group>()?.route(),
                false => answer.record::<Path>()?.route(port),
            };
            route.ok_or(SaError::Malformed)
        });
        let pause = self.learn(gid, route);
        let Some(target) = self.targets.get(&gid) else { return };
        let urgency = target.urgency();
        self.agenda.hasten(gid, urgency, now + pause);
        // The peer may have moved while the query was out.
        if target.heard_at.is_some_and(|lid| !target.leads_to(lid, path_mask)) {
            self.recheck(gid, now);
        } else if target.heard_at.is_some() {
            self.agenda.set(gid, urgency, now + pause);
        }
    }

    /// Records the outcome of a query, and says how long to wait before the next.
    fn learn(&mut self, gid: Ipv6Addr, outcome: Result<Route, SaError>) -> Duration {
        let Some(target) = self.targets.get_mut(&gid) else { return Duration::ZERO };
        let (resolution, pause) = match (outcome, target.resolution) {
            (Ok(route), _) => {
                target.failures = 0;
                (Resolution::Found(route), target.lifetime(gid))
            }
            (Err(error), known @ Resolution::Found(_)) if error.is_inconclusive() => {
                (known, target.back_off())
            }
            (Err(_), _) => (Resolution::Unreachable, target.back_off()),
        };
        resolve(gid, target, resolution, &mut self.changes);
        Duration::from_micros(self.random.u64(pause.total_micros() / 2..=pause.total_micros()))
    }

    fn recheck(&mut self, gid: Ipv6Addr, now: Instant) {
        if gid != self.broadcast {
            let asked_at = self.targets.get(&gid).and_then(|target| target.asked_at);
            let at = asked_at.map_or(now, |asked_at| now.max(asked_at + RECHECK_SPACING));
            self.agenda.hasten(gid, Urgency::Wanted, at);
        }
    }

    fn withdraw(&mut self, gid: Ipv6Addr, change: impl FnOnce(&mut Target)) {
        let Some(target) = self.targets.get_mut(&gid) else { return };
        change(target);
        resolve(gid, target, target.resolution, &mut self.changes);
        if target.senders == 0 && !target.member {
            self.targets.remove(&gid);
            self.agenda.cancel(gid);
        }
    }

    fn go_up(&mut self, link: Link, now: Instant) {
        self.link = Ok(link);
        self.changes.push_back(Change::Up(link));
        for (&gid, target) in self.targets.iter().filter(|(gid, _)| **gid != self.broadcast) {
            self.agenda.set(gid, target.urgency(), now);
        }
    }

    fn go_down(&mut self, obstacle: Obstacle) {
        self.group = None;
        let was = core::mem::replace(&mut self.link, Err(obstacle));
        if was != self.link {
            self.changes.push_back(Change::Down(obstacle));
        }
        if was.is_ok() {
            for (&gid, target) in &mut self.targets {
                resolve(gid, target, Resolution::Pending, &mut self.changes);
            }
        }
    }

    fn forget_administrator(&mut self) {
        self.client.clear();
        (self.group, self.join_at) = (None, None);
    }
}

/// Sets a target's route, and brings its attachment into line.
fn resolve(gid: Ipv6Addr, target: &mut Target, new: Resolution, changes: &mut VecDeque<Change>) {
    let attached = match new {
        Resolution::Found(route) if target.member => Some(route.lid),
        _ => None,
    };
    if attached != target.attached {
        changes.extend(target.attached.map(|mlid| Change::Detach(gid, mlid)));
        changes.extend(attached.map(|mlid| Change::Attach(gid, mlid)));
    }
    if new != target.resolution {
        changes.push_back(Change::Resolved(gid, new));
    }
    (target.resolution, target.attached) = (new, attached);
}
