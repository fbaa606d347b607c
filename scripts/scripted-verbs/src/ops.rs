//! The calls that go through a context's `ops` table, and the wire between adapters.

use std::ffi::c_int;
use std::net::Ipv6Addr;
use std::{ptr, slice};

use pollwire_rdma_core_sys::verbs::*;

use crate::state::{Datagram, Send, State, world};

const MULTICAST_QPN: u32 = 0xff_ffff;

pub(crate) fn table() -> ibv_context_ops {
    ibv_context_ops {
        poll_cq: Some(poll_cq),
        req_notify_cq: Some(req_notify_cq),
        post_send: Some(post_send),
        post_recv: Some(post_recv),
        ..Default::default()
    }
}

unsafe extern "C" fn poll_cq(queue: *mut ibv_cq, room: c_int, into: *mut ibv_wc) -> c_int {
    // SAFETY: the caller passes a live queue, and room for that many completions.
    let (adapter, number, into) = unsafe {
        let into = slice::from_raw_parts_mut(into, room as usize);
        ((*(*queue).context).cmd_fd, (*queue).handle, into)
    };
    let state = &mut world()[adapter as usize];
    state.counts.poll_calls += 1;
    let entries = &mut state.completions.get_mut(&number).unwrap().entries;
    let count = entries.len().min(into.len());
    for (place, completion) in into.iter_mut().zip(entries.drain(..count)) {
        *place = completion;
        if (completion.status, completion.opcode) == (IBV_WC_SUCCESS, IBV_WC_SEND) {
            let places = &mut state.pairs.get_mut(&completion.qp_num).unwrap().places;
            while places.pop_front().is_some_and(|(id, _)| id != Some(completion.wr_id)) {}
        }
    }
    count as c_int
}

unsafe extern "C" fn req_notify_cq(queue: *mut ibv_cq, _solicited_only: c_int) -> c_int {
    // SAFETY: the caller passes a live queue.
    let (adapter, number) = unsafe { ((*(*queue).context).cmd_fd, (*queue).handle) };
    let state = &mut world()[adapter as usize];
    let queue = state.completions.get_mut(&number).unwrap();
    // Like mlx4 and mlx5, it takes a request for a repeat until the last event has been read.
    let is_read = queue.channel.is_some_and(|channel| state.channels[&channel].is_empty());
    queue.armed |= is_read && state.late_event.is_none();
    0
}

unsafe extern "C" fn post_recv(
    pair: *mut ibv_qp,
    mut next: *mut ibv_recv_wr,
    _rejected: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue pair.
    let (adapter, qpn) = unsafe { ((*(*pair).context).cmd_fd, (*pair).qp_num) };
    let state = &mut world()[adapter as usize];
    state.counts.receive_calls += 1;
    if let Some(error) = state.refusal("ibv_post_recv") {
        return error;
    }
    // SAFETY: and a chain of requests,
    while let Some(request) = unsafe { next.as_ref() } {
        // SAFETY: each with its entries.
        let given = unsafe { slice::from_raw_parts(request.sg_list, request.num_sge as usize) };
        let mut entries = [ibv_sge::default(); 3];
        entries[..given.len()].copy_from_slice(given);
        let pair = state.pairs.get_mut(&qpn).unwrap();
        pair.receives.push_back((request.wr_id, entries, given.len()));
        let fits = pair.receives.len() <= pair.capacity.max_recv_wr as usize
            && given.len() <= pair.capacity.max_recv_sge as usize
            && pair.state != IBV_QPS_RESET;
        state.require(fits, "the queue pair cannot take a receive");
        next = request.next;
    }
    0
}

unsafe extern "C" fn post_send(
    pair: *mut ibv_qp,
    mut next: *mut ibv_send_wr,
    _rejected: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue pair.
    let (adapter, qpn) = unsafe { ((*(*pair).context).cmd_fd as usize, (*pair).qp_num) };
    let mut world = world();
    let state = &mut world[adapter];
    state.counts.send_calls += 1;
    if let Some(error) = state.refusal("ibv_post_send") {
        return error;
    }
    // SAFETY: and a chain of requests,
    while let Some(request) = unsafe { next.as_ref() } {
        // SAFETY: each a UD send of one entry.
        let (entry, to, handle) =
            unsafe { (*request.sg_list, request.wr.ud, (*request.wr.ud.ah).handle) };
        let [inline, signalled] =
            [IBV_SEND_INLINE, IBV_SEND_SIGNALED].map(|flag| request.send_flags & flag != 0);
        state.counts.sends += 1;
        state.counts.inline_sends += usize::from(inline);
        state.counts.signalled_sends += usize::from(signalled);
        let is_global = state.handles.get(&handle).is_some_and(|route| route.is_global != 0);
        state.counts.global_unicasts += usize::from(is_global && to.remote_qpn != MULTICAST_QPN);
        let pair = state.pairs.get_mut(&qpn).unwrap();
        let (id, qpn, qkey) = (request.wr_id, to.remote_qpn, to.remote_qkey);
        pair.sends.push_back(Send { id, entry, handle, qpn, qkey, signalled });
        pair.places.push_back((signalled.then_some(id), handle));
        let fits = pair.places.len() <= pair.capacity.max_send_wr as usize
            && (!inline || entry.length <= pair.capacity.max_inline_data)
            && pair.state >= IBV_QPS_RTS;
        state.require(fits, "the queue pair cannot take a send");
        state.require(state.is_registered(&entry), "a send lies outside its region");
        next = request.next;
    }
    send_all(&mut world, adapter);
    0
}

