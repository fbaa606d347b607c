//! The capacity of every table. Each is allocated when the stack is made, and never grows.

use crate::socket_limits::SocketLimits;

/// The most cores that share their ports.
pub const MAX_CORES: usize = 32;

/// The most ports.
pub const MAX_PORTS: usize = 64;

/// Sizes for one core. The defaults suit a gateway for a large cluster.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Ports, at most [`MAX_PORTS`]. Their ids count from zero.
    pub ports: usize,
    /// Frames that can wait in front of each port.
    pub send_queue: usize,
    /// Neighbors. Past this, one that has not been used lately is forgotten.
    pub neighbors: usize,
    /// New neighbors waiting to be asked for, and neighbors waiting to be asked again.
    pub probes: usize,
    /// Packets waiting for their next hop to answer. Each holds a pool buffer.
    pub waiting: usize,
    /// Destinations whose route and neighbor are remembered, for each IP version. Forwarding
    /// remembers four times as many hosts on our subnets, and as many routers again.
    pub destinations: usize,
    /// Datagrams being reassembled at a time.
    pub reassemblies: usize,
    /// The longest IP payload that is reassembled.
    pub reassembly_bytes: u16,
    /// Multicast groups that sockets have joined.
    pub groups: usize,
    /// Addresses with a known path MTU, and addresses with a remembered drop.
    pub remotes: usize,
    /// TCP and UDP.
    pub sockets: SocketLimits,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            ports: MAX_PORTS,
            send_queue: 256,
            neighbors: 32_768,
            probes: 4096,
            waiting: 512,
            destinations: 16_384,
            reassemblies: 64,
            reassembly_bytes: u16::MAX,
            groups: 64,
            remotes: 4096,
            sockets: SocketLimits::default(),
        }
    }
}

impl Limits {
    /// Limits for a small device: one port, a few neighbors, no reassembly, and `sockets`.
    pub fn small(sockets: SocketLimits) -> Self {
        Self {
            ports: 1,
            send_queue: 8,
            neighbors: 8,
            probes: 4,
            waiting: 2,
            destinations: 8,
            reassemblies: 0,
            reassembly_bytes: 0,
            groups: 2,
            remotes: 4,
            sockets,
        }
    }

    /// How many destinations to open an IPoIB port with. Groups and passing askers need them as
    /// well as neighbors, and each lingers after its use.
    pub fn link_destinations(&self) -> usize {
        2 * self.neighbors + 64
    }
}
