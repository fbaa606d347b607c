//! Round trips: probe the responder, warm up, measure, and wait for the last replies.

use std::collections::VecDeque;

use super::books::Books;
use super::flows::{Flows, following};
use super::ledger::{Entry, Ledger, Phase};
use super::outcome::{MeasureError, Outcome};
use super::pace::Pace;
use super::run::Run;
use crate::clock::{Clock, nanoseconds};
use crate::transport::Transport;
use crate::wire::message::Template;

/// The most messages sent between two looks at the replies.
const BURST: usize = 16;
/// The turns that a closed loop waits for a reply before it looks at the clock again.
const TURNS_PER_READING: usize = 16;
/// A closed loop moves on from a silent datagram after this long, plus four round trips.
const MOVE_ON_AFTER: u64 = 10_000_000;
const PROBE_AGAIN_AFTER: u64 = 50_000_000;
/// The longest wait for replies after an interruption.
const HURRIED_WAIT: u64 = 100_000_000;

pub(super) fn measure<T: Transport, C: Clock, F: Flows>(
    run: &mut Run<'_, T, C>,
    flows: &mut F,
) -> Result<Outcome, MeasureError> {
    let workload = run.workload;
    let template = Template::new(workload.size, workload.seed);
    let mut exchange = Exchange {
        ledger: Ledger::new(workload, template.tag_mask(), F::LOSSY),
        template,
        books: Books::new(workload),
        turns: Turns::new(workload.connections),
        run,
        flows,
    };
    exchange.probe()?;
    exchange.run.start_together();
    let mut warm_up = Pace::new(workload, exchange.run.clock.now(), workload.warm_up);
    exchange.send_all(&mut warm_up, Phase::WarmUp)?;
    if exchange.run.is_interrupted() {
        return Err(MeasureError::Interrupted);
    }

    let start = exchange.run.clock.now();
    let mut pace = Pace::new(workload, start, workload.duration);
    exchange.books.start(start);
    let sending = exchange.send_all(&mut pace, Phase::Measured);
    let stopped = exchange.run.clock.now();
    pace.cut_short(stopped);
    let failure = sending.and_then(|()| exchange.await_replies()).err();
    let interrupted = exchange.run.is_interrupted();

    let Books { mut counts, last_sent, last_reply, .. } = exchange.books;
    let latencies = exchange.books.into_latencies();
    counts.lost = counts.sent - counts.received;
    counts.unsent = pace.unsent();
    // Replies that trail by more than the path's own delay were held up by a backlog.
    let done = last_sent.max(last_reply.saturating_sub(latencies.total().min()));
    let done = if workload.load.is_some() { done } else { done.max(stopped) };
    Ok(Outcome {
        counts,
        bytes: counts.received * workload.size as u64,
        elapsed: pace.elapsed(done),
        overrun: pace.overrun(done),
        latencies: Some(latencies),
        interrupted,
        failure: failure.or((counts.received == 0 && !interrupted).then_some(MeasureError::Silent)),
    })
}

/// Whose turn it is in a closed loop, where a flow sends again when its message is answered.
struct Turns {
    free: VecDeque<u32>,
    /// The message that each flow waits for, and when it was sent.
    waiting: Vec<Option<(u64, u64)>>,
    /// The next flow to be checked for a loss.
    inspected: usize,
    round_trip: u64,
}

impl Turns {
    fn new(flows: usize) -> Self {
        let free = (0..flows as u32).collect();
        Self { free, waiting: vec![None; flows], inspected: 0, round_trip: 0 }
    }

    #[inline]
    fn note_reply(&mut self, entry: &Entry, now: u64) {
        self.round_trip = now.saturating_sub(entry.sent);
        let waiting = &mut self.waiting[entry.flow as usize];
        if waiting.take_if(|(sequence, _)| *sequence == entry.sequence).is_some() {
            self.free.push_back(entry.flow);
        }
    }

    /// Frees one flow if its message seems lost. The ledger still awaits that message.
    fn move_on(&mut self, now: u64) {
        let flow = following(&mut self.inspected, self.waiting.len());
        let patience = MOVE_ON_AFTER + 4 * self.round_trip;
        if self.waiting[flow].take_if(|(_, sent)| now.saturating_sub(*sent) > patience).is_some() {
            self.free.push_back(flow as u32);
        }
    }
}

struct Exchange<'a, 'r, T, C, F> {
    run: &'a mut Run<'r, T, C>,
    flows: &'a mut F,
    template: Template,
    ledger: Ledger,
    books: Books,
    turns: Turns,
}

