//! The TAP's offloads, checked against the kernel's own, and its refusals.

use std::net::UdpSocket;
use std::time::Duration;

use pollwire_pmd::{Checksum, Flags, LinkKind, Loss, checksum};
use pollwire_rig::{Test, wait_until};

use crate::NAMESPACES;
use crate::common::{Arrival, End, is_readable};
use crate::end::{options, refusal};
use crate::frames::{ACK, Addressed, tagged};
use crate::link::{Link, Medium, quiet_namespace};

pub(crate) const TESTS: &[Test<'_>] = &[
    ("tap::linux_cuts_joined_segments_as_they_were", NAMESPACES, || joined_runs("off")),
    ("tap::we_cut_joined_segments_as_they_were", NAMESPACES, || joined_runs("on")),
    ("tap::segments_that_differ_are_not_joined", NAMESPACES, segments_that_differ_are_not_joined),
    ("tap::a_sum_inside_a_tunnel_is_finished", NAMESPACES, a_sum_inside_a_tunnel_is_finished),
    ("tap::a_missing_one_is_created_and_removed", NAMESPACES, a_missing_one_is_created_and_removed),
    ("tap::a_reply_does_not_move_a_flow", NAMESPACES, a_reply_does_not_move_a_flow),
    ("tap::the_status_follows_the_interface", NAMESPACES, the_status_follows_the_interface),
    ("tap::refusals_name_the_fix", NAMESPACES, refusals_name_the_fix),
];

/// A received frame with its checksums filled in, and its IPv4 id as the sender had it.
fn as_sent((mut frame, mut flags): Arrival) -> Vec<u8> {
    let ip = checksum::ip_offset(&frame, LinkKind::Ethernet).unwrap();
    checksum::fill(&mut frame[ip..], &mut flags);
    if frame[ip] == 0x45 {
        let field = |at: usize| [frame[ip + at], frame[ip + at + 1]];
        let sum = checksum::adjust(field(10), field(4), [0, 0]);
        frame[ip + 4..][..2].fill(0);
        frame[ip + 10..][..2].copy_from_slice(&sum);
    }
    frame
}

/// Sends `frames`, checks that they arrive as they were, and says how many the kernel saw.
fn frames_written(medium: &Medium, link: &mut Link<'_>, frames: &[Vec<u8>]) -> usize {
    let namespace = medium.namespace.as_ref().unwrap();
    let count = || namespace.sh("cat /sys/class/net/west/statistics/rx_packets");
    let before: usize = count().trim().parse().unwrap();
    link.send(frames);
    let arrived: Vec<_> = link.expect(frames.len()).into_iter().map(as_sent).collect();
    assert!(arrived == frames);
    count().trim().parse::<usize>().unwrap() - before
}

/// Full segments across the wrap of the sequence space, and a short one that pushes.
fn run(way: Addressed, v6: bool, size: usize, count: usize) -> Vec<Vec<u8>> {
    let segment = |at: usize| {
        let (flags, len) = if at + 1 < count { (ACK, size) } else { (ACK | 0x08, size / 2 + 1) };
        way.tcp(v6, ((at * size) as u32).wrapping_sub(2000), flags, len)
    };
    (0..count).map(segment).collect()
}

fn joined_runs(receivers_offloads: &str) {
    let mut medium = Medium::tap();
    medium.specs[1] += &format!(",offloads={receivers_offloads}");
    medium.run(|medium| {
        let mut link = medium.connect(1);
        for v6 in [false, true] {
            // A joined frame holds at most 64 KiB.
            for (size, count, writes) in [(1435, 32, 1), (101, 2, 1), (8900, 20, 3)] {
                let plain = run(link.unicast(), v6, size, count);
                assert_eq!(frames_written(medium, &mut link, &plain), writes);
                let in_vlan: Vec<_> = plain.iter().map(|frame| tagged(frame, 0x2007)).collect();
                assert_eq!(frames_written(medium, &mut link, &in_vlan), writes);
            }
        }
    });
}

fn segments_that_differ_are_not_joined() {
    Medium::tap().run(|medium| {
        let mut link = medium.connect(1);
        let clean = run(link.unicast(), false, 500, 5);
        let (ip, tcp) = (14, 34);
        // The sender, ECN, hop limit, ports, sequence, acknowledgement, FIN, window and options.
        let fields =
            [11, ip + 1, ip + 8, tcp + 1, tcp + 3, tcp + 7, tcp + 11, tcp + 13, tcp + 15, tcp + 23];
        for at in fields {
            let mut frames = clean.clone();
            frames[2][at] ^= 1;
            checksum::fill(&mut frames[2][ip..], &mut { Flags::UNFILLED });
            assert_eq!(frames_written(medium, &mut link, &frames), 3, "byte {at}");
        }
        for (corrupt, writes) in [(0, 2), (2, 3), (4, 2)] {
            let mut frames = clean.clone();
            frames[corrupt][100] ^= 1;
            assert_eq!(frames_written(medium, &mut link, &frames), writes);
        }
    });
}

