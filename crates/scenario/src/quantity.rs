//! Times, rates and sizes as people write them: `33 ms`, `30fps`, `1.5 GiB`, `8GB`.

use cotenant_core::{Bytes, Nanos};

/// Why a text is not a time or a size.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; {remedy}")]
pub struct QuantityError {
    /// What is wrong.
    pub problem: String,
    /// What to write instead.
    pub remedy: String,
}

struct Dimension {
    noun: &'static str,
    example: &'static str,
    /// Each unit's size and spellings, largest first; the first spelling is the one that we write.
    units: &'static [(u64, &'static [&'static str])],
    usual_unit: &'static str,
}

const TIME: Dimension = Dimension {
    noun: "time",
    example: "33ms",
    units: &[
        (86_400_000_000_000, &["d", "day", "days"]),
        (3_600_000_000_000, &["h", "hr", "hour", "hours"]),
        (60_000_000_000, &["min", "mins", "minute", "minutes"]),
        (1_000_000_000, &["s", "sec", "secs", "second", "seconds"]),
        (1_000_000, &["ms", "msec", "millisecond", "milliseconds"]),
        (1_000, &["us", "\u{b5}s", "\u{3bc}s", "usec", "microsecond", "microseconds"]),
        (1, &["ns", "nsec", "nanosecond", "nanoseconds"]),
    ],
    usual_unit: "ms",
};

const SIZE: Dimension = Dimension {
    noun: "size",
    example: "1.5GiB",
    units: &[
        (1 << 40, &["TiB"]),
        (1_000_000_000_000, &["TB"]),
        (1 << 30, &["GiB"]),
        (1_000_000_000, &["GB"]),
        (1 << 20, &["MiB"]),
        (1_000_000, &["MB"]),
        (1 << 10, &["KiB"]),
        (1_000, &["kB"]),
        (1, &["B", "byte", "bytes"]),
    ],
    usual_unit: "MiB",
};

/// Reads a time. Only zero needs no unit.
pub fn parse_nanos(text: &str) -> Result<Nanos, QuantityError> {
    TIME.parse(text).map(Nanos).map_err(|error| {
        match parse_rate(text).and_then(|_| parse_period(text).ok()) {
            Some(period) => QuantityError {
                problem: format!("{text:?} is a rate, and a time is needed here"),
                remedy: format!("one period of it is \"{}\"", exact_nanos(period)),
            },
            None => error,
        }
    })
}

/// Reads a time, or a rate as the time from one event to the next.
pub fn parse_period(text: &str) -> Result<Nanos, QuantityError> {
    match parse_rate(text) {
        Some(rate) => rate.map(|per_second| Nanos((1e9 / per_second).round() as u64)),
        None => TIME.parse(text).map(Nanos),
    }
}

/// Reads a rate as so many a second, or gives nothing if `text` has no unit of rate.
pub fn parse_rate(text: &str) -> Option<Result<f64, QuantityError>> {
    let text = text.trim();
    let (number, unit) =
        text.split_once('/').map_or_else(|| split_unit(text), |(count, _)| text.split_at(count.len()));
    let per_second = match unit.strip_prefix('/') {
        Some(time) => 1e9 / TIME.unit(time.trim())? as f64,
        // Letter case is all that tells a millihertz from a megahertz, so neither is read.
        None if unit.eq_ignore_ascii_case("kHz") => 1e3,
        None => {
            ["Hz", "fps", "rps", "qps"].iter().any(|known| known.eq_ignore_ascii_case(unit)).then_some(1.0)?
        }
    };
    let rate = number.trim().parse::<f64>().ok().map(|count| count * per_second);
    Some(rate.filter(|rate| (1e-9..=1e9).contains(rate)).ok_or_else(|| QuantityError {
        problem: format!("{text:?} is not a usable rate"),
        remedy:
            "write a number above zero and a unit, such as \"29.97fps\", \"10Hz\" or \"5/min\"".to_owned(),
    }))
}

/// Reads a size; `GB` is 10^9 bytes and `GiB` is 2^30. Only zero needs no unit.
pub fn parse_bytes(text: &str) -> Result<Bytes, QuantityError> {
    SIZE.parse(text).map(Bytes)
}

/// A text that [`parse_nanos`] reads back exactly.
pub fn exact_nanos(time: Nanos) -> String {
    let (size, unit) = match time.0 {
        0 => (1, "s"),
        1..1_000 => (1, "ns"),
        1_000..1_000_000 => (1_000, "us"),
        1_000_000..1_000_000_000 => (1_000_000, "ms"),
        _ => (1_000_000_000, "s"),
    };
    let decimal = format!("{}.{:02$}", time.0 / size, time.0 % size, size.ilog10() as usize);
    format!("{}{unit}", decimal.trim_end_matches('0').trim_end_matches('.'))
}

/// A text that [`parse_period`] reads back exactly: a rate where that is rounder, as `30Hz` is.
pub fn exact_period(period: Nanos) -> String {
    let (rate, time) = (format!("{}Hz", (1e12 / period.0 as f64).round() / 1e3), exact_nanos(period));
    if rate.len() < time.len() - 2 && parse_period(&rate) == Ok(period) { rate } else { time }
}

/// A text that [`parse_bytes`] reads back exactly.
pub fn exact_bytes(size: Bytes) -> String {
    match SIZE.units.iter().find(|(unit, _)| size.0 >= *unit && size.0.is_multiple_of(*unit)) {
        Some((unit, names)) => format!("{}{}", size.0 / unit, names[0]),
        None => "0B".to_owned(),
    }
}

impl Dimension {
    fn parse(&self, text: &str) -> Result<u64, QuantityError> {
        let fail = |problem: &str, remedy| QuantityError { problem: format!("{text:?} {problem}"), remedy };
        let (number, unit) = split_unit(text.trim());
        let Some(decimal) = Decimal::parse(number) else {
            let (problem, remedy) = self.explain_number(number, unit);
            return Err(fail(&problem, remedy));
        };
        let size = match self.unit(unit) {
            Some(size) => size,
            None if unit.is_empty() && decimal.digits == 0 => 1,
            None if unit.is_empty() => {
                let remedy = format!("write \"{number}{}\", or use {}", self.usual_unit, self.unit_list());
                return Err(fail("has no unit", remedy));
            }
            None => {
                return Err(fail(&format!("has no unit of {}", self.noun), self.explain_unit(number, unit)));
            }
        };
        let smallest = self.units[self.units.len() - 1].1[0];
        match decimal.times(size) {
            None => Err(fail("is too large", format!("a {} must be under 2^64 {smallest}", self.noun))),
            Some(0) if decimal.digits > 0 => {
                Err(fail("is too small", format!("write at least \"1{smallest}\"")))
            }
            Some(amount) => Ok(amount),
        }
    }

