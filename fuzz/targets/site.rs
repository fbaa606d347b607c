//! A small gateway for the network targets, which checks all that it sends and delivers.

use std::mem;
use std::net::IpAddr;

use pollwire_fuzz::Input;
use pollwire_pmd::checksum::{self, Sum};
use pollwire_pmd::ip::{Outline, ethertype, protocol};
use pollwire_pmd::{Checksum, Flags, LinkKind};
use pollwire_stack::plan::{Action, Interface, InterfaceId, PortId, Rule, Topology};
use pollwire_stack::{Duration, IpNet, Limits, SocketLimits, TcpListener, UdpSocket};

use crate::lab::{FABRIC, LAN, Lab, interface, route, topology};
use crate::packets::{Ip, ip, nth};
use crate::wire::{Sent, wire};

pub(crate) const VLAN: u16 = 100;
pub(crate) const OPEN_PORT: u16 = 9;
pub(crate) const CLOSED_PORT: u16 = 53;
const OURS: [[&str; 3]; 2] =
    [["198.18.0.1", "198.19.0.1", "192.0.2.1"], ["fd00::1", "fd01::1", "fd02::1"]];

/// Addresses behind routers, with no route, and not of any host.
const OTHERS: [[&str; 8]; 2] = [
    [
        "203.0.113.2",
        "198.51.100.2",
        "198.19.255.255",
        "255.255.255.255",
        "224.0.0.1",
        "239.1.1.1",
        "169.254.0.1",
        "0.0.0.0",
    ],
    ["fd03::2", "fd04::2", "fe80::2", "fe80::ff:fe00:1", "ff02::1", "ff02::1:ff00:1", "::1", "::"],
];

/// Usually one of 20 hosts on one of our links, or ourselves.
pub(crate) fn address(input: &mut Input, v6: bool) -> IpAddr {
    let ours = input.pick(&OURS[usize::from(v6)]);
    match input.below(64) {
        0..16 => nth(ours, 1),
        16..36 => ip(ours),
        at @ 36..56 => nth(ours, at as u32 - 35),
        at => ip(OTHERS[usize::from(v6)][at - 56]),
    }
}

pub(crate) fn flags(input: &mut Input) -> Flags {
    use Checksum::{Unchecked, Unfilled, Verified};
    let [header, transport] = [(); 2].map(|()| input.pick(&[Unchecked, Verified, Unfilled]));
    Flags { header, transport, multicast: input.one_in(16) }
}

fn rule(input: &mut Input) -> Rule {
    let v6 = input.bool();
    let [source, destination] = [(); 2].map(|()| {
        let len = if v6 { 128 } else { 32 } - input.pick(&[0, 2, 8, 17]);
        input.one_in(3).then(|| IpNet::new_assert(address(input, v6), len).trunc())
    });
    let protocol = input.pick(&[Some(protocol::UDP), Some(protocol::TCP), None]);
    let ports = input.pick(&[None, Some(CLOSED_PORT..=CLOSED_PORT), Some(OPEN_PORT..=CLOSED_PORT)]);
    Rule {
        to: input.one_in(4).then(|| PortId(input.below(2) as u8).into()),
        source,
        destination,
        protocol,
        destination_ports: protocol.and(ports),
        ..Rule::any(input.pick(&[Action::Deny, Action::Allow]))
    }
}

pub(crate) struct Site {
    pub(crate) lab: Lab,
    pub(crate) socket: UdpSocket,
    /// What the socket has received.
    pub(crate) delivered: Vec<Vec<u8>>,
    /// Every IP packet that was put on a wire, with any padding.
    offered: Vec<Vec<u8>>,
    whole: Topology,
}

impl Site {
    pub(crate) fn new(input: &mut Input, reassembly_bytes: u16) -> Self {
        let mut whole = topology();
        let tagged = interface("tagged", 1, &["192.0.2.1/24", "fd02::1/64"]);
        let id = InterfaceId { port: PortId(1), vlan: VLAN };
        whole.interfaces.push(Interface { id, mtu: Some(1280), ..tagged });
        whole.routes.push(route("203.0.113.0/24", &["198.18.0.8", "198.19.0.8"]));
        whole.routes.push(route("fd03::/64", &["fd00::8"]));
        whole.check_sources = input.one_in(4);
        whole.rules = (0..input.below(16).saturating_sub(10)).map(|_| rule(input)).collect();
        let sockets = SocketLimits { connections: 4, udp_sockets: 1, ..SocketLimits::default() };
        let limits = Limits {
            ports: 2,
            send_queue: 64,
            neighbors: input.pick(&[32, 4]),
            probes: 8,
            waiting: 8,
            destinations: 16,
            reassemblies: 3,
            reassembly_bytes,
            ..Limits::small(sockets)
        };
        let wires = [wire(LinkKind::Ipoib, 2044), wire(LinkKind::Ethernet, 1500)];
        let (buffers, cores) = (input.pick(&[256, 256, 256, 12]), input.pick(&[1, 1, 1, 2]));
        let mut lab = Lab::within(&limits, buffers, wires, cores, whole.clone());
        let socket = UdpSocket::bind(&mut lab.cores[0], OPEN_PORT).unwrap();
        socket.join(&mut lab.cores[0], ip("239.1.1.1")).unwrap();
        TcpListener::bind(&mut lab.cores[0], OPEN_PORT).unwrap();
        Self { lab, socket, delivered: vec![], offered: vec![], whole }
    }

