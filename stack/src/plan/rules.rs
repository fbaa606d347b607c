//! The stateless allow and deny list for forwarded packets.

use core::net::IpAddr;
use core::ops::RangeInclusive;

use ipnet::IpNet;

use super::InterfaceId;

/// What a rule does with the packets that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Forward them, between two partitions too.
    Allow,
    /// Drop them.
    Deny,
}

/// Matches the packets that agree with every field that is set. Replies need a rule of their own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// What happens on a match.
    pub action: Action,
    /// The interface that the packet came in by.
    pub from: Option<InterfaceId>,
    /// The interface that it would leave by.
    pub to: Option<InterfaceId>,
    /// The prefix that its source is in.
    pub source: Option<IpNet>,
    /// The prefix that its destination is in.
    pub destination: Option<IpNet>,
    /// Its IP protocol number.
    pub protocol: Option<u8>,
    /// Its TCP or UDP source port.
    pub source_ports: Option<RangeInclusive<u16>>,
    /// Its TCP or UDP destination port.
    pub destination_ports: Option<RangeInclusive<u16>>,
}

/// A packet about to be forwarded, as rules see it.
pub(crate) struct Crossing {
    pub(crate) from: InterfaceId,
    pub(crate) to: InterfaceId,
    pub(crate) source: IpAddr,
    pub(crate) destination: IpAddr,
    pub(crate) protocol: u8,
    /// Source and destination. A fragment after the first has none.
    pub(crate) ports: Option<(u16, u16)>,
}

impl Rule {
    /// A rule that matches everything.
    pub fn any(action: Action) -> Self {
        Self {
            action,
            from: None,
            to: None,
            source: None,
            destination: None,
            protocol: None,
            source_ports: None,
            destination_ports: None,
        }
    }

    pub(super) fn names_ports(&self) -> bool {
        self.source_ports.is_some() || self.destination_ports.is_some()
    }

    fn matches(&self, packet: &Crossing) -> bool {
        let within = |range: &Option<RangeInclusive<u16>>, port| {
            range.as_ref().is_none_or(|range| range.contains(&port))
        };
        self.protocol.is_none_or(|protocol| protocol == packet.protocol)
            && self.from.is_none_or(|from| from == packet.from)
            && self.to.is_none_or(|to| to == packet.to)
            && self.source.is_none_or(|prefix| prefix.contains(&packet.source))
            && self.destination.is_none_or(|prefix| prefix.contains(&packet.destination))
            && match packet.ports {
                Some((source, destination)) => {
                    within(&self.source_ports, source)
                        && within(&self.destination_ports, destination)
                }
                // Later fragments are useless without the first, so that one alone is judged by port.
                None => !self.names_ports() || self.action == Action::Allow,
            }
    }
}

/// What the first of `rules` that matches `packet` says.
pub(crate) fn first_match(rules: &[Rule], packet: &Crossing) -> Option<Action> {
    rules.iter().find(|rule| rule.matches(packet)).map(|rule| rule.action)
}
