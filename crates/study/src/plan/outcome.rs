//! What one way came to, and which of several is best.

use cotenant_core::{Command, Event, GpuError, Nanos, Observer, Policy, Ratio, Sms, Step};
use cotenant_report::wording::{count, percent};
use cotenant_report::{Results, Tally, TenantResults};
use cotenant_scenario::profile::Partitioning;
use cotenant_scenario::{Arrivals, Spec, TenantSpec};
use cotenant_sim::Simulator;

use super::way::{Kind, Way};
use crate::expect;
use crate::run::Run;

/// A way is safe if it would still work with the simulator this far out.
pub(super) const MARGIN: f64 = 0.1;
/// Progress or latency within this share of the best counts as equal.
const TIE: f64 = 0.05;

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
    safe: bool,
}

impl Trial {
    pub fn run(spec: &Spec, allowed_misses: Ratio) -> Result<Self, GpuError> {
        let mut gpu = Simulator::new(spec.profile.clone(), spec.seed, &spec.faults);
        let run = Run::prepare(spec, "sim", &mut gpu)?;
        let requests: Vec<_> = spec.tenants.iter().map(|tenant| tenant.sms).collect();
        let mut observers =
            (Tally::new(run.header()), Idleness::new(spec.profile.partition(spec.split, &requests)?));
        let ending = run.drive(&mut gpu, &mut observers)?;
        let results = observers.0.finish(&ending);

        let tenants = || spec.tenants.iter().zip(&results.tenants);
        let late = tenants().filter_map(|(tenant, got)| lateness(tenant, got, allowed_misses));
        let mut others: Vec<_> = tenants().filter_map(|(tenant, got)| shortage(tenant, got)).collect();
        others.extend(expect::unmet(spec, &results));
        Ok(Self {
            stranded_sms: observers.1.stranded(ending.at),
            fails_otherwise: !others.is_empty(),
            failures: late.chain(others).collect(),
            safe: tenants().all(|(tenant, got)| has_margin(spec, tenant, got)),
            results,
        })
    }

    /// The foreground's worst latency of that kind, as a share of its deadline.
    pub fn tightness(&self, latency: impl Fn(&TenantResults) -> Option<f64>) -> f64 {
        let shares = self
            .results
            .tenants
            .iter()
            .filter(|it| it.arrived > 0)
            .filter_map(|tenant| Some(latency(tenant).unwrap_or(f64::INFINITY) / tenant.deadline_ms?));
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

    fn background_progress(&self) -> f64 {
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

fn shortage(tenant: &TenantSpec, got: &TenantResults) -> Option<String> {
    let idle = got.progress_pct.is_none_or(|progress| progress == 0.0);
    let problem = if got.out_of_memory > 0 {
        "runs out of memory".to_owned()
    } else if got.refusals > 0 && idle {
        "never gets its memory".to_owned()
    } else if got.floor_held == Some(false) {
        format!("gets {} in its worst window, under its floor", percent(got.min_window_progress_pct))
    } else if idle && got.arrived > 0 && tenant.deadline.is_none() && got.evictions == 0 && !got.crashed {
        "is starved".to_owned()
    } else {
        return None;
    };
    Some(format!("{:?} {problem}", got.name))
}

fn has_margin(spec: &Spec, tenant: &TenantSpec, got: &TenantResults) -> bool {
    let latency = if got.deadline_misses == 0 { got.latency_ms.max } else { None };
    let in_time =
        latency.zip(got.deadline_ms).is_none_or(|(latency, deadline)| latency * (1.0 + MARGIN) <= deadline);
    // On the whole card the scheduler steers by the progress that it sees, so a floor needs no margin.
    let steered = spec.policy == Policy::Sliced && tenant.sms == Sms::All;
    let above = got
        .min_window_progress_pct
        .zip(got.floor_pct)
        .is_none_or(|(least, floor)| least >= floor * (1.0 + MARGIN));
    in_time && (steered || above)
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
                && let Some(seat) = self.cut.seats[tenant.index()]
            {
                let (in_flight, since, _) = &mut self.clocks[seat];
                (*in_flight, *since) = (in_flight.saturating_sub(1), step.at);
            }
        }
        for command in &step.commands {
            if let Command::Run(grant) = command
                && let Some(seat) = self.cut.seats[grant.tenant.index()]
            {
                let (in_flight, since, idle) = &mut self.clocks[seat];
                if *in_flight == 0 {
                    *idle += step.at - *since;
                }
                *in_flight += 1;
            }
        }
    }
}

/// How surely a way works, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grade {
    Fails,
    /// Only if work of unknown bandwidth use needs little.
    Conditional,
    /// With less than [`MARGIN`] to spare.
    Narrow,
    Safe,
}

