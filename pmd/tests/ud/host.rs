//! A port with its queues, stepped by hand on one thread.

use std::os::fd::BorrowedFd;

use pollwire_hugepages::{HEADROOM, Pool};
use pollwire_pmd::{
    Burst, Duration, Flags, Instant, LinkAddress, Loss, MAX_BURST, OpenError, OpenOptions, Packet,
    Port, PortSpec, Queue, checksum,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub(crate) struct Host {
    pub(crate) queues: Vec<Box<dyn Queue>>,
    pub(crate) port: Box<dyn Port>,
    pub(crate) pool: Pool,
    pub(crate) now: Instant,
}

impl Host {
    pub(crate) fn open(spec: &str) -> Self {
        Self::open_with(spec, &OpenOptions { destinations: 256, ..Default::default() }).unwrap()
    }

    pub(crate) fn open_with(spec: &str, options: &OpenOptions) -> Result<Self, OpenError> {
        let opened = spec.parse::<PortSpec>().unwrap().open(options)?;
        let pool = Pool::map(opened.buffers * opened.queues.len() + 2 * MAX_BURST).unwrap();
        let queues = opened.queues.into_iter().map(|seed| seed(&pool)).collect::<Result<_, _>>()?;
        Ok(Self { queues, port: opened.port, pool, now: Instant::ZERO })
    }

    /// Lets the two halves of the port talk, `millis` later.
    pub(crate) fn step(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
        for _ in 0..4 {
            self.port.service();
            self.queues.iter_mut().for_each(|queue| queue.maintain(self.now));
        }
    }

    pub(crate) fn address(&self) -> LinkAddress {
        self.queues[0].status().address
    }

    pub(crate) fn broadcast(&self) -> LinkAddress {
        self.queues[0].status().broadcast
    }

    pub(crate) fn lost(&self, loss: Loss) -> u64 {
        self.queues.iter().map(|queue| queue.losses()[loss]).sum()
    }

    pub(crate) fn send(&mut self, to: LinkAddress, frame: &[u8]) {
        self.send_from(0, to, frame, Flags::default());
    }

    pub(crate) fn send_from(&mut self, queue: usize, to: LinkAddress, frame: &[u8], flags: Flags) {
        let mut burst = self.burst(queue, to, &[frame], flags);
        self.queues[queue].transmit(&mut burst);
        assert!(burst.is_empty());
    }

    pub(crate) fn burst(
        &mut self,
        queue: usize,
        to: LinkAddress,
        frames: &[&[u8]],
        flags: Flags,
    ) -> Burst {
        let peer = self.queues[queue].open_destination(&to).unwrap();
        self.queues[queue].close_destination(peer);
        let packet = |frame: &&[u8]| {
            let mut buffer = self.pool.take().unwrap();
            buffer.extend_from_slice(frame);
            Packet { buffer, flags, peer }
        };
        frames.iter().map(packet).collect()
    }

    /// All that has arrived on the first queue.
    pub(crate) fn frames(&mut self) -> Vec<Vec<u8>> {
        self.receive(0).into_iter().map(|(frame, _)| frame).collect()
    }

    /// All that has arrived on `queue`. Each frame must have its IP header in its place.
    pub(crate) fn receive(&mut self, queue: usize) -> Vec<(Vec<u8>, Flags)> {
        self.step(0);
        let mut frames = Vec::new();
        let mut quiet_polls = 0;
        while quiet_polls < 64 {
            let mut burst = Burst::new();
            self.queues[queue].receive(&mut burst, MAX_BURST);
            quiet_polls = if burst.is_empty() { quiet_polls + 1 } else { 0 };
            for packet in burst {
                assert_eq!(packet.headroom() + 4, HEADROOM);
                assert_eq!(packet[4..].as_ptr().addr() % 16, 0);
                frames.push((packet.to_vec(), packet.flags));
            }
        }
        frames
    }
}

/// A frame of `len` bytes that is like no other of a different length or `mark`.
pub(crate) fn frame(len: usize, mark: usize) -> Vec<u8> {
    (0..len).map(|at| (at * 7 + at / 251 + len + mark) as u8).collect()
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

pub(crate) fn is_readable(descriptor: Option<BorrowedFd<'_>>, seconds: i64) -> bool {
    let mut polled = [PollFd::from_borrowed_fd(descriptor.unwrap(), PollFlags::IN)];
    poll(&mut polled, Some(&Timespec { tv_sec: seconds, tv_nsec: 0 })).unwrap() == 1
}
