//! The governor's promises where eviction goes by priority alone, one case at a time.

use cotenant_report::{Results, VramAction};

use crate::run;

const RUN: &str = r#"duration: "3s", vram_budget: "6GiB""#;

fn tenant(name: &str, priority: u32, gib: u32, more: &str) -> String {
    format!(
        r#"name: "{name}", priority: {priority}, vram: "{gib}GiB", yield_after: Never, max_wait: Never,
           arrivals: Every("100ms"), work: Timed(solo: "10ms", pieces: 1), {more}"#
    )
}

fn evictions(results: &Results) -> Vec<u64> {
    results.tenants.iter().map(|tenant| tenant.evictions).collect()
}

/// When `name` was admitted, in whole milliseconds.
fn admissions(results: &Results, name: &str) -> Vec<u64> {
    let admitted =
        results.vram.decisions.iter().filter(|it| it.tenant == name && it.action == VramAction::Admitted);
    admitted.map(|it| (it.at_s * 1e3) as u64).collect()
}

#[test]
fn a_victim_finishes_its_job_and_returns_when_there_is_room() {
    let game = tenant("game", 9, 4, r#"joins: "1005ms", leaves: "2s""#);
    let results =
        run(RUN, &[&tenant("low", 1, 1, ""), &tenant("big", 2, 4, "").replace("10ms", "30ms"), &game]);
    assert_eq!(evictions(&results), [0, 1, 0], "the lowest is spared, since it would not have been enough");
    // Its job ends at 1030 ms, and the 3 GiB that are short take 270 ms over this card's link.
    assert!((1295..1320).contains(&admissions(&results, "game")[0]), "{results}");
    assert!((2000..2020).contains(&admissions(&results, "big")[1]), "{results}");
    assert_eq!((results.tenants[1].dropped, results.vram.peak_mib), (0, 6 * 1024));
}

#[test]
fn a_request_that_cannot_fit_evicts_nobody() {
    let (pinned, low) = (tenant("pinned", 1, 3, "pinned: true"), tenant("low", 1, 2, ""));
    let results = run(RUN, &[&pinned, &low, &tenant("late", 9, 4, r#"joins: "1s", patience: "500ms""#)]);
    assert_eq!((evictions(&results), results.tenants[2].refusals), (vec![0, 0, 0], 1));
    assert!(results.vram.decisions.iter().any(|it| it.action == VramAction::Refused && it.at_s == 1.5));
}

#[test]
fn waiting_requests_are_served_by_priority() {
    let holder = tenant("holder", 9, 6, r#"leaves: "1s""#);
    let (early, urgent) =
        (tenant("early", 1, 4, r#"joins: "100ms""#), tenant("urgent", 2, 4, r#"joins: "200ms""#));
    let results = run(RUN, &[&holder, &early, &urgent]);
    assert_eq!((admissions(&results, "early").len(), admissions(&results, "urgent").len()), (0, 1));
}

#[test]
fn memory_counts_until_it_is_seen_free() {
    let fields = format!(r#"{RUN}, faults: [(kind: LateReleases("700ms"))]"#);
    let results = run(&fields, &[&tenant("low", 1, 4, ""), &tenant("high", 2, 4, r#"joins: "1050ms""#)]);
    assert!(admissions(&results, "high")[0] >= 1750, "{results}");
}

#[test]
fn a_failed_release_is_tried_again() {
    let fields = format!(r#"{RUN}, faults: [(kind: FailedReleases, until: "1300ms")]"#);
    let results = run(&fields, &[&tenant("low", 1, 4, ""), &tenant("high", 2, 4, r#"joins: "1050ms""#)]);
    assert!((1300..2000).contains(&admissions(&results, "high")[0]), "{results}");
}

#[test]
fn a_tenant_that_has_just_loaded_or_returned_stays_a_while() {
    let visitor =
        |name: &str, at: u32| tenant(name, 2, 4, &format!(r#"joins: "{at}ms", leaves: "{}ms""#, at + 900));
    let low = tenant("low", 1, 4, r#"min_residency: "450ms""#);
    let results = run(RUN, &[&low, &visitor("first", 50), &visitor("second", 1_500)]);
    // The swap takes 180 ms.
    assert!((625..650).contains(&admissions(&results, "first")[0]), "{results}");
    assert!(admissions(&results, "second")[0] >= admissions(&results, "low")[1] + 1_000, "{results}");
}

#[test]
fn outsiders_take_from_what_the_card_has() {
    let fields = format!(r#"{RUN}, faults: [(kind: Outsider("5GiB"), until: "2s")]"#);
    let results = run(&fields, &[&tenant("late", 1, 4, r#"joins: "1s""#)]);
    assert_eq!((admissions(&results, "late"), results.vram.out_of_memory), (vec![2_000], 0));
}

#[test]
fn further_processes_are_charged_their_contexts() {
    let (a, b) = (tenant("a", 1, 3, r#"process: "a""#), tenant("b", 1, 3, r#"process: "b""#));
    assert_eq!(run(RUN, &[&a, &b]).tenants[1].refusals, 1);
    assert_eq!(run(RUN, &[&tenant("a", 1, 3, ""), &tenant("b", 1, 3, "")]).tenants[1].refusals, 0);
}
