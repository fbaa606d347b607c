//! Asking politely: a few queries at a time, at a bounded rate, waiting longer at each retry.

use alloc::vec::Vec;
use core::net::Ipv6Addr;

use super::{Answer, Query, Refusal, SaError};
use crate::ib::agent::{Agent, Event, Reply, Transaction, TransferError};
use crate::ib::field::Field;
use crate::ib::mad::{GlobalRoute, Message, Method, Peer, Route};
use crate::{Duration, Instant};

/// The most queries that await an answer. An overloaded SA drops requests without a word.
const WINDOW: usize = 16;
/// The least time between requests, taken over a window's worth.
const SPACING: Duration = Duration::from_micros(500);
/// How long each attempt waits, in milliseconds.
const RECORD_WAITS: &[u64] = &[250, 500, 1000, 2000];
/// A table takes time to build, and its first segment, if lost, is resent after 2 s.
const TABLE_WAITS: &[u64] = &[3000, 5000];
const MAX_REDIRECTS: u8 = 3;
/// Thrice the node table of the largest possible subnet.
const MAX_TABLE_BYTES: u32 = 16 << 20;

#[derive(Debug)]
struct Pending<K> {
    key: K,
    query: Query,
    to: Peer,
    /// The waits of this attempt and those left.
    waits: &'static [u64],
    redirects: u8,
    /// The attempt that is out, if one is. Each has a new id, as the kernel demands.
    transaction: Option<Transaction>,
    not_before: Instant,
}

/// Carries queries to the SA, each under a key of the caller's. It does no I/O.
///
/// It has no queue: the caller holds its questions until there [is room](Self::room_at), and so
/// decides which goes first.
#[derive(Debug)]
pub struct Client<K> {
    agent: Agent,
    pending: Vec<Pending<K>>,
    next_slot: Instant,
}

impl<K> Default for Client<K> {
    fn default() -> Self {
        Self { agent: Agent::new(MAX_TABLE_BYTES), pending: Vec::new(), next_slot: Instant::ZERO }
    }
}

impl<K> Client<K> {
    /// The agent, which the caller connects to the wire.
    pub fn agent(&mut self) -> &mut Agent {
        &mut self.agent
    }

    /// When another query may be asked, or `None` if one must be answered first.
    pub fn room_at(&self) -> Option<Instant> {
        (self.pending.len() < WINDOW).then_some(self.next_slot)
    }

    /// Whether any query awaits its answer.
    pub fn is_waiting(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Starts a query.
    pub fn ask(&mut self, key: K, query: Query, to: Peer, now: Instant) {
        let table = query.0.header.method == Method::GET_TABLE;
        let waits = if table { TABLE_WAITS } else { RECORD_WAITS };
        let transaction = None;
        self.pending.push(Pending {
            key,
            query,
            to,
            waits,
            redirects: 0,
            transaction,
            not_before: now,
        });
        self.send_due(now);
    }

    /// Drops every query, unanswered.
    pub fn clear(&mut self) {
        self.pending.clear();
        self.agent.clear();
    }

    /// Runs timers, and gives the next query to have ended. Call it until it gives `None`.
    pub fn poll(&mut self, now: Instant) -> Option<(K, Result<Answer, SaError>)> {
        self.agent.expire(now);
        while let Some((transaction, event)) = self.agent.next_event() {
            let asked = |pending: &Pending<K>| pending.transaction == Some(transaction);
            if let Some(index) = self.pending.iter().position(asked)
                && let Some(outcome) = self.pending[index].conclude(event, now)
            {
                return Some((self.pending.remove(index).key, outcome));
            }
        }
        self.send_due(now);
        None
    }

    /// When [`poll`](Self::poll) next has work, if no MAD comes first.
    pub fn deadline(&self) -> Option<Instant> {
        let unsent = self.pending.iter().filter(|pending| pending.transaction.is_none());
        let resends = unsent.map(|pending| pending.not_before.max(self.next_slot));
        resends.chain(self.agent.deadline()).min()
    }

    fn send_due(&mut self, now: Instant) {
        for pending in &mut self.pending {
            if pending.transaction.is_none() && now >= pending.not_before.max(self.next_slot) {
                let wait = Duration::from_millis(pending.waits[0]);
                let request = pending.query.0.clone();
                pending.transaction =
                    Some(self.agent.send(pending.to, request, Reply::Expected, wait, now));
                // A quick "busy" buys no quicker retry than silence does.
                pending.not_before = now + wait;
                self.next_slot = self.next_slot.max(now - SPACING * (WINDOW as u32 - 1)) + SPACING;
            }
        }
    }
}

impl<K> Pending<K> {
    /// Takes the end of an attempt. Gives `None` if there is to be another.
    fn conclude(&mut self, event: Event, now: Instant) -> Option<Result<Answer, SaError>> {
        self.transaction = None;
        let (message, cut_short) = match event {
            Event::Received(_, message) => (message, false),
            Event::CutShort(message) => (message, true),
            Event::Failed(error @ TransferError::Silence) => {
                return self.retry(SaError::Transfer(error));
            }
            Event::Failed(error) => return Some(Err(SaError::Transfer(error))),
            Event::Sent => return Some(Err(SaError::Malformed)),
        };
        let (asked, got) = (&self.query.0.header, &message.header);
        let refusal = Refusal(got.status);
        if refusal == Refusal::BUSY {
            self.retry(SaError::Refused(refusal))
        } else if refusal == Refusal::REDIRECT
            && self.redirects < MAX_REDIRECTS
            && let Some(elsewhere) = redirection(&message, self.to)
        {
            (self.to, self.not_before) = (elsewhere, now);
            self.redirects += 1;
            None
        } else if got.status != 0 {
            Some(Err(SaError::Refused(refusal)))
        } else if (got.method, got.attribute) != (asked.method.response(), asked.attribute) {
            Some(Err(SaError::Malformed))
        } else {
            Some(Ok(Answer { message, cut_short }))
        }
    }

    fn retry(&mut self, error: SaError) -> Option<Result<Answer, SaError>> {
        self.waits = &self.waits[1..];
        self.waits.is_empty().then_some(Err(error))
    }
}

/// Reads the ClassPortInfo of a redirect. One that names no LID cannot be followed.
fn redirection(message: &Message, from: Peer) -> Option<Peer> {
    const GID: Field = Field::first(8, 128);
    const TRAFFIC_CLASS: Field = GID.then(8);
    const SL: Field = TRAFFIC_CLASS.then(4);
    const FLOW_LABEL: Field = SL.then(20);
    const LID: Field = FLOW_LABEL.then(16);
    const QPN: Field = Field::first(33, 24);
    const QKEY: Field = QPN.then(32);

    let info = message.data.get(..QKEY.end())?;
    let global = GlobalRoute {
        gid: Ipv6Addr::from_bits(GID.get(info)),
        flow_label: FLOW_LABEL.get(info),
        hop_limit: u8::MAX,
        traffic_class: TRAFFIC_CLASS.get(info),
    };
    let global = if global.gid.is_unspecified() { from.route.global } else { Some(global) };
    let route = Route { lid: LID.get(info), sl: SL.get(info), global, ..Route::default() };
    (route.lid != 0).then(|| Peer { route, qpn: QPN.get(info), qkey: QKEY.get(info), ..from })
}
