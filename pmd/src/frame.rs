//! The sizes of frame that a pool buffer holds and a link carries.

use pollwire_hugepages::{CAPACITY, HEADROOM};

#[cfg(feature = "std")]
use crate::OpenError;
use crate::ip::ethertype;
use crate::{LinkKind, Loss, Status};

const VLAN_TAG: usize = 4;

/// Where a received Ethernet frame starts in its buffer.
pub(crate) const ETHERNET_AT: usize = HEADROOM - LinkKind::Ethernet.header_len();

/// The longest Ethernet frame that a buffer receives.
pub(crate) const MAX_FRAME: usize = CAPACITY - ETHERNET_AT;

/// The largest IP MTU whose frames fit a buffer, tagged or not.
pub(crate) const MAX_MTU: u16 = (CAPACITY - HEADROOM - VLAN_TAG) as u16;

/// The longest Ethernet frame at `mtu`.
#[cfg(feature = "std")]
pub(crate) const fn longest_frame(mtu: u16) -> usize {
    LinkKind::Ethernet.header_len() + VLAN_TAG + mtu as usize
}

/// Refuses a `wanted` MTU that no buffer holds.
#[cfg(feature = "std")]
pub(crate) fn check_buffers_hold(wanted: Option<u16>) -> Result<(), OpenError> {
    match wanted {
        Some(mtu) if mtu > MAX_MTU => Err(OpenError::new(
            format!("an MTU of {mtu} does not fit a packet buffer"),
            format!("use {MAX_MTU} or less"),
        )),
        _ => Ok(()),
    }
}

/// Why a link in this `status` cannot send `frame`, if it cannot.
#[inline]
pub(crate) fn refusal(frame: &[u8], status: &Status) -> Option<Loss> {
    let link = status.address.kind();
    let tagged =
        link == LinkKind::Ethernet && frame.get(12..14) == Some(&ethertype::VLAN.to_be_bytes());
    let header = link.header_len() + if tagged { VLAN_TAG } else { 0 };
    if !status.up {
        Some(Loss::TxLinkDown)
    } else if !(header..=header + usize::from(status.mtu)).contains(&frame.len()) {
        Some(Loss::TxBadLength)
    } else {
        None
    }
}
