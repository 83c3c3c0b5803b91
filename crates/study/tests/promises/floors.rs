//! Floors among other background, one case at a time.

use crate::run;
use crate::slices::{DETECTOR, RUN, background, floor, p99, progress};

#[test]
fn a_floor_takes_little_more_than_its_share_from_a_higher_priority() {
    for percent in [10, 25, 50] {
        let (low, high) = (background("low", 0.5, &floor(percent)), background("high", 1.0, "priority: 5"));
        let tenants = run(RUN, &[&low, &high]).tenants;
        assert_eq!(tenants[0].floor_held, Some(true));
        assert!(progress(&tenants[0]) < f64::from(percent) * 1.1 + 1.0, "{tenants:?}");
    }
}

#[test]
fn floors_that_nearly_fill_the_card_all_hold() {
    let tenants = run(RUN, &[&background("a", 0.5, &floor(50)), &background("b", 0.5, &floor(45))]).tenants;
    assert!(tenants.iter().all(|it| it.floor_held == Some(true)), "{tenants:?}");
}

#[test]
fn a_floor_that_does_not_fit_gets_all_that_a_higher_one_leaves() {
    let first = background("first", 0.5, &format!("priority: 1, {}", floor(50)));
    let tenants = run(RUN, &[&first, &background("second", 0.5, &floor(70))]).tenants;
    assert_eq!(tenants[0].floor_held, Some(true));
    assert!(progress(&tenants[1]) > 46.0, "{tenants:?}");
}

