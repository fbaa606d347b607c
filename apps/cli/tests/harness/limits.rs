//! The limits that `docs/limits.md` states, each tried with memory and processor time capped.

use std::fs;
use std::process::Command;

use pollwire_rig::{Child, Need, Test, output, program};

use crate::support::{PATIENT, POLLWIRE, assert_clean, assert_exits, bench, fabric, records};

const NEEDS: &[Need] = &[Need::Program("prlimit")];

pub(crate) const TESTS: &[Test<'static>] = &[
    ("limits::of_the_configuration_file", NEEDS, of_the_configuration_file),
    ("limits::of_what_a_configuration_lists", NEEDS, of_what_a_configuration_lists),
    ("limits::of_result_files", NEEDS, of_result_files),
    ("limits::of_arguments", NEEDS, of_arguments),
    ("limits::of_a_replayed_capture", NEEDS, of_a_replayed_capture),
    ("limits::of_peers_on_a_fabric", NEEDS, of_peers_on_a_fabric),
    ("limits::the_defaults_start_in_little_address_space", NEEDS, the_defaults_start),
];

/// Processor time shows that a refusal is quick, however busy the machine is.
const CAPS: &str = "--data=600000000 --cpu=10";

const MIB: usize = 1 << 20;

fn under(caps: &str, words: &str) -> Command {
    let mut command = Command::new(program("prlimit"));
    command.args(caps.split(' ')).arg(POLLWIRE).args(words.split(' '));
    command
}

/// Runs a command beside a file named `file`.
#[track_caller]
fn assert_with_file(words: &str, contents: impl AsRef<[u8]>, code: i32, phrase: &str) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), contents).unwrap();
    assert_exits(under(CAPS, words).current_dir(&folder), code, &[phrase]);
}

/// `unit` between `head` and `tail`, as often as fits in `len` bytes.
fn filled(len: usize, [head, unit, tail]: [&str; 3]) -> String {
    [head, &unit.repeat((len - head.len() - tail.len()) / unit.len()), tail].concat()
}

