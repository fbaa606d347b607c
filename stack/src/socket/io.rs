//! The standard read and write traits on a stream.

use super::TcpStream;
use crate::Stack;
use crate::transport::SocketError;

/// A stream together with its stack, which implements `Read` and `Write` of both `std::io` and
/// `embedded_io`.
///
/// It never waits, like a non-blocking socket: a call that cannot proceed fails with `WouldBlock`.
/// Flushing sends what the peer's window allows without waiting for the next poll.
pub struct StreamIo<'a> {
    stream: TcpStream,
    stack: &'a mut Stack,
}

impl TcpStream {
    /// Borrows `stack`, for code that wants the standard traits.
    pub fn io(self, stack: &mut Stack) -> StreamIo<'_> {
        StreamIo { stream: self, stack }
    }
}

impl embedded_io::ErrorType for StreamIo<'_> {
    type Error = SocketError;
}

impl embedded_io::Read for StreamIo<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, SocketError> {
        self.stream.read(self.stack, buffer)
    }
}

impl embedded_io::Write for StreamIo<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, SocketError> {
        self.stream.write(self.stack, bytes)
    }

    fn flush(&mut self) -> Result<(), SocketError> {
        self.stack.flush();
        Ok(())
    }
}

impl embedded_io::ReadReady for StreamIo<'_> {
    fn read_ready(&mut self) -> Result<bool, SocketError> {
        readiness(self.stream.read_with(self.stack, |_| 0))
    }
}

impl embedded_io::WriteReady for StreamIo<'_> {
    fn write_ready(&mut self) -> Result<bool, SocketError> {
        readiness(self.stream.write_room(self.stack))
    }
}

fn readiness(trial: Result<usize, SocketError>) -> Result<bool, SocketError> {
    match trial {
        Err(SocketError::WouldBlock) => Ok(false),
        trial => trial.map(|_| true),
    }
}

#[cfg(feature = "std")]
impl std::io::Read for StreamIo<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        Ok(embedded_io::Read::read(self, buffer)?)
    }
}

#[cfg(feature = "std")]
impl std::io::Write for StreamIo<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        Ok(embedded_io::Write::write(self, bytes)?)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(embedded_io::Write::flush(self)?)
    }
}
