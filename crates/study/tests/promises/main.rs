//! The scheduler's, the governor's and `check`'s promises, over random scenarios.
//!
//! `COTENANT_SEEDS=100000 cargo test --release -p cotenant-study --test promises -- --nocapture` runs a long
//! batch, and `COTENANT_SEEDS=17..18` one seed. A failure is shrunk and written out as a scenario file, with its log.
//! `COTENANT_WHY=1` lists why `check` rejected the scenarios that then ran clean.

mod asking;
mod cases;
mod checks;
mod everyday;
mod floors;
mod fourth_policy;
mod generate;
mod llm;
mod memory;
mod mended;
mod mps;
mod programs;
mod revision;
mod shrink;
mod slices;
mod swapping;
mod syncs;
mod version_1;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use cotenant_core::{Command, Nanos, Observer, Policy, Step};
use cotenant_report::{Checker, LogWriter, Results, Tally, TenantResults, Violation};
use cotenant_scenario::{Spec, to_text};
use cotenant_study::check::check;
use cotenant_study::run::Run;
use rayon::prelude::*;

/// Failures that are shrunk and written out, for each kind.
fn shown() -> usize {
    std::env::var("COTENANT_SHRINK").map_or(3, |count| count.parse().expect("COTENANT_SHRINK is a count"))
}

fn seeds(default: u64) -> Range<u64> {
    let Ok(text) = std::env::var("COTENANT_SEEDS") else { return 0..default };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().expect("COTENANT_SEEDS is N or A..B")..end.parse().expect("COTENANT_SEEDS is N or A..B")
}

fn simulate(spec: &Spec, observer: impl Observer) -> (Results, Vec<Violation>) {
    let (run, mut gpu) = Run::simulated(spec).expect("generated scenarios are legal");
    let mut observers = ((Tally::new(run.header()), Checker::new(run.header())), observer);
    let ending = run.drive(&mut gpu, &mut observers).expect("the simulator does not fail");
    let ((tally, checker), _) = observers;
    (tally.finish(&ending), checker.finish(&ending))
}

/// A scenario on the RTX 3070 with these further `fields` and `tenants`.
fn scenario(fields: &str, tenants: &[&str]) -> Spec {
    let text =
        format!("Scenario(device: \"rtx3070-laptop\", {fields}, tenants: [({})])", tenants.join("), ("));
    cotenant_scenario::parse(&text, "test.ron", Path::new(".")).unwrap_or_else(|error| panic!("{error}"))
}

/// The results of a run that broke no invariant.
#[track_caller]
fn run(fields: &str, tenants: &[&str]) -> Results {
    let (results, violations) = simulate(&scenario(fields, tenants), ());
    assert_eq!(violations, []);
    results
}

fn scenario_file(name: &str, seed: u64) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{seed}.ron"))
}

/// Keeps the scenario on disk while it is judged, so that one that hangs or aborts is left there.
fn watched<T>(name: &str, seed: u64, spec: Spec, judge: fn(&Spec) -> T) -> T {
    let path = scenario_file(&format!("running-{name}"), seed);
    std::fs::write(&path, to_text(&spec).unwrap()).unwrap();
    let verdict = judge(&spec);
    std::fs::remove_file(path).unwrap();
    verdict
}

/// The kind of a failure, which shrinking must keep, and its description.
type Failure = (String, String);

/// Fails the test if any seed's scenario does, with the smallest scenarios that fail in each way.
fn assert_none_fails(
    name: &str,
    failures: Vec<(u64, Failure)>,
    make: fn(u64) -> Spec,
    judge: fn(&Spec) -> Option<Failure>,
) {
    let mut kinds: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
    failures.iter().for_each(|(seed, (kind, _))| kinds.entry(kind).or_default().push(*seed));
    for (kind, seeds) in &kinds {
        println!("{kind}: seeds {seeds:?}");
        for &seed in seeds.iter().take(shown()) {
            let small =
                shrink::shrink(make(seed), |spec| judge(spec).is_some_and(|failure| failure.0 == *kind));
            let path = scenario_file(name, seed);
            std::fs::write(&path, to_text(&small).unwrap()).unwrap();
            write_log(&small, &path.with_extension("log"));
            println!("  {}: {}", path.display(), judge(&small).unwrap().1);
        }
    }
    assert!(failures.is_empty(), "{} scenarios failed", failures.len());
}

