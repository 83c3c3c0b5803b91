//! The scheduler's promises, one case at a time.

use cotenant_report::{Cause, TenantResults};

use crate::run;

pub const RUN: &str = r#"duration: "6s""#;
pub const DETECTOR: &str = r#"name: "detector", priority: 10, arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "13ms", pieces: 100)"#;

/// A backlogged tenant whose pieces take `piece_ms`.
pub fn background(name: &str, piece_ms: f64, more: &str) -> String {
    format!(
        r#"name: "{name}", arrivals: Backlogged, work: Timed(solo: "{}ms", pieces: 20), {more}"#,
        piece_ms * 20.0
    )
}

pub fn floor(percent: u32) -> String {
    format!("minimum_background_progress_pct: {percent}")
}

pub fn p99(tenant: &TenantResults) -> f64 {
    tenant.latency_ms.p99.unwrap()
}

pub fn progress(tenant: &TenantResults) -> f64 {
    tenant.progress_pct.unwrap()
}

#[test]
fn background_fills_the_gaps_without_delaying_a_frame() {
    let alone = p99(&run(RUN, &[DETECTOR]).tenants[0]);
    for percent in [20, 55] {
        let shared = run(RUN, &[DETECTOR, &background("vlm", 0.5, &floor(percent))]).tenants;
        assert!(p99(&shared[0]) <= alone * 1.002, "{shared:?}");
        assert!(progress(&shared[1]) >= 0.95 * (100.0 - progress(&shared[0])), "{shared:?}");
        assert_eq!(shared[1].floor_held, Some(true));
    }
}

