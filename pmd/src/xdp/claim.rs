//! Taking an interface from the kernel, and giving it back.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use super::bpf::{self, SocketMap};
use super::{btf, program};
use crate::link_watch::{Attachment, unexpected};
use crate::os::Interface;
use crate::{LinkAddress, MacAddress, OpenError};

/// A single-buffer program attaches to a veth only up to about this MTU.
pub(super) const SINGLE_BUFFER_MTU: u32 = 3500;

pub(super) const PRIVILEGES: &str = "run as root, or with CAP_NET_ADMIN, CAP_NET_RAW and CAP_BPF";

/// An Ethernet interface that we mean to take.
pub(super) struct Target {
    pub(super) interface: Arc<Interface>,
    pub(super) name: String,
    pub(super) mac: MacAddress,
    pub(super) mtu: u32,
    pub(super) is_veth: bool,
}

impl Target {
    pub(super) fn find(name: &str) -> Result<Self, OpenError> {
        let interface = Interface::find(name).map_err(|cause| {
            OpenError::new(format!("cannot find {name}: {cause}"), "name one that `ip link` lists")
        })?;
        let Some(mac) = interface.mac().map_err(unexpected)? else {
            let fix = "name one that is, or use a verbs port for InfiniBand";
            return Err(OpenError::new(format!("{name} is not an Ethernet interface"), fix));
        };
        let mtu = interface.mtu().map_err(unexpected)?;
        let is_veth = interface.driver().as_deref() == Some("veth");
        Ok(Self { interface: interface.into(), name: name.into(), mac, mtu, is_veth })
    }

    pub(super) fn is_multi_buffer(&self) -> bool {
        self.mtu > SINGLE_BUFFER_MTU
    }

    /// We take every frame, so a host that used the interface would be cut off.
    pub(super) fn check_unused(&self) -> Result<(), OpenError> {
        let name = &self.name;
        let addresses = self.interface.host_addresses().map_err(unexpected)?;
        let (usage, release) = match (addresses.first(), self.upper_device()) {
            (Some(address), _) => (
                format!("holds the host's address {address}"),
                format!("run `ip address flush {name}`"),
            ),
            (None, Some(upper)) => {
                (format!("carries {upper}"), format!("take it from under {upper}"))
            }
            (None, None) => return Ok(()),
        };
        Err(OpenError::new(
            format!("{name} {usage}, and the host would hear nothing more on it"),
            format!("use another interface, {release}, or add force=yes"),
        ))
    }

    /// A bridge, bond or VLAN that rests on the interface.
    fn upper_device(&self) -> Option<String> {
        let folder = format!("/sys/class/net/{}", self.name);
        // sysfs shows the namespace that mounted it, which need not be ours.
        let address = fs::read_to_string(format!("{folder}/address")).ok()?;
        if address.trim().parse() != Ok(LinkAddress::Ethernet(self.mac)) {
            return None;
        }
        let mut entries = fs::read_dir(folder).ok()?.flatten();
        entries.find_map(|entry| Some(entry.file_name().to_str()?.strip_prefix("upper_")?.into()))
    }

    /// Steers every frame of the interface to `sockets`.
    pub(super) fn claim(&self, sockets: &SocketMap, generic: bool) -> Result<Claim, OpenError> {
        let program = self.load(sockets)?;
        let link = bpf::attach(&program, self.interface.index(), generic)
            .map_err(|cause| self.explain_attach(&cause))?;
        let promiscuous = self.interface.hear_everything().map_err(|cause| {
            OpenError::new(format!("cannot make {} promiscuous: {cause}", self.name), PRIVILEGES)
        })?;
        // A veth's setting does nothing: its peer decides.
        let stripped_tags = !self.is_veth
            && self.interface.strip_vlan_tags(false).unwrap_or_else(|cause| {
                tracing::warn!("{} may strip VLAN tags, and will not stop: {cause}", self.name);
                false
            });
        let mode = if generic { "generic" } else { "native" };
        let pieces = if self.is_multi_buffer() { " multi-buffer" } else { "" };
        Ok(Claim {
            _held: [link, promiscuous],
            interface: Arc::clone(&self.interface),
            stripped_tags,
            mode: format!("{mode}{pieces} XDP"),
            zero_copy: Arc::default(),
        })
    }

    fn load(&self, sockets: &SocketMap) -> Result<OwnedFd, OpenError> {
        let load = |tag_function: Option<u32>| {
            let bound_to = tag_function.map(|_| self.interface.index());
            bpf::load(&program::redirect(sockets, tag_function), self.is_multi_buffer(), bound_to)
        };
        if self.is_veth
            && let Some(function) = btf::kernel_function(program::TAG_FUNCTION)
            && let Ok(program) = load(Some(function))
        {
            return Ok(program);
        }
        let program = load(None).map_err(|cause| {
            let fix = match cause.raw_os_error() {
                Some(libc::EINVAL) if self.is_multi_buffer() => self.lower_the_mtu(),
                _ => PRIVILEGES.into(),
            };
            OpenError::new(format!("cannot load the XDP program: {cause}"), fix)
        })?;
        if self.is_veth {
            tracing::warn!(
                "this kernel hides the VLAN tags of {}'s peer from XDP; if the peer uses VLANs, \
                 run `ethtool -K PEER txvlan off`, or use Linux 6.8 or later",
                self.name
            );
        }
        Ok(program)
    }

    pub(super) fn lower_the_mtu(&self) -> String {
        format!(
            "an MTU above {SINGLE_BUFFER_MTU} takes Linux 6.6 and a driver with multi-buffer XDP; \
             otherwise run `ip link set {} mtu {SINGLE_BUFFER_MTU}`",
            self.name
        )
    }

    fn explain_attach(&self, cause: &io::Error) -> OpenError {
        let name = &self.name;
        let fix = match cause.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => PRIVILEGES.into(),
            Some(libc::EBUSY | libc::EEXIST) => format!(
                "it already has one: stop the program that owns it, or run `ip link set {name} xdp off`"
            ),
            Some(libc::ERANGE) if self.is_veth => "give both ends of the veth the same MTU".into(),
            Some(libc::ENOSPC) if self.is_veth => {
                format!(
                    "give {name} as many receive queues as its peer has send queues, with `ethtool -L`"
                )
            }
            Some(libc::EOPNOTSUPP) => "if its driver has no XDP, add mode=generic".into(),
            _ if self.is_multi_buffer() => self.lower_the_mtu(),
            _ => "see `dmesg`; some drivers want a lower MTU, fewer queues or LRO off".into(),
        };
        OpenError::new(format!("cannot attach an XDP program to {name}: {cause}"), fix)
    }
}

/// Our hold on an interface. The program and promiscuous mode end when their descriptors close.
pub(super) struct Claim {
    _held: [OwnedFd; 2],
    interface: Arc<Interface>,
    stripped_tags: bool,
    mode: String,
    /// Set by the queues, which learn it when they bind.
    pub(super) zero_copy: Arc<AtomicBool>,
}

impl Attachment for Claim {
    const SURVIVES_A_MOVE: bool = false;

    fn describe(&self) -> String {
        let copies = if self.zero_copy.load(Ordering::Relaxed) { "zero-copy" } else { "copy" };
        format!("{} in {copies} mode", self.mode)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.stripped_tags {
            let _ = self.interface.strip_vlan_tags(true);
        }
    }
}
