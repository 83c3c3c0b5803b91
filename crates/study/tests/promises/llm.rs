//! The promises, where one tenant of a random scenario is a language model.

use std::sync::Arc;

use cotenant_core::{Cut, Nanos, PieceRun, Wait};
use cotenant_scenario::{Arrivals, Length, Llm, Spec};
use cotenant_study::run::Run;
use rayon::prelude::*;

use crate::{Failure, assert_none_fails, generate, hold_check_to_its_word, seeds, simulate};

/// The first tenant's job becomes a request that takes no longer.
fn with_model(mut spec: Spec, seed: u64) -> Spec {
    let job =
        PieceRun::joined(&Run::simulated(&spec).unwrap().0.terms()[0].pieces).worth.max(Nanos::millis(1));
    let (tenant, pick) =
        (&mut spec.tenants[0], |count: u64, digit: u32| (seed / 3u64.pow(digit) % count) as u32);
    let llm = Llm {
        prompt_tokens_per_second: (250.0 / job.as_seconds()).round(),
        output_tokens_per_second: (8.0 / job.as_seconds()).round(),
        prompt_tokens: Length::Between(20, 100),
        output_tokens: Length::Between(1, 4),
        max_batch: 1 + 2 * pick(3, 1),
        prompt_chunk: 40 << pick(3, 2),
        batched: None,
        clients: if tenant.arrivals == Arrivals::Backlogged { 1 + pick(3, 3) } else { 1 },
        pieces: Some(2 + 3 * pick(3, 4)),
    };
    if tenant.deadline.is_some() {
        tenant.deadline_for = Wait::ALL[pick(3, 0) as usize];
    }
    if tenant.cut == Cut::Blocks {
        tenant.cut = Cut::Kernels;
    }
    (tenant.work, tenant.llm) = (Arc::new(llm.usual_request()), Some(Arc::new(llm)));
    spec
}

fn harm_done(spec: &Spec) -> Option<Failure> {
    let (results, violations) = simulate(spec, ());
    let miscounted =
        results.tenants.iter().find(|it| (it.completed + it.dropped).max(it.deadline_misses) > it.arrived);
    let broken = violations.first().map(|first| (format!("{:?}", first.promise), first.to_string()));
    broken.or_else(|| miscounted.map(|it| ("Miscounted".to_owned(), format!("{it:?}"))))
}

#[test]
fn random_faults_break_no_invariant() {
    let make = |seed| with_model(generate::with_faults(seed), seed);
    let failures =
        seeds(150).into_par_iter().filter_map(|seed| Some((seed, harm_done(&make(seed))?))).collect();
    assert_none_fails("llm-faults", failures, make, harm_done);
}

#[test]
fn what_check_accepts_runs_clean() {
    hold_check_to_its_word("llm-accepted", |seed| with_model(generate::fault_free(seed), seed));
}
