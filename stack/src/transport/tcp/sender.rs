//! Decides what a connection sends next, and what it sends again.
//!
//! smoltcp waits a second after a loss, and ignores SACK. Here, gaps are resent as SACK blocks show
//! them (RFC 6675), a silent tail is probed (RFC 8985), and a resend that the peer reports as a
//! duplicate (RFC 2883) undoes the cut in the window and teaches us to wait longer (RFC 3708).

use core::ops::Range;

use smoltcp::time::{Duration, Instant};

use super::congestion::Congestion;
use super::handshake::Offer;
use super::scoreboard::Scoreboard;
use super::segment::{Blocks, NEVER, Segment, Seq, distance, within};
use super::timeout::{Flight, Timeout};
use crate::socket_limits::CongestionControl;

/// The segments that must overtake one before it counts as lost (RFC 5681 §3.2).
const OVERTAKERS: usize = 3;
/// With fewer, a gap counts as a loss after half a round trip, or after this if that is shorter.
const LEAST_REORDER_WAIT: Duration = Duration::from_micros(20);
/// On a path that reorders, only that wait counts, and it may double this often (RFC 8985 §6.2).
const MOST_REORDER_DOUBLINGS: u8 = 4;

/// What every IPv6 path carries, and nearly every IPv4 one; then what every IPv4 path does.
const FALLBACK_MSS: [usize; 2] = [1220, 536];
/// How long a fallback lasts before full segments are tried again.
const FALLBACK_SPELL: Duration = Duration::from_secs(10);

/// A stretch of sequence numbers to send. Its last may be that of the FIN.
pub(super) type Run = Range<Seq>;

/// One response to loss. It is kept when over, in case it proves needless.
struct Episode {
    /// What was in flight when it began. It is over once that is acknowledged.
    flight: Range<Seq>,
    over: bool,
    /// The wait that began it, if it was not a gap.
    timeout: Option<(Flight, Duration)>,
    /// The bytes resent that the peer has not reported as duplicates.
    unrefuted: usize,
    /// The highest byte sent at the last resend. If a later one arrives first, the resend is lost.
    witness: Seq,
    before: Congestion,
}

/// One segment that goes out whatever the congestion window says.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Urgent {
    FirstLoss,
    Tail,
}

pub(super) struct Sender {
    /// The oldest byte that is not acknowledged.
    pub(super) unacknowledged: Seq,
    /// The byte after the highest sent.
    pub(super) sent: Seq,
    /// The byte after the last written.
    pub(super) end: Seq,
    /// Whether a FIN follows that.
    pub(super) closing: bool,
    /// The right edge of the peer's window.
    edge: Seq,
    /// The sequence number of the segment that set it (SND.WL1).
    edge_set_by: Seq,
    pub(super) widest_window: usize,
    pub(super) peer: Offer,
    pub(super) mss: usize,
    /// Until when that may not rise, since larger segments seemed to vanish.
    fallback_until: Instant,
    /// When to resend, or to probe a closed window.
    pub(super) due: Instant,
    /// When a gap has been open for too long to be reordering.
    pub(super) gap_due: Instant,
    /// Expiries of `due` since the last progress.
    strikes: u8,
    duplicate_acks: u8,
    reorder_doublings: u8,
    urgent: Option<Urgent>,
    /// The end of the segment that is being timed, and when it left.
    timed: Option<(Seq, Instant)>,
    /// The first number that the application has had sent since the last poll.
    pub(super) departing: Option<Seq>,
    pub(super) resent_segments: u32,
    pub(super) timeout: Timeout,
    pub(super) congestion: Congestion,
    episode: Option<Episode>,
    board: Scoreboard,
}

impl Sender {
    /// A sender whose SYN, numbered `first`, leaves `now`.
    pub(super) fn new(first: Seq, control: CongestionControl, now: Instant) -> Self {
        let timeout = Timeout::default();
        Self {
            unacknowledged: first,
            sent: first + 1,
            end: first + 1,
            closing: false,
            edge: first + 1,
            edge_set_by: Seq(0),
            widest_window: 0,
            peer: Offer::EVERYTHING,
            mss: 1,
            fallback_until: Instant::ZERO,
            due: now + timeout.get(Flight::Lone),
            gap_due: NEVER,
            strikes: 0,
            duplicate_acks: 0,
            reorder_doublings: 0,
            urgent: None,
            timed: Some((first + 1, now)),
            departing: None,
            resent_segments: 0,
            timeout,
            congestion: Congestion::new(control),
            episode: None,
            board: Scoreboard::new(),
        }
    }

