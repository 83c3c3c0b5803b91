//! One simulated run of one way, and what went wrong in it.

use std::collections::BTreeMap;

use cotenant_core::{
    Command, Event, GpuError, Nanos, Observer, PieceRun, Policy, Queue, Ratio, Rhythm, SmCount, Step, Terms,
};
use cotenant_report::wording::{count, percent};
use cotenant_report::{Latency, Results, Tally, TenantResults};
use cotenant_scenario::profile::{Partition, Partitioning};
use cotenant_scenario::{Arrivals, Spec, TenantSpec};
use cotenant_sim::Memo;

use crate::expect;
use crate::margin::{MARGIN, shortfall};
use crate::run::Run;

/// One simulated run.
#[derive(Clone, Debug)]
pub(super) struct Trial {
    pub results: Results,
    /// SMs that their partition kept idle, on average, and those in no partition.
    pub stranded_sms: f64,
    /// A sentence for each thing that went wrong.
    pub failures: Vec<String>,
    /// Whether any of those is not a late job.
    pub fails_otherwise: bool,
    /// Whether any is neither that nor a floor, and so has no measure of how near it came.
    pub fails_outright: bool,
    /// Whether any is a floor or a miss where none is allowed, and so would stand however long the run went on.
    pub fails_for_good: bool,
    /// Whether it has [`MARGIN`] to spare.
    pub safe: bool,
}

impl Trial {
    pub fn run(spec: &Spec, allowed_misses: Ratio, memo: &Memo) -> Result<Self, GpuError> {
        let (run, mut gpu) = Run::simulated_with(spec, memo)?;
        let mut observers = (Tally::new(run.header()).without_explanations(), Idleness::new(reserved(spec)?));
        let overloaded = overloaded(spec, run.terms());
        let ending = run.drive(&mut gpu, &mut observers)?;
        let results = observers.0.finish(&ending);

        let tenants = || spec.tenants.iter().zip(&results.tenants);
        let late = tenants().filter_map(|(tenant, got)| lateness(tenant, got, allowed_misses));
        let mut others: Vec<_> = results.tenants.iter().filter_map(shortage).collect();
        let floors_missed = tenants().filter(|(_, got)| got.floor_held == Some(false)).count();
        let behind = tenants().zip(overloaded).filter(|&((tenant, got), overloaded)| {
            queues_without_end(tenant) && (overloaded && !keeps_up_by_shedding(got) || has_backlog(got))
        });
        others.extend(behind.map(|((tenant, _), _)| format!("{:?} falls behind without bound", tenant.name)));
        others.extend(expect::unmet(spec, &results));
        Ok(Self {
            stranded_sms: observers.1.stranded(ending.at),
            fails_otherwise: !others.is_empty(),
            fails_outright: others.len() > floors_missed,
            fails_for_good: floors_missed > 0
                || allowed_misses == Ratio::ZERO && late.clone().next().is_some(),
            failures: late.chain(others).collect(),
            safe: shortfall(spec, &results, MARGIN).is_none(),
            results,
        })
    }

    /// The foreground's worst latency of that kind, as a share of its deadline.
    pub fn tightness(&self, latency: impl Fn(Latency) -> Option<f64>) -> f64 {
        let shares = self
            .results
            .tenants
            .iter()
            // Answers of one token have no time between tokens.
            .filter(|it| it.arrived > 0 && (it.completed == 0 || it.judged_ms().max.is_some()))
            .filter_map(|tenant| {
                Some(latency(tenant.judged_ms()).unwrap_or(f64::INFINITY) / tenant.deadline_ms?)
            });
        shares.fold(0.0, f64::max)
    }

    /// The largest share of a tenant's jobs that were late.
    pub fn miss_rate(&self) -> f64 {
        self.results
            .tenants
            .iter()
            .map(|it| it.deadline_misses as f64 / it.arrived.max(1) as f64)
            .fold(0.0, f64::max)
    }

    /// The largest share of a floor that went unmet.
    pub fn floor_deficit(&self) -> f64 {
        let deficit = |it: &TenantResults| Some(1.0 - it.min_window_progress_pct? / it.floor_pct?);
        self.results.tenants.iter().filter_map(deficit).fold(0.0, f64::max)
    }

    pub fn background_progress(&self) -> f64 {
        self.results
            .tenants
            .iter()
            .filter(|it| it.deadline_ms.is_none())
            .filter_map(|it| it.progress_pct)
            .sum()
    }
}

fn lateness(tenant: &TenantSpec, got: &TenantResults, allowed: Ratio) -> Option<String> {
    let too_many = got.deadline_misses as f64 > allowed.as_f64() * got.arrived as f64;
    // A number in `expect` is judged with the other expectations.
    (too_many && tenant.expect.max_misses.is_none()).then(|| {
        format!("{:?} misses {} of {}", got.name, got.deadline_misses, count(got.arrived, "deadline"))
    })
}

