//! The sections of a page that show runs.

use std::collections::BTreeSet;

use cotenant_core::Wait;
use serde_json::{Value, json};

use super::document::Page;
use super::html::Emphasis;
use crate::{Decision, Delay, Results, TenantResults, Timeline, wording};

/// Tenants that get a chart of their own, and remarks that are listed.
const MOST: usize = 12;
/// Tenants whose floors and windows the script may need.
const MOST_DRAWN: usize = 64;

impl<'a> Page<'a> {
    /// The page of one run.
    pub fn of_run(results: &Results, timeline: &'a Timeline) -> Self {
        Self::new(results.caption(), results.verdict()).run_body(results, Some(timeline))
    }

    /// Adds a run: its verdict, table and explanations, and its charts if there is a timeline.
    /// `remark` follows the line that says what was run.
    pub fn run(self, title: &str, remark: &str, results: &Results, timeline: Option<&'a Timeline>) -> Self {
        let caption = format!("{}. {remark}", results.caption());
        self.section(title, caption.trim_end(), &results.verdict()).run_body(results, timeline)
    }

    /// Adds each tenant's latencies in several named runs, against its deadline in each.
    pub fn latencies(mut self, runs: &[(&str, &Results)]) -> Self {
        self.latency_charts(runs, None);
        self
    }

    fn run_body(mut self, results: &Results, timeline: Option<&'a Timeline>) -> Self {
        let (heading, rows) = results.table();
        self.body.table(&heading, &rows, &Emphasis::default());
        for (class, lines) in [
            ("remark", &results.reasons()),
            ("remark", &results.notes),
            ("remark warning", &results.warnings),
        ] {
            lines.iter().take(MOST).for_each(|line| self.body.paragraph(class, line));
        }
        let index = timeline.map(|timeline| {
            self.timelines.push(timeline);
            self.timelines.len() - 1
        });
        if let Some(index) = index {
            self.body.heading(2, "Timeline");
            self.chart(json!({"kind": "timeline", "timeline": index, "worst": worst_miss(results)}));
        }
        self.explanations(results, index);
        self.latency_charts(&[("", results)], index);
        if let Some(index) = index {
            let terms = |it: &TenantResults| json!({"name": it.name, "floor": it.floor_pct, "window": it.window_ms * 1e3});
            let tenants: Value = results.tenants.iter().take(MOST_DRAWN).map(terms).collect();
            self.body.heading(2, "Over time");
            for kind in ["progress", "bandwidth", "memory"] {
                self.chart(json!({"kind": kind, "timeline": index, "tenants": tenants}));
            }
        }
        self.decisions(results)
    }

    fn explanations(&mut self, results: &Results, timeline: Option<usize>) {
        let causes = |delays: &[Delay]| -> Value {
            delays
                .iter()
                .map(|delay| json!({"words": delay.to_string(), "behind": delay.behind, "ms": delay.ms}))
                .collect()
        };
        let chart = |tenant: &TenantResults| {
            let why = tenant.explanation.as_ref()?;
            let job = |it: &crate::LateJob| json!({"job": it.job, "arrived": it.arrived_s * 1e6, "latency": it.latency_ms * 1e3, "causes": causes(&it.causes)});
            let worst: Value = why.worst.iter().map(job).collect();
            Some(
                json!({"kind": "causes", "timeline": timeline, "name": tenant.name, "late": why.late_jobs, "dropped": why.dropped_jobs, "causes": causes(&why.causes), "worst": worst}),
            )
        };
        let charts: Vec<Value> = results.tenants.iter().filter_map(chart).take(MOST).collect();
        if !charts.is_empty() {
            self.body.heading(2, "Why jobs were late");
            self.chart_grid(charts);
        }
    }

    /// One chart for each wait of each tenant, foreground first, with a curve for each run that has it.
    fn latency_charts(&mut self, runs: &[(&str, &Results)], timeline: Option<usize>) {
        let chart = |(tenant, wait): (&TenantResults, Wait)| {
            let curve = |(run, (label, results)): (usize, &(&str, &Results))| {
                let found = results.tenant(&tenant.name).filter(|it| it.waits_ms(wait).max.is_some())?;
                let (it, deadline) =
                    (found.waits_ms(wait), found.deadline_ms.filter(|_| found.deadline_for == wait));
                let points = [(0, it.min), (50, it.p50), (90, it.p90), (99, it.p99), (100, it.max)];
                let points: Vec<_> =
                    points.into_iter().filter_map(|(share, ms)| Some((share, ms?))).collect();
                Some(
                    json!({"run": run, "label": label, "jobs": found.completed, "dropped": found.dropped, "deadline": deadline, "points": points}),
                )
            };
            let curves: Vec<Value> = runs.iter().enumerate().filter_map(curve).collect();
            // A timeline has the waits that the deadline limits.
            let (timeline, name) =
                (timeline.filter(|_| tenant.deadline_for == wait), tenant.name.clone() + wording::wait(wait));
            (!curves.is_empty())
                .then(|| json!({"kind": "latency", "timeline": timeline, "name": name, "curves": curves}))
        };
        let mut tenants: Vec<_> = runs.iter().flat_map(|(_, results)| &results.tenants).collect();
        tenants.sort_by_key(|it| (it.deadline_misses == 0, it.deadline_ms.is_none()));
        let mut seen = BTreeSet::new();
        tenants.retain(|it| seen.insert(&it.name));
        let waits = tenants.into_iter().flat_map(|tenant| Wait::ALL.map(|wait| (tenant, wait)));
        let charts: Vec<Value> = waits.filter_map(chart).take(MOST).collect();
        if !charts.is_empty() {
            self.body.heading(2, "Latency");
            self.chart_grid(charts);
        }
    }

    fn decisions(self, results: &Results) -> Self {
        if !results.memory_was_contended() {
            return self;
        }
        let row = |it: &Decision| vec![format!("{:.3} s", it.at_s), it.tenant.clone(), it.reason.clone()];
        let rows = results.vram.decisions.iter().map(row).collect();
        let page = self.table("What happened to memory", &["when", "tenant", "what, and why"], rows);
        match results.vram.decisions_omitted {
            0 => page,
            omitted => page.text(&format!("{omitted} more from the middle of the run are left out.")),
        }
    }
}

/// When the job came that overshot its deadline the most, and how long it took, in microseconds.
fn worst_miss(results: &Results) -> Option<[f64; 2]> {
    let worst = |tenant: &TenantResults| {
        let job = tenant.explanation.as_ref()?.worst.first()?;
        Some((job.latency_ms - tenant.deadline_ms?, [job.arrived_s * 1e6, job.latency_ms * 1e3]))
    };
    results.tenants.iter().filter_map(worst).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, job)| job)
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
