//! The scenarios of `scenarios/`: their snapshots, and what they are there to show.
//!
//! After a deliberate change: `INSTA_UPDATE=always cargo test --test cli snapshot`.

use std::path::PathBuf;

use serde_json::Value;

use crate::docs::Page;
use crate::support::{Sandbox, in_repository};

fn tenants(args: &[&str]) -> Value {
    Sandbox::new().run(&[&["run", "--json"], args].concat()).exits(0).json()["tenants"].take()
}

/// The first tenant's median latency.
fn milliseconds(args: &[&str]) -> f64 {
    tenants(args)[0]["latency_ms"]["p50"].as_f64().unwrap()
}

#[track_caller]
fn assert_near(simulated: f64, published: f64, percent: f64) {
    assert!((simulated / published - 1.0).abs() * 100.0 <= percent, "{simulated} against {published}");
}

/// Each snapshot opens with its scenario's comment, which has the published figure if there is one.
#[test]
fn every_scenario_matches_its_snapshot() {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(in_repository("snapshots"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let _bound = settings.bind_to_scope();
    let paths = in_repository("scenarios").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let start = |path: PathBuf| {
        std::thread::spawn(move || (Sandbox::new().run(&["run", path.to_str().unwrap()]).exits(0), path))
    };
    for run in paths.filter(|path| path.is_file()).map(start).collect::<Vec<_>>() {
        let (outcome, path) = run.join().unwrap();
        let text = std::fs::read_to_string(&path).unwrap();
        let comment: Vec<_> = text.lines().take_while(|line| line.starts_with("//")).collect();
        let name = path.file_stem().unwrap().to_str().unwrap();
        insta::assert_snapshot!(name, format!("{}\n\n{}", comment.join("\n"), outcome.stdout));
    }
}

#[test]
fn the_readme_shows_what_the_first_example_prints() {
    let readme = Page::read(&in_repository("README.md"));
    Sandbox::new().run(&["run", "detector"]).exits(0).prints(readme.listings_in("text")[0]);
}

#[test]
fn the_scenario_reference_shows_valid_scenarios() {
    let path = in_repository("docs/reference/scenarios.md");
    let (page, parsed) = (std::fs::read_to_string(&path).unwrap(), Page::read(&path));
    let [whole, expect, faults] = parsed.listings_in("ron")[..] else { panic!("three listings") };
    let text = whole
        .replacen("work:", &format!("{expect} work:"), 1)
        .replace("tenants:", &format!("{faults} tenants:"));
    let scenario = cotenant::Scenario::parse(&text).unwrap();
    let forms = |heading: &str| {
        let section = page.split(heading).nth(1).unwrap().split("\n## ").next().unwrap();
        let cells = section.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
        cells.filter(|form| form.starts_with(char::is_uppercase) && !form.starts_with("File"))
    };
    for (heading, path) in
        [("## Arrivals", "vlm.arrivals"), ("## Work", "vlm.work"), ("## Faults", "faults.0.kind")]
    {
        let tried = forms(heading).map(|form| scenario.with(&[&format!("{path}={form}")]).unwrap());
        assert!(tried.count() >= 2, "{heading}");
    }
}

#[test]
fn rtx3070_compute_follows_the_published_ratios() {
    let on_ten_sms = milliseconds(&["rtx3070-compute-10-sms"]);
    assert_near(on_ten_sms / milliseconds(&["rtx3070-compute"]), 4.20, 10.0);
    assert_near(milliseconds(&["rtx3070-compute-beside-copy"]) / on_ten_sms, 0.92, 10.0);
    assert_near(milliseconds(&["rtx3070-one-block-pair"]) / milliseconds(&["rtx3070-one-block"]), 0.99, 10.0);
}

#[test]
fn rtx3070_copies_match_the_figures_that_they_were_fitted_to() {
    let alone = milliseconds(&["rtx3070-copy"]);
    assert_near(alone, 1.9, 5.0);
    assert_near(milliseconds(&["rtx3070-copy-beside-copies"]) / alone, 1.62, 5.0);
}

#[test]
fn the_detector_takes_four_times_as_long_on_a_quarter() {
    let one_frame = ["detector-quarter", "--duration", "1s", "--set", "detector.arrivals=At([0ms])"];
    assert_near(milliseconds(&one_frame), 52.0, 5.0);
}

#[test]
fn slices_keep_the_deadlines_and_the_floor_where_plain_streams_miss() {
    assert!(tenants(&["detector", "--policy", "native"])[0]["deadline_misses"].as_u64().unwrap() > 0);
    let sliced = tenants(&["detector"]);
    assert_eq!((&sliced[0]["arrived"], &sliced[0]["deadline_misses"]), (&910.into(), &0.into()));
    assert!(sliced[1]["min_window_progress_pct"].as_f64().unwrap() >= 20.0);
}

#[test]
fn three_streams_leave_the_long_job_a_quarter() {
    let tenants = tenants(&["gate-m3-floor"]);
    assert!((0..3).all(|stream| tenants[stream]["deadline_misses"] == 0), "{tenants:#}");
    assert!(tenants[3]["progress_pct"].as_f64().unwrap() >= 25.0, "{tenants:#}");
}

#[test]
fn the_governor_evicts_where_the_card_would_run_out_of_memory() {
    let column = |tenants: &Value, key| [0, 1, 2].map(|tenant| tenants[tenant][key].as_u64().unwrap());
    let (governed, ungoverned) = (tenants(&["desktop"]), tenants(&["desktop-ungoverned"]));
    assert_eq!((column(&governed, "out_of_memory"), column(&governed, "evictions")), ([0, 0, 0], [0, 0, 1]));
    assert!(column(&ungoverned, "out_of_memory")[0] > 0 && column(&ungoverned, "completed")[0] == 0);
}
