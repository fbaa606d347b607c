//! The kinds of memory that a pool can lie on.

use core::fmt;

/// The kind of memory under a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// Huge pages set aside through `vm.nr_hugepages`.
    Reserved,
    /// Huge pages that the kernel found when asked.
    Transparent,
    /// Base pages.
    Plain,
    /// Memory that the caller brought.
    Supplied,
}

impl fmt::Display for Backing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reserved => "reserved huge pages",
            Self::Transparent => "transparent huge pages",
            Self::Plain => "plain pages",
            Self::Supplied => "the caller's memory",
        })
    }
}
