//! Carries frames between the files and the core, in slots that go round and round.

use crossbeam_channel::{Receiver, Sender, bounded};

use super::framing::LONGEST_FRAME;

/// The slots on a belt.
pub(super) const SLOTS: usize = 512;

/// One end of a belt. It fills or empties the slots that it takes, and passes them on.
pub(super) struct End {
    incoming: Receiver<Vec<u8>>,
    outgoing: Sender<Vec<u8>>,
}

/// Makes the end that fills slots, and the end that empties them.
pub(super) fn belt() -> (End, End) {
    let ((to_fill, empty), (to_empty, full)) = (bounded(SLOTS), bounded(SLOTS));
    let emptier = End { incoming: full, outgoing: to_fill };
    (0..SLOTS).for_each(|_| emptier.pass_on(Vec::with_capacity(LONGEST_FRAME)));
    (End { incoming: empty, outgoing: to_empty }, emptier)
}

impl End {
    pub(super) fn waiting(&self) -> usize {
        self.incoming.len()
    }

    pub(super) fn take(&self) -> Option<Vec<u8>> {
        self.incoming.try_recv().ok()
    }

    pub(super) fn pass_on(&self, slot: Vec<u8>) {
        // There is room for every slot, so this fails only once the other end is gone.
        let _ = self.outgoing.try_send(slot);
    }
}
