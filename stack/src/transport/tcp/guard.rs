//! Decides what smoltcp may see of a peer's segment.
//!
//! Exposed directly, smoltcp 0.14.0 can be crashed or hung by a peer. This is the list of its
//! defects and of what keeps each away. Defect N has a test named `defect_N_…` in
//! `tests/sockets/defects.rs`.
//!
//! | # | Defect | Kept away by |
//! |---|---|---|
//! | 1 | It reads its SYN's window as scaled, and writes past its ring | `Engine::establish` notes the true edge, and [`screen`] cuts there |
//! | 2 | A FIN past the window, then a segment 2³¹ away, panics | [`screen`] passes neither |
//! | 3 | It honours the FIN of a segment that it cuts short | [`screen`] takes the FIN off |
//! | 4 | A zero window on the ACK of its FIN makes it send for ever | It is asked for one segment at a time, and none that it offers by itself is sent |
//! | 5 | After a timeout its ACKs carry an old sequence number | `Connection::acknowledge` writes the highest sent |
//! | 6 | A fast retransmit into a full device loses its timer | [`Passage::is_news`] hides duplicate ACKs, and its device is never full |
//! | 7 | A window that closes and reopens loses its timer | `Engine::feed` shows it no zero window |
//! | 8 | After three duplicate ACKs it never resends a lone FIN | `Connection::send_run` sends a lone FIN without it |
//! | 9 | Any RST in the window resets, and a SYN goes unanswered | [`screen`] follows RFC 5961, and passes neither |
//! | 10 | It drops data that carries an old ACK | [`screen`] raises the ACK |
//! | 11 | It answers a SYN to a broadcast address | The network layer delivers only unicast TCP |

use super::segment::{Control, Segment, Seq, distance, within};

/// Where a connection's two sequences stand.
pub(super) struct Bounds {
    /// The next byte expected.
    pub(super) next: Seq,
    /// The right edge of the receive window.
    pub(super) edge: Seq,
    /// How far behind `next` an honest segment can start.
    pub(super) receive_span: usize,
    /// Whether the peer's FIN has been taken.
    pub(super) finished: bool,
    /// The oldest byte that is not acknowledged.
    pub(super) unacknowledged: Seq,
    /// The byte after the highest sent.
    pub(super) sent: Seq,
    /// How far behind `unacknowledged` an honest ACK can lie.
    pub(super) send_span: usize,
}

/// What to do with a segment.
pub(super) enum Verdict {
    Pass(Passage),
    /// The peer has aborted.
    Reset,
    /// Drop it, and tell the peer where we stand (RFC 5961).
    Challenge,
    Drop,
}

/// The part of a segment that is safe to feed in.
pub(super) struct Passage {
    pub(super) seq: Seq,
    pub(super) ack: Seq,
    /// The bytes at the front of the payload that we already have.
    pub(super) stale: usize,
    /// The bytes after those that fit in the window.
    pub(super) len: usize,
    pub(super) fin: bool,
}

impl Passage {
    /// Whether smoltcp has anything to learn from it.
    #[inline]
    pub(super) fn is_news(&self, bounds: &Bounds) -> bool {
        // Defect 6 starts with duplicate ACKs.
        self.len > 0 || self.fin || self.ack != bounds.unacknowledged
    }
}

/// Judges a segment on an established connection.
#[inline]
pub(super) fn screen(segment: &Segment, bounds: &Bounds) -> Verdict {
    let (seq, control) = (segment.header.seq, segment.header.control);
    // Defect 9 (RFC 5961 §3.2 and §4.2).
    match control {
        Control::Rst if seq == bounds.next => return Verdict::Reset,
        Control::Rst if within(bounds.next, seq, bounds.edge) => return Verdict::Challenge,
        Control::Rst => return Verdict::Drop,
        Control::Syn => return Verdict::Challenge,
        _ => {}
    }
    let Some(ack) = segment.header.ack else { return Verdict::Drop };
    // Defect 2, and RFC 5961 §5.2. A peer that has probed our window is one byte past its edge.
    if !within(bounds.next - bounds.receive_span, seq, bounds.edge + 1)
        || !within(bounds.unacknowledged - bounds.send_span, ack, bounds.sent)
    {
        return Verdict::Challenge;
    }

    // Defect 1.
    let edge = if bounds.finished { bounds.next } else { bounds.edge };
    let end = seq + segment.len;
    let (start, stale) = (seq.max(bounds.next), distance(seq, bounds.next).min(segment.len));
    let len = distance(start, end.min(edge));
    // Defects 2 and 3: a FIN counts only in order, and only with room of its own in the window.
    let fin = control == Control::Fin && within(seq, bounds.next, end) && end < edge;
    // Defect 10.
    let ack = ack.max(bounds.unacknowledged);
    Verdict::Pass(Passage { seq: if len > 0 { start } else { bounds.next }, ack, stale, len, fin })
}