fn a_sum_inside_a_tunnel_is_finished() {
    let namespace = quiet_namespace("");
    namespace.enter(|| {
        let mut end = End::open("tap:outer", &options(1, None)).unwrap();
        namespace.sh("ip address add 198.18.0.1/24 dev outer
             ip neighbor add 198.18.0.2 lladdr 02:00:00:00:00:02 dev outer
             ip link add inner up type vxlan id 1 remote 198.18.0.2 dstport 4789
             ip address add 198.18.1.1/24 dev inner
             ip neighbor add 198.18.1.2 lladdr 02:00:00:00:01:02 dev inner");
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        socket.send_to(b"plain", "198.18.0.2:9").unwrap();
        assert_eq!(end.expect(1)[0].1.transport, Checksum::Unfilled);

        socket.send_to(b"tunnelled", "198.18.1.2:9").unwrap();
        let (frame, flags) = end.expect(1).remove(0);
        assert_eq!(flags.transport, Checksum::Unchecked);
        let inner = &frame[14 + 20 + 8 + 8 + 14..];
        let mut refilled = inner.to_vec();
        checksum::fill(&mut refilled, &mut { Flags::UNFILLED });
        assert!(inner.ends_with(b"tunnelled") && inner == refilled);
    });
}

fn a_missing_one_is_created_and_removed() {
    let namespace = quiet_namespace("ip tuntap add single mode tap");
    namespace.enter(|| {
        let end = End::open("tap:fresh", &options(4, Some(9000))).unwrap();
        assert_eq!((end.queues.len(), end.status().up, end.status().mtu), (4, true, 9000));
        assert!(namespace.sh("ip link show fresh").contains("mtu 9000"));
        drop(end);
        assert!(!namespace.sh("ip link").contains("fresh"));

        let address = || {
            let end = End::open("tap:single", &options(4, None)).unwrap();
            assert_eq!((end.queues.len(), end.status().up), (1, false));
            assert!(end.port.describe().contains("ip link set single up"));
            end.status().address
        };
        assert_eq!(address(), address());
    });
}

fn a_reply_does_not_move_a_flow() {
    let namespace = quiet_namespace("");
    namespace.enter(|| {
        let mut end = End::open("tap:several", &options(2, None)).unwrap();
        namespace.sh("ip address add 198.18.0.2/24 dev several
             ip neighbor add 198.18.0.1 lladdr 02:00:00:00:00:01 dev several");
        let socket = UdpSocket::bind("198.18.0.2:9").unwrap();
        let way = Addressed { from: end.status().address, to: end.status().broadcast };
        let mut used = [false; 2];
        for port in 4000..4040 {
            let [first, second] = [0, 1].map(|replier| {
                let mut burst =
                    end.burst(replier, way.to, &[way.udp(false, port, 1)], Flags::default());
                end.queues[replier].transmit(&mut burst);
                socket.send_to(b"flow", ("198.18.0.1", port)).unwrap();
                let mut queue = 0;
                wait_until("the datagram arrives", || {
                    queue ^= 1;
                    end.queues[queue].receive(&mut burst, 1);
                    !burst.is_empty()
                });
                queue
            });
            assert_eq!(first, second);
            used[first] = true;
        }
        assert_eq!(used, [true; 2]);
    });
}

fn the_status_follows_the_interface() {
    let namespace = quiet_namespace("");
    namespace.enter(|| {
        let mut end = End::open("tap:flapping", &options(1, None)).unwrap();
        let first = end.status();
        // Each change must reach a sleeping core.
        let change = |end: &mut End, settings: &str| {
            end.step();
            assert!(end.queues[0].arm());
            namespace.sh(&format!("ip link set flapping {settings}"));
            assert!(is_readable(&[end.port.descriptor()], Duration::from_secs(20)));
            end.port.service();
            assert!(is_readable(&[end.queues[0].descriptor()], Duration::ZERO));
            end.queues[0].disarm();
            end.step();
            let status = end.status();
            (status.up, status.epoch - first.epoch, status.mtu)
        };
        assert_eq!(change(&mut end, "mtu 4000"), (true, 0, 4000));
        assert_eq!(change(&mut end, "down"), (false, 0, 4000));
        let way = Addressed { from: first.address, to: first.broadcast };
        let mut burst = end.burst(0, way.to, &[way.marked(46, 0)], Flags::default());
        end.queues[0].transmit(&mut burst);
        assert_eq!(end.queues[0].losses()[Loss::TxLinkDown], 1);
        assert_eq!(change(&mut end, "up"), (true, 1, 4000));

        namespace.sh("ip link delete flapping");
        wait_until("a deleted TAP is down, and lets the core sleep", || {
            end.queues[0].disarm();
            end.step();
            end.poll_all();
            let asleep = end.queues[0].arm();
            !end.status().up
                && asleep
                && !is_readable(&[end.queues[0].descriptor()], Duration::ZERO)
        });
    });
}

fn refusals_name_the_fix() {
    let namespace = quiet_namespace("ip tuntap add small mode tap; ip tuntap add bare mode tun");
    namespace.enter(|| {
        let _first = End::open("tap:taken", &options(2, None)).unwrap();
        for (spec, mtu, expected) in [
            ("tap:taken", None, "another program has taken open"),
            ("tap:lo", None, "is not a TAP"),
            ("tap:bare", None, "is not a TAP"),
            ("tap:small", Some(9000), "ip link set small mtu 9000"),
            ("tap:huge", Some(20_000), "use 12204 or less"),
        ] {
            let message = refusal(spec, &options(2, mtu));
            assert!(message.contains(expected), "{message}");
        }
    });
    for name in ["tap%d", "a/b", "sixteen-letters.", "two words"] {
        let error = format!("tap:{name}").parse::<pollwire_pmd::PortSpec>().unwrap_err();
        assert!(error.to_string().contains("at most 15 characters"));
    }
}