/// Whether a foreground tenant's jobs keep coming and wait until they are run. If it cannot keep up, a long
/// deadline holds only because the run ends.
fn queues_without_end(tenant: &TenantSpec) -> bool {
    let endless =
        !matches!(tenant.arrivals, Arrivals::At(_) | Arrivals::Backlogged) && tenant.leaves.is_none();
    endless && tenant.deadline.is_some() && tenant.queue != Queue::Latest
}

/// For each tenant, whether it takes turns in a lane whose foreground and floors want more than all its time.
fn overloaded(spec: &Spec, terms: &[Terms]) -> Vec<bool> {
    let mut loads: BTreeMap<u32, f64> = BTreeMap::new();
    for (tenant, terms) in spec.tenants.iter().zip(terms) {
        let job = PieceRun::joined(&terms.pieces);
        let time = job.estimate / tenant.estimate_factor;
        let load = match (terms.rhythm, terms.floor) {
            (Rhythm::Backlogged, Some(floor)) if tenant.leaves.is_none() => {
                Ratio::of(time, job.worth) * floor
            }
            (
                Rhythm::Periodic { period: gap, .. } | Rhythm::Bounded { gap, .. } | Rhythm::Random { gap },
                _,
            ) if queues_without_end(tenant) => {
                Ratio::of(tenant.llm.as_ref().map_or(time, |llm| time * llm.batching()), gap)
            }
            _ => Ratio::ZERO,
        };
        *loads.entry(terms.lane).or_default() += load.as_f64();
    }
    terms.iter().map(|terms| spec.policy == Policy::Sliced && loads[&terms.lane] >= 1.0).collect()
}

/// Whether more jobs wait at the end than chance or a burst explains.
fn has_backlog(got: &TenantResults) -> bool {
    waiting(got) >= 20 && waiting(got) * 4 >= got.arrived
}

/// Whether the jobs that do not fit are dropped for a floor as they come, so that the misses already count them.
fn keeps_up_by_shedding(got: &TenantResults) -> bool {
    got.drops.shed > 0 && waiting(got) <= (got.drops.shed / 10).max(2)
}

fn waiting(got: &TenantResults) -> u64 {
    got.arrived.saturating_sub(got.completed + got.dropped)
}

fn shortage(got: &TenantResults) -> Option<String> {
    let idle = got.progress_pct.is_none_or(|progress| progress == 0.0);
    let problem = if got.out_of_memory > 0 {
        "runs out of memory".to_owned()
    } else if got.refusals > 0 && idle {
        "never gets its memory".to_owned()
    } else if got.floor_held == Some(false) {
        format!("gets {} in its worst window, under its floor", percent(got.min_window_progress_pct))
    } else if got.starved && got.evictions + got.refusals == 0 && !got.crashed {
        "is starved".to_owned()
    } else {
        return None;
    };
    Some(format!("{:?} {problem}", got.name))
}

/// The SMs that are kept for some tenants. Under MPS those are the ones beyond every limit, for the tenants with none.
fn reserved(spec: &Spec) -> Result<Partitioning, GpuError> {
    let cut = spec.partitioning()?;
    let Some(limit) = cut.partitions.first().filter(|_| spec.mps) else { return Ok(cut) };
    let sms = spec.profile.sms().0.saturating_sub(cut.partitions.iter().map(|it| it.sms.0).sum());
    Ok(Partitioning {
        partitions: vec![Partition { sms: SmCount(sms), ..limit.clone() }],
        placement: cut.placement.iter().map(|place| place.is_none().then_some(0)).collect(),
        ..Partitioning::default()
    })
}

/// How long each partition has no work.
struct Idleness {
    cut: Partitioning,
    /// For each partition: its grants in flight, when it last fell idle, and its idle time before that.
    clocks: Vec<(u32, Nanos, Nanos)>,
}

impl Idleness {
    fn new(cut: Partitioning) -> Self {
        Self { clocks: vec![(0, Nanos::ZERO, Nanos::ZERO); cut.partitions.len()], cut }
    }

    fn stranded(&self, end: Nanos) -> f64 {
        let idle_sms =
            self.cut.partitions.iter().zip(&self.clocks).map(|(partition, &(in_flight, since, idle))| {
                let idle = if in_flight == 0 { idle + (end - since) } else { idle };
                f64::from(partition.sms.0) * Ratio::of(idle, end.max(Nanos(1))).as_f64()
            });
        f64::from(self.cut.unassigned.0) + idle_sms.sum::<f64>()
    }
}

impl Observer for Idleness {
    fn step(&mut self, step: &Step) {
        for event in &step.events {
            if let Event::Finished { tenant, .. } | Event::GrantFailed { tenant, .. } = event
                && let Some(place) = self.cut.placement[tenant.index()]
            {
                let (in_flight, since, _) = &mut self.clocks[place];
                (*in_flight, *since) = (in_flight.saturating_sub(1), step.at);
            }
        }
        for command in &step.commands {
            if let Command::Run(grant) = command
                && let Some(place) = self.cut.placement[grant.tenant.index()]
            {
                let (in_flight, since, idle) = &mut self.clocks[place];
                if *in_flight == 0 {
                    *idle += step.at - *since;
                }
                *in_flight += 1;
            }
        }
    }
}
