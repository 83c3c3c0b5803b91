//! How names and numbers are written for people.

use std::borrow::Cow;

use cotenant_core::{DropCause, Ground, SmCount, Wait};

/// `text` with the characters escaped that would move a terminal's cursor or reorder its line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_to_print =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(unsafe_to_print) {
        return Cow::Borrowed(text);
    }
    let escape = |c: char| if unsafe_to_print(c) { c.escape_default().to_string() } else { c.to_string() };
    Cow::Owned(text.chars().map(escape).collect())
}

/// `1 job`, `2 jobs`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A figure with two decimals, or three significant digits if it is small; a dash if there is none.
pub fn figure(value: Option<f64>) -> String {
    match value {
        None => "-".to_owned(),
        Some(value) if value != 0.0 && value.abs() < 0.1 => format!("{value:.4}"),
        Some(value) if value != 0.0 && value.abs() < 1.0 => format!("{value:.3}"),
        Some(value) => format!("{value:.2}"),
    }
}

/// A percentage rounded down to a tenth, so that a floor just missed never looks met.
pub fn percent(value: Option<f64>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| format!("{:.1}%", (value * 10.0 + 1e-9).floor() / 10.0))
}

/// `a`, `a and b`, `a, b and c`; past `most`, the rest are only counted.
pub fn list(items: &[String], most: usize) -> String {
    match items {
        [] => String::new(),
        [only] => only.clone(),
        _ if items.len() > most => format!("{} and {} more", items[..most].join(", "), items.len() - most),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}

/// Why a tenant had the card.
pub(crate) fn ground(ground: Ground) -> &'static str {
    match ground {
        Ground::Unscheduled => "launched at once",
        Ground::Deadline => "for its deadline",
        Ground::Spare => "in spare time",
        Ground::Pace => "in spare time, to keep pace with its floor",
        Ground::Slack => "in the foreground's slack",
        Ground::Floor => "for its floor, whatever it costs",
    }
}

/// Why jobs were dropped, in words that follow their number.
pub(crate) fn drop_cause(cause: DropCause) -> &'static str {
    match cause {
        DropCause::QueueFull => "at a full queue",
        DropCause::Replaced => "replaced by a newer one",
        DropCause::Shed => "shed for a floor",
        DropCause::Failed => "by a failed launch",
        DropCause::Evicted => "by an eviction",
        DropCause::TenantGone => "when the tenant was refused, left or crashed",
    }
}

/// A time as pages hold it.
pub(crate) fn micros(time: cotenant_core::Nanos) -> u64 {
    time.0.saturating_add(500) / 1000
}

/// A lane by its SMs, on a card that has `all`.
pub(crate) fn partition(sms: SmCount, all: SmCount) -> String {
    if sms >= all { format!("whole card, {sms} SMs") } else { format!("partition of {sms} SMs") }
}

/// Rows under a heading, with the first `text_columns` aligned left and the others right.
pub fn columns(heading: &[&str], rows: Vec<Vec<String>>, text_columns: usize) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(heading);
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= text_columns {
            column.set_cell_alignment(comfy_table::CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// What follows a time to say which wait it is, as in `50 ms between tokens`.
pub fn wait(wait: Wait) -> &'static str {
    match wait {
        Wait::FirstToken => " to the first token",
        Wait::BetweenTokens => " between tokens",
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_would_obey_is_escaped() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é検"), "a\\u{1b}[2J\\n\\u{202e}é検");
    }

    #[test]
    fn percentages_round_down() {
        assert_eq!(percent(Some(19.99)), "19.9%");
        assert_eq!(percent(Some(20.3)), "20.3%");
    }
}
