//! A gateway between a source and a sink. Only the gateway is counted.

use std::net::{IpAddr, Ipv4Addr};

use pollwire_pmd::ip::protocol;
use pollwire_stack::plan::{Action, NextHop, Plan, PortId, Route, Rule, StaticNeighbor, Topology};
use pollwire_stack::{IpNet, UdpSocket};

use crate::callgrind::repeat;
use crate::host::{Host, Medium, PORT, Version, settle};

/// What is forwarded. Destinations are drawn at random from 198.19.0.0/16 or fd19::/16.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) entry: Medium,
    pub(crate) exit: Medium,
    pub(crate) version: Version,
    pub(crate) payload: usize,
    /// How many random host routes lie under the one that covers them all.
    pub(crate) routes: usize,
    pub(crate) rules: usize,
    /// How many equal-cost next hops each route has.
    pub(crate) paths: u8,
}

impl Load {
    pub(crate) const fn on(medium: Medium) -> Self {
        let version = Version::V4;
        Self { entry: medium, exit: medium, version, payload: 64, routes: 0, rules: 0, paths: 1 }
    }

    fn destination(&self, low: u16) -> IpAddr {
        match self.version {
            Version::V4 => Ipv4Addr::from_bits(198 << 24 | 19 << 16 | u32::from(low)).into(),
            Version::V6 => [0xfd19, low, 0, 0, 0, 0, 0, 1].into(),
        }
    }

    fn topology(&self, random: &mut fastrand::Rng) -> Topology {
        let route = |to, first: u8| {
            let hop = |path| NextHop::from(self.version.address(1, 3 + first + path));
            Route { to, via: (0..self.paths).map(hop).collect() }
        };
        let mut hosts = Vec::from_iter(0..=u16::MAX);
        random.shuffle(&mut hosts);
        let hosts = hosts.into_iter().map(|host| IpNet::from(self.destination(host)));
        let mut routes = Vec::from_iter(hosts.take(self.routes).map(|to| route(to, 1)));
        routes.push(route(IpNet::new_assert(self.destination(0), 16).trunc(), 0));
        let rule = |_| {
            let port = random.u16(..);
            Rule {
                destination: Some(self.destination(random.u16(..)).into()),
                protocol: Some(protocol::UDP),
                source_ports: random.bool().then_some(port..=port),
                ..Rule::any(Action::Allow)
            }
        };
        let rules = (0..self.rules).map(rule).collect();
        Topology { routes, rules, forwarding: true, ..Topology::default() }
    }

    /// One poll of the gateway, which carries a burst across.
    pub(crate) fn forward(self, burst: usize) {
        let mut random = fastrand::Rng::with_seed(1);
        let mut topology = self.topology(&mut random);
        let nets = [(0, self.entry), (1, self.exit)];
        let mut gateway = Host::new(&nets, 1, Topology::default());
        let router = self.version.address(0, 1);
        let routes = Topology::endpoint("", &[], &[router]).routes;
        let mut source = Host::new(&nets[..1], 2, Topology { routes, ..Topology::default() });
        let mut sink = Host::new(&nets[1..], 2, Topology::default());
        settle([&mut source, &mut gateway, &mut sink]);

        // Every next hop is the sink, which drops what it gets.
        let link = sink.stack.port(PortId(1)).unwrap().0.address;
        let pin = |host| StaticNeighbor { address: self.version.address(1, 3 + host), link };
        topology.neighbors = (0..=self.paths).map(pin).collect();
        topology.interfaces = gateway.stack.plan().topology().interfaces.clone();
        gateway.stack.apply(Plan::new(topology).unwrap().into());

        let (socket, message) =
            (UdpSocket::bind(&mut source.stack, PORT).unwrap(), vec![1; self.payload]);
        let mut send = |source: &mut Host| {
            let to = (self.destination(random.u16(..)), PORT).into();
            socket.send_to(&mut source.stack, &message, to).unwrap();
        };
        send(&mut source);
        settle([&mut source, &mut gateway, &mut sink]);
        repeat(|meter| {
            let before = gateway.stack.counters().forwarded;
            (0..burst).for_each(|_| send(&mut source));
            source.poll();
            meter(&mut || gateway.poll());
            assert_eq!(gateway.stack.counters().forwarded - before, burst as u64);
            (0..4).for_each(|_| sink.poll());
        });
    }
}
