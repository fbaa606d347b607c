//! The messages that are timed.
//!
//! One is a sockperf request, so that an echo service and `sockperf server` can both answer it.
//! Its payload is a check word that vouches for the sequence number, and then fixed random bytes.
//! A message too small for that header starts with as much of the sequence number as fits.

use std::hint::cold_path;

use super::sockperf::{self, FLAGS_AT, FROM_CLIENT, HEADER_LEN, WANTS_ANSWER};

/// The bytes that differ from one message to the next: the header and the check word.
const HEAD_LEN: usize = HEADER_LEN + 8;

type Head = [u8; HEAD_LEN];

/// `size` random bytes that sockperf takes for a client's message that wants no answer.
pub(crate) fn one_way(size: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    if let Some(header) = bytes.first_chunk_mut() {
        *header = sockperf::header(FROM_CLIENT, size);
    }
    bytes
}

/// Writes and checks the messages of one measurement.
#[derive(Debug)]
pub(crate) struct Template {
    /// The last message stamped, padded so that it holds a whole head.
    bytes: Vec<u8>,
    stamped: u64,
    size: usize,
    seed: u64,
    /// The flags and length that every reply must have.
    fields: u64,
}

/// A reply of which a TCP stream has brought only a part.
#[derive(Clone, Debug, Default)]
pub(crate) struct Partial {
    head: Head,
    seen: usize,
    damaged: bool,
}

impl Template {
    pub(crate) fn new(size: usize, seed: u64) -> Self {
        let mut bytes = one_way(size, seed);
        bytes.resize(size.max(HEAD_LEN), 0);
        if size >= HEADER_LEN {
            bytes[FLAGS_AT] |= WANTS_ANSWER;
        }
        let fields = fields(bytes.first_chunk().expect("it was padded"));
        let mut template = Self { bytes, stamped: 0, size, seed, fields };
        template.prepare(0);
        template
    }

    /// The bits of a sequence number that a message has room for. They are its tag.
    pub(crate) fn tag_mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.size.min(8))
    }

    /// The message with this sequence number.
    #[inline]
    pub(crate) fn stamp(&mut self, sequence: u64) -> &[u8] {
        if self.stamped != sequence {
            cold_path();
            self.prepare(sequence);
        }
        &self.bytes[..self.size]
    }

    /// Stamps a message ahead of time. Copying bytes that were only just written stalls the
    /// processor, and that would fall inside the round trip.
    #[inline]
    pub(crate) fn prepare(&mut self, sequence: u64) {
        let (check, whole_header) = (self.check_word(sequence), self.size >= HEADER_LEN);
        let head = &mut self.bytes[..HEAD_LEN];
        let number = if whole_header { sequence.to_be_bytes() } else { sequence.to_le_bytes() };
        head[..8].copy_from_slice(&number);
        head[HEADER_LEN..].copy_from_slice(&check);
        self.stamped = sequence;
    }

    /// The tag of a whole reply, or `None` if it is damaged.
    #[inline(always)]
    pub(crate) fn check(&self, reply: &[u8]) -> Option<u64> {
        if reply.len() != self.size {
            return None;
        }
        let Some((head, rest)) = reply.split_first_chunk() else { return self.check_short(reply) };
        self.check_head(head, 8).filter(|_| *rest == self.bytes[HEAD_LEN..])
    }

    /// Cuts a stream into replies, and gives `each` what [`check`](Self::check) would.
    #[inline(always)]
    pub(crate) fn check_stream(
        &self,
        partial: &mut Partial,
        mut bytes: &[u8],
        mut each: impl FnMut(Option<u64>),
    ) {
        while let Some((piece, rest)) = bytes.split_at_checked(self.size - partial.seen) {
            bytes = rest;
            each(if partial.seen == 0 { self.check(piece) } else { self.complete(partial, piece) });
        }
        if !bytes.is_empty() {
            self.extend(partial, bytes);
        }
    }

    fn extend(&self, partial: &mut Partial, piece: &[u8]) {
        let head_left = &mut partial.head[partial.seen.min(HEAD_LEN)..];
        let (head, payload) = piece.split_at(head_left.len().min(piece.len()));
        head_left[..head.len()].copy_from_slice(head);
        partial.seen += piece.len();
        partial.damaged |= !self.bytes[..partial.seen].ends_with(payload);
    }

    #[inline(never)]
    fn complete(&self, partial: &mut Partial, last_piece: &[u8]) -> Option<u64> {
        self.extend(partial, last_piece);
        let Partial { head, damaged, .. } = std::mem::take(partial);
        self.check_short(&head[..self.size.min(HEAD_LEN)]).filter(|_| !damaged)
    }

    /// Checks as much of a head as the messages have room for.
    #[inline(never)]
    fn check_short(&self, start: &[u8]) -> Option<u64> {
        let mut head = Head::default();
        head[..start.len()].copy_from_slice(start);
        if let Some(check_len) = start.len().checked_sub(HEADER_LEN) {
            return self.check_head(&head, check_len as u32);
        }
        let (number, filler) = (*head.first_chunk()?, 8..start.len().max(8));
        (head[filler.clone()] == self.bytes[filler]).then(|| u64::from_le_bytes(number))
    }

    /// Only the first `check_len` bytes of the check word count.
    #[inline(always)]
    fn check_head(&self, head: &Head, check_len: u32) -> Option<u64> {
        let sequence = u64::from_be_bytes(*head.first_chunk()?);
        let wrong_bits =
            u64::from_le_bytes(*head.last_chunk()?) ^ u64::from_le_bytes(self.check_word(sequence));
        (fields(head) == self.fields && wrong_bits.trailing_zeros() >= 8 * check_len)
            .then_some(sequence)
    }

    /// Its first bytes depend on every bit of the sequence number.
    #[inline]
    fn check_word(&self, sequence: u64) -> [u8; 8] {
        (sequence ^ self.seed).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
    }
}

/// The header after the sequence number, but for the flag that sockperf clears in its answer.
#[inline]
fn fields(head: &Head) -> u64 {
    let last_eight = head[HEADER_LEN - 8..].first_chunk().expect("a head holds a header");
    u64::from_le_bytes(*last_eight) >> 16 | u64::from(FROM_CLIENT) << (8 * (FLAGS_AT - 8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_carries_its_tag_wherever_a_stream_is_cut() {
        for size in (1..40).chain([64, 1500]) {
            let mut template = Template::new(size, 7);
            let sequences = [1, 0x1234_5678_9abc, 300];
            let stream = sequences.map(|sequence| template.stamp(sequence).to_vec()).concat();
            for cut in [1, 5, 21, 23, size, stream.len()] {
                let (mut partial, mut tags) = (Partial::default(), Vec::new());
                for bytes in stream.chunks(cut) {
                    template.check_stream(&mut partial, bytes, |tag| tags.push(tag));
                }
                assert_eq!(tags, sequences.map(|sequence| Some(sequence & template.tag_mask())));
            }
        }
    }

    #[test]
    fn any_damaged_byte_is_noticed() {
        let mut template = Template::new(64, 7);
        let message = template.stamp(99).to_vec();
        assert_eq!(template.check(&message[..63]), None);
        for at in 0..message.len() {
            let mut damaged = message.clone();
            damaged[at] ^= 0x80;
            assert_eq!(template.check(&damaged), None, "byte {at}");
            let (mut partial, mut tags) = (Partial::default(), Vec::new());
            for bytes in damaged.chunks(9) {
                template.check_stream(&mut partial, bytes, |tag| tags.push(tag));
            }
            assert_eq!(tags, [None], "byte {at}");
        }
    }
}