/// One way over all seeds.
#[derive(Clone, Debug)]
pub(super) struct Outcome {
    pub way: Way,
    /// For each seed; never empty.
    pub stated: Vec<Trial>,
    /// The same with all work of unknown bandwidth use bound by bandwidth, if there is such work.
    pub hungry: Vec<Trial>,
}

impl Outcome {
    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.stated.iter().chain(&self.hungry)
    }

    pub fn grade(&self) -> Grade {
        let fails = |trials: &[Trial]| trials.iter().any(|trial| !trial.failures.is_empty());
        match (fails(&self.stated), fails(&self.hungry)) {
            (true, _) => Grade::Fails,
            (_, true) => Grade::Conditional,
            _ if self.trials().all(|trial| trial.safe) => Grade::Safe,
            _ => Grade::Narrow,
        }
    }

    pub fn works(&self) -> bool {
        self.grade() > Grade::Fails
    }

    /// The largest `figure` over the seeds, with the work as stated.
    pub fn most(&self, figure: impl Fn(&Trial) -> f64) -> f64 {
        self.stated.iter().map(figure).fold(f64::MIN, f64::max)
    }

    pub fn progress(&self) -> f64 {
        -self.most(|trial| -trial.background_progress())
    }

    pub fn tightness(&self) -> f64 {
        self.most(|trial| trial.tightness(|it| it.latency_ms.p99))
    }

    /// How far it is from working.
    fn harm(&self) -> f64 {
        self.most(|trial| {
            trial.miss_rate() + trial.floor_deficit() + f64::from(u8::from(trial.fails_otherwise))
        })
    }
}

/// The surest; of those the one with the most background progress, then the lowest latency, then the simplest.
/// If all fail, the one that comes closest.
pub(super) fn best<'a>(spec: &Spec, outcomes: impl IntoIterator<Item = &'a Outcome>) -> Option<&'a Outcome> {
    let mut field: Vec<&Outcome> = outcomes.into_iter().collect();
    let grade = field.iter().map(|it| it.grade()).max()?;
    field.retain(|it| it.grade() == grade);
    let mut keep_lowest = |cost: &dyn Fn(&Outcome) -> f64, tie: f64| {
        let lowest = field.iter().map(|it| cost(it)).fold(f64::INFINITY, f64::min);
        field.retain(|it| cost(it) <= lowest + lowest.abs() * tie);
    };
    if grade == Grade::Fails {
        keep_lowest(&Outcome::harm, TIE);
    }
    // Without a margin, what matters most is to be as far from a miss as possible.
    if grade < Grade::Safe {
        keep_lowest(&Outcome::tightness, TIE);
    }
    keep_lowest(&|it| -it.progress(), TIE);
    keep_lowest(&Outcome::tightness, TIE);
    field.into_iter().min_by_key(|it| it.way.complexity(spec))
}

/// Whether a different seed gives a different run.
pub(super) fn is_random(spec: &Spec) -> bool {
    let random = |tenant: &TenantSpec| match tenant.arrivals {
        Arrivals::Every { jitter, .. } => !jitter.is_zero(),
        Arrivals::Poisson { .. } | Arrivals::Bursts { random: true, .. } => true,
        _ => false,
    };
    spec.tenants.iter().any(random) || spec.faults.iter().any(|fault| !fault.chance.is_one())
}

pub(super) fn of_kind(outcomes: &[Outcome], kind: Kind) -> impl Iterator<Item = &Outcome> {
    outcomes.iter().filter(move |it| it.way.kind == kind)
}
