//! Tables as programs write them and spreadsheets save them.

mod dates;
mod numbers;

pub use dates::{Moment, leading_date, parse_moment, parse_packed_moment};
pub use numbers::{Decimal, Marks, Number};

/// Lines that are looked at to find the separator.
const SAMPLE_LINES: usize = 200;

/// The separator of a table that starts with `sample`.
pub fn separator(sample: &str) -> u8 {
    let mut lines: Vec<_> =
        sample.split(['\n', '\r']).filter(|line| !line.is_empty()).take(SAMPLE_LINES).collect();
    if let Some(&[declared]) =
        lines.first().and_then(|line| line.trim_matches('"').strip_prefix("sep=")).map(str::as_bytes)
    {
        return declared;
    }
    // Titles have no separators or stray ones, so the rows that count are the later ones, with digits.
    lines.retain(|line| !line.starts_with('#') && line.bytes().any(|byte| byte.is_ascii_digit()));
    let rows = &lines[lines.len() / 2..];
    let separates = |mark: u8| {
        let outside_quotes =
            |line: &&&str| line.split('"').step_by(2).any(|part| part.as_bytes().contains(&mark));
        rows.iter().filter(outside_quotes).count() * 2 >= rows.len().max(1)
    };
    // A comma comes last, since the others are used where numbers have commas in them.
    [b'\t', b';', b'|'].into_iter().find(|&mark| separates(mark)).unwrap_or(b',')
}

/// Reads every row, of whatever length, as a record.
pub fn reader<R: std::io::Read>(source: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(source)
}

/// A cell without the padding, quotes and text marks that spreadsheets and people add.
pub fn clean(cell: &str) -> &str {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{feff}' | '\u{200b}'));
    let cell = cell.strip_prefix("=\"").unwrap_or(cell);
    cell.trim_matches(['"', '\'']).trim()
}

/// The words of a heading in lower case: `StartTime (ms)` has `start`, `time` and `ms`.
pub fn words(heading: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for c in heading.chars() {
        if previous.is_lowercase() && c.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase());
        previous = c;
    }
    spaced
        .split(|c| !is_letter(c) && !c.is_numeric())
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

/// Whether a cell is a number, a span of time or a moment.
pub fn is_value(cell: &str) -> bool {
    let (digits, _) = split_unit(cell);
    [Decimal::Point, Decimal::Comma].iter().any(|&mark| Number::parse(digits, mark).is_some())
        || parse_moment(cell).is_some()
}

/// A cell's digits, and the nanoseconds in the unit of time that follows them.
pub fn split_unit(cell: &str) -> (&str, Option<u64>) {
    let digits = cell.trim_end_matches(is_letter);
    time_unit(&cell[digits.len()..]).map_or((cell, None), |unit| (digits.trim_end(), Some(unit)))
}

/// Whether `c` is a letter, or stands for one that could not be decoded.
fn is_letter(c: char) -> bool {
    c.is_alphabetic() || c == char::REPLACEMENT_CHARACTER
}

/// The nanoseconds in the unit of time that `word` names.
pub fn time_unit(word: &str) -> Option<u64> {
    Some(match word {
        "ns" | "nsec" | "nanos" | "nanoseconds" => 1,
        // The first is how `µs` reads in a file that is not UTF-8.
        "\u{fffd}s" | "us" | "µs" | "μs" | "usec" | "micros" | "microseconds" => 1_000,
        "ms" | "msec" | "millis" | "milliseconds" => 1_000_000,
        "s" | "sec" | "secs" | "second" | "seconds" => 1_000_000_000,
        "min" | "mins" | "minutes" => 60_000_000_000,
        "h" | "hours" => 3_600_000_000_000,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separators_are_found_past_titles_and_inside_decimal_commas() {
        assert_eq!(separator("Export; May 2024\ntime,size\n1,2\n3,4\n"), b',');
        assert_eq!(separator("time;size\n0,5;2\n1,5;4\n"), b';');
        assert_eq!(separator("time,name\n1,\"a;b\"\n"), b',');
        assert_eq!(separator("sep=|\ntime\n1\n"), b'|');
    }

    #[test]
    fn headings_split_into_words() {
        assert_eq!(words("StartTime (ms)"), ["start", "time", "ms"]);
        assert_eq!(words("TIMESTAMP_us"), ["timestamp", "us"]);
    }
}
