//! One self-contained HTML page that works offline, with the verdict first.
//!
//! Words and tables are written here, so they need no script. Each chart is an empty element whose
//! figures the page's script reads from one JSON block.

mod html;
mod run;

use std::io;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{AtomicFile, Comparison, Results, Timeline, Verdict};
use html::{Html, Text};

const STYLES: [&str; 2] = [include_str!("../web/uplot/uPlot.min.css"), include_str!("../web/page.css")];
const CHART_LIBRARY: &str = include_str!("../web/uplot/uPlot.iife.min.js");
const CHART_LICENCE: &str = include_str!("../web/uplot/LICENSE");
const SCRIPTS: [&str; 4] = [
    include_str!("../web/common.js"),
    include_str!("../web/timeline.js"),
    include_str!("../web/charts.js"),
    include_str!("../web/main.js"),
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
    body: Html,
    charts: Vec<Value>,
    timelines: Vec<&'a Timeline>,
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

    /// The page of one run.
    pub fn of_run(results: &Results, timeline: &'a Timeline) -> Self {
        Self::new(results.caption(), results.verdict()).run_body(results, Some(timeline))
    }

    /// The page of a comparison of `a` with `b`.
    pub fn of_comparison(comparison: &Comparison, a: &Results, b: &Results) -> Self {
        let (heading, rows) = comparison.table();
        let names = [("A", a), ("B", b)].map(|(side, results)| format!("{side}: {}", results.caption()));
        // A simulated result goes on the vertical axis, whichever side it is.
        let flipped = a.backend == "sim" && b.backend != "sim";
        let chart = |title: &str, unit: &str, wanted: fn(&str) -> bool| {
            let point = |it: &crate::Metric| {
                let (measured, simulated) = if flipped { it.b.zip(it.a) } else { it.a.zip(it.b) }?;
                Some(Point { label: it.metric.to_owned(), group: it.tenant.clone()?, measured, simulated })
            };
            let points: Vec<Point> =
                comparison.metrics.iter().filter(|it| wanted(it.metric)).filter_map(point).collect();
            let axes = match (a.backend == "sim") == (b.backend == "sim") {
                true => ["A", "B"],
                false => ["measured", "simulated"],
            };
            json!({"kind": "scatter", "title": title, "unit": unit, "axes": axes, "points": points, "tolerance": comparison.tolerance_pct})
        };
        let mut page =
            Self::new("Two results compared", comparison.verdict()).text(&names[0]).text(&names[1]);
        page.body.heading(2, "One against the other");
        page.chart_grid(vec![
            chart("Latency", "ms", |metric| metric.starts_with("latency_ms")),
            chart("Progress", "%", |metric| metric.ends_with("progress_pct")),
        ]);
        page.latencies(&[("A", a), ("B", b)]).table("Metric by metric", &heading, rows)
    }

    /// Adds a paragraph.
    pub fn text(mut self, text: &str) -> Self {
        self.body.paragraph("", text);
        self
    }

    /// Adds text whose lines and spaces matter, such as a scenario.
    pub fn listing(mut self, title: &str, text: &str) -> Self {
        self.body.heading(2, title);
        self.body.push(format_args!("<pre>{}</pre>\n", Text(text)));
        self
    }

    /// Adds a table. Columns of figures are aligned right.
    pub fn table(mut self, title: &str, heading: &[&str], rows: Vec<Vec<String>>) -> Self {
        self.body.heading(2, title);
        self.body.table(heading, &rows);
        self
    }

    /// Adds a run: its verdict, table and explanations, and its charts if there is a timeline.
    pub fn run(mut self, title: &str, results: &Results, timeline: Option<&'a Timeline>) -> Self {
        self.body.heading(1, title);
        self.body.paragraph("caption", &results.caption());
        self.body.verdict("minor", &results.verdict());
        self.run_body(results, timeline)
    }

    /// Adds a chart of simulated against measured values, with a band of `tolerance_pct` around equality.
    pub fn scatter(mut self, title: &str, unit: &str, points: &[Point], tolerance_pct: f64) -> Self {
        self.body.heading(2, title);
        let axes = ["measured", "simulated"];
        self.chart(json!({"kind": "scatter", "unit": unit, "axes": axes, "points": points, "tolerance": tolerance_pct}));
        self
    }

    /// Adds each tenant's latencies in several named runs, against its deadline.
    pub fn latencies(mut self, runs: &[(&str, &Results)]) -> Self {
        self.latency_charts(runs, None);
        self
    }

    fn chart(&mut self, chart: Value) {
        self.body.push(format_args!("<figure data-chart=\"{}\"></figure>\n", self.charts.len()));
        self.charts.push(chart);
    }

    fn chart_grid(&mut self, charts: Vec<Value>) {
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

#[cfg(test)]
mod tests {
    use cotenant_core::Ground;

    use super::*;
    use crate::Recorder;
    use crate::script::{Script, foreground};

    /// A job every second; every third is late, and the one at `worst` seconds the latest.
    fn run(name: &str, seconds: u64, worst: u64) -> (Results, Timeline) {
        let mut script = Script::resident([foreground(name)]);
        for job in 0..seconds {
            let latency = if job == worst {
                90
            } else if job % 3 == 0 {
                20
            } else {
                10
            };
            script.at(job * 1000).arrive(0).grant(0, job, 0..10, Ground::Deadline);
            script.at(job * 1000 + latency).finish(0).complete(0, job);
        }
        let mut recorder = Recorder::new(&script.header);
        let ending = script.play(&mut recorder);
        (script.results(), recorder.finish(&ending))
    }

    #[test]
    fn names_stay_text() {
        let (results, timeline) = run("</script><!--<b id=x>", 3, 0);
        let html = Page::of_run(&results, &timeline).to_html();
        assert!(!html.contains("<b id=x>") && !html.contains("<!--"));
        assert_eq!(html.matches("</script>").count(), 3);
    }

    #[test]
    fn a_long_run_makes_a_small_page_that_keeps_its_worst_miss() {
        let (results, timeline) = run("a", 90_000, 77_777);
        let json = timeline.to_json(1);
        let misses = json["rows"][0]["misses"].as_array().unwrap().iter().filter_map(Value::as_u64);
        assert_eq!(misses.sum::<u64>(), results.deadline_misses());
        let covers = |it: &Value| {
            it["from"].as_u64() <= Some(77_777_000_000) && it["until"].as_u64() > Some(77_777_000_000)
        };
        assert!(json["excerpts"].as_array().unwrap().iter().any(covers));
        assert!(Page::of_run(&results, &timeline).to_html().len() < 3 << 20);
    }
}
