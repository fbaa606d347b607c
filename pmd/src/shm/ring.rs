//! Frames going one way between two queue pairs.
//!
//! Each frame takes one slot, whose first word describes it and is stamped with its number. The
//! reader polls that word, so a short frame moves only the one or two cache lines that it lies in.
//! Longer frames go in the bulk area, in order. The writer looks at the reader's progress only when
//! it seems to be out of room.
//!
//! The other side can write anything here at any time. Each side keeps its own position, masks
//! every offset, and reads each word once.

use std::cell::UnsafeCell;
use std::mem::offset_of;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::member::Keys;
use crate::atomic::{AtomicU32, AtomicU64};
use crate::os::{prefetch, prefetch_write};
use crate::ud::grh::Route;
use crate::ud::{GRH_LEN, HEADER_SLOT, Receive};
use crate::{Checksum, Flags, Packet};

const SLOTS: u32 = 1024;
/// The longest frame that fits in its slot.
const INLINE: usize = 120;
/// A TCP window of 512 KiB fits with room to spare, at any usual MTU.
const BULK: u32 = 1 << 20;
const LINE: usize = 64;
/// Bulk frames start as far into a cache line as they do in a pool buffer, so copies are aligned.
const SKEW: usize = 12;
/// How far ahead a writer starts to take cache lines back from the reader.
const CLAIM_SLOTS: u32 = 32;
const CLAIM_BYTES: u32 = 8192;
/// A longer copy overwrites whole lines without fetching them, so claiming them only slows it.
const LONGEST_CLAIMED: usize = 2048;
/// The reader reports its progress each time it has freed this share of the slots or the bulk.
const REPORT_EVERY: u32 = 16;

/// A value with two cache lines to itself, since processors fetch them in pairs.
#[repr(C, align(128))]
struct Apart<T>(T);

#[repr(C, align(128))]
struct Slot {
    label: AtomicU64,
    frame: UnsafeCell<[u8; INLINE]>,
}

/// The shared memory. All zeros is an empty ring.
#[repr(C)]
pub(super) struct Ring {
    /// The writer's P_Key and Q_Key.
    keys: Apart<AtomicU64>,
    /// Set by a reader that wants to be woken.
    asleep: Apart<AtomicU32>,
    /// The reader's position, as last reported.
    progress: Apart<AtomicU64>,
    slots: [Slot; SLOTS as usize],
    /// A frame that starts near the end runs on past it, and does not wrap.
    bulk: UnsafeCell<[u8; BULK as usize + 2 * LINE + Receive::ROOM]>,
}

impl Ring {
    #[inline]
    fn slot(&self, position: Position) -> &Slot {
        &self.slots[(position.frames % SLOTS) as usize]
    }

    /// The label of the frame at `position`, if that has arrived.
    #[inline]
    fn label(&self, position: Position) -> Option<Label> {
        let label = self.slot(position).label.load(Acquire);
        (label as u32 == position.frames.wrapping_add(1)).then_some(Label(label))
    }

    /// The two cache lines of the slot `ahead` of `position`.
    #[inline]
    fn lines(&self, position: Position, ahead: u32) -> [*const u8; 2] {
        let position = Position { frames: position.frames.wrapping_add(ahead), ..position };
        let first = ptr::from_ref(self.slot(position)).cast::<u8>();
        [first, first.wrapping_add(LINE)]
    }

    /// Starts taking back from the reader the lines that later frames like this one will fill.
    #[inline(always)]
    fn claim_ahead(&self, position: Position, label: Label) {
        let [label_line, frame_line] = self.lines(position, CLAIM_SLOTS);
        prefetch_write(label_line);
        if label.fills_slot() {
            prefetch_write(frame_line);
        } else if !label.is_inline() && label.len() <= LONGEST_CLAIMED {
            let bytes = position.bytes.wrapping_add(CLAIM_BYTES);
            let frame = self.frame(Position { bytes, ..position }, label);
            (0..label.len()).step_by(LINE).for_each(|at| prefetch_write(frame.wrapping_add(at)));
        }
    }

    /// Where the frame that `label` describes lies. Its GRH is just before it.
    #[inline]
    fn frame(&self, position: Position, label: Label) -> *mut u8 {
        let offset = if label.is_inline() {
            let slot = (position.frames % SLOTS) as usize * size_of::<Slot>();
            offset_of!(Self, slots) + slot + offset_of!(Slot, frame)
        } else {
            offset_of!(Self, bulk) + (position.bytes % BULK) as usize + label.lead()
        };
        ptr::from_ref(self).cast::<u8>().cast_mut().wrapping_add(offset)
    }
}

/// How many frames and bulk bytes have passed. Both wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    frames: u32,
    bytes: u32,
}

impl Position {
    #[inline]
    fn after(self, label: Label) -> Self {
        let bulk = match label.is_inline() {
            true => 0,
            false => (label.lead() + label.len()).next_multiple_of(LINE) as u32,
        };
        Self { frames: self.frames.wrapping_add(1), bytes: self.bytes.wrapping_add(bulk) }
    }

