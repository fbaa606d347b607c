//! The kernel's rate of connections between two namespaces.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use pollwire_rig::Namespace;
use pollwire_stack::runtime::pin;

const SERVER: &str = "198.18.0.2:7";

/// How long it takes to open and close `count` connections. As ours does, the server spins, and
/// closes after the client.
pub(crate) fn churn(cores: [usize; 2], count: usize) -> Duration {
    let (client, server) = (Namespace::create(), Namespace::create());
    client.sh(&format!("ip link add veth type veth peer name veth netns {}", server.name()));
    for (host, side) in [(1, &client), (2, &server)] {
        side.sh(&format!("ip address add 198.18.0.{host}/24 dev veth; ip link set veth up"));
    }
    let listener = server.enter(|| TcpListener::bind(SERVER).unwrap());
    // A SYN that met a full backlog would cost the kernel a second.
    rustix::net::listen(&listener, 4096).unwrap();
    listener.set_nonblocking(true).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            pin(cores[1]).unwrap();
            for mut stream in listener.incoming().flatten().take(1 + count) {
                stream.set_nonblocking(true).unwrap();
                while stream.read(&mut [0]).is_err() {}
            }
        });
        client.enter(|| {
            pin(cores[0]).unwrap();
            TcpStream::connect(SERVER).unwrap();
            let start = Instant::now();
            (0..count).for_each(|_| drop(TcpStream::connect(SERVER).unwrap()));
            start.elapsed()
        })
    })
}
