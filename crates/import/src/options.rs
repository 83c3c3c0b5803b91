//! What the user says of a trace.

use cotenant_core::Bytes;

use crate::Timing;

/// How to import a trace.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// The GPU whose kernels are taken; needed if several have some.
    pub gpu: Option<u32>,
    /// Whether to drop the host's gaps, as a CUDA graph would.
    pub graph: bool,
    /// The name, or a part of it, of the range that marks a job.
    pub range: Option<String>,
    /// The number of equal jobs that the whole trace holds.
    pub jobs: Option<usize>,
    /// The card's name, for a trace that lacks it.
    pub card: Option<String>,
    /// Times measured alone on parts of the card.
    pub timings: Vec<Timing>,
    /// The most that the trace may unpack to, in place of [`UNPACKED_LIMIT`](crate::UNPACKED_LIMIT).
    pub max_unpacked: Option<Bytes>,
}
