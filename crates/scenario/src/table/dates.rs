//! Dates and times of day in the spellings that logs and spreadsheets use.
//!
//! Date libraries want the format beforehand. A saved log does not state it, so the parts are told by their form.

use super::{Decimal, Number};

const DAY: i128 = 86_400 * Number::ONE;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Names of zones with their hours ahead of UTC. Summer and winter names differ, and a log may hold both.
const ZONES: [(&str, i128); 15] = [
    ("z", 0),
    ("utc", 0),
    ("gmt", 0),
    ("bst", 1),
    ("cet", 1),
    ("cest", 2),
    ("jst", 9),
    ("est", -5),
    ("edt", -4),
    ("cst", -6),
    ("cdt", -5),
    ("mst", -7),
    ("mdt", -6),
    ("pst", -8),
    ("pdt", -7),
];

/// A date, a time of day or both, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Moment {
    /// Since 1970, where the day comes before the month and where it comes after; one at least is there.
    Dated { day_first: Option<i128>, month_first: Option<i128> },
    /// Since midnight, or since the full hour as in `17:04.5`; the clock starts again after `wraps`.
    Clock { time: i128, wraps: i128 },
}

/// Reads a cell as a moment.
pub fn parse_moment(cell: &str) -> Option<Moment> {
    let text = cell.trim_matches(['[', ']']).to_lowercase().replace("a.m.", "am").replace("p.m.", "pm");
    let is_number = text.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte));
    let text = if is_number { text } else { spell_out(&text).unwrap_or(text) };
    let Some((before, clock, after)) = split_at_clock(&text) else {
        return date(&text, 0);
    };
    let (clock, wraps) = clock_time(clock)?;
    let (time, rest) = apply_suffixes(clock, after)?;
    let day = format!("{} {rest}", before.trim_end_matches([':', '_']));
    if day.trim().is_empty() { Some(Moment::Clock { time, wraps }) } else { date(&day, time) }
}

/// Reads a cell of digits alone, such as `20231116181703`, as a moment of this century. It may as well be a number.
pub fn parse_packed_moment(cell: &str) -> Option<Moment> {
    parse_moment(&spell_out(cell).filter(|_| cell.starts_with("20"))?)
}

/// Puts the separators into `20231116t181703z`, whose `t`, seconds or whole time may be missing.
fn spell_out(text: &str) -> Option<String> {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let (day, rest) = text.split_at_checked(8).filter(|(day, _)| digits(day) == 8)?;
    let rest = rest.strip_prefix(['t', ' ', '_', '-']).unwrap_or(rest);
    let clock = match digits(rest) {
        0 if rest.is_empty() => String::new(),
        4 => format!("{}:{}", &rest[..2], &rest[2..]),
        6 => format!("{}:{}:{}", &rest[..2], &rest[2..4], &rest[4..]),
        9 => format!("{}:{}:{}.{}", &rest[..2], &rest[2..4], &rest[4..6], &rest[6..]),
        _ => return None,
    };
    Some(format!("{}-{}-{} {clock}", &day[..4], &day[4..6], &day[6..]))
}

fn split_at_clock(text: &str) -> Option<(&str, &str, &str)> {
    let digits_before = |colon: usize| text[..colon].bytes().rev().take_while(u8::is_ascii_digit).count();
    // Web servers put a colon between the year and the hour.
    let (colon, _) = text.match_indices(':').find(|&(colon, _)| matches!(digits_before(colon), 1 | 2))?;
    let (before, rest) = text.split_at(colon - digits_before(colon));
    let end = rest.find(|c: char| !c.is_ascii_digit() && !matches!(c, ':' | '.' | ',')).unwrap_or(rest.len());
    Some((before, rest[..end].trim_end_matches([',', '.']), &rest[end..]))
}

fn clock_time(clock: &str) -> Option<(i128, i128)> {
    let clock = clock.replace(',', ".");
    let parts: Vec<_> = clock.split(':').collect();
    let (hours, minutes, seconds, wraps) = match parts[..] {
        [minutes, seconds] if seconds.contains('.') => ("0", minutes, seconds, DAY / 24),
        [hours, minutes] => (hours, minutes, "0", DAY),
        [hours, minutes, seconds] => (hours, minutes, seconds, DAY),
        _ => return None,
    };
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    let seconds = Number::parse(seconds, Decimal::Point)?.0;
    let time = (i128::from(hours) * 60 + i128::from(minutes)) * 60 * Number::ONE + seconds;
    (hours <= 24 && minutes < 60 && seconds < 61 * Number::ONE).then_some((time, wraps))
}