    /// Takes the largest payload that the path carries, which can fall and rise again.
    #[inline]
    pub(super) fn follow_path(&mut self, mss: Option<usize>, now: Instant) {
        let payload = |mss: usize| mss.saturating_sub(self.peer.options_len()).max(1);
        let most = if now < self.fallback_until { self.mss } else { payload(self.peer.mss.into()) };
        self.mss = mss.map_or(self.mss, payload).min(most);
    }

    /// Resends in smaller segments, in case the path drops large ones without a word (RFC 4821 §7.7).
    pub(super) fn suspect_black_hole(&mut self, is_ipv4: bool, now: Instant) {
        let (sizes, largest) = (&FALLBACK_MSS[..=is_ipv4.into()], self.flight().min(self.mss));
        let mut payloads = sizes.iter().map(|mss| mss - self.peer.options_len());
        if let Some(mss) = payloads.find(|&mss| mss < largest && self.strikes > 1) {
            (self.mss, self.fallback_until) = (mss, now + FALLBACK_SPELL);
            self.congestion.collapse(mss);
        }
    }

    /// Notes that the SYN is being sent again.
    pub(super) fn repeat_syn(&mut self, now: Instant) {
        if self.due <= now {
            self.timeout.back_off();
            self.due = now + self.timeout.get(Flight::Lone);
        }
        self.forget_timing();
    }

    /// Takes what is [`departing`](Self::departing), and was sent at `then`, to have left `now`.
    /// Says whether that is all of the flight. If not, the timer is an older byte's, and stays.
    #[inline]
    pub(super) fn postpone(&mut self, then: Instant, now: Instant) -> bool {
        let Some(first) = self.departing.take() else { return false };
        if let Some((_, left)) = self.timed.as_mut().filter(|(end, _)| *end > first) {
            *left = now;
        }
        let is_all = first == self.unacknowledged;
        if is_all && self.due != NEVER {
            self.due += now - then;
        }
        is_all
    }

    /// Takes no round trip from the next ACK, which could answer either of two segments.
    pub(super) fn forget_timing(&mut self) {
        self.timed = None;
    }

    /// Takes the ACK of the SYN, which opened a window of `window` bytes.
    pub(super) fn establish(&mut self, window: usize, now: Instant) {
        (self.unacknowledged, self.due) = (self.sent, NEVER);
        (self.edge, self.widest_window) = (self.sent + window, window);
        self.edge_set_by = self.peer.first;
        self.measure(self.sent, now);
        self.congestion.restart(self.mss);
    }

    #[inline]
    pub(super) fn flight(&self) -> usize {
        distance(self.unacknowledged, self.sent)
    }

    /// How many written bytes are not acknowledged, once the SYN is.
    #[inline]
    pub(super) fn queued(&self) -> usize {
        distance(self.unacknowledged, self.end)
    }

    /// The number after the last that there is to send.
    #[inline]
    fn last(&self) -> Seq {
        self.end + usize::from(self.closing)
    }

