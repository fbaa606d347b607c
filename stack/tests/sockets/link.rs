//! One direction of a link in virtual time, with a rate, a queue and faults.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use pollwire_hugepages::{HEADROOM, Pool};
use pollwire_pmd::{Burst, Flags, LinkAddress, Losses, MacAddress, Packet, Queue, Status};

/// Every station has it, since each link has only two.
pub(crate) const MAC: LinkAddress = LinkAddress::Ethernet(MacAddress([2, 0, 0, 0, 0, 1]));
pub(crate) const ETHERNET: usize = 14;

/// How a lane behaves. Times are in nanoseconds, and chances run from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conditions {
    pub(crate) mtu: u16,
    pub(crate) gbit_per_s: u64,
    pub(crate) delay: u64,
    /// How long a frame may queue. Past that it is dropped.
    pub(crate) queue: u64,
    pub(crate) loss: f64,
    pub(crate) duplication: f64,
    pub(crate) reordering: f64,
    /// The chance that the driver has no room for a burst.
    pub(crate) refusal: f64,
}

impl Default for Conditions {
    /// A clean 100 Gbit/s link with a round trip of 10 µs.
    fn default() -> Self {
        let (loss, duplication, reordering, refusal) = Default::default();
        let (mtu, gbit_per_s, delay, queue) = (4092, 100, 5_000, 1_000_000);
        Self { mtu, gbit_per_s, delay, queue, loss, duplication, reordering, refusal }
    }
}

pub(crate) struct Lane {
    pub(crate) conditions: Conditions,
    /// How many of the next frames to lose.
    pub(crate) lose: usize,
    pub(crate) carried: u64,
    pub(crate) now: u64,
    /// Frames by when they arrive, and then by when they left.
    frames: BTreeMap<(u64, u64), Vec<u8>>,
    free_at: u64,
    random: fastrand::Rng,
}

pub(crate) type SharedLane = Rc<RefCell<Lane>>;

impl Lane {
    pub(crate) fn new(conditions: Conditions, seed: u64) -> SharedLane {
        let (frames, random) = (BTreeMap::new(), fastrand::Rng::with_seed(seed));
        Rc::new(RefCell::new(Self {
            conditions,
            lose: 0,
            carried: 0,
            now: 0,
            frames,
            free_at: 0,
            random,
        }))
    }

    pub(crate) fn put(&mut self, frame: &[u8]) {
        let conditions = self.conditions;
        assert!(frame.len() <= ETHERNET + usize::from(conditions.mtu));
        if self.lose > 0 || self.free_at > self.now + conditions.queue {
            self.lose = self.lose.saturating_sub(1);
            return;
        }
        self.free_at = self.free_at.max(self.now) + frame.len() as u64 * 8 / conditions.gbit_per_s;
        let copies = 1 + u8::from(self.happens(conditions.duplication));
        for _ in 0..copies - u8::from(self.happens(conditions.loss)) {
            let late = if self.happens(conditions.reordering) { 4 * conditions.delay } else { 0 };
            let arrival = self.free_at + conditions.delay + self.random.u64(..=late);
            self.carried += 1;
            self.frames.insert((arrival, self.carried), frame.to_vec());
        }
    }

    pub(crate) fn take(&mut self) -> Option<Vec<u8>> {
        Some(self.frames.first_entry().filter(|first| first.key().0 <= self.now)?.remove())
    }

    pub(crate) fn next_arrival(&self) -> u64 {
        self.frames.first_key_value().map_or(u64::MAX, |(&(arrival, _), _)| arrival)
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.f64() < chance
    }
}

/// A stack's end of a link. As in memory, frames cross with their checksums unfilled.
pub(crate) struct End {
    pub(crate) pool: Pool,
    pub(crate) inbound: SharedLane,
    pub(crate) outbound: SharedLane,
}

impl Queue for End {
    fn receive(&mut self, burst: &mut Burst, limit: usize) {
        for _ in 0..limit {
            let Some(mut buffer) = self.pool.take() else { return };
            let Some(frame) = self.inbound.borrow_mut().take() else { return };
            buffer.reset(HEADROOM - ETHERNET, 0);
            buffer.extend_from_slice(&frame);
            burst.push(Packet::new(buffer, Flags::UNFILLED));
        }
    }

    fn transmit(&mut self, burst: &mut Burst) {
        let lane = &mut *self.outbound.borrow_mut();
        if !lane.happens(lane.conditions.refusal) {
            burst.drain(..).for_each(|frame| lane.put(&frame));
        }
    }

    fn status(&self) -> Status {
        let (mtu, broadcast) = (self.outbound.borrow().conditions.mtu, MacAddress([0xff; 6]));
        Status {
            up: true,
            epoch: 1,
            address: MAC,
            broadcast: LinkAddress::Ethernet(broadcast),
            mtu,
        }
    }

    fn losses(&self) -> Losses {
        Losses::default()
    }
}
