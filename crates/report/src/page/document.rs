//! One self-contained HTML page that works offline, with the verdict first.
//!
//! Words and tables are written here, so they need no script. Each chart is an empty element whose
//! figures the page's script reads from one JSON block.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::html::{Emphasis, Html, Text};
use crate::{AtomicFile, Timeline, Verdict};

const STYLES: [&str; 2] = [include_str!("../../web/uplot/uPlot.min.css"), include_str!("../../web/page.css")];
const CHART_LIBRARY: &str = include_str!("../../web/uplot/uPlot.iife.min.js");
const CHART_LICENCE: &str = include_str!("../../web/uplot/LICENSE");
const SCRIPTS: &[&str] = &[
    include_str!("../../web/common.js"),
    include_str!("../../web/timeline.js"),
    include_str!("../../web/charts.js"),
    include_str!("../../web/shares.js"),
    include_str!("../../web/main.js"),
];
/// The page may fetch nothing, whatever is in it.
const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

/// A page, built section by section.
#[derive(Debug)]
#[must_use]
pub struct Page<'a> {
    title: String,
    verdict: Verdict,
    pub(super) body: Html,
    charts: Vec<Value>,
    pub(super) timelines: Vec<&'a Timeline>,
}

/// One case in a chart of simulated against measured values.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Point {
    /// The case.
    pub label: String,
    /// Its kind; each has a colour.
    pub group: String,
    /// What the card gave.
    pub measured: f64,
    /// What the simulator gave.
    pub simulated: f64,
}

impl<'a> Page<'a> {
    /// A page with nothing yet under its verdict.
    pub fn new(title: impl Into<String>, verdict: Verdict) -> Self {
        Self {
            title: title.into(),
            verdict,
            body: Html::default(),
            charts: Vec::new(),
            timelines: Vec::new(),
        }
    }

    /// Adds a paragraph, unless it is empty.
    pub fn text(mut self, text: &str) -> Self {
        if !text.is_empty() {
            self.body.paragraph("", text);
        }
        self
    }

    /// Adds reasons to doubt the figures.
    pub fn warnings(mut self, warnings: &[String]) -> Self {
        warnings.iter().for_each(|line| self.body.paragraph("remark warning", line));
        self
    }

    /// Starts a part of the page that has a verdict of its own.
    pub fn section(mut self, title: &str, caption: &str, verdict: &Verdict) -> Self {
        self.body.heading(1, title);
        self.body.paragraph("caption", caption);
        self.body.verdict("minor", verdict);
        self
    }

    /// Adds text whose lines and spaces matter, such as a scenario.
    pub fn listing(mut self, title: &str, text: &str) -> Self {
        self.body.heading(2, title);
        self.body.push(format_args!("<pre>{}</pre>\n", Text(text)));
        self
    }

    /// Adds a table. Columns of figures are aligned right.
    pub fn table(self, title: &str, heading: &[&str], rows: Vec<Vec<String>>) -> Self {
        self.table_with(title, heading, rows, &Emphasis::default())
    }

    /// Adds a table in which something stands out.
    pub fn table_with(
        mut self,
        title: &str,
        heading: &[&str],
        rows: Vec<Vec<String>>,
        emphasis: &Emphasis,
    ) -> Self {
        self.body.heading(2, title);
        self.body.table(heading, &rows, emphasis);
        self
    }

    /// Adds a chart of simulated against measured values, with a band of `tolerance_pct` around equality.
    pub fn scatter(mut self, title: &str, unit: &str, points: &[Point], tolerance_pct: f64) -> Self {
        self.body.heading(2, title);
        let axes = ["measured", "simulated"];
        self.chart(json!({"kind": "scatter", "unit": unit, "axes": axes, "points": points, "tolerance": tolerance_pct}));
        self
    }

    pub(super) fn chart(&mut self, chart: Value) {
        self.body.push(format_args!("<figure data-chart=\"{}\"></figure>\n", self.charts.len()));
        self.charts.push(chart);
    }

    pub(super) fn chart_grid(&mut self, charts: Vec<Value>) {
        self.body.push(format_args!("<div class=\"grid\">\n"));
        charts.into_iter().for_each(|chart| self.chart(chart));
        self.body.push(format_args!("</div>\n"));
    }

    /// The whole document.
    pub fn to_html(&self) -> String {
        let timelines: Value = self.timelines.iter().map(|it| it.to_json(self.timelines.len())).collect();
        // Only `<` can end a script element or open a comment in it, and JSON has it only inside strings.
        let data = json!({"version": 1, "charts": self.charts, "timelines": timelines})
            .to_string()
            .replace('<', "\\u003c");
        let (title, mut top) = (Text(&self.title), Html::default());
        top.verdict("major", &self.verdict);
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <link rel=\"icon\" href=\"data:,\">\n<title>cotenant: {title}</title>\n<style>\n{styles}</style>\n</head>\n\
             <body>\n<main>\n{top}<p class=\"caption\"><b>cotenant</b> {title}</p>\n{body}</main>\n\
             <script type=\"application/json\" id=\"data\">{data}</script>\n\
             <script>\n/* uPlot\n{CHART_LICENCE}*/\n{CHART_LIBRARY}</script>\n<script>\n{scripts}</script>\n</body>\n</html>\n",
            styles = STYLES.join("\n"),
            body = self.body,
            scripts = SCRIPTS.join("\n"),
        )
    }

    /// Replaces the file at `path` with the page.
    pub fn write(&self, path: impl AsRef<Path>) -> io::Result<()> {
        AtomicFile::write(path, self.to_html())
    }
}
