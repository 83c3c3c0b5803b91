//! Profiler traces and request logs to workloads and arrivals.
//!
//! Nothing here knows a backend or a scenario.

mod convert;
mod demand;
mod error;
mod job;
mod recording;
mod requests;
mod stored;
mod summary;
mod table;
mod text;
mod trace;

pub use convert::{ImportOptions, Imported, import};
pub use cotenant_core::same_card;
pub use error::ImportError;
pub use job::FoundBy;
pub use recording::import_recording;
pub use requests::{LogError, LogOptions, LogTimes, Place, parse_requests, read_requests};
pub use stored::{Timing, WorkloadError, parse_workload, read_workload};
pub use summary::{JobSummary, Summary};
pub use trace::UNPACKED_LIMIT;
