//! `serve` and `bench` through real libibverbs, in one boot of the Soft-RoCE guest.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use pollwire_rig::{Child, Need, Test, output, program, wait_until, workspace};
use rustix::process::Signal;
use serde_json::Value;

/// The responder's address, our own, and the UDP payload that makes a 4092-byte packet.
type Family = (&'static str, &'static str, usize);
const IPV4: Family = ("198.19.0.2", "198.19.0.1/24", 4064);
const IPV6: Family = ("fd01::2", "fd01::1/64", 4044);

const IN_THE_GUEST: &[Test<'_>] = &[
    // Each stream is echoed, so in each test both layouts carry it.
    ("ipv4_gids_carry_full_packets_and_streams", &[], || carry("gid=1", ["scatter", "flat"])),
    ("ipv6_gids_carry_full_packets_and_streams", &[], || carry("gid=0", ["flat", "scatter"])),
    ("a_stream_resumes_after_a_flap", &[], a_stream_resumes_after_a_flap),
    ("plain_ethernet_carries_ipv4_only", &[], plain_ethernet_carries_ipv4_only),
];

fn main() {
    let needs = [Need::Guest, Need::Program("tcpdump"), Need::Program("tshark")];
    match env::var_os("RXE_GUEST") {
        Some(_) => pollwire_rig::run(IN_THE_GUEST),
        None => pollwire_rig::run(&[("serve_and_bench_meet_on_soft_roce", &needs, run_the_guest)]),
    }
}

fn run_the_guest() {
    let captures = tempfile::tempdir().unwrap();
    let mut guest = Command::new(workspace().join("scripts/rxe-vm"));
    guest.env("RXE_OUT", captures.path()).env("RXE_TIMEOUT", "400");
    let report = output(guest.arg(env::current_exe().unwrap()));
    assert!(report.contains(&format!("{} passed", IN_THE_GUEST.len())), "{report}");
    for gid in ["gid=0", "gid=1"] {
        tshark_reads_ipoib(&captures.path().join(gid));
    }
}

fn pollwire(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pollwire"));
    command.args(arguments.split_whitespace());
    command
}

fn serve(options: &str, addresses: &str) -> Child {
    let arguments = format!("serve --port verbs:rxe1,{options} --cores 1 {addresses}");
    Child::spawn_until(&mut pollwire(&arguments), "ready")
}

const BOTH: &str = "--addr 198.19.0.2/24 --addr fd01::2/64";

fn bench(options: &str, (target, own, _): Family, load: &str) -> Command {
    let place = format!("--port verbs:rxe0,{options} --addr {own} --cores 0");
    pollwire(&format!("bench {target} {place} --json --wait 40s --timeout 20s {load}"))
}

fn record(text: &str) -> Value {
    serde_json::from_str(text.lines().find(|line| line.starts_with('{')).unwrap()).unwrap()
}

fn echo_datagrams(options: &str, family: Family) {
    let load = format!("--proto udp --mode latency --size {} --duration 100ms", family.2);
    let record = record(&output(&mut bench(options, family, &load)));
    assert!(record["received"].as_u64() > Some(0), "{record}");
    assert!(record["lost"] == 0 && record["corrupt"] == 0, "{record}");
}

fn stream(options: &str, family: Family, bytes: u64) -> Command {
    bench(options, family, &format!("--proto tcp --mode stream --verify --bytes {bytes}"))
}

fn check_stream(text: &str, bytes: u64) {
    let record = record(text);
    assert!(record["bytes"] == bytes && record["verified"] == true, "{record}");
}

fn ip(arguments: &str) {
    output(Command::new("ip").args(arguments.split_whitespace()));
}

fn carry(gid: &str, layouts: [&str; 2]) {
    let [near, far] = layouts.map(|layout| format!("{gid},rx={layout}"));
    // tcpdump must own its file, which it cannot in a folder that an ordinary user shares.
    let file = env::temp_dir().join(gid);
    let mut tcpdump = Command::new(program("tcpdump"));
    tcpdump.args("-i v0 -Z root -B 32768 -s 4300 --immediate-mode -w".split(' '));
    let mut tcpdump = Child::spawn_until(tcpdump.arg(&file).arg("udp port 4791"), "listening");
    let mut responder = serve(&far, BOTH);
    for family in [IPV4, IPV6] {
        echo_datagrams(&near, family);
    }
    let family = if gid == "gid=0" { [IPV4, IPV6] } else { [IPV6, IPV4] };
    check_stream(&output(&mut stream(&near, family[0], 200_000)), 200_000);
    tcpdump.stop();
    let shared = Path::new(&env::var_os("OUT").unwrap()).join(gid);
    std::fs::write(shared, std::fs::read(file).unwrap()).unwrap();
    check_stream(&output(&mut stream(&near, family[1], 20_000_000)), 20_000_000);
    assert!(responder.stop().success());
}

