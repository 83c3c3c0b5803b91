//! `cotenant plan`. Its advice is checked by following it.

use serde_json::Value;

use crate::support::{Outcome, Sandbox};

/// Long enough for two of the detector example's windows.
const SHORT: [&str; 2] = ["--duration", "2s"];

/// Two tenants that do not fit in the budget together; the less urgent one has the higher priority.
const CROWDED: &str = r#"Scenario(device: "h100", duration: "400ms", vram_budget: "8GiB", tenants: [
    (name: "camera", vram: "5GiB", arrivals: Every("20ms"), deadline: "20ms", work: Timed(solo: "2ms", pieces: 1, memory_pct: 0)),
    (name: "batch", vram: "5GiB", priority: 5, joins: "100ms", patience: "1ms",
     arrivals: Backlogged, work: Timed(solo: "5ms", pieces: 1, memory_pct: 0)),
])"#;

fn plan(sandbox: &Sandbox, args: &[&str]) -> Outcome {
    sandbox.run(&[&["plan"], args].concat())
}

fn option<'a>(plan: &'a Value, kind: &str) -> &'a Value {
    plan["options"].as_array().unwrap().iter().find(|option| option["kind"] == kind).unwrap()
}

/// Asserts that the scenario that was written keeps every promise, and gives its results.
#[track_caller]
fn follow(sandbox: &Sandbox, file: &str) -> Value {
    sandbox.run(&["run", file]).exits(0).prints("OK: no deadline was missed");
    sandbox.run(&["run", file, "--json"]).json()
}

#[test]
fn a_job_that_can_be_cut_gets_slices() {
    let sandbox = Sandbox::new();
    let plan = plan(&sandbox, &["detector", SHORT[0], SHORT[1], "--json", "-o", "best.ron"]).exits(0).json();
    assert_eq!((&plan["recommended"], &plan["finer_cut"]), (&"slices".into(), &Value::Null));
    let works =
        ["native", "priority", "partition", "slices"].map(|kind| option(&plan, kind)["works"] == true);
    assert_eq!(works, [false, false, true, true]);
    let promised = &option(&plan, "slices")["tenants"][1]["progress_pct"]["value"];
    assert_eq!(&follow(&sandbox, "best.ron")["tenants"][1]["progress_pct"], promised);
}

#[test]
fn a_job_that_cannot_be_cut_gets_a_partition_and_hears_what_a_cut_would_gain() {
    let sandbox = Sandbox::new();
    let plan =
        plan(&sandbox, &["detector-uncut", SHORT[0], SHORT[1], "--json", "-o", "best.ron"]).exits(0).json();
    assert_eq!((&plan["recommended"], &plan["finer_cut"]["better"]), (&"partition".into(), &true.into()));
    assert!(sandbox.read("best.ron").contains("cut: Never"));
    assert_eq!(follow(&sandbox, "best.ron")["tenants"][0]["granted_sms"], 20);

    let partition = option(&plan, "partition");
    let progress = &partition["tenants"][1]["progress_pct"];
    assert!(progress["low"].as_f64() < progress["high"].as_f64(), "bandwidth use is unknown");
    // The detector's 20 SMs are busy for 26 ms in every 33.
    assert!((partition["stranded_sms"]["value"].as_f64().unwrap() - 20.0 * 7.0 / 33.0).abs() < 0.5);
}

#[test]
fn if_nothing_works_the_longest_piece_that_would_is_named() {
    let sandbox = Sandbox::new();
    let scenario = ["detector-uncut", SHORT[0], SHORT[1], "--set", "detector.deadline=15ms"];
    let plan = plan(&sandbox, &[&scenario[..], &["--json", "-o", "best.ron"]].concat()).exits(1).json();
    assert!(!sandbox.path("best.ron").exists());
    let change = &plan["changes"][0];
    assert_eq!((&change["kind"], &change["piece_ms"]), (&"cut".into(), &18.0.into()));

    let settings =
        change["settings"].as_array().unwrap().iter().flat_map(|it| ["--set", it.as_str().unwrap()]);
    let changed: Vec<_> = ["run"].into_iter().chain(scenario).chain(settings).collect();
    assert!(sandbox.run(&changed).stdout.starts_with("OK"));
    assert!(
        sandbox.run(&[&changed[..], &["--set", "vlm.work.pieces=4"]].concat()).stdout.starts_with("NOT OK")
    );
}

