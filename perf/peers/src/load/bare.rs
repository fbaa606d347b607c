//! memif rings driven by hand, which outruns any forwarder: no frame is written twice, and few are read.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use pollwire_pmd::memif::BareClient;

use super::traffic::is_load;
use super::{Sink, Source, Tally, Traffic};
use crate::site::Site;

/// With more at a time, the generator and the router would take turns instead of overlapping.
const MOST_DRAINED: u16 = 64;

pub(crate) struct Bare {
    client: BareClient,
    /// The next slot to look at, in a sink.
    next: u16,
}

impl Bare {
    fn connect(site: &Site, id: u32) -> Self {
        let client = BareClient::connect(&format!("@{}", site.name), id, Duration::from_secs(30));
        Self { client: client.expect("the router should take a memif client"), next: 0 }
    }

    /// Connects to the router's first interface, and fills the ring with `traffic` once and for all.
    pub(crate) fn replaying(site: &Site, traffic: &Traffic) -> Self {
        let source = Self::connect(site, 0);
        let ring = &source.client.transmit;
        assert_eq!(traffic.len(), usize::from(ring.capacity()));
        let slots = ring.slots();
        for slot in 0..ring.capacity() {
            let (frame, _) = traffic.frame(slot.into());
            slots.span(slots.descriptor(slot), frame.len()).unwrap().write(&frame);
            slots.describe(slot, frame.len() as u32, false);
        }
        source.offer();
        source
    }

    /// Connects to the router's second interface.
    pub(crate) fn sink(site: &Site) -> Self {
        let sink = Self::connect(site, 1);
        sink.offer();
        sink
    }

    fn offer(&self) {
        let ring = &self.client.receive;
        ring.head().store(self.next.wrapping_add(ring.capacity()), Release);
    }
}

impl Source for Bare {
    /// Fewer frames are in flight than the ring holds, so there is always room.
    fn send(&mut self, _: &Traffic, first: u64, count: u64) -> u64 {
        self.client.transmit.head().store((first + count) as u16, Release);
        self.client.transmit.notify();
        count
    }
}

impl Sink for Bare {
    fn drain(&mut self, tally: &mut Tally<'_>) {
        let ring = &*self.client.receive;
        let waiting = ring.tail().load(Acquire).wrapping_sub(self.next);
        if waiting == 0 {
            // The two cores may be threads of one, and a spinning thread slows the other.
            return std::hint::spin_loop();
        }
        let filled = self.next.wrapping_add(waiting.min(MOST_DRAINED));
        let slots = ring.slots();
        while self.next != filled {
            let arrived = slots.descriptor(self.next);
            if is_load(arrived.len as usize) && tally.count() {
                let mut frame = vec![0; arrived.len as usize];
                let span = slots.span(arrived, frame.len()).unwrap();
                span.read(&mut frame);
                tally.check(&frame);
                // Wiped, so that a router cannot pass with what it wrote a lap ago.
                frame.fill(0);
                span.write(&frame);
            }
            slots.describe(self.next, self.client.buffer, false);
            self.next = self.next.wrapping_add(1);
        }
        self.offer();
    }
}
