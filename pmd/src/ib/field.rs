//! Big-endian bit fields, laid end to end as the InfiniBand specification tabulates them.

/// One field of a header or record, of at most 128 bits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    start: usize,
    bits: usize,
    position: u32,
}

impl Field {
    /// The first field of a structure that begins `offset` bytes into its buffer.
    pub(super) const fn first(offset: usize, bits: usize) -> Self {
        Self { start: offset * 8, bits, position: 0 }
    }

    /// The field that follows this one.
    pub(super) const fn then(self, bits: usize) -> Self {
        Self { start: self.start + self.bits, bits, position: self.position + 1 }
    }

    /// The bytes that a buffer needs to hold this field.
    pub(super) const fn end(self) -> usize {
        (self.start + self.bits).div_ceil(8)
    }

    /// This field's bit in a query's component mask, which numbers a record's fields in order.
    pub(super) const fn component(self) -> u64 {
        1 << self.position
    }

    /// Reads the field. Panics unless `bytes` reaches its [`end`](Self::end) and `T` is as wide.
    pub(super) fn get<T: TryFrom<u128>>(self, bytes: &[u8]) -> T {
        let bit = |at: usize| u128::from(bytes[at / 8] >> (7 - at % 8) & 1);
        let value = (self.start..self.start + self.bits).fold(0, |value, at| value << 1 | bit(at));
        T::try_from(value).ok().expect("the type is as wide as the field")
    }

    /// Writes the low bits of `value` to a field that is still zero.
    pub(super) fn put(self, bytes: &mut [u8], value: impl Into<u128>) {
        let value = value.into();
        for (shift, at) in (self.start..self.start + self.bits).rev().enumerate() {
            bytes[at / 8] |= u8::from(value >> shift & 1 != 0) << (7 - at % 8);
        }
    }
}
