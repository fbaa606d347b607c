//! What becomes of a segment that belongs to no connection on this core.

use super::connection::Owner;
use super::handshake::{COOKIE_PERIOD, Offer};
use super::segment::{Control, Header, Options, Segment, Tuple, header};
use super::stamps::Stamp;
use super::table::Tcp;
use super::time_wait::Remains;
use crate::Discard;
use crate::net::{Datagram, Network};
use crate::transport::memory::Arena;
use crate::transport::{Key, SocketError};

/// Past this many, or a quarter of the slots, a SYN is answered with a cookie.
const MOST_HALF_OPEN: usize = 1024;

impl Tcp {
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
            tuple.send(net, Header { stamp: self.stamp_for(net, tuple, syn), ..answer }, &options);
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
            let ack = header(Control::None, remains.sent, Some(remains.received), 0);
            let ack = Header { stamp: self.stamp_for(net, tuple, segment), ..ack };
            tuple.send(net, ack, &Options::default());
        }
    }

    /// The timestamp of an answer to `segment` from outside any connection.
    fn stamp_for(&self, net: &Network, tuple: &Tuple, segment: &Segment) -> Option<Stamp> {
        let echo = segment.header.stamp?.value;
        Some(Stamp::new(self.sequencer.stamp_origin(tuple), net.now(), echo))
    }
}

/// Refuses a peer for want of a slot or of memory.
fn turn_away(net: &mut Network, tuple: &Tuple, segment: &Segment, error: SocketError) -> Discard {
    tuple.refuse(net, segment);
    if error == SocketError::OutOfMemory { Discard::SocketMemory } else { Discard::ConnectionLimit }
}
