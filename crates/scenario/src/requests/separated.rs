//! Logs as CSV, with the titles, units and totals that people put around a table.

use super::error::{LogError, Place};
use super::headings::Heading;
use super::log::{Log, Row, SAMPLE_ROWS};
use crate::table::{self, Decimal, Number};

pub fn parse(text: &str, separator: u8, column_chosen: bool) -> Result<Log, LogError> {
    let mut rows = split_rows(text, separator)?;
    if first_data_row(&rows).is_none() {
        // If every request starts with a `#`, that is part of its number and marks no comment.
        for row in rows.iter_mut().filter(|row| row.values() > 0) {
            row.cells = row.cells.iter().map(|cell| cell.trim_start_matches('#')).collect();
        }
    }
    let body = rows.split_off(first_data_row(&rows).ok_or(LogError::Empty)?);
    let body: Vec<_> = body.into_iter().filter(|row| !is_comment(row)).collect();
    let width = body.iter().take(SAMPLE_ROWS).map(Row::width).max().unwrap_or(0);
    let has_header_above = rows.len() > 1;
    let units = rows
        .pop_if(|row| has_header_above && (row.filled().any(is_unit) || row.filled().all(|it| it == "-")));
    let most_filled = rows.iter().map(|row| row.filled().count().min(width)).max();
    let header = rows.iter().rposition(|row| Some(row.filled().count().min(width)) == most_filled);
    // A request that lacks its time may have no value at all.
    let below = rows.split_off(header.map_or(0, |at| at + 1)).into_iter();
    let is_gappy = |row: &Row| row.cell(0).is_empty() && row.width() == width;
    let body: Vec<_> = below.filter(is_gappy).chain(body).collect();
    let header = rows.last().filter(|row| !is_comment(row) || row.width() == width);

    let numbers_cut_in_two = separator == b',' && width == 2 && are_cut_numbers(&body);
    match header {
        Some(header) if numbers_cut_in_two && header.width() == 1 => {
            return parse(text, b';', true);
        }
        None if numbers_cut_in_two && !column_chosen => {
            return Err(LogError::CommaOrColumns { place: body[0].place });
        }
        _ => {}
    }
    let name =
        |row: &Row, column| match units.as_ref().map(|units| units.cell(column)).filter(|cell| is_unit(cell))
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
    Ok(Log::new(headings, rows, separator))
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

/// The first row of the table proper. A title may hold a date or a number too, but a header follows it.
fn first_data_row(rows: &[Row]) -> Option<usize> {
    const MOST_TITLE_ROWS: usize = 30;
    let is_data = |row: &Row| row.values() > 0 && !is_comment(row);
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
    let names_times = |cell| Heading::of(cell).names_times();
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

fn is_comment(row: &Row) -> bool {
    row.cell(0).starts_with(['#', '`']) && !is_bad_value(row.cell(0), None)
}
