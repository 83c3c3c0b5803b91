//! The simulator's error on each figure, beside the card's own noise and a naive model's error.

use cotenant_scenario::{Arrivals, Spec, TenantSpec};
use rayon::prelude::*;
use serde::Serialize;

use super::reading::{self, Reading};
use super::saved::SavedCase;
use super::{Case, Saved};
use crate::run::Run;

/// Errors in progress are shares of at least this much, so that a starved tenant has one.
const LEAST_PROGRESS_PCT: f64 = 1.0;
/// Errors in latency are shares of at least a microsecond.
const LEAST_LATENCY_MS: f64 = 0.001;

/// The errors that still pass, in percent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Tolerance {
    /// Over all figures that nothing was fitted to.
    pub mean_pct: f64,
    /// Of any one of them.
    pub worst_pct: f64,
}

impl Tolerance {
    /// What the simulator aims for.
    pub const DEFAULT: Self = Self { mean_pct: 3.0, worst_pct: 10.0 };
}

/// The simulator against one card.
#[derive(Clone, Debug, Serialize)]
pub struct Validation {
    pub(super) card: String,
    pub(super) profile: String,
    pub(super) origin: String,
    pub(super) passed: bool,
    /// With any noise that the results' source states added.
    pub(super) tolerance: Tolerance,
    pub(super) unfitted: Option<Errors>,
    pub(super) fitted: Option<Errors>,
    pub(super) groups: Vec<Group>,
    pub(super) figures: Vec<Figure>,
    /// Cases that the card cannot run.
    pub(super) skipped: Vec<Omission>,
    /// Cases on which the backend broke, or that gave no figure.
    pub(super) failed: Vec<Omission>,
    /// Cases that ran on the card, but that the simulator refuses or finishes no job of.
    pub(super) unpredicted: Vec<Omission>,
}

/// The sizes of some figures' errors, in percent.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Errors {
    pub cases: usize,
    pub figures: usize,
    pub mean_pct: f64,
    pub worst_pct: f64,
    pub naive_mean_pct: f64,
    pub naive_worst_pct: f64,
    pub noise_mean_pct: Option<f64>,
    pub noise_worst_pct: Option<f64>,
    /// The error of the 99th percentile, which a short run takes from its slowest job. It is not judged.
    pub p99_mean_pct: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Group {
    pub name: String,
    pub fitted: bool,
    #[serde(flatten)]
    pub errors: Errors,
}

/// One figure of one tenant in one case.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Figure {
    pub case: String,
    pub group: String,
    pub fitted: bool,
    pub tenant: String,
    pub metric: Metric,
    /// The median of the repeats.
    pub measured: f64,
    pub simulated: f64,
    pub error_pct: f64,
    /// Half the range of the repeats.
    pub noise_pct: Option<f64>,
    pub naive: f64,
    pub naive_error_pct: f64,
    /// The error in the time of one job alone on the whole card, which tells a wrong rate from wrong sharing.
    pub solo_error_pct: Option<f64>,
    pub p99_error_pct: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Metric {
    MeanLatencyMs,
    ProgressPct,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Omission {
    pub case: String,
    pub reason: String,
}

impl Validation {
    /// Simulates `cases`, which are those of `saved`, and compares. `profile` names what they are simulated on.
    pub fn new(saved: &Saved, cases: &[Case], profile: &str, tolerance: Tolerance) -> Self {
        let compared: Vec<_> =
            cases.par_iter().zip(&saved.cases).map(|(case, record)| compare(&case.spec, record)).collect();
        let omissions = |reason: &dyn Fn(usize) -> Option<String>| {
            let omission = |(index, case): (usize, &Case)| {
                Some(Omission { case: case.name.clone(), reason: reason(index)? })
            };
            cases.iter().enumerate().filter_map(omission).collect::<Vec<_>>()
        };
        let skipped = omissions(&|index| saved.cases[index].skipped.clone());
        let failed = omissions(&|index| {
            let record = &saved.cases[index];
            let is_blank = record.skipped.is_none() && compared[index].as_ref().is_ok_and(Vec::is_empty);
            let why = match record.runs.is_empty() {
                true => "the validation ended before it ran",
                false => "the card's results hold no finished job of it; lengthen its `duration`",
            };
            record.failed.clone().or(is_blank.then(|| why.to_owned()))
        });
        let unpredicted = omissions(&|index| compared[index].as_ref().err().cloned());
        let figures: Vec<Figure> = compared.into_iter().flatten().flatten().collect();

        let noise = saved.stated_noise_pct.unwrap_or(0.0);
        let tolerance =
            Tolerance { mean_pct: tolerance.mean_pct + noise, worst_pct: tolerance.worst_pct + noise };
        let [unfitted, fitted] = [false, true].map(|fitted| Errors::of(&figures, |it| it.fitted == fitted));
        let within = |it: Errors| it.mean_pct <= tolerance.mean_pct && it.worst_pct <= tolerance.worst_pct;
        Self {
            card: saved.card.clone(),
            profile: profile.to_owned(),
            origin: saved.origin.clone(),
            passed: unfitted.or(fitted).is_some_and(within) && failed.is_empty() && unpredicted.is_empty(),
            tolerance,
            unfitted,
            fitted,
            groups: groups(&figures),
            figures,
            skipped,
            failed,
            unpredicted,
        }
    }
}

fn groups(figures: &[Figure]) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for Figure { group, fitted, .. } in figures {
        if !groups.iter().any(|it| it.name == *group && it.fitted == *fitted) {
            let errors = Errors::of(figures, |it| it.group == *group && it.fitted == *fitted);
            groups.extend(errors.map(|errors| Group { name: group.clone(), fitted: *fitted, errors }));
        }
    }
    groups.sort_by_key(|group| group.fitted);
    groups
}