#[test]
fn flags_alone_are_enough() {
    let sandbox = Sandbox::new();
    let flags = "--device rtx3070-laptop --foreground 13ms --every 33ms --background 90ms --duration 500ms";
    let flags: Vec<_> = flags.split(' ').collect();
    plan(&sandbox, &[&flags[..], &["-o", "best.ron"]].concat())
        .exits(0)
        .prints("Use a partition")
        .prints("is starved");
    follow(&sandbox, "best.ron");
    plan(&sandbox, &[&flags[..], &["--piece", "1ms"]].concat()).exits(0).prints("Use time slices");
    plan(&sandbox, &flags[2..]).exits(2).complains("--device");
}

#[test]
fn a_stated_bandwidth_use_gives_no_range() {
    let args = ["detector-uncut", "--duration", "500ms", "--set", "*.work.memory_pct=0"];
    let table = plan(&Sandbox::new(), &args).exits(0).stdout;
    assert!(!table.contains("unknown") && !table.contains("% to "), "{table}");
}

#[test]
fn a_tenant_that_is_alone_needs_nothing() {
    let sandbox = Sandbox::new();
    let tenant = r#"(name: "<script>", arrivals: Every("10ms"), deadline: "10ms", work: Timed(solo: "1ms", pieces: 1))"#;
    sandbox.write("one.ron", format!(r#"Scenario(device: "h100", duration: "1s", tenants: [{tenant}])"#));
    plan(&sandbox, &["one.ron", "--html", "plan.html"]).exits(0).prints("Do nothing");
    assert!(sandbox.read("plan.html").contains("&lt;script&gt;: misses"));
}

#[test]
fn memory_that_is_too_small_gets_the_budget_that_would_do() {
    let sandbox = Sandbox::new();
    sandbox.write("crowded.ron", CROWDED);
    plan(&sandbox, &["crowded.ron"]).exits(1).prints("raise the VRAM budget to 10 GiB");
}

#[test]
fn the_foreground_is_given_the_memory_first_if_the_background_can_wait() {
    let sandbox = Sandbox::new();
    sandbox.write("crowded.ron", CROWDED);
    let args =
        ["crowded.ron", "--set", "batch.patience=1s", "--set", "camera.leaves=300ms", "-o", "best.ron"];
    plan(&sandbox, &args)
        .exits(0)
        .prints("pin the foreground's VRAM")
        .prints("no room in VRAM for \"batch\"");
    let camera = &sandbox.run(&["run", "best.ron", "--json"]).json()["tenants"][0];
    assert_eq!((&camera["evictions"], &camera["deadline_misses"]), (&0.into(), &0.into()));
}

#[test]
fn a_floor_that_is_too_high_is_lowered_to_what_is_left() {
    let args = ["detector", SHORT[0], SHORT[1], "--set", "vlm.minimum_background_progress_pct=70", "--json"];
    let plan = plan(&Sandbox::new(), &args).exits(1).json();
    let change = plan["changes"].as_array().unwrap().iter().find(|it| it["kind"] == "floor").unwrap();
    let (_, floor) = change["settings"][0].as_str().unwrap().split_once('=').unwrap();
    // The detector takes 13 ms in every 33, which leaves 60.6%.
    assert!((54.0..60.6).contains(&floor.parse::<f64>().unwrap()), "{change}");
}

#[test]
fn frames_that_are_shed_for_a_floor_are_misses_and_no_backlog() {
    let flags =
        "--device h100 --foreground 13ms --every 33ms --background 90ms --piece 1ms --floor 70 --duration 3s";
    let with = |more: &str| plan(&Sandbox::new(), &format!("{flags} {more}").split(' ').collect::<Vec<_>>());
    let strict = with("--json").exits(1).json();
    let failures = option(&strict, "slices")["failures"].as_array().unwrap();
    assert!(matches!(&failures[..], [only] if only.as_str().unwrap().contains("misses")), "{failures:?}");
    // The floor leaves 30% for frames that want 39%, so about a quarter of them go.
    assert_eq!(with("--json --allow-misses 40").exits(0).json()["recommended"], "slices");
}

#[test]
fn random_arrivals_are_tried_on_several_seeds_with_the_same_answer_on_any_number_of_threads() {
    let on = |threads| {
        let args = [
            "detector-poisson",
            "--duration",
            "300ms",
            "--allow-misses",
            "60",
            "--seeds",
            "3",
            "--json",
            "-j",
            threads,
        ];
        plan(&Sandbox::new(), &args).exits(0)
    };
    let one = on("1");
    assert_eq!(one.json()["seeds"], serde_json::json!([1, 2, 3]));
    assert_eq!(one.stdout, on("4").stdout);
}

#[test]
fn a_later_deadline_is_no_remedy_for_a_backlog_that_grows() {
    let flags = "--device h100 --foreground 34ms --every 33ms --background 1ms --duration 500ms --json";
    let plan = plan(&Sandbox::new(), &flags.split(' ').collect::<Vec<_>>()).exits(1).json();
    let kinds: Vec<_> = plan["changes"].as_array().unwrap().iter().map(|it| &it["kind"]).collect();
    assert_eq!(kinds, ["rate"]);
    assert!(plan["notes"][0].as_str().unwrap().contains("takes 34 ms alone"), "{plan}");
}

#[test]
fn an_expectation_that_nothing_meets_is_named() {
    let args = ["detector", "--duration", "200ms", "--set", "detector.expect.max_p99=1ms", "--json"];
    let plan = plan(&Sandbox::new(), &args).exits(1).json();
    assert!(plan["advice"].as_str().unwrap().contains("max_p99 is 1 ms"), "{plan}");
}

#[test]
fn a_burst_that_overflows_its_queue_gets_a_longer_one() {
    let bursts = r#"detector.arrivals=Bursts(every: "100ms", size: 2)"#;
    let args =
        ["detector", "--duration", "300ms", "--set", bursts, "--set", "detector.queue=Latest", "--json"];
    let plan = plan(&Sandbox::new(), &args).exits(1).json();
    assert_eq!(plan["changes"][0]["settings"][0], "detector.queue=Fifo");
}

#[test]
fn a_load_that_makes_the_first_frames_late_is_shortened() {
    let sandbox = Sandbox::new();
    let slow = ["detector", SHORT[0], SHORT[1], "--set", "detector.load_time=500ms", "--json"];
    let change = &plan(&sandbox, &slow).exits(1).json()["changes"][0];
    assert_eq!(change["kind"], "load");
    let setting = change["settings"][0].as_str().unwrap();
    plan(&sandbox, &["detector", SHORT[0], SHORT[1], "--set", setting]).exits(0);
}

#[test]
fn a_window_shorter_than_a_piece_is_lengthened() {
    let sandbox = Sandbox::new();
    let tenant = r#"(name: "a", arrivals: Backlogged, minimum_background_progress_pct: 20, progress_window: "50ms", work: Timed(solo: "90ms", pieces: 1))"#;
    sandbox.write("one.ron", format!(r#"Scenario(device: "h100", duration: "2s", tenants: [{tenant}])"#));
    plan(&sandbox, &["one.ron"]).exits(1).prints(r#"judge the floor of "a" over windows of 9"#);
}

#[test]
fn where_nothing_works_the_partition_shown_is_the_one_that_comes_closest() {
    let args =
        ["detector-uncut", SHORT[0], SHORT[1], "--set", "vlm.minimum_background_progress_pct=61", "--json"];
    let plan = plan(&Sandbox::new(), &args).exits(1).json();
    // 24 SMs leave the floor a few points short; 26 keep it, and every frame misses.
    assert_eq!(option(&plan, "partition")["deadline_misses"]["value"], 0);
}

#[test]
fn a_partition_is_found_in_a_layout_that_did_not_start_best() {
    let sandbox = Sandbox::new();
    let scenario = r#"Scenario(device: "rtx3070-laptop", duration: "3s", tenants: [
        (name: "a", arrivals: Bursts(every: "80ms", size: 3), deadline: "31ms", work: Timed(solo: "5ms", pieces: 4, memory_pct: 0)),
        (name: "b", arrivals: Bursts(every: "132ms", size: 3), deadline: "55ms", priority: 3, work: Timed(solo: "1.7ms", pieces: 1, memory_pct: 0)),
        (name: "c", arrivals: Backlogged, minimum_background_progress_pct: 30, work: Timed(solo: "90ms", pieces: 2, memory_pct: 0)),
    ])"#;
    sandbox.write("three.ron", scenario);
    plan(&sandbox, &["three.ron", "-o", "best.ron"]).exits(0).prints("Use a partition");
    follow(&sandbox, "best.ron");
}

#[test]
fn every_tenant_is_served_and_named_in_the_advice() {
    let sandbox = Sandbox::new();
    let scenario = r#"Scenario(device: "h200", duration: "4s", tenants: [
        (name: "cam", process: "a", arrivals: Every("30fps"), deadline: "30fps", work: Timed(solo: "3ms", pieces: 50)),
        (name: "mic", process: "a", arrivals: Every("10Hz"), deadline: "100ms", work: Timed(solo: "8ms", pieces: 120)),
        (name: "train", process: "b", arrivals: Backlogged, work: Timed(solo: "90ms", pieces: 20)),
        (name: "batch", process: "c", arrivals: Every("1s"), work: Kernels([CopyToDevice("6MiB"), Timed(solo: "300ms", pieces: 4)])),
        (name: "cache", arrivals: At([]), vram: "1GiB", work: Timed(solo: "10ms", pieces: 3, host_gap: "1ms")),
    ])"#;
    sandbox.write("five.ron", scenario);
    let args = ["five.ron", "--json", "-o", "best.ron"];
    let plan = plan(&sandbox, &args).exits(0).json();
    for name in ["cam", "mic", "train", "batch", "cache"] {
        assert!(plan["advice"].as_str().unwrap().contains(&format!("{name:?} ")), "{}", plan["advice"]);
    }
    assert!(follow(&sandbox, "best.ron")["tenants"][3]["completed"].as_u64() >= Some(3));
    for round in [
        r#"Every("30Hz")"#,
        r#"solo: "8ms", pieces: 120"#,
        r#"Timed(solo: "10ms", pieces: 3, host_gap: "1ms")"#,
    ] {
        assert!(sandbox.read("best.ron").contains(round), "{}", sandbox.read("best.ron"));
    }
}

#[test]
fn a_finer_cut_pays_a_host_gap_once() {
    let gap = r#"vlm.work=Timed(solo: "90ms", pieces: 1, host_gap: "1ms")"#;
    let plan = plan(&Sandbox::new(), &["detector-uncut", SHORT[0], SHORT[1], "--set", gap, "--json"])
        .exits(0)
        .json();
    let settings = &plan["finer_cut"]["change"]["settings"];
    assert_eq!(settings[1], r#"vlm.work=Timed(solo: "90ms", pieces: 180, host_gap: "1ms")"#);
    assert!(
        plan["finer_cut"]["option"]["tenants"][1]["progress_pct"]["value"].as_f64() > Some(55.0),
        "{plan}"
    );
}

/// A foreground that leaves most SMs free, and a kernel that fits no gap. The driver's turns make the foreground late.
const NARROW: &str = r#"Scenario(device: "h100", duration: "2s", tenants: [
    (name: "-the user's $camera", process: "a", vram: "1200MiB", priority: -2, arrivals: Every("30fps"), deadline: "24ms",
     work: Kernels([(blocks: 16, threads: 256, flops: 4e9, repeat: 30)])),
    (name: "video", process: "b", arrivals: Backlogged, work: Timed(solo: "50ms", pieces: 1, memory_pct: 0)),
])"#;

