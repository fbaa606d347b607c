//! The messages that are timed.
//!
//! One is a sockperf request, so that an echo service and `sockperf server` can both answer it.
//! Its payload is a check word that vouches for the sequence number, and then fixed random bytes.
//! A message too small for that header starts with as much of the sequence number as fits.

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
    stamped: Option<u64>,
    size: usize,
    seed: u64,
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
        Self { bytes, stamped: None, size, seed }
    }

    /// The bits of a sequence number that a message has room for. They are its tag.
    pub(crate) fn tag_mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.size.min(8))
    }

    /// The message with this sequence number.
    #[inline]
    pub(crate) fn stamp(&mut self, sequence: u64) -> &[u8] {
        if self.stamped != Some(sequence) {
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
        self.stamped = Some(sequence);
    }

    /// The tag of a whole reply, or `None` if it is damaged.
    #[inline]
    pub(crate) fn check(&self, reply: &[u8]) -> Option<u64> {
        if reply.len() != self.size {
            return None;
        }
        match reply.split_first_chunk() {
            Some((head, rest)) => self.check_head(head).filter(|_| *rest == self.bytes[HEAD_LEN..]),
            None => {
                let mut head = Head::default();
                head[..reply.len()].copy_from_slice(reply);
                self.check_head(&head)
            }
        }
    }

    /// Cuts a stream into replies, and gives `each` what [`check`](Self::check) would.
    #[inline]
    pub(crate) fn check_stream(
        &self,
        partial: &mut Partial,
        mut bytes: &[u8],
        mut each: impl FnMut(Option<u64>),
    ) {
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at((self.size - partial.seen).min(bytes.len()));
            bytes = rest;
            if piece.len() == self.size {
                each(self.check(piece));
                continue;
            }
            let head_left = &mut partial.head[partial.seen.min(HEAD_LEN)..];
            let (head, payload) = piece.split_at(head_left.len().min(piece.len()));
            head_left[..head.len()].copy_from_slice(head);
            partial.seen += piece.len();
            partial.damaged |= !self.bytes[..partial.seen].ends_with(payload);
            if partial.seen == self.size {
                let Partial { head, damaged, .. } = std::mem::take(partial);
                each(self.check_head(&head).filter(|_| !damaged));
            }
        }
    }

    /// `head` is padded with zeros if the message is shorter.
    #[inline]
    fn check_head(&self, head: &Head) -> Option<u64> {
        let number = *head.first_chunk()?;
        if self.size < HEADER_LEN {
            let filler = 8..self.size.max(8);
            return (head[filler.clone()] == self.bytes[filler])
                .then(|| u64::from_le_bytes(number));
        }
        let sequence = u64::from_be_bytes(number);
        let mut fields: [u8; 6] = *head[8..].first_chunk()?;
        fields[FLAGS_AT - 8] |= FROM_CLIENT;
        let wrong_bits =
            u64::from_le_bytes(*head.last_chunk()?) ^ u64::from_le_bytes(self.check_word(sequence));
        let bits_present = 8 * (self.size - HEADER_LEN).min(8) as u32;
        (fields == self.bytes[8..HEADER_LEN] && wrong_bits.trailing_zeros() >= bits_present)
            .then_some(sequence)
    }

    /// Its first bytes depend on every bit of the sequence number.
    #[inline]
    fn check_word(&self, sequence: u64) -> [u8; 8] {
        (sequence ^ self.seed).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
    }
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