/// Carries out the sends that wait on adapter `from`.
pub(crate) fn send_all(world: &mut [State], from: usize) {
    while !world[from].script.holds_sends
        && let Some((qpn, queue, pkey_index, send)) =
            world[from].pairs.iter_mut().filter(|(_, pair)| pair.state == IBV_QPS_RTS).find_map(
                |(&qpn, pair)| Some((qpn, pair.sent, pair.pkey_index, pair.sends.pop_front()?)),
            )
    {
        carry(world, from, qpn, pkey_index, &send);
        if send.signalled {
            world[from]
                .complete(queue, ibv_wc { wr_id: send.id, qp_num: qpn, ..Default::default() });
        }
    }
}

fn carry(world: &mut [State], from: usize, source_qpn: u32, pkey_index: u16, send: &Send) {
    let sender = &world[from];
    let Some(&route) = sender.handles.get(&send.handle) else { return };
    let (wire, port) = (sender.wire, sender.script.port);
    if port.state != IBV_PORT_ACTIVE || send.entry.length > 128 << port.active_mtu {
        return;
    }
    let pkey_at = |state: &State, index: u16| state.script.pkeys.get(usize::from(index)).copied();
    let pkey = pkey_at(sender, pkey_index).unwrap_or(0);
    let is_roce = u32::from(port.link_layer) == IBV_LINK_LAYER_ETHERNET;
    // SAFETY: any 16 bytes are a GID.
    let to = Ipv6Addr::from(unsafe { route.grh.dgid.raw });
    // Only version 2 has an IPv4 header. In a GRH, what does not start with 0xff is no group.
    let over_udp = sender.script.gid_type == IBV_GID_TYPE_ROCE_V2;
    if send.qpn == MULTICAST_QPN && !over_udp && !to.is_multicast() {
        return;
    }
    let Some(&source) = sender.script.gids.get(usize::from(route.grh.sgid_index)) else { return };
    let start = ptr::with_exposed_provenance(send.entry.addr as usize);
    let datagram = Datagram {
        // SAFETY: the driver keeps a frame until its send completes.
        frame: unsafe { slice::from_raw_parts(start, send.entry.length as usize) },
        grh: (route.is_global != 0).then(|| grh(source, to, over_udp)),
        flags: 0,
        source_qpn,
        source_lid: port.lid,
    };
    for state in world.iter_mut().filter(|state| state.wire == wire) {
        let own = &state.script;
        let is_here = if is_roce { own.gids.contains(&to) } else { own.port.lid == route.dlid };
        let mut after = 0;
        while state.script.port.state == IBV_PORT_ACTIVE
            && let Some((&qpn, pair)) = state.pairs.range(after..).next()
        {
            after = qpn + 1;
            let own_pkey = pkey_at(state, pair.pkey_index).unwrap_or(0);
            let keys_match = pair.qkey == send.qkey
                && (pkey ^ own_pkey) & 0x7fff == 0
                && (pkey | own_pkey) & 0x8000 != 0;
            let is_addressed = match send.qpn {
                MULTICAST_QPN => pair.groups.contains(&(to, route.dlid)),
                _ => is_here && qpn == send.qpn,
            };
            if keys_match && is_addressed {
                state.deliver(qpn, &datagram);
            }
        }
    }
}

fn grh(source: Ipv6Addr, destination: Ipv6Addr, over_udp: bool) -> [u8; 40] {
    let mut grh = [0; 40];
    let ipv4 = source.to_ipv4_mapped().zip(destination.to_ipv4_mapped());
    if let Some((source, destination)) = ipv4.filter(|_| over_udp) {
        (grh[20], grh[29]) = (0x45, 17);
        grh[32..36].copy_from_slice(&source.octets());
        grh[36..].copy_from_slice(&destination.octets());
    } else {
        (grh[0], grh[6]) = (0x60, if over_udp { 17 } else { 0x1b });
        grh[8..24].copy_from_slice(&source.octets());
        grh[24..].copy_from_slice(&destination.octets());
    }
    grh
}
