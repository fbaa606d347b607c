//! `pollwire sa`, beside `saquery`.

use std::collections::HashMap;
use std::process::Command;

use pollwire_rig::{Test, output};
use serde_json::{Value, json};

use crate::fabric::{DEFAULT_PARTITION, Fabric, NEEDS, WITH_AN_ODD_GROUP, gid, guid};

pub(crate) const TESTS: &[Test<'_>] = &[
    ("command::joins_and_paths_agree_with_saquery", NEEDS, joins_and_paths_agree_with_saquery),
    ("command::groups_are_created_and_left", NEEDS, groups_are_created_and_left),
    ("command::create_joins_a_group_that_exists", NEEDS, create_joins_a_group_that_exists),
    ("command::a_cut_table_is_reported", NEEDS, a_cut_table_is_reported),
    ("command::what_is_missing_is_named", NEEDS, what_is_missing_is_named),
    ("command::bad_arguments_are_explained", &[], bad_arguments_are_explained),
];

const POLLWIRE: &str = env!("CARGO_BIN_EXE_pollwire");

fn sa(fabric: &Fabric, host: u16, arguments: &str) -> Command {
    let mut command = fabric.on(host, POLLWIRE);
    command.arg("sa").args(arguments.split(' '));
    command
}

fn record(fabric: &Fabric, host: u16, arguments: &str) -> Value {
    serde_json::from_str(&output(sa(fabric, host, arguments).arg("--json"))).unwrap()
}

#[track_caller]
fn assert_refused(mut command: Command, code: i32, words: &str) -> String {
    let outcome = command.output().unwrap();
    let complaint = String::from_utf8(outcome.stderr).unwrap();
    assert!(complaint.contains(words), "{command:?}: {complaint}");
    assert_eq!(outcome.status.code(), Some(code), "{command:?}");
    String::from_utf8(outcome.stdout).unwrap()
}

/// The `name.....value` lines of the one record that `saquery` printed.
struct Dump(HashMap<String, String>);

impl Dump {
    fn new(text: &str) -> Self {
        assert_eq!(text.matches("dump:").count(), 1, "{text}");
        let fields = text.lines().filter_map(|line| line.trim().split_once(".."));
        Self(
            fields
                .map(|(name, value)| (name.into(), value.trim_start_matches('.').into()))
                .collect(),
        )
    }

    fn number(&self, name: &str) -> u64 {
        match self.0[name].strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).unwrap(),
            None => self.0[name].parse().unwrap(),
        }
    }

    fn mtu(&self) -> u64 {
        128 << (self.number("mtu") & 0x3f)
    }

    fn gbit_per_s(&self) -> f64 {
        [2.5, 10.0, 30.0, 5.0][(self.number("rate") & 0x3f) as usize - 2]
    }
}

fn membership_by_saquery(fabric: &Fabric, host: u16, mgid: &str) -> Value {
    let dump = Dump::new(&fabric.saquery(host, &format!("MCMR --mgid {mgid} --gid {}", gid(host))));
    json!({
        "mgid": dump.0["MGID"], "port_gid": dump.0["PortGid"], "qkey": dump.number("qkey"),
        "mlid": dump.number("mlid"), "mtu": dump.mtu(), "traffic_class": dump.number("TClass"),
        "pkey": dump.number("pkey"), "gbit_per_s": dump.gbit_per_s(), "sl": dump.number("SL"),
        "lifetime": dump.number("pkt_life") & 0x3f, "flow_label": dump.number("FlowLabel"),
        "hop_limit": dump.number("HopLimit"), "scope": dump.number("Scope"),
        "join_state": dump.number("JoinState"),
    })
}