    fn unit(&self, name: &str) -> Option<u64> {
        let is_it = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        self.units.iter().find(|(_, names)| is_it(names)).map(|&(size, _)| size)
    }

    fn unit_list(&self) -> String {
        let names: Vec<_> = self.units.iter().rev().map(|(_, names)| names[0]).collect();
        format!("one of {}", names.join(", "))
    }

    fn explain_number(&self, number: &str, unit: &str) -> (String, String) {
        if number.starts_with('-') {
            (
                "is negative".to_owned(),
                format!("a {} is zero or more, such as \"{}\"", self.noun, self.example),
            )
        } else if number.contains(',') {
            let (point, plain) = (number.replace(',', "."), number.replace(',', ""));
            ("has a comma in its number".to_owned(), format!("write \"{point}{unit}\" or \"{plain}{unit}\""))
        } else {
            (
                format!("is not a {}", self.noun),
                format!("write a number and a unit, such as \"{}\"", self.example),
            )
        }
    }

    /// A single letter is never guessed at: `5m` could be minutes or a slip for `5ms`.
    fn explain_unit(&self, number: &str, unit: &str) -> String {
        let starts_so = |name: &&str| name.to_lowercase().starts_with(&unit.to_lowercase());
        let names = self.units.iter().map(|(_, names)| names[0]).filter(starts_so);
        let meant: Vec<_> = names.map(|name| format!("\"{number}{name}\"")).collect();
        match meant.is_empty() {
            true => format!("write one number and {}", self.unit_list()),
            false => format!("write {}", meant.join(" or ")),
        }
    }
}

/// Splits before the first letter that is not an exponent's.
fn split_unit(text: &str) -> (&str, &str) {
    let is_exponent = |at: usize| {
        let rest = text[at..].strip_prefix(['e', 'E']);
        rest.is_some_and(|rest| rest.starts_with(|next: char| next.is_ascii_digit() || "+-".contains(next)))
    };
    let letter = text.char_indices().find(|&(at, c)| (c.is_alphabetic() || c == '%') && !is_exponent(at));
    let (number, unit) = text.split_at(letter.map_or(text.len(), |(at, _)| at));
    (number.trim_end(), unit)
}

/// `digits` times ten to the `exponent`, so that "0.1s" is exact.
struct Decimal {
    digits: u128,
    exponent: i64,
}

impl Decimal {
    fn parse(number: &str) -> Option<Self> {
        let number = number.strip_prefix('+').unwrap_or(number).replace('_', "");
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((&number, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
        let mut decimal = Self { digits: 0, exponent };
        for digit in whole.chars().chain(fraction.chars()) {
            let digit = u128::from(digit.to_digit(10)?);
            // Twenty-two digits hold any u64 and leave room to multiply by a unit.
            match decimal.digits < 10u128.pow(22) {
                true => decimal.digits = decimal.digits * 10 + digit,
                false => decimal.exponent += 1,
            }
        }
        (whole.len() + fraction.len() > 0).then_some(decimal)
    }

    /// The nearest whole number to this many `unit`s, if it fits.
    fn times(&self, unit: u64) -> Option<u64> {
        let product = self.digits.checked_mul(unit.into())?;
        let power = u32::try_from(self.exponent.unsigned_abs()).ok().and_then(|e| 10u128.checked_pow(e));
        let amount = match power {
            _ if product == 0 => 0,
            Some(power) if self.exponent < 0 => (product + power / 2) / power,
            None if self.exponent < 0 => 0,
            power => product.checked_mul(power?)?,
        };
        amount.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_are_read_exactly() {
        for (text, nanos) in [
            ("33 ms", 33_000_000),
            ("0.5s", 500_000_000),
            ("500us", 500_000),
            ("500\u{a0}µs", 500_000),
            (" .1 S ", 100_000_000),
            ("1e-3s", 1_000_000),
            ("1_000ns", 1_000),
            ("1.5min", 90_000_000_000),
            ("33.333333333333333333333333333333ms", 33_333_333),
            ("0", 0),
        ] {
            assert_eq!(parse_nanos(text), Ok(Nanos(nanos)), "{text}");
        }
        assert_eq!(parse_bytes("1.5 GiB"), Ok(Bytes::mib(1536)));
        assert_eq!(parse_bytes("8GB"), Ok(Bytes(8_000_000_000)));
    }

    #[test]
    fn doubtful_spellings_get_a_remedy() {
        for (text, remedy) in [
            ("33", "\"33ms\""),
            ("5M", "\"5min\" or \"5ms\""),
            ("1,5s", "\"1.5s\" or \"15s\""),
            ("-1s", "zero or more"),
            ("NaN ms", "a number and a unit"),
            ("1e30s", "under 2^64"),
            ("1e999999999s", "under 2^64"),
            ("0.1ns", "at least"),
            ("4GiB", "one of ns, us"),
            ("", "a number and a unit"),
        ] {
            let error = parse_nanos(text).unwrap_err();
            assert!(error.remedy.contains(remedy), "{text}: {error}");
        }
        assert!(parse_bytes("8G").unwrap_err().remedy.contains("\"8GiB\" or \"8GB\""));
    }

    #[test]
    fn a_rate_stands_for_its_period() {
        for (text, nanos) in [
            ("30fps", 33_333_333),
            ("29.97 FPS", 33_366_700),
            (" 10 hz", 100_000_000),
            ("1kHz", 1_000_000),
            ("4/s", 250_000_000),
            ("6 / min", 10_000_000_000),
            ("33ms", 33_000_000),
        ] {
            assert_eq!(parse_period(text), Ok(Nanos(nanos)), "{text}");
        }
        for text in ["0fps", "-1Hz", "fps", "1e30Hz", "29,97fps", "5mHz", "1/2", "3/m"] {
            assert!(parse_period(text).is_err(), "{text}");
        }
        assert!(parse_nanos("10Hz").unwrap_err().remedy.contains("\"100ms\""));
    }

    #[test]
    fn exact_texts_read_back() {
        for amount in [0, 1, 10, 999, 1_000, 1_001, 130_000, 1 << 20, 8_000_000_000, 10_000_000_000, u64::MAX]
        {
            assert_eq!(parse_nanos(&exact_nanos(Nanos(amount))), Ok(Nanos(amount)));
            assert_eq!(parse_bytes(&exact_bytes(Bytes(amount))), Ok(Bytes(amount)));
        }
        assert_eq!(exact_nanos(Nanos::micros(14_900)), "14.9ms");
    }
}
