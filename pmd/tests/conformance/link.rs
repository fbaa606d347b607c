//! Two ports of one driver, with whatever it takes to join them.

use std::path::PathBuf;
use std::{fs, slice};

use pollwire_pmd::{Flags, LinkAddress, MAX_BURST, PortSpec};
use pollwire_rig::{Namespace, wait_until};

use crate::common::{Arrival, End, unique_name};
use crate::end::{options, spin_until};
use crate::frames::Addressed;
use crate::pcap::{ETHERNET, FILE_HEADER, Folder, IPOIB, classic};

/// A namespace whose kernel sends nothing unasked, after `script` has run in it.
pub(crate) fn quiet_namespace(script: &str) -> Namespace {
    let namespace = Namespace::create();
    namespace.sh(&format!("echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6\n{script}"));
    namespace
}

/// How to open a sending port and a receiving one that hears it.
#[derive(Default)]
pub(crate) struct Medium {
    pub(crate) specs: [String; 2],
    pub(crate) mtu: Option<u16>,
    pub(crate) namespace: Option<Namespace>,
    /// Holds the sender's recording, and the stretch of it that the receiver replays.
    pub(crate) files: Option<Folder>,
}

impl Medium {
    pub(crate) fn between(sender: impl Into<String>, receiver: impl Into<String>) -> Self {
        Self { specs: [sender.into(), receiver.into()], ..Self::default() }
    }

    pub(crate) fn verbs() -> Self {
        Self::between("verbs:rxe0", "verbs:rxe1")
    }

    pub(crate) fn shm() -> Self {
        let spec = format!("shm:{}", unique_name());
        Self::between(&spec, &spec)
    }

    pub(crate) fn shm_without_checksum_flags() -> Self {
        let spec = format!("shm:{},csum=off,rx=flat", unique_name());
        Self::between(&spec, &spec)
    }

    pub(crate) fn memif_from_server() -> Self {
        let server = format!("memif:@pollwire-{}", unique_name());
        Self { mtu: Some(9000), ..Self::between(&server, format!("{server},role=client")) }
    }

    pub(crate) fn memif_from_client() -> Self {
        let mut medium = Self::memif_from_server();
        medium.specs.reverse();
        medium
    }

    /// Two TAPs on a bridge.
    pub(crate) fn tap() -> Self {
        let namespace = quiet_namespace(
            "ip link add name bridge up type bridge mcast_snooping 0
             for tap in west east; do
                 ip tuntap add $tap mode tap multi_queue
                 ip link set $tap mtu 9000 master bridge up
             done",
        );
        Self { namespace: Some(namespace), ..Self::between("tap:west", "tap:east") }
    }

    pub(crate) fn xdp() -> Self {
        Self::veth(1500)
    }

    pub(crate) fn xdp_multi_buffer() -> Self {
        Self::veth(9000)
    }

    fn veth(mtu: u16) -> Self {
        let each = format!("mtu {mtu} numrxqueues 3 numtxqueues 3");
        let namespace = quiet_namespace(&format!(
            "ip link add west {each} type veth peer name east {each}
             ip link set west up; ip link set east up"
        ));
        Self { namespace: Some(namespace), ..Self::between("xdp:west", "xdp:east") }
    }

    pub(crate) fn pcap_ethernet() -> Self {
        Self::recorded(ETHERNET)
    }

    pub(crate) fn pcap_ipoib() -> Self {
        Self::recorded(IPOIB)
    }

    fn recorded(link_type: u32) -> Self {
        let files = Folder::new();
        let [nothing, stretch] =
            ["nothing", "stretch"].map(|name| files.write(name, &classic(link_type, &[], false)));
        let sender = format!("pcap:{nothing},out={}", files.path("recording"));
        Self { files: Some(files), ..Self::between(sender, format!("pcap:{stretch}")) }
    }

    pub(crate) fn run(&self, case: fn(&Self)) {
        match &self.namespace {
            Some(namespace) => namespace.enter(|| case(self)),
            None => case(self),
        }
    }

    pub(crate) fn open(&self, end: usize, queues: usize) -> End {
        End::open(&self.specs[end], &options(queues, self.mtu)).unwrap()
    }

