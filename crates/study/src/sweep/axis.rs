//! One varied value: `vlm.work.pieces=1,10,100` or `detector.deadline=10ms..30ms:5ms`.

use std::str::FromStr;

use cotenant_core::{Bytes, Nanos};
use cotenant_scenario::quantity::{exact_bytes, exact_nanos, parse_bytes, parse_nanos};

/// The most runs in a sweep.
pub(super) const MAX_RUNS: usize = 100_000;

/// Plain numbers are counted in billionths, so that steps of 0.1 are exact.
const ONE: i128 = 1_000_000_000;

/// A path into a scenario, and the values that it takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axis {
    pub(super) path: String,
    /// As `--set` takes them; never empty.
    pub(super) values: Vec<String>,
}

/// Why a text is not an [`Axis`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum AxisError {
    #[error("write PATH=VALUES, as in `vlm.work.pieces=1,10,100` or `detector.deadline=10ms..30ms:5ms`")]
    Form,
    #[error("a value is missing; separate values by single commas")]
    Empty,
    #[error(
        "the ends and the step of {0:?} must all be numbers, all times or all sizes, as in `10ms..30ms:5ms`"
    )]
    Mixed(String),
    #[error("{0:?} needs a step, as in `10ms..30ms:5ms`, or a factor, as in `1ms..16ms:x2`")]
    NoStep(String),
    #[error(
        "{0:?} never reaches its end; give a step above zero, or a factor above 1 between ends above zero"
    )]
    Stuck(String),
    #[error("{0:?} runs backwards; put the smaller end first")]
    Backwards(String),
    #[error("it has more than {MAX_RUNS} values; use a longer step")]
    TooMany,
}

impl FromStr for Axis {
    type Err = AxisError;

    fn from_str(text: &str) -> Result<Self, AxisError> {
        let (path, list) =
            text.split_once('=').filter(|(path, _)| !path.trim().is_empty()).ok_or(AxisError::Form)?;
        let mut values = Vec::new();
        for item in items(list) {
            match item.split_once("..") {
                _ if item.is_empty() => return Err(AxisError::Empty),
                Some((from, rest))
                    if from.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
                        && !item.contains('/') =>
                {
                    values.extend(range(item, from, rest.strip_prefix('=').unwrap_or(rest))?);
                }
                _ => values.push(item.to_owned()),
            }
            if values.len() > MAX_RUNS {
                return Err(AxisError::TooMany);
            }
        }
        Ok(Self { path: path.trim().to_owned(), values })
    }
}

/// Splits at the commas that are outside brackets and quotes.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut quoted, mut escaped) = (0u32, false, false);
    let separates = move |c: char| {
        match c {
            _ if escaped => escaped = false,
            '\\' if quoted => escaped = true,
            '"' => quoted = !quoted,
            '(' | '[' if !quoted => depth += 1,
            ')' | ']' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0 && !quoted
    };
    list.split(separates).map(str::trim)
}

#[derive(Clone, Copy)]
enum Unit {
    Number,
    Time,
    Size,
}

impl Unit {
    fn read(self, text: &str) -> Option<i128> {
        let text = text.trim();
        match self {
            Self::Number => text.parse::<i64>().map(|whole| i128::from(whole) * ONE).ok().or_else(|| {
                let number = text.parse::<f64>().ok().filter(|it| it.abs() < 1e24)?;
                Some(number.trunc() as i128 * ONE + (number.fract() * ONE as f64).round() as i128)
            }),
            Self::Time => parse_nanos(text).ok().map(|time| time.0.into()),
            Self::Size => parse_bytes(text).ok().map(|size| size.0.into()),
        }
    }

    fn write(self, amount: i128) -> String {
        match self {
            Self::Number => {
                let (sign, size) = (if amount < 0 { "-" } else { "" }, amount.abs());
                let decimal = format!("{sign}{}.{:09}", size / ONE, size % ONE);
                decimal.trim_end_matches('0').trim_end_matches('.').to_owned()
            }
            Self::Time => exact_nanos(Nanos(amount as u64)),
            Self::Size => exact_bytes(Bytes(amount as u64)),
        }
    }
}

