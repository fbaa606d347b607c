//! Looking into running cores and changing them, from another thread.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use pollwire_pmd::{LinkKind, Opened, Port, QueueSeed};

use super::port_thread::PortThread;
use super::turn::Doors;
use super::{Config, PortConfig, RuntimeError, Stopper};
use crate::plan::{Plan, PortId};
use crate::{Limits, Stack};

/// Waking a blocked thread takes a lock, so callers look for a core's answer at this interval.
const ANSWER_POLL: Duration = Duration::from_micros(100);

/// Buffers that ports added later must leave for packets in flight.
const WORKING_BUFFERS: usize = 256;

struct OpenPort {
    config: PortConfig,
    buffers: usize,
    thread: PortThread,
}

/// A handle to a runtime's cores and ports. Never use it on a poll core: it waits for them.
#[derive(Clone)]
pub struct Control(Arc<Shared>);

struct Shared {
    doors: Doors,
    cores: Vec<usize>,
    limits: Limits,
    ports: Mutex<BTreeMap<PortId, OpenPort>>,
}

impl Control {
    pub(super) fn new(doors: Doors, config: &Config) -> Self {
        let (cores, limits) = (config.cores.clone(), config.limits.clone());
        Self(Arc::new(Shared { doors, cores, limits, ports: Mutex::default() }))
    }

    /// The ids of the poll cores. Other calls name a core by its place in this list.
    pub fn cores(&self) -> &[usize] {
        &self.0.cores
    }

    /// A handle that stops the cores.
    pub fn stopper(&self) -> Stopper {
        Stopper::new(self.0.doors.clone())
    }

    /// Runs `job` on a core between two turns, and gives its result. Traffic waits meanwhile.
    pub fn call<T: Send + 'static>(
        &self,
        core: usize,
        job: impl FnOnce(&mut Stack) -> T + Send + 'static,
    ) -> Result<T, RuntimeError> {
        let door = &self.0.doors[core];
        let (reply, answer) = crossbeam_channel::bounded(1);
        let job = Box::new(move |stack: &mut Stack| _ = reply.try_send(job(stack)));
        door.jobs.send(job).map_err(|_| RuntimeError::Stopped)?;
        door.knock();
        loop {
            let gone = door.gone.load(Ordering::Acquire);
            match answer.try_recv() {
                Ok(result) => return Ok(result),
                Err(_) if gone => return Err(RuntimeError::Stopped),
                Err(_) => thread::sleep(ANSWER_POLL),
            }
        }
    }

    /// Runs `job` on each core in turn.
    pub fn call_each<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Stack) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>, RuntimeError> {
        (0..self.cores().len()).map(|core| self.call(core, job.clone())).collect()
    }

    /// Switches every core to `plan`, or none if it does not suit the ports.
    pub fn apply(&self, plan: Arc<Plan>) -> Result<(), RuntimeError> {
        let checked = plan.clone();
        self.call(0, move |stack| stack.check(&checked))??;
        // The old plan comes back, and is freed here.
        self.call_each(move |stack| stack.apply(plan)).map(drop)
    }

    /// The open ports.
    pub fn ports(&self) -> BTreeMap<PortId, PortConfig> {
        self.lock().iter().map(|(&id, port)| (id, port.config.clone())).collect()
    }

    /// Asks a port's control half something. This waits if that is busy.
    pub fn inspect_port<T>(&self, id: PortId, look: impl FnOnce(&dyn Port) -> T) -> Option<T> {
        let served = self.lock().get(&id)?.thread.served.clone();
        Some(look(served.lock().as_ref()))
    }

    /// Opens one more port, which the next plan can use.
    pub fn open_port(&self, id: PortId, config: PortConfig) -> Result<(), RuntimeError> {
        let opened = config.open(self.cores().len(), &self.0.limits)?;
        let held: usize = self.lock().values().map(|port| port.buffers).sum();
        let capacity = self.call(0, |stack| stack.pool().capacity())?;
        let (needed, spare) = (opened.buffers, capacity.saturating_sub(held + WORKING_BUFFERS));
        if needed > spare {
            return Err(RuntimeError::TooFewBuffers {
                port: config.spec.to_string(),
                needed,
                spare,
            });
        }
        self.adopt_port(id, config, opened)
    }

    pub(super) fn adopt_port(
        &self,
        id: PortId,
        config: PortConfig,
        opened: Opened,
    ) -> Result<(), RuntimeError> {
        let limit = self.0.limits.ports.min(crate::MAX_PORTS);
        if usize::from(id.0) >= limit || self.lock().contains_key(&id) {
            return Err(RuntimeError::TooManyPorts(limit));
        }
        let thread = PortThread::spawn(opened.port, self.cores().to_vec())?;
        self.lock().insert(id, OpenPort { config, buffers: opened.buffers, thread });
        self.attach(id, opened.queues).inspect_err(|_| self.close_port(id))
    }

    fn attach(&self, id: PortId, seeds: Vec<QueueSeed>) -> Result<(), RuntimeError> {
        let without_queue = seeds.len()..self.cores().len();
        for (core, seed) in seeds.into_iter().enumerate() {
            self.call(core, move |stack| seed(stack.pool()).map(|queue| stack.attach(id, queue)))??;
        }
        if let Some((status, _)) = self.call(0, move |stack| stack.port(id))? {
            // A relayed frame carries no fabric destination: those belong to a queue.
            if status.address.kind() == LinkKind::Ipoib && !without_queue.is_empty() {
                let port = self.lock()[&id].config.spec.to_string();
                return Err(RuntimeError::TooFewQueues { port, queues: without_queue.start });
            }
            for core in without_queue {
                self.call(core, move |stack| stack.attach_relay(id, status))?;
            }
        }
        // Each may have told the others of its link before they were attached to hear it.
        self.call_each(move |stack| stack.net.share_status(id)).map(drop)
    }

    /// Closes a port that the plan no longer uses.
    pub fn close_port(&self, id: PortId) {
        // Cores that have stopped have dropped their queues already.
        let _ = self.call_each(move |stack| stack.detach(id));
        let port = self.lock().remove(&id);
        drop(port);
    }

    /// Lets the applications start.
    pub(super) fn release(&self) {
        for door in self.0.doors.iter() {
            door.released.store(true, Ordering::Release);
            door.knock();
        }
    }

    pub(super) fn close_all_ports(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<PortId, OpenPort>> {
        self.0.ports.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
