//! The harness with programs that we did not write, inside a network namespace.

use std::net::UdpSocket;
use std::time::Duration;

use pollwire_rig::{Child, Namespace, Need, Test, output, program};

use crate::support::{PATIENT, POLLWIRE, assert_clean, assert_exits, records};

const NEEDS: &[Need] = &[Need::Root, Need::Program("ip"), Need::Program("sockperf")];

pub(crate) const TESTS: &[Test<'static>] = &[
    ("peers::sockperf_measures_serve", NEEDS, sockperf_measures_serve),
    ("peers::bench_measures_sockperf", NEEDS, bench_measures_sockperf),
    ("peers::kernel_sockets_serve_a_group", NEEDS, kernel_sockets_serve_a_group),
    ("peers::echo_ignores_what_could_loop", NEEDS, echo_ignores_what_could_loop),
    ("peers::a_moved_echo_ignores_its_like", NEEDS, a_moved_echo_ignores_its_like),
];

/// A host that is 198.18.0.1 on a tap, behind which `serve` is 198.18.0.2.
fn host_beside_serve() -> (Namespace, Child) {
    let host = Namespace::create();
    let serve = "serve --port tap:wire0 --addr 198.18.0.2/24".split(' ');
    let server = Child::spawn_until(host.command(POLLWIRE).args(serve), "ready");
    host.sh("ip address add 198.18.0.1/24 broadcast + dev wire0");
    (host, server)
}

fn sockperf_measures_serve() {
    let (host, _server) = host_beside_serve();
    for proto in ["", " --tcp"] {
        let words = format!("ping-pong -i 198.18.0.2 -m 300 -t 1 --data-integrity{proto}");
        let report = output(host.command(program("sockperf")).args(words.split(' ')));
        let clean = "dropped messages = 0; # duplicated messages = 0; # out-of-order messages = 0";
        assert!(report.contains(clean) && report.contains("percentile 50.000"), "{report}");
    }
}

fn bench_measures_sockperf() {
    let host = Namespace::create();
    host.sh("ip tuntap add wire0 mode tap; ip address add 198.18.0.1/24 dev wire0");
    host.sh("ip link set wire0 up");
    for (proto, flag) in [("udp", None), ("tcp", Some("--tcp"))] {
        let mut server = host.command(program("sockperf"));
        server.args(["server", "-i", "198.18.0.1"]).args(flag);
        let _server = Child::spawn_until(&mut server, "to block on socket");
        for way in ["--port kernel", "--port tap:wire0 --addr 198.18.0.2/24"] {
            let words = format!("bench 198.18.0.1:11111 {way} --proto {proto} --size 14,1000");
            let mut bench = host.command(POLLWIRE);
            bench
                .args(words.split(' '))
                .args(["--duration", "50ms", "--json"])
                .args(PATIENT.split(' '));
            assert_clean(&records(&output(&mut bench)), 2);
        }
    }
}

fn kernel_sockets_serve_a_group() {
    let host = Namespace::create();
    host.sh("ip link add near type veth peer name far; ip address add 198.18.0.1/24 dev near");
    host.sh("ip link set near up; ip link set far up");
    let serve = "serve --port kernel --addr 127.0.0.1/8 --addr 198.18.0.1/24 --join 239.1.2.3";
    let mut server = Child::spawn_until(host.command(POLLWIRE).args(serve.split(' ')), "ready");
    let bench = "bench 239.1.2.3 --port kernel --addr 198.18.0.1/24 --duration 50ms --json";
    let words = bench.split(' ').chain(PATIENT.split(' '));
    assert_clean(&records(&output(host.command(POLLWIRE).args(words))), 1);
    assert_exits(host.command(POLLWIRE).args(serve.split(' ')), 1, &["port 7", "--echo-port"]);
    assert!(server.stop().success());
}

fn echo_ignores_what_could_loop() {
    let (host, _server) = host_beside_serve();
    host.enter(|| {
        let [low, high] = [1023, 1024].map(|port| UdpSocket::bind(("198.18.0.1", port)).unwrap());
        high.set_broadcast(true).unwrap();
        high.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        low.set_nonblocking(true).unwrap();
        let mut buffer = [0; 16];
        // The second round finds the neighbors resolved, so nothing is overtaken.
        for _ in 0..2 {
            low.send_to(b"low port", "198.18.0.2:7").unwrap();
            high.send_to(b"broadcast", "198.18.0.255:7").unwrap();
            high.send_to(b"discarded", "198.18.0.2:9").unwrap();
            high.send_to(b"echoed", "198.18.0.2:7").unwrap();
            let len = high.recv(&mut buffer).unwrap();
            assert_eq!(&buffer[..len], b"echoed");
        }
        assert!(low.recv(&mut buffer).is_err());
    });
}

fn a_moved_echo_ignores_its_like() {
    let host = Namespace::create();
    let serve = "serve --port kernel --addr 127.0.0.1/8 --echo-port 7007".split(' ');
    let _server = Child::spawn_until(host.command(POLLWIRE).args(serve), "ready");
    host.enter(|| {
        let sockets = [7007, 7008].map(|port| UdpSocket::bind(("127.0.0.2", port)).unwrap());
        sockets.iter().for_each(|it| _ = it.send_to(b"ping", "127.0.0.1:7007").unwrap());
        let [echo, client] = sockets;
        client.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        echo.set_nonblocking(true).unwrap();
        assert!(client.recv(&mut [0; 4]).is_ok() && echo.recv(&mut [0; 4]).is_err());
    });
}
