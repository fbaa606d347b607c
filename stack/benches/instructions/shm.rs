//! Whole stacks on shared memory, stepped in turn on one thread. One of them is counted.

use std::net::SocketAddr;
use std::process;
use std::sync::Arc;

use pollwire_hugepages::Pool;
use pollwire_pmd::{MAX_BURST, OpenOptions, Port, PortSpec};
use pollwire_stack::plan::{Interface, Plan, PortId, Route, Rule, Topology};
use pollwire_stack::{
    Duration, Event, Instant, Limits, Seat, SocketLimits, Stack, TcpListener, TcpStream, UdpSocket,
    host_memory,
};

use crate::callgrind::repeat;

const MESSAGE: [u8; 64] = [1; 64];
const PORT: u16 = 7;

struct Host {
    stack: Stack,
    ports: Vec<Box<dyn Port>>,
    now: Instant,
}

impl Host {
    /// Makes a host with the address 198.18.`net`.`host` on the fabric of each `net`.
    fn new(nets: &[u8], host: u8, mut topology: Topology) -> Self {
        let sockets = SocketLimits { connections: 64, ..SocketLimits::default() };
        let (limits, pool) = (Limits { sockets, ..Limits::default() }, Pool::map(4096).unwrap());
        let memory = host_memory(&limits.sockets).unwrap();
        let mut stack = Stack::new(Seat::alone([host; 32]), pool.clone(), &limits, memory);
        let mut ports = Vec::new();
        for &net in nets {
            let spec: PortSpec =
                format!("shm:instructions-{}-{net}", process::id()).parse().unwrap();
            let mut opened = spec.open(&OpenOptions::default()).unwrap();
            stack.attach(PortId(net), opened.queues.remove(0)(&pool).unwrap());
            ports.push(opened.port);
            topology.interfaces.push(Interface {
                name: format!("net{net}"),
                id: PortId(net).into(),
                addresses: vec![format!("198.18.{net}.{host}/24").parse().unwrap()],
                mtu: None,
            });
        }
        stack.apply(Arc::new(Plan::new(topology).unwrap()));
        Self { stack, ports, now: Instant::ZERO }
    }

    /// One turn of the loop, which takes a microsecond, so that timers have their share.
    fn poll(&mut self) {
        self.now += Duration::from_micros(1);
        self.stack.poll(self.now, MAX_BURST);
    }
}

/// Lets hosts find each other, and finish what they have begun.
fn settle<const N: usize>(mut hosts: [&mut Host; N]) {
    for _ in 0..100 {
        for host in &mut hosts {
            host.ports.iter_mut().for_each(|port| _ = port.service());
            host.now += Duration::from_millis(1);
            host.poll();
        }
    }
}

fn address(net: u8, host: u8) -> SocketAddr {
    ([198, 18, net, host], PORT).into()
}

fn pair() -> [Host; 2] {
    let mut hosts = [1, 2].map(|host| Host::new(&[0], host, Topology::default()));
    settle(hosts.each_mut());
    hosts
}

pub(crate) fn empty_poll() {
    let [mut host, _peer] = pair();
    repeat(|meter| meter(&mut || host.poll()));
}

/// The server's part: a poll, its events, a read, a write and a flush.
pub(crate) fn udp_echo() {
    let [mut client, mut server] = pair();
    let socket = UdpSocket::bind(&mut client.stack, PORT).unwrap();
    UdpSocket::bind(&mut server.stack, PORT).unwrap();
    // A datagram to a closed port makes the two neighbors.
    socket.send_to(&mut client.stack, &MESSAGE, (address(0, 2).ip(), 9).into()).unwrap();
    settle([&mut client, &mut server]);
    let mut buffer = MESSAGE;
    repeat(|meter| {
        socket.send_to(&mut client.stack, &MESSAGE, address(0, 2)).unwrap();
        client.stack.flush();
        meter(&mut || {
            server.poll();
            while let Some(Event::Datagram(socket)) = server.stack.next_event() {
                let (len, arrival) = socket.recv(&mut server.stack, &mut buffer).unwrap();
                socket.reply(&mut server.stack, &buffer[..len], &arrival).unwrap();
            }
            server.stack.flush();
        });
        client.poll();
        assert_eq!(socket.recv_with(&mut client.stack, |bytes, _| bytes == MESSAGE), Ok(true));
    });
}

/// The same part as in [`udp_echo`].
pub(crate) fn tcp_echo() {
    let [mut client, mut server] = pair();
    let listener = TcpListener::bind(&mut server.stack, PORT).unwrap();
    let stream = TcpStream::connect(&mut client.stack, address(0, 2)).unwrap();
    settle([&mut client, &mut server]);
    listener.accept(&mut server.stack).unwrap();
    let mut buffer = MESSAGE;
    repeat(|meter| {
        assert_eq!(stream.write(&mut client.stack, &MESSAGE), Ok(MESSAGE.len()));
        client.stack.flush();
        meter(&mut || {
            server.poll();
            while let Some(event) = server.stack.next_event() {
                if let Event::Readable(stream) = event {
                    let len = stream.read(&mut server.stack, &mut buffer).unwrap();
                    stream.write(&mut server.stack, &buffer[..len]).unwrap();
                }
            }
            server.stack.flush();
        });
        client.poll();
        assert_eq!(stream.read(&mut client.stack, &mut buffer), Ok(MESSAGE.len()));
    });
}

/// One poll of a gateway with two ports, which carries a burst of one UDP flow across.
pub(crate) fn forward(rules: &[Rule], burst: usize) {
    let topology = Topology { rules: rules.to_vec(), forwarding: true, ..Topology::default() };
    let mut gateway = Host::new(&[0, 1], 1, topology);
    let route = Route { to: "0.0.0.0/0".parse().unwrap(), via: vec![address(0, 1).ip().into()] };
    let mut source = Host::new(&[0], 2, Topology { routes: vec![route], ..Topology::default() });
    let mut sink = Host::new(&[1], 3, Topology::default());
    let [sender, receiver] =
        [&mut source, &mut sink].map(|host| UdpSocket::bind(&mut host.stack, PORT).unwrap());
    let send = |source: &mut Host| sender.send_to(&mut source.stack, &MESSAGE, address(1, 3));
    let receive = |sink: &mut Host| receiver.recv_with(&mut sink.stack, |_, _| ());
    settle([&mut source, &mut gateway, &mut sink]);
    send(&mut source).unwrap();
    settle([&mut source, &mut gateway, &mut sink]);
    receive(&mut sink).unwrap();
    repeat(|meter| {
        (0..burst).for_each(|_| send(&mut source).unwrap());
        source.poll();
        meter(&mut || gateway.poll());
        sink.poll();
        (0..burst).for_each(|_| receive(&mut sink).unwrap());
    });
}
