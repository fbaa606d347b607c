//! A poll core's loop: the clock, requests from other threads, and sleep.

use std::ops::{Deref, DerefMut};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{array, hint, io, thread};

use crossbeam_channel::{Receiver, Sender};
use pollwire_pmd::Wakeup;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use smoltcp::time::{Duration, Instant};

use super::Idle;
use crate::{MAX_PORTS, Stack};

/// The packets and timers of each kind that one turn handles.
const BUDGET: usize = 128;

/// How long a core spins after its last work before it sleeps.
const QUIET_SPELL: Duration = Duration::from_millis(1);

/// Work for a core, from another thread.
pub(super) type Job = Box<dyn FnOnce(&mut Stack) + Send>;

/// One for each core.
pub(super) type Doors = Arc<[Door]>;

/// The time since the runtime started, the same on every core.
#[derive(Clone)]
pub(super) struct Clock {
    counter: quanta::Clock,
    start: u64,
    /// The microseconds in 2⁴⁸ counts.
    scale: u64,
}

impl Clock {
    pub(super) fn new() -> Self {
        let counter = quanta::Clock::new();
        let scale = counter.delta_as_nanos(0, 1 << 40) * 256 / 1000;
        Self { start: counter.raw(), scale, counter }
    }

    #[inline]
    fn now(&self) -> Instant {
        let counts = self.counter.raw().saturating_sub(self.start);
        Instant::from_micros(((u128::from(counts) * u128::from(self.scale)) >> 48) as i64)
    }
}

/// How other threads reach one core. Each door has its own cache lines.
#[repr(align(128))]
pub(super) struct Door {
    pub(super) jobs: Sender<Job>,
    /// The one flag that a turn reads: something below has changed, or a job waits.
    knocked: AtomicBool,
    pub(super) released: AtomicBool,
    stopped: AtomicBool,
    /// The core's loop has ended, so no job will run.
    pub(super) gone: AtomicBool,
    bell: Wakeup,
}

impl Door {
    pub(super) fn for_cores(count: usize) -> io::Result<(Doors, Vec<Receiver<Job>>)> {
        let (senders, receivers): (Vec<_>, _) =
            (0..count).map(|_| crossbeam_channel::bounded(16)).unzip();
        let door = |jobs| {
            let [knocked, released, stopped, gone] = Default::default();
            Ok(Self { jobs, knocked, released, stopped, gone, bell: Wakeup::new()? })
        };
        Ok((senders.into_iter().map(door).collect::<io::Result<_>>()?, receivers))
    }

    pub(super) fn knock(&self) {
        self.knocked.store(true, Ordering::Release);
        self.bell.ring();
    }
}

/// Stops a runtime's cores, from any thread.
#[derive(Clone)]
pub struct Stopper(Doors);

impl Stopper {
    pub(super) fn new(doors: Doors) -> Self {
        Self(doors)
    }

    /// Makes [`Core::turn`] return `false` on every core from now on.
    pub fn stop(&self) {
        for door in self.0.iter() {
            door.stopped.store(true, Ordering::Release);
            door.knock();
        }
    }
}

/// A pinned core, as its application sees it. It dereferences to its [`Stack`].
pub struct Core {
    stack: Stack,
    clock: Clock,
    idle: Idle,
    doors: Doors,
    jobs: Receiver<Job>,
    running: bool,
    /// The last turn found nothing to do.
    quiet: bool,
    worked_at: Instant,
}

impl Core {
    pub(super) fn new(
        stack: Stack,
        clock: Clock,
        idle: Idle,
        doors: Doors,
        jobs: Receiver<Job>,
    ) -> Self {
        Self {
            stack,
            clock,
            idle,
            doors,
            jobs,
            running: true,
            quiet: false,
            worked_at: Instant::ZERO,
        }
    }

    /// Polls the stack once, first waiting for work if the core has been idle and may sleep.
    /// Returns `false` once the runtime has been stopped.
    #[inline]
    pub fn turn(&mut self) -> bool {
        self.turn_until(Instant::from_micros(i64::MAX))
    }

