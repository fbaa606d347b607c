//! The address handles of a port, and which queue was given which.
//!
//! A queue gives a path back by dropping it. The port keeps a reference of its own until it is the
//! last, so a handle is destroyed here, and only once every send that used it has completed.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::adapter::AddressHandle;
use super::lane::Lane;
use super::mail::Notice;
use super::path::{Lease, Path};
use crate::IpoibAddress;

/// How long a question is remembered when no path is held for it.
const KEEP: Duration = Duration::from_secs(5);

fn is_held(lease: &Lease) -> bool {
    Arc::strong_count(lease) > 1
}

struct Asker {
    asked_at: Instant,
    lease: Option<Lease>,
}

#[derive(Default)]
struct Target {
    handle: Option<Arc<AddressHandle>>,
    /// By lane and remote queue pair number.
    askers: HashMap<(usize, u32), Asker>,
}

#[derive(Default)]
pub(super) struct Routes {
    targets: HashMap<Ipv6Addr, Target>,
    /// Leases that have been replaced, but that a queue may still hold.
    ended: Vec<Lease>,
}

impl Routes {
    pub(super) fn is_wanted(&self, gid: Ipv6Addr) -> bool {
        self.targets.contains_key(&gid)
    }

    pub(super) fn handle(&self, gid: Ipv6Addr) -> Option<&AddressHandle> {
        self.targets.get(&gid)?.handle.as_deref()
    }

    /// Notes a lane's question, and answers it if there is a handle.
    pub(super) fn ask(&mut self, address: IpoibAddress, lane: usize, lanes: &mut [Lane]) {
        let target = self.targets.entry(address.gid()).or_default();
        let mut asker = Asker { asked_at: Instant::now(), lease: None };
        if target.handle.is_some() {
            asker.answer(address, target.handle.as_ref(), &mut lanes[lane]);
        }
        let earlier = target.askers.insert((lane, address.qpn()), asker);
        self.ended.extend(earlier.and_then(|asker| asker.lease));
    }

    /// Tells all who have asked for `gid` its new handle, or that it has none.
    pub(super) fn settle(
        &mut self,
        gid: Ipv6Addr,
        handle: Option<AddressHandle>,
        lanes: &mut [Lane],
    ) {
        let Some(target) = self.targets.get_mut(&gid) else { return };
        target.handle = handle.map(Arc::new);
        for (&(lane, qpn), asker) in &mut target.askers {
            self.ended.extend(asker.lease.take());
            asker.answer(IpoibAddress::new(qpn, gid), target.handle.as_ref(), &mut lanes[lane]);
        }
    }

    /// Forgets every question, and names each GID to `release`.
    pub(super) fn clear(&mut self, mut release: impl FnMut(Ipv6Addr)) {
        for (gid, target) in self.targets.drain() {
            self.ended.extend(target.askers.into_values().filter_map(|asker| asker.lease));
            release(gid);
        }
    }

    /// Destroys the handles that no queue holds, and names the GIDs that none wants to `release`.
    pub(super) fn collect(&mut self, mut release: impl FnMut(Ipv6Addr)) {
        let now = Instant::now();
        self.ended.retain(is_held);
        self.targets.retain(|&gid, target| {
            target.askers.retain(|_, asker| {
                asker.lease.as_ref().map_or(now < asker.asked_at + KEEP, is_held)
            });
            if target.askers.is_empty() {
                release(gid);
            }
            !target.askers.is_empty()
        });
    }
}

impl Asker {
    fn answer(
        &mut self,
        address: IpoibAddress,
        handle: Option<&Arc<AddressHandle>>,
        lane: &mut Lane,
    ) {
        self.lease = handle.cloned().map(Arc::new);
        let path = self.lease.clone().map(|lease| Path {
            handle: lease.handle.as_ptr().expose_provenance(),
            qpn: address.qpn(),
            lid: lease.lid,
            _lease: lease,
        });
        lane.notices.push(Notice::Path(address, path));
    }
}
