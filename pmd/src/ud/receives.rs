//! The posted receives, and how each becomes one contiguous frame.

use alloc::vec::Vec;
use core::mem;
use core::ptr::NonNull;

use pollwire_hugepages::{Buffer, CAPACITY, HEADROOM, Pool};

use super::{FRAME_HEADER, GRH_LEN, HEADER_SLOT, Receive};

/// Where a frame starts in its buffer, so that its IP header lies at `HEADROOM`.
const FRAME_AT: usize = HEADROOM - FRAME_HEADER;

/// The slab is cut from pool buffers, so that one registration covers all that a device writes.
/// Each holds this many header slots, and then as many GRHs.
const SLOTS_PER_BUFFER: usize = 64;

const _: () = assert!(FRAME_AT >= GRH_LEN && FRAME_AT + Receive::ROOM <= CAPACITY);
const _: () = assert!(SLOTS_PER_BUFFER * (HEADER_SLOT + GRH_LEN) <= CAPACITY);

/// How a receive is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Three entries: the GRH, a header slot in a dense slab, and a pool buffer. Small frames
    /// never touch the posted buffer, which has long left the cache.
    Scatter,
    /// One entry, all in the pool buffer.
    Flat,
}

struct Posted {
    receive: Receive,
    buffer: Buffer,
}

pub(super) struct Receives {
    posted: Vec<Posted>,
    layout: Layout,
    pool: Pool,
    _slab: Vec<Buffer>,
}

impl Receives {
    /// The pool buffers that `count` receives hold.
    pub(super) fn buffers(count: usize) -> usize {
        count + count.div_ceil(SLOTS_PER_BUFFER)
    }

    /// Lays out `count` receives, if the pool has the buffers. Unless `keeps_grh`, scattered
    /// receives all share one sink for it.
    pub(super) fn new(pool: &Pool, count: usize, layout: Layout, keeps_grh: bool) -> Option<Self> {
        let slab = (0..count.div_ceil(SLOTS_PER_BUFFER)).map(|_| pool.take());
        let slab: Vec<_> = slab.collect::<Option<_>>()?;
        let posted = (0..count).map(|id| {
            let buffer = pool.take()?;
            let slot = |id| (&slab[id / SLOTS_PER_BUFFER], id % SLOTS_PER_BUFFER);
            let (part, index) = slot(id);
            let head = at(part, index * HEADER_SLOT);
            let (part, index) = slot(if keeps_grh { id } else { 0 });
            let grh = at(part, SLOTS_PER_BUFFER * HEADER_SLOT + index * GRH_LEN);
            let mut posted =
                Posted { receive: Receive { id: id as u32, grh, head, tail: head }, buffer };
            posted.aim(layout);
            Some(posted)
        });
        Some(Self {
            posted: posted.collect::<Option<_>>()?,
            layout,
            pool: pool.clone(),
            _slab: slab,
        })
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Receive> {
        self.posted.iter().map(|posted| posted.receive)
    }

    #[inline]
    pub(super) fn get(&self, id: u32) -> Receive {
        self.posted[id as usize].receive
    }

    /// The first bytes of receive `id`, which has completed.
    #[inline]
    pub(super) fn grh(&self, id: u32) -> [u8; GRH_LEN] {
        // SAFETY: the bytes lie in a buffer that we hold, and the device has finished with them.
        unsafe { self.get(id).grh.cast().read() }
    }

    /// Takes the `len`-byte frame out of receive `id`, which has completed, and leaves that ready
    /// to be posted again. Gives `None` if the pool is empty.
    #[inline(always)]
    pub(super) fn take(&mut self, id: u32, len: usize) -> Option<Buffer> {
        let posted = &mut self.posted[id as usize];
        let mut frame = self.pool.take()?;
        let scattered = self.layout == Layout::Scatter;
        if !scattered || len > HEADER_SLOT {
            frame = mem::replace(&mut posted.buffer, frame);
            posted.aim(self.layout);
        }
        if scattered {
            // SAFETY: the slot lies in the slab, and the frame's buffer has room for a whole one.
            // A copy of fixed size is a few vector moves.
            unsafe {
                posted.receive.head.copy_to_nonoverlapping(at(&frame, FRAME_AT), HEADER_SLOT)
            };
        }
        frame.reset(FRAME_AT, len);
        Some(frame)
    }
}

impl Posted {
    /// Points the receive at its buffer.
    #[inline]
    fn aim(&mut self, layout: Layout) {
        self.receive.tail = at(&self.buffer, FRAME_AT + HEADER_SLOT);
        if layout == Layout::Flat {
            self.receive.grh = at(&self.buffer, FRAME_AT - GRH_LEN);
            self.receive.head = at(&self.buffer, FRAME_AT);
        }
    }
}

/// The byte `offset` into all that `buffer` can reach.
#[inline]
fn at(buffer: &Buffer, offset: usize) -> NonNull<u8> {
    assert!(offset < CAPACITY);
    // SAFETY: the buffer reaches `CAPACITY` bytes from the start of its headroom.
    unsafe { buffer.start().sub(buffer.headroom()).add(offset) }
}
