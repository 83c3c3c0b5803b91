//! What a plan says. These types are its JSON: fields are only ever added.

use cotenant_core::{PieceRun, Wait};
use cotenant_report::TenantResults;
use cotenant_report::wording::{count, list, percent, wait};
use cotenant_scenario::Spec;
use serde::Serialize;

use super::commands::Commands;
use super::judge::{Judge, is_heavy, unknown_bandwidth};
use super::outcome::{Depth, Grade, Outcome, best, is_random};
use super::search::Search;
use super::trial::Trial;
use super::way::{Kind, Way};
use crate::check::what_fits;
use crate::margin::{MARGIN, hurried};

/// The most tenants in the advice and the table; the JSON has them all.
pub(super) const MOST_TENANTS: usize = 16;

const MPS_RISK: &str = "Under MPS, a fatal GPU fault in one program reaches all the others";

/// The ways to share a card side by side, and what to do. `Display` gives the advice and a table.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    version: u32,
    pub(super) device: String,
    pub(super) works: bool,
    pub(super) recommended: Option<Kind>,
    pub(super) advice: String,
    pub(super) options: Vec<Candidate>,
    pub(super) finer_cut: Option<FinerCut>,
    /// If nothing works, what would, smallest first.
    pub(super) changes: Vec<Change>,
    pub(super) seeds: Vec<u64>,
    pub(super) duration_s: f64,
    pub(super) ways_tried: usize,
    pub(super) notes: Vec<String>,
    warnings: Vec<String>,
    /// If anything works.
    pub(super) commands: Option<Commands>,
}

/// The best way of one kind. Its figures are those of the worst seed, with the work as stated.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Candidate {
    pub kind: Kind,
    pub setup: String,
    pub works: bool,
    /// Whether it also works if all work of unknown bandwidth use is bound by bandwidth.
    pub works_at_any_bandwidth: bool,
    /// Whether it works with a margin for the simulator's error.
    pub has_margin: bool,
    pub failures: Vec<String>,
    /// How long its runs were.
    pub duration_s: f64,
    pub deadline_misses: Span<u64>,
    pub stranded_sms: Span<f64>,
    pub evictions: Span<u64>,
    pub tenants: Vec<Share>,
    /// The scenario that runs it.
    #[serde(skip)]
    pub spec: Spec,
}

/// What one tenant gets.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Share {
    pub name: String,
    pub granted_sms: u32,
    pub deadline_ms: Option<f64>,
    #[serde(skip_serializing_if = "Wait::is_whole")]
    pub deadline_for: Wait,
    pub floor_pct: Option<f64>,
    pub deadline_misses: Span<u64>,
    pub p99_ms: Option<Span<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_token_p99_ms: Option<Span<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub between_tokens_p99_ms: Option<Span<f64>>,
    pub progress_pct: Option<Span<f64>>,
    pub min_window_progress_pct: Option<Span<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_vram_wait_ms: Option<Span<f64>>,
}

/// A figure as stated, and its range over the unknown bandwidth use.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Span<T> {
    pub value: T,
    pub low: T,
    pub high: T,
}

/// A change to the scenario.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Change {
    pub kind: ChangeKind,
    /// In the imperative.
    pub what: String,
    /// The same, for `--set`.
    pub settings: Vec<String>,
    /// For a cut, the longest piece.
    pub piece_ms: Option<f64>,
    /// By how much a figure changes.
    pub size_pct: Option<f64>,
    /// The way that then works.
    pub with: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ChangeKind {
    Cut,
    Deadline,
    Rate,
    Floor,
    Window,
    Queue,
    Load,
    Vram,
    Misses,
    Tenants,
}

/// What time slices would give if the work were cut finer.
#[derive(Clone, Debug, Serialize)]
pub(super) struct FinerCut {
    pub change: Change,
    pub better: bool,
    pub gain: String,
    pub option: Candidate,
}

