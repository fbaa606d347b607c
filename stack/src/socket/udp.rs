//! Sending and receiving datagrams.

use core::net::{IpAddr, SocketAddr};

use super::UdpSocket;
use crate::Stack;
use crate::transport::{Arrival, Departure, Endpoint, SocketError};

impl UdpSocket {
    /// Binds `local`.
    ///
    /// To span cores, bind the same address and port on each. A unicast datagram then goes to one
    /// of them, and a broadcast to all.
    #[cfg(feature = "udp")]
    pub fn bind(stack: &mut Stack, local: impl Into<Endpoint>) -> Result<Self, SocketError> {
        stack.transport.udp.bind(&stack.net, &mut stack.transport.arena, local.into()).map(Self)
    }

    /// Sends up to 65,507 bytes to a host, a broadcast address or a group.
    ///
    /// They go straight into packets. A lone datagram leaves at once, and several leave with the next
    /// poll. If the port's queue is full this would block: try again
    /// after the next poll.
    #[inline]
    pub fn send_to(
        self,
        stack: &mut Stack,
        bytes: &[u8],
        to: SocketAddr,
    ) -> Result<(), SocketError> {
        stack.transport.udp.send(&mut stack.net, self.0, bytes, None, &to)
    }

    /// Like [`send_to`](Self::send_to), but `write` fills in all `len` bytes in place.
    #[inline]
    pub fn send_with(
        self,
        stack: &mut Stack,
        len: usize,
        to: SocketAddr,
        write: impl FnOnce(&mut [u8]),
    ) -> Result<(), SocketError> {
        stack.transport.udp.send_with(&mut stack.net, self.0, len, to, write)
    }

    /// Answers a datagram, from the address that it was sent to if that is one of ours.
    #[inline]
    pub fn reply(
        self,
        stack: &mut Stack,
        bytes: &[u8],
        arrival: &Arrival,
    ) -> Result<(), SocketError> {
        let source = arrival.unicast.then_some(&arrival.to);
        stack.transport.udp.send(&mut stack.net, self.0, bytes, source, &arrival.from)
    }

    /// Sends one datagram past the routes and the neighbor table, as a DHCP server or relay must.
    /// There is [no route](SocketError::NoRoute) to a link address of another kind than the link's.
    pub fn send_by(
        self,
        stack: &mut Stack,
        bytes: &[u8],
        to: SocketAddr,
        departure: Departure,
    ) -> Result<(), SocketError> {
        stack.transport.udp.send_by(&mut stack.net, self.0, bytes, to, departure)
    }

    /// Takes the oldest datagram into `buffer`, and returns its length. One that does not fit is
    /// [too long](SocketError::TooLong), and stays.
    #[inline]
    pub fn recv(
        self,
        stack: &mut Stack,
        buffer: &mut [u8],
    ) -> Result<(usize, Arrival), SocketError> {
        stack.transport.udp.receive(self.0, |bytes, arrival| {
            buffer.get_mut(..bytes.len()).ok_or(SocketError::TooLong)?.copy_from_slice(bytes);
            Ok((bytes.len(), *arrival))
        })
    }

    /// Takes the oldest datagram, and shows it to `read` where it lies.
    #[inline]
    pub fn recv_with<R>(
        self,
        stack: &mut Stack,
        read: impl FnOnce(&[u8], &Arrival) -> R,
    ) -> Result<R, SocketError> {
        stack.transport.udp.receive(self.0, |bytes, arrival| Ok(read(bytes, arrival)))
    }

    /// Starts receiving what is sent to a multicast `group` on this socket's port.
    pub fn join(self, stack: &mut Stack, group: IpAddr) -> Result<(), SocketError> {
        stack.transport.udp.join(&mut stack.net, self.0, group)
    }

    /// Stops receiving a group.
    pub fn leave(self, stack: &mut Stack, group: IpAddr) -> Result<(), SocketError> {
        stack.transport.udp.leave(&mut stack.net, self.0, group)
    }

    /// The port that it is bound to.
    pub fn local_port(self, stack: &Stack) -> Result<u16, SocketError> {
        stack.transport.udp.port(self.0)
    }

    /// Gives up the port, leaves its groups, and drops what is unread.
    pub fn close(self, stack: &mut Stack) -> Result<(), SocketError> {
        stack.transport.udp.close(&mut stack.net, self.0)
    }
}
