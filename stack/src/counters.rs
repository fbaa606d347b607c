//! What a core has done since it started.

use pollwire_pmd::Losses;

use crate::Discards;

/// One core's packets. Each that comes in is counted once on its way out:
///
/// `received + handed_in = forwarded + delivered + handed_out + held + discarded`
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Frames from the ports, and packets that this core sent to our own addresses.
    pub received: u64,
    /// Packets that another core handed to this one.
    pub handed_in: u64,
    /// Packets queued on another port.
    pub forwarded: u64,
    /// Packets that the stack or a socket took.
    pub delivered: u64,
    /// Packets handed to the core that has their socket.
    pub handed_out: u64,
    /// Packets now waiting for a next hop to answer, or for the rest of their datagram.
    pub held: u64,
    /// Packets that came in and were dropped.
    pub discarded: Discards,
    /// Packets made here that could not be sent, and frames still queued when their port went.
    pub unsent: Discards,
}

/// One core's traffic on one port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortCounters {
    /// Frames from the driver.
    pub rx_packets: u64,
    /// Their bytes, link header included.
    pub rx_bytes: u64,
    /// Frames that the driver took.
    pub tx_packets: u64,
    /// Their bytes, link header included.
    pub tx_bytes: u64,
    /// What the driver dropped.
    pub losses: Losses,
}
