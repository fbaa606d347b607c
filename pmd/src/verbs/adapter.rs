//! An open device, what it says of itself, and the objects that hang directly from it.

use std::ffi::{CStr, c_int};
use std::io;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use pollwire_rdma_core_sys::load_verbs;
use pollwire_rdma_core_sys::verbs::*;
use rustix::io::{Errno, ioctl_fionbio};
use rustix::process::{Resource, getrlimit};

use crate::OpenError;

/// A libibverbs object, with the call that destroys it.
pub(super) struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs locks its objects, so that any thread may use or destroy one.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what `call` has just returned, or names its failure.
    ///
    /// # Safety
    ///
    /// `object` is null or is `destroy`'s to destroy, and whatever it was made from outlives it.
    pub(super) unsafe fn new(
        call: &str,
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self, OpenError> {
        let object =
            NonNull::new(object).ok_or_else(|| failure(call, io::Error::last_os_error()))?;
        Ok(Self { object, destroy })
    }

    #[inline]
    pub(super) fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: as promised to `new`. It fails only on a dead device, where the kernel has freed
        // its half and the provider's is never used again.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}

/// Names a call that failed, and the likeliest remedy.
pub(super) fn failure(call: &str, error: io::Error) -> OpenError {
    let fix = match (call, Errno::from_io_error(&error)) {
        ("ibv_open_device", _) => {
            "check that you may read and write /dev/infiniband/uverbs*".into()
        }
        ("ibv_modify_qp", Some(Errno::PERM)) => {
            "a Q_Key with its top bit set needs CAP_NET_RAW: grant that, or use another key".into()
        }
        // Before rdma-core 51, fork protection cannot split a huge page unless it is told of them.
        (_, Some(Errno::INVAL)) if call.ends_with("ibv_reg_mr") => {
            "if RDMAV_FORK_SAFE is set or ibv_fork_init is called, set RDMAV_HUGEPAGES_SAFE=1"
                .into()
        }
        ("ibv_attach_mcast", _) => "check `max_mcast_grp` in `ibv_devinfo -v`".into(),
        (_, Some(Errno::NOMEM | Errno::PERM)) => memlock_advice(),
        (_, Some(Errno::MFILE)) => "raise `ulimit -n`".into(),
        (_, Some(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL)) => {
            "use an InfiniBand or RoCE adapter that has UD queue pairs, and see `dmesg`".into()
        }
        _ => "see `dmesg` for the driver's reason".into(),
    };
    OpenError::new(format!("{call} failed: {error}"), fix)
}

fn memlock_advice() -> String {
    let limit = match getrlimit(Resource::Memlock).current {
        Some(bytes) => format!("{} KiB", bytes >> 10),
        None => "unlimited".into(),
    };
    format!(
        "the limit on locked memory is {limit}: free some memory, or raise it with `ulimit -l`, \
         memlock in /etc/security/limits.conf, or LimitMEMLOCK=infinity in a systemd unit"
    )
}

/// Checks a call that returns zero, or else an error number or -1.
pub(super) fn check(call: &str, status: c_int) -> Result<(), OpenError> {
    match status {
        0 => Ok(()),
        -1 => Err(failure(call, io::Error::last_os_error())),
        number => Err(failure(call, io::Error::from_raw_os_error(number.saturating_abs()))),
    }
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Gid {
    pub(super) address: Ipv6Addr,
    pub(super) index: u8,
    pub(super) kind: ibv_gid_type,
    /// The network interface that it comes from, or zero.
    pub(super) interface: u32,
}

/// One port of an open device, with a protection domain.
pub(super) struct Adapter {
    pub(super) verbs: &'static Verbs,
    pub(super) port: u8,
    pub(super) limits: ibv_device_attr,
    pub(super) domain: Owned<ibv_pd>,
    pub(super) context: Owned<ibv_context>,
}

impl Adapter {
    pub(super) fn open(name: &str, port: u8) -> Result<Self, OpenError> {
        let verbs = load_verbs().map_err(|reason| {
            OpenError::new(
                format!("cannot load libibverbs: {reason}"),
                "install rdma-core 32 or later (on Debian, libibverbs1 and ibverbs-providers)",
            )
        })?;
        let context = open_device(verbs, name)?;
        let mut limits = ibv_device_attr::default();
        // SAFETY: the context is open, and is dropped after the domain.
        let domain = unsafe {
            check("ibv_query_device", verbs.ibv_query_device(context.as_ptr(), &mut limits))?;
            Owned::new("ibv_alloc_pd", verbs.ibv_alloc_pd(context.as_ptr()), verbs.ibv_dealloc_pd)?
        };
        if port > limits.phys_port_cnt {
            let fix = format!("name one from 1 to {}", limits.phys_port_cnt);
            return Err(OpenError::new(format!("{name} has no port {port}"), fix));
        }
        let adapter = Self { verbs, port, limits, domain, context };
        ioctl_fionbio(&adapter, true).map_err(|error| failure("ioctl", error.into()))?;
        Ok(adapter)
    }

    pub(super) fn query_port(&self) -> Result<ibv_port_attr, OpenError> {
        let mut port = ibv_port_attr::default();
        // SAFETY: the exported call fills an older form of the attributes, a prefix of this one.
        check("ibv_query_port", unsafe {
            self.verbs.ibv_query_port(self.context.as_ptr(), self.port, (&raw mut port).cast())
        })?;
        Ok(port)
    }

    /// The port's GIDs.
    pub(super) fn gids(&self) -> Result<Vec<Gid>, OpenError> {
        let (context, size) = (self.context.as_ptr(), size_of::<ibv_gid_entry>());
        // The call lists every port's and fails if they do not fit, and an mlx4's two ports can
        // have tables of different lengths. This is the most room that it takes.
        let room = usize::from(u16::MAX) / size;
        let mut table = vec![ibv_gid_entry::default(); room];
        // SAFETY: the table has room for that many entries of that size.
        let count =
            unsafe { self.verbs._ibv_query_gid_table(context, table.as_mut_ptr(), room, 0, size) };
        check("ibv_query_gid_table", count.min(0).unsigned_abs() as c_int)?;
        table.truncate(count as usize);
        table.retain(|entry| entry.port_num == self.port.into());
        let gid = |entry: &ibv_gid_entry| {
            Some(Gid {
                // SAFETY: any 16 bytes are a GID.
                address: unsafe { entry.gid.raw }.into(),
                index: entry.gid_index.try_into().ok()?,
                kind: entry.gid_type,
                interface: entry.ndev_ifindex,
            })
        };
        Ok(table.iter().filter_map(gid).collect())
    }

    /// The port's P_Key table, which has `len` places.
    pub(super) fn pkeys(&self, len: u16) -> Result<Vec<u16>, OpenError> {
        let read = |index: u16| {
            let mut pkey = 0;
            // SAFETY: the context is open.
            check("ibv_query_pkey", unsafe {
                self.verbs.ibv_query_pkey(self.context.as_ptr(), self.port, index.into(), &mut pkey)
            })?;
            Ok(u16::from_be(pkey))
        };
        (0..len).map(read).collect()
    }

    /// The next event that is not about another port. A device that has gone reports itself dead.
    pub(super) fn next_event(&self) -> Option<ibv_event_type> {
        loop {
            let mut event = ibv_async_event::default();
            // SAFETY: the context is open.
            if unsafe { self.verbs.ibv_get_async_event(self.context.as_ptr(), &mut event) } != 0 {
                let error = Errno::from_io_error(&io::Error::last_os_error());
                let is_dead = !matches!(error, Some(Errno::AGAIN | Errno::INTR));
                return is_dead.then_some(IBV_EVENT_DEVICE_FATAL);
            }
            // SAFETY: each event is acknowledged once, and any bytes are a number.
            let port = unsafe {
                self.verbs.ibv_ack_async_event(&mut event);
                event.element.port_num
            };
            let names_a_port = matches!(
                event.event_type,
                IBV_EVENT_PORT_ACTIVE
                    ..=IBV_EVENT_SM_CHANGE | IBV_EVENT_CLIENT_REREGISTER | IBV_EVENT_GID_CHANGE
            );
            if !names_a_port || port == self.port.into() {
                return Some(event.event_type);
            }
        }
    }
}

/// Readable when an event waits.
impl AsFd for Adapter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps this descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.context.as_ptr()).async_fd) }
    }
}

