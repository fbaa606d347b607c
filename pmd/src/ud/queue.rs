//! The poll core's half of a UD port.

use alloc::borrow::ToOwned;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use enum_map::EnumMap;
use pollwire_hugepages::{Buffer, Pool};

use super::destinations::{Destinations, WAITING_ROOM};
use super::grh::Route;
use super::receives::Receives;
use super::{Completion, Device, FRAME_HEADER, GRH_LEN, Layout, News, Receive};
use crate::checksum::fill_frame;
use crate::{
    Burst, Destination, Flags, Instant, LinkAddress, LinkKind, Loss, Losses, MAX_BURST, Packet,
    Queue, Status,
};

/// How a queue pair is to be driven.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The link, until the device has news of it.
    pub status: Status,
    /// How many receives to keep posted.
    pub receives: usize,
    /// How many sends can be unfinished, on a device that does not copy them.
    pub sends: usize,
    /// Where receives land.
    pub layout: Layout,
    /// Whether this is the port's queue pair for multicast. The others need no GRH.
    pub receives_multicast: bool,
    /// Whether the link cannot tell a receiver that a checksum is unfilled.
    pub fills_checksums: bool,
    /// Whether to pass on what completions say about checksums.
    pub trusts_checksums: bool,
    /// How many destinations can be open.
    pub destinations: usize,
    /// A secret for the table of destinations.
    pub hash_key: [u64; 2],
}

pub(crate) fn buffers_for(receives: usize, sends: usize) -> usize {
    Receives::buffers(receives) + sends + WAITING_ROOM
}

impl Setup {
    /// The most pool buffers that the queue holds at a time.
    pub fn buffers(&self) -> usize {
        buffers_for(self.receives, self.sends)
    }

    /// Puts off making the queue until its core calls `device` with its pool.
    #[cfg(feature = "std")]
    pub(crate) fn seed<D: Device + 'static>(
        self,
        device: impl FnOnce(&Pool) -> Result<D, crate::OpenError> + Send + 'static,
    ) -> crate::QueueSeed {
        Box::new(move |pool| {
            let (free, needed) = (pool.available(), self.buffers());
            let queue = UdQueue::new(device(pool)?, self, pool).ok_or_else(|| {
                let cause = format!("the pool has only {free} free buffers");
                crate::OpenError::new(cause, format!("give it {needed} for this port"))
            })?;
            Ok(Box::new(queue))
        })
    }
}

/// A [`Queue`] over a UD [`Device`].
pub struct UdQueue<D: Device> {
    /// First, so that it lets go of the buffers and paths below before they are dropped.
    device: D,
    setup: Setup,
    /// All the port's queue pairs, whose multicast comes back to this one.
    own_qpns: Vec<u32>,
    receives: Receives,
    receives_posted: bool,
    destinations: Destinations<D>,
    /// The buffers of unfinished sends, oldest first.
    in_flight: VecDeque<Buffer>,
    finished_sends: u64,
    /// Paths to drop, each once that many sends have finished.
    draining: VecDeque<(u64, D::Path)>,
    pool: Pool,
    losses: Losses,
}

impl<D: Device> UdQueue<D> {
    /// Drives `device` with buffers from `pool`, or gives `None` if it has too few.
    pub fn new(device: D, setup: Setup, pool: &Pool) -> Option<Self> {
        let mut queue = Self {
            device,
            own_qpns: Vec::new(),
            receives: Receives::new(pool, setup.receives, setup.layout, setup.receives_multicast)?,
            receives_posted: false,
            destinations: Destinations::new(setup.destinations, setup.hash_key),
            in_flight: VecDeque::with_capacity(setup.sends),
            finished_sends: 0,
            draining: VecDeque::with_capacity(WAITING_ROOM),
            pool: pool.clone(),
            losses: Losses::default(),
            setup,
        };
        queue.set_status(queue.setup.status);
        queue.take_news();
        Some(queue)
    }

    fn set_status(&mut self, status: Status) {
        self.setup.status = status;
        // Paths end with the link. They would keep a dead device open.
        self.destinations.epoch = if status.up { status.epoch } else { !status.epoch };
        self.device.port_qpns().clone_into(&mut self.own_qpns);
        if !status.up {
            self.destinations.give_up();
        } else if !mem::replace(&mut self.receives_posted, true) {
            // SAFETY: `receives` keeps each one's memory until its completion.
            unsafe { self.device.post(self.receives.all()) };
        }
    }

