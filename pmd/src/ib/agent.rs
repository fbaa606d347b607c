//! The MAD layer: whole messages in and out, with RMPP hidden beneath.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use super::mad::{DATA_LEN, Datagram, HEADERS_LEN, Header, MAD_LEN, Message, Peer};
use super::rmpp::{Ack, Fault, Packet, Receiver, Sender};
use crate::{Duration, Instant};

/// How many transactions other ports may have open with us.
const MAX_INCOMING: usize = 64;

/// Names a request together with its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transaction {
    id: u64,
    lid: u16,
    /// Whether we made the request.
    ours: bool,
}

impl Transaction {
    /// All that a requester sends has the response bit clear, and all that a responder sends has
    /// it set, acknowledgements and aborts included.
    fn of(header: &Header, peer: &Peer, ours: bool) -> Self {
        // The kernel writes its own number in the top half of a request's id.
        let id = if ours { header.transaction & u64::from(u32::MAX) } else { header.transaction };
        Self { id, lid: peer.route.lid, ours }
    }
}

/// Whether a message calls for a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The transaction lasts until the reply has arrived.
    Expected,
    /// It ends once the message is delivered.
    NotExpected,
}

/// How a transaction failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransferError {
    /// No reply began within the caller's timeout.
    #[error("no answer came")]
    Silence,
    /// We gave up on a transfer.
    #[error("the transfer was abandoned, as {0}")]
    Abandoned(Fault),
    /// The other side did.
    #[error("the other side ended the transfer, as {0}")]
    Halted(Fault),
}

/// What became of a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A reply arrived, or another port's request.
    Received(Peer, Message),
    /// A message that needs RMPP came without it and filled its MAD, so the rest may be missing.
    CutShort(Message),
    /// A message that expects no reply is on its way, and acknowledged if it went by RMPP.
    Sent,
    /// It failed. No part of a message is passed on.
    Failed(TransferError),
}

/// Our message, on its way out.
#[derive(Debug)]
enum Outbound {
    Nothing,
    Sending(Sender),
    AwaitingReply(Instant),
}

#[derive(Debug)]
struct Exchange {
    peer: Peer,
    /// The headers of everything that we send.
    header: Header,
    timeout: Duration,
    reply: Reply,
    outbound: Outbound,
    inbound: Option<(Header, Receiver)>,
}

impl Exchange {
    fn new(peer: Peer, header: Header) -> Self {
        let (timeout, reply) = (Duration::ZERO, Reply::NotExpected);
        Self { peer, header, timeout, reply, outbound: Outbound::Nothing, inbound: None }
    }

    fn datagram(&self, packet: Packet<'_>) -> Datagram {
        Datagram { to: self.peer, mad: packet.emit(&self.header), answer_within: None }
    }

    /// Whether the caller has yet to hear how it ends.
    fn is_open(&self) -> bool {
        !matches!(self.outbound, Outbound::Nothing)
            || self.inbound.as_ref().is_some_and(|(_, receiver)| !receiver.is_finished())
    }

    fn deadline(&self) -> Option<Instant> {
        match &self.outbound {
            Outbound::Sending(sender) => Some(sender.deadline()),
            Outbound::AwaitingReply(deadline) => Some(*deadline),
            Outbound::Nothing => self.inbound.as_ref().map(|(_, receiver)| receiver.deadline()),
        }
    }
}

/// Runs the transactions of one port. It does no I/O: feed it MADs and the time, and send on
/// whatever [`next_datagram`](Self::next_datagram) gives.
#[derive(Debug)]
pub struct Agent {
    limit: usize,
    last_id: u32,
    exchanges: BTreeMap<Transaction, Exchange>,
    datagrams: VecDeque<Datagram>,
    events: VecDeque<(Transaction, Event)>,
}

impl Agent {
    /// Makes an agent that refuses messages of more than `limit` bytes of data.
    pub fn new(limit: u32) -> Self {
        Self {
            limit: limit as usize,
            last_id: 0,
            exchanges: BTreeMap::new(),
            datagrams: VecDeque::new(),
            events: VecDeque::new(),
        }
    }

