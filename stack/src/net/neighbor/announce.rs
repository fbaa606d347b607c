//! Telling neighbors where we are without being asked.

use smoltcp::time::{Duration, Instant};

use super::wire::Purpose;
use crate::net::Network;
use crate::plan::PortId;

/// A switch may still be setting up the group when the first goes out.
const ANNOUNCEMENTS: u8 = 4;
const ANNOUNCEMENT_GAP: Duration = Duration::from_millis(400);

/// Linux ignores a new link address for a second after it has taken one (`locktime`).
const SPREAD_DELAY: Duration = Duration::from_millis(1500);

/// Corrections in each millisecond.
const SPREAD_PACE: usize = 2;

#[derive(Default)]
pub(super) struct Announcer {
    announce_at: Option<Instant>,
    /// When the next pass over the neighbors is to start.
    spread_at: Option<Instant>,
    /// The next neighbor of the pass that is under way.
    spread_cursor: Option<usize>,
}

impl Announcer {
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let under_way = self.spread_cursor.map(|_| Instant::ZERO);
        [self.announce_at, self.spread_at, under_way].into_iter().flatten().min()
    }
}

impl Network {
    /// Starts announcing our addresses on a port (RFC 5227 §3, RFC 4861 §7.2.6). A new queue pair
    /// has a new link address, and nobody would find it until their old entry aged out.
    pub(in crate::net) fn announce(&mut self, id: PortId) {
        if let Some(port) = self.ports.get_mut(id).filter(|port| port.status.up) {
            port.announcements = ANNOUNCEMENTS;
            self.neighbors.announcer.announce_at = Some(self.now);
            self.report_soon();
        }
    }

    pub(super) fn announce_if_due(&mut self) {
        if self.neighbors.announcer.announce_at.take_if(|due| *due <= self.now).is_none() {
            return;
        }
        let plan = self.plan.clone();
        for id in self.ports.ids() {
            let Some(port) = self.ports.get_mut(id).filter(|port| port.announcements > 0) else {
                continue;
            };
            port.announcements -= 1;
            if port.announcements > 0 {
                self.neighbors.announcer.announce_at = Some(self.now + ANNOUNCEMENT_GAP);
            }
            for interface in plan.topology().interfaces.iter().filter(|link| link.id.port == id) {
                for ours in self.addresses_on(interface) {
                    self.tell(interface.id, Purpose::Announce, ours, ours, None);
                }
            }
        }
    }

    fn has_several_addresses(&self, id: PortId) -> bool {
        self.ports.get(id).is_some_and(|port| {
            port.siblings.iter().flatten().any(|sibling| *sibling != port.status.address)
        })
    }

    /// A broadcast names one queue pair, and may pull every peer that hears it onto that core.
    pub(in crate::net) fn restore_spread_soon(&mut self, id: PortId) {
        if self.has_several_addresses(id) {
            self.neighbors.announcer.spread_at.get_or_insert(self.now + SPREAD_DELAY);
        }
    }

    /// Tells a few more peers which queue pair is theirs.
    pub(super) fn restore_spread(&mut self) {
        let announcer = &mut self.neighbors.announcer;
        let start = || announcer.spread_at.take_if(|due| *due <= self.now).map(|_| 0);
        let Some(first) = announcer.spread_cursor.or_else(start) else { return };
        let end = first + SPREAD_PACE;
        announcer.spread_cursor = (end < self.neighbors.table.len()).then_some(end);
        for index in first..end {
            if let Some((&hop, neighbor)) = self.neighbors.table.get_index(index)
                && self.has_several_addresses(hop.interface.port)
                && let Some(ours) = self.source_on(hop)
            {
                let link = neighbor.address;
                self.tell(hop.interface, Purpose::Correct(link), ours, hop.address, Some(link));
            }
        }
    }
}
