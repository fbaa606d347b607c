//! `[[interface]]`: the links, and the ports under them.

use std::collections::BTreeMap;

use pollwire_pmd::{LinkAddress, LinkKind, MacAddress, PortSpec};
use pollwire_stack::plan::{Interface, InterfaceId, MAX_INTERFACES, PortId};
use pollwire_stack::runtime::PortConfig;
use pollwire_stack::{MAX_PORTS, Misfit};

use super::value::suggest;
use super::{Fault, Value};

const KEYS: &[&str] = &["name", "port", "addresses", "mtu", "mac", "vlan", "dhcp_relay"];

/// Every IPv4 host takes this much in one piece (RFC 791).
const LEAST_MTU: u16 = 576;
const USUAL_MTU: u16 = 1500;

pub(super) type Ports = BTreeMap<PortId, PortConfig>;

/// Reads every interface. A port that is among the `running` ones keeps its id.
pub(super) fn read(file: Value<'_>, running: &Ports) -> Result<(Vec<Interface>, Ports), Fault> {
    let (mut interfaces, mut ports) = (Vec::new(), Ports::new());
    for entry in file.list("interface").take(MAX_INTERFACES + 1) {
        entry.table(KEYS)?;
        let name = entry.required("name", "\"lan\"")?.text()?;
        let written = entry.required("port", "\"xdp:eth0\"")?;
        let spec: PortSpec =
            written.text()?.parse().map_err(|error| Fault::relay(written.span(), error))?;
        if let Some(rival) = ports.values().find(|it| it.spec != spec && it.spec.excludes(&spec)) {
            let cause = format!("the port {:?} already has this device", rival.spec.to_string());
            return Err(written.fault(cause, "write exactly that to share it between VLANs"));
        }
        let id = number(&spec, &ports, running).ok_or_else(|| {
            let cause = format!("there are more than {MAX_PORTS} ports");
            written.fault(
                cause,
                "use fewer, or add them in a reload after the one that removes others",
            )
        })?;
        let port = ports.entry(id).or_insert_with(|| spec.into());
        let addresses = entry.required("addresses", "[\"198.18.1.1/24\"]")?.items();
        let vlan = entry.optional("vlan", |it| match port.spec.link() {
            Some(LinkKind::Ipoib) => {
                Err(Fault::relay(it.span(), Misfit::VlanOnFabric(name.into())))
            }
            _ => it.number(1..=4094),
        })?;
        let mtu = entry.optional("mtu", |it| mtu(it, &port.spec))?;
        port.mtu = port.mtu.max(mtu);
        port.mac = entry.optional("mac", |it| mac(it, port))?.or(port.mac);
        interfaces.push(Interface {
            name: name.into(),
            id: InterfaceId { port: id, vlan: vlan.unwrap_or(0) },
            addresses: addresses.map(Value::prefix).collect::<Result<_, _>>()?,
            mtu,
        });
    }
    if interfaces.is_empty() {
        let fix = "add an [[interface]] with a name, a port and addresses";
        return Err(file.fault("the file has no interface", fix));
    }
    // One VLAN's small MTU must not narrow the others, which are to have the port's own.
    for interface in interfaces.iter().filter(|interface| interface.mtu.is_none()) {
        ports
            .entry(interface.id.port)
            .and_modify(|port| _ = port.mtu.take_if(|it| *it < USUAL_MTU));
    }
    Ok((interfaces, ports))
}

fn mtu(value: Value<'_>, port: &PortSpec) -> Result<u16, Fault> {
    match (value.number(LEAST_MTU..=u16::MAX)?, port.most_mtu()) {
        (mtu, most) if mtu <= most => Ok(mtu),
        (_, most) => Err(value.fault(
            format_args!("this {} port carries IP packets of at most {most} bytes", port.kind()),
            format_args!("use {most} or less, or leave `mtu` out to take the port's own"),
        )),
    }
}

/// The id that a port has already, or else one that no port has, old or new.
fn number(spec: &PortSpec, ports: &Ports, running: &Ports) -> Option<PortId> {
    let known = ports.iter().chain(running).find(|(_, port)| port.spec == *spec);
    let is_free = |id: &PortId| !ports.contains_key(id) && !running.contains_key(id);
    known.map(|(&id, _)| id).or_else(|| (0..MAX_PORTS as u8).map(PortId).find(is_free))
}

fn mac(value: Value<'_>, port: &PortConfig) -> Result<MacAddress, Fault> {
    const EXPECTED: &str = "a unicast Ethernet address, such as \"02:00:00:00:01:01\"";
    if port.spec.link() == Some(LinkKind::Ipoib) {
        return Err(value.fault("an IPoIB port has no Ethernet address", "remove this line"));
    }
    match value.parse(EXPECTED)? {
        LinkAddress::Ethernet(mac) if port.mac.is_some_and(|earlier| earlier != mac) => Err(value
            .fault(
                "an earlier interface gives this port another address",
                "use one `mac` for all the VLANs of a port",
            )),
        link @ LinkAddress::Ethernet(mac) if !link.is_multicast() && mac.0 != [0; 6] => Ok(mac),
        _ => Err(value.unexpected(EXPECTED)),
    }
}

/// No interface has the name.
#[derive(Debug, thiserror::Error)]
#[error("{cause}; {fix}")]
pub(crate) struct UnknownInterface {
    cause: String,
    fix: String,
}

pub(super) fn find<'a>(
    name: &str,
    all: &'a [Interface],
) -> Result<&'a Interface, UnknownInterface> {
    all.iter().find(|interface| interface.name == name).ok_or_else(|| UnknownInterface {
        cause: format!("no interface is named {name:?}"),
        fix: suggest(name, all.iter().map(|interface| interface.name.as_str())),
    })
}

/// Finds the interface that `value` names.
pub(super) fn named(value: Value<'_>, all: &[Interface]) -> Result<InterfaceId, Fault> {
    let found = find(value.text()?, all);
    found.map(|interface| interface.id).map_err(|error| value.fault(error.cause, error.fix))
}
