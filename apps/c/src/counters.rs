//! Counters.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use crate::arguments::required;
use crate::error::pw_error::PW_ERR_INVALID;
use crate::error::write_text;
use crate::lifecycle::pw_stack;
use crate::registry::with;

/// A stack's packets: `received = forwarded + delivered + held + discarded`.
#[repr(C)]
#[allow(missing_docs)]
pub struct pw_counters {
    pub received: u64,
    pub forwarded: u64,
    pub delivered: u64,
    /// Now waiting for a next hop, or for the rest of their datagram.
    pub held: u64,
    pub discarded: u64,
    /// Made here, but dropped.
    pub unsent: u64,
    /// Packet buffers that nothing holds.
    pub free_buffers: u64,
}

/// The drops for one reason.
#[repr(C)]
#[allow(missing_docs)]
pub struct pw_drops {
    /// Such as "no_route" or "connection_limit".
    pub reason: [c_char; 40],
    pub discarded: u64,
    pub unsent: u64,
}

/// A port's link and traffic.
#[repr(C)]
#[allow(missing_docs)]
pub struct pw_port_status {
    pub up: bool,
    pub mtu: u16,
    pub rx_packets: u64,
    pub rx_bytes: u64,
    pub tx_packets: u64,
    pub tx_bytes: u64,
    /// Frames that the driver dropped.
    pub lost: u64,
}

/// Gives the stack's counters.
#[unsafe(no_mangle)]
pub extern "C" fn pw_get_counters(
    stack: pw_stack,
    counters: Option<&mut MaybeUninit<pw_counters>>,
) -> c_int {
    with(stack.id, |instance| {
        let counted = instance.stack.counters();
        required(counters)?.write(pw_counters {
            received: counted.received,
            forwarded: counted.forwarded,
            delivered: counted.delivered,
            held: counted.held,
            discarded: counted.discarded.values().sum(),
            unsent: counted.unsent.values().sum(),
            free_buffers: instance.stack.pool().available() as u64,
        });
        Ok(0)
    })
}

/// Gives the drops for the reason at `index`, counting from 0. Returns 1, or 0 past the last reason.
#[unsafe(no_mangle)]
pub extern "C" fn pw_get_drops(
    stack: pw_stack,
    index: usize,
    drops: Option<&mut MaybeUninit<pw_drops>>,
) -> c_int {
    with(stack.id, |instance| {
        let (drops, counted) = (required(drops)?, instance.stack.counters());
        let Some((reason, &discarded)) = counted.discarded.iter().nth(index) else { return Ok(0) };
        let mut name = [0; 40];
        write_text(&mut name, <&str>::from(reason));
        drops.write(pw_drops {
            reason: name.map(|byte| byte as c_char),
            discarded,
            unsent: counted.unsent[reason],
        });
        Ok(1)
    })
}

/// Gives a port's status.
#[unsafe(no_mangle)]
pub extern "C" fn pw_get_port_status(
    stack: pw_stack,
    port: c_int,
    status: Option<&mut MaybeUninit<pw_port_status>>,
) -> c_int {
    with(stack.id, |instance| {
        let (link, traffic) = instance.stack.port(instance.port_id(port)?).ok_or(PW_ERR_INVALID)?;
        required(status)?.write(pw_port_status {
            up: link.up,
            mtu: link.mtu,
            rx_packets: traffic.rx_packets,
            rx_bytes: traffic.rx_bytes,
            tx_packets: traffic.tx_packets,
            tx_bytes: traffic.tx_bytes,
            lost: traffic.losses.values().sum(),
        });
        Ok(0)
    })
}
