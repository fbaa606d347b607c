//! Which bytes in flight have arrived, which are lost, and which have been sent again (RFC 6675).
//!
//! Positions count from the oldest byte that is not acknowledged.

use core::ops::Range;

use smoltcp::storage::Assembler;

pub(super) struct Scoreboard {
    /// What SACK blocks have covered.
    arrived: Assembler,
    /// What has not arrived before this is taken for lost.
    lost_to: usize,
    /// What is lost before this has been sent again.
    resent_to: usize,
}

impl Scoreboard {
    pub(super) fn new() -> Self {
        Self { arrived: Assembler::new(), lost_to: 0, resent_to: 0 }
    }

    /// Whether something has arrived beyond a gap.
    #[inline]
    pub(super) fn has_gaps(&self) -> bool {
        !self.arrived.is_empty()
    }

    /// Moves the origin on by `acked` bytes.
    #[inline]
    pub(super) fn advance(&mut self, acked: usize) {
        self.lost_to = self.lost_to.saturating_sub(acked);
        self.resent_to = self.resent_to.saturating_sub(acked);
        // An ACK that stops inside or just before a block takes the block back (RFC 2018 §8).
        if self.has_gaps() && self.arrived.add_then_remove_front(0, acked) != Ok(acked) {
            self.arrived.clear();
        }
    }

    pub(super) fn record(&mut self, block: Range<usize>) {
        // A block that there is no room for is at worst sent again.
        let _ = self.arrived.add(block.start, block.len());
    }

    pub(super) fn arrived_bytes(&self) -> usize {
        self.arrived.iter_data().map(|(start, end)| end - start).sum()
    }

    /// The end of the highest block.
    pub(super) fn highest(&self) -> usize {
        self.arrived.iter_data().last().map_or(0, |(_, end)| end)
    }

    pub(super) fn mark_lost(&mut self, to: usize) {
        self.lost_to = self.lost_to.max(to);
    }

    pub(super) fn mark_resent(&mut self, to: usize) {
        self.resent_to = to;
    }

    /// Takes what was sent again for lost too.
    pub(super) fn resend_again(&mut self) {
        self.resent_to = 0;
    }

    /// Takes nothing more for lost.
    pub(super) fn acquit(&mut self) {
        self.lost_to = self.resent_to;
    }

    #[inline]
    pub(super) fn may_have_losses(&self) -> bool {
        self.resent_to < self.lost_to
    }

    /// What is lost and not yet sent again, in order.
    pub(super) fn losses(&self) -> impl Iterator<Item = Range<usize>> {
        let mut from = self.resent_to;
        let blocks = self.arrived.iter_data().chain([(self.lost_to, self.lost_to)]);
        blocks.filter_map(move |(start, end)| {
            let gap = from..start.min(self.lost_to);
            from = from.max(end);
            (!gap.is_empty()).then_some(gap)
        })
    }

    /// How many of the `flight` bytes are still in the network.
    #[inline]
    pub(super) fn pipe(&self, flight: usize) -> usize {
        if !self.has_gaps() && !self.may_have_losses() {
            return flight;
        }
        flight - self.arrived_bytes() - self.losses().map(|gap| gap.len()).sum::<usize>()
    }
}
