//! Starts the poll cores and the threads beside them.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use pollwire_pmd::SocketFile;
use pollwire_stack::runtime::{self, Core, Idle, Runtime, Summary};

use crate::dhcp::Relay;
use crate::kernel::Follower;
use crate::server::Server;
use crate::sources::Sources;
use crate::{Config, Error, Handle, ctl, journal, metrics};

/// A running gateway. Dropping this stops it.
pub struct Gateway {
    _socket_file: Option<SocketFile>,
    _servers: [Option<Server>; 2],
    _journal: Sender<()>,
    _follower: Option<Follower>,
    runtime: Runtime<()>,
    handle: Handle,
}

impl Gateway {
    /// Opens the ports and starts forwarding. `idle` overrides the file.
    pub fn start(config: Config, idle: Option<Idle>) -> Result<Self, Error> {
        let (startup, sources) = (config.startup.clone(), Sources::new(config));
        // These come first, so that a second gateway on the same file announces no address.
        let (_socket_file, control) =
            startup.control.as_deref().map(ctl::listen).transpose()?.unzip();
        let metrics = startup.metrics.map(metrics::listen).transpose()?;

        let mut setup = runtime::Config::new(sources.config.ports.clone(), sources.compose()?);
        setup.cores = startup.cores.unwrap_or(setup.cores);
        setup.buffers = startup.buffers;
        // Its one socket is the DHCP relay's.
        (setup.limits.sockets.connections, setup.limits.sockets.udp_sockets) = (0, 1);
        setup.idle = idle.unwrap_or(startup.idle);
        let relay = Arc::new(Relay::default());
        let (theirs, plan) = (relay.clone(), setup.plan.clone());
        let runtime = Runtime::start(setup, move |core| run_core(core, &theirs))?;
        let handle = Handle::new(runtime.control().clone(), sources, plan, relay);

        let follow = |table| {
            let (cores, handle) = (handle.control().cores().to_vec(), handle.clone());
            Follower::start(table, cores, move |routes| handle.learn(routes))
                .map_err(Error::KernelTable)
        };
        let _follower = startup.kernel_table.map(follow).transpose()?;
        let _servers = [
            control.map(|it| Server::spawn("control", it, &handle, ctl::serve)).transpose()?,
            metrics.map(|it| Server::spawn("metrics", it, &handle, metrics::serve)).transpose()?,
        ];
        let _journal = journal::spawn(handle.clone())?;
        Ok(Self { _socket_file, _servers, _journal, _follower, runtime, handle })
    }

    /// The ports, memory and cores in use.
    pub fn summary(&self) -> Summary {
        self.runtime.summary()
    }

    /// A handle that any thread can inspect, change and stop the gateway with.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Waits until the gateway is stopped.
    pub fn join(self) {
        self.runtime.join();
    }
}

/// What each poll core runs. Forwarding happens inside the turn.
fn run_core(core: &mut Core, relay: &Relay) {
    if core.core() == 0 {
        relay.run(core);
    } else {
        while core.turn() {}
    }
}
