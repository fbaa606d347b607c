//! A responder on pinned cores.

use crossbeam_channel::{Receiver, Sender, select};
use pollwire_hugepages::Backing;
use pollwire_stack::runtime::RuntimeError;

use crate::endpoint::{Attachment, Endpoint, StartError};
use crate::host::{Host, Job};
use crate::responder::{ListenError, Responder, Services};
use crate::transport::Transport;

/// A running responder. Dropping it stops it.
pub struct Server {
    host: Host,
    /// Disconnects when the last core has ended.
    reports: Receiver<Result<(), ListenError>>,
}

impl Server {
    /// Returns once every core is listening.
    pub fn start(endpoint: &Endpoint, services: Services) -> Result<Self, StartError> {
        let wildcard = endpoint.addresses.iter().any(|address| address.addr().is_unspecified());
        if endpoint.port == Attachment::Kernel && wildcard {
            let rule =
                "a wildcard address would echo broadcasts; give --addr for each one to serve";
            return Err(StartError::settings(rule));
        }
        let (listening, reports) = crossbeam_channel::unbounded();
        let host = Host::start(endpoint, Serving { services, listening })?;
        for _ in &endpoint.cores {
            reports.recv().map_err(|_| RuntimeError::Stopped)??;
        }
        Ok(Self { host, reports })
    }

    /// The memory under the packet buffers, unless they are the kernel's.
    pub fn memory(&self) -> Option<Backing> {
        self.host.memory
    }

    /// Serves until `stop` brings a message. Fails if the cores end before that.
    pub fn serve_until(self, stop: &Receiver<()>) -> Result<(), RuntimeError> {
        select! {
            recv(stop) -> _ => Ok(()),
            recv(self.reports) -> _ => Err(RuntimeError::Stopped),
        }
    }
}

struct Serving {
    services: Services,
    listening: Sender<Result<(), ListenError>>,
}

impl Job for Serving {
    fn run(&self, transport: &mut impl Transport, _core: usize) {
        let mut responder = match Responder::open(transport, self.services.clone()) {
            Ok(responder) => responder,
            Err(error) => return drop(self.listening.send(Err(error))),
        };
        let _ = self.listening.send(Ok(()));
        while transport.turn() {
            responder.respond(transport);
        }
    }
}
