//! The comparisons, and their targets.

use crate::endpoints::Link::{Memif, Shm, ShmWithoutOffload};
use crate::endpoints::Message;
use crate::endpoints::Work::{self, TcpRoundTrip, TcpStream, UdpRoundTrip, UdpStream};
use crate::forwarding::{Router, Scenario};
use crate::load::Mix;
use crate::probe::Mode;
use crate::trial::Trial::{self, DpdkEcho, Forward, IdleLoad, IdleWaking, Linux, Pollwire};

use self::Target::{AtLeast, AtMost};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    AtMost(f64),
    AtLeast(f64),
}

/// What a row's figure is set against.
#[derive(Clone, Copy)]
pub(crate) enum Against {
    /// Ours divided by this peer's.
    Peer(&'static str, Trial),
    /// This peer's time divided by ours.
    SlowerPeer(&'static str, Trial),
    /// Our p99 divided by the p50 of the same run.
    OwnMedian,
    /// The target is in the figure's own unit.
    Nothing,
}

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) work: &'static str,
    pub(crate) ours: Trial,
    pub(crate) against: Against,
    near: Target,
    far: Option<Target>,
}

impl Row {
    const fn new(
        name: &'static str,
        work: &'static str,
        ours: Trial,
        against: Against,
        near: Target,
    ) -> Self {
        Self { name, work, ours, against, near, far: None }
    }

    const fn far(self, target: Target) -> Self {
        Self { far: Some(target), ..self }
    }

    pub(crate) fn target(&self, mode: Mode) -> Option<Target> {
        if mode == Mode::Near { Some(self.near) } else { self.far }
    }

    pub(crate) fn trials(&self) -> Vec<Trial> {
        match self.against {
            Against::Peer(_, peer) | Against::SlowerPeer(_, peer) => vec![self.ours, peer],
            Against::OwnMedian | Against::Nothing => vec![self.ours],
        }
    }

    /// What we are compared with, if anything.
    pub(crate) fn peer(&self) -> &'static str {
        match self.against {
            Against::Peer(name, _) | Against::SlowerPeer(name, _) => name,
            Against::OwnMedian => "our p50",
            Against::Nothing => "",
        }
    }

    pub(crate) fn title(&self) -> String {
        match self.peer() {
            "" => self.work.into(),
            peer => format!("{}, against {peer}", self.work),
        }
    }
}

const ECHO: Against = Against::Peer("DPDK's bare echo", DpdkEcho);
const TAIL: Against = Against::OwnMedian;
const UDP_SHM: Trial = Pollwire(Shm, UdpRoundTrip);
const TCP_SHM: Trial = Pollwire(Shm, TcpRoundTrip);
const LINUX_STREAM: Against = Against::Peer("Linux", Linux(4092, TcpStream));
const OUR_IPV4: Against = Against::Peer("our IPv4 rate", memifs(Mix::Ipv4));

const fn sized(work: Work, bytes: u16) -> Trial {
    Trial::Sized(work, Message { bytes, v6: false })
}

const fn gateway(scenario: Scenario) -> Trial {
    Forward(Router::Gateway, scenario)
}

const fn memifs(mix: Mix) -> Trial {
    gateway(Scenario::Memifs(mix))
}

const fn l3fwd(mix: Mix) -> Against {
    Against::Peer("l3fwd", Forward(Router::L3fwd, Scenario::Memifs(mix)))
}

