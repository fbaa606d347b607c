//! PathRecord: how one port reaches another.

use core::net::Ipv6Addr;

use super::{Query, Record};
use crate::FULL_MEMBER;
use crate::ib::field::Field;
use crate::ib::mad::{GlobalRoute, Method, Route};
use crate::ib::port_state::PortState;

const SERVICE_ID_HIGH: Field = Field::first(0, 8);
const SERVICE_ID_LOW: Field = SERVICE_ID_HIGH.then(56);
const DGID: Field = SERVICE_ID_LOW.then(128);
const SGID: Field = DGID.then(128);
const DLID: Field = SGID.then(16);
const SLID: Field = DLID.then(16);
const RAW_TRAFFIC: Field = SLID.then(1);
const RESERVED: Field = RAW_TRAFFIC.then(3);
const FLOW_LABEL: Field = RESERVED.then(20);
const HOP_LIMIT: Field = FLOW_LABEL.then(8);
const TRAFFIC_CLASS: Field = HOP_LIMIT.then(8);
const REVERSIBLE: Field = TRAFFIC_CLASS.then(1);
const PATHS_WANTED: Field = REVERSIBLE.then(7);
const PKEY: Field = PATHS_WANTED.then(16);
const QOS_CLASS: Field = PKEY.then(12);
const SL: Field = QOS_CLASS.then(4);
const MTU_SELECTOR: Field = SL.then(2);
const MTU: Field = MTU_SELECTOR.then(6);
const RATE_SELECTOR: Field = MTU.then(2);
const RATE: Field = RATE_SELECTOR.then(6);
const LIFETIME_SELECTOR: Field = RATE.then(2);
const LIFETIME: Field = LIFETIME_SELECTOR.then(6);

/// A path. The fields are the record's own, with the MTU, rate and lifetime still as codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the specification names them")]
pub struct Path {
    pub dgid: Ipv6Addr,
    pub sgid: Ipv6Addr,
    pub dlid: u16,
    pub slid: u16,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub reversible: bool,
    pub pkey: u16,
    pub qos_class: u16,
    pub sl: u8,
    pub mtu: u8,
    pub rate: u8,
    pub lifetime: u8,
}

impl Path {
    /// Asks for one path within a partition.
    pub fn find(from: Ipv6Addr, to: Ipv6Addr, pkey: u16, traffic_class: u8) -> Query {
        Query::new::<Self>(Method::GET)
            .with(DGID, to)
            .with(SGID, from)
            .with(TRAFFIC_CLASS, traffic_class)
            .with(PATHS_WANTED, 1u8)
            .with(PKEY, pkey | FULL_MEMBER)
    }

    /// How to send along it from `port`. Gives `None` unless it ends at a unicast LID.
    pub(in crate::ib) fn route(&self, port: &PortState) -> Option<Route> {
        let Self { dgid: gid, flow_label, hop_limit, traffic_class, .. } = *self;
        let global = GlobalRoute { gid, flow_label, hop_limit, traffic_class };
        (1..0xc000).contains(&self.dlid).then_some(Route {
            lid: self.dlid,
            sl: self.sl,
            rate: self.rate,
            path_bits: (self.slid & port.path_mask()) as u8,
            global: (hop_limit > 0 || port.needs_grh).then_some(global),
        })
    }
}

impl Record for Path {
    const ATTRIBUTE: u16 = 0x35;
    const LEN: usize = 64;

    fn parse(bytes: &[u8]) -> Self {
        Self {
            dgid: Ipv6Addr::from_bits(DGID.get(bytes)),
            sgid: Ipv6Addr::from_bits(SGID.get(bytes)),
            dlid: DLID.get(bytes),
            slid: SLID.get(bytes),
            flow_label: FLOW_LABEL.get(bytes),
            hop_limit: HOP_LIMIT.get(bytes),
            traffic_class: TRAFFIC_CLASS.get(bytes),
            reversible: REVERSIBLE.get::<u8>(bytes) != 0,
            pkey: PKEY.get(bytes),
            qos_class: QOS_CLASS.get(bytes),
            sl: SL.get(bytes),
            mtu: MTU.get(bytes),
            rate: RATE.get(bytes),
            lifetime: LIFETIME.get(bytes),
        }
    }
}
