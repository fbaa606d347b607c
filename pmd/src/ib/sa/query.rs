//! Questions for the SA: a record, with a mask of the fields in it that count.

use alloc::vec;

use crate::ib::field::Field;
use crate::ib::mad::{Header, Message, Method};

/// A kind of record that the SA keeps.
pub trait Record: Sized {
    /// Its attribute id.
    const ATTRIBUTE: u16;
    /// The bytes that it needs.
    const LEN: usize;

    /// Reads a record. Panics if given fewer than [`LEN`](Self::LEN) bytes.
    fn parse(bytes: &[u8]) -> Self;
}

/// A request. Each kind of record makes its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query(pub(super) Message);

impl Query {
    /// Asks for every record of a kind.
    pub fn table<R: Record>() -> Self {
        Self::new::<R>(Method::GET_TABLE)
    }

    pub(super) fn new<R: Record>(method: Method) -> Self {
        let header = Header { method, attribute: R::ATTRIBUTE, ..Header::default() };
        Self(Message { header, data: vec![0; R::LEN] })
    }

    pub(super) fn with(mut self, field: Field, value: impl Into<u128>) -> Self {
        field.put(&mut self.0.data, value);
        self.0.header.components |= field.component();
        self
    }
}
