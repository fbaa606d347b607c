//! The control socket and the metrics endpoint, and clients that misbehave on them.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use pollwire_rig::{Child, output, program};
use rustix::process::Signal;

use crate::lab::{Gateway, Lab, RIGHT, interface, route, unique};

pub(crate) const METRICS: &str = "metrics = '127.0.0.1:0'";

/// A name that would break any format that took it as it is.
pub(crate) const AWKWARD: &str = "a\"} 1\nb\\ é";

pub(crate) fn connect(gateway: &Gateway) -> TcpStream {
    let log = gateway.process.log();
    let (_, rest) = log.split_once("http://").unwrap();
    TcpStream::connect(rest.split('/').next().unwrap()).unwrap()
}

fn http(gateway: &Gateway, request: &str) -> String {
    let (mut stream, mut response) = (connect(gateway), String::new());
    // Shorter than the gateway's patience with a stalled client, which is thus not waited out.
    stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn scrape(gateway: &Gateway) -> String {
    let response = http(gateway, "GET /metrics HTTP/1.1\r\nHost: gateway\r\n\r\n");
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
    response.split_once("\r\n\r\n").unwrap().1.into()
}

pub(crate) fn file() {
    let gateway = &mut Lab::start("", "").gateway;
    let socket = gateway.path("gateway.sock");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    gateway.refuses("gateway gateway.toml", 1, "stop the gateway that has it");
    assert!(gateway.command("gateway gateway.toml --check").output().unwrap().status.success());
    gateway.ctl("status");

    gateway.process.signal(Signal::KILL);
    gateway.process.wait();
    assert!(socket.exists());
    gateway.refuses("ctl status", 1, "no gateway listens there");
    gateway.process = Child::spawn_until(&mut gateway.command("gateway gateway.toml"), "ready");
    gateway.ctl("status");
    assert!(gateway.process.stop().success() && !socket.exists());

    fs::write(&socket, "precious").unwrap();
    gateway.refuses("gateway gateway.toml", 1, "not a socket");
    assert_eq!(fs::read(&socket).unwrap(), b"precious");
}

pub(crate) fn stalled_clients() {
    // Too many to fit a socket's buffer.
    let routes =
        (0..10_000).map(|it| route(&format!("198.19.{}.{}/32", it / 256, it % 256), RIGHT));
    Lab::start(METRICS, &routes.collect::<String>()).under_load(0, |gateway| {
        let control = |request: &str| {
            let mut stream = UnixStream::connect(gateway.path("gateway.sock")).unwrap();
            stream.write_all(request.as_bytes()).unwrap();
            stream
        };
        let mut silent: Vec<_> = (0..100).map(|_| (control("{\"comm"), connect(gateway))).collect();
        let _deaf = [(); 3].map(|()| control("{\"command\":\"routes\"}\n"));
        gateway.ctl("reload");
        assert_eq!(gateway.json("routes").len(), 10_002);
        assert!(scrape(gateway).contains("pollwire_routes 10000\n"));

        // The newest still have their places, so nobody has waited for them to time out.
        let (unix, tcp) = silent.last_mut().unwrap();
        unix.write_all(b"and\":\"status\"}\n").unwrap();
        tcp.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        assert!(io::read_to_string(unix).unwrap().starts_with("{\"Ok\""));
        assert!(io::read_to_string(tcp).unwrap().starts_with("HTTP/1.1 404"));

        assert!(io::read_to_string(control("hello\n")).unwrap().contains("not understood"));
        assert!(http(gateway, "\0\r\n\r\n").starts_with("HTTP/1.1 400"));
        assert!(http(gateway, "POST /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
    });
}

pub(crate) fn promtool() {
    let port = format!("memif:@{}", unique("say \"\\hi"));
    let mut lab = Lab::start(METRICS, &interface(AWKWARD, &port, 2));
    let sent = lab.under_load(100, |_| ());
    let (page, file) = (scrape(&lab.gateway), lab.gateway.path("metrics"));
    fs::write(&file, &page).unwrap();
    output(
        Command::new(program("promtool"))
            .args(["check", "metrics"])
            .stdin(File::open(file).unwrap()),
    );

    let value = |start: &str| page.lines().find(|it| it.starts_with(start))?.rsplit(' ').next();
    assert_eq!(value("pollwire_forwarded_packets_total{"), Some(&*sent.to_string()));
    assert_eq!(value(r#"pollwire_interface_up{interface="a\"} 1\nb\\ é","#), Some("0"));
    assert_eq!(lab.gateway.json("status")[0]["interfaces"][2]["name"], AWKWARD);
    assert_eq!(lab.gateway.ctl("routes").lines().count(), 4);
}
