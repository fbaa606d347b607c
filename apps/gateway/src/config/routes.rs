//! `[[route]]` and `[[neighbor]]`: the ways to other hosts.

use pollwire_stack::plan::{Interface, NextHop, Route, StaticNeighbor};

use super::{Fault, Value, interfaces};

pub(super) fn route(entry: Value<'_>, interfaces: &[Interface]) -> Result<Route, Fault> {
    entry.table(&["to", "via", "interface"])?;
    let to = entry.required("to", "\"0.0.0.0/0\"")?;
    if to.as_text() == Some("default") {
        return Err(to.unexpected("\"0.0.0.0/0\" for IPv4, or \"::/0\" for IPv6"));
    }
    if to.prefix()?.addr().is_multicast() {
        return Err(to.fault("multicast is never forwarded", "remove the route"));
    }
    let to = to.prefix()?;
    let interface = entry.optional("interface", |it| interfaces::named(it, interfaces))?;
    let hop = |value: Value<'_>| Ok(NextHop { address: value.address()?, interface });
    let via = entry.required("via", "\"198.18.1.254\"")?;
    if via.items().next().is_none() {
        return Err(via.fault(format!("the route to {to} has no next hop"), "give one"));
    }
    Ok(Route { to, via: via.items().map(hop).collect::<Result<_, _>>()? })
}

pub(super) fn neighbor(entry: Value<'_>) -> Result<StaticNeighbor, Fault> {
    entry.table(&["address", "link"])?;
    Ok(StaticNeighbor {
        address: entry.required("address", "\"198.18.1.254\"")?.address()?,
        link: entry.required("link", "\"02:00:00:00:01:fe\"")?.parse(
            "6 (Ethernet) or 20 (IPoIB) hex bytes between colons, such as \"02:00:00:00:01:fe\"",
        )?,
    })
}