    /// Puts a `frame` on a wire, for any of the queues there.
    pub(crate) fn offer(&mut self, input: &mut Input, side: usize, frame: Vec<u8>, flags: Flags) {
        let mut wire = self.lab.wires[side].borrow_mut();
        self.offered.extend(checksum::ip_offset(&frame, wire.kind).map(|at| frame[at..].into()));
        let queue = input.below(wire.inboxes.len());
        wire.inboxes[queue].push_back((frame, flags));
    }

    /// Sends on a link of the input's choice.
    pub(crate) fn send(&mut self, input: &mut Input, kind: u16, payload: &[u8], flags: Flags) {
        let (side, vlan) = input.pick(&[(FABRIC, 0), (LAN, 0), (LAN, VLAN)]);
        let frame = self.lab.wires[side].borrow().frame(vlan, kind, payload);
        self.offer(input, side, frame, flags);
    }

    /// Changes something around the stack.
    pub(crate) fn disturb(&mut self, input: &mut Input) {
        let wire = self.lab.wires[input.below(2)].clone();
        match input.below(8) {
            0 => wire.borrow_mut().jammed ^= true,
            1 => wire.borrow_mut().up ^= true,
            2 => {
                let (dead, life) = (input.u8(), input.u8() % 2);
                let last = |host| crate::packets::octets(host).pop().unwrap();
                self.lab.alive =
                    Box::new(move |host| (dead >> (last(host) % 8) & 1 == 0).then_some(life));
            }
            3 => {
                let mut topology = self.whole.clone();
                topology.interfaces.truncate(2 + input.below(2));
                topology.routes.truncate(input.below(3));
                topology.forwarding = !input.one_in(4);
                self.lab.apply(topology);
            }
            _ => self.wait(1 << input.below(17)),
        }
    }

    /// Polls until nothing happens, with the hosts answering.
    pub(crate) fn settle(&mut self) {
        assert!((0..10_000).any(|_| !self.step() && !self.step()), "the stack never came to rest");
    }

    fn step(&mut self) -> bool {
        let now = self.lab.now;
        let work: usize = self.lab.cores.iter_mut().map(|core| core.poll(now, 64)).sum();
        for side in [FABRIC, LAN] {
            let sent = mem::take(&mut self.lab.wires[side].borrow_mut().sent);
            sent.into_iter().for_each(|frame| self.check(side, frame));
        }
        let core = &mut self.lab.cores[0];
        while let Ok(datagram) = self.socket.recv_with(core, |bytes, _| bytes.to_vec()) {
            self.delivered.push(datagram);
        }
        work > 0
    }

    pub(crate) fn wait(&mut self, millis: u64) {
        let end = self.lab.now + Duration::from_millis(millis);
        self.settle();
        while self.lab.now < end {
            let deadline = self.lab.cores.iter().map(|core| core.next_deadline()).min().unwrap();
            // A jammed queue asks to be polled without pause.
            let least = ((end - self.lab.now) / 16).max(Duration::from_millis(1));
            self.lab.now = deadline.max(self.lab.now + least).min(end);
            self.settle();
        }
    }

    fn check(&mut self, side: usize, frame: Sent) {
        if frame.ethertype == ethertype::ARP {
            return self.lab.hear(side, frame);
        }
        let outline = Outline::parse(&frame.bytes).expect("a sound IP header");
        assert_eq!(outline.len, frame.bytes.len());
        assert_eq!(outline.v6, frame.ethertype == ethertype::IPV6);
        if !outline.v6 && frame.flags.header == Checksum::Unchecked {
            assert!(Sum::of(&frame.bytes[..outline.payload_at]).is_valid());
        }
        let (from, _) = outline.addresses(&frame.bytes);
        let is_ours = OURS.as_flattened().iter().any(|ours| ip(ours) == from)
            || matches!(from, IpAddr::V6(from) if from.is_unicast_link_local());
        if self.was_offered(&frame.bytes, &outline) {
            // With the VLAN gone, its address is anyone's.
            assert!(!is_ours || OURS.iter().any(|ours| ip(ours[2]) == from), "{frame:?}");
            self.check_forwarded(side, &frame, &outline);
        } else {
            assert!(is_ours, "forwarded, but not as it came: {frame:?}");
            check_ours(&frame, &outline);
            self.lab.hear(side, frame);
        }
    }

