//! `bench` against its own responder, and against `serve`.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use pollwire_rig::{Child, Need, Test, output, program, wait_until};
use pollwire_stack::runtime::available_cores;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{
    PATIENT, POLLWIRE, assert_clean, assert_exits, bench, fabric, pollwire, records, serve,
};

pub(crate) const TESTS: &[Test<'static>] = &[
    ("bench::needs_no_flags_and_no_privilege", &[], needs_no_flags_and_no_privilege),
    ("bench::completes_on_one_core", &[Need::Program("taskset")], completes_on_one_core),
    ("bench::runs_on_each_layer", &[], runs_on_each_layer),
    ("bench::reaches_serve_over_both_families", &[], reaches_serve_over_both_families),
    ("bench::spreads_over_cores", &[Need::Cores(2)], spreads_over_cores),
    ("bench::counts_a_stream_at_its_receiver", &[], counts_a_stream_at_its_receiver),
    ("bench::shows_a_freeze_of_either_end", &[], shows_a_freeze_of_either_end),
    ("bench::says_when_a_rate_is_not_met", &[], says_when_a_rate_is_not_met),
    ("bench::prints_what_it_has_when_interrupted", &[], prints_what_it_has_when_interrupted),
    ("bench::fails_without_a_responder", &[], fails_without_a_responder),
    ("bench::names_the_fix_for_bad_input", &[], names_the_fix_for_bad_input),
    ("bench::names_too_little_memory", &[Need::Program("prlimit")], names_too_little_memory),
];

fn needs_no_flags_and_no_privilege() {
    const NOBODY: u32 = 65534;
    // The build folder may be closed to other users.
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("pollwire");
    fs::copy(POLLWIRE, &copy).unwrap();
    let mut command = Command::new(copy);
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let text = output(command.args(["bench", "--duration", "200ms"]).args(PATIENT.split(' ')));
    let captions = ["Round trip, there and back", "Stream, one way"];
    for phrase in ["shm:", "pages", "for the responder", "p99.9", "\nudp ", "\ntcp ", "bit/s"]
        .iter()
        .chain(&captions)
    {
        assert!(text.contains(phrase), "no {phrase:?} in\n{text}");
    }
    let on_kernel = output(command.args(["--port", "kernel", "--json"]));
    assert_clean(&records(&on_kernel), 3);
}

fn completes_on_one_core() {
    let mut command = Command::new(program("taskset"));
    command.args([
        "-c",
        &available_cores()[0].to_string(),
        POLLWIRE,
        "bench",
        "--duration",
        "100ms",
    ]);
    assert_exits(&mut command, 0, &["share one core", "\nudp ", "\ntcp ", "bit/s"]);
}

fn runs_on_each_layer() {
    let quick = "--duration 50ms --warm-up 0";
    let layers = bench(&format!("{quick} --proto raw,udp,tcp --size 1,4000 --connections 3"));
    assert_clean(&layers, 6);
    assert!(layers.iter().all(|record| record["round_trip_ns"]["max"].is_u64()));
    assert_clean(&bench(&format!("{quick} --mode latency --size 65507")), 2);
    assert_clean(&bench(&format!("{quick} --proto tcp --size 3M --port kernel --addr ::1/128")), 1);
    assert_clean(&bench(&format!("{quick} --proto udp --addr fd00::1/64")), 1);
    let memif = fabric().replace("shm:", "memif:@");
    assert_clean(&bench(&format!("{quick} --proto udp,tcp,raw --port {memif}")), 3);
}

fn reaches_serve_over_both_families() {
    let (mut server, way) = serve("--join 239.1.2.3 --join ff05::7");
    for (host, group) in [("198.18.0.2", "239.1.2.3"), ("fd00::2", "ff05::7")] {
        assert_clean(&bench(&format!("{host} {way} --duration 50ms")), 3);
        assert_clean(
            &bench(&format!("{group} {way} --duration 50ms --rate 1k --arrivals burst:5")),
            1,
        );
        let moved = bench(&format!("{host} {way} --bytes 20MB --verify --connections 3"));
        assert_eq!((&moved[0]["bytes"], &moved[0]["verified"]), (&20_000_000.into(), &true.into()));
    }
    assert_clean(&bench(&format!("198.18.0.2:11111 {way} --duration 50ms")), 3);
    assert_exits(&mut pollwire(&format!("bench 239.9.9.9 {way} --wait 200ms")), 1, &["no answer"]);
    assert!(server.stop().success());

    let (mut server, way) = serve("--proto raw");
    assert_clean(&bench(&format!("198.18.0.2 {way} --proto raw --duration 50ms")), 1);
    assert!(server.stop().success());
}

fn spreads_over_cores() {
    let cores = format!("--cores {},{}", available_cores()[0], available_cores()[1]);
    let (_server, way) = serve(&cores);
    let load = "--connections 9 --rate 2k --duration 100ms";
    let found = bench(&format!("198.18.0.2 {way} {cores} {load}"));
    assert_clean(&found, 3);
    assert_eq!(found[0]["sent"].as_u64().unwrap() + found[0]["unsent"].as_u64().unwrap(), 200);
}

/// Waits until `process` has had `work` of processor time, or until `deadline`.
fn await_work(process: &Child, work: Duration, deadline: Instant) {
    let enough = process.busy_time() + work;
    wait_until("it has worked", || process.busy_time() >= enough || Instant::now() > deadline);
}

