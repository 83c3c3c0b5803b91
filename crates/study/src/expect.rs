//! A scenario's `expect` limits, held against its results.

use cotenant_core::{Nanos, Ratio};
use cotenant_report::{Latency, Results, TenantResults};
use cotenant_scenario::{Expectations, Spec};

/// A sentence for each limit that `results` break. A limit on a figure with no samples is broken.
pub fn unmet(spec: &Spec, results: &Results) -> Vec<String> {
    let absent = TenantResults::default();
    let expecting = spec.tenants.iter().filter(|tenant| tenant.expect != Expectations::default());
    let unmet = expecting.flat_map(|tenant| {
        let broken = broken(&tenant.expect, results.tenant(&tenant.name).unwrap_or(&absent));
        broken.map(|sentence| format!("{}: {sentence}", tenant.name))
    });
    unmet.collect()
}

/// `results` with the limits that they break filled in.
pub fn judged(spec: &Spec, mut results: Results) -> Results {
    results.unmet_expectations = unmet(spec, &results);
    results
}

fn broken(expect: &Expectations, got: &TenantResults) -> impl Iterator<Item = String> + use<> {
    let percent = |ratio: Ratio| ratio.0 as f64 / 1e4;
    let count = |count: u64| count as f64;
    let misses = (got.deadline_ms.is_none() || got.arrived > 0).then(|| count(got.deadline_misses));
    let p99 = |latency: Option<Latency>| latency?.p99;
    let limits = [
        ("max_misses", "", expect.max_misses.map(count), misses),
        ("max_p99", " ms", expect.max_p99.map(|p99| p99.as_millis()), got.latency_ms.p99),
        (
            "max_first_token_p99",
            " ms",
            expect.max_first_token_p99.map(Nanos::as_millis),
            p99(got.first_token_ms),
        ),
        (
            "max_between_tokens_p99",
            " ms",
            expect.max_between_tokens_p99.map(Nanos::as_millis),
            p99(got.between_tokens_ms),
        ),
        ("min_progress_pct", "%", expect.min_progress.map(percent), got.progress_pct),
        (
            "min_window_progress_pct",
            "%",
            expect.min_window_progress.map(percent),
            got.min_window_progress_pct,
        ),
        ("max_evictions", "", expect.max_evictions.map(count), Some(count(got.evictions))),
    ];
    limits.into_iter().filter_map(|(field, unit, limit, figure)| {
        let limit = limit?;
        let holds = |figure| if field.starts_with("max") { figure <= limit } else { figure >= limit };
        match figure {
            Some(figure) if holds(figure) => None,
            Some(figure) => Some(format!("{field} is {limit}{unit}, but the run gave {figure}{unit}")),
            None => Some(format!("{field} is {limit}{unit}, but the run gave nothing to measure")),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_inclusive_and_need_samples() {
        let expect = Expectations {
            max_misses: Some(2),
            max_p99: Some(Nanos::millis(14)),
            min_progress: Some(Ratio::percent(20)),
            min_window_progress: Some(Ratio::percent(20)),
            max_evictions: Some(0),
            ..Expectations::default()
        };
        let mut got = TenantResults::default();
        (got.deadline_misses, got.evictions, got.latency_ms.p99) = (2, 0, Some(14.0));
        (got.progress_pct, got.min_window_progress_pct) = (Some(20.0), Some(20.0));
        assert_eq!(broken(&expect, &got).count(), 0);

        (got.deadline_misses, got.evictions, got.latency_ms.p99) = (3, 1, Some(14.5));
        (got.progress_pct, got.min_window_progress_pct) = (Some(19.5), None);
        assert_eq!(
            broken(&expect, &got).collect::<Vec<_>>(),
            [
                "max_misses is 2, but the run gave 3",
                "max_p99 is 14 ms, but the run gave 14.5 ms",
                "min_progress_pct is 20%, but the run gave 19.5%",
                "min_window_progress_pct is 20%, but the run gave nothing to measure",
                "max_evictions is 0, but the run gave 1",
            ]
        );

        got.deadline_ms = Some(33.0);
        assert!(broken(&expect, &got).any(|it| it == "max_misses is 2, but the run gave nothing to measure"));
    }
}
