//! Management datagrams (MADs) of the subnet administration class, and where they go.

use alloc::vec::Vec;
use core::net::Ipv6Addr;

use super::field::Field;

/// The size of every MAD.
pub const MAD_LEN: usize = 256;
/// The common header, the RMPP header and the class's own. Every segment repeats them.
pub(super) const HEADERS_LEN: usize = COMPONENT_MASK.end();
/// The data that one MAD carries.
pub(super) const DATA_LEN: usize = MAD_LEN - HEADERS_LEN;

pub(super) const SA_CLASS: u8 = 3;
pub(super) const SA_CLASS_VERSION: u8 = 2;
const VERSIONS_AND_CLASS: [u8; 3] = [1, SA_CLASS, SA_CLASS_VERSION];

const METHOD: Field = Field::first(3, 8);
const STATUS: Field = METHOD.then(16);
const TRANSACTION: Field = Field::first(8, 64);
const ATTRIBUTE: Field = TRANSACTION.then(16);
const ATTRIBUTE_OFFSET: Field = Field::first(44, 16);
const COMPONENT_MASK: Field = Field::first(48, 64);

/// What a message asks for, or answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Method(pub u8);

impl Method {
    /// Reads one record.
    pub const GET: Self = Self(0x01);
    /// Adds a record.
    pub const SET: Self = Self(0x02);
    /// Reads every record that matches.
    pub const GET_TABLE: Self = Self(0x12);
    /// Reads records by a request that may itself be long.
    pub const GET_MULTI: Self = Self(0x14);
    /// Removes a record.
    pub const DELETE: Self = Self(0x15);

    const RESPONSE_BIT: u8 = 0x80;

    /// The method of the answer. A Set is answered as a Get is.
    pub const fn response(self) -> Self {
        Self(if self.0 == Self::SET.0 { Self::GET.0 } else { self.0 } | Self::RESPONSE_BIT)
    }

    pub(super) const fn is_response(self) -> bool {
        self.0 & Self::RESPONSE_BIT != 0
    }

    /// The method of an acknowledgement or abort, which travels against the data.
    pub(super) const fn reversed(self) -> Self {
        Self(self.0 ^ Self::RESPONSE_BIT)
    }

    /// Whether such messages go by RMPP however short they are.
    pub(super) fn is_segmented(self) -> bool {
        [Self::GET_TABLE.response(), Self::GET_MULTI, Self::GET_MULTI.response()].contains(&self)
    }
}

/// The headers of a message, less RMPP's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// What is asked or answered.
    pub method: Method,
    /// Zero, or why a request was refused.
    pub status: u16,
    /// Pairs a response with its request.
    pub transaction: u64,
    /// The kind of record.
    pub attribute: u16,
    /// The distance between a table's records, in units of 8 bytes.
    pub attribute_offset: u16,
    /// Which fields of a request's record count.
    pub components: u64,
}

impl Header {
    /// Gives `None` for anything but a MAD of this class with all its headers.
    pub(super) fn parse(mad: &[u8]) -> Option<Self> {
        let fits = (HEADERS_LEN..=MAD_LEN).contains(&mad.len());
        (fits && mad.starts_with(&VERSIONS_AND_CLASS)).then(|| Self {
            method: Method(METHOD.get(mad)),
            status: STATUS.get(mad),
            transaction: TRANSACTION.get(mad),
            attribute: ATTRIBUTE.get(mad),
            attribute_offset: ATTRIBUTE_OFFSET.get(mad),
            components: COMPONENT_MASK.get(mad),
        })
    }

    /// A MAD holding at most [`DATA_LEN`] bytes of `data`. Its RMPP header is zero.
    pub(super) fn emit(&self, data: &[u8]) -> [u8; MAD_LEN] {
        let mut mad = [0; MAD_LEN];
        mad[..VERSIONS_AND_CLASS.len()].copy_from_slice(&VERSIONS_AND_CLASS);
        METHOD.put(&mut mad, self.method.0);
        STATUS.put(&mut mad, self.status);
        TRANSACTION.put(&mut mad, self.transaction);
        ATTRIBUTE.put(&mut mad, self.attribute);
        ATTRIBUTE_OFFSET.put(&mut mad, self.attribute_offset);
        COMPONENT_MASK.put(&mut mad, self.components);
        mad[HEADERS_LEN..][..data.len()].copy_from_slice(data);
        mad
    }
}

/// A request or response of any length.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// Its headers.
    pub header: Header,
    /// Its records. A message that does not go by RMPP arrives padded with zeros.
    pub data: Vec<u8>,
}

/// The way across a subnet to a port or a group: what an address handle is made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The destination's LID, or the group's.
    pub lid: u16,
    /// The service level.
    pub sl: u8,
    /// The code of the rate not to exceed, or zero for the port's own.
    pub rate: u8,
    /// Which of our LIDs to send from.
    pub path_bits: u8,
    /// The global route header, where one is needed.
    pub global: Option<GlobalRoute>,
}

/// What a global route header (GRH) says. Its source is always the port's first GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The destination.
    pub gid: Ipv6Addr,
    /// The flow label.
    pub flow_label: u32,
    /// The hop limit.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
}

/// A management service on another port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The way there.
    pub route: Route,
    /// Its queue pair.
    pub qpn: u32,
    /// That queue pair's key.
    pub qkey: u32,
    /// The entry of our P_Key table to send with.
    pub pkey_index: u16,
}

impl Peer {
    /// The general services queue pair, which every port has.
    pub const fn general_services(route: Route, pkey_index: u16) -> Self {
        Self { route, qpn: 1, qkey: 0x8001_0000, pkey_index }
    }
}

/// A MAD to be sent.
#[derive(Clone, Debug)]
pub struct Datagram {
    /// Where to.
    pub to: Peer,
    /// Its bytes.
    pub mad: [u8; MAD_LEN],
    /// How long an answer may take. The kernel drops a plain answer that nothing waits for.
    pub answer_within: Option<crate::Duration>,
}
