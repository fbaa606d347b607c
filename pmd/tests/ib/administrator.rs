//! A subnet administrator in miniature. It reads and writes records by their byte offsets.

use std::collections::HashMap;
use std::net::Ipv6Addr;

use pollwire_pmd::Instant;
use pollwire_pmd::ib::{Datagram, Peer};

pub(crate) const PATH: u16 = 0x35;
pub(crate) const GROUP: u16 = 0x38;

/// A request that reached it.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) at: Instant,
    pub(crate) to: Peer,
    pub(crate) method: u8,
    pub(crate) attribute: u16,
    pub(crate) mask: u64,
    /// The MGID or the DGID.
    pub(crate) about: Ipv6Addr,
}

#[derive(Debug)]
pub(crate) struct Administrator {
    pub(crate) lid: u16,
    pub(crate) silent: bool,
    pub(crate) qkey: u32,
    pub(crate) mtu_code: u8,
    pub(crate) next_mlid: u16,
    /// Each group's LID, and the join state that the port holds.
    pub(crate) groups: HashMap<Ipv6Addr, (u16, u8)>,
    pub(crate) ports: HashMap<Ipv6Addr, u16>,
    pub(crate) requests: Vec<Request>,
}

fn gid_at(bytes: &[u8], at: usize) -> Ipv6Addr {
    <[u8; 16]>::try_from(&bytes[at..at + 16]).unwrap().into()
}

impl Administrator {
    pub(crate) fn new(broadcast: Ipv6Addr) -> Self {
        Self {
            lid: 1,
            silent: false,
            qkey: 0xb1b,
            mtu_code: 4,
            next_mlid: 0xc001,
            groups: [(broadcast, (0xc000, 0))].into(),
            ports: HashMap::new(),
            requests: Vec::new(),
        }
    }

    /// Comes back knowing only its broadcast group, under a new LID.
    pub(crate) fn restart(&mut self, broadcast: Ipv6Addr) {
        self.groups.clear();
        self.create(broadcast);
    }

    pub(crate) fn create(&mut self, mgid: Ipv6Addr) -> u16 {
        self.groups.insert(mgid, (self.next_mlid, 0));
        self.next_mlid += 1;
        self.next_mlid - 1
    }

    pub(crate) fn requests_about(&self, gid: Ipv6Addr) -> usize {
        self.requests.iter().filter(|request| request.about == gid).count()
    }

    /// Serves a request from the port with `slid`.
    pub(crate) fn serve(
        &mut self,
        request: &Datagram,
        slid: u16,
        at: Instant,
    ) -> Option<[u8; 256]> {
        let mut mad = request.mad;
        assert_eq!(mad[24..44], [0; 20], "a plain MAD has no RMPP header, and we have no SM_Key");
        assert!(request.answer_within.is_some(), "the kernel would drop the answer");
        let attribute = u16::from_be_bytes([mad[16], mad[17]]);
        let mask = u64::from_be_bytes(mad[48..56].try_into().unwrap());
        let about = gid_at(&mad, if attribute == PATH { 64 } else { 56 });
        self.requests.push(Request { at, to: request.to, method: mad[3], attribute, mask, about });
        if self.silent || request.to.route.lid != self.lid {
            return None;
        }
        let status: u16 = match attribute {
            PATH => self.path(&mut mad[56..], slid),
            _ => self.join(&mut mad[56..], mask),
        };
        mad[3] = 0x81;
        mad[4..6].copy_from_slice(&status.to_be_bytes());
        Some(mad)
    }

    fn path(&self, record: &mut [u8], slid: u16) -> u16 {
        let Some(dlid) = self.ports.get(&gid_at(record, 8)) else { return 0x0300 };
        record[40..42].copy_from_slice(&dlid.to_be_bytes());
        record[42..44].copy_from_slice(&slid.to_be_bytes());
        record[53..56].copy_from_slice(&[5, 0x80 | self.mtu_code, 0x83]);
        0
    }

    fn join(&mut self, record: &mut [u8], mask: u64) -> u16 {
        let (mgid, state) = (gid_at(record, 0), record[48] & 0xf);
        if !self.groups.contains_key(&mgid) {
            match (state, mask & 0x130c7) {
                (1, 0x130c7) => _ = self.create(mgid),
                (1, _) => return 0x0600,
                _ => return 0x0200,
            }
        }
        if mask & 4 != 0 && record[32..36] != self.qkey.to_be_bytes() {
            return 0x0200;
        }
        let (mlid, held) = self.groups.get_mut(&mgid).unwrap();
        *held |= state;
        record[32..36].copy_from_slice(&self.qkey.to_be_bytes());
        record[36..38].copy_from_slice(&mlid.to_be_bytes());
        (record[38], record[42], record[48]) = (0x80 | self.mtu_code, 0x83, 0x20 | *held);
        0
    }
}
