//! A UD queue pair with its completion queues and its view of a pool.

use std::ffi::c_int;
use std::net::Ipv6Addr;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use pollwire_rdma_core_sys::load_verbs;
use pollwire_rdma_core_sys::verbs::*;
use rustix::io::ioctl_fionbio;

use super::adapter::{Adapter, Owned, check, failure};
use crate::OpenError;
use crate::ud::Layout;

/// Inline sizes to try, since no call tells the limit. The first fills a 256-byte mlx5 request.
const INLINE_SIZES: [u32; 3] = [188, 60, 0];

/// The depth of each queue, on a device that has room.
pub(super) const RECEIVES: usize = 512;
pub(super) const SENDS: usize = 256;

/// The dimensions of a queue pair.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) receives: usize,
    pub(super) sends: usize,
    pub(super) layout: Layout,
}

impl Shape {
    /// The usual shape, cut down to what `adapter` has.
    pub(super) fn fitting(adapter: &Adapter, layout: Layout) -> Self {
        let most = adapter.limits.max_qp_wr.min(adapter.limits.max_cqe).max(1) as usize;
        let layout = if adapter.limits.max_sge < 3 { Layout::Flat } else { layout };
        Self { receives: most.min(RECEIVES), sends: most.min(SENDS), layout }
    }

    pub(super) fn scatter_entries(&self) -> c_int {
        if self.layout == Layout::Flat { 1 } else { 3 }
    }
}

/// The fields are in the order in which they must be destroyed.
pub(super) struct QueuePair {
    pub(super) pair: Owned<ibv_qp>,
    pub(super) sent: Owned<ibv_cq>,
    pub(super) received: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    pub(super) adapter: Arc<Adapter>,
    pub(super) max_inline: u32,
    /// The key of the pool, once that is registered.
    pub(super) lkey: AtomicU32,
}

/// A registered pool.
pub(super) struct Region {
    _region: Owned<ibv_mr>,
    _adapter: Arc<Adapter>,
}

