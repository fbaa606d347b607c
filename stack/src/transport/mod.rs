//! TCP and UDP for one core: what lies between the network and the socket API.

mod error;
mod inbox;
#[allow(unsafe_code)]
mod memory;
mod ports;
mod slots;
mod tcp;
mod udp;

use pollwire_pmd::ip::protocol;
use smoltcp::time::Instant;

pub use error::SocketError;
pub use inbox::Arrival;
#[cfg(feature = "std")]
pub use memory::host_memory;
pub use memory::{Slab, SocketMemory};
pub use ports::Endpoint;
pub(crate) use ports::Shared;
pub(crate) use slots::Key;
pub use tcp::StreamStats;
pub(crate) use tcp::{DEFAULT_BACKLOG, Readiness, Source};
pub use udp::Departure;

use crate::SocketLimits;
use crate::net::{Datagram, Network, Notice, Upper};
use memory::Arena;
use tcp::Tcp;
use udp::Udp;

/// One core's sockets.
pub(crate) struct Transport {
    pub(crate) tcp: Tcp,
    pub(crate) udp: Udp,
    /// Last, so that it outlives the sockets whose buffers it lends.
    pub(crate) arena: Arena,
}

impl Transport {
    pub(crate) fn new(
        limits: &SocketLimits,
        shared: Shared,
        core: usize,
        memory: alloc::boxed::Box<dyn SocketMemory>,
    ) -> Self {
        let limits = limits.clamped();
        let mut arena = Arena::new(memory, limits.memory);
        let udp = Udp::new(&limits, &shared, core, &mut arena);
        let tcp = Tcp::new(&limits, &shared, core, &mut arena);
        Self { tcp, udp, arena }
    }

    /// Serves due timers and sends what connections have to send. Returns the work done.
    #[inline]
    pub(crate) fn poll(&mut self, net: &mut Network, budget: usize) -> usize {
        self.udp.begin_turn();
        if cfg!(feature = "tcp") { self.tcp.poll(net, &mut self.arena, budget) } else { 0 }
    }

    /// When [`poll`](Self::poll) next has work.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.tcp.next_deadline()
    }

    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        self.udp.has_events() || self.tcp.has_events()
    }
}

impl Upper for Transport {
    #[inline(always)]
    fn deliver(&mut self, net: &mut Network, mut datagram: Datagram<'_>) {
        let outcome = match datagram.protocol {
            protocol::TCP if cfg!(feature = "tcp") => {
                self.tcp.deliver(net, &mut self.arena, &mut datagram.lend())
            }
            protocol::UDP if cfg!(feature = "udp") => self.udp.deliver(net, &mut datagram),
            _ => Err(crate::Discard::UnknownProtocol),
        };
        if let Err(reason) = outcome {
            net.discard(reason, datagram.bytes);
        }
    }

    fn notify(&mut self, net: &mut Network, notice: Notice) {
        match notice.protocol {
            protocol::TCP if cfg!(feature = "tcp") => {
                self.tcp.notify(net, &mut self.arena, &notice)
            }
            protocol::UDP if cfg!(feature = "udp") => self.udp.notify(net, &notice),
            _ => {}
        }
    }
}