    /// Sends a message. A request is given a new id; a response keeps its request's.
    ///
    /// `timeout` bounds each wait for an acknowledgement, and then the wait for a reply to begin.
    /// A reply that has begun is timed by the receiver, so a long table needs no long timeout.
    pub fn send(
        &mut self,
        to: Peer,
        Message { mut header, data }: Message,
        reply: Reply,
        timeout: Duration,
        now: Instant,
    ) -> Transaction {
        let ours = !header.method.is_response();
        if ours {
            self.last_id = self.last_id.wrapping_add(1);
            header.transaction = self.last_id.into();
        }
        let transaction = Transaction::of(&header, &to, ours);
        let outbound = if data.len() > self.limit {
            let refusal = TransferError::Abandoned(Fault::NoRoom);
            self.events.push_back((transaction, Event::Failed(refusal)));
            return transaction;
        } else if header.method.is_segmented() || data.len() > DATA_LEN {
            Outbound::Sending(Sender::new(data, timeout, now))
        } else {
            let answer_within = (reply == Reply::Expected).then_some(timeout);
            self.datagrams.push_back(Datagram { to, mad: header.emit(&data), answer_within });
            if reply == Reply::NotExpected {
                self.events.push_back((transaction, Event::Sent));
                return transaction;
            }
            Outbound::AwaitingReply(now + timeout)
        };
        let inbound = self.exchanges.remove(&transaction).and_then(|request| request.inbound);
        let exchange = Exchange { peer: to, header, timeout, reply, outbound, inbound };
        self.exchanges.insert(transaction, exchange);
        transaction
    }

    /// Forgets every transaction. Late replies to them will be ignored.
    pub fn clear(&mut self) {
        *self = Self { last_id: self.last_id, ..Self::new(self.limit as u32) };
    }

    /// Takes a MAD from the wire.
    pub fn receive(&mut self, from: Peer, mad: &[u8], now: Instant) {
        let Some(header) = Header::parse(mad) else { return };
        let transaction = Transaction::of(&header, &from, header.method.is_response());
        let packet = Packet::parse(mad).transpose();
        let Some(packet) = packet else {
            return self.receive_plain(transaction, from, header, mad);
        };
        let mut exchange = match self.exchanges.remove(&transaction) {
            Some(exchange) => exchange,
            None if transaction.ours => return,
            None => Exchange::new(from, Header { method: header.method.reversed(), ..header }),
        };
        let outcome = match packet {
            Ok(Packet::Halt(fault)) => Err(TransferError::Halted(fault)),
            _ => packet
                .and_then(|packet| self.advance(transaction, &mut exchange, header, packet, now))
                .map_err(TransferError::Abandoned),
        };
        self.settle(transaction, exchange, outcome);
    }

    fn receive_plain(&mut self, transaction: Transaction, from: Peer, header: Header, mad: &[u8]) {
        if transaction.ours {
            let asked = self.exchanges.get(&transaction);
            if !asked.is_some_and(|asked| asked.reply == Reply::Expected && asked.is_open()) {
                return;
            }
            self.exchanges.remove(&transaction);
        }
        let message = Message { header, data: Vec::from(&mad[HEADERS_LEN..]) };
        let cut_short = header.method.is_segmented() && header.status == 0 && mad.len() == MAD_LEN;
        let event =
            if cut_short { Event::CutShort(message) } else { Event::Received(from, message) };
        self.events.push_back((transaction, event));
    }

