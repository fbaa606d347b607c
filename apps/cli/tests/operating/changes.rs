//! Reloads and added addresses.

use std::fs::{self, File};
use std::io::Write;
use std::net::Ipv4Addr;
use std::process::Command;

use pollwire_rig::{Child, output, wait_until};
use pollwire_stack::runtime::available_cores;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{Gateway, LEFT, Lab, RIGHT, assert_line, interface, route, unique};
use crate::station::{Station, payload, udp};

/// The header of an Ethernet capture.
const EMPTY_CAPTURE: &[u8] = b"\xa1\xb2\xc3\xd4\0\x02\0\x04\0\0\0\0\0\0\0\0\0\0\xff\xff\0\0\0\x01";

fn interfaces(gateway: &Gateway) -> Value {
    gateway.json("status")[0]["interfaces"].take()
}

fn named(gateway: &Gateway, name: &str) -> Value {
    interfaces(gateway).as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

pub(crate) fn hundred_reloads() {
    let cores: Vec<_> = available_cores().into_iter().take(2).collect();
    let mut lab = Lab::start(&format!("cores = {cores:?}"), "");
    let before = interfaces(&lab.gateway);
    let sent = lab.under_load(0, |gateway| {
        for round in 0..100 {
            // A new port each time, and first in the file, where it would renumber the others.
            let extra = interface("extra", &format!("shm:{}", unique(&round.to_string())), 2);
            let prefix = format!("198.19.{round}.0/24");
            let text = gateway.base.replacen("[[", &(extra + "[["), 1) + &route(&prefix, RIGHT);
            gateway.rewrite(&text);
            if round % 2 == 0 {
                gateway.ctl("reload");
            } else {
                gateway.process.signal(Signal::HUP);
                let applied = || gateway.json("status")[0]["reloads"]["applied"] == round + 1;
                wait_until("the signal is heeded", applied);
            }
            assert_eq!(gateway.json("routes")[3]["to"], prefix);
        }
    });
    println!("{sent} packets crossed meanwhile");
    assert!(sent > 1000);

    let mut third = Station::open(&format!("shm:{}", unique("99")));
    let link = named(&lab.gateway, "extra")["link"].as_str().unwrap().parse().unwrap();
    wait_until("the latest port and route carry a packet", || {
        third.receive();
        third
            .send(link, &udp(Ipv4Addr::new(198, 18, 2, 2), Ipv4Addr::new(198, 19, 99, 1), 9, b"x"));
        lab.right.receive().iter().any(|frame| payload(frame, 9).is_some())
    });
    lab.gateway.rewrite(&lab.gateway.base);
    lab.gateway.ctl("reload");
    assert_eq!(interfaces(&lab.gateway), before);
}

pub(crate) fn bad_file() {
    let wire = || interface("wire", &format!("memif:@{}", unique("wire")), 3);
    let replay = |file: &str| interface("replay", &format!("pcap:{file},out=answers.pcap"), 6);
    let mut lab = Lab::start("", "");
    fs::write(lab.gateway.path("empty.pcap"), EMPTY_CAPTURE).unwrap();
    lab.gateway.rewrite(&format!("{}{}{}", lab.gateway.base, wire(), replay("empty.pcap")));
    lab.gateway.ctl("reload");
    let state = |it: &Gateway| (interfaces(it), it.json("routes"), it.json("neighbors").len());
    let before = state(&lab.gateway);
    let spare = interface("spare", &format!("memif:@{}", unique("spare")), 2);
    let missing = interface("missing", "pcap:missing.pcap", 4);
    let _rival = Station::open(&format!("memif:@{}", unique("taken")));
    let taken = interface("taken", &format!("memif:@{}", unique("taken")), 5);
    lab.under_load(0, |gateway| {
        let with = |tail: &str| format!("{}{}{tail}", gateway.base, route("198.19.0.0/16", RIGHT));
        for (text, code, cause) in [
            (with("metric = 5"), 2, "gateway.toml:17:1"),
            (with("[[route]]\nto = '::/0'\nvia = []"), 2, "no next hop"),
            (String::new(), 2, "restart"),
            (format!("idle = 'spin'\n{}", with("")), 2, "`idle` cannot change"),
            (with(&(spare.clone() + &missing)), 1, "missing.pcap"),
            (with(&(wire() + "mtu = 9000\n" + &taken)), 1, "role=client"),
            // This one closes a port to make way, and has to open it again.
            (with(&replay("missing.pcap")), 1, "missing.pcap"),
        ] {
            gateway.rewrite(&text);
            gateway.refuses("ctl reload", code, cause);
            assert_eq!(state(gateway), before);
        }
        gateway.process.signal(Signal::HUP);
        wait_until("it is refused", || gateway.json("status")[0]["reloads"]["refused"] == 8);
        assert!(gateway.ctl("status").contains("The latest reload was refused"));
        gateway.process.wait_for("the reload was refused");
    });
    // The port that did open has been let go.
    Station::open(&format!("memif:@{}", unique("spare")));

    // A port that cannot open again is a fault that a failover daemon must hear of.
    lab.gateway.ctl("health replay");
    fs::remove_file(lab.gateway.path("empty.pcap")).unwrap();
    lab.gateway.refuses("ctl reload", 1, "missing.pcap");
    lab.gateway.refuses("ctl health replay", 1, "\"replay\" is down");
}

/// The file is a pipe, so the reload lasts for as long as the test likes.
pub(crate) fn slow_reload() {
    let gateway = &Lab::start("", "").gateway;
    gateway.ctl("address add 198.18.0.254");
    let file = gateway.path("gateway.toml");
    fs::remove_file(&file).unwrap();
    output(Command::new("mkfifo").arg(&file));
    let mut reload = Child::spawn(&mut gateway.command("ctl reload"));
    let mut pipe = File::create(&file).unwrap();
    for words in ["health", "address add 198.18.0.254", "address del 198.18.1.254"] {
        gateway.ctl(words);
    }
    pipe.write_all(gateway.base.as_bytes()).unwrap();
    drop(pipe);
    assert!(reload.wait().success());
}

pub(crate) fn reopening() {
    let port = format!("memif:@{}", unique("wire"));
    let lab = Lab::start("", &interface("wire", &port, 3));
    let mut client = Station::open(&format!("{port},role=client"));
    let gateway = &lab.gateway;
    let wire = || named(gateway, "wire");
    let mut connect = || {
        wait_until("the link is up", || {
            client.receive();
            wire()["up"] == true
        });
    };
    let reload = |options: &str, keys: &str| {
        let wire = interface("wire", &format!("{port}{options}"), 3);
        gateway.rewrite(&format!("{}{wire}{keys}", gateway.base));
        gateway.ctl("reload");
    };
    // The client is not served during a reload, so a port that reopens stays down.
    for (options, keys, mtu, stays_up) in [
        ("", "mtu = 1400", 1400, true),
        ("", "mtu = 9000", 9000, false),
        (",role=server", "mtu = 9000", 9000, false),
    ] {
        connect();
        reload(options, keys);
        assert_eq!((&wire()["mtu"], &wire()["up"]), (&json!(mtu), &json!(stays_up)));
    }
    connect();
}

pub(crate) fn addresses() {
    let floating = Ipv4Addr::new(198, 18, 0, 254);
    let mut lab = Lab::start("", "");
    let added = |gateway: &Gateway| interfaces(gateway)[0]["added"].clone();
    for words in ["address add 198.18.0.254", "address add 198.18.0.254/24 --interface left"] {
        lab.gateway.ctl(words);
        assert_eq!(added(&lab.gateway), json!(["198.18.0.254/24"]));
    }
    lab.await_arp(1, floating);
    lab.gateway.ctl("reload");
    lab.ask_for(floating);
    assert_line(&lab.gateway.ctl("status"), "left 198.18.0.254/24 (added)");

    let gateway = &lab.gateway;
    gateway.refuses("ctl address add 198.18.7.1/24", 2, "--interface");
    gateway.refuses("ctl address add 198.18.7.1 -i left", 2, "prefix length");
    gateway.refuses("ctl address add 198.18.1.9/24 -i left", 2, "overlaps");
    gateway.refuses("ctl address add 198.18.0.9 -i lfet", 2, "did you mean \"left\"?");
    gateway.refuses("ctl address del 198.18.0.1", 2, "is in the file");
    gateway.rewrite(&format!("{}{}", gateway.base, route("198.19.0.0/16", floating)));
    gateway.refuses("ctl reload", 2, "ctl address del");

    for _ in 0..2 {
        gateway.ctl("address del 198.18.0.254/24");
        assert_eq!(added(gateway), json!([]));
    }
    assert!(gateway.ctl("explain 198.18.0.254").contains("has not been heard"));
    assert!(gateway.ctl(&format!("explain {LEFT}")).contains("learned"));
}