fn path_by_saquery(fabric: &Fabric, from: u16, to: u16, pkey: u16) -> Value {
    let question = format!("PR --sgid {} --dgid {} --pkey {pkey}", gid(from), gid(to));
    let dump = Dump::new(&fabric.saquery(from, &question));
    let hop_flow = dump.number("hop_flow_raw");
    json!({
        "dgid": dump.0["dgid"], "sgid": dump.0["sgid"], "dlid": dump.number("dlid"),
        "slid": dump.number("slid"), "flow_label": hop_flow >> 8, "hop_limit": hop_flow & 0xff,
        "traffic_class": dump.number("tclass"), "pkey": dump.number("pkey"),
        "reversible": dump.number("num_path_revers") & 0x80 != 0, "sl": dump.number("sl"),
        "qos_class": dump.number("qos_class"), "mtu": dump.mtu(), "gbit_per_s": dump.gbit_per_s(),
        "lifetime": dump.number("pkt_life") & 0x3f,
    })
}

fn joins_and_paths_agree_with_saquery() {
    for (mtu, code) in [(2048, 4), (4096, 5)] {
        // The second partition's fields differ from zero and from each other.
        let partitions = format!(
            "Default=0x7fff, ipoib, mtu={code} : ALL=full;
             Storage=0x12, ipoib, mtu={code}, rate=2, sl=3, Q_Key=0x1234, TClass=40, \
             FlowLabel=70000 : ALL=full;"
        );
        let mut fabric = Fabric::unmanaged(16, mtu);
        fabric.launch_manager(&partitions, &["--qos"]);
        fabric.await_subnet();
        for (pkey, qkey, sl) in [(0xffff, 0xb1b, 0), (0x8012, 0x1234, 3)] {
            let mgid = format!("ff12:401b:{pkey:x}::ffff:ffff");
            let joined = record(&fabric, 1, &format!("join {mgid}"));
            assert_eq!(joined, membership_by_saquery(&fabric, 1, &mgid));
            let terms = ["mtu", "pkey", "qkey", "sl"].map(|key| joined[key].as_u64().unwrap());
            assert_eq!(terms, [mtu.into(), pkey.into(), qkey, sl]);
            // One peer shares our switch, and one does not.
            for peer in [2, 15] {
                let path = record(&fabric, 1, &format!("path {} --pkey {pkey:#x}", gid(peer)));
                assert_eq!(path, path_by_saquery(&fabric, 1, peer, pkey));
                let terms = ["mtu", "pkey", "sl"].map(|key| path[key].as_u64().unwrap());
                assert_eq!(terms, [mtu.into(), pkey.into(), sl]);
            }
        }
    }
}

fn groups_are_created_and_left() {
    let fabric = Fabric::start(4096, "Default=0x7fff, ipoib, mtu=5, Q_Key=0x77 : ALL=full;");
    let mgid = "ff12:601b:ffff::1:ff00:1895";
    let mut created = record(&fabric, 1, &format!("join {mgid} --create"));
    assert_eq!(created, membership_by_saquery(&fabric, 1, mgid));
    assert_eq!((&created["mtu"], &created["qkey"]), (&json!(4096), &json!(0x77)));

    let sender = record(&fabric, 2, &format!("join {mgid} --send-only"));
    (created["port_gid"], created["join_state"]) = (json!(gid(2)), json!(4));
    assert_eq!(sender, created);
    assert_eq!(sender, membership_by_saquery(&fabric, 2, mgid));

    let table = output(&mut sa(&fabric, 3, "groups"));
    let lines: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(lines[0][..5], ["mgid", "mlid", "pkey", "qkey", "mtu"]);
    assert_eq!(
        (&lines[2][..5], lines.len()),
        (&[mgid, "0xc001", "0xffff", "0x0077", "4096"][..], 3)
    );

    record(&fabric, 1, &format!("leave {mgid}"));
    assert_eq!(record(&fabric, 3, "groups")["mgid"], "ff12:401b:ffff::ffff:ffff");
    assert_refused(sa(&fabric, 1, &format!("leave {mgid}")), 1, "nothing to leave");

    let broadcast = "ff12:401b:ffff::ffff:ffff";
    record(&fabric, 1, &format!("join {broadcast}"));
    assert_refused(sa(&fabric, 1, &format!("leave {broadcast}")), 2, "--force");
    record(&fabric, 1, &format!("leave {broadcast} --force"));
}

