//! sockperf's messages: a sequence number (8 bytes), flags (2) and the whole length (4), all
//! big-endian, and then any payload. The answer is the same message without the client flag.

/// The bytes before the payload.
pub(crate) const HEADER_LEN: usize = 14;

/// Where the only byte of the flags that is in use lies.
pub(crate) const FLAGS_AT: usize = 9;

/// The message is not an answer.
pub(crate) const FROM_CLIENT: u8 = 1;
/// The client wants an answer.
pub(crate) const WANTS_ANSWER: u8 = 2;
/// The message only warms the path, and gets no answer.
const WARM_UP: u8 = 4;

pub(crate) type Header = [u8; HEADER_LEN];

/// The header of message 0.
pub(crate) fn header(flags: u8, len: usize) -> Header {
    let mut header = [0; HEADER_LEN];
    header[FLAGS_AT] = flags;
    header[10..].copy_from_slice(&(len as u32).to_be_bytes());
    header
}

/// The header to answer with, if the message asks for an answer.
pub(crate) fn answer(mut header: Header) -> Option<Header> {
    let flags = header[FLAGS_AT] & (FROM_CLIENT | WANTS_ANSWER | WARM_UP);
    header[FLAGS_AT] &= !FROM_CLIENT;
    (flags == FROM_CLIENT | WANTS_ANSWER).then_some(header)
}

/// Answers a TCP stream of messages as its bytes pass, so that none is ever held whole.
#[derive(Debug, Default)]
pub(crate) struct Answerer {
    header: Header,
    header_seen: usize,
    payload_left: usize,
    answering: bool,
}

impl Answerer {
    /// Appends what `bytes` call for to `answers`. Gives `false` if they are not messages.
    pub(crate) fn feed(&mut self, mut bytes: &[u8], answers: &mut Vec<u8>) -> bool {
        while !bytes.is_empty() {
            let (payload, rest) = bytes.split_at(self.payload_left.min(bytes.len()));
            self.payload_left -= payload.len();
            if self.answering {
                answers.extend_from_slice(payload);
            }
            let (part, rest) = rest.split_at((HEADER_LEN - self.header_seen).min(rest.len()));
            self.header[self.header_seen..][..part.len()].copy_from_slice(part);
            self.header_seen += part.len();
            bytes = rest;
            if self.header_seen == HEADER_LEN {
                let [.., a, b, c, d] = self.header;
                let len = u32::from_be_bytes([a, b, c, d]) as usize;
                let Some(payload_left) = len.checked_sub(HEADER_LEN) else { return false };
                let answer = answer(self.header);
                answers.extend(answer.iter().flatten());
                *self = Self { payload_left, answering: answer.is_some(), ..Self::default() };
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(flags: u8, payload: &[u8]) -> Vec<u8> {
        [&header(flags, HEADER_LEN + payload.len())[..], payload].concat()
    }

    #[test]
    fn only_requests_are_answered_wherever_the_stream_is_cut() {
        let stream = [(3, "one"), (1, "quiet"), (7, "warm"), (3, ""), (2, "answer"), (3, "last")];
        let stream = stream.map(|(flags, text)| message(flags, text.as_bytes())).concat();
        let expected = [message(2, b"one"), message(2, b""), message(2, b"last")].concat();
        for cut in 1..=stream.len() {
            let (mut answerer, mut answers) = (Answerer::default(), Vec::new());
            assert!(stream.chunks(cut).all(|bytes| answerer.feed(bytes, &mut answers)));
            assert_eq!(answers, expected, "in pieces of {cut}");
        }
    }

    #[test]
    fn a_length_shorter_than_the_header_is_refused() {
        assert!(!Answerer::default().feed(&header(3, 13), &mut Vec::new()));
    }
}
