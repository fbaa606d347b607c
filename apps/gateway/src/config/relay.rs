//! `dhcp_relay`: the servers that an interface's DHCP clients are relayed to.

use std::net::Ipv4Addr;

use pollwire_stack::plan::Interface;

use super::{Fault, Value};
use crate::dhcp::Servers;

/// Each request is copied to every one.
const MAX_SERVERS: usize = 8;

pub(super) fn read(file: Value<'_>, interfaces: &[Interface]) -> Result<Servers, Fault> {
    let mut servers = Servers::new();
    for (entry, interface) in file.list("interface").zip(interfaces) {
        for value in entry.list("dhcp_relay") {
            let server = server(value, interfaces)?;
            let listed = servers.entry(interface.id).or_default();
            if listed.len() == MAX_SERVERS {
                let cause = format!("there are more than {MAX_SERVERS} DHCP servers");
                return Err(value.fault(cause, "list fewer"));
            }
            if listed.contains(&server) {
                return Err(value.fault(format_args!("{server} is given twice"), "keep one"));
            }
            if !interface.addresses.iter().any(|ours| ours.addr().is_ipv4()) {
                let cause = "a DHCP server needs an IPv4 address of the interface to answer to";
                return Err(value.fault(cause, "add one to `addresses`"));
            }
            listed.push(server);
        }
    }
    Ok(servers)
}

fn server(value: Value<'_>, interfaces: &[Interface]) -> Result<Ipv4Addr, Fault> {
    const EXPECTED: &str = "the IPv4 address of a DHCP server, such as \"198.18.1.2\"";
    let server: Ipv4Addr = value.parse(EXPECTED)?;
    let mut ours = interfaces.iter().flat_map(|interface| &interface.addresses);
    if ours.any(|ours| ours.addr() == server) {
        return Err(value.fault("this is the gateway's own address", "give the DHCP server's"));
    }
    let is_a_host = !matches!(server.octets()[0], 0 | 127 | 224..);
    is_a_host.then_some(server).ok_or_else(|| value.unexpected(EXPECTED))
}
