//! `xdp:NAME`: a whole Ethernet interface, through AF_XDP.
//!
//! A device spreads frames over its receive queues as it likes, so every one of them gets a socket,
//! and the sockets are dealt out among the cores.

mod bpf;
mod btf;
mod claim;
mod program;
mod queue;
mod ring;
mod socket;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use pollwire_hugepages::Region;
use rustix::net::xdp::SocketAddrXdpFlags;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::process::{Resource, getrlimit};

use self::bpf::SocketMap;
use self::claim::{PRIVILEGES, Target};
use self::queue::XdpQueue;
use self::socket::{Shape, Socket};
use crate::driver::{Driver, Settings};
use crate::frame::{self, MAX_MTU};
use crate::link_watch::{self, LinkWatch, unexpected};
use crate::{HostDevice, LinkKind, Needs, OpenError, OpenOptions, Opened, QueueSeed, SpecError};

/// What the kernel keeps for itself at the start of each receive chunk.
const KERNEL_HEADROOM: usize = 256;
/// The chunk sizes that every machine accepts.
const SMALL_CHUNK: u32 = 2048;
const LARGE_CHUNK: u32 = 4096;

/// A core's sockets share this many receive chunks, down to a minimum each.
const RECEIVE_CHUNKS: u32 = 2048;
const FEWEST_RECEIVE_CHUNKS: u32 = 512;
const SEND_CHUNKS: u32 = 1024;

pub(crate) fn parse(name: &str, settings: &mut Settings<'_>) -> Result<Arc<dyn Driver>, SpecError> {
    let yes_or_no = [("yes", true), ("no", false), ("true", true), ("false", false)];
    let copies = [("on", SocketAddrXdpFlags::XDP_ZEROCOPY), ("off", SocketAddrXdpFlags::XDP_COPY)];
    Ok(Arc::new(Xdp {
        name: link_watch::interface_name(name)?,
        force: settings.choice("force", &yes_or_no)? == Some(true),
        generic: settings.choice("mode", &[("native", false), ("generic", true)])? == Some(true),
        copies: settings.choice("zerocopy", &copies)?.unwrap_or(SocketAddrXdpFlags::empty()),
    }))
}

#[derive(Debug)]
struct Xdp {
    name: String,
    force: bool,
    generic: bool,
    /// With neither flag, the kernel uses zero-copy mode where the device has it.
    copies: SocketAddrXdpFlags,
}

impl Xdp {
    fn check(&self, target: &Target, options: &OpenOptions) -> Result<(), OpenError> {
        frame::check_buffers_hold(options.mtu)?;
        link_watch::check_mtu(&self.name, target.mtu, options.mtu)?;
        // Attaching natively is what makes a veth's peer segment its own TCP.
        if self.generic && target.is_veth {
            let cause = "generic XDP on a veth would lose the peer's oversize TCP frames";
            return Err(OpenError::new(cause, "leave out mode=generic"));
        }
        if self.force { Ok(()) } else { target.check_unused() }
    }

    /// The shape of the socket on `queue`, one of `siblings` on its core.
    fn shape(&self, target: &Target, queue: usize, siblings: usize, sends: bool) -> Shape {
        let mut flags = self.copies | SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP;
        flags.set(SocketAddrXdpFlags::XDP_USE_SG, target.is_multi_buffer());
        if self.generic {
            flags |= SocketAddrXdpFlags::XDP_COPY;
        }
        let needed = KERNEL_HEADROOM + frame::longest_frame(largest_mtu(target));
        let share = RECEIVE_CHUNKS / siblings.next_power_of_two() as u32;
        Shape {
            flags,
            interface: target.interface.index(),
            queue: queue as u32,
            chunk_size: if needed <= SMALL_CHUNK as usize { SMALL_CHUNK } else { LARGE_CHUNK },
            receive_chunks: share.max(FEWEST_RECEIVE_CHUNKS),
            send_chunks: if sends { SEND_CHUNKS } else { 1 },
        }
    }
}

fn largest_mtu(target: &Target) -> u16 {
    target.mtu.min(MAX_MTU.into()) as u16
}

impl Driver for Xdp {
    fn link(&self) -> Option<LinkKind> {
        Some(LinkKind::Ethernet)
    }

    fn claim(&self) -> Option<String> {
        Some(format!("interface {}", self.name))
    }

    fn needs(&self) -> Needs {
        let frame_memory = ((RECEIVE_CHUNKS + SEND_CHUNKS) * LARGE_CHUNK) as usize;
        Needs { device: Some(HostDevice::Xdp(self.name.clone())), buffers: 0, frame_memory }
    }

