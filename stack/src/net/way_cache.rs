//! Remembers each destination's route and neighbor, so that most packets need one lookup.

use alloc::boxed::Box;
use alloc::vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::hashing::fold;
use super::shortcuts::Shortcuts;
use super::way::Way;

#[derive(Clone, Copy)]
struct Entry<A> {
    address: A,
    epoch: u32,
    way: Way,
    /// Our address for sending there, once that has been asked for.
    source: Option<A>,
}

impl<A: Copy + PartialEq + Into<IpAddr>> Entry<A> {
    #[inline(always)]
    fn about(&self, address: A, epoch: u32) -> Option<(&Way, Option<IpAddr>)> {
        (self.address == address && self.epoch == epoch)
            .then(|| (&self.way, self.source.map(A::into)))
    }
}

/// Direct-mapped: a collision, chosen or not, costs only the lookups that a hit would have saved.
pub(super) struct WayCache {
    ipv4: Box<[Entry<Ipv4Addr>]>,
    ipv6: Box<[Entry<Ipv6Addr>]>,
    pub(super) shortcuts: Shortcuts,
    /// Entries of any other epoch are void.
    epoch: u32,
}

impl WayCache {
    pub(super) fn new(destinations: usize) -> Self {
        fn empty<A: Copy>(address: A, count: usize) -> Box<[Entry<A>]> {
            vec![Entry { address, epoch: 0, way: Way::Local, source: None }; count].into()
        }
        let count = destinations.next_power_of_two();
        Self {
            ipv4: empty(Ipv4Addr::UNSPECIFIED, count),
            ipv6: empty(Ipv6Addr::UNSPECIFIED, count),
            shortcuts: Shortcuts::new(count),
            epoch: 1,
        }
    }

    /// Hosts of one subnet get neighboring places, and so share cache lines.
    #[inline(always)]
    fn place(&self, address: IpAddr) -> usize {
        let bits = fold(address);
        let subnet = (bits >> 8).wrapping_mul(0x9e37_79b1) >> 12;
        bits.wrapping_add(subnet) as usize & (self.ipv4.len() - 1)
    }

    /// The way to `address`, and the source for it if that has been set.
    #[inline(always)]
    pub(super) fn get(&self, address: IpAddr) -> Option<(&Way, Option<IpAddr>)> {
        let place = self.place(address);
        match address {
            IpAddr::V4(address) => self.ipv4.get(place)?.about(address, self.epoch),
            IpAddr::V6(address) => self.ipv6.get(place)?.about(address, self.epoch),
        }
    }

    pub(super) fn put(&mut self, address: IpAddr, way: Way) {
        let (place, epoch) = (self.place(address), self.epoch);
        match address {
            IpAddr::V4(address) => self.ipv4[place] = Entry { address, epoch, way, source: None },
            IpAddr::V6(address) => self.ipv6[place] = Entry { address, epoch, way, source: None },
        }
    }

    /// Notes the source for `address`, if its way is remembered.
    pub(super) fn set_source(&mut self, address: IpAddr, source: IpAddr) {
        let place = self.place(address);
        match (self.get(address), source) {
            (Some(_), IpAddr::V4(source)) => self.ipv4[place].source = Some(source),
            (Some(_), IpAddr::V6(source)) => self.ipv6[place].source = Some(source),
            (None, _) => {}
        }
    }

    /// Forgets everything, in constant time.
    pub(super) fn clear(&mut self) {
        self.shortcuts.clear();
        self.epoch = self.epoch.wrapping_add(1);
        if self.epoch == 0 {
            self.ipv4.iter_mut().for_each(|entry| entry.epoch = 0);
            self.ipv6.iter_mut().for_each(|entry| entry.epoch = 0);
            self.epoch = 1;
        }
    }
}
