//! The calls that libibverbs exports. Each trusts its pointers as far as the real one does.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::net::Ipv6Addr;
use std::ptr;

use pollwire_rdma_core_sys::verbs::*;

use crate::events::Events;
use crate::ops;
use crate::state::{Completions, Pair, State, fail, world};

pub(crate) fn table() -> Verbs {
    Verbs {
        __library: libloading::os::unix::Library::this().into(),
        ibv_get_device_list: get_device_list,
        ibv_free_device_list: free_device_list,
        ibv_get_device_name: get_device_name,
        ibv_open_device: open_device,
        ibv_close_device: close_device,
        ibv_get_async_event: get_async_event,
        ibv_ack_async_event: ack_async_event,
        ibv_query_device: query_device,
        ibv_query_port: query_port,
        _ibv_query_gid_table: query_gid_table,
        ibv_query_pkey: query_pkey,
        ibv_alloc_pd: alloc_pd,
        ibv_dealloc_pd: dealloc_pd,
        ibv_reg_mr: reg_mr,
        ibv_dereg_mr: dereg_mr,
        ibv_create_comp_channel: create_comp_channel,
        ibv_destroy_comp_channel: destroy_comp_channel,
        ibv_create_cq: create_cq,
        ibv_destroy_cq: destroy_cq,
        ibv_get_cq_event: get_cq_event,
        ibv_ack_cq_events: ack_cq_events,
        ibv_create_qp: create_qp,
        ibv_modify_qp: modify_qp,
        ibv_destroy_qp: destroy_qp,
        ibv_create_ah: create_ah,
        ibv_destroy_ah: destroy_ah,
        ibv_attach_mcast: attach_mcast,
        ibv_detach_mcast: detach_mcast,
    }
}

/// Borrows an object that the caller of a verb has passed.
fn at<'a, T>(object: *mut T) -> &'a mut T {
    // SAFETY: only verbs call this, with pointers that their own callers vouch for.
    unsafe { &mut *object }
}

/// Runs the body of `call` on a context's adapter, unless the script says that it fails.
fn attempt(context: *mut ibv_context, call: &str, body: impl FnOnce(&mut State) -> c_int) -> c_int {
    let state = &mut world()[at(context).cmd_fd as usize];
    state.refusal(call).unwrap_or_else(|| body(state))
}

/// Makes an object, given its number, that must be destroyed before its `parents`.
fn create<T>(
    adapter: c_int,
    call: &str,
    parents: &[usize],
    make: impl FnOnce(&mut State, u32) -> T,
) -> *mut T {
    let state = &mut world()[adapter as usize];
    if state.refusal(call).is_some() {
        return ptr::null_mut();
    }
    if state.counts.objects >= state.script.max_objects {
        fail(libc::ENOMEM);
        return ptr::null_mut();
    }
    state.last_number += 1;
    state.counts.objects += 1;
    let object = Box::into_raw(Box::new(make(state, state.last_number)));
    state.parents.extend(parents.iter().map(|&parent| (object.addr(), parent)));
    object
}

fn destroy<T>(
    context: *mut ibv_context,
    object: *mut T,
    forget: impl FnOnce(&mut State, &T),
) -> c_int {
    let state = &mut world()[at(context).cmd_fd as usize];
    let is_unused = state.parents.iter().all(|&(_, parent)| parent != object.addr());
    state.require(is_unused, "an object was destroyed before one made from it");
    state.parents.retain(|&(child, _)| child != object.addr());
    state.counts.objects -= 1;
    // SAFETY: `create` made this box, and the caller destroys an object once.
    forget(state, &*unsafe { Box::from_raw(object) });
    0
}

/// Fails to destroy an object, which is then never freed and holds up no other.
fn strand(context: *mut ibv_context, object: usize, error: c_int) -> c_int {
    let state = &mut world()[at(context).cmd_fd as usize];
    state.require(state.script.is_removed, "a channel was destroyed before its completion queue");
    state.parents.retain(|&(child, _)| child != object);
    state.counts.objects -= 1;
    error
}

