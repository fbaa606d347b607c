//! `pollwire gateway`, with nothing set but its interfaces, routes and neighbors.

use std::fmt::Write;

use pollwire_rig::{Child, Namespace};

use crate::load::{ENTRY_MAC, EXIT_MAC, Route, mac_text};
use crate::site::{Site, command};

/// Starts a gateway that forwards from the first of `ports` to the second.
pub(crate) fn start(
    site: &Site,
    inside: Option<&Namespace>,
    ports: &[String; 2],
    routes: &[Route],
) -> Child {
    let mut text = format!("cores = [{}]\n", site.server);
    let interfaces = [
        ("entry", r#""198.18.0.1/24", "fd00::1/64""#, ENTRY_MAC),
        ("exit", r#""198.18.64.1/18", "fd00:1::1/64""#, EXIT_MAC),
    ];
    for (port, (name, addresses, mac)) in ports.iter().zip(interfaces) {
        writeln!(
            text,
            "[[interface]]\nname = {name:?}\nport = {port:?}\naddresses = [{addresses}]"
        )
        .unwrap();
        if port.starts_with("memif") {
            writeln!(text, "mac = {:?}", mac_text(mac)).unwrap();
        }
    }
    let mut known = std::collections::HashSet::new();
    for Route { to, via, link } in routes {
        writeln!(text, "[[route]]\nto = \"{to}\"\nvia = \"{via}\"").unwrap();
        if known.insert(via) {
            writeln!(text, "[[neighbor]]\naddress = \"{via}\"\nlink = \"{link}\"").unwrap();
        }
    }
    let file = site.file("gateway.toml", &text);
    Child::spawn_until(command(inside, &site.pollwire, "gateway").arg(file), "ready")
}
