//! Processes under MPS.

use cotenant_report::{Cause, Results};
use cotenant_study::check::check;
use cotenant_study::run::Run;

use super::{run, scenario};

/// Half a millisecond of kernels on a quarter of the card, in each of twenty steps.
const SMALL: &str = r#"name: "fg", process: "fg", arrivals: Every("33ms"), deadline: "20ms",
    work: Kernels([(blocks: 10, threads: 256, flops: 1.5e9, repeat: 20)])"#;
const NATIVE: &str = r#"duration: "1s", policy: Native"#;
const MPS: &str = r#"duration: "1s", policy: Native, mps: true"#;

fn background(pieces: u32, sms: &str) -> String {
    format!(
        r#"name: "bg", process: "bg", arrivals: Backlogged, sms: {sms}, work: Timed(solo: "50ms", pieces: {pieces})"#
    )
}

fn p99(results: &Results) -> f64 {
    results.tenants[0].latency_ms.p99.unwrap()
}

fn progress(results: &Results) -> f64 {
    results.tenants[1].progress_pct.unwrap()
}

#[test]
fn clients_run_as_streams_with_the_background_at_low_priority() {
    let foreground = r#"name: "fg", process: "fg", arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "5ms", pieces: 5)"#;
    let waves = r#"name: "bg", process: "bg", arrivals: Backlogged, work: Kernels([(blocks: 24000, threads: 256, flops: 2e11)])"#;
    let under_mps = p99(&run(MPS, &[foreground, waves]));
    let [first, second] = [foreground, waves].map(|it| it.replace("process: \"bg", "process: \"fg"));
    let with_priorities = p99(&run(r#"duration: "1s", policy: Priority"#, &[&first, &second]));
    assert!((under_mps / with_priorities - 1.0).abs() < 0.02, "{under_mps} and {with_priorities}");
    assert!(under_mps < p99(&run(NATIVE, &[foreground, waves])) * 0.8);
    assert!(under_mps < p99(&run(MPS, &[&first, &second])) * 0.5, "one process has one priority");
}

#[test]
fn only_a_limit_shelters_a_foreground_from_a_long_kernel() {
    let free = run(MPS, &[SMALL, &background(1, "All")]);
    assert!(free.deadline_misses() > 20);
    let causes: Vec<_> =
        free.tenants[0].explanation.as_ref().unwrap().causes.iter().map(|it| it.cause).collect();
    assert!(!causes.is_empty() && !causes.contains(&Cause::ProcessSwitch), "{causes:?}");

    let limited = run(MPS, &[SMALL, &background(1, "Count(30)")]);
    assert!(p99(&limited) < p99(&run(NATIVE, &[SMALL])) * 1.05);
    assert!(limited.tenants[1].granted_sms == 30 && (65.0..80.0).contains(&progress(&limited)));
}

#[test]
fn limits_may_add_up_to_more_than_the_card() {
    let twin = background(50, "Count(30)").replace("bg", "twin");
    let results = run(MPS, &[&twin, &background(50, "Count(30)")]);
    let together = results.tenants[0].progress_pct.unwrap() + progress(&results);
    assert!((70.0..102.0).contains(&together) && progress(&results) > 25.0, "{together}");
}

#[test]
fn each_client_is_charged_its_context() {
    let contexts = |fields| {
        let spec = scenario(fields, &[SMALL, &background(1, "All")]);
        Run::simulated(&spec).unwrap().0.header().config.vram.contexts
    };
    assert!(!contexts(MPS).is_zero() && contexts(MPS) == contexts(NATIVE));
}

#[test]
fn check_counts_on_no_interruption_but_on_limits_that_do_not_overlap() {
    let foreground = SMALL.replace("20ms", "33ms");
    let judged =
        |fields, foreground: &str, sms| check(&scenario(fields, &[foreground, &background(1, sms)])).unwrap();
    let sliced = judged(r#"duration: "1s", mps: true"#, &foreground.replace("33ms", "20ms"), "All");
    assert!(!sliced.holds && !sliced.to_string().contains("can interrupt"), "{sliced}");
    assert!(judged(MPS, &format!("{foreground}, sms: Count(10)"), "Count(30)").holds);
    assert!(!judged(MPS, &format!("{foreground}, sms: Count(20)"), "Count(30)").holds);
}

#[test]
fn under_slices_a_limited_background_runs_beside_the_foreground_unless_there_is_a_floor() {
    let (sliced, limited) = (r#"duration: "1s", mps: true"#, background(1, "Count(30)"));
    let (results, alone) = (run(sliced, &[SMALL, &limited]), run(MPS, &[SMALL, &limited]));
    assert!(results.deadline_misses() == 0 && (progress(&results) - progress(&alone)).abs() < 2.0);
    assert!(!results.warnings.concat().contains("take turns"));
    assert!(!check(&scenario(sliced, &[SMALL, &limited])).unwrap().holds);

    let with_floor = run(sliced, &[SMALL, &format!("{limited}, minimum_background_progress_pct: 1")]);
    assert!(with_floor.warnings.concat().contains("take turns"));
}

#[test]
fn a_limit_that_leaves_too_little_is_a_cause_of_misses() {
    for fields in [MPS, r#"duration: "1s", mps: true"#] {
        let wide = r#"name: "fg", process: "fg", arrivals: Every("100ms"), deadline: "10ms", work: Timed(solo: "8ms", pieces: 20)"#;
        let results = run(fields, &[wide, &background(50, "Count(36)")]);
        let first = &results.tenants[0].explanation.as_ref().unwrap().causes[0];
        assert_eq!(first.behind.as_deref(), Some("bg"), "{fields}: {first:?}");
    }
}

#[test]
fn a_handover_between_clients_is_a_waking_and_no_switch() {
    let handover = |fields, background: &str| {
        Run::simulated(&scenario(fields, &[SMALL, background])).unwrap().0.header().config.handover
    };
    let apart = background(1, "All");
    let together = apart.replace("process: \"bg", "process: \"fg");
    assert!(
        handover(MPS, &together) < handover(MPS, &apart) && handover(MPS, &apart) < handover(NATIVE, &apart)
    );
}

#[test]
fn background_runs_beside_a_program_that_waits_for_its_host_and_takes_turns_with_one_that_does_not() {
    let foreground = |kernel: &str| {
        format!(
            r#"name: "fg", process: "fg", arrivals: Every("33ms"), deadline: "33ms", work: Kernels([({kernel}, repeat: 160)])"#
        )
    };
    let shared =
        |foreground: &str| run(r#"duration: "2s", mps: true"#, &[foreground, &background(500, "All")]);
    let eager = shared(&foreground(r#"blocks: 10, threads: 256, flops: 1e7, host_gap: "100us""#));
    // Its jobs take half of each period, so turns would leave no more than the other half.
    assert!(eager.deadline_misses() == 0 && progress(&eager) > 70.0, "{}", progress(&eager));
    let dense = foreground("blocks: 2400, threads: 256, flops: 1e9");
    let (alone, dense) = (run(NATIVE, &[&dense]), shared(&dense));
    assert!(p99(&dense) < p99(&alone) * 1.05, "{} against {}", p99(&dense), p99(&alone));
}

#[test]
fn a_background_that_runs_beside_long_jobs_begins_its_own_without_waiting_for_them() {
    let slow = r#"name: "fg", process: "fg", arrivals: Every("450ms"), deadline: "400ms",
        work: Kernels([(blocks: 10, threads: 256, flops: 1e7, host_gap: "100us", repeat: 2500)])"#;
    let results = run(r#"duration: "6s", mps: true"#, &[slow, &background(500, "All")]);
    assert!(results.deadline_misses() == 0 && progress(&results) > 88.0, "{}", progress(&results));
}

#[test]
fn a_library_sizes_its_grid_to_a_limit_but_not_to_a_partition() {
    let file = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("fixed-tiles.ron");
    let kernel = "Kernel(solo_us: 5000.0, blocks: 40, threads: 256, registers: 32, shared_memory: 60000, \
        persistent: true, fixed_tiles: true)";
    std::fs::write(&file, format!("Workload(version: 1, ops: [{kernel}])")).unwrap();
    let product =
        format!(r#"name: "bg", process: "bg", arrivals: Backlogged, sms: Count(32), work: File({file:?})"#);
    let [limited, partitioned] =
        [MPS, NATIVE].map(|it| run(it, &[&product]).tenants[0].progress_pct.unwrap());
    assert!(limited > 70.0 && partitioned < 65.0, "{limited} and {partitioned}");
}