/// The lines that end the text, which must be those of the JSON, as words.
fn commands(sandbox: &Sandbox, args: &[&str]) -> Vec<Vec<String>> {
    let (text, json) =
        (plan(sandbox, args).exits(0).stdout, plan(sandbox, &[args, &["--json"]].concat()).json());
    let exec = json["commands"]["exec"].as_array().unwrap();
    let lines: Vec<_> =
        [&json["commands"]["serve"]].into_iter().chain(exec).map(|it| it.as_str().unwrap()).collect();
    assert!(text.ends_with(&(lines.join("\n") + "\n")), "{text}");
    lines.into_iter().map(|line| shlex::split(line).unwrap()).collect()
}

#[test]
fn mps_is_advised_with_a_limit_and_its_risk_where_nothing_else_does_as_well() {
    let sandbox = Sandbox::new();
    sandbox.write("s.ron", NARROW);
    let plan = plan(&sandbox, &["s.ron", "--json", "-o", "best.ron"]).exits(0).json();
    assert!(
        plan["recommended"] == "mps" && plan["advice"].as_str().unwrap().contains("fatal GPU fault"),
        "{plan}"
    );
    assert!(sandbox.read("best.ron").contains("mps: true"));
    let video = &follow(&sandbox, "best.ron")["tenants"][1];
    assert!(video["progress_pct"].as_f64() > Some(70.0), "{video}");

    let lines = commands(&sandbox, &["s.ron"]);
    assert_eq!(lines[0], ["cotenant", "serve", "--mps"]);
    assert_eq!(lines[1][2], "--name=-the user's $camera");
    assert_eq!(
        lines[1][3..].join(" "),
        "--period 30Hz --deadline 24ms --priority=-2 --vram 1200MiB -- PROGRAM"
    );
    assert_eq!(lines[2][2..].join(" "), format!("--name video --sms {} -- PROGRAM", video["granted_sms"]));
}

