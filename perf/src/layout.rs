//! From what the user said to the two ends of a measurement: ports, addresses and cores.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process;
use std::str::FromStr;

use pollwire_stack::IpNet;
use pollwire_stack::runtime::{Idle, RuntimeError, available_cores, check_cores};

use crate::endpoint::{Attachment, Endpoint, StartError};
use crate::responder::Services;
use crate::transport::kernel::free_ports;
use crate::workload::Workload;

/// A responder that runs elsewhere: `IP`, `IP:PORT` or `[IPV6]:PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// Its address, or a group that it has joined.
    pub address: IpAddr,
    /// The port for every measurement, in place of echo and discard.
    pub port: Option<u16>,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let with_port = text.parse().map(|both: SocketAddr| (both.ip(), Some(both.port())));
        let alone = || text.trim_matches(['[', ']']).parse().map(|address| (address, None));
        match with_port.or_else(|_| alone()) {
            Ok((address, port)) if port != Some(0) && !address.is_unspecified() => {
                Ok(Self { address, port })
            }
            _ => Err("write an IP address, as in 198.18.0.2, 198.18.0.2:7 or [fd00::2]:7"),
        }
    }
}

/// What the user said about where to measure. Whatever is left out gets a default.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// With none, we run a responder ourselves.
    pub target: Option<Target>,
    /// The sender's port.
    pub port: Option<Attachment>,
    /// Our own responder's port.
    pub responder_port: Option<Attachment>,
    /// The sender's addresses.
    pub addresses: Vec<IpNet>,
    /// The sender's default routes.
    pub via: Vec<IpAddr>,
    /// Our own responder takes the second half of these.
    pub cores: Vec<usize>,
    /// Speaks bare datagrams in place of IP.
    pub raw: bool,
    /// The most connections of any workload.
    pub connections: usize,
}

/// Both ends of a measurement, settled.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The end that sends and times.
    pub sender: Endpoint,
    /// The other end, if it is ours to run.
    pub responder: Option<Endpoint>,
    pub(crate) services: Services,
    address: IpAddr,
}

impl Layout {
    /// Fills in the defaults, and refuses what cannot work.
    pub fn new(setup: &Setup) -> Result<Self, StartError> {
        let private =
            || format!("shm:bench-{}", process::id()).parse().map_err(StartError::settings);
        let port = match (&setup.port, setup.target) {
            (Some(port), _) => port.clone(),
            (None, None) => private()?,
            (None, Some(Target { address, .. })) => {
                let fix = "add --port kernel, or a port such as --port shm:lab with an --addr";
                return Err(StartError::settings(format!("no way to {address} is given; {fix}")));
            }
        };
        let mut cores = setup.cores.clone();
        if cores.is_empty() {
            // `serve` takes the last core, and the first takes most interrupts.
            cores = available_cores();
            cores.drain(..cores.len().saturating_sub(2));
            cores.truncate(if setup.target.is_some() { 1 } else { 2 });
        }
        check_cores(&cores).map_err(RuntimeError::from)?;
        let sender = Endpoint {
            port,
            addresses: setup.addresses.clone(),
            via: setup.via.clone(),
            cores,
            idle: Idle::Spin,
            raw: setup.raw,
            sockets: setup.connections,
        };
        match setup.target {
            Some(target) => Self::towards(sender, target),
            None => Self::with_own_responder(sender, setup.responder_port.clone()),
        }
    }

    /// Where the messages of `workload` go.
    pub fn target(&self, workload: &Workload) -> SocketAddr {
        let Services { echo, discard, .. } = self.services;
        SocketAddr::new(self.address, if workload.needs_echo() { echo } else { discard })
    }

    fn towards(mut sender: Endpoint, Target { address, port }: Target) -> Result<Self, StartError> {
        if sender.port != Attachment::Kernel {
            check_way(&sender, address)?;
        }
        if available_cores().len() == 1 {
            // The responder may be another process on the same core.
            sender.idle = Idle::Yield;
        }
        let mut services = Services::default();
        if let Some(port) = port {
            (services.echo, services.discard) = (port, port);
        }
        Ok(Self { sender, responder: None, services, address })
    }

