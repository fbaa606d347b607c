//! What a runtime is started with.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use pollwire_pmd::{MacAddress, OpenError, OpenOptions, Opened, PortSpec};

use super::available_cores;
use crate::Limits;
use crate::plan::{Plan, PlanError, PortId, Topology};

/// What a core does when it has no work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Idle {
    /// Spins through a millisecond of quiet, then sleeps until something arrives.
    #[default]
    Sleep,
    /// Never stops polling.
    Spin,
    /// Gives way to other threads between polls. For cores that must share a processor.
    Yield,
}

/// A port to open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortConfig {
    /// Which.
    pub spec: PortSpec,
    /// The IP MTU that it must carry.
    pub mtu: Option<u16>,
    /// An Ethernet address to use in place of its own.
    pub mac: Option<MacAddress>,
}

impl From<PortSpec> for PortConfig {
    fn from(spec: PortSpec) -> Self {
        Self { spec, mtu: None, mac: None }
    }
}

impl PortConfig {
    pub(super) fn open(&self, queues: usize, limits: &Limits) -> Result<Opened, OpenError> {
        let destinations = limits.link_destinations();
        self.spec.open(&OpenOptions { queues, mtu: self.mtu, mac: self.mac, destinations })
    }
}

/// Everything about a runtime but its application.
#[derive(Clone, Debug)]
pub struct Config {
    /// The cores to pin to. By default the last of ours, since the first takes most interrupts.
    pub cores: Vec<usize>,
    /// What they do without work.
    pub idle: Idle,
    /// The size of each core's tables.
    pub limits: Limits,
    /// Each core's buffers beyond those that the ports hold.
    pub buffers: usize,
    /// The ports, under the ids that the plan uses.
    pub ports: BTreeMap<PortId, PortConfig>,
    /// Addresses, routes and rules.
    pub plan: Arc<Plan>,
}

impl Config {
    /// Runs `plan` on `ports`, with defaults for the rest.
    pub fn new(ports: BTreeMap<PortId, PortConfig>, plan: Plan) -> Self {
        Self {
            cores: available_cores().pop().into_iter().collect(),
            idle: Idle::default(),
            limits: Limits::default(),
            buffers: 1024,
            ports,
            plan: Arc::new(plan),
        }
    }

    /// A host with `addresses` on one port, and default routes through `via`.
    pub fn endpoint(
        port: PortSpec,
        addresses: &[IpNet],
        via: &[IpAddr],
    ) -> Result<Self, PlanError> {
        let plan = Plan::new(Topology::endpoint(&port.to_string(), addresses, via))?;
        Ok(Self::new([(PortId(0), port.into())].into(), plan))
    }
}
