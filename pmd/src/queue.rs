//! The half of a port that a poll core owns.

use enum_map::{Enum, EnumMap};
use smoltcp::time::Instant;

use crate::{Burst, Destination, LinkAddress};

/// The most packets that one call receives.
pub const MAX_BURST: usize = 32;

/// A queue's view of its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// Whether frames can pass. The other fields are provisional until they first can.
    pub up: bool,
    /// Changes whenever peers should hear our addresses again: each time the link comes up, and
    /// when the way to us changes though `address` does not, as with a new LID.
    pub epoch: u32,
    /// Where peers reach this queue. Its kind never changes.
    pub address: LinkAddress,
    /// The link's broadcast address. On IPoIB it holds the scope and the P_Key.
    pub broadcast: LinkAddress,
    /// The largest IP packet that the link carries.
    pub mtu: u16,
}

/// Why a driver dropped a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Loss {
    /// It arrived when there was no buffer or ring slot for it.
    RxNoRoom,
    /// Its length or descriptor made no sense.
    RxMalformed,
    /// Its P_Key or Q_Key was not ours.
    RxWrongKey,
    /// It was our own multicast, looped back.
    RxOwnEcho,
    /// The device reported an error in receiving it.
    RxError,
    /// The link was down.
    TxLinkDown,
    /// It was longer than the link carries, or too short to be a frame.
    TxBadLength,
    /// Its destination could not be resolved, or is gone.
    TxUnreachable,
    /// Its receiver had no room.
    TxPeerFull,
    /// The device reported an error in sending it.
    TxError,
}

/// Dropped frames by reason, since the queue was made.
pub type Losses = EnumMap<Loss, u64>;

/// Moves bursts of frames for one core. No call blocks, locks or logs.
pub trait Queue {
    /// Appends up to `limit` received frames to `burst`, where `limit <= MAX_BURST`.
    ///
    /// This also takes back the buffers of finished sends, so an idle queue holds none.
    fn receive(&mut self, burst: &mut Burst, limit: usize);

    /// Takes frames from the front of `burst`, and sends them or counts their loss.
    ///
    /// Those left are ones to offer again: the queue's own ring is full. If the link cannot carry
    /// the news that a checksum is unfilled, the driver fills it in.
    fn transmit(&mut self, burst: &mut Burst);

    /// The state of the link, as of the last [`maintain`](Self::maintain).
    fn status(&self) -> Status;

    /// What the driver has dropped.
    fn losses(&self) -> Losses;

    /// Takes news from the port's control half. Called every millisecond or so while the core is
    /// awake, and each time it wakes.
    fn maintain(&mut self, _now: Instant) {}

    /// Names an IPoIB peer or group, or gives `None` if the table is full. Frames can be sent to
    /// it at once: a few wait in the driver while it is resolved in the background.
    fn open_destination(&mut self, _address: &LinkAddress) -> Option<Destination> {
        Some(Destination::default())
    }

    /// Undoes one [`open_destination`](Self::open_destination). The name keeps working for a
    /// second at least, so a single frame is sent by opening, queueing and closing.
    fn close_destination(&mut self, _destination: Destination) {}

    /// Tells the driver that a frame received with `peer`, on any queue of the port, came from
    /// `address`. The driver can then notice that its path there is stale.
    fn heard_from(&mut self, _address: &LinkAddress, _peer: Destination) {}

    /// Starts receiving a multicast group. Only a port's first queue is asked, and once per group.
    /// That queue receives broadcasts unasked.
    fn join(&mut self, _group: &LinkAddress) {}

    /// Stops receiving a group.
    fn leave(&mut self, _group: &LinkAddress) {}

    /// Prepares to sleep, or returns `false` because there is work after all. From `true` on,
    /// any frame or news makes the descriptor readable: no wake-up is lost.
    fn arm(&mut self) -> bool {
        false
    }

    /// Ends a sleep, or an attempt at one, and clears the descriptor.
    fn disarm(&mut self) {}

    /// What to sleep on once armed. It stays the same for the queue's life.
    #[cfg(feature = "std")]
    fn descriptor(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        None
    }
}
