//! What two hosts must be able to do across the gateways.

use std::hash::{DefaultHasher, Hasher};
use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;
use std::{iter, thread};

use pollwire_pmd::checksum::Sum;
use pollwire_pmd::ip::protocol;
use pollwire_rig::{Namespace, wait_until};
use rustix::net::{self, AddressFamily, SendFlags, SocketType, ipproto};

use crate::site::{Site, host_address, routers_from};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// One direction of one IP version.
#[derive(Clone, Copy)]
struct Way<'a> {
    site: &'a Site,
    v6: bool,
    side: usize,
}

impl Way<'_> {
    fn sender(&self) -> &Namespace {
        &self.site.hosts[self.side]
    }

    fn receiver(&self) -> &Namespace {
        &self.site.hosts[1 - self.side]
    }

    fn target(&self) -> IpAddr {
        host_address(self.v6, 1 - self.side)
    }

    fn ip_header(&self) -> usize {
        if self.v6 { 40 } else { 20 }
    }

    /// The links' MTUs, in the order met.
    fn mtus(&self) -> [usize; 3] {
        let [west, fabric, east] = self.site.layout.mtus;
        if self.side == 0 { [west, fabric, east] } else { [east, fabric, west] }
    }

    /// A command that makes the sender forget what it has learned of the path's MTU.
    fn forget(&self) -> &'static str {
        if self.v6 { "ip -6 route flush cache" } else { "ip -4 route flush cache" }
    }

    fn udp_pair(&self) -> (UdpSocket, UdpSocket) {
        let receiver = self.receiver().enter(|| UdpSocket::bind((self.target(), 0)).unwrap());
        let source = host_address(self.v6, self.side);
        let sender = self.sender().enter(|| UdpSocket::bind((source, 0)).unwrap());
        receiver.set_read_timeout(Some(PATIENCE)).unwrap();
        (sender, receiver)
    }
}

pub(crate) fn everything(site: &Site, bytes: usize) {
    for (v6, side) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        let way = Way { site, v6, side };
        traceroute_shows_both_gateways(way);
        pings_pass_up_to_each_mtu(way);
        large_datagrams_arrive(way);
    }
    tcp_crosses_both_ways(Way { site, v6: false, side: 0 }, bytes);
    tcp_crosses_both_ways(Way { site, v6: true, side: 1 }, bytes / 10);
    for host in &site.hosts {
        let errors = ["IpInHdrErrors", "TcpInCsumErrors", "UdpInCsumErrors", "Udp6InCsumErrors"];
        assert_eq!(counters(host, errors), [0; 4]);
    }
    a_corrupt_segment_is_rejected(Way { site, v6: false, side: 0 });
    a_corrupt_segment_is_rejected(Way { site, v6: true, side: 1 });
}

/// Reads some of the kernel's SNMP counters.
fn counters<const N: usize>(host: &Namespace, names: [&str; N]) -> [u64; N] {
    let table = host.sh("nstat --ignore --noupdate --zeros");
    names.map(|name| {
        let mut after = table.split_whitespace().skip_while(|word| *word != name);
        after.nth(1).unwrap().parse().unwrap()
    })
}

fn traceroute_shows_both_gateways(way: Way<'_>) {
    let shown = way.sender().sh(&format!("traceroute -n -q1 -N1 -m4 -w30 {}", way.target()));
    let hops = shown.lines().skip(1).map(|line| line.split_whitespace().nth(1)?.parse().ok());
    let expected = routers_from(way.v6, way.side).into_iter().chain([way.target()]);
    assert!(hops.eq(expected.map(Some)), "{shown}");
}

fn pings_pass_up_to_each_mtu(way: Way<'_>) {
    let mut sizes: Vec<_> = way.mtus().into_iter().flat_map(|mtu| [mtu, mtu + 1]).collect();
    // Anything longer never leaves the host.
    sizes.retain(|size| *size <= way.mtus()[0]);
    sizes.sort_unstable();
    sizes.dedup();
    for size in sizes {
        let (payload, target) = (size - way.ip_header() - 8, way.target());
        let ping = format!("ping -n -c1 -w30 -M do -s{payload} {target} 2>&1 || true");
        let shown = way.sender().sh(&format!("{}; {ping}", way.forget()));
        let expected = match way.mtus().into_iter().enumerate().find(|(_, mtu)| size > *mtu) {
            None => format!("{} bytes from {target}: icmp_seq=1 ttl=62", payload + 8),
            Some((link, mtu)) => {
                let router = routers_from(way.v6, way.side)[link - 1];
                match way.v6 {
                    true => format!("From {router} icmp_seq=1 Packet too big: mtu={mtu}"),
                    false => {
                        format!("From {router} icmp_seq=1 Frag needed and DF set (mtu = {mtu})")
                    }
                }
            }
        };
        assert!(shown.contains(&expected), "{size} bytes: expected {expected:?} in\n{shown}");
    }
    // IPv6 leaves fragmenting to the sender, which learns of one narrower link a try.
    if way.v6 {
        let ping = format!("ping -n -c1 -w30 -s9000 {}", way.target());
        way.sender().sh(&format!("{ping} || {ping} || {ping}"));
    }
}

