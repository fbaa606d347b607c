//! Listeners, and what becomes of a segment that belongs to no connection on this core.

use smoltcp::time::Instant;

use super::Tcp;
use super::connection::{Owner, Phase};
use super::handshake::{COOKIE_PERIOD, Offer};
use super::segment::{Control, Options, Segment, Tuple, header};
use super::time_wait::Remains;
use crate::Discard;
use crate::net::{Datagram, Network};
use crate::transport::memory::Arena;
use crate::transport::{Endpoint, Key, SocketError};

/// How many connections may wait to be accepted, unless the application says otherwise.
pub(crate) const DEFAULT_BACKLOG: usize = 1024;
/// Past this many, or a quarter of the slots, a SYN is answered with a cookie.
const MOST_HALF_OPEN: usize = 1024;
/// Where a TCP header keeps its checksum, which has served its purpose by now.
const CHECKSUM: usize = 16;

#[derive(Default)]
pub(super) struct Listener {
    endpoint: Endpoint,
    backlog: usize,
    /// The first and last of the connections that wait, which are linked through their owners.
    queue: Option<(u32, u32)>,
    waiting: usize,
    /// Until when a cookie that it gave out may come back.
    cookies_until: Option<Instant>,
}

impl Listener {
    fn expects_cookies(&self, now: Instant) -> bool {
        self.cookies_until.is_some_and(|until| now < until)
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting >= self.backlog
    }
}

impl Tcp {
    pub(crate) fn listen(
        &mut self,
        net: &Network,
        wanted: Endpoint,
        backlog: usize,
    ) -> Result<Key, SocketError> {
        if wanted.address.is_some_and(|address| address.is_multicast()) {
            return Err(SocketError::InvalidAddress);
        }
        let endpoint = self.ports.reserve(net, wanted)?;
        let index = self.listeners.take(|| Some(Listener::default()))?;
        self.listeners[index] =
            Listener { endpoint, backlog: backlog.max(1), ..Listener::default() };
        self.ports.bind(endpoint, index);
        Ok(self.listeners.issue(index))
    }

    pub(crate) fn listener_port(&self, key: Key) -> Result<u16, SocketError> {
        Ok(self.listeners.get(key)?.endpoint.port)
    }

    pub(crate) fn accept(&mut self, arena: &mut Arena, key: Key) -> Result<Key, SocketError> {
        self.listeners.get(key)?;
        while let Some(index) = self.dequeue(key.index) {
            let connection = &mut self.connections[index];
            // One that failed while it waited is of no use, unless it left something to read.
            let is_useful = connection.failure.is_none() || connection.news.readable;
            connection.owner = if is_useful { Owner::Application } else { Owner::Nobody };
            self.settle(arena, index);
            if is_useful {
                return Ok(self.connections.issue(index));
            }
        }
        Err(SocketError::WouldBlock)
    }

    /// Stops listening, and resets the connections that wait.
    pub(crate) fn close_listener(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        key: Key,
    ) -> Result<(), SocketError> {
        self.ports.unbind(self.listeners.revoke(key)?.endpoint);
        while let Some(index) = self.dequeue(key.index) {
            self.connections[index].abort(net, SocketError::Reset);
            self.connections[index].owner = Owner::Nobody;
            self.settle(arena, index);
        }
        self.listeners.release(key.index);
        Ok(())
    }

    /// Puts a connection whose handshake is over in its listener's queue.
    pub(super) fn enqueue(&mut self, listener: u32, index: u32) {
        self.half_open -= 1;
        self.connections[index].owner = Owner::Backlog(None);
        let Listener { queue, waiting, .. } = &mut self.listeners[listener];
        if let Some((_, last)) = *queue {
            self.connections[last].owner = Owner::Backlog(Some(index));
        }
        *queue = Some((queue.map_or(index, |(first, _)| first), index));
        *waiting += 1;
        self.incoming.push(listener);
    }

    fn dequeue(&mut self, listener: u32) -> Option<u32> {
        let Listener { queue, waiting, .. } = &mut self.listeners[listener];
        let (first, last) = queue.take()?;
        if let Owner::Backlog(Some(next)) = self.connections[first].owner {
            *queue = Some((next, last));
        }
        *waiting -= 1;
        Some(first)
    }

    /// Deals with a segment that matches no connection here. If it redeems a cookie, returns the
    /// half-open connection that it is for.
    #[inline(never)]
    pub(super) fn greet(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        segment: &Segment,
        datagram: &mut Datagram<'_>,
    ) -> Result<Option<u32>, Discard> {
        let (tuple, now) = (&Tuple::of(datagram, segment), net.now());
        let remains = self.time_wait.take(tuple, now);
        if let Some(remains) = remains
            && !(segment.is_request() && segment.header.seq >= remains.received)
        {
            self.answer_in_time_wait(net, tuple, segment, remains);
            return Ok(None);
        }
        let listener = self.ports.find(tuple.local, tuple.local_port);
        let listener = listener.and_then(|index| self.listeners.key(index));
        if segment.is_request() {
            if let Some(listener) = listener {
                self.answer_request(net, arena, tuple, segment, listener, remains)?;
            } else if self.ports.elsewhere(tuple.local_port).count() == 0
                || !self.pass_on(net, tuple, datagram)
            {
                tuple.refuse(net, segment);
                return Err(Discard::PortClosed);
            }
            return Ok(None);
        }

        let baker = listener.filter(|key| self.listeners[key.index].expects_cookies(now));
        if let Some(listener) = baker
            && !matches!(segment.header.control, Control::Syn | Control::Rst)
            && let Some(offer) = self.sequencer.redeem(tuple, &segment.header, now)
            && let Some(ack) = segment.header.ack
        {
            if self.listeners[listener.index].is_full() {
                return Err(Discard::BacklogFull);
            }
            let index = self.open(arena, *tuple, ack - 1, Owner::Listener(listener), now);
            let index = index.map_err(|error| turn_away(net, tuple, segment, error))?;
            self.connections[index].agree(net, offer);
            self.connections[index].sender.forget_timing();
            return Ok(Some(index));
        }
        if self.pass_on(net, tuple, datagram) {
            return Ok(None);
        }
        // It may have overtaken the segment that redeems its cookie, which a reset would spoil.
        if baker.is_none() {
            tuple.refuse(net, segment);
        }
        Err(Discard::PortClosed)
    }

