//! The CUDA backend, over the stub driver.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use crate::stub_driver::Stubbed;
use crate::support::{Outcome, Sandbox, in_repository};

const BUSY: &str =
    r#"(name: "a", arrivals: Backlogged, work: Timed(solo: "2ms", pieces: 4, memory_pct: 10))"#;
const PARTITIONED: &str =
    r#"(name: "a", sms: Count(8), arrivals: Backlogged, work: Timed(solo: "1ms", pieces: 1))"#;
/// The second tenant is in a worker, and only it has work.
const REMOTE: &str = r#"(name: "idle", joins: "59s", arrivals: Backlogged, work: Timed(solo: "1ms", pieces: 1)),
    (name: "remote", process: "p", arrivals: Backlogged, work: Timed(solo: "2ms", pieces: 4))"#;
const RUN: [&str; 5] = ["run", "s.ron", "--backend", "cuda", "--json"];

fn write(driver: &Stubbed, duration: &str, tenants: &str) {
    driver
        .sandbox
        .write("s.ron", format!(r#"Scenario(device: "h200", duration: "{duration}", tenants: [{tenants}])"#));
}

fn run(driver: &Stubbed, duration: &str, tenants: &str) -> Outcome {
    write(driver, duration, tenants);
    driver.run(&RUN)
}

#[test]
fn an_sm90_card_conforms_and_nothing_leaks() {
    let outcome = Stubbed::new().with("LEAKS", "1").run(&["selftest", "conformance"]);
    outcome.exits(0).prints(" 0 failed, 0 skipped").complains("stub driver: 0 leaks");
}

#[test]
fn an_sm86_card_on_cuda_12_4_conforms() {
    let driver = Stubbed::without(&["cuGreenCtxStreamCreate", "cuOccupancyMaxActiveClusters", "cuMemCreate"]);
    let driver = driver.with("CARD", "sm86").with("VERSION", "12040");
    driver.run(&["selftest", "conformance", "-o", "out"]).exits(0).prints(" 0 failed, 1 skipped");
    assert!(driver.sandbox.read("out/selftest.json").contains("disjoint sets of [10, 10, 20] SMs"));
}

#[test]
fn partitions_do_not_depend_on_how_the_driver_groups_sms() {
    let checks = ["selftest", "conformance/partitions", "conformance/refusals"];
    // More groups than the profile's rule gives, fewer, and none that can be joined.
    for (name, value, sizes) in [
        ("GPCS", "14,14,14,14,14", "[16, 24, 30]"),
        ("GROUPS", "3", "[16, 24, 28]"),
        ("VERSION", "12040", "[16, 24, 28]"),
    ] {
        Stubbed::new().with(name, value).run(&checks).exits(0).prints(&format!("disjoint sets of {sizes}"));
    }
    run(&Stubbed::new().with("GROUPS", "0"), "20ms", PARTITIONED).exits(2).complains("cannot cut these");
    run(&Stubbed::new().with("VERSION", "12040"), "20ms", &PARTITIONED.replace("(8)", "(68)")).exits(0);
}

#[test]
fn a_failed_check_fails_the_suite() {
    let outcome = Stubbed::new().with("FAULT", "wrong:1").run(&["selftest", "conformance/size"]);
    outcome.exits(1).prints("FAILED  conformance/size");
    Sandbox::new().run(&["selftest", "speed"]).exits(2).complains("timing/solo");
    Sandbox::new().run(&["selftest", "--simulate", "h100", "timing/slicing"]).exits(0).prints("1 passed");
}

#[test]
fn a_run_on_the_card_replays() {
    let driver = Stubbed::new();
    write(&driver, "300ms", BUSY);
    let results = driver.run(&[&RUN[..], &["--log", "run.log"]].concat()).exits(0).json();
    assert!(results["tenants"][0]["completed"].as_u64() > Some(0));
    assert_eq!(results["device"], "Stub sm90");
    driver.run(&["replay", "run.log"]).exits(0);
}

#[test]
fn an_unusable_driver_or_card_is_named_in_a_sentence() {
    for (driver, reason) in [
        (Stubbed::without(&["cuLaunchKernelEx"]), "it lacks cuLaunchKernelEx"),
        (Stubbed::new().with("VERSION", "12020"), "it supports CUDA 12.2"),
        (Stubbed::new().with("CARD", "sm75"), "need sm80 or later"),
        (Stubbed::new().with("FAIL", "cuInit:100:1"), "CUDA_ERROR_NO_DEVICE (100)"),
        (Stubbed::new().with("FAIL", "cuInit:226:1"), "cuInit failed with error code 226"),
        (Stubbed::without(&["cuGetErrorName"]).with("FAIL", "cuInit:100:1"), "error code 100"),
    ] {
        assert_eq!(run(&driver, "10ms", BUSY).exits(3).complains(reason).stderr.lines().count(), 1);
    }
}

#[test]
fn an_unknown_error_from_any_call_ends_the_run() {
    let calls = [
        "cuModuleLoadData:226:2",
        "cuMemAlloc_v2:226:3",
        "cuEventRecord:226:45",
        "cuEventQuery:99999:1+",
        "cuStreamQuery:-1:9",
    ];
    for failure in calls {
        let (call, code) = failure.rsplit_once(':').unwrap().0.split_once(':').unwrap();
        let outcome = run(&Stubbed::new().with("FAIL", failure), "5s", BUSY);
        outcome.exits(3).complains(&format!("{call} failed with error code {code}"));
    }
}

#[test]
fn without_green_contexts_only_partitions_are_refused() {
    let driver = Stubbed::without(&["cuGreenCtxCreate"]);
    run(&driver, "20ms", BUSY).exits(0);
    run(&driver, "20ms", PARTITIONED).exits(2).complains("it lacks cuGreenCtxCreate");
}

#[test]
fn sm86_refuses_clusters_before_any_launch() {
    let clustered = r#"(name: "a", arrivals: Backlogged, work: Kernels([(blocks: 8, threads: 64, flops: 1e6, cluster: 2)]))"#;
    let driver = Stubbed::new().with("CARD", "sm86").with("FAIL", "cuLaunchKernelEx:226:1+");
    run(&driver, "10ms", clustered).exits(2).complains("this card is sm86");
}

#[test]
fn a_card_that_refuses_non_portable_clusters_still_opens() {
    for refusal in ["cuFuncSetAttribute:801:2", "cuOccupancyMaxActiveClusters:1:1"] {
        run(&Stubbed::new().with("CARD", "sm120").with("FAIL", refusal), "10ms", BUSY).exits(0);
    }
}

#[test]
fn a_launch_that_lacks_resources_drops_only_its_job() {
    let long = r#"(name: "a", arrivals: At(["0ms", "1ms"]), work: Timed(solo: "50ms", pieces: 1000))"#;
    let results = run(&Stubbed::new().with("FAIL", "cuLaunchKernelEx:701:900"), "2s", long).json();
    assert_eq!([&results["tenants"][0]["dropped"], &results["tenants"][0]["completed"]], [1, 1]);
}

#[test]
fn wrong_output_and_faults_fail_the_run() {
    for (fault, message) in [
        ("wrong:1", "the kernels of \"a\" wrote the wrong output"),
        ("skip:1", "blocks ran where"),
        ("blank:0", "words were copied where"),
        ("crash:1", "CUDA_ERROR_ILLEGAL_ADDRESS"),
    ] {
        run(&Stubbed::new().with("FAULT", fault), "200ms", BUSY).exits(3).complains(message);
    }
}

#[test]
fn a_hung_card_ends_in_an_error() {
    run(&Stubbed::new().with("FAULT", "hang:3"), "60s", BUSY).exits(3).complains("the card is hung");
}

#[test]
fn a_workers_failure_fails_the_run() {
    for (fault, message) in [("abort:3", "a worker process died"), ("crash:3", "ILLEGAL_ADDRESS")] {
        run(&Stubbed::new().with("FAULT", fault), "60s", REMOTE).exits(3).complains(message);
    }
    Sandbox::new().run(&["__cotenant-worker"]).exits(2).complains("only cotenant itself");
}

#[test]
fn workers_die_with_their_parent() {
    let driver = Stubbed::new();
    write(&driver, "60s", REMOTE);
    let mut parent = driver.command(&RUN).stderr(Stdio::piped()).spawn().unwrap();
    let is_child =
        |stat: String| stat.rsplit_once(") ").unwrap().1.split(' ').nth(1) == Some(&parent.id().to_string());
    let stats = || {
        std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| std::fs::read_to_string(entry.ok()?.path().join("stat")).ok())
    };
    let started = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        stats().any(is_child)
    });
    parent.kill().unwrap();
    // The worker holds the same standard error, so this ends only when the worker does.
    let output = parent.wait_with_output().unwrap();
    assert!(started && !output.status.success());
}

