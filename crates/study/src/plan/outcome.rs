//! What one way came to over all seeds, and which of several is best.

use cotenant_scenario::{Arrivals, Spec, TenantSpec};

use super::trial::Trial;
use super::way::{Kind, Way};

/// Progress or latency within this share of the best counts as equal.
pub(super) const TIE: f64 = 0.05;
/// MPS spreads faults, so a safe way without it is preferred unless that gives up more than this share of the progress.
const MPS_TIE: f64 = 0.1;
/// A way all but starves a tenant if it gives it less than this share of what another way does.
const STARVING: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Depth {
    /// One seed, for as long as the scenario takes to show its behaviour.
    Screening,
    Full,
}

/// How surely a way works, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grade {
    Fails,
    /// Only if work of unknown bandwidth use needs little.
    Conditional,
    /// With little to spare.
    Narrow,
    Safe,
}

/// One way over all seeds.
#[derive(Clone, Debug)]
pub(super) struct Outcome {
    pub way: Way,
    pub depth: Depth,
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

    /// Whether a longer run could not make up for what went wrong, as it could for a few late jobs or a slow start.
    pub fn fails_for_good(&self) -> bool {
        self.stated.iter().any(|trial| trial.fails_for_good)
    }

    /// The largest `figure` over the seeds, with the work as stated.
    pub fn most(&self, figure: impl Fn(&Trial) -> f64) -> f64 {
        self.stated.iter().map(figure).fold(f64::MIN, f64::max)
    }

    pub fn progress(&self) -> f64 {
        -self.most(|trial| -trial.background_progress())
    }

    fn progress_of(&self, tenant: usize) -> f64 {
        -self.most(|trial| -trial.results.tenants[tenant].progress_pct.unwrap_or(0.0))
    }

    pub fn tightness(&self) -> f64 {
        self.most(|trial| trial.tightness(|it| it.p99))
    }

    /// How far it is from working.
    fn harm(&self) -> f64 {
        self.most(|trial| {
            trial.miss_rate() + trial.floor_deficit() + f64::from(u8::from(trial.fails_outright))
        })
    }
}

/// Of those that work and starve the fewest, the surest; of those the one with the most background progress, then the lowest latency, then the simplest.
/// If all fail, the one that comes closest.
pub(super) fn best<'a>(spec: &Spec, outcomes: impl IntoIterator<Item = &'a Outcome>) -> Option<&'a Outcome> {
    let mut field: Vec<&Outcome> = outcomes.into_iter().collect();
    if field.iter().any(|it| it.works()) {
        field.retain(|it| it.works());
        let most = |tenant| field.iter().map(|it| it.progress_of(tenant)).fold(0.0, f64::max);
        let most: Vec<f64> = (0..spec.tenants.len()).map(most).collect();
        let starved =
            |it: &Outcome| (0..most.len()).filter(|&at| it.progress_of(at) < most[at] * STARVING).count();
        let fewest = field.iter().map(|it| starved(it)).min();
        field.retain(|it| Some(starved(it)) == fewest);
    }
    let grade = field.iter().map(|it| it.grade()).max()?;
    field.retain(|it| it.grade() == grade);
    let most = field.iter().map(|it| it.progress()).fold(0.0, f64::max);
    let does_without = |it: &&Outcome| it.way.kind != Kind::Mps && it.progress() >= most * (1.0 - MPS_TIE);
    if grade == Grade::Safe && field.iter().any(does_without) {
        field.retain(|it| it.way.kind != Kind::Mps);
    }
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
pub(crate) fn is_random(spec: &Spec) -> bool {
    let random = |tenant: &TenantSpec| match tenant.arrivals {
        Arrivals::Every { jitter, .. } => !jitter.is_zero(),
        Arrivals::Poisson { .. } | Arrivals::Bursts { random: true, .. } => true,
        _ => false,
    };
    let draws_lengths = |tenant: &TenantSpec| tenant.llm.as_ref().is_some_and(|llm| llm.is_random());
    spec.tenants.iter().any(|it| random(it) || draws_lengths(it))
        || spec.faults.iter().any(|fault| !fault.chance.is_one())
}

pub(super) fn of_kind(outcomes: &[Outcome], kind: Kind) -> impl Iterator<Item = &Outcome> {
    outcomes.iter().filter(move |it| it.way.kind == kind)
}
