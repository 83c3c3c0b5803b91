//! A column of a log as times since its start.

use super::rows::{Log, Row};
use super::{LogError, LogOptions, LogTimes};
use crate::table::{self, Decimal, Moment, Number, parse_moment, parse_packed_moment};
use crate::text::excerpt;

const SECOND: u64 = 1_000_000_000;
const GAP_WORDS: [&str; 11] = [
    "gap",
    "gaps",
    "inter",
    "interarrival",
    "iat",
    "delta",
    "deltas",
    "interval",
    "intervals",
    "delay",
    "dt",
];
const INSTANT_WORDS: [&str; 11] = [
    "timestamp",
    "timestamps",
    "ts",
    "datetime",
    "arrival",
    "arrivals",
    "arrived",
    "created",
    "received",
    "epoch",
    "start",
];
const VAGUE_WORDS: [&str; 6] = ["time", "times", "t", "date", "offset", "at"];
const DURATION_WORDS: [&str; 8] =
    ["latency", "duration", "response", "service", "processing", "end", "finish", "token"];

/// How surely a heading names arrival times: zero if it does not.
pub fn heading_rank(heading: &str) -> u8 {
    match () {
        () if has_word(heading, &DURATION_WORDS) => 0,
        () if has_word(heading, &INSTANT_WORDS) => 3,
        () if has_word(heading, &GAP_WORDS) => 2,
        () => has_word(heading, &VAGUE_WORDS).into(),
    }
}

fn has_word(heading: &str, list: &[&str]) -> bool {
    table::words(heading).iter().any(|word| list.contains(&word.as_str()))
}

/// Whether a cell is a number, a span of time or a moment.
pub fn is_value(cell: &str) -> bool {
    let (digits, _) = split_unit(cell);
    [Decimal::Point, Decimal::Comma].iter().any(|&mark| Number::parse(digits, mark).is_some())
        || parse_moment(cell).is_some()
}

/// A cell's digits, and the nanoseconds in the unit of time that follows them.
pub fn split_unit(cell: &str) -> (&str, Option<u64>) {
    let digits = cell.trim_end_matches(table::is_letter);
    table::time_unit(&cell[digits.len()..]).map_or((cell, None), |unit| (digits.trim_end(), Some(unit)))
}

/// Each row's nanoseconds since the start of the log.
pub fn read(log: &Log, column: usize, options: &LogOptions) -> Result<Vec<i128>, LogError> {
    let heading = &log.headings[column];
    let named_gaps = has_word(heading, &GAP_WORDS).then_some(LogTimes::Gaps);
    let stated = options.times.or(named_gaps);
    let (mut values, kind) = match parse_moment(log.rows[0].cell(column)) {
        Some(Moment::Clock { .. }) if stated == Some(LogTimes::Gaps) => {
            (moments(log, column, options, false)?, LogTimes::Gaps)
        }
        Some(_) if options.times == Some(LogTimes::Gaps) => return Err(log.rows[0].bad(column, "a gap")),
        Some(_) => (moments(log, column, options, true)?, LogTimes::Timestamps),
        None if stated != Some(LogTimes::Gaps) && are_packed_dates(log, column, options) => {
            (log.rows.iter().filter_map(|row| packed_date(row, column)).collect(), LogTimes::Timestamps)
        }
        None => {
            let (values, since_1970) = numbers(log, column, options, stated)?;
            let named = (since_1970 || heading_rank(heading) == 3).then_some(LogTimes::Timestamps);
            let kind = stated.or(named).map_or_else(|| kind_by_order(&values, heading), Ok)?;
            (values, kind)
        }
    };
    if kind == LogTimes::Gaps {
        if let Some(index) = values.iter().position(|&gap| gap < 0) {
            return Err(log.rows[index].bad(column, "a gap of zero or more"));
        }
        for index in 1..values.len() {
            values[index] = values[index].saturating_add(values[index - 1]);
        }
        return Ok(values);
    }
    let earliest = values.iter().copied().min().unwrap_or(0);
    Ok(values.into_iter().map(|value| value - earliest).collect())
}

fn packed_date(row: &Row, column: usize) -> Option<i128> {
    match parse_packed_moment(row.cell(column))? {
        Moment::Dated { day_first, .. } => day_first,
        Moment::Clock { .. } => None,
    }
}

/// Numbers without a unit that all spell dates are dates: no time since 1970 looks like that.
fn are_packed_dates(log: &Log, column: usize, options: &LogOptions) -> bool {
    options.unit.is_none()
        && named_unit(&log.headings[column]).is_none()
        && log.rows.iter().all(|row| packed_date(row, column).is_some())
}

fn named_unit(heading: &str) -> Option<u64> {
    table::words(heading).iter().rev().find_map(|word| table::time_unit(word))
}

