//! Reading, writing and closing a TCP connection.

use core::net::SocketAddr;
use core::time::Duration;

use super::TcpStream;
use crate::Stack;
use crate::transport::{SocketError, Source, StreamStats};

impl TcpStream {
    /// Starts to connect. A [`Connected`](crate::Event::Connected) or
    /// [`Failed`](crate::Event::Failed) event follows, and until then writes would block.
    #[cfg(feature = "tcp")]
    pub fn connect(stack: &mut Stack, remote: SocketAddr) -> Result<Self, SocketError> {
        stack.transport.tcp.connect(&mut stack.net, &mut stack.transport.arena, remote).map(Self)
    }

    /// Reads into `buffer`, and returns how many bytes. That is 0 at the end of the stream.
    ///
    /// Bytes that came before a failure can still be read.
    #[inline]
    pub fn read(self, stack: &mut Stack, buffer: &mut [u8]) -> Result<usize, SocketError> {
        let mut len = 0;
        // The ring may wrap.
        loop {
            len += self.read_with(stack, |bytes| {
                let taken = bytes.len().min(buffer.len() - len);
                buffer[len..][..taken].copy_from_slice(&bytes[..taken]);
                taken
            })?;
            if len == buffer.len() || self.unread(stack)? == 0 {
                return Ok(len);
            }
        }
    }

    /// Shows `read` received bytes where they lie, and consumes as many as it returns. At the end
    /// of the stream, this gives 0 without calling it.
    ///
    /// The buffer is a ring, so more may follow once all of these are consumed.
    #[inline]
    pub fn read_with(
        self,
        stack: &mut Stack,
        read: impl FnOnce(&[u8]) -> usize,
    ) -> Result<usize, SocketError> {
        stack.transport.tcp.read(&mut stack.transport.arena, self.0, read)
    }

    /// Queues as much of `bytes` as there is room for, to leave by the next poll, and returns how
    /// many. If that fills the buffer, a [`Writable`](crate::Event::Writable) event follows.
    #[inline]
    pub fn write(self, stack: &mut Stack, bytes: &[u8]) -> Result<usize, SocketError> {
        let source: Source<'_> = Source::Slice(bytes);
        stack.transport.tcp.write(&mut stack.net, &mut stack.transport.arena, self.0, source)
    }

    /// Shows `write` room in the send buffer, and queues as many bytes as it returns.
    ///
    /// The buffer is a ring, so there may be more room once all of this is filled.
    #[inline]
    pub fn write_with(
        self,
        stack: &mut Stack,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<usize, SocketError> {
        let source = Source::Filler(write);
        stack.transport.tcp.write(&mut stack.net, &mut stack.transport.arena, self.0, source)
    }

    /// How many bytes [`write`](Self::write) would take. With no room it would block, and a
    /// [`Writable`](crate::Event::Writable) event follows.
    #[inline]
    pub fn write_room(self, stack: &mut Stack) -> Result<usize, SocketError> {
        stack.transport.tcp.write_room(&stack.transport.arena, self.0)
    }

    /// How many bytes wait to be read.
    #[inline]
    pub fn unread(self, stack: &Stack) -> Result<usize, SocketError> {
        stack.transport.tcp.unread(self.0)
    }

    /// How many written bytes the peer has yet to acknowledge.
    #[inline]
    pub fn unacknowledged(self, stack: &Stack) -> Result<usize, SocketError> {
        stack.transport.tcp.unacknowledged(self.0)
    }

    /// Ends the sending half after what is queued. Reading goes on.
    pub fn shutdown(self, stack: &mut Stack) -> Result<(), SocketError> {
        stack.transport.tcp.shutdown(&stack.net, self.0)
    }

    /// Gives up the handle. What is queued is still delivered, for as long as the stack is polled.
    ///
    /// If bytes are unread, or more come, the peer is reset so that it knows that they were lost.
    /// So is a peer that takes nothing for the stream's [timeout](Self::set_timeout). To wait for
    /// a slow reader, close only once nothing is [unacknowledged](Self::unacknowledged).
    pub fn close(self, stack: &mut Stack) -> Result<(), SocketError> {
        stack.transport.tcp.close(&mut stack.net, &mut stack.transport.arena, self.0, true)
    }

    /// Gives up the handle, drops what is queued, and resets the peer.
    pub fn abort(self, stack: &mut Stack) -> Result<(), SocketError> {
        stack.transport.tcp.close(&mut stack.net, &mut stack.transport.arena, self.0, false)
    }

    /// Probes a peer that has been silent for `idle`, and fails if it stays silent for the
    /// [timeout](Self::set_timeout) after that. Off by default.
    pub fn set_keep_alive(
        self,
        stack: &mut Stack,
        idle: Option<Duration>,
    ) -> Result<(), SocketError> {
        stack.transport.tcp.set_keep_alive(&stack.net, &mut stack.transport.arena, self.0, idle)
    }

    /// Sets how long the peer may leave a SYN, data or a probe unanswered: 30 seconds by default.
    /// An idle connection, or one whose peer only reads slowly, never times out.
    pub fn set_timeout(self, stack: &mut Stack, timeout: Duration) -> Result<(), SocketError> {
        stack.transport.tcp.set_timeout(&mut stack.transport.arena, self.0, timeout)
    }

    /// Our end.
    pub fn local_addr(self, stack: &Stack) -> Result<SocketAddr, SocketError> {
        Ok(stack.transport.tcp.addresses(self.0)?.0)
    }

    /// The peer's end.
    pub fn peer_addr(self, stack: &Stack) -> Result<SocketAddr, SocketError> {
        Ok(stack.transport.tcp.addresses(self.0)?.1)
    }

    /// How sending is going.
    pub fn stats(self, stack: &Stack) -> Result<StreamStats, SocketError> {
        stack.transport.tcp.stats(self.0)
    }
}
