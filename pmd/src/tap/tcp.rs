//! The fields of a TCP frame that change when it is cut or joined.

use crate::LinkKind;
use crate::checksum;
use crate::ip::{IPV6_HEADER, Outline, protocol};

pub(super) const FIN: u8 = 0x01;
pub(super) const PSH: u8 = 0x08;
pub(super) const ACK: u8 = 0x10;
pub(super) const CWR: u8 = 0x80;

const MIN_HEADER: usize = 20;

/// Where the parts of an unfragmented TCP frame lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub(super) outline: Outline,
    pub(super) ip_at: usize,
    pub(super) tcp_at: usize,
    pub(super) checksum_at: usize,
    pub(super) payload_at: usize,
    pub(super) end: usize,
}

impl Layout {
    pub(super) fn of(frame: &[u8]) -> Option<Self> {
        let (ip_at, outline, checksum_at) = checksum::locate(frame, LinkKind::Ethernet)?;
        if outline.protocol != protocol::TCP {
            return None;
        }
        let (tcp_at, end) = (ip_at + outline.payload_at, ip_at + outline.len);
        let payload_at = tcp_at + usize::from(frame[tcp_at + 12] >> 4) * 4;
        let layout = Self { outline, ip_at, tcp_at, checksum_at, payload_at, end };
        (tcp_at + MIN_HEADER..=end).contains(&payload_at).then_some(layout)
    }

    pub(super) fn flags_at(&self) -> usize {
        self.tcp_at + 13
    }

    pub(super) fn sequence(&self, frame: &[u8]) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|at| frame[self.tcp_at + 4 + at]))
    }

    pub(super) fn set_sequence(&self, frame: &mut [u8], sequence: u32) {
        frame[self.tcp_at + 4..][..4].copy_from_slice(&sequence.to_be_bytes());
    }

    /// Makes the IP header in `frame` tell of a frame that ends at `end`, checksum included.
    pub(super) fn set_end(&self, frame: &mut [u8], end: usize) {
        let (header, len) = (&mut frame[self.ip_at..self.tcp_at], end - self.ip_at);
        if self.outline.v6 {
            header[4..6].copy_from_slice(&((len - IPV6_HEADER) as u16).to_be_bytes());
        } else {
            header[2..4].copy_from_slice(&(len as u16).to_be_bytes());
            checksum::fill_ipv4_header(header);
        }
    }
}
