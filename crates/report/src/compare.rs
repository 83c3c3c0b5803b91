//! Two results, metric by metric.

use std::fmt;

use serde::Serialize;

use crate::wording::{columns, count, figure, list, printable};
use crate::{Results, TenantResults, Verdict};

/// How two results differ. `Display` gives the verdict and a table.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The version of this format.
    pub version: u32,
    /// Whether both have the same tenants, and every judged metric is within the tolerance.
    pub agrees: bool,
    /// How far apart a metric's values may be, as a share of the larger.
    pub tolerance_pct: f64,
    /// What the first result is of.
    pub a: String,
    /// What the second is of.
    pub b: String,
    /// The files that the two were read from, if they were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<[String; 2]>,
    /// Tenants that only the first has.
    pub only_in_a: Vec<String>,
    /// Tenants that only the second has.
    pub only_in_b: Vec<String>,
    /// The metrics of the tenants that both have, then those of the whole run.
    pub metrics: Vec<Metric>,
}

/// One figure of both results.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Metric {
    /// Whose it is, unless it is the whole run's.
    pub tenant: Option<String>,
    /// Its name in results.
    pub metric: &'static str,
    /// Its value in the first.
    pub a: Option<f64>,
    /// Its value in the second.
    pub b: Option<f64>,
    /// `b` less `a`, as a share of the larger.
    pub difference_pct: Option<f64>,
    /// Whether that is within the tolerance; absent for a metric that is only shown.
    pub within: Option<bool>,
}

/// The difference that is always allowed, where a share of a small number would mean nothing.
#[derive(Clone, Copy)]
enum Allowance {
    /// So much.
    Absolute(f64),
    /// One, as a job may end just inside one run and just outside the other; but none is not some.
    OneJob,
    /// The metric is not judged.
    Any,
}

type Reading = fn(&TenantResults) -> Option<f64>;

/// Two launches on a real card vary by this many milliseconds.
const LATENCY_NOISE: Allowance = Allowance::Absolute(0.02);
const TENANT_METRICS: [(&str, Reading, Allowance); 14] = [
    ("granted_sms", |it| Some(it.granted_sms.into()), Allowance::Absolute(0.0)),
    ("arrived", |it| Some(it.arrived as f64), Allowance::OneJob),
    ("completed", |it| Some(it.completed as f64), Allowance::OneJob),
    ("dropped", |it| Some(it.dropped as f64), Allowance::OneJob),
    ("deadline_misses", |it| Some(it.deadline_misses as f64), Allowance::OneJob),
    ("latency_ms.p50", |it| it.latency_ms.p50, LATENCY_NOISE),
    ("latency_ms.p99", |it| it.latency_ms.p99, LATENCY_NOISE),
    // A single sample: on a real machine it measures the host's worst stall.
    ("latency_ms.max", |it| it.latency_ms.max, Allowance::Any),
    ("progress_pct", |it| it.progress_pct, Allowance::Absolute(0.1)),
    ("min_window_progress_pct", |it| it.min_window_progress_pct, Allowance::Absolute(0.5)),
    ("floor_held", |it| it.floor_held.map(|held| u8::from(held).into()), Allowance::Absolute(0.0)),
    ("evictions", |it| Some(it.evictions as f64), Allowance::Absolute(0.0)),
    ("refusals", |it| Some(it.refusals as f64), Allowance::Absolute(0.0)),
    ("out_of_memory", |it| Some(it.out_of_memory as f64), Allowance::Absolute(0.0)),
];

const TOKEN_METRICS: [(&str, Reading, Allowance); 4] = [
    ("first_token_ms.p50", |it| it.first_token_ms?.p50, LATENCY_NOISE),
    ("first_token_ms.p99", |it| it.first_token_ms?.p99, LATENCY_NOISE),
    ("between_tokens_ms.p50", |it| it.between_tokens_ms?.p50, LATENCY_NOISE),
    ("between_tokens_ms.p99", |it| it.between_tokens_ms?.p99, LATENCY_NOISE),
];

