//! Whether a scenario's deadlines, floors and memory can all hold, by analysis and without running it.
//!
//! The answer errs one way only: what it accepts holds in the simulator, and what it rejects might not.

mod assessment;
mod bench;
mod company;
mod lane;
mod memory;
mod reasons;
mod remedies;

use std::collections::BTreeMap;
use std::rc::Rc;

use cotenant_core::analysis::{Load, Shape};
use cotenant_core::{Config, Cut, GpuError, Nanos, Policy, Ratio, Rhythm, TenantId, Terms};
use cotenant_scenario::{Spec, TenantSpec};

pub use self::assessment::{Assessment, Conflict, ConflictKind, Outlook};
use self::bench::Bench;
use crate::run::{Run, is_one_lane, rhythm};

/// Work is taken to last this much longer than it is timed, to cover what the scheduler adds to its own estimates.
const MARGIN: Ratio = Ratio(1_015_000);

/// One tenant, with what its surroundings can do to it.
#[derive(Clone, Debug)]
struct Member {
    index: usize,
    terms: Terms,
    /// As the scenario has it, and the scenario's duration.
    written: Rc<TenantSpec>,
    duration: Nanos,
    /// The most that other tenants, or being cut, can slow it, and which of those in words.
    slowdown: Ratio,
    hindrance: &'static str,
    /// When it joins, when it leaves, and when it has certainly finished its last work and gone.
    joins: Nanos,
    leaves: Nanos,
    gone: Nanos,
    /// How long its first job may wait for its memory, and whether that is for another tenant to leave.
    late: Nanos,
    waits_for_room: bool,
}

impl Member {
    fn load(&self, config: &Config) -> Load {
        Load::new(&self.terms, &Shape::of(&self.terms.pieces), self.slowdown * MARGIN, config)
    }

    fn name(&self) -> &str {
        &self.terms.name
    }

    /// The bound on its arrivals, and how long it stays after it leaves, follow from its deadline.
    fn postpone_deadline(&mut self, deadline: Nanos) {
        let later = deadline - self.terms.deadline.replace(deadline).unwrap_or_default();
        self.terms.rhythm = rhythm(&self.written, deadline, self.duration);
        if self.gone > self.leaves {
            self.gone += later;
        }
    }

    fn set_window(&mut self, window: Nanos) {
        (self.terms.window, self.terms.rhythm) = (window, rhythm(&self.written, window, self.duration));
    }
}

/// Judges `spec` on its device profile. Faults and wrong estimates are left out.
pub fn check(spec: &Spec) -> Result<Assessment, GpuError> {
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
        let has_gaps = member.written.work.ops.iter().any(|op| !op.host_gap.is_zero());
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
        remedies::suggest(members, config, spec.has_several_processes(), &mut verdict.conflicts);
        assessment.take(verdict);
    }
    if exact != *spec {
        assessment.notes.push("faults and wrong estimates are left out; `run` shows what they do".to_owned());
    }
    Ok(assessment.concluded())
}

/// Whether nothing limits how closely its jobs follow each other.
fn is_unbounded(terms: &Terms) -> bool {
    matches!(terms.rhythm, Rhythm::Random { .. })
}

/// Names in quotes, as in `"a", "b" and "c"`; a long list is cut short.
fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 6;
    let mut names: Vec<_> = names.into_iter().map(|name| format!("{name:?}")).collect();
    if names.len() > SHOWN {
        let more = names.len() - (SHOWN - 1);
        names.truncate(SHOWN - 1);
        names.push(format!("{more} others"));
    }
    match names.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => names.concat(),
    }
}

/// A share as a percentage with at most one decimal.
fn percent(share: Ratio) -> String {
    format!("{}%", (share.as_f64() * 1e3).round() / 10.0)
}
