//! Our RMPP against Linux's, across the two Soft-RoCE devices of a guest.

use std::process::Command;
use std::{env, fs, thread};

use pollwire_pmd::Duration;
use pollwire_pmd::ib::sa::{Node, Query};
use pollwire_pmd::ib::{
    Agent, Event, Fault, GlobalRoute, Header, Message, Method, Peer, Reply, Route, Session,
    TransferError, Umad, clock,
};
use pollwire_rig::{Need, Test, output, workspace};

use crate::raw_port::{HEADER_LEN, RawPort};

pub(crate) const GUEST: &str = "converse-with-linux";
pub(crate) const TESTS: &[Test<'_>] = &[(
    "kernel::rmpp_crosses_both_ways_with_segments_dropped",
    &[Need::Guest],
    rmpp_crosses_both_ways_with_segments_dropped,
)];

const NODES: usize = 300;
const NODE_STRIDE: usize = 112;
/// Over two windows each way, and not a whole number of segments.
const LONG: usize = 30_050;
const DATA: u8 = 1;
const ACK: u8 = 2;

fn rmpp_crosses_both_ways_with_segments_dropped() {
    let mut guest = Command::new(workspace().join("scripts/rxe-vm"));
    let report = output(guest.arg(env::current_exe().unwrap()).arg(GUEST));
    assert_eq!(report, "table\nlossy table\nlossy exchange\nstop\nabort\n");
}

fn node_table() -> Vec<u8> {
    let record = |lid: usize| {
        let mut record = [0; NODE_STRIDE];
        record[..2].copy_from_slice(&(lid as u16).to_be_bytes());
        let description = format!("node {lid}");
        record[44..][..description.len()].copy_from_slice(description.as_bytes());
        record
    };
    (1..=NODES).flat_map(record).collect()
}

/// Answers a GetTable with the nodes, and a GetMulti with its own data backwards. It sees only
/// whole messages: the segments, windows and resends are the kernel's.
fn serve(port: &RawPort) {
    loop {
        let mut packet = port.receive(1 << 20);
        let data = packet.split_off(HEADER_LEN + 56);
        let mad = &mut packet[HEADER_LEN..];
        let is_table = mad[3] == Method::GET_TABLE.0;
        mad[3] |= 0x80;
        mad[24..36].copy_from_slice(&[1, DATA, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
        mad[45] = (NODE_STRIDE / 8) as u8;
        // The answer goes back to the sender's address, with the Q_Key of general services.
        packet[24..28].copy_from_slice(&0x8001_0000_u32.to_be_bytes());
        packet.extend(if is_table { node_table() } else { data.into_iter().rev().collect() });
        port.send(&mut packet);
    }
}

fn server() -> Peer {
    let gid = fs::read_to_string("/sys/class/infiniband/rxe1/ports/1/gids/0").unwrap();
    let gid = gid.trim().parse().unwrap();
    let global = Some(GlobalRoute { gid, flow_label: 0, hop_limit: 64, traffic_class: 0 });
    Peer::general_services(Route { global, ..Route::default() }, 0)
}

/// A packet's type and segment number.
type Label = (u8, u32);

fn label(mad: &[u8]) -> Label {
    (mad[25], u32::from_be_bytes(*mad[28..].first_chunk().unwrap()))
}

/// Our agent, behind a wire that loses each of some packets once.
struct Client {
    umad: Umad,
    agent: Agent,
    lose_sent: Vec<Label>,
    lose_received: Vec<Label>,
    rmpp_version: u8,
    sent: Vec<Label>,
}

/// Whether the packet is one of `losses`, from which it is then struck.
fn is_lost(losses: &mut Vec<Label>, mad: &[u8]) -> bool {
    losses.extract_if(.., |loss| *loss == label(mad)).next().is_some()
}

impl Client {
    fn new(limit: u32, lose_sent: &[Label], lose_received: &[Label]) -> Self {
        let (umad, agent) = (Umad::open("rxe0", 1).unwrap(), Agent::new(limit));
        let (lose_sent, lose_received) = (lose_sent.into(), lose_received.into());
        Self { umad, agent, lose_sent, lose_received, rmpp_version: 1, sent: Vec::new() }
    }

    fn ask(&mut self, method: Method, data: Vec<u8>) -> Event {
        let header = Header { method, attribute: 0x11, ..Header::default() };
        let timeout = Duration::from_secs(1);
        self.agent.send(server(), Message { header, data }, Reply::Expected, timeout, clock());
        loop {
            self.umad.receive(|from, mad| {
                if !is_lost(&mut self.lose_received, mad) {
                    self.agent.receive(from, mad, clock());
                }
            });
            self.agent.expire(clock());
            while let Some(mut datagram) = self.agent.next_datagram() {
                datagram.mad[24] *= self.rmpp_version;
                if !is_lost(&mut self.lose_sent, &datagram.mad) {
                    self.sent.push(label(&datagram.mad));
                    self.umad.send(&datagram).unwrap();
                }
            }
            if let Some((_, event)) = self.agent.next_event() {
                assert_eq!((&self.lose_sent[..], &self.lose_received[..]), (&[][..], &[][..]));
                return event;
            }
            self.umad.wait(Duration::from_millis(20));
        }
    }

    fn data_for(&mut self, method: Method, data: Vec<u8>) -> Vec<u8> {
        match self.ask(method, data) {
            Event::Received(_, reply) => reply.data,
            event => panic!("{event:?} after sending {:?}", self.sent),
        }
    }
}

pub(crate) fn converse() {
    let port = RawPort::server(c"rxe1");
    thread::spawn(move || serve(&port));

    let mut session = Session::new(Umad::open("rxe0", 1).unwrap(), server());
    let nodes = session.ask(Query::table::<Node>()).unwrap().table::<Node>().unwrap();
    let names = nodes.into_iter().map(|node| (usize::from(node.lid), node.description));
    assert!(names.eq((1..=NODES).map(|lid| (lid, format!("node {lid}")))));
    println!("table");

    // Each loss that stops the kernel costs its fixed 2 s, and it does not resend for ever.
    let mut client = Client::new(1 << 20, &[], &[(DATA, 3), (DATA, 40), (DATA, 65)]);
    assert_eq!(client.data_for(Method::GET_TABLE, Vec::new()), node_table());
    println!("lossy table");

    let lose_sent = [(DATA, 1), (DATA, 70), (DATA, 151), (ACK, 65)];
    let mut client = Client::new(1 << 20, &lose_sent, &[(ACK, 65), (DATA, 151)]);
    let request: Vec<u8> = (0..LONG).map(|at| (at % 251) as u8).collect();
    let reply = client.data_for(Method::GET_MULTI, request.clone());
    assert!(reply.iter().eq(request.iter().rev()));
    assert!(client.sent.contains(&(ACK, 0)), "the direction was switched");
    println!("lossy exchange");

    let mut client = Client::new(1000, &[], &[]);
    let stopped = Event::Failed(TransferError::Abandoned(Fault::NoRoom));
    assert_eq!(client.ask(Method::GET_TABLE, Vec::new()), stopped);
    client.umad.wait(Duration::from_millis(2500));
    client.umad.receive(|_, mad| panic!("the kernel ignored our STOP, and sent {:?}", label(mad)));
    println!("stop");

    client.rmpp_version = 2;
    let aborted = Event::Failed(TransferError::Halted(Fault::BadVersion));
    assert_eq!(client.ask(Method::GET_MULTI, vec![0; 500]), aborted);
    println!("abort");
}
