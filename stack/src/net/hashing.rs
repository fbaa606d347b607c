//! Tables of fixed size, and the keys for them.

use core::net::IpAddr;

use foldhash::fast::FixedState;

/// A hash table in insertion order, keyed with a secret.
pub(super) type Table<K, V> = indexmap::IndexMap<K, V, FixedState>;

/// A table that will not allocate while it holds at most `limit` entries. Removals leave marks
/// behind, and only a table that is at most half full clears them in place.
pub(super) fn table<K, V>(limit: usize, hasher: &FixedState) -> Table<K, V> {
    Table::with_capacity_and_hasher(2 * limit + 2, hasher.clone())
}

/// Folds an address into 32 bits, keeping neighboring addresses apart.
#[inline]
pub(super) fn fold(address: IpAddr) -> u32 {
    match address {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => {
            let bits = address.to_bits();
            let half = (bits >> 64) as u64 ^ bits as u64;
            (half >> 32) as u32 ^ half as u32
        }
    }
}
