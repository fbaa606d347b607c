//! `[[rule]]`: what may be forwarded.

use std::ops::RangeInclusive;

use pollwire_stack::plan::{Action, Interface, Rule};

use super::{Fault, Value, interfaces};

const KEYS: &[&str] = &[
    "action",
    "from",
    "to",
    "source",
    "destination",
    "protocol",
    "source_port",
    "destination_port",
];

const PROTOCOLS: &[(&str, u8)] = &[("icmp", 1), ("tcp", 6), ("udp", 17), ("icmpv6", 58)];

pub(super) fn rule(entry: Value<'_>, interfaces: &[Interface]) -> Result<Rule, Fault> {
    entry.table(KEYS)?;
    let actions = [("allow", Action::Allow), ("deny", Action::Deny)];
    let link = |value: Value<'_>, prefix_key| {
        interfaces::named(value, interfaces).map_err(|fault| match value.prefix() {
            Ok(_) => value.unexpected(format_args!("an interface's name, or use `{prefix_key}`")),
            Err(_) => fault,
        })
    };
    Ok(Rule {
        action: entry.required("action", "\"allow\" or \"deny\"")?.choice(&actions)?,
        from: entry.optional("from", |it| link(it, "source"))?,
        to: entry.optional("to", |it| link(it, "destination"))?,
        source: entry.optional("source", Value::prefix)?,
        destination: entry.optional("destination", Value::prefix)?,
        protocol: entry.optional("protocol", |it| match it.as_text() {
            Some(_) => it.choice(PROTOCOLS),
            None => it.number(0..=255),
        })?,
        source_ports: entry.optional("source_port", ports)?,
        destination_ports: entry.optional("destination_port", ports)?,
    })
}

/// Reads `2049` or `"600-1023"`.
fn ports(value: Value<'_>) -> Result<RangeInclusive<u16>, Fault> {
    let range = match value.as_text() {
        Some(text) => {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            first.trim().parse().ok().zip(last.trim().parse().ok())
        }
        None => value.number(0..=u16::MAX).ok().map(|port| (port, port)),
    };
    let range = range.map(|(first, last)| first..=last).filter(|range| !range.is_empty());
    range.ok_or_else(|| value.unexpected("a port such as 2049, or a range such as \"600-1023\""))
}