/// The values of `FROM..TO`, `FROM..TO:STEP` or `FROM..TO:xFACTOR`, both ends included.
fn range(item: &str, from: &str, rest: &str) -> Result<Vec<String>, AxisError> {
    let fail = |error: fn(String) -> AxisError| error(item.to_owned());
    let (to, step) = rest.split_once(':').map_or((rest, None), |(to, step)| (to, Some(step.trim())));
    let ends = |unit: Unit| Some((unit, unit.read(from)?, unit.read(to)?));
    let (unit, from, to) =
        [Unit::Number, Unit::Time, Unit::Size].into_iter().find_map(ends).ok_or(fail(AxisError::Mixed))?;
    let whole = matches!(unit, Unit::Number) && from % ONE == 0 && to % ONE == 0;
    if from > to {
        return Err(fail(AxisError::Backwards));
    }
    let mut amounts: Vec<i128> = match step.and_then(|step| step.strip_prefix(['x', '*'])) {
        Some(factor) => {
            let factor = factor
                .parse::<f64>()
                .ok()
                .filter(|&it| it > 1.0 && from > 0)
                .ok_or(fail(AxisError::Stuck))?;
            // Whole ends give whole values, since most such fields are counts.
            let grain = if whole { ONE } else { 1 };
            let exact = std::iter::successors(Some((from / grain) as f64), |amount| Some(amount * factor));
            let rounded = exact.map(|amount| (amount.round() as i128).saturating_mul(grain));
            rounded.take_while(|&amount| amount <= to).take(MAX_RUNS + 1).collect()
        }
        None => {
            let step = match step {
                Some(step) => unit.read(step).ok_or(fail(AxisError::Mixed))?,
                None if whole => ONE,
                None => return Err(fail(AxisError::NoStep)),
            };
            if step <= 0 {
                return Err(fail(AxisError::Stuck));
            }
            (0..=(to - from) / step).take(MAX_RUNS + 1).map(|steps| from + steps * step).collect()
        }
    };
    if amounts.len() > MAX_RUNS {
        return Err(AxisError::TooMany);
    }
    amounts.dedup();
    Ok(amounts.into_iter().map(|amount| unit.write(amount)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(list: &str) -> Result<String, AxisError> {
        format!("path={list}").parse::<Axis>().map(|axis| axis.values.join(" | "))
    }

    #[test]
    fn lists_and_ranges_give_exact_values() {
        for (list, expected) in [
            ("Native, Sliced", "Native | Sliced"),
            ("1..3,10", "1 | 2 | 3 | 10"),
            ("-1..=1", "-1 | 0 | 1"),
            ("0.1..0.3:0.1", "0.1 | 0.2 | 0.3"),
            ("0..1ms:400us", "0s | 400us | 800us"),
            ("512MiB..2GiB:x2", "512MiB | 1GiB | 2GiB"),
            ("1..4:x1.3", "1 | 2 | 3 | 4"),
            ("1e9..1e11:x10", "1000000000 | 10000000000 | 100000000000"),
            (r#"At(["1ms", "2ms"]),"a,\"b""#, r#"At(["1ms", "2ms"]) | "a,\"b""#),
            ("../a.ron,h100", "../a.ron | h100"),
        ] {
            assert_eq!(values(list).as_deref(), Ok(expected), "{list}");
        }
    }

    #[test]
    fn doubtful_ranges_are_refused() {
        let of = |error: fn(String) -> AxisError, list: &'static str| (list, error(list.to_owned()));
        for (list, error) in [
            of(AxisError::NoStep, "1ms..5ms"),
            of(AxisError::Mixed, "1..5ms"),
            of(AxisError::Mixed, "1ms..5ms:1"),
            of(AxisError::Mixed, "1..inf"),
            of(AxisError::Stuck, "1..5:0"),
            of(AxisError::Stuck, "0..8:x2"),
            of(AxisError::Backwards, "5..1"),
            ("1,,2", AxisError::Empty),
            ("1..1e18", AxisError::TooMany),
            ("1..9:x1.0000001", AxisError::TooMany),
        ] {
            assert_eq!(values(list), Err(error));
        }
    }
}
