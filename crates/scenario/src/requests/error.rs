//! Why a request log is refused.

use std::fmt;

/// Where a row is in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// On this line, from one.
    Line(u64),
    /// At this position in a JSON list, from one.
    Entry(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Entry(entry) => write!(f, "entry {entry}"),
        }
    }
}

/// Why a request log cannot be used. The message does not name the file.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the variants and their fields are")]
pub enum LogError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("it is not valid JSON or JSON Lines: {0}")]
    Json(#[from] serde_json::Error),
    #[error(
        "it has no requests: expected a table or JSON with a time in each row, \
         or a server's log with a date, year included, and a time on each request's line"
    )]
    Empty,
    #[error(
        "it holds no arrival times, only durations, sizes or text ({columns}); \
         log when each request came, or give their rate as `arrivals: Poisson(per_second: ..)`"
    )]
    NoTimes { columns: String },
    #[error(
        "it holds no arrival times: \"{heading}\" shows that a row sums up many requests; \
         give their rate as `arrivals: Poisson(per_second: ..)`, or set `column` if each row is one request"
    )]
    Totals { heading: String },
    #[error(
        "{place}: \"{value}\" is far from the other times, as a missing time stored as zero is; correct it, or remove the row"
    )]
    Outlier { place: Place, value: String },
    #[error(
        "{place}: \"{value}\" looks like {unit} since 1970, but its heading names another unit; set `unit`"
    )]
    WhichUnit { place: Place, value: String, unit: String },
    #[error("it has no column \"{wanted}\"; its columns are {columns}")]
    NoSuchColumn { wanted: String, columns: String },
    #[error(
        "it is not clear which column has the arrival times; set `column` to one of {columns}, unless they are durations or sizes"
    )]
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
        "{column} is ambiguous: it may hold timestamps out of order, gaps, or durations, which are no arrival times; \
         set `times` to Timestamps or Gaps if it is one of those"
    )]
    TimestampsOrGaps { column: String },
    #[error("`{0}` must be above zero")]
    NotPositive(&'static str),
}