#[test]
fn floors_in_other_processes_take_turns_long_enough_to_pay_for_the_switch() {
    for (first, second) in [(floor(20), floor(20)), (floor(40), String::new())] {
        let detector = format!(r#"{DETECTOR}, process: "a""#);
        let first = background("first", 0.5, &format!(r#"process: "b", {first}"#));
        let second = background("second", 0.5, &format!(r#"process: "c", {second}"#));
        let results = run(RUN, &[&detector, &first, &second]);
        assert_eq!((results.deadline_misses(), results.tenants[1].floor_held), (0, Some(true)), "{results}");
        assert!(results.tenants.iter().map(progress).sum::<f64>() > 93.0, "{results}");
    }
}

#[test]
fn floors_that_never_meet_cost_no_frame() {
    for joins in ["3s", "4s"] {
        let first = background("first", 0.5, &format!(r#"leaves: "2.9s", {}"#, floor(55)));
        let second = background("second", 0.5, &format!(r#"joins: "{joins}", {}"#, floor(55)));
        let results = run(RUN, &[DETECTOR, &first, &second]);
        assert_eq!(results.deadline_misses(), 0, "{results}");
        assert!(results.tenants[1..].iter().all(|it| it.floor_held == Some(true)), "{results}");
    }
}

#[test]
fn a_floor_with_no_work_costs_no_frame_even_if_floors_exceed_the_card() {
    let rare = background("rare", 0.5, &floor(55)).replace("Backlogged", r#"At(["7s"])"#);
    let results = run(RUN, &[DETECTOR, &rare, &background("vlm", 0.5, &floor(50))]);
    assert_eq!((results.deadline_misses(), results.tenants[2].floor_held), (0, Some(true)), "{results}");
}

#[test]
fn uneven_pieces_that_need_slack_are_never_forced_into_a_frame() {
    let work = r#"Kernels([Timed(solo: "24ms"), Timed(solo: "10ms")])"#;
    let results =
        run(RUN, &[DETECTOR, &format!(r#"name: "b", arrivals: Backlogged, work: {work}, {}"#, floor(10))]);
    assert_eq!((results.deadline_misses(), results.tenants[1].floor_held), (0, Some(true)), "{results}");
}

#[test]
fn a_long_window_is_kept_in_the_gaps() {
    let low = background("low", 2.0, &format!(r#"progress_window: "60s", {}"#, floor(20)));
    let tenants =
        run(r#"duration: "120s""#, &[DETECTOR, &low, &background("high", 2.0, "priority: 5")]).tenants;
    assert!(p99(&tenants[0]) < 13.1 && tenants[1].floor_held == Some(true), "{tenants:?}");
}

#[test]
fn the_slack_of_many_staggered_tenants_keeps_a_floor() {
    let camera = |index: u32| {
        let work = r#"arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "214us", pieces: 1)"#;
        format!(r#"name: "camera{index}", joins: "{}us", {work}"#, index * 471)
    };
    let tenants: Vec<_> = (0..70).map(camera).chain([background("vlm", 0.5, &floor(20))]).collect();
    let results = run(r#"duration: "2s""#, &tenants.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!((results.deadline_misses(), results.tenants[70].floor_held), (0, Some(true)));
}

#[test]
fn a_long_piece_starts_in_time_among_floors_that_are_always_due() {
    let tenant = |name: &str, work: &str, percent: f64, window: &str| {
        let floor = format!(r#"minimum_background_progress_pct: {percent}, progress_window: "{window}""#);
        format!(r#"name: "{name}", arrivals: Backlogged, work: Kernels([{work}]), {floor}"#)
    };
    let tenants = [
        tenant("a", r#"Timed(solo: "33.6ms", pieces: 34), Timed(solo: "35.2ms", pieces: 4)"#, 6.2, "100ms"),
        tenant("b", r#"Timed(solo: "1.9ms"), Timed(solo: "850us")"#, 14.4, "1s"),
        tenant("long", r#"Timed(solo: "45.3ms")"#, 13.9, "100ms"),
    ];
    let results = run(RUN, &tenants.each_ref().map(String::as_str));
    assert!(results.tenants.iter().all(|it| it.floor_held == Some(true)), "{results}");
}

#[test]
fn a_floor_of_long_pieces_takes_little_more_than_it_asks() {
    let greedy =
        r#"name: "a", arrivals: Backlogged, deadline: "100ms", work: Timed(solo: "20ms", pieces: 200)"#;
    for percent in [10, 20, 40] {
        let tenants = run(RUN, &[greedy, &background("b", 10.0, &floor(percent))]).tenants;
        assert_eq!(tenants[1].floor_held, Some(true));
        assert!(progress(&tenants[1]) <= f64::from(percent) * 1.15 + 1.0, "{tenants:?}");
    }
}

#[test]
fn a_job_of_many_seconds_alone_makes_progress_in_every_window() {
    let long =
        format!(r#"name: "a", arrivals: Backlogged, work: Timed(solo: "20s", pieces: 2000), {}"#, floor(90));
    for policy in ["Native", "Priority", "Sliced"] {
        let results = run(&format!(r#"duration: "10s", policy: {policy}"#), &[&long]);
        assert!(
            results.tenants[0].floor_held == Some(true) && progress(&results.tenants[0]) > 99.0,
            "{results}"
        );
    }
}

#[test]
fn a_tenant_that_never_gets_its_memory_back_or_never_ends_a_job_is_told_which() {
    let low = background("low", 1.0, r#"vram: "5GiB""#);
    let high = background("high", 1.0, r#"vram: "5GiB", priority: 5, joins: "1s""#);
    let text = run(r#"duration: "10s""#, &[&low, &high]).to_string();
    assert!(text.starts_with("NOT OK") && text.contains("with no room for it in VRAM"), "{text}");

    let camera =
        r#"name: "a", arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "30ms", pieces: 100)"#;
    let slow = r#"name: "b", arrivals: Backlogged, work: Timed(solo: "3s", pieces: 6000)"#;
    let text = run(r#"duration: "10s""#, &[camera, slow]).to_string();
    assert!(text.starts_with("NOT OK") && text.contains("too small to end a job"), "{text}");
}

#[test]
fn a_floor_that_copies_between_short_kernels_holds_beside_a_floor_of_long_ones() {
    let work = r#"Kernels([CopyToDevice("10MB"), Timed(solo: "2.6ms")])"#;
    let short = format!(r#"name: "a", arrivals: Backlogged, work: {work}, {}"#, floor(15));
    let results = run(RUN, &[&short, &background("b", 45.0, &floor(27))]);
    assert!(results.tenants.iter().all(|it| it.floor_held == Some(true)), "{results}");
}
