//! Mistakes of meaning, traced back to their lines.

use pollwire_stack::plan::{IPV6_MIN_MTU, Item, Plan, PlanError, Problem, Topology};
use pollwire_stack::{Limits, Misfit};

use super::interfaces::Ports;
use super::{Fault, Value};

/// Finds whatever the stack would refuse, as far as that is known with the ports closed.
pub(super) fn check(file: Value<'_>, topology: &Topology, ports: &Ports) -> Result<(), Fault> {
    let most = Limits::default().neighbors / 2;
    if let Some(excess) = file.list("neighbor").nth(most) {
        return Err(Fault::relay(excess.span(), Misfit::TooManyNeighbors(most)));
    }
    let plan = Plan::new(topology.clone())
        .map_err(|error| Fault::relay(culprit(file, &error).unwrap_or(file).span(), error))?;
    for (interface, entry) in topology.interfaces.iter().zip(file.list("interface")) {
        let mtu = ports[&interface.id.port].spec.most_mtu();
        if interface.has_ipv6() && mtu < IPV6_MIN_MTU {
            let misfit = Misfit::TooNarrowForIpv6 { interface: interface.name.clone(), mtu };
            return Err(Fault::relay(entry.get("port").unwrap_or(entry).span(), misfit));
        }
    }
    for (neighbor, entry) in topology.neighbors.iter().zip(file.list("neighbor")) {
        if let Some(home) = plan.interface_toward(neighbor.address)
            && let Some(kind) = ports[&home.port].spec.link()
            && kind != neighbor.link.kind()
        {
            let (address, len) = (neighbor.address, kind.address_len());
            let link = entry.get("link").unwrap_or(entry);
            return Err(Fault::relay(link.span(), Misfit::WrongLinkAddress { address, len }));
        }
    }
    Ok(())
}

/// The value that `error` is about, or else its entry.
fn culprit<'a>(file: Value<'a>, error: &PlanError) -> Option<Value<'a>> {
    let (table, index, key, position) = match (error.item, &error.problem) {
        (Item::Interface(index), Problem::SameLink(_)) => ("interface", index, "port", 0),
        (Item::Interface(index), Problem::SmallMtu { .. }) => ("interface", index, "mtu", 0),
        (Item::Interface(index), _) => ("interface", index, "name", 0),
        (Item::Address(index, position), _) => ("interface", index, "addresses", position),
        (Item::Route(index), _) => ("route", index, "to", 0),
        (Item::NextHop(index, position), _) => ("route", index, "via", position),
        (Item::Neighbor(index), Problem::GroupLinkAddress) => ("neighbor", index, "link", 0),
        (Item::Neighbor(index), _) => ("neighbor", index, "address", 0),
        (Item::Rule(index), Problem::HostBits(prefix)) => {
            let rule = file.list("rule").nth(index)?;
            let mut prefixes = rule.list("source").chain(rule.list("destination"));
            return prefixes.find(|value| value.prefix().is_ok_and(|it| it == *prefix));
        }
        (Item::Rule(index), _) => return file.list("rule").nth(index),
    };
    file.list(table).nth(index)?.list(key).nth(position)
}
