//! The configuration file: what it means, and what is said when it is wrong.

use std::fmt::Write;
use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use pollwire_gateway::{Config, MAX_FILE_BYTES};
use pollwire_stack::plan::{Action, Rule};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PARTITIONS: &str = include_str!("../examples/partitions.toml");

const SAMPLE: &str = r#"buffers = 1024
[[interface]]
name = "fabric"
port = "shm:lab"
addresses = ["198.18.0.1/24", "fd00:ab::1/64"]
[[interface]]
name = "lan"
port = "tap:lan0"
addresses = ["198.18.1.1/24"]
mac = "02:00:00:00:01:0a"
[[route]]
to = "0.0.0.0/0"
via = ["198.18.1.253", "198.18.1.254"]
[[neighbor]]
address = "198.18.1.254"
link = "02:00:00:00:01:fe"
[[rule]]
action = "deny"
from = "lan"
protocol = "tcp"
destination_port = "600-1023"
"#;

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let config = Config::load(file.path()).map_err(|error| error.to_string())?;
    Ok(Config { path: "file".into(), ..config })
}

#[test]
fn every_example_is_valid() {
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")).unwrap();
    let paths = examples.map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|it| it.extension().is_some_and(|it| it == "toml")).collect();
    assert!(paths.len() >= 3);
    for path in paths {
        Config::load(&path).unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn vlans_share_a_port_and_partitions_do_not() {
    let Config { ports, topology, .. } = load(PARTITIONS).unwrap();
    let ids: Vec<_> = topology.interfaces.iter().map(|it| it.id).collect();
    let plain: Vec<_> = ids.iter().map(|id| (id.port.0, id.vlan)).collect();
    assert_eq!(plain, [(0, 0), (1, 0), (2, 10), (2, 20)]);
    assert_eq!(ports.values().map(|it| it.mtu).collect::<Vec<_>>(), [None, None, Some(9000)]);
    let nfs = Rule {
        from: Some(ids[0]),
        to: Some(ids[1]),
        protocol: Some(6),
        destination_ports: Some(2049..=2049),
        ..Rule::any(Action::Allow)
    };
    assert_eq!(topology.rules[0], nfs);

    let narrow = PARTITIONS.replace("mtu = 1500", "mtu = 1400").replace("mtu = 9000", "");
    assert_eq!(load(narrow).unwrap().ports[&ids[3].port].mtu, None);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let shouting = SAMPLE.replace("fd00:ab", "FD00:AB").replace(":fe", ":FE").replace(":0a", ":0A");
    for variant in [
        SAMPLE.replace('\n', "\r\n"),
        format!("\u{feff}{SAMPLE}"),
        format!("version = 1\n{}", SAMPLE.trim_end()),
        SAMPLE.replace("[\"198.18.1.1/24\"]", "' 198.18.1.1/24 '").replace("tcp", "TCP"),
        SAMPLE.replace("02:00:00:00:01:fe", "02-00-00-00-01-fe"),
        shouting,
    ] {
        assert_eq!(load(&variant), Ok(load(SAMPLE).unwrap()), "{variant}");
    }
}

#[test]
fn each_mistake_is_shown_at_its_line_with_its_fix() {
    let fabric = "port = \"shm:lab\"";
    for (right, wrong, line, advice) in [
        ("buffers = 1024", "version = 2\nnovelty = 1", 1, "upgrade pollwire"),
        ("buffers = 1024", "core = [0]", 1, "did you mean \"cores\"?"),
        ("buffers = 1024", "cores = [1023]", 1, "choose from"),
        ("buffers = 1024", "idle = \"spinn\"", 1, "did you mean \"spin\"?"),
        ("buffers = 1024", "metrics = 9464", 1, "127.0.0.1:9464"),
        ("1024", "\"1024\"", 1, "without quotes"),
        ("[[route]]", "[[routes]]", 11, "did you mean \"route\"?"),
        ("[[route]]", "cores = [0]\n[[route]]", 11, "top of the file"),
        ("from = ", "interface = ", 19, "use one of \"action\""),
        ("0.0.0.0/0", "224.0.0.0/4", 12, "remove the route"),
        ("\"tcp\"", "\"icmp\"\nsource = \"fd00::/8\"", 17, "icmpv6 with IPv6"),
        ("[[route]]", "colour = 1\n[[route]]", 11, "use one of \"name\""),
        ("name = \"lan\"", "name = lan", 7, "quotes"),
        ("name = \"lan\"", "name = “lan”", 7, "straight"),
        ("name = \"lan\"", "name =\u{a0}\"lan\"", 7, "no-break"),
        ("1024\n", "1024\r", 1, "LF or CRLF"),
        ("name = \"lan\"", "", 6, "add name = "),
        ("name = \"fabric\"", "name = \"lan\"", 7, "rename one"),
        ("shm:lab", "ib0", 4, "verbs:"),
        ("shm:lab", "shm:lab,mut=9000", 4, "options are"),
        ("shm:lab", "shm:lab,mtu=1020", 4, "raise its MTU"),
        ("shm:lab", "tap:lan0", 8, "another port or VLAN"),
        ("shm:lab", "xdp:lan0", 8, "share it between VLANs"),
        (fabric, "port = \"shm:lab\"\nvlan = 5", 5, "pkey="),
        (fabric, "port = \"shm:lab\"\nmtu = 9000", 5, "4092 or less"),
        (fabric, "port = \"shm:lab\"\nmtu = 1000", 5, "1280 or more"),
        (fabric, "port = \"shm:lab\"\nmac = \"02:00:00:00:00:01\"", 5, "remove"),
        ("mac = \"02", "mac = \"03", 10, "unicast"),
        ("mac = \"02:00:00:00:01:0a\"", "vlan = 4095", 10, "1 to 4094"),
        ("198.18.1.1/24", "198.18.1.1", 9, "\"198.18.1.1/24\""),
        ("198.18.1.1/24", "198.18.010.1/24", 9, "without the leading zeros"),
        ("198.18.1.1/24", "198.18.1.0/24", 9, "inside the subnet"),
        ("198.18.1.1/24", "198.18.1.1/16", 9, "a subnet of its own"),
        ("0.0.0.0/0", "default", 12, "0.0.0.0/0"),
        ("0.0.0.0/0", "198.19.0.7/24", 12, "198.19.0.0/24"),
        ("\"198.18.1.254\"]", "\n\"198.18.2.254\"]", 14, "give an interface that subnet"),
        ("198.18.1.253", "198.18.1.1", 13, "the neighbor's address"),
        ("address = \"198.18.1", "address = \"198.18.0", 16, "give it one of those"),
        ("01:fe", "01", 16, "6 (Ethernet) or 20"),
        ("from = \"lan\"", "from = \"fabirc\"", 19, "did you mean \"fabric\"?"),
        ("from = \"lan\"", "source = \"198.19.0.7/24\"", 19, "198.19.0.0/24"),
        ("from = \"lan\"", "to = \"198.19.0.0/24\"", 19, "use `destination`"),
        ("\"tcp\"", "\"icmp\"", 17, "one of those protocols"),
        ("600-1023", "1023-600", 21, "a range such as"),
    ] {
        let text = SAMPLE.replacen(right, wrong, 1);
        for text in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
            let error = load(text).expect_err(wrong);
            let (place, help) = error.split_once("= help:").expect(&error);
            assert!(place.contains(&format!(":{line}:")) && help.contains(advice), "{error}");
        }
    }
}

