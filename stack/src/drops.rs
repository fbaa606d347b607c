//! Why the stack drops packets.

use core::net::IpAddr;

use enum_map::{Enum, EnumMap};
use smoltcp::time::Instant;

/// The reason for a drop. Its name in snake case is what counters and metrics show,
/// and its comment is what an operator is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, strum::EnumMessage, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Discard {
    /// A length, version or field made no sense.
    Malformed,
    /// The frame was addressed to another station, or the question was about another host.
    NotForUs,
    /// No interface has that port and VLAN.
    NoInterface,
    /// We do not speak that EtherType, IP protocol or ICMP type.
    UnknownProtocol,
    /// The IPv4 header's checksum was wrong.
    BadHeaderChecksum,
    /// The TCP, UDP, ICMP or IGMP checksum was wrong.
    BadChecksum,
    /// The source or destination cannot appear on a link, or cannot leave its own.
    Martian,
    /// Its source belongs beyond another interface than the one that it came in by.
    WrongInterface,
    /// It carried a source route, or an option that must be understood.
    ForbiddenOption,
    /// It was for another host, and this stack is an endpoint.
    NotForwarding,
    /// A rule denies it.
    DeniedByRule,
    /// It would cross between two partitions, and no rule allows that.
    DeniedBetweenPartitions,
    /// Its hop limit ran out.
    HopLimit,
    /// No route leads to its destination.
    NoRoute,
    /// It exceeds the next link's MTU and may not be fragmented.
    TooBig,
    /// The next hop never answered.
    NeighborUnreachable,
    /// Too many packets were already waiting for next hops to answer.
    NeighborBacklog,
    /// Another station claims one of our addresses.
    AddressConflict,
    /// The next link is down.
    LinkDown,
    /// The port's send queue, or its table of destinations, was full.
    QueueFull,
    /// The ring to another core was full.
    CoreBusy,
    /// The pool was empty.
    NoBuffer,
    /// The fragment overlapped another, or made its datagram too long to reassemble.
    BadFragment,
    /// The rest of its datagram did not come in time.
    ReassemblyTimeout,
    /// Too many ICMP errors had just been sent.
    RateLimited,

    // TCP and UDP.
    /// Nothing is bound to that port, or the connection is gone.
    PortClosed,
    /// Its sequence or ACK number does not fit its connection.
    OutOfWindow,
    /// The listener's backlog was full.
    BacklogFull,
    /// The limit on connections had been reached.
    ConnectionLimit,
    /// The limit on socket memory had been reached.
    SocketMemory,
    /// The UDP socket's buffer was full.
    SocketFull,
}

/// Drops by reason.
pub type Discards = EnumMap<Discard, u64>;

/// The latest dropped packet to or from some address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastDiscard {
    /// When, on the stack's clock.
    pub at: Instant,
    /// Why.
    pub reason: Discard,
    /// The packet's source.
    pub source: IpAddr,
    /// The packet's destination.
    pub destination: IpAddr,
}
