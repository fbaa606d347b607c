//! The 64-byte round trip on `shm` through the C library, beside the same through the Rust API.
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
const BATCHES: usize = 200;
const BATCH: u32 = 1000;
const TARGET: f64 = 1.1;

fn main() {
    let [client, server, ..] = available_cores()[..] else { panic!("this needs two cores") };
    let program = installed::compile("benches/round_trip.c", false);
    let port = format!("shm:c-bench-{}", std::process::id());
    let mut met = true;
    for protocol in ["udp", "tcp"] {
        let mut in_c = Command::new(&program);
        in_c.args([protocol, &port, &client.to_string(), &server.to_string()]);
        let round = |_| {
            let c: f64 = output(&mut in_c).trim().parse().unwrap();
            (c, in_rust(protocol == "tcp", &port, client, server))
        };
        let mut rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        let (c, rust) = rounds[ROUNDS / 2];
        println!(
            "{protocol} on shm: C {c} ns, Rust {rust} ns, ratio {:.2} (target {TARGET})",
            c / rust
        );
        met &= c / rust <= TARGET;
    }
    assert!(met, "the C library is more than 10% slower");
}

fn in_rust(tcp: bool, port: &str, client: usize, server: usize) -> f64 {
    let host = |core, address: &str| {
        let config = Config::endpoint(port.parse().unwrap(), &[address.parse().unwrap()], &[]);
        Config { cores: vec![core], idle: Idle::Spin, ..config.unwrap() }
    };
    let _server = Runtime::start(host(server, "198.18.0.1/24"), serve).unwrap();
    Runtime::start(host(client, "198.18.0.2/24"), move |core| measure(core, tcp)).unwrap().join()[0]
}

fn serve(core: &mut Core) {
    let mut message = [0; 64];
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

fn measure(core: &mut Core, tcp: bool) -> f64 {
    let await_event = |core: &mut Core| while core.turn() && core.next_event().is_none() {};
    let (peer, mut message): (SocketAddr, _) = ("198.18.0.1:7".parse().unwrap(), [0; 64]);
    let (socket, stream) =
        (UdpSocket::bind(core, 0).unwrap(), TcpStream::connect(core, peer).unwrap());
    await_event(core);
    let batch = |_| {
        let began = Instant::now();
        for _ in 0..BATCH {
            if tcp {
                stream.write(core, &message).unwrap();
                await_event(core);
                stream.read(core, &mut message).unwrap();
            } else {
                socket.send_to(core, &message, peer).unwrap();
                await_event(core);
                socket.recv(core, &mut message).unwrap();
            }
        }
        began.elapsed() / BATCH
    };
    let mut trips: Vec<_> = (0..BATCHES).map(batch).collect();
    trips.sort();
    trips[BATCHES / 2].as_nanos() as f64
}
