//! The kernel's own stack, between namespaces joined by veths.

use pollwire_rig::{Child, Namespace, output, program, wait_until};
use rustix::process::Signal;
use serde_json::Value;

use crate::endpoints::Work;
use crate::site::{Site, command, number_after};

/// Runs sockperf or iperf3 across one veth, with its default offloads.
pub(crate) fn measure(site: &Site, mtu: u16, work: Work) -> f64 {
    let hosts = [Namespace::create(), Namespace::create()];
    let [client, server] = &hosts;
    client.sh(&format!("ip link add eth0 type veth peer eth0 netns {}", server.name()));
    for (host, number) in [(server, 1), (client, 2)] {
        host.sh(&format!(
            "ip addr add 198.18.0.{number}/24 dev eth0; ip link set eth0 mtu {mtu} up"
        ));
    }
    let pinned = |host, core: usize, name, arguments: &str| {
        let mut command = command(Some(host), "taskset", &format!("-c {core}"));
        command.arg(program(name)).args(arguments.split_whitespace());
        command
    };
    let seconds = site.whole_seconds();
    let sockperf = |test, options| {
        let common = format!("-i 198.18.0.1 --nonblocked {options}");
        (format!("sr {common}"), format!("{test} {common} -m 64 -t {seconds}"))
    };
    let (name, (serve, run)) = match work {
        Work::UdpRoundTrip => ("sockperf", sockperf("pp --full-rtt", "")),
        Work::TcpRoundTrip => ("sockperf", sockperf("pp --full-rtt", "--tcp")),
        Work::UdpStream => ("sockperf", sockperf("tp", "")),
        Work::TcpStream => {
            ("iperf3", ("-s -B 198.18.0.1".into(), format!("-c 198.18.0.1 -J -t {seconds}")))
        }
    };
    let mut responder = Child::spawn(&mut pinned(server, site.server, name, &serve));
    wait_until("the server listens", || !server.sh("ss -Hltun").is_empty());
    let report = output(&mut pinned(client, site.client, name, &run));
    responder.signal(Signal::INT);
    responder.wait();

    match work {
        Work::UdpRoundTrip | Work::TcpRoundTrip => {
            number_after(&report, "percentile 50.000 =") * 1e3
        }
        Work::UdpStream => {
            let delivered =
                number_after(&responder.log(), "Total") / number_after(&report, "Total of");
            number_after(&report, "Message Rate is") * delivered.min(1.0) / 1e6
        }
        Work::TcpStream => {
            let report: Value = serde_json::from_str(&report).unwrap();
            report["end"]["sum_received"]["bits_per_second"].as_f64().unwrap() / 1e9
        }
    }
}