    fn advance(
        &mut self,
        transaction: Transaction,
        exchange: &mut Exchange,
        header: Header,
        packet: Packet<'_>,
        now: Instant,
    ) -> Result<(), Fault> {
        match packet {
            Packet::Data(_) if transaction.ours && exchange.reply == Reply::NotExpected => {}
            Packet::Data(segment) => {
                if exchange.inbound.is_none() {
                    let opened = Receiver::open(&segment, self.limit, now);
                    let Some(receiver) = opened else { return Ok(()) };
                    if transaction.ours {
                        // The reply proves that the request arrived, acknowledged or not.
                        exchange.outbound = Outbound::Nothing;
                    } else if self.incoming() >= MAX_INCOMING {
                        return Err(Fault::NoRoom);
                    }
                    exchange.inbound = Some((header, receiver));
                }
                let Some((header, receiver)) = &mut exchange.inbound else { return Ok(()) };
                let outcome = receiver.accept(&segment, now)?;
                if let Some(data) = outcome.data {
                    let message = Message { header: *header, data };
                    self.events.push_back((transaction, Event::Received(exchange.peer, message)));
                }
                self.datagrams.extend(outcome.ack.map(|ack| exchange.datagram(Packet::Ack(ack))));
            }
            Packet::Ack(ack) => {
                if let Outbound::Sending(sender) = &mut exchange.outbound
                    && sender.acknowledge(ack, now)?
                {
                    exchange.outbound = if exchange.reply == Reply::Expected {
                        Outbound::AwaitingReply(now + exchange.timeout)
                    } else {
                        self.events.push_back((transaction, Event::Sent));
                        Outbound::Nothing
                    };
                }
                // A repeat of the last acknowledgement means that our switch went missing.
                if let Outbound::AwaitingReply(_) = exchange.outbound {
                    let switch = exchange.datagram(Packet::Ack(Ack::SWITCH));
                    let answer_within = Some(exchange.timeout);
                    self.datagrams.push_back(Datagram { answer_within, ..switch });
                }
            }
            Packet::Halt(_) => {}
        }
        Ok(())
    }

    fn incoming(&self) -> usize {
        self.exchanges.keys().filter(|transaction| !transaction.ours).count()
    }

    /// Puts an exchange back if it has more to do, or tells both sides that it has failed.
    fn settle(
        &mut self,
        transaction: Transaction,
        exchange: Exchange,
        outcome: Result<(), TransferError>,
    ) {
        if let Err(TransferError::Abandoned(fault)) = outcome {
            self.datagrams.push_back(exchange.datagram(Packet::Halt(fault)));
        }
        match outcome {
            Err(error) if exchange.is_open() => {
                self.events.push_back((transaction, Event::Failed(error)));
            }
            _ if exchange.deadline().is_some() => _ = self.exchanges.insert(transaction, exchange),
            _ => {}
        }
    }

    /// Runs the timers that are due.
    pub fn expire(&mut self, now: Instant) {
        let is_due = |_: &_, exchange: &mut Exchange| exchange.deadline() <= Some(now);
        let due: Vec<_> = self.exchanges.extract_if(.., is_due).collect();
        for (transaction, mut exchange) in due {
            let outcome = match &mut exchange.outbound {
                Outbound::Sending(sender) => sender.expire(now).map_err(TransferError::Abandoned),
                Outbound::AwaitingReply(_) => Err(TransferError::Silence),
                Outbound::Nothing => match exchange.is_open() {
                    true => Err(TransferError::Abandoned(Fault::TooSlow)),
                    false => continue,
                },
            };
            self.settle(transaction, exchange, outcome);
        }
    }

    /// When [`expire`](Self::expire) next has work.
    pub fn deadline(&self) -> Option<Instant> {
        self.exchanges.values().filter_map(Exchange::deadline).min()
    }

    /// The next MAD to send.
    pub fn next_datagram(&mut self) -> Option<Datagram> {
        self.datagrams.pop_front().or_else(|| {
            self.exchanges.values_mut().find_map(|exchange| {
                let Outbound::Sending(sender) = &mut exchange.outbound else { return None };
                let mad = sender.next_segment()?.emit(&exchange.header);
                Some(Datagram { to: exchange.peer, mad, answer_within: None })
            })
        })
    }

    /// The next piece of news.
    pub fn next_event(&mut self) -> Option<(Transaction, Event)> {
        self.events.pop_front()
    }
}
