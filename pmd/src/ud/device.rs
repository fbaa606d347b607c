//! What the driver asks of a queue pair.

use core::net::Ipv6Addr;
use core::ptr::NonNull;

use crate::{Flags, IpoibAddress, Losses, Packet, Status};

/// Every UD receive starts with this many bytes that are not payload, with or without a GRH.
pub const GRH_LEN: usize = 40;

/// How much of each frame lands in the dense slab.
pub const HEADER_SLOT: usize = 128;

/// The IPoIB header, which every frame starts with.
pub(crate) const FRAME_HEADER: usize = crate::LinkKind::Ipoib.header_len();

/// Where one datagram is to land. In the flat layout, the three parts adjoin.
#[derive(Clone, Copy, Debug)]
pub struct Receive {
    /// Comes back in the completion.
    pub id: u32,
    /// Room for [`GRH_LEN`] bytes.
    pub grh: NonNull<u8>,
    /// Room for the frame's first [`HEADER_SLOT`] bytes.
    pub head: NonNull<u8>,
    /// Room for the rest of a frame of [`Receive::ROOM`] bytes.
    pub tail: NonNull<u8>,
}

impl Receive {
    /// The longest frame that fits.
    pub const ROOM: usize = 9216;
}

/// A datagram has landed.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// The [`Receive`] that it used up.
    pub id: u32,
    /// Its length, counting the [`GRH_LEN`] bytes in front.
    pub len: usize,
    /// Whether those bytes mean anything.
    pub has_grh: bool,
    /// The status of its checksums.
    pub flags: Flags,
    /// The sender's queue pair.
    pub source_qpn: u32,
    /// The sender's LID, on links that have them.
    pub source_lid: u16,
}

/// What a device has heard from its control half.
#[derive(Debug)]
pub enum News<Path> {
    /// The link has changed. Paths from another epoch are not used again.
    Link(Status),
    /// The queue pair was reset while the link was down, and holds no receive or send any more.
    Emptied,
    /// The way to an address, or that there is none. It replaces any earlier one, asked for or not.
    Path(IpoibAddress, Option<Path>),
}

/// One UD queue pair. No call blocks.
///
/// # Safety
///
/// The device writes only to receives that are posted, and reads only unfinished sends. It lets go
/// of both before it reports [`News::Emptied`], and when it is dropped.
#[allow(unsafe_code)]
pub unsafe trait Device {
    /// An address handle, and whatever else a send needs to know of its destination. The driver
    /// drops one only when no unfinished send uses it.
    type Path;

    /// Whether [`send`](Self::send) has finished with a frame when it returns.
    const COPIES_SENDS: bool;

    /// The numbers of all the port's queue pairs. They change only with [`News::Link`].
    fn port_qpns(&self) -> &[u32];

    /// Posts `receives`.
    ///
    /// # Safety
    ///
    /// Their memory lies in the queue's pool, and is left to the device until they complete.
    unsafe fn post(&mut self, receives: impl Iterator<Item = Receive>);

    /// Passes up to `limit` completions to `complete`, and posts the receive that each returns.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    unsafe fn poll(&mut self, limit: usize, complete: impl FnMut(Completion) -> Receive);

    /// Adds frames for one destination to the sends that the next [`flush`](Self::flush) starts.
    /// Each is a send, even if the device drops it.
    ///
    /// # Safety
    ///
    /// The frames lie in the queue's pool. They and `path` stay as they are until the sends are
    /// finished, and no more sends are unfinished than [`Setup::sends`](super::Setup::sends).
    unsafe fn send(&mut self, path: &Self::Path, frames: &[Packet]);

    /// Starts the sends added since the last call.
    fn flush(&mut self);

    /// How many more sends have finished. They finish in order.
    fn reap(&mut self) -> usize {
        0
    }

    /// Gives the way to `address`, or starts to look for it and answers with [`News::Path`].
    /// It is asked again when the answer is old, or was contradicted by a frame `heard_at` a LID.
    fn resolve(&mut self, address: &IpoibAddress, heard_at: Option<u16>) -> Option<Self::Path>;

    /// Whether a frame from `source_lid` shows that `path` no longer leads to its sender.
    fn has_moved(_path: &Self::Path, _source_lid: u16) -> bool {
        false
    }

    /// Starts or stops receiving a multicast group.
    fn set_membership(&mut self, group: Ipv6Addr, member: bool);

    /// Does periodic work, ahead of the calls to [`news`](Self::news).
    fn maintain(&mut self) {}

    /// The next piece of news.
    fn news(&mut self) -> Option<News<Self::Path>>;

    /// What the device has dropped by itself.
    fn losses(&self) -> Losses;

    /// As [`Queue::arm`](crate::Queue::arm).
    fn arm(&mut self) -> bool;

    /// As [`Queue::disarm`](crate::Queue::disarm).
    fn disarm(&mut self);

    /// As [`Queue::descriptor`](crate::Queue::descriptor).
    #[cfg(feature = "std")]
    fn descriptor(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        None
    }
}