impl Plan {
    pub(super) fn new(
        search: &Search,
        judge: &Judge,
        finer_cut: Option<FinerCut>,
        changes: Vec<Change>,
        doubt: Option<String>,
    ) -> Self {
        let (spec, choice) = (search.spec, search.choice());
        let runs = search.full_runs();
        let cut_would_gain = finer_cut.as_ref().is_some_and(|it| it.better);
        Self {
            commands: choice.map(|it| Commands::new(&it.way.applied_to(spec), it.way.kind, cut_would_gain)),
            version: 1,
            device: runs[0].results.device.clone(),
            works: choice.is_some(),
            recommended: choice.map(|it| it.way.kind),
            advice: match (choice, what_fits(spec)) {
                (None, _) => refusal(search, &changes),
                (Some(choice), fits) if fits.is_empty() => recommendation(spec, choice),
                (Some(_), fits) => fits.join(" "),
            },
            options: search.finalists.iter().map(|it| Candidate::new(spec, it)).collect(),
            finer_cut,
            changes,
            seeds: runs.iter().map(|it| it.results.seed).collect(),
            duration_s: runs[0].results.duration_s,
            ways_tried: search.screened.len() + 2,
            notes: notes(search, judge),
            warnings: runs[0].results.warnings.iter().cloned().chain(doubt).collect(),
        }
    }

    /// The scenario that follows the recommendation, if anything works.
    pub fn scenario(&self) -> Option<&Spec> {
        self.options.iter().find(|it| Some(it.kind) == self.recommended).map(|it| &it.spec)
    }

    /// What to do, in a sentence.
    pub fn advice(&self) -> &str {
        &self.advice
    }

