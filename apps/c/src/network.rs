//! Addresses, routes and forwarding.

use std::ffi::{c_char, c_int};
use std::net::IpAddr;
use std::sync::Arc;

use pollwire_stack::IpNet;
use pollwire_stack::plan::{Interface, InterfaceId, Plan, Route, StaticNeighbor, Topology};

use crate::arguments::parse;
use crate::error::Result;
use crate::error::pw_error::PW_ERR_INVALID;
use crate::instance::Instance;
use crate::lifecycle::pw_stack;
use crate::registry::with;

const PREFIX: &str = "an address with a prefix length, such as 198.18.0.1/24";
const ADDRESS: &str = "an IP address";

impl Instance {
    /// The draft's addresses on a port and VLAN.
    fn addresses(&mut self, port: c_int, vlan: u16) -> Result<&mut Vec<IpNet>> {
        let id = InterfaceId { port: self.port_id(port)?, vlan };
        let interfaces = &mut self.draft()?.topology.interfaces;
        let index =
            interfaces.iter().position(|interface| interface.id == id).unwrap_or_else(|| {
                interfaces.push(Interface {
                    name: format!("port {port}, VLAN {vlan}"),
                    id,
                    ..Interface::default()
                });
                interfaces.len() - 1
            });
        Ok(&mut interfaces[index].addresses)
    }
}

fn absent(what: IpNet) -> crate::error::pw_error {
    PW_ERR_INVALID.because(format_args!("{what} has not been added; remove only what has"))
}

/// Adds an address such as "198.18.0.1/24" to a port, on a VLAN or 0 for none. Like the calls that
/// follow, it takes effect at `pw_apply`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_address_add(
    stack: pw_stack,
    port: c_int,
    vlan: u16,
    address: *const c_char,
) -> c_int {
    with(stack.id, |instance| {
        // SAFETY: the caller passes text that ends in a NUL.
        let address = unsafe { parse(address, PREFIX) }?;
        instance.addresses(port, vlan)?.push(address);
        Ok(0)
    })
}

/// Removes an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_address_remove(
    stack: pw_stack,
    port: c_int,
    vlan: u16,
    address: *const c_char,
) -> c_int {
    with(stack.id, |instance| {
        // SAFETY: the caller passes text that ends in a NUL.
        let address = unsafe { parse(address, PREFIX) }?;
        let addresses = instance.addresses(port, vlan)?;
        let position =
            addresses.iter().position(|ours| *ours == address).map(|at| addresses.remove(at));
        instance.draft()?.topology.interfaces.retain(|interface| !interface.addresses.is_empty());
        position.map(|_| 0).ok_or_else(|| absent(address))
    })
}

/// Adds a route to a prefix such as "0.0.0.0/0". Another for the same prefix adds an equal-cost path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_route_add(
    stack: pw_stack,
    to: *const c_char,
    via: *const c_char,
) -> c_int {
    with(stack.id, |instance| {
        // SAFETY: the caller passes texts that end in a NUL.
        let (to, via) = unsafe { (parse(to, PREFIX)?, parse::<IpAddr>(via, ADDRESS)?) };
        instance.draft()?.routes.entry(to).or_default().push(via.into());
        Ok(0)
    })
}

/// Removes every path to a prefix.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_route_remove(stack: pw_stack, to: *const c_char) -> c_int {
    with(stack.id, |instance| {
        // SAFETY: the caller passes text that ends in a NUL.
        let to = unsafe { parse(to, PREFIX) }?;
        instance.draft()?.routes.remove(&to).map(|_| 0).ok_or_else(|| absent(to))
    })
}

/// Fixes a neighbor's link address, such as "02:00:00:00:01:fe". A null `link` unfixes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_neighbor_set(
    stack: pw_stack,
    address: *const c_char,
    link: *const c_char,
) -> c_int {
    with(stack.id, |instance| {
        // SAFETY: the caller passes texts that end in a NUL.
        let (address, link) = unsafe {
            (
                parse(address, ADDRESS)?,
                (!link.is_null()).then(|| parse(link, "a link address")).transpose()?,
            )
        };
        let neighbors = &mut instance.draft()?.topology.neighbors;
        neighbors.retain(|neighbor| neighbor.address != address);
        neighbors.extend(link.map(|link| StaticNeighbor { address, link }));
        Ok(0)
    })
}

/// Sets whether packets for other hosts are passed on. They are not by default.
#[unsafe(no_mangle)]
pub extern "C" fn pw_set_forwarding(stack: pw_stack, forwarding: bool) -> c_int {
    with(stack.id, |instance| {
        instance.draft()?.topology.forwarding = forwarding;
        Ok(0)
    })
}

/// Checks all that has been added, and puts it in force at once. If it fails, nothing changes.
/// In fixed-memory mode this starts the stack, and it allocates nothing from then on.
#[unsafe(no_mangle)]
pub extern "C" fn pw_apply(stack: pw_stack) -> c_int {
    with(stack.id, |instance| {
        let draft = instance.draft()?;
        let routes = draft.routes.iter().map(|(&to, via)| Route { to, via: via.clone() }).collect();
        let plan = Plan::new(Topology { routes, ..draft.topology.clone() });
        let plan = plan.map_err(|error| PW_ERR_INVALID.because(error))?;
        instance.stack.check(&plan).map_err(|error| PW_ERR_INVALID.because(error))?;
        instance.stack.apply(Arc::new(plan));
        instance.started = true;
        Ok(0)
    })
}