    fn take_news(&mut self) {
        self.device.maintain();
        for _ in 0..2 * MAX_BURST {
            match self.device.news() {
                Some(News::Link(status)) => self.set_status(status),
                Some(News::Path(address, path)) => self.destinations.answer(&address, path),
                Some(News::Emptied) => {
                    self.receives_posted = false;
                    self.losses[Loss::TxLinkDown] += self.in_flight.len() as u64;
                    self.finish_sends(self.in_flight.len());
                }
                None => break,
            }
        }
    }

    #[inline]
    fn reclaim(&mut self) {
        if !D::COPIES_SENDS && !self.in_flight.is_empty() {
            let finished = self.device.reap();
            self.finish_sends(finished);
        }
    }

    #[inline]
    fn finish_sends(&mut self, count: usize) {
        self.in_flight.drain(..count);
        self.finished_sends += count as u64;
    }

    /// Drops the retired paths that no unfinished send can be using.
    fn release_paths(&mut self) {
        let started = self.finished_sends + self.in_flight.len() as u64;
        self.draining.extend(self.destinations.retired.drain(..).map(|path| (started, path)));
        while self.draining.pop_front_if(|(after, _)| *after <= self.finished_sends).is_some() {}
    }

    /// Sends the frames whose wait is over, and says whether all have gone.
    #[cold]
    fn send_ready(&mut self) -> bool {
        let mut ready = mem::take(&mut self.destinations.ready);
        self.send(&mut ready);
        ready.append(&mut self.destinations.ready);
        self.destinations.ready = ready;
        self.destinations.ready.is_empty()
    }

    fn send(&mut self, burst: &mut Burst) {
        if !self.setup.status.up {
            self.losses[Loss::TxLinkDown] += burst.len() as u64;
            return burst.clear();
        }
        let mut count = burst.len();
        if !D::COPIES_SENDS {
            if self.in_flight.len() + count > self.setup.sends {
                self.reclaim();
            }
            count = count.min(self.setup.sends - self.in_flight.len());
        }
        if self.setup.fills_checksums {
            burst[..count].iter_mut().for_each(forget_checksum_status);
        }
        // The frames before `sent` have gone to the device. Any that cannot go is taken out.
        let mut sent = 0;
        while let Some(frame) = burst[..count].get(sent) {
            let peer = frame.peer;
            let joins_run = |frame: &&Packet| frame.peer == peer && self.fault(frame).is_none();
            let run = burst[sent..count].iter().take_while(joins_run).count();
            if run > 0
                && let Some(path) = self.destinations.path(peer)
            {
                // SAFETY: there is room. Unless the device copies them, the buffers are from our
                // pool and stay in `in_flight`, and the path stays in the table or `draining`.
                unsafe { self.device.send(path, &burst[sent..sent + run]) };
                sent += run;
            } else if run == 0 || !self.destinations.seek(peer, &mut self.device) {
                self.set_aside(burst.remove(sent));
                count -= 1;
            }
        }
        self.device.flush();
        if !D::COPIES_SENDS {
            self.in_flight.extend(burst.drain(..count).map(|frame| frame.buffer));
        } else {
            burst.clear();
        }
    }

    /// Why `frame` cannot be sent anywhere, if it cannot.
    #[inline]
    fn fault(&self, frame: &Packet) -> Option<Loss> {
        // An oversized send can complete with success and go nowhere.
        if frame.len().wrapping_sub(FRAME_HEADER) > self.setup.status.mtu.into() {
            return Some(Loss::TxBadLength);
        }
        let span = self.pool.span();
        let is_ours = frame.start().addr().get().wrapping_sub(span.addr().get()) < span.len();
        (!D::COPIES_SENDS && !is_ours).then_some(Loss::TxError)
    }

    #[cold]
    fn set_aside(&mut self, frame: Packet) {
        match self.fault(&frame) {
            Some(loss) => self.losses[loss] += 1,
            None => self.destinations.hold(frame),
        }
    }
}