    /// Whether this is at most one `share`th of the ring ahead of `earlier`.
    #[inline]
    fn is_within(self, share: u32, earlier: Self) -> bool {
        self.frames.wrapping_sub(earlier.frames) <= SLOTS / share
            && self.bytes.wrapping_sub(earlier.bytes) <= BULK / share
    }
}

/// A slot's first word. From the lowest bit: the frame's number counted from 1 (32 bits), its
/// length (16), the status of its two checksums (2 and 2), whether it has a GRH (1), and from bit
/// 58, how many frames came with it (6).
#[derive(Clone, Copy)]
pub(super) struct Label(u64);

impl Label {
    const GRH: u64 = 1 << 52;

    #[inline]
    fn new(number: u32, len: usize, flags: Flags, has_grh: bool) -> Self {
        let status = flags.header as u64 | (flags.transport as u64) << 2;
        let grh = if has_grh { Self::GRH } else { 0 };
        Self(u64::from(number) | u64::from(len as u16) << 32 | status << 48 | grh)
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        (self.0 >> 32) as u16 as usize
    }

    #[inline]
    pub(super) fn has_grh(self) -> bool {
        self.0 & Self::GRH != 0
    }

    #[inline]
    pub(super) fn flags(self) -> Flags {
        const STATUS: [Checksum; 4] =
            [Checksum::Unchecked, Checksum::Verified, Checksum::Unfilled, Checksum::Unchecked];
        let status = |shift: u32| STATUS[(self.0 >> shift) as usize & 3];
        Flags { header: status(48), transport: status(50), multicast: false }
    }

    #[inline]
    fn with_followers(self, count: usize) -> Self {
        Self(self.0 | (count.min(63) as u64) << 58)
    }

    #[inline]
    fn followers(self) -> u32 {
        (self.0 >> 58) as u32
    }

    /// Whether the frame reaches the second line of its slot.
    #[inline]
    fn fills_slot(self) -> bool {
        self.is_inline() && offset_of!(Slot, frame) + self.len() > LINE
    }

    #[inline]
    fn is_inline(self) -> bool {
        self.len() <= INLINE && !self.has_grh()
    }

    /// The bulk bytes in front of the frame.
    #[inline]
    fn lead(self) -> usize {
        if self.has_grh() { LINE + SKEW } else { SKEW }
    }
}

/// The sending end.
pub(super) struct Writer {
    ring: NonNull<Ring>,
    next: Position,
    /// The reader's position when we last looked.
    freed: Position,
}

impl Writer {
    /// # Safety
    ///
    /// `ring` stays mapped for as long as this is used.
    pub(super) unsafe fn new(ring: NonNull<Ring>, keys: Keys) -> Self {
        let writer = Self { ring, next: Position::default(), freed: Position::default() };
        writer.ring().keys.0.store(u64::from(keys.pkey) << 32 | u64::from(keys.qkey), Relaxed);
        writer
    }

    #[inline]
    fn ring<'a>(&self) -> &'a Ring {
        // SAFETY: `new`'s caller keeps it mapped, and any bytes are a valid `Ring`.
        unsafe { self.ring.as_ref() }
    }

    /// Copies in as many of `frames` as there is room for, each with a GRH if it has a `route`.
    #[inline(always)]
    pub(super) fn write(&mut self, frames: &[Packet], route: Option<Route>) -> usize {
        let (ring, start) = (self.ring(), self.next);
        let (mut next, mut first) = (start, None);
        for frame in frames {
            let label =
                Label::new(next.frames.wrapping_add(1), frame.len(), frame.flags, route.is_some());
            let end = next.after(label);
            if !end.is_within(1, self.freed) && !self.has_freed(end) {
                break;
            }
            // A lone frame claims nothing: its reader would have to fetch the line back to see
            // that the slot is empty.
            if frames.len() > 1 {
                ring.claim_ahead(next, label);
            }
            assert!(frame.len() <= Receive::ROOM);
            let place = ring.frame(next, label);
            // SAFETY: an inline frame fits its slot. The bulk has room for a GRH before any place
            // in it, and for the longest frame after.
            unsafe {
                if let Some(route) = route {
                    place
                        .sub(GRH_LEN)
                        .cast::<[u8; GRH_LEN]>()
                        .write(route.to_grh(frame.len() as u16));
                }
                place.copy_from_nonoverlapping(frame.as_ptr(), frame.len());
            }
            match first {
                None => first = Some(label),
                // No reader comes this far before it has seen the first label.
                Some(_) => ring.slot(next).label.store(label.0, Relaxed),
            }
            next = end;
        }
        // The first label goes last, so that the reader does not take lines from under our hands.
        let written = next.frames.wrapping_sub(start.frames) as usize;
        if let Some(first) = first {
            ring.slot(start).label.store(first.with_followers(written - 1).0, Release);
        }
        self.next = next;
        written
    }