    /// Whether everything written, and the FIN if there is one, has been acknowledged.
    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        self.unacknowledged == self.last()
    }

    pub(super) fn is_window_closed(&self) -> bool {
        self.edge <= self.unacknowledged
    }

    /// Whether [`next_run`](Self::next_run) is worth asking.
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.sent != self.last() || self.urgent.is_some() || self.board.may_have_losses()
    }

    /// What may be sent now.
    #[inline]
    pub(super) fn next_run(&mut self, now: Instant) -> Option<Run> {
        let flight = self.flight();
        if self.urgent == Some(Urgent::Tail) {
            return Some(self.sent - flight.min(self.mss)..self.sent);
        }
        let room = self.congestion.window().saturating_sub(self.board.pipe(flight));
        if self.board.may_have_losses() {
            if let Some(lost) = self.board.losses().next() {
                let room = if self.urgent.is_some() { room.max(self.mss) } else { room };
                return self.run(self.unacknowledged + lost.start, lost.len(), room);
            }
            self.board.acquit();
        }
        self.urgent = None;
        let (unsent, window) = (distance(self.sent, self.last()), distance(self.sent, self.edge));
        if flight > 0 || window >= self.mss {
            let room = if flight > 0 { room } else { room.max(self.mss) };
            return self.run(self.sent, unsent, room.min(window));
        }
        if unsent > 0 && window == 0 && self.due == NEVER {
            self.due = now + self.timeout.between_probes(0);
        }
        // No ACK is on its way to widen a narrow window, so it is used as it is.
        self.run(self.sent, unsent.min(window), window)
    }

    /// All `len` bytes if there is `room`, or else whole segments (RFC 9293 §3.8.6.2.1).
    #[inline]
    fn run(&self, start: Seq, len: usize, room: usize) -> Option<Run> {
        let len = if len <= room { len } else { room - room % self.mss };
        (len > 0).then(|| start..start + len)
    }

    /// Notes that the front of the [`next_run`](Self::next_run) has left: if it is a resend, in
    /// `segments` packets.
    #[inline]
    pub(super) fn note_sent(&mut self, run: Run, segments: usize, now: Instant) {
        let restart = self.flight() == 0 || run.start == self.unacknowledged;
        if run.start == self.sent {
            if self.flight() == 0 {
                self.strikes = 0;
            }
            self.sent = run.end;
            self.timed.get_or_insert((run.end.min(run.start + self.mss), now));
        } else {
            if self.urgent.take() != Some(Urgent::Tail) {
                self.board.mark_resent(distance(self.unacknowledged, run.end));
            }
            if let Some(episode) = &mut self.episode {
                episode.unrefuted = episode.unrefuted.saturating_add(run.end - run.start);
                episode.witness = self.sent;
            }
            self.resent_segments = self.resent_segments.saturating_add(segments as u32);
            self.forget_timing();
        }
        // The timer is for the oldest byte, but that of a lone segment would be too long for more.
        let due = now + self.timeout.get(self.flight_kind());
        self.due = if restart { due } else { due.min(self.due) };
    }

    #[inline]
    fn flight_kind(&self) -> Flight {
        if self.flight() > self.mss { Flight::Several } else { Flight::Lone }
    }

    /// Takes the ACK, window and SACK blocks of a segment that the guard has passed.
    #[inline]
    pub(super) fn take_ack(&mut self, segment: &Segment, now: Instant) {
        let header = &segment.header;
        let Some(ack) = header.ack.filter(|&ack| ack >= self.unacknowledged) else { return };
        let (acked, flight) = (ack - self.unacknowledged, self.flight());
        let window = usize::from(header.window) << self.peer.window_scale.unwrap_or(0);
        let is_duplicate =
            acked == 0 && flight > 0 && segment.len == 0 && ack + window == self.edge;
        // An overtaken segment may not pull the edge back (RFC 9293 §3.10.7.4). One that moves it on
        // is always believed: a wrong belief costs a resend, and a wrong doubt could stall for good.
        if acked > 0 || header.seq >= self.edge_set_by || ack + window > self.edge {
            (self.edge, self.edge_set_by) = (ack + window, header.seq);
            self.widest_window = self.widest_window.max(window);
        }
        if acked > 0 {
            self.advance(ack, now);
            if !self.is_recovering() || self.congestion.in_slow_start() {
                self.congestion.grow(acked, flight, self.mss, now);
            }
        }
        if is_duplicate && !self.peer.sack {
            self.duplicate_acks = self.duplicate_acks.saturating_add(1);
        }
        if segment.options.blocks[0].is_some() {
            self.take_blocks(segment.options.blocks, now);
        }
        if self.board.has_gaps() || self.duplicate_acks > 0 || self.is_recovering() {
            self.find_losses(acked > 0, now);
        }
    }

    #[inline]
    fn advance(&mut self, ack: Seq, now: Instant) {
        self.board.advance(ack - self.unacknowledged);
        self.unacknowledged = ack;
        (self.strikes, self.duplicate_acks, self.gap_due) = (0, 0, NEVER);
        self.urgent = self.urgent.filter(|&urgent| urgent != Urgent::Tail);
        self.measure(ack, now);
        self.due =
            if ack == self.sent { NEVER } else { now + self.timeout.get(self.flight_kind()) };
        if let Some(episode) = &mut self.episode {
            episode.over |= ack >= episode.flight.end;
        }
    }

    #[inline]
    fn measure(&mut self, arrived: Seq, now: Instant) {
        if let Some((_, left)) = self.timed.take_if(|&mut (end, _)| end <= arrived) {
            self.timeout.measure(now - left);
            // This segment left after the resends, so they have had their chance to prove needless.
            if self.episode.take_if(|episode| episode.over).is_some() {
                self.timeout.note_loss();
            }
        }
    }

    #[inline]
    fn is_recovering(&self) -> bool {
        self.episode.as_ref().is_some_and(|episode| !episode.over)
    }

    fn take_blocks(&mut self, blocks: Blocks, now: Instant) {
        let (first, sent) = (self.unacknowledged, self.sent);
        let blocks = blocks.map(|it| it.map(|(start, end)| (Seq(start as i32), Seq(end as i32))));
        // RFC 2883 §4: a duplicate comes first, and lies below the ACK or inside the next block.
        if let [Some((start, end)), next, _] = blocks
            && (end <= first || next.is_some_and(|(from, to)| from <= start && end <= to))
        {
            self.take_duplicate(start..end);
        }
        for (start, end) in blocks.into_iter().flatten() {
            if start != first && within(first, start, sent) && within(start, end, sent) {
                self.board.record(start - first..end - first);
                self.measure(end, now);
                // A gap shows that the timeouts were for loss, and not too short.
                self.timeout.end_backoff();
            }
        }
    }

    /// Takes the peer's word that it got `block` twice.
    fn take_duplicate(&mut self, block: Range<Seq>) {
        let refuted = self.episode.take_if(|episode| {
            let is_ours =
                episode.unrefuted > 0 && within(episode.flight.start, block.start, self.sent);
            if is_ours {
                // Our FIN takes a sequence number, but a peer may leave it out of the block.
                let len = distance(block.start, block.end)
                    + usize::from(block.end == self.end && self.closing);
                episode.unrefuted = episode.unrefuted.saturating_sub(len);
            }
            is_ours && episode.unrefuted == 0
        });
        let Some(episode) = refuted else { return };
        (self.congestion, self.fallback_until) = (episode.before, Instant::ZERO);
        self.board.acquit();
        match episode.timeout {
            Some((flight, waited)) => self.timeout.learn(flight, waited),
            None => {
                self.reorder_doublings = (self.reorder_doublings + 1).min(MOST_REORDER_DOUBLINGS)
            }
        }
    }

    fn find_losses(&mut self, advanced: bool, now: Instant) {
        let keeps_order = self.reorder_doublings == 0;
        let highest = self.board.highest();
        match &mut self.episode {
            Some(episode) if !episode.over => {
                self.board.mark_lost(highest);
                // RFC 6582: an ACK that stops short of the episode's end stops at the next loss.
                if advanced && episode.timeout.is_none() && highest == 0 {
                    self.board.mark_lost(self.mss.min(self.sent - self.unacknowledged));
                    self.urgent = Some(Urgent::FirstLoss);
                }
                let leeway = usize::from(self.reorder_doublings) * OVERTAKERS * self.mss;
                if self.unacknowledged + highest > episode.witness + leeway {
                    episode.witness = self.sent;
                    self.board.resend_again();
                }
            }
            _ if keeps_order && self.board.arrived_bytes() > (OVERTAKERS - 1) * self.mss
                || usize::from(self.duplicate_acks) >= OVERTAKERS =>
            {
                self.recover_gaps();
            }
            _ if highest > 0 => {
                let wait = (self.timeout.shortest_round_trip() / 2).max(LEAST_REORDER_WAIT);
                self.gap_due = self.gap_due.min(now + (wait << self.reorder_doublings.into()));
            }
            _ => {}
        }
    }

    /// Takes the open gaps for losses.
    pub(super) fn recover_gaps(&mut self) {
        self.begin_episode(None);
        self.board.mark_lost(self.board.highest().max(self.mss.min(self.flight())));
        (self.urgent, self.gap_due) = (Some(Urgent::FirstLoss), NEVER);
    }

    fn begin_episode(&mut self, timeout: Option<(Flight, Duration)>) {
        if !self.is_recovering() {
            let (flight, before) = (self.unacknowledged..self.sent, self.congestion);
            let witness = self.sent;
            self.episode =
                Some(Episode { flight, over: false, timeout, unrefuted: 0, witness, before });
            self.congestion.cut(self.mss);
        }
    }

    /// Takes the expiry of [`due`](Self::due). With nothing in flight, the caller probes the window.
    pub(super) fn expire(&mut self, now: Instant) {
        self.strikes = self.strikes.saturating_add(1);
        if self.flight() == 0 {
            self.due = now + self.timeout.between_probes(self.strikes);
            return;
        }
        let kind = self.flight_kind();
        let timeout = Some((kind, self.timeout.get(kind)));
        self.begin_episode(timeout);
        if self.strikes > 1 || !self.peer.sack {
            self.congestion.collapse(self.mss);
            self.resend_all();
            if let Some(episode) = &mut self.episode {
                episode.timeout = timeout;
            }
        } else if self.board.has_gaps() {
            self.board.resend_again();
            self.recover_gaps();
        } else {
            // Its ACK will show what else is missing, and it costs one segment if nothing is.
            self.urgent = Some(Urgent::Tail);
        }
        self.timeout.back_off();
        self.due = now + self.timeout.get(kind);
    }

    /// Takes all that is in flight for lost.
    pub(super) fn resend_all(&mut self) {
        self.board = Scoreboard::new();
        self.board.mark_lost(self.flight());
        (self.urgent, self.gap_due) = (Some(Urgent::FirstLoss), NEVER);
    }
}
