//! Request logs to arrival times and job sizes.

mod rows;
#[cfg(test)]
mod tests;
mod times;

use std::path::Path;

use cotenant_core::{Nanos, Ratio};

pub use self::rows::Place;
use self::rows::{Log, Row, SAMPLE_ROWS};
use crate::table::{self, Marks, Moment, Number, parse_moment};
use crate::text::{self, excerpt};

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
#[allow(missing_docs, reason = "the messages say what the variants and their fields are")]
pub enum LogError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("it is not valid JSON or JSON Lines: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it has no requests: no row holds a number or a date")]
    Empty,
    #[error("it has no column \"{wanted}\"; its columns are {columns}")]
    NoSuchColumn { wanted: String, columns: String },
    #[error("it is not clear which column has the arrival times; set `column` to one of {columns}")]
    WhichColumn { columns: String },
    #[error("{place}: found \"{value}\", expected {expected}")]
    Value { place: Place, value: String, expected: &'static str },
    #[error(
        "{place} has more cells than the header; if its numbers have commas in them, \
         quote them or separate the columns with semicolons"
    )]
    ExtraCells { place: Place },
    #[error(
        "{place} opens a quote that is never closed; close it, or copy the file again if it was cut short"
    )]
    OpenQuote { place: Place },
    #[error(
        "{place} is ambiguous: it may be two columns or one number with a decimal comma; \
         add a header row, or set `column` if they are columns"
    )]
    CommaOrColumns { place: Place },
    #[error(
        "{place}: \"{value}\" is ambiguous: it may be {one} or {other}; \
         save the log with decimal points, commas between columns and no thousands separators"
    )]
    DecimalMark { place: Place, value: String, one: f64, other: f64 },
    #[error(
        "{place}: \"{value}\" makes its column ambiguous: one mark both groups thousands and starts fractions there; \
         save the log with decimal points, commas between columns and no thousands separators"
    )]
    MixedMarks { place: Place, value: String },
    #[error(
        "{place}: \"{value}\" is ambiguous: the day or the month may come first; set `day_first` to true or false"
    )]
    DayOrMonth { place: Place, value: String },
    #[error(
        "{place}: \"{value}\" is ambiguous: it may be seconds or a spreadsheet's count of days; \
         set `unit` to \"1s\" or \"86400s\""
    )]
    DaysOrSeconds { place: Place, value: String },
    #[error(
        "its times are ambiguous: they may be timestamps out of order or gaps; set `times` to Timestamps or Gaps"
    )]
    TimestampsOrGaps,
    #[error("`{0}` must be above zero")]
    NotPositive(&'static str),
}

/// The arrivals in the log at `path`, in ascending order, each with its job's size. Never empty.
pub fn read_requests(path: &Path, options: &LogOptions) -> Result<Vec<(Nanos, Ratio)>, LogError> {
    parse_requests(&text::read(path)?, options)
}

/// As [`read_requests`], from the text of a log.
pub fn parse_requests(text: &str, options: &LogOptions) -> Result<Vec<(Nanos, Ratio)>, LogError> {
    let scale = positive("time_scale", options.time_scale.unwrap_or(1.0))?;
    positive("unit", options.unit.map_or(1.0, Nanos::as_seconds))?;
    let log = Log::parse(text, options.column.is_some())?;
    let size_column = options.size_column.as_deref().map(|name| log.find(name)).transpose()?;
    let column =
        options.column.as_deref().map_or_else(|| log.time_column(size_column), |name| log.find(name))?;
    let times = times::read(&log, column, options)?;
    let sizes = match size_column {
        Some(column) => log.sizes(column, options.size_reference)?,
        None => vec![Ratio::ONE; times.len()],
    };
    let scaled = |time: i128| match u64::try_from(time) {
        Ok(time) if scale == 1.0 => Nanos(time),
        _ => Nanos((time as f64 * scale).round() as u64),
    };
    let mut requests: Vec<_> = times.into_iter().map(scaled).zip(sizes).collect();
    requests.sort_by_key(|&(time, _)| time);
    Ok(requests)
}

fn positive(option: &'static str, value: f64) -> Result<f64, LogError> {
    if value > 0.0 && value.is_finite() { Ok(value) } else { Err(LogError::NotPositive(option)) }
}

impl Row {
    fn bad(&self, column: usize, expected: &'static str) -> LogError {
        LogError::Value { place: self.place, value: excerpt(self.cell(column)), expected }
    }
}

