//! Remembers each destination's route and neighbor, so that most packets need one lookup.

use alloc::boxed::Box;
use alloc::vec;
use core::net::IpAddr;

use super::fold;
use super::shortcuts::Shortcuts;
use super::way::Way;

#[derive(Clone, Copy)]
struct Entry<A> {
    address: A,
    epoch: u32,
    way: Way,
}

/// Direct-mapped: a collision, chosen or not, costs only the lookups that a hit would have saved.
pub(super) struct WayCache {
    ipv4: Box<[Entry<[u8; 4]>]>,
    ipv6: Box<[Entry<[u8; 16]>]>,
    pub(super) shortcuts: Shortcuts,
    /// Entries of any other epoch are void.
    epoch: u32,
}

impl WayCache {
    pub(super) fn new(destinations: usize) -> Self {
        fn empty<A: Copy + Default>(count: usize) -> Box<[Entry<A>]> {
            vec![Entry { address: A::default(), epoch: 0, way: Way::Local }; count].into()
        }
        let count = destinations.next_power_of_two();
        Self { ipv4: empty(count), ipv6: empty(count), shortcuts: Shortcuts::new(count), epoch: 1 }
    }

    /// Hosts of one subnet get neighboring places, and so share cache lines.
    #[inline(always)]
    fn place(&self, address: IpAddr) -> usize {
        let bits = fold(address);
        let subnet = (bits >> 8).wrapping_mul(0x9e37_79b1) >> 12;
        bits.wrapping_add(subnet) as usize & (self.ipv4.len() - 1)
    }

    #[inline(always)]
    pub(super) fn get(&self, address: IpAddr) -> Option<Way> {
        #[inline(always)]
        fn way<A: PartialEq>(entry: &Entry<A>, address: A, epoch: u32) -> Option<Way> {
            (entry.address == address && entry.epoch == epoch).then_some(entry.way)
        }
        let place = self.place(address);
        match address {
            IpAddr::V4(address) => way(self.ipv4.get(place)?, address.octets(), self.epoch),
            IpAddr::V6(address) => way(self.ipv6.get(place)?, address.octets(), self.epoch),
        }
    }

    pub(super) fn put(&mut self, address: IpAddr, way: Way) {
        let (place, epoch) = (self.place(address), self.epoch);
        match address {
            IpAddr::V4(address) => {
                self.ipv4[place] = Entry { address: address.octets(), epoch, way }
            }
            IpAddr::V6(address) => {
                self.ipv6[place] = Entry { address: address.octets(), epoch, way }
            }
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
