//! What a subnet manager has made of our own port.

use alloc::vec::Vec;
use core::net::Ipv6Addr;

use super::mad::{GlobalRoute, Peer, Route};
use crate::FULL_MEMBER;

/// The partition that the SA is in.
const DEFAULT_PKEY: u16 = 0xffff;
/// The GUID by which a virtual port knows the SA.
const SA_GUID: u128 = 0x0200_0000_0000_0002;

/// How far a port has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// There is no link.
    Down,
    /// There is a link, but no subnet manager has finished with it.
    Unmanaged,
    /// It carries traffic.
    Active,
}

impl Phase {
    /// Reads PortInfo's PortState, which verbs and sysfs both report as it is.
    pub fn from_port_state(state: u32) -> Self {
        match state {
            2 | 3 => Self::Unmanaged,
            4 | 5 => Self::Active,
            _ => Self::Down,
        }
    }
}

/// A port's attributes at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortState {
    /// How far it has come.
    pub phase: Phase,
    /// Its first GID.
    pub gid: Ipv6Addr,
    /// Its base LID.
    pub lid: u16,
    /// How many low bits of a LID choose among paths.
    pub lmc: u8,
    /// Where the subnet manager is.
    pub sm_lid: u16,
    /// The service level that reaches it.
    pub sm_sl: u8,
    /// Whether every packet needs a GRH, as on a virtual function.
    pub needs_grh: bool,
    /// The P_Key table.
    pub pkeys: Vec<u16>,
}

/// Why a port cannot use a partition yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    /// See [`Phase::Down`].
    #[error("the port has no link; check its cable and the switch")]
    NoLink,
    /// See [`Phase::Unmanaged`].
    #[error("no subnet manager has set the port up; start one, such as OpenSM, on the fabric")]
    NoManager,
    /// The P_Key is not in the port's table.
    #[error(
        "the port is not in partition {0:#06x}; add it in the subnet manager's partitions.conf, \
         or name another P_Key"
    )]
    NoPartition(u16),
}

impl PortState {
    /// The index of a partition's key, as a full member if the port is one and else a limited one.
    pub fn pkey_index(&self, pkey: u16) -> Result<u16, NotReady> {
        self.administrator()?;
        self.find(pkey).ok_or(NotReady::NoPartition(pkey | FULL_MEMBER))
    }

    /// Where the SA is.
    pub fn administrator(&self) -> Result<Peer, NotReady> {
        match self.phase {
            Phase::Down => return Err(NotReady::NoLink),
            Phase::Active if self.lid != 0 && self.sm_lid != 0 && !self.gid.is_unspecified() => {}
            _ => return Err(NotReady::NoManager),
        }
        let gid = Ipv6Addr::from_bits(self.gid.to_bits() >> 64 << 64 | SA_GUID);
        let global = GlobalRoute { gid, flow_label: 0, hop_limit: 1, traffic_class: 0 };
        let global = self.needs_grh.then_some(global);
        let route = Route { lid: self.sm_lid, sl: self.sm_sl, global, ..Route::default() };
        Ok(Peer::general_services(route, self.find(DEFAULT_PKEY).unwrap_or(0)))
    }

    fn find(&self, pkey: u16) -> Option<u16> {
        let limited = pkey & !FULL_MEMBER;
        let index_of = |key| self.pkeys.iter().position(|&entry| entry == key);
        // Partition 0 is what fills the table's unused entries.
        let index = index_of(limited | FULL_MEMBER).or(index_of(limited)).filter(|_| limited != 0);
        index?.try_into().ok()
    }

    /// The bits in which one port's LIDs differ.
    pub(super) fn path_mask(&self) -> u16 {
        (1 << self.lmc.min(7)) - 1
    }
}
