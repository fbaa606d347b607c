//! A source or sink on any kind of port, through pollwire's own drivers.

use pollwire_hugepages::{HEADROOM, Pool};
use pollwire_pmd::ip::ethertype;
use pollwire_pmd::{
    Burst, Destination, Flags, Instant, LinkAddress, LinkKind, MAX_BURST, OpenOptions, Packet,
    Port, PortSpec, Queue,
};
use pollwire_rig::wait_until;

use super::traffic::{ETHERNET_HEADER, FRAME, GATEWAY, SOURCE};
use super::{Sink, Source, Tally, Traffic};

/// How many calls pass between visits to the port's control half.
const SERVICE_EVERY: u32 = 1 << 14;

pub(crate) struct Driver {
    burst: Burst,
    queue: Box<dyn Queue>,
    port: Box<dyn Port>,
    pool: Pool,
    link: LinkKind,
    destination: Destination,
    calls: u32,
    opened: std::time::Instant,
}

impl Driver {
    /// Opens a port, and waits for its link.
    pub(crate) fn open(spec: &str) -> Self {
        let mut opened = spec.parse::<PortSpec>().unwrap().open(&OpenOptions::default()).unwrap();
        let pool = Pool::map(opened.buffers + 4 * MAX_BURST).unwrap();
        let queue = opened.queues.remove(0)(&pool).unwrap();
        let mut driver = Self {
            burst: Burst::with_capacity(MAX_BURST),
            link: queue.status().address.kind(),
            queue,
            port: opened.port,
            pool,
            destination: Destination::default(),
            calls: 0,
            opened: std::time::Instant::now(),
        };
        wait_until("the link is up", || {
            driver.service();
            driver.queue.status().up
        });
        driver
    }

    pub(crate) fn address(&self) -> LinkAddress {
        self.queue.status().address
    }

    /// Finds the gateway on a fabric by ARP (RFC 4391 §9.2), and sends to it from then on.
    pub(crate) fn aimed_at_gateway(mut self) -> Self {
        let arp = |operation: u8| [8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, operation];
        let request =
            [&arp(1)[..], self.address().as_bytes(), &SOURCE.octets(), &[0; 20], &GATEWAY.octets()]
                .concat();
        let everyone = self.queue.open_destination(&self.queue.status().broadcast).unwrap();
        let mut gateway = None;
        wait_until("the gateway answers ARP", || {
            self.service();
            let mut buffer = self.pool.take().unwrap();
            buffer.extend_from_slice(&request);
            self.queue.transmit(&mut vec![Packet {
                buffer,
                flags: Flags::default(),
                peer: everyone,
            }]);
            self.queue.receive(&mut self.burst, MAX_BURST);
            let sender =
                |frame: Packet| LinkAddress::from_bytes(frame.strip_prefix(&arp(2))?.get(..20)?);
            gateway = self.burst.drain(..).find_map(sender);
            gateway.is_some()
        });
        self.destination =
            gateway.and_then(|address| self.queue.open_destination(&address)).unwrap();
        self
    }

    fn service(&mut self) {
        self.port.service();
        self.queue.maintain(Instant::from_micros(self.opened.elapsed().as_micros() as i64));
    }

    fn receive(&mut self) {
        self.calls += 1;
        if self.calls == SERVICE_EVERY {
            self.calls = 0;
            self.service();
        }
        self.queue.receive(&mut self.burst, MAX_BURST);
    }
}

impl Source for Driver {
    fn send(&mut self, traffic: &Traffic, first: u64, _: u64) -> u64 {
        // This takes back the buffers of finished sends, and discards the router's own frames.
        self.receive();
        self.burst.clear();
        for number in first..first + MAX_BURST as u64 {
            let Some(mut buffer) = self.pool.take() else { break };
            buffer.reset(HEADROOM - ETHERNET_HEADER, FRAME);
            traffic.write(number, &mut buffer[..FRAME]);
            if self.link == LinkKind::Ipoib {
                buffer.advance(ETHERNET_HEADER - LinkKind::Ipoib.header_len());
                buffer[..4].copy_from_slice(&(u32::from(ethertype::IPV4) << 16).to_be_bytes());
            }
            self.burst.push(Packet { buffer, flags: Flags::default(), peer: self.destination });
        }
        let offered = self.burst.len();
        self.queue.transmit(&mut self.burst);
        let sent = offered - self.burst.len();
        self.burst.clear();
        sent as u64
    }
}

impl Sink for Driver {
    fn drain(&mut self, tally: &mut Tally<'_>) {
        self.receive();
        let len = FRAME - ETHERNET_HEADER + self.link.header_len();
        for frame in self.burst.drain(..) {
            if frame.len() == len && tally.count() {
                tally.check(&frame);
            }
        }
    }
}
