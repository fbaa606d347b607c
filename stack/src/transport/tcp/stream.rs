//! What the application does to a connection.

use core::mem::replace;
use core::net::SocketAddr;
use core::time::Duration;

use smoltcp::time;

use super::connection::{Connection, Owner, Phase};
use super::output::send_fresh;
use super::segment::{Control, NEVER, Tuple};
use super::table::Tcp;
use super::timeout::Flight;
use crate::net::{Cast, Network};
use crate::transport::memory::{Arena, Pressure};
use crate::transport::{Key, SocketError};

/// A write of this many segments loses little by ending in a short one.
const LARGE_WRITE: usize = 8;
/// What a stream may still have unacknowledged when socket memory is used up.
const RATION: usize = 4096;

/// Where the bytes of a write come from.
pub(crate) enum Source<'a, F = fn(&mut [u8]) -> usize> {
    Slice(&'a [u8]),
    /// It writes in the send ring, and returns how many bytes.
    Filler(F),
}

/// How a stream's sending is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamStats {
    /// The smoothed round trip, to the microsecond.
    pub round_trip: Duration,
    /// How long a lone segment would now wait before being sent again.
    pub resend_timeout: Duration,
    /// How many segments have been sent again.
    pub resent_segments: u32,
    /// The most payload that a segment carries.
    pub segment_size: u16,
}

impl Tcp {
    pub(crate) fn connect(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        remote: SocketAddr,
    ) -> Result<Key, SocketError> {
        if remote.port() == 0 || remote.ip().is_unspecified() || remote.ip().is_multicast() {
            return Err(SocketError::InvalidAddress);
        }
        let path = net.path(remote.ip()).ok_or(SocketError::NoRoute)?;
        if path.cast != Cast::Unicast {
            return Err(SocketError::InvalidAddress);
        }
        let tuple = |port| Tuple::new(SocketAddr::new(path.source, port), remote);
        // With the peer's own port, a connection to ourselves would answer its own SYN.
        let is_free = |port| port != remote.port() && self.flows.find(&tuple(port)).is_none();
        let (tuple, now) = (tuple(self.ports.pick(net, remote, is_free)?), net.now());
        let first = self.sequencer.first(&tuple, self.time_wait.take(&tuple, now), now);
        let index = self.open(arena, tuple, first, Owner::Application, now)?;
        self.connections[index].send_syn(net);
        self.connections[index].sender.departing = Some(first);
        self.departing.push(index);
        self.settle(arena, index);
        Ok(self.connections.issue(index))
    }

    /// Shows `read` some unread bytes, and consumes as many as it returns. Gives 0 at the stream's end.
    #[inline]
    pub(crate) fn read(
        &mut self,
        arena: &mut Arena,
        key: Key,
        read: impl FnOnce(&[u8]) -> usize,
    ) -> Result<usize, SocketError> {
        let connection = self.connections.get_mut(key)?;
        if connection.machine.unread() == 0 {
            return match connection.failure {
                _ if connection.receiver.finished => Ok(0),
                failure => Err(failure.unwrap_or(SocketError::WouldBlock)),
            };
        }
        let taken = self.engine.read(&mut connection.machine, read);
        if connection.has_window_news() {
            connection.owe_ack();
            self.egress.push(key.index);
        }
        self.set_alarm(arena, key.index);
        Ok(taken)
    }

    /// How many bytes may be written now.
    #[inline]
    pub(crate) fn write_room(&mut self, arena: &Arena, key: Key) -> Result<usize, SocketError> {
        self.connections.get_mut(key)?.write_room(arena)
    }

    /// Takes as many bytes from `source` as there is room for, and returns how many.
    ///
    /// They go into packets at once, while they are in hand, since getting them back from smoltcp
    /// costs more than all the rest of sending. But small writes after the first wait for the next
    /// poll, to share their packets.
    #[inline]
    pub(crate) fn write(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        key: Key,
        source: Source<'_, impl FnOnce(&mut [u8]) -> usize>,
    ) -> Result<usize, SocketError> {
        let connection = self.connections.get_mut(key)?;
        let room = connection.write_room(arena)?;
        connection.refresh_window(&mut self.engine);
        let now = net.now();
        let header = connection.header(Control::None, connection.sender.end, now);
        let Connection { tuple, sender, machine, .. } = connection;
        let was_drained = sender.is_drained();
        let ((bytes, offered), unkept) = match source {
            Source::Slice(bytes) => {
                let bytes = &bytes[..bytes.len().min(room)];
                ((bytes, room), Some(bytes))
            }
            Source::Filler(fill) => (self.engine.write_with(machine, room, fill), None),
        };
        let len = bytes.len();
        sender.end += len;

        let is_large = len == offered || len >= LARGE_WRITE * sender.mss;
        let is_prompt = is_large || replace(&mut connection.wrote_after, self.polls) != self.polls;
        // A server's short reply stands in for an ACK, and is paced by the requests.
        let is_reply =
            connection.is_accepted && connection.receiver.ack_due != NEVER && len <= sender.mss;
        let allowance = if is_reply { 1 } else { self.gate.allowance(sender) };
        if is_prompt
            && let Some((run, segments)) = send_fresh(net, tuple, sender, header, bytes, allowance)
        {
            // With nothing else to share a burst with, the peer may as well work while we tidy up.
            if self.gate.is_idle() && self.ready.is_empty() && self.departing.is_empty() {
                net.flush();
            }
            sender.departing.get_or_insert(run.start);
            sender.note_sent(run, segments, now);
            if !is_reply {
                connection.ticket = self.gate.issue(sender, segments, now);
            }
            connection.receiver.note_ack_sent();
            self.departing.push(key.index);
        }

        if let Some(bytes) = unkept {
            connection.rewind(&mut self.engine, header.seq);
            self.engine.write(&mut connection.machine, bytes);
        }
        if connection.sender.has_work() {
            self.egress.push(key.index);
        }
        if was_drained {
            (connection.vigil.progress_at, connection.footprint.send.at) = (now, 0);
        }
        connection.awaits_room |= len == room;
        connection.footprint.send.advance(len, connection.machine.send_capacity);
        arena.charge(&mut connection.plot, connection.footprint.total());
        self.set_alarm(arena, key.index);
        Ok(len)
    }

