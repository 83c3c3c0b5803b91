//! Which column of a log has the arrival times.

use super::error::LogError;
use super::headings::{Heading, Subject, names_a_total};
use super::log::{Log, SAMPLE_ROWS};
use super::options::{LogOptions, LogTimes};
use super::times::{Trend, epoch_unit};
use crate::table::{self, Decimal, Moment, Number, parse_moment, parse_packed_moment};
use crate::text::excerpt;

/// So many numbers are hardly ever in order by chance.
const ROWS_THAT_SHOW_AN_ORDER: usize = 8;

/// What a column is, from the least like arrival times to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// Text, durations, sizes or identifiers.
    Against,
    /// Numbers that may be anything.
    Numbers,
    /// A heading of times over cells that do not bear it out. If it is all there is, its cells get the blame.
    HeadingAlone,
    /// Instants that are the same in every row, or are named as ends or durations.
    OtherInstants,
    Gaps,
    /// Times since the start of the log.
    Offsets,
    Clocks,
    /// Dates with times of day, or times since 1970.
    Instants,
}

#[derive(Clone, Copy)]
struct Candidate {
    column: usize,
    evidence: Evidence,
    subject: Subject,
    is_ordered: bool,
    /// See [`Heading::is_plain`].
    is_plain: bool,
}

/// The one column that is most like arrival times. Its cells count first, and headings only settle between equals.
pub fn choose(log: &Log, size_column: Option<usize>, options: &LogOptions) -> Result<usize, LogError> {
    let all = || 0..log.headings.len();
    if let Some(total) = log.headings.iter().find(|heading| all().len() > 1 && names_a_total(heading)) {
        return Err(LogError::Totals { heading: excerpt(total) });
    }
    let mut candidates: Vec<_> =
        all().filter(|&it| Some(it) != size_column).map(|it| examine(log, it)).collect();
    let is_only_column = candidates.len() == 1;
    if options.times == Some(LogTimes::Gaps) && candidates.iter().any(|it| it.evidence == Evidence::Gaps) {
        candidates.retain(|it| it.evidence == Evidence::Gaps);
    }
    let best = candidates.iter().copied().max_by_key(|it| (it.evidence, it.subject));
    let Some(best) = best.filter(|best| best.evidence > Evidence::Against) else {
        return Err(LogError::NoTimes { columns: log.list(all()) });
    };
    let is_a_guess = best.evidence == Evidence::Numbers;
    candidates.retain(|it| {
        it.evidence == best.evidence
            && (is_a_guess
                || !best.is_plain
                || it.subject == best.subject
                || (it.is_ordered && !best.is_ordered))
    });
    // The only numbers of a table with headings may be anything.
    if candidates.len() == 1 && (!is_a_guess || is_only_column || log.headings[best.column].is_empty()) {
        return Ok(best.column);
    }
    Err(LogError::WhichColumn { columns: log.list(candidates.iter().map(|it| it.column)) })
}

fn examine(log: &Log, column: usize) -> Candidate {
    let heading = Heading::of(&log.headings[column]);
    let (subject, names_times) = (heading.subject, heading.names_times() && heading.is_plain);
    let rows = log.rows.iter().step_by(log.rows.len() / SAMPLE_ROWS + 1);
    let cells: Vec<_> = rows.map(|row| row.cell(column)).filter(|cell| !cell.is_empty()).collect();
    let moment =
        |cell: &&str| parse_moment(cell).or_else(|| parse_packed_moment(cell).filter(|_| cell.len() > 8));
    let moments: Vec<_> = cells.iter().filter_map(moment).collect();
    let number = |cell: &&str| {
        let (digits, _) = table::split_unit(cell);
        Number::parse(digits, Decimal::Point).or_else(|| Number::parse(digits, Decimal::Comma))
    };
    let numbers: Vec<_> = cells.iter().filter_map(number).collect();
    let most = |count: usize| count > 0 && count * 2 >= cells.len();

    let first_moment = moments.first().filter(|_| most(moments.len()));
    let trend = match first_moment {
        Some(_) => Trend::of(moments.iter().map(|moment| match *moment {
            Moment::Dated { day_first, month_first, .. } => day_first.or(month_first),
            Moment::Clock { time, .. } => Some(time),
        })),
        None => Trend::of(&numbers),
    };
    let is_ordered = cells.len() == 1 || trend.is_ordered();
    let shows_an_order = is_ordered && numbers.len() >= ROWS_THAT_SHOW_AN_ORDER;
    let instants = if subject <= Subject::End || (cells.len() > 1 && trend.is_flat()) {
        Evidence::OtherInstants
    } else {
        Evidence::Instants
    };
    let since_1970 = epoch_unit(&numbers).is_some_and(|unit| heading.unit.is_none_or(|named| named == unit));
    let evidence = match (first_moment, subject) {
        (Some(Moment::Dated { .. }), Subject::NoTime) if most(numbers.len()) => Evidence::Against,
        (Some(_), _) if moments.iter().any(|it| matches!(it, Moment::Dated { has_clock: true, .. })) => {
            instants
        }
        (None, Subject::Duration) if since_1970 && is_ordered => instants,
        (None, Subject::NoTime) if since_1970 && is_ordered => Evidence::Numbers,
        (None, Subject::Duration) if shows_an_order && log.headings.len() > 1 => Evidence::Numbers,
        (_, Subject::NoTime | Subject::Duration) => Evidence::Against,
        (Some(Moment::Dated { .. }), _) => Evidence::HeadingAlone,
        (Some(_), Subject::Gap) => Evidence::Gaps,
        (Some(_), _) if names_times || is_ordered => instants.min(Evidence::Clocks),
        (Some(_), _) => Evidence::Numbers,
        _ if numbers.is_empty() && names_times => Evidence::HeadingAlone,
        _ if !most(numbers.len()) && !names_times && log.headings.len() > 1 => Evidence::Against,
        (_, Subject::Gap) if names_times => Evidence::Gaps,
        _ if since_1970 && subject != Subject::Gap => instants,
        (_, Subject::End) if !is_ordered => Evidence::Against,
        (_, Subject::End | Subject::Unknown | Subject::Gap) => Evidence::Numbers,
        _ if shows_an_order || (is_ordered && names_times) => Evidence::Offsets,
        (_, Subject::Start | Subject::Arrival) if names_times => Evidence::Offsets,
        _ if names_times => Evidence::HeadingAlone,
        _ => Evidence::Numbers,
    };
    Candidate { column, evidence, subject, is_ordered, is_plain: heading.is_plain }
}
