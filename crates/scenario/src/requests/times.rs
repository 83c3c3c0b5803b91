//! A column of a log as times since its start.

use cotenant_core::Nanos;

use super::error::LogError;
use super::headings::{Heading, Subject};
use super::log::{Log, Row};
use super::moments;
use super::options::{LogOptions, LogTimes};
use crate::table::{self, Moment, Number, parse_moment, parse_packed_moment};
use crate::text::excerpt;

const SECOND: u64 = 1_000_000_000;
const YEAR: i128 = 366 * 86_400 * SECOND as i128;
const UNITS: [(u64, &str); 4] =
    [(SECOND, "seconds"), (1_000_000, "milliseconds"), (1_000, "microseconds"), (1, "nanoseconds")];

pub struct Times {
    /// Each row's nanoseconds since the start of the log.
    pub values: Vec<i128>,
    /// What the cells were taken for.
    pub read_as: String,
    pub assumes_seconds: bool,
}

/// How often a column goes up and down from one row to the next.
#[derive(Clone, Copy)]
pub struct Trend {
    rises: usize,
    falls: usize,
}

impl Trend {
    pub fn of<T: Ord>(values: impl IntoIterator<Item = T>) -> Self {
        let values: Vec<T> = values.into_iter().collect();
        let count = |order| values.windows(2).filter(|pair| pair[0].cmp(&pair[1]) == order).count();
        Self { rises: count(std::cmp::Ordering::Less), falls: count(std::cmp::Ordering::Greater) }
    }

    /// Whether it goes one way, but for a few steps back.
    pub fn is_ordered(self) -> bool {
        self.rises.min(self.falls) * 4 < self.rises.max(self.falls)
    }

    pub fn is_flat(self) -> bool {
        self.rises + self.falls == 0
    }
}

/// The unit in which most of `numbers` are times since 1970: within a year of each other, between 2001 and 2096.
pub fn epoch_unit(numbers: &[Number]) -> Option<u64> {
    let positive: Vec<_> = numbers.iter().map(|number| number.0).filter(|&number| number > 0).collect();
    let middle = median(&positive)?;
    let in_range = |&unit: &u64| (1e18..4e18).contains(&(Number(middle).as_f64() * unit as f64));
    let unit = UNITS.map(|(unit, _)| unit).into_iter().find(in_range)?;
    let is_near =
        |&&number: &&i128| Number(number - middle).times(unit).is_some_and(|apart| apart.abs() < YEAR);
    (positive.iter().filter(is_near).count() * 2 >= positive.len()).then_some(unit)
}

fn median(values: &[i128]) -> Option<i128> {
    (!values.is_empty()).then(|| *values.to_vec().select_nth_unstable(values.len() / 2).1)
}

pub fn read(log: &Log, column: usize, options: &LogOptions) -> Result<Times, LogError> {
    let heading = Heading::of(&log.headings[column]);
    let stated = options.times.or((heading.subject == Subject::Gap).then_some(LogTimes::Gaps));
    let are_gaps = stated == Some(LogTimes::Gaps);
    let told = |values, read_as: &str| Times { values, read_as: read_as.to_owned(), assumes_seconds: false };
    // Numbers without a unit that all spell dates are dates: no time since 1970 looks like that.
    let packed = || log.rows.iter().map(|row| packed_date(row, column)).collect::<Option<Vec<_>>>();
    let (mut times, kind) = match parse_moment(log.rows[0].cell(column)) {
        Some(Moment::Clock { .. }) if are_gaps => {
            (told(moments::read(log, column, options, false)?, "gaps"), LogTimes::Gaps)
        }
        Some(_) if options.times == Some(LogTimes::Gaps) => return Err(log.rows[0].bad(column, "a gap")),
        Some(first) => {
            let read_as = if matches!(first, Moment::Clock { .. }) { "times of day" } else { "dates" };
            (told(moments::read(log, column, options, true)?, read_as), LogTimes::Timestamps)
        }
        None => {
            match (!are_gaps && options.unit.is_none() && heading.unit.is_none()).then(packed).flatten() {
                Some(dates) => (told(dates, "dates"), LogTimes::Timestamps),
                None => numbers(log, column, options, stated)?,
            }
        }
    };
    let values = &mut times.values;
    if kind == LogTimes::Gaps {
        if let Some(index) = values.iter().position(|&gap| gap < 0) {
            return Err(log.rows[index].bad(column, "a gap of zero or more"));
        }
        for index in 1..values.len() {
            values[index] = values[index].saturating_add(values[index - 1]);
        }
        return Ok(times);
    }
    values.iter_mut().zip(&log.durations).for_each(|(end, duration)| *end -= duration);
    if let Some(row) = outlier(values, !log.rows[0].cell(column).contains(':')).map(|index| &log.rows[index])
    {
        return Err(LogError::Outlier { place: row.place, value: excerpt(row.cell(column)) });
    }
    let earliest = values.iter().copied().min().unwrap_or(0);
    values.iter_mut().for_each(|value| *value -= earliest);
    Ok(times)
}

