//! The stateless allow and deny list for forwarded packets.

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

    /// Which fields narrow it down. The protocol is left out, since it rules out little.
    pub(super) fn named_fields(&self) -> [bool; 6] {
        [
            self.destination.is_some(),
            self.source.is_some(),
            self.destination_ports.is_some(),
            self.source_ports.is_some(),
            self.to.is_some(),
            self.from.is_some(),
        ]
    }
}