    /// Reasons to doubt the figures.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

fn recommendation(spec: &Spec, choice: &Outcome) -> String {
    let action = match choice.way.kind {
        Kind::Native => "Do nothing, since plain streams are enough".to_owned(),
        _ => format!("Use {}", choice.way.words(spec)),
    };
    let memory = choice.way.memory.words().map_or(String::new(), |words| format!(", and {words}"));
    let candidate = Candidate::new(spec, choice);
    let misses = match candidate.deadline_misses.value {
        _ if candidate.tenants.iter().all(|it| it.deadline_ms.is_none()) => None,
        0 => Some("no deadline is missed".to_owned()),
        misses => {
            Some(format!("only {} late", count(misses, "job") + if misses == 1 { " is" } else { " are" }))
        }
    };
    let facts: Vec<_> = misses.into_iter().chain(candidate.tenants.iter().map(Share::headline)).collect();
    let risk = if choice.way.kind == Kind::Mps { format!(" {MPS_RISK}.") } else { String::new() };
    format!("{action}{memory}: {}.{risk}", list(&facts, MOST_TENANTS + 1))
}

fn refusal(search: &Search, changes: &[Change]) -> String {
    if let Some(change) = changes.first() {
        return format!(
            "Nothing works as written; the smallest change that would is to {}.",
            change.sentence()
        );
    }
    let closest = best(search.spec, &search.finalists).map(|it| Candidate::new(search.spec, it).failures);
    let failures = list(&closest.unwrap_or_default(), 3);
    format!(
        "Nothing works, and no one change to cuts, queues, deadlines, rates, loads, floors, VRAM or tenants is enough. At best, {failures}."
    )
}

fn fails_if_slower(search: &Search, judge: &Judge) -> bool {
    let depth = if is_heavy(search.spec) { Depth::Screening } else { Depth::Full };
    search.choice().is_some_and(|choice| !judge.works(&hurried(search.spec, MARGIN), &choice.way, depth))
}

fn notes(search: &Search, judge: &Judge) -> Vec<String> {
    let spec = search.spec;
    let mut notes = Vec::new();
    match search.choice().map(Outcome::grade) {
        Some(Grade::Conditional) => {
            notes.push("This holds only if the work needs little bandwidth: it fails if all of it is bound by bandwidth.".to_owned());
        }
        Some(Grade::Narrow) => notes.push(format!(
            "This leaves less than {}% to spare, which the simulator's error could use up; confirm it with `run --backend cuda`.",
            MARGIN.as_f64() * 100.0
        )),
        Some(Grade::Safe) if fails_if_slower(search, judge) => notes.push(format!(
            "This fails if all work takes {}% longer, which is within the simulator's error; confirm it with `run --backend cuda`.",
            MARGIN.as_f64() * 100.0
        )),
        _ => {}
    }
    let advises_other = search.choice().is_some_and(|it| it.way.kind != Kind::Mps);
    if advises_other && search.finalist(Kind::Mps).is_some_and(Outcome::works) {
        notes.push(format!("MPS works too, but gains too little for its risk. {MPS_RISK}."));
    }
    let jobs = spec.tenants.iter().zip(judge.pieces(spec).unwrap_or_default());
    let too_long = jobs.filter_map(|(tenant, pieces)| {
        let (name, job) = (&tenant.name, PieceRun::joined(&pieces).worth);
        let job = tenant.llm.as_ref().and_then(|llm| llm.token_time(tenant.deadline_for, llm.prompt_tokens.usual())).unwrap_or(job);
        let (deadline, wait) = (tenant.deadline.filter(|&deadline| job >= deadline)?, wait(tenant.deadline_for));
        Some(format!("One job of {name:?} takes {job}{wait} alone on the whole card, so no way of sharing meets its deadline of {deadline}."))
    });
    notes.extend(too_long.take(4));
    let unknown: Vec<_> =
        unknown_bandwidth(spec, judge.brief).map(|it| format!("{:?}", spec.tenants[it].name)).collect();
    if !unknown.is_empty() {
        notes.push(format!(
            "The bandwidth use of {} is unknown, so ranges run from none to all; `memory_pct` or an imported trace narrows them.",
            list(&unknown, 4)
        ));
    }
    let tenants = search.choice().into_iter().flat_map(|choice| &choice.stated[0].results.tenants);
    let refused: Vec<_> = tenants.filter(|it| it.refusals > 0).map(|it| format!("{:?}", it.name)).collect();
    if !refused.is_empty() {
        notes.push(format!("For part of the run there is no room in VRAM for {}.", list(&refused, 4)));
    }
    if search.finalist(Kind::Partition).is_none() && spec.tenants.len() > 1 {
        notes.push("No legal partition of this card can launch these tenants' kernels.".to_owned());
    }
    if search.full_runs()[0].results.duration_s < spec.duration.as_seconds() {
        notes.push(format!(
            "The runs stop short of the scenario's {}, since nothing new happens by then.",
            spec.duration
        ));
    }
    let short: Vec<_> = search.finalists.iter().filter(|it| it.depth == Depth::Screening).collect();
    if let Some(first) = short.first() {
        let labels: Vec<_> = short.iter().map(|it| format!("{:?}", it.way.kind.label())).collect();
        notes.push(format!(
            "The figures under {} are from one run of {} s, in which another way does better.",
            list(&labels, 5),
            first.stated[0].results.duration_s
        ));
    }
    if is_random(spec) {
        notes.push(
            "The scenario is random, so what holds on these seeds can still fail on a rarer coincidence."
                .to_owned(),
        );
    }
    notes
}

impl Candidate {
    fn new(spec: &Spec, outcome: &Outcome) -> Self {
        let total = |figure: fn(&TenantResults) -> u64| {
            outcome.count(|trial| trial.results.tenants.iter().map(figure).sum())
        };
        let worst = outcome
            .stated
            .iter()
            .rev()
            .max_by_key(|trial| (trial.failures.len(), trial.results.deadline_misses()));
        let memory = outcome.way.memory.words().map_or(String::new(), |words| format!("; {words}"));
        Self {
            kind: outcome.way.kind,
            setup: outcome.way.words(spec) + &memory,
            works: outcome.works(),
            works_at_any_bandwidth: outcome.grade() > Grade::Conditional,
            has_margin: outcome.grade() == Grade::Safe,
            failures: worst.map(|trial| trial.failures.clone()).unwrap_or_default(),
            duration_s: outcome.stated[0].results.duration_s,
            deadline_misses: total(|it| it.deadline_misses),
            stranded_sms: outcome
                .span(f64::max, |it| Some((it.stranded_sms * 10.0).round() / 10.0))
                .expect("it has a trial"),
            evictions: total(|it| it.evictions),
            tenants: (0..spec.tenants.len()).map(|index| Share::new(outcome, index)).collect(),
            spec: outcome.way.applied_to(spec),
        }
    }
}

impl Outcome {
    /// A figure at its `worse` over the seeds.
    fn span<T: Copy + PartialOrd>(
        &self,
        worse: fn(T, T) -> T,
        figure: impl Fn(&Trial) -> Option<T>,
    ) -> Option<Span<T>> {
        let worst = |trials: &[Trial]| trials.iter().filter_map(&figure).reduce(worse);
        let value = worst(&self.stated)?;
        let other = worst(&self.hungry).unwrap_or(value);
        let (low, high) = if other < value { (other, value) } else { (value, other) };
        Some(Span { value, low, high })
    }

