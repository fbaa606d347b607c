//! Runs a stack on each of some pinned cores, with the ports' slow work on threads beside them.
//!
//! ```no_run
//! use pollwire_stack::runtime::{Config, Runtime};
//!
//! let config = Config::endpoint("shm:lab".parse()?, &["198.18.0.1/24".parse()?], &[])?;
//! // This host answers ping until it is stopped.
//! Runtime::start(config, |core| while core.turn() {})?.join();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod affinity;
mod config;
mod control;
mod error;
mod port_thread;
mod turn;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::{fmt, io, panic};

use crossbeam_channel::Receiver;
use pollwire_hugepages::{Backing, Pool};
use rustix::rand::{GetRandomFlags, getrandom};

pub use affinity::{CoreError, available_cores, avoid, check_cores, pin};
pub use config::{Config, Idle, PortConfig};
pub use control::Control;
pub use error::RuntimeError;
pub use port_thread::PortThread;
pub use turn::{Core, Stopper};

use crate::{Seat, Stack, host_memory};
use turn::{Clock, Door, Doors, Job};

/// Running cores. Dropping this stops them.
pub struct Runtime<R> {
    control: Control,
    threads: Vec<JoinHandle<Option<R>>>,
    backing: Backing,
}

/// What a runtime runs on.
#[derive(Clone, Debug)]
pub struct Summary {
    /// Each port's specification.
    pub ports: Vec<String>,
    /// The memory under the first core's buffers.
    pub memory: Backing,
    /// The cores' ids.
    pub cores: Vec<usize>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cores: Vec<_> = self.cores.iter().map(usize::to_string).collect();
        let plural = if cores.len() == 1 { "" } else { "s" };
        write!(f, "{}, {}, core{plural} {}", self.ports.join(" and "), self.memory, cores.join(","))
    }
}

impl<R: Send + 'static> Runtime<R> {
    /// Opens the ports, and then runs `application` once on each core.
    ///
    /// A core whose application has returned goes on serving the others until all have.
    pub fn start(
        config: Config,
        application: impl Fn(&mut Core) -> R + Send + Sync + 'static,
    ) -> Result<Self, RuntimeError> {
        check_cores(&config.cores)?;
        let open = |(&id, port): (_, &PortConfig)| {
            Ok((id, port.clone(), port.open(config.cores.len(), &config.limits)?))
        };
        let opened = config.ports.iter().map(open).collect::<Result<Vec<_>, RuntimeError>>()?;
        let buffers = config.buffers + opened.iter().map(|(.., port)| port.buffers).sum::<usize>();

        let mut secret = [0; 32];
        getrandom(&mut secret, GetRandomFlags::empty()).map_err(io::Error::from)?;
        let (doors, jobs) = Door::for_cores(config.cores.len())?;
        let launch = Arc::new(Launch {
            unfinished: AtomicUsize::new(config.cores.len()),
            clock: Clock::new(),
            config: config.clone(),
            doors: doors.clone(),
            buffers,
            application,
        });
        let control = Control::new(doors, &config);
        let mut runtime = Self { control, threads: Vec::new(), backing: Backing::Plain };
        for (index, (seat, jobs)) in
            Seat::group(config.cores.len(), secret).into_iter().zip(jobs).enumerate()
        {
            // One at a time, so that each sees how much memory the others have left.
            let (report, outcome) = crossbeam_channel::bounded(1);
            let launch = launch.clone();
            let thread = thread::Builder::new().name(format!("poll-{}", config.cores[index]));
            runtime.threads.push(
                thread
                    .spawn(move || launch.run(index, seat, jobs, |made| _ = report.send(made)))?,
            );
            let backing = outcome.recv().map_err(|_| RuntimeError::Stopped)??;
            if index == 0 {
                runtime.backing = backing;
            }
        }
        for (id, port, opened) in opened {
            runtime.control.adopt_port(id, port, opened)?;
        }
        runtime.control.apply(config.plan)?;
        runtime.control.release();
        Ok(runtime)
    }
}

impl<R> Runtime<R> {
    /// The ports, memory and cores in use.
    pub fn summary(&self) -> Summary {
        let ports = self.control.ports().into_values().map(|port| port.spec.to_string()).collect();
        Summary { ports, memory: self.backing, cores: self.control.cores().to_vec() }
    }

    /// A handle that any thread can stop the cores with.
    pub fn stopper(&self) -> Stopper {
        self.control.stopper()
    }

    /// A handle that any thread can inspect and change the cores with.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Waits for every core's application, and gives what each returned. Passes on a panic.
    pub fn join(mut self) -> Vec<R> {
        let outcomes: Vec<_> = self.threads.drain(..).map(JoinHandle::join).collect();
        let unwrap =
            |outcome: thread::Result<_>| outcome.unwrap_or_else(|it| panic::resume_unwind(it));
        outcomes.into_iter().filter_map(unwrap).collect()
    }
}

impl<R> Drop for Runtime<R> {
    fn drop(&mut self) {
        self.stopper().stop();
        for thread in self.threads.drain(..) {
            // A panic has been printed already, and must not start another here.
            let _ = thread.join();
        }
        self.control.close_all_ports();
    }
}

/// What the cores' threads start from.
struct Launch<A> {
    config: Config,
    buffers: usize,
    doors: Doors,
    clock: Clock,
    unfinished: AtomicUsize,
    application: A,
}

/// Stops the other cores when one ends, even by a panic.
struct StopOnDrop(Stopper);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl<R, A: Fn(&mut Core) -> R> Launch<A> {
    fn run(
        &self,
        index: usize,
        seat: Seat,
        jobs: Receiver<Job>,
        report: impl FnOnce(Result<Backing, RuntimeError>),
    ) -> Option<R> {
        let _guard = StopOnDrop(Stopper::new(self.doors.clone()));
        let stack = self.make_stack(index, seat);
        let stack = match stack {
            Ok(stack) => stack,
            Err(error) => {
                report(Err(error));
                return None;
            }
        };
        report(Ok(stack.pool().backing()));
        let mut core =
            Core::new(stack, self.clock.clone(), self.config.idle, self.doors.clone(), jobs);
        let result = core.wait_for_release().then(|| (self.application)(&mut core));
        if self.unfinished.fetch_sub(1, Ordering::AcqRel) > 1 {
            core.serve_others();
        }
        core.hang_up();
        result
    }

    /// Pins first, so that every table lands on this core's NUMA node.
    fn make_stack(&self, index: usize, seat: Seat) -> Result<Stack, RuntimeError> {
        pin(self.config.cores[index])?;
        let limits = &self.config.limits;
        limits.sockets.check()?;
        Ok(Stack::new(seat, Pool::map(self.buffers)?, limits, host_memory(&limits.sockets)?))
    }
}
