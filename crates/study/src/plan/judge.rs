//! Simulating ways: briefly to screen many, and in full to report a few.

use std::ops::Range;
use std::sync::Arc;

use cotenant_core::{Action, GpuError, Nanos, PieceRun, Ratio};
use cotenant_scenario::{Arrivals, Spec, TenantSpec, arrivals};
use cotenant_sim::Memo;
use rayon::prelude::*;

use super::outcome::{Depth, Outcome, is_random};
use super::trial::Trial;
use super::way::{Kind, Way};
use crate::run::Run;

/// A screening run has room for this many arrivals of each periodic tenant, and of each random one.
const PERIODS: u64 = 30;
const RANDOM_ARRIVALS: f64 = 100.0;
/// And for this many of the longest job alone, so that a small share of the card still finishes some.
const LONGEST_JOBS: u64 = 20;
/// A full run ends after this many screening runs' time or a minute, whichever is longer.
const SCREENINGS: u64 = 30;
const FULL_RUN: Nanos = Nanos::seconds(60);
/// A scenario is heavy if its jobs change operation more often than this in a full run, or it has more tenants than this.
const HEAVY: usize = 50_000;
pub(super) const MANY_TENANTS: usize = 32;

/// What a plan is asked for, beyond the scenario.
#[derive(Clone, Debug)]
pub struct Brief {
    /// How many seeds to try, from the scenario's own on, if anything in it is random.
    pub seeds: u32,
    /// The share of a tenant's jobs that may be late, unless its `expect` gives a number.
    pub allowed_misses: Ratio,
    /// For each tenant, whether it says how much of its `Timed` work is bound by bandwidth.
    pub states_bandwidth: Vec<bool>,
}

#[derive(Clone, Copy)]
pub(super) struct Judge<'a> {
    pub brief: &'a Brief,
    pub on_run: &'a (dyn Fn() + Sync),
    pub memo: &'a Memo,
}

impl Judge<'_> {
    /// The outcomes of those `ways` that the card can run, in their order.
    pub fn all(&self, spec: &Spec, ways: Vec<Way>, depth: Depth) -> Vec<Outcome> {
        ways.into_par_iter().filter_map(|way| self.one(spec, way, depth).ok()).collect()
    }

    pub fn one(&self, spec: &Spec, way: Way, depth: Depth) -> Result<Outcome, GpuError> {
        let stated = Spec { duration: self.length(spec, depth)?, ..way.applied_to(spec) };
        let trials = |spec: &Spec| {
            let trials: Vec<_> =
                self.seeds(spec, depth).into_par_iter().map(|it| self.trial(spec, it)).collect();
            trials.into_iter().collect::<Result<Vec<_>, _>>()
        };
        let hungry = self.hungry(&stated);
        let (stated, hungry) =
            rayon::join(|| trials(&stated), || hungry.as_ref().map_or(Ok(Vec::new()), trials));
        Ok(Outcome { way, depth, stated: stated?, hungry: hungry? })
    }

    /// Whether `way` works with the work as stated. It stops at the first seed that fails.
    pub fn works(&self, spec: &Spec, way: &Way, depth: Depth) -> bool {
        let Ok(duration) = self.length(spec, depth) else { return false };
        let stated = Spec { duration, ..way.applied_to(spec) };
        let works = |offset| self.trial(&stated, offset).is_ok_and(|trial| trial.failures.is_empty());
        self.seeds(spec, depth).into_par_iter().all(works)
    }

    fn trial(&self, spec: &Spec, seed_offset: u32) -> Result<Trial, GpuError> {
        let spec = Spec { seed: spec.seed.wrapping_add(seed_offset.into()), ..spec.clone() };
        Trial::run(&spec, self.brief.allowed_misses, self.memo).inspect(|_| (self.on_run)())
    }

    /// Offsets from the scenario's seed.
    fn seeds(&self, spec: &Spec, depth: Depth) -> Range<u32> {
        0..if depth == Depth::Full && is_random(spec) { self.brief.seeds.max(1) } else { 1 }
    }

    /// `spec` with all work of unknown bandwidth use bound by bandwidth, if it has any.
    fn hungry(&self, spec: &Spec) -> Option<Spec> {
        let mut hungry = spec.clone();
        for index in unknown_bandwidth(spec, self.brief) {
            for op in &mut Arc::make_mut(&mut hungry.tenants[index].work).ops {
                if let Action::Wave { memory, .. } = &mut op.action {
                    *memory = Ratio::ONE;
                }
            }
        }
        unknown_bandwidth(spec, self.brief).next().map(|_| hungry)
    }
}

