//! What each host sends to each other's echo service, and the check of what comes back.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::host::state;

/// Payloads are cut from a cycle of random bytes. Its length is prime, so that no slip by whole
/// segments or buffers lands on the same bytes.
const CYCLE: usize = 1_000_003;

/// The most that one call reads or writes.
pub(crate) const CHUNK: usize = 1 << 16;

/// Each flow's datagrams in flight.
const WINDOW: u64 = 32;

/// After this much silence, those are taken for lost.
const SILENCE: Duration = Duration::from_millis(100);

fn payload(position: usize, len: usize) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; CYCLE];
        fastrand::Rng::with_seed(crate::seed()).fill(&mut bytes);
        bytes.extend_from_within(..CHUNK);
        bytes
    });
    &BYTES[position % CYCLE..][..len]
}

/// The bytes of one connection.
pub(crate) struct Transfer {
    peer: usize,
    start: usize,
    len: usize,
    sent: usize,
    echoed: usize,
    /// The latest round in which something was sent, and where its bytes begin.
    round: (u64, usize),
}

impl Transfer {
    /// From one byte to 4 MiB.
    pub(crate) fn new(peer: usize, random: &mut fastrand::Rng) -> Self {
        let longest = if random.u8(..4) == 0 { 1 << random.u8(..22) } else { 4 << 20 };
        let (start, len) = (random.usize(..CYCLE), random.usize(1..=longest));
        Self { peer, start, len, sent: 0, echoed: 0, round: (0, 0) }
    }

    pub(crate) fn is_sent(&self) -> bool {
        self.sent == self.len
    }

    /// Writes what `stream` takes, and reads what it has. Says whether the echo has ended.
    pub(crate) fn advance(
        &mut self,
        mut stream: impl Read + Write,
        room: &mut [u8],
    ) -> io::Result<bool> {
        let round = state().orders.round;
        while !self.is_sent() {
            let bytes = payload(self.start + self.sent, CHUNK.min(self.len - self.sent));
            let Some(len) = unless_blocked(stream.write(bytes))? else { break };
            if self.round.0 < round {
                self.round = (round, self.sent);
            }
            self.sent += len;
        }
        while let Some(len) = unless_blocked(stream.read(room))? {
            if len == 0 {
                return (self.echoed == self.len)
                    .then_some(true)
                    .ok_or(ErrorKind::UnexpectedEof.into());
            }
            let intact = room[..len] == *payload(self.start + self.echoed, len);
            let (peer, at) = (self.peer, self.echoed);
            self.echoed += len;
            assert!(intact && self.echoed <= self.sent, "host {peer}'s echo is wrong after {at}");
            let report = &mut state().report;
            report.totals.bytes += len as u64;
            if self.echoed > self.round.1 {
                report.streams[peer] = self.round.0;
            }
        }
        Ok(false)
    }

    pub(crate) fn end(self, failure: Option<io::Error>) {
        let report = &mut state().report;
        match failure {
            None => report.totals.streams += 1,
            // A fault may well refuse a new connection.
            Some(_) if self.echoed == 0 => {}
            Some(error) => report.broken.push((self.peer, error.to_string())),
        }
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// A window of numbered datagrams.
pub(crate) struct Datagrams {
    peer: usize,
    sent: u64,
    settled: u64,
    heard: Instant,
}

/// The numbers in front decide the rest. One in sixteen may need fragments.
fn datagram(round: u64, number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(round << 40 ^ number);
    let len = random.usize(1..if number.is_multiple_of(16) { 9000 } else { 1400 });
    [&round.to_be_bytes(), &number.to_be_bytes(), payload(random.usize(..CYCLE), len)].concat()
}

impl Datagrams {
    pub(crate) fn new(peer: usize) -> Self {
        Self { peer, sent: 0, settled: 0, heard: Instant::now() }
    }

    /// Fills the window. A datagram that `send` refuses is lost like any other.
    pub(crate) fn fill(&mut self, mut send: impl FnMut(&[u8])) {
        if self.heard.elapsed() > SILENCE {
            (self.settled, self.heard) = (self.sent, Instant::now());
        }
        let orders = state().orders;
        while !orders.rest && self.sent < self.settled + WINDOW {
            self.sent += 1;
            send(&datagram(orders.round, self.sent));
        }
    }

    pub(crate) fn check(&mut self, echo: &[u8]) {
        let [round, number] =
            [0, 8].map(|at| u64::from_be_bytes(echo[at..][..8].try_into().unwrap()));
        assert!(echo == datagram(round, number), "host {}'s datagram {number} is wrong", self.peer);
        // An echo may be meant for this host's former self.
        (self.settled, self.heard) = (self.settled.max(number.min(self.sent)), Instant::now());
        let report = &mut state().report;
        report.totals.datagrams += 1;
        report.datagrams[self.peer] = report.datagrams[self.peer].max(round);
    }
}