fn write_log(spec: &Spec, path: &Path) {
    let (run, mut gpu) = Run::simulated(spec).unwrap();
    let mut log = LogWriter::create(path, run.header()).unwrap();
    let ending = run.drive(&mut gpu, &mut log).unwrap();
    log.finish(Some(&ending)).unwrap();
}

/// The card time granted to each tenant in the last part of a run.
struct LateGrants {
    from: Nanos,
    granted: BTreeMap<usize, Nanos>,
}

impl Observer for LateGrants {
    fn step(&mut self, step: &Step) {
        for command in step.commands.iter().filter(|_| step.at >= self.from) {
            if let Command::Run(grant) = command {
                *self.granted.entry(grant.tenant.index()).or_default() += grant.span;
            }
        }
    }
}

fn simulate_to_the_end(spec: &Spec) -> (Results, Vec<Violation>, BTreeMap<usize, Nanos>) {
    let mut late = LateGrants { from: generate::RECOVERED, granted: BTreeMap::new() };
    let (results, violations) = simulate(spec, &mut late);
    (results, violations, late.granted)
}

/// The first invariant that a run breaks, or else a tenant that the faults have stopped for good.
fn harm_done(spec: &Spec) -> Option<Failure> {
    let (results, violations, granted) = simulate_to_the_end(spec);
    if let Some(first) = violations.first() {
        return Some((format!("{:?}", first.promise), first.to_string()));
    }
    let gave_up =
        |index: usize| results.tenants[index].crashed || results.tenants[index].drops.tenant_gone > 0;
    // A fault can hand a tenant's memory to a higher priority for good; the checker sees that it returns if it can.
    let displaced = |index: usize| results.tenants[index].evictions + results.tenants[index].refusals > 0;
    let has_work = |it: &TenantResults| it.arrived > it.completed + it.dropped;
    let stays = |index: usize| {
        has_work(&results.tenants[index])
            && spec.tenants[index].leaves.is_none()
            && !gave_up(index)
            && !displaced(index)
    };
    let mut stalled =
        (0..spec.tenants.len()).filter(|index| stays(*index) && !granted.contains_key(index)).peekable();
    stalled.peek()?;
    // Without a promise, who runs on a crowded card depends on history; then it is enough that someone does.
    let calm = Spec { faults: Vec::new(), ..spec.clone() };
    let promised =
        |index: &usize| spec.tenants[*index].deadline.is_some() || spec.tenants[*index].floor.is_some();
    let holds = stalled.clone().any(|index| promised(&index)) && check(&calm).unwrap().holds;
    let mut owed = stalled.filter(|index| granted.is_empty() || holds && promised(index)).peekable();
    owed.peek()?;
    let without_faults = simulate_to_the_end(&calm).2;
    let name = &spec.tenants[owed.find(|index| without_faults.get(index) > Some(&Nanos::millis(50)))?].name;
    Some(("Stalled".to_owned(), format!("{name} runs at the end without the faults, but not with them")))
}

#[test]
fn random_faults_break_no_invariant_and_progress_resumes() {
    let judged = |seed| Some((seed, watched("faults", seed, generate::with_faults(seed), harm_done)?));
    let failures: Vec<_> = seeds(150).into_par_iter().filter_map(judged).collect();
    println!(
        "{} of {} scenarios with faults broke an invariant or stalled",
        failures.len(),
        seeds(150).count()
    );
    assert_none_fails("faults", failures, generate::with_faults, harm_done);
}

