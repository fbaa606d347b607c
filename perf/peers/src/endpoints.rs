//! `pollwire bench` against `pollwire serve`, as two processes.

use pollwire_rig::{Child, output};
use serde_json::Value;

use crate::site::{Site, command};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Shm,
    ShmWithoutOffload,
    Memif,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    UdpRoundTrip,
    TcpRoundTrip,
    TcpStream,
    UdpStream,
}

/// What is sent in a round trip, or in a stream of datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub(crate) bytes: u16,
    pub(crate) v6: bool,
}

impl Message {
    pub(crate) const USUAL: Self = Self { bytes: 64, v6: false };
}

/// Gives the p50 and p99 of a round trip, or a rate.
pub(crate) fn measure(site: &Site, link: Link, work: Work, message: Message) -> (f64, Option<f64>) {
    let Site { client, server, name, .. } = site;
    let (port, role) = match link {
        Link::Shm => (format!("shm:{name}"), ""),
        Link::ShmWithoutOffload => (format!("shm:{name},csum=off"), ""),
        Link::Memif => (format!("memif:@{name}"), ",role=client"),
    };
    let options = match work {
        Work::UdpRoundTrip => "--proto udp --mode latency",
        Work::TcpRoundTrip => "--proto tcp --mode latency",
        Work::TcpStream => "--proto tcp --mode stream",
        Work::UdpStream => "--proto udp --mode stream",
    };
    let size =
        if work == Work::TcpStream { String::new() } else { format!("--size {}", message.bytes) };
    let (net, prefix) = if message.v6 { ("fd00::", 64) } else { ("198.18.0.", 24) };
    let target = format!("{net}1");
    let serve =
        format!("serve --port {port} --addr {target}/{prefix} --cores {server} --idle spin");
    let mut responder = Child::spawn_until(&mut command(None, &site.pollwire, &serve), "ready");
    let bench = format!(
        "bench {target} --port {port}{role} --addr {net}2/{prefix} --cores {client} {options} {size} --duration {}ms --json",
        site.duration.as_millis()
    );
    let report: Value =
        serde_json::from_str(&output(&mut command(None, &site.pollwire, &bench))).unwrap();
    responder.stop();

    let number = |path| {
        report.pointer(path).and_then(Value::as_f64).unwrap_or_else(|| panic!("{path} in {report}"))
    };
    assert!(work == Work::UdpStream || number("/lost") == 0.0, "messages were lost: {report}");
    match work {
        Work::UdpRoundTrip | Work::TcpRoundTrip => {
            (number("/round_trip_ns/p50"), Some(number("/round_trip_ns/p99")))
        }
        Work::TcpStream => (number("/gbit_per_s"), None),
        Work::UdpStream => (number("/messages_per_s") / 1e6, None),
    }
}
