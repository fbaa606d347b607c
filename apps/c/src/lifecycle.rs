//! Sizing, making and destroying a stack.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pollwire_hugepages::Pool;
use pollwire_stack::{
    Limits, MAX_PORTS, Seat, Slab, SocketLimits, SocketMemory, Stack, host_memory,
};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::arguments::{required, room};
use crate::error::Result;
use crate::error::pw_error::{PW_ERR_INVALID, PW_ERR_RESOURCES};
use crate::instance::Instance;
use crate::registry::{self, guard};

/// A stack. Up to 256 can be alive at once.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pw_stack {
    /// Never 0, and never used again.
    pub id: u64,
}

impl pw_stack {
    /// Turns a socket's handle into its id in C, or back. Every stack numbers its sockets alike, so
    /// without this an id from another stack, or from a destroyed one, would name a socket here.
    #[inline]
    pub(crate) fn veil(self, bits: u64) -> u64 {
        // These tell a socket's kind, and keep every id from being 0.
        const KIND: u64 = 3 << 32;
        bits ^ (self.id.wrapping_mul(0x9e37_79b9_7f4a_7c15) & !KIND)
    }
}

/// The sizes of a stack, and what the caller brings. Start from `pw_config_default()`.
#[repr(C)]
pub struct pw_config {
    /// Unpredictable bytes, new for each stack, that key hashes, ports and sequence numbers. If all
    /// are zero, the library asks the kernel.
    pub secret: [u8; 32],
    /// Fixed-memory mode: a block for all packet and socket buffers, which the stack has to itself
    /// until it is destroyed. If null, the library maps memory, and takes pages as it needs them.
    pub memory: *mut c_void,
    /// The size of that block: at least what `pw_memory_needed` gives.
    pub memory_size: usize,
    /// Packet buffers, of 16 KiB each. A verbs port holds up to about 1,100, and a shm port 260.
    pub buffers: u32,
    /// Ports, up to 64.
    pub ports: u32,
    /// Neighbors.
    pub neighbors: u32,
    /// Fragmented datagrams being put together at a time, at 65 KiB each.
    pub reassemblies: u32,
    /// Multicast groups.
    pub groups: u32,
    /// TCP connections, including those still opening or closing.
    pub connections: u32,
    /// TCP listeners.
    pub listeners: u32,
    /// UDP sockets.
    pub udp_sockets: u32,
    /// The bytes that a connection holds for its reader.
    pub receive_buffer: u32,
    /// The bytes that a connection holds until they are acknowledged.
    pub send_buffer: u32,
    /// The bytes that a UDP socket holds for its reader.
    pub datagram_buffer: u32,
}

/// The memory that a configuration needs, in bytes.
#[repr(C)]
pub struct pw_memory {
    /// For `pw_config.memory`.
    pub block: usize,
    /// The most that the stack's tables take from malloc. Drivers and routes come on top.
    pub heap: usize,
}

/// Sizes for an appliance: 2,048 buffers, 4 ports, 1,024 neighbors, 256 connections of 64 KiB each way.
#[unsafe(no_mangle)]
pub extern "C" fn pw_config_default() -> pw_config {
    pw_config {
        secret: [0; 32],
        memory: std::ptr::null_mut(),
        memory_size: 0,
        buffers: 2048,
        ports: 4,
        neighbors: 1024,
        reassemblies: 4,
        groups: 16,
        connections: 256,
        listeners: 16,
        udp_sockets: 16,
        receive_buffer: 64 << 10,
        send_buffer: 64 << 10,
        datagram_buffer: 128 << 10,
    }
}

impl pw_config {
    fn limits(&self) -> Result<Limits> {
        const MOST: usize = 1 << 20;
        let within = |name: &str, value: u32, least: usize, most: usize| {
            let refusal = || {
                PW_ERR_INVALID.because(format_args!(
                    "pw_config.{name} is {value}; set it between {least} and {most}"
                ))
            };
            Some(value as usize).filter(|value| (least..=most).contains(value)).ok_or_else(refusal)
        };
        let buffers = within("buffers", self.buffers, 4, MOST)?;
        let neighbors = within("neighbors", self.neighbors, 1, MOST)?;
        let sockets = SocketLimits {
            connections: self.connections as usize,
            listeners: self.listeners as usize,
            udp_sockets: self.udp_sockets as usize,
            receive_buffer: self.receive_buffer as usize,
            send_buffer: self.send_buffer as usize,
            datagram_buffer: self.datagram_buffer as usize,
            ..SocketLimits::default()
        };
        sockets.check().map_err(|error| PW_ERR_INVALID.because(error))?;
        let most = Limits::default();
        Ok(Limits {
            ports: within("ports", self.ports, 1, MAX_PORTS)?,
            send_queue: buffers.min(most.send_queue),
            neighbors,
            probes: neighbors.min(most.probes),
            waiting: (buffers / 2).min(most.waiting),
            destinations: (2 * neighbors).min(most.destinations),
            reassemblies: within("reassemblies", self.reassemblies, 0, 1024)?,
            groups: within("groups", self.groups, 0, 4096)?,
            remotes: neighbors.min(most.remotes),
            sockets,
            ..most
        })
    }