    /// Opens both ends, and waits until frames cross.
    pub(crate) fn connect(&self, queues: usize) -> Link<'_> {
        let (sender, receiver) = (self.open(0, queues), self.open(1, queues));
        let mut link = Link { sender, receiver, medium: self, relayed: FILE_HEADER };
        link.await_traffic();
        link
    }
}

pub(crate) struct Link<'a> {
    pub(crate) sender: End,
    pub(crate) receiver: End,
    medium: &'a Medium,
    /// How much of the sender's recording has been given to the receiver.
    relayed: usize,
}

impl Link<'_> {
    pub(crate) fn step(&mut self) {
        self.sender.step();
        self.receiver.step();
        assert_eq!(self.sender.poll_all(), [], "the sender heard something");
        if let Some(files) = &self.medium.files {
            self.relay(files);
        }
    }

    /// Once the receiver has run dry, has it replay what the sender has recorded since.
    fn relay(&mut self, files: &Folder) {
        let recording = PathBuf::from(files.path("recording"));
        if recording.metadata().unwrap().len() == self.relayed as u64
            || self.receiver.port.describe().contains("so far")
            || !self.receiver.queues[0].arm()
        {
            return;
        }
        let recording = fs::read(recording).unwrap();
        files.write("stretch", &[&recording[..FILE_HEADER], &recording[self.relayed..]].concat());
        self.relayed = recording.len();
        let spec = format!("{},address={}", self.medium.specs[1], self.receiver.status().address);
        let opened = spec.parse::<PortSpec>().unwrap().open(&options(1, None)).unwrap();
        self.receiver = End::start(opened, self.receiver.pool.clone()).unwrap();
    }

    pub(crate) fn unicast(&self) -> Addressed {
        self.to(self.receiver.status().address)
    }

    pub(crate) fn to(&self, to: LinkAddress) -> Addressed {
        Addressed { from: self.sender.status().address, to }
    }

    /// Offers at most a burst of `frames` to one of the sender's queues until it has taken them.
    pub(crate) fn send_on(
        &mut self,
        queue: usize,
        to: LinkAddress,
        frames: &[Vec<u8>],
        flags: Flags,
    ) {
        let mut burst = self.sender.burst(queue, to, frames, flags);
        spin_until("the queue takes the burst", || {
            self.sender.queues[queue].transmit(&mut burst);
            self.step();
            burst.is_empty()
        });
    }

    pub(crate) fn send(&mut self, frames: &[Vec<u8>]) {
        self.send_on(0, self.unicast().to, frames, Flags::default());
    }

    pub(crate) fn expect(&mut self, count: usize) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        spin_until(&format!("{count} frames arrive"), || {
            self.step();
            arrivals.extend(self.receiver.poll_all());
            arrivals.len() >= count
        });
        arrivals
    }

    /// Checks that `frames` cross unchanged, in order and alone.
    pub(crate) fn carry(&mut self, frames: &[Vec<u8>]) {
        for burst in frames.chunks(MAX_BURST) {
            self.send(burst);
            let arrivals = self.expect(burst.len());
            assert!(arrivals.iter().map(|(frame, _)| frame).eq(burst), "{arrivals:02x?}");
        }
    }

    /// Sends probes to `to` until one arrives, and leaves nothing in flight.
    pub(crate) fn probe(&mut self, to: impl Fn(&Self) -> LinkAddress) {
        let (mut sent, mut arrived) = (0, false);
        wait_until("a probe arrives", || {
            self.step();
            if self.sender.status().up && self.receiver.status().up {
                sent += 1;
                let probe = self.to(to(self)).marked(46, sent);
                self.send_on(0, to(self), slice::from_ref(&probe), Flags::default());
                for _ in 0..256 {
                    let arrivals = self.receiver.poll_all();
                    arrived |= arrivals.iter().any(|(frame, _)| *frame == probe);
                    if arrived {
                        break;
                    }
                    self.step();
                }
            }
            arrived
        });
    }

    pub(crate) fn await_traffic(&mut self) {
        self.probe(|link| link.unicast().to);
    }
}
