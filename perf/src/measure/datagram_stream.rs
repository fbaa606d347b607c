//! Datagrams one way. The responder counts them, and is asked for its count afterwards.

use super::flows::{Flows, Sockets, following};
use super::outcome::{Counts, MeasureError, Outcome};
use super::pace::Pace;
use super::run::Run;
use crate::clock::Clock;
use crate::transport::Transport;
use crate::wire::message::one_way;
use crate::wire::receipt::Receipt;

/// The most datagrams sent in one turn.
const BURST: usize = 32;
/// A question is repeated after this long, since it may have met a full queue. The wait then grows.
const FIRST_RETRY: u64 = 200_000;
const LONGEST_RETRY: u64 = 50_000_000;
/// How long to wait for the count after an interruption.
const HURRIED_WAIT: u64 = 500_000_000;

pub(super) fn measure<T: Transport, C: Clock>(
    run: &mut Run<'_, T, C>,
    sockets: &mut Sockets,
) -> Result<Outcome, MeasureError> {
    let workload = run.workload;
    let payload = one_way(workload.size, workload.seed);
    let token = workload.seed ^ run.clock.now();
    let mut flows = 0..workload.connections;
    flows.clone().try_for_each(|flow| ask(run, sockets, flow, token, false).map(drop))?;
    run.start_together();

    let mut now = run.clock.now();
    let mut pace = Pace::new(workload, now, workload.duration);
    let (mut sent, mut next_flow) = (0, 0);
    while !pace.is_over(now) && !run.is_interrupted() {
        for _ in 0..BURST {
            if pace.due(now).is_none() || !sockets.send(run.transport, next_flow, &payload)? {
                break;
            }
            following(&mut next_flow, workload.connections);
            pace.advance();
            sent += 1;
        }
        run.transport.turn();
        while let Some(event) = run.transport.next_event() {
            sockets.receive(run.transport, event, |_, _| ());
        }
        now = run.clock.now();
    }
    pace.cut_short(now);

    let (interrupted, mut arrived, mut done) = (run.is_interrupted(), 0u64, None);
    let counting = flows.try_for_each(|flow| {
        arrived = arrived.saturating_add(ask(run, sockets, flow, token, true)?);
        // The first answer shows that the receiver has worked off its queue.
        done.get_or_insert_with(|| run.clock.now());
        Ok(())
    });
    let received = arrived.min(sent);
    let (lost, duplicated) = (sent - received, arrived - received);
    Ok(Outcome {
        counts: Counts {
            sent,
            received,
            lost,
            duplicated,
            unsent: pace.unsent(),
            ..Counts::default()
        },
        bytes: received * workload.size as u64,
        elapsed: pace.elapsed(done.unwrap_or(now)),
        overrun: pace.overrun(done.unwrap_or(now)),
        latencies: None,
        interrupted,
        failure: counting.err().or((received == 0 && !interrupted).then_some(MeasureError::Silent)),
    })
}

/// Asks how many of a flow's datagrams have arrived. The first question starts the count. The
/// `last` is worth a short wait even after an interruption.
fn ask<T: Transport, C: Clock>(
    run: &mut Run<'_, T, C>,
    sockets: &mut Sockets,
    flow: usize,
    token: u64,
    last: bool,
) -> Result<u64, MeasureError> {
    let question = Receipt { token, last, count: 0 };
    let (since, mut next_try, mut count) = (run.clock.now(), 0, None);
    *sockets.last_error() = None;
    loop {
        let now = run.clock.now();
        let waited = now.saturating_sub(since);
        if !(last && waited < HURRIED_WAIT) {
            run.keep_waiting(since, now, sockets.last_error())?;
        }
        if now >= next_try && sockets.send(run.transport, flow, &question.question())? {
            next_try = now + waited.clamp(FIRST_RETRY, LONGEST_RETRY);
        }
        run.transport.turn();
        while let Some(event) = run.transport.next_event() {
            sockets.receive(run.transport, event, |from, bytes| {
                let answer = Receipt::read_answer(bytes).filter(|_| from == flow);
                let answer = answer.filter(|answer| (answer.token, answer.last) == (token, last));
                count = count.or(answer.map(|answer| answer.count));
            });
        }
        if let Some(count) = count {
            return Ok(count);
        }
    }
}
