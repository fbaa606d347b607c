//! A link in memory: stacks' queues on one side, and any number of hosts on the other.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::net::IpAddr;
use std::rc::Rc;

use pollwire_hugepages::{HEADROOM, Pool};
use pollwire_pmd::{
    Burst, Destination, Flags, IpoibAddress, LinkAddress, LinkKind, Losses, MacAddress, Packet,
    Queue, Status,
};

/// A frame that a stack sent, without its link header.
#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub(crate) to: LinkAddress,
    pub(crate) vlan: u16,
    pub(crate) ethertype: u16,
    pub(crate) bytes: Vec<u8>,
    pub(crate) flags: Flags,
}

pub(crate) struct Medium {
    pub(crate) kind: LinkKind,
    pub(crate) mtu: u16,
    pub(crate) pkey: u16,
    pub(crate) up: bool,

    /// The queues take nothing.
    pub(crate) jammed: bool,
    pub(crate) groups: HashSet<LinkAddress>,
    pub(crate) open_destinations: usize,
    /// A frame for each queue.
    pub(crate) inboxes: Vec<VecDeque<(Vec<u8>, Flags)>>,
    pub(crate) sent: Vec<Sent>,
    destinations: Vec<LinkAddress>,
}

pub(crate) type Wire = Rc<RefCell<Medium>>;

pub(crate) fn wire(kind: LinkKind, mtu: u16) -> Wire {
    Rc::new(RefCell::new(Medium {
        kind,
        mtu,
        pkey: 0xffff,
        up: true,
        jammed: false,
        groups: HashSet::new(),
        open_destinations: 0,
        inboxes: Vec::new(),
        sent: Vec::new(),
        destinations: Vec::new(),
    }))
}

impl Medium {
    /// The address of the stack's `queue`.
    pub(crate) fn ours(&self, queue: usize) -> LinkAddress {
        match self.kind {
            LinkKind::Ethernet => LinkAddress::Ethernet(MacAddress([2, 0, 0, 0, 0, 1])),
            LinkKind::Ipoib => LinkAddress::Ipoib(IpoibAddress::new(
                100 + queue as u32,
                "fe80::1".parse().unwrap(),
            )),
        }
    }

    /// The address of a host, which changes with each of its `life`s.
    pub(crate) fn host(&self, address: IpAddr, life: u8) -> LinkAddress {
        let address = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let [.., a, b, c, d] = address.octets();
        match self.kind {
            LinkKind::Ethernet => LinkAddress::Ethernet(MacAddress([6, life, a, b, c, d])),
            LinkKind::Ipoib => LinkAddress::Ipoib(IpoibAddress::new(7 + u32::from(life), address)),
        }
    }

    pub(crate) fn broadcast(&self) -> LinkAddress {
        match self.kind {
            LinkKind::Ethernet => LinkAddress::Ethernet(MacAddress::BROADCAST),
            LinkKind::Ipoib => LinkAddress::Ipoib(IpoibAddress::broadcast(self.pkey)),
        }
    }

    pub(crate) fn status(&self, queue: usize) -> Status {
        let (address, broadcast) = (self.ours(queue), self.broadcast());
        Status { up: self.up, epoch: 0, address, broadcast, mtu: self.mtu }
    }

    /// Frames `payload` for the stack.
    pub(crate) fn frame(&self, vlan: u16, ethertype: u16, payload: &[u8]) -> Vec<u8> {
        let header = match (self.kind, vlan) {
            (LinkKind::Ipoib, _) => {
                return [&ethertype.to_be_bytes(), &[0, 0][..], payload].concat();
            }
            (_, 0) => vec![],
            (_, vlan) => [[0x81, 0], vlan.to_be_bytes()].concat(),
        };
        [self.ours(0).as_bytes(), &[6; 6], &header, &ethertype.to_be_bytes(), payload].concat()
    }
}

pub(crate) struct Plug {
    wire: Wire,
    index: usize,
    pool: Pool,
}

impl Plug {
    pub(crate) fn new(wire: &Wire, pool: &Pool) -> Box<Self> {
        let inboxes = &mut wire.borrow_mut().inboxes;
        inboxes.push(VecDeque::new());
        Box::new(Self { wire: wire.clone(), index: inboxes.len() - 1, pool: pool.clone() })
    }
}

/// Keeps the wire's own allocations out of a count of the stack's.
fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    let mut result = None;
    allocation_counter::opt_out(|| result = Some(work()));
    result.unwrap()
}

impl Queue for Plug {
    fn receive(&mut self, burst: &mut Burst, limit: usize) {
        let mut wire = self.wire.borrow_mut();
        for _ in 0..limit.min(self.pool.available()) {
            let Some((frame, flags)) = wire.inboxes[self.index].pop_front() else { return };
            let mut buffer = self.pool.take().unwrap();
            buffer.reset(HEADROOM - wire.kind.header_len(), 0);
            buffer.extend_from_slice(&frame);
            burst.push(Packet::new(buffer, flags));
        }
    }

    fn transmit(&mut self, burst: &mut Burst) {
        let wire = &mut *self.wire.borrow_mut();
        if wire.jammed {
            return;
        }
        for frame in burst.drain(..) {
            let word = |at: usize| u16::from_be_bytes([frame[at], frame[at + 1]]);
            let (to, vlan, ethertype, header) = match wire.kind {
                LinkKind::Ipoib => (wire.destinations[frame.peer.0 as usize], 0, word(0), 4),
                LinkKind::Ethernet => {
                    assert_eq!(&frame[6..12], wire.ours(0).as_bytes());
                    let to = LinkAddress::from_bytes(&frame[..6]).unwrap();
                    if word(12) == 0x8100 {
                        (to, word(14), word(16), 18)
                    } else {
                        (to, 0, word(12), 14)
                    }
                }
            };
            assert!(frame.len() - header <= wire.mtu.into(), "the frame exceeds the MTU");
            let flags = frame.flags;
            uncounted(|| {
                wire.sent.push(Sent { to, vlan, ethertype, bytes: frame[header..].into(), flags })
            });
        }
    }

    fn status(&self) -> Status {
        self.wire.borrow().status(self.index)
    }

    fn losses(&self) -> Losses {
        Losses::default()
    }

    fn open_destination(&mut self, address: &LinkAddress) -> Option<Destination> {
        let wire = &mut *self.wire.borrow_mut();
        wire.open_destinations += 1;
        uncounted(|| wire.destinations.push(*address));
        Some(Destination(wire.destinations.len() as u32 - 1))
    }

    fn close_destination(&mut self, _: Destination) {
        self.wire.borrow_mut().open_destinations -= 1;
    }

    fn join(&mut self, group: &LinkAddress) {
        assert!(self.index == 0 && uncounted(|| self.wire.borrow_mut().groups.insert(*group)));
    }

    fn leave(&mut self, group: &LinkAddress) {
        assert!(self.wire.borrow_mut().groups.remove(group));
    }
}