    fn secret(&self) -> Result<[u8; 32]> {
        let mut secret = self.secret;
        if secret == [0; 32] {
            getrandom(&mut secret, GetRandomFlags::NONBLOCK).map_err(|cause| {
                PW_ERR_RESOURCES.because(format_args!(
                    "the kernel has no entropy: {cause}; fill in pw_config.secret"
                ))
            })?;
        }
        Ok(secret)
    }

    /// # Safety
    ///
    /// `memory` is null, or is as its comment says.
    unsafe fn buffers(&self, limits: &Limits) -> Result<(Pool, Box<dyn SocketMemory>)> {
        let buffers = self.buffers as usize;
        if self.memory.is_null() {
            let mapped =
                Pool::map(buffers).and_then(|pool| Ok((pool, host_memory(&limits.sockets)?)));
            return mapped.map_err(|error| PW_ERR_RESOURCES.because(error));
        }
        let need = limits.footprint(buffers);
        let (given, needed) = (self.memory_size, need.packets.saturating_add(need.sockets));
        if given < needed {
            return Err(PW_ERR_RESOURCES.because(format_args!(
                "pw_config.memory has {given} bytes, and {needed} are needed; give more, or lower the limits"
            )));
        }
        // SAFETY: the block is ours until the stack is destroyed, which ends both borrows.
        let block = unsafe { room(self.memory, needed) }?;
        // It may be fresh from malloc, and a page that is first touched under traffic would stall.
        block.fill(0);
        let (packets, sockets) = block.split_at_mut(need.packets);
        Ok((Pool::from_static(packets), Box::new(Slab::new(sockets))))
    }
}

/// Says how much memory a stack made from `config` needs.
#[unsafe(no_mangle)]
pub extern "C" fn pw_memory_needed(
    config: Option<&pw_config>,
    memory: Option<&mut MaybeUninit<pw_memory>>,
) -> c_int {
    guard(|| {
        let (config, memory) = (required(config)?, required(memory)?);
        let need = config.limits()?.footprint(config.buffers as usize);
        memory
            .write(pw_memory { block: need.packets.saturating_add(need.sockets), heap: need.heap });
        Ok(0)
    })
}

/// Makes a stack with no port. Open ports, add addresses, call `pw_apply`, and then poll.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_create(
    config: Option<&pw_config>,
    stack: Option<&mut MaybeUninit<pw_stack>>,
) -> c_int {
    registry::silence_panics();
    guard(|| {
        let (config, handle) = (required(config)?, required(stack)?);
        let limits = config.limits()?;
        // Rust would abort the process where malloc fails, so see first that the tables fit.
        let heap = limits.footprint(config.buffers as usize).heap;
        std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(heap).map_err(|_| {
            PW_ERR_RESOURCES.because(format_args!(
                "malloc cannot give {heap} bytes for tables; lower the limits"
            ))
        })?;
        // SAFETY: the caller brings memory as `pw_config` describes.
        let (pool, memory) = unsafe { config.buffers(&limits) }?;
        let stack = Stack::new(Seat::alone(config.secret()?), pool, &limits, memory);
        let instance = Instance::new(stack, &limits, !config.memory.is_null())?;
        handle.write(pw_stack { id: registry::insert(instance)? });
        Ok(0)
    })
}

/// Closes every port and socket, and frees everything. Peers are not told.
#[unsafe(no_mangle)]
pub extern "C" fn pw_destroy(stack: pw_stack) -> c_int {
    guard(|| registry::remove(stack.id).map(|_| 0))
}

#[cfg(all(test, feature = "verbs"))]
mod tests {
    use pollwire_pmd::PortSpec;

    #[test]
    fn the_default_pool_serves_a_verbs_port() {
        let spec: PortSpec = "verbs:mlx5_0/1".parse().unwrap();
        assert!(spec.needs().buffers < super::pw_config_default().buffers as usize);
    }
}
