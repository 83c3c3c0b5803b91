//! What a scenario may say of how its request log is read.

use cotenant_core::Nanos;

/// How to read a request log. The default finds out what it can, and refuses what is ambiguous.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogOptions {
    /// The column or key with the times: its name, or its position from 1.
    pub column: Option<String>,
    /// What the times are.
    pub times: Option<LogTimes>,
    /// What a plain number of one means; otherwise the column's name or its magnitude tells, or it is a second.
    pub unit: Option<Nanos>,
    /// Multiplies every time: 0.5 replays the log twice as fast.
    pub time_scale: Option<f64>,
    /// The column or key whose value scales the job.
    pub size_column: Option<String>,
    /// The size at which a job is the workload as written; the mean of the column if absent.
    pub size_reference: Option<f64>,
    /// Whether 03/04/2024 is the third of April.
    pub day_first: Option<bool>,
}

/// What the times of a log are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogTimes {
    /// Instants; the earliest becomes zero.
    Timestamps,
    /// The time since the previous request.
    Gaps,
}
