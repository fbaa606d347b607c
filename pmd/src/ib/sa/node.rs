//! NodeRecord: one for each port that has a LID.

use alloc::string::String;

use super::Record;
use crate::ib::field::Field;

const LID: Field = Field::first(0, 16);
const TYPE: Field = Field::first(6, 8);
const PORTS: Field = TYPE.then(8);
const SYSTEM_GUID: Field = PORTS.then(64);
const NODE_GUID: Field = SYSTEM_GUID.then(64);
const PORT_GUID: Field = NODE_GUID.then(64);
const PORT: Field = Field::first(40, 8);
const VENDOR: Field = PORT.then(24);
const DESCRIPTION_LEN: usize = 64;

/// A port of an adapter, switch or router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// The port's base LID.
    pub lid: u16,
    /// 1 for an adapter, 2 for a switch, 3 for a router.
    pub kind: u8,
    /// How many ports the node has.
    pub ports: u8,
    /// Which of them this is.
    pub port: u8,
    /// The node's GUID.
    pub node_guid: u64,
    /// The port's GUID, which is the low half of its GID.
    pub port_guid: u64,
    /// Whatever the node calls itself. It may hold any character.
    pub description: String,
}

impl Record for Node {
    const ATTRIBUTE: u16 = 0x11;
    const LEN: usize = VENDOR.end() + DESCRIPTION_LEN;

    fn parse(bytes: &[u8]) -> Self {
        let description = bytes[VENDOR.end()..Self::LEN].split(|&byte| byte == 0).next();
        Self {
            lid: LID.get(bytes),
            kind: TYPE.get(bytes),
            ports: PORTS.get(bytes),
            port: PORT.get(bytes),
            node_guid: NODE_GUID.get(bytes),
            port_guid: PORT_GUID.get(bytes),
            description: String::from_utf8_lossy(description.unwrap_or_default()).into_owned(),
        }
    }
}
