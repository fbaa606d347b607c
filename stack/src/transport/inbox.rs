//! The datagrams that a UDP socket has received, until they are read.

use alloc::boxed::Box;
use alloc::vec;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::ops::Range;

use crate::plan::InterfaceId;

/// An inbox holds one datagram for each this many bytes.
const BYTES_PER_DATAGRAM: usize = 128;

/// Where a datagram came from, and where it was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// The sender.
    pub from: SocketAddr,
    /// One of our addresses, a broadcast address, or a group.
    pub to: IpAddr,
    /// Whether it was sent to us alone.
    pub unicast: bool,
    /// The interface that it came in by.
    pub interface: InterfaceId,
}

#[derive(Clone)]
struct Entry {
    arrival: Arrival,
    payload: Range<usize>,
}

/// Two rings, of entries and of whole payloads. Both start afresh whenever they are empty, so a
/// socket that keeps up stays in a few cache lines.
pub(super) struct Inbox {
    entries: Box<[Entry]>,
    first: usize,
    count: usize,
    payloads: &'static mut [u8],
    /// Where the newest payload ends. It is before the oldest's start just when the ring has wrapped.
    end: usize,
}

impl Inbox {
    pub(super) fn new(payloads: &'static mut [u8]) -> Self {
        let to = Ipv4Addr::UNSPECIFIED.into();
        let arrival =
            Arrival { from: (to, 0).into(), to, unicast: true, interface: InterfaceId::default() };
        let entries = vec![Entry { arrival, payload: 0..0 }; payloads.len() / BYTES_PER_DATAGRAM];
        Self { entries: entries.into(), first: 0, count: 0, payloads, end: 0 }
    }

    /// Keeps a copy of a datagram, if there is room.
    #[inline(always)]
    pub(super) fn push(&mut self, payload: &[u8], arrival: Arrival) -> Option<()> {
        if self.count == self.entries.len() {
            return None;
        }
        let start = self.place_for(payload.len())?;
        self.end = start + payload.len();
        self.entries[self.after_first(self.count)] = Entry { arrival, payload: start..self.end };
        self.count += 1;
        self.payloads[start..self.end].copy_from_slice(payload);
        Some(())
    }

    #[inline(always)]
    fn place_for(&self, len: usize) -> Option<usize> {
        let oldest = if self.count > 0 { self.entries[self.first].payload.start } else { 0 };
        match self.end < oldest {
            true => (self.end + len < oldest).then_some(self.end),
            false if self.end + len <= self.payloads.len() => Some(self.end),
            false => (len < oldest).then_some(0),
        }
    }

    #[inline(always)]
    fn after_first(&self, steps: usize) -> usize {
        let index = self.first + steps;
        index.checked_sub(self.entries.len()).unwrap_or(index)
    }

    #[inline(always)]
    pub(super) fn oldest(&self) -> Option<(&[u8], &Arrival)> {
        let entry = self.entries.get(self.first).filter(|_| self.count > 0)?;
        Some((&self.payloads[entry.payload.clone()], &entry.arrival))
    }

    #[inline(always)]
    pub(super) fn drop_oldest(&mut self) {
        match self.count {
            0 | 1 => self.clear(),
            count => (self.first, self.count) = (self.after_first(1), count - 1),
        }
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        (self.first, self.count, self.end) = (0, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::VecDeque;
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn it_gives_back_what_it_took_and_refuses_only_when_crowded() {
        const SIZE: usize = 1024;
        let mut inbox = Inbox::new(vec![0; SIZE].leak());
        let (mut random, mut held) = (fastrand::Rng::with_seed(1), VecDeque::<Vec<u8>>::new());
        let arrival = inbox.entries[0].arrival;
        for number in 0..100_000u32 {
            if random.bool() {
                let payload = vec![number as u8; random.usize(..400).saturating_sub(100)];
                let bytes: usize = held.iter().map(Vec::len).sum();
                match inbox.push(&payload, arrival) {
                    Some(()) => held.push_back(payload),
                    // A wrap wastes less than one of the longest payloads.
                    None => assert!(held.len() == 8 || bytes + payload.len() + 300 >= SIZE),
                }
            } else {
                assert_eq!(inbox.oldest().map(|(bytes, _)| bytes), held.pop_front().as_deref());
                inbox.drop_oldest();
            }
        }
    }
}
