//! The way to one peer or group, as a queue holds it.

use std::sync::Arc;

use super::adapter::AddressHandle;

/// What a send needs to know.
pub(super) struct Path {
    /// The address of the `ibv_ah`, copied here to save a send two loads.
    pub(super) handle: usize,
    pub(super) qpn: u32,
    pub(super) lid: u16,
    pub(super) _lease: Lease,
}

/// One queue's hold on a handle for one address.
pub(super) type Lease = Arc<Arc<AddressHandle>>;
