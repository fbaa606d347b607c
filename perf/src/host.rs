//! Runs one job on each of an endpoint's cores, over whichever transport the endpoint calls for.

use std::net::IpAddr;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use pollwire_hugepages::{Backing, Pool};
use pollwire_pmd::{OpenOptions, Opened, PortSpec};
use pollwire_stack::IpNet;
use pollwire_stack::runtime::{Config, PortThread, Runtime, RuntimeError, check_cores, pin};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::endpoint::{Attachment, Endpoint, StartError};
use crate::idle::Stop;
use crate::transport::Transport;
use crate::transport::kernel::Kernel;
use crate::transport::raw::{self, Raw};
use crate::transport::stack::OnStack;

/// What a host's cores do.
pub(crate) trait Job: Send + Sync + 'static {
    /// Works until the transport says to stop. `core` counts from zero.
    fn run(&self, transport: &mut impl Transport, core: usize);
}

/// Running cores. Dropping this stops them and closes the port.
pub(crate) struct Host {
    /// The memory under the packet buffers, unless they are the kernel's.
    pub(crate) memory: Option<Backing>,
    _cores: Box<dyn Send>,
}

impl Host {
    pub(crate) fn start(endpoint: &Endpoint, job: impl Job) -> Result<Self, StartError> {
        check_cores(&endpoint.cores).map_err(RuntimeError::from)?;
        match &endpoint.port {
            Attachment::Kernel => Self::on_kernel(endpoint, job),
            Attachment::Port(spec) if endpoint.raw => Self::on_bare_port(endpoint, spec, job),
            Attachment::Port(spec) => Self::on_stack(endpoint, spec, job),
        }
    }

    fn on_stack(endpoint: &Endpoint, spec: &PortSpec, job: impl Job) -> Result<Self, StartError> {
        let config = Config::endpoint(spec.clone(), &endpoint.addresses, &endpoint.via);
        let mut config = config.map_err(StartError::settings)?;
        (config.cores, config.idle) = (endpoint.cores.clone(), endpoint.idle);
        let limits = &mut config.limits.sockets;
        limits.udp_sockets = limits.udp_sockets.max(endpoint.sockets.min(u16::MAX.into()));
        let runtime = Runtime::start(config, move |core| {
            let index = core.core();
            job.run(&mut OnStack::new(core), index);
        })?;
        Ok(Self { memory: Some(runtime.summary().memory), _cores: Box::new(runtime) })
    }

    fn on_kernel(endpoint: &Endpoint, job: impl Job) -> Result<Self, StartError> {
        if endpoint.raw || !endpoint.via.is_empty() {
            let flag = if endpoint.raw { "--proto raw" } else { "--via" };
            let fix = "leave it out, or name a port such as shm:lab";
            return Err(StartError::settings(format!("kernel sockets take no {flag}; {fix}")));
        }
        // Each connection takes a descriptor. If this fails, so will opening one too many.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

        let (mut threads, job) = (Threads::new(None)?, Arc::new(job));
        for (index, &core) in endpoint.cores.iter().enumerate() {
            let (shared_ports, stop) = (endpoint.cores.len() > 1, threads.stop.clone());
            let (addresses, idle) = (addresses(endpoint), endpoint.idle);
            let make = move || Ok((Kernel::new(addresses, shared_ports, idle, stop)?, ()));
            threads.spawn(core, index, job.clone(), make)?;
        }
        Ok(Self { memory: None, _cores: Box::new(threads) })
    }

    fn on_bare_port(
        endpoint: &Endpoint,
        spec: &PortSpec,
        job: impl Job,
    ) -> Result<Self, StartError> {
        let (&[core], [_, ..]) = (&endpoint.cores[..], &endpoint.addresses[..]) else {
            let rule = "--proto raw drives a single queue; give each end one core and an --addr";
            return Err(StartError::settings(rule));
        };
        let Opened { port, mut queues, buffers } =
            spec.open(&OpenOptions::default()).map_err(RuntimeError::from)?;
        let mut threads = Threads::new(Some(PortThread::spawn(port, vec![core])?))?;
        let (seed, names) = (queues.swap_remove(0), addresses(endpoint));
        let (idle, stop) = (endpoint.idle, threads.stop.clone());
        let memory = threads.spawn(core, 0, Arc::new(job), move || {
            let pool = Pool::map(buffers + raw::BUFFERS)?;
            let memory = pool.backing();
            Ok((Raw::new(seed(&pool)?, pool, names, idle, stop), memory))
        })?;
        Ok(Self { memory: Some(memory), _cores: Box::new(threads) })
    }
}

fn addresses(endpoint: &Endpoint) -> Vec<IpAddr> {
    endpoint.addresses.iter().map(IpNet::addr).collect()
}

/// Pinned threads of our own. They end before their port is closed.
struct Threads {
    stop: Arc<Stop>,
    running: Vec<JoinHandle<()>>,
    _port: Option<PortThread>,
}

impl Threads {
    fn new(port: Option<PortThread>) -> Result<Self, StartError> {
        Ok(Self { stop: Arc::new(Stop::new()?), running: Vec::new(), _port: port })
    }

    /// Runs `job` on the transport that `make` makes on `core`, and gives what else it returned.
    fn spawn<T: Transport, R: Send + 'static>(
        &mut self,
        core: usize,
        index: usize,
        job: Arc<impl Job>,
        make: impl FnOnce() -> Result<(T, R), RuntimeError> + Send + 'static,
    ) -> Result<R, StartError> {
        let (report, made) = mpsc::channel();
        let work = move || match pin(core).map_err(RuntimeError::from).and_then(|()| make()) {
            Ok((mut transport, extra)) => {
                let _ = report.send(Ok(extra));
                job.run(&mut transport, index);
            }
            Err(error) => drop(report.send(Err(error))),
        };
        self.running.push(thread::Builder::new().name(format!("poll-{core}")).spawn(work)?);
        Ok(made.recv().map_err(|_| RuntimeError::Stopped)??)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop.set();
        for thread in self.running.drain(..) {
            // A panic has been printed already, and must not start another here.
            let _ = thread.join();
        }
    }
}
