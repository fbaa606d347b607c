//! One end of a memif, driven by hand on the test's thread.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use pollwire_hugepages::Pool;
use pollwire_pmd::{
    Flags, Instant, MAX_BURST, OpenError, OpenOptions, Packet, Port, PortSpec, Queue,
};
use pollwire_rig::wait_until;
use rustix::event::{PollFd, PollFlags, poll};

pub(crate) const MTU: u16 = 9000;

/// An abstract socket that nothing else uses.
pub(crate) fn new_socket() -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    format!("@pollwire-test-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed))
}

/// `len` bytes that depend on `seed` and on their place.
pub(crate) fn frame(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (seed * 31 + at + at / 251) as u8).collect()
}

pub(crate) fn is_readable(descriptor: Option<BorrowedFd<'_>>, within: Duration) -> bool {
    let mut watched = [PollFd::from_borrowed_fd(descriptor.unwrap(), PollFlags::IN)];
    poll(&mut watched, Some(&within.try_into().unwrap())).unwrap() == 1
}

pub(crate) struct End {
    pub(crate) queues: Vec<Box<dyn Queue>>,
    pub(crate) port: Box<dyn Port>,
    pub(crate) pool: Pool,
}

impl End {
    pub(crate) fn try_open(name: &str, queues: usize) -> Result<Self, OpenError> {
        let spec: PortSpec = format!("memif:{name}").parse().unwrap();
        let opened =
            spec.open(&OpenOptions { queues, mtu: Some(MTU), ..OpenOptions::default() })?;
        let pool = Pool::map(2 * MAX_BURST).unwrap();
        let queues = opened.queues.into_iter().map(|seed| seed(&pool).unwrap()).collect();
        Ok(Self { queues, port: opened.port, pool })
    }

    pub(crate) fn open(name: &str) -> Self {
        Self::try_open(name, 1).unwrap()
    }

    /// A server and a client with `options`, connected.
    pub(crate) fn pair(options: &str) -> [Self; 2] {
        let socket = new_socket();
        let mut ends =
            [Self::open(&socket), Self::open(&format!("{socket},role=client,{options}"))];
        connect(ends.each_mut());
        ends
    }

    /// Serves the port, and says whether the link is up.
    pub(crate) fn turn(&mut self) -> bool {
        self.port.service();
        self.queues.iter_mut().for_each(|queue| queue.maintain(Instant::ZERO));
        self.queues.iter().all(|queue| queue.status().up)
    }

    pub(crate) fn packet(&self, bytes: &[u8]) -> Packet {
        let mut buffer = self.pool.take().unwrap();
        buffer.extend_from_slice(bytes);
        Packet::new(buffer, Flags::default())
    }

    /// Says whether the queue took the frame.
    pub(crate) fn send(&mut self, queue: usize, bytes: &[u8]) -> bool {
        let mut burst = vec![self.packet(bytes)];
        self.queues[queue].transmit(&mut burst);
        burst.is_empty()
    }

    /// One burst from each queue.
    pub(crate) fn receive(&mut self) -> Vec<Vec<u8>> {
        let mut burst = Vec::new();
        self.queues.iter_mut().for_each(|queue| queue.receive(&mut burst, MAX_BURST));
        burst.iter().map(|packet| packet.to_vec()).collect()
    }

    /// Checks that a frame crosses to `other` and back.
    pub(crate) fn exchange(&mut self, other: &mut Self) {
        assert!(self.send(0, &frame(1, 60)) && other.send(0, &frame(2, 61)));
        assert_eq!((other.receive(), self.receive()), (vec![frame(1, 60)], vec![frame(2, 61)]));
    }
}

/// Serves `ends` until all are up.
pub(crate) fn connect<const N: usize>(mut ends: [&mut End; N]) {
    wait_until("the links are up", || ends.each_mut().map(|end| end.turn()) == [true; N]);
}

/// Serves `ends` until the first describes itself with `text`.
pub(crate) fn until_it_says<const N: usize>(text: &str, mut ends: [&mut End; N]) {
    wait_until(&format!("the port says {text:?}"), || {
        ends.iter_mut().for_each(|end| _ = end.turn());
        ends[0].port.describe().contains(text)
    });
}
