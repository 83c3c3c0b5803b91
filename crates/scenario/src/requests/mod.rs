//! Request logs to arrival times and job sizes.

mod columns;
mod error;
mod headings;
mod json;
mod log;
mod moments;
mod options;
mod separated;
mod server;
#[cfg(test)]
mod tests;
mod times;

use std::path::Path;
use std::sync::Arc;

use cotenant_core::{Nanos, Ratio};

pub use self::error::{LogError, Place};
use self::log::{Log, Row};
pub use self::options::{LogOptions, LogTimes};
use crate::{table, text};

/// What a request log holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Requests {
    /// Their times in ascending order, each with its job's size. Never empty.
    pub arrivals: Arc<[(Nanos, Ratio)]>,
    /// Where the times are from, as in `column "ts", as milliseconds since 1970`.
    pub origin: String,
    /// Whether the times are taken for seconds only because nothing names a unit.
    pub assumes_seconds: bool,
}

impl Requests {
    /// When the last one comes.
    pub fn last(&self) -> Nanos {
        self.arrivals.last().map_or(Nanos::ZERO, |&(at, _)| at)
    }

    /// How many come at `time` or later.
    pub fn count_from(&self, time: Nanos) -> usize {
        self.arrivals.len() - self.arrivals.partition_point(|&(at, _)| at < time)
    }
}

/// The requests in the log at `path`.
pub fn read_requests(path: &Path, options: &LogOptions) -> Result<Requests, LogError> {
    parse_requests(&text::read(path)?, options)
}

/// As [`read_requests`], from the text of a log.
pub fn parse_requests(text: &str, options: &LogOptions) -> Result<Requests, LogError> {
    let scale = positive("time_scale", options.time_scale.unwrap_or(1.0))?;
    positive("unit", options.unit.map_or(1.0, Nanos::as_seconds))?;
    let log = parse(&text.replace("\r\n", "\n").replace('\r', "\n"), options)?;
    let size_column = options.size_column.as_deref().map(|name| log.find(name)).transpose()?;
    let column = match &options.column {
        Some(name) => log.find(name)?,
        None => columns::choose(&log, size_column, options)?,
    };
    let times = times::read(&log, column, options)?;
    let sizes = match size_column {
        Some(column) => sizes(&log, column, options.size_reference)?,
        None => vec![Ratio::ONE; log.rows.len()],
    };
    let scaled = |time: i128| match u64::try_from(time) {
        Ok(time) if scale == 1.0 => Nanos(time),
        _ => Nanos((time as f64 * scale).round() as u64),
    };
    let mut arrivals: Vec<_> = times.values.into_iter().map(scaled).zip(sizes).collect();
    arrivals.sort_by_key(|&(time, _)| time);
    let origin =
        log.origin.clone().unwrap_or_else(|| format!("column {}, as {}", log.list([column]), times.read_as));
    Ok(Requests { arrivals: arrivals.into(), origin, assumes_seconds: times.assumes_seconds })
}

fn parse(text: &str, options: &LogOptions) -> Result<Log, LogError> {
    let column_chosen = options.column.is_some();
    let log = match (!column_chosen).then(|| server::parse(text)).flatten() {
        Some(log) => log?,
        None if json::begins(text) => json::parse(text)?,
        None => separated::parse(text, table::separator(text), column_chosen)?,
    };
    if log.rows.is_empty() { Err(LogError::Empty) } else { Ok(log) }
}

fn positive(option: &'static str, value: f64) -> Result<f64, LogError> {
    if value > 0.0 && value.is_finite() { Ok(value) } else { Err(LogError::NotPositive(option)) }
}

fn sizes(log: &Log, column: usize, reference: Option<f64>) -> Result<Vec<Ratio>, LogError> {
    let marks = log.marks_of(column)?;
    let read = |row: &Row| match log.number(marks, row, row.cell(column))? {
        Some(size) if size.0 >= 0 => Ok(size.as_f64()),
        _ => Err(row.bad(column, "a size of zero or more")),
    };
    let sizes = log.rows.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let reference = match reference {
        Some(reference) => positive("size_reference", reference)?,
        None => positive("size_column", sizes.iter().sum::<f64>() / sizes.len() as f64)?,
    };
    Ok(sizes.into_iter().map(|size| Ratio::from_f64(size / reference).max(Ratio(1))).collect())
}