impl Errors {
    fn of(figures: &[Figure], wanted: impl Fn(&Figure) -> bool) -> Option<Self> {
        let figures: Vec<_> = figures.iter().filter(|it| wanted(it)).collect();
        let mean_and_worst = |error: fn(&Figure) -> Option<f64>| {
            let sizes: Vec<f64> = figures.iter().filter_map(|it| error(it)).map(f64::abs).collect();
            let worst = sizes.iter().copied().reduce(f64::max)?;
            Some((sizes.iter().sum::<f64>() / sizes.len() as f64, worst))
        };
        let (mean_pct, worst_pct) = mean_and_worst(|it| Some(it.error_pct))?;
        let (naive_mean_pct, naive_worst_pct) = mean_and_worst(|it| Some(it.naive_error_pct))?;
        let (noise_mean_pct, noise_worst_pct) = mean_and_worst(|it| it.noise_pct).unzip();
        Some(Self {
            cases: figures.chunk_by(|a, b| a.case == b.case).count(),
            figures: figures.len(),
            mean_pct,
            worst_pct,
            naive_mean_pct,
            naive_worst_pct,
            noise_mean_pct,
            noise_worst_pct,
            p99_mean_pct: mean_and_worst(|it| it.p99_error_pct).map(|(mean, _)| mean),
        })
    }
}

/// The figures of one case, or why the simulator has none.
fn compare(spec: &Spec, record: &SavedCase) -> Result<Vec<Figure>, String> {
    if record.runs.is_empty() {
        return Ok(Vec::new());
    }
    let simulated = Run::simulated(spec)
        .and_then(|(run, mut simulator)| reading::take(run.with_listed_pieces(), &mut simulator));
    let predictions = simulated.map_err(|error| error.to_string())?;
    let mut figures = Vec::new();
    for (tenant, predicted) in spec.tenants.iter().zip(&predictions) {
        let repeats: Vec<_> = record.runs.iter().flatten().filter(|it| it.tenant == tenant.name).collect();
        let sample =
            |figure: &dyn Fn(&Reading) -> Option<f64>| Sample::of(repeats.iter().map(|it| figure(it)));
        let error_in = |figure: fn(&Reading) -> Option<f64>| {
            Some(sample(&figure)?.error_pct(figure(predicted)?, LEAST_LATENCY_MS))
        };
        for &metric in Metric::judged(spec, tenant) {
            let Some(measured) = sample(&|reading| metric.of(reading)) else { continue };
            let no_job = || format!("{:?} finishes jobs on the card, and none in the simulator", tenant.name);
            let simulated = metric.of(predicted).ok_or_else(no_job)?;
            let share = f64::from(predicted.sms.unwrap_or(0)) / f64::from(spec.profile.sms().0);
            let solo = sample(&|it| it.solo_ms).map(|it| it.median).or(predicted.solo_ms).unwrap_or(0.0);
            let naive = metric.naive(solo, share);
            figures.push(Figure {
                case: record.name.clone(),
                group: record.group.clone(),
                fitted: record.fitted,
                tenant: tenant.name.clone(),
                metric,
                measured: measured.median,
                simulated,
                error_pct: measured.error_pct(simulated, metric.least()),
                noise_pct: measured.half_range.map(|it| 100.0 * it / measured.median.max(metric.least())),
                naive,
                naive_error_pct: measured.error_pct(naive, metric.least()),
                solo_error_pct: error_in(|it| it.solo_ms),
                p99_error_pct: error_in(|it| it.p99_ms).filter(|_| metric == Metric::MeanLatencyMs),
            });
        }
    }
    Ok(figures)
}

impl Metric {
    /// Only figures that can go wrong are judged. Arrivals fix the progress of a tenant that keeps up with
    /// them, one that is alone on the whole card makes full progress, and a backlogged tenant's latency
    /// in company only restates its progress.
    fn judged(spec: &Spec, tenant: &TenantSpec) -> &'static [Self] {
        match (&tenant.arrivals, spec.tenants.len(), tenant.sms) {
            (Arrivals::Backlogged, 1, cotenant_core::Sms::Count(_)) => {
                &[Self::MeanLatencyMs, Self::ProgressPct]
            }
            (Arrivals::Backlogged, 2.., _) => &[Self::ProgressPct],
            _ => &[Self::MeanLatencyMs],
        }
    }

    fn of(self, reading: &Reading) -> Option<f64> {
        match self {
            Self::MeanLatencyMs => reading.mean_ms,
            Self::ProgressPct => reading.progress_pct,
        }
    }

    fn least(self) -> f64 {
        match self {
            Self::MeanLatencyMs => LEAST_LATENCY_MS,
            Self::ProgressPct => LEAST_PROGRESS_PCT,
        }
    }

    /// The naive model: speed is linear in the `share` of the SMs, and nobody is in anybody's way.
    fn naive(self, solo_ms: f64, share: f64) -> f64 {
        match self {
            Self::MeanLatencyMs => solo_ms / share,
            Self::ProgressPct => 100.0 * share,
        }
    }
}

/// The repeats of one figure.
struct Sample {
    median: f64,
    half_range: Option<f64>,
}

impl Sample {
    fn of(repeats: impl Iterator<Item = Option<f64>>) -> Option<Self> {
        let mut values: Vec<f64> = repeats.flatten().collect();
        values.sort_by(f64::total_cmp);
        let range = values.last()? - values.first()?;
        let median = (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0;
        Some(Self { median, half_range: (values.len() > 1).then_some(range / 2.0) })
    }

    fn error_pct(&self, prediction: f64, least: f64) -> f64 {
        100.0 * (prediction - self.median) / self.median.max(least)
    }
}