#[test]
fn calibration_finds_the_stubs_rates_and_gives_a_usable_profile() {
    for (card, sms, bandwidth) in [("sm90", 68, 2000.0), ("sm86", 40, 400.0)] {
        let driver = Stubbed::new().with("CARD", card);
        let outcome = driver.run(&["calibrate", "-o", "card.ron"]).exits(0);
        assert!(!outcome.stderr.contains("busy") && !outcome.stderr.contains("unsteady"), "{outcome:?}");
        assert!(driver.sandbox.read("card.ron").contains("fp32_gflops_per_sm: Measured(384.0)"));
        let shown = &driver.run(&["devices", "card.ron", "--json"]).exits(0).json()["devices"][0];
        assert!(
            shown["sms"] == sms && shown["bandwidth_gb_s"] == bandwidth && shown["calibrated"] == true,
            "{shown}"
        );
        driver.run(&["run", "detector", "--device", "card.ron", "--duration", "1s"]).exits(0);
    }
}

#[test]
fn calibration_warns_of_a_busy_card_and_of_what_it_cannot_measure() {
    let driver = Stubbed::without(&["cuDevSmResourceSplitByCount"]).with("BUSY", "1");
    let outcome =
        driver.run(&["calibrate"]).exits(0).complains("the card is busy").complains("makes no partitions");
    outcome
        .prints("gb_s_by_sms: Assumed")
        .prints("turn_us: Measured(2000.0)")
        .prints("switch_us: Measured(100.0)");
    driver.run(&["calibrate", "-o", "no/such/card.ron"]).exits(2).complains("cannot write");
}

