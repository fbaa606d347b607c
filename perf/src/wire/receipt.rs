//! How the sender of a datagram stream learns what arrived.
//!
//! It asks the discard service before and after the stream, from the stream's own socket. The
//! answer is no longer than the question, and is never itself answered.

/// A 16-byte mark, then big-endian: the stream's token (64 bits), `last` (1) and the count (63).
pub(crate) type Bytes = [u8; 32];

const QUESTION: &[u8; 16] = b"pollwire count ?";
const ANSWER: &[u8; 16] = b"pollwire count =";

/// How many datagrams of one stream have arrived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    /// Tells a stream from an earlier one that came from the same address.
    pub(crate) token: u64,
    /// Asked after the stream. A slow answer to the first question must not pass for this one.
    pub(crate) last: bool,
    pub(crate) count: u64,
}

impl Receipt {
    pub(crate) fn question(self) -> Bytes {
        self.marked(QUESTION)
    }

    #[inline]
    pub(crate) fn read_question(bytes: &[u8]) -> Option<Self> {
        Self::read(bytes, QUESTION)
    }

    pub(crate) fn answer(self) -> Bytes {
        self.marked(ANSWER)
    }

    pub(crate) fn read_answer(bytes: &[u8]) -> Option<Self> {
        Self::read(bytes, ANSWER)
    }

    fn marked(self, mark: &[u8; 16]) -> Bytes {
        let mut bytes = Bytes::default();
        bytes[..16].copy_from_slice(mark);
        bytes[16..24].copy_from_slice(&self.token.to_be_bytes());
        bytes[24..].copy_from_slice(&(u64::from(self.last) << 63 | self.count).to_be_bytes());
        bytes
    }

    #[inline]
    fn read(bytes: &[u8], mark: &[u8; 16]) -> Option<Self> {
        let fields = <&Bytes>::try_from(bytes).ok()?.strip_prefix(mark)?;
        let fields = u128::from_be_bytes(fields.try_into().ok()?);
        let (token, rest) = ((fields >> 64) as u64, fields as u64);
        Some(Self { token, last: rest >> 63 == 1, count: rest & u64::MAX >> 1 })
    }
}
