//! InfiniBand management: RMPP on a wire that garbles, and a subnet administrator that lies.

#![cfg_attr(fuzzing, no_main)]

#[allow(dead_code)]
#[path = "../../pmd/tests/ib"]
mod ib {
    pub(crate) mod administrator;
    pub(crate) mod host;
}

use std::collections::{BTreeMap, VecDeque};
use std::iter;

use host::{ALL_NODES, BROADCAST, Host, active_port, gid};
use ib::{administrator, host};
use pollwire_fuzz::{Input, noise, target};
use pollwire_pmd::ib::sa::{self, Client, Group, Node, Path, Query};
use pollwire_pmd::ib::{
    Agent, Event, Header, Message, Method, Peer, Phase, Reply, Route, Transaction,
};
use pollwire_pmd::{Duration, Instant};

target!(run, noise, rounds = 300);

const LIMIT: usize = 20_000;
const TIMEOUT: Duration = Duration::from_secs(1);

fn run(input: &mut Input) {
    input.pick(&[transfers, tables, subnet])(input);
}

fn peer(side: usize) -> Peer {
    Peer::general_services(Route { lid: 1 + side as u16, ..Route::default() }, 0)
}

/// Data that tells its own length, so that any part out of place shows.
fn data(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + len) as u8).collect()
}

/// Changes a field of the RMPP header a little, or anything at all.
fn garble(input: &mut Input, mad: &mut Vec<u8>) {
    let at = input.pick(&[31, 35, 34, 26, 25, 27, 24, 28, 32, 3, 5, 15]);
    if let Some(byte) = mad.get_mut(at) {
        *byte = byte.wrapping_add(input.u8());
    }
    input.damage(mad);
}

/// Two agents, and the MADs on their way to each.
struct Wire {
    agents: [Agent; 2],
    flying: [VecDeque<Vec<u8>>; 2],
    /// The length of the answer that each request is to get, until its end is known.
    open: BTreeMap<Transaction, usize>,
    now: Instant,
    is_garbled: bool,
}

fn transfers(input: &mut Input) {
    let agents = [(); 2].map(|()| Agent::new(LIMIT as u32));
    let (flying, open) = Default::default();
    let mut wire = Wire { agents, flying, open, now: Instant::ZERO, is_garbled: false };
    while input.has_more() {
        let side = input.below(2);
        let flying = &mut wire.flying[side];
        match input.below(16) {
            0 | 1 if wire.open.len() < 70 => wire.ask(input),
            2 => _ = flying.pop_front(),
            3 => flying.extend(flying.front().cloned()),
            4 => flying.rotate_left(input.below(8).min(flying.len())),
            5 | 6 => {
                flying.iter_mut().take(1).for_each(|mad| garble(input, mad));
                wire.is_garbled = true;
            }
            7 => wire.pass(wire.now + Duration::from_millis(1 << input.below(16))),
            _ => wire.deliver(side, input.pick(&[1, 1, 2, 64])),
        }
    }
    // However it went, every request is told its end, and then nothing is remembered.
    for _ in 0..10_000 {
        if wire.flying.iter().any(|flying| !flying.is_empty()) {
            (0..2).for_each(|side| wire.deliver(side, usize::MAX));
        } else if let Some(next) = wire.agents.iter().filter_map(Agent::deadline).min() {
            wire.pass(next);
        } else {
            return assert!(wire.open.is_empty(), "{:?} never ended", wire.open);
        }
    }
    panic!("the agents never fell silent");
}

impl Wire {
    fn ask(&mut self, input: &mut Input) {
        let lengths = [0, 1, 200, 201, 400, 1000, 13_001, LIMIT, LIMIT + 1];
        let (len, answer) = (input.pick(&lengths), input.pick(&lengths));
        let header =
            Header { method: Method::GET_MULTI, components: answer as u64, ..Header::default() };
        let request = Message { header, data: data(len) };
        let id = self.agents[0].send(peer(1), request, Reply::Expected, TIMEOUT, self.now);
        self.open.insert(id, answer);
        self.collect();
    }

    fn pass(&mut self, until: Instant) {
        self.now = self.now.max(until);
        self.agents.iter_mut().for_each(|agent| agent.expire(self.now));
        self.collect();
    }

    fn deliver(&mut self, side: usize, most: usize) {
        let count = most.min(self.flying[side].len());
        for mad in self.flying[side].drain(..count) {
            self.agents[side].receive(peer(1 - side), &mad, self.now);
        }
        self.collect();
    }

    fn collect(&mut self) {
        while let Some((_, event)) = self.agents[1].next_event() {
            let Event::Received(from, Message { header, data: request }) = event else { continue };
            assert!(request.len() <= LIMIT && (self.is_garbled || request == data(request.len())));
            let data = data((header.components as usize).min(LIMIT + 1));
            let header = Header { method: header.method.response(), ..header };
            self.agents[1].send(
                from,
                Message { header, data },
                Reply::NotExpected,
                TIMEOUT,
                self.now,
            );
        }
        while let Some((id, event)) = self.agents[0].next_event() {
            let expected = self.open.remove(&id);
            assert!(self.is_garbled || expected.is_some(), "{id:?} ended twice");
            if let Event::Received(_, answer) = event {
                assert!(answer.data.len() <= LIMIT);
                assert!(self.is_garbled || Some(answer.data) == expected.map(data));
            }
        }
        for (side, agent) in self.agents.iter_mut().enumerate() {
            let sent = iter::from_fn(|| agent.next_datagram());
            self.flying[1 - side].extend(sent.map(|datagram| datagram.mad.to_vec()));
        }
    }
}

