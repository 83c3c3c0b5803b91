//! `cotenant check`.

use crate::support::Sandbox;

#[test]
fn accepts_work_that_can_be_cut() {
    for example in ["detector", "gate-m3-floor", "detector-small-partition"] {
        Sandbox::new().run(&["check", example]).exits(0).prints("can all hold");
    }
}

#[test]
fn explains_why_uncut_work_cannot_share() {
    let sandbox = Sandbox::new();
    sandbox.run(&["check", "gate-m3-uncut"]).exits(1).prints("94.5 ms at a time").prints("pieces of at most");
    let assessment = sandbox.run(&["check", "gate-m3-uncut", "--json"]).exits(1).json();
    assert_eq!(assessment["conflicts"][0]["kind"], "deadline");
    assert!(assessment["conflicts"][0]["longest_safe_piece_ms"].as_f64().unwrap() > 1.0);
}

#[test]
fn names_who_does_not_fit_in_memory() {
    Sandbox::new().run(&["check", "detector", "--set", "vram_budget=5GiB"]).exits(1).prints("5296MiB");
}

/// The conflicts of a scenario that is rejected, but is accepted and runs clean once `eased`.
fn is_rejected_until(eased: &str, tenants: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write(
        "s.ron",
        format!(r#"Scenario(device: "rtx3070-laptop", duration: "3s", tenants: [{tenants}])"#),
    );
    let assessment = sandbox.run(&["check", "s.ron", "--json"]).exits(1).json();
    sandbox.run(&["check", "s.ron", "--set", eased]).exits(0);
    sandbox.run(&["run", "s.ron", "--set", eased]).exits(0).prints("no deadline was missed");
    assessment["conflicts"].to_string()
}

#[test]
fn allows_for_host_gaps_that_slices_expose() {
    let conflicts = is_rejected_until(
        "f.deadline=19ms",
        r#"(name: "f", arrivals: Every("20ms"), deadline: "9.8ms", work: Timed(solo: "3ms", pieces: 1, repeat: 2, host_gap: "3ms")),
        (name: "b", process: "p", arrivals: Backlogged, work: Timed(solo: "1ms", pieces: 1))"#,
    );
    assert!(conflicts.contains("when cut into slices"), "{conflicts}");
    is_rejected_until(
        "b.minimum_background_progress_pct=40",
        r#"(name: "f", arrivals: Every(period: "33ms", jitter: "9ms"), deadline: "33ms", work: Timed(solo: "3ms", pieces: 1)),
        (name: "b", arrivals: Backlogged, minimum_background_progress_pct: 85,
            work: Timed(solo: "1ms", pieces: 1, repeat: 47, host_gap: "1.5ms"))"#,
    );
}

#[test]
fn allows_for_a_less_urgent_job_that_overtook_a_long_piece() {
    is_rejected_until(
        "urgent.deadline=55ms",
        r#"(name: "lax", arrivals: Bursts(every: "100ms", size: 2, gap: "16667us"), deadline: "200ms", joins: "27205us",
            work: Timed(solo: "3971us", pieces: 2)),
        (name: "urgent", arrivals: Bursts(every: "100ms", size: 2, gap: "100us"), deadline: "50ms", joins: "43876us",
            work: Timed(solo: "18419us", pieces: 8)),
        (name: "b", arrivals: Backlogged, work: Timed(solo: "105176us", pieces: 11))"#,
    );
}
