//! Where small segments wait for smoltcp, in sight of the application.
//!
//! smoltcp's cost is by the call, and would otherwise lie between a request and its reply. So the
//! first connection to receive in a poll borrows the core's one tray. Its segments gather there and
//! can be read there. smoltcp is fed them as one, after the reply has left or in the next poll.

use alloc::boxed::Box;
use alloc::vec;
use core::ops::Range;

use super::segment::{HEADERS, Seq};

/// Small enough to stay in the first-level cache.
const CAPACITY: usize = 16 << 10;
/// For a longer payload, the copy would cost more than the call that it saves.
const LONGEST_PAYLOAD: usize = 2048;

pub(super) struct Tray {
    /// Room for [`HEADERS`], and then the payloads.
    packet: Box<[u8]>,
    unread: Range<usize>,
    /// The first segment's sequence number and the last one's ACK, unless there are none.
    numbers: Option<(Seq, Seq)>,
}

impl Tray {
    pub(super) fn new(receive_buffer: usize) -> Self {
        let packet = vec![0; HEADERS + CAPACITY.min(receive_buffer / 8)].into();
        Self { packet, unread: HEADERS..HEADERS, numbers: None }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.numbers.is_none()
    }

    #[inline]
    pub(super) fn has_room_for(&self, payload: &[u8]) -> bool {
        payload.len() <= LONGEST_PAYLOAD.min(self.packet.len() - self.unread.end)
    }

    /// Adds the segment that follows those already here. Returns whether there was room.
    #[inline]
    pub(super) fn add(&mut self, seq: Seq, ack: Seq, payload: &[u8]) -> bool {
        let has_room = self.has_room_for(payload);
        if has_room {
            self.packet[self.unread.end..][..payload.len()].copy_from_slice(payload);
            self.unread.end += payload.len();
            self.numbers = Some((self.numbers.map_or(seq, |(first, _)| first), ack));
        }
        has_room
    }

    #[inline]
    pub(super) fn unread(&self) -> usize {
        self.unread.end - self.unread.start
    }

    /// Shows `read` the unread bytes, and consumes as many as it returns.
    #[inline]
    pub(super) fn read(&mut self, read: impl FnOnce(&[u8]) -> usize) -> usize {
        let taken = read(&self.packet[self.unread.clone()]).min(self.unread());
        self.unread.start += taken;
        taken
    }

    /// Gives all that is here as one segment, unless there is nothing, and empties the tray.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Batch<'_>> {
        let unread = core::mem::replace(&mut self.unread, HEADERS..HEADERS);
        let (seq, ack) = self.numbers.take()?;
        Some(Batch {
            seq,
            ack,
            read: unread.start - HEADERS,
            packet: &mut self.packet[..unread.end],
        })
    }
}

/// What a tray held.
pub(super) struct Batch<'a> {
    pub(super) seq: Seq,
    pub(super) ack: Seq,
    /// How much of the payload the application has had.
    pub(super) read: usize,
    pub(super) packet: &'a mut [u8],
}
