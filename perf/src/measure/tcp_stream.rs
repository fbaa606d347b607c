//! Bytes one way over TCP, or there and back to be compared.
//!
//! The clock stops when the responder closes in its turn, having read everything. Bytes that only
//! reached a send buffer are never counted.

use std::collections::VecDeque;

use super::flows::Connections;
use super::outcome::{Counts, MeasureError, Outcome};
use super::pace::Pace;
use super::run::Run;
use crate::clock::{Clock, nanoseconds};
use crate::transport::{Transport, unless_blocked};
use crate::wire::message::one_way;
use crate::workload::{Workload, portion};

/// The most writes in one turn, and the bytes after which no more are started.
const BURST: usize = 32;
const BURST_BYTES: usize = 32 << 10;
/// A verified stream repeats after this many bytes: a prime, which no buffer's size divides.
const PERIOD: usize = 262_139;
/// The longest wait for a stream that stands still after an interruption.
const HURRIED_WAIT: u64 = 500_000_000;

pub(super) fn measure<T: Transport, C: Clock>(
    run: &mut Run<'_, T, C>,
    connections: &mut Connections,
) -> Result<Outcome, MeasureError> {
    let workload = run.workload;
    let flows = workload.connections;
    let flow = |index| Flow {
        quota: workload.bytes.map_or(u64::MAX, |bytes| portion(bytes, flows as u64, index)),
        ..Flow::default()
    };
    let mut transfer = Transfer {
        pattern: one_way(if workload.verify { PERIOD } else { workload.size }, workload.seed),
        flows: (0..flows as u64).map(flow).collect(),
        writable: (0..flows).collect(),
        written: 0,
        progress: 0,
        run,
        connections,
    };
    transfer.run.start_together();
    transfer.progress = transfer.run.clock.now();
    let mut pace = Pace::new(workload, transfer.progress, workload.duration);
    let sending = transfer.send_all(&mut pace);
    pace.cut_short(transfer.run.clock.now());
    let failure = sending.and_then(|()| transfer.finish()).err();
    let interrupted = transfer.run.is_interrupted();
    if failure.is_some() {
        (0..flows).for_each(|flow| transfer.note_acknowledged(flow));
    }

    let size = workload.size as u64;
    let (mut counts, mut bytes) = (Counts::default(), 0);
    for flow in &transfer.flows {
        let (sent, arrived) = (flow.written.div_ceil(size), flow.arrived(workload));
        counts.sent += sent;
        counts.received += if arrived == flow.written { sent } else { arrived / size };
        bytes += arrived;
    }
    counts.lost = counts.sent - counts.received;
    counts.corrupt = matches!(failure, Some(MeasureError::Mismatch(_))).into();
    counts.unsent = if workload.bytes == Some(transfer.written) { 0 } else { pace.unsent() };
    let (elapsed, overrun) = (pace.elapsed(transfer.progress), pace.overrun(transfer.progress));
    Ok(Outcome { counts, bytes, elapsed, overrun, latencies: None, interrupted, failure })
}

#[derive(Default)]
struct Flow {
    quota: u64,
    written: u64,
    acknowledged: u64,
    echoed: u64,
    /// It is out of the `writable` queue until an event says that there is room.
    blocked: bool,
    shut_down: bool,
    closed_by_peer: bool,
}

impl Flow {
    fn arrived(&self, workload: &Workload) -> u64 {
        if workload.verify { self.echoed } else { self.acknowledged }
    }
}

struct Transfer<'a, 'r, T, C> {
    run: &'a mut Run<'r, T, C>,
    connections: &'a mut Connections,
    /// Every flow carries this over and over.
    pattern: Vec<u8>,
    flows: Vec<Flow>,
    writable: VecDeque<usize>,
    written: u64,
    /// When bytes last moved.
    progress: u64,
}

impl<T: Transport, C: Clock> Transfer<'_, '_, T, C> {
    fn send_all(&mut self, pace: &mut Pace) -> Result<(), MeasureError> {
        let workload = self.run.workload;
        loop {
            let now = self.run.clock.now();
            if pace.is_over(now)
                || self.run.is_interrupted()
                || workload.bytes == Some(self.written)
            {
                return Ok(());
            }
            let before = self.written;
            for _ in 0..BURST {
                let enough = self.written - before >= BURST_BYTES as u64;
                let Some(index) =
                    self.writable.pop_front_if(|_| !enough && pace.due(now).is_some())
                else {
                    break;
                };
                if self.write(index)? {
                    pace.advance();
                }
            }
            if self.written > before || pace.due(now).is_none() {
                self.progress = now;
            } else if now.saturating_sub(self.progress) > nanoseconds(workload.patience) {
                return Err(MeasureError::Stalled(workload.patience));
            }
            self.take_events(now)?;
        }
    }

