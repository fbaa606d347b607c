//! TCP and UDP against the Linux kernel, across a Linux router that loses and narrows.

#[path = "../sockets/exchange.rs"]
mod exchange;
mod lab;

use std::io::{Read, Write};
use std::net::{self, IpAddr, Shutdown};
use std::os::linux::net::TcpStreamExt;
use std::thread;
use std::time::Duration;

use pollwire_rig::Need;
use pollwire_stack::runtime::Core;
use pollwire_stack::{Event, StreamStats, TcpListener, TcpStream, UdpSocket};

use exchange::{Exchange, pattern};
use lab::{HOST, Lab, OURS, PATIENCE, listen, next_event, pause, turn};

const NEEDS: &[Need] = &[Need::Root, Need::Program("ip"), Need::Program("nft")];
const PORT: u16 = 7;

fn main() {
    pollwire_rig::run(&[
        ("transfers_survive_1_percent_loss", NEEDS, || lossy(1)),
        ("transfers_survive_5_percent_loss", NEEDS, || lossy(5)),
        ("transfers_cross_a_narrower_hop", NEEDS, narrower_hop),
        ("transfers_wait_for_readers_that_stall", NEEDS, stalled_readers),
        ("few_messages_are_resent_to_a_kernel_that_delays_its_acks", NEEDS, delayed_acks),
        ("the_longest_datagrams_cross_a_narrower_hop", NEEDS, longest_datagrams),
    ])
}

/// Has each side send `bytes` and check what it gets, with the readers starting after `stall`.
/// We are the client and then the server, over each IP version.
fn transfers(lab: &Lab, bytes: usize, stall: Duration) -> Vec<StreamStats> {
    let listener = lab.host.enter(|| listen(PORT));
    let ours = move |core: &mut Core| {
        let listener = TcpListener::bind(core, PORT).unwrap();
        let mut stats = Vec::new();
        for host in HOST {
            let stream = TcpStream::connect(core, (host, PORT).into()).unwrap();
            assert_eq!(next_event(core), Event::Connected(stream));
            stats.push(exchange(core, stream, bytes, stall));
            let stream = loop {
                match listener.accept(core) {
                    Ok(stream) => break stream,
                    Err(_) => turn(core),
                }
            };
            stats.push(exchange(core, stream, bytes, stall));
        }
        stats
    };
    lab.run(ours, || {
        for address in OURS {
            kernel_exchange(listener.accept().unwrap().0, bytes, stall);
            kernel_exchange(net::TcpStream::connect((address, PORT)).unwrap(), bytes, stall);
        }
    })
}

fn exchange(core: &mut Core, stream: TcpStream, bytes: usize, stall: Duration) -> StreamStats {
    let mut exchange = Exchange::start(core, stream, bytes);
    pause(core, stall);
    while !exchange.run(core) {
        turn(core);
    }
    assert_eq!(exchange.received, bytes);
    let stats = stream.stats(core).unwrap();
    stream.close(core).unwrap();
    stats
}

fn kernel_exchange(stream: net::TcpStream, bytes: usize, stall: Duration) {
    stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE))).unwrap();
    let expected: Vec<u8> =
        (0..bytes).step_by(1000).flat_map(|at| pattern(at, 1000)).copied().collect();
    let mut received = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            (&stream).write_all(&expected).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
        });
        // Twice as long, so that each side in turn is the only one stalled.
        thread::sleep(2 * stall);
        (&stream).read_to_end(&mut received).unwrap();
    });
    assert!(received == expected, "the kernel read {} bytes, not all right", received.len());
}

fn lossy(percent: u8) {
    let lab = Lab::new();
    lab.router.sh(&format!(
        "nft 'add table inet lab; add chain inet lab loss {{ type filter hook forward priority 0; }}'
         for side in tap0 veth0; do
             nft add rule inet lab loss iifname $side numgen random mod 100 lt {percent} counter drop
         done"
    ));
    let stats = transfers(&lab, 1_000_000, Duration::ZERO);
    assert!(stats.iter().any(|stats| stats.resent_segments > 0));
    assert!(!lab.router.sh("nft list ruleset").contains("packets 0 "), "both ways lost packets");
}

fn narrower_hop() {
    let lab = Lab::new();
    lab.narrow(1300);
    let sizes: Vec<_> =
        transfers(&lab, 1_000_000, Duration::ZERO).iter().map(|it| it.segment_size).collect();
    assert_eq!(sizes, [1248, 1248, 1228, 1228]);
}

fn stalled_readers() {
    let lab = Lab::new();
    lab.host.sh("echo 4096 65536 65536 > /proc/sys/net/ipv4/tcp_rmem");
    transfers(&lab, 2_000_000, Duration::from_millis(200));
}

fn delayed_acks() {
    const MESSAGES: usize = 1000;
    let lab = Lab::new();
    let listener = lab.host.enter(|| listen(PORT));
    let ours = |core: &mut Core| {
        let stream = TcpStream::connect(core, (HOST[0], PORT).into()).unwrap();
        assert_eq!(next_event(core), Event::Connected(stream));
        for index in 0..MESSAGES {
            assert_eq!(stream.write(core, pattern(64 * index, 64)), Ok(64));
            pause(core, Duration::from_millis(5));
        }
        let stats = stream.stats(core).unwrap();
        stream.close(core).unwrap();
        stats
    };
    let stats = lab.run(ours, || {
        let (mut stream, _) = listener.accept().unwrap();
        for index in 0..MESSAGES {
            let mut message = [0; 64];
            stream.set_quickack(false).unwrap();
            stream.read_exact(&mut message).unwrap();
            assert_eq!(message, pattern(64 * index, 64));
        }
    });
    let acks = lab.host.sh("nstat -asz TcpOutSegs | awk '/OutSegs/ { print $2 }'");
    println!("{} resent, and {} ACKs", stats.resent_segments, acks.trim());
    // It holds the ACK of every other message until the next, far past our first timeout.
    assert!(
        acks.trim().parse::<usize>().unwrap() < MESSAGES * 3 / 4,
        "the kernel did delay its ACKs"
    );
    assert!((stats.resent_segments as usize) < MESSAGES / 20);
}

fn longest_datagrams() {
    let lab = Lab::new();
    lab.narrow(1300);
    let ours = |core: &mut Core| {
        let (socket, mut buffer) = (UdpSocket::bind(core, PORT).unwrap(), vec![0; 65_507]);
        loop {
            next_event(core);
            while let Ok((len, arrival)) = socket.recv(core, &mut buffer) {
                if len == 0 {
                    return;
                }
                socket.reply(core, &buffer[..len], &arrival).unwrap();
            }
        }
    };
    lab.run(ours, || {
        let socket = net::UdpSocket::bind("[::]:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let mut buffer = vec![0; 1 << 16];
        // Each side loses its first datagram in learning the path's MTU.
        let mut echoes = |address: IpAddr| {
            socket.send_to(pattern(0, 65_507), (address, PORT)).unwrap();
            let is_echo = |(len, from): (usize, net::SocketAddr)| {
                len == 65_507 && from.ip().to_canonical() == address
            };
            socket.recv_from(&mut buffer).is_ok_and(is_echo)
                && buffer.starts_with(pattern(0, 65_507))
        };
        for address in OURS {
            assert!((0..50).any(|_| echoes(address)), "no echo from {address}");
        }
        socket.send_to(&[], (OURS[0], PORT)).unwrap();
    });
}
