//! Dates and times of day in the spellings that logs and spreadsheets use. `jiff` reads them, by the formats here.

use jiff::civil::{Date, Time, date};
use jiff::fmt::strtime::BrokenDownTime;

const HOUR: i128 = 3_600_000_000_000;
const DAY: i128 = 24 * HOUR;

/// Dates that read in one way only. Nobody who writes dots puts the month first.
const YEAR_FIRST: [&str; 5] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y年%m月%d日"];
const YEAR_LAST: [&str; 9] = [
    "%d.%m.%Y",
    "%d/%b/%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
];
const DAY_FIRST: [&str; 2] = ["%d/%m/%Y", "%d-%m-%Y"];
const MONTH_FIRST: [&str; 2] = ["%m/%d/%Y", "%m-%d-%Y"];
/// As C's `ctime` writes it.
const YEAR_AFTER_CLOCK: [&str; 1] = ["%b %d %H:%M:%S%.f %Y"];
const CLOCKS: [&str; 3] = ["%H:%M:%S,%f", "%H:%M:%S%.f", "%H:%M"];
/// Only after a date, since they are numbers otherwise.
const PACKED_CLOCKS: [&str; 3] = ["%H%M%S%f", "%H%M%S%.f", "%H%M"];
const FILE_NAME_CLOCKS: [&str; 1] = ["%H-%M-%S%.f"];
/// How a spreadsheet shows a time with fractions of a second.
const MINUTES: [&str; 2] = ["%M:%S.%f", "%M:%S,%f"];
const OFFSETS: [&str; 2] = ["%z", "%:::z"];
/// Names of zones with their hours ahead of UTC. Summer and winter names differ, and a log may hold both.
#[rustfmt::skip]
const ZONES: [(&str, i128); 15] = [
    ("Z", 0), ("UTC", 0), ("GMT", 0), ("BST", 1), ("CET", 1), ("CEST", 2), ("JST", 9), ("EST", -5),
    ("EDT", -4), ("CST", -6), ("CDT", -5), ("MST", -7), ("MDT", -6), ("PST", -8), ("PDT", -7),
];
const RESPELLINGS: [(&str, &str); 8] = [
    ("a.m.", "am"),
    ("p.m.", "pm"),
    (" at ", " "),
    ("1st", "1"),
    ("2nd", "2"),
    ("3rd", "3"),
    ("th,", ","),
    ("th ", " "),
];

/// A date, a time of day or both, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Moment {
    /// Since 1970, where the day comes before the month and where it comes after; one at least is there.
    Dated { day_first: Option<i128>, month_first: Option<i128>, has_clock: bool },
    /// Since midnight, or since the full hour as in `17:04.5`; the clock starts again after `wraps`.
    Clock { time: i128, wraps: i128 },
}

/// Reads a cell as a moment. One that may be a number is not.
pub fn parse_moment(cell: &str) -> Option<Moment> {
    const LONGEST: usize = 60;
    // JavaScript ends with the zone's name in words.
    let cell = cell.split_once(" (").map_or(cell, |it| it.0).trim_matches(['[', ']']);
    let is_number = cell.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte));
    if cell.len() > LONGEST || (is_number && cell.matches('.').count() != 2) {
        return None;
    }
    whole(cell).or_else(|| {
        whole(&RESPELLINGS.iter().fold(cell.into(), |text: String, (from, to)| text.replace(from, to)))
    })
}

/// Reads a cell of digits alone, such as `20231116181703`, as a moment of this century. It may as well be a number.
pub fn parse_packed_moment(cell: &str) -> Option<Moment> {
    let digits = cell.bytes().take_while(u8::is_ascii_digit).count();
    (cell.starts_with("20") && [8, 12, 14, 17].contains(&digits)).then(|| whole(cell))?
}

fn whole(text: &str) -> Option<Moment> {
    let alone = |formats: &[&str], wraps| {
        let (time, _) = clock(formats, text).filter(|(_, rest)| rest.is_empty())?;
        Some(Moment::Clock { time, wraps })
    };
    let dated = leading_date(text).and_then(|(moment, rest)| rest.is_empty().then_some(moment));
    // As `date` writes it: a zone stands between the clock and the year.
    let year_last = || {
        let [_, month, day, clock @ .., year] = &text.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let text = format!("{month} {day} {year} {}", clock.join(" "));
        leading_date(&text).and_then(|(moment, rest)| rest.is_empty().then_some(moment))
    };
    dated.or_else(year_last).or_else(|| alone(&CLOCKS, DAY)).or_else(|| alone(&MINUTES, HOUR))
}