/// On IPv4 the gateways do the fragmenting. The smaller datagram reaches them whole, with its
/// checksum unfilled.
fn large_datagrams_arrive(way: Way<'_>) {
    let switch =
        |to: u8| way.sender().sh(&format!("echo {to} > /proc/sys/net/ipv4/ip_no_pmtu_disc"));
    switch(1);
    let (sender, receiver) = way.udp_pair();
    switch(0);
    for len in [60_000, way.mtus()[0] - way.ip_header() - 8] {
        let (mut datagram, mut arrived) = (vec![0; len], vec![0; 65_536]);
        fastrand::Rng::with_seed(len as u64).fill(&mut datagram);
        sender.send_to(&datagram, receiver.local_addr().unwrap()).unwrap();
        let received = receiver.recv(&mut arrived).expect("the datagram did not arrive");
        assert!(arrived[..received] == datagram);
    }
}

/// Writes `len` seeded bytes to `stream` while reading it to its end. Gives each side's hash.
pub(crate) fn exchange(stream: &TcpStream, len: usize, seed: u64) -> [u64; 2] {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (mut random, mut hash) = (fastrand::Rng::with_seed(seed), DefaultHasher::new());
            let mut block = vec![0; 100_000];
            random.fill(&mut block);
            for _ in 0..len / block.len() {
                block.rotate_left(random.usize(1..200));
                hash.write(&block);
                { stream }.write_all(&block).unwrap();
            }
            stream.shutdown(Shutdown::Write).unwrap();
            hash.finish()
        });
        let (mut block, mut hash, mut total) = (vec![0; 1 << 17], DefaultHasher::new(), 0);
        while let count @ 1.. = { stream }.read(&mut block).unwrap() {
            hash.write(&block[..count]);
            total += count;
        }
        assert_eq!(total, len);
        [writer.join().unwrap(), hash.finish()]
    })
}

fn tcp_crosses_both_ways(way: Way<'_>, len: usize) {
    way.site.hosts.iter().for_each(|host| _ = host.sh(way.forget()));
    let listener = way.receiver().enter(|| TcpListener::bind((way.target(), 0)).unwrap());
    let address = listener.local_addr().unwrap();
    let client = way.sender().enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
    let (server, _) = listener.accept().unwrap();
    thread::scope(|scope| {
        let far = scope.spawn(|| exchange(&server, len, 1));
        let ([sent, received], [far_sent, far_received]) =
            (exchange(&client, len, 2), far.join().unwrap());
        assert_eq!((sent, received), (far_received, far_sent));
    });
    // With the segment size clamped, neither host needed a too-big message.
    for (side, host) in way.site.hosts.iter().enumerate() {
        let route = host.sh(&format!("ip route get {}", host_address(way.v6, 1 - side)));
        assert!(!route.contains("mtu"), "{route}");
    }
}

/// A SYN to a closed port draws a reset if it is whole. Its segment size is clamped on the way,
/// which must not mend its checksum.
fn a_corrupt_segment_is_rejected(way: Way<'_>) {
    let mut syn =
        vec![4, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0x60, 2, 0xff, 0, 0, 0, 0, 0, 2, 4, 0xff, 0];
    let source = host_address(way.v6, way.side);
    let sum =
        Sum::pseudo_header_for(source, way.target(), protocol::TCP, syn.len()) + Sum::of(&syn);
    syn[16..18].copy_from_slice(&sum.checksum());
    let family = if way.v6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let raw =
        way.sender().enter(|| net::socket(family, SocketType::RAW, Some(ipproto::TCP)).unwrap());

    for (flip, effect) in [(0, [0, 1]), (1, [1, 0])] {
        let read = || counters(way.receiver(), ["TcpInCsumErrors", "TcpOutRsts"]);
        let before = read();
        syn[7] ^= flip;
        net::sendto(&raw, &syn, SendFlags::empty(), &SocketAddr::new(way.target(), 0)).unwrap();
        wait_until("the segment arrives", || read() != before);
        assert_eq!(read(), [before[0] + effect[0], before[1] + effect[1]]);
    }
}

/// Many flows spread over the cores, each with several datagrams in flight.
pub(crate) fn flows_keep_their_order(site: &Site) {
    const WINDOW: u32 = 16;
    for (v6, side) in [(false, 0), (true, 1)] {
        let way = Way { site, v6, side };
        let flows: Vec<_> = iter::repeat_with(|| way.udp_pair()).take(24).collect();
        let before = site.busy_times(side);
        for first in (0..50).map(|round| round * WINDOW) {
            for number in first..first + WINDOW {
                for (sender, receiver) in &flows {
                    sender.send_to(&number.to_be_bytes(), receiver.local_addr().unwrap()).unwrap();
                }
            }
            for (_, receiver) in &flows {
                for number in first..first + WINDOW {
                    let mut arrived = [0; 4];
                    receiver.recv(&mut arrived).expect("a datagram was lost");
                    assert_eq!(u32::from_be_bytes(arrived), number);
                }
            }
        }
        // A core that had no share would have slept throughout.
        let spent: Vec<_> =
            iter::zip(site.busy_times(side), before).map(|(now, then)| now - then).collect();
        assert!(spent.len() == 2 && spent.iter().all(|nanos| *nanos > 5_000_000), "{spent:?}");
    }
}