#[test]
fn what_is_no_configuration_is_named() {
    let utf16: Vec<u8> = SAMPLE.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(load(utf16).unwrap_err().contains("save the file as UTF-8"));
    assert!(load(b"\n# caf\xe9").unwrap_err().contains(":2 is not UTF-8"));
    assert!(load("a = \u{9b}2J").unwrap_err().contains("a = \u{fffd}2J"));
    assert!(load("").unwrap_err().contains("add an [[interface]]"));
    assert!(load(format!("a = {}", "[".repeat(100_000))).is_err());
    assert!(load(vec![b'#'; MAX_FILE_BYTES as usize + 1]).unwrap_err().contains("16 MiB"));
    assert!(load(vec![b'\n'; MAX_FILE_BYTES as usize]).unwrap_err().contains("remove blank lines"));
    assert!(load("[[a]]\nb.c=1\n".repeat(300_000)).unwrap_err().contains("250,000 routes"));
    assert!(
        Config::load("/no/such.toml".as_ref()).unwrap_err().to_string().contains("cannot read")
    );
}

#[test]
fn a_file_holds_100_000_routes_and_16_000_neighbors() {
    let mut text =
        "[[interface]]\nname = 'a'\nport = 'tap:a'\naddresses = '198.18.0.1/16'\n".to_owned();
    let neighbor = |index: u32| Ipv4Addr::from_bits(0xc612_0002 + index % 16_000);
    for index in 0..16_000 {
        let [.., high, low] = neighbor(index).octets();
        let link = format!("02:00:00:00:{high:02x}:{low:02x}");
        writeln!(text, "[[neighbor]]\naddress = '{}'\nlink = '{link}'", neighbor(index)).unwrap();
    }
    for index in 0..100_000 {
        let to = Ipv4Addr::from_bits(0x0a00_0000 + (index << 8));
        writeln!(text, "[[route]]\nto = '{to}/24'\nvia = '{}'", neighbor(index)).unwrap();
    }
    let topology = load(&text).unwrap().topology;
    assert_eq!((topology.routes.len(), topology.neighbors.len()), (100_000, 16_000));

    let error = load(text + "[[route]]\nto = '10.0.0.0/24'\nvia = '198.18.0.2'").unwrap_err();
    assert!(error.contains(":348006:") && error.lines().count() < 10, "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn a_damaged_file_is_read_or_gets_advice(
        at in 0..SAMPLE.len(),
        cut in 0..12_usize,
        noise in "[\\[\\]\"'=.,{}#/:0-9a\n\r\t é\u{1b}\u{feff}漢-]{0,4}",
    ) {
        let mut text = SAMPLE.to_owned();
        text.replace_range(at..(at + cut).min(SAMPLE.len()), &noise);
        if let Err(error) = load(text) {
            prop_assert!(error.contains("= help: ") && !error.contains('\u{1b}'), "{}", error);
        }
    }
}
