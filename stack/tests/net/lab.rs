//! A gateway between two wires, with its cores stepped on one thread, and the hosts around it.

use std::collections::HashMap;
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;

use pollwire_hugepages::Pool;
use pollwire_pmd::{Flags, LinkAddress, LinkKind, checksum};
use pollwire_stack::plan::{Interface, Plan, PortId, Route, Topology};
use pollwire_stack::{Discard, Duration, Instant, Limits, Seat, SocketLimits, Stack, host_memory};

use crate::packets::{Arp, Ip, ip};
use crate::wire::{Plug, Sent, Wire, wire};

pub(crate) const FABRIC: usize = 0;
pub(crate) const LAN: usize = 1;

/// A host on the fabric, one on the LAN, and the gateway's address on each, for both IP versions.
pub(crate) fn pairs() -> [[IpAddr; 4]; 2] {
    [
        ["198.18.0.2", "198.19.0.2", "198.18.0.1", "198.19.0.1"].map(ip),
        ["fd00::2", "fd01::2", "fd00::1", "fd01::1"].map(ip),
    ]
}

pub(crate) fn interface(name: &str, port: u8, addresses: &[&str]) -> Interface {
    let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
    Interface { name: name.into(), id: PortId(port).into(), addresses, mtu: None }
}

pub(crate) fn route(to: &str, via: &[&str]) -> Route {
    Route { to: to.parse().unwrap(), via: via.iter().map(|hop| ip(hop).into()).collect() }
}

pub(crate) fn topology() -> Topology {
    Topology {
        interfaces: vec![
            interface("fabric", 0, &["198.18.0.1/16", "fd00::1/64"]),
            interface("lan", 1, &["198.19.0.1/16", "fd01::1/64"]),
        ],
        forwarding: true,
        ..Topology::default()
    }
}

pub(crate) struct Lab {
    pub(crate) cores: Vec<Stack>,
    pub(crate) wires: [Wire; 2],
    pub(crate) now: Instant,
    /// Which hosts answer, and in which life.
    pub(crate) alive: Box<dyn Fn(IpAddr) -> Option<u8>>,
    /// The gateway's link address, as each host was last told it.
    pub(crate) told: HashMap<IpAddr, LinkAddress>,
    /// What was sent on each wire, neighbor and group messages apart from the rest.
    pub(crate) talk: [Vec<Sent>; 2],
    pub(crate) traffic: [Vec<Sent>; 2],
    /// Allocations made inside the stacks.
    pub(crate) allocations: u64,
}

impl Lab {
    pub(crate) fn new(topology: Topology) -> Self {
        Self::on([wire(LinkKind::Ipoib, 2044), wire(LinkKind::Ethernet, 1500)], 1, topology)
    }

    /// Every core has a queue on the first wire, and only the first core has one on the second.
    pub(crate) fn on(wires: [Wire; 2], cores: usize, topology: Topology) -> Self {
        let sockets = SocketLimits { connections: 64, ..SocketLimits::default() };
        Self::within(&Limits { sockets, ..Limits::default() }, 1024, wires, cores, topology)
    }

    pub(crate) fn within(
        limits: &Limits,
        buffers: usize,
        wires: [Wire; 2],
        cores: usize,
        topology: Topology,
    ) -> Self {
        let stack = |(core, seat)| {
            let pool = Pool::map(buffers).unwrap();
            let mut stack =
                Stack::new(seat, pool.clone(), limits, host_memory(&limits.sockets).unwrap());
            stack.attach(PortId(0), Plug::new(&wires[0], &pool));
            if core == 0 {
                stack.attach(PortId(1), Plug::new(&wires[1], &pool));
            } else {
                stack.attach_relay(PortId(1), wires[1].borrow().status(0));
            }
            stack
        };
        let mut lab = Self {
            cores: Seat::group(cores, std::array::from_fn(|at| (at * at) as u8))
                .into_iter()
                .enumerate()
                .map(stack)
                .collect(),
            wires,
            now: Instant::from_secs(1),
            alive: Box::new(|_| Some(0)),
            told: HashMap::new(),
            talk: Default::default(),
            traffic: Default::default(),
            allocations: 0,
        };
        lab.apply(topology);
        lab.settle();
        lab
    }

