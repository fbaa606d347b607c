//! The header before each frame, which tells of work left undone (virtio 1.2 §5.1.6).

use crate::checksum::{self, Sum};
use crate::ip::Outline;
use crate::{Checksum, Flags, LinkKind};

pub(super) const LEN: usize = 10;

const NEEDS_CHECKSUM: u8 = 1;
const DATA_VALID: u8 = 2;

const GSO_TCP_V4: u8 = 1;
const GSO_TCP_V6: u8 = 4;
const GSO_ECN: u8 = 0x80;

/// `virtio_net_hdr`. A TAP uses the machine's byte order.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Header {
    flags: u8,
    gso_type: u8,
    headers_len: u16,
    segment_size: u16,
    checksum_from: u16,
    checksum_offset: u16,
}

impl Header {
    pub(super) fn read(bytes: &[u8; LEN]) -> Self {
        let word = |at: usize| u16::from_ne_bytes([bytes[at], bytes[at + 1]]);
        Self {
            flags: bytes[0],
            gso_type: bytes[1],
            headers_len: word(2),
            segment_size: word(4),
            checksum_from: word(6),
            checksum_offset: word(8),
        }
    }

    pub(super) fn to_bytes(self) -> [u8; LEN] {
        let words = [self.headers_len, self.segment_size, self.checksum_from, self.checksum_offset];
        let [[a, b], [c, d], [e, f], [g, h]] = words.map(u16::to_ne_bytes);
        [self.flags, self.gso_type, a, b, c, d, e, f, g, h]
    }

    /// Leaves the TCP or UDP checksum of `frame` to the kernel, which skips it for local delivery.
    pub(super) fn leaving_checksum(frame: &mut [u8]) -> Self {
        let Some((ip_at, outline, field)) = transport(frame) else { return Self::default() };
        let pseudo_header = Sum::pseudo_header(&frame[ip_at..], &outline).folded();
        frame[field..field + 2].copy_from_slice(&pseudo_header);
        Self::unfinished(ip_at + outline.payload_at, field)
    }

    /// Says that the sum from `from` on is still to be added to the `field` at that offset.
    pub(super) fn unfinished(from: usize, field: usize) -> Self {
        let (checksum_from, checksum_offset) = (from as u16, (field - from) as u16);
        Self { flags: NEEDS_CHECKSUM, checksum_from, checksum_offset, ..Self::default() }
    }

    /// Adds that the frame stands for TCP segments of `size` bytes, after `headers_len` of headers.
    pub(super) fn segmented(self, v6: bool, headers_len: usize, size: usize) -> Self {
        let gso_type = if v6 { GSO_TCP_V6 } else { GSO_TCP_V4 };
        Self { gso_type, headers_len: headers_len as u16, segment_size: size as u16, ..self }
    }

    /// Whether the frame stands for several.
    pub(super) fn is_oversize(&self) -> bool {
        self.gso_type != 0
    }

    /// The payload of each, if they are TCP segments.
    pub(super) fn tcp_segment_size(&self) -> Option<usize> {
        let tcp = matches!(self.gso_type & !GSO_ECN, GSO_TCP_V4 | GSO_TCP_V6);
        (tcp && self.segment_size > 0).then_some(self.segment_size.into())
    }

    /// The checksum status of a received `frame`, or `None` if this header does not fit it.
    ///
    /// An unfinished sum that [`Flags`] cannot describe, such as one inside a tunnel, is finished.
    pub(super) fn settle(&self, frame: &mut [u8]) -> Option<Flags> {
        let status = |transport| Some(Flags { transport, ..Flags::default() });
        if self.flags & NEEDS_CHECKSUM == 0 {
            let verified = self.flags & DATA_VALID != 0 && transport(frame).is_some();
            return status(if verified { Checksum::Verified } else { Checksum::Unchecked });
        }
        let from = usize::from(self.checksum_from);
        let field = from + usize::from(self.checksum_offset);
        // A source route changes the pseudo-header, so only the kernel's partial sum is right then.
        if transport(frame).is_some_and(|(_, outline, at)| at == field && !outline.has_options()) {
            return status(Checksum::Unfilled);
        }
        let sum = match Sum::of(frame.get(from..)?).checksum() {
            // The two zeros are the same to TCP, and only this one is a checksum to UDP.
            [0, 0] => [0xff; 2],
            sum => sum,
        };
        frame.get_mut(field..field + 2)?.copy_from_slice(&sum);
        status(Checksum::Unchecked)
    }
}

fn transport(frame: &[u8]) -> Option<(usize, Outline, usize)> {
    checksum::locate(frame, LinkKind::Ethernet)
}
