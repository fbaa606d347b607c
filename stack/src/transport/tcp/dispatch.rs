//! From a received segment, or an ICMP error, to its connection.

use super::connection::{Owner, Phase};
use super::engine::LONGEST_PAYLOAD;
use super::segment::{Control, Segment, Seq, Tuple, within};
use super::table::Tcp;
use super::time_wait::Remains;
use crate::Discard;
use crate::net::{Datagram, Network, Notice, NoticeKind};
use crate::transport::SocketError;
use crate::transport::memory::Arena;

impl Tcp {
    #[inline]
    pub(crate) fn deliver(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        datagram: &mut Datagram<'_>,
    ) -> Result<(), Discard> {
        let segment = Segment::parse(datagram.payload());
        let segment = segment.ok_or(Discard::Malformed)?;
        if segment.len > LONGEST_PAYLOAD {
            return Err(Discard::Malformed);
        }

        let index = match self.flows.route(datagram, &segment) {
            Some(index)
                if self.connections[index].phase == Phase::SynReceived
                    && self.pass_on_stray(net, index, &segment, datagram) =>
            {
                return Ok(());
            }
            Some(index) => index,
            None => match self.greet(net, arena, &segment, datagram)? {
                Some(index) => index,
                None => return Ok(()),
            },
        };
        let outcome = self.take_segment(net, arena, index, &segment, datagram.bytes);
        self.settle(arena, index);
        outcome
    }

    #[inline]
    fn take_segment(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        index: u32,
        segment: &Segment,
        packet: &mut [u8],
    ) -> Result<(), Discard> {
        if self.connections[index].phase != Phase::Open {
            self.advance_handshake(net, index, segment)?;
            if self.connections[index].phase != Phase::Open
                || segment.header.control == Control::Syn
            {
                return Ok(());
            }
        }
        let connection = &mut self.connections[index];
        if let Some(tray) = self.tray.take() {
            (connection.machine.tray, self.borrower) = (Some(tray), Some(index));
        }
        let unacknowledged = connection.sender.unacknowledged;
        let outcome = connection.receive(net, &mut self.engine, arena, segment, packet);
        if connection.sender.unacknowledged != unacknowledged
            && let Some(ticket) = connection.ticket
        {
            self.gate.answer(&connection.sender, ticket, net.now());
        }
        if connection.phase == Phase::Ended && connection.machine.is_in_time_wait() {
            let remains =
                Remains { sent: connection.sender.sent, received: connection.receiver.next };
            self.time_wait.insert(&connection.tuple, remains, net.now());
        }
        outcome
    }

    /// Takes a segment for a connection that is not open yet, and queues the connection if that
    /// completes a listener's handshake.
    #[inline(never)]
    fn advance_handshake(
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

    /// Takes an ICMP error, if it quotes a segment that is in flight (RFC 5927 §4.1).
    pub(crate) fn notify(&mut self, net: &mut Network, arena: &mut Arena, notice: &Notice) {
        let Some(index) = self.flows.find(&Tuple::new(notice.local, notice.remote)) else { return };
        let connection = &mut self.connections[index];
        let sender = &connection.sender;
        if !within(sender.unacknowledged - 1, Seq(notice.sequence as i32), sender.sent) {
            return;
        }
        match (notice.kind, connection.phase) {
            (NoticeKind::TooBig(mtu), Phase::Open) => {
                let before = sender.mss;
                net.lower_path_mtu(connection.tuple.remote, mtu);
                connection.sender.follow_path(connection.tuple.path_mss(net), net.now());
                if connection.sender.mss < before {
                    connection.sender.resend_all();
                }
            }
            (NoticeKind::TooBig(_), _) => {}
            // Routes come back, so an open connection only takes note (RFC 1122 §4.2.3.9).
            (_, Phase::Open) => connection.vigil.suspicion = SocketError::Unreachable,
            (NoticeKind::PortUnreachable, _) => connection.fail(SocketError::Refused),
            (NoticeKind::Unreachable, _) => connection.fail(SocketError::Unreachable),
        }
        self.settle(arena, index);
    }
}
