//! The sending side of a transfer.

use alloc::vec::Vec;

use super::packet::{Ack, Fault, Packet, Segment, segments_in};
use crate::ib::mad::DATA_LEN;
use crate::{Duration, Instant};

/// The longest wait for an acknowledgement, however patient the caller is.
const MAX_ACK_WAIT: Duration = Duration::from_secs(2);
/// How often a window is resent with no progress.
const RETRIES: u8 = 8;

/// Cuts segments from the caller's buffer as the window allows, and resends what goes unanswered.
#[derive(Debug)]
pub(in crate::ib) struct Sender {
    data: Vec<u8>,
    segments: u32,
    acknowledged: u32,
    sent: u32,
    window: u32,
    retries: u8,
    ack_wait: Duration,
    deadline: Instant,
}

impl Sender {
    pub(in crate::ib) fn new(data: Vec<u8>, timeout: Duration, now: Instant) -> Self {
        let ack_wait = timeout.min(MAX_ACK_WAIT);
        Self {
            segments: segments_in(data.len()),
            data,
            acknowledged: 0,
            sent: 0,
            window: 1,
            retries: RETRIES,
            ack_wait,
            deadline: now + ack_wait,
        }
    }

    /// The next segment that may be sent.
    pub(in crate::ib) fn next_segment(&mut self) -> Option<Packet<'_>> {
        if self.sent >= self.window.min(self.segments) {
            return None;
        }
        let rest = &self.data[self.sent as usize * DATA_LEN..];
        self.sent += 1;
        Some(Packet::Data(Segment {
            number: self.sent,
            last: self.sent == self.segments,
            total: (self.sent == 1).then_some(self.data.len()),
            data: &rest[..rest.len().min(DATA_LEN)],
        }))
    }

    /// Takes an acknowledgement, and says whether the whole message has now arrived.
    pub(in crate::ib) fn acknowledge(&mut self, ack: Ack, now: Instant) -> Result<bool, Fault> {
        if ack.segment > self.window.min(self.segments) {
            return Err(Fault::SegmentTooBig);
        }
        if ack.segment > self.acknowledged {
            self.acknowledged = ack.segment;
            self.sent = self.sent.max(ack.segment);
            self.retries = RETRIES;
            self.deadline = now + self.ack_wait;
        }
        self.window = self.window.max(ack.window);
        Ok(self.acknowledged == self.segments)
    }

    /// Goes back to the first unacknowledged segment, if it is time to.
    pub(in crate::ib) fn expire(&mut self, now: Instant) -> Result<(), Fault> {
        if now >= self.deadline {
            self.retries = self.retries.checked_sub(1).ok_or(Fault::TooManyRetries)?;
            // With the window shut, a repeated segment draws out the news of its opening.
            self.sent = self.acknowledged.min(self.window - 1);
            self.deadline = now + self.ack_wait;
        }
        Ok(())
    }

    pub(in crate::ib) fn deadline(&self) -> Instant {
        self.deadline
    }
}
