//! What `ctl` and the log show.

use std::fmt::Write;
use std::net::Ipv4Addr;

use pollwire_pmd::checksum::fill_ipv4_header;
use pollwire_rig::wait_until;
use pollwire_stack::runtime::available_cores;
use serde_json::{Value, json};

use crate::lab::{LEFT, LOAD, Lab, RIGHT, assert_line, interface, route, unique};
use crate::station::{IP, Station, arp, udp};

const DENY_PORT_23: &str = "[[rule]]\naction = 'deny'\nprotocol = 'udp'\ndestination_port = 23\n";

/// A memif server on 198.18.3.0/24, whose link is down until a client comes.
fn lonely() -> String {
    interface("lonely", &format!("memif:@{}", unique("lonely")), 3)
}

pub(crate) fn tables_and_json() {
    let mut lab = Lab::start("", &(route("198.19.0.0/16", RIGHT) + &lonely()));
    let sent = lab.under_load(100, |_| ());
    let gateway = &mut lab.gateway;

    let status = &gateway.json("status")[0];
    assert_eq!((&status["routes"], &status["neighbors"]), (&json!(1), &json!(2)));
    assert_eq!(status["interfaces"][1]["mtu"], 2044);
    assert_line(&gateway.ctl("status"), "right up 2044 0xffff 198.18.1.1/24");
    gateway.ctl("health left right");
    gateway.refuses("ctl health", 1, "\"lonely\" is down");
    gateway.refuses("ctl health lefft", 2, "no interface");

    let counters = &gateway.json("counters")[0];
    assert_eq!(counters["forwarded"], sent);
    assert_eq!(counters["ports"][1]["rx_packets"], sent + 1);
    assert_line(&gateway.ctl("counters"), &format!("{} {sent} 1 0", sent + 1));

    let link = lab.left.link().to_string();
    let neighbors = gateway.json("neighbors");
    assert_eq!((&neighbors[0]["link"], &neighbors[1]["state"]), (&json!(link), &json!("static")));
    assert_line(&gateway.ctl("neighbors"), &format!("{LEFT} left learned {link}"));

    let via = json!([{ "address": RIGHT, "interface": "right" }]);
    let expected = json!({ "to": "198.19.0.0/16", "origin": "static", "via": via });
    assert_eq!(gateway.json("routes")[3], expected);
    assert_line(&gateway.ctl("routes"), "198.18.0.0/24 - left connected");
    assert!(gateway.process.stop().success());
}

pub(crate) fn explain() {
    let mut lab = Lab::start("", &(route("198.19.0.0/16", RIGHT) + &lonely() + DENY_PORT_23));
    let far = Ipv4Addr::new(198, 19, 0, 7);
    lab.send(&udp(LEFT, far, LOAD, &[0; 3000]));
    lab.under_load(1, |_| ());

    let story = &lab.gateway.json("explain 198.19.0.7")[0];
    assert_eq!(story["route"]["to"], "198.19.0.0/16");
    assert_eq!(story["exits"][0]["neighbor"]["link"], lab.right.link().to_string());
    assert_eq!(story["exits"][0]["interface"]["partition"], 0xffff);
    assert_eq!(
        (&story["last_drop"]["reason"], &story["deny_rules"]),
        (&json!("too_big"), &json!([1]))
    );
    let text = lab.gateway.ctl("explain 198.19.0.7");
    assert_line(&text, "mtu 2044");
    assert_line(&text, "last drop too_big exceeds MTU");

    for (address, verdict) in [
        ("198.18.0.2", "go to 198.18.0.2 on \"left\""),
        ("198.18.0.1", "own addresses"),
        ("198.18.0.255", "broadcast"),
        ("198.18.0.9", "has not been heard on \"left\""),
        ("198.18.3.9", "the link of \"lonely\" is down"),
        ("198.18.200.1", "no route"),
        ("ff02::1", "group"),
    ] {
        let text = lab.gateway.ctl(&format!("explain {address}"));
        assert!(text.lines().next().unwrap().contains(verdict), "{text}");
    }
}

pub(crate) fn large_tables() {
    let mut tail =
        interface("wide", &format!("memif:@{}", unique("wide")), 128).replace("/24", "/17");
    let neighbor = |index: u32| Ipv4Addr::from_bits(0xc612_8002 + index % 16_000);
    for index in 0..100_000 {
        tail +=
            &route(&format!("{}/32", Ipv4Addr::from_bits(0x0a00_0000 + index)), neighbor(index));
    }
    for address in (0..16_000).map(neighbor) {
        writeln!(tail, "[[neighbor]]\naddress = '{address}'\nlink = '02:00:00:00:00:01'").unwrap();
    }
    Lab::start("", &tail).under_load(0, |gateway| {
        let listed = gateway.json("neighbors").into_iter().skip(2).map(|it| it["address"].clone());
        assert!(listed.eq((0..16_000).map(|index| json!(neighbor(index)))));
        assert_eq!(gateway.ctl("routes").lines().count(), 1 + 3 + 100_000);
    });
}