/// Compares `a` with `b`. Tenants are matched by name, and those of one name in order.
pub fn compare(a: &Results, b: &Results, tolerance_pct: f64) -> Comparison {
    let metric = |tenant: Option<&String>, metric, a, b, allowance| Metric {
        tenant: tenant.cloned(),
        metric,
        a,
        b,
        difference_pct: a.zip(b).map(|(a, b)| (difference_pct(a, b) * 1e4).round() / 1e4),
        within: within(a, b, tolerance_pct, allowance),
    };
    let mut unmatched: Vec<&TenantResults> = b.tenants.iter().collect();
    let (mut metrics, mut only_in_a) = (Vec::new(), Vec::new());
    for ours in &a.tenants {
        let Some(position) = unmatched.iter().position(|theirs| theirs.name == ours.name) else {
            only_in_a.push(ours.name.clone());
            continue;
        };
        let theirs = unmatched.remove(position);
        let measure = |(name, read, allowance): (_, Reading, _)| {
            metric(Some(&ours.name), name, read(ours), read(theirs), allowance)
        };
        metrics.extend(TENANT_METRICS.map(measure));
        if ours.first_token_ms.or(theirs.first_token_ms).is_some() {
            metrics.extend(TOKEN_METRICS.map(measure));
        }
    }
    let whole = |name, read: fn(&Results) -> u64, allowance| {
        metric(None, name, Some(read(a) as f64), Some(read(b) as f64), allowance)
    };
    metrics.push(whole("blocks", |it| it.blocks, Allowance::Any));
    metrics.push(whole("vram.peak_mib", |it| it.vram.peak_mib, Allowance::Absolute(2.0)));
    metrics.push(whole("vram.budget_mib", |it| it.vram.budget_mib, Allowance::Any));
    let only_in_b: Vec<String> = unmatched.iter().map(|tenant| tenant.name.clone()).collect();
    let agrees =
        only_in_a.is_empty() && only_in_b.is_empty() && metrics.iter().all(|it| it.within != Some(false));
    Comparison {
        version: 1,
        agrees,
        tolerance_pct,
        a: a.caption(),
        b: b.caption(),
        files: None,
        only_in_a,
        only_in_b,
        metrics,
    }
}

fn difference_pct(a: f64, b: f64) -> f64 {
    if a == b { 0.0 } else { 100.0 * (b - a) / a.abs().max(b.abs()) }
}

/// A tolerance of zero asks for equal figures, so it allows nothing and judges everything.
fn within(a: Option<f64>, b: Option<f64>, tolerance_pct: f64, allowance: Allowance) -> Option<bool> {
    let allowed = match allowance {
        _ if tolerance_pct == 0.0 => return Some(a == b),
        Allowance::Any => return None,
        Allowance::Absolute(amount) => amount,
        Allowance::OneJob if a == Some(0.0) || b == Some(0.0) => 0.0,
        Allowance::OneJob => 1.0,
    };
    let close =
        |(a, b): (f64, f64)| (a - b).abs() <= allowed || difference_pct(a, b).abs() <= tolerance_pct + 1e-9;
    Some(a.zip(b).map_or(a == b, close))
}

impl Comparison {
    /// The tolerance where none is given.
    pub const DEFAULT_TOLERANCE_PCT: f64 = 10.0;

    /// Whether the results agree; if not, where they differ.
    pub fn verdict(&self) -> Verdict {
        let tolerance = self.tolerance_pct;
        if self.agrees {
            let judged = self.metrics.iter().filter(|it| it.within.is_some()).count() as u64;
            return Verdict::new(
                true,
                format!("the results agree within {tolerance}% on {}.", count(judged, "metric")),
            );
        }
        let outside = self.metrics.iter().filter(|it| it.within == Some(false));
        let named = |it: &Metric| {
            it.tenant.as_ref().map_or(it.metric.to_owned(), |name| format!("{} of {name}", it.metric))
        };
        let outside: Vec<String> = outside.map(named).collect();
        let mut failures = Vec::new();
        for (names, side) in [(&self.only_in_a, "A"), (&self.only_in_b, "B")] {
            failures.extend((!names.is_empty()).then(|| format!("only {side} has {}", list(names, 3))));
        }
        failures.extend(
            (!outside.is_empty())
                .then(|| format!("the results differ by more than {tolerance}% in {}", list(&outside, 3))),
        );
        Verdict::new(false, format!("{}.", failures.join("; ")))
    }

    /// A line for each result, saying what it is of.
    pub(crate) fn sides(&self) -> [String; 2] {
        [(0, "A", &self.a), (1, "B", &self.b)].map(|(index, side, caption)| match &self.files {
            Some(files) => format!("{side}: {}, {caption}", files[index]),
            None => format!("{side}: {caption}"),
        })
    }

    /// The metrics, less those that are zero or absent in both.
    pub(crate) fn telling(&self) -> impl Iterator<Item = &Metric> {
        let telling =
            |it: &&Metric| it.metric == "deadline_misses" || it.a != it.b || it.a.is_some_and(|a| a != 0.0);
        self.metrics.iter().filter(telling)
    }