    pub(crate) fn apply(&mut self, topology: Topology) {
        let plan = Arc::new(Plan::new(topology).unwrap());
        self.cores[0].check(&plan).unwrap();
        self.cores.iter_mut().for_each(|core| drop(core.apply(plan.clone())));
    }

    pub(crate) fn inject(
        &self,
        side: usize,
        queue: usize,
        vlan: u16,
        ethertype: u16,
        payload: &[u8],
        flags: Flags,
    ) {
        let mut wire = self.wires[side].borrow_mut();
        let frame = wire.frame(vlan, ethertype, payload);
        wire.inboxes[queue].push_back((frame, flags));
    }

    /// Sends to the queue that the packet's source was told to use.
    pub(crate) fn send_flagged(&self, side: usize, packet: &Ip, flags: Flags) {
        let ethertype = if packet.from.is_ipv4() { 0x0800 } else { 0x86dd };
        self.inject(side, self.queue_for(side, packet.from), 0, ethertype, &packet.bytes(), flags);
    }

    pub(crate) fn send(&self, side: usize, packet: &Ip) {
        self.send_flagged(side, packet, Flags::default());
    }

    pub(crate) fn send_arp(&self, side: usize, arp: Arp) {
        self.inject(side, 0, 0, 0x0806, &arp.bytes(), Flags::default());
    }

    pub(crate) fn queue_for(&self, side: usize, host: IpAddr) -> usize {
        let wire = self.wires[side].borrow();
        (0..wire.inboxes.len())
            .find(|&queue| self.told.get(&host) == Some(&wire.ours(queue)))
            .unwrap_or(0)
    }

    pub(crate) fn link_of(&self, side: usize, host: IpAddr, life: u8) -> LinkAddress {
        self.wires[side].borrow().host(host, life)
    }

    /// Polls each core once, lets the hosts answer, and says whether anything happened.
    pub(crate) fn step(&mut self) -> bool {
        let mut work = 0;
        for core in &mut self.cores {
            self.allocations +=
                allocation_counter::measure(|| work += core.poll(self.now, 64)).count_total;
        }
        for side in [FABRIC, LAN] {
            let sent = mem::take(&mut self.wires[side].borrow_mut().sent);
            sent.into_iter().for_each(|frame| self.hear(side, frame));
        }
        work > 0
    }

    /// Steps until nothing happens, with the clock standing still.
    pub(crate) fn settle(&mut self) {
        assert!((0..100_000).any(|_| !self.step() && !self.step()), "the stack never came to rest");
    }

    /// Lets time pass, waking only at the deadlines that the stacks ask for.
    pub(crate) fn wait(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        self.settle();
        while self.now < end {
            let deadline = self.cores.iter().map(Stack::next_deadline).min().unwrap();
            self.now = deadline.max(self.now + Duration::from_micros(1)).min(end);
            self.settle();
        }
    }

