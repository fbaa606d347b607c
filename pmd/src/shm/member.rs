//! Who is who on a fabric, and who may talk to whom.

use std::net::Ipv6Addr;

use crate::{FULL_MEMBER, IpoibAddress};

/// One queue pair. A port's queue pairs share its LID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Member {
    pub(super) lid: u16,
    pub(super) qpn: u32,
}

impl Member {
    /// InfiniBand keeps queue pairs 0 and 1 for management.
    pub(super) const FIRST_QPN: u32 = 2;
    /// The highest unicast LID.
    pub(super) const LAST_LID: u16 = 0xbfff;

    pub(super) fn gid(self) -> Ipv6Addr {
        // A locally administered GUID that ends in the LID.
        Ipv6Addr::new(0xfe80, 0, 0, 0, 0x0273, 0x686d, 0, self.lid)
    }

    pub(super) fn address(self) -> IpoibAddress {
        IpoibAddress::new(self.qpn, self.gid())
    }

    pub(super) fn gets_multicast(self) -> bool {
        self.qpn == Self::FIRST_QPN
    }
}

/// The keys that a queue pair sends with, and checks what it receives against.
#[derive(Clone, Copy, Debug)]
pub(super) struct Keys {
    pub(super) pkey: u16,
    pub(super) qkey: u32,
}

impl Keys {
    /// P_Keys match on 15 bits, and two limited members cannot talk to each other.
    #[inline]
    pub(super) fn admit(self, sender: Self) -> bool {
        (self.pkey ^ sender.pkey) & !FULL_MEMBER == 0
            && (self.pkey | sender.pkey) & FULL_MEMBER != 0
            && self.qkey == sender.qkey
    }
}
