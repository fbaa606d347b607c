//! Stacks on virtual links, and the clock that drives them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use pollwire_hugepages::Pool;
use pollwire_stack::plan::{Plan, PortId, StaticNeighbor, Topology};
use pollwire_stack::{
    Event, Instant, IpNet, Limits, Seat, SocketLimits, SocketMemory, Stack, TcpListener, TcpStream,
    host_memory,
};

use crate::link::{Conditions, End, Lane, MAC, SharedLane};

pub(crate) const PORT: u16 = 7;
pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) const fn v4(host: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(198, 18, 0, host))
}

pub(crate) const fn v6(host: u8) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, host as u16))
}

/// What a stack is made from.
pub(crate) struct Parts {
    pub(crate) seat: Seat,
    pub(crate) buffers: usize,
    pub(crate) limits: Limits,
    pub(crate) memory: Box<dyn SocketMemory>,
}

impl Parts {
    pub(crate) fn new(sockets: &SocketLimits, secret: u8) -> Self {
        // Small tables under the sockets make a stack quick to build.
        let (neighbors, destinations, probes, remotes) = (16, 64, 16, 16);
        let sockets = sockets.clone();
        let limits =
            Limits { neighbors, destinations, probes, remotes, sockets, ..Limits::default() };
        let memory = host_memory(&limits.sockets).unwrap();
        Self { seat: Seat::alone([secret; 32]), buffers: 128, limits, memory }
    }

    /// Makes host 1 or 2. Each knows the other's link address, and uses it as its router.
    pub(crate) fn build(self, host: u8, inbound: &SharedLane, outbound: &SharedLane) -> Stack {
        let pool = Pool::map(self.buffers).unwrap();
        let mut stack = Stack::new(self.seat, pool.clone(), &self.limits, self.memory);
        let end = End { pool, inbound: inbound.clone(), outbound: outbound.clone() };
        stack.attach(PortId(0), Box::new(end));
        let addresses = [IpNet::new_assert(v4(host), 24), IpNet::new_assert(v6(host), 64)];
        let other = [v4(3 - host), v6(3 - host)];
        let neighbors = other.map(|address| StaticNeighbor { address, link: MAC }).into();
        let topology = Topology { neighbors, ..Topology::endpoint("link", &addresses, &other) };
        stack.apply(Arc::new(Plan::new(topology).unwrap()));
        stack
    }
}

/// Stacks and lanes that share a clock, which ticks in microseconds.
pub(crate) struct Clock {
    pub(crate) lanes: Vec<SharedLane>,
    pub(crate) elapsed: Duration,
}

impl Clock {
    /// Moves on to when something next happens, or to `limit`, and polls `stacks`.
    pub(crate) fn step(&mut self, stacks: &mut [Stack], limit: Duration) {
        let now = self.elapsed.as_micros() as u64;
        let deadlines = stacks.iter().map(|stack| stack.next_deadline().total_micros() as u64);
        let arrivals = self.lanes.iter().map(|lane| lane.borrow().next_arrival().div_ceil(1000));
        let next = deadlines.chain(arrivals).fold(limit.as_micros() as u64, u64::min).max(now + 1);
        self.elapsed = Duration::from_micros(next);
        self.lanes.iter().for_each(|lane| lane.borrow_mut().now = next * 1000);
        for stack in stacks {
            stack.poll(Instant::from_micros(next as i64), 64);
        }
    }
}

/// Host 1, the client, and host 2, the server, on one link.
pub(crate) struct World {
    pub(crate) hosts: [Stack; 2],
    /// Its first lane leaves the client.
    pub(crate) clock: Clock,
}

impl World {
    pub(crate) fn new() -> Self {
        Self::with(&SocketLimits::default(), Conditions::default(), 0)
    }

    pub(crate) fn with(limits: &SocketLimits, conditions: Conditions, seed: u64) -> Self {
        Self::of([1, 2].map(|host| Parts::new(limits, seed as u8 ^ host)), conditions, seed)
    }

    pub(crate) fn of([client, server]: [Parts; 2], conditions: Conditions, seed: u64) -> Self {
        let [out, back] = [0, 1].map(|way| Lane::new(conditions, 2 * seed + way));
        let hosts = [client.build(1, &back, &out), server.build(2, &out, &back)];
        Self { hosts, clock: Clock { lanes: vec![out, back], elapsed: Duration::ZERO } }
    }

    pub(crate) fn wait(&mut self, span: Duration) {
        let end = self.clock.elapsed + span;
        while self.clock.elapsed < end {
            self.clock.step(&mut self.hosts, end);
        }
    }

    /// Runs until `is_done`, and says how long that took. Panics after `patience`.
    #[track_caller]
    pub(crate) fn until(
        &mut self,
        patience: Duration,
        mut is_done: impl FnMut(&mut [Stack; 2]) -> bool,
    ) -> Duration {
        let start = self.clock.elapsed;
        while !is_done(&mut self.hosts) {
            assert!(self.clock.elapsed < start + patience, "stalled for {patience:?}");
            self.clock.step(&mut self.hosts, start + patience);
        }
        self.clock.elapsed - start
    }

    /// The next event on `host`, however long it takes.
    #[track_caller]
    pub(crate) fn event(&mut self, host: usize) -> Event {
        let mut event = None;
        self.until(600 * SECOND, |hosts| {
            event = hosts[host].next_event();
            event.is_some()
        });
        event.unwrap()
    }

    pub(crate) fn listen(&mut self) -> TcpListener {
        TcpListener::bind(&mut self.hosts[1], PORT).unwrap()
    }

    /// Makes a connection, and returns the client's end and the server's.
    pub(crate) fn connect(&mut self, listener: TcpListener, to: IpAddr) -> [TcpStream; 2] {
        let client = TcpStream::connect(&mut self.hosts[0], (to, PORT).into()).unwrap();
        assert_eq!(self.event(0), Event::Connected(client));
        assert_eq!(self.event(1), Event::Incoming(listener));
        [client, listener.accept(&mut self.hosts[1]).unwrap()]
    }

    /// Listens, and makes one connection over IPv4.
    pub(crate) fn pair(&mut self) -> [TcpStream; 2] {
        let listener = self.listen();
        self.connect(listener, v4(2))
    }

    /// Loses everything from now on.
    pub(crate) fn cut(&mut self) {
        self.clock.lanes.iter().for_each(|lane| lane.borrow_mut().lose = usize::MAX);
    }
}
