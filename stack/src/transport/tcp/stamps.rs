//! Timestamps (RFC 7323), which tell a segment from the one 4 GiB later. At 160 Gbit/s sequence
//! numbers wrap in 0.2 s, which a gateway that freezes and thaws can outlast.

use smoltcp::time::{Duration, Instant};

/// A peer's clock may count microseconds, and then turns half way round in 35 minutes (§5.5).
pub(super) const COMPARABLE_FOR: Duration = Duration::from_secs(30 * 60);

/// The option, with the padding that nearly every host gives it (appendix A).
const LEAD: [u8; 4] = [1, 1, 8, 10];
pub(super) const OPTION_LEN: usize = 12;

/// What one segment carries.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub(super) value: u32,
    /// The latest value from the other end.
    pub(super) echo: u32,
}

impl Stamp {
    /// Ours, on a clock that ticks every 1,024 µs from a secret `origin`.
    #[inline]
    pub(super) fn new(origin: u32, now: Instant, echo: u32) -> Self {
        Self { value: origin.wrapping_add((now.total_micros() >> 10) as u32), echo }
    }

    /// Reads `options` that are a timestamp and nothing else.
    #[inline]
    pub(super) fn parse_alone(options: &[u8]) -> Option<Self> {
        let (&[LEAD, value, echo], []) = options.as_chunks() else { return None };
        Some(Self { value: u32::from_be_bytes(value), echo: u32::from_be_bytes(echo) })
    }

    #[inline]
    pub(super) fn write(self, options: &mut [u8]) {
        let words = [LEAD, self.value.to_be_bytes(), self.echo.to_be_bytes()];
        options[..OPTION_LEN].copy_from_slice(words.as_flattened());
    }

    #[inline]
    pub(super) fn is_before(self, value: u32) -> bool {
        (self.value.wrapping_sub(value) as i32) < 0
    }
}