/// One query, answered with anything. It must end, and its records must be readable.
fn tables(input: &mut Input) {
    let (mut client, mut server, mut now) = (Client::default(), Agent::new(1 << 20), Instant::ZERO);
    let queries =
        [Query::table::<Node>(), Group::find(BROADCAST), Path::find(gid(0), gid(1), 1, 0)];
    client.ask((), input.pick(&queries), peer(1), now);
    for _ in 0..1000 {
        if let Some(((), outcome)) = client.poll(now) {
            return outcome.map_or_else(|error| drop(error.to_string()), |answer| read(&answer));
        }
        let mut is_quiet = true;
        while let Some(datagram) = client.agent().next_datagram() {
            server.receive(peer(0), &datagram.mad, now);
        }
        while let Some((_, Event::Received(from, Message { header, .. }))) = server.next_event() {
            let (status, attribute_offset) =
                (input.pick(&[0, 0, 0, 1, 2, 0x300]), input.u8().into());
            let header =
                Header { method: header.method.response(), status, attribute_offset, ..header };
            let data = input.bytes().repeat(input.below(8));
            server.send(from, Message { header, data }, Reply::NotExpected, TIMEOUT, now);
        }
        while let Some(datagram) = server.next_datagram() {
            let mut mad = datagram.mad.to_vec();
            input.damage(&mut mad);
            client.agent().receive(peer(1), &mad, now);
            is_quiet = false;
        }
        if is_quiet {
            now = now.max(client.deadline().expect("a query with no deadline would hang"));
        }
    }
    panic!("the query never ended");
}

fn read(answer: &sa::Answer) {
    for node in answer.table::<Node>().unwrap_or_else(|cut| cut.0) {
        assert!(
            node.description.chars().count() <= 64 && !node.description.contains('\0'),
            "{node:?}"
        );
    }
    for group in answer.table::<Group>().unwrap_or_else(|cut| cut.0) {
        let _ = (sa::mtu_bytes(group.mtu), sa::rate_mbit_per_s(group.rate));
    }
    let _ = (answer.table::<Path>(), answer.record::<Path>(), answer.record::<Group>());
}

/// A port whose subnet changes and whose answers are damaged. It must join once that is over.
fn subnet(input: &mut Input) {
    let mut host = Host::new(active_port());
    host.sa.ports.extend((1..4).map(|port| (gid(port), 10 + port)));
    while input.has_more() {
        let number = input.u8();
        match input.below(20) {
            0 => host.port.phase = input.pick(&[Phase::Active, Phase::Down, Phase::Unmanaged]),
            1 => (host.port.lid, host.port.lmc) = (u16::from(number % 8), number / 64),
            2 => host.port.pkeys.rotate_left(1),
            3 => host.port.gid = gid(1000 + u16::from(number)),
            4 => host.sa.restart(BROADCAST),
            5 => host.sa.silent ^= true,
            6 => (host.sa.lid, host.port.sm_lid) = (host.sa.lid + 1, host.sa.lid + 1),
            7 => (host.sa.qkey, host.sa.mtu_code) = (number.into(), number % 8),
            8 => host.latency = Duration::from_micros(100 + u64::from(number) * 400),
            9 | 10 => host.resolve(input.pick(&[gid(1), gid(2), gid(9), ALL_NODES, BROADCAST])),
            11 => host.subnet.leave(ALL_NODES),
            12 => host.subnet.join(ALL_NODES, host.now),
            13 => host.observe(),
            14 => host.reregister(),
            _ => {
                host.run(0);
                for (_, _, mad) in host.answers.iter_mut().take(2) {
                    let at =
                        input.pick(&[4, 5, 92, 93, 94, 96, 97, 98, 104, 110, usize::from(number)]);
                    mad[at] = input.u8();
                }
            }
        }
        host.run(input.pick(&[0, 0, 1, 10, 300, 3000, 31_000]));
        if let Ok(link) = &host.link {
            assert!([252, 508, 1020, 2044, 4092].contains(&link.ip_mtu), "{link:?}");
        }
        assert!(host.attached.iter().all(|(_, lid)| (0xc000..0xffff).contains(lid)));
        assert!(host.paths.values().flatten().all(|route| route.lid != 0), "{:?}", host.paths);
    }
    host.run(200);
    host.subnet.join(ALL_NODES, host.now);
    host.reregister();
    (host.port.phase, host.port.lid, host.port.lmc) = (Phase::Active, 20, 0);
    (host.sa.silent, host.sa.mtu_code) = (false, 4);
    host.observe();
    host.run(1000);
    host.assert_joined();
    host.resolve(gid(3));
    host.run(200);
    assert_eq!(host.lid_of(gid(3)), Some(13));
}
