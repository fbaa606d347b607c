//! What comes back from the SA: records, or a reason.

use alloc::vec::Vec;
use core::fmt;

use super::Record;
use crate::ib::agent::TransferError;
use crate::ib::mad::Message;

/// The status of a response that says no.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal(pub u16);

impl Refusal {
    /// The SA is too busy.
    pub const BUSY: Self = Self(0x0001);
    /// The SA is to be asked elsewhere.
    pub const REDIRECT: Self = Self(0x0002);
    /// It is out of memory, or of multicast LIDs.
    pub const NO_RESOURCES: Self = Self(0x0100);
    /// For a join: a field differs from the group's, or the port is too slow or an outsider.
    pub const INVALID: Self = Self(0x0200);
    /// Nothing matches.
    pub const NO_RECORDS: Self = Self(0x0300);
    /// The subnet has no such GID.
    pub const INVALID_GID: Self = Self(0x0500);
    /// For a join: the group does not exist, and too little was said to create it.
    pub const INSUFFICIENT_COMPONENTS: Self = Self(0x0600);
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match *self {
            Self::BUSY => "busy",
            Self::REDIRECT => "redirected to no usable address",
            Self(0x0004) => "unsupported version",
            Self(0x0008 | 0x000c) => "unsupported request",
            Self(0x001c) => "invalid value",
            Self::NO_RESOURCES => "no resources",
            Self::INVALID => "invalid request",
            Self::NO_RECORDS => "no records",
            Self(0x0400) => "too many records",
            Self::INVALID_GID => "invalid GID",
            Self::INSUFFICIENT_COMPONENTS => "insufficient components",
            Self(0x0700) => "denied",
            _ => "unknown reason",
        };
        write!(f, "{meaning}, status {:#06x}", self.0)
    }
}

/// Why a query has no answer, after all its retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SaError {
    /// Nothing came back, or not all of it.
    #[error("asking the subnet administrator failed: {0}")]
    Transfer(TransferError),
    /// The answer was no.
    #[error("the subnet administrator refused ({0})")]
    Refused(Refusal),
    /// The answer does not fit the question.
    #[error("the subnet administrator's answer makes no sense")]
    Malformed,
}

impl SaError {
    /// Whether this says nothing about the thing asked for, so that what we knew still stands.
    pub(in crate::ib) fn is_inconclusive(self) -> bool {
        !matches!(self, Self::Refused(refusal)
            if ![Refusal::BUSY, Refusal::REDIRECT, Refusal::NO_RESOURCES].contains(&refusal))
    }
}

/// The records that did arrive, of a table that may have more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CutShort<R>(pub Vec<R>);

/// A response that says yes.
#[derive(Clone, Debug)]
pub struct Answer {
    pub(super) message: Message,
    pub(super) cut_short: bool,
}

impl Answer {
    /// The record that answers a join, a leave or a path query.
    pub fn record<R: Record>(&self) -> Result<R, SaError> {
        self.message.data.get(..R::LEN).map(R::parse).ok_or(SaError::Malformed)
    }

    /// The records of a table.
    pub fn table<R: Record>(&self) -> Result<Vec<R>, CutShort<R>> {
        let data = &self.message.data;
        let stride = usize::from(self.message.header.attribute_offset) * 8;
        // An empty table has a stride of zero.
        let (records, rest) = if stride < R::LEN {
            (Vec::new(), data.len())
        } else {
            (data.chunks_exact(stride).map(R::parse).collect(), data.len() % stride)
        };
        if self.cut_short || rest != 0 { Err(CutShort(records)) } else { Ok(records) }
    }
}