    /// The heading, and a row for each telling metric.
    pub(crate) fn table(&self) -> ([&'static str; 6], Vec<Vec<String>>) {
        (["tenant", "metric", "A", "B", "B against A", ""], self.telling().map(Metric::row).collect())
    }
}

impl Metric {
    fn row(&self) -> Vec<String> {
        let whole = [self.a, self.b].iter().flatten().all(|value| value.fract() == 0.0);
        let value = |value: Option<f64>| match value {
            Some(held) if self.metric == "floor_held" => if held == 0.0 { "no" } else { "yes" }.to_owned(),
            Some(value) if whole => format!("{value}"),
            _ => figure(value),
        };
        let difference = match self.a.zip(self.b) {
            Some((a, b)) if self.metric != "floor_held" => change(a, b),
            _ => figure(None),
        };
        let judgement = self.within.map_or("not judged", |within| if within { "ok" } else { "DIFFERS" });
        let tenant = self.tenant.clone().unwrap_or_default();
        vec![tenant, self.metric.to_owned(), value(self.a), value(self.b), difference, judgement.to_owned()]
    }
}

/// How `b` stands to `a`: as a percentage of it while they are close, and as a factor from twice or half on.
fn change(a: f64, b: f64) -> String {
    let factor = |times: f64| format!("{times:.*}x", usize::from(times < 100.0));
    match b / a {
        _ if a == b => "0.0%".to_owned(),
        _ if a == 0.0 => "from 0".to_owned(),
        _ if b == 0.0 => "to 0".to_owned(),
        ratio if ratio >= 2.0 => format!("{} higher", factor(ratio)),
        ratio if ratio <= 0.5 => format!("{} lower", factor(1.0 / ratio)),
        ratio => format!("{:+.1}%", 100.0 * (ratio - 1.0)),
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (heading, rows) = self.table();
        let [a, b] = self.sides();
        writeln!(f, "{}\n{}\n{}\n", self.verdict(), printable(&a), printable(&b))?;
        writeln!(f, "{}", columns(&heading, rows, 2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::{Script, foreground};

    /// Whether two results agree whose one tenant `set` has given the values `a` and `b`.
    fn agree<T>(set: fn(&mut TenantResults, T), a: T, b: T, tolerance_pct: f64) -> bool {
        let [a, b] = [a, b].map(|value| {
            let mut results = Script::resident([foreground("camera")]).at(1).results();
            set(&mut results.tenants[0], value);
            results
        });
        let agrees = compare(&a, &b, tolerance_pct).agrees;
        assert_eq!(compare(&b, &a, tolerance_pct).agrees, agrees);
        agrees
    }

    #[test]
    fn figures_are_held_to_the_tolerance() {
        let p99 = |it: &mut TenantResults, value| it.latency_ms.p99 = value;
        assert!(agree(p99, Some(9.0), Some(10.0), 10.0));
        assert!(!agree(p99, Some(8.9), Some(10.0), 10.0));
        assert!(agree(p99, Some(0.01), Some(0.02), 10.0));
        assert!(!agree(p99, Some(0.01), Some(0.02), 0.0));
        assert!(agree(p99, None, None, 10.0));
        assert!(!agree(p99, None, Some(0.0), 10.0));
    }

    #[test]
    fn small_counts_may_differ_by_one_but_none_is_not_some() {
        let misses = |it: &mut TenantResults, value| it.deadline_misses = value;
        assert!(agree(misses, 2, 3, 10.0));
        assert!(!agree(misses, 2, 4, 10.0));
        assert!(!agree(misses, 0, 1, 10.0));
    }

    #[test]
    fn a_change_is_told_from_the_first_figure() {
        let changes =
            [(13.0, 14_054.0), (14_054.0, 13.0), (200.0, 270.0), (4.0, 3.0), (0.0, 9.0), (0.0, 0.0)];
        let words = ["1081x higher", "1081x lower", "+35.0%", "-25.0%", "from 0", "0.0%"];
        assert_eq!(changes.map(|(a, b)| change(a, b)), words);
    }

    #[test]
    fn tenants_are_matched_by_name() {
        let results = |names: &[&str]| Script::resident(names.iter().map(|name| foreground(name))).results();
        assert!(compare(&results(&["a", "b"]), &results(&["b", "a"]), 0.0).agrees);
        let verdict = compare(&results(&["a", "b"]), &results(&["a", "c"]), 10.0).verdict();
        assert_eq!(verdict.to_string(), "NOT OK: only A has b; only B has c.");
    }
}