fn a_stream_resumes_after_a_flap() {
    let sent = || -> u64 {
        fs::read_to_string("/sys/class/net/v0/statistics/tx_bytes").unwrap().trim().parse().unwrap()
    };
    let mut responder = serve("gid=1", BOTH);
    let before = sent();
    let mut sender = Child::spawn(&mut stream("gid=1", IPV6, 20_000_000));
    wait_until("the stream is under way", || sent() > before + 200_000);
    // Held, so that it cannot finish while `ip` is starting.
    sender.signal(Signal::STOP);
    ip("link set v1 down");
    sender.signal(Signal::CONT);
    assert!(sent() < before + 20_000_000, "the stream ended before the flap");
    responder.wait_for("link");
    ip("link set v1 up");
    assert!(sender.wait().success());
    check_stream(&sender.log(), 20_000_000);
    // A newcomer finds the responder by multicast, which must have come back too.
    echo_datagrams("gid=1", IPV4);
    assert!(responder.stop().success());
}

fn plain_ethernet_carries_ipv4_only() {
    ip("link set v0 mtu 1500");
    ip("link set v1 mtu 1500");
    let mut refused = Child::spawn(&mut pollwire(&format!("serve --port verbs:rxe1 {BOTH}")));
    assert!(!refused.wait().success());
    for part in ["1020 bytes", "IPv6 needs 1280", "Ethernet MTU to 2144"] {
        assert!(refused.log().contains(part), "{}", refused.log());
    }
    let mut responder = serve("", "--addr 198.19.0.2/24");
    echo_datagrams("", (IPV4.0, IPV4.1, 1020 - 28));
    check_stream(&output(&mut stream("", IPV4, 500_000)), 500_000);
    assert!(responder.stop().success());
}

/// Checks that every frame is IPoIB, that no checksum inside is wrong, and that all kinds are there.
fn tshark_reads_ipoib(capture: &Path) {
    let mut tshark = Command::new(program("tshark"));
    tshark.arg("-r").arg(capture).args(["-T", "fields", "-E", "occurrence=l"]);
    for protocol in ["ip", "udp", "tcp"] {
        tshark.args(["-o", &format!("{protocol}.check_checksum:TRUE")]);
    }
    let fields = "frame.protocols ip.checksum.status udp.checksum.status tcp.checksum.status \
                  icmpv6.checksum.status ip.len ipv6.plen";
    let table = output(tshark.args(fields.split_whitespace().flat_map(|field| ["-e", field])));
    let mut seen = Vec::new();
    for line in table.lines() {
        const GOOD: &str = "1";
        let columns: Vec<_> = line.split('\t').collect();
        let [layers, ip, udp, tcp, icmpv6, ipv4_len, ipv6_len] = columns[..] else {
            panic!("{line}")
        };
        let (_, inside) = layers.split_once(":infiniband:ethertype:").expect(line);
        let inside: Vec<_> = inside.split(':').collect();
        let statuses = [("ip", ip), ("udp", udp), ("tcp", tcp), ("icmpv6", icmpv6)];
        for (layer, status) in statuses {
            assert!(!inside.contains(&layer) || status == GOOD, "{layer}: {line}");
        }
        let is_full = match inside[0] {
            "ip" => ipv4_len == "4092",
            _ => ipv6_len == "4052",
        };
        seen.push(inside.iter().take(2).copied().collect::<Vec<_>>().join(":"));
        if is_full {
            seen.push(format!("full {}", seen[seen.len() - 1]));
        }
    }
    for kind in ["arp", "ipv6:icmpv6", "full ip:udp", "full ipv6:udp"] {
        assert!(seen.iter().any(|seen| seen == kind), "no {kind} in {}", capture.display());
    }
    assert!(seen.iter().any(|seen| seen.ends_with(":tcp")));
}
