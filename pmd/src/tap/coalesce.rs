//! Joins a run of TCP segments into one oversize frame, which Linux can cut again just as it was.

use super::tcp::{ACK, Layout, PSH};
use super::vnet::Header;
use crate::checksum::Sum;
use crate::ip::Outline;
use crate::{Checksum, Packet};

/// The most segments in a run.
pub(super) const MAX_SEGMENTS: usize = 64;

const DONT_FRAGMENT: u8 = 0x40;

/// Packets that leave as the first one whole, then the payload of each of the others.
pub(super) struct Run {
    pub(super) header: Header,
    pub(super) segments: usize,
    pub(super) payload_at: usize,
}

/// If `packets` starts with several segments that can be joined, makes the first speak for all.
pub(super) fn join(packets: &mut [Packet]) -> Option<Run> {
    let [first, followers @ ..] = packets else { return None };
    let layout = Layout::of(first).filter(|_| !followers.is_empty())?;
    let size = layout.end - layout.payload_at;
    // Cutting makes new IPv4 ids, which is harmless only if nobody may fragment (RFC 6864 §4.1).
    let atomic = layout.outline.v6 || first[layout.ip_at + 6] & DONT_FRAGMENT != 0;
    if size == 0 || !atomic || layout.outline.has_options() || first[layout.flags_at()] != ACK {
        return None;
    }
    if first.len() != layout.end {
        return None;
    }

    let (mut segments, mut end, mut flags) = (1, layout.end, ACK);
    for next in followers.iter().take(MAX_SEGMENTS - 1) {
        let Some(its) = Layout::of(next) else { break };
        let payload = its.end - its.payload_at;
        let sequence = layout.sequence(first).wrapping_add((end - layout.payload_at) as u32);
        let follows = (1..=size).contains(&payload)
            && end + payload <= usize::from(u16::MAX)
            && (its.tcp_at, its.payload_at, its.end)
                == (layout.tcp_at, layout.payload_at, next.len())
            && its.sequence(next) == sequence
            && next[layout.flags_at()] & !PSH == ACK
            && same_headers(first, next, &layout);
        if !follows || !is_intact(next, &its) {
            break;
        }
        (segments, end, flags) = (segments + 1, end + payload, next[layout.flags_at()]);
        if payload < size || flags != ACK {
            break;
        }
    }
    if segments == 1 || !is_intact(first, &layout) {
        return None;
    }

    layout.set_end(first, end);
    first[layout.flags_at()] = flags;
    let whole = Outline { len: end - layout.ip_at, ..layout.outline };
    let pseudo_header = Sum::pseudo_header(&first[layout.ip_at..], &whole).folded();
    first[layout.checksum_at..][..2].copy_from_slice(&pseudo_header);
    let header = Header::unfinished(layout.tcp_at, layout.checksum_at);
    let header = header.segmented(layout.outline.v6, layout.payload_at, size);
    Some(Run { header, segments, payload_at: layout.payload_at })
}

/// Compares all but lengths, IPv4 ids, sequence numbers, TCP flags and checksums.
fn same_headers(a: &[u8], b: &[u8], layout: &Layout) -> bool {
    let &Layout { ip_at: ip, tcp_at: tcp, payload_at, .. } = layout;
    let same = |from: usize, to: usize| a[from..to] == b[from..to];
    let up_to_ports = match layout.outline.v6 {
        true => same(0, ip + 4) && same(ip + 6, tcp + 4),
        false => same(0, ip + 2) && same(ip + 6, ip + 10) && same(ip + 12, tcp + 4),
    };
    up_to_ports && same(tcp + 8, tcp + 13) && same(tcp + 14, tcp + 16) && same(tcp + 18, payload_at)
}

/// Joining discards checksums, so a corrupt segment must go alone for its receiver to reject.
fn is_intact(packet: &Packet, layout: &Layout) -> bool {
    let ip = &packet[layout.ip_at..];
    let header = || Sum::of(&packet[layout.ip_at..layout.tcp_at]);
    let transport = || Sum::pseudo_header(ip, &layout.outline) + Sum::of(&packet[layout.tcp_at..]);
    (layout.outline.v6 || packet.flags.header != Checksum::Unchecked || header().is_valid())
        && (packet.flags.transport != Checksum::Unchecked || transport().is_valid())
}