/// Instants rise, and gaps go up and down. A few steps back may be either.
fn kind_by_order(values: &[i128], heading: &str) -> Result<LogTimes, LogError> {
    let falls = values.windows(2).filter(|pair| pair[1] < pair[0]).count();
    let rises = values.windows(2).filter(|pair| pair[1] > pair[0]).count();
    match (rises, falls) {
        (1.., 0) => Ok(LogTimes::Timestamps),
        _ if heading_rank(heading) > 0 && rises.min(falls) * 4 < rises.max(falls) => Ok(LogTimes::Timestamps),
        _ if heading_rank(heading) > 0 && values.len() == 1 => Ok(LogTimes::Timestamps),
        _ if heading_rank(heading) == 0 && rises.min(falls) * 4 >= rises.max(falls) => Ok(LogTimes::Gaps),
        _ => Err(LogError::TimestampsOrGaps),
    }
}

/// The values in nanoseconds, and whether they count from 1970.
fn numbers(
    log: &Log,
    column: usize,
    options: &LogOptions,
    kind: Option<LogTimes>,
) -> Result<(Vec<i128>, bool), LogError> {
    let marks = log.marks_of(column)?;
    let read = |(index, row): (usize, &Row)| {
        let (digits, unit) = split_unit(row.cell(column));
        // A difference between rows has no value in the first.
        let digits =
            if index == 0 && digits.is_empty() && kind == Some(LogTimes::Gaps) { "0" } else { digits };
        Ok((log.number(marks, row, digits)?.ok_or_else(|| row.bad(column, "a time"))?, unit))
    };
    let cells = log.rows.iter().enumerate().map(read).collect::<Result<Vec<_>, LogError>>()?;
    let all_within =
        |low: f64, high: f64| cells.iter().all(|(number, _)| (low..high).contains(&number.as_f64()));
    // The years 2001 to 2096, in each unit.
    let epoch_unit = [SECOND, 1_000_000, 1_000, 1].into_iter().find(|&unit| {
        let per_second = (SECOND / unit) as f64;
        kind != Some(LogTimes::Gaps) && all_within(1e9 * per_second, 4e9 * per_second)
    });
    let rounded = |row: &&Row| row.cell(column).find(['e', 'E']).is_some_and(|digits| digits <= 7);
    if let (Some(_), true) = (epoch_unit, log.rows.len() > 1 && log.rows.iter().all(|row| rounded(&row))) {
        return Err(log.rows[0].bad(column, "a timestamp with all its digits; save the column as text"));
    }
    let unit = options.unit.map(|unit| unit.0).or(named_unit(&log.headings[column])).or(epoch_unit);
    if unit.is_none() && cells[0].1.is_none() && all_within(36_526.0, 55_000.0) {
        return Err(LogError::DaysOrSeconds {
            place: log.rows[0].place,
            value: excerpt(log.rows[0].cell(column)),
        });
    }
    let nanos = |(&(number, own), row): (&(Number, Option<u64>), &Row)| {
        number.times(own.or(unit).unwrap_or(SECOND)).ok_or_else(|| row.bad(column, "a time"))
    };
    Ok((cells.iter().zip(&log.rows).map(nanos).collect::<Result<_, _>>()?, epoch_unit.is_some()))
}

fn moments(log: &Log, column: usize, options: &LogOptions, unwrap: bool) -> Result<Vec<i128>, LogError> {
    let dated = |cell: &str| matches!(parse_moment(cell), Some(Moment::Dated { .. }));
    let first = &log.rows[0];
    // A date may have a column of its own beside the time of day.
    let day_column = (0..log.headings.len()).find(|&other| {
        !dated(first.cell(column)) && dated(first.cell(other)) && !first.cell(other).contains(':')
    });
    let (mut day_first, mut month_first, mut turns) = (Some(Vec::new()), Some(Vec::new()), 0);
    let is_dated = day_column.is_some() || dated(first.cell(column));
    let mut clocks: Vec<i128> = Vec::new();
    for row in &log.rows {
        let text = format!("{} {}", day_column.map_or("", |day| row.cell(day)), row.cell(column));
        match parse_moment(text.trim()) {
            Some(Moment::Dated { day_first: one, month_first: other }) if is_dated => {
                for (list, time, order) in [(&mut day_first, one, true), (&mut month_first, other, false)] {
                    match (list.as_mut(), time.filter(|_| options.day_first != Some(!order))) {
                        (Some(list), Some(time)) => list.push(time),
                        _ => *list = None,
                    }
                }
                if day_first.is_none() && month_first.is_none() {
                    return Err(row.bad(column, "a date with its day and month in the order of the others"));
                }
            }
            Some(Moment::Clock { time, wraps }) if !is_dated => {
                if unwrap && clocks.last().is_some_and(|&last| last - (time + turns) > wraps / 2) {
                    turns += wraps;
                }
                clocks.push(time + turns);
            }
            _ => return Err(row.bad(column, "a date or time like the first row's")),
        }
    }
    match (day_first, month_first) {
        _ if !is_dated => Ok(clocks),
        (Some(one), Some(other)) if one.iter().zip(&other).any(|(a, b)| a - b != one[0] - other[0]) => {
            let value = excerpt(first.cell(day_column.unwrap_or(column)));
            Err(LogError::DayOrMonth { place: first.place, value })
        }
        (one, other) => Ok(one.or(other).unwrap_or_default()),
    }
}
