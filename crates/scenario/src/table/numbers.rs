//! Numbers in any country's spelling, read exactly.

/// A number in billionths, so that nanoseconds since 1970 lose nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Number(pub i128);

/// The mark between a number's whole part and its fraction; the other one groups thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

impl Number {
    /// One, in billionths.
    pub const ONE: i128 = 1_000_000_000;

    /// Reads `text`; nothing if it is not a number, or groups its digits wrongly for this `decimal`.
    pub fn parse(text: &str, decimal: Decimal) -> Option<Self> {
        let negative = text.starts_with(['-', '\u{2212}']);
        let text = text.strip_prefix(['-', '\u{2212}', '+']).unwrap_or(text);
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let (mark, grouping) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
        let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
        let groups = || whole.split([grouping, ' ', '\u{a0}', '\u{202f}', '\'', '’', '_']);
        if !well_grouped(groups()) || (whole.is_empty() && fraction.is_empty()) {
            return None;
        }
        // Digits past these are below a billionth of any unit of time.
        let (kept, dropped) = fraction.split_at_checked(fraction.len().min(18))?;
        let mut digits = groups().chain([kept]).flat_map(str::chars).map(|digit| digit.to_digit(10));
        let value = digits.try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add(digit?.into()))?;
        let shift = i32::from(exponent) + 9 - kept.len() as i32;
        let value = match 10_i128.checked_pow(shift.unsigned_abs()) {
            power if shift >= 0 => value.checked_mul(power?)?,
            Some(power) => value.checked_add(power / 2)? / power,
            None => 0,
        };
        dropped.bytes().all(|digit| digit.is_ascii_digit()).then_some(Self(if negative {
            -value
        } else {
            value
        }))
    }

    /// The nearest whole number to this many `unit`s.
    pub fn times(self, unit: u64) -> Option<i128> {
        Some(self.0.checked_mul(unit.into())?.checked_add(Self::ONE / 2)?.div_euclid(Self::ONE))
    }

    /// The nearest float.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / Self::ONE as f64
    }
}

/// Groups are of three digits, or of two before the last as in India, after a first that is not zero.
fn well_grouped<'a>(mut groups: impl DoubleEndedIterator<Item = &'a str>) -> bool {
    let first = groups.next().unwrap_or_default();
    groups.next_back().is_none_or(|last| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && last.len() == 3
            && groups.all(|group| matches!(group.len(), 2 | 3))
    })
}

/// What the cells of a table show about its decimal mark.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    point: bool,
    comma: bool,
    /// Whether some cell has the other mark between its thousands.
    grouped: bool,
}

impl Marks {
    /// Takes note of a cell that can be read in one way only.
    pub fn see(&mut self, cell: &str) {
        match (Number::parse(cell, Decimal::Point), Number::parse(cell, Decimal::Comma)) {
            (Some(_), None) => (self.point, self.grouped) = (true, self.grouped || cell.contains(',')),
            (None, Some(_)) => (self.comma, self.grouped) = (true, self.grouped || cell.contains('.')),
            _ => {}
        }
    }

    /// Whether some cell has shown the mark.
    pub fn are_known(self) -> bool {
        self.point || self.comma
    }

    /// The marks of a table, for a column whose own cells show none. Other columns may hold versions or addresses, so
    /// they do not settle cells that the `separator` would read in the other way.
    pub fn for_column<'a>(self, mut cells: impl Iterator<Item = &'a str>, separator: u8) -> Self {
        let contradicted = match separator {
            b';' => self.point && cells.any(|cell| cell.contains(',')),
            b',' => self.comma && cells.any(|cell| cell.contains('.')),
            _ => false,
        };
        Self { point: self.point || contradicted, comma: self.comma || contradicted, grouped: false }
    }

    /// Whether one mark both groups thousands and starts fractions, as where `1.230` has been saved as `1.23`.
    pub fn clash(self) -> bool {
        self.point && self.comma && self.grouped
    }

    /// Reads a cell. One such as `1,234` goes by the other cells, then by the table's `separator`; it is an error
    /// with both readings if neither tells.
    pub fn read(self, cell: &str, separator: u8) -> Result<Option<Number>, [Number; 2]> {
        match (Number::parse(cell, Decimal::Point), Number::parse(cell, Decimal::Comma)) {
            (Some(point), Some(comma)) if point != comma => match (self.point, self.comma) {
                (true, false) => Ok(Some(point)),
                (false, true) => Ok(Some(comma)),
                (false, false) if separator == b';' && cell.contains(',') => Ok(Some(comma)),
                (false, false) if separator != b';' && cell.contains('.') => Ok(Some(point)),
                _ => Err([point, comma]),
            },
            (point, comma) => Ok(point.or(comma)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str, decimal: Decimal) -> Option<f64> {
        Number::parse(text, decimal).map(Number::as_f64)
    }

    #[test]
    fn spellings_of_one_number_agree() {
        for text in ["1234.5", "+1,234.50", "1 234.5", "1'234.5", "1.2345E+3", "12345e-1"] {
            assert_eq!(value(text, Decimal::Point), Some(1234.5), "{text}");
        }
        assert_eq!(value("1.234,5", Decimal::Comma), Some(1234.5));
        for text in ["", ".", "0,031", "1,23", "NaN", "inf", "1e999", "1.2.3", "12 ms", "1.é"] {
            assert_eq!(value(text, Decimal::Point), None, "{text}");
        }
    }

    #[test]
    fn microseconds_since_1970_keep_their_nanoseconds() {
        let number = Number::parse("1683564901548726.123", Decimal::Point).unwrap();
        assert_eq!(number.times(1_000), Some(1_683_564_901_548_726_123));
    }

    #[test]
    fn other_cells_settle_an_ambiguous_one() {
        let mut marks = Marks::default();
        assert!(marks.read("1,234", b'\t').is_err());
        marks.see("0,5");
        assert_eq!(marks.read("1,234", b'\t'), Ok(Some(Number(1_234_000_000))));
    }
}