/// Measures while one end is stopped for a tenth of the time, and gives the record. A run that
/// ends before a busy machine has got that far is repeated at twice the length.
fn with_a_freeze(load: &str, of_sender: bool) -> Value {
    let (server, way) = serve("");
    let attempt = |seconds| {
        let length = Duration::from_secs(seconds);
        let end = Instant::now() + length;
        let words = format!("bench 198.18.0.2 {way} {load} --duration {seconds} {PATIENT} --json");
        let mut bench = Child::spawn(&mut pollwire(&words));
        // The server sleeps until the load comes.
        await_work(&server, Duration::from_millis(100), end);
        let frozen = if of_sender { &bench } else { &server };
        frozen.signal(Signal::STOP);
        thread::sleep(length / 10);
        if !of_sender {
            await_work(&bench, Duration::from_millis(50), end);
        }
        frozen.signal(Signal::CONT);
        let in_time = Instant::now() < end;
        assert!(bench.wait().success());
        in_time.then(|| records(&bench.log()).remove(0))
    };
    [2, 4, 8, 16].into_iter().find_map(attempt).expect("no freeze fell inside its run")
}

fn counts_a_stream_at_its_receiver() {
    assert_clean(&bench("--proto udp --mode stream --rate 50 --duration 500ms"), 1);
    let found = with_a_freeze("--proto udp --mode stream --rate 100k", false);
    let [sent, received, lost] =
        ["sent", "received", "lost"].map(|key| found[key].as_u64().unwrap());
    assert!(lost > 5000 && received > 0 && received + lost == sent, "{found}");
    assert_eq!(found["rate_met"], false);
}

fn shows_a_freeze_of_either_end() {
    for of_sender in [false, true] {
        let found = with_a_freeze("--proto tcp --rate 50k --warm-up 0", of_sender);
        assert!(found["round_trip_ns"]["p99"].as_u64().unwrap() > 100_000_000, "{found}");
        assert_clean(&[found], 1);
    }
}

fn says_when_a_rate_is_not_met() {
    let slow = &bench("--proto udp --rate 1 --duration 260ms --warm-up 0")[0];
    assert!(slow["rate_met"] == true && slow["round_trip_ns"]["p99"].is_null(), "{slow}");
    let words = "bench --proto udp --rate 1G --duration 260ms --warm-up 0 --wait 30s --json";
    let fast = &records(&output(&mut pollwire(words)))[0];
    assert_eq!(fast["rate_met"], false);
    assert!(fast["notes"][0].as_str().unwrap().contains("the rate was not met"));
}

fn prints_what_it_has_when_interrupted() {
    let words = format!("bench --duration 1h --warm-up 0 {PATIENT}");
    let mut bench = Child::spawn_until(&mut pollwire(&words), "clock");
    let under_way = bench.busy_time() + Duration::from_secs(1);
    wait_until("it is measuring", || bench.busy_time() > under_way);
    bench.signal(Signal::INT);
    assert!(bench.wait().success());
    assert!(bench.log().contains("\nudp ") && bench.log().contains("interrupted after"));
    assert!(!bench.log().contains("\ntcp "));
}

fn fails_without_a_responder() {
    for kind in ["--proto udp", "--proto tcp", "--proto raw", "--proto udp --mode stream"] {
        let alone = format!("bench 198.18.0.2 --port {} --addr 198.18.0.1/24 {kind}", fabric());
        assert_exits(pollwire(&alone).args(["--wait", "100ms"]), 1, &["no answer from 198.18.0.2"]);
    }
    let (_server, way) = serve("");
    assert_exits(&mut pollwire(&format!("bench 198.18.0.2:8 {way} --proto tcp")), 1, &["refused"]);
}

fn names_the_fix_for_bad_input() {
    let cases: &[(&str, i32, &[&str])] = &[
        ("bench --port nic:0", 2, &["unknown port kind", "shm:"]),
        ("bench --port shm:a,speed=9", 2, &["no option \"speed\"", "mtu"]),
        ("bench --port verbs:absent9", 1, &["verbs:absent9", ";"]),
        ("bench --cores 0,99999", 2, &["not available", "choose from"]),
        ("bench --cores 3-1", 2, &["0,2,4-7"]),
        ("bench --size 70000", 2, &["65507 or less"]),
        ("bench --proto raw --size 5000", 2, &["4084 bytes at most"]),
        ("bench --rate 50,000", 2, &["50k"]),
        ("bench --rate 0", 2, &["from 1 up"]),
        ("bench --duration 0", 2, &["above 0"]),
        ("bench --proto udp --verify", 2, &["--proto tcp"]),
        ("bench --port kernel --proto raw", 2, &["no --proto raw"]),
        ("bench --port tap:none0", 2, &["--responder-port"]),
        ("bench --html /dev/null/report.html", 2, &["cannot write"]),
        ("bench 198.18.0.2", 2, &["--port kernel"]),
        ("bench 198.18.0.2 --port shm:a", 2, &["--addr"]),
        ("bench 198.18.9.2 --port shm:a --addr 198.18.0.1/24", 2, &["--via"]),
        ("serve --port shm:a --addr 198.18.0.2", 2, &["prefix length"]),
        ("serve --port shm:a --addr 198.18.0.2/24 --cores 4096", 2, &["not available"]),
        ("serve --port kernel --addr 0.0.0.0/0", 2, &["wildcard"]),
    ];
    for (words, code, phrases) in cases {
        assert_exits(&mut pollwire(words), *code, phrases);
    }
}

fn names_too_little_memory() {
    let mut command = Command::new(program("prlimit"));
    command.args(["--data=16000000", POLLWIRE, "bench"]);
    assert_exits(&mut command, 1, &["error: ", "MiB", ";"]);
}