    /// Writes up to the end of a message, and says whether that was reached.
    fn write(&mut self, index: usize) -> Result<bool, MeasureError> {
        let (flow, size) = (&mut self.flows[index], self.run.workload.size as u64);
        let wanted = (size - flow.written % size).min(flow.quota - flow.written);
        if wanted == 0 {
            return Ok(false);
        }
        let bytes = piece(&self.pattern, flow.written, wanted as usize);
        let write = self.run.transport.write(self.connections.stream(index), bytes);
        let written = unless_blocked(write)?.unwrap_or(0);
        flow.written += written as u64;
        self.written += written as u64;
        flow.blocked = written < bytes.len();
        if !flow.blocked {
            self.writable.push_back(index);
        }
        Ok(written as u64 == wanted)
    }

    /// Ends every flow, and waits until the responder has had all of it.
    fn finish(&mut self) -> Result<(), MeasureError> {
        let workload = self.run.workload;
        for (index, flow) in self.flows.iter_mut().enumerate() {
            self.run.transport.shutdown(self.connections.stream(index))?;
            flow.shut_down = true;
        }
        // The queue's memory is used again, since allocating is not allowed yet.
        let mut unfinished = std::mem::take(&mut self.writable);
        unfinished.clear();
        unfinished.extend(0..self.flows.len());
        while let Some(index) = unfinished.pop_front() {
            let now = self.run.clock.now();
            self.take_events(now)?;
            let before = self.flows[index].acknowledged;
            self.note_acknowledged(index);
            let flow = &self.flows[index];
            if flow.acknowledged > before {
                self.progress = now;
            }
            let still = now.saturating_sub(self.progress);
            let complete = flow.arrived(workload) == flow.written;
            // Not every sink closes when we do.
            if complete && (flow.closed_by_peer || still > nanoseconds(workload.timeout)) {
                continue;
            } else if workload.verify && flow.closed_by_peer {
                return Err(MeasureError::Closed);
            } else if still > nanoseconds(workload.patience) {
                return Err(MeasureError::Stalled(workload.patience));
            } else if still > HURRIED_WAIT && self.run.is_interrupted() {
                continue;
            }
            unfinished.push_back(index);
        }
        Ok(())
    }

    fn note_acknowledged(&mut self, index: usize) {
        let flow = &mut self.flows[index];
        if let Ok(queued) = self.run.transport.unacknowledged(self.connections.stream(index)) {
            flow.acknowledged = flow.acknowledged.max(flow.written.saturating_sub(queued as u64));
        }
    }

    fn take_events(&mut self, now: u64) -> Result<(), MeasureError> {
        self.run.transport.turn();
        while let Some(event) = self.run.transport.next_event() {
            let Some(index) = self.connections.flow_of(event) else { continue };
            let flow = &mut self.flows[index];
            if std::mem::take(&mut flow.blocked) && !flow.shut_down {
                self.writable.push_back(index);
            }
            self.read(index, now)?;
        }
        Ok(())
    }

    /// Reads whatever comes back, even unasked, so that an echoing peer is never held up.
    fn read(&mut self, index: usize, now: u64) -> Result<(), MeasureError> {
        let (flow, verify) = (&mut self.flows[index], self.run.workload.verify);
        while !flow.closed_by_peer {
            let mut intact = true;
            let read = self.run.transport.read(self.connections.stream(index), |echo| {
                if verify {
                    let expected = &echo[..echo.len().min((flow.written - flow.echoed) as usize)];
                    let matching = matching_len(&self.pattern, flow.echoed, expected);
                    flow.echoed += matching as u64;
                    intact = matching == echo.len();
                }
            });
            match unless_blocked(read)? {
                None => break,
                Some(0) if !flow.shut_down => return Err(MeasureError::Closed),
                Some(0) => flow.closed_by_peer = true,
                Some(_) if !intact => return Err(MeasureError::Mismatch(flow.echoed)),
                Some(_) => {}
            }
            self.progress = now;
        }
        Ok(())
    }
}

/// Up to `len` bytes of the endless repetition of `pattern`, from `position` on.
fn piece(pattern: &[u8], position: u64, len: usize) -> &[u8] {
    let rest = &pattern[(position % pattern.len() as u64) as usize..];
    &rest[..len.min(rest.len())]
}

/// How many of `bytes` agree with the repetition of `pattern` from `position` on.
fn matching_len(pattern: &[u8], position: u64, bytes: &[u8]) -> usize {
    let mut matched = 0;
    while matched < bytes.len() {
        let rest = &bytes[matched..];
        let expected = piece(pattern, position + matched as u64, rest.len());
        if !rest.starts_with(expected) {
            return matched + rest.iter().zip(expected).take_while(|(a, b)| a == b).count();
        }
        matched += expected.len();
    }
    matched
}
