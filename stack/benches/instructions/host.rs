//! Whole stacks in shared memory, stepped in turn on one thread.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::process;
use std::sync::Arc;

use pollwire_hugepages::Pool;
use pollwire_pmd::{MAX_BURST, OpenOptions, Port, PortSpec};
use pollwire_stack::plan::{Interface, Plan, PortId, Topology};
use pollwire_stack::{Duration, Instant, IpNet, Limits, Seat, SocketLimits, Stack, host_memory};

pub(crate) const PORT: u16 = 7;

/// What joins two hosts.
#[derive(Clone, Copy)]
pub(crate) enum Medium {
    Shm,
    /// The host numbered 1 is the server.
    Memif,
}

#[derive(Clone, Copy)]
pub(crate) enum Version {
    V4,
    V6,
}

impl Version {
    pub(crate) fn address(self, net: u8, host: u8) -> IpAddr {
        match self {
            Self::V4 => [198, 18, net, host].into(),
            Self::V6 => Ipv6Addr::new(0xfd00, net.into(), 0, 0, 0, 0, 0, host.into()).into(),
        }
    }

    pub(crate) fn socket(self, net: u8, host: u8) -> SocketAddr {
        (self.address(net, host), PORT).into()
    }
}

pub(crate) struct Host {
    pub(crate) stack: Stack,
    ports: Vec<Box<dyn Port>>,
    now: Instant,
}

impl Host {
    /// Makes the host numbered `host` on each of `nets`.
    pub(crate) fn new(nets: &[(u8, Medium)], host: u8, mut topology: Topology) -> Self {
        let sockets = SocketLimits { connections: 64, ..SocketLimits::default() };
        let (limits, pool) = (Limits { sockets, ..Limits::default() }, Pool::map(4096).unwrap());
        let memory = host_memory(&limits.sockets).unwrap();
        let mut stack = Stack::new(Seat::alone([host; 32]), pool.clone(), &limits, memory);
        let mut ports = Vec::new();
        for &(net, medium) in nets {
            let name = format!("instructions-{}-{net}", process::id());
            let spec = match medium {
                Medium::Shm => format!("shm:{name}"),
                Medium::Memif if host == 1 => format!("memif:@{name}"),
                Medium::Memif => format!("memif:@{name},role=client"),
            };
            let spec: PortSpec = spec.parse().unwrap();
            let mut opened = spec.open(&OpenOptions::default()).unwrap();
            stack.attach(PortId(net), opened.queues.remove(0)(&pool).unwrap());
            ports.push(opened.port);
            let addresses = [(Version::V4, 24), (Version::V6, 64)]
                .map(|(version, len)| IpNet::new_assert(version.address(net, host), len));
            topology.interfaces.push(Interface {
                name: format!("net{net}"),
                id: PortId(net).into(),
                addresses: addresses.into(),
                mtu: None,
            });
        }
        stack.apply(Arc::new(Plan::new(topology).unwrap()));
        Self { stack, ports, now: Instant::ZERO }
    }

    /// One turn of the loop, which takes a microsecond, so that timers have their share.
    pub(crate) fn poll(&mut self) {
        self.now += Duration::from_micros(1);
        self.stack.poll(self.now, MAX_BURST);
    }
}

/// Lets hosts find each other, and finish what they have begun.
pub(crate) fn settle<const N: usize>(mut hosts: [&mut Host; N]) {
    for _ in 0..120 {
        for host in &mut hosts {
            host.ports.iter_mut().for_each(|port| _ = port.service());
            host.now += Duration::from_millis(1);
            host.poll();
        }
    }
}
