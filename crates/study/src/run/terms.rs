//! What the scheduler is told about a scenario's tenants.

use cotenant_core::{Allotment, Nanos, PieceRun, Ratio, Rhythm, Sms, Terms, VramTerms, policy};
use cotenant_scenario::{Arrivals, Spec, TenantSpec};

use super::setup::{
    has_overlapping_limits, is_one_lane, processes, runs_beside, swap_time, works_on_whole_card,
};

pub(super) fn terms(spec: &Spec, rhythms: Vec<Rhythm>, allotments: Vec<Allotment>) -> Vec<Terms> {
    let (one_lane, processes) = (is_one_lane(spec), processes(spec));
    let (overlap, beside) = (has_overlapping_limits(spec), runs_beside(spec));
    let tenant_terms =
        |(index, (tenant, (rhythm, allotment))): (usize, (&TenantSpec, (Rhythm, Allotment)))| Terms {
            name: tenant.name.clone(),
            priority: tenant.priority,
            deadline: tenant.deadline,
            floor: tenant.floor,
            window: tenant.progress_window,
            rhythm,
            queue: tenant.queue,
            pieces: (allotment.pieces.into_iter())
                .map(|run| PieceRun {
                    estimate: run.estimate * tenant.estimate_factor,
                    idle: run.idle * tenant.estimate_factor,
                    ..run
                })
                .collect(),
            joins: tenant.joins,
            leaves: tenant.leaves,
            lane: if (one_lane || tenant.sms == Sms::Rest) && !beside(tenant) { 0 } else { index as u32 + 1 },
            process: if spec.mps { 0 } else { processes[index] },
            partition: match tenant.sms {
                _ if overlap => 0,
                Sms::All => 0,
                Sms::Rest => 1,
                Sms::Count(_) => index as u32 + 2,
            },
            sms: allotment.sms,
            vram: VramTerms {
                movable: tenant.vram.bytes,
                swap_time: swap_time(spec, tenant.vram.bytes),
                ..tenant.vram.clone()
            },
        };
    spec.tenants.iter().zip(rhythms.into_iter().zip(allotments)).enumerate().map(tenant_terms).collect()
}

pub(super) fn overlap_warning(spec: &Spec) -> Option<String> {
    let whole = spec.tenants.iter().find(|tenant| works_on_whole_card(tenant))?;
    let beside = runs_beside(spec);
    let partitioned =
        spec.tenants.iter().find(|tenant| matches!(tenant.sms, Sms::Count(_)) && !beside(tenant))?;
    policy::of(spec.policy).keeps_promises().then(|| {
        if spec.mps {
            return format!(
                "the limit of {:?} keeps no SM from {:?}, so the two take turns where they would hinder each other; \
                 `policy: Native` leaves them to MPS alone",
                partitioned.name, whole.name
            );
        }
        format!(
            "{:?} runs on the whole card, {:?}'s partition included, so the two take turns; \
             give it `sms: Rest` to run them side by side",
            whole.name, partitioned.name
        )
    })
}

pub(super) fn rhythms(spec: &Spec) -> Vec<Rhythm> {
    spec.tenants
        .iter()
        .map(|it| rhythm(it, it.deadline.unwrap_or(it.progress_window), spec.duration))
        .collect()
}

/// Jobs that come within one `span`, the tenant's deadline or else its window, may count as one burst.
pub(crate) fn rhythm(tenant: &TenantSpec, span: Nanos, duration: Nanos) -> Rhythm {
    match tenant.arrivals {
        Arrivals::Every { period, jitter } => Rhythm::Periodic { period, jitter, first: Some(tenant.joins) },
        Arrivals::Poisson { per_second } => Rhythm::Random { gap: Nanos((1e9 / per_second) as u64) },
        Arrivals::Bursts { every, random: true, size, .. } => Rhythm::Random { gap: every / u64::from(size) },
        Arrivals::Bursts { every, random: false, size, gap } => {
            // Two groups show every spacing that there is; over more, the mean rate is the limit.
            let times =
                (0..2).flat_map(|group| (0..size).map(move |job| every * group + gap * u64::from(job)));
            let mut jobs: Vec<_> = times.map(|at| (at, Ratio::ONE)).collect();
            jobs.sort_unstable();
            bound(&jobs, span.min(every), every / u64::from(size))
        }
        Arrivals::At(ref jobs) => {
            let within = jobs.partition_point(|&(at, _)| tenant.joins + at < duration);
            bound(&jobs[..within], span, duration.max(span))
        }
        Arrivals::Backlogged => Rhythm::Backlogged,
    }
}

/// The tightest rate, down to one in `widest_gap`, under which `jobs` never run further ahead than they do within one `span`.
fn bound(jobs: &[(Nanos, Ratio)], span: Nanos, widest_gap: Nanos) -> Rhythm {
    let within_span =
        |last: usize| last + 1 - jobs[..last].partition_point(|job| job.0 + span <= jobs[last].0);
    let burst = (0..jobs.len()).map(within_span).max().unwrap_or(1) as u64;
    let conforms = |gap: Nanos| {
        let mut due = Nanos::ZERO;
        jobs.iter().all(|&(at, _)| {
            let early = due - at;
            due = due.max(at) + gap;
            early <= gap * (burst - 1)
        })
    };
    let (mut low, mut high) = (1, widest_gap.0);
    while low < high {
        let middle = low + (high - low).div_ceil(2);
        if conforms(Nanos(middle)) { low = middle } else { high = middle - 1 }
    }
    let largest = jobs.iter().map(|&(_, size)| size).max().unwrap_or(Ratio::ONE);
    Rhythm::Bounded { burst: burst as u32, gap: Nanos(low), largest }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_arrivals_get_their_tightest_bound() {
        let jobs = [0, 1, 100, 101, 200].map(|ms| (Nanos::millis(ms), Ratio::ONE));
        let Rhythm::Bounded { burst, gap, .. } = bound(&jobs, Nanos::millis(10), Nanos::seconds(1)) else {
            panic!("listed arrivals are bounded");
        };
        // Four jobs within 101 ms need two gaps beyond the burst of two.
        assert_eq!((burst, gap), (2, Nanos::micros(50_500)));
    }
}