/// Applies what follows the clock (`pm`, a zone), and returns the words that belong to the date.
fn apply_suffixes(mut time: i128, after: &str) -> Option<(i128, String)> {
    const HOUR: i128 = DAY / 24;
    let spaced = after.replace("utc", "utc ").replace("gmt", "gmt ");
    let (mut named, mut stated, mut rest) = (0, None, String::new());
    for word in spaced.split_whitespace() {
        if word == "am" || word == "pm" {
            time = time % (12 * HOUR) + if word == "pm" { 12 * HOUR } else { 0 };
        } else if let Some(&(_, hours)) = ZONES.iter().find(|zone| zone.0 == word) {
            named = hours * HOUR;
        } else if let Some(offset) = word.strip_prefix(['+', '-']) {
            let digits = offset.replace(':', "");
            let number = i128::from(digits.parse::<u16>().ok()?);
            let minutes = if digits.len() <= 2 { number * 60 } else { number / 100 * 60 + number % 100 };
            stated = Some(minutes * HOUR / 60 * if word.starts_with('-') { -1 } else { 1 });
        } else {
            rest = format!("{rest} {word}");
        }
    }
    Some((time - stated.unwrap_or(named), rest))
}

fn date(text: &str, time: i128) -> Option<Moment> {
    let (mut numbers, mut month) = (Vec::new(), None);
    for word in text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        let names = |name: &&str| word.len() >= 3 && name.starts_with(word);
        let digits =
            ["st", "nd", "rd", "th", "t"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word);
        match (digits.parse::<u32>(), MONTHS.iter().position(names)) {
            (Ok(number), _) => numbers.push((number, digits.len())),
            (_, Some(index)) => month = Some(index as u32 + 1),
            _ if WEEKDAYS.iter().any(names) || matches!(word, "at" | "of" | "t") => {}
            _ => return None,
        }
    }
    let sure = |year, month, day| (days(year, month, day), days(year, month, day));
    let (day_first, month_first) = match (month, &numbers[..]) {
        (Some(month), &[(year, 4), (day, _)] | &[(day, _), (year, 2 | 4)]) => sure(year, month, day),
        (None, &[(year, 4), (month, _), (day, _)]) => sure(year, month, day),
        (None, &[(packed, 8)]) if time != 0 => sure(packed / 10_000, packed / 100 % 100, packed % 100),
        // Nobody who writes dots puts the month first.
        (None, &[(day, _), (month, _), (year, 2 | 4)]) if text.matches('.').count() >= 2 => {
            sure(year, month, day)
        }
        (None, &[(one, _), (two, _), (year, 2 | 4)]) => (days(year, two, one), days(year, one, two)),
        _ => return None,
    };
    let at = |days: Option<i128>| days.map(|days| days * DAY + time);
    day_first
        .or(month_first)
        .map(|_| Moment::Dated { day_first: at(day_first), month_first: at(month_first) })
}

/// Days since 1970, if there is such a date.
fn days(year: u32, month: u32, day: u32) -> Option<i128> {
    let year = i128::from(if year < 100 { year + 2000 } else { year });
    let leap_years_to = |year: i128| year / 4 - year / 100 + year / 400;
    let february = 28 + leap_years_to(year) - leap_years_to(year - 1);
    let lengths = [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let (earlier, rest) = lengths.split_at_checked((month as usize).checked_sub(1)?)?;
    let years = (year - 1970) * 365 + leap_years_to(year - 1) - leap_years_to(1969);
    (1..=*rest.first()?)
        .contains(&day.into())
        .then(|| years + earlier.iter().sum::<i128>() + i128::from(day) - 1)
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
            "20231116T191703.5+0100",
            "20231116_181703500",
            "2023/11/16 18:17:03.5 UTC",
            "16.11.2023 18:17:03,5",
            "16/11/23 18:17:03.5",
            "11/16/2023, 6:17:03.5 PM",
            "November 16th, 2023 at 10:17:03.5 a.m. PST",
            "Thu, 16 Nov 2023 18:17:03.5 GMT",
            "Thu Nov 16 18:17:03.5 2023",
            "[16/Nov/2023:13:17:03.5 -0500]",
            "2023年11月16日 18:17:03.5",
        ] {
            let Some(Moment::Dated { day_first, month_first }) = parse_moment(text) else { panic!("{text}") };
            assert_eq!(day_first.or(month_first), Some(1_700_158_623_500_000_000), "{text}");
        }
    }

    #[test]
    fn what_is_no_moment_is_refused() {
        for text in ["", "12", "1.5", "2023-02-29", "2023-13-01", "2023-11-16 25:00", "total", "18:17 soon"] {
            assert_eq!(parse_moment(text), None, "{text}");
        }
    }
}
