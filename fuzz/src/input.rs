//! The fuzzer's bytes, read as a series of choices.

use std::borrow::Cow;

/// Each choice takes a fixed number of bytes from the front, so that a small change to the input is
/// a small change to the run, and code can write seeds. Past the end come zeros.
pub struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    /// Up to `len` bytes.
    pub fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap()
    }

    /// As many bytes as the next one says.
    pub fn bytes(&mut self) -> &'a [u8] {
        let len = self.u8();
        self.take(len.into())
    }

    pub fn rest(&mut self) -> &'a [u8] {
        self.take(usize::MAX)
    }

    pub fn text(&mut self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.rest())
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        let bytes = self.take(N);
        std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
    }

    pub fn u8(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    pub fn u16(&mut self) -> u16 {
        u16::from_le_bytes(self.array())
    }

    pub fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.array())
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (if bound <= 256 { self.u8().into() } else { usize::from(self.u16()) }) % bound
    }

    pub fn bool(&mut self) -> bool {
        self.one_in(2)
    }

    /// Never true of a zero.
    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Usually leaves `bytes` alone. Otherwise changes a few among the first 256, or their length.
    pub fn damage(&mut self, bytes: &mut Vec<u8>) {
        while self.one_in(4) && !bytes.is_empty() {
            let (at, value) = (usize::from(self.u8()) % bytes.len(), self.u8());
            match self.below(8) {
                0 => bytes.truncate(at),
                1 => bytes.resize(bytes.len() + at, value),
                _ => bytes[at] = value,
            }
        }
    }
}
