//! Whether some tenants keep their promises on one card, by simulating them there.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cotenant_core::{Bytes, GpuError, Nanos, Ratio, Rhythm, Terms};
use cotenant_report::{Checker, Results, Tally, TenantResults};
use cotenant_scenario::{Spec, TenantSpec, arrivals};

use super::demand::{Fleet, Resource, lacking};
use crate::expect;
use crate::margin::{hurried, shortfall};
use crate::plan::is_random;
use crate::run::Run;

/// A screening run has room for this many of each tenant's arrivals.
const ARRIVALS: usize = 12;
/// And for two of its jobs at its floor, or else at this share of the card.
const SCRAPS: Ratio = Ratio::percent(10);
/// So many jobs may wait at the end of a run by chance, or one in `BACKLOG_SHARE` if that is more.
const BACKLOG: u64 = 10;
const BACKLOG_SHARE: u64 = 20;

/// What a packing is asked for, beyond the scenario.
#[derive(Clone, Copy, Debug)]
pub struct Brief {
    /// How many seeds a card must hold on, from the scenario's own on, if anything on it is random.
    pub seeds: u32,
    /// The share of a tenant's jobs that may be late, unless its `expect` gives a number.
    pub allowed_misses: Ratio,
    /// What tenants that share a card must have to spare.
    pub margin: Ratio,
    /// Whether they must also keep their promises if all work takes that much longer.
    pub is_strict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    /// One seed, for as long as it takes the tenants to show their behaviour.
    Screening,
    /// The scenario's whole duration on every seed, with the scheduler's promises checked.
    Full,
}

/// How a card's promises held.
#[derive(Clone)]
pub(super) struct Held {
    /// On the scenario's own seed.
    pub results: Arc<Results>,
    /// Why it has no margin, which is allowed only of a unit alone.
    pub narrow: Option<String>,
}

/// The error says what went wrong.
pub(super) type Finding = Result<Held, String>;

pub(super) struct Judge<'a> {
    pub fleet: &'a Fleet<'a>,
    pub brief: Brief,
    advance: &'a (dyn Fn(u64) + Sync),
    findings: Mutex<BTreeMap<(Depth, Vec<usize>), Finding>>,
}

impl<'a> Judge<'a> {
    pub fn new(fleet: &'a Fleet<'a>, brief: Brief, advance: &'a (dyn Fn(u64) + Sync)) -> Self {
        Self { fleet, brief, advance, findings: Mutex::default() }
    }

    /// Reports one step of progress for each tenant of these units.
    pub fn advance(&self, units: &[usize]) {
        (self.advance)(units.iter().map(|&it| self.fleet.units[it].tenants.len() as u64).sum());
    }

    pub fn holds(&self, units: &[usize], depth: Depth) -> bool {
        // A short run finds most failures at a fraction of the cost. A unit alone has no cheaper place to go.
        let is_hopeless = depth == Depth::Full && units.len() > 1 && !self.holds(units, Depth::Screening);
        !is_hopeless && self.finding(units, depth).is_ok()
    }

    pub fn has_tried(&self, units: &[usize], depth: Depth) -> bool {
        self.findings().contains_key(&(depth, self.fleet.tenants_of(units)))
    }

    pub fn finding(&self, units: &[usize], depth: Depth) -> Finding {
        let key = (depth, self.fleet.tenants_of(units));
        if let Some(known) = self.findings().get(&key) {
            return known.clone();
        }
        let finding = self.fits(units).and_then(|()| self.simulate(&key.1, depth, units.len() > 1));
        self.findings().insert(key, finding.clone());
        finding
    }

    /// How many tenants were simulated, each as often as it was tried in some company.
    pub fn effort(&self) -> usize {
        self.findings().keys().map(|(_, tenants)| tenants.len()).sum()
    }