fn broken_promise(spec: &Spec) -> Option<Failure> {
    let (results, violations) = simulate(spec, ());
    let broken = results.tenants.iter().find_map(|tenant| match tenant {
        _ if tenant.deadline_misses > 0 => Some(("Missed", tenant)),
        _ if tenant.floor_held == Some(false) => Some(("BelowFloor", tenant)),
        _ if tenant.starved && spec.policy == Policy::Sliced && check(spec).unwrap().notes.is_empty() => {
            Some(("Starved", tenant))
        }
        _ => (tenant.refusals + tenant.out_of_memory > 0
            || tenant.evictions > 0 && tenant.deadline_ms.is_some())
        .then_some(("Crowded", tenant)),
    });
    let broken = broken.map(|(kind, tenant)| (kind.to_owned(), format!("{kind}: {}", tenant.name)));
    broken.or_else(|| violations.first().map(|first| (format!("{:?}", first.promise), first.to_string())))
}

fn wrongly_accepted(spec: &Spec) -> Option<Failure> {
    check(spec).unwrap().holds.then(|| broken_promise(spec)).flatten()
}

#[test]
fn what_check_accepts_runs_clean() {
    hold_check_to_its_word("accepted", generate::fault_free);
}

#[test]
fn what_check_accepts_in_shifts_runs_clean() {
    hold_check_to_its_word("shifts", generate::in_shifts);
}

#[test]
fn what_check_accepts_of_everyday_deadlines_and_floors_runs_clean() {
    hold_check_to_its_word("accepted-everyday", |seed| {
        let mut spec =
            cotenant_scenario::parse(&everyday::everyday(seed), "everyday.ron", Path::new(".")).unwrap();
        // What background with no floor does to deadlines is the scheduler's promise, which `everyday` tests.
        spec.tenants.retain(|it| it.deadline.is_some() || it.floor.is_some());
        spec
    });
}

fn hold_check_to_its_word(name: &str, make: fn(u64) -> Spec) {
    let judged = |seed| {
        let spec = make(seed);
        let (assessment, failure) = (check(&spec).unwrap(), broken_promise(&spec));
        if failure.is_none() && std::env::var_os("COTENANT_WHY").is_some() {
            assessment
                .conflicts
                .iter()
                .take(1)
                .for_each(|conflict| println!("{seed} ran clean, though {}", conflict.problem));
        }
        (seed, assessment.holds, failure)
    };
    let outcomes: Vec<_> = seeds(150).into_par_iter().map(judged).collect();
    let accepted = outcomes.iter().filter(|outcome| outcome.1).count();
    let needlessly = outcomes.iter().filter(|outcome| !outcome.1 && outcome.2.is_none()).count();
    let rejected = outcomes.len() - accepted;
    println!(
        "{name}: check accepted {accepted} and rejected {rejected}, of which {needlessly} then ran clean"
    );
    assert!(
        outcomes.len() < 100 || accepted > outcomes.len() / 4,
        "a check that accepts nothing proves nothing"
    );
    let failures =
        outcomes.into_iter().filter(|it| it.1).filter_map(|(seed, _, failure)| Some((seed, failure?)));
    assert_none_fails(name, failures.collect(), make, wrongly_accepted);
}

#[test]
fn a_failure_shrinks_to_a_scenario_file_that_still_fails() {
    let misses = |spec: &Spec| simulate(spec, ()).0.deadline_misses() > 0;
    let large = (0..).map(generate::with_faults).find(|spec| spec.tenants.len() > 3 && misses(spec)).unwrap();
    let text = to_text(&shrink::shrink(large, misses)).unwrap();
    let small = cotenant_scenario::parse(&text, "small.ron", Path::new(".")).unwrap();
    assert!(small.tenants.len() <= 2 && misses(&small), "{text}");
}
