//! UDP.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::net::SocketAddr;

use pollwire_stack::plan::{InterfaceId, PortId};
use pollwire_stack::{Arrival, Stack, UdpSocket};

use crate::address::pw_address;
use crate::arguments::{bytes, required, room};
use crate::error::Result;
use crate::lifecycle::pw_stack;
use crate::registry::with;

/// A UDP port.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pw_udp {
    /// Never 0.
    pub id: u64,
}

/// Where a datagram came from, and where it was sent.
#[repr(C)]
pub struct pw_arrival {
    /// The sender.
    pub from: pw_address,
    /// One of our addresses, a broadcast address or a group, without a port.
    pub to: pw_address,
    /// Whether it was sent to us alone.
    pub unicast: bool,
    /// The port that it came in by.
    pub port: u8,
    /// Its VLAN, or 0.
    pub vlan: u16,
}

#[inline]
fn on_socket(
    stack: pw_stack,
    udp: pw_udp,
    call: impl FnOnce(UdpSocket, &mut Stack) -> Result,
) -> c_int {
    with(stack.id, |instance| call(UdpSocket::from_bits(stack.veil(udp.id)), &mut instance.stack))
}

/// Binds `local`. Returns the port.
#[cfg(feature = "udp")]
#[unsafe(no_mangle)]
pub extern "C" fn pw_udp_bind(
    stack: pw_stack,
    local: Option<&pw_address>,
    udp: Option<&mut MaybeUninit<pw_udp>>,
) -> c_int {
    with(stack.id, |instance| {
        let (local, handle) = (required(local)?.endpoint()?, required(udp)?);
        let socket = UdpSocket::bind(&mut instance.stack, local)?;
        handle.write(pw_udp { id: stack.veil(socket.to_bits()) });
        Ok(socket.local_port(&instance.stack)?.into())
    })
}

/// Sends up to 65,507 bytes. After `PW_ERR_WOULD_BLOCK`, try again after the next poll.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_udp_send(
    stack: pw_stack,
    udp: pw_udp,
    data: *const c_void,
    len: usize,
    to: Option<&pw_address>,
) -> c_int {
    on_socket(stack, udp, |socket, stack| {
        // SAFETY: the caller passes `len` bytes.
        socket.send_to(stack, unsafe { bytes(data, len) }?, required(to)?.peer()?)?;
        Ok(0)
    })
}

/// Answers a datagram, from the address that it was sent to if that is one of ours.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_udp_reply(
    stack: pw_stack,
    udp: pw_udp,
    data: *const c_void,
    len: usize,
    arrival: Option<&pw_arrival>,
) -> c_int {
    on_socket(stack, udp, |socket, stack| {
        let &pw_arrival { from, to, unicast, port, vlan } = required(arrival)?;
        let interface = InterfaceId { port: PortId(port), vlan };
        let arrival = Arrival { from: from.peer()?, to: to.ip()?, unicast, interface };
        // SAFETY: the caller passes `len` bytes.
        socket.reply(stack, unsafe { bytes(data, len) }?, &arrival)?;
        Ok(0)
    })
}

/// Takes the oldest datagram and returns its length. One that does not fit gives
/// `PW_ERR_TOO_LONG`, and stays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_udp_receive(
    stack: pw_stack,
    udp: pw_udp,
    buffer: *mut c_void,
    size: usize,
    arrival: Option<&mut MaybeUninit<pw_arrival>>,
) -> c_int {
    on_socket(stack, udp, |socket, stack| {
        let out = required(arrival)?;
        // SAFETY: the caller passes `size` writable bytes.
        let (len, Arrival { from, to, unicast, interface }) =
            socket.recv(stack, unsafe { room(buffer, size) }?)?;
        let (from, to) = (from.into(), SocketAddr::new(to, 0).into());
        out.write(pw_arrival { from, to, unicast, port: interface.port.0, vlan: interface.vlan });
        Ok(len as c_int)
    })
}

/// Joins or leaves a multicast group.
#[unsafe(no_mangle)]
pub extern "C" fn pw_udp_set_membership(
    stack: pw_stack,
    udp: pw_udp,
    group: Option<&pw_address>,
    member: bool,
) -> c_int {
    on_socket(stack, udp, |socket, stack| {
        let group = required(group)?.ip()?;
        if member { socket.join(stack, group) } else { socket.leave(stack, group) }?;
        Ok(0)
    })
}

/// Gives up the port, leaves its groups, and drops what is unread.
#[unsafe(no_mangle)]
pub extern "C" fn pw_udp_close(stack: pw_stack, udp: pw_udp) -> c_int {
    on_socket(stack, udp, |socket, stack| Ok(socket.close(stack).map(|()| 0)?))
}
