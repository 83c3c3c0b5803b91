//! Times are nanoseconds.

/// So many nanoseconds.
pub const MICROSECOND: u64 = 1_000;
/// So many nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;
/// A time that never comes, or a length with no limit.
pub const NEVER: u64 = u64::MAX;
/// A host that takes no longer than this between two launches has not paused.
pub const BRIEF_PAUSE: u64 = 150 * MICROSECOND;