    fn findings(&self) -> MutexGuard<'_, BTreeMap<(Depth, Vec<usize>), Finding>> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The governor could make room by swapping, but that is a wait which nobody asked for.
    fn fits(&self, units: &[usize]) -> Result<(), String> {
        let shares = self.fleet.shares(&self.fleet.load(units));
        let (memory, card) =
            (shares[Resource::Memory as usize], self.fleet.capacity[Resource::Memory as usize]);
        match lacking(shares) {
            _ if memory > 1.0 => Err(format!(
                "it needs {} more VRAM than a card has",
                Bytes(((memory - 1.0) * card).round() as u64)
            )),
            Some(Resource::Time) => {
                Err(format!("it needs {:.0}% of a card's time", 100.0 * shares[Resource::Time as usize]))
            }
            _ => Ok(()),
        }
    }

    fn simulate(&self, tenants: &[usize], depth: Depth, is_shared: bool) -> Finding {
        let mut spec = self.fleet.scenario_of(tenants);
        if depth == Depth::Screening {
            spec.duration = self.screening_length(&spec, tenants);
        }
        if is_shared && self.brief.is_strict {
            self.when_slower(&spec, tenants, depth, true)?;
        }
        let mut first: Option<Held> = None;
        for (spec, on_seed) in self.seeded(&spec, depth) {
            let results =
                self.clean_run(&spec, tenants, depth, is_shared).map_err(|why| format!("{on_seed}{why}"))?;
            let narrow = shortfall(&spec, &results, self.brief.margin).map(|why| format!("{on_seed}{why}"));
            // A unit alone has no better place to go.
            if let Some(why) = narrow.as_ref().filter(|_| is_shared) {
                return Err(why.clone());
            }
            let held = first.get_or_insert_with(|| Held { results: Arc::new(results), narrow: None });
            held.narrow = held.narrow.take().or(narrow);
        }
        Ok(first.expect("there is a seed"))
    }

    /// Whether a card that holds would still if all work took longer by the margin.
    pub fn holds_if_slower(&self, units: &[usize]) -> bool {
        let (tenants, is_shared) = (self.fleet.tenants_of(units), units.len() > 1);
        is_shared && self.brief.is_strict
            || self.when_slower(&self.fleet.scenario_of(&tenants), &tenants, Depth::Full, is_shared).is_ok()
    }

    fn when_slower(
        &self,
        spec: &Spec,
        tenants: &[usize],
        depth: Depth,
        is_shared: bool,
    ) -> Result<(), String> {
        let margin = self.brief.margin;
        if margin == Ratio::ZERO {
            return Ok(());
        }
        self.seeded(&hurried(spec, margin), depth).try_for_each(|(spec, on_seed)| {
            let run = self.clean_run(&spec, tenants, Depth::Screening, is_shared);
            run.map(drop)
                .map_err(|why| format!("{on_seed}{why} if work takes {}% longer", margin.0 as f64 / 1e4))
        })
    }

    /// `spec` on each seed of that depth, and the words that begin a sentence about it.
    fn seeded(&self, spec: &Spec, depth: Depth) -> impl Iterator<Item = (Spec, String)> {
        let seeds = if depth == Depth::Full && is_random(spec) { self.brief.seeds.max(1) } else { 1 };
        (0..seeds).map(move |offset| {
            let seed = spec.seed.wrapping_add(offset.into());
            (
                Spec { seed, ..spec.clone() },
                if offset == 0 { String::new() } else { format!("on seed {seed}, ") },
            )
        })
    }

    fn clean_run(
        &self,
        spec: &Spec,
        tenants: &[usize],
        depth: Depth,
        is_shared: bool,
    ) -> Result<Results, String> {
        let (results, terms) = run(spec, depth).map_err(|error| error.to_string())?;
        let behind = (tenants.iter().zip(&results.tenants).zip(&terms)).find(|((tenant, got), terms)| {
            let is_due = self.fleet.needs[**tenant].must_keep_up && (is_shared || terms.deadline.is_some());
            is_due && falls_behind(&self.fleet.spec.tenants[**tenant], got, terms)
        });
        let behind = behind.map(|((_, got), _)| format!("{} falls behind", got.name));
        self.failure(spec, &results).or(behind).map_or(Ok(results), Err)
    }

