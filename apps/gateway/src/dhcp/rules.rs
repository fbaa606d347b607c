//! What a relay does with one message (RFC 1542 §4). It keeps nothing between messages, so any
//! core can take a reply, and neither a reload nor a restart loses an exchange.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use pollwire_pmd::{LinkAddress, MacAddress};
use pollwire_stack::plan::{Interface, InterfaceId, Plan, Target};

use super::message::Message;

/// RFC 1542 §4.1.1.
const MAX_HOPS: u8 = 16;

/// The servers of each interface that relays.
pub(crate) type Servers = BTreeMap<InterfaceId, Vec<Ipv4Addr>>;

/// Why a message goes no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, enum_map::Enum, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Refusal {
    Malformed,
    /// Its interface has no servers or no IPv4 address, or a reply names another relay.
    NotRelayed,
    /// It has been through too many relays, or through this one.
    Looping,
    /// A client has written what only a relay may (RFC 3046 §2.1).
    ForgedAgentOption,
    NoClientId,
    /// A reply is from none of the interface's servers.
    UnknownServer,
    /// There is no route to the server, or no room on the port.
    Unsent,
}

/// Where a message goes next.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Onward<'a> {
    Servers(&'a [Ipv4Addr]),
    Client { on: InterfaceId, from: Ipv4Addr, by: Delivery },
}

/// How a reply reaches its client.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    /// It has this address, and answers ARP for it.
    Configured(Ipv4Addr),
    /// It takes this address at this Ethernet address, but answers no ARP yet.
    Direct(Ipv4Addr, MacAddress),
    Broadcast,
}

/// Rewrites `bytes`, which came from `sender` by the interface `arrival`, for their next leg.
pub(super) fn relay<'a>(
    bytes: &mut Vec<u8>,
    sender: IpAddr,
    arrival: InterfaceId,
    servers: &'a Servers,
    plan: &Plan,
) -> Result<Onward<'a>, Refusal> {
    let message = Message::parse(bytes).ok_or(Refusal::Malformed)?;
    if !message.is_request() {
        return reply(message, sender, arrival, servers, plan);
    }
    let (link, servers) =
        plan.interface(arrival).zip(servers.get(&arrival)).ok_or(Refusal::NotRelayed)?;
    request(message, link, plan).map(|()| Onward::Servers(servers))
}

fn request(mut message: Message<'_>, link: &Interface, plan: &Plan) -> Result<(), Refusal> {
    let is_ours = |relay: Ipv4Addr| plan.route(relay.into()) == Some(Target::Local);
    if message.hops() > MAX_HOPS || message.relay().is_some_and(is_ours) {
        return Err(Refusal::Looping);
    }
    message.count_hop();
    // The server answers the first relay directly, so later ones leave their marks off.
    if message.relay().is_some() {
        return Ok(());
    }
    if message.has_agent_information() {
        return Err(Refusal::ForgedAgentOption);
    }
    if !message.names_its_client() {
        return Err(Refusal::NoClientId);
    }
    // The server picks the subnet by this, so a client that rebinds needs our address in its own.
    let client = message.client().unwrap_or(Ipv4Addr::UNSPECIFIED);
    let Some(IpAddr::V4(ours)) = link.address_for(client.into()) else {
        return Err(Refusal::NotRelayed);
    };
    message.set_relay(ours);
    message.add_circuit(link.name.as_bytes());
    Ok(())
}

fn reply(
    mut message: Message<'_>,
    sender: IpAddr,
    arrival: InterfaceId,
    servers: &Servers,
    plan: &Plan,
) -> Result<Onward<'static>, Refusal> {
    let from = message.relay().ok_or(Refusal::NotRelayed)?;
    let owns = |link: &Interface| link.addresses.iter().any(|ours| ours.addr() == from);
    let (link, trusted) = (servers.iter())
        .find_map(|(&id, trusted)| Some((plan.interface(id).filter(|link| owns(link))?, trusted)))
        .ok_or(Refusal::NotRelayed)?;
    // Otherwise a client could take a server's address, and configure another partition's hosts.
    let is_plausible = !servers.contains_key(&arrival) || plan.lies_beyond(sender, arrival);
    if !is_plausible || !trusted.iter().any(|&server| server == sender) {
        return Err(Refusal::UnknownServer);
    }
    message.remove_agent_information();
    Ok(Onward::Client { on: link.id, from, by: delivery(&message, link) })
}

/// RFC 2131 §4.1. An IPoIB client gives no link address, so until it has an IP address only a
/// broadcast reaches it, whether or not it asked for one (RFC 4390 §2.2).
fn delivery(message: &Message<'_>, link: &Interface) -> Delivery {
    let client = message.client().filter(|&client| link.is_on_link(client.into()));
    let mac = message.ethernet_address().filter(|&mac| !LinkAddress::Ethernet(mac).is_multicast());
    match (client, message.offered().zip(mac)) {
        _ if message.is_refusal() || message.wants_broadcast() => Delivery::Broadcast,
        (Some(client), _) => Delivery::Configured(client),
        (None, Some((offered, mac))) => Delivery::Direct(offered, mac),
        (None, None) => Delivery::Broadcast,
    }
}
