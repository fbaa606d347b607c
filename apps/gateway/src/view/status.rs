//! The gateway as a whole, and its interfaces.

use pollwire_pmd::LinkAddress;
use pollwire_stack::{Instant, IpNet, plan};
use serde::{Deserialize, Serialize};

use super::{Reloads, seconds};
use crate::sources::Snapshot;
use crate::{Error, Handle};

/// The gateway as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The release that is running.
    pub version: String,
    /// Its process id.
    pub pid: u32,
    /// The configuration file.
    pub file: String,
    /// Seconds since the start.
    pub uptime_s: f64,
    /// The poll cores' ids.
    pub cores: Vec<usize>,
    /// Routes through next hops, from the file and learned.
    pub routes: usize,
    /// Neighbors, static and learned.
    pub neighbors: usize,
    /// Rules.
    pub rules: usize,
    /// How reloads have gone.
    pub reloads: Reloads,
    /// The interfaces, in the file's order.
    pub interfaces: Vec<Interface>,
}

/// An interface and its link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    /// Its name in the file.
    pub name: String,
    /// Its port's specification.
    pub port: String,
    /// Whether frames can pass.
    pub up: bool,
    /// How often the link has come up, or has had to announce itself again.
    pub epoch: u32,
    /// The largest IP packet that it sends.
    pub mtu: u16,
    /// Its VLAN, on Ethernet.
    pub vlan: Option<u16>,
    /// Its P_Key, on a fabric.
    pub partition: Option<u16>,
    /// Where peers reach the first core.
    pub link: String,
    /// All its addresses.
    pub addresses: Vec<IpNet>,
    /// Those of them that were added while running.
    pub added: Vec<IpNet>,
    /// What the port is attached to, or what it is waiting for.
    pub detail: String,
}

impl Handle {
    /// The gateway and its interfaces. Every core has answered if this succeeds.
    pub fn status(&self) -> Result<Status, Error> {
        let snapshot = self.snapshot();
        let topology = snapshot.plan.topology();
        let cores = self.control().call_each(|stack| (stack.now(), stack.neighbors(0).len()))?;
        let (now, neighbors) = cores[0];
        let interfaces = snapshot.sources.config.topology.interfaces.iter();
        let interfaces = interfaces.filter_map(|it| snapshot.plan.interface(it.id));
        let interfaces = interfaces.map(|it| self.interface(&snapshot, it));
        let interfaces = interfaces.collect::<Result<_, _>>()?;
        Ok(Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            file: snapshot.sources.config.path.display().to_string(),
            uptime_s: seconds(now - Instant::ZERO),
            cores: self.control().cores().to_vec(),
            routes: topology.routes.len(),
            neighbors,
            rules: topology.rules.len(),
            reloads: self.reloads().clone(),
            interfaces,
        })
    }

    /// Succeeds if every core answers and the `named` interfaces, or else all, have their links.
    /// Unlike [`status`](Self::status), this never waits for a port's slow work.
    pub fn check_health(&self, named: &[String]) -> Result<(), Error> {
        let config = self.config();
        named.iter().try_for_each(|name| config.interface(name).map(drop))?;
        self.control().call_each(|_| ())?;
        let meant = |it: &&plan::Interface| named.is_empty() || named.contains(&it.name);
        let meant: Vec<_> = config.topology.interfaces.iter().filter(meant).collect();
        let ports: Vec<_> = meant.iter().map(|interface| interface.id.port).collect();
        let down = self.control().call(0, move |stack| {
            // A port can be in use and yet closed, if it did not open again after a refused reload.
            let is_used =
                |port| stack.plan().topology().interfaces.iter().any(|it| it.id.port == port);
            let is_down =
                |&port| stack.port(port).map_or_else(|| is_used(port), |(link, _)| !link.up);
            ports.iter().position(is_down)
        })?;
        down.map_or(Ok(()), |index| Err(Error::LinkDown(meant[index].name.clone())))
    }

    pub(crate) fn interface(
        &self,
        snapshot: &Snapshot,
        interface: &plan::Interface,
    ) -> Result<Interface, Error> {
        let (id, sources) = (interface.id, &snapshot.sources);
        // There is none while a reload has the port closed.
        let link = self.control().call(0, move |stack| Some(stack.port(id.port)?.0))?;
        let detail = self.control().inspect_port(id.port, |port| port.describe());
        let added = sources.added.iter().filter(|(name, _)| *name == interface.name);
        Ok(Interface {
            name: interface.name.clone(),
            port: sources.config.ports[&id.port].spec.to_string(),
            up: link.is_some_and(|link| link.up),
            epoch: link.map_or(0, |link| link.epoch),
            mtu: link.map_or(0, |link| link.mtu).min(interface.mtu.unwrap_or(u16::MAX)),
            vlan: (id.vlan != 0).then_some(id.vlan),
            partition: link.and_then(|link| match link.broadcast {
                LinkAddress::Ipoib(group) => Some(group.gid().segments()[2]),
                LinkAddress::Ethernet(_) => None,
            }),
            link: link.map(|link| link.address.to_string()).unwrap_or_default(),
            addresses: interface.addresses.clone(),
            added: added.map(|&(_, address)| address).collect(),
            detail: detail.unwrap_or_else(|| "closed".into()),
        })
    }
}