    /// Whether `packet` is all or part of one that was offered, a hop further on.
    fn was_offered(&self, packet: &[u8], outline: &Outline) -> bool {
        let (hops_at, payload) = (if outline.v6 { 7 } else { 8 }, &packet[outline.payload_at..]);
        let offset = |outline: &Outline| outline.fragment.map_or(0, |it| usize::from(it.offset));
        self.offered.iter().rev().any(|original| {
            let Some(before) = Outline::parse(original) else { return false };
            let from = offset(outline).checked_sub(offset(&before));
            let part = from.and_then(|from| original[before.payload_at..before.len].get(from..));
            let changed = part
                .filter(|part| part.len() >= payload.len())
                .map(|part| part.iter().zip(payload).filter(|(old, new)| old != new).count());
            // A checksum may be filled in before a packet is cut, and an MSS lowered.
            let may_change = match before.transport_checksum_at() {
                Some(_) if before.protocol == protocol::TCP => 4,
                Some(_) if outline.fragment.is_some() => 2,
                _ => 0,
            };
            before.addresses(original) == outline.addresses(packet)
                && original[hops_at].checked_sub(1) == Some(packet[hops_at])
                && before.protocol == outline.protocol
                && (outline.fragment.is_some() || before.len == outline.len)
                && changed.is_some_and(|changed| changed <= may_change)
        })
    }

    fn check_forwarded(&self, side: usize, frame: &Sent, outline: &Outline) {
        let (from, to) = outline.addresses(&frame.bytes);
        assert!(frame.bytes[if outline.v6 { 7 } else { 8 }] > 0);
        assert!(![from, to].iter().any(|it| it.is_multicast() || it.is_loopback()), "{frame:?}");
        assert!(!frame.to.is_multicast());
        let left_by = InterfaceId { port: PortId(side as u8), vlan: frame.vlan };
        for interface in self.whole.interfaces.iter().filter(|it| it.is_on_link(to)) {
            assert_eq!(interface.id, left_by, "{frame:?}");
        }
        let is_first = outline.fragment.is_none_or(|fragment| fragment.offset == 0);
        let port = frame.bytes[outline.payload_at..].get(2..4);
        let port = port.map(|port| u16::from_be_bytes([port[0], port[1]]));
        let decisive = self.whole.rules.iter().find(|rule| {
            rule.to.is_none_or(|it| it == left_by)
                && rule.source.is_none_or(|it| it.contains(&from))
                && rule.destination.is_none_or(|it| it.contains(&to))
                && rule.protocol.is_none_or(|it| it == outline.protocol)
                && rule
                    .destination_ports
                    .as_ref()
                    .is_none_or(|it| port.is_some_and(|port| it.contains(&port)))
        });
        assert!(!is_first || decisive.is_none_or(|it| it.action == Action::Allow), "{frame:?}");
    }

    /// Takes away all that could stop a packet.
    pub(crate) fn mend(&mut self) {
        for wire in &self.lab.wires {
            let mut wire = wire.borrow_mut();
            (wire.up, wire.jammed) = (true, false);
        }
        self.lab.alive = Box::new(|_| Some(0));
        (self.whole.rules, self.whole.check_sources) = (vec![], false);
        self.lab.apply(self.whole.clone());
    }

    /// Checks that no packet or buffer has gone missing.
    pub(crate) fn finish(mut self) {
        self.mend();
        self.wait(20_000);
        self.lab.finish();
    }
}

fn check_ours(frame: &Sent, outline: &Outline) {
    if outline.has_options() || outline.fragment.is_some() || frame.flags != Flags::default() {
        return;
    }
    let packet = Ip::read(&frame.bytes);
    assert!(packet.is_intact(), "{packet:?}");
    if is_error(outline, &frame.bytes) {
        let quote = &packet.payload[8..];
        let is_about_error = Outline::parse_quoted(quote).is_some_and(|it| is_error(&it, quote));
        assert!(!is_about_error && !frame.to.is_multicast(), "{packet:?}");
    }
}

fn is_error(outline: &Outline, packet: &[u8]) -> bool {
    matches!(
        (outline.v6, outline.protocol, packet.get(outline.payload_at)),
        (false, protocol::ICMP, Some(3 | 11)) | (true, protocol::ICMPV6, Some(1..=4))
    )
}
