//! memif 2.0: Ethernet frames through shared memory, to DPDK, VPP or another pollwire.
//!
//! A client makes the memory and its rings, and hands them to a server over a Unix socket. That
//! exchange is the [`Port`](crate::Port)'s work; each queue is then given the rings that it polls.
//! The protocol has no standard: its definition is `memif.h` in VPP and DPDK.

mod bare;
mod client;
mod endpoint;
mod message;
mod port;
mod queue;
mod receiver;
mod ring;
mod sender;
mod server;
mod session;
mod slots;
mod switchboard;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

pub use bare::BareClient;
pub use ring::Ring;
pub use slots::{Descriptor, Slots, Span};

use self::client::{Client, Shape};
use self::endpoint::Endpoint;
use self::port::Side;
use self::server::Server;
use crate::driver::{Driver, Settings};
use crate::{
    LinkAddress, LinkKind, MacAddress, OpenError, OpenOptions, Opened, SpecError, Status, frame,
};

const DEFAULT_MTU: u16 = 1500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Role {
    Server,
    Client,
}

#[derive(Debug)]
struct Memif {
    endpoint: Endpoint,
    role: Role,
    shape: Shape,
}

/// Reads `memif:SOCKET[,role=][,id=][,uid=][,slots=][,buffer=]`.
pub(crate) fn parse(name: &str, settings: &mut Settings<'_>) -> Result<Arc<dyn Driver>, SpecError> {
    let role = settings.choice("role", &[("server", Role::Server), ("client", Role::Client)])?;
    let role = role.unwrap_or(Role::Server);
    let id = settings.number("id", 0..=u32::MAX)?.unwrap_or(0);
    let guest = settings.number("uid", 0..=u32::MAX - 1)?;
    let slots = settings.get("slots", "a power of two from 16 to 16384", |text| {
        text.parse::<u16>()
            .ok()
            .filter(|slots| slots.is_power_of_two() && (16..=16384).contains(slots))
    })?;
    let buffer = settings.number("buffer", 128..=16384)?;
    if role == Role::Server && (slots.is_some() || buffer.is_some()) {
        let advice =
            "a memif client chooses slots= and buffer=; set them there, or add role=client";
        return Err(SpecError(advice.into()));
    }
    let usual = Shape::default();
    let shape =
        Shape { slots: slots.unwrap_or(usual.slots), buffer: buffer.unwrap_or(usual.buffer) };
    Ok(Arc::new(Memif { endpoint: Endpoint::new(name, id, guest)?, role, shape }))
}

impl Memif {
    /// An address that survives a restart, so that the peer's neighbor entries stay right.
    fn own_address(&self) -> MacAddress {
        let mut hasher = DefaultHasher::new();
        let host = rustix::system::uname();
        (host.nodename(), self.endpoint.to_string(), self.role).hash(&mut hasher);
        let [bytes @ .., _, _] = hasher.finish().to_ne_bytes();
        MacAddress::local(bytes)
    }
}

impl Driver for Memif {
    fn link(&self) -> Option<LinkKind> {
        Some(LinkKind::Ethernet)
    }

    fn claim(&self) -> Option<String> {
        Some(format!("{:?} at {}", self.role, self.endpoint))
    }

    fn open(&self, options: &OpenOptions) -> Result<Opened, OpenError> {
        let mtu = options.mtu.unwrap_or(DEFAULT_MTU);
        frame::check_buffers_hold(options.mtu)?;
        let status = Status {
            up: false,
            epoch: 0,
            address: LinkAddress::Ethernet(options.mac.unwrap_or_else(|| self.own_address())),
            broadcast: LinkAddress::Ethernet(MacAddress::BROADCAST),
            mtu,
        };
        let queues = options.queues.clamp(1, message::MOST_RINGS.into()) as u16;
        let endpoint = self.endpoint.clone();
        let side = match self.role {
            Role::Server => Side::Server(Server::listen(endpoint, queues)?),
            Role::Client => Side::Client(Client::new(endpoint, self.shape, queues)),
        };
        port::open(side, status, queues.into()).map_err(endpoint::out_of_descriptors)
    }
}