#[inline]
fn forget_checksum_status(frame: &mut Packet) {
    fill_frame(frame, LinkKind::Ipoib);
    frame.flags = Flags { multicast: frame.flags.multicast, ..Flags::default() };
}

/// Turns a completion into a frame.
#[inline(always)]
fn accept(
    receives: &mut Receives,
    setup: &Setup,
    own_qpns: &[u32],
    completion: &Completion,
) -> Result<Packet, Loss> {
    let len = completion.len.wrapping_sub(GRH_LEN);
    if !(FRAME_HEADER..=Receive::ROOM).contains(&len) {
        return Err(Loss::RxMalformed);
    }
    let mut flags = completion.flags;
    if completion.has_grh && setup.receives_multicast {
        let route = Route::parse(&receives.grh(completion.id)).ok_or(Loss::RxMalformed)?;
        flags.multicast = route.is_multicast();
        // Hosts reuse the same queue pair numbers, so the GID must match too.
        if flags.multicast
            && own_qpns.contains(&completion.source_qpn)
            && matches!(setup.status.address, LinkAddress::Ipoib(own) if own.gid() == route.source)
        {
            return Err(Loss::RxOwnEcho);
        }
    }
    let buffer = receives.take(completion.id, len).ok_or(Loss::RxNoRoom)?;
    Ok(Packet { buffer, flags, peer: Destination(completion.source_lid.into()) })
}

impl<D: Device> Queue for UdQueue<D> {
    fn receive(&mut self, burst: &mut Burst, limit: usize) {
        self.reclaim();
        if !self.destinations.ready.is_empty() {
            self.send_ready();
        }
        let Self { device, receives, setup, own_qpns, losses, .. } = self;
        let first = burst.len();
        // SAFETY: `receives` keeps each one's memory until its completion.
        unsafe {
            device.poll(limit.min(MAX_BURST), |completion| {
                match accept(receives, setup, own_qpns, &completion) {
                    Ok(frame) => frame.join(burst),
                    Err(loss) => losses[loss] += 1,
                }
                receives.get(completion.id)
            });
        }
        if !setup.trusts_checksums {
            burst[first..].iter_mut().for_each(forget_checksum_status);
        }
    }

    fn transmit(&mut self, burst: &mut Burst) {
        if self.destinations.ready.is_empty() || self.send_ready() {
            self.send(burst);
        }
    }

    fn status(&self) -> Status {
        self.setup.status
    }

    fn losses(&self) -> Losses {
        let below = self.device.losses();
        let mut losses = EnumMap::from_fn(|loss| self.losses[loss] + below[loss]);
        losses[Loss::TxUnreachable] += self.destinations.unreachable;
        losses
    }

    fn maintain(&mut self, now: Instant) {
        self.destinations.now = now;
        self.take_news();
        if !self.destinations.ready.is_empty() {
            self.send_ready();
        }
        self.destinations.sweep(&mut self.device);
        self.release_paths();
    }

    fn open_destination(&mut self, address: &LinkAddress) -> Option<Destination> {
        let LinkAddress::Ipoib(address) = address else { return None };
        self.destinations.open(address)
    }

    fn close_destination(&mut self, destination: Destination) {
        self.destinations.close(destination);
    }

    fn heard_from(&mut self, address: &LinkAddress, peer: Destination) {
        if let LinkAddress::Ipoib(address) = address {
            self.destinations.heard_from(address, peer.0 as u16, &mut self.device);
        }
    }

    fn join(&mut self, group: &LinkAddress) {
        if let LinkAddress::Ipoib(group) = group {
            self.device.set_membership(group.gid(), true);
        }
    }

    fn leave(&mut self, group: &LinkAddress) {
        if let LinkAddress::Ipoib(group) = group {
            self.device.set_membership(group.gid(), false);
        }
    }

    fn arm(&mut self) -> bool {
        // A finished send wakes nobody, so stay awake while frames may be waiting for its place.
        let congested = !D::COPIES_SENDS && self.in_flight.len() == self.setup.sends;
        !congested && self.destinations.ready.is_empty() && self.device.arm()
    }

    fn disarm(&mut self) {
        self.device.disarm();
    }

    #[cfg(feature = "std")]
    fn descriptor(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        self.device.descriptor()
    }
}
