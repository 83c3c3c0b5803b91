//! The whole path from cases to errors, with a simulator standing in for the card.

use std::collections::BTreeSet;
use std::sync::Arc;

use cotenant_core::{Gpu, GpuError, Policy};
use cotenant_scenario::{Profile, load_profile, to_text};
use cotenant_sim::Simulator;

use super::errors::Metric;
use super::*;
use crate::run::Run;

fn profile(name: &str) -> Arc<Profile> {
    load_profile(name).unwrap()
}

fn cases_named(names: &[&str]) -> Vec<Case> {
    let cases = suite("h200", &profile("h200"), 7).into_iter();
    cases.filter(|case| names.contains(&&*case.name)).collect()
}

fn record(cases: &[Case]) -> Saved {
    let texts = cases.iter().map(|case| (case, to_text(&case.spec).unwrap()));
    Saved::new("card", String::new(), ("h200", &profile("h200")), texts)
}

/// Measures `cases` once on each of `cards`, and compares after a trip through the file's text.
fn validate(cases: &[Case], cards: &[Arc<Profile>]) -> Validation {
    let mut saved = record(cases);
    for card in cards {
        let mut bench = Bench::new(|| Ok(Box::new(Simulator::new(card.clone(), 0, &[])) as Box<dyn Gpu>));
        bench.round(cases, &mut saved, || ()).unwrap();
    }
    let saved = Saved::from_json(&saved.to_json()).unwrap();
    Validation::new(&saved, &saved.cases(&profile("h200"), None).unwrap(), "h200", Tolerance::DEFAULT)
}

fn with_fp32_rate(factor: f64) -> Arc<Profile> {
    let mut card = (*profile("h200")).clone();
    *card.compute.fp32_gflops_per_sm *= factor;
    card.into()
}

#[test]
fn every_card_can_run_at_least_sixty_cases_and_all_but_clusters() {
    let others = [
        ("a6000", vec![8, 8]),
        ("a6000", vec![10, 10, 8]),
        ("a6000", [vec![12; 10], vec![8]].concat()),
        ("rtx5080", vec![10, 10, 10]),
        ("rtx5080", [vec![16; 8], vec![14; 3]].concat()),
        ("h200", vec![16, 18, 18, 18, 18, 20, 20, 20]),
    ];
    let others = others.map(|(like, gpcs)| {
        let mut card = (*profile(like)).clone();
        *card.gpcs = gpcs;
        Arc::new(card)
    });
    let cards = Profile::BUILT_IN.map(profile).into_iter().chain(others);
    for (card, seed) in cards.flat_map(|card| (0..2).map(move |seed| (card.clone(), seed))) {
        let (name, cases) = (format!("{} with {:?}", card.name, *card.gpcs), suite("card", &card, seed));
        let refused = |case: &&Case| {
            Run::prepare(&case.spec, "sim", &mut Simulator::new(card.clone(), 0, &[])).is_err()
        };
        let refused: Vec<_> = cases.iter().filter(refused).collect();
        assert!(cases.len() - refused.len() >= 60, "{name}, seed {seed}");
        let excused = |case: &&Case| {
            case.group == "clusters" && *card.clusters.largest == 1 && !case.name.contains("global")
        };
        assert_eq!(refused.iter().find(|it| !excused(it)).map(|it| &it.name), None, "{name}, seed {seed}");
    }
}

#[test]
fn the_suite_covers_every_kind_and_policy_and_its_text_reads_back() {
    let cases = suite("h200", &profile("h200"), 0);
    assert_eq!(cases.iter().map(|case| &case.group).collect::<BTreeSet<_>>().len(), 6);
    assert_eq!(cases.iter().map(|case| &case.name).collect::<BTreeSet<_>>().len(), cases.len());
    for policy in [Policy::Native, Policy::Priority, Policy::Sliced] {
        assert!(cases.iter().any(|case| case.group == "scenarios" && case.spec.policy == policy));
    }
    for (case, read) in cases.iter().zip(record(&cases).cases(&profile("h200"), None).unwrap()) {
        assert_eq!(case.spec.tenants, read.spec.tenants, "{}", case.name);
    }
}

