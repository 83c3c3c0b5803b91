//! `run`, and the commands that read what it writes.

use std::io::Write;
use std::process::Stdio;

use crate::support::{Outcome, Sandbox, in_repository};

/// Two seconds of the example with random arrivals.
fn run(sandbox: &Sandbox, args: &[&str]) -> Outcome {
    sandbox.run(&[&["run", "detector-poisson", "--duration", "2s"], args].concat())
}

#[test]
fn json_has_the_documented_fields() {
    let results = run(&Sandbox::new(), &["--json"]).exits(0).complains("warning").json();
    let tenant =
        ["granted_sms", "arrived", "completed", "dropped", "deadline_misses", "evictions", "refusals"];
    let figures =
        ["latency_ms/p50", "latency_ms/p99", "latency_ms/max", "progress_pct", "min_window_progress_pct"];
    let pointers = tenant.iter().chain(&figures).map(|field| format!("/tenants/1/{field}"));
    for pointer in pointers.chain(["/blocks", "/vram/budget_mib", "/vram/peak_mib"].map(String::from)) {
        assert!(results.pointer(&pointer).is_some_and(|value| value.is_number()), "{pointer}");
    }
    assert_eq!(results["vram"]["budget_mib"], 7168);
}

#[test]
fn flags_override_the_scenario_and_are_checked() {
    let sandbox = Sandbox::new();
    let results =
        run(&sandbox, &["--json", "--policy", "priority", "--device", "h200", "--seed", "7"]).exits(0).json();
    assert_eq!(
        [&results["policy"], &results["sms"], &results["seed"]].map(|it| it.to_string()),
        ["\"priority\"", "132", "7"]
    );
    run(&sandbox, &["--set", "vlm.sms=64"]).exits(2).complains("vlm.sms=64");
    run(&sandbox, &["--device", "h2000"]).exits(2).complains("did you mean `h200`?");
    sandbox.run(&["run", "detector", "--duration", "-1s"]).exits(2).complains("negative");
}

#[test]
fn a_device_flag_is_relative_to_the_working_directory() {
    let sandbox = Sandbox::new();
    sandbox.write("card.ron", sandbox.run(&["devices", "h200", "--ron"]).stdout);
    sandbox.run(&["init", "elsewhere/s.ron"]).exits(0);
    let outcome =
        sandbox.run(&["run", "elsewhere/s.ron", "--device", "card.ron", "--duration", "1s", "--json"]);
    assert_eq!(outcome.exits(0).json()["sms"], 132);
}

#[test]
fn the_same_seed_gives_the_same_bytes() {
    let sandbox = Sandbox::new();
    let bytes = |seed| {
        (run(&sandbox, &["--json", "--seed", seed, "--log", "log"]).exits(0).stdout, sandbox.read("log"))
    };
    assert!(bytes("1") == bytes("1"));
    assert!(bytes("1").1.lines().skip(1).ne(bytes("2").1.lines().skip(1)));
}

#[test]
fn a_log_replays_and_reports_the_same_results() {
    let sandbox = Sandbox::new();
    let printed = run(&sandbox, &["--json", "--log", "run.log.gz", "-o", "saved.json"]).exits(0).stdout;
    assert_eq!(sandbox.read("saved.json"), printed);
    assert_eq!(sandbox.run(&["report", "run.log.gz", "--json"]).exits(0).stdout, printed);
    sandbox.run(&["replay", "run.log.gz"]).exits(0);
    sandbox.run(&["replay", "saved.json"]).exits(2).complains("saved.json");
}

#[test]
fn a_stored_log_gives_the_same_page_and_trace_as_its_run() {
    let sandbox = Sandbox::new();
    run(&sandbox, &["--log", "run.log", "--html", "run.html", "--trace", "run.trace"]).exits(0);
    sandbox.run(&["report", "run.log", "--html", "report.html", "--trace", "report.trace"]).exits(0);
    for kind in ["html", "trace"] {
        let written = sandbox.read(&format!("run.{kind}"));
        assert!(written.contains("detector") && written == sandbox.read(&format!("report.{kind}")), "{kind}");
    }
    sandbox.run(&["compare", "run.log", "run.log", "--html", "compare.html"]).exits(0);
    assert!(sandbox.read("compare.html").contains("detector"));
}

#[test]
fn a_log_that_breaks_a_promise_fails_its_report() {
    let sandbox = Sandbox::new();
    run(&sandbox, &["--log", "run.log"]).exits(0);
    sandbox.write(
        "run.log",
        sandbox.read("run.log").replacen("\"budget\":7516192768", "\"budget\":5000000000", 1),
    );
    sandbox.run(&["report", "run.log"]).exits(1).complains("Budget").prints("NOT OK: the scheduler broke");
}

#[test]
fn replay_finds_a_changed_command() {
    let sandbox = Sandbox::new();
    run(&sandbox, &["--log", "run.log"]).exits(0);
    sandbox.write("run.log", sandbox.read("run.log").replacen("\"deadline\"}", "\"spare\"}", 1));
    sandbox.run(&["replay", "run.log"]).exits(1).prints("differs");
}

