//! Logs as JSON and JSON Lines.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::error::{LogError, Place};
use super::headings::{Heading, Subject};
use super::log::{Log, Row};

/// Keys past these are dropped, since a log that uses data as keys would need a column for each row.
const MOST_COLUMNS: usize = 256;
const DEEPEST_KEY: usize = 4;

/// Whether `text` starts as JSON does. A date in brackets does not.
pub fn begins(text: &str) -> bool {
    let start =
        text.lines().map(str::trim).find(|line| !line.is_empty() && !is_remark(line)).unwrap_or_default();
    let bracketed = start.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    start.starts_with(['[', '{'])
        && !bracketed.is_some_and(|(inside, _)| !inside.contains('"') && inside.contains(':'))
}

/// A comment, or the fence of a Markdown block.
fn is_remark(line: &str) -> bool {
    line.trim_start().starts_with(['#', '/', '`'])
}

pub fn parse(text: &str) -> Result<Log, LogError> {
    let lines: Vec<_> = text.lines().map(|line| if is_remark(line) { "" } else { line }).collect();
    // Python writes these for a figure that it lacks, though JSON has no such numbers.
    let text = &["NaN", "-Infinity", "Infinity"]
        .iter()
        .fold(lines.join("\n"), |text, word| text.replace(word, "null"));
    let mut log = Log::new(Vec::new(), Vec::new(), b',');
    let mut values = Vec::new();
    let (mut stream, mut line, mut counted) = (serde_json::Deserializer::from_str(text).into_iter(), 1, 0);
    while let Some(value) = stream.next() {
        let value: &RawValue = value?;
        line += text[counted..stream.byte_offset()].matches('\n').count() as u64;
        counted = stream.byte_offset();
        values.push((Place::Line(line), value));
    }
    let records = match values[..] {
        [(_, whole)] => open(&mut log, whole),
        _ => None,
    };
    for (place, record) in records.unwrap_or(values) {
        let mut cells = Vec::new();
        flatten(&mut log, String::new(), record, 0, &mut cells);
        log.rows.push(Row { place, cells: cells.into() });
    }
    Ok(log)
}

/// The records of a whole JSON document: its list, or the longest list in it. Lists of plain values side by side
/// are columns, and go straight into the table.
fn open<'a>(log: &mut Log, whole: &'a RawValue) -> Option<Vec<(Place, &'a RawValue)>> {
    let list = |value: &'a RawValue| serde_json::from_str::<Vec<&RawValue>>(value.get()).ok();
    let numbered = |items: Vec<&'a RawValue>| (1..).map(Place::Entry).zip(items).collect();
    if let Some(items) = list(whole) {
        return Some(numbered(items));
    }
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(whole.get()).ok()?;
    let mut lists: Vec<_> =
        members.into_iter().filter_map(|(key, value)| Some((key, list(value)?))).collect();
    let names = lists.iter().position(|(key, _)| key == "columns").filter(|_| lists.len() > 1);
    let names = names.map(|names| lists.remove(names).1);
    let nested = |items: &[&RawValue]| items.first().is_some_and(|item| item.get().starts_with(['{', '[']));
    // A benchmark's list of lists, such as the times between each answer's tokens, is not its list of requests.
    lists.retain(|(key, items)| !nested(items) || Heading::of(key).subject != Subject::Duration);
    let longest = lists.iter().map(|(_, items)| items.len()).max()?;
    lists.retain(|(_, items)| items.len() == longest);
    let has_times = lists.iter().any(|(key, items)| !nested(items) && Heading::of(key).names_times());
    if let Some(records) = lists.iter().position(|(_, items)| nested(items) && !has_times) {
        log.headings = names.into_iter().flatten().map(scalar).collect();
        return Some(numbered(lists.swap_remove(records).1));
    }
    log.headings = lists.iter().map(|(key, _)| key.clone()).collect();
    let cells = |index: usize| lists.iter().map(|(_, items)| scalar(items[index])).collect();
    log.rows = (0..longest)
        .map(|index| Row { place: Place::Entry(index as u64 + 1), cells: cells(index) })
        .collect();
    Some(Vec::new())
}

/// Puts the values of a record into `cells`; those of inner objects go under keys such as `usage.tokens`.
fn flatten(log: &mut Log, key: String, value: &RawValue, depth: usize, cells: &mut Vec<String>) {
    let text = value.get();
    if text.starts_with('{') && depth < DEEPEST_KEY {
        for (inner, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text).unwrap_or_default() {
            flatten(log, if depth == 0 { inner } else { format!("{key}.{inner}") }, value, depth + 1, cells);
        }
    } else if text.starts_with('[') && depth == 0 {
        cells
            .extend(serde_json::from_str::<Vec<&RawValue>>(text).unwrap_or_default().into_iter().map(scalar));
        log.headings.resize(log.headings.len().max(cells.len()), String::new());
    } else if !text.starts_with(['{', '[']) {
        let column = log.headings.iter().position(|heading| *heading == key).unwrap_or(log.headings.len());
        if column < MOST_COLUMNS {
            log.headings.extend((column == log.headings.len()).then_some(key));
            cells.resize(cells.len().max(column + 1), String::new());
            cells[column] = scalar(value);
        }
    }
}

/// A JSON value as a cell; a number keeps its digits.
fn scalar(value: &RawValue) -> String {
    serde_json::from_str::<Option<String>>(value.get())
        .map_or_else(|_| value.get().into(), Option::unwrap_or_default)
}