#[test]
fn another_seed_changes_every_case() {
    let [first, second] = [0, 1].map(|seed| suite("h200", &profile("h200"), seed));
    assert!(first.iter().zip(&second).all(|(a, b)| a.name == b.name && a.spec.tenants != b.spec.tenants));
}

#[test]
fn a_card_that_is_the_model_has_no_error_but_the_naive_model_has() {
    let validation = validate(&cases_named(&["interference/dram-beside-dram"]), &[profile("h200")]);
    let errors = validation.unfitted.unwrap();
    assert_eq!((validation.passed, errors.figures, errors.worst_pct), (true, 2, 0.0));
    assert!(errors.naive_worst_pct > 5.0, "{errors:?}");
}

#[test]
fn a_slower_card_fails_by_its_median_and_shows_its_noise() {
    let validation = validate(&cases_named(&["partitions/fp32"]), &[0.5, 0.8, 1.0].map(with_fp32_rate));
    let latency = validation.figures.iter().find(|it| it.metric == Metric::MeanLatencyMs).unwrap();
    assert!(!validation.passed);
    assert!((latency.error_pct + 20.0).abs() < 1.0, "{latency:?}");
    assert!((latency.noise_pct.unwrap() - 40.0).abs() < 2.0, "{latency:?}");
}

#[test]
fn what_the_card_cannot_run_is_skipped_with_its_reason() {
    let validation = validate(&cases_named(&["clusters/placement"]), &[profile("a6000")]);
    assert!(!validation.skipped[0].reason.is_empty());
    assert!(!validation.passed, "nothing was compared");
}

#[test]
fn a_broken_backend_fails_the_case_and_a_lost_card_ends_the_round() {
    let cases = cases_named(&["partitions/fp32"]);
    let mut saved = record(&cases);
    let lost = GpuError::Unavailable("gone".to_owned());
    assert_eq!(Bench::new(|| Err(lost.clone())).round(&cases, &mut saved, || ()), Err(lost));
    Bench::new(|| Err(GpuError::Failed("wrong output".to_owned()))).round(&cases, &mut saved, || ()).unwrap();
    assert_eq!(Validation::new(&saved, &cases, "h200", Tolerance::DEFAULT).failed[0].reason, "wrong output");
}

#[test]
fn a_case_with_no_figure_fails_the_validation() {
    let mut saved = Saved::built_in("a6000").unwrap();
    saved.cases[0].runs.clear();
    saved.cases[1].runs[0][0].mean_ms = None;
    let validation =
        Validation::new(&saved, &saved.cases(&profile("a6000"), None).unwrap(), "a6000", Tolerance::DEFAULT);
    let reasons: Vec<_> = validation.failed.iter().map(|it| &it.reason).collect();
    assert!(!validation.passed && reasons.len() == 2, "{reasons:?}");
    assert!(reasons[0].contains("ended before") && reasons[1].contains("no finished job"), "{reasons:?}");
}

#[test]
fn fitted_results_are_kept_out_of_the_verdict() {
    let mut saved = Saved::built_in("a6000").unwrap();
    saved.cases.iter_mut().find(|case| case.fitted).unwrap().runs[0][0].mean_ms = Some(1000.0);
    let validation =
        Validation::new(&saved, &saved.cases(&profile("a6000"), None).unwrap(), "a6000", Tolerance::DEFAULT);
    assert!(validation.passed && validation.fitted.unwrap().worst_pct > 90.0);
}

/// The mean is the aim. The worsts are those that the model has, rounded up: it aims for 10%.
#[test]
fn the_error_on_our_own_cards_does_not_grow() {
    for (name, mean_pct, worst_pct) in [("h200", 3.0, 14.0), ("h100", 3.0, 19.0)] {
        let saved = Saved::built_in(name).unwrap();
        let cases = saved.cases(&saved.profile().unwrap().1, None).unwrap();
        let validation = Validation::new(&saved, &cases, name, Tolerance { mean_pct, worst_pct });
        assert!(cases.len() >= 60 && validation.skipped.is_empty());
        assert!(validation.passed, "{name}: {:?}", validation.unfitted.or(validation.fitted));
    }
}
