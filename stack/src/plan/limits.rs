//! How large a plan may be.

/// The most interfaces in a plan.
pub const MAX_INTERFACES: usize = 4096;
/// The most addresses on one interface.
pub const MAX_ADDRESSES: usize = 256;
/// The most routes in a plan.
pub const MAX_ROUTES: usize = 2_000_000;
/// The most equal-cost next hops of one route.
pub const MAX_NEXT_HOPS: usize = 64;
/// The most rules in a plan.
pub const MAX_RULES: usize = 1024;
