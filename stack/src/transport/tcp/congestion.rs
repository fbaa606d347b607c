//! How many bytes may be in flight.
//!
//! smoltcp's own controllers start from 2,048 bytes whatever the segment size, count ACKs where one
//! ACK here covers a burst, and cannot take a needless cut back. So they are switched off.

use smoltcp::time::Instant;

use crate::socket_limits::CongestionControl;

/// In segments (RFC 6928).
const INITIAL_WINDOW: usize = 10;

#[derive(Clone, Copy)]
pub(super) struct Congestion {
    window: usize,
    threshold: usize,
    /// The bytes acknowledged since the window last grew, above the threshold (RFC 3465).
    credit: usize,
    law: Law,
}

#[derive(Clone, Copy)]
enum Law {
    Reno,
    #[cfg(feature = "std")]
    Cubic(cubic::Curve),
}

impl Congestion {
    pub(super) fn new(control: CongestionControl) -> Self {
        let law = match control {
            CongestionControl::Reno => Law::Reno,
            #[cfg(feature = "std")]
            CongestionControl::Cubic => Law::Cubic(cubic::Curve::default()),
        };
        Self { window: usize::MAX, threshold: usize::MAX, credit: 0, law }
    }

    #[inline]
    pub(super) fn window(&self) -> usize {
        self.window
    }

    /// Starts, or starts again after a silence (RFC 5681 §4.1).
    pub(super) fn restart(&mut self, mss: usize) {
        self.window = self.window.min(INITIAL_WINDOW * mss);
    }

    #[inline]
    pub(super) fn in_slow_start(&self) -> bool {
        self.window < self.threshold
    }

    /// Takes an ACK for `acked` of `flight` bytes.
    #[inline]
    #[cfg_attr(not(feature = "std"), expect(unused_variables))]
    pub(super) fn grow(&mut self, acked: usize, flight: usize, mss: usize, now: Instant) {
        // A window that is not being used has not been shown to be safe (RFC 7661).
        if flight < self.window / 2 {
            return;
        }
        if self.in_slow_start() {
            self.window = (self.window + acked).min(self.threshold);
            return;
        }
        self.credit += acked;
        if self.credit >= self.window {
            self.credit -= self.window;
            self.window = match &mut self.law {
                Law::Reno => self.window + mss,
                #[cfg(feature = "std")]
                Law::Cubic(curve) => curve.next_window(self.window, mss, now),
            };
        }
    }

    /// Takes a loss.
    pub(super) fn cut(&mut self, mss: usize) {
        let kept = match &mut self.law {
            Law::Reno => self.window / 2,
            #[cfg(feature = "std")]
            Law::Cubic(curve) => curve.cut(self.window),
        };
        self.threshold = kept.max(2 * mss);
        (self.window, self.credit) = (self.threshold, 0);
    }

    /// Takes the loss of a whole flight, after the [`cut`](Self::cut) for it.
    pub(super) fn collapse(&mut self, mss: usize) {
        self.window = mss;
    }
}

#[cfg(feature = "std")]
mod cubic {
    //! RFC 9438, worked out once for each window of data.

    use smoltcp::time::Instant;

    const BETA: f32 = 0.7;
    const C: f32 = 0.4;
    /// The growth, in segments a round trip, that matches Reno's average (§4.3).
    const ALPHA: f32 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

    #[derive(Clone, Copy, Default)]
    pub(super) struct Curve {
        /// The window at which the curve levels off.
        plateau: f32,
        /// When growth began, and the seconds from then to the plateau.
        epoch: Option<(Instant, f32)>,
    }

    impl Curve {
        pub(super) fn cut(&mut self, window: usize) -> usize {
            let window = window as f32;
            // §4.7: a flow that peaks lower than before is making room for another.
            let plateau = if window < self.plateau { window * (1.0 + BETA) / 2.0 } else { window };
            *self = Self { plateau, epoch: None };
            (window * BETA) as usize
        }

        pub(super) fn next_window(&mut self, window: usize, mss: usize, now: Instant) -> usize {
            let (window, mss, plateau) = (window as f32, mss as f32, self.plateau);
            let (start, rise) =
                *self.epoch.get_or_insert_with(|| (now, ((plateau - window) / mss / C).cbrt()));
            let seconds = (now - start).total_micros() as f32 / 1e6;
            let cubic = plateau + C * mss * (seconds - rise).powi(3);
            let reno = window + mss * if window < plateau { ALPHA } else { 1.0 };
            cubic.min(1.5 * window).max(reno) as usize
        }
    }
}