fn create_joins_a_group_that_exists() {
    let fabric = Fabric::start(2048, WITH_AN_ODD_GROUP);
    assert_eq!(record(&fabric, 1, "join ff12:601b:ffff::1 --create")["qkey"], 0x77);
}

/// ibsim passes on only the first MAD of a table.
fn a_cut_table_is_reported() {
    let fabric = Fabric::start(2048, DEFAULT_PARTITION);
    let printed = assert_refused(sa(&fabric, 1, "nodes --json"), 1, "cut short after 1 of");
    let node: Value = serde_json::from_str(&printed).unwrap();
    let dump = Dump::new(&fabric.saquery(1, &format!("NR {}", node["lid"])));
    let expected = json!({
        "lid": dump.number("lid"), "gid": gid(0), "type": "adapter",
        "port": dump.number("port_num"), "ports": dump.number("num_ports"),
        "node_guid": dump.0["node_guid"], "description": dump.0["NodeDescription"],
    });
    assert_eq!((node, dump.number("port_guid")), (expected, guid(0)));
}

fn what_is_missing_is_named() {
    let mut fabric = Fabric::unmanaged(16, 2048);
    assert_refused(sa(&fabric, 1, "groups"), 1, "no subnet manager has set the port up");
    let partitions = format!(
        "{DEFAULT_PARTITION}
         Plain=0x2 : ALL=full;
         Wide=0x3, ipoib, mtu=5 : ALL=full;
         Private=0x4, ipoib : {:#x}=full;",
        guid(2)
    );
    fabric.launch_manager(&partitions, &[]);
    fabric.await_subnet();
    for (host, arguments, words) in [
        (1, "join ff12:401b:8009::ffff:ffff", "the port is not in partition 0x8009"),
        (1, "join ff12:401b:8004::ffff:ffff", "the port is not in partition 0x8004"),
        (1, "path fe80::10:5 --pkey 4", "the port is not in partition 0x8004"),
        (2, "path fe80::10:3 --pkey 4", "no path to fe80::10:3 in partition 0x0004"),
        (1, "path fe80::99:99", "no path to fe80::99:99"),
        (1, "join ff12:401b:8002::ffff:ffff", "group ff12:401b:8002::ffff:ffff does not exist"),
        (1, "join ff12:401b:8002::1 --create", "group ff12:401b:8002::ffff:ffff does not exist"),
        (1, "join ff12:401b:ffff::1", "does not exist; join it with --create"),
        (1, "join ff12:401b:7fff::ffff:ffff --create", "write ffff for the 7fff"),
        (1, "join ff12:401b:ffff::1 --send-only", "does not exist"),
        (1, "join ff12:401b:8003::ffff:ffff", "MTU and rate are at least the group's"),
        (1, "groups --device mlx5_9", "no InfiniBand port on \"mlx5_9\""),
        (1, "groups --device ibsim0/2", "no InfiniBand port 2"),
    ] {
        assert_refused(sa(&fabric, host, arguments), 1, words);
    }
}

fn bad_arguments_are_explained() {
    for (arguments, words) in [
        ("path 198.18.0.1", "write a port's GID"),
        ("path ff12::1", "write a port's GID"),
        ("join fe80::1", "starts with ff"),
        ("path fe80::1 --pkey 0x8000", "write a partition's key"),
        ("path fe80::1 --pkey 65536", "write a partition's key"),
        ("nodes --device mlx5_0/0", "numbered from 1"),
    ] {
        let mut command = Command::new(POLLWIRE);
        command.arg("sa").args(arguments.split(' '));
        assert_refused(command, 2, words);
    }
}
