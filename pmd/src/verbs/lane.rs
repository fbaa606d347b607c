//! The port's side of one queue.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::adapter::failure;
use super::fabric::Link;
use super::mail::{Notice, Outbox, QueueMail, Request};
use super::pair::{QueuePair, Region};
use crate::os::Poller;
use crate::{IpoibAddress, LinkAddress, OpenError, Status, Wakeup};

/// The pause before restarting a queue pair that failed by itself.
pub(super) const RESTART_PAUSE: Duration = Duration::from_millis(50);

/// Where a queue's pool meets its queue pair. Either can come, or go, first.
pub(super) struct Berth {
    /// What the queue sleeps on: the port's bell, and the queue pair's completions.
    pub(super) poller: Poller,
    /// A queue locks this only when it is made and when it is dropped.
    moored: Mutex<Moored>,
}

#[derive(Default)]
struct Moored {
    pair: Option<Arc<QueuePair>>,
    pool: Option<Range<usize>>,
    region: Option<Region>,
}

impl Moored {
    fn register(&mut self) -> Result<(), OpenError> {
        let both = self.pair.as_ref().zip(self.pool.as_ref());
        self.region = both.map(|(pair, pool)| pair.register(pool)).transpose()?;
        Ok(())
    }
}

impl Berth {
    fn moored(&self) -> MutexGuard<'_, Moored> {
        self.moored.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the adapter the addresses of a pool, or makes it let go of them.
    pub(super) fn set_pool(&self, pool: Option<Range<usize>>) -> Result<(), OpenError> {
        let mut moored = self.moored();
        if let (Some(pair), None) = (&moored.pair, &pool) {
            // A device that refuses is dead, and loses the registration all the same.
            let _ = pair.reset();
        }
        moored.pool = pool;
        moored.register().inspect_err(|_| moored.pool = None)
    }

    fn set_pair(&self, pair: Option<Arc<QueuePair>>) -> Result<(), OpenError> {
        let mut moored = self.moored();
        moored.pair = pair;
        moored.register()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The queue pair is reset, and is not to be started before this time.
    Stopped(Instant),
    Running,
    /// The queue has yet to let go.
    Stopping,
}

pub(super) struct Lane {
    pub(super) berth: Arc<Berth>,
    pub(super) requests: Receiver<Request>,
    pub(super) notices: Outbox<Notice>,
    state: State,
    epoch: u32,
}

impl Lane {
    /// Makes a lane, and the queue's ends of its mail. Requests ring `port_bell`.
    pub(super) fn new(port_bell: &Arc<Wakeup>) -> io::Result<(Self, QueueMail)> {
        let (bell, poller) = (Arc::new(Wakeup::new()?), Poller::new()?);
        poller.add_edges(&bell)?;
        let (queue_outbox, requests) = Outbox::new(port_bell);
        let (notices, queue_inbox) = Outbox::new(&bell);
        let berth = Arc::new(Berth { poller, moored: Mutex::default() });
        let lane =
            Self { berth, requests, notices, state: State::Stopped(Instant::now()), epoch: 0 };
        Ok((lane, (queue_outbox, queue_inbox)))
    }

    pub(super) fn is_running(&self) -> bool {
        self.state == State::Running
    }

    pub(super) fn is_stopped(&self) -> bool {
        matches!(self.state, State::Stopped(_))
    }

    /// Gives a stopped lane a new queue pair.
    pub(super) fn equip(&self, pair: &Arc<QueuePair>) -> Result<(), OpenError> {
        self.berth.poller.add_edges(pair).map_err(|error| failure("epoll_ctl", error))?;
        self.berth.set_pair(Some(Arc::clone(pair)))
    }

    /// Takes a stopped lane's queue pair away.
    pub(super) fn strip(&self) {
        // With no queue pair there is nothing to register, and so nothing to fail.
        let _ = self.berth.set_pair(None);
    }

    /// Starts a stopped lane on `link`, if its pause is over.
    pub(super) fn start(
        &mut self,
        link: &Link,
        pkey: u16,
        port_qpns: &Arc<[u32]>,
    ) -> Result<(), OpenError> {
        let is_due = matches!(self.state, State::Stopped(until) if until <= Instant::now());
        let Some(pair) = self.berth.moored().pair.clone().filter(|_| is_due) else { return Ok(()) };
        pair.start(link.pkey_index, link.qkey)?;
        (self.state, self.epoch) = (State::Running, self.epoch.wrapping_add(1));
        let status = Status {
            up: true,
            epoch: self.epoch,
            address: LinkAddress::Ipoib(IpoibAddress::new(pair.number(), link.gid)),
            broadcast: LinkAddress::Ipoib(IpoibAddress::broadcast(pkey)),
            mtu: link.ip_mtu,
        };
        self.notices.push(Notice::Start {
            pair,
            qkey: link.qkey,
            status,
            port_qpns: Arc::clone(port_qpns),
        });
        Ok(())
    }

    pub(super) fn stop(&mut self) {
        if self.is_running() {
            self.state = State::Stopping;
            self.notices.push(Notice::Stop);
        }
    }

    /// Resets the queue pair that the queue has let go of. If that fails the device is dead, and
    /// the pool is taken from it instead.
    pub(super) fn empty(&mut self) -> Result<(), OpenError> {
        let pause = if self.is_running() { RESTART_PAUSE } else { Duration::ZERO };
        self.state = State::Stopped(Instant::now() + pause);
        let reset = self.berth.moored().pair.as_deref().map_or(Ok(()), QueuePair::reset);
        if reset.is_err() {
            self.strip();
        }
        self.notices.push(Notice::Emptied);
        reset
    }
}
