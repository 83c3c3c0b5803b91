//! A column of dates or times of day as nanoseconds.

use super::error::LogError;
use super::log::Log;
use super::options::LogOptions;
use crate::table::{Moment, parse_moment};
use crate::text::excerpt;

/// Each row's time. With `unwrap`, times of day go on counting past midnight.
pub fn read(log: &Log, column: usize, options: &LogOptions, unwrap: bool) -> Result<Vec<i128>, LogError> {
    let dated = |cell: &str| matches!(parse_moment(cell), Some(Moment::Dated { .. }));
    let first = &log.rows[0];
    // A date may have a column of its own beside the time of day.
    let day_column = (0..log.headings.len()).find(|&other| {
        !dated(first.cell(column))
            && matches!(parse_moment(first.cell(other)), Some(Moment::Dated { has_clock: false, .. }))
    });
    let (mut day_first, mut month_first, mut period) = (Some(Vec::new()), Some(Vec::new()), 0);
    let is_dated = day_column.is_some() || dated(first.cell(column));
    let mut clocks: Vec<i128> = Vec::new();
    for row in &log.rows {
        let text = format!("{} {}", day_column.map_or("", |day| row.cell(day)), row.cell(column));
        match parse_moment(text.trim()) {
            Some(Moment::Dated { day_first: one, month_first: other, .. }) if is_dated => {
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
                period = wraps;
                clocks.push(time);
            }
            _ => return Err(row.bad(column, "a date or time like the first row's")),
        }
    }
    match (day_first, month_first) {
        _ if !is_dated => Ok(if unwrap { unwrapped(&clocks, period) } else { clocks }),
        (Some(one), Some(other)) if one.iter().zip(&other).any(|(a, b)| a - b != one[0] - other[0]) => {
            let value = excerpt(first.cell(day_column.unwrap_or(column)));
            Err(LogError::DayOrMonth { place: first.place, value })
        }
        (one, other) => Ok(one.or(other).unwrap_or_default()),
    }
}

/// Takes each step the shorter way round a clock of this `period`, so the rows may be oldest or newest first.
fn unwrapped(clocks: &[i128], period: i128) -> Vec<i128> {
    // Where the clock only goes forward, 08:00 and then 21:00 is a long pause rather than a step back.
    let longest_step = if clocks.is_sorted() { period - period / 24 } else { period / 2 };
    let mut times = clocks.to_vec();
    for row in 1..clocks.len() {
        let step = clocks[row] - clocks[row - 1];
        times[row] =
            times[row - 1] + if step.abs() > longest_step { step - step.signum() * period } else { step };
    }
    times
}
