//! What the machine is checked for.

use pollwire_gateway::Config;
use pollwire_pmd::{HostDevice, Needs};
use pollwire_stack::runtime::available_cores;

/// What is to run.
pub(super) struct Workload {
    pub(super) cores: Vec<usize>,
    /// Each core's buffers beyond the ports' own.
    pub(super) buffers: usize,
    pub(super) ports: Vec<Needs>,
    /// Whether a file asks for these ports. If not, they are merely those that the machine has.
    pub(super) is_required: bool,
}

impl Workload {
    /// What `config` describes, or without one, the ports that are `present`.
    pub(super) fn new(config: Option<&Config>, present: impl FnOnce() -> Vec<Needs>) -> Self {
        let cores = config.and_then(|config| config.startup.cores.clone());
        let cores = cores.unwrap_or_else(|| available_cores().pop().into_iter().collect());
        let (buffers, ports) = match config {
            Some(config) => {
                (config.startup.buffers, config.ports.values().map(|it| it.spec.needs()).collect())
            }
            None => (pollwire_gateway::DEFAULT_BUFFERS, present()),
        };
        Self { cores, buffers, ports, is_required: config.is_some() }
    }

    pub(super) fn devices(&self) -> impl Iterator<Item = &HostDevice> {
        self.ports.iter().filter_map(|port| port.device.as_ref())
    }
}