#[test]
fn a_way_without_mps_is_preferred_if_it_is_about_as_good() {
    let sandbox = Sandbox::new();
    sandbox
        .write("s.ron", NARROW.replace("repeat: 30", "repeat: 3").replace("tenants:", "mps: true, tenants:"));
    let plan = plan(&sandbox, &["s.ron", "--json", "-o", "best.ron"]).exits(0).json();
    assert!(option(&plan, "mps")["has_margin"] == true && plan["recommended"] != "mps", "{plan}");
    assert!(plan["notes"].to_string().contains("MPS works too") && !sandbox.read("best.ron").contains("mps"));
}

#[test]
fn what_exec_cannot_enforce_is_said() {
    let (sandbox, args) = (Sandbox::new(), ["detector-uncut", SHORT[0], SHORT[1]]);
    let text =
        plan(&sandbox, &args).exits(0).prints("cannot enforce a partition").prints("cannot cut a kernel");
    assert!(!text.prints("within one process").stdout.contains("MPS"));
    assert_eq!(commands(&sandbox, &args)[0].join(" "), "cotenant serve --observe --vram-budget 7GiB");
}

#[test]
fn a_heavy_scenario_spares_the_ways_that_lose_and_keeps_true_figures() {
    let sandbox = Sandbox::new();
    let args = ["real-models", "--duration", "6s", "--set", "*.process=None", "--json"];
    let plan = sandbox.run(&[&["plan", "-o", "best.ron"], &args[..]].concat()).exits(0).json();
    let options = plan["options"].as_array().unwrap();
    for option in options {
        assert_eq!(option["duration_s"] == 6.0, option["kind"] == plan["recommended"], "{option}");
    }
    assert!(plan["notes"].to_string().contains("in which another way does better"), "{plan}");

    // A run by itself shares nothing with others.
    sandbox.run(&["init", "--example", "real-models"]).exits(0);
    let ran = sandbox.run(&["run", "best.ron", "--json"]).exits(0).json();
    let best = options.iter().find(|it| it["kind"] == plan["recommended"]).unwrap();
    assert_eq!(best["tenants"][0]["p99_ms"]["value"], ran["tenants"][0]["latency_ms"]["p99"]);
}

#[test]
fn a_card_that_is_all_but_full_is_pointed_out_though_its_deadlines_have_time_to_spare() {
    for (millis, is_fragile) in [(47, true), (40, false)] {
        let camera = |name| {
            format!(
                r#"(name: "{name}", arrivals: Every("100ms"), deadline: "130ms", work: Timed(solo: "{millis}ms", pieces: 10, memory_pct: 0))"#
            )
        };
        let (sandbox, tenants) = (Sandbox::new(), ["a", "b"].map(camera).join(", "));
        sandbox.write("s.ron", format!(r#"Scenario(device: "h100", duration: "3s", tenants: [{tenants}])"#));
        let plan = plan(&sandbox, &["s.ron", "--json"]).exits(0).json();
        assert_eq!(plan["notes"].to_string().contains("if all work takes 10% longer"), is_fragile, "{plan}");
    }
}
