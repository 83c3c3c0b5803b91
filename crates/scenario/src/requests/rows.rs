//! CSV, JSON and JSON Lines logs as one kind of table.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;

use serde_json::value::RawValue;

use super::{LogError, times};
use crate::table::{self, Decimal, Marks, Number, parse_moment};

/// Where a row is in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// On this line, from one.
    Line(u64),
    /// At this position in a JSON list, from one.
    Entry(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Entry(entry) => write!(f, "entry {entry}"),
        }
    }
}

/// Keys past these are dropped, since a log that uses data as keys would need a column for each row.
const MOST_COLUMNS: usize = 256;
const DEEPEST_KEY: usize = 4;
/// Rows that are looked at to tell what a column holds.
pub const SAMPLE_ROWS: usize = 1000;

pub struct Row {
    pub place: Place,
    cells: csv::StringRecord,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        table::clean(self.cells.get(column).unwrap_or_default())
    }

    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(table::clean).filter(|cell| !cell.is_empty())
    }

    /// The columns up to the last that has something in it.
    fn width(&self) -> usize {
        (0..self.cells.len()).rfind(|&column| !self.cell(column).is_empty()).map_or(0, |last| last + 1)
    }

    fn is_comment(&self) -> bool {
        self.cell(0).starts_with('#') && !is_bad_value(self.cell(0), None)
    }

    fn values(&self) -> usize {
        self.filled().filter(|cell| times::is_value(cell)).count()
    }
}

pub struct Log {
    /// One for each column; empty where it has none.
    pub headings: Vec<String>,
    pub rows: Vec<Row>,
    pub marks: Marks,
    pub separator: u8,
}

impl Log {
    pub fn parse(text: &str, column_chosen: bool) -> Result<Self, LogError> {
        let is_preamble = |line: &str| line.is_empty() || line.starts_with(['#', '/', '`']);
        let start = text.lines().map(str::trim).find(|line| !is_preamble(line)).unwrap_or_default();
        let bracketed_date = start.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let bracketed_date =
            bracketed_date.is_some_and(|(inside, _)| !inside.contains('"') && inside.contains(':'));
        let mut log = if start.starts_with(['[', '{']) && !bracketed_date {
            Self::json(text)?
        } else {
            Self::separated(text, table::separator(text), column_chosen)?
        };
        // An address such as 10.100.200.123 looks like a number with points between its thousands.
        for cell in log.rows.iter().flat_map(Row::filled).filter(|cell| cell.parse::<Ipv4Addr>().is_err()) {
            log.marks.see(cell);
            // Beside separating commas, a point before fractions of a second is the file's decimal mark.
            if let Some((_, seconds)) =
                cell.rsplit_once(':').filter(|_| log.separator == b',' && parse_moment(cell).is_some())
            {
                log.marks.see(seconds);
            }
        }
        if log.rows.is_empty() { Err(LogError::Empty) } else { Ok(log) }
    }

    fn separated(text: &str, separator: u8, column_chosen: bool) -> Result<Self, LogError> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut rows = split_rows(&text, separator)?;
        if first_data_row(&rows).is_none() {
            // If every request starts with a `#`, that is part of its number and marks no comment.
            for row in rows.iter_mut().filter(|row| row.values() > 0) {
                row.cells = row.cells.iter().map(|cell| cell.trim_start_matches('#')).collect();
            }
        }
        let body = rows.split_off(first_data_row(&rows).ok_or(LogError::Empty)?);
        let body: Vec<_> = body.into_iter().filter(|row| !row.is_comment()).collect();
        let width = body.iter().take(SAMPLE_ROWS).map(Row::width).max().unwrap_or(0);
        let has_header_above = rows.len() > 1;
        let units = rows.pop_if(|row| has_header_above && row.filled().any(is_unit));
        let most_filled = rows.iter().map(|row| row.filled().count().min(width)).max();
        let header = rows.iter().rfind(|row| Some(row.filled().count().min(width)) == most_filled);
        let header = header.filter(|row| !row.is_comment() || row.width() == width);