fn open_device(verbs: &Verbs, name: &str) -> Result<Owned<ibv_context>, OpenError> {
    let mut count = 0;
    let mut names = Vec::new();
    let mut opened = None;
    // SAFETY: the list holds `count` devices until it is freed, and an open one outlives it.
    unsafe {
        let list = verbs.ibv_get_device_list(&mut count);
        // A kernel without RDMA gives no list at all.
        if !list.is_null() {
            for &device in std::slice::from_raw_parts(list, count as usize) {
                let found = CStr::from_ptr(verbs.ibv_get_device_name(device)).to_string_lossy();
                if found == name {
                    let context = verbs.ibv_open_device(device);
                    opened = Some(Owned::new("ibv_open_device", context, verbs.ibv_close_device));
                }
                names.push(found.into_owned());
            }
            verbs.ibv_free_device_list(list);
        }
    }
    opened.unwrap_or_else(|| {
        let fix = match names.is_empty() {
            true => "none was found: load its driver and ib_uverbs, install ibverbs-providers, or \
                     use shm:NAME, which needs no adapter"
                .into(),
            false => format!("name one of {}", names.join(", ")),
        };
        Err(OpenError::new(format!("there is no RDMA device {name:?}"), fix))
    })
}

/// The way to one port or group.
pub(super) struct AddressHandle {
    pub(super) handle: Owned<ibv_ah>,
    /// Where it leads, on links that have LIDs.
    pub(super) lid: u16,
    _adapter: Arc<Adapter>,
}

impl AddressHandle {
    /// On RoCE this waits for the host to resolve the peer: a second, if it is absent.
    pub(super) fn new(adapter: &Arc<Adapter>, mut route: ibv_ah_attr) -> Result<Self, OpenError> {
        let verbs = adapter.verbs;
        route.port_num = adapter.port;
        // SAFETY: the handle is dropped before the adapter beside it.
        let handle = unsafe {
            let handle = verbs.ibv_create_ah(adapter.domain.as_ptr(), &mut route);
            Owned::new("ibv_create_ah", handle, verbs.ibv_destroy_ah)?
        };
        Ok(Self { handle, lid: route.dlid, _adapter: Arc::clone(adapter) })
    }
}
