//! The control half, which does all the reading and writing.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::belt::{End, SLOTS};
use super::capture::{Capture, Record};
use super::framing;
use super::recording::Recording;
use crate::{LinkAddress, Port, Wakeup};

/// What the two halves share besides the belts.
pub(super) struct Shared {
    /// Rung after the queue has passed slots on.
    pub(super) port_bell: Wakeup,
    /// Rung after the port has.
    pub(super) queue_bell: Wakeup,
    /// Frames of the capture that could not be replayed.
    pub(super) unusable: AtomicU64,
    /// Sent frames that could not be recorded.
    pub(super) unwritten: AtomicU64,
}

/// Fills the queue's incoming belt from the capture.
pub(super) struct Replay {
    /// `Err` once it has ended, with how.
    capture: Result<Capture, String>,
    belt: End,
    /// A slot taken for a record that turned out to hold no frame.
    spare: Option<Vec<u8>>,
    frames: u64,
}

impl Replay {
    pub(super) fn new(capture: Capture, belt: End) -> Self {
        Self { capture: Ok(capture), belt, spare: None, frames: 0 }
    }
}

/// Empties the queue's outgoing belt into the recording.
pub(super) struct Recorder {
    /// `Err` once a write has failed, with why.
    pub(super) recording: Result<Recording, String>,
    pub(super) belt: End,
}

pub(super) struct PcapPort {
    pub(super) name: String,
    pub(super) address: LinkAddress,
    pub(super) replay: Replay,
    pub(super) recorder: Option<Recorder>,
    pub(super) shared: Arc<Shared>,
}

impl PcapPort {
    /// Reads a bounded number of records, and says whether more could be read at once.
    fn read(&mut self) -> bool {
        let (replay, link) = (&mut self.replay, self.address.kind());
        let Ok(capture) = &mut replay.capture else { return false };
        for _ in 0..SLOTS {
            let Some(mut slot) = replay.spare.take().or_else(|| replay.belt.take()) else {
                return false;
            };
            match capture.next(&mut slot, framing::longest(link)) {
                Ok(Some(Record::Frame)) if framing::split(&slot, link).is_some() => {
                    replay.frames += 1;
                    replay.belt.pass_on(slot);
                    continue;
                }
                Ok(Some(Record::Other)) => {}
                Ok(Some(_)) => _ = self.shared.unusable.fetch_add(1, Ordering::Relaxed),
                ending => {
                    self.finish(ending.err());
                    return false;
                }
            }
            replay.spare = Some(slot);
        }
        true
    }

    fn finish(&mut self, damage: Option<String>) {
        let mut outcome = format!("read {} frames", self.replay.frames);
        let unusable = self.shared.unusable.load(Ordering::Relaxed);
        if unusable > 0 {
            outcome += &format!(
                "; skipped {unusable} that were captured in part, on another link, or at an \
                 impossible length (capture with `-s 0`, and with TSO and GRO off)"
            );
        }
        if let Some(damage) = &damage {
            self.shared.unusable.fetch_add(1, Ordering::Relaxed);
            outcome += &format!("; could read no further: {damage}");
        }
        match unusable > 0 || damage.is_some() {
            true => tracing::warn!("{}: {outcome}", self.name),
            false => tracing::info!("{}: {outcome}", self.name),
        }
        self.replay.capture = Err(outcome);
    }

    /// Writes out all that the queue has sent, so that the file is whole between calls.
    fn write(&mut self) {
        let Some(Recorder { recording, belt }) = &mut self.recorder else { return };
        let count = belt.waiting();
        let mut outcome = Ok(());
        for slot in (0..count).map_while(|_| belt.take()) {
            if let (Ok(recording), Ok(())) = (&mut *recording, &outcome) {
                outcome = recording.write(&slot);
            }
            belt.pass_on(slot);
        }
        if let Ok(open) = recording
            && let Err(cause) = outcome.and_then(|()| open.flush())
        {
            tracing::error!("{}: the recording has stopped: {cause}", self.name);
            *recording = Err(cause);
        }
        if recording.is_err() {
            self.shared.unwritten.fetch_add(count as u64, Ordering::Relaxed);
        }
    }
}

impl Port for PcapPort {
    fn service(&mut self) -> Duration {
        self.shared.port_bell.clear();
        let frames_before = self.replay.frames;
        let had_output = self.recorder.as_ref().is_some_and(|it| it.belt.waiting() > 0);
        self.write();
        let more = self.read();
        if had_output || self.replay.frames > frames_before {
            self.shared.queue_bell.ring();
        }
        if more { Duration::ZERO } else { Duration::from_secs(60) }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.shared.port_bell.as_fd())
    }

    fn describe(&self) -> String {
        let reading = format!("read {} frames so far", self.replay.frames);
        let replay = self.replay.capture.as_ref().err().unwrap_or(&reading);
        let failure = self.recorder.as_ref().and_then(|it| it.recording.as_ref().err());
        let failure = failure.map(|cause| format!("; the recording has stopped: {cause}"));
        format!("replaying as {}: {replay}{}", self.address, failure.unwrap_or_default())
    }
}

impl Drop for PcapPort {
    fn drop(&mut self) {
        self.write();
    }
}
