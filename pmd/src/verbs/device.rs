//! The data path of a `verbs` port: one call into the provider for each burst, in each direction.

use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crossbeam_channel::Receiver;
use pollwire_hugepages::Pool;
use pollwire_rdma_core_sys::verbs::*;

use super::lane::Berth;
use super::mail::{Notice, Outbox, QueueMail, Request};
use super::pair::{QueuePair, Shape, poll};
use super::path::Path;
use crate::ud::{Completion, Device, GRH_LEN, HEADER_SLOT, Layout, News, Receive};
use crate::{Checksum, Flags, IpoibAddress, Loss, Losses, MAX_BURST, OpenError, Packet, Status};

/// InfiniBand's largest MTU. A shorter receive could put the queue pair in error.
const LONGEST_FRAME: usize = 4096;
/// Questions for a port that is this far behind are dropped, and asked again later.
const MOST_UNSENT: usize = 4096;

/// A work request and the memory that it names.
#[derive(Default)]
#[repr(C)]
struct Link<Request, Entries>(Request, Entries);

/// Work requests, linked once and reused. They lie behind a raw pointer because they point at
/// each other.
struct Chains {
    sends: [Link<ibv_send_wr, ibv_sge>; MAX_BURST],
    receives: [Link<ibv_recv_wr, [ibv_sge; 3]>; MAX_BURST],
}

pub(super) struct VerbsDevice {
    /// Present between a start and a stop.
    pair: Option<Arc<QueuePair>>,
    chains: NonNull<Chains>,
    chained_sends: usize,
    shape: Shape,
    completions: [ibv_wc; MAX_BURST],
    /// Whether `arm` has left a completion in the first place of `completions`.
    has_early: bool,
    /// Sends since the start. A completion carries the count up to its own.
    posted: u64,
    reaped: u64,
    status: Status,
    port_qpns: Arc<[u32]>,
    losses: Losses,
    requests: Outbox<Request>,
    notices: Receiver<Notice>,
    berth: Arc<Berth>,
    _pool: Pool,
}

impl VerbsDevice {
    pub(super) fn new(
        berth: Arc<Berth>,
        (requests, notices): QueueMail,
        shape: Shape,
        status: Status,
        pool: &Pool,
    ) -> Result<Self, OpenError> {
        let start = pool.span().cast::<u8>().as_ptr().expose_provenance();
        berth.set_pool(Some(start..start + pool.span().len()))?;
        let chains = Chains { sends: Default::default(), receives: Default::default() };
        Ok(Self {
            pair: None,
            chains: NonNull::from(Box::leak(Box::new(chains))),
            chained_sends: 0,
            shape,
            completions: Default::default(),
            has_early: false,
            posted: 0,
            reaped: 0,
            status,
            port_qpns: Arc::default(),
            losses: Losses::default(),
            requests,
            notices,
            berth,
            _pool: pool.clone(),
        })
    }

    /// Fills in all that is the same for every request on `pair`.
    fn start(&mut self, pair: Arc<QueuePair>, qkey: u32) {
        let lkey = pair.lkey.load(Ordering::Relaxed);
        let entry = |length: usize| ibv_sge { addr: 0, length: length as u32, lkey };
        let scatter = match self.shape.layout {
            Layout::Scatter => [GRH_LEN, HEADER_SLOT, LONGEST_FRAME - HEADER_SLOT],
            Layout::Flat => [GRH_LEN + LONGEST_FRAME, 0, 0],
        };
        for index in 0..MAX_BURST {
            // SAFETY: the chains are ours alone. A link past the last request is cut before posting.
            unsafe {
                let send = &raw mut (*self.chains.as_ptr()).sends[index];
                (*send).1 = entry(0);
                (*send).0.next = send.wrapping_add(1).cast();
                (*send).0.sg_list = &raw mut (*send).1;
                (*send).0.num_sge = 1;
                (*send).0.opcode = IBV_WR_SEND;
                (*send).0.wr.ud.remote_qkey = qkey;
                let receive = &raw mut (*self.chains.as_ptr()).receives[index];
                (*receive).1 = scatter.map(entry);
                (*receive).0.next = receive.wrapping_add(1).cast();
                (*receive).0.sg_list = (&raw mut (*receive).1).cast();
                (*receive).0.num_sge = self.shape.scatter_entries();
            }
        }
        (self.pair, self.posted, self.reaped) = (Some(pair), 0, 0);
    }

