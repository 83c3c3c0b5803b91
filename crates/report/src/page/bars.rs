//! Bars that show how full something is, and with what.

use serde::Serialize;
use serde_json::json;

use super::document::Page;

/// One thing that fills up. Amounts are shares of its capacity.
#[derive(Clone, Debug, Serialize)]
pub struct Bar {
    /// What it is.
    pub label: String,
    /// Who takes how much.
    pub parts: Vec<(String, f64)>,
    /// How full it gets: more than the parts if there is overhead, and less if they are not there all at once.
    pub total: f64,
}

impl Page<'_> {
    /// Adds named charts of bars, side by side.
    pub fn bars(mut self, title: &str, charts: &[(&str, Vec<Bar>)]) -> Self {
        self.body.heading(2, title);
        self.chart_grid(
            charts
                .iter()
                .map(|(title, bars)| json!({"kind": "shares", "title": title, "bars": bars}))
                .collect(),
        );
        self
    }
}
