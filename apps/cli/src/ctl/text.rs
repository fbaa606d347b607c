//! A gateway's views, for people.

use std::fmt::Display;
use std::io::{self, Write};
use std::iter;

use pollwire_gateway::view::{
    Counters, Exit, Explanation, Interface, Neighbor, Reasons, Route, SkippedRoute, Status, Via,
};

use crate::table;

/// A line of a table.
macro_rules! cells {
    ($($cell:expr),+ $(,)?) => { vec![$(plain(&$cell)),+] };
}

/// A name may hold anything, and must neither break a line nor drive the terminal.
fn plain(text: &impl Display) -> String {
    let mut plain = String::new();
    for it in text.to_string().chars() {
        if it.is_control() { plain.extend(it.escape_debug()) } else { plain.push(it) }
    }
    plain
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Writes a table whose `headings` are separated by spaces.
fn headed(
    out: &mut impl Write,
    headings: &str,
    body: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    table::write(out, iter::once(headings.split(' ').map(Into::into).collect()).chain(body))
}

fn state(interface: &Interface) -> &str {
    if interface.up { "up" } else { "down" }
}

fn partition(interface: &Interface) -> Option<String> {
    interface.partition.map(|pkey| format!("{pkey:#06x}"))
}

pub(super) fn status(out: &mut impl Write, status: &Status) -> io::Result<()> {
    let Status { version, pid, routes, neighbors, rules, reloads, .. } = status;
    let up = status.uptime_s as u64;
    let up = format!("{}d {:02}:{:02}:{:02}", up / 86_400, up / 3600 % 24, up / 60 % 60, up % 60);
    let facts = [
        cells!["gateway", format!("pollwire {version}, process {pid}, up {up}")],
        cells!["file", status.file],
        cells!["cores", list(&status.cores)],
        cells!["tables", format!("routes: {routes}, neighbors: {neighbors}, rules: {rules}")],
        cells!["reloads", format!("{} applied, {} refused", reloads.applied, reloads.refused)],
    ];
    table::write(out, facts)?;
    if let Some(error) = &reloads.last_error {
        writeln!(out, "\nThe latest reload was refused: {error}")?;
    }
    writeln!(out)?;
    let interfaces = status.interfaces.iter().map(|it| {
        let note = |ours| if it.added.contains(ours) { " (added)" } else { "" };
        let addresses = list(it.addresses.iter().map(|ours| format!("{ours}{}", note(ours))));
        cells![it.name, state(it), it.mtu, or_dash(it.vlan), or_dash(partition(it)), addresses]
    });
    headed(out, "interface state mtu vlan partition addresses", interfaces)?;
    writeln!(out)?;
    let ports = status.interfaces.iter().map(|it| cells![it.name, it.port, it.link, it.detail]);
    headed(out, "interface port link detail", ports)
}

pub(super) fn counters(out: &mut impl Write, counters: &Counters) -> io::Result<()> {
    let cores = counters.cores.iter().map(|it| (it.core.to_string(), &it.fates, Some(it)));
    let total = (counters.cores.len() > 1).then(|| ("all".into(), &counters.total, None));
    let cores = cores.chain(total).map(|(name, it, core)| {
        let dropped: u64 = it.dropped.values().sum();
        let free = or_dash(core.map(|core| format!("{} of {}", core.free_buffers, core.buffers)));
        cells![name, it.received, it.forwarded, it.delivered, it.held, dropped, free]
    });
    headed(out, "core received forwarded delivered held dropped free_buffers", cores)?;
    writeln!(out)?;
    let ports = counters.ports.iter().map(|it| {
        let lost: u64 = it.lost.values().sum();
        cells![it.port, it.core, it.rx_packets, it.rx_bytes, it.tx_packets, it.tx_bytes, lost]
    });
    headed(out, "port core rx_packets rx_bytes tx_packets tx_bytes lost", ports)?;

    let mut lines = Vec::new();
    let mut add = |kind: &str, place: String, reasons: &Reasons| {
        let counted = reasons.iter().filter(|&(_, &count)| count > 0);
        lines.extend(counted.map(|(reason, count)| cells![kind, reason, count, place]));
    };
    for core in &counters.cores {
        add("dropped", format!("core {}", core.core), &core.fates.dropped);
        add("unsent", format!("core {}", core.core), &core.fates.unsent);
    }
    for port in &counters.ports {
        add("lost", format!("core {}, {}", port.core, port.port), &port.lost);
    }
    add("dhcp", "relay".into(), &counters.dhcp);
    if lines.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    headed(out, "fate reason packets where", lines)
}

pub(super) fn neighbors(out: &mut impl Write, neighbors: &[Neighbor]) -> io::Result<()> {
    let lines = neighbors.iter().map(|it| {
        let age = or_dash(it.age_s.map(|age| format!("{age:.0} s")));
        cells![it.address, it.interface, it.state, age, it.link]
    });
    headed(out, "address interface state age link", lines)
}

pub(super) fn routes(out: &mut impl Write, routes: &[Route]) -> io::Result<()> {
    let lines = routes.iter().flat_map(|route| {
        let line = |via: &Via| cells![route.to, or_dash(via.address), via.interface, route.origin];
        let dead_end =
            route.via.is_empty().then(|| cells![route.to, "unreachable", "-", route.origin]);
        route.via.iter().map(line).chain(dead_end)
    });
    headed(out, "to via interface origin", lines)
}

pub(super) fn skipped(out: &mut impl Write, routes: &[SkippedRoute]) -> io::Result<()> {
    headed(out, "to reason", routes.iter().map(|route| cells![route.to, route.reason]))
}

pub(super) fn explanation(out: &mut impl Write, explanation: &Explanation) -> io::Result<()> {
    let Explanation { address, verdict, route, exits, deny_rules, last_drop } = explanation;
    writeln!(out, "{address}: {}\n", plain(verdict))?;
    let route = route.as_ref().map(|route| format!("{} ({})", route.to, route.origin));
    let mut lines = Vec::from_iter(route.map(|route| cells!["route", route]));
    lines.extend(exits.iter().flat_map(exit));
    if !deny_rules.is_empty() {
        lines.push(cells!["deny rules", format!("{} can match its packets", list(deny_rules))]);
    }
    let last_drop = last_drop.as_ref().map_or("none remembered".into(), |it| {
        let (reason, age, from, to) = (&it.reason, it.age_s, it.source, it.destination);
        format!("{reason}, {age:.1} s ago, from {from} to {to}. {}", it.meaning)
    });
    lines.push(cells!["last drop", last_drop]);
    table::write(out, lines)
}

fn exit(Exit { interface, next_hop, neighbor, path }: &Exit) -> Vec<Vec<String>> {
    let Interface { name, port, detail, mtu, vlan, .. } = interface;
    let neighbor = neighbor.as_ref().map_or("not known".into(), |it| {
        let age = it.age_s.map(|age| format!(", heard {age:.0} s ago")).unwrap_or_default();
        format!("at {} ({}{age})", it.link, it.state)
    });
    let lines = [
        Some(cells!["interface", format!("{name} on {port}, {}: {detail}", state(interface))]),
        partition(interface).map(|pkey| cells!["  partition", pkey]),
        vlan.map(|vlan| cells!["  vlan", vlan]),
        Some(cells!["  mtu", mtu]),
        Some(cells!["  neighbor", format!("{next_hop} {neighbor}")]),
        path.as_ref().map(|path| cells!["  path", path]),
    ];
    lines.into_iter().flatten().collect()
}