#[rustfmt::skip]
pub(crate) const ROWS: &[Row] = &[
    Row::new("udp-shm-dpdk", "UDP round trip on `shm`, p50",
        UDP_SHM, ECHO, AtMost(1.25)).far(AtMost(1.25)),
    Row::new("udp-shm-linux", "UDP round trip on `shm`, p50",
        UDP_SHM, Against::SlowerPeer("Linux", Linux(1500, UdpRoundTrip)), AtLeast(15.0)),
    Row::new("udp-shm-tail", "UDP round trip on `shm`, p99",
        UDP_SHM, TAIL, AtMost(1.5)),
    Row::new("tcp-shm-dpdk", "TCP round trip on `shm`, p50",
        TCP_SHM, ECHO, AtMost(2.0)).far(AtMost(1.5)),
    Row::new("tcp-shm-linux", "TCP round trip on `shm`, p50",
        TCP_SHM, Against::SlowerPeer("Linux", Linux(1500, TcpRoundTrip)), AtLeast(10.0)),
    Row::new("tcp-shm-tail", "TCP round trip on `shm`, p99",
        TCP_SHM, TAIL, AtMost(1.5)),
    Row::new("udp-memif", "UDP round trip on `memif`, p50",
        Pollwire(Memif, UdpRoundTrip), ECHO, AtMost(1.4)).far(AtMost(1.25)),
    Row::new("tcp-memif", "TCP round trip on `memif`, p50",
        Pollwire(Memif, TcpRoundTrip), ECHO, AtMost(2.1)).far(AtMost(1.5)),
    Row::new("udp-ipv6", "UDP round trip on `shm` in IPv6, p50",
        Trial::Sized(UdpRoundTrip, Message { bytes: 64, v6: true }),
        Against::Peer("our IPv4 time", UDP_SHM), AtMost(1.15)).far(AtMost(1.15)),
    Row::new("udp-9000", "UDP round trip on `shm`, 9,000 bytes in fragments, p50",
        sized(UdpRoundTrip, 9000), Against::Peer("our TCP", sized(TcpRoundTrip, 9000)),
        AtMost(1.25)).far(AtMost(1.25)),
    Row::new("stream-memif", "TCP stream on `memif`, MTU 1500",
        Pollwire(Memif, TcpStream), Against::Peer("Linux", Linux(1500, TcpStream)), AtLeast(3.0)),
    Row::new("stream-shm", "TCP stream on `shm`, MTU 4092",
        Pollwire(Shm, TcpStream), LINUX_STREAM, AtLeast(4.0)),
    Row::new("stream-shm-sums", "TCP stream on `shm`, MTU 4092, `csum=off`",
        Pollwire(ShmWithoutOffload, TcpStream), LINUX_STREAM, AtLeast(2.5)),
    Row::new("messages-shm", "UDP messages received on `shm`",
        Pollwire(Shm, UdpStream), Against::Peer("Linux", Linux(1500, UdpStream)), AtLeast(50.0)),
    Row::new("forward-ipv4", "IPv4 forwarding, `memif` to `memif`",
        memifs(Mix::Ipv4), l3fwd(Mix::Ipv4), AtLeast(2.0)).far(AtLeast(2.0)),
    Row::new("forward-from-shm", "IPv4 forwarding, `shm` to `memif`",
        gateway(Scenario::FromShm), OUR_IPV4, AtLeast(0.5)),
    Row::new("forward-to-shm", "IPv4 forwarding, `memif` to `shm`",
        gateway(Scenario::ToShm), OUR_IPV4, AtLeast(0.5)),
    Row::new("forward-ipv6", "IPv6 forwarding, `memif` to `memif`",
        memifs(Mix::Ipv6), OUR_IPV4, AtLeast(0.5)),
    Row::new("forward-tables", "Forwarding with 100,000 routes and 16,000 neighbors",
        memifs(Mix::Scattered { v6: false }), OUR_IPV4, AtLeast(0.5)),
    Row::new("forward-tables-ipv6", "The same in IPv6",
        memifs(Mix::Scattered { v6: true }), OUR_IPV4, AtLeast(0.5)),
    Row::new("forward-rule", "Forwarding with one rule",
        memifs(Mix::Rules(1)), OUR_IPV4, AtLeast(0.5)),
    Row::new("forward-rules", "Forwarding with 1,024 rules",
        memifs(Mix::Rules(1024)), OUR_IPV4, AtLeast(0.5)),
    Row::new("forward-vlans", "Forwarding from 64 VLANs to 64 others",
        memifs(Mix::Vlans), OUR_IPV4, AtLeast(0.5)),
    Row::new("forward-equal-cost", "Forwarding over 8 equal-cost next hops",
        memifs(Mix::EqualCost), OUR_IPV4, AtLeast(0.5)),
    Row::new("forward-fragments", "Forwarding fragments",
        memifs(Mix::Fragments), OUR_IPV4, AtLeast(0.5)),
    Row::new("forward-captured", "Forwarding while one flow is captured",
        gateway(Scenario::Captured), OUR_IPV4, AtLeast(0.5)),
    Row::new("forward-mixed", "Forwarding frames of mixed sizes",
        memifs(Mix::MixedSizes), l3fwd(Mix::MixedSizes), AtLeast(1.0)),
    Row::new("forward-long", "Forwarding 1,514-byte frames",
        memifs(Mix::Long), l3fwd(Mix::Long), AtLeast(1.0)),
    Row::new("xdp-dpdk", "Forwarding between veths on `xdp`",
        gateway(Scenario::Veths), Against::Peer("testpmd", Forward(Router::Testpmd, Scenario::Veths)),
        AtLeast(1.0)),
    Row::new("xdp-linux", "Forwarding between veths on `xdp`",
        gateway(Scenario::Veths), Against::Peer("Linux", Forward(Router::Linux, Scenario::Veths)),
        AtLeast(1.0)),
    Row::new("idle-load", "Idle gateway, processor time",
        IdleLoad, Against::Nothing, AtMost(2.0)).far(AtMost(2.0)),
    Row::new("idle-waking", "Idle gateway, slowest of 20 wakings",
        IdleWaking, Against::Nothing, AtMost(1000.0)).far(AtMost(1000.0)),
];
