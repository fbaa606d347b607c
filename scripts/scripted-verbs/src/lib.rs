//! A stand-in for libibverbs, with adapters that do as a test says.
//!
//! Making a [`Wire`] replaces the library for the whole process, after which `verbs:` ports open
//! its adapters by [name](Adapter::name). They deliver as UD does, and fail the test if the driver
//! breaks a rule that real adapters only sometimes punish.

#![allow(unsafe_code)]

mod events;
mod library;
mod management;
mod ops;
mod state;

use std::net::Ipv6Addr;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};

pub use pollwire_rdma_core_sys::verbs;
use verbs::*;

pub use self::state::{Counts, Datagram, Script};
use self::state::{State, world};

/// A fabric. Only adapters on the same one hear each other.
pub struct Wire(u32);

impl Wire {
    /// Makes an empty one.
    pub fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        // SAFETY: the table's functions follow libibverbs.
        unsafe { pollwire_rdma_core_sys::substitute_verbs(library::table) };
        Self(MADE.fetch_add(1, Ordering::Relaxed))
    }

    /// Adds an active RoCE adapter whose only GID is `gid`.
    pub fn roce(&self, gid: Ipv6Addr) -> Adapter {
        self.add(IBV_LINK_LAYER_ETHERNET, IBV_GID_TYPE_ROCE_V2, gid, 0)
    }

    /// Adds an active InfiniBand adapter. This replaces libibumad too.
    pub fn infiniband(&self, gid: Ipv6Addr, lid: u16) -> Adapter {
        // SAFETY: the table's functions follow libibumad.
        unsafe { pollwire_rdma_core_sys::substitute_umad(management::table) };
        self.add(IBV_LINK_LAYER_INFINIBAND, IBV_GID_TYPE_IB, gid, lid)
    }

    fn add(&self, link_layer: u32, gid_type: ibv_gid_type, gid: Ipv6Addr, lid: u16) -> Adapter {
        let port = ibv_port_attr {
            state: IBV_PORT_ACTIVE,
            max_mtu: IBV_MTU_4096,
            active_mtu: IBV_MTU_4096,
            gid_tbl_len: 16,
            pkey_tbl_len: 16,
            lid,
            link_layer: link_layer as u8,
            ..Default::default()
        };
        let script = Script {
            port,
            gids: vec![gid],
            other_gids: 0,
            gid_type,
            pkeys: vec![0xffff],
            max_sge: 16,
            max_inline: 256,
            max_objects: usize::MAX,
            failing: None,
            is_removed: false,
            holds_sends: false,
            delays_events: false,
            completion_flags: 0,
        };
        let mut world = world();
        let index = world.len();
        world.push(State::new(index, self.0, script));
        Adapter(index)
    }
}

impl Default for Wire {
    fn default() -> Self {
        Self::new()
    }
}

/// An adapter with one port. Dropping it panics if a rule was broken on it.
pub struct Adapter(usize);

impl Adapter {
    /// What to write after `verbs:`.
    pub fn name(&self) -> String {
        world()[self.0].name.to_string_lossy().into_owned()
    }

    /// Reads or changes how it behaves. This raises no event.
    pub fn script<T>(&self, change: impl FnOnce(&mut Script) -> T) -> T {
        let mut world = world();
        let outcome = change(&mut world[self.0].script);
        ops::send_all(&mut world, self.0);
        outcome
    }

    /// Opens its management port, and gives the far end: a socket whose packets are libibumad's
    /// headers, each with its MAD.
    pub fn connect_management(&self) -> OwnedFd {
        let (near, far) = management::socket_pair();
        world()[self.0].management = Some(near);
        far
    }

    /// Raises an asynchronous event.
    pub fn raise(&self, event: ibv_event_type) {
        world()[self.0].raise(event);
    }

    /// Puts its queue pairs in error, with no event.
    pub fn break_queue_pairs(&self) {
        world()[self.0].break_queue_pairs();
    }

    /// Completes a receive of queue pair `qpn`, and says whether one was posted.
    pub fn inject(&self, qpn: u32, datagram: &Datagram<'_>) -> bool {
        world()[self.0].deliver(qpn, datagram)
    }

    /// Where the next receive of queue pair `qpn` will land.
    pub fn next_receive(&self, qpn: u32) -> Vec<ibv_sge> {
        let world = world();
        let (_, entries, count) = world[self.0].pairs[&qpn].receives[0];
        entries[..count].to_vec()
    }

    /// The route of each address handle, oldest first.
    pub fn routes(&self) -> Vec<ibv_ah_attr> {
        world()[self.0].handles.values().copied().collect()
    }

    /// How many completion channels have their descriptor open.
    pub fn open_channels(&self) -> usize {
        world()[self.0].channels.values().filter(|channel| channel.is_open()).count()
    }

    /// What has been asked of it.
    pub fn counts(&self) -> Counts {
        world()[self.0].counts()
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        let violations = std::mem::take(&mut world()[self.0].violations);
        assert!(violations.is_empty() || std::thread::panicking(), "{violations:?}");
    }
}