    /// The worst of what `run` would call a failure, less the misses that are allowed and the crashes that the
    /// scenario orders.
    fn failure(&self, spec: &Spec, results: &Results) -> Option<String> {
        let mut alone = Results::default();
        alone.vram = results.vram.clone();
        let mut tenants: Vec<_> = results.tenants.iter().cloned().zip(&spec.tenants).collect();
        tenants.sort_by_key(|(got, _)| Reverse(got.deadline_misses));
        let failed = tenants.into_iter().find_map(|(mut got, tenant)| {
            let allowed = self.brief.allowed_misses.as_f64() * got.arrived as f64;
            if tenant.expect.max_misses.is_some() || got.deadline_misses as f64 <= allowed {
                got.deadline_misses = 0;
            }
            got.crashed = false;
            let evicted = (got.evictions + got.swaps > 0).then(|| format!("{} loses its memory", got.name));
            alone.tenants = vec![got];
            let verdict = alone.verdict();
            (!verdict.ok).then(|| verdict.text.trim_end_matches('.').to_owned()).or(evicted)
        });
        let unmet = expect::unmet(spec, results);
        failed.into_iter().chain(unmet).chain(results.broken_promises.iter().cloned()).next()
    }

    /// Past its last one-off event, a scenario only repeats itself.
    fn screening_length(&self, spec: &Spec, tenants: &[usize]) -> Nanos {
        let joins = spec.tenants.iter().map(|it| it.joins + it.vram.load_time);
        let settled =
            joins.chain(spec.faults.iter().map(|it| it.from)).filter(|&at| at < spec.duration).max();
        let cycles = spec.tenants.iter().zip(tenants).map(|(tenant, &index)| {
            // A background gets only a part of the card, and counts as starved if it completes nothing.
            let job = self.fleet.needs[index].job;
            let cycle = match (tenant.deadline, tenant.floor.filter(|it| it.0 > 0)) {
                (Some(deadline), _) => deadline.max(job) * 2,
                (None, Some(floor)) => tenant.progress_window.max(job / floor),
                (None, None) => job / SCRAPS,
            };
            let first_arrivals = arrivals(tenant, spec.seed, spec.duration).take(ARRIVALS).last();
            (cycle * 2).max(first_arrivals.map_or(Nanos::ZERO, |(at, _)| at - tenant.joins))
        });
        (settled.unwrap_or_default() + cycles.max().unwrap_or_default()).clamp(Nanos(1), spec.duration)
    }
}

fn run(spec: &Spec, depth: Depth) -> Result<(Results, Vec<Terms>), GpuError> {
    let (run, mut gpu) = Run::simulated(spec)?;
    let checker = (depth == Depth::Full).then(|| Checker::new(run.header()));
    let (mut observers, terms) =
        ((Tally::new(run.header()).without_explanations(), checker), run.terms().to_vec());
    let ending = run.drive(&mut gpu, &mut observers)?;
    let mut results = observers.0.finish(&ending);
    let broken = observers.1.into_iter().flat_map(|checker| checker.finish(&ending));
    results.broken_promises = broken.map(|it| it.to_string()).collect();
    Ok((results, terms))
}

/// Whether a background lost jobs to a full queue, or more wait at the end than chance, a burst or a batch explains.
fn falls_behind(tenant: &TenantSpec, got: &TenantResults, terms: &Terms) -> bool {
    let burst = if let Rhythm::Bounded { burst, .. } = terms.rhythm { burst.into() } else { 0 };
    let batch = tenant.llm.as_ref().map_or(0, |llm| u64::from(llm.max_batch));
    let waiting = got.arrived.saturating_sub(got.completed + got.dropped + burst + batch);
    waiting > BACKLOG.max(got.arrived / BACKLOG_SHARE) || terms.deadline.is_none() && got.drops.queue_full > 0
}
