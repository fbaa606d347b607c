//! Whether `bench` and sockperf find the same median round trip on the kernel's loopback.
//!
//! Both talk to one `sockperf server`, in turn, from the same core.

use std::net::TcpListener;
use std::process::{Command, ExitCode};

use pollwire_rig::{Child, output, program};
use pollwire_stack::runtime::available_cores;

const ROUNDS: usize = 3;
const TOLERANCE: f64 = 0.15;

fn main() -> ExitCode {
    let [.., client, server] = available_cores()[..] else {
        eprintln!("this benchmark needs two cores");
        return ExitCode::FAILURE;
    };
    let agreed = ["udp", "tcp"].map(|proto| {
        let free = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
        let port = free.expect("loopback has a free port").port();
        let sockperf = |core: usize, words: &str| {
            let mut command = Command::new(program("taskset"));
            command.args(["-c", &core.to_string()]).arg(program("sockperf")).args(words.split(' '));
            command.args(["-i", "127.0.0.1", "-p", &port.to_string(), "--nonblocked"]);
            command.args((proto == "tcp").then_some("--tcp"));
            command
        };
        let _server = Child::spawn_until(&mut sockperf(server, "server"), "to block on socket");
        let round = |_| {
            let report = output(&mut sockperf(client, "ping-pong --full-rtt -m 64 -t 1"));
            let median = report.lines().find_map(|line| line.split_once("percentile 50.000 ="));
            let theirs = 1e3 * median.expect("a median").1.trim().parse::<f64>().expect("a number");
            let flags =
                format!("bench 127.0.0.1:{port} --port kernel --cores {client} --proto {proto}");
            let mut bench = Command::new(env!("CARGO_BIN_EXE_pollwire"));
            let line = output(bench.args(flags.split(' ')).args(["--duration", "500ms", "--json"]));
            let record: serde_json::Value = serde_json::from_str(&line).expect("one record");
            let ours = record["round_trip_ns"]["p50"].as_f64().expect("a median");
            println!("{proto}: sockperf {theirs:.0} ns, bench {ours:.0} ns");
            ours / theirs
        };
        let mut ratios: Vec<f64> = (0..ROUNDS).map(round).collect();
        ratios.sort_by(f64::total_cmp);
        println!("{proto}: bench finds {:.3} times sockperf's median", ratios[ROUNDS / 2]);
        (ratios[ROUNDS / 2] - 1.0).abs() <= TOLERANCE
    });
    ExitCode::from(u8::from(agreed.contains(&false)))
}
