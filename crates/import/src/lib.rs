//! Profiler traces and request logs to workloads and arrivals.
//!
//! Nothing here knows a backend or a scenario.

mod cards;
mod requests;
mod stored;
mod text;

pub use cards::same_card;
pub use requests::{LogError, LogOptions, LogTimes, read_requests};
pub use stored::{WorkloadError, parse_workload, read_workload};
