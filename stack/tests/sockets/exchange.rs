//! An application that sends a known stream, and checks every byte of the one that it receives.

use std::sync::LazyLock;

use pollwire_stack::{Event, SocketError, Stack, TcpStream};

/// A prime, so that no misplaced ring or segment lines up with it.
const PERIOD: usize = 1_000_003;

/// Up to `len` bytes of the known stream, from `offset` on.
pub(crate) fn pattern(offset: usize, len: usize) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; PERIOD];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        bytes.repeat(2)
    });
    &BYTES[offset % PERIOD..][..len.min(PERIOD)]
}

/// One end of an exchange. It acts only on events, so a missing event is a stall.
pub(crate) struct Exchange {
    stream: TcpStream,
    to_send: usize,
    sent: usize,
    pub(crate) received: usize,
    /// Whether the peer's stream has ended.
    ended: bool,
}

impl Exchange {
    /// Starts to send `to_send` bytes and then the end of the stream, on a stream that is open.
    pub(crate) fn start(stack: &mut Stack, stream: TcpStream, to_send: usize) -> Self {
        let mut exchange = Self { stream, to_send, sent: 0, received: 0, ended: false };
        exchange.write(stack);
        exchange
    }

    /// Handles the events that wait. Returns whether both streams have been delivered.
    pub(crate) fn run(&mut self, stack: &mut Stack) -> bool {
        while let Some(event) = stack.next_event() {
            match event {
                Event::Readable(_) => self.read(stack),
                Event::Writable(_) => self.write(stack),
                // The next connection waits for its turn.
                Event::Incoming(_) => {}
                event => panic!("{event:?} after {} bytes in and {} out", self.received, self.sent),
            }
        }
        self.ended && self.sent == self.to_send && self.stream.unacknowledged(stack) == Ok(0)
    }

    fn write(&mut self, stack: &mut Stack) {
        while self.sent < self.to_send {
            match self.stream.write(stack, pattern(self.sent, self.to_send - self.sent)) {
                Err(SocketError::WouldBlock) => return,
                written => self.sent += written.unwrap(),
            }
        }
        self.stream.shutdown(stack).unwrap();
    }

    fn read(&mut self, stack: &mut Stack) {
        while !self.ended {
            let check = |bytes: &[u8]| {
                let expected = pattern(self.received, bytes.len());
                assert!(bytes.starts_with(expected), "wrong bytes after {}", self.received);
                expected.len()
            };
            match self.stream.read_with(stack, check) {
                Err(SocketError::WouldBlock) => return,
                Ok(0) => self.ended = true,
                read => self.received += read.unwrap(),
            }
        }
    }
}
