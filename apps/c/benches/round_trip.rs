//! Round trips on `shm` through the C library, beside the same through the Rust API.
//!
//! The two take turns, since the cost of crossing between cores can change from second to second.

#[path = "../tests/c/installed.rs"]
mod installed;

use std::net::SocketAddr;
use std::process::Command;
use std::time::Instant;

use pollwire_rig::output;
use pollwire_stack::runtime::{Config, Core, Idle, Runtime, available_cores};
use pollwire_stack::{Event, TcpListener, TcpStream, UdpSocket};

const ROUNDS: usize = 9;
const BATCHES: usize = 50;
const LONGEST: usize = 65_507;
const TARGET: f64 = 1.1;

/// The client's address, the server's, and the server's socket.
type Addresses = [&'static str; 3];
const IPV4: Addresses = ["198.18.0.2/24", "198.18.0.1/24", "198.18.0.1:7"];
const IPV6: Addresses = ["fd00::2/64", "fd00::1/64", "[fd00::1]:7"];

/// A protocol, its addresses, and the sizes that are sent in turn.
#[derive(Clone, Copy)]
struct Case(&'static str, Addresses, &'static [usize]);

const CASES: &[Case] = &[
    Case("tcp", IPV4, &[64]),
    Case("udp", IPV4, &[1]),
    Case("udp", IPV4, &[64]),
    Case("udp", IPV6, &[64]),
    Case("udp", IPV4, &[1400]),
    Case("udp", IPV4, &[9000]),
    Case("udp", IPV6, &[9000]),
    Case("udp", IPV4, &[LONGEST]),
    Case("udp", IPV4, &[1, 9000, 64, 512, 1400, 100, 4000, 200]),
];

impl Case {
    /// Round trips in a batch, which then takes about a millisecond.
    fn trips(self) -> usize {
        4_000_000 / (2000 + self.2.iter().sum::<usize>() / self.2.len())
    }
}

fn main() {
    let [client, server, ..] = available_cores()[..] else { panic!("this needs two cores") };
    let program = installed::compile("benches/round_trip.c", false);
    let port = format!("shm:c-bench-{}", std::process::id());
    let mut met = true;
    for &case @ Case(protocol, addresses, sizes) in CASES {
        let mut in_c = Command::new(&program);
        in_c.args([protocol, &port, &client.to_string(), &server.to_string()]).args(addresses);
        in_c.arg(case.trips().to_string()).args(sizes.iter().map(usize::to_string));
        let round = |_| {
            let c: f64 = output(&mut in_c).trim().parse().unwrap();
            (c, in_rust(case, &port, client, server))
        };
        let mut rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        let ((c, rust), peer) = (rounds[ROUNDS / 2], addresses[2]);
        println!(
            "{protocol} to {peer}, {sizes:?} bytes: C {c} ns, Rust {rust} ns, ratio {:.2} (target {TARGET})",
            c / rust
        );
        met &= c / rust <= TARGET;
    }
    assert!(met, "the C library is more than 10% slower");
}

fn in_rust(case: Case, port: &str, client: usize, server: usize) -> f64 {
    let host = |core, address: &str| {
        let config = Config::endpoint(port.parse().unwrap(), &[address.parse().unwrap()], &[]);
        Config { cores: vec![core], idle: Idle::Spin, ..config.unwrap() }
    };
    let [ours, theirs, _] = case.1;
    let _server = Runtime::start(host(server, theirs), serve).unwrap();
    Runtime::start(host(client, ours), move |core| measure(core, case)).unwrap().join()[0]
}

fn serve(core: &mut Core) {
    let mut message = vec![0; LONGEST];
    TcpListener::bind(core, 7).unwrap();
    UdpSocket::bind(core, 7).unwrap();
    while core.turn() {
        while let Some(event) = core.next_event() {
            // The client's reset at its end is the only failure.
            let _ = match event {
                Event::Incoming(listener) => listener.accept(core).map(drop),
                Event::Datagram(socket) => socket
                    .recv(core, &mut message)
                    .and_then(|(len, arrival)| socket.reply(core, &message[..len], &arrival)),
                Event::Readable(stream) => stream
                    .read(core, &mut message)
                    .and_then(|len| stream.write(core, &message[..len]).map(drop)),
                _ => Ok(()),
            };
        }
    }
}

fn measure(core: &mut Core, case: Case) -> f64 {
    let Case(protocol, [.., peer], sizes) = case;
    let (tcp, trips) = (protocol == "tcp", case.trips());
    let await_event = |core: &mut Core| while core.turn() && core.next_event().is_none() {};
    let (peer, mut message): (SocketAddr, _) = (peer.parse().unwrap(), vec![0; LONGEST]);
    let (socket, stream) =
        (UdpSocket::bind(core, 0).unwrap(), TcpStream::connect(core, peer).unwrap());
    await_event(core);
    let batch = |_| {
        let began = Instant::now();
        for &size in sizes.iter().cycle().take(trips) {
            if tcp {
                stream.write(core, &message[..size]).unwrap();
                await_event(core);
                stream.read(core, &mut message).unwrap();
            } else {
                socket.send_to(core, &message[..size], peer).unwrap();
                await_event(core);
                socket.recv(core, &mut message).unwrap();
            }
        }
        began.elapsed() / trips as u32
    };
    let mut trips: Vec<_> = (0..BATCHES).map(batch).collect();
    trips.sort();
    trips[BATCHES / 2].as_nanos() as f64
}