/// A device is only ever its adapter's index, plus one.
extern "C" fn get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
    let adapters = world().len();
    *at(count) = adapters as c_int;
    // SAFETY: the list has room for a device each and a null.
    unsafe {
        let list = libc::calloc(adapters + 1, size_of::<usize>()).cast::<*mut ibv_device>();
        (0..adapters).for_each(|index| *list.add(index) = ptr::without_provenance_mut(index + 1));
        list
    }
}

extern "C" fn free_device_list(list: *mut *mut ibv_device) {
    // SAFETY: `get_device_list` allocated it.
    unsafe { libc::free(list.cast()) }
}

extern "C" fn get_device_name(device: *mut ibv_device) -> *const c_char {
    world()[device.addr() - 1].name.as_ptr()
}

extern "C" fn open_device(device: *mut ibv_device) -> *mut ibv_context {
    let cmd_fd = device.addr() as c_int - 1;
    create(cmd_fd, "ibv_open_device", &[], |state, _| {
        let events = Events::new();
        let async_fd = events.descriptor;
        state.contexts.insert(async_fd, events);
        ibv_context { device, ops: ops::table(), cmd_fd, async_fd, ..Default::default() }
    })
}

extern "C" fn close_device(context: *mut ibv_context) -> c_int {
    destroy(context, context, |state, context| {
        state.contexts.remove(&context.async_fd).unwrap().close()
    })
}

extern "C" fn get_async_event(context: *mut ibv_context, event: *mut ibv_async_event) -> c_int {
    let state = &mut world()[at(context).cmd_fd as usize];
    let Some(kind) = state.contexts.get_mut(&at(context).async_fd).and_then(Events::pop) else {
        fail(libc::EAGAIN);
        return -1;
    };
    (at(event).event_type, at(event).element.port_num) = (kind, 1);
    0
}

extern "C" fn ack_async_event(_event: *mut ibv_async_event) {}

extern "C" fn query_device(context: *mut ibv_context, limits: *mut ibv_device_attr) -> c_int {
    attempt(context, "ibv_query_device", |state| {
        let (max_sge, max_qp_wr, max_cqe) = (state.script.max_sge, 1 << 14, 1 << 16);
        *at(limits) =
            ibv_device_attr { max_sge, max_qp_wr, max_cqe, phys_port_cnt: 1, ..Default::default() };
        0
    })
}

extern "C" fn query_port(
    context: *mut ibv_context,
    _: u8,
    port: *mut _compat_ibv_port_attr,
) -> c_int {
    attempt(context, "ibv_query_port", |state| {
        *at(port.cast()) = state.script.port;
        0
    })
}

extern "C" fn query_gid_table(
    context: *mut ibv_context,
    table: *mut ibv_gid_entry,
    room: usize,
    _flags: u32,
    size: usize,
) -> isize {
    let mut count = 0;
    let error = attempt(context, "ibv_query_gid_table", |state| {
        // The kernel is told the table's size in 16 bits, and lists every port's GIDs in it.
        let needed = state.script.gids.len() + state.script.other_gids;
        if room * size > u16::MAX.into() || room < needed {
            return libc::EINVAL;
        }
        let gid_type = state.script.gid_type;
        for (gid, gid_index) in
            state.script.gids.iter().zip(0..).filter(|(gid, _)| !gid.is_unspecified())
        {
            let gid = ibv_gid { raw: gid.octets() };
            *at(table.wrapping_offset(count)) =
                ibv_gid_entry { gid, gid_index, port_num: 1, gid_type, ndev_ifindex: 0 };
            count += 1;
        }
        0
    });
    count - error as isize
}

extern "C" fn query_pkey(context: *mut ibv_context, _: u8, index: c_int, pkey: *mut u16) -> c_int {
    attempt(context, "ibv_query_pkey", |state| {
        *at(pkey) = state.script.pkeys.get(index as usize).map_or(0, |pkey| pkey.to_be());
        0
    })
}

extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    create(at(context).cmd_fd, "ibv_alloc_pd", &[context.addr()], |_, handle| ibv_pd {
        context,
        handle,
    })
}

