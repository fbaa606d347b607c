//! `tap:NAME`: Ethernet to the kernel, with checksum and TCP segmentation offloads.
//!
//! A system call moves one frame, so the speed comes from making frames large: the kernel hands
//! over up to 64 KiB of TCP, which [`segment`] cuts, and [`coalesce`] joins what goes back.

mod coalesce;
mod device;
mod queue;
mod segment;
mod tcp;
mod vnet;

use std::io;
use std::sync::Arc;

use self::device::{Device, Ends};
use self::queue::TapQueue;
use crate::driver::{Driver, Settings};
use crate::frame::{self, MAX_MTU};
use crate::link_watch::{self, Attachment, LinkWatch, unexpected};
use crate::os::Interface;
use crate::{
    HostDevice, LinkKind, MacAddress, Needs, OpenError, OpenOptions, Opened, QueueSeed, SpecError,
};

pub(crate) fn parse(name: &str, settings: &mut Settings<'_>) -> Result<Arc<dyn Driver>, SpecError> {
    let offloads = settings.choice("offloads", &[("on", true), ("off", false)])?;
    Ok(Arc::new(Tap { name: link_watch::interface_name(name)?, offloads: offloads != Some(false) }))
}

#[derive(Debug)]
struct Tap {
    name: String,
    offloads: bool,
}

impl Tap {
    /// Checks an interface that is already there.
    fn check(&self, interface: &Interface, options: &OpenOptions) -> Result<(), OpenError> {
        let name = &self.name;
        if interface.driver().as_deref() != Some("tun") || !matches!(interface.mac(), Ok(Some(_))) {
            let fix = format!("choose another name, or write xdp:{name} for an Ethernet device");
            return Err(OpenError::new(format!("{name} exists and is not a TAP"), fix));
        }
        // Linux would let us add queues to it, and so take some of another program's frames.
        if interface.is_running().map_err(unexpected)? {
            return Err(self.explain(&io::Error::from_raw_os_error(libc::EBUSY)));
        }
        link_watch::check_mtu(name, interface.mtu().map_err(unexpected)?, options.mtu)
    }

    fn attach(&self, queues: usize) -> io::Result<Vec<Ends>> {
        let open = |multi_queue| Device::open(&self.name, multi_queue, self.offloads);
        // A TAP that was made beforehand takes only the mode that it was made in.
        let (first, multi_queue) = match open(queues > 1) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => (open(queues <= 1), false),
            first => (first, queues > 1),
        };
        let others = (1..if multi_queue { queues } else { 1 }).map(|_| open(true));
        let ends = |reader: io::Result<Device>| {
            let reader = reader?;
            let writer = multi_queue.then(|| open(true)?.for_writing_only()).transpose()?;
            Ok(Ends { reader, writer })
        };
        std::iter::once(first).chain(others).map(ends).collect()
    }

    fn explain(&self, cause: &io::Error) -> OpenError {
        let name = &self.name;
        let fix = match cause.raw_os_error() {
            Some(libc::EBUSY) => {
                let cause = format!("another program has {name} open");
                return OpenError::new(cause, "stop it, or choose another name");
            }
            Some(libc::EPERM | libc::EACCES) => format!(
                "run with CAP_NET_ADMIN, or have root run `ip tuntap add {name} mode tap user $USER`"
            ),
            Some(libc::ENOENT | libc::ENODEV) => {
                "run `modprobe tun`, or pass /dev/net/tun into the container".into()
            }
            _ => "use fewer cores, or raise `ulimit -n`".into(),
        };
        OpenError::new(format!("cannot attach to {name} through /dev/net/tun: {cause}"), fix)
    }
}

impl Driver for Tap {
    fn link(&self) -> Option<LinkKind> {
        Some(LinkKind::Ethernet)
    }

    fn claim(&self) -> Option<String> {
        Some(format!("interface {}", self.name))
    }

    fn needs(&self) -> Needs {
        Needs { device: Some(HostDevice::Tap(self.name.clone())), ..Needs::default() }
    }

    fn open(&self, options: &OpenOptions) -> Result<Opened, OpenError> {
        frame::check_buffers_hold(options.mtu)?;
        let existing = Interface::find(&self.name).ok();
        if let Some(interface) = &existing {
            self.check(interface, options)?;
        }
        let devices = self.attach(options.queues).map_err(|cause| self.explain(&cause))?;
        let interface = match existing {
            Some(interface) => interface,
            None => set_up(&self.name, options.mtu).map_err(unexpected)?,
        };
        let kernel = interface.mac().map_err(unexpected)?.unwrap_or(MacAddress::BROADCAST);
        let address = options.mac.unwrap_or(opposite(kernel));
        let attachment = Attached { offloads: self.offloads };
        let largest_mtu = options.mtu.unwrap_or(MAX_MTU);
        let mut watch = LinkWatch::new(attachment, interface.into(), address, largest_mtu)
            .map_err(unexpected)?;
        let mut queues: Vec<QueueSeed> = Vec::new();
        for device in devices {
            let (link, offloads) = (watch.view().map_err(unexpected)?, self.offloads);
            queues.push(Box::new(move |pool| {
                Ok(Box::new(TapQueue::new(device, link, pool.clone(), offloads)))
            }));
        }
        Ok(Opened { port: Box::new(watch), queues, buffers: 0 })
    }
}

/// Readies a TAP that we have just created.
fn set_up(name: &str, mtu: Option<u16>) -> io::Result<Interface> {
    let interface = Interface::find(name)?;
    mtu.map_or(Ok(()), |mtu| interface.set_mtu(mtu))?;
    interface.set_up()?;
    Ok(interface)
}

/// Our end's address. Deriving it from the kernel's end keeps it for as long as the TAP lasts.
fn opposite(MacAddress([a, b, c, d, e, f]): MacAddress) -> MacAddress {
    MacAddress::local([a, !b, !c, d, e, f])
}

struct Attached {
    offloads: bool,
}

impl Attachment for Attached {
    const SURVIVES_A_MOVE: bool = true;

    fn describe(&self) -> String {
        format!("TAP {} offloads", if self.offloads { "with" } else { "without" })
    }
}