    /// Answers a SYN, with a cookie once too many connections are half open.
    fn answer_request(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        tuple: &Tuple,
        syn: &Segment,
        listener: Key,
        remains: Option<Remains>,
    ) -> Result<(), Discard> {
        let (offer, now) = (Offer::of(syn), net.now());
        let mss = tuple.path_mss(net).ok_or(Discard::NoRoute)?;
        if self.listeners[listener.index].is_full() {
            return Err(Discard::BacklogFull);
        }
        // With no slot for the connection, a refusal now is clearer than a reset after a cookie.
        if self.half_open >= (self.limits.connections / 4).min(MOST_HALF_OPEN)
            && !self.connections.is_full()
        {
            self.listeners[listener.index].cookies_until = Some(now + COOKIE_PERIOD * 2);
            let cookie = self.sequencer.cookie(tuple, &offer, now);
            let (answer, options) = offer.answer(cookie, mss, self.limits.receive_buffer);
            tuple.send(net, answer, &options);
            return Ok(());
        }
        let first = self.sequencer.first(tuple, remains, now);
        let index = self.open(arena, *tuple, first, Owner::Listener(listener), now);
        let index = index.map_err(|error| turn_away(net, tuple, syn, error))?;
        self.connections[index].agree(net, offer);
        self.connections[index].send_syn(net);
        self.settle(arena, index);
        Ok(())
    }

    /// Acknowledges a repeated FIN, or an old SYN. A peer that has moved on resets that ACK, which
    /// frees the tuple.
    fn answer_in_time_wait(
        &mut self,
        net: &mut Network,
        tuple: &Tuple,
        segment: &Segment,
        remains: Remains,
    ) {
        let control = segment.header.control;
        if control == Control::Rst && segment.header.seq == remains.received {
            return;
        }
        self.time_wait.insert(tuple, remains, net.now());
        if segment.len + control.len() > 0 && control != Control::Rst {
            tuple.send(
                net,
                header(Control::None, remains.sent, Some(remains.received), 0),
                &Options::default(),
            );
        }
    }

    /// Hands a segment to the next core that may own its connection: the likeliest first, then
    /// each in turn, then back to where it arrived. Returns `false` when it has been round.
    ///
    /// The segment's checksum field carries where it arrived, and how many cores it has visited.
    fn pass_on(&self, net: &mut Network, tuple: &Tuple, datagram: &mut Datagram<'_>) -> bool {
        let (core, cores) = (net.core(), net.cores());
        let note = &mut datagram.bytes[datagram.payload_at + CHECKSUM..][..2];
        let (origin, visits) =
            if datagram.handed_over { (note[0], note[1]) } else { (core as u8, 0) };
        let port = tuple.local_port;
        let next = match usize::from(visits) {
            visits if cores == 1 || visits >= cores => return false,
            0 if self.ports.find(tuple.local, port).is_some() => net.home_core(tuple.remote),
            0 => self.ports.stand_in(port, tuple.remote).unwrap_or(usize::from(port) % cores),
            _ => (core + 1) % cores,
        };
        let next = match usize::from(origin) {
            origin if usize::from(visits) + 1 == cores => origin,
            origin if origin == next => (next + 1) % cores,
            _ => next,
        };
        note.copy_from_slice(&[origin, visits + 1]);
        net.hand_off(next, datagram);
        true
    }

    /// Hands on a segment that acknowledges some other SYN than that of the half-open connection
    /// at `index`. The peer's SYN may have reached two cores, and a reset would end the one it chose.
    #[inline(never)]
    pub(super) fn pass_on_stray(
        &self,
        net: &mut Network,
        index: u32,
        segment: &Segment,
        datagram: &mut Datagram<'_>,
    ) -> bool {
        let connection = &self.connections[index];
        segment.header.ack.is_some_and(|ack| ack != connection.sender.sent)
            && segment.header.control != Control::Rst
            && self.pass_on(net, &connection.tuple, datagram)
    }

    /// Takes a segment for a connection that is not open yet, and queues the connection if that
    /// completes a listener's handshake.
    #[inline(never)]
    pub(super) fn advance_handshake(
        &mut self,
        net: &mut Network,
        index: u32,
        segment: &Segment,
    ) -> Result<(), Discard> {
        let connection = &mut self.connections[index];
        let Owner::Listener(key) = connection.owner else {
            return connection.shake_hands(net, &mut self.engine, segment);
        };
        let Ok(listener) = self.listeners.get(key) else {
            connection.abort(net, SocketError::Reset);
            return Err(Discard::PortClosed);
        };
        if listener.is_full() && segment.header.control != Control::Rst {
            return Err(Discard::BacklogFull);
        }
        connection.shake_hands(net, &mut self.engine, segment)?;
        if connection.phase == Phase::Open {
            self.enqueue(key.index, index);
        }
        Ok(())
    }
}

/// Refuses a peer for want of a slot or of memory.
fn turn_away(net: &mut Network, tuple: &Tuple, segment: &Segment, error: SocketError) -> Discard {
    tuple.refuse(net, segment);
    if error == SocketError::OutOfMemory { Discard::SocketMemory } else { Discard::ConnectionLimit }
}
