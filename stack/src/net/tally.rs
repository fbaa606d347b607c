//! Counts each packet's fate, and remembers the latest drop for each address.

use alloc::boxed::Box;
use alloc::vec;
use core::net::IpAddr;

use pollwire_pmd::ip::Outline;

use super::Network;
use super::hashing::fold;
use crate::{Counters, Discard, LastDiscard};

/// Which side of the books a packet is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Received,
    Ours,
}

pub(super) struct Tally {
    pub(super) counters: Counters,
    /// By address. A newer drop takes the place of an older one that shares it.
    latest: Box<[Option<LastDiscard>]>,
}

impl Tally {
    pub(super) fn new(addresses: usize) -> Self {
        Self { counters: Counters::default(), latest: vec![None; addresses.max(1)].into() }
    }

    fn place(&self, address: IpAddr) -> usize {
        fold(address) as usize % self.latest.len()
    }

    /// Counts a drop of which no IP addresses are known.
    pub(super) fn count(&mut self, origin: Origin, reason: Discard) {
        match origin {
            Origin::Received => self.counters.discarded[reason] += 1,
            Origin::Ours => self.counters.unsent[reason] += 1,
        }
    }
}

impl Network {
    /// Counts the drop of an IP `packet`.
    #[cold]
    pub(super) fn drop_packet(&mut self, origin: Origin, reason: Discard, packet: &[u8]) {
        self.tally.count(origin, reason);
        if let Some(outline) = Outline::parse_quoted(packet) {
            let (source, destination) = outline.addresses(packet);
            for address in [source, destination] {
                let place = self.tally.place(address);
                self.tally.latest[place] =
                    Some(LastDiscard { at: self.now, reason, source, destination });
            }
        }
    }

    /// Counts a datagram that was delivered, but that the transport will not take.
    pub(crate) fn discard(&mut self, reason: Discard, datagram: &[u8]) {
        self.tally.counters.delivered = self.tally.counters.delivered.saturating_sub(1);
        self.drop_packet(Origin::Received, reason, datagram);
    }

    pub(crate) fn counters(&self) -> &Counters {
        &self.tally.counters
    }

    pub(crate) fn last_discard(&self, address: IpAddr) -> Option<LastDiscard> {
        let latest = self.tally.latest[self.tally.place(address)];
        latest.filter(|drop| drop.source == address || drop.destination == address)
    }
}
