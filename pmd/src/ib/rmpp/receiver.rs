//! The receiving side of a transfer.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;

use super::packet::{Ack, Fault, Segment};
use crate::{Duration, Instant};

/// The segments that the sender may run ahead by.
const WINDOW: u32 = 64;
/// The time allowed for a whole transfer. It has nothing to do with any caller's timeout.
const TOTAL_TIME: Duration = Duration::from_secs(40);
/// How long a finished transfer still answers a sender that missed the last acknowledgement.
const LINGER: Duration = Duration::from_secs(10);

/// Reassembles a message. A segment is held apart only while an earlier one is missing.
#[derive(Debug)]
pub(in crate::ib) struct Receiver {
    data: Vec<u8>,
    limit: usize,
    stated_total: Option<usize>,
    /// Segments beyond a gap, each with its Last flag. The window bounds them.
    early: BTreeMap<u32, (Vec<u8>, bool)>,
    progress: Ack,
    finished: bool,
    deadline: Instant,
}

/// What a segment led to.
#[derive(Debug, Default)]
pub(in crate::ib) struct Outcome {
    pub(in crate::ib) ack: Option<Ack>,
    pub(in crate::ib) data: Option<Vec<u8>>,
}

impl Receiver {
    /// Starts a transfer of at most `limit` bytes, if `segment` is one that can open it.
    pub(in crate::ib) fn open(segment: &Segment<'_>, limit: usize, now: Instant) -> Option<Self> {
        (segment.number == 1).then(|| Self {
            data: Vec::new(),
            limit,
            stated_total: segment.total,
            early: BTreeMap::new(),
            progress: Ack { segment: 0, window: 1 },
            finished: false,
            deadline: now + TOTAL_TIME,
        })
    }

    pub(in crate::ib) fn accept(
        &mut self,
        segment: &Segment<'_>,
        now: Instant,
    ) -> Result<Outcome, Fault> {
        if self.finished || segment.number <= self.progress.segment {
            return Ok(Outcome { ack: Some(self.progress), data: None });
        }
        if segment.number > self.progress.segment + 1 {
            if segment.number <= self.progress.window {
                self.early.insert(segment.number, (segment.data.to_vec(), segment.last));
            }
            return Ok(Outcome::default());
        }
        self.append(segment.data, segment.last)?;
        while !self.finished
            && let Some((data, last)) = self.early.remove(&(self.progress.segment + 1))
        {
            self.append(&data, last)?;
        }
        if self.finished {
            self.early.clear();
            self.deadline = now + LINGER;
            return Ok(Outcome { ack: Some(self.progress), data: Some(mem::take(&mut self.data)) });
        }
        if self.progress.segment < self.progress.window {
            return Ok(Outcome::default());
        }
        self.progress.window += WINDOW;
        Ok(Outcome { ack: Some(self.progress), data: None })
    }

    fn append(&mut self, data: &[u8], last: bool) -> Result<(), Fault> {
        let len = self.data.len() + data.len();
        if self.stated_total.unwrap_or(len) > self.limit {
            return Err(Fault::NoRoom);
        }
        if self.stated_total.is_some_and(|total| len > total || (last && len < total)) {
            return Err(Fault::BadLength);
        }
        self.data.extend_from_slice(data);
        self.progress.segment += 1;
        self.finished = last;
        Ok(())
    }

    pub(in crate::ib) fn is_finished(&self) -> bool {
        self.finished
    }

    /// When an unfinished transfer fails, or a finished one can be forgotten.
    pub(in crate::ib) fn deadline(&self) -> Instant {
        self.deadline
    }
}