/// The date that `text` starts with, with any time of day, and the text after that.
pub fn leading_date(text: &str) -> Option<(Moment, &str)> {
    let text = if text.starts_with(char::is_alphabetic) { take(&["%A", "%a"], text) } else { None }
        .map_or(text, |(_, rest)| rest.trim_start_matches([',', ' ']));
    let day = |formats: &[&str], short_year: bool| {
        let (fields, rest) = take(formats, text)?;
        let year = match fields.year()? {
            // In `Nov 16 18:17` the last number is no year.
            year @ 10..100 if short_year && !rest.starts_with(':') => year + 2000,
            year @ 1000.. => year,
            _ => return None,
        };
        let day = Date::new(year, fields.month()?, fields.day()?).ok()?;
        let (time, rest) = match fields.hour().and(fields.to_time().ok()) {
            Some(time) => (Some(since_midnight(time)), rest),
            None => clock_after_date(rest).map_or((None, rest), |(time, rest)| (Some(time), rest)),
        };
        Some((day.duration_since(date(1970, 1, 1)).as_nanos() + time.unwrap_or(0), time.is_some(), rest))
    };
    let sure =
        day(&YEAR_FIRST, false).or_else(|| day(&YEAR_AFTER_CLOCK, false)).or_else(|| day(&YEAR_LAST, true));
    let (one, other) = (sure.or_else(|| day(&DAY_FIRST, true)), sure.or_else(|| day(&MONTH_FIRST, true)));
    let (_, has_clock, rest) = one.or(other)?;
    Some((
        Moment::Dated { day_first: one.map(|it| it.0), month_first: other.map(|it| it.0), has_clock },
        rest,
    ))
}

fn clock_after_date(text: &str) -> Option<(i128, &str)> {
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || ",Tt:_-@".contains(c));
    let is_packed = text.bytes().take_while(u8::is_ascii_digit).count() >= 4;
    clock(if is_packed { &PACKED_CLOCKS } else { &CLOCKS }, text).or_else(|| clock(&FILE_NAME_CLOCKS, text))
}

/// A time of day with what follows it (`pm`, a zone), as nanoseconds since midnight in UTC.
fn clock<'a>(formats: &[&str], text: &'a str) -> Option<(i128, &'a str)> {
    let (fields, mut rest) = take(formats, text)?;
    let [hour, minute, second] =
        [fields.hour(), fields.minute(), fields.second()].map(Option::unwrap_or_default);
    let mut time =
        since_midnight(Time::new(hour, minute, second, fields.subsec_nanosecond().unwrap_or(0)).ok()?);
    let (mut named, mut stated) = (0, None);
    loop {
        let next = rest.trim_start();
        let (word, after) = next.split_at(next.bytes().take_while(u8::is_ascii_alphabetic).count());
        let is = |name: &str| word.eq_ignore_ascii_case(name);
        if is("am") || is("pm") {
            (time, rest) = (time % (12 * HOUR) + if is("pm") { 12 * HOUR } else { 0 }, after);
        } else if let Some((_, hours)) = ZONES.iter().find(|(name, _)| is(name)) {
            (named, rest) = (hours * HOUR, after);
        } else if let Some((fields, after)) =
            next.starts_with(['+', '-']).then(|| take(&OFFSETS, next)).flatten()
        {
            (stated, rest) = (Some(i128::from(fields.offset()?.seconds()) * HOUR / 3600), after);
        } else {
            return Some((time - stated.unwrap_or(named), rest));
        }
    }
}

fn since_midnight(time: Time) -> i128 {
    time.duration_since(Time::midnight()).as_nanos()
}

/// The start of `text` by the first of `formats` that fits, and the rest.
fn take<'a>(formats: &[&str], text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (fields, length) =
        formats.iter().find_map(|format| BrokenDownTime::parse_prefix(format, text).ok())?;
    Some((fields, text.get(length..)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_moment_agree() {
        for text in [
            "2023-11-16 18:17:03.5",
            "2023-11-16T18:17:03.500Z",
            "2023-11-16T19:47:03,5+01:30",
            "2023-11-16 19:17:03.5 +0100 CET",
            "2023-11-16 20:17:03.5+02",
            "20231116T191703.5+0100",
            "20231116_181703500",
            "2023/11/16 18:17:03.5 UTC",
            "2023/11/16 - 18:17:03.5",
            "16.11.2023 18:17:03,5",
            "16/11/23 18:17:03.5",
            "16-11-2023 18:17:03.5",
            "11/16/2023, 6:17:03.5\u{202f}PM",
            "November 16th, 2023 at 10:17:03.5 a.m. PST",
            "Nov 16, 2023 @ 18:17:03.500",
            "Thu, 16 Nov 2023 18:17:03.5 GMT",
            "Thu Nov 16 18:17:03.5 2023",
            "Thu Nov 16 19:17:03.5 CET 2023",
            "Thu Nov 16 2023 19:17:03.5 GMT+0100 (Central European Standard Time)",
            "2023-11-16_18-17-03.5",
            "[16/Nov/2023:13:17:03.5 -0500]",
            "2023年11月16日 18:17:03.5",
        ] {
            let Some(Moment::Dated { day_first, month_first, .. }) = parse_moment(text) else {
                panic!("{text}")
            };
            assert_eq!(day_first.or(month_first), Some(1_700_158_623_500_000_000), "{text}");
        }
    }

    #[test]
    fn what_is_no_moment_is_refused() {
        for text in [
            "",
            "12",
            "1.5",
            "1.2.3",
            "2023-02-29",
            "2023-13-01",
            "2023-11-16 25:00",
            "total",
            "18:17 soon",
            "Nov 16 18:17:03",
        ] {
            assert_eq!(parse_moment(text), None, "{text}");
        }
    }
}
