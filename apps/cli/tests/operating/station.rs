//! A host that is only a queue: tests write its frames themselves.

use std::net::Ipv4Addr;

use pollwire_hugepages::Pool;
use pollwire_pmd::ip::protocol;
use pollwire_pmd::{
    Burst, Flags, Instant, LinkAddress, MAX_BURST, OpenOptions, Packet, Port, PortSpec, Queue,
    checksum,
};

/// Where the IP header starts in an IPoIB frame.
pub(crate) const IP: usize = 4;

pub(crate) struct Station {
    pub(crate) queue: Box<dyn Queue>,
    port: Box<dyn Port>,
    pool: Pool,
}

impl Station {
    pub(crate) fn open(spec: &str) -> Self {
        let options = OpenOptions { destinations: 16, ..OpenOptions::default() };
        let mut opened = spec.parse::<PortSpec>().unwrap().open(&options).unwrap();
        let pool = Pool::map(opened.buffers + 2 * MAX_BURST).unwrap();
        Self { queue: opened.queues.remove(0)(&pool).unwrap(), port: opened.port, pool }
    }

    pub(crate) fn link(&self) -> LinkAddress {
        self.queue.status().address
    }

    pub(crate) fn send(&mut self, to: LinkAddress, frame: &[u8]) {
        let peer = self.queue.open_destination(&to).unwrap();
        let mut buffer = self.pool.take().unwrap();
        buffer.extend_from_slice(frame);
        let mut burst = vec![Packet { buffer, flags: Flags::default(), peer }];
        self.queue.transmit(&mut burst);
        assert!(burst.is_empty());
    }

    /// Serves the port, and gives some of what has arrived.
    pub(crate) fn receive(&mut self) -> Vec<Vec<u8>> {
        self.port.service();
        self.queue.maintain(Instant::ZERO);
        let mut burst = Burst::new();
        self.queue.receive(&mut burst, MAX_BURST);
        burst.iter().map(|frame| frame.to_vec()).collect()
    }
}

/// An IPoIB frame of UDP that may not be fragmented.
pub(crate) fn udp(from: Ipv4Addr, to: Ipv4Addr, port: u16, payload: &[u8]) -> Vec<u8> {
    let len = |header: u16| (header + payload.len() as u16).to_be_bytes();
    let mut frame = [
        &[8, 0, 0, 0, 0x45, 0][..],
        &len(28),
        &[0, 0, 0x40, 0, 64, protocol::UDP, 0, 0],
        &from.octets(),
        &to.octets(),
        &40_000_u16.to_be_bytes(),
        &port.to_be_bytes(),
        &len(8),
        &[0, 0],
        payload,
    ]
    .concat();
    checksum::fill(&mut frame[IP..], &mut { Flags::UNFILLED });
    frame
}

/// The payload of a frame like those of [`udp`], if it is for `port`.
pub(crate) fn payload(frame: &[u8], port: u16) -> Option<&[u8]> {
    let is_udp = frame[..2] == [8, 0] && frame[IP + 9] == protocol::UDP;
    (is_udp && frame[IP + 22..IP + 24] == port.to_be_bytes()).then(|| &frame[IP + 28..])
}

/// An ARP request on a fabric.
pub(crate) fn arp(link: LinkAddress, from: Ipv4Addr, wanted: Ipv4Addr) -> Vec<u8> {
    let header = [8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, 1];
    [&header, link.as_bytes(), &from.octets(), &[0; 20], &wanted.octets()].concat()
}

/// The operation and the sender's IP address, if this is ARP on a fabric.
pub(crate) fn arp_sender(frame: &[u8]) -> Option<(u8, Ipv4Addr)> {
    (frame[..2] == [8, 6])
        .then(|| (frame[11], Ipv4Addr::from_octets(frame[32..36].try_into().unwrap())))
}