    pub(crate) fn shutdown(&mut self, net: &Network, key: Key) -> Result<(), SocketError> {
        let connection = self.connections.get_mut(key)?;
        if let Some(failure) = connection.failure {
            return Err(failure);
        }
        if connection.sender.is_drained() {
            connection.vigil.progress_at = net.now();
        }
        connection.sender.closing = true;
        self.egress.push(key.index);
        Ok(())
    }

    /// Takes the handle back. The connection finishes by itself if `gently`, or else is reset.
    pub(crate) fn close(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        key: Key,
        gently: bool,
    ) -> Result<(), SocketError> {
        let connection = self.connections.revoke(key)?;
        (connection.owner, connection.vigil.progress_at) = (Owner::Nobody, net.now());
        // A FIN would tell the peer that all it sent was read (RFC 2525 §2.17).
        if gently && connection.phase == Phase::Open && connection.machine.unread() == 0 {
            connection.sender.closing = true;
        } else {
            connection.abort(net, SocketError::Reset);
        }
        self.settle(arena, key.index);
        Ok(())
    }

    /// Resets the peers that would otherwise wait for ever on a stack that is going away.
    #[cfg(feature = "std")]
    pub(crate) fn abandon(&mut self, net: &mut Network) {
        for index in 0..self.connections.len() {
            let connection = &mut self.connections[index];
            // A peer that has been sent everything, FIN included, is left to read it.
            if connection.owner != Owner::Nobody || connection.sender.has_work() {
                connection.abort(net, SocketError::Reset);
            }
        }
    }

    pub(crate) fn set_keep_alive(
        &mut self,
        net: &Network,
        arena: &mut Arena,
        key: Key,
        idle: Option<Duration>,
    ) -> Result<(), SocketError> {
        let (vigil, idle) = (&mut self.connections.get_mut(key)?.vigil, idle.map(bounded));
        if replace(&mut vigil.keep_alive, idle) != idle
            && let Some(idle) = idle
        {
            // However long the peer has been silent, it has the whole timeout to answer a probe.
            vigil.heard_at = vigil.heard_at.max(net.now() - idle);
        }
        self.set_alarm(arena, key.index);
        Ok(())
    }

    pub(crate) fn set_timeout(
        &mut self,
        arena: &mut Arena,
        key: Key,
        timeout: Duration,
    ) -> Result<(), SocketError> {
        self.connections.get_mut(key)?.vigil.timeout = bounded(timeout);
        self.set_alarm(arena, key.index);
        Ok(())
    }

    /// Our end and the peer's.
    pub(crate) fn addresses(&self, key: Key) -> Result<(SocketAddr, SocketAddr), SocketError> {
        let Tuple { local, remote, local_port, remote_port } = self.connections.get(key)?.tuple;
        Ok(((local, local_port).into(), (remote, remote_port).into()))
    }

    #[inline]
    pub(crate) fn unread(&self, key: Key) -> Result<usize, SocketError> {
        Ok(self.connections.get(key)?.machine.unread())
    }

    #[inline]
    pub(crate) fn unacknowledged(&self, key: Key) -> Result<usize, SocketError> {
        let Connection { sender, machine, .. } = self.connections.get(key)?;
        // The sender counts an unanswered SYN, and smoltcp may not have seen the latest ACK.
        Ok(sender.queued().min(machine.queued()))
    }

    pub(crate) fn stats(&self, key: Key) -> Result<StreamStats, SocketError> {
        let sender = &self.connections.get(key)?.sender;
        Ok(StreamStats {
            round_trip: sender.timeout.round_trip().into(),
            resend_timeout: sender.timeout.get(Flight::Lone).into(),
            resent_segments: sender.resent_segments,
            segment_size: sender.mss as u16,
        })
    }
}

impl Connection {
    #[inline]
    fn write_room(&mut self, arena: &Arena) -> Result<usize, SocketError> {
        match (self.failure, self.phase) {
            (Some(failure), _) => return Err(failure),
            _ if self.sender.closing => return Err(SocketError::Shutdown),
            (_, Phase::Open) => {}
            _ => return Err(SocketError::WouldBlock),
        }
        let mut allowed = self.machine.send_capacity;
        if arena.pressure() == Pressure::Full {
            allowed = allowed.min(self.footprint.send.furthest.max(RATION));
        }
        let room = allowed.saturating_sub(self.sender.queued());
        self.awaits_room |= room == 0;
        if room == 0 { Err(SocketError::WouldBlock) } else { Ok(room) }
    }

    /// Whether reading has doubled the window, and by enough to use (RFC 9293 §3.8.6.2.2).
    #[inline]
    fn has_window_news(&self) -> bool {
        let (window, room) = self.window_and_room();
        window <= room / 2
            && room - window >= self.sender.mss.min(self.machine.receive_capacity / 2)
            && !self.receiver.finished
    }
}

/// Keeps a caller's duration from 0, which would spin, and from overflowing the clock.
fn bounded(duration: Duration) -> time::Duration {
    duration.clamp(Duration::from_millis(1), Duration::from_secs(u32::MAX.into())).into()
}