        let numbers_cut_in_two = separator == b',' && width == 2 && are_cut_numbers(&body);
        match header {
            Some(header) if numbers_cut_in_two && header.width() == 1 => {
                return Self::separated(&text, b';', true);
            }
            None if numbers_cut_in_two && !column_chosen => {
                return Err(LogError::CommaOrColumns { place: body[0].place });
            }
            _ => {}
        }
        let name = |row: &Row, column| match units
            .as_ref()
            .map(|units| units.cell(column))
            .filter(|cell| is_unit(cell))
        {
            Some(unit) => format!("{} {unit}", row.cell(column)),
            None => row.cell(column).to_owned(),
        };
        let names = |row: &Row| (0..row.width().max(width)).map(|column| name(row, column)).collect();
        let headings: Vec<String> = header.map_or_else(|| vec![String::new(); width], names);
        let named = header.map_or(usize::MAX, Row::width);
        if let Some(row) =
            body.iter().find(|row| separator == b',' && row.cells.len() > named && row.width() > named)
        {
            return Err(LogError::ExtraCells { place: row.place });
        }
        let is_request = |row: &Row| !(0..width).all(|column| row.cell(column) == headings[column]);
        let mut rows: Vec<_> = body.into_iter().filter(is_request).collect();
        while rows.last().is_some_and(|last| is_footer(last, &rows[0])) {
            rows.pop();
        }
        Ok(Self { headings, rows, marks: Marks::default(), separator })
    }

    fn json(text: &str) -> Result<Self, LogError> {
        let mut log =
            Self { headings: Vec::new(), rows: Vec::new(), marks: Marks::default(), separator: b',' };
        let mut values = Vec::new();
        let (mut stream, mut line, mut counted) =
            (serde_json::Deserializer::from_str(text).into_iter(), 1, 0);
        while let Some(value) = stream.next() {
            let value: &RawValue = value?;
            line += text[counted..stream.byte_offset()].matches('\n').count() as u64;
            counted = stream.byte_offset();
            values.push((Place::Line(line), value));
        }
        let records = match values[..] {
            [(_, whole)] => log.open(whole),
            _ => None,
        };
        for (place, record) in records.unwrap_or(values) {
            let mut cells = Vec::new();
            log.flatten(String::new(), record, 0, &mut cells);
            log.rows.push(Row { place, cells: cells.into() });
        }
        Ok(log)
    }

    /// The records of a whole JSON document: its list, or the longest list in it. Lists of plain values side by side
    /// are columns, and go straight into the table.
    fn open<'a>(&mut self, whole: &'a RawValue) -> Option<Vec<(Place, &'a RawValue)>> {
        let list = |value: &'a RawValue| serde_json::from_str::<Vec<&RawValue>>(value.get()).ok();
        let numbered = |items: Vec<&'a RawValue>| (1..).map(Place::Entry).zip(items).collect();
        if let Some(items) = list(whole) {
            return Some(numbered(items));
        }
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(whole.get()).ok()?;
        let mut lists: Vec<_> =
            members.into_iter().filter_map(|(key, value)| Some((key, list(value)?))).collect();
        let longest = lists.iter().map(|(_, items)| items.len()).max()?;
        lists.retain(|(_, items)| items.len() == longest);
        let nested =
            |items: &[&RawValue]| items.first().is_some_and(|item| item.get().starts_with(['{', '[']));
        if let Some(records) = lists.iter().position(|(_, items)| nested(items)) {
            return Some(numbered(lists.swap_remove(records).1));
        }
        self.headings = lists.iter().map(|(key, _)| key.clone()).collect();
        let cells = |index: usize| lists.iter().map(|(_, items)| scalar(items[index])).collect();
        self.rows = (0..longest)
            .map(|index| Row { place: Place::Entry(index as u64 + 1), cells: cells(index) })
            .collect();
        Some(Vec::new())
    }

    /// Puts the values of a record into `cells`; those of inner objects go under keys such as `usage.tokens`.
    fn flatten(&mut self, key: String, value: &RawValue, depth: usize, cells: &mut Vec<String>) {
        let text = value.get();
        if text.starts_with('{') && depth < DEEPEST_KEY {
            for (inner, value) in
                serde_json::from_str::<BTreeMap<String, &RawValue>>(text).unwrap_or_default()
            {
                self.flatten(
                    if depth == 0 { inner } else { format!("{key}.{inner}") },
                    value,
                    depth + 1,
                    cells,
                );
            }
        } else if text.starts_with('[') && depth == 0 {
            cells.extend(
                serde_json::from_str::<Vec<&RawValue>>(text).unwrap_or_default().into_iter().map(scalar),
            );
            self.headings.resize(self.headings.len().max(cells.len()), String::new());
        } else if !text.starts_with(['{', '[']) {
            let column =
                self.headings.iter().position(|heading| *heading == key).unwrap_or(self.headings.len());
            if column < MOST_COLUMNS {
                self.headings.extend((column == self.headings.len()).then_some(key));
                cells.resize(cells.len().max(column + 1), String::new());
                cells[column] = scalar(value);
            }
        }
    }
}