    /// Like [`turn`](Self::turn), but sleeps no later than `deadline`.
    #[inline]
    pub fn turn_until(&mut self, deadline: Instant) -> bool {
        if self.quiet && self.idle != Idle::Spin {
            self.rest(deadline);
        }
        // The counter can step back a little between processors, or after a suspend.
        let now = self.clock.now().max(self.stack.now());
        self.quiet = self.stack.poll(now, BUDGET) == 0;
        if !self.quiet {
            self.worked_at = now;
        }
        if self.door().knocked.load(Ordering::Relaxed) {
            self.answer_door();
        }
        self.wake_others();
        self.running
    }

    /// Stops every core of this runtime.
    pub fn stop(&self) {
        Stopper::new(self.doors.clone()).stop();
    }

    /// Runs the jobs that set the stack up. Returns `false` if the start was called off.
    pub(super) fn wait_for_release(&mut self) -> bool {
        while !self.door().released.load(Ordering::Acquire) {
            if !self.running {
                return false;
            }
            let _ = poll(&mut [PollFd::new(&self.door().bell, PollFlags::IN)], None);
            self.door().bell.clear();
            self.stack.net.set_time(self.clock.now());
            self.answer_door();
        }
        self.stack.net.set_time(self.clock.now());
        true
    }

    /// Goes on forwarding and answering for the other cores, until the runtime stops.
    pub(super) fn serve_others(&mut self) {
        while self.turn() {}
    }

    /// Sends what is ready, and resets the connections that are left.
    pub(super) fn hang_up(&mut self) {
        self.stack.flush();
        self.stack.transport.tcp.abandon(&mut self.stack.net);
        self.stack.net.flush();
    }

    #[inline]
    fn door(&self) -> &Door {
        &self.doors[self.stack.core()]
    }

    #[cold]
    fn answer_door(&mut self) {
        self.door().knocked.swap(false, Ordering::AcqRel);
        self.running = !self.door().stopped.load(Ordering::Acquire);
        // One job a turn, so that ports are polled in between.
        if let Ok(job) = self.jobs.try_recv() {
            job(&mut self.stack);
            self.quiet = false;
            if !self.jobs.is_empty() {
                self.door().knock();
            }
        }
    }

    #[inline]
    fn wake_others(&mut self) {
        let cores = self.stack.take_cores_to_wake();
        if cores != 0 {
            let named = self.doors.iter().enumerate().filter(|(core, _)| cores >> core & 1 != 0);
            Wakeup::ring_sleepers(named.map(|(_, door)| &door.bell));
        }
    }

    fn rest(&mut self, deadline: Instant) {
        if self.idle == Idle::Yield {
            self.stack.flush();
            thread::yield_now();
        } else if self.stack.now() < self.worked_at + QUIET_SPELL {
            hint::spin_loop();
        } else if self.running && !self.stack.has_events() {
            self.sleep(deadline);
        }
    }

    #[cold]
    fn sleep(&mut self, deadline: Instant) {
        self.door().bell.announce_sleep();
        let armed = self.stack.arm();
        self.wake_others();
        let (now, until) = (self.clock.now(), deadline.min(self.stack.next_deadline()));
        let door = self.door();
        if armed && now < until && !door.knocked.load(Ordering::Acquire) {
            let mut watched: [_; MAX_PORTS + 1] =
                array::from_fn(|_| PollFd::from_borrowed_fd(door.bell.as_fd(), PollFlags::IN));
            let mut count = 1;
            for (place, descriptor) in watched[1..].iter_mut().zip(self.stack.descriptors()) {
                *place = PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
                count += 1;
            }
            let patience = Timespec::try_from(std::time::Duration::from(until - now)).ok();
            // A signal only ends the sleep early.
            let _ = poll(&mut watched[..count], patience.as_ref());
            if !watched[0].revents().is_empty() {
                door.bell.clear();
            }
        }
        door.bell.end_sleep();
        self.stack.disarm();
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.door().gone.store(true, Ordering::Release);
    }
}

impl Deref for Core {
    type Target = Stack;

    #[inline]
    fn deref(&self) -> &Stack {
        &self.stack
    }
}

impl DerefMut for Core {
    #[inline]
    fn deref_mut(&mut self) -> &mut Stack {
        &mut self.stack
    }
}
