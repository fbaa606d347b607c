//! `serve` and `bench` on the ports that face the kernel.

use std::net::{TcpStream, UdpSocket};

use pollwire_rig::{Child, Namespace, Need, Test, output, wait_until};
use rustix::process::Signal;

use crate::checks::{PATIENCE, exchange};
use crate::site::POLLWIRE;
use crate::{HOSTS, MEGABYTE};

const PRIVILEGES: &[Need] =
    &[HOSTS[0], HOSTS[1], Need::Program("prlimit"), Need::Program("setpriv")];

pub(crate) const TESTS: &[Test<'_>] = &[
    ("serve::on_tap", HOSTS, || serves("tap:wire")),
    ("serve::on_xdp", HOSTS, || serves("xdp:ours")),
    ("bench::on_tap", HOSTS, || measures("tap:wire")),
    ("bench::on_xdp", HOSTS, || measures("xdp:ours")),
    ("tap::survives_a_hundred_flaps", HOSTS, || survives_flaps("tap:wire")),
    ("xdp::survives_a_hundred_flaps", HOSTS, || survives_flaps("xdp:ours")),
    ("xdp::explains_a_small_memlock_limit", PRIVILEGES, xdp_explains_a_small_memlock_limit),
    ("xdp::lets_go_when_killed", HOSTS, xdp_lets_go_when_killed),
    ("xdp::refuses_a_port_of_a_bridge", HOSTS, xdp_refuses_a_port_of_a_bridge),
];

/// A host at 198.18.0.1, whose `wire` leads to `port`.
fn host(port: &str) -> Namespace {
    let make = match port.starts_with("tap") {
        true => "ip tuntap add wire mode tap",
        // The kernel behind our end must not answer for its own address on the other.
        false => "ip link add ours up arp off type veth peer name wire",
    };
    let host = Namespace::create();
    host.sh(&format!(
        "{make}; ip link set wire up
         ip address add 198.18.0.1/24 dev wire; ip address add fd00::1/64 dev wire nodad"
    ));
    host
}

fn serve(host: &Namespace, port: &str) -> Child {
    let mut command = host.command(POLLWIRE);
    command.args(["serve", "--port", port, "--addr", "198.18.0.2/24", "--addr", "fd00::2/64"]);
    Child::spawn_until(&mut command, "ready")
}

fn serves(port: &str) {
    let host = host(port);
    let mut server = serve(&host, port);
    for (address, any) in [("198.18.0.2", "0.0.0.0:0"), ("fd00::2", "[::]:0")] {
        host.sh(&format!("ping -n -c1 -i0.1 -w30 -s5000 {address}"));
        host.enter(|| {
            let (socket, mut echo) = (UdpSocket::bind(any).unwrap(), [0; 8]);
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket.send_to(b"datagram", (address, 7)).unwrap();
            assert_eq!((socket.recv(&mut echo).unwrap(), &echo), (8, b"datagram"));
            let stream = TcpStream::connect((address, 7)).unwrap();
            let [sent, echoed] = exchange(&stream, 10 * MEGABYTE, 1);
            assert_eq!(sent, echoed);
        });
    }
    assert!(server.stop().success());
}

fn measures(port: &str) {
    let host = host(port);
    let kernel = ["serve", "--port", "kernel", "--addr", "198.18.0.1/24"];
    let _responder = Child::spawn_until(host.command(POLLWIRE).args(kernel), "ready");
    let mut bench = host.command(POLLWIRE);
    bench.args(["bench", "198.18.0.1", "--port", port, "--addr", "198.18.0.2/24"]);
    let report = output(bench.args(["--duration", "200ms", "--wait", "30s", "--json"]));
    let received =
        |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["received"].as_u64();
    assert!(
        report.lines().count() == 3 && report.lines().all(|line| received(line) > Some(0)),
        "{report}"
    );
}

/// Linux forgets its neighbors at each, so both ends have to answer again.
fn survives_flaps(port: &str) {
    let host = host(port);
    let mut server = serve(&host, port);
    host.sh("echo 10 > /proc/sys/net/ipv4/neigh/wire/retrans_time_ms");
    let mut ping = host.command("ping");
    ping.args(["-n", "-c1", "-W0.02", "198.18.0.2"]);
    for _ in 0..100 {
        host.sh("ip link set wire down; ip link set wire up");
        wait_until("it answers", || ping.output().unwrap().status.success());
    }
    assert!(server.stop().success());
}

fn xdp_explains_a_small_memlock_limit() {
    let host = host("xdp:ours");
    let mut command = host.command("prlimit");
    command.args(["--memlock=65536", "setpriv", "--bounding-set=-ipc_lock", POLLWIRE]);
    let mut server =
        Child::spawn(command.args(["serve", "--port", "xdp:ours", "--addr", "198.18.0.2/24"]));
    assert_eq!(server.wait().code(), Some(1));
    for part in ["the port locks 6144 KiB", "`ulimit -l` allows 64", "CAP_IPC_LOCK"] {
        assert!(server.log().contains(part), "no {part:?}");
    }
}

fn xdp_lets_go_when_killed() {
    let host = host("xdp:ours");
    let is_held = || {
        let shown = host.sh("ip -d link show ours");
        [shown.contains("prog/xdp"), shown.contains("promiscuity 1")]
    };
    for _ in 0..2 {
        let mut server = serve(&host, "xdp:ours");
        host.sh("ping -n -c1 -i0.1 -w30 198.18.0.2");
        assert_eq!(is_held(), [true; 2]);
        server.signal(Signal::KILL);
        server.wait();
        assert_eq!(is_held(), [false; 2]);
    }
}

fn xdp_refuses_a_port_of_a_bridge() {
    let host = host("xdp:ours");
    host.sh("ip link add name office type bridge; ip link set ours master office");
    let mut command = host.command(POLLWIRE);
    let mut server =
        Child::spawn(command.args(["serve", "--port", "xdp:ours", "--addr", "198.18.0.2/24"]));
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.log().contains("ours carries office"), "{}", server.log());
}
