//! Cuts an oversize TCP frame into the segments that it stands for.

use pollwire_hugepages::Buffer;

use super::tcp::{CWR, FIN, Layout, PSH};
use super::vnet::Header;
use crate::frame::{self, ETHERNET_AT, MAX_FRAME};
use crate::{Flags, checksum};

/// One oversize frame, given out a segment at a time so that a burst's limit holds.
pub(super) struct Segmenter {
    /// Where the driver puts the frame before [`begin`](Self::begin).
    pub(super) frame: Box<[u8]>,
    cut: Option<Cut>,
}

struct Cut {
    layout: Layout,
    size: usize,
    /// How many segments are out.
    done: usize,
}

impl Segmenter {
    pub(super) fn new() -> Self {
        Self { frame: vec![0; frame::longest_frame(u16::MAX)].into(), cut: None }
    }

    /// Starts on the first `len` bytes of the frame, unless they cannot be cut as `header` says.
    pub(super) fn begin(&mut self, len: usize, header: &Header) -> Option<()> {
        let (layout, size) = (Layout::of(self.frame.get(..len)?)?, header.tcp_segment_size()?);
        if layout.end.min(layout.payload_at + size) > MAX_FRAME {
            return None;
        }
        self.cut = Some(Cut { layout, size, done: 0 });
        Some(())
    }

    pub(super) fn has_more(&self) -> bool {
        self.cut.is_some()
    }

    /// Writes the next segment into `buffer`, if there is one.
    pub(super) fn next(&mut self, buffer: &mut Buffer) -> Option<Flags> {
        let Cut { layout, size, done } = self.cut.take()?;
        let from = layout.payload_at + done * size;
        let to = layout.end.min(from + size);
        buffer.reset(ETHERNET_AT, 0);
        buffer.extend_from_slice(&self.frame[..layout.payload_at]);
        buffer.extend_from_slice(&self.frame[from..to]);
        let end = buffer.len();

        if !layout.outline.v6 {
            let id = &mut buffer[layout.ip_at + 4..][..2];
            let next = u16::from_be_bytes([id[0], id[1]]).wrapping_add(done as u16);
            id.copy_from_slice(&next.to_be_bytes());
        }
        layout.set_end(buffer, end);
        layout
            .set_sequence(buffer, layout.sequence(&self.frame).wrapping_add((done * size) as u32));
        if done > 0 {
            // RFC 3168 §6.1.2: the window is reduced once.
            buffer[layout.flags_at()] &= !CWR;
        }
        if to < layout.end {
            buffer[layout.flags_at()] &= !(FIN | PSH);
            self.cut = Some(Cut { layout, size, done: done + 1 });
        }

        // The field holds the sum of the pseudo-header, which counts the whole frame's length.
        let tcp_len = |end: usize| ((end - layout.tcp_at) as u16).to_be_bytes();
        let field = &mut buffer[layout.checksum_at..][..2];
        let sum = checksum::adjust([!field[0], !field[1]], tcp_len(layout.end), tcp_len(end));
        field.copy_from_slice(&[!sum[0], !sum[1]]);
        Header::unfinished(layout.tcp_at, layout.checksum_at).settle(buffer)
    }
}
