//! Whether IPoIB can run, and on what terms.

use core::net::Ipv6Addr;

use crate::ib::mad::Route;
use crate::ib::port_state::NotReady;
use crate::ib::sa::{Refusal, SaError};

/// What the queue pairs need in order to carry IPoIB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// The GID in our link address.
    pub gid: Ipv6Addr,
    /// Our base LID.
    pub lid: u16,
    /// Where the partition's key is in the port's table.
    pub pkey_index: u16,
    /// The broadcast group's Q_Key, which unicast uses too.
    pub qkey: u32,
    /// The broadcast group's MTU, less IPoIB's header.
    pub ip_mtu: u16,
}

/// Why the link is down. None of these is final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// The port cannot use the partition.
    #[error(transparent)]
    Port(NotReady),
    /// The broadcast group has not answered yet.
    #[error("joining the broadcast group")]
    Joining,
    /// The SA has no broadcast group for the partition.
    #[error(
        "the broadcast group {0} does not exist; mark its partition \"ipoib\" in the subnet \
         manager's partitions.conf"
    )]
    NoGroup(Ipv6Addr),
    /// It has one, and will not let us in.
    #[error(
        "the subnet administrator will not admit this port to the group {0}; check that the \
         port's MTU and rate are at least the group's (pollwire sa groups)"
    )]
    NotAdmitted(Ipv6Addr),
    /// The join failed in another way.
    #[error("{0}; check the subnet manager and its log")]
    Administrator(SaError),
}

impl Obstacle {
    /// Explains a failure to join the broadcast group `mgid`.
    pub fn of_join(mgid: Ipv6Addr, error: SaError) -> Self {
        match error {
            SaError::Refused(Refusal::INSUFFICIENT_COMPONENTS) => Self::NoGroup(mgid),
            SaError::Refused(Refusal::INVALID) => Self::NotAdmitted(mgid),
            _ => Self::Administrator(error),
        }
    }
}

/// What the owner of the queue pairs is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Carry traffic on these terms, and announce our addresses. It may follow another `Up`.
    Up(Link),
    /// Stop, or stay stopped for a new reason.
    Down(Obstacle),
    /// Start receiving a group, by its MGID and LID.
    Attach(Ipv6Addr, u16),
    /// Undo an `Attach`.
    Detach(Ipv6Addr, u16),
    /// The way to a GID from now on, or that there is none for the present.
    Resolved(Ipv6Addr, Option<Route>),
}
