//! Whether a scenario's deadlines, floors and memory can all hold, by analysis and without running it.
//!
//! The answer errs one way only: what it accepts holds in the simulator, and what it rejects might not.

mod assessment;
mod bench;
mod company;
mod deadlines;
mod fitting;
mod lane;
mod member;
mod memory;
mod models;
mod reasons;
mod remedies;
mod starvation;
mod swapping;

use std::collections::BTreeMap;
use std::rc::Rc;

use cotenant_core::{Cut, GpuError, Nanos, PieceRun, Policy, Ratio, TenantId, Terms, Uses};
use cotenant_scenario::{Arrivals, Spec};

pub use self::assessment::{Assessment, Conflict, ConflictKind, Outlook};
use self::bench::Bench;
use self::member::{Member, listed};
use crate::run::{Run, is_one_lane, runs_beside};

/// A process's streams have this many hardware queues, so no more kernels run side by side.
const MOST_SIDE_BY_SIDE: u64 = 8;

/// Judges `spec` on its device profile. Faults and wrong estimates are left out.
pub fn check(spec: &Spec) -> Result<Assessment, GpuError> {
    let mut plain = spec.clone();
    plain.tenants.iter_mut().for_each(models::as_plain_jobs);
    let mut assessment = assess(&plain)?;
    models::conclude(spec, &mut assessment);
    Ok(assessment.concluded())
}

fn assess(spec: &Spec) -> Result<Assessment, GpuError> {
    let mut exact = Spec { faults: Vec::new(), ..spec.clone() };
    exact.tenants.iter_mut().for_each(|tenant| tenant.estimate_factor = Ratio::ONE);
    let (run, gpu) = Run::simulated(&exact)?;
    let config = &run.header().config;
    // Tenants that take turns slow each other only through the clock, whatever their partitions.
    let take_turns = spec.policy == Policy::Sliced && is_one_lane(spec);
    let beside = |index| if take_turns { Ratio::ONE } else { gpu.worst_slowdown(TenantId(index as u32)) };
    let beside: Vec<_> = (0..spec.tenants.len()).map(beside).collect();
    let throttled = gpu.worst_throttling();

    let member = |(index, terms): (usize, &Terms)| Member {
        index,
        terms: terms.clone(),
        written: Rc::new(spec.tenants[index].clone()),
        duration: spec.duration,
        slowdown: beside[index].max(throttled[index]),
        hindrance: match (beside[index].is_one(), throttled[index].is_one()) {
            (false, _) => "beside the other partitions",
            (true, false) => "at the clock that the power cap may leave",
            (true, true) => "when cut into slices",
        },
        width: terms.pieces.iter().map(|run| width(run, spec)).max().unwrap_or(Ratio::ONE),
        joins: spec.tenants[index].joins,
        leaves: spec.tenants[index].leaves.unwrap_or(Nanos::MAX),
        gone: Nanos::MAX,
        late: Nanos::ZERO,
        waits_for_room: false,
    };
    let mut members: Vec<_> = run.terms().iter().enumerate().map(member).collect();
    members.retain(|member| member.joins < spec.duration);
    let mut assessment = Assessment::new(spec, run.header());
    let mut bench = Bench::new(gpu);
    for member in &mut members {
        let has_gaps = member.written.work.ops.iter().any(|op| !op.host_gap.is_zero() || op.sync.is_some());
        if member.written.cut == Cut::Blocks {
            member.slowdown = member.slowdown * bench.cost_of_cutting(member, config)?;
        } else if has_gaps && spec.policy == Policy::Sliced {
            member.slowdown = member.slowdown * bench.cost_of_gaps(member, config)?;
        }
    }
    memory::judge(spec, config, &mut bench, &mut members, &mut assessment)?;

    let mut lanes: BTreeMap<u32, Vec<Member>> = BTreeMap::new();
    for member in members {
        lanes.entry(member.terms.lane).or_default().push(member);
    }
    for members in lanes.values() {
        let mut verdict = lane::judge(members, config);
        remedies::suggest(members, config, spec, &mut verdict.conflicts);
        assessment.take(verdict);
    }
    allow_for_unheld(spec, &mut assessment)?;
    if exact != *spec {
        assessment.notes.push("faults and wrong estimates are left out; `run` shows what they do".to_owned());
    }
    Ok(assessment.concluded())
}

/// For a scenario with no jobs, whose runs show no switch: what fits and what switching costs, in sentences.
pub fn what_fits(spec: &Spec) -> Vec<String> {
    let is_idle = spec.tenants.iter().all(|it| it.arrivals == Arrivals::At([].into()));
    let Some(Ok(assessment)) = is_idle.then(|| check(spec)) else { return Vec::new() };
    let capitalised = |note: &String| note[..1].to_uppercase() + &note[1..] + ".";
    let swap = |it: &Outlook| Some(format!("{:?} {}.", it.name, it.swapping()?));
    assessment.notes.iter().map(capitalised).chain(assessment.tenants.iter().filter_map(swap)).collect()
}

/// A background that runs beside the foreground is in no lane with it, but can cost it as much as with no scheduler.
fn allow_for_unheld(spec: &Spec, assessment: &mut Assessment) -> Result<(), GpuError> {
    let beside = runs_beside(spec);
    let unheld: Vec<_> = spec.tenants.iter().filter(|it| beside(it)).map(|it| it.name.as_str()).collect();
    if unheld.is_empty() {
        return Ok(());
    }
    let native = assess(&Spec { policy: Policy::Native, ..spec.clone() })?;
    for index in (0..spec.tenants.len()).filter(|&it| spec.tenants[it].deadline.is_some()) {
        assessment.tenants[index] = native.tenants[index].clone();
    }
    for mut conflict in native.conflicts.into_iter().filter(|it| it.kind == ConflictKind::Deadline) {
        conflict.problem = format!(
            "Nothing keeps the deadline of {:?}: under MPS a limit holds no launch, so {} can be on SMs that it needs",
            conflict.tenant,
            listed(unheld.iter().copied())
        );
        conflict.longest_safe_piece_ms = None;
        conflict.remedies =
            vec!["see with `run` whether the limit is enough, or with `plan` which one is".to_owned()];
        if assessment.conflicts.iter().all(|it| it.index != conflict.index) {
            assessment.conflicts.push(conflict);
        }
    }
    Ok(())
}

/// A whole number of kernels fit side by side, and their traffic slows each other well before the bandwidth runs out.
fn width(run: &PieceRun, spec: &Spec) -> Ratio {
    let width = match run.uses {
        Uses::Host => return Ratio::ZERO,
        Uses::SomeSms { width, .. } => width.clamp(Ratio(Ratio::ONE.0 / MOST_SIDE_BY_SIDE), Ratio::ONE),
        _ => Ratio::ONE,
    };
    let bandwidth = run.traffic.0 as f64 / run.estimate.0.max(1) as f64 / spec.profile.peak_gb_s();
    Ratio::from_f64((1.0 / (Ratio::ONE.0 / width.0) as f64 + 2.0 * bandwidth).min(1.0))
}