pub(crate) fn fault_run() {
    const ROUNDS: u64 = 50;
    let cores: Vec<_> = available_cores().into_iter().take(2).collect();
    let other_partition = interface("other", &format!("shm:{},pkey=0x8002", unique("left")), 2);
    let mut lab =
        Lab::start(&format!("cores = {cores:?}"), &(other_partition + &lonely() + DENY_PORT_23));
    let to = |address: &str| udp(LEFT, address.parse().unwrap(), LOAD + 1, b"fault");
    let good = udp(LEFT, RIGHT, LOAD + 1, b"fault");
    let with = |at: usize, value: u8, resum: bool| {
        let mut frame = good.clone();
        frame[at] = value;
        if resum {
            fill_ipv4_header(&mut frame[IP..IP + 20]);
        }
        frame
    };
    let faults = [
        ("malformed", good[..20].to_vec()),
        ("unknown_protocol", with(0, 0x77, false)),
        ("bad_header_checksum", with(IP + 4, 1, false)),
        ("hop_limit", with(IP + 8, 1, true)),
        ("martian", with(IP + 12, 127, true)),
        ("no_route", to("198.18.200.1")),
        ("port_closed", to("198.18.0.1")),
        ("denied_between_partitions", to("198.18.2.2")),
        ("denied_by_rule", udp(LEFT, RIGHT, 23, b"fault")),
        ("too_big", udp(LEFT, RIGHT, LOAD + 1, &[0; 3000])),
        ("not_for_us", arp(lab.left.link(), LEFT, Ipv4Addr::new(198, 18, 0, 9))),
        ("address_conflict", arp(lab.left.link(), Ipv4Addr::new(198, 18, 0, 1), LEFT)),
    ];
    let count = |value: &Value| value.as_u64().unwrap();
    let balanced = |counters: &Value| {
        let dropped: u64 = counters["dropped"].as_object().unwrap().values().map(count).sum();
        let kept = ["forwarded", "delivered", "held"].map(|fate| count(&counters[fate]));
        assert_eq!(count(&counters["received"]), kept.iter().sum::<u64>() + dropped, "{counters}");
    };
    let mut passed = 0;
    for round in 0..ROUNDS {
        faults.iter().for_each(|(_, frame)| lab.send(frame));
        // A dead host and a dead link, whose packets are held for a while first.
        lab.send(&to(&format!("198.18.1.{}", 100 + round)));
        lab.send(&to(&format!("198.18.3.{}", 100 + round)));
        passed += lab.under_load(100, |gateway| balanced(&gateway.json("counters")[0]));
    }
    wait_until("nothing is held", || lab.gateway.json("counters")[0]["held"] == 0);

    let counters = &lab.gateway.json("counters")[0];
    balanced(counters);
    let dropped = |reason: &str| count(&counters["dropped"][reason]);
    faults
        .iter()
        .for_each(|(reason, _)| assert_eq!(dropped(reason), ROUNDS, "{reason}: {counters}"));
    assert_eq!(dropped("neighbor_unreachable") + dropped("link_down"), 2 * ROUNDS);
    assert_eq!(counters["forwarded"], passed);
    assert_eq!(counters["received"], 1 + passed + ROUNDS * (faults.len() as u64 + 2));
}

pub(crate) fn log() {
    let mut lab = Lab::start("", &lonely());
    let lines = |lab: &Lab, news: &str| {
        lab.gateway
            .process
            .log()
            .lines()
            .filter(|it| it.contains(news) && it.contains("memif"))
            .count()
    };
    wait_until("the link is said to be down", || lines(&lab, "link down") == 1);
    let mut client = Station::open(&format!("memif:@{},role=client", unique("lonely")));
    wait_until("the link is said to be up", || {
        client.receive();
        lines(&lab, "link up") == 1
    });
    drop(client);
    wait_until("the link is said to be down again", || lines(&lab, "link down") == 2);

    let claim = arp(lab.left.link(), Ipv4Addr::new(198, 18, 0, 1), LEFT);
    (0..100).for_each(|_| lab.send(&claim));
    lab.gateway.process.wait_for("another station claims 198.18.0.1");
    lab.gateway.process.wait_for(&lab.left.link().to_string());
    assert_eq!(lab.gateway.process.log().matches("address conflict").count(), 1);
}
