//! `verbs:DEVICE[/PORT]`: UD queue pairs of our own on an RDMA adapter, through libibverbs.
//!
//! A poll core posts and polls (`device`). Everything that enters the kernel belongs to the `port`,
//! which learns from a `fabric` when the link is up and how to reach a GID.

#[allow(unsafe_code)]
mod adapter;
#[allow(unsafe_code)]
mod device;
mod fabric;
mod hardware;
mod infiniband;
mod lane;
mod mail;
#[allow(unsafe_code)]
mod pair;
mod path;
mod port;
mod roce;
mod routes;
mod spec;

use std::sync::Arc;

pub use self::infiniband::needs_grh;
use self::port::VerbsPort;
use self::spec::Spec;
use crate::driver::{Driver, Settings};
use crate::{HostDevice, LinkKind, Needs, OpenError, OpenOptions, Opened, SpecError, ud};

pub(crate) fn parse(name: &str, settings: &mut Settings<'_>) -> Result<Arc<dyn Driver>, SpecError> {
    Ok(Arc::new(Spec::parse(name, settings)?))
}

impl Driver for Spec {
    fn link(&self) -> Option<LinkKind> {
        Some(LinkKind::Ipoib)
    }

    fn most_mtu(&self) -> u16 {
        4096 - LinkKind::Ipoib.header_len() as u16
    }

    fn needs(&self) -> Needs {
        let device =
            HostDevice::Rdma { name: self.device.clone(), port: self.port, pkey: self.ud.pkey };
        let buffers = ud::buffers_for(pair::RECEIVES, pair::SENDS);
        Needs { device: Some(device), buffers, frame_memory: 0 }
    }

    fn open(&self, options: &OpenOptions) -> Result<Opened, OpenError> {
        VerbsPort::open(self, options)
    }
}
