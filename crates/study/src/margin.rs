//! The room that `plan` and `pack` leave for the simulator's error.

use cotenant_core::{Nanos, Policy, Ratio, Sms};
use cotenant_report::wording::percent;
use cotenant_report::{Results, TenantResults};
use cotenant_scenario::{Arrivals, Spec, TenantSpec};

/// What is to spare on each deadline and floor, unless the user says otherwise.
pub const MARGIN: Ratio = Ratio::percent(10);

/// A sentence about the first tenant that has less than `margin` to spare.
pub(crate) fn shortfall(spec: &Spec, results: &Results, margin: Ratio) -> Option<String> {
    let mut tenants = spec.tenants.iter().zip(&results.tenants);
    tenants.find_map(|(tenant, got)| shortfall_of(spec, tenant, got, 1.0 + margin.as_f64()))
}

fn shortfall_of(spec: &Spec, tenant: &TenantSpec, got: &TenantResults, factor: f64) -> Option<String> {
    let latency = if got.deadline_misses == 0 { got.judged_ms().max } else { None };
    if let Some((latency, deadline)) = latency.zip(got.deadline_ms)
        && latency * factor > deadline
    {
        return Some(format!(
            "{} takes {latency:.1} ms of its {deadline:.1}, which leaves no margin",
            got.name
        ));
    }
    // On the whole card the scheduler steers by the progress that it sees, so a floor needs no margin.
    let is_steered = spec.policy == Policy::Sliced && tenant.sms == Sms::All;
    let (least, floor) = got.min_window_progress_pct.zip(got.floor_pct).filter(|_| !is_steered)?;
    (least < floor * factor).then(|| {
        let [least, floor] = [least, floor].map(|it| percent(Some(it)));
        format!("{} gets {least} for a floor of {floor}, which leaves no margin", got.name)
    })
}

/// `spec` as it would run if all work took `margin` longer: its arrivals, deadlines and events come that much sooner.
///
/// A deadline with time to spare does not show that. The card may be full, or the time spared by luck.
pub(crate) fn hurried(spec: &Spec, margin: Ratio) -> Spec {
    let factor = Ratio(Ratio::ONE.0 + margin.0);
    // No period becomes zero, and never stays never.
    let sooner =
        |time: Nanos| if time == Nanos::MAX { time } else { (time / factor).max(time.min(Nanos(1))) };
    let mut spec = Spec { duration: sooner(spec.duration), ..spec.clone() };
    for fault in &mut spec.faults {
        (fault.from, fault.until) = (sooner(fault.from), sooner(fault.until));
    }
    for tenant in &mut spec.tenants {
        match &mut tenant.arrivals {
            Arrivals::Every { period, jitter: within }
            | Arrivals::Bursts { every: period, gap: within, .. } => {
                (*period, *within) = (sooner(*period), *within / factor);
            }
            Arrivals::Poisson { per_second } => *per_second *= factor.as_f64(),
            Arrivals::At(jobs) => *jobs = jobs.iter().map(|&(at, size)| (sooner(at), size)).collect(),
            Arrivals::Backlogged => {}
        }
        let TenantSpec { deadline, leaves, joins, progress_window, expect, .. } = tenant;
        let limits =
            [&mut expect.max_p99, &mut expect.max_first_token_p99, &mut expect.max_between_tokens_p99];
        let times = [deadline, leaves].into_iter().chain(limits).flatten().chain([joins, progress_window]);
        times.for_each(|time| *time = sooner(*time));
    }
    spec
}
