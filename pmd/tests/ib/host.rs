//! A port that does as its [`Subnet`] says, beside an administrator, in virtual time.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::Ipv6Addr;

use pollwire_pmd::ib::{Change, Link, Obstacle, Peer, Phase, PortState, Route, Subnet};
use pollwire_pmd::{Duration, Instant};

use crate::administrator::Administrator;

pub(crate) const PKEY: u16 = 0x8001;
pub(crate) const BROADCAST: Ipv6Addr = Ipv6Addr::new(0xff12, 0x401b, PKEY, 0, 0, 0, !0, !0);
pub(crate) const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff12, 0x601b, PKEY, 0, 0, 0, 0, 1);

pub(crate) fn gid(guid: u16) -> Ipv6Addr {
    Ipv6Addr::new(0xfe80, 0, 0, 0, 2, 0xc903, 0, guid)
}

pub(crate) fn active_port() -> PortState {
    PortState {
        phase: Phase::Active,
        gid: gid(0),
        lid: 4,
        lmc: 0,
        sm_lid: 1,
        sm_sl: 0,
        needs_grh: false,
        pkeys: vec![0xffff, PKEY, 0, 0],
    }
}

pub(crate) struct Host {
    pub(crate) subnet: Subnet,
    pub(crate) sa: Administrator,
    pub(crate) port: PortState,
    pub(crate) now: Instant,
    pub(crate) latency: Duration,
    pub(crate) link: Result<Link, Option<Obstacle>>,
    pub(crate) announcements: u32,
    pub(crate) attached: HashSet<(Ipv6Addr, u16)>,
    pub(crate) paths: HashMap<Ipv6Addr, Option<Route>>,
    pub(crate) most_in_flight: usize,
    pub(crate) answers: VecDeque<(Instant, Peer, [u8; 256])>,
}

impl Host {
    pub(crate) fn new(port: PortState) -> Self {
        let mut host = Self {
            subnet: Subnet::new(PKEY, 7),
            sa: Administrator::new(BROADCAST),
            port,
            now: Instant::ZERO,
            latency: Duration::from_micros(100),
            link: Err(None),
            announcements: 0,
            attached: HashSet::new(),
            paths: HashMap::new(),
            most_in_flight: 0,
            answers: VecDeque::new(),
        };
        host.subnet.join(ALL_NODES, host.now);
        host.observe();
        host
    }

    pub(crate) fn joined() -> Self {
        let mut host = Self::new(active_port());
        host.run(300);
        host.assert_joined();
        host
    }

    /// What follows any event, and the passing of a second.
    pub(crate) fn observe(&mut self) {
        self.subnet.observe(self.port.clone(), self.now);
    }

    /// What follows PORT_ERR, PORT_ACTIVE, LID_CHANGE and CLIENT_REREGISTER.
    pub(crate) fn reregister(&mut self) {
        self.observe();
        self.subnet.rejoin(self.now);
    }

    pub(crate) fn resolve(&mut self, gid: Ipv6Addr) {
        self.subnet.resolve(gid, self.now);
    }

    pub(crate) fn lid_of(&self, gid: Ipv6Addr) -> Option<u16> {
        self.paths.get(&gid).copied().flatten().map(|route| route.lid)
    }

    /// Lets time pass, waking only when the subnet asks to be woken or an answer arrives.
    pub(crate) fn run(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        loop {
            self.turn();
            let arrival = self.answers.front().map(|(at, ..)| *at);
            let next = self.subnet.deadline().into_iter().chain(arrival).min();
            assert!(next.is_none_or(|next| next > self.now), "the subnet would spin");
            self.now = next.map_or(end, |next| next.min(end));
            if next.is_none_or(|next| next > end) {
                return;
            }
        }
    }

    fn turn(&mut self) {
        while let Some((_, from, mad)) = self.answers.pop_front_if(|(at, ..)| *at <= self.now) {
            self.subnet.agent().receive(from, &mad, self.now);
        }
        self.subnet.poll(self.now);
        while let Some(request) = self.subnet.agent().next_datagram() {
            let answer = self.sa.serve(&request, self.port.lid, self.now);
            let answer = answer.filter(|_| self.port.phase == Phase::Active);
            self.answers.extend(answer.map(|mad| (self.now + self.latency, request.to, mad)));
        }
        self.most_in_flight = self.most_in_flight.max(self.answers.len());
        while let Some(change) = self.subnet.next_change() {
            match change {
                Change::Up(link) => {
                    (self.link, self.announcements) = (Ok(link), self.announcements + 1);
                    self.paths.clear();
                }
                Change::Down(obstacle) => self.link = Err(Some(obstacle)),
                Change::Attach(mgid, mlid) => assert!(self.attached.insert((mgid, mlid))),
                Change::Detach(mgid, mlid) => assert!(self.attached.remove(&(mgid, mlid))),
                Change::Resolved(gid, route) => _ = self.paths.insert(gid, route),
            }
        }
    }

    /// Checks that the port and the administrator agree on everything.
    #[track_caller]
    pub(crate) fn assert_joined(&self) {
        let index = |key| self.port.pkeys.iter().position(|&entry| entry == key);
        let link = Link {
            gid: self.port.gid,
            lid: self.port.lid,
            pkey_index: index(PKEY).or(index(PKEY & 0x7fff)).unwrap() as u16,
            qkey: self.sa.qkey,
            ip_mtu: (128 << self.sa.mtu_code) - 4,
        };
        assert_eq!(self.link, Ok(link));
        let groups = [BROADCAST, ALL_NODES].map(|mgid| (mgid, self.sa.groups[&mgid]));
        assert!(groups.iter().all(|(_, (_, state))| state & 1 != 0), "{groups:?}");
        assert_eq!(self.attached, groups.map(|(mgid, (mlid, _))| (mgid, mlid)).into());
    }
}
