//! `pollwire gateway`, with nothing set but its interfaces, routes, neighbors and rules.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::PathBuf;

use pollwire_rig::{Child, Namespace};

use crate::load::{ENTRY_MAC, EXIT_MAC, Route, Traffic, mac_text, vlan_subnets};
use crate::site::{Site, command};

fn control_socket(site: &Site) -> PathBuf {
    std::env::temp_dir().join(format!("{}.sock", site.name))
}

/// Starts a gateway that forwards `traffic` from the first of `ports` to the second.
pub(crate) fn start(
    site: &Site,
    inside: Option<&Namespace>,
    ports: &[String; 2],
    traffic: &Traffic,
) -> Child {
    let mut text = format!("cores = [{}]\ncontrol = {:?}\n", site.server, control_socket(site));
    let sides = [
        ("entry", r#""198.18.0.1/24", "fd00::1/64""#, ENTRY_MAC),
        ("exit", r#""198.18.64.1/18", "fd00:1::1/64""#, EXIT_MAC),
    ];
    for (side, (port, (name, addresses, mac))) in ports.iter().zip(sides).enumerate() {
        let head = format!("[[interface]]\nport = {port:?}");
        writeln!(text, "{head}\nname = {name:?}\naddresses = [{addresses}]").unwrap();
        if port.starts_with("memif") {
            writeln!(text, "mac = {:?}", mac_text(mac)).unwrap();
        }
        for vlan in 1..=traffic.vlans {
            let addresses = format!("addresses = [\"198.18.{}.1/24\"]", vlan_subnets(vlan)[side]);
            writeln!(text, "{head}\nname = \"{name}.{vlan}\"\nvlan = {vlan}\n{addresses}").unwrap();
        }
    }
    let mut known = HashSet::new();
    for Route { to, via, .. } in &traffic.routes {
        let hops = Vec::from_iter(via.iter().map(|(address, _)| address.to_string()));
        writeln!(text, "[[route]]\nto = {to:?}\nvia = {hops:?}").unwrap();
        for (address, link) in via.iter().filter(|(address, _)| known.insert(*address)) {
            writeln!(text, "[[neighbor]]\naddress = \"{address}\"\nlink = \"{link}\"").unwrap();
        }
    }
    let file = site.file("gateway.toml", &(text + &traffic.rules));
    Child::spawn_until(command(inside, &site.pollwire, "gateway").arg(file), "ready")
}

/// Captures one of the 1,024 flows on both ports, into nowhere.
pub(crate) fn capture(site: &Site) -> Child {
    let mut capture = command(None, &site.pollwire, "ctl --socket");
    capture.arg(control_socket(site)).args(["capture", "-w", "/dev/null"]);
    Child::spawn_until(capture.arg("host 198.19.0.1 and udp port 9"), "capturing")
}
