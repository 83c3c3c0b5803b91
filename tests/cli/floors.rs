//! Floors in corners that the random scenarios do not reach. A run that breaks a promise exits 1.

use cotenant::{Backend, Results, Scenario};

use crate::support::Sandbox;

fn run(settings: &str, tenants: &str) -> Results {
    let sandbox = Sandbox::new();
    sandbox.write("floors.ron", format!(r#"Scenario(device: "h100", {settings}, tenants: [{tenants}])"#));
    sandbox.run(&["run", "floors.ron"]).exits(0);
    Scenario::load(sandbox.path("floors.ron")).unwrap().run(Backend::Sim).unwrap()
}

fn worst_window(results: &Results, tenant: usize) -> f64 {
    results.tenants[tenant].min_window_progress_pct.unwrap()
}

#[test]
fn a_backlog_whose_every_job_a_floor_makes_late_is_not_shed_for_ever() {
    let results = run(
        r#"duration: "300ms""#,
        r#"(name: "a", arrivals: Backlogged, deadline: "5ms", work: Timed(solo: "4.9ms", pieces: 9)),
           (name: "b", arrivals: Backlogged, minimum_background_progress_pct: 10, progress_window: "20ms",
            work: Timed(solo: "0.2ms", pieces: 1))"#,
    );
    assert!(results.tenants[0].completed > 20 && worst_window(&results, 1) >= 10.0, "{results}");
}

#[test]
fn tiny_jobs_are_not_each_charged_a_change_of_process() {
    let results = run(
        r#"duration: "400ms""#,
        r#"(name: "camera", arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "5ms", pieces: 10)),
           (name: "tiny", arrivals: Backlogged, minimum_background_progress_pct: 10, progress_window: "200ms",
            work: Timed(solo: "20us", pieces: 1)),
           (name: "other", arrivals: Backlogged, process: "other", work: Timed(solo: "3ms", pieces: 10))"#,
    );
    assert!(results.deadline_misses() == 0 && worst_window(&results, 1) >= 10.0, "{results}");
}

#[test]
fn a_small_floor_of_tiny_jobs_leaves_room_for_another() {
    let results = run(
        r#"duration: "2s""#,
        r#"(name: "busy", arrivals: Backlogged, deadline: "5ms", work: Timed(solo: "3ms", pieces: 9)),
           (name: "tiny", arrivals: Every("5ms"), minimum_background_progress_pct: 1, progress_window: "20ms",
            work: Timed(solo: "3us", pieces: 1)),
           (name: "big", arrivals: Backlogged, minimum_background_progress_pct: 10, process: "other",
            work: Timed(solo: "2ms", pieces: 9))"#,
    );
    assert!(worst_window(&results, 2) >= 10.0, "{results}");
}

#[test]
fn a_long_piece_that_starts_while_a_floor_rests_after_a_failure_breaks_no_promise() {
    let results = run(
        r#"duration: "300ms", faults: [(kind: FailedLaunches, chance_pct: 20)]"#,
        r#"(name: "long", arrivals: Every("5ms"), deadline: "20ms", work: Timed(solo: "12ms", pieces: 1)),
           (name: "floor", arrivals: Backlogged, minimum_background_progress_pct: 1, progress_window: "5ms",
            work: Timed(solo: "3ms", pieces: 2))"#,
    );
    assert_eq!(worst_window(&results, 1), 0.0, "the long piece never got in: {results}");
}
