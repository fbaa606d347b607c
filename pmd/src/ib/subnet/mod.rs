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
pub use self::link::{Change, Link, Obstacle};
use self::target::Target;
use super::agent::Agent;
use super::mad::{Peer, Route};
use super::port_state::PortState;
use super::sa::{Answer, Client, Group, JoinState, Path, SaError, mtu_bytes};
use crate::{Duration, Instant, IpoibAddress, LinkKind};

/// The longest pause before rejoining. A new subnet manager calls on every port at once.
const REJOIN_SPREAD: Duration = Duration::from_millis(200);
/// The most peers and groups known at once. A subnet has 49,151 unicast LIDs.
const MAX_TARGETS: usize = 1 << 16;
const FIRST_MGID: Ipv6Addr = Ipv6Addr::new(0xff00, 0, 0, 0, 0, 0, 0, 0);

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
        let mut listener = Target::new(broadcast);
        listener.member = true;
        Self {
            pkey,
            broadcast,
            footing: None,
            link: Err(Obstacle::Joining),
            group: None,
            join_at: None,
            targets: [(broadcast, listener)].into(),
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

    /// The way to a GID, as last learned.
    pub fn route(&self, gid: Ipv6Addr) -> Option<Route> {
        self.targets.get(&gid)?.route
    }

    /// A group that we are to listen to but could not join, though the link is up, and why not.
    pub fn missed_group(&self) -> Option<(Ipv6Addr, SaError)> {
        self.link.ok()?;
        let groups = self.targets.range(FIRST_MGID..);
        let mut missed = groups.filter(|(_, group)| group.member && group.route.is_none());
        missed.find_map(|(&mgid, group)| Some((mgid, group.error?)))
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
        // At our own start nobody else is joining in step, so there is no call to pause.
        if old.is_none() && self.link == Err(Obstacle::Joining) {
            self.join_at = Some(now);
            return;
        }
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
        let pause = Duration::from_micros(self.random.u64(..=REJOIN_SPREAD.total_micros()));
        self.join_at = self.footing.is_some().then_some(now + pause);
    }

    /// Asks for the way to a peer or group. The answer is a [`Change::Resolved`].
    ///
    /// A known route is given at once and checked in the background, so asking again ages it.
    pub fn resolve(&mut self, gid: Ipv6Addr, now: Instant) {
        if self.targets.len() >= MAX_TARGETS && !self.targets.contains_key(&gid) {
            return self.changes.push_back(Change::Resolved(gid, None));
        }
        let target = self.targets.entry(gid).or_insert_with(|| Target::new(gid));
        target.wanted_at = Some(now);
        if target.route.is_some() {
            self.changes.push_back(Change::Resolved(gid, target.route));
            if target.is_kept_fresh() {
                return;
            }
        }
        target.awaited = true;
        if !target.in_flight && !target.member {
            self.agenda.hasten(gid, target.urgency(), now.max(target.recheck_at));
        }
    }

    /// Takes the news that a frame came from `gid` at `lid`. Anyone can claim a GID, so a LID that
    /// differs from the route's is only a reason to ask the SA.
    pub fn heard_from(&mut self, gid: Ipv6Addr, lid: u16, now: Instant) {
        let path_mask = self.footing.as_ref().map_or(0, |footing| footing.port.path_mask());
        if self.route(gid).is_none_or(|route| (route.lid ^ lid) & !path_mask != 0) {
            self.resolve(gid, now);
        }
    }

    /// Starts listening to a group, which is created if need be.
    pub fn join(&mut self, mgid: Ipv6Addr, now: Instant) {
        if mgid.is_multicast() && mgid != self.broadcast {
            self.targets.entry(mgid).or_insert_with(|| Target::new(mgid)).member = true;
            self.agenda.set(mgid, Urgency::Membership, now);
        }
    }

    /// Stops listening to a group.
    pub fn leave(&mut self, mgid: Ipv6Addr) {
        if let Some(target) = self.targets.get_mut(&mgid).filter(|_| mgid != self.broadcast) {
            target.member = false;
            target.attach(&mut self.changes);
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

    /// Keeps the next appointment that is due, if there is one.
    fn ask_next(&mut self, now: Instant) -> Option<()> {
        let Footing { port, administrator, .. } = self.footing.as_ref()?;
        let (gid, query) = if self.join_at.take_if(|at| *at <= now).is_some() {
            (self.broadcast, Group::join(self.broadcast, port.gid, self.pkey, JoinState::Full))
        } else {
            let group = self.group.as_ref()?;
            let gid = self.agenda.take_due(now)?;
            let target = self.targets.get_mut(&gid)?;
            if !target.member && !target.awaited {
                if now >= target.kept_until() {
                    self.targets.remove(&gid);
                    return Some(());
                } else if !target.is_kept_fresh() {
                    self.agenda.set(gid, Urgency::Routine, target.kept_until());
                    return Some(());
                }
            }
            target.in_flight = true;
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
        match joined {
            Ok((group, _, link)) => {
                // The join state also shows what the port's other users hold.
                let group = Group { join_state: 0, ..group };
                if self.group.replace(group) != Some(group) {
                    self.go_up(link, now);
                }
            }
            Err(error) if error.is_inconclusive() && self.link.is_ok() => {}
            Err(error) => self.go_down(Obstacle::of_join(self.broadcast, error)),
        }
        let Some(target) = self.targets.get_mut(&self.broadcast) else { return };
        let route = joined.map(|(_, route, _)| route);
        self.join_at = Some(target.learn(route, now, &mut self.random, &mut self.changes));
    }

    fn answered(&mut self, gid: Ipv6Addr, outcome: Result<Answer, SaError>, now: Instant) {
        let (Some(footing), Some(target), Ok(_)) =
            (&self.footing, self.targets.get_mut(&gid), self.link)
        else {
            return;
        };
        let route = outcome.and_then(|answer| {
            let route = match gid.is_multicast() {
                true => answer.record::<Group>()?.route(),
                false => answer.record::<Path>()?.route(&footing.port),
            };
            route.ok_or(SaError::Malformed)
        });
        let next = target.learn(route, now, &mut self.random, &mut self.changes);
        self.agenda.hasten(gid, target.urgency(), next);
    }

    /// Groups are joined again at once. A path is checked when it is next asked for.
    fn go_up(&mut self, link: Link, now: Instant) {
        self.link = Ok(link);
        self.changes.push_back(Change::Up(link));
        for (&gid, target) in self.targets.iter_mut().filter(|(gid, _)| **gid != self.broadcast) {
            (target.recheck_at, target.error) = (now, None);
            self.agenda.set(gid, target.urgency(), now);
        }
    }

    fn go_down(&mut self, obstacle: Obstacle) {
        self.group = None;
        let was = core::mem::replace(&mut self.link, Err(obstacle));
        if was != self.link {
            self.changes.push_back(Change::Down(obstacle));
        }
        // The port may come back on another subnet, where the old LIDs lead to strangers.
        for target in self.targets.values_mut().filter(|target| target.route.is_some()) {
            target.route = None;
            target.attach(&mut self.changes);
        }
    }

    fn forget_administrator(&mut self) {
        self.client.clear();
        (self.group, self.join_at) = (None, None);
        for target in self.targets.values_mut() {
            (target.in_flight, target.failures) = (false, 0);
        }
    }
}
