//! What two ends agree on in their SYNs, and the numbers that they start from.

use smoltcp::time::{Duration, Instant};

use super::segment::{Control, Header, Options, Segment, Seq, Tuple, header};
use super::stamps;
use super::time_wait::Remains;
use crate::transport::ports::Secret;

/// A smaller one would only make us send many packets for few bytes.
const LEAST_MSS: u16 = 64;
/// RFC 9293 §3.7.1.
const DEFAULT_MSS: u16 = 536;

/// A cookie is good in the period that it was made in, and in the next.
pub(super) const COOKIE_PERIOD: Duration = Duration::from_secs(32);
/// The segment sizes that a cookie can name. Each suits a common MTU under both IP versions.
const COOKIE_MSS: [u16; 8] = [LEAST_MSS, DEFAULT_MSS, 960, 1220, 1440, 1984, 4032, 8940];
/// No window scale is this large (RFC 7323 §2.3).
const COOKIE_UNSCALED: u8 = 15;

/// What a SYN offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Offer {
    pub(super) first: Seq,
    pub(super) mss: u16,
    pub(super) window_scale: Option<u8>,
    pub(super) sack: bool,
    /// The timestamp to echo, which later segments move on.
    pub(super) stamp: Option<u32>,
}

impl Offer {
    /// The options that we ask for, when we are the first to speak.
    pub(super) const EVERYTHING: Self =
        Self { first: Seq(0), mss: u16::MAX, window_scale: Some(0), sack: true, stamp: Some(0) };

    pub(super) fn of(syn: &Segment) -> Self {
        Self {
            first: syn.header.seq,
            mss: syn.options.mss.unwrap_or(DEFAULT_MSS).max(LEAST_MSS),
            window_scale: syn.options.window_scale,
            sack: syn.options.sack,
            stamp: syn.header.stamp.map(|stamp| stamp.value),
        }
    }

    /// The option bytes of each data segment.
    #[inline]
    pub(super) fn options_len(&self) -> usize {
        self.stamp.map_or(0, |_| stamps::OPTION_LEN)
    }

    /// Our SYN-ACK to this offer, from a connection with `buffer` bytes to receive into.
    pub(super) fn answer(&self, first: Seq, mss: usize, buffer: usize) -> (Header, Options) {
        let saturate = |size| u16::try_from(size).unwrap_or(u16::MAX);
        let options = Options {
            mss: Some(saturate(mss)),
            window_scale: self.window_scale.map(|_| window_scale(buffer)),
            sack: self.sack,
            ..Options::default()
        };
        (header(Control::Syn, first, Some(self.first + 1), saturate(buffer)), options)
    }
}

/// The least scale at which a window can tell of all `buffer` bytes.
pub(super) fn window_scale(buffer: usize) -> u8 {
    (usize::BITS - buffer.leading_zeros()).saturating_sub(u16::BITS) as u8
}

/// Makes initial sequence numbers.
pub(super) struct Sequencer {
    numbers: Secret,
    /// Each core has its own, or a peer whose segments moved to another would be let in twice.
    cookies: Secret,
}

impl Sequencer {
    pub(super) fn new(secret: &Secret, core: usize) -> Self {
        Self {
            numbers: secret.derive("sequence numbers"),
            cookies: secret.derive(("cookies", core)),
        }
    }

    /// RFC 6528, with a clock of 16 ticks a microsecond. A tuple that is taken out of TIME-WAIT
    /// carries on from beyond its `last` connection (RFC 1122 §4.2.2.13).
    pub(super) fn first(&self, tuple: &Tuple, last: Option<Remains>, now: Instant) -> Seq {
        let ticks = (now.total_micros() as u64).wrapping_mul(16);
        let fresh = Seq(self.numbers.hash(tuple).wrapping_add(ticks) as i32);
        match last {
            Some(last) if fresh <= last.sent => last.sent + (1 << 16) + usize::from(fresh.0 as u16),
            _ => fresh,
        }
    }

    /// Where a tuple's timestamps count from. They go on rising from one connection to the next,
    /// which a peer in TIME-WAIT requires, and tell nothing of our uptime (RFC 7323 §7.1).
    pub(super) fn stamp_origin(&self, tuple: &Tuple) -> u32 {
        (self.numbers.hash(tuple) >> 32) as u32
    }

    /// An initial sequence number that holds `offer` in 8 bits and vouches for it in 24, so that
    /// nothing need be kept (RFC 4987 §3.6).
    pub(super) fn cookie(&self, tuple: &Tuple, offer: &Offer, now: Instant) -> Seq {
        let mss = COOKIE_MSS.iter().rposition(|&mss| mss <= offer.mss).unwrap_or(0) as u8;
        let scale = offer.window_scale.unwrap_or(COOKIE_UNSCALED);
        self.sign(tuple, offer.first, mss << 5 | u8::from(offer.sack) << 4 | scale, now)
    }

    /// The offer that was answered with a cookie, if `ack` is the reply to one.
    pub(super) fn redeem(&self, tuple: &Tuple, ack: &Header, now: Instant) -> Option<Offer> {
        let (first, cookie) = (ack.seq - 1, ack.ack? - 1);
        let options = cookie.0 as u8;
        let made_at = |time| self.sign(tuple, first, options, time) == cookie;
        (made_at(now) || made_at(now - COOKIE_PERIOD)).then(|| Offer {
            first,
            mss: COOKIE_MSS[usize::from(options >> 5)],
            window_scale: Some(options & 15).filter(|&scale| scale != COOKIE_UNSCALED),
            sack: options & 16 != 0,
            stamp: ack.stamp.map(|stamp| stamp.value),
        })
    }

    fn sign(&self, tuple: &Tuple, first: Seq, options: u8, now: Instant) -> Seq {
        let period = now.total_micros().div_euclid(COOKIE_PERIOD.total_micros() as i64);
        Seq((self.cookies.hash((tuple, first.0, period, options)) << 8) as i32 | i32::from(options))
    }
}
