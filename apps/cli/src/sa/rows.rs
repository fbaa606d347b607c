//! The SA's records as rows, each of which prints as a line of a table or as a JSON object.

use std::fmt::Display;
use std::io::{self, Write};
use std::iter;
use std::net::Ipv6Addr;

use pollwire_pmd::ib::sa::{Group, Node, Path, mtu_bytes, rate_mbit_per_s};
use serde_json::{Map, Value};

use crate::table;

/// One field, as JSON has it and as a table shows it.
pub(super) struct Cell {
    key: &'static str,
    value: Value,
    text: String,
}

pub(super) type Row = Vec<Cell>;

fn plain(key: &'static str, value: impl Into<Value>) -> Cell {
    let value = value.into();
    Cell { key, text: value.to_string(), value }
}

fn hex(key: &'static str, number: impl Into<u32>) -> Cell {
    let number = number.into();
    Cell { key, value: number.into(), text: format!("{number:#06x}") }
}

/// A node names itself, so its text must not reach a terminal raw.
fn text(key: &'static str, text: impl Display) -> Cell {
    let text = text.to_string();
    Cell { key, text: text.escape_debug().to_string(), value: text.into() }
}

fn rate(code: u8) -> Cell {
    plain("gbit_per_s", rate_mbit_per_s(code).map(|mbit| f64::from(mbit) / 1000.0))
}

pub(super) fn node(node: &Node, own_gid: Ipv6Addr) -> Row {
    let kind = ["adapter", "switch", "router"].get(usize::from(node.kind.wrapping_sub(1)));
    let gid = Ipv6Addr::from_bits(own_gid.to_bits() >> 64 << 64 | u128::from(node.port_guid));
    vec![
        plain("lid", node.lid),
        text("gid", gid),
        text("type", kind.unwrap_or(&"unknown")),
        plain("port", node.port),
        plain("ports", node.ports),
        text("node_guid", format!("{:#018x}", node.node_guid)),
        text("description", &node.description),
    ]
}

pub(super) fn group(group: &Group) -> Row {
    vec![
        text("mgid", group.mgid),
        hex("mlid", group.mlid),
        hex("pkey", group.pkey),
        hex("qkey", group.qkey),
        plain("mtu", mtu_bytes(group.mtu)),
        rate(group.rate),
        plain("sl", group.sl),
        plain("traffic_class", group.traffic_class),
        plain("flow_label", group.flow_label),
        plain("hop_limit", group.hop_limit),
        plain("lifetime", group.lifetime),
        plain("scope", group.scope),
    ]
}

pub(super) fn membership(member: &Group) -> Row {
    group(member).into_iter().chain(standing(member)).collect()
}

/// The answer to a leave says nothing of the group itself.
pub(super) fn departure(member: &Group) -> Row {
    iter::once(text("mgid", member.mgid)).chain(standing(member)).collect()
}

fn standing(member: &Group) -> [Cell; 2] {
    [text("port_gid", member.port_gid), plain("join_state", member.join_state)]
}

pub(super) fn path(path: &Path) -> Row {
    vec![
        text("dgid", path.dgid),
        text("sgid", path.sgid),
        plain("dlid", path.dlid),
        plain("slid", path.slid),
        hex("pkey", path.pkey),
        plain("mtu", mtu_bytes(path.mtu)),
        rate(path.rate),
        plain("sl", path.sl),
        plain("traffic_class", path.traffic_class),
        plain("flow_label", path.flow_label),
        plain("hop_limit", path.hop_limit),
        plain("lifetime", path.lifetime),
        plain("qos_class", path.qos_class),
        plain("reversible", path.reversible),
    ]
}

pub(super) fn print(rows: &[Row], json: bool) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    if json {
        for row in rows {
            let fields = row.iter().map(|cell| (cell.key.to_owned(), cell.value.clone()));
            writeln!(out, "{}", Value::Object(Map::from_iter(fields)))?;
        }
    } else if let Some(first) = rows.first() {
        let headings = first.iter().map(|cell| cell.key.to_owned()).collect();
        let body = rows.iter().map(|row| row.iter().map(|cell| cell.text.clone()).collect());
        table::write(&mut out, iter::once(headings).chain(body))?;
    }
    out.flush()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_description_cannot_drive_the_terminal() {
        let cell = super::text("description", "evil\x1b[2J\n");
        assert_eq!(cell.text, r"evil\u{1b}[2J\n");
        assert_eq!(cell.value, "evil\x1b[2J\n");
    }
}
