//! Hosts that wait for the card within a job, as recorded programs do.

use std::sync::Arc;

use cotenant_core::{Nanos, Op};
use cotenant_scenario::Spec;
use rayon::prelude::*;

use super::{generate, harm_done, scenario, seeds, simulate, wrongly_accepted};

/// Twelve steps, each of 0.6 ms on the host and then 0.5 ms on the card.
const EAGER: &str = r#"name: "fg", process: "fg", arrivals: Every("100ms"), deadline: "100ms",
    work: Timed(solo: "0.5ms", pieces: 1, host_gap: "0.6ms", repeat: 12)"#;
const BUSY: &str =
    r#"name: "bg", process: "bg", arrivals: Backlogged, work: Timed(solo: "20ms", pieces: 50)"#;

/// The first tenant waits before every launch but a job's first.
fn waiting(mut spec: Spec) -> Spec {
    let ops = &mut Arc::make_mut(&mut spec.tenants[0].work).ops;
    let single = |op: &Op| vec![Op { repeat: 1, sync: Some(Nanos::ZERO), ..op.clone() }; op.repeat as usize];
    *ops = ops.iter().flat_map(single).collect();
    ops[0].sync = None;
    spec
}

fn p50(spec: &Spec) -> f64 {
    let (results, violations) = simulate(spec, ());
    assert_eq!(violations, []);
    results.tenants[0].latency_ms.p50.unwrap()
}

#[test]
fn a_gap_after_a_wait_overlaps_no_kernel() {
    let alone = scenario(r#"duration: "1s""#, &[EAGER]);
    assert!((7.7..7.9).contains(&p50(&alone)));
    let alone = p50(&waiting(alone));
    assert!((13.2..13.6).contains(&alone), "{alone}");

    for company in [BUSY.to_owned(), BUSY.replace("process: \"bg", "process: \"fg")] {
        let sliced = p50(&waiting(scenario(r#"duration: "1s""#, &[EAGER, &company])));
        assert!((alone * 0.99..alone * 1.5).contains(&sliced), "{sliced} beside {company}");
    }
}

#[test]
fn each_wait_loses_the_drivers_turn() {
    let shared = scenario(r#"duration: "1s", policy: Native"#, &[EAGER, BUSY]);
    let (ahead, waits) = (p50(&shared), p50(&waiting(shared)));
    assert!(ahead < 15.0 && waits > 12.0 * 2.0, "{ahead} and {waits}");
}

#[test]
fn waits_break_no_invariant_and_no_verdict_of_check() {
    let with_waits = |mut spec: Spec| {
        for tenant in &mut spec.tenants {
            let ops = &mut Arc::make_mut(&mut tenant.work).ops;
            let last = ops.last().unwrap().clone();
            let step = |(before, gap)| Op {
                repeat: 1,
                sync: Some(Nanos::micros(before)),
                host_gap: Nanos::micros(gap),
                ..last.clone()
            };
            ops.extend([(0, 20), (300, 700)].map(step));
        }
        spec
    };
    let failure = |seed| {
        let harm = harm_done(&with_waits(generate::with_faults(seed)));
        Some((seed, harm.or_else(|| wrongly_accepted(&with_waits(generate::fault_free(seed))))?))
    };
    assert_eq!(seeds(60).into_par_iter().filter_map(failure).collect::<Vec<_>>(), []);
}
