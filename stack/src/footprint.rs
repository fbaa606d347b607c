//! The memory that a stack needs, known before it is made.

use pollwire_hugepages::BUFFER_SIZE;

use crate::Limits;

/// The bytes that a stack on one core needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// For [`Pool::from_static`](pollwire_hugepages::Pool::from_static), wherever it is aligned.
    pub packets: usize,
    /// For a [`Slab`](crate::Slab) that lets every socket be open at once.
    pub sockets: usize,
    /// The most that the stack takes from the heap as it is made and its ports are attached.
    /// Drivers and the plan come on top: a plan takes some 2 KiB, and 200 bytes a route.
    pub heap: usize,
}

impl Limits {
    /// What a stack with these limits and `buffers` packet buffers needs.
    pub fn footprint(&self, buffers: usize) -> Footprint {
        let sockets = &self.sockets;
        let datagrams = if sockets.udp_sockets > 0 { sockets.datagram_buffer } else { 0 };
        // How many of each thing there are, and the most that one costs on a 64-bit machine, with
        // hash tables at their emptiest. A test holds the sum to what is really allocated.
        let heap = [
            (1, 8192 + datagrams.min(0xffff)),
            (buffers, 8),
            (self.ports, 512 + 32 * self.send_queue + 24 * self.groups),
            (self.send_queue, 32),
            (self.neighbors, 470),
            (self.probes, 330),
            (self.waiting, 180),
            (self.destinations.next_power_of_two(), 376),
            (self.reassemblies, 200 + usize::from(self.reassembly_bytes) * 65 / 64),
            (self.groups, 24),
            (self.remotes, 180),
            (sockets.connections, 2400),
            (sockets.listeners, 128),
            (sockets.udp_sockets, 600 + datagrams * 5 / 8),
        ];
        let add = |sum: usize, (count, bytes): (usize, usize)| {
            sum.saturating_add(count.saturating_mul(bytes))
        };
        Footprint {
            packets: add(63, (buffers, BUFFER_SIZE)),
            sockets: sockets.buffer_memory(),
            heap: heap.into_iter().fold(0, add),
        }
    }
}
