//! A port with its queues and a pool, driven by hand on one thread.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use pollwire_hugepages::{HEADROOM, Pool};
use pollwire_pmd::{
    Burst, Flags, Instant, LinkAddress, LinkKind, MAX_BURST, OpenError, OpenOptions, Opened,
    Packet, Port, PortSpec, Queue, Status,
};
use rustix::event::{PollFd, PollFlags, poll};

/// A received frame.
pub(crate) type Arrival = (Vec<u8>, Flags);

pub(crate) fn options(queues: usize, mtu: Option<u16>) -> OpenOptions {
    OpenOptions { queues, mtu, destinations: 64, ..OpenOptions::default() }
}

/// Opens `spec`, which must be refused, and returns the message.
pub(crate) fn refusal(spec: &str, options: &OpenOptions) -> String {
    End::open(spec, options).err().unwrap_or_else(|| panic!("{spec} opened")).to_string()
}

/// Whether any of `descriptors` becomes readable in time.
pub(crate) fn is_readable(descriptors: &[Option<BorrowedFd<'_>>], within: Duration) -> bool {
    let watch = |descriptor: &_| PollFd::from_borrowed_fd(*descriptor, PollFlags::IN);
    let mut watched: Vec<_> = descriptors.iter().flatten().map(watch).collect();
    poll(&mut watched, Some(&within.try_into().unwrap())).unwrap() > 0
}

pub(crate) struct End {
    pub(crate) queues: Vec<Box<dyn Queue>>,
    pub(crate) port: Box<dyn Port>,
    pub(crate) pool: Pool,
    /// The most buffers that the queues said they would hold.
    pub(crate) promised: usize,
    started: std::time::Instant,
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
        Ok(Self { queues, port: opened.port, pool, promised, started: std::time::Instant::now() })
    }

    /// Lets the two halves of the port talk.
    pub(crate) fn step(&mut self) {
        self.port.service();
        let now = Instant::from_micros(self.started.elapsed().as_micros() as i64);
        self.queues.iter_mut().for_each(|queue| queue.maintain(now));
    }

    pub(crate) fn status(&self) -> Status {
        self.queues[0].status()
    }

    pub(crate) fn kind(&self) -> LinkKind {
        self.status().address.kind()
    }

    /// Puts `frames` into buffers, addressed as a stack does that sends to `to` just once.
    pub(crate) fn burst(
        &mut self,
        queue: usize,
        to: LinkAddress,
        frames: &[Vec<u8>],
        flags: Flags,
    ) -> Burst {
        let peer = self.queues[queue].open_destination(&to).unwrap();
        self.queues[queue].close_destination(peer);
        let packet = |frame: &Vec<u8>| {
            let mut buffer = self.pool.take().expect("the pool is empty");
            buffer.reset(HEADROOM - to.kind().header_len(), 0);
            buffer.extend_from_slice(frame);
            Packet { buffer, flags, peer }
        };
        frames.iter().map(packet).collect()
    }

    /// One call's worth from each queue. Every frame must have its IP header's place at `HEADROOM`.
    pub(crate) fn receive(&mut self) -> Vec<Arrival> {
        let mut burst = Burst::new();
        self.queues.iter_mut().for_each(|queue| queue.receive(&mut burst, MAX_BURST));
        let arrival = |packet: &Packet| {
            assert_eq!(packet.headroom() + self.kind().header_len(), HEADROOM);
            (packet.to_vec(), packet.flags)
        };
        burst.iter().map(arrival).collect()
    }

    /// Receives until `count` frames have come.
    pub(crate) fn expect(&mut self, count: usize) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        spin_until(&format!("{count} frames arrive"), || {
            self.step();
            arrivals.extend(self.receive());
            arrivals.len() >= count
        });
        arrivals
    }
}

/// Like `wait_until`, for conditions that take many tries but little time.
pub(crate) fn spin_until(what: &str, mut condition: impl FnMut() -> bool) {
    pollwire_rig::wait_until(what, || (0..64).any(|_| condition()));
}
