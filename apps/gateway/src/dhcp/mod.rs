//! The DHCP relay. It runs on the first poll core, to which the others hand what they receive for it.

mod message;
mod rules;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use enum_map::EnumMap;
use pollwire_pmd::LinkAddress;
use pollwire_stack::runtime::Core;
use pollwire_stack::{Arrival, Departure, SocketError, Stack, UdpSocket};

pub(crate) use rules::Servers;
use rules::{Delivery, Onward, Refusal};

const SERVER_PORT: u16 = 67;
const CLIENT_PORT: u16 = 68;

/// The relay's settings and counts, which any thread may use.
#[derive(Default)]
pub(crate) struct Relay {
    servers: ArcSwap<Servers>,
    requests: AtomicU64,
    replies: AtomicU64,
    refused: EnumMap<Refusal, AtomicU64>,
}

impl Relay {
    pub(crate) fn configure(&self, servers: &Servers) {
        self.servers.store(Arc::new(servers.clone()));
    }

    /// How many messages have come to each end, by its name.
    pub(crate) fn outcomes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let relayed = [("request_relayed", &self.requests), ("reply_relayed", &self.replies)];
        let refused = self.refused.iter().map(|(reason, count)| (reason.into(), count));
        relayed.into_iter().chain(refused).map(|(name, it)| (name, it.load(Ordering::Relaxed)))
    }

    /// Turns `core` until it is stopped, relaying what arrives.
    pub(crate) fn run(&self, core: &mut Core) {
        let socket = UdpSocket::bind(core, SERVER_PORT).expect("a new stack has every port free");
        let mut bytes = Vec::with_capacity(u16::MAX.into());
        while core.turn() {
            if core.next_event().is_none() {
                continue;
            }
            // One turn receives a bounded number of datagrams, so this ends soon.
            while let Ok(arrival) = socket.recv_with(core, |message, arrival| {
                message.clone_into(&mut bytes);
                *arrival
            }) {
                let count = self.pass_on(core, socket, &mut bytes, &arrival);
                count
                    .unwrap_or_else(|reason| &self.refused[reason])
                    .fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    /// Relays one message, and gives the count that it belongs in.
    fn pass_on(
        &self,
        stack: &mut Stack,
        socket: UdpSocket,
        bytes: &mut Vec<u8>,
        arrival: &Arrival,
    ) -> Result<&AtomicU64, Refusal> {
        let (servers, sender) = (self.servers.load(), arrival.from.ip());
        if sender.is_ipv6() {
            return Err(Refusal::NotRelayed);
        }
        match rules::relay(bytes, sender, arrival.interface, &servers, stack.plan())? {
            Onward::Servers(servers) => {
                let send = |&server| socket.send_to(stack, bytes, (server, SERVER_PORT).into());
                let reached = servers.iter().map(send).filter(Result::is_ok).count();
                (reached > 0).then_some(&self.requests)
            }
            Onward::Client { on, from, by } => {
                let everyone = Departure { interface: on, from: from.into(), link: None };
                deliver(stack, socket, bytes, by, everyone).is_ok().then_some(&self.replies)
            }
        }
        .ok_or(Refusal::Unsent)
    }
}

fn deliver(
    stack: &mut Stack,
    socket: UdpSocket,
    reply: &[u8],
    delivery: Delivery,
    everyone: Departure,
) -> Result<(), SocketError> {
    let at = |address: Ipv4Addr| (address, CLIENT_PORT).into();
    match delivery {
        Delivery::Configured(client) => socket.send_to(stack, reply, at(client)),
        Delivery::Direct(client, mac) => {
            let direct = Departure { link: Some(LinkAddress::Ethernet(mac)), ..everyone };
            // A client may give an Ethernet address on a link that has none.
            (socket.send_by(stack, reply, at(client), direct))
                .or_else(|_| deliver(stack, socket, reply, Delivery::Broadcast, everyone))
        }
        Delivery::Broadcast => socket.send_by(stack, reply, at(Ipv4Addr::BROADCAST), everyone),
    }
}
