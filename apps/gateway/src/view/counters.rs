//! Packets by core, port and fate.

use std::collections::BTreeMap;

use pollwire_stack::Stack;
use serde::{Deserialize, Serialize};

use crate::{Error, Handle};

/// A count for every reason, zeros included.
pub type Reasons = BTreeMap<String, u64>;

/// Everything counted since the start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// The sums over all cores.
    #[serde(flatten)]
    pub total: Fates,
    /// Each core.
    pub cores: Vec<CoreCounters>,
    /// Each port, on each core. These start from zero when the port opens.
    pub ports: Vec<PortCounters>,
    /// Messages to the DHCP relay, by what became of them.
    pub dhcp: Reasons,
}

/// What became of packets: `received + handed_in = forwarded + delivered + handed_out + held +
/// dropped`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fates {
    /// From the ports.
    pub received: u64,
    /// From another core.
    pub handed_in: u64,
    /// Queued on a port.
    pub forwarded: u64,
    /// Taken by the gateway itself, such as ARP and pings.
    pub delivered: u64,
    /// To another core.
    pub handed_out: u64,
    /// Waiting now, for a next hop to answer or for more fragments.
    pub held: u64,
    /// Received and dropped.
    pub dropped: Reasons,
    /// Made here and never sent, or still queued when their port closed.
    pub unsent: Reasons,
}

/// One core.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoreCounters {
    /// Its id.
    pub core: usize,
    /// Its packets.
    #[serde(flatten)]
    pub fates: Fates,
    /// The size of its pool.
    pub buffers: usize,
    /// The buffers that neither a port nor a packet holds.
    pub free_buffers: usize,
}

/// One core's traffic on one port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortCounters {
    /// The port's specification.
    pub port: String,
    /// The core's id.
    pub core: usize,
    /// Frames from the driver.
    pub rx_packets: u64,
    /// Their bytes, link header included.
    pub rx_bytes: u64,
    /// Frames that the driver took.
    pub tx_packets: u64,
    /// Their bytes, link header included.
    pub tx_bytes: u64,
    /// What the driver dropped, before `rx_packets` or after `tx_packets`.
    pub lost: Reasons,
}

fn reasons<R: Into<&'static str>>(counts: impl IntoIterator<Item = (R, u64)>) -> Reasons {
    counts.into_iter().map(|(reason, count)| (reason.into().into(), count)).collect()
}

impl Fates {
    fn add(&mut self, counters: &pollwire_stack::Counters) {
        self.received += counters.received;
        self.handed_in += counters.handed_in;
        self.forwarded += counters.forwarded;
        self.delivered += counters.delivered;
        self.handed_out += counters.handed_out;
        self.held += counters.held;
        for (sums, counts) in
            [(&mut self.dropped, counters.discarded), (&mut self.unsent, counters.unsent)]
        {
            for (reason, count) in reasons(counts) {
                *sums.entry(reason).or_default() += count;
            }
        }
    }
}

impl Handle {
    /// The counters. Each core's are taken at one instant, so they always add up.
    pub fn counters(&self) -> Result<Counters, Error> {
        let (config, mut all) = (self.config(), Counters::default());
        for (index, &core) in self.control().cores().iter().enumerate() {
            let mut ports: Vec<_> = config.ports.keys().map(|&id| (id, None)).collect();
            let read = move |stack: &mut Stack| {
                ports.iter_mut().for_each(|(id, report)| *report = stack.port(*id));
                (stack.counters().clone(), stack.pool().capacity(), stack.pool().available(), ports)
            };
            let (counters, buffers, free_buffers, ports) = self.control().call(index, read)?;
            let mut fates = Fates::default();
            fates.add(&counters);
            all.total.add(&counters);
            all.cores.push(CoreCounters { core, fates, buffers, free_buffers });
            all.ports.extend(ports.into_iter().filter_map(|(id, report)| {
                let (_, counters) = report?;
                Some(PortCounters {
                    port: config.ports[&id].spec.to_string(),
                    core,
                    rx_packets: counters.rx_packets,
                    rx_bytes: counters.rx_bytes,
                    tx_packets: counters.tx_packets,
                    tx_bytes: counters.tx_bytes,
                    lost: reasons(counters.losses),
                })
            }));
        }
        all.ports.sort_by(|one, other| one.port.cmp(&other.port));
        all.dhcp = reasons(self.dhcp_outcomes());
        Ok(all)
    }
}