impl QueuePair {
    pub(super) fn new(adapter: &Arc<Adapter>, shape: Shape) -> Result<Self, OpenError> {
        let (verbs, context) = (adapter.verbs, adapter.context.as_ptr());
        // SAFETY: here and in `Self`, each object is dropped before those it was made from.
        let channel = unsafe {
            let channel = verbs.ibv_create_comp_channel(context);
            Owned::new("ibv_create_comp_channel", channel, destroy_channel)?
        };
        // SAFETY: likewise.
        let completions = |depth: usize, channel| unsafe {
            let queue = verbs.ibv_create_cq(context, depth as c_int, ptr::null_mut(), channel, 0);
            Owned::new("ibv_create_cq", queue, verbs.ibv_destroy_cq)
        };
        let received = completions(shape.receives, channel.as_ptr())?;
        let sent = completions(shape.sends, ptr::null_mut())?;
        let create = |max_inline_data| {
            let cap = ibv_qp_cap {
                max_send_wr: shape.sends as u32,
                max_recv_wr: shape.receives as u32,
                max_send_sge: 1,
                max_recv_sge: shape.scatter_entries() as u32,
                max_inline_data,
            };
            let (send_cq, recv_cq, qp_type) = (sent.as_ptr(), received.as_ptr(), IBV_QPT_UD);
            let mut wish =
                ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type, ..Default::default() };
            // SAFETY: likewise.
            let pair = unsafe {
                let pair = verbs.ibv_create_qp(adapter.domain.as_ptr(), &mut wish);
                Owned::new("ibv_create_qp", pair, verbs.ibv_destroy_qp)
            };
            pair.map(|pair| (pair, max_inline_data))
        };
        let [most, fewer @ ..] = INLINE_SIZES;
        let (pair, max_inline) =
            fewer.into_iter().fold(create(most), |made, size| made.or_else(|_| create(size)))?;
        let (adapter, lkey) = (Arc::clone(adapter), AtomicU32::new(0));
        let pair = Self { pair, sent, received, channel, adapter, max_inline, lkey };
        ioctl_fionbio(&pair, true).map_err(|error| failure("ioctl", error.into()))?;
        Ok(pair)
    }

    pub(super) fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive, and its number never changes.
        unsafe { (*self.pair.as_ptr()).qp_num }
    }

    /// Lets the adapter reach the pool at `span`, for as long as the region is kept.
    pub(super) fn register(&self, span: &Range<usize>) -> Result<Region, OpenError> {
        let Adapter { verbs, domain, .. } = &*self.adapter;
        let call = format!("locking {} KiB of packet memory with ibv_reg_mr", span.len() >> 10);
        let start = ptr::with_exposed_provenance_mut(span.start);
        // SAFETY: this only pins pages. The adapter touches those that a request names.
        let region = unsafe {
            let access = IBV_ACCESS_LOCAL_WRITE as c_int;
            let region = verbs.ibv_reg_mr(domain.as_ptr(), start, span.len(), access);
            let region = Owned::new(&call, region, verbs.ibv_dereg_mr)?;
            self.lkey.store((*region.as_ptr()).lkey, Ordering::Relaxed);
            region
        };
        Ok(Region { _region: region, _adapter: Arc::clone(&self.adapter) })
    }

    fn modify(&self, mut to: ibv_qp_attr, fields: ibv_qp_attr_mask) -> Result<(), OpenError> {
        let fields = (IBV_QP_STATE | fields) as c_int;
        // SAFETY: the queue pair is alive.
        check("ibv_modify_qp", unsafe {
            self.adapter.verbs.ibv_modify_qp(self.pair.as_ptr(), &mut to, fields)
        })
    }

    /// Takes a queue pair that is reset to ready-to-send.
    pub(super) fn start(&self, pkey_index: u16, qkey: u32) -> Result<(), OpenError> {
        let port_num = self.adapter.port;
        let to =
            |qp_state| ibv_qp_attr { qp_state, pkey_index, port_num, qkey, ..Default::default() };
        self.modify(to(IBV_QPS_INIT), IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)?;
        self.modify(to(IBV_QPS_RTR), 0)?;
        self.modify(to(IBV_QPS_RTS), IBV_QP_SQ_PSN)
    }

    /// Discards every request and completion. The number and the groups stay.
    pub(super) fn reset(&self) -> Result<(), OpenError> {
        self.modify(ibv_qp_attr { qp_state: IBV_QPS_RESET, ..Default::default() }, 0)?;
        for queue in [&self.sent, &self.received] {
            let mut stale = [ibv_wc::default(); 16];
            while poll(queue, &mut stale).is_some_and(|count| count > 0) {}
        }
        Ok(())
    }

    pub(super) fn attach(&self, group: Ipv6Addr, lid: u16) -> Result<(), OpenError> {
        let group = ibv_gid { raw: group.octets() };
        // SAFETY: the queue pair is alive.
        check("ibv_attach_mcast", unsafe {
            self.adapter.verbs.ibv_attach_mcast(self.pair.as_ptr(), &group, lid)
        })
    }

    pub(super) fn detach(&self, group: Ipv6Addr, lid: u16) {
        let group = ibv_gid { raw: group.octets() };
        // SAFETY: the queue pair is alive. A failure leaves us hearing more than we need.
        unsafe { self.adapter.verbs.ibv_detach_mcast(self.pair.as_ptr(), &group, lid) };
    }

    /// Asks for the descriptor to become readable at the next receive.
    pub(super) fn request_wake_up(&self) -> bool {
        // mlx4 and mlx5 ignore a request until the last event has been read. One that comes after
        // this makes the descriptor readable itself.
        self.clear_wake_ups();
        // SAFETY: the context and the completion queue are alive.
        unsafe {
            let request = (*self.adapter.context.as_ptr()).ops.req_notify_cq;
            request.is_some_and(|request| request(self.received.as_ptr(), 0) == 0)
        }
    }

    fn clear_wake_ups(&self) {
        let (verbs, mut queue, mut unused) = (self.adapter.verbs, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and each event that it gives is acknowledged once.
        unsafe {
            while verbs.ibv_get_cq_event(self.channel.as_ptr(), &mut queue, &mut unused) == 0 {
                verbs.ibv_ack_cq_events(queue, 1);
            }
        }
    }
}

impl AsFd for QueuePair {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps this descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }
}

/// The completion queues of a removed device cannot be destroyed, and libibverbs then keeps their
/// channel open.
///
/// # Safety
///
/// `channel` is alive, and is not used again.
unsafe extern "C" fn destroy_channel(channel: *mut ibv_comp_channel) -> c_int {
    // SAFETY: a channel that the library refuses to destroy still holds its descriptor.
    unsafe {
        match load_verbs().map(|verbs| verbs.ibv_destroy_comp_channel(channel)) {
            Ok(0) => 0,
            _ => libc::close((*channel).fd),
        }
    }
}

/// `ibv_poll_cq`, which is an inline function in C. Gives `None` if the queue is broken.
#[inline]
pub(super) fn poll(queue: &Owned<ibv_cq>, into: &mut [ibv_wc]) -> Option<usize> {
    // SAFETY: the queue and its context are alive, and `into` has room for that many.
    let count = unsafe {
        let poll = (*(*queue.as_ptr()).context).ops.poll_cq?;
        poll(queue.as_ptr(), into.len() as c_int, into.as_mut_ptr())
    };
    count.try_into().ok()
}
