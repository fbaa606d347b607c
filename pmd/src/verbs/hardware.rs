//! All of a port that is lost with its device, and made again when that is reopened.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::sync::Arc;

use pollwire_rdma_core_sys::verbs::IBV_LINK_LAYER_ETHERNET;

use super::adapter::Adapter;
use super::fabric::Fabric;
use super::infiniband::InfiniBand;
use super::pair::{QueuePair, Shape};
use super::roce::Roce;
use super::spec::Spec;
use crate::OpenError;

#[derive(Default)]
struct Attachment {
    /// Several IP groups can share one on the wire.
    users: usize,
    done: bool,
}

pub(super) struct Hardware {
    pub(super) adapter: Arc<Adapter>,
    pub(super) shape: Shape,
    /// One for each lane. The first receives multicast.
    pub(super) pairs: Vec<Arc<QueuePair>>,
    pub(super) fabric: Box<dyn Fabric>,
    /// By GID and LID.
    groups: HashMap<(Ipv6Addr, u16), Attachment>,
}

impl Hardware {
    /// Opens the device, with queue pairs of `shape` if the queues already have one.
    pub(super) fn open(
        spec: &Spec,
        queues: usize,
        mtu: Option<u16>,
        shape: Option<Shape>,
    ) -> Result<Self, OpenError> {
        let adapter = Arc::new(Adapter::open(&spec.device, spec.port)?);
        let fabric = open_fabric(&adapter, spec, mtu)?;
        let shape = shape.unwrap_or_else(|| Shape::fitting(&adapter, spec.ud.layout));
        let pairs = (0..queues).map(|_| QueuePair::new(&adapter, shape).map(Arc::new));
        let pairs = pairs.collect::<Result<_, _>>()?;
        Ok(Self { adapter, shape, pairs, fabric, groups: HashMap::new() })
    }

    pub(super) fn add_group(&mut self, group: Ipv6Addr, lid: u16) {
        self.groups.entry((group, lid)).or_default().users += 1;
    }

    pub(super) fn remove_group(&mut self, group: Ipv6Addr, lid: u16) {
        let Some(attachment) = self.groups.get_mut(&(group, lid)) else { return };
        attachment.users -= 1;
        if attachment.users == 0 && self.groups.remove(&(group, lid)).is_some_and(|gone| gone.done)
        {
            self.pairs[0].detach(group, lid);
        }
    }

    /// Attaches the groups that are not yet. Those that fail are tried again at the next call.
    pub(super) fn attach_groups(&mut self) -> Result<(), OpenError> {
        let mut outcome = Ok(());
        for (&(group, lid), attachment) in self.groups.iter_mut().filter(|(_, it)| !it.done) {
            let attached = self.pairs[0].attach(group, lid);
            attachment.done = attached.is_ok();
            outcome = outcome.and(attached);
        }
        outcome
    }
}

impl Drop for Hardware {
    /// A queue pair cannot be destroyed while it is attached.
    fn drop(&mut self) {
        for (&(group, lid), _) in self.groups.iter().filter(|(_, attachment)| attachment.done) {
            self.pairs[0].detach(group, lid);
        }
    }
}

/// The fabric that `adapter`'s port is on. It refuses an `mtu` that it knows it cannot carry.
fn open_fabric(
    adapter: &Arc<Adapter>,
    spec: &Spec,
    mtu: Option<u16>,
) -> Result<Box<dyn Fabric>, OpenError> {
    match adapter.query_port()?.link_layer.into() {
        IBV_LINK_LAYER_ETHERNET => Ok(Box::new(Roce::open(adapter, spec, mtu)?)),
        _ => Ok(Box::new(InfiniBand::open(adapter, spec, mtu)?)),
    }
}
