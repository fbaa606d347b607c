//! How long to wait for an ACK: RFC 6298 in microseconds, plus what the peer is seen to hold ACKs for.

use smoltcp::time::Duration;

/// Before any round trip has been measured. RFC 6298's second would be an age on a fabric.
const INITIAL: u32 = 10_000;
/// The least margin over the round trip: room for our own ACK delay, and for a peer to wake.
const LEAST_MARGIN: u32 = 1_000;
const LONGEST: u64 = 4_000_000;
/// Peers hold an ACK for at most 200 ms in practice.
const MOST_PATIENCE: u64 = 250_000;

/// How much is in flight. Peers hold back the ACK of a lone segment far longer than that of several.
#[derive(Clone, Copy)]
pub(super) enum Flight {
    Lone,
    Several,
}

/// All in microseconds.
#[derive(Default)]
pub(super) struct Timeout {
    /// The smoothed round trip, times 8, once there is one.
    smoothed: Option<u32>,
    /// Its mean deviation, times 4.
    deviation: u32,
    shortest: u32,
    /// Doublings since the last measurement (Karn's algorithm).
    backoff: u8,
    /// The extra wait that needless resends have taught, for each kind of [`Flight`].
    patience: [u32; 2],
    /// For how many more measurements the path counts as lossy. A lost ACK also makes a resend
    /// needless, and waiting longer is no cure for that.
    lossy_for: u8,
}

impl Timeout {
    #[inline]
    pub(super) fn get(&self, flight: Flight) -> Duration {
        let base = self.smoothed.map_or(INITIAL, |it| it / 8 + self.deviation.max(LEAST_MARGIN));
        let wait = (u64::from(base) << self.backoff) + u64::from(self.patience[flight as usize]);
        Duration::from_micros(wait.min(LONGEST))
    }

    /// The wait before the next of a series of window probes, of which `sent` have gone.
    pub(super) fn between_probes(&self, sent: u8) -> Duration {
        let wait = self.get(Flight::Several).total_micros() << sent.min(16);
        Duration::from_micros(wait.min(LONGEST))
    }

    pub(super) fn round_trip(&self) -> Duration {
        Duration::from_micros((self.smoothed.unwrap_or(0) / 8).into())
    }

    pub(super) fn shortest_round_trip(&self) -> Duration {
        Duration::from_micros(self.shortest.into())
    }

    #[inline]
    pub(super) fn measure(&mut self, round_trip: Duration) {
        let sample = round_trip.total_micros().min(LONGEST) as u32;
        self.smoothed = Some(match self.smoothed {
            Some(smoothed) => {
                self.deviation =
                    self.deviation - self.deviation / 4 + sample.abs_diff(smoothed / 8);
                self.shortest = self.shortest.min(sample);
                smoothed - smoothed / 8 + sample
            }
            None => {
                (self.deviation, self.shortest) = (2 * sample, sample);
                8 * sample
            }
        });
        self.end_backoff();
        self.lossy_for = self.lossy_for.saturating_sub(1);
        // Patience wears off, or one hiccup of the peer's would slow recovery for good.
        self.patience = self.patience.map(|patience| patience - patience.div_ceil(256));
    }

    pub(super) fn back_off(&mut self) {
        self.backoff = (self.backoff + 1).min(16);
    }

    #[inline]
    pub(super) fn end_backoff(&mut self) {
        self.backoff = 0;
    }

    /// Takes the news that a resend after `waited` was needless.
    pub(super) fn learn(&mut self, flight: Flight, waited: Duration) {
        if self.lossy_for > 0 || waited.total_micros() >= MOST_PATIENCE {
            self.note_loss();
        } else {
            self.patience[flight as usize] = (4 * waited.total_micros()).min(MOST_PATIENCE) as u32;
        }
    }

    /// Takes the news that something was really lost.
    pub(super) fn note_loss(&mut self) {
        (self.patience, self.lossy_for) = ([0; 2], 64);
    }
}
