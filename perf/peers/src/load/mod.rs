//! The load generator: it keeps a fixed number of frames in flight, and checks what comes back.

mod bare;
mod driver;
mod mixes;
mod traffic;

use std::time::{Duration, Instant};

pub(crate) use bare::Bare;
pub(crate) use driver::Driver;
pub(crate) use mixes::{Mix, vlan_subnets};
pub(crate) use traffic::{ENTRY_MAC, EXIT_MAC, NEXT_HOP_MAC, Route, Traffic, mac_text};

use pollwire_pmd::MAX_BURST;

/// One frame in this many is checked. It is prime, so that every flow has its turn.
const SAMPLE: u64 = 61;
const WARM_UP: Duration = Duration::from_millis(100);
/// A frame that takes this long has been lost.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) trait Source {
    /// Sends up to `count` frames of `traffic`, from number `first` on, and says how many it sent.
    fn send(&mut self, traffic: &Traffic, first: u64, count: u64) -> u64;
}

pub(crate) trait Sink {
    /// Counts the frames that have arrived in `tally`, and shows it those that it asks for.
    fn drain(&mut self, tally: &mut Tally<'_>);
}

/// Counts arrivals. Since frame `n` out must be frame `n` in, a sample shows loss and reordering too.
pub(crate) struct Tally<'a> {
    traffic: &'a Traffic,
    routed: bool,
    received: u64,
    next_sample: u64,
}

impl Tally<'_> {
    /// Counts one frame, and says whether to [`check`](Self::check) it.
    #[inline]
    fn count(&mut self) -> bool {
        self.received += 1;
        self.received > self.next_sample
    }

    fn check(&mut self, frame: &[u8]) {
        self.traffic.check(self.received - 1, frame, self.routed);
        self.next_sample += SAMPLE;
    }
}

pub(crate) struct Load<'a> {
    source: Box<dyn Source>,
    sink: Box<dyn Sink>,
    sent: u64,
    tally: Tally<'a>,
}

impl<'a> Load<'a> {
    /// Frames must arrive as a router would leave them if `routed`, and untouched otherwise.
    pub(crate) fn new(
        source: Box<dyn Source>,
        sink: Box<dyn Sink>,
        traffic: &'a Traffic,
        routed: bool,
    ) -> Self {
        Self {
            source,
            sink,
            sent: 0,
            tally: Tally { traffic, routed, received: 0, next_sample: 0 },
        }
    }

    /// Millions of frames a second over `duration`, after a warm-up. All must arrive.
    pub(crate) fn rate(&mut self, in_flight: u64, duration: Duration) -> f64 {
        // A port that has just connected may not be polled yet, and the router would drop.
        self.idle_for(WARM_UP);
        self.run(in_flight, WARM_UP);
        let (before, start) = (self.tally.received, Instant::now());
        self.run(in_flight, duration);
        let rate = (self.tally.received - before) as f64 / start.elapsed().as_secs_f64() / 1e6;
        self.settle();
        rate
    }

    /// The time that one frame takes.
    pub(crate) fn one_frame(&mut self) -> Duration {
        if self.sent == 0 {
            self.idle_for(WARM_UP);
        }
        let start = Instant::now();
        self.sent += self.source.send(self.tally.traffic, self.sent, 1);
        self.settle();
        start.elapsed()
    }

    fn idle_for(&mut self, duration: Duration) {
        self.run(0, duration);
    }

    fn run(&mut self, in_flight: u64, duration: Duration) {
        let start = Instant::now();
        while start.elapsed() < duration {
            for _ in 0..64 {
                let room = (self.tally.received + in_flight).saturating_sub(self.sent);
                if room >= MAX_BURST as u64 {
                    self.sent += self.source.send(self.tally.traffic, self.sent, room);
                }
                self.sink.drain(&mut self.tally);
            }
        }
    }

    fn settle(&mut self) {
        let start = Instant::now();
        while self.tally.received != self.sent {
            assert!(
                start.elapsed() < PATIENCE,
                "{} frames were sent and {} arrived",
                self.sent,
                self.tally.received
            );
            self.sink.drain(&mut self.tally);
        }
    }
}
