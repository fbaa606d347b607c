//! What has happened to sockets since the application last asked.

use super::{TcpListener, TcpStream, UdpSocket};
use crate::Stack;
use crate::transport::{Readiness, SocketError};

/// A change in a socket. Each is told once, so work on the socket until it gives
/// [`WouldBlock`](SocketError::WouldBlock).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// There are connections to accept.
    Incoming(TcpListener),
    /// A stream that we opened can now be written.
    Connected(TcpStream),
    /// New bytes have come, or the end of the stream.
    Readable(TcpStream),
    /// The send buffer was full, and has room again.
    Writable(TcpStream),
    /// The connection is over, for the reason given. The stream still has to be closed.
    Failed(TcpStream, SocketError),
    /// There are datagrams to receive.
    Datagram(UdpSocket),
}

impl Stack {
    /// Whether [`next_event`](Self::next_event) may give something, so that it is no time to sleep.
    #[inline]
    pub fn has_events(&self) -> bool {
        self.transport.has_events()
    }

    /// Takes the next event. Closed sockets have none.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        if let Some(key) = self.transport.udp.next_ready() {
            return Some(Event::Datagram(UdpSocket(key)));
        }
        let Some((key, readiness)) = self.transport.tcp.next_ready() else {
            return self.transport.tcp.next_incoming().map(|key| Event::Incoming(TcpListener(key)));
        };
        let stream = TcpStream(key);
        Some(match readiness {
            Readiness::Connected => Event::Connected(stream),
            Readiness::Readable => Event::Readable(stream),
            Readiness::Writable => Event::Writable(stream),
            Readiness::Failed(error) => Event::Failed(stream, error),
        })
    }
}