#[test]
fn calibration_survives_a_small_crowded_card_that_refuses_splits_and_workers() {
    let driver = Stubbed::new().with("CARD", "sm89").with("GPCS", "8,8").with("MIB", "400");
    let driver = driver.with("EXCLUSIVE", "1").with("FAIL", "cuDevSmResourceSplitByCount:1:1+");
    let outcome = driver.run(&["calibrate"]).exits(0).complains("DRAM will seem too fast");
    // The curve ends at this card's SMs, and the cap is that of the nearest sm89 card for so many, not Hopper's.
    outcome.complains("exclusive-process").prints("(16, 400.0)])").prints("cap_watts: Assumed(40.0)");
    run(&driver, "10ms", REMOTE).exits(2).complains("a further process cannot use the card");
    assert!(run(&driver, "10ms", BUSY).json()["warnings"].to_string().contains("DRAM will seem too fast"));
}

#[test]
fn a_calibration_that_is_cut_short_leaves_the_folder_as_it_was() {
    for (fault, code) in [("abort:1", None), ("crash:1", Some(3))] {
        let driver = Stubbed::new().with("FAULT", fault);
        driver.sandbox.write("out/card.ron", "earlier");
        assert_eq!(driver.run(&["calibrate", "-o", "out/card.ron"]).code, code);
        assert_eq!(driver.sandbox.read("out/card.ron"), "earlier");
        assert_eq!(driver.sandbox.path("out").read_dir().unwrap().count(), 1);
    }
}

/// `cotenant selftest -o tests/data/selftest/CARD` records them.
#[test]
fn logs_from_real_cards_replay_to_identical_commands_or_are_from_an_older_scheduler() {
    let files = |folder: PathBuf| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let logs = files(in_repository("tests/data/selftest"))
        .flat_map(files)
        .filter(|path| path.extension().unwrap() == "gz");
    let logs: Vec<_> = logs.collect();
    assert!(logs.len() >= 6, "{logs:?}");
    for log in logs {
        let outcome = Sandbox::new().run(&["replay", log.to_str().unwrap()]);
        if !outcome.stdout.contains("from an older scheduler") {
            outcome.exits(0).prints("identical commands").prints("(cuda)");
        }
        Sandbox::new().run(&["report", log.to_str().unwrap()]).exits(0).prints("(cuda)");
    }
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn the_selftest_passes_on_a_card() {
    Sandbox::new().run(&["selftest"]).exits(0);
}

#[test]
fn a_scenario_under_mps_is_refused() {
    let driver = Stubbed::new();
    write(&driver, "20ms", REMOTE);
    driver.run(&[&RUN[..], &["--set", "mps=true"]].concat()).exits(2).complains("does not run `mps: true`");
}

#[test]
fn a_gap_after_a_wait_comes_on_top_of_the_work_before_it() {
    let (driver, copy) = (Stubbed::new(), "Copy(bytes: 1024");
    let kernel = "Kernel(solo_us: 30000.0, blocks: 64, threads: 256)";
    driver.sandbox.write(
        "w.ron",
        format!("Workload(version: 1, ops: [{kernel}, {copy}, sync_us: 0.0, gap_us: 30000.0)])"),
    );
    let results =
        run(&driver, "1s", r#"(name: "a", arrivals: At(["0ms"]), work: File("w.ron"))"#).exits(0).json();
    assert!(results["tenants"][0]["latency_ms"]["max"].as_f64() > Some(50.0), "{results}");
}
