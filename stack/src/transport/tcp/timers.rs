//! An alarm for each connection.
//!
//! An alarm only ever moves earlier. Nearly every segment puts a connection's deadline off, and that
//! costs nothing here: the alarm rings early, finds nothing due, and is set again.

use alloc::vec;
use alloc::vec::Vec;

use smoltcp::time::{Duration, Instant};

use super::segment::NEVER;

/// An alarm that is set for sooner than this is a near one.
const NEAR: Duration = Duration::from_millis(5);

/// Busy connections set near alarms all the time, while every open one may have a far alarm. With a
/// heap for each kind, the cost of the first does not grow with the number of the second.
pub(super) struct Timers {
    near: Heap,
    far: Heap,
    earliest: Instant,
}

impl Timers {
    pub(super) fn new(slots: usize) -> Self {
        Self { near: Heap::new(slots), far: Heap::new(slots), earliest: NEVER }
    }

    #[inline]
    pub(super) fn earliest(&self) -> Instant {
        self.earliest
    }

    /// Whether `slot` has a near alarm that rings by `time`.
    #[inline]
    pub(super) fn rings_by(&self, slot: u32, time: Instant) -> bool {
        self.near.rings_by(slot, time)
    }

    /// Sees that an alarm of `slot` rings no later than `at`.
    #[inline]
    pub(super) fn arm(&mut self, slot: u32, at: Instant, now: Instant) {
        if at < now + NEAR { &mut self.near } else { &mut self.far }.arm(slot, at);
        self.earliest = self.earliest.min(at);
    }

    /// Takes the earliest alarm, if it has rung by `now`. So a backlog of near ones starves no other.
    pub(super) fn pop(&mut self, now: Instant) -> Option<u32> {
        let is_near = self.near.earliest() <= self.far.earliest();
        let slot = if is_near { &mut self.near } else { &mut self.far }.pop(now);
        self.earliest = self.near.earliest().min(self.far.earliest());
        slot
    }
}

/// At most one alarm for each slot.
struct Heap {
    /// A binary heap of times and slots, earliest first.
    heap: Vec<(Instant, u32)>,
    /// For each slot, its place in the heap plus one, or 0.
    places: Vec<u32>,
}

impl Heap {
    fn new(slots: usize) -> Self {
        Self { heap: Vec::with_capacity(slots), places: vec![0; slots] }
    }

    #[inline]
    fn earliest(&self) -> Instant {
        self.heap.first().map_or(NEVER, |&(at, _)| at)
    }

    #[inline]
    fn rings_by(&self, slot: u32, time: Instant) -> bool {
        let place = (self.places[slot as usize] as usize).wrapping_sub(1);
        self.heap.get(place).is_some_and(|&(at, _)| at <= time)
    }

    #[inline]
    fn arm(&mut self, slot: u32, at: Instant) {
        match (self.places[slot as usize] as usize).checked_sub(1) {
            Some(place) if at < self.heap[place].0 => self.rise(place, (at, slot)),
            None if at != NEVER => {
                self.heap.push((at, slot));
                self.rise(self.heap.len() - 1, (at, slot));
            }
            _ => {}
        }
    }

    fn pop(&mut self, now: Instant) -> Option<u32> {
        let &(_, slot) = self.heap.first().filter(|&&(at, _)| at <= now)?;
        self.places[slot as usize] = 0;
        let last = self.heap.pop()?;
        if !self.heap.is_empty() {
            self.sink(last);
        }
        Some(slot)
    }

    fn rise(&mut self, mut place: usize, alarm: (Instant, u32)) {
        while place > 0 && alarm.0 < self.heap[(place - 1) / 2].0 {
            self.put(place, self.heap[(place - 1) / 2]);
            place = (place - 1) / 2;
        }
        self.put(place, alarm);
    }

    fn sink(&mut self, alarm: (Instant, u32)) {
        let mut place = 0;
        loop {
            let children = 2 * place + 1..self.heap.len().min(2 * place + 3);
            let earlier = children.min_by_key(|&child| self.heap[child].0);
            let Some(child) = earlier.filter(|&child| self.heap[child].0 < alarm.0) else { break };
            self.put(place, self.heap[child]);
            place = child;
        }
        self.put(place, alarm);
    }

    fn put(&mut self, place: usize, alarm: (Instant, u32)) {
        self.heap[place] = alarm;
        self.places[alarm.1 as usize] = place as u32 + 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_far_alarm_rings_though_near_ones_are_always_due() {
        let (mut timers, at) = (Timers::new(2), Instant::from_millis);
        timers.arm(0, at(10), at(0));
        timers.arm(1, at(11), at(11));
        assert_eq!([(); 3].map(|()| timers.pop(at(11))), [Some(0), Some(1), None]);
    }

    #[test]
    fn alarms_ring_as_in_a_plain_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timers, mut model) = (Heap::new(64), BTreeMap::new());
        for now in 0..20_000 {
            let (slot, at) = (random.u32(..64), Instant::from_micros(now + random.i64(0..200)));
            timers.arm(slot, at);
            model.entry(slot).and_modify(|it: &mut Instant| *it = at.min(*it)).or_insert(at);
            let now = Instant::from_micros(now);
            while let Some(slot) = timers.pop(now) {
                assert_eq!(model.remove(&slot), Some(now));
            }
            assert_eq!(timers.earliest(), model.values().min().copied().unwrap_or(NEVER));
        }
    }
}
