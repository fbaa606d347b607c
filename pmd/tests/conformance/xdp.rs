//! AF_XDP against a kernel peer with its default offloads, and its refusals.

use std::net::UdpSocket;

use pollwire_pmd::{Checksum, Flags, Loss, checksum};
use pollwire_rig::{Namespace, Test, wait_until};

use crate::NAMESPACES;
use crate::common::End;
use crate::end::{options, refusal};
use crate::frames::{Addressed, tagged};
use crate::link::{Medium, quiet_namespace};

pub(crate) const TESTS: &[Test<'_>] = &[
    ("xdp::a_veths_unfinished_sums_are_recognised", NAMESPACES, unfinished_sums_are_recognised),
    ("xdp::offloaded_vlan_tags_are_put_back", NAMESPACES, offloaded_vlan_tags_are_put_back),
    ("xdp::one_core_hears_every_queue", NAMESPACES, one_core_hears_every_queue),
    ("xdp::only_cores_with_a_send_queue_get_a_queue", NAMESPACES, only_senders_get_a_queue),
    ("xdp::a_full_ring_is_counted", NAMESPACES, a_full_ring_is_counted),
    ("xdp::traffic_survives_link_flaps", NAMESPACES, traffic_survives_link_flaps),
    ("xdp::the_interface_is_left_as_it_was", NAMESPACES, the_interface_is_left_as_it_was),
    ("xdp::refusals_name_the_fix", NAMESPACES, refusals_name_the_fix),
];

/// A veth, `ours`, whose `peer` is the kernel's.
fn veth(script: &str) -> Namespace {
    quiet_namespace(&format!(
        "ip link add ours up numrxqueues 4 numtxqueues 4 type veth peer name peer numrxqueues 4 numtxqueues 4
         ip link set peer up
         ip address add 198.18.0.1/24 dev peer
         ip neighbor add 198.18.0.2 lladdr 02:00:00:00:00:02 dev peer
         {script}"
    ))
}

fn send_datagram() {
    UdpSocket::bind("0.0.0.0:0").unwrap().send_to(b"datagram", "198.18.0.2:9").unwrap();
}

fn unfinished_sums_are_recognised() {
    let namespace = veth("");
    namespace.enter(|| {
        let mut end = End::open("xdp:ours", &options(1, None)).unwrap();
        for (offload, expected) in [("on", Checksum::Unfilled), ("off", Checksum::Unchecked)] {
            namespace.sh(&format!("ethtool -K peer tx {offload}"));
            send_datagram();
            let (frame, flags) = end.expect(1).remove(0);
            let mut refilled = frame.clone();
            checksum::fill(&mut refilled[14..], &mut { Flags::UNFILLED });
            assert_eq!((flags.transport, frame == refilled), (expected, offload == "off"));
        }
    });
}

/// A bridge takes the tag out of a frame, and leaves it to the veth to put back.
fn offloaded_vlan_tags_are_put_back() {
    let namespace = veth(
        "ip link add name bridge up type bridge mcast_snooping 0
         ip tuntap add source mode tap
         for port in peer source; do ip link set $port mtu 9000 master bridge up; done
         ip link set ours mtu 9000",
    );
    assert!(namespace.sh("ethtool -k peer").contains("tx-vlan-offload: on"));
    let medium = Medium { namespace: Some(namespace), ..Medium::between("tap:source", "xdp:ours") };
    medium.run(|medium| {
        let mut link = medium.connect(1);
        let plain = [link.unicast().marked(46, 1), link.unicast().marked(9000, 2)];
        link.carry(&plain);
        link.carry(&plain.map(|frame| tagged(&frame, 0xa123)));
    });
}

fn one_core_hears_every_queue() {
    let namespace = veth("");
    namespace.enter(|| {
        assert_eq!(End::open("xdp:ours", &options(9, None)).unwrap().queues.len(), 4);
        let mut end = End::open("xdp:ours", &options(1, None)).unwrap();
        (0..200).for_each(|_| send_datagram());
        assert_eq!(end.expect(200).len(), 200);
        let counts = namespace.sh("ethtool -S ours | grep xdp_redirect");
        assert!(counts.lines().count() == 4 && !counts.contains(": 0\n"), "{counts}");
    });
}

