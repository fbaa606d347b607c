//! Prints what a group is sent: `multicast_receiver shm:demo 198.18.0.3/24 239.1.2.3:5000`.

use std::net::SocketAddr;

use pollwire_stack::runtime::{Config, Core, Runtime};
use pollwire_stack::{Arrival, SocketError, UdpSocket};

fn main() -> Result<(), String> {
    run().map_err(|error| error.to_string())
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [port, address, group] = &arguments[..] else {
        return Err("usage: PORT CIDR GROUP:PORT".into());
    };
    let config = Config::endpoint(port.parse()?, &[address.parse()?], &[])?;
    let group = group.parse()?;
    let runtime = Runtime::start(config, move |core| receive(core, group))?;
    Ok(runtime.join().into_iter().collect::<Result<_, _>>()?)
}

fn receive(core: &mut Core, group: SocketAddr) -> Result<(), SocketError> {
    let socket = UdpSocket::bind(core, group)?;
    socket.join(core, group.ip())?;
    let print =
        |bytes: &[u8], arrival: &Arrival| println!("{}: {}", arrival.from, bytes.escape_ascii());
    while core.turn() {
        while core.next_event().is_some() {
            while socket.recv_with(core, print).is_ok() {}
        }
    }
    Ok(())
}
