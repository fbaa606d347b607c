//! What the user wrote after `verbs:`.

use std::net::{IpAddr, Ipv6Addr};

use crate::driver::Settings;
use crate::{SpecError, ud};

#[derive(Clone, Debug)]
pub(super) struct Spec {
    pub(super) device: String,
    pub(super) port: u8,
    pub(super) gid: Option<GidChoice>,
    pub(super) ud: ud::Options,
}

impl Spec {
    pub(super) fn parse(name: &str, settings: &mut Settings<'_>) -> Result<Self, SpecError> {
        let (device, port) = name.split_once('/').unwrap_or((name, "1"));
        let Some(port) = port.trim().parse().ok().filter(|&port| port > 0) else {
            return Err(SpecError(format!(
                "{port:?} is not a port number; they start at 1, as in verbs:{device}/1"
            )));
        };
        Ok(Self {
            device: device.trim().to_owned(),
            port,
            gid: settings.get("gid", "a GID's index or its address", GidChoice::parse)?,
            ud: ud::Options::parse(settings)?,
        })
    }
}

/// The GID that the user named.
#[derive(Clone, Copy, Debug)]
pub(super) enum GidChoice {
    Index(u8),
    Address(Ipv6Addr),
}

impl GidChoice {
    fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::Index).ok().or_else(|| match text.parse().ok()? {
            IpAddr::V4(address) => Some(Self::Address(address.to_ipv6_mapped())),
            IpAddr::V6(address) => Some(Self::Address(address)),
        })
    }
}