/// The rows that have something in them.
fn split_rows(text: &str, separator: u8) -> Result<Vec<Row>, LogError> {
    let (mut rows, mut last_start) = (Vec::new(), 0);
    for record in table::reader(text.as_bytes(), separator).into_records() {
        let cells = record.map_err(std::io::Error::from)?;
        // A record's position is before the empty lines that lead up to it.
        let (line, byte) = cells.position().map_or((0, 0), |at| (at.line(), at.byte() as usize));
        let skipped = text.as_bytes()[byte..].iter().take_while(|&&byte| byte == b'\n').count();
        let row = Row { place: Place::Line(line + skipped as u64), cells };
        if row.width() > 0 {
            rows.push(row);
            last_start = byte;
        }
    }
    // A CSV reader takes all that follows such a quote for one cell.
    let quotes = text.as_bytes()[last_start..].iter().filter(|&&byte| byte == b'"').count();
    match rows.last() {
        Some(last) if quotes % 2 == 1 && last.filled().any(|cell| cell.contains('\n')) => {
            Err(LogError::OpenQuote { place: last.place })
        }
        _ => Ok(rows),
    }
}

/// A JSON value as a cell; a number keeps its digits.
fn scalar(value: &RawValue) -> String {
    serde_json::from_str::<Option<String>>(value.get())
        .map_or_else(|_| value.get().into(), Option::unwrap_or_default)
}

/// The first row of the table proper. A title may hold a date or a number too, but a header follows it.
fn first_data_row(rows: &[Row]) -> Option<usize> {
    const MOST_TITLE_ROWS: usize = 30;
    let is_data = |row: &Row| row.values() > 0 && !row.is_comment();
    let mut first = rows.iter().position(is_data)?;
    // A bad first value must not pass for the heading of a single column.
    let above = |index: usize| index.checked_sub(1).map(|above| rows[above].cell(0));
    while first > 0 && rows[first].width() == 1 && is_bad_value(rows[first - 1].cell(0), above(first - 1)) {
        first -= 1;
    }
    let late_header = (first..rows.len().min(MOST_TITLE_ROWS).saturating_sub(1)).find(|&index| {
        let (row, next) = (&rows[index], &rows[index + 1]);
        let like_next = |title: &Row| title.width() == next.width() && title.values() == next.values();
        let as_wide = row.filled().count() >= next.filled().count();
        row.values() == 0
            && !is_bad_value(row.cell(0), above(index))
            && as_wide
            && is_data(next)
            && !rows[first..index].iter().any(like_next)
    });
    Some(late_header.map_or(first, |header| header + 1))
}

/// Whether a cell stands for a missing number, or is a garbled one under the heading `above`.
fn is_bad_value(cell: &str, above: Option<&str>) -> bool {
    const MISSING: [&str; 9] =
        ["nan", "inf", "infinity", "n/a", "null", "#n/a", "#div/0!", "#value!", "#ref!"];
    let names_times = |cell| times::heading_rank(cell) > 0;
    let garbled = cell.ends_with(char::is_numeric) && !cell.starts_with('#') && !names_times(cell);
    MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word)) || (garbled && above.is_some_and(names_times))
}

fn is_unit(cell: &str) -> bool {
    matches!(&table::words(cell)[..], [word] if table::time_unit(word).is_some())
}

/// Whether each row of two cells may be one number, cut at its decimal comma. Points between thousands are believed
/// only where some row has no second cell: `1.234,5` is also a time and a size.
fn are_cut_numbers(rows: &[Row]) -> bool {
    let digits = |cell: &str| cell.bytes().all(|byte| byte.is_ascii_digit());
    let is_ragged = rows.iter().any(|row| row.cells.len() == 1);
    let is_whole = |cell: &str| digits(cell) || is_ragged && Number::parse(cell, Decimal::Comma).is_some();
    rows.iter().all(|row| digits(row.cell(1)) && is_whole(row.cell(0)))
}

/// Whether a row at the end sums up the table that starts with `top`, or remarks on it.
fn is_footer(row: &Row, top: &Row) -> bool {
    let label = row.filled().next().map(table::words).unwrap_or_default();
    let starts_with = |words: &[&str]| label.first().is_some_and(|word| words.contains(&word.as_str()));
    let remarks =
        starts_with(&["end", "generated", "exported"]) || label.last().is_some_and(|word| word == "rows");
    // A request's own first cell may be such a word too.
    let like_top = (row.width(), row.values()) == (top.width(), top.values());
    starts_with(&["total", "totals", "sum", "grand", "average", "mean", "count"]) || (remarks && !like_top)
}
