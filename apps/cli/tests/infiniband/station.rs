//! A whole stack on a `verbs` port. Its frames cross a scripted wire that delivers by LID, and its
//! management datagrams cross the simulated fabric.

use std::env;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use pollwire_pmd::{LinkAddress, Status};
use pollwire_rig::{Child, output, wait_until};
use pollwire_scripted_verbs::verbs::*;
use pollwire_scripted_verbs::{Adapter, Wire};
use pollwire_stack::plan::PortId;
use pollwire_stack::runtime::{Config, Runtime, available_cores};
use pollwire_stack::{IpNet, Stack, UdpSocket};
use serde_json::{Value, from_value};

use crate::fabric::{Fabric, gid};
use crate::relay;

const ECHO_PORT: u16 = 7;
const RESEND_AFTER: Duration = Duration::from_millis(50);

pub(crate) fn addresses(host: u16) -> [IpAddr; 2] {
    let ipv4 = Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + u32::from(host));
    [ipv4.into(), Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, host).into()]
}

/// A scripted adapter in the image of simulated adapter `H<host>`.
pub(crate) struct Card {
    pub(crate) host: u16,
    pub(crate) adapter: Adapter,
    _relay: Child,
}

impl Card {
    pub(crate) fn new(fabric: &Fabric, wire: &Wire, host: u16) -> Self {
        let adapter = wire.infiniband(gid(host), 0);
        let mut command = fabric.on(host, env::current_exe().unwrap());
        command.arg(relay::CARRY).stdin(adapter.connect_management());
        let card = Self { host, adapter, _relay: Child::spawn_until(&mut command, "carrying") };
        card.mirror(fabric);
        card
    }

    /// Copies the simulated port's state, and raises the events that an adapter would.
    pub(crate) fn mirror(&self, fabric: &Fabric) {
        let text = output(fabric.on(self.host, env::current_exe().unwrap()).arg(relay::DESCRIBE));
        let port: Value = serde_json::from_str(&text).unwrap();
        let active = port["active"] == true;
        let state = if active { IBV_PORT_ACTIVE } else { IBV_PORT_INIT };
        let [lid, sm_lid] = ["lid", "sm_lid"].map(|key| from_value(port[key].clone()).unwrap());
        let gids = vec![from_value(port["gid"].clone()).unwrap()];
        let pkeys: Vec<u16> = from_value(port["pkeys"].clone()).unwrap();
        let changes = self.adapter.script(|script| {
            let changes = [
                (script.port.lid != lid, IBV_EVENT_LID_CHANGE),
                (script.gids != gids, IBV_EVENT_GID_CHANGE),
                (script.pkeys != pkeys, IBV_EVENT_PKEY_CHANGE),
                (script.port.state != state && active, IBV_EVENT_PORT_ACTIVE),
                (script.port.state != state && !active, IBV_EVENT_PORT_ERR),
            ];
            (script.port.state, script.port.lid, script.port.sm_lid) = (state, lid, sm_lid);
            (script.gids, script.pkeys) = (gids, pkeys);
            changes
        });
        changes.iter().filter(|(changed, _)| *changed).for_each(|&(_, it)| self.adapter.raise(it));
    }
}

pub(crate) struct Station {
    runtime: Runtime<()>,
    socket: UdpSocket,
    /// The host whose IP addresses it has.
    pub(crate) name: u16,
    pub(crate) card: Card,
}

impl Station {
    pub(crate) fn new(fabric: &Fabric, wire: &Wire, host: u16, options: &str) -> Self {
        Self::on(Card::new(fabric, wire, host), host, options, 1)
    }

    /// Starts a stack that echoes UDP, with the addresses of host `name`.
    pub(crate) fn on(card: Card, name: u16, options: &str, cores: usize) -> Self {
        let spec = format!("verbs:{},{options}", card.adapter.name()).parse().unwrap();
        let [ipv4, ipv6] = addresses(name);
        let subnets = [IpNet::new(ipv4, 16).unwrap(), IpNet::new(ipv6, 64).unwrap()];
        let mut config = Config::endpoint(spec, &subnets, &[]).unwrap();
        config.cores = available_cores()[..cores].to_vec();
        let runtime = Runtime::start(config, |core| {
            let socket = UdpSocket::bind(core, ECHO_PORT).unwrap();
            let mut bytes = [0; 1 << 14];
            while core.turn() {
                while core.next_event().is_some() {}
                while let Ok((len, arrival)) = socket.recv(core, &mut bytes) {
                    let _ = socket.reply(core, &bytes[..len], &arrival);
                }
            }
        });
        let runtime = runtime.unwrap();
        let socket = runtime.control().call(cores - 1, |stack| UdpSocket::bind(stack, 0));
        let socket = socket.unwrap().unwrap();
        Self { runtime, socket, name, card }
    }

    pub(crate) fn stop(self) -> Card {
        self.card
    }

    /// Runs `job` on its last core, which has the socket that it sends from.
    fn call<T: Send + 'static>(&self, job: impl FnOnce(&mut Stack) -> T + Send + 'static) -> T {
        let control = self.runtime.control();
        control.call(control.cores().len() - 1, job).unwrap()
    }

    pub(crate) fn status(&self) -> Status {
        self.call(|stack| stack.port(PortId(0)).unwrap().0)
    }

    pub(crate) fn qpn(&self) -> u32 {
        let LinkAddress::Ipoib(address) = self.status().address else { unreachable!() };
        address.qpn()
    }

    pub(crate) fn describe(&self) -> String {
        self.runtime.control().inspect_port(PortId(0), |port| port.describe()).unwrap()
    }

    pub(crate) fn describe_path(&self, peer: LinkAddress) -> String {
        let look = self.runtime.control().inspect_port(PortId(0), |port| port.describe_path(&peer));
        look.flatten().unwrap()
    }

    pub(crate) fn await_words(&self, words: &str) {
        wait_until(&format!("the port says {words:?}"), || self.describe().contains(words));
    }

    /// Waits until the link has come up anew since it had `status`.
    pub(crate) fn await_link_after(&self, status: Status) {
        wait_until("the link is back", || {
            let now = self.status();
            now.up && now.epoch != status.epoch
        });
    }

    /// Sends `len` bytes to `peer` over IPv4 and IPv6, again and again until both come back.
    pub(crate) fn reaches(&self, peer: &Self, len: usize) {
        for address in addresses(peer.name) {
            let stamp = format!("{:?}", Instant::now());
            let bytes: Vec<u8> = stamp.bytes().rev().cycle().take(len).collect();
            let mut resend_at = Instant::now();
            wait_until(&format!("host {} hears from {address}", self.name), || {
                let (socket, bytes, due) =
                    (self.socket, bytes.clone(), resend_at <= Instant::now());
                if due {
                    resend_at = Instant::now() + RESEND_AFTER;
                }
                self.call(move |stack| {
                    if due {
                        let _ = socket.send_to(stack, &bytes, (address, ECHO_PORT).into());
                    }
                    let mut answered = false;
                    while let Ok(same) = socket.recv_with(stack, |echo, _| echo == bytes) {
                        answered |= same;
                    }
                    answered
                })
            });
        }
    }
}
