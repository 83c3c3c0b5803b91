//! `cotenant sweep`.

use crate::support::{Outcome, Sandbox};

fn sweep(sandbox: &Sandbox, args: &[&str]) -> Outcome {
    sandbox.run(&[&["sweep", "detector-poisson", "--duration", "300ms"], args].concat())
}

#[test]
fn every_combination_and_seed_gets_rows_in_the_same_order_on_any_number_of_threads() {
    let sandbox = Sandbox::new();
    let on = |threads| {
        let args = [
            "--vary",
            "policy=Priority,Sliced",
            "--vary",
            "slice=1ms..3ms:1ms",
            "--seeds",
            "2",
            "-j",
            threads,
        ];
        sweep(&sandbox, &args).exits(0).stdout
    };
    let csv = on("1");
    assert_eq!(csv, on("5"));
    let lines: Vec<_> = csv.lines().collect();
    assert_eq!(lines.len(), 1 + 2 * 3 * 2 * 2);
    assert!(lines[0].starts_with("policy,slice,seed,tenant,"));
    assert!(lines[1].starts_with("Priority,1ms,1,detector,") && lines[24].starts_with("Sliced,3ms,2,vlm,"));
}

#[test]
fn a_run_of_a_sweep_is_what_run_gives() {
    let sandbox = Sandbox::new();
    sweep(&sandbox, &["--vary", "vlm.work.pieces=9,90", "--vary", "seed=7", "-o", "out.json"]).exits(0);
    let swept: serde_json::Value = serde_json::from_str(&sandbox.read("out.json")).unwrap();
    let args = [
        "run",
        "detector-poisson",
        "--duration",
        "300ms",
        "--seed",
        "7",
        "--set",
        "vlm.work.pieces=90",
        "--json",
    ];
    assert_eq!(swept["runs"][1]["values"]["vlm.work.pieces"], 90);
    assert_eq!(swept["runs"][1]["results"], sandbox.run(&args).json());
}

#[test]
fn names_that_look_like_formulas_stay_text() {
    sweep(&Sandbox::new(), &["--set", r#"vlm.name="=SUM(1,2)""#]).exits(0).prints(r#","'=SUM(1,2)","#);
}

#[test]
fn a_combination_that_does_not_fit_the_card_gets_a_row_that_says_so() {
    let sandbox = Sandbox::new();
    sweep(&sandbox, &["--vary", "vlm.sms=8,64"])
        .exits(0)
        .prints("64 SMs are asked for")
        .complains("1 of the 2 runs");
    sweep(&sandbox, &["--vary", "vlm.sms=64", "-o", "out.csv"]).exits(2).complains("none of the runs");
    assert!(!sandbox.path("out.csv").exists());
}

#[test]
fn mistakes_and_oversized_sweeps_are_refused_before_anything_runs() {
    for (args, complaint) in [
        (&["--vary", "vlm.wrk=1"][..], "did you mean `work`"),
        (&["--vary", "slice=1ms,fast"], "fast"),
        (&["--vary", "slice=1ms..5ms"], "needs a step"),
        (&["--vary", "slice=1ms", "--vary", "slice=2ms"], "varied twice"),
        (&["--vary", "vlm.priority=1..1000", "--seeds", "1000"], "1000000 runs"),
    ] {
        assert_eq!(sweep(&Sandbox::new(), args).exits(2).complains(complaint).stdout, "");
    }
}
