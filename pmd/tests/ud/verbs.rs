//! The `verbs` device, against a scripted library.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use pollwire_pmd::ud::HEADER_SLOT;
use pollwire_pmd::{
    Checksum, Destination, Flags, IpoibAddress, LinkAddress, Loss, OpenError, OpenOptions,
    PortSpec, checksum, needs_grh,
};
use pollwire_rig::wait_until;
use pollwire_scripted_verbs::verbs::*;
use pollwire_scripted_verbs::{Adapter, Datagram, Wire};

use crate::common::{End, frame, is_readable};
use crate::host::udp_frames;

fn gid(text: &str) -> Ipv6Addr {
    match text.parse().unwrap() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

/// A host, dropped before the adapter that judges it.
struct Node {
    host: End,
    adapter: Adapter,
}

impl Node {
    fn on(adapter: Adapter, options: &str) -> Self {
        Self { host: End::host(&format!("verbs:{},{options}", adapter.name())), adapter }
    }

    fn qpn(&self) -> u32 {
        let LinkAddress::Ipoib(address) = self.host.address() else { unreachable!() };
        address.qpn()
    }

    fn inject(&self, datagram: Datagram<'_>) {
        assert!(self.adapter.inject(self.qpn(), &datagram));
    }

    /// Sends one frame, and sees it arrive.
    fn reaches(&mut self, other: &mut Self) {
        self.host.send(other.host.address(), &frame(300, 0));
        self.host.frames();
        assert_eq!(other.host.frames(), [frame(300, 0)]);
    }

    fn wait_for_epoch_after(&mut self, epoch: u32) {
        wait_until("the link is back", || {
            self.host.frames();
            let status = self.host.queues[0].status();
            status.up && status.epoch != epoch
        });
    }

    fn epoch(&self) -> u32 {
        self.host.queues[0].status().epoch
    }
}

fn pair(options: &str) -> [Node; 2] {
    let wire = Wire::new();
    ["198.18.0.1", "198.18.0.2"].map(|address| Node::on(wire.roce(gid(address)), options))
}

fn refusal(adapter: &Adapter, options: &str) -> OpenError {
    End::open(&format!("verbs:{}{options}", adapter.name()), &OpenOptions::default()).err().unwrap()
}

#[test]
fn every_length_crosses_in_each_layout() {
    for (options, entries) in [("", 3), ("rx=flat", 1)] {
        let [mut a, mut b] = pair(options);
        assert_eq!(b.adapter.next_receive(b.qpn()).len(), entries);
        a.reaches(&mut b);
        let frames: Vec<_> = (4..=4096).map(|len| frame(len, 0)).collect();
        for frames in frames.chunks(100) {
            frames.iter().for_each(|frame| a.host.send(b.host.address(), frame));
            assert!(b.host.frames() == frames);
        }
    }
}

#[test]
fn an_adapter_with_one_scatter_entry_and_no_inline_sends_works() {
    let wire = Wire::new();
    let [mut a, mut b] = ["fd00::1", "fd00::2"].map(|address| {
        let adapter = wire.roce(gid(address));
        adapter.script(|script| (script.max_sge, script.max_inline) = (1, 0));
        Node::on(adapter, "")
    });
    a.host.send(b.host.address(), &frame(4, 0));
    a.host.step(0);
    assert_eq!(b.host.frames(), [frame(4, 0)]);
}

#[test]
fn a_small_frame_leaves_its_posted_buffer_untouched() {
    let [mut node, _] = pair("");
    let tail = |node: &Node| node.adapter.next_receive(node.qpn())[2].addr;
    #[allow(unsafe_code)]
    // SAFETY: the front of a posted buffer, which nothing writes while this thread reads it.
    let contents = |tail: u64| unsafe { *((tail as usize - HEADER_SLOT) as *const [u8; 512]) };
    for (len, is_small) in [(HEADER_SLOT, true), (HEADER_SLOT + 1, false)] {
        let (posted, before) = (tail(&node), contents(tail(&node)));
        for turn in 0..512 {
            node.inject(Datagram { frame: &frame(len, turn), ..Default::default() });
            assert_eq!(node.host.frames(), [frame(len, turn)]);
        }
        assert_eq!(contents(posted) == before, is_small);
        assert_eq!(tail(&node) == posted, is_small);
    }
}

#[test]
fn only_the_multicast_queue_keeps_a_grh_for_each_receive() {
    let adapter = Wire::new().roce(gid("fd00::1"));
    let options = OpenOptions { queues: 2, ..Default::default() };
    let host = End::open(&format!("verbs:{}", adapter.name()), &options).unwrap();
    for (queue, shares) in host.queues.iter().zip([false, true]) {
        let LinkAddress::Ipoib(address) = queue.status().address else { unreachable!() };
        let first = adapter.next_receive(address.qpn());
        adapter.inject(address.qpn(), &Datagram::default());
        let second = adapter.next_receive(address.qpn());
        assert_eq!(first[0].addr == second[0].addr, shares);
        assert_eq!(second[1].addr - first[1].addr, HEADER_SLOT as u64);
    }
}

#[test]
fn every_form_of_grh_is_read() {
    let six = |next_header, from: Ipv6Addr, to: &str| {
        [&[0x60, 0, 0, 0, 0, 0, next_header, 1][..], &from.octets(), &gid(to).octets()].concat()
    };
    let four = |junk, from: Ipv6Addr, to: &str| {
        let start = [0x45, 0, 0, 0, 0, 0, 0, 0, 1, 17, 0, 0];
        let mut header = [&start, &from.octets()[12..], &gid(to).octets()[12..]].concat();
        checksum::fill_ipv4_header(&mut header);
        [vec![junk; 20], header].concat()
    };
    type Form<'a> = &'a dyn Fn(Ipv6Addr, &str) -> Vec<u8>;
    let forms: [(Form<'_>, _, _, _); 5] = [
        (&|from, to| six(0x1b, from, to), "fe80::1", "fe80::2", "ff12:401b::1"),
        (&|from, to| six(17, from, to), "fd00::1", "fd00::2", "ff12:401b::1"),
        // Byte 20 of this IPv6 header looks like the start of an IPv4 one.
        (&|from, to| six(17, from, to), "fd00::4500:1", "fd00::4500:2", "ff12:401b::1"),
        (&|from, to| four(0, from, to), "198.18.0.1", "198.18.0.2", "239.192.0.1"),
        // What lies before this IPv4 header looks like IPv6.
        (&|from, to| four(0x60, from, to), "198.18.0.1", "198.18.0.2", "239.192.0.1"),
    ];
    for ((form, own, other, group), layout) in
        forms.iter().flat_map(|form| [(form, ""), (form, "rx=flat")])
    {
        let mut node = Node::on(Wire::new().roce(gid(own)), layout);
        let qpn = node.qpn();
        for (from, source_qpn, to, multicast) in [
            (other, qpn, own, Some(false)),
            (other, qpn, group, Some(true)),
            (own, qpn + 1, group, Some(true)),
            (own, qpn, group, None),
        ] {
            let grh = form(gid(from), to).try_into().ok();
            node.inject(Datagram { frame: &frame(60, 0), grh, source_qpn, ..Default::default() });
            let heard = node.host.receive(0).pop().map(|(_, flags)| flags.multicast);
            assert_eq!(heard, multicast, "from {from} to {to}");
        }
        node.inject(Datagram { frame: &frame(60, 0), ..Default::default() });
        assert_eq!(node.host.receive(0), [(frame(60, 0), Flags::default())]);
        node.inject(Datagram { frame: &frame(60, 0), grh: Some([0; 40]), ..Default::default() });
        node.inject(Datagram { frame: &frame(3, 0), ..Default::default() });
        assert!(node.host.frames().is_empty());
        assert_eq!([Loss::RxOwnEcho, Loss::RxMalformed].map(|loss| node.host.lost(loss)), [1, 2]);
    }
}

#[test]
fn sums_are_filled_before_sending_and_verified_only_by_the_flag() {
    let [unfilled, filled] = udp_frames();
    for (options, flag, expected) in [
        ("", 0, Checksum::Unchecked),
        ("", IBV_WC_IP_CSUM_OK, Checksum::Verified),
        ("csum=off", IBV_WC_IP_CSUM_OK, Checksum::Unchecked),
    ] {
        let [mut a, mut b] = pair(options);
        b.adapter.script(|script| script.completion_flags = flag);
        a.host.send_from(0, b.host.address(), &unfilled, Flags::UNFILLED);
        a.host.step(0);
        let flags = Flags { header: expected, transport: expected, multicast: false };
        assert_eq!(b.host.receive(0), [(filled.clone(), flags)]);
    }
}

#[test]
fn a_burst_is_one_call_each_way_with_one_signal() {
    let [mut a, mut b] = pair("");
    a.reaches(&mut b);
    let (small, large) = (frame(100, 0), frame(1000, 0));
    let mut burst =
        a.host.burst(0, b.host.address(), &[&small[..], &large].repeat(16), Flags::default());
    let before = (a.adapter.counts(), b.adapter.counts());
    a.host.queues[0].transmit(&mut burst);
    assert_eq!(b.host.frames().len(), 32);
    let after = a.adapter.counts();
    assert_eq!(after.send_calls - before.0.send_calls, 1);
    assert_eq!(after.signalled_sends - before.0.signalled_sends, 1);
    assert_eq!(after.inline_sends - before.0.inline_sends, 16);
    assert_eq!(b.adapter.counts().receive_calls - before.1.receive_calls, 1);
}

#[test]
fn buffers_and_handles_outlive_their_sends_and_no_longer() {
    let [mut a, mut b] = pair("");
    let idle = a.host.pool.available();
    a.reaches(&mut b);
    a.adapter.script(|script| script.holds_sends = true);
    (0..256).for_each(|mark| a.host.send(b.host.address(), &frame(500, mark)));
    let mut burst = a.host.burst(0, b.host.address(), &[&frame(500, 0)], Flags::default());
    a.host.queues[0].transmit(&mut burst);
    assert_eq!(burst.len(), 1, "a full queue leaves the frame with its caller");
    drop(burst);
    // Long enough for the destination to be freed, and for the port to look for unused handles.
    a.host.step(0);
    a.host.step(5000);
    std::thread::sleep(Duration::from_millis(1100));
    a.host.frames();
    assert_eq!((a.adapter.counts().handles, a.host.pool.available()), (1, idle - 256));

    a.adapter.script(|script| script.holds_sends = false);
    assert!(b.host.frames() == (0..256).map(|mark| frame(500, mark)).collect::<Vec<_>>());
    wait_until("the handle is destroyed", || {
        a.host.frames();
        a.adapter.counts().handles == 0
    });
    assert_eq!(a.host.pool.available(), idle);
}

#[test]
fn frames_wait_in_order_for_a_handle_and_are_dropped_without_one() {
    let [mut a, mut b] = pair("");
    (0..40).for_each(|mark| a.host.send(b.host.address(), &frame(64, mark)));
    assert_eq!(a.adapter.counts().handles, 0, "a queue makes no handle itself");
    a.host.step(0);
    assert!(b.host.frames() == (0..32).map(|mark| frame(64, mark)).collect::<Vec<_>>());
    assert_eq!(a.host.lost(Loss::TxUnreachable), 8);

    let mut c = Node::on(Wire::new().roce(gid("198.18.0.3")), "");
    c.adapter.script(|script| script.failing = Some(("ibv_create_ah", libc::ETIMEDOUT)));
    c.host.send(b.host.address(), &frame(64, 0));
    c.host.step(0);
    assert_eq!(c.host.lost(Loss::TxUnreachable), 1);
    c.adapter.script(|script| script.failing = None);
    c.host.queues[0].open_destination(&b.host.address());
    c.host.step(1000);
    c.host.send(b.host.address(), &frame(64, 0));
    c.host.step(0);
    assert_eq!(c.adapter.counts().sends, 1, "a failure is not final");
}

#[test]
fn a_full_table_refuses_and_frees_what_is_closed() {
    let [mut node, _] = pair("");
    let address = |qpn| LinkAddress::Ipoib(IpoibAddress::new(qpn, gid("198.18.0.9")));
    let open = |node: &mut Node, qpn| node.host.queues[0].open_destination(&address(qpn));
    let names: Vec<_> = (0..256).map(|qpn| open(&mut node, qpn).unwrap()).collect();
    assert_eq!((open(&mut node, 256), open(&mut node, 7)), (None, Some(names[7])));
    for name in [names[7], names[8], Destination(u32::MAX)] {
        node.host.queues[0].close_destination(name);
    }
    node.host.step(0);
    node.host.step(999);
    assert_eq!(open(&mut node, 256), None);
    node.host.step(1);
    assert_eq!((open(&mut node, 256), open(&mut node, 257)), (Some(names[8]), None));
}

#[test]
fn groups_are_heard_from_either_family_and_version_of_gid() {
    let families = [["198.18.0.1", "198.18.0.2"], ["fe80::1", "fe80::2"]];
    let versions = [IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2];
    for (addresses, version) in families.iter().flat_map(|it| versions.map(|version| (it, version)))
    {
        let wire = Wire::new();
        let [mut a, mut b] = addresses.map(|address| {
            let adapter = wire.roce(gid(address));
            adapter.script(|script| script.gid_type = version);
            Node::on(adapter, "")
        });
        let group = a.host.broadcast().for_group("ff02::1:ff00:2".parse().unwrap());
        for joined in [false, true, false] {
            if joined {
                b.host.queues[0].join(&group)
            } else {
                b.host.queues[0].leave(&group)
            }
            b.host.step(0);
            a.host.send(group, &frame(60, 0));
            a.host.send(a.host.broadcast(), &frame(60, 0));
            assert!(a.host.frames().is_empty());
            assert_eq!(b.host.frames().len(), 1 + usize::from(joined));
        }
        assert_eq!(a.host.lost(Loss::RxOwnEcho), 3);
    }
}

#[test]
fn a_hundred_flaps_bring_a_hundred_recoveries() {
    let [mut a, mut b] = pair("");
    let (idle, address) = (a.host.pool.available(), a.host.address());
    for flap in 0..100 {
        let epoch = a.epoch();
        a.adapter.script(|script| script.holds_sends = true);
        a.host.send(b.host.address(), &frame(64, 0));
        a.adapter.break_queue_pairs();
        a.adapter.script(|script| (script.port.state, script.holds_sends) = (IBV_PORT_DOWN, false));
        a.adapter.raise(IBV_EVENT_PORT_ERR);
        // Every other flap is over before the port looks.
        if flap % 2 == 0 {
            a.host.frames();
            assert!(!a.host.queues[0].status().up && a.host.port.describe().contains("no link"));
            assert_eq!(a.host.pool.available(), idle);
        }
        a.adapter.script(|script| script.port.state = IBV_PORT_ACTIVE);
        a.adapter.raise(IBV_EVENT_PORT_ACTIVE);
        a.wait_for_epoch_after(epoch);
        b.host.frames();
        a.reaches(&mut b);
        b.reaches(&mut a);
    }
    assert_eq!((a.host.pool.available(), a.host.address()), (idle, address));
}

#[test]
fn a_queue_pair_that_fails_with_no_event_is_restarted() {
    let [mut a, mut b] = pair("");
    for call in [None, Some("ibv_post_send"), Some("ibv_post_recv")] {
        a.reaches(&mut b);
        let epoch = a.epoch();
        a.adapter.script(|script| script.failing = call.map(|call| (call, libc::ENOMEM)));
        a.inject(Datagram { frame: &frame(64, 0), ..Default::default() });
        if call.is_none() {
            a.adapter.break_queue_pairs();
        }
        a.host.send(b.host.address(), &frame(64, 0));
        a.host.frames();
        a.adapter.script(|script| script.failing = None);
        a.wait_for_epoch_after(epoch);
        b.host.frames();
        b.reaches(&mut a);
    }
}

#[test]
fn a_dead_device_is_reopened_with_its_groups() {
    let [mut a, mut b] = pair("");
    let group = a.host.broadcast().for_group("239.1.2.3".parse().unwrap());
    a.host.queues[0].join(&group);
    a.reaches(&mut b);
    let epoch = a.epoch();
    a.adapter.script(|script| script.failing = Some(("ibv_modify_qp", libc::EIO)));
    a.adapter.raise(IBV_EVENT_DEVICE_FATAL);
    a.host.frames();
    assert!(!a.host.queues[0].status().up);
    a.adapter.script(|script| script.failing = None);
    a.wait_for_epoch_after(epoch);
    a.reaches(&mut b);
    b.reaches(&mut a);
    assert_eq!(a.adapter.counts().groups, 2);
    let Node { host, adapter } = a;
    drop(host);
    assert_eq!(adapter.counts().objects, 0);
}

#[test]
fn a_removed_device_leaves_no_descriptor_open() {
    let [mut node, _] = pair("");
    assert_eq!(node.adapter.open_channels(), 1);
    node.adapter.script(|script| script.is_removed = true);
    node.adapter.script(|script| script.failing = Some(("ibv_modify_qp", libc::EIO)));
    node.adapter.raise(IBV_EVENT_DEVICE_FATAL);
    wait_until("the channel is closed", || {
        node.host.frames();
        node.adapter.open_channels() == 0
    });
}

#[test]
fn a_device_reopened_during_a_pause_attaches_its_groups_only_once_started() {
    let [mut node, _] = pair("");
    let epoch = node.epoch();
    // Long enough for the port to reopen the device as soon as it has given it up.
    std::thread::sleep(Duration::from_secs(1));
    node.adapter.script(|script| script.failing = Some(("ibv_modify_qp", libc::EIO)));
    node.adapter.break_queue_pairs();
    node.host.queues[0].receive(&mut Vec::new(), 1);
    node.host.port.service();
    node.adapter.script(|script| script.failing = None);
    node.wait_for_epoch_after(epoch);
    assert_eq!(node.adapter.counts().groups, 1);
}

#[test]
fn the_link_follows_its_gid_and_mtu() {
    let wire = Wire::new();
    let adapter = wire.roce(gid("fe80::1"));
    adapter.script(|script| script.port.state = IBV_PORT_DOWN);
    let (mut a, mut b) = (Node::on(adapter, "gid=1"), Node::on(wire.roce(gid("fd00::2")), ""));
    assert!(!a.host.queues[0].status().up);
    for gids in [&["fe80::1", "fd00::1"][..], &["::", "198.18.0.1", "fd00::1"]] {
        let epoch = a.epoch();
        a.adapter.script(|script| {
            script.gids = gids.iter().copied().map(gid).collect();
            (script.port.state, script.port.active_mtu) = (IBV_PORT_ACTIVE, IBV_MTU_1024);
        });
        a.adapter.raise(IBV_EVENT_GID_CHANGE);
        a.wait_for_epoch_after(epoch);
        a.reaches(&mut b);
    }
    assert_eq!(a.host.port.describe(), "RoCE v2, GID 2 (fd00::1), MTU 1020");
}

#[test]
fn a_sleeper_is_woken_by_a_frame_and_by_news() {
    let [mut node, _] = pair("");
    let datagram = Datagram { frame: &frame(64, 0), ..Default::default() };
    for _ in 0..3 {
        node.host.queues[0].disarm();
        assert!(
            node.host.queues[0].arm()
                && !is_readable(&[node.host.queues[0].descriptor()], Duration::ZERO)
        );
        node.inject(datagram);
        assert!(is_readable(&[node.host.queues[0].descriptor()], Duration::ZERO));
        node.host.queues[0].disarm();
        assert!(!node.host.queues[0].arm(), "a frame from before arming is noticed");
        assert_eq!(node.host.frames(), [frame(64, 0)]);
    }
    assert!(node.host.queues[0].arm());
    node.adapter.raise(IBV_EVENT_PORT_ERR);
    assert!(is_readable(&[node.host.port.descriptor()], Duration::ZERO));
    node.host.port.service();
    assert!(is_readable(&[node.host.queues[0].descriptor()], Duration::ZERO));
}

#[test]
fn an_event_that_comes_as_a_sleep_ends_does_not_spoil_the_next() {
    let [mut node, _] = pair("");
    let datagram = Datagram { frame: &frame(64, 0), ..Default::default() };
    node.adapter.script(|script| script.delays_events = true);
    assert!(node.host.queues[0].arm());
    node.inject(datagram);
    node.host.queues[0].disarm();
    node.adapter.script(|script| script.delays_events = false);
    assert_eq!(node.host.frames(), [frame(64, 0)]);

    // It may cut one sleep short.
    let sleeper = &mut node.host.queues[0];
    assert!(sleeper.arm());
    if is_readable(&[sleeper.descriptor()], Duration::ZERO) {
        sleeper.disarm();
        assert!(sleeper.arm() && !is_readable(&[sleeper.descriptor()], Duration::ZERO));
    }
    node.inject(datagram);
    assert!(is_readable(&[node.host.queues[0].descriptor()], Duration::ZERO));
}

#[test]
fn gids_are_read_whatever_the_length_of_each_ports_table() {
    for (places, other_gids) in [(255 * 255, 0), (1, 100)] {
        let adapter = Wire::new().roce(gid("fd00::1"));
        adapter
            .script(|script| (script.port.gid_tbl_len, script.other_gids) = (places, other_gids));
        assert!(Node::on(adapter, "").host.queues[0].status().up);
    }
}

#[test]
fn a_renewed_handle_keeps_its_flow_label() {
    let [mut a, mut b] = pair("");
    a.host.queues[0].open_destination(&b.host.address());
    a.reaches(&mut b);
    let labels = |node: &Node| {
        Vec::from_iter(node.adapter.routes().iter().map(|route| route.grh.flow_label))
    };
    let label = labels(&a)[0];
    a.adapter.script(|script| script.holds_sends = true);
    a.host.send(b.host.address(), &frame(64, 0));
    a.host.step(60_000);
    assert!(label != 0 && labels(&a) == [label; 2]);
}

#[test]
fn a_port_says_whether_it_needs_a_grh() {
    let adapter = Wire::new().infiniband(gid("fe80::1"), 1);
    assert!(!needs_grh(&adapter.name(), 1) && !needs_grh("absent", 1));
    adapter.script(|script| script.port.flags = IB_UVERBS_QPF_GRH_REQUIRED as u8);
    assert!(needs_grh(&adapter.name(), 1));
}

#[test]
fn each_failing_call_is_named_and_leaks_nothing() {
    let adapter = Wire::new().roce(gid("fd00::1"));
    let calls = "ibv_open_device ibv_query_device ibv_alloc_pd ibv_query_port ibv_query_gid_table \
        ibv_create_comp_channel ibv_create_cq ibv_create_qp ibv_modify_qp ibv_attach_mcast ibv_reg_mr";
    for call in calls.split_whitespace() {
        adapter.script(|script| script.failing = Some((call, libc::ENOMEM)));
        let error = refusal(&adapter, "");
        assert!(error.cause.contains(&format!("{call} failed: Cannot allocate memory")), "{error}");
        assert_eq!(adapter.counts().objects, 0, "{call}");
    }
    let error = refusal(&adapter, "").to_string();
    for part in ["KiB of packet memory", "the limit on locked memory is", "ulimit -l"] {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn each_cause_of_a_failure_has_its_own_fix() {
    let adapter = Wire::new().roce(gid("fd00::1"));
    for (call, error, fix) in [
        ("ibv_open_device", libc::EACCES, "/dev/infiniband/uverbs"),
        ("ibv_create_comp_channel", libc::EMFILE, "ulimit -n"),
        ("ibv_create_qp", libc::EINVAL, "has UD queue pairs"),
        ("ibv_modify_qp", libc::EPERM, "CAP_NET_RAW"),
        ("ibv_reg_mr", libc::EINVAL, "RDMAV_HUGEPAGES_SAFE"),
    ] {
        adapter.script(|script| script.failing = Some((call, error)));
        let error = refusal(&adapter, "");
        assert!(error.cause.contains(call) && error.fix.contains(fix), "{error}");
    }
}

#[test]
fn running_out_at_any_object_of_a_later_queue_leaks_nothing() {
    let adapter = Wire::new().roce(gid("fd00::1"));
    let (spec, options) =
        (format!("verbs:{}", adapter.name()), OpenOptions { queues: 2, ..Default::default() });
    // A context and a domain, and for each queue a channel, three queues and a region.
    for most in 0..=12 {
        adapter.script(|script| script.max_objects = most);
        assert_eq!(End::open(&spec, &options).is_ok(), most == 12);
        assert_eq!(adapter.counts().objects, 0, "with room for {most}");
    }
}

#[test]
fn each_failing_infiniband_call_is_named_and_leaks_nothing() {
    let adapter = Wire::new().infiniband(gid("fe80::1"), 1);
    assert!(refusal(&adapter, "").cause.contains("cannot open the management port"));
    let _administrator = adapter.connect_management();
    for call in ["umad_register", "ibv_query_pkey", "ibv_query_gid_table"] {
        adapter.script(|script| script.failing = Some((call, libc::EIO)));
        let error = refusal(&adapter, "");
        assert!(error.cause.contains(&format!("{call} failed: Input/output error")), "{error}");
        assert_eq!(adapter.counts().objects, 0, "{call}");
    }
}

#[test]
fn bad_input_names_the_fix() {
    let adapter = Wire::new().roce(gid("198.18.0.1"));
    for (rest, fix) in [
        ("x", &*adapter.name()),
        ("/2", "from 1 to 1"),
        (",gid=3", "0 (198.18.0.1)"),
        (",gid=fd00::9", "0 (198.18.0.1)"),
        (",pkey=0x8001", "VLAN"),
    ] {
        let error = refusal(&adapter, rest);
        assert!(error.fix.contains(fix), "{error}");
    }
    adapter.script(|script| script.port.active_mtu = IBV_MTU_1024);
    let options = OpenOptions { mtu: Some(1500), ..Default::default() };
    let error = End::open(&format!("verbs:{}", adapter.name()), &options).err().unwrap();
    assert!(error.fix.ends_with("MTU to 2144"), "{error}");
    assert!("verbs:mlx5_0/0".parse::<PortSpec>().unwrap_err().to_string().contains("start at 1"));
}
