//! Carries copies of frames off a poll core. A copy that finds the ring full is counted and lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use pollwire_pmd::{Flags, LinkAddress, Packet, Status};
use pollwire_stack::{Direction, Monitor};
use rtrb::{Consumer, RingBuffer};

use super::Filter;
use super::filter::framing;

/// The ring has a note for every so many bytes.
const SHORT_FRAME: usize = 96;

/// What is known of a frame beside its bytes.
#[derive(Clone, Copy)]
pub(super) struct Note {
    /// Since the Unix epoch.
    pub(super) at: Duration,
    pub(super) direction: Direction,
    pub(super) flags: Flags,
    /// The address of the queue that it passed through.
    pub(super) ours: LinkAddress,
    pub(super) len: usize,
    kept: usize,
}

/// Which frames to copy, and how much of each.
#[derive(Clone)]
pub(super) struct Selection {
    pub(super) filter: Arc<Filter>,
    pub(super) vlan: Option<u16>,
    pub(super) snap_len: usize,
}

/// The reading end.
pub(super) struct Ring {
    notes: Consumer<Note>,
    bytes: Consumer<u8>,
    missed: Arc<AtomicU64>,
}

pub(super) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Ring {
    /// Makes a ring of `size` bytes, and the monitor that fills it.
    pub(super) fn new(size: usize, selection: Selection) -> (Self, Monitor) {
        let (mut notes_in, notes) = RingBuffer::new(size / SHORT_FRAME);
        let (mut bytes_in, bytes) = RingBuffer::new(size);
        // Writes to every page, so that the poll core does not have to fault them in.
        drop(bytes_in.write_chunk(size));
        let ring = Self { notes, bytes, missed: Arc::default() };
        let missed = ring.missed.clone();
        let monitor = move |direction, status: &Status, frames: &[Packet]| {
            let (ours, link) = (status.address, status.address.kind());
            let wanted = |frame: &&Packet| {
                let is_on = |vlan| framing(frame, link).is_some_and(|(its, ..)| its == vlan);
                selection.vlan.is_none_or(is_on) && selection.filter.passes(frame, link)
            };
            let (mut at, mut is_full, mut lost) = (None, false, 0);
            for frame in frames.iter().filter(wanted) {
                let (len, kept) = (frame.len(), frame.len().min(selection.snap_len));
                let at = *at.get_or_insert_with(now);
                let note = Note { at, direction, flags: frame.flags, ours, len, kept };
                // Asking a full ring for room reads a line that the reader writes, so ask once a burst.
                is_full = is_full
                    || notes_in.is_full()
                    || bytes_in.push_entire_slice(&frame[..kept]).is_err()
                    || notes_in.push(note).is_err();
                lost += u64::from(is_full);
            }
            if lost > 0 {
                missed.fetch_add(lost, Ordering::Relaxed);
            }
        };
        (ring, Box::new(monitor))
    }

    /// The frames that are there now.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = (Note, Vec<u8>)> {
        (0..self.notes.slots()).map_while(|_| {
            let note = self.notes.pop().ok()?;
            let mut frame = vec![0; note.kept];
            self.bytes.pop_entire_slice(&mut frame).ok().map(|()| (note, frame))
        })
    }

    pub(super) fn missed(&self) -> u64 {
        self.missed.load(Ordering::Relaxed)
    }

    /// Whether the monitor is gone, with its port or its core.
    pub(super) fn is_abandoned(&self) -> bool {
        self.notes.is_abandoned()
    }
}
