//! Looks up a whole burst's destinations ahead of [`express`](super::express).
//!
//! In a large table each step of a lookup misses the processor's nearest caches. Taking every
//! packet through one step before the next lets those misses overlap.

use core::net::IpAddr;

use pollwire_pmd::ip::{self, IPV4_HEADER, IPV6_HEADER};
use pollwire_pmd::{MAX_BURST, Packet};

use super::Network;
use super::shortcuts::{Heading, Shortcut};
use crate::plan::Leaf;

/// What the tables say of one destination.
#[derive(Clone, Copy, Default)]
pub(super) struct Outlook<'a> {
    pub(super) leaf: Leaf,
    pub(super) may_travel: bool,
    pub(super) router: Option<&'a Shortcut>,
}

/// An outlook for each frame. It holds for those that turn out to have a packet of this `version`
/// at `ip_at`.
pub(super) struct Forecast<'a> {
    pub(super) version: u8,
    pub(super) ip_at: usize,
    pub(super) outlooks: [Outlook<'a>; MAX_BURST],
}

/// The source and destination of the packet at `ip_at`, which has not been checked yet.
#[inline(always)]
pub(super) fn addresses<const VERSION: u8>(frame: &[u8], ip_at: usize) -> Option<(IpAddr, IpAddr)> {
    let header = if VERSION == 4 { IPV4_HEADER } else { IPV6_HEADER };
    Some(ip::addresses(frame.get(ip_at..)?.get(..header)?, VERSION == 6))
}

impl Network {
    #[inline(never)]
    pub(super) fn forecast<const VERSION: u8>(
        &self,
        frames: &[Packet],
        ip_at: usize,
    ) -> Forecast<'_> {
        let destination = |frame: &Packet| Some(addresses::<VERSION>(frame, ip_at)?.1);
        let mut outlooks = [Outlook::default(); MAX_BURST];
        let found = self.plan.find_all::<VERSION, MAX_BURST>(frames.iter().map(destination));
        for (outlook, (leaf, may_travel)) in outlooks.iter_mut().zip(found) {
            (outlook.leaf, outlook.may_travel) = (leaf, may_travel);
        }
        for outlook in outlooks.iter_mut().take(frames.len()) {
            outlook.router = self.only_router(outlook.leaf);
        }
        Forecast { version: VERSION, ip_at, outlooks }
    }

    /// The shortcut to the one router that all of a `leaf`'s destinations lie beyond.
    #[inline(always)]
    pub(super) fn only_router(&self, leaf: Leaf) -> Option<&Shortcut> {
        match leaf {
            Leaf::Via { first, count: 1 } => self.ways.shortcuts.get(Heading::Router(first)),
            _ => None,
        }
    }
}