    fn with_own_responder(
        mut sender: Endpoint,
        port: Option<Attachment>,
    ) -> Result<Self, StartError> {
        let port = port.map_or_else(|| other_end(&sender.port), Ok)?;
        let mut cores = sender.cores.split_off(sender.cores.len().div_ceil(2));
        if cores.is_empty() {
            (cores, sender.idle) = (sender.cores.clone(), Idle::Yield);
        }
        let on_kernel = (sender.port == Attachment::Kernel, port == Attachment::Kernel);
        let ours = match (sender.addresses.first(), on_kernel) {
            // The address next to a given one may be a real host's, and announcing it would take it.
            (given, (false, false)) => random_subnet(given.is_some_and(|it| it.addr().is_ipv6())),
            (Some(&given), _) => given,
            (None, (true, true)) => IpAddr::from(Ipv4Addr::LOCALHOST).into(),
            (None, _) => random_subnet(false),
        };
        let theirs = if on_kernel == (true, true) { ours } else { neighbor(ours)? };
        if !sender.addresses.contains(&ours) {
            sender.addresses.insert(0, ours);
        }
        let mut services = Services { sockperf: 0, ..Services::default() };
        if port == Attachment::Kernel {
            let absent = |error| {
                StartError::settings(format!(
                    "cannot use {theirs}: {error}; name one of this host's"
                ))
            };
            [services.echo, services.discard] = free_ports(theirs.addr()).map_err(absent)?;
        }
        let responder =
            Endpoint { port, addresses: vec![theirs], via: vec![], cores, sockets: 0, ..sender };
        Ok(Self { sender, responder: Some(responder), services, address: theirs.addr() })
    }
}

/// Refuses a target that no packet could be sent to.
fn check_way(sender: &Endpoint, target: IpAddr) -> Result<(), StartError> {
    let same_family = |address: &IpAddr| address.is_ipv4() == target.is_ipv4();
    let link_local = matches!(target, IpAddr::V6(target) if target.is_unicast_link_local());
    let on_link = sender.addresses.iter().any(|subnet| subnet.contains(&target))
        || (link_local || target.is_multicast() || sender.raw);
    let fault = if sender.addresses.iter().any(|ours| ours.addr() == target) {
        "is our own address; give each end its own --addr"
    } else if !sender.addresses.iter().map(IpNet::addr).any(|ours| same_family(&ours)) {
        "needs an address of its family to send from; add one such as --addr 198.18.0.1/24"
    } else if !on_link && !sender.via.iter().any(same_family) {
        "is on none of our subnets; name a router with --via"
    } else {
        return Ok(());
    };
    Err(StartError::settings(format!("{target} {fault}")))
}

/// The port that reaches `port`, where that is evident.
fn other_end(port: &Attachment) -> Result<Attachment, StartError> {
    let Attachment::Port(spec) = port else { return Ok(Attachment::Kernel) };
    let text = spec.to_string();
    let other = match spec.kind() {
        "shm" | "verbs" => text,
        "memif" if text.contains(",role=client") => text.replace(",role=client", ""),
        "memif" => text.replace(",role=server", "") + ",role=client",
        kind => {
            return Err(StartError::settings(format!(
                "a {kind} port cannot reach itself; name a target, or give the other end of its \
                 link with --responder-port"
            )));
        }
    };
    other.parse().map_err(StartError::settings)
}

/// A corner of a benchmarking range (RFC 2544, RFC 5180) that others on the link are unlikely to use.
fn random_subnet(ipv6: bool) -> IpNet {
    let host = fastrand::u16(..) & !3 | 1;
    let [high, low] = host.to_be_bytes();
    match ipv6 {
        false => IpNet::new_assert(Ipv4Addr::new(198, 19, high, low).into(), 30),
        true => IpNet::new_assert(Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, host).into(), 126),
    }
}

/// Another host on the subnet of `ours`: the next, or else the one before.
fn neighbor(ours: IpNet) -> Result<IpNet, StartError> {
    let step = |by: i8| match ours.addr() {
        IpAddr::V4(address) => IpAddr::V4(address.to_bits().wrapping_add_signed(by.into()).into()),
        IpAddr::V6(address) => IpAddr::V6(address.to_bits().wrapping_add_signed(by.into()).into()),
    };
    let is_host = |address: &IpAddr| ours.network() < *address && *address < ours.broadcast();
    let found = [1, -1].map(step).into_iter().find(is_host);
    found.map(|address| IpNet::new_assert(address, ours.prefix_len())).ok_or_else(|| {
        StartError::settings(format!(
            "{ours} leaves no address for a responder; shorten its prefix"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_own_responder_takes_no_address_from_a_given_subnet() {
        for given in ["192.0.2.77/24", "fd00::77/64"] {
            let given: IpNet = given.parse().unwrap();
            let layout =
                Layout::new(&Setup { addresses: vec![given], ..Setup::default() }).unwrap();
            let theirs = layout.responder.unwrap().addresses[0].addr();
            assert!(!given.contains(&theirs) && theirs.is_ipv6() == given.addr().is_ipv6());
            assert!(layout.sender.addresses[0].contains(&theirs));
        }
    }
}
