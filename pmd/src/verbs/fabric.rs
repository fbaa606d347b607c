//! What differs between RoCE and InfiniBand: when the link is up, and how a GID is reached.

use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use pollwire_rdma_core_sys::verbs::{ibv_ah_attr, ibv_event_type};

/// The terms on which queue pairs carry IPoIB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Link {
    /// The GID in our link address.
    pub(super) gid: Ipv6Addr,
    pub(super) pkey_index: u16,
    pub(super) qkey: u32,
    pub(super) ip_mtu: u16,
}

/// What the port is to do. At each `Up` and `Down` it releases every GID that it wanted.
pub(super) enum Change {
    /// Restart the queue pairs on these terms, and announce. It may follow another `Up`.
    Up(Link),
    /// Stop, for this reason.
    Down(String),
    /// Start receiving a group, by its GID on the wire and its LID.
    Attach(Ipv6Addr, u16),
    /// Undo one `Attach`.
    Detach(Ipv6Addr, u16),
    /// Send to a wanted GID this way from now on, or not at all until the next such change.
    Resolved(Ipv6Addr, Option<ibv_ah_attr>),
}

/// A port's place on its link. It belongs to the broadcast group unasked.
pub(super) trait Fabric: Send {
    /// Takes an event of the port.
    fn event(&mut self, event: ibv_event_type);

    /// Asks for the way to a peer or group that is not yet wanted.
    fn want(&mut self, gid: Ipv6Addr);

    /// A queue has asked again for a wanted GID: its path is old or missing, leads to a queue pair
    /// not seen before, or was contradicted by a frame `heard_at` another LID.
    fn doubt(&mut self, gid: Ipv6Addr, heard_at: Option<u16>);

    /// Undoes [`want`](Self::want).
    fn release(&mut self, gid: Ipv6Addr);

    /// Starts or stops listening to a group.
    fn set_membership(&mut self, group: Ipv6Addr, member: bool);

    /// Does what is due, and says how soon to be called again at the latest.
    fn service(&mut self) -> Duration;

    /// The next thing for the port to do.
    fn next_change(&mut self) -> Option<Change>;

    /// Becomes readable when [`service`](Self::service) has work. It never changes.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// A few words on the link, while it is up.
    fn describe(&self) -> String;
}