fn only_senders_get_a_queue() {
    let namespace = quiet_namespace(
        "ip link add west up numrxqueues 3 numtxqueues 2 type veth peer name east numrxqueues 3 numtxqueues 3
         ip link set east up",
    );
    Medium { namespace: Some(namespace), ..Medium::between("xdp:west", "xdp:east") }.run(
        |medium| {
            let mut link = medium.connect(3);
            let way = link.unicast();
            for queue in 0..link.sender.queues.len() {
                link.send_on(queue, way.to, &[way.marked(46, 0)], Flags::default());
                link.expect(1);
            }
            assert_eq!(link.sender.queues.len(), 2);
        },
    );
}

fn a_full_ring_is_counted() {
    Medium::xdp().run(|medium| {
        let mut link = medium.connect(1);
        let frames = vec![link.unicast().marked(46, 0); 20];
        (0..150).for_each(|_| link.send(&frames));
        let mut arrived = 0;
        wait_until("each frame has arrived or been counted", || {
            arrived += link.receiver.poll_all().len() as u64;
            let no_room = link.receiver.queues[0].losses()[Loss::RxNoRoom];
            no_room > 0
                && arrived + no_room + link.sender.queues[0].losses()[Loss::TxPeerFull] == 3000
        });
    });
}

fn traffic_survives_link_flaps() {
    Medium::xdp().run(|medium| {
        let (mut link, namespace) = (medium.connect(1), medium.namespace.as_ref().unwrap());
        let (epoch, way): (_, Addressed) = (link.sender.status().epoch, link.unicast());
        for (flaps, interface) in (1..).zip(["west", "east", "west"]) {
            namespace.sh(&format!("ip link set {interface} down"));
            // The queue has not heard yet.
            link.send(&[way.marked(46, 0)]);
            wait_until("the link is down", || {
                link.step();
                link.receiver.poll_all();
                !link.sender.status().up
            });
            assert!(link.sender.queues[0].arm());
            link.sender.queues[0].disarm();
            namespace.sh(&format!("ip link set {interface} up"));
            link.await_traffic();
            assert_eq!(link.sender.status().epoch, epoch + flaps);
        }
    });
}

fn the_interface_is_left_as_it_was() {
    let namespace = veth("");
    let state =
        || namespace.sh("ip -d link show ours | grep -Eo 'xdp|promiscuity .'; ethtool -k peer");
    let before = state();
    let end = namespace.enter(|| {
        let end = End::open("xdp:ours", &options(1, None)).unwrap();
        let during = state();
        assert!(during.contains("xdp") && during.contains("promiscuity 1"), "{during}");
        assert!(during.contains("tx-tcp-segmentation: off"), "{during}");
        end.port.describe()
    });
    assert_eq!(end, "ours, native XDP in copy mode, MTU 1500");
    assert!(before.contains("tx-tcp-segmentation: on") && state() == before);
}

fn refusals_name_the_fix() {
    let namespace = veth(
        "ip link add name bridge type bridge
         ip link add taken up type veth peer name uneven mtu 9000
         ip link add six up type veth peer name other
         echo 0 > /proc/sys/net/ipv6/conf/six/disable_ipv6; ip address add fd00::1/64 dev six",
    );
    namespace.enter(|| {
        let _first = End::open("xdp:other", &options(1, None)).unwrap();
        for (spec, mtu, expected) in [
            ("xdp:absent", None, "`ip link` lists"),
            ("xdp:lo", None, "not an Ethernet interface"),
            ("xdp:peer", None, "holds the host's address 198.18.0.1"),
            ("xdp:six", None, "holds the host's address fd00::1"),
            ("xdp:other", None, "it already has one"),
            ("xdp:ours", Some(9000), "ip link set ours mtu 9000"),
            ("xdp:taken", None, "both ends of the veth the same MTU"),
            ("xdp:bridge", None, "add mode=generic"),
            ("xdp:ours,mode=generic", None, "leave out mode=generic"),
            ("xdp:ours,zerocopy=on", None, "leave out zerocopy=on"),
        ] {
            let message = refusal(spec, &options(1, mtu));
            assert!(message.contains(expected), "{message}");
        }
        for spec in ["xdp:peer,force=yes", "xdp:bridge,mode=generic", "xdp:ours"] {
            End::open(spec, &options(1, None)).unwrap();
        }
    });
}
