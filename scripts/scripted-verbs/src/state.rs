//! What each adapter holds.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CString, c_int};
use std::net::Ipv6Addr;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::{Mutex, MutexGuard};

use pollwire_rdma_core_sys::verbs::*;

use crate::events::Events;

/// Every adapter of the process. A context's `cmd_fd` is an index into this.
pub(crate) fn world() -> MutexGuard<'static, Vec<State>> {
    static WORLD: Mutex<Vec<State>> = Mutex::new(Vec::new());
    WORLD.lock().unwrap()
}

/// How an adapter behaves.
#[derive(Debug)]
pub struct Script {
    /// What `ibv_query_port` gives. Only an active port passes frames.
    pub port: ibv_port_attr,
    /// The GID table. An unspecified address is an empty place.
    pub gids: Vec<Ipv6Addr>,
    /// How many GIDs the device's other ports have.
    pub other_gids: usize,
    /// The type of every GID.
    pub gid_type: ibv_gid_type,
    /// The P_Key table.
    pub pkeys: Vec<u16>,
    /// The most scatter entries in a request.
    pub max_sge: c_int,
    /// The most bytes in an inline send.
    pub max_inline: u32,
    /// The most objects that can be alive at once.
    pub max_objects: usize,
    /// A call that fails, and its error number.
    pub failing: Option<(&'static str, c_int)>,
    /// While set, it has been removed, and its completion queues cannot be destroyed.
    pub is_removed: bool,
    /// While set, sends stay in their queue, unread.
    pub holds_sends: bool,
    /// While set, a completion's event comes only just after the driver has next looked for one.
    pub delays_events: bool,
    /// Added to the flags of every receive completion.
    pub completion_flags: u32,
}

/// A datagram as it reaches an adapter.
#[derive(Clone, Copy, Debug, Default)]
pub struct Datagram<'a> {
    /// Its payload.
    pub frame: &'a [u8],
    /// The 40 bytes for the front of the receive, if they are to mean anything.
    pub grh: Option<[u8; 40]>,
    /// Added to its completion's flags.
    pub flags: u32,
    /// Its sender's queue pair.
    pub source_qpn: u32,
    /// Its sender's LID.
    pub source_lid: u16,
}

/// What has been asked of an adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Objects of every kind that have yet to be destroyed.
    pub objects: usize,
    /// Address handles among them.
    pub handles: usize,
    /// Groups that queue pairs are attached to.
    pub groups: usize,
    /// Calls to `ibv_post_send`.
    pub send_calls: usize,
    /// Calls to `ibv_post_recv`.
    pub receive_calls: usize,
    /// Calls to `ibv_poll_cq`.
    pub poll_calls: usize,
    /// Sends posted.
    pub sends: usize,
    /// Those that were inline.
    pub inline_sends: usize,
    /// Those that were signalled.
    pub signalled_sends: usize,
    /// Those that went to one queue pair, and had a GRH.
    pub global_unicasts: usize,
    /// Management datagrams sent.
    pub mads: usize,
    /// Those that asked for a path.
    pub path_queries: usize,
}

pub(crate) struct Send {
    pub(crate) id: u64,
    pub(crate) entry: ibv_sge,
    pub(crate) handle: u32,
    pub(crate) qpn: u32,
    pub(crate) qkey: u32,
    pub(crate) signalled: bool,
}

#[derive(Default)]
pub(crate) struct Pair {
    pub(crate) state: ibv_qp_state,
    pub(crate) capacity: ibv_qp_cap,
    pub(crate) has_port: bool,
    pub(crate) qkey: u32,
    pub(crate) pkey_index: u16,
    pub(crate) sent: u32,
    pub(crate) received: u32,
    pub(crate) groups: Vec<(Ipv6Addr, u16)>,
    pub(crate) receives: VecDeque<(u64, [ibv_sge; 3], usize)>,
    /// Sends that have not gone yet.
    pub(crate) sends: VecDeque<Send>,
    /// The id and handle of each send that holds a place: all, until a completion is polled.
    pub(crate) places: VecDeque<(Option<u64>, u32)>,
}

#[derive(Default)]
pub(crate) struct Completions {
    pub(crate) entries: VecDeque<ibv_wc>,
    pub(crate) channel: Option<c_int>,
    pub(crate) armed: bool,
    /// The address of the `ibv_cq`.
    pub(crate) object: usize,
}

pub(crate) struct State {
    pub(crate) name: CString,
    pub(crate) wire: u32,
    pub(crate) script: Script,
    pub(crate) counts: Counts,
    pub(crate) violations: Vec<&'static str>,
    /// By descriptor.
    pub(crate) contexts: BTreeMap<c_int, Events<ibv_event_type>>,
    pub(crate) channels: BTreeMap<c_int, Events<usize>>,
    /// The channel and the completion queue of an event that is on its way.
    pub(crate) late_event: Option<(c_int, usize)>,
    /// By the number that each object is given.
    pub(crate) pairs: BTreeMap<u32, Pair>,
    pub(crate) completions: BTreeMap<u32, Completions>,
    pub(crate) regions: BTreeMap<u32, Range<u64>>,
    pub(crate) handles: BTreeMap<u32, ibv_ah_attr>,
    /// The address of each live object, and of one that it was made from.
    pub(crate) parents: Vec<(usize, usize)>,
    pub(crate) last_number: u32,
    pub(crate) management: Option<OwnedFd>,
}

