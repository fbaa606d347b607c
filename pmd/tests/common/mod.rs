//! A port with its queues and a pool, driven by hand on one thread.

#![allow(dead_code, reason = "each suite uses a part")]

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use pollwire_hugepages::{HEADROOM, Pool};
use pollwire_pmd::{
    Burst, Flags, Instant, LinkAddress, LinkKind, MAX_BURST, OpenError, OpenOptions, Opened,
    Packet, Port, PortSpec, Queue, Status,
};
use rustix::event::{PollFd, PollFlags, poll};

/// A received frame.
pub(crate) type Arrival = (Vec<u8>, Flags);

pub(crate) struct End {
    pub(crate) queues: Vec<Box<dyn Queue>>,
    pub(crate) port: Box<dyn Port>,
    pub(crate) pool: Pool,
    /// The most buffers that the queues said they would hold.
    pub(crate) promised: usize,
    /// The time that the queues are told.
    pub(crate) now: Instant,
}

impl End {
    pub(crate) fn open(spec: &str, options: &OpenOptions) -> Result<Self, OpenError> {
        let opened = spec.parse::<PortSpec>().unwrap().open(options)?;
        let pool = Pool::map(opened.buffers * opened.queues.len() + 4 * MAX_BURST).unwrap();
        Self::start(opened, pool)
    }

    pub(crate) fn start(opened: Opened, pool: Pool) -> Result<Self, OpenError> {
        let promised = opened.buffers * opened.queues.len();
        let queues = opened.queues.into_iter().map(|seed| seed(&pool)).collect::<Result<_, _>>()?;
        Ok(Self { queues, port: opened.port, pool, promised, now: Instant::ZERO })
    }

    /// Lets the two halves of the port talk.
    pub(crate) fn serve(&mut self) {
        self.port.service();
        self.queues.iter_mut().for_each(|queue| queue.maintain(self.now));
    }

    pub(crate) fn status(&self) -> Status {
        self.queues[0].status()
    }

    pub(crate) fn kind(&self) -> LinkKind {
        self.status().address.kind()
    }

    /// Puts `frames` into buffers, addressed as a stack does that sends to `to` just once.
    pub(crate) fn burst<F: AsRef<[u8]>>(
        &mut self,
        queue: usize,
        to: LinkAddress,
        frames: &[F],
        flags: Flags,
    ) -> Burst {
        let peer = self.queues[queue].open_destination(&to).unwrap();
        self.queues[queue].close_destination(peer);
        let packet = |frame: &F| {
            let mut buffer = self.pool.take().expect("the pool is empty");
            buffer.reset(HEADROOM - to.kind().header_len(), 0);
            buffer.extend_from_slice(frame.as_ref());
            Packet { buffer, flags, peer }
        };
        frames.iter().map(packet).collect()
    }

    /// Offers one frame to `queue`, and says whether it was taken.
    pub(crate) fn offer(
        &mut self,
        queue: usize,
        to: LinkAddress,
        frame: &[u8],
        flags: Flags,
    ) -> bool {
        let mut burst = self.burst(queue, to, &[frame], flags);
        self.queues[queue].transmit(&mut burst);
        burst.is_empty()
    }

    /// One call's worth from `queue`. Every frame must have its IP header's place at `HEADROOM`.
    pub(crate) fn poll(&mut self, queue: usize) -> Vec<Arrival> {
        let mut burst = Burst::new();
        self.queues[queue].receive(&mut burst, MAX_BURST);
        let header = self.kind().header_len();
        let arrival = |packet: &Packet| {
            assert_eq!(packet.headroom() + header, HEADROOM);
            assert_eq!((packet.as_ptr().addr() + header) % 16, 0);
            (packet.to_vec(), packet.flags)
        };
        burst.iter().map(arrival).collect()
    }

    /// One call's worth from each queue.
    pub(crate) fn poll_all(&mut self) -> Vec<Arrival> {
        (0..self.queues.len()).flat_map(|queue| self.poll(queue)).collect()
    }
}

/// A name that nothing else on the machine uses.
pub(crate) fn unique_name() -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    format!("test-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed))
}

/// A frame of `len` bytes that is like no other of a different length or `mark`.
pub(crate) fn frame(len: usize, mark: usize) -> Vec<u8> {
    (0..len).map(|at| (at * 7 + at / 251 + len + mark) as u8).collect()
}

/// Whether any of `descriptors` becomes readable in time.
pub(crate) fn is_readable(descriptors: &[Option<BorrowedFd<'_>>], within: Duration) -> bool {
    let watch = |descriptor: &_| PollFd::from_borrowed_fd(*descriptor, PollFlags::IN);
    let mut watched: Vec<_> = descriptors.iter().flatten().map(watch).collect();
    assert!(!watched.is_empty());
    poll(&mut watched, Some(&within.try_into().unwrap())).unwrap() > 0
}
