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
mod port;
mod roce;
mod routes;

use std::sync::Arc;

pub use self::infiniband::needs_grh;
use self::port::VerbsPort;
use self::roce::GidChoice;
use crate::spec::{Driver, Settings};
use crate::{HostDevice, LinkKind, Needs, OpenError, OpenOptions, Opened, SpecError, ud};

#[derive(Clone, Debug)]
struct Spec {
    device: String,
    port: u8,
    gid: Option<GidChoice>,
    ud: ud::Options,
}

pub(crate) fn parse(name: &str, settings: &mut Settings<'_>) -> Result<Arc<dyn Driver>, SpecError> {
    let (device, port) = name.split_once('/').unwrap_or((name, "1"));
    let Some(port) = port.trim().parse().ok().filter(|&port| port > 0) else {
        return Err(SpecError(format!(
            "{port:?} is not a port number; they start at 1, as in verbs:{device}/1"
        )));
    };
    Ok(Arc::new(Spec {
        device: device.trim().to_owned(),
        port,
        gid: settings.get("gid", "a GID's index or its address", GidChoice::parse)?,
        ud: ud::Options::parse(settings)?,
    }))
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