impl State {
    pub(crate) fn new(index: usize, wire: u32, script: Script) -> Self {
        Self {
            name: CString::new(format!("scripted{index}")).unwrap(),
            wire,
            script,
            counts: Counts::default(),
            violations: Vec::new(),
            contexts: BTreeMap::new(),
            channels: BTreeMap::new(),
            late_event: None,
            pairs: BTreeMap::new(),
            completions: BTreeMap::new(),
            regions: BTreeMap::new(),
            handles: BTreeMap::new(),
            parents: Vec::new(),
            last_number: 1,
            management: None,
        }
    }

    pub(crate) fn counts(&self) -> Counts {
        let groups = self.pairs.values().map(|pair| pair.groups.len()).sum();
        Counts { handles: self.handles.len(), groups, ..self.counts }
    }

    /// The error number that `call` is to fail with, which is also put in `errno`.
    pub(crate) fn refusal(&self, call: &str) -> Option<c_int> {
        self.script.failing.filter(|(failing, _)| *failing == call).map(|(_, error)| fail(error))
    }

    pub(crate) fn require(&mut self, holds: bool, violation: &'static str) {
        if !holds {
            self.violations.push(violation);
        }
    }

    pub(crate) fn is_registered(&self, entry: &ibv_sge) -> bool {
        let end = entry.addr + u64::from(entry.length);
        self.regions
            .get(&entry.lkey)
            .is_some_and(|span| span.start <= entry.addr && end <= span.end)
    }

    pub(crate) fn raise(&mut self, event: ibv_event_type) {
        self.contexts.values_mut().for_each(|events| events.push(event));
    }

    pub(crate) fn complete(&mut self, queue: u32, completion: ibv_wc) {
        let queue = self.completions.get_mut(&queue).unwrap();
        queue.entries.push_back(completion);
        if let Some(channel) = queue.channel.filter(|_| std::mem::take(&mut queue.armed)) {
            self.late_event = Some((channel, queue.object));
            if !self.script.delays_events {
                self.deliver_event();
            }
        }
    }

    pub(crate) fn deliver_event(&mut self) {
        if let Some((channel, queue)) = self.late_event.take() {
            self.channels.get_mut(&channel).unwrap().push(queue);
        }
    }

    pub(crate) fn break_queue_pairs(&mut self) {
        let mut flushed = Vec::new();
        for pair in self.pairs.values_mut() {
            pair.state = IBV_QPS_ERR;
            flushed.extend(pair.receives.drain(..).map(|(id, ..)| (pair.received, id)));
            flushed.extend(pair.sends.drain(..).map(|send| (pair.sent, send.id)));
        }
        for (queue, wr_id) in flushed {
            self.complete(
                queue,
                ibv_wc { wr_id, status: IBV_WC_WR_FLUSH_ERR, ..Default::default() },
            );
        }
    }

    pub(crate) fn deliver(&mut self, qpn: u32, datagram: &Datagram<'_>) -> bool {
        let Some(pair) = self.pairs.get_mut(&qpn) else { return false };
        let Some((wr_id, entries, count)) = pair.receives.pop_front() else { return false };
        let (queue, entries) = (pair.received, &entries[..count]);
        // Without a GRH the bytes are undefined, so they are made to look like a multicast's.
        let mut junk = [0xff; 40];
        junk[0] = 0x60;
        let mut pieces = [&datagram.grh.unwrap_or(junk)[..], datagram.frame];
        let byte_len = (40 + datagram.frame.len()) as u32;
        if !entries.iter().all(|entry| self.is_registered(entry)) {
            self.violations.push("a receive lies outside its region");
            return false;
        }
        for entry in entries {
            let (mut at, mut room) = (entry.addr as usize, entry.length as usize);
            for piece in &mut pieces {
                let part = piece.split_off(..room.min(piece.len())).unwrap();
                // SAFETY: the driver has posted these bytes, and they lie in a registered region.
                unsafe {
                    ptr::copy(part.as_ptr(), ptr::with_exposed_provenance_mut(at), part.len())
                };
                (at, room) = (at + part.len(), room - part.len());
            }
        }
        self.require(pieces[1].is_empty(), "a receive is too short for its datagram");
        let grh = if datagram.grh.is_some() { IBV_WC_GRH } else { 0 };
        let completion = ibv_wc {
            wr_id,
            opcode: IBV_WC_RECV,
            byte_len,
            qp_num: qpn,
            src_qp: datagram.source_qpn,
            slid: datagram.source_lid,
            wc_flags: grh | datagram.flags | self.script.completion_flags,
            ..Default::default()
        };
        self.complete(queue, completion);
        true
    }
}

/// Sets `errno`.
pub(crate) fn fail(error: c_int) -> c_int {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = error };
    error
}