#[test]
fn compare_judges_by_the_tolerance() {
    let sandbox = Sandbox::new();
    sandbox.run(&["run", "rtx3070-compute", "-o", "a.json"]).exits(0);
    sandbox.run(&["run", "rtx3070-compute", "-o", "b.json", "--set", "compute.work.flops=4e11"]).exits(0);
    sandbox.run(&["compare", "a.json", "b.json"]).exits(0);
    sandbox.run(&["compare", "a.json", "b.json", "--tolerance", "1%"]).exits(1).prints("p99");
    sandbox.run(&["compare", "a.json", "b.json", "--tolerance", "NaN"]).exits(2);
    sandbox.run(&["compare", "a.json", "absent.json"]).exits(2).complains("absent.json");
}

#[test]
fn only_an_unmet_expectation_fails_a_run_with_misses() {
    let sandbox = Sandbox::new();
    run(&sandbox, &["--policy", "native"]).exits(0).prints("NOT OK");
    let expecting = run(&sandbox, &["--policy", "native", "--json", "--set", "detector.expect.max_misses=0"]);
    assert!(expecting.exits(1).complains("detector: max_misses is 0").json()["tenants"].is_array());
    run(&sandbox, &["--set", "vlm.expect.min_progress_pct=20"]).exits(0);
}

#[test]
fn an_unmet_expectation_is_in_the_verdict_the_saved_results_and_the_page() {
    let sandbox = Sandbox::new();
    let limit = "detector.expect.max_p99=10ms";
    let args =
        ["run", "detector", "--duration", "1s", "--set", limit, "-o", "run.json", "--html", "run.html"];
    let table = sandbox.run(&args).exits(1).prints("detector: max_p99 is 10 ms").stdout;
    assert!(table.starts_with("NOT OK: an expectation is not met.\n"), "{table}");
    assert!(sandbox.read("run.json").contains("unmet_expectations"));
    assert!(sandbox.read("run.html").contains("an expectation is not met"));
}

#[test]
fn a_tenant_that_joins_too_late_is_pointed_out() {
    run(&Sandbox::new(), &["--set", "vlm.joins=2s"]).exits(0).complains("before \"vlm\" can join");
}

#[test]
fn a_dash_reads_results_from_a_pipe() {
    let sandbox = Sandbox::new();
    run(&sandbox, &["-o", "a.json"]).exits(0);
    assert!(sandbox.read("a.json").contains("\"sm_ids\": [0,1,2,"));
    let piped = std::fs::File::open(sandbox.path("a.json")).unwrap();
    Outcome::of(sandbox.command(&["compare", "-", "a.json", "--tolerance", "0"]).stdin(piped)).exits(0);
}

#[test]
fn a_bad_scenario_is_shown_with_its_place() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.ron", "Scenario(\r\n  devise: \"h100\",\r\n)");
    let outcome = sandbox.run(&["run", "bad.ron"]).exits(2).complains("bad.ron:2:3").complains("`device`");
    assert_eq!(outcome.stdout, "");
    sandbox.run(&["run", "absent.ron"]).exits(2).complains("cannot read absent.ron");
    sandbox.run(&["run", "detecter"]).exits(2).complains("`detector`");
}

#[test]
fn outputs_never_replace_the_scenario_or_each_other() {
    let sandbox = Sandbox::new();
    sandbox.run(&["init"]).exits(0);
    sandbox.run(&["run", "scenario.ron", "--log", "./scenario.ron"]).exits(2).complains("already reads");
    run(&sandbox, &["--log", "out", "-o", "out"]).exits(2);
    run(&sandbox, &["--log", "no/such/folder"]).exits(2).complains("cannot write no/such/folder");
    assert_eq!(sandbox.path("").read_dir().unwrap().count(), 1);
}

#[test]
fn a_scenario_can_be_piped_in_and_the_reader_can_leave() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["run", "-", "-o", "out.json"]);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    drop(child.stdout.take());
    let text = std::fs::read(in_repository("scenarios/rtx3070-copy.ron")).unwrap();
    child.stdin.take().unwrap().write_all(&text).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert!(sandbox.read("out.json").contains("\"copy\""));
}

#[test]
fn with_no_card_the_cuda_backend_exits_3() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["run", "detector", "--backend", "cuda"]);
    let outcome = Outcome::of(command.env("CUDA_VISIBLE_DEVICES", "")).exits(3);
    assert_eq!((outcome.stdout.len(), outcome.stderr.lines().count()), (0, 1), "{outcome:?}");
}

#[test]
fn a_job_takes_its_host_gap_and_its_time() {
    let sandbox = Sandbox::new();
    let work = r#"Kernels([Timed(solo: "10ms", pieces: 100, host_gap: "5ms")])"#;
    let tenant = format!(r#"(name: "a", arrivals: Every("1s"), work: {work})"#);
    sandbox.write("s.ron", format!(r#"Scenario(device: "h200", duration: "10s", tenants: [{tenant}])"#));
    let results = sandbox.run(&["run", "s.ron", "--json"]).exits(0).json();
    let longest = results["tenants"][0]["latency_ms"]["max"].as_f64().unwrap();
    assert!((longest - 15.0).abs() < 0.15, "{longest} ms");
}
