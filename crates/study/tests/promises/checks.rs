//! What `check` says of particular scenarios, and that its remedies work.

use cotenant_study::check::{Assessment, ConflictKind, check};

use crate::slices::{DETECTOR, background, floor};
use crate::{run, scenario};

const RUN: &str = r#"duration: "5s""#;

fn checked(fields: &str, tenants: &[&str]) -> Assessment {
    check(&scenario(fields, tenants)).unwrap()
}

fn kinds(assessment: &Assessment) -> Vec<ConflictKind> {
    assessment.conflicts.iter().map(|conflict| conflict.kind).collect()
}

#[test]
fn the_longest_safe_piece_is_safe_and_not_far_from_the_limit() {
    let uncut = checked(RUN, &[DETECTOR, &background("vlm", 90.0, &floor(20))]);
    let piece = uncut.conflicts[0].longest_safe_piece_ms.unwrap();
    // A piece can fill the 20 ms gap and the next frame's 20 ms of slack.
    assert!((20.0..40.0).contains(&piece), "{uncut}");
    let cut = background("vlm", piece, &floor(20));
    assert!(checked(RUN, &[DETECTOR, &cut]).holds);
    assert_eq!(run(RUN, &[DETECTOR, &cut]).deadline_misses(), 0);
}

#[test]
fn a_floor_above_what_is_left_is_lowered() {
    let assessment = checked(RUN, &[DETECTOR, &background("vlm", 0.5, &floor(70))]);
    assert!(
        assessment.conflicts[0].remedies.iter().any(|it| it.contains(r#"floor of "vlm" to 5"#)),
        "{assessment}"
    );
}

#[test]
fn partitions_are_judged_as_written() {
    let within = |sms: u32| checked(RUN, &[&format!("{DETECTOR}, sms: Count({sms})")]);
    assert_eq!((kinds(&within(10)), kinds(&within(20))), (vec![ConflictKind::Deadline], vec![]));

    let small = background("vlm", 0.5, &format!("sms: Count(4), {}", floor(20)));
    assert_eq!(kinds(&checked(RUN, &[&format!("{DETECTOR}, sms: Rest"), &small])), [ConflictKind::Floor]);
}

#[test]
fn without_slices_nothing_is_promised_beside_a_backlog() {
    let assessment = checked(&format!("{RUN}, policy: Priority"), &[DETECTOR, &background("vlm", 0.5, "")]);
    assert_eq!(assessment.conflicts[0].remedies, ["set `policy: Sliced`"]);
}

#[test]
fn tenants_that_follow_each_other_do_not_conflict() {
    let heavy = DETECTOR.replace("13ms", "25ms") + r#", vram: "5GiB""#;
    let second = |joins: &str| heavy.replace("detector", "second") + &format!(r#", joins: "{joins}""#);
    let first = heavy.clone() + r#", leaves: "2s""#;
    assert!(checked(RUN, &[&first, &second("2100ms")]).holds);
    assert_eq!(kinds(&checked(RUN, &[&first, &second("1s")]))[0], ConflictKind::Vram);
}

#[test]
fn long_deadlines_and_spaced_bursts_are_no_conflict() {
    let patient = checked(RUN, &[&DETECTOR.replace(r#"deadline: "33ms""#, r#"deadline: "1h""#)]);
    assert!(patient.tenants[0].slack_ms > Some(3_599_000.0), "{patient}");
    let bursts = DETECTOR.replace(r#"Every("33ms")"#, r#"Bursts(every: "200ms", size: 3, gap: "20ms")"#);
    assert!(checked(RUN, &[&bursts]).holds);
}

/// Asserts that `check` says that the last of `tenants` will starve, and that it then does.
#[track_caller]
fn starved(tenants: &[&str]) -> Assessment {
    let (assessment, results) = (checked(RUN, tenants), run(RUN, tenants));
    assert_eq!(kinds(&assessment), [ConflictKind::Starvation], "{assessment}");
    assert!(results.tenants.last().unwrap().completed <= 1, "{results}");
    assessment
}

#[test]
fn background_starves_only_if_its_piece_must_cost_a_deadline() {
    let uncut = starved(&[DETECTOR, &background("vlm", 90.0, "")]);
    assert!(uncut.conflicts[0].remedies[1].contains("`process` of its own"), "{uncut}");
    accepted(&[DETECTOR, &background("vlm", 90.0, r#"process: "other""#)]);
    accepted(&[DETECTOR, &background("vlm", uncut.conflicts[0].longest_safe_piece_ms.unwrap(), "")]);
    // It fits no gap of 20 ms, and takes the next frame's slack.
    let in_slack = [DETECTOR, &background("vlm", 30.0, "")];
    accepted(&in_slack);
    assert!(checked(RUN, &in_slack).tenants[0].slack_ms < Some(10.0));
    // Half of the card is not enough for these frames.
    starved(&[&DETECTOR.replace("13ms", "20ms"), &background("vlm", 90.0, r#"process: "other""#)]);
}

#[test]
fn the_largest_request_counts() {
    let sized = |size: u32| {
        format!(
            r#"name: "llm", arrivals: At(["0s", ("1s", {size}), "2s"]), work: Timed(solo: "60ms", pieces: 10)"#
        )
    };
    accepted(&[DETECTOR, &sized(4)]);
    let large = starved(&[DETECTOR, &sized(10)]);
    assert!(large.conflicts[0].problem.contains("its largest job takes 60 ms"), "{large}");
    let late = checked(RUN, &[&format!(r#"{}, deadline: "100ms""#, sized(2))]);
    assert!(late.conflicts[0].problem.contains("its largest job takes 120 ms"), "{late}");
}

#[test]
fn what_the_scheduler_overlaps_or_reorders_is_no_conflict() {
    let cases = "audio copy one-long-kernel one-big-job idle-card plan-starves two-processes two-processes-floor \
        small-kernels host-gaps prio-slack background-only";
    for name in cases.split_whitespace() {
        let path = format!("{}/tests/promises/cases/{name}.ron", env!("CARGO_MANIFEST_DIR"));
        let assessment = check(&cotenant_scenario::load(path).unwrap()).unwrap();
        assert!(assessment.holds && assessment.notes.is_empty(), "{name}: {assessment}");
    }
}

/// Asserts that `check` accepts the tenants, and that they then run clean.
#[track_caller]
fn accepted(tenants: &[&str]) {
    let assessment = checked(RUN, tenants);
    assert!(assessment.holds && assessment.notes.is_empty(), "{assessment}");
    let results = run(RUN, tenants);
    assert!(results.verdict().ok && results.tenants.iter().all(|it| it.completed > 0), "{results}");
}

#[test]
fn a_floor_is_no_conflict_with_tenants_that_it_never_meets() {
    let uncut = |times: &str| {
        format!(
            r#"name: "vlm", arrivals: Backlogged, work: Timed(solo: "90ms", pieces: 1), {}, {times}"#,
            floor(60)
        )
    };
    let detector = |times: &str| format!("{DETECTOR}, {times}");
    accepted(&[&detector(r#"leaves: "2s""#), &uncut(r#"joins: "2s""#)]);
    accepted(&[&detector(r#"joins: "2500ms""#), &uncut(r#"leaves: "2s""#)]);
    accepted(&[&uncut(r#"leaves: "2s""#), &uncut(r#"joins: "2500ms""#).replace("vlm", "next")]);
    assert!(!checked(RUN, &[&detector(r#"leaves: "2s""#), &uncut(r#"joins: "1s""#)]).holds);

    let hasty = checked(RUN, &[&detector(r#"joins: "2s""#), &uncut(r#"leaves: "2s""#)]);
    assert!(hasty.conflicts[0].remedies[0].starts_with(r#"let "detector" join at"#), "{hasty}");
}

#[test]
fn a_floor_outlasts_foregrounds_that_follow_each_other() {
    let first = format!(r#"{DETECTOR}, leaves: "2s""#);
    let second = DETECTOR.replace("detector", "second") + r#", joins: "2100ms""#;
    accepted(&[&first, &second, &background("vlm", 0.5, &floor(40))]);
    let greedy = checked(RUN, &[&first, &second, &background("vlm", 0.5, &floor(70))]);
    assert_eq!(kinds(&greedy), [ConflictKind::Deadline; 2]);
}

#[test]
fn partitions_that_take_turns_do_not_slow_each_other() {
    let tenant = |name: &str, sms: &str| {
        format!(
            r#"name: "{name}", process: "{name}", sms: {sms}, arrivals: Every("10ms"), deadline: "10ms", work: Timed(solo: "1ms", pieces: 10)"#
        )
    };
    accepted(&[&tenant("a", "Count(20)"), &tenant("b", "Rest")]);
}

#[test]
fn a_tenant_larger_than_the_budget_is_in_nobody_elses_way() {
    let tenants = [&background("huge", 0.5, r#"vram: "7GiB""#), &*format!(r#"{DETECTOR}, vram: "1GiB""#)];
    let assessment = checked(&format!(r#"{RUN}, vram_budget: "4GiB""#), &tenants);
    assert_eq!(assessment.conflicts.iter().map(|it| &it.tenant).collect::<Vec<_>>(), ["huge"]);
}

#[test]
fn only_those_that_must_be_cut_are_told_to_be() {
    let urgent =
        r#"name: "urgent", arrivals: At(["1s"]), deadline: "15ms", work: Timed(solo: "10ms", pieces: 1)"#;
    let assessment = checked(RUN, &[urgent, &background("vlm", 90.0, "")]);
    assert!(assessment.conflicts[0].remedies[0].starts_with(r#"cut the work of "vlm" into"#), "{assessment}");
}

#[test]
fn slices_that_are_too_long_for_an_unannounced_job_are_shortened() {
    let urgent =
        r#"name: "urgent", arrivals: At(["1s"]), deadline: "2ms", work: Timed(solo: "1ms", pieces: 1)"#;
    let assessment = checked(RUN, &[urgent, &background("vlm", 0.1, "")]);
    assert!(assessment.conflicts[0].problem.contains("with the next slice"), "{assessment}");
    assert_eq!(assessment.conflicts[0].remedies[0], r#"set `slice: "250us"`"#);
}

#[test]
fn a_burst_that_overflows_its_queue_is_blamed_on_the_queue() {
    let bursts = r#"name: "a", arrivals: Bursts(every: "1s", size: 3), deadline: "100ms", queue: Latest, work: Timed(solo: "10ms", pieces: 1)"#;
    let assessment = checked(RUN, &[bursts, &background("vlm", 90.0, "")]);
    assert!(assessment.conflicts[0].problem.contains("its queue"), "{assessment}");
}

/// The time that the first remedy of that `form` ends in.
fn suggested<'a>(assessment: &'a Assessment, form: &str) -> &'a str {
    let mut remedies = assessment.conflicts.iter().flat_map(|conflict| &conflict.remedies);
    remedies.find_map(|remedy| remedy.strip_prefix(form)).unwrap_or_else(|| panic!("{assessment}"))
}

#[test]
fn a_deadline_beyond_the_next_burst_gains_all_the_time_that_it_adds() {
    let slack = |deadline: &str| {
        let fields =
            r#"name: "a", arrivals: Bursts(every: "100ms", size: 2), work: Timed(solo: "20ms", pieces: 1)"#;
        checked(RUN, &[&format!(r#"{fields}, deadline: "{deadline}""#)]).tenants[0].slack_ms.unwrap()
    };
    assert!((slack("110ms") - slack("100ms") - 10.0).abs() < 0.01);
}

#[test]
fn the_deadline_suggested_for_listed_arrivals_is_accepted() {
    let listed = |deadline: &str| {
        let arrivals = r#"At(["0ms", "0ms", "26ms", "26ms", "52ms", "52ms", "78ms", "78ms"])"#;
        format!(
            r#"name: "a", arrivals: {arrivals}, deadline: "{deadline}", work: Timed(solo: "5ms", pieces: 1)"#
        )
    };
    let coarse = background("vlm", 17.0, "");
    let assessment = checked(RUN, &[&listed("26ms"), &coarse]);
    accepted(&[&listed(suggested(&assessment, r#"give "a" a deadline of "#)), &coarse]);
}

#[test]
fn jobs_that_pile_up_behind_a_load_are_blamed_on_it() {
    let newcomer = |load: &str| {
        DETECTOR.replace("detector", "newcomer") + &format!(r#", joins: "1s", load_time: "{load}""#)
    };
    let assessment = checked(RUN, &[DETECTOR, &newcomer("1s")]);
    assert!(assessment.conflicts[0].problem.contains(r#"jobs of "newcomer" pile up"#), "{assessment}");
    accepted(&[DETECTOR, &newcomer(suggested(&assessment, r#"shorten the `load_time` of "newcomer" to "#))]);
}

#[test]
fn small_kernels_count_for_the_sms_that_they_take() {
    let with_blocks = |blocks: u32| {
        let work = format!("Kernels([(blocks: {blocks}, threads: 256, flops: {blocks}e7, repeat: 100)])");
        ["a", "b", "c", "d", "e"]
            .map(|name| format!(r#"name: "{name}", arrivals: Every("10ms"), deadline: "10ms", work: {work}"#))
    };
    accepted(&with_blocks(2).each_ref().map(String::as_str));
    let wide = with_blocks(40);
    let wide = wide.each_ref().map(String::as_str);
    assert!(!checked(RUN, &wide).holds && run(RUN, &wide).deadline_misses() > 0);
}

#[test]
fn a_frame_is_allowed_the_clock_that_the_power_cap_leaves_it() {
    let prefill = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scenarios/workloads/llm-prefill.ron");
    let frames = r#"name: "frames", arrivals: Every("20ms"), deadline: "4.87ms", work: Timed(solo: "4.7ms", pieces: 1)"#;
    let beside = |work: &str| {
        let tenants = format!(r#"[({frames}), (name: "other", arrivals: Backlogged, work: {work})]"#);
        let text = format!(r#"Scenario(device: "h200", duration: "1s", tenants: {tenants})"#);
        let spec = cotenant_scenario::parse(&text, "test.ron", std::path::Path::new(".")).unwrap();
        (check(&spec).unwrap().holds, crate::simulate(&spec, ()).0.deadline_misses() == 0)
    };
    assert_eq!(beside(r#"Timed(solo: "10ms", pieces: 20)"#), (true, true));
    assert_eq!(beside(&format!("File({prefill:?})")), (false, false));
}
