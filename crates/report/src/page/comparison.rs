//! The page that compares two results.

use serde_json::json;

use super::document::{Page, Point};
use super::html::Emphasis;
use crate::{Comparison, Metric, Results};

impl Page<'_> {
    /// The page of a comparison of `a` with `b`.
    pub fn of_comparison(comparison: &Comparison, a: &Results, b: &Results) -> Self {
        // A simulated result goes on the vertical axis, whichever side it is.
        let flipped = a.backend == "sim" && b.backend != "sim";
        let chart = |title: &str, unit: &str, wanted: fn(&str) -> bool| {
            let point = |it: &Metric| {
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
        let title = match &comparison.files {
            Some([a, b]) => format!("{a} against {b}"),
            None => "Two results compared".to_owned(),
        };
        let [first, second] = comparison.sides();
        let mut page =
            Self::new(title, comparison.verdict()).text(&first).text(&second).warnings(&warnings(a, b));
        page.body.heading(2, "One against the other");
        page.chart_grid(vec![
            chart("Latency", "ms", |metric| metric.starts_with("latency_ms")),
            chart("Progress", "%", |metric| metric.ends_with("progress_pct")),
        ]);
        let (heading, rows) = comparison.table();
        let flagged_rows = comparison.telling().map(|it| it.within == Some(false)).collect();
        let emphasis = Emphasis { flagged_rows, ..Emphasis::default() };
        page.latencies(&[("A", a), ("B", b)]).table_with("Metric by metric", &heading, rows, &emphasis).text(
            &format!(
                "Two figures agree if they differ by at most {}% of the larger, or by too little to matter.",
                comparison.tolerance_pct
            ),
        )
    }
}

/// Each warning once, after the side that it is about.
fn warnings(a: &Results, b: &Results) -> Vec<String> {
    let of_a = a
        .warnings
        .iter()
        .map(|it| format!("{}: {it}", if b.warnings.contains(it) { "A and B" } else { "A" }));
    let of_b = b.warnings.iter().filter(|it| !a.warnings.contains(it)).map(|it| format!("B: {it}"));
    of_a.chain(of_b).collect()
}
