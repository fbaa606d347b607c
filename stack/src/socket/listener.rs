//! Taking TCP connections.

use super::{TcpListener, TcpStream};
use crate::Stack;
use crate::transport::{DEFAULT_BACKLOG, Endpoint, SocketError};

impl TcpListener {
    /// Listens on `local`, with room for 1,024 connections to wait.
    ///
    /// To span cores, bind the same port on each. A core then takes the connections that arrive
    /// there, and a share of those that arrive at a core with no listener.
    #[cfg(feature = "tcp")]
    pub fn bind(stack: &mut Stack, local: impl Into<Endpoint>) -> Result<Self, SocketError> {
        Self::bind_with_backlog(stack, local, DEFAULT_BACKLOG)
    }

    /// Listens on `local`. While `backlog` connections wait to be accepted, other peers have to
    /// try again.
    #[cfg(feature = "tcp")]
    pub fn bind_with_backlog(
        stack: &mut Stack,
        local: impl Into<Endpoint>,
        backlog: usize,
    ) -> Result<Self, SocketError> {
        stack.transport.tcp.listen(&stack.net, local.into(), backlog).map(Self)
    }

    /// Takes the connection that has waited longest. If bytes have already come on it, a
    /// [`Readable`](crate::Event::Readable) event follows.
    pub fn accept(self, stack: &mut Stack) -> Result<TcpStream, SocketError> {
        stack.transport.tcp.accept(&mut stack.transport.arena, self.0).map(TcpStream)
    }

    /// The port that it listens on.
    pub fn local_port(self, stack: &Stack) -> Result<u16, SocketError> {
        stack.transport.tcp.listener_port(self.0)
    }

    /// Stops listening, and resets the connections that have not been accepted.
    pub fn close(self, stack: &mut Stack) -> Result<(), SocketError> {
        stack.transport.tcp.close_listener(&mut stack.net, &mut stack.transport.arena, self.0)
    }
}
