//! MCMemberRecord: a multicast group, and one port's place in it.

use core::net::Ipv6Addr;

use super::{Query, Record};
use crate::FULL_MEMBER;
use crate::ib::field::Field;
use crate::ib::mad::{GlobalRoute, Method, Route};

const MGID: Field = Field::first(0, 128);
const PORT_GID: Field = MGID.then(128);
const QKEY: Field = PORT_GID.then(32);
const MLID: Field = QKEY.then(16);
const MTU_SELECTOR: Field = MLID.then(2);
const MTU: Field = MTU_SELECTOR.then(6);
const TRAFFIC_CLASS: Field = MTU.then(8);
const PKEY: Field = TRAFFIC_CLASS.then(16);
const RATE_SELECTOR: Field = PKEY.then(2);
const RATE: Field = RATE_SELECTOR.then(6);
const LIFETIME_SELECTOR: Field = RATE.then(2);
const LIFETIME: Field = LIFETIME_SELECTOR.then(6);
const SL: Field = LIFETIME.then(4);
const FLOW_LABEL: Field = SL.then(20);
const HOP_LIMIT: Field = FLOW_LABEL.then(8);
const SCOPE: Field = HOP_LIMIT.then(4);
const JOIN_STATE: Field = SCOPE.then(4);

const EXACTLY: u8 = 2;

/// A way of belonging to a group. A port may hold several at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum JoinState {
    /// Sends and receives, and keeps the group in being.
    Full = 1,
    /// Only sends. The group must exist, and ends when its last full member goes.
    SendOnly = 4,
}

/// A group. The fields are the record's own, with the MTU, rate and lifetime still as codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the specification names them")]
pub struct Group {
    pub mgid: Ipv6Addr,
    pub port_gid: Ipv6Addr,
    pub qkey: u32,
    pub mlid: u16,
    pub mtu: u8,
    pub traffic_class: u8,
    pub pkey: u16,
    pub rate: u8,
    pub lifetime: u8,
    pub sl: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub scope: u8,
    pub join_state: u8,
}

impl Group {
    /// Joins a group that exists. Repeating a join is harmless.
    pub fn join(mgid: Ipv6Addr, port: Ipv6Addr, pkey: u16, state: JoinState) -> Query {
        Self::membership(Method::SET, mgid, port, state).with(PKEY, pkey | FULL_MEMBER)
    }

    /// Joins another group as a full member, first creating it in this one's likeness if need be
    /// (RFC 4391 §10).
    pub fn join_or_create(&self, mgid: Ipv6Addr, port: Ipv6Addr) -> Query {
        Self::join(mgid, port, self.pkey, JoinState::Full)
            .with(QKEY, self.qkey)
            .with(MTU_SELECTOR, EXACTLY)
            .with(MTU, self.mtu)
            .with(TRAFFIC_CLASS, self.traffic_class)
            .with(RATE_SELECTOR, EXACTLY)
            .with(RATE, self.rate)
            .with(SL, self.sl)
            .with(FLOW_LABEL, self.flow_label)
            .with(HOP_LIMIT, self.hop_limit)
    }

    /// Takes the whole port out of a group, the kernel's IPoIB interface included.
    pub fn leave(mgid: Ipv6Addr, port: Ipv6Addr, state: JoinState) -> Query {
        Self::membership(Method::DELETE, mgid, port, state)
    }

    /// Asks for the table of one group's records, which is empty if there is no such group.
    pub fn find(mgid: Ipv6Addr) -> Query {
        Query::table::<Self>().with(MGID, mgid)
    }

    fn membership(method: Method, mgid: Ipv6Addr, port: Ipv6Addr, state: JoinState) -> Query {
        let query = Query::new::<Self>(method).with(MGID, mgid).with(PORT_GID, port);
        query.with(JOIN_STATE, state as u8)
    }

    /// How to send to it. Gives `None` unless its LID is a multicast one.
    pub(in crate::ib) fn route(&self) -> Option<Route> {
        let Self { mgid: gid, flow_label, hop_limit, traffic_class, .. } = *self;
        (0xc000..0xffff).contains(&self.mlid).then_some(Route {
            lid: self.mlid,
            sl: self.sl,
            rate: self.rate,
            path_bits: 0,
            global: Some(GlobalRoute { gid, flow_label, hop_limit, traffic_class }),
        })
    }
}

impl Record for Group {
    const ATTRIBUTE: u16 = 0x38;
    const LEN: usize = 52;

    fn parse(bytes: &[u8]) -> Self {
        Self {
            mgid: Ipv6Addr::from_bits(MGID.get(bytes)),
            port_gid: Ipv6Addr::from_bits(PORT_GID.get(bytes)),
            qkey: QKEY.get(bytes),
            mlid: MLID.get(bytes),
            mtu: MTU.get(bytes),
            traffic_class: TRAFFIC_CLASS.get(bytes),
            pkey: PKEY.get(bytes),
            rate: RATE.get(bytes),
            lifetime: LIFETIME.get(bytes),
            sl: SL.get(bytes),
            flow_label: FLOW_LABEL.get(bytes),
            hop_limit: HOP_LIMIT.get(bytes),
            scope: SCOPE.get(bytes),
            join_state: JOIN_STATE.get(bytes),
        }
    }
}
