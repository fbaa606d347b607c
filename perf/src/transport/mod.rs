//! What the sender and the responder run on: the stack, the kernel, or a bare port.

pub(crate) mod kernel;
pub(crate) mod raw;
pub(crate) mod stack;

use std::io;
use std::net::{IpAddr, SocketAddr};

/// A datagram socket. The numbers are small, and are used again once closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket(pub usize);

/// A TCP connection, numbered as sockets are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(pub usize);

pub use pollwire_stack::Arrival;

/// News from a transport. It is not repeated: work until a call would block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Datagrams may wait on this socket, which has this local port.
    Datagrams(Socket, u16),
    /// A peer has connected to this local port.
    Accepted(Stream, u16),
    /// Our own attempt to connect has succeeded.
    Connected(Stream),
    /// There may be bytes to read or room to write, or reading will report a failure.
    Ready(Stream),
}

/// One core's sockets. No call blocks, but [`turn`](Self::turn) may sleep if it was set up to.
pub trait Transport {
    /// Moves packets and gathers events. Gives `false` once told to stop.
    fn turn(&mut self) -> bool;

    /// The next event of this turn.
    fn next_event(&mut self) -> Option<Event>;

    /// Serves `port` on all our addresses, and for datagrams in `groups` too.
    fn listen(&mut self, port: u16, groups: &[IpAddr]) -> io::Result<()>;

    /// Makes a datagram socket that sends to `peer`.
    fn open(&mut self, peer: SocketAddr) -> io::Result<Socket>;

    /// Sends to the socket's peer, by the next turn at the latest.
    fn send(&mut self, socket: Socket, payload: &[u8]) -> io::Result<()>;

    /// Answers a datagram that came to `socket`.
    fn reply(&mut self, socket: Socket, payload: &[u8], arrival: &Arrival) -> io::Result<()>;

    /// Shows the next datagram to `read`.
    fn receive<R>(
        &mut self,
        socket: Socket,
        read: impl FnOnce(&[u8], &Arrival) -> R,
    ) -> io::Result<R>;

    /// Closes a datagram socket.
    fn release(&mut self, socket: Socket);

    /// Starts connecting.
    fn connect(&mut self, peer: SocketAddr) -> io::Result<Stream>;

    /// Queues some of `bytes`. If that is not all of them, an event follows when there is room.
    fn write(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<usize>;

    /// Shows some of the bytes that have arrived to `read`, and says how many: 0 at the end.
    fn read(&mut self, stream: Stream, read: impl FnOnce(&[u8])) -> io::Result<usize>;

    /// How many of the bytes written the peer has yet to acknowledge.
    fn unacknowledged(&mut self, stream: Stream) -> io::Result<usize>;

    /// Ends our half of a connection, after what is queued.
    fn shutdown(&mut self, stream: Stream) -> io::Result<()>;

    /// Closes a connection. What is queued is still delivered.
    fn close(&mut self, stream: Stream);
}

/// Turns a call that would block into `None`.
#[inline]
pub(crate) fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error),
    }
}

/// Something kept for each open socket or stream, found by its number.
#[derive(Debug)]
pub(crate) struct ByNumber<T>(Vec<Option<T>>);

impl<T> Default for ByNumber<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByNumber<T> {
    pub(crate) fn insert(&mut self, number: usize, value: T) {
        if number >= self.0.len() {
            self.0.resize_with(number + 1, || None);
        }
        self.0[number] = Some(value);
    }

    #[inline]
    pub(crate) fn get(&mut self, number: usize) -> Option<&mut T> {
        self.0.get_mut(number)?.as_mut()
    }

    pub(crate) fn remove(&mut self, number: usize) -> Option<T> {
        self.0.get_mut(number)?.take()
    }
}
