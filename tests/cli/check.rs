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