extern "C" fn dealloc_pd(domain: *mut ibv_pd) -> c_int {
    destroy(at(domain).context, domain, |_, _| ())
}

extern "C" fn reg_mr(pd: *mut ibv_pd, addr: *mut c_void, length: usize, _: c_int) -> *mut ibv_mr {
    let context = at(pd).context;
    create(at(context).cmd_fd, "ibv_reg_mr", &[pd.addr()], |state, lkey| {
        state.regions.insert(lkey, addr.addr() as u64..(addr.addr() + length) as u64);
        ibv_mr { context, pd, addr, length, lkey, ..Default::default() }
    })
}

extern "C" fn dereg_mr(region: *mut ibv_mr) -> c_int {
    destroy(at(region).context, region, |state, region| _ = state.regions.remove(&region.lkey))
}

extern "C" fn create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    create(at(context).cmd_fd, "ibv_create_comp_channel", &[context.addr()], |state, _| {
        let events = Events::new();
        let fd = events.descriptor;
        state.channels.insert(fd, events);
        ibv_comp_channel { context, fd, refcnt: 0 }
    })
}

extern "C" fn destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    if at(channel).refcnt > 0 {
        return strand(at(channel).context, channel.addr(), libc::EBUSY);
    }
    destroy(at(channel).context, channel, |state, channel| {
        state.channels.remove(&channel.fd).unwrap().close()
    })
}

extern "C" fn create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    _: *mut c_void,
    channel: *mut ibv_comp_channel,
    _: c_int,
) -> *mut ibv_cq {
    let (adapter, parents) = (at(context).cmd_fd, [context.addr(), channel.addr()]);
    let queue = create(adapter, "ibv_create_cq", &parents, |_, handle| ibv_cq {
        context,
        channel,
        handle,
        cqe,
        ..Default::default()
    });
    if !queue.is_null() {
        if !channel.is_null() {
            at(channel).refcnt += 1;
        }
        let completions = Completions {
            entries: VecDeque::with_capacity(cqe as usize),
            channel: (!channel.is_null()).then(|| at(channel).fd),
            armed: false,
            object: queue.expose_provenance(),
        };
        world()[adapter as usize].completions.insert(at(queue).handle, completions);
    }
    queue
}

extern "C" fn destroy_cq(queue: *mut ibv_cq) -> c_int {
    let &mut ibv_cq { context, channel, .. } = at(queue);
    if world()[at(context).cmd_fd as usize].script.is_removed {
        return strand(context, queue.addr(), libc::EIO);
    }
    if !channel.is_null() {
        at(channel).refcnt -= 1;
    }
    destroy(context, queue, |state, queue| drop(state.completions.remove(&queue.handle)))
}

extern "C" fn get_cq_event(
    channel: *mut ibv_comp_channel,
    queue: *mut *mut ibv_cq,
    _: *mut *mut c_void,
) -> c_int {
    attempt(at(channel).context, "ibv_get_cq_event", |state| {
        let event = state.channels.get_mut(&at(channel).fd).and_then(Events::pop);
        state.deliver_event();
        event.map_or(-1, |object| {
            *at(queue) = ptr::with_exposed_provenance_mut(object);
            0
        })
    })
}

extern "C" fn ack_cq_events(_queue: *mut ibv_cq, _count: c_uint) {}

extern "C" fn create_qp(pd: *mut ibv_pd, wish: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    let (context, ibv_qp_init_attr { send_cq, recv_cq, cap, .. }) = (at(pd).context, *at(wish));
    let fits = |state: &State| {
        cap.max_inline_data <= state.script.max_inline
            && cap.max_recv_sge as c_int <= state.script.max_sge
    };
    if !fits(&world()[at(context).cmd_fd as usize]) {
        fail(libc::EINVAL);
        return ptr::null_mut();
    }
    let parents = [pd.addr(), send_cq.addr(), recv_cq.addr()];
    create(at(context).cmd_fd, "ibv_create_qp", &parents, |state, qp_num| {
        let (sent, received) = (at(send_cq).handle, at(recv_cq).handle);
        state.pairs.insert(qp_num, Pair { capacity: cap, sent, received, ..Pair::default() });
        ibv_qp { context, pd, send_cq, recv_cq, qp_num, ..Default::default() }
    })
}

