//! Embedding: C programs against the installed library, and the bare-metal example.

mod installed;

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use pollwire_rig::{Child, Namespace, Need, output, wait_until, workspace};
use rustix::process::Signal;

use installed::compile;

const HERE: &str = env!("CARGO_MANIFEST_DIR");
const COMPILER: &[Need] = &[Need::Program("cc"), Need::Program("pkg-config")];
const HOSTS: &[Need] =
    &[COMPILER[0], COMPILER[1], Need::Root, Need::Program("ip"), Need::Program("valgrind")];

/// Built by `scripts/test embedded`. Its memory map holds it to 128 KiB each of code and RAM.
const FIRMWARE: &str = "target/firmware/thumbv7em-none-eabihf/release/pollwire-firmware";
const BOARD: &[Need] =
    &[Need::Root, Need::Program("ip"), Need::Program("qemu-system-arm"), Need::File(FIRMWARE)];

fn main() {
    pollwire_rig::run(&[
        ("the_header_is_current", &[], the_header_is_current),
        ("the_shared_and_static_libraries_keep_their_promises", COMPILER, contract),
        ("tap_and_xdp_ports_allocate_nothing_after_the_start", HOSTS, kernel_ports),
        ("the_echo_server_starts_on_shm_as_in_the_guide", COMPILER, echo_on_shm),
        ("the_echo_server_answers_linux_through_100_lives_under_valgrind", HOSTS, echo),
        ("the_forwarder_routes_for_linux_through_100_lives_under_valgrind", HOSTS, forwarder),
        ("a_bare_cortex_m4_echoes_for_linux", BOARD, firmware),
    ])
}

fn the_header_is_current() {
    let config = cbindgen::Config::from_file(Path::new(HERE).join("cbindgen.toml")).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(Path::new(HERE).join("src/lib.rs"));
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);
    let path = Path::new(HERE).join("include/pollwire.h");
    if env::var_os("POLLWIRE_WRITE_HEADER").is_some() {
        fs::write(&path, &header).unwrap();
    }
    assert!(
        fs::read(path).unwrap() == header,
        "pollwire.h is stale; its first lines say how to regenerate it"
    );
}

fn contract() {
    for statically in [false, true] {
        let program = compile("tests/c/contract.c", statically);
        let needs = output(Command::new("readelf").arg("--dynamic").arg(&program));
        assert_eq!(needs.contains("[libpollwire.so.0."), !statically, "{needs}");
        let run = Command::new(program).output().unwrap();
        let printed = String::from_utf8_lossy(&run.stderr);
        assert!(
            run.status.success() && run.stdout.is_empty() && printed.is_empty(),
            "{}: {printed}",
            run.status
        );
    }
}

fn kernel_ports() {
    let program = compile("tests/c/kernel_port.c", false);
    for (port, set_up) in [
        ("tap:linux", "ip tuntap add linux mode tap"),
        ("xdp:ours", "ip link add linux type veth peer name ours; ip link set ours up"),
    ] {
        let host = Namespace::create();
        host.sh(&format!("{set_up}; ip link set linux up; ip address add 198.18.0.2/24 dev linux"));
        output(host.command(&program).arg(port));
    }
}

/// Runs an example under valgrind, has it make its stack 100 times, and calls `talk` in the first
/// life and the last.
fn live_100_times(host: &Namespace, source: &str, arguments: &[&str], talk: impl Fn()) -> String {
    let mut valgrind = host.command("valgrind");
    valgrind.args([
        "--error-exitcode=9",
        "--leak-check=full",
        "--errors-for-leak-kinds=all",
        "--track-fds=yes",
    ]);
    let mut example = Child::spawn(valgrind.arg(compile(source, false)).args(arguments));
    for life in 1..=100 {
        wait_until("it is ready", || example.log().matches("ready").count() == life);
        if life == 1 || life == 100 {
            talk();
        }
        if life < 100 {
            example.signal(Signal::HUP);
        }
    }
    assert!(example.stop().success());
    let log = example.log();
    let open = log.matches("Open ").count() - log.matches("<inherited from parent>").count();
    assert!(log.contains("no leaks are possible") && open == 0, "{log}");
    log
}

fn pattern() -> Vec<u8> {
    (0..300_000u32).map(|at| (at % 251) as u8).collect()
}

/// Sends the pattern, and checks that `receiver` reads it.
fn transfer(mut sender: &TcpStream, mut receiver: &TcpStream) {
    receiver.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut received = Vec::new();
    thread::scope(|scope| {
        scope.spawn(move || {
            sender.write_all(&pattern()).and_then(|()| sender.shutdown(Shutdown::Write)).unwrap()
        });
        receiver.read_to_end(&mut received).unwrap();
    });
    assert!(received == pattern());
}

fn echo() {
    let host = Namespace::create();
    live_100_times(&host, "examples/echo.c", &["tap:pw0", "198.18.0.1/24"], || {
        host.sh("ip address add 198.18.0.2/24 dev pw0");
        host.enter(|| {
            let stream = TcpStream::connect("198.18.0.1:7").unwrap();
            transfer(&stream, &stream);
            let (socket, mut answer) = (UdpSocket::bind("0.0.0.0:0").unwrap(), [0; 4000]);
            socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            socket.send_to(&pattern()[..3000], "198.18.0.1:7").unwrap();
            let len = socket.recv(&mut answer).unwrap();
            assert_eq!(answer[..len], pattern()[..3000]);
        });
    });
}

fn echo_on_shm() {
    let port = format!("shm:c-echo-{}", std::process::id());
    let mut echo = Command::new(compile("examples/echo.c", false));
    assert!(Child::spawn_until(echo.args([&port, "198.18.0.1/24"]), "ready").stop().success());
}

fn forwarder() {
    let [router, left, right] = [(); 3].map(|()| Namespace::create());
    let ports = ["tap:pw0", "198.18.0.1/24", "tap:pw1", "198.18.1.1/24"];
    let log = live_100_times(&router, "examples/forwarder.c", &ports, || {
        for (side, host) in [&left, &right].into_iter().enumerate() {
            router.sh(&format!("ip link set pw{side} netns {}", host.name()));
            host.sh(&format!(
                "ip link set pw{side} up; ip address add 198.18.{side}.2/24 dev pw{side}
                 ip route add default via 198.18.{side}.1"
            ));
        }
        let listener = right.enter(|| TcpListener::bind("198.18.1.2:0").unwrap());
        let client = left.enter(|| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        transfer(&client, &listener.accept().unwrap().0);
    });
    assert!(
        log.lines()
            .rfind(|line| line.starts_with("forwarded"))
            .is_some_and(|line| !line.contains(" 0 of"))
    );
}

fn firmware() {
    let host = Namespace::create();
    host.sh("ip tuntap add pw0 mode tap; ip link set pw0 up; ip address add 198.18.0.2/24 dev pw0");
    let mut qemu = host.command("qemu-system-arm");
    qemu.args(["-accel", "tcg", "-machine", "mps2-an386", "-display", "none", "-semihosting"]);
    qemu.args(["-nic", "tap,ifname=pw0,script=no,downscript=no", "-kernel"]);
    let mut board = Child::spawn_until(qemu.arg(workspace().join(FIRMWARE)), "ready");
    let stream = host.enter(|| TcpStream::connect("198.18.0.1:7").unwrap());
    transfer(&stream, &stream);
    assert!(board.wait().success());
    let log = board.log();
    assert!(log.contains("4 of 4 buffers free") && log.contains(", 0 more since"), "{log}");
    print!("{log}");
}