    fn count(&self, figure: impl Fn(&Trial) -> u64) -> Span<u64> {
        self.span(u64::max, |trial| Some(figure(trial))).expect("an outcome has a trial")
    }
}

impl Share {
    fn new(outcome: &Outcome, index: usize) -> Self {
        let first = &outcome.stated[0].results.tenants[index];
        let span = |worse, figure: fn(&TenantResults) -> Option<f64>| {
            outcome.span(worse, |it| figure(&it.results.tenants[index]))
        };
        Self {
            name: first.name.clone(),
            granted_sms: first.granted_sms,
            deadline_ms: first.deadline_ms,
            deadline_for: first.deadline_for,
            floor_pct: first.floor_pct,
            deadline_misses: outcome.count(|it| it.results.tenants[index].deadline_misses),
            p99_ms: span(f64::max, |it| it.latency_ms.p99),
            first_token_p99_ms: span(f64::max, |it| it.first_token_ms?.p99),
            between_tokens_p99_ms: span(f64::max, |it| it.between_tokens_ms?.p99),
            progress_pct: span(f64::min, |it| it.progress_pct),
            min_window_progress_pct: span(f64::min, |it| it.min_window_progress_pct),
            longest_vram_wait_ms: span(f64::max, |it| it.longest_vram_wait_ms),
        }
    }

    pub fn p99_of(&self, wait: Wait) -> Option<Span<f64>> {
        match wait {
            Wait::FirstToken => self.first_token_p99_ms,
            Wait::BetweenTokens => self.between_tokens_p99_ms,
            _ => self.p99_ms,
        }
    }

    /// The figure that matters most to this tenant.
    fn figure(&self) -> Option<String> {
        match self.deadline_ms {
            Some(_) => {
                Some(self.p99_of(self.deadline_for)?.in_words(millis) + " ms" + wait(self.deadline_for))
            }
            None => Some(self.progress_pct?.in_words(|it| percent(Some(it)))),
        }
    }

    fn headline(&self) -> String {
        let name = &self.name;
        match (self.figure(), self.deadline_ms) {
            (None, _) => format!("{name:?} runs no job"),
            (Some(figure), Some(_)) => format!("{name:?} has a p99 of {figure}"),
            (Some(figure), None) => format!("{name:?} makes {figure} progress"),
        }
    }
}

pub(super) fn millis(time: f64) -> String {
    format!("{time:.*}", [1.0, 10.0, 1000.0].iter().filter(|&&limit| time < limit).count())
}

impl<T: Copy> Span<T> {
    pub fn in_words(self, show: impl Fn(T) -> String) -> String {
        let (low, high) = (show(self.low), show(self.high));
        if low == high { low } else { format!("{low} to {high}") }
    }
}

impl Change {
    pub fn new(kind: ChangeKind, what: String, settings: Vec<String>) -> Self {
        Self { kind, what, settings, piece_ms: None, size_pct: None, with: None }
    }

    pub fn sized(self, share: f64) -> Self {
        Self { size_pct: Some((share * 1000.0).round() / 10.0), ..self }
    }

    pub fn with(self, way: &Way, spec: &Spec) -> Self {
        let memory = way.memory.words().map_or(String::new(), |words| format!(", and {words}"));
        Self { with: Some(way.words(spec) + &memory), ..self }
    }

    pub fn sentence(&self) -> String {
        self.with.as_ref().map_or_else(|| self.what.clone(), |way| format!("{}, then use {way}", self.what))
    }
}

impl FinerCut {
    pub fn new(spec: &Spec, change: Change, outcome: &Outcome, choice: &Outcome, better: bool) -> Self {
        let (option, now) = (Candidate::new(spec, outcome), Candidate::new(spec, choice));
        let compared =
            |(new, old): (&Share, &Share)| Some(format!("{} (now {})", new.headline(), old.figure()?));
        let gains: Vec<_> = option.tenants.iter().zip(&now.tenants).filter_map(compared).collect();
        let gain = match better {
            true => format!(
                "A finer cut would do better. If you {} and use time slices, {}.",
                change.what,
                list(&gains, MOST_TENANTS)
            ),
            false => "A finer cut would gain nothing.".to_owned(),
        };
        Self { change, better, gain, option }
    }
}
