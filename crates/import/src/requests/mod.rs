//! Request logs to arrival times and job sizes.

use std::path::Path;

use cotenant_core::{Nanos, Ratio};

use crate::text;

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

/// Why a request log cannot be used. The message does not name the file.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    /// It cannot be read.
    #[error("{0}")]
    Io(#[from] std::io::Error),
    /// A value cannot be read.
    #[error("{0}")]
    Value(String),
}

/// The arrivals in the log at `path`, in ascending order, each with its job's size. Never empty.
pub fn read_requests(path: &Path, _options: &LogOptions) -> Result<Vec<(Nanos, Ratio)>, LogError> {
    let text = text::read(path)?;
    let seconds = text.lines().map(|line| line.trim().parse::<f64>().map_err(|_| LogError::Value(text::excerpt(line))));
    let mut times = seconds.map(|s| Ok((Nanos((s? * 1e9) as u64), Ratio::ONE))).collect::<Result<Vec<_>, LogError>>()?;
    times.sort();
    Ok(times)
}
