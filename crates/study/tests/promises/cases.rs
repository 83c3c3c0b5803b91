//! Small scenarios in which taking strict turns is worse than doing nothing.

use std::path::Path;

use cotenant_core::Policy;
use cotenant_report::Results;
use cotenant_scenario::Spec;

use crate::slices::{floor, progress};
use crate::{run, simulate};

/// The results under the default policy and under the native one.
fn both(name: &str) -> (Results, Results) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/promises/cases");
    let text = std::fs::read_to_string(folder.join(format!("{name}.ron"))).unwrap();
    let spec = cotenant_scenario::parse(&text, name, &folder).unwrap();
    let (ours, violations) = simulate(&spec, ());
    assert_eq!(violations, [], "{name}");
    (ours, simulate(&Spec { policy: Policy::Native, ..spec }, ()).0)
}

fn background(results: &Results) -> f64 {
    results.tenants.iter().filter(|it| it.deadline_ms.is_none()).map(progress).sum()
}

#[test]
fn background_that_fits_no_gap_gets_what_it_would_with_no_scheduler() {
    for name in ["audio", "one-long-kernel", "two-processes", "copy", "idle-card", "two-processes-floor"] {
        let (ours, native) = both(name);
        assert_eq!(ours.deadline_misses(), 0, "{name}: {ours}");
        assert!(background(&ours) >= background(&native) * 0.95, "{name}: {ours}\n{native}");
        assert!(ours.tenants.iter().all(|it| it.floor_held != Some(false)), "{name}: {ours}");
    }
}

#[test]
fn foregrounds_that_fit_together_miss_nothing() {
    for name in ["small-kernels", "host-gaps", "prio-slack", "floorless-miss"] {
        let ours = both(name).0;
        assert_eq!(ours.deadline_misses(), 0, "{name}: {ours}");
    }
}

#[test]
fn every_tenant_finishes_its_jobs() {
    for name in ["one-big-job", "plan-starves"] {
        let ours = both(name).0;
        assert_eq!(ours.deadline_misses(), 0, "{name}: {ours}");
        assert!(
            ours.tenants.iter().all(|it| it.completed > 0 && it.completed + 1 >= it.arrived),
            "{name}: {ours}"
        );
    }
}

#[test]
fn with_no_promise_to_keep_nothing_is_held() {
    let (ours, native) = both("background-only");
    assert_eq!(ours.tenants, native.tenants);
}

#[test]
fn a_victim_whose_pieces_fit_no_gap_still_finishes_and_makes_room() {
    let (ours, native) = both("drain");
    assert!(ours.deadline_misses() <= native.deadline_misses() + 2, "{ours}\n{native}");
}

#[test]
fn a_floor_takes_little_more_than_it_asks_from_a_foreground_that_wants_the_card() {
    let holds = |results: &Results, percent: u32| {
        let [foreground, floor] = &results.tenants[..] else { panic!("there are two tenants") };
        assert_eq!(floor.floor_held, Some(true), "{percent}%: {results}");
        assert!(progress(floor) <= f64::from(percent) * 1.15 + 1.0, "{percent}%: {results}");
        assert!(progress(floor) + progress(foreground) >= 88.0, "{percent}%: {results}");
    };
    holds(&both("greedy-floor").0, 30);
    let foregrounds = [
        r#"deadline: "20ms", arrivals: Backlogged, work: Timed(solo: "1.5ms", pieces: 30)"#,
        r#"deadline: "33ms", arrivals: Backlogged, work: Timed(solo: "30ms", pieces: 60)"#,
        r#"deadline: "10ms", arrivals: Every("10ms"), work: Timed(solo: "12ms", pieces: 24)"#,
    ];
    for (foreground, process, percent) in foregrounds.iter().flat_map(|it| {
        ["a", "b"].into_iter().flat_map(move |process| [10, 25, 45, 60].map(|percent| (it, process, percent)))
    }) {
        let work = r#"arrivals: Backlogged, work: Timed(solo: "6ms", pieces: 20)"#;
        let tenants = [
            format!(r#"name: "fg", process: "a", {foreground}"#),
            format!(r#"name: "bg", process: "{process}", {work}, {}"#, floor(percent)),
        ];
        holds(&run(r#"duration: "4s""#, &tenants.each_ref().map(String::as_str)), percent);
    }
}
