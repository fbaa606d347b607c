//! What these tests add to the common fixture. Their ends run in virtual time.

use pollwire_pmd::{Duration, Flags, LinkAddress, Loss, OpenOptions, checksum};

use crate::common::{Arrival, End};

impl End {
    pub(crate) fn host(spec: &str) -> Self {
        Self::open(spec, &OpenOptions { destinations: 256, ..Default::default() }).unwrap()
    }

    /// Lets the two halves of the port talk, `millis` later.
    pub(crate) fn step(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
        (0..4).for_each(|_| self.serve());
    }

    pub(crate) fn address(&self) -> LinkAddress {
        self.status().address
    }

    pub(crate) fn broadcast(&self) -> LinkAddress {
        self.status().broadcast
    }

    pub(crate) fn lost(&self, loss: Loss) -> u64 {
        self.queues.iter().map(|queue| queue.losses()[loss]).sum()
    }

    pub(crate) fn send(&mut self, to: LinkAddress, frame: &[u8]) {
        self.send_from(0, to, frame, Flags::default());
    }

    pub(crate) fn send_from(&mut self, queue: usize, to: LinkAddress, frame: &[u8], flags: Flags) {
        assert!(self.offer(queue, to, frame, flags));
    }

    /// All that has arrived on the first queue.
    pub(crate) fn frames(&mut self) -> Vec<Vec<u8>> {
        self.receive(0).into_iter().map(|(frame, _)| frame).collect()
    }

    /// All that has arrived on `queue`.
    pub(crate) fn receive(&mut self, queue: usize) -> Vec<Arrival> {
        self.step(0);
        let (mut frames, mut quiet_polls) = (Vec::new(), 0);
        while quiet_polls < 64 {
            let arrivals = self.poll(queue);
            quiet_polls = if arrivals.is_empty() { quiet_polls + 1 } else { 0 };
            frames.extend(arrivals);
        }
        frames
    }
}

/// An IPoIB frame holding a UDP datagram, with its checksums zero and then filled in.
pub(crate) fn udp_frames() -> [Vec<u8>; 2] {
    let mut unfilled = vec![8, 0, 0, 0, 0x45, 0, 0, 32, 0, 0, 0, 0, 64, 17, 0, 0];
    unfilled.extend([198, 18, 0, 1, 198, 18, 0, 2, 4, 0, 0, 7, 0, 12, 0, 0, 1, 2, 3, 4]);
    let mut filled = unfilled.clone();
    checksum::fill(&mut filled[4..], &mut { Flags::UNFILLED });
    assert_ne!(unfilled, filled);
    [unfilled, filled]
}
