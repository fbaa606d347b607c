//! Everything below TCP and UDP: links, neighbors, IP, forwarding and ICMP.
//!
//! A frame goes from [`ports`] through [`ingress`], then to [`forward`] or [`local`]. Whatever
//! leaves, forwarded or made here, asks [`way`] and goes through [`egress`] back to a port.
//! Plain packets to a destination that has been forwarded to before take [`express`] instead.

mod bucket;
mod cores;
mod egress;
mod express;
mod forecast;
mod forward;
mod fragment;
mod groups;
mod hashing;
mod header;
mod icmp;
mod ingress;
mod link;
mod local;
mod mail;
mod monitor;
mod neighbor;
mod options;
mod ports;
mod reassembly;
mod reconfigure;
mod send;
mod shortcuts;
mod tally;
mod timers;
mod upper;
mod way;
mod way_cache;

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::IpAddr;

use foldhash::fast::FixedState;
use pollwire_hugepages::Pool;
use pollwire_pmd::{Burst, MAX_BURST, Packet};
use smoltcp::time::Instant;

pub(crate) use mail::Mailbox;
pub use monitor::{Direction, Monitor};
pub use neighbor::{Conflict, NeighborEntry};
pub use reconfigure::Misfit;
pub(crate) use send::{Envelope, SendError};
pub(crate) use upper::{Cast, Datagram, Notice, NoticeKind, Upper};

use self::hashing::{Table, table};
use crate::Limits;
use crate::plan::Plan;

/// One core's network layer.
pub(crate) struct Network {
    now: Instant,
    limits: Limits,
    hasher: FixedState,
    pool: Pool,
    plan: Arc<Plan>,
    ports: ports::Ports,
    /// Empty between bursts; kept for its capacity.
    arrivals: Burst,
    /// Packets to our own addresses.
    loopback: VecDeque<Packet>,
    ways: way_cache::WayCache,
    neighbors: neighbor::Neighbors,
    reassembly: reassembly::Reassembly,
    groups: groups::Groups,
    icmp: icmp::Allowance,
    /// What routers have said about paths, and until when it holds.
    path_mtus: Table<IpAddr, (u16, Instant)>,
    last_id: u32,
    id_stride: u32,
    mailbox: Mailbox,
    /// Where a datagram from another core is put together.
    parcel: Vec<u8>,
    timers: timers::Timers,
    tally: tally::Tally,
}

impl Network {
    pub(crate) fn new(mailbox: Mailbox, hash_seed: u64, pool: Pool, limits: &Limits) -> Self {
        let hasher = FixedState::with_seed(hash_seed);
        Self {
            now: Instant::ZERO,
            limits: limits.clone(),
            plan: Arc::default(),
            ports: ports::Ports::new(limits),
            arrivals: Burst::with_capacity(MAX_BURST),
            loopback: VecDeque::with_capacity(limits.send_queue),
            ways: way_cache::WayCache::new(limits.destinations),
            neighbors: neighbor::Neighbors::new(limits, &hasher),
            reassembly: reassembly::Reassembly::new(limits),
            groups: groups::Groups::new(limits.groups * mailbox.cores()),
            icmp: icmp::Allowance::new(),
            path_mtus: table(limits.remotes, &hasher),
            last_id: mailbox.core() as u32,
            id_stride: mailbox.cores().next_power_of_two() as u32,
            parcel: alloc::vec![0; if mailbox.cores() > 1 { mail::MAX_PARCEL } else { 0 }],
            timers: timers::Timers::new(),
            tally: tally::Tally::new(limits.remotes),
            hasher,
            pool,
            mailbox,
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.now
    }

    #[inline]
    pub(crate) fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }
}
