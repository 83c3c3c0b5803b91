//! Markup. Every word from outside goes through [`Text`].

use std::fmt::{self, Write};

use crate::{Verdict, printable};

/// Rows that a table shows; the results' JSON has them all.
const MOST_ROWS: usize = 2000;

/// Displays as text, whatever it holds.
pub(super) struct Text<'a>(pub(super) &'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\n' => f.write_char('\n'),
            other => f.write_str(&printable(other.encode_utf8(&mut [0; 4]))),
        })
    }
}

/// What stands out in a table.
#[derive(Clone, Debug, Default)]
pub struct Emphasis {
    /// The column to prefer.
    pub chosen_column: Option<usize>,
    /// For each row, whether something is wrong in it.
    pub flagged_rows: Vec<bool>,
}

#[derive(Debug, Default)]
pub(super) struct Html(String);

impl Html {
    pub(super) fn push(&mut self, markup: fmt::Arguments<'_>) {
        self.0.write_fmt(markup).expect("writing to a string cannot fail");
    }

    pub(super) fn heading(&mut self, level: u8, text: &str) {
        self.push(format_args!("<h{level}>{}</h{level}>\n", Text(text)));
    }

    pub(super) fn paragraph(&mut self, class: &'static str, text: &str) {
        self.push(format_args!("<p class=\"{class}\">{}</p>\n", Text(text)));
    }

    pub(super) fn verdict(&mut self, class: &'static str, verdict: &Verdict) {
        let (mood, label) = if verdict.ok { ("good", "OK") } else { ("bad", "NOT OK") };
        self.push(format_args!(
            "<p class=\"verdict {class} {mood}\"><b>{label}</b> <span>{}</span></p>\n",
            Text(&verdict.text)
        ));
    }

    pub(super) fn table(&mut self, heading: &[&str], rows: &[Vec<String>], emphasis: &Emphasis) {
        let is_figure = |cell: &String| {
            cell.is_empty() || cell.starts_with(|c: char| c.is_ascii_digit() || "+-!".contains(c))
        };
        let figures = |column: usize| {
            column > 0
                && 2 * rows.iter().filter(|row| row.get(column).is_none_or(is_figure)).count() > rows.len()
        };
        let class = |column| {
            let chosen = if emphasis.chosen_column == Some(column) { " chosen" } else { "" };
            format!("{}{chosen}", if figures(column) { "figure" } else { "" })
        };
        let classes: Vec<String> = (0..heading.len()).map(class).collect();
        self.push(format_args!("<div class=\"scroll\"><table>\n<thead><tr>"));
        for (title, class) in heading.iter().zip(&classes) {
            self.push(format_args!("<th class=\"{class}\">{}</th>", Text(title)));
        }
        self.push(format_args!("</tr></thead>\n<tbody>\n"));
        for (index, row) in rows.iter().enumerate().take(MOST_ROWS) {
            let flagged = emphasis.flagged_rows.get(index) == Some(&true);
            self.push(format_args!("<tr{}>", if flagged { " class=\"flagged\"" } else { "" }));
            for (cell, class) in row.iter().zip(&classes) {
                self.push(format_args!("<td class=\"{class}\">{}</td>", Text(cell)));
            }
            self.push(format_args!("</tr>\n"));
        }
        self.push(format_args!("</tbody>\n</table></div>\n"));
        if rows.len() > MOST_ROWS {
            self.paragraph("caption", &format!("and {} more rows", rows.len() - MOST_ROWS));
        }
    }
}

impl fmt::Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
