//! How much of its two rings a connection has touched since their pages were last given back.

/// What a segment past a gap is taken to touch beside its own length: about a page.
const SCATTER_COST: usize = 4096;

/// The use of one ring.
#[derive(Default)]
pub(super) struct Extent {
    /// How far the bytes have come since the ring last started from its front.
    pub(super) at: usize,
    pub(super) furthest: usize,
}

impl Extent {
    #[inline]
    pub(super) fn advance(&mut self, len: usize, capacity: usize) {
        self.at = (self.at + len).min(capacity);
        self.furthest = self.furthest.max(self.at);
    }
}

#[derive(Default)]
pub(super) struct Footprint {
    pub(super) receive: Extent,
    /// What is touched beyond that, past a gap.
    pub(super) scattered: usize,
    pub(super) send: Extent,
}

impl Footprint {
    /// Notes that `len` bytes have been put past a gap, if any. All such lie within `reach`.
    #[inline]
    pub(super) fn scatter(&mut self, len: usize, reach: usize) {
        self.scattered = reach.min(self.scattered + if len > 0 { len + SCATTER_COST } else { 0 });
    }

    #[inline]
    pub(super) fn total(&self) -> usize {
        self.receive.furthest.max(self.receive.at + self.scattered) + self.send.furthest
    }
}