/// The positions of the tenants whose `Timed` work does not say how much bandwidth it needs.
pub(super) fn unknown_bandwidth(spec: &Spec, brief: &Brief) -> impl Iterator<Item = usize> {
    let is_timed = |tenant: &TenantSpec| {
        tenant.llm.is_none()
            && tenant.arrivals != Arrivals::At([].into())
            && tenant.work.ops.iter().any(|op| matches!(op.action, Action::Wave { .. }))
    };
    let tenants = spec.tenants.iter().zip(&brief.states_bandwidth).enumerate();
    tenants.filter(move |(_, (tenant, states))| !**states && is_timed(tenant)).map(|(index, _)| index)
}

/// Whether `spec` costs so much to simulate that a plan spares what runs it can.
pub(super) fn is_heavy(spec: &Spec) -> bool {
    let jobs = |tenant: &TenantSpec| {
        arrivals(tenant, spec.seed, spec.duration.min(FULL_RUN))
            .take(HEAVY)
            .count()
            .max(LONGEST_JOBS as usize)
    };
    let mut sums = spec.tenants.iter().scan(0, |sum, tenant| {
        *sum += jobs(tenant) * (tenant.work.ops.len() - 1);
        Some(*sum)
    });
    spec.tenants.len() > MANY_TENANTS || sums.any(|sum| sum > HEAVY)
}

impl Judge<'_> {
    /// Each tenant's pieces under time slices on the whole card.
    pub fn pieces(&self, spec: &Spec) -> Result<Vec<Vec<PieceRun>>, GpuError> {
        let spec = Way::whole_card(Kind::Slices, spec).applied_to(spec);
        let (run, _) = Run::simulated_with(&spec, self.memo)?;
        Ok(run.terms().iter().map(|terms| terms.pieces.clone()).collect())
    }

    /// How much of the scenario a run of that depth simulates: past its last one-off event, it only repeats itself.
    fn length(&self, spec: &Spec, depth: Depth) -> Result<Nanos, GpuError> {
        let within = |at: &Nanos| *at < spec.duration;
        let events = spec.tenants.iter().flat_map(|tenant| {
            let listed =
                if let Arrivals::At(jobs) = &tenant.arrivals { jobs.last().map(|job| job.0) } else { None };
            let last_job = listed.map(|at| (tenant.joins + at).min(spec.duration - Nanos(1)));
            [Some(tenant.joins + tenant.vram.load_time), tenant.leaves, last_job]
        });
        let faults = spec.faults.iter().flat_map(|fault| [fault.from, fault.until]);
        let settled = events.flatten().chain(faults).filter(within).max().unwrap_or_default();

        let cycle = |(tenant, pieces): (&TenantSpec, Vec<PieceRun>)| {
            let arrivals = match tenant.arrivals {
                Arrivals::Every { period, .. } | Arrivals::Bursts { every: period, .. } => period * PERIODS,
                Arrivals::Poisson { per_second } => Nanos((RANDOM_ARRIVALS / per_second * 1e9) as u64),
                Arrivals::At(_) | Arrivals::Backlogged => Nanos::ZERO,
            };
            let windows = tenant.floor.map_or(Nanos::ZERO, |_| tenant.progress_window * 2);
            let deadlines = tenant.deadline.unwrap_or_default() * 10;
            arrivals.max(windows).max(deadlines).max(PieceRun::joined(&pieces).worth * LONGEST_JOBS)
        };
        let cycle = spec.tenants.iter().zip(self.pieces(spec)?).map(cycle).max().unwrap_or_default();
        let span = match depth {
            // That still holds a whole window of each floor.
            Depth::Screening if is_heavy(spec) => cycle * Ratio::percent(55),
            Depth::Screening => cycle,
            Depth::Full => (cycle * SCREENINGS).max(FULL_RUN),
        };
        Ok((settled + span).min(spec.duration))
    }
}