impl<T: Transport, C: Clock, F: Flows> Exchange<'_, '_, T, C, F> {
    /// Has one message answered on every flow, a few at a time. This also resolves the neighbors.
    fn probe(&mut self) -> Result<(), MeasureError> {
        let flows = self.run.workload.connections as u32;
        for first in (0..flows).step_by(BURST) {
            // Each flow that has yet to be answered, and when to try it next.
            let mut silent: Vec<_> = (first..flows).take(BURST).map(|flow| (flow, 0)).collect();
            let since = self.run.clock.now();
            while !silent.is_empty() {
                let now = self.run.clock.now();
                self.run.keep_waiting(since, now, self.flows.last_error())?;
                for (flow, next_try) in &mut silent {
                    if now >= *next_try && self.send(*flow, now, now, Phase::Probe)?.is_some() {
                        *next_try = if F::LOSSY { now + PROBE_AGAIN_AFTER } else { u64::MAX };
                    }
                }
                self.take_replies(|entry| silent.retain(|(flow, _)| *flow != entry.flow))?;
            }
        }
        Ok(())
    }

    fn send_all(&mut self, pace: &mut Pace, phase: Phase) -> Result<(), MeasureError> {
        let (flows, open_loop) = (self.run.workload.connections, self.run.workload.load.is_some());
        let mut next_flow = 0;
        loop {
            let now = self.run.clock.now();
            if pace.is_over(now) || self.run.is_interrupted() {
                return Ok(());
            }
            if open_loop {
                self.send_due(pace, now, phase, &mut next_flow, flows)?;
                self.take_replies(|_| ())?;
            } else {
                self.send_free(pace, now, phase)?;
                self.await_free_flow(now)?;
            }
        }
    }

    /// Sends what the schedule calls for, on each flow in turn.
    #[inline]
    fn send_due(
        &mut self,
        pace: &mut Pace,
        mut now: u64,
        phase: Phase,
        next_flow: &mut usize,
        flows: usize,
    ) -> Result<(), MeasureError> {
        for sent in 0..BURST {
            let Some(due) = pace.due(now) else { break };
            if sent > 0 {
                now = self.run.clock.now();
            }
            if self.send(following(next_flow, flows) as u32, due, now, phase)?.is_none() {
                break;
            }
            pace.advance();
        }
        Ok(())
    }

    /// Sends on the flows that wait for nothing.
    #[inline]
    fn send_free(
        &mut self,
        pace: &mut Pace,
        mut now: u64,
        phase: Phase,
    ) -> Result<(), MeasureError> {
        for sent in 0..BURST {
            let Some(flow) = self.turns.free.pop_front() else { break };
            if sent > 0 {
                now = self.run.clock.now();
            }
            let Some(sequence) = self.send(flow, now, now, phase)? else {
                self.turns.free.push_front(flow);
                break;
            };
            self.turns.waiting[flow as usize] = Some((sequence, now));
            pace.advance();
        }
        Ok(())
    }

    /// Polls for a while without reading the clock, which would delay seeing a reply.
    #[inline]
    fn await_free_flow(&mut self, now: u64) -> Result<(), MeasureError> {
        for _ in 0..TURNS_PER_READING {
            self.take_replies(|_| ())?;
            if !self.turns.free.is_empty() {
                break;
            }
        }
        if F::LOSSY && self.turns.free.len() < self.turns.waiting.len() {
            self.turns.move_on(now);
        }
        Ok(())
    }

    /// Waits for the replies that are missing, for as long as some keep coming.
    fn await_replies(&mut self) -> Result<(), MeasureError> {
        let stopped = self.run.clock.now();
        while self.books.counts.received < self.books.counts.sent {
            let deadline = match self.run.is_interrupted() {
                true => stopped + HURRIED_WAIT,
                false => {
                    stopped.max(self.books.last_reply) + nanoseconds(self.run.workload.timeout)
                }
            };
            // Judged before the last look, so that a stall here cannot turn a reply into a loss.
            let last_look = self.run.clock.now() > deadline;
            let mut heard = false;
            self.take_replies(|_| heard = true)?;
            if last_look && !heard {
                break;
            }
        }
        Ok(())
    }

    /// Gives the message's sequence number, or `None` if it cannot be sent yet.
    #[inline(always)]
    fn send(
        &mut self,
        flow: u32,
        due: u64,
        now: u64,
        phase: Phase,
    ) -> Result<Option<u64>, MeasureError> {
        let Some(sequence) = self.ledger.next_sequence(now) else { return Ok(None) };
        let Self { run, flows, template, .. } = self;
        if !flows.send_message(run.transport, flow as usize, template, sequence)? {
            return Ok(None);
        }
        self.template.prepare(sequence + 1);
        self.ledger.enter(Entry { sequence, due, sent: now, flow, phase });
        self.books.note_sent(phase, now);
        Ok(Some(sequence))
    }

    /// Takes one turn, accounts for its replies, and shows `answered` the messages that they settle.
    #[inline]
    fn take_replies(&mut self, mut answered: impl FnMut(&Entry)) -> Result<(), MeasureError> {
        let Self { run, flows, template, ledger, books, turns } = self;
        run.transport.turn();
        while let Some(event) = run.transport.next_event() {
            flows.take_replies(run, event, template, |tag, now| {
                if let Some(entry) = books.note_reply(tag.map(|tag| ledger.settle(tag)), now) {
                    turns.note_reply(&entry, now);
                    answered(&entry);
                }
            })?;
        }
        Ok(())
    }
}