    /// Leaves the queue pair to the port, which resets it and starts it again when it can.
    #[cold]
    fn stop(&mut self) {
        if self.pair.take().is_some() {
            (self.chained_sends, self.has_early) = (0, false);
            self.requests.push(Request::Stopped);
            self.requests.flush();
        }
    }

    #[inline]
    fn chain_receive(&mut self, index: usize, receive: Receive) {
        // SAFETY: the chains are ours alone.
        let Link(request, entries) = unsafe { &mut (*self.chains.as_ptr()).receives[index] };
        request.wr_id = receive.id.into();
        for (entry, part) in entries.iter_mut().zip([receive.grh, receive.head, receive.tail]) {
            entry.addr = part.as_ptr().expose_provenance() as u64;
        }
    }

    /// Posts the first `count` receives of the chain, of which there is at least one.
    #[inline]
    fn post_receives(&mut self, count: usize) {
        let Some(pair) = &self.pair else { return };
        // SAFETY: the chain ends at `last`, and names memory that the driver has left to us.
        let posted = unsafe {
            let chain = &raw mut (*self.chains.as_ptr()).receives;
            let (first, last) = (&raw mut (*chain)[0].0, &raw mut (*chain)[count - 1].0);
            let link = ptr::replace(&raw mut (*last).next, ptr::null_mut());
            let post = (*pair.adapter.context.as_ptr()).ops.post_recv;
            let status = post.map(|post| post(pair.pair.as_ptr(), first, &mut ptr::null_mut()));
            (*last).next = link;
            status == Some(0)
        };
        if !posted {
            self.losses[Loss::RxError] += 1;
            self.stop();
        }
    }
}

#[inline]
fn completion(work: &ibv_wc) -> Completion {
    let status = match work.wc_flags & IBV_WC_IP_CSUM_OK {
        0 => Checksum::Unchecked,
        _ => Checksum::Verified,
    };
    Completion {
        id: work.wr_id as u32,
        len: work.byte_len as usize,
        has_grh: work.wc_flags & IBV_WC_GRH != 0,
        flags: Flags { header: status, transport: status, multicast: false },
        source_qpn: work.src_qp,
        source_lid: work.slid,
    }
}

// SAFETY: the adapter touches only what posted requests name. The port resets or destroys the queue
// pair before it says `Emptied`, and dropping the device resets it and takes the pool away.
unsafe impl Device for VerbsDevice {
    type Path = Path;

    const COPIES_SENDS: bool = false;

    fn port_qpns(&self) -> &[u32] {
        &self.port_qpns
    }

    unsafe fn post(&mut self, receives: impl Iterator<Item = Receive>) {
        for receive in receives {
            self.chain_receive(0, receive);
            self.post_receives(1);
        }
    }

    #[inline]
    unsafe fn poll(&mut self, limit: usize, mut complete: impl FnMut(Completion) -> Receive) {
        let Some(pair) = self.pair.as_ref().filter(|_| limit > 0) else { return };
        let polled = match std::mem::take(&mut self.has_early) {
            true => Some(1),
            false => poll(&pair.received, &mut self.completions[..limit]),
        };
        let Some(count) = polled else { return self.stop() };
        for index in 0..count {
            let work = &self.completions[index];
            if work.status != IBV_WC_SUCCESS {
                self.losses[Loss::RxError] += u64::from(work.status != IBV_WC_WR_FLUSH_ERR);
                return self.stop();
            }
            let receive = complete(completion(work));
            self.chain_receive(index, receive);
        }
        if count > 0 {
            self.post_receives(count);
        }
    }

    #[inline]
    unsafe fn send(&mut self, path: &Path, frames: &[Packet]) {
        for frame in frames {
            if self.chained_sends == MAX_BURST {
                self.flush();
            }
            let Some(pair) = &self.pair else { return };
            // SAFETY: the chains are ours alone.
            let Link(request, entry) =
                unsafe { &mut (*self.chains.as_ptr()).sends[self.chained_sends] };
            entry.addr = frame.start().as_ptr().expose_provenance() as u64;
            entry.length = frame.len() as u32;
            // An inline frame goes with its request, and saves the adapter a trip to memory.
            request.send_flags = if entry.length <= pair.max_inline { IBV_SEND_INLINE } else { 0 };
            request.wr.ud.ah = ptr::with_exposed_provenance_mut(path.handle);
            request.wr.ud.remote_qpn = path.qpn;
            self.chained_sends += 1;
        }
    }