/// Runs the body of `call` on a queue pair, and refuses it if that gives `false`.
fn on_pair(pair: *mut ibv_qp, call: &str, body: impl FnOnce(&mut Pair) -> bool) -> c_int {
    attempt(at(pair).context, call, |state| {
        let is_valid = body(state.pairs.get_mut(&at(pair).qp_num).unwrap());
        state.require(is_valid, "a queue pair was in no state for a call");
        if is_valid { 0 } else { libc::EINVAL }
    })
}

extern "C" fn modify_qp(pair: *mut ibv_qp, to: *mut ibv_qp_attr, fields: c_int) -> c_int {
    let to = at(to);
    on_pair(pair, "ibv_modify_qp", |pair| {
        let needed = match (std::mem::replace(&mut pair.state, to.qp_state), to.qp_state) {
            (_, IBV_QPS_RESET) => {
                pair.receives.clear();
                pair.sends.clear();
                pair.places.clear();
                0
            }
            (IBV_QPS_RESET, IBV_QPS_INIT) => {
                (pair.has_port, pair.pkey_index, pair.qkey) = (true, to.pkey_index, to.qkey);
                IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY
            }
            (IBV_QPS_INIT, IBV_QPS_RTR) => 0,
            (IBV_QPS_RTR, IBV_QPS_RTS) => IBV_QP_SQ_PSN,
            _ => return false,
        };
        fields as u32 == IBV_QP_STATE | needed
    })
}

extern "C" fn destroy_qp(pair: *mut ibv_qp) -> c_int {
    destroy(at(pair).context, pair, |state, pair| {
        let is_detached = state.pairs.remove(&pair.qp_num).unwrap().groups.is_empty();
        state.require(is_detached, "a queue pair was destroyed while attached to a group");
    })
}

extern "C" fn create_ah(pd: *mut ibv_pd, route: *mut ibv_ah_attr) -> *mut ibv_ah {
    let context = at(pd).context;
    create(at(context).cmd_fd, "ibv_create_ah", &[pd.addr()], |state, handle| {
        let is_roce = u32::from(state.script.port.link_layer) == IBV_LINK_LAYER_ETHERNET;
        state.require(at(route).port_num == 1, "an address handle names no port");
        state.require(!is_roce || at(route).is_global != 0, "RoCE needs a GRH");
        let needs_grh = u32::from(state.script.port.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0;
        state.require(!needs_grh || at(route).is_global != 0, "the port needs a GRH");
        state.handles.insert(handle, *at(route));
        ibv_ah { context, pd, handle }
    })
}

extern "C" fn destroy_ah(handle: *mut ibv_ah) -> c_int {
    destroy(at(handle).context, handle, |state, &ibv_ah { handle, .. }| {
        let mut places = state.pairs.values().flat_map(|pair| &pair.places);
        let is_unused = places.all(|&(_, used)| used != handle);
        state.require(is_unused, "an address handle was destroyed before its sends completed");
        state.handles.remove(&handle);
    })
}

fn group(gid: *const ibv_gid, lid: u16) -> (Ipv6Addr, u16) {
    // SAFETY: the caller of a verb passes a GID, and any 16 bytes are one.
    (unsafe { (*gid).raw }.into(), lid)
}

extern "C" fn attach_mcast(pair: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int {
    on_pair(pair, "ibv_attach_mcast", |pair| {
        // mlx4 and mlx5 know a group by its GID alone, and mlx4 attaches it on the pair's port.
        let is_new = pair.groups.iter().all(|(attached, _)| *attached != group(gid, lid).0);
        pair.groups.push(group(gid, lid));
        is_new && pair.has_port
    })
}

extern "C" fn detach_mcast(pair: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int {
    on_pair(pair, "ibv_detach_mcast", |pair| {
        pair.groups.extract_if(.., |attached| *attached == group(gid, lid)).count() == 1
    })
}
