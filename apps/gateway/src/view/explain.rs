//! All that bears on the packets to and from one address.

use std::net::IpAddr;

use pollwire_stack::plan::{Action, Hop, Interface as Link, InterfaceId, Rule, Target};
use pollwire_stack::{IpNet, Stack};
use serde::{Deserialize, Serialize};
use strum::EnumMessage;

use super::{Interface, Neighbor, NeighborState, Route, seconds};
use crate::sources::Snapshot;
use crate::{Error, Handle};

/// What the gateway would do with a packet for an address, and what it last failed to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// The address.
    pub address: IpAddr,
    /// The finding, in a sentence.
    pub verdict: String,
    /// The route that matches.
    pub route: Option<Route>,
    /// Each way that a packet may leave by.
    pub exits: Vec<Exit>,
    /// The deny rules that can match its packets, counting all rules from 1.
    pub deny_rules: Vec<usize>,
    /// The latest drop of a packet to or from it.
    pub last_drop: Option<LastDrop>,
}

/// A link, and the station there that takes the packet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// The link, with its MTU and partition.
    pub interface: Interface,
    /// The address itself, or a router.
    pub next_hop: IpAddr,
    /// What is known of that station.
    pub neighbor: Option<Neighbor>,
    /// The way to it through a fabric.
    pub path: Option<String>,
}

/// A dropped packet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastDrop {
    /// The counter that it went into.
    pub reason: String,
    /// What that means.
    pub meaning: String,
    /// Seconds since.
    pub age_s: f64,
    /// Its source.
    pub source: IpAddr,
    /// Its destination.
    pub destination: IpAddr,
    /// The id of the core that dropped it.
    pub core: usize,
}

impl Handle {
    /// Explains `address`. This only looks: it sends nothing.
    pub fn explain(&self, address: IpAddr) -> Result<Explanation, Error> {
        let snapshot = self.snapshot();
        let (plan, on) = (&snapshot.plan, |interface| Hop { interface, address });
        let scoped = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
        let prefix = plan.matching_prefix(address).filter(|_| !scoped && !address.is_multicast());
        let target = prefix.and_then(|_| plan.route(address));
        let hops = match target {
            Some(Target::Connected(id)) => vec![on(id)],
            Some(Target::Via(hops)) => hops.to_vec(),
            Some(Target::Local | Target::Broadcast(_)) => Vec::new(),
            None if prefix.is_some() => Vec::new(),
            None => {
                let links = plan.topology().interfaces.iter();
                links.filter(|link| link.is_on_link(address)).map(|link| on(link.id)).collect()
            }
        };
        let exits = hops.iter().filter_map(|&hop| {
            plan.interface(hop.interface).map(|link| self.exit(&snapshot, link, hop))
        });
        let exits = exits.collect::<Result<Vec<_>, _>>()?;
        let verdict = match target {
            Some(Target::Local) => "it is one of the gateway's own addresses".into(),
            Some(Target::Broadcast(_)) => {
                "it is a broadcast address, and is not forwarded to".into()
            }
            None if address.is_multicast() => "it is a group, and groups are not forwarded".into(),
            None if scoped => "it is link-local, so its packets are not forwarded".into(),
            None if prefix.is_some() => {
                "the kernel's table marks it unreachable; see the routing daemon".into()
            }
            _ => judge(&exits),
        };
        let rules = (1..).zip(&plan.topology().rules);
        Ok(Explanation {
            address,
            verdict,
            route: snapshot.routes(|to| Some(to) == prefix).pop(),
            exits,
            deny_rules: rules
                .filter(|(_, it)| may_deny(it, address, &hops))
                .map(|it| it.0)
                .collect(),
            last_drop: self.last_drop(address)?,
        })
    }

    fn exit(&self, snapshot: &Snapshot, link: &Link, hop: Hop) -> Result<Exit, Error> {
        let entry = self.control().call(0, move |stack| stack.neighbor(hop))?;
        let path = entry.and_then(|entry| {
            self.control().inspect_port(link.id.port, |port| port.describe_path(&entry.link))?
        });
        Ok(Exit {
            interface: self.interface(snapshot, link)?,
            next_hop: hop.address,
            neighbor: entry.map(|entry| snapshot.neighbor(entry)),
            path,
        })
    }

    fn last_drop(&self, address: IpAddr) -> Result<Option<LastDrop>, Error> {
        let look = move |stack: &mut Stack| Some((stack.last_discard(address)?, stack.now()));
        let drops = self.control().call_each(look)?.into_iter().zip(self.control().cores());
        let latest = drops.filter_map(|(it, &core)| Some((it?, core))).max_by_key(|it| it.0.0.at);
        Ok(latest.map(|((drop, now), core)| LastDrop {
            reason: <&str>::from(drop.reason).into(),
            meaning: drop.reason.get_documentation().unwrap_or_default().replace('\n', " "),
            age_s: seconds(now - drop.at),
            source: drop.source,
            destination: drop.destination,
            core,
        }))
    }
}

/// Names the first obstacle on the best of the ways out.
fn judge(exits: &[Exit]) -> String {
    let best = exits.iter().rev().max_by_key(|exit| (exit.interface.up, exit.neighbor.is_some()));
    let Some(Exit { interface, next_hop, neighbor, .. }) = best else {
        return "no route leads to it; add a [[route]], or give an interface its subnet".into();
    };
    let name = &interface.name;
    match neighbor.as_ref().map(|neighbor| neighbor.state) {
        _ if !interface.up => format!("the link of {name:?} is down: {}", interface.detail),
        None => format!(
            "{next_hop} has not been heard on {name:?}; if packets are being sent to it, check \
             that it is up and on the same {}",
            if interface.partition.is_some() { "partition" } else { "VLAN" }
        ),
        Some(NeighborState::Probing) => {
            format!("{next_hop} on {name:?} has been asked again, and has not answered yet")
        }
        Some(_) => format!("packets for it go to {next_hop} on {name:?}"),
    }
}

/// Whether `rule` denies some packet to or from `address`, which lies beyond `hops`.
fn may_deny(rule: &Rule, address: IpAddr, hops: &[Hop]) -> bool {
    let near = |prefix: Option<IpNet>, link: Option<InterfaceId>| {
        prefix.is_none_or(|prefix| prefix.contains(&address))
            && link.is_none_or(|link| hops.iter().any(|hop| hop.interface == link))
    };
    let mut prefixes = rule.source.iter().chain(&rule.destination);
    rule.action == Action::Deny
        && prefixes.all(|prefix| prefix.addr().is_ipv4() == address.is_ipv4())
        && (near(rule.source, rule.from) || near(rule.destination, rule.to))
}
