//! A request log of any format as one kind of table.

use std::net::Ipv4Addr;

use super::error::{LogError, Place};
use crate::table::{self, Marks, Number, parse_moment};
use crate::text::excerpt;

/// Rows that are looked at to tell what a column holds.
pub const SAMPLE_ROWS: usize = 1000;

pub struct Row {
    pub place: Place,
    pub cells: csv::StringRecord,
}

impl Row {
    pub fn new(place: Place, cells: csv::StringRecord) -> Self {
        Self { place, cells }
    }

    pub fn cell(&self, column: usize) -> &str {
        table::clean(self.cells.get(column).unwrap_or_default())
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(table::clean).filter(|cell| !cell.is_empty())
    }

    /// The columns up to the last that has something in it.
    pub fn width(&self) -> usize {
        (0..self.cells.len()).rfind(|&column| !self.cell(column).is_empty()).map_or(0, |last| last + 1)
    }

    pub fn bad(&self, column: usize, expected: &'static str) -> LogError {
        LogError::Value { place: self.place, value: excerpt(self.cell(column)), expected }
    }

    pub fn values(&self) -> usize {
        self.filled().filter(|cell| table::is_value(cell)).count()
    }
}

pub struct Log {
    /// One for each column; empty where it has none.
    pub headings: Vec<String>,
    pub rows: Vec<Row>,
    /// How long before its stamp each request came, in nanoseconds; empty unless the stamps are ends.
    pub durations: Vec<i128>,
    /// Where the times are from, if not from a column that the user can see.
    pub origin: Option<String>,
    separator: u8,
}

impl Log {
    pub fn new(headings: Vec<String>, rows: Vec<Row>, separator: u8) -> Self {
        Self { headings, rows, durations: Vec::new(), origin: None, separator }
    }

    /// What the cells of every column show of the decimal mark.
    fn marks(&self) -> Marks {
        let mut marks = Marks::default();
        // An address such as 10.100.200.123 looks like a number with points between its thousands.
        for cell in self.rows.iter().flat_map(Row::filled).filter(|cell| cell.parse::<Ipv4Addr>().is_err()) {
            marks.see(cell);
            // Beside separating commas, a point before fractions of a second is the file's decimal mark.
            if let Some((_, seconds)) = cell.rsplit_once(':')
                && self.separator == b','
                && !marks.are_known()
                && parse_moment(cell).is_some()
            {
                marks.see(seconds);
            }
        }
        marks
    }

    /// The decimal mark of a column: by its own cells, or by the table's if they do not tell.
    pub fn marks_of(&self, column: usize) -> Result<Marks, LogError> {
        let mut own = Marks::default();
        for row in &self.rows {
            own.see(table::split_unit(row.cell(column)).0);
            if own.clash() {
                return Err(LogError::MixedMarks { place: row.place, value: excerpt(row.cell(column)) });
            }
        }
        let cells = self.rows.iter().map(|row| row.cell(column));
        Ok(if own.are_known() || !cells.clone().any(|cell| cell.contains(['.', ','])) {
            own
        } else {
            self.marks().for_column(cells, self.separator)
        })
    }

    pub fn number(&self, marks: Marks, row: &Row, text: &str) -> Result<Option<Number>, LogError> {
        marks.read(text, self.separator).map_err(|[one, other]| LogError::DecimalMark {
            place: row.place,
            value: excerpt(text),
            one: one.as_f64(),
            other: other.as_f64(),
        })
    }

    /// The column with this heading, however it is spaced and capitalised, or at this position.
    pub fn find(&self, name: &str) -> Result<usize, LogError> {
        let plain = |text: &str| table::words(text).concat();
        let headed = |same: &dyn Fn(&str) -> bool| -> Vec<_> {
            (0..self.headings.len()).filter(|&column| same(&self.headings[column])).collect()
        };
        let exact = headed(&|heading| heading == name);
        let found = if exact.is_empty() { headed(&|heading| plain(heading) == plain(name)) } else { exact };
        match (&found[..], name.parse::<usize>()) {
            (&[column], _) => Ok(column),
            ([], Ok(position)) if (1..=self.headings.len()).contains(&position) => Ok(position - 1),
            ([], _) => Err(LogError::NoSuchColumn {
                wanted: excerpt(name),
                columns: self.list(0..self.headings.len()),
            }),
            _ => Err(LogError::WhichColumn { columns: self.list(found) }),
        }
    }

    /// Columns as `column` takes them: by heading, or by position where that would not tell them apart.
    pub fn list(&self, columns: impl IntoIterator<Item = usize>) -> String {
        let name = |column: usize| match &self.headings[column] {
            heading
                if heading.is_empty()
                    || self.headings.iter().filter(|other| *other == heading).count() > 1 =>
            {
                format!("\"{}\"", column + 1)
            }
            heading => format!("\"{}\"", excerpt(heading)),
        };
        columns.into_iter().take(20).map(name).collect::<Vec<_>>().join(", ")
    }
}