#[test]
fn unannounced_frames_wait_only_for_the_slices_in_flight() {
    let poisson = DETECTOR.replace(r#"Every("33ms")"#, "Poisson(per_second: 30.3)");
    let alone = run(RUN, &[&poisson]).tenants;
    let shared = run(RUN, &[&poisson, &background("vlm", 0.5, &floor(20))]).tenants;
    assert!(shared[0].latency_ms.max.unwrap() <= alone[0].latency_ms.max.unwrap() + 1.1);
    assert!(progress(&shared[0]) + progress(&shared[1]) > 99.0);
}

#[test]
fn jittered_frames_find_the_card_idle() {
    let shared = run(
        RUN,
        &[
            &DETECTOR.replace(r#"Every("33ms")"#, r#"Every(period: "33ms", jitter: "4ms")"#),
            &background("vlm", 2.0, ""),
        ],
    )
    .tenants;
    assert!(p99(&shared[0]) < 13.1 && progress(&shared[1]) > 45.0, "{shared:?}");
}

#[test]
fn a_piece_longer_than_the_gap_runs_in_the_slack_and_starves_only_if_that_would_cost_a_frame() {
    let fits = run(RUN, &[DETECTOR, &background("vlm", 25.0, "")]);
    assert!(fits.deadline_misses() == 0 && progress(&fits.tenants[1]) > 50.0, "{fits}");

    let starved = run(RUN, &[DETECTOR, &background("vlm", 45.0, "")]);
    assert_eq!((starved.deadline_misses(), progress(&starved.tenants[1])), (0, 0.0));
    assert!(!starved.notes.is_empty(), "the result must say so");
}

#[test]
fn background_gets_a_trickle_from_a_foreground_that_leaves_no_gap_but_has_slack() {
    let busy = |deadline: &str| {
        format!(
            r#"name: "busy", arrivals: Backlogged, deadline: "{deadline}", work: Timed(solo: "4ms", pieces: 8)"#
        )
    };
    for (deadline, share) in [("10ms", 7.0..11.0), ("4.2ms", 0.0..0.1)] {
        let results = run(RUN, &[&busy(deadline), &background("vlm", 1.0, "")]);
        assert!(
            results.deadline_misses() == 0 && share.contains(&progress(&results.tenants[1])),
            "{results}"
        );
    }
}

#[test]
fn the_floor_wins_with_few_misses() {
    // Three 90 ms pieces a second are needed, and each must cover two frames.
    let uncut = run(RUN, &[DETECTOR, &background("vlm", 90.0, &floor(20))]).tenants;
    assert_eq!(uncut[1].floor_held, Some(true));
    assert!((30..=40).contains(&uncut[0].deadline_misses), "{uncut:?}");

    // A foreground of 91% and a floor of 20% leave room for 88% of the frames.
    let heavy = run(RUN, &[&DETECTOR.replace("13ms", "30ms"), &background("vlm", 0.5, &floor(20))]).tenants;
    assert_eq!(heavy[1].floor_held, Some(true));
    assert!(heavy[0].deadline_misses * 100 <= heavy[0].arrived * 20, "{heavy:?}");
}

#[test]
fn a_floor_that_slack_can_just_keep_costs_no_frame() {
    // A 30 ms piece fits in every other period, which is 45% of the card.
    let tenants = run(RUN, &[DETECTOR, &background("vlm", 30.0, &floor(40))]).tenants;
    assert_eq!((tenants[0].deadline_misses, tenants[1].floor_held), (0, Some(true)), "{tenants:?}");
}

#[test]
fn a_floor_past_what_frames_leave_costs_little_more_than_it_must() {
    for (percent, piece_ms) in [(59, 0.5), (59, 10.0), (65, 0.5), (65, 10.0), (80, 0.5), (80, 4.0)] {
        let tenants = run(RUN, &[DETECTOR, &background("vlm", piece_ms, &floor(percent))]).tenants;
        let fit = f64::from(100 - percent) / 100.0 * 6000.0 / 13.0;
        let least = (tenants[0].arrived as f64 - fit).max(0.0);
        assert_eq!(tenants[1].floor_held, Some(true));
        assert!(tenants[0].deadline_misses as f64 <= least + 13.0, "{percent}%, {piece_ms} ms: {tenants:?}");
    }
}

#[test]
fn no_frame_is_shed_for_time_that_other_background_then_takes() {
    for other in ["priority: 5".to_owned(), floor(3)] {
        let tenants =
            run(RUN, &[DETECTOR, &background("vlm", 0.5, &floor(55)), &background("other", 0.5, &other)])
                .tenants;
        assert_eq!((tenants[0].deadline_misses, tenants[1].floor_held), (0, Some(true)), "{tenants:?}");
    }
}

#[test]
fn a_frame_that_a_piece_costs_makes_room_for_several() {
    // Ten pieces are needed in a second, none fits between two frames, and three fit in place of one.
    let tenants =
        run(RUN, &[&DETECTOR.replace("13ms", "28ms"), &background("vlm", 10.0, &floor(10))]).tenants;
    assert_eq!(tenants[1].floor_held, Some(true));
    assert!(tenants[0].deadline_misses <= 30, "{tenants:?}");
}

#[test]
fn a_lower_priority_does_not_run_while_the_top_one_is_shed() {
    let low =
        r#"name: "low", arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "10ms", pieces: 20)"#;
    let alone = run(RUN, &[DETECTOR, &background("vlm", 0.5, &floor(70))]).tenants;
    let tenants = run(RUN, &[DETECTOR, low, &background("vlm", 0.5, &floor(70))]).tenants;
    assert!(tenants[0].deadline_misses <= alone[0].deadline_misses + 6, "{tenants:?}");
}

#[test]
fn a_lower_priority_is_not_shed_for_a_floor_that_has_little_work() {
    let top = DETECTOR.replace("13ms", "20ms");
    let low =
        r#"name: "low", arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "3ms", pieces: 12)"#;
    let light = background("vlm", 0.5, &floor(50)).replace("Backlogged", r#"Every("100ms")"#);
    let results = run(RUN, &[&top, low, &light]);
    assert_eq!(results.deadline_misses(), 0, "{results}");
}

#[test]
fn overload_is_shed_by_priority() {
    let heavy = |name: &str, priority: u32| {
        format!(
            r#"name: "{name}", priority: {priority}, arrivals: Every("33ms"), deadline: "33ms", queue: Latest, work: Timed(solo: "15ms", pieces: 30)"#
        )
    };
    let tenants = run(RUN, &[&heavy("low", 1), &heavy("high", 3), &heavy("middle", 2)]).tenants;
    assert_eq!((tenants[1].deadline_misses, tenants[2].deadline_misses), (0, 0));
    assert!(tenants[0].dropped > 100 && tenants[0].completed > 0, "{tenants:?}");
}

#[test]
fn a_floor_takes_its_time_from_the_lowest_priority() {
    let low =
        r#"name: "low", arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "18ms", pieces: 36)"#;
    let tenants = run(RUN, &[DETECTOR, low, &background("vlm", 0.5, &floor(20))]).tenants;
    assert_eq!((tenants[0].deadline_misses, tenants[2].floor_held), (0, Some(true)), "{tenants:?}");
    assert!(tenants[1].deadline_misses * 2 < tenants[1].arrived, "{tenants:?}");
}

#[test]
fn a_floor_runs_in_the_slack_of_a_backlogged_foreground() {
    let busy = r#"name: "busy", arrivals: Backlogged, deadline: "10ms", work: Timed(solo: "4ms", pieces: 8)"#;
    let results = run(RUN, &[busy, &background("vlm", 1.0, &floor(20))]);
    assert_eq!((results.deadline_misses(), results.tenants[1].floor_held), (0, Some(true)), "{results}");
    assert!(progress(&results.tenants[1]) < 23.0, "slack is spent only as the floor needs: {results}");
}

#[test]
fn a_long_piece_of_lower_priority_is_held_back() {
    let long =
        r#"name: "long", arrivals: Every("250ms"), deadline: "800ms", work: Timed(solo: "94ms", pieces: 1)"#;
    let tenants = run(RUN, &[DETECTOR, long, &background("filler", 1.0, "")]).tenants;
    assert_eq!((tenants[0].deadline_misses, tenants[1].completed), (0, 0));
    assert!(progress(&tenants[2]) > 55.0, "what it cannot use is not wasted");
}

#[test]
fn background_goes_by_priority_above_the_floors_and_equals_share() {
    let (first, second) = (background("first", 0.5, "priority: 2"), background("second", 2.0, "priority: 2"));
    let tenants = run(RUN, &[DETECTOR, &first, &second, &background("low", 0.5, &floor(10))]).tenants;
    assert_eq!(tenants[3].floor_held, Some(true));
    assert!(progress(&tenants[3]) < 13.0, "{tenants:?}");
    assert!((progress(&tenants[1]) - progress(&tenants[2])).abs() < 2.0, "{tenants:?}");
}

#[test]
fn a_tenant_that_only_holds_memory_leaves_partitions_side_by_side() {
    let half = |name: &str, sms: &str| format!("{}, sms: {sms}", DETECTOR.replace("detector", name));
    let holder = r#"name: "holder", vram: "1GiB", arrivals: At([]), work: Timed(solo: "1ms", pieces: 1)"#;
    let results = run(RUN, &[&half("left", "Count(20)"), &half("right", "Rest"), holder]);
    assert_eq!(results.deadline_misses(), 0, "{results}");
}

#[test]
fn a_long_piece_of_equal_priority_waits_for_the_gap_that_it_fits() {
    let long = r#"name: "long", priority: 10, arrivals: Every("250ms"), deadline: "1s", work: Timed(solo: "36ms", pieces: 1)"#;
    let results = run(RUN, &[DETECTOR, long]);
    assert_eq!((results.deadline_misses(), results.tenants[1].completed), (0, 24), "{results}");
}

#[test]
fn long_pieces_that_fit_no_gap_do_not_wait_until_they_are_late() {
    let camera = |joins: u32| {
        let work = r#"arrivals: Every("10ms"), deadline: "4ms", work: Timed(solo: "2ms", pieces: 4)"#;
        format!(r#"name: "camera{joins}", joins: "{joins}ms", {work}"#)
    };
    let long = |index: u32| {
        format!(
            r#"name: "long{index}", arrivals: Every("200ms"), deadline: "200ms", work: Timed(solo: "7ms", pieces: 1)"#
        )
    };
    let tenants: Vec<_> = [0, 5].map(camera).into_iter().chain((0..8).map(long)).collect();
    let results = run(RUN, &tenants.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(results.tenants[2..].iter().all(|it| it.deadline_misses == 0), "{results}");
}

#[test]
fn slices_do_not_expose_a_host_gap_that_the_kernel_before_hides() {
    let frames = DETECTOR.replace(r#""13ms", pieces: 100"#, r#""3.25ms", repeat: 4, host_gap: "3ms""#);
    let alone = p99(&run(&format!("{RUN}, policy: Native"), &[&frames]).tenants[0]);
    let shared = run(RUN, &[&frames, &background("vlm", 0.5, &floor(20))]).tenants;
    assert!(p99(&shared[0]) <= alone * 1.01, "{alone} ms alone: {shared:?}");
}

#[test]
fn a_backlog_of_late_jobs_does_not_make_its_equals_late() {
    let late = format!(r#"{}, joins: "1s", load_time: "1s""#, DETECTOR.replace("detector", "late"));
    let tenants = run(RUN, &[DETECTOR, &late]).tenants;
    assert!(tenants[0].deadline_misses <= 2, "{tenants:?}");
    assert!(tenants[1].completed + 1 >= tenants[1].arrived, "it catches up: {tenants:?}");
}

#[test]
fn long_copies_and_host_gaps_of_a_background_cost_no_frame() {
    let (kernels, pause) = (r#"Timed(solo: "20ms", pieces: 40)"#, r#"Timed(solo: "1ms", host_gap: "30ms")"#);
    for work in [
        format!(r#"CopyToDevice("1GiB"), {kernels}"#),
        format!("{pause}, {kernels}"),
        format!("{kernels}, {pause}"),
    ] {
        let loader =
            format!(r#"name: "loader", arrivals: Backlogged, work: Kernels([{work}]), {}"#, floor(20));
        let tenants = run(RUN, &[DETECTOR, &loader]).tenants;
        assert!(p99(&tenants[0]) < 13.1 && progress(&tenants[1]) > 33.0, "{work}: {tenants:?}");
    }
}

#[test]
fn wrong_estimates_are_learned() {
    for factor in [0.25, 4.0] {
        let vlm = background("vlm", 2.0, &format!("estimate_factor: {factor}"));
        let tenants = run(RUN, &[DETECTOR, &vlm]).tenants;
        assert!(p99(&tenants[0]) < 13.1 && progress(&tenants[1]) > 53.0, "{factor}: {tenants:?}");
    }
}

#[test]
fn a_heavy_tail_costs_no_deadline_and_little_progress() {
    let fields = format!(r#"{RUN}, faults: [(kind: SlowKernels(4.0), tenant: "vlm", chance_pct: 3)]"#);
    let tenants = run(&fields, &[DETECTOR, &background("vlm", 0.5, &floor(20))]).tenants;
    assert_eq!((tenants[0].deadline_misses, tenants[1].floor_held), (0, Some(true)));
    assert!(progress(&tenants[1]) > 50.0, "{tenants:?}");
}

#[test]
fn a_tenant_that_seemed_too_slow_for_any_gap_is_tried_again() {
    let fields = format!(r#"{RUN}, faults: [(kind: SlowKernels(3.0), tenant: "vlm", until: "200ms")]"#);
    let tenants = run(&fields, &[DETECTOR, &background("vlm", 9.0, "")]).tenants;
    assert!(progress(&tenants[1]) > 45.0, "{tenants:?}");
}

#[test]
fn shed_frames_are_blamed_on_the_floor_and_not_left_unexplained() {
    let results = run(RUN, &[DETECTOR, &background("vlm", 0.5, &floor(65))]);
    let why = results.tenants[0].explanation.as_ref().unwrap();
    let unexplained =
        why.causes.iter().filter(|it| it.cause == Cause::Unexplained).map(|it| it.ms).sum::<f64>();
    assert!(why.dropped_jobs > 0 && unexplained < why.delay_ms / 50.0, "{why:?}");
    assert_eq!((why.causes[0].cause, why.causes[0].behind.as_deref()), (Cause::Floor, Some("vlm")));
}

#[test]
fn a_wait_for_more_urgent_work_is_not_blamed_on_its_being_uncut() {
    let tenant = |name: &str, priority: i32| {
        format!(
            r#"name: "{name}", priority: {priority}, arrivals: Every("100ms"), deadline: "30ms", work: Timed(solo: "20ms", pieces: 1)"#
        )
    };
    let results = run(RUN, &[&tenant("first", 1), &tenant("second", 0)]);
    assert_eq!(results.tenants[1].explanation.as_ref().unwrap().causes[0].cause, Cause::Queued);
}