    pub(crate) fn hear(&mut self, side: usize, mut frame: Sent) {
        let (asker, target, link) = if frame.ethertype == 0x0806 {
            let arp = Arp::read(&frame.bytes);
            if !arp.request {
                self.told.insert(arp.target, arp.link);
            }
            (
                arp.sender,
                Some(arp.target).filter(|&target| arp.request && target != arp.sender),
                arp.link,
            )
        } else {
            checksum::fill(&mut frame.bytes, &mut frame.flags.clone());
            let packet = Ip::read(&frame.bytes);
            match (packet.protocol, packet.payload.first()) {
                (58, Some(&kind @ (135 | 136))) => {
                    assert!(packet.is_intact() && packet.hops == 255);
                    let option = &packet.payload[24..];
                    let link =
                        LinkAddress::from_bytes(&option[if option.len() == 8 { 2 } else { 4 }..])
                            .unwrap();
                    if kind == 136 {
                        self.told.insert(packet.to, link);
                    }
                    let target = <[u8; 16]>::try_from(&packet.payload[8..24]).unwrap();
                    (packet.from, (kind == 135).then(|| target.into()), link)
                }
                (0 | 2, _) if packet.to.is_multicast() => return self.talk[side].push(frame),
                _ => return self.traffic[side].push(frame),
            }
        };
        // As on Linux, every host that has an entry for us believes any broadcast ARP.
        if frame.to == self.wires[side].borrow().broadcast() && side == FABRIC {
            let hosts = self
                .told
                .iter_mut()
                .filter(|(host, old)| host.is_ipv4() && old.kind() == link.kind());
            hosts.for_each(|(_, old)| *old = link);
        }
        if let Some(host) = target
            && let Some(life) = (self.alive)(host)
            && let theirs = self.link_of(side, host, life)
            && (frame.to.is_multicast() || frame.to == theirs)
        {
            self.told.insert(host, link);
            let (ethertype, answer) = match host {
                IpAddr::V4(_) => (
                    0x0806,
                    Arp { request: false, link: theirs, sender: host, target: asker }.bytes(),
                ),
                IpAddr::V6(_) => (0x86dd, Ip::discovery(136, host, asker, host, theirs).bytes()),
            };
            self.inject(
                side,
                self.queue_for(side, host),
                frame.vlan,
                ethertype,
                &answer,
                Flags::default(),
            );
        }
        self.talk[side].push(frame);
    }

    /// Settles, and takes the frames sent on one side.
    pub(crate) fn frames(&mut self, side: usize) -> Vec<Sent> {
        self.settle();
        mem::take(&mut self.traffic[side])
    }

    pub(crate) fn packets(&mut self, side: usize) -> Vec<Ip> {
        self.frames(side).iter().map(|frame| Ip::read(&frame.bytes)).collect()
    }

    /// Takes the one packet that was sent on a side.
    #[track_caller]
    pub(crate) fn packet(&mut self, side: usize) -> Ip {
        let mut packets = self.packets(side);
        assert_eq!(packets.len(), 1, "{packets:?}\n{:?}", self.cores[0].counters());
        packets.remove(0)
    }

    pub(crate) fn discarded(&self, reason: Discard) -> u64 {
        self.cores.iter().map(|core| core.counters().discarded[reason]).sum()
    }

    /// Sends a packet that must be dropped in silence, for `reason`.
    #[track_caller]
    pub(crate) fn expect_drop(&mut self, side: usize, packet: &Ip, reason: Discard) {
        let before = self.discarded(reason);
        self.send(side, packet);
        assert_eq!((self.packets(FABRIC), self.packets(LAN)), (vec![], vec![]));
        assert_eq!(
            self.discarded(reason),
            before + 1,
            "{packet:?}\n{:?}",
            self.cores[0].counters()
        );
    }

    /// Lets every timer run out, and checks that no packet or buffer has gone missing.
    pub(crate) fn finish(mut self) {
        self.wait(10_000);
        for core in &self.cores {
            let count = core.counters();
            let out = count.forwarded
                + count.delivered
                + count.handed_out
                + count.discarded.values().sum::<u64>();
            assert_eq!((count.received + count.handed_in, count.held), (out, 0), "{count:?}");
            assert_eq!(core.pool().available(), core.pool().capacity());
        }
        let neighbors: usize = self
            .cores
            .iter()
            .map(|core| core.neighbors(0).filter(|it| it.interface.port.0 == 0).count())
            .sum();
        assert_eq!(self.wires[0].borrow().open_destinations, neighbors);
        assert_eq!(self.allocations, 0);
    }
}