    /// Looks at the reader's progress, and says whether there is room up to `end` after all.
    #[inline]
    fn has_freed(&mut self, end: Position) -> bool {
        let progress = self.ring().progress.0.load(Acquire);
        self.freed = Position { frames: progress as u32, bytes: (progress >> 32) as u32 };
        end.is_within(1, self.freed)
    }

    /// Whether the reader must be woken. A full fence must lie between `push` and this.
    #[inline]
    pub(super) fn take_sleeper(&self) -> bool {
        let asleep = &self.ring().asleep.0;
        asleep.load(Relaxed) != 0 && asleep.swap(0, Relaxed) != 0
    }
}

/// The receiving end.
#[derive(Clone, Copy)]
pub(super) struct Reader {
    ring: NonNull<Ring>,
    next: Position,
    reported: Position,
}

impl Reader {
    /// # Safety
    ///
    /// `ring` stays mapped for as long as this is used.
    pub(super) unsafe fn new(ring: NonNull<Ring>) -> Self {
        Self { ring, next: Position::default(), reported: Position::default() }
    }

    #[inline]
    fn ring<'a>(&self) -> &'a Ring {
        // SAFETY: `new`'s caller keeps it mapped, and any bytes are a valid `Ring`.
        unsafe { self.ring.as_ref() }
    }

    /// The label of the next frame, if it has arrived.
    #[inline]
    pub(super) fn peek(&self) -> Option<Label> {
        self.ring().label(self.next)
    }

    /// Whether a frame has arrived. Asking for both lines of its slot makes them cross together.
    #[inline]
    pub(super) fn watch(&self) -> bool {
        prefetch(self.ring().lines(self.next, 0)[1]);
        self.peek().is_some()
    }

    /// Starts fetching what is known to follow the next frame.
    #[inline(always)]
    pub(super) fn look_ahead(&self, label: Label) {
        let ring = self.ring();
        for ahead in 0..label.followers() {
            let [label_line, frame_line] = ring.lines(self.next, ahead + 1);
            prefetch(label_line);
            if label.fills_slot() {
                prefetch(frame_line);
            }
        }
        let following = self.next.after(label);
        if !label.is_inline()
            && let Some(label) = ring.label(following)
        {
            let frame = ring.frame(following, label);
            (0..label.len()).step_by(LINE).for_each(|at| prefetch(frame.wrapping_add(at)));
        }
    }

    /// The keys of the frames that have arrived.
    #[inline]
    pub(super) fn keys(&self) -> Keys {
        let keys = self.ring().keys.0.load(Relaxed);
        Keys { pkey: (keys >> 32) as u16, qkey: keys as u32 }
    }

    /// What lies before the next frame: its GRH, if it has one.
    #[inline]
    pub(super) fn grh(&self, label: Label) -> [u8; GRH_LEN] {
        let place = self.ring().frame(self.next, label);
        // SAFETY: more than that much of the ring lies before any frame.
        unsafe { place.sub(GRH_LEN).cast::<[u8; GRH_LEN]>().read() }
    }

    /// Copies the next frame out.
    ///
    /// # Safety
    ///
    /// `receive` is posted, and the label's length is at most [`Receive::ROOM`].
    #[inline(always)]
    pub(super) unsafe fn scatter(&self, label: Label, receive: &Receive) {
        let place = self.ring().frame(self.next, label);
        // SAFETY: the ring goes on for a header slot's length after any slot, and for the longest
        // frame after any place in the bulk. A peer that writes meanwhile garbles only its frame.
        unsafe {
            place.copy_to_nonoverlapping(receive.head.as_ptr(), HEADER_SLOT);
            if label.len() > HEADER_SLOT {
                let rest = label.len() - HEADER_SLOT;
                place.add(HEADER_SLOT).copy_to_nonoverlapping(receive.tail.as_ptr(), rest);
            }
        }
    }

    /// Moves past the next frame.
    #[inline]
    pub(super) fn advance(&mut self, label: Label) {
        self.next = self.next.after(label);
    }

    /// Lets the writer reuse what has been read, once that is worth a cache line's trip.
    #[inline]
    pub(super) fn report(&mut self) {
        if !self.next.is_within(REPORT_EVERY, self.reported) {
            self.reported = self.next;
            let progress = u64::from(self.next.bytes) << 32 | u64::from(self.next.frames);
            self.ring().progress.0.store(progress, Release);
        }
    }

    /// A full fence must lie between this and the last `peek` before sleeping.
    pub(super) fn ask_to_be_woken(&self) {
        self.ring().asleep.0.store(1, Relaxed);
    }

    /// Says whether the request still stood. If not, the writer has answered it.
    pub(super) fn stop_asking(&self) -> bool {
        self.ring().asleep.0.swap(0, Relaxed) != 0
    }
}