    fn open(&self, options: &OpenOptions) -> Result<Opened, OpenError> {
        let target = Target::find(&self.name)?;
        self.check(&target, options)?;

        // The sockets are made here, in the interface's namespace, and get their memory on the core.
        let [device_queues, send_queues] = target.interface.queues();
        // Past the device's last send queue a socket binds, and then silently sends nothing.
        let cores = options.queues.clamp(1, device_queues.min(send_queues));
        let mut shares: Vec<Vec<_>> = (0..cores).map(|_| Vec::new()).collect();
        for queue in 0..device_queues {
            let shape = self.shape(&target, queue, device_queues.div_ceil(cores), queue < cores);
            shares[queue % cores].push((new_socket()?, shape));
        }
        let locked_memory = shares.iter().flatten().map(|(_, shape)| shape.memory()).sum();
        let map = SocketMap::new(device_queues).map_err(|cause| {
            OpenError::new(format!("cannot make a BPF map: {cause}"), PRIVILEGES)
        })?;
        let claim = target.claim(&map, self.generic)?;
        let zero_copy = Arc::clone(&claim.zero_copy);

        let (address, mtu) = (options.mac.unwrap_or(target.mac), largest_mtu(&target));
        let interface = Arc::clone(&target.interface);
        let mut watch = LinkWatch::new(claim, interface, address, options.mtu.unwrap_or(mtu))
            .map_err(unexpected)?;
        let binder = Arc::new(Binder { target, map, locked_memory });
        let mut queues: Vec<QueueSeed> = Vec::new();
        for share in shares {
            let link = watch.view().map_err(unexpected)?;
            let (binder, zero_copy) = (Arc::clone(&binder), Arc::clone(&zero_copy));
            queues.push(Box::new(move |pool| {
                let sockets = share.into_iter().map(|(file, shape)| binder.bind(file, shape));
                let sockets: Vec<_> = sockets.collect::<Result<_, _>>()?;
                zero_copy.store(sockets[0].is_zero_copy(), Ordering::Relaxed);
                Ok(Box::new(XdpQueue::new(sockets, link, pool.clone(), binder.target.is_veth)))
            }));
        }
        Ok(Opened { port: Box::new(watch), queues, buffers: 0 })
    }
}

fn new_socket() -> Result<OwnedFd, OpenError> {
    let made = net::socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None);
    made.map_err(|cause| {
        let fix = match cause.raw_os_error() {
            libc::EAFNOSUPPORT => "use a kernel built with CONFIG_XDP_SOCKETS",
            libc::EMFILE => "raise `ulimit -n`",
            _ => PRIVILEGES,
        };
        OpenError::new(format!("cannot make an AF_XDP socket: {}", io::Error::from(cause)), fix)
    })
}

/// Finishes sockets on the cores that will poll them.
struct Binder {
    target: Target,
    map: SocketMap,
    /// The frame memory of all the port's sockets.
    locked_memory: usize,
}

impl Binder {
    fn bind(&self, file: OwnedFd, shape: Shape) -> Result<Socket, OpenError> {
        let (name, queue) = (&self.target.name, shape.queue);
        let memory = Region::packet_memory(shape.memory()).map_err(|cause| {
            OpenError::new(cause, format!("or give {name} fewer queues, with `ethtool -L`"))
        })?;
        let bound = Socket::bind(file, memory, shape)
            .and_then(|socket| self.map.insert(queue, &socket).map(|()| socket));
        bound.map_err(|cause| {
            let fix = self.fix(&cause, shape);
            OpenError::new(format!("cannot bind AF_XDP to queue {queue} of {name}: {cause}"), fix)
        })
    }

    fn fix(&self, cause: &io::Error, shape: Shape) -> String {
        match cause.raw_os_error() {
            Some(libc::ENOBUFS) => format!(
                "the port locks {} KiB of memory and `ulimit -l` allows {}: raise it, or grant \
                 CAP_IPC_LOCK",
                self.locked_memory >> 10,
                getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX) >> 10
            ),
            Some(libc::EBUSY) => "stop the other program that has a socket there".into(),
            _ if shape.flags.contains(SocketAddrXdpFlags::XDP_ZEROCOPY) => {
                "its driver may have no zero-copy mode: leave out zerocopy=on".into()
            }
            _ if shape.is_multi_buffer() => self.target.lower_the_mtu(),
            _ => "use Linux 5.9 or later, and see `dmesg`".into(),
        }
    }
}