/// A timestamp that cannot be of this log, and would push all the others past the end of a run: one that is years
/// from the rest, or a zero among numbers that start far later than they last.
fn outlier(times: &[i128], are_numbers: bool) -> Option<usize> {
    let positive: Vec<_> = times.iter().copied().filter(|&time| time > 0).collect();
    let (first, middle, last) = (*positive.iter().min()?, median(&positive)?, *positive.iter().max()?);
    let start_late = are_numbers && positive.len() > 1 && first / 100 > last - first;
    let is_stray = |(row, &time): (usize, &i128)| {
        // A log may well start at zero and then pause, but not for hours.
        let leads =
            first < 3_600 * SECOND as i128 && (row == 0 || times[row - 1] <= 0 || row + 1 == times.len());
        (time - middle).abs() > 10 * YEAR || (time <= 0 && start_late && !leads)
    };
    times.iter().enumerate().position(is_stray)
}

fn packed_date(row: &Row, column: usize) -> Option<i128> {
    match parse_packed_moment(row.cell(column))? {
        Moment::Dated { day_first, .. } => day_first,
        Moment::Clock { .. } => None,
    }
}

/// Instants rise, and gaps go up and down. A few steps back may be either.
fn kind_by_order(values: &[i128], heading: Heading) -> Option<LogTimes> {
    match Trend::of(values) {
        _ if heading.subject >= Subject::Start && heading.is_plain => Some(LogTimes::Timestamps),
        Trend { rises: 1.., falls: 0 } => Some(LogTimes::Timestamps),
        trend if heading.names_times() => {
            (trend.is_ordered() || values.len() == 1).then_some(LogTimes::Timestamps)
        }
        trend => (!trend.is_ordered()).then_some(LogTimes::Gaps),
    }
}

fn unit_name(unit: u64) -> String {
    UNITS
        .iter()
        .find(|it| it.0 == unit)
        .map_or_else(|| format!("units of {}", Nanos(unit)), |it| it.1.to_owned())
}

fn numbers(
    log: &Log,
    column: usize,
    options: &LogOptions,
    stated: Option<LogTimes>,
) -> Result<(Times, LogTimes), LogError> {
    let (heading, marks) = (Heading::of(&log.headings[column]), log.marks_of(column)?);
    let are_gaps = stated == Some(LogTimes::Gaps);
    let read = |(index, row): (usize, &Row)| {
        let (digits, unit) = table::split_unit(row.cell(column));
        // A difference between rows has no value in the first.
        let digits = if index == 0 && digits.is_empty() && are_gaps { "0" } else { digits };
        Ok((log.number(marks, row, digits)?.ok_or_else(|| row.bad(column, "a time"))?, unit))
    };
    let (numbers, own_units): (Vec<_>, Vec<_>) =
        log.rows.iter().enumerate().map(read).collect::<Result<_, LogError>>()?;
    let (place, value) = (log.rows[0].place, excerpt(log.rows[0].cell(column)));
    let epoch = epoch_unit(&numbers).filter(|_| !are_gaps);
    let rounded = |row: &Row| row.cell(column).find(['e', 'E']).is_some_and(|digits| digits <= 7);
    if epoch.is_some() && log.rows.len() > 1 && log.rows.iter().all(rounded) {
        return Err(log.rows[0].bad(column, "a timestamp with all its digits; save the column as text"));
    }
    // A clock that counts from a machine's start can have any size, so only the years 2017 to 2033 cast doubt.
    let is_recent = |&unit: &u64| (1.5e18..2e18).contains(&(numbers[0].as_f64() * unit as f64));
    if let (None, Some(named), Some(unit)) = (options.unit, heading.unit, epoch.filter(is_recent))
        && named != unit
    {
        return Err(LogError::WhichUnit { place, value, unit: unit_name(unit) });
    }
    let unit = options.unit.map(|unit| unit.0).or(heading.unit).or(epoch);
    let assumes_seconds = unit.is_none() && own_units.iter().all(Option::is_none);
    if assumes_seconds && numbers.iter().all(|number| (36_526.0..55_000.0).contains(&number.as_f64())) {
        return Err(LogError::DaysOrSeconds { place, value });
    }
    let unit = unit.unwrap_or(SECOND);
    let nanos = |((number, own), row): ((&Number, &Option<u64>), &Row)| {
        number.times(own.unwrap_or(unit)).ok_or_else(|| row.bad(column, "a time"))
    };
    let values = numbers.iter().zip(&own_units).zip(&log.rows).map(nanos).collect::<Result<Vec<_>, _>>()?;
    let kind = stated.or(epoch.map(|_| LogTimes::Timestamps)).or_else(|| kind_by_order(&values, heading));
    let kind =
        kind.ok_or_else(|| LogError::TimestampsOrGaps { column: format!("column {}", log.list([column])) })?;
    let noun = if kind == LogTimes::Gaps { "gaps" } else { "timestamps" };
    let read_as = match unit_name(unit) {
        _ if own_units.iter().any(Option::is_some) => format!("{noun} in each cell's unit"),
        name if epoch == Some(unit) => format!("{name} since 1970"),
        name if assumes_seconds => format!("{noun} in {name}, since nothing names a unit"),
        name => format!("{noun} in {name}"),
    };
    Ok((Times { values, read_as, assumes_seconds }, kind))
}
