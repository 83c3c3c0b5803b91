//! What a run came to.

mod explanation;
mod fields;
mod summary;

pub use explanation::{Cause, Delay, Explanation, LateJob};
pub use fields::{Decision, Drops, Latency, Results, TenantResults, VramAction, VramResults};
pub use summary::Verdict;