    /// Only the last send of a chain is signalled. Its completion stands for all before it.
    #[inline]
    fn flush(&mut self) {
        let count = std::mem::take(&mut self.chained_sends);
        let Some(pair) = self.pair.as_ref().filter(|_| count > 0) else { return };
        self.posted += count as u64;
        // SAFETY: the chain ends at `last`, and the driver keeps what it names until it completes.
        let posted = unsafe {
            let chain = &raw mut (*self.chains.as_ptr()).sends;
            let (first, last) = (&raw mut (*chain)[0].0, &raw mut (*chain)[count - 1].0);
            (*last).wr_id = self.posted;
            (*last).send_flags |= IBV_SEND_SIGNALED;
            let link = ptr::replace(&raw mut (*last).next, ptr::null_mut());
            let post = (*pair.adapter.context.as_ptr()).ops.post_send;
            let status = post.map(|post| post(pair.pair.as_ptr(), first, &mut ptr::null_mut()));
            (*last).next = link;
            status == Some(0)
        };
        // A chain that was cut short has no signalled send, so only a reset gets its places back.
        if !posted {
            self.stop();
        }
    }

    #[inline]
    fn reap(&mut self) -> usize {
        let Some(pair) = &self.pair else { return 0 };
        let before = self.reaped;
        // The first place may hold an early receive.
        let room = &mut self.completions[1..];
        let Some(count) = poll(&pair.sent, room) else {
            self.stop();
            return 0;
        };
        let good = room[..count].iter().take_while(|work| work.status == IBV_WC_SUCCESS);
        let (good, reaped) = good.fold((0, before), |(count, _), work| (count + 1, work.wr_id));
        self.reaped = reaped;
        if good < count {
            self.stop();
        }
        (reaped - before) as usize
    }

    fn resolve(&mut self, address: &IpoibAddress, heard_at: Option<u16>) -> Option<Path> {
        if self.requests.backlog() < MOST_UNSENT {
            self.requests.push(Request::Resolve(*address, heard_at));
            self.requests.flush();
        }
        None
    }

    fn has_moved(path: &Path, source_lid: u16) -> bool {
        path.lid != 0 && path.lid != source_lid
    }

    fn set_membership(&mut self, group: Ipv6Addr, member: bool) {
        self.requests.push(Request::Membership(group, member));
        self.requests.flush();
    }

    fn maintain(&mut self) {
        self.requests.flush();
    }

    fn news(&mut self) -> Option<News<Path>> {
        loop {
            if self.status.up && self.pair.is_none() {
                self.status.up = false;
                return Some(News::Link(self.status));
            }
            match self.notices.try_recv().ok()? {
                Notice::Start { pair, qkey, status, port_qpns } => {
                    self.start(pair, qkey);
                    (self.status, self.port_qpns) = (status, port_qpns);
                    return Some(News::Link(status));
                }
                Notice::Stop => self.stop(),
                Notice::Emptied => return Some(News::Emptied),
                Notice::Path(address, path) => return Some(News::Path(address, path)),
            }
        }
    }

    fn losses(&self) -> Losses {
        self.losses
    }

    fn arm(&mut self) -> bool {
        if let Some(pair) = self.pair.as_ref().filter(|_| !self.has_early) {
            // A completion from before the request raises no event, so look once more.
            let requested = pair.request_wake_up();
            match poll(&pair.received, &mut self.completions[..1]).filter(|_| requested) {
                Some(count) => self.has_early = count > 0,
                None => self.stop(),
            }
        }
        !self.has_early
            && self.status.up == self.pair.is_some()
            && self.notices.is_empty()
            && self.requests.flush()
    }

    fn disarm(&mut self) {
        self.berth.poller.clear();
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.berth.poller.as_fd())
    }
}

impl Drop for VerbsDevice {
    fn drop(&mut self) {
        // Taking the pool away cannot fail.
        let _ = self.berth.set_pool(None);
        // SAFETY: `new` leaked this box, and the provider keeps no pointer into it.
        drop(unsafe { Box::from_raw(self.chains.as_ptr()) });
    }
}
