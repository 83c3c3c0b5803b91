//! Profiler traces to workloads.
//!
//! Nothing here knows a backend.

mod convert;
mod demand;
mod error;
mod job;
mod options;
mod recording;
mod summary;
mod trace;
mod warnings;

use cotenant_scenario::{stored, table, text};

pub use convert::{Imported, import};
pub use cotenant_scenario::profile::same_card;
pub use error::ImportError;
pub use job::{FoundBy, GpuTime, LeftOut, Reason};
pub use options::ImportOptions;
pub use recording::import_recording;
pub use stored::{Timing, WorkloadError};
pub use summary::{JobSummary, Summary};
pub use trace::UNPACKED_LIMIT;