fn each(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

const CHECK: &str = "gateway file --check";
const LAN: &str = "[[interface]]\nname = 'lan'\nport = 'tap:lan'\naddresses = 'fd00::1/64'\n";

fn of_the_configuration_file() {
    assert_exits(&mut under(CAPS, "gateway /dev/zero --check"), 2, &["longer than 16 MiB"]);
    let route = |it| {
        format!("[[route]]\nto = 'fd01:{:x}:{:x}::/48'\nvia = 'fd00::2'\n", it >> 16, it & 0xffff)
    };
    assert_with_file(CHECK, LAN.to_owned() + &each(250_000, route), 0, "");
    // What costs a parser most for its length, at sizes on either side of any inner limit.
    for len in [MIB, 4 * MIB, 16 * MIB] {
        for shape in [
            ["x = [", "1,", "]"],
            ["x = [", "[1],", "]"],
            ["x = [", "{a=1},", "]"],
            ["x = [", "{a.b.c.d.e.f=1},", "]"],
            ["", "[[x]]\na=1\n", ""],
            ["x = ", "[", ""],
            ["x", ".x", "=1"],
            ["x = '", "\u{1}", "'"],
        ] {
            assert_with_file(CHECK, filled(len, shape), 2, "error: ");
        }
    }
}

fn of_what_a_configuration_lists() {
    let interface = |it, port: String, vlan: String| {
        format!(
            "[[interface]]\nname = '{it}'\nport = '{port}'\naddresses = 'fd01:{it}::1/64'\n{vlan}\n"
        )
    };
    let list = |count| each(count, |it| format!("'fd00::{:x}',", 2 + it));
    let files: [(usize, &dyn Fn(usize) -> String); 7] = [
        (64, &|count| each(count, |it| interface(it, format!("tap:t{it}"), String::new()))),
        (4096, &|count| {
            each(count, |it| {
                interface(it, format!("tap:t{}", it % 2), format!("vlan = {}", 1 + it / 2))
            })
        }),
        (256, &|count| {
            LAN.replace("'fd00::1/64'", &format!("[{}]", list(count).replace("',", "/64',")))
        }),
        (64, &|count| format!("{LAN}[[route]]\nto = '::/0'\nvia = [{}]", list(count))),
        (1024, &|count| LAN.to_owned() + &"[[rule]]\naction = 'deny'\n".repeat(count)),
        (16_384, &|count| {
            let neighbor = |it| {
                format!("[[neighbor]]\naddress = 'fd00::1:{it:x}'\nlink = '02:00:00:00:00:01'\n")
            };
            LAN.to_owned() + &each(count, neighbor)
        }),
        (8, &|count| {
            let servers = each(count, |it| format!("'198.18.0.{}',", 2 + it));
            LAN.replace("fd00::1/64", "198.18.0.1/24") + &format!("dhcp_relay = [{servers}]")
        }),
    ];
    for (most, file) in files {
        assert_with_file(CHECK, file(most), 0, "");
        assert_with_file(CHECK, file(most + 1), 2, &format!("more than {most} "));
    }
    assert_with_file(CHECK, format!("cores = {:?}\n{LAN}", [0; 33]), 2, "1 to 32");
    assert_with_file(CHECK, format!("buffers = 1_048_577\n{LAN}"), 2, "512 to 1048576");
    // Within the limit, but not within the memory.
    let greedy = format!("buffers = 1_048_576\n{}", LAN.replace("tap:lan", &fabric()));
    assert_with_file("gateway file", greedy, 1, "fewer cores or buffers");
}

fn of_result_files() {
    const COMPARE: &str = "compare file file";
    assert_exits(&mut under(CAPS, "compare /dev/zero /dev/zero"), 2, &["longer than 32 MiB"]);
    let real = format!("{}\n", bench("--proto udp --duration 20ms")[0]);
    assert_with_file(COMPARE, filled(32 * MIB, ["", &real, ""]), 0, "shm udp latency");
    for (shape, phrase) in [
        (["[", "1,", "1]"], "result 1 is not"),
        (["[[", "{\"a\":1},", "1]]"], "longer than 1 MiB"),
        (["", "[", ""], "not JSON"),
    ] {
        assert_with_file(COMPARE, filled(32 * MIB, shape), 2, phrase);
    }
}

fn of_arguments() {
    let repeated = |item| vec![item; 10_000].join(",");
    let (sweep, cores) = (repeated("1..60k"), repeated("0-65000"));
    for (words, phrase) in [
        (&*format!("bench --size {sweep} --rate {sweep}"), "more than 10000 measurements"),
        (&format!("bench --cores {cores}"), "at most 32 cores"),
        ("serve --port shm:a --addr 198.18.0.1/24 --cores 0-32", "1 to 32"),
        ("bench --connections 1048577", "1..=1048576"),
        ("bench --repeat 65536", "65535"),
        ("bench --duration 4y", "up to 3 years"),
        ("bench --proto tcp --size 17Mi", "16777216 or less"),
        ("bench --proto udp --size 65508", "65507 or less"),
        (&format!("bench --port shm:{}", "n".repeat(65)), "up to 64 letters"),
        ("bench --port shm:a,mtu=9001", "9000"),
        ("bench --port memif:@a,role=client,slots=32768", "16384"),
    ] {
        assert_exits(&mut under(CAPS, words), 2, &[phrase]);
    }
    // Within the limit, but not within the memory. `bench` holds both ends, so it gets more.
    // Buffers are reserved in large steps, and the cap may fall anywhere in one.
    for proto in ["udp", "tcp"] {
        let words = format!("bench --proto {proto} --connections 1048576 {PATIENT}");
        for cap in (950..1000).step_by(5).map(|megabytes| format!("--data={megabytes}000000")) {
            assert_exits(&mut under(&cap, &words), 1, &["--connections"]);
        }
    }
    let groups = each(21, |it| format!(" --join 239.0.0.{}", 1 + it));
    let serve = format!("serve --port {} --addr 198.18.0.1/24{groups}", fabric());
    assert_exits(&mut under(CAPS, &serve), 1, &["20 multicast groups"]);
}

/// A record that claims 4 GiB ends the replay, and nothing else.
fn of_a_replayed_capture() {
    let folder = tempfile::tempdir().unwrap();
    let words = [0xa1b2_c3d4, 0x0002_0004, 0, 0, u32::MAX, 1, 0, 0, u32::MAX, u32::MAX];
    let mut file = words.map(u32::to_be_bytes).concat();
    file.resize(20 * MIB, 0);
    fs::write(folder.path().join("file"), file).unwrap();
    let mut serve = under(CAPS, "serve --port pcap:file --addr 198.18.0.1/24");
    let mut server = Child::spawn_until(serve.current_dir(&folder), "ready");
    server.wait_for("could read no further");
    assert!(server.stop().success());
}

/// Each peer takes a descriptor.
fn of_peers_on_a_fabric() {
    let fabric = fabric();
    let spec: pollwire_pmd::PortSpec = fabric.parse().unwrap();
    let _peers =
        spec.open(&pollwire_pmd::OpenOptions { queues: 20, ..Default::default() }).unwrap();
    let serve = format!("serve --port {fabric} --addr 198.18.0.1/24");
    assert_exits(&mut under(&format!("{CAPS} --nofile=20"), &serve), 1, &["`ulimit -n`"]);
}

fn the_defaults_start() {
    const CAP: &str = "--as=2000000000";
    assert_clean(
        &records(&output(&mut under(CAP, &format!("bench --duration 20ms {PATIENT} --json")))),
        3,
    );
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), LAN.replace("tap:lan", &fabric())).unwrap();
    let mut gateway = Child::spawn_until(under(CAP, "gateway file").current_dir(&folder), "ready");
    assert!(gateway.stop().success());
}