impl Log {
    /// The decimal mark of a column: by its own cells, or by the table's if they do not tell.
    fn marks_of(&self, column: usize) -> Result<Marks, LogError> {
        let mut own = Marks::default();
        for row in &self.rows {
            own.see(times::split_unit(row.cell(column)).0);
            if own.clash() {
                return Err(LogError::MixedMarks { place: row.place, value: excerpt(row.cell(column)) });
            }
        }
        let cells = self.rows.iter().map(|row| row.cell(column));
        Ok(if own.are_known() { own } else { self.marks.for_column(cells, self.separator) })
    }

    fn number(&self, marks: Marks, row: &Row, text: &str) -> Result<Option<Number>, LogError> {
        marks.read(text, self.separator).map_err(|[one, other]| LogError::DecimalMark {
            place: row.place,
            value: excerpt(text),
            one: one.as_f64(),
            other: other.as_f64(),
        })
    }

    /// The column with this heading, however it is spaced and capitalised, or at this position.
    fn find(&self, name: &str) -> Result<usize, LogError> {
        let plain = |text: &str| table::words(text).concat();
        let headed = |same: &dyn Fn(&str) -> bool| -> Vec<_> {
            (0..self.headings.len()).filter(|&column| same(&self.headings[column])).collect()
        };
        let exact = headed(&|heading| heading == name);
        let found = if exact.is_empty() { headed(&|heading| plain(heading) == plain(name)) } else { exact };
        match (&found[..], name.parse::<usize>()) {
            (&[column], _) => Ok(column),
            ([], Ok(position)) if (1..=self.headings.len()).contains(&position) => Ok(position - 1),
            ([], _) => Err(LogError::NoSuchColumn {
                wanted: excerpt(name),
                columns: self.list(0..self.headings.len()),
            }),
            _ => Err(LogError::WhichColumn { columns: self.list(found) }),
        }
    }

    /// The one column whose heading and cells are most like arrival times.
    fn time_column(&self, size_column: Option<usize>) -> Result<usize, LogError> {
        let rank = |column: usize| {
            let mut cells = self.rows.iter().take(SAMPLE_ROWS).map(|row| row.cell(column));
            let heading = times::heading_rank(&self.headings[column]);
            // A column that is headed as times but cannot be read is still the one to complain about.
            let Some(cell) = cells.find(|cell| times::is_value(cell)) else {
                return (heading > 0).then_some((1, 0));
            };
            Some(match parse_moment(cell) {
                Some(Moment::Dated { .. }) if !cell.contains(':') => (heading.min(1), 0),
                Some(_) => (heading.max(1), 2),
                None => (heading, 1),
            })
        };
        let columns = || (0..self.headings.len()).filter(|&column| Some(column) != size_column);
        let best = columns().map(rank).max().flatten();
        match columns().filter(|&column| rank(column) == best).collect::<Vec<_>>()[..] {
            // The only numbers of a table with headings may be identifiers.
            [column]
                if best != Some((0, 1)) || columns().count() == 1 || self.headings[column].is_empty() =>
            {
                Ok(column)
            }
            [] | [_] => Err(LogError::WhichColumn { columns: self.list(0..self.headings.len()) }),
            ref several => Err(LogError::WhichColumn { columns: self.list(several.iter().copied()) }),
        }
    }

    /// Columns as `column` takes them: by heading, or by position where that would not tell them apart.
    fn list(&self, columns: impl IntoIterator<Item = usize>) -> String {
        let name = |column: usize| match &self.headings[column] {
            heading
                if heading.is_empty()
                    || self.headings.iter().filter(|other| *other == heading).count() > 1 =>
            {
                format!("\"{}\"", column + 1)
            }
            heading => format!("\"{}\"", excerpt(heading)),
        };
        columns.into_iter().take(20).map(name).collect::<Vec<_>>().join(", ")
    }

    fn sizes(&self, column: usize, reference: Option<f64>) -> Result<Vec<Ratio>, LogError> {
        let marks = self.marks_of(column)?;
        let read = |row: &Row| match self.number(marks, row, row.cell(column))? {
            Some(size) if size.0 >= 0 => Ok(size.as_f64()),
            _ => Err(row.bad(column, "a size of zero or more")),
        };
        let sizes = self.rows.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let reference = match reference {
            Some(reference) => positive("size_reference", reference)?,
            None => positive("size_column", sizes.iter().sum::<f64>() / sizes.len() as f64)?,
        };
        Ok(sizes.into_iter().map(|size| Ratio::from_f64(size / reference).max(Ratio(1))).collect())
    }
}
