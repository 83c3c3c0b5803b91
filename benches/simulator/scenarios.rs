//! Whole scenarios, end to end: arrivals, the scheduler, the simulator and the results.

use cotenant::{Backend, Scenario};
use cotenant_import::{ImportOptions, import};
use nix::sys::resource::{UsageWho, getrusage};

use crate::{Outcome, best_of, judge};

const TRACES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/h200");
const POLICIES: [&str; 3] = ["policy=Sliced", "policy=Priority", "policy=Native"];

const MODELS: &str = r#"Scenario(device: "h200", duration: "1s", tenants: [
    (name: "resnet", priority: 1, arrivals: Every("33ms"), deadline: "33ms", work: File("resnet50_b8.ron")),
    (name: "prefill", arrivals: Backlogged, work: File("llm_prefill.ron")),
])"#;

/// The CPU seconds that simulating so many seconds takes.
fn cost(scenario: &Scenario, seconds: u32, runs: u32) -> Outcome<f64> {
    let scenario = scenario.with(&[&format!("duration=\"{seconds}s\"")])?;
    Ok(best_of(runs, || Ok(scenario.run(Backend::Sim)?))?.0)
}

fn faster_than_real_time(name: &str, scenario: &Scenario, seconds: u32, target: f64) -> Outcome<bool> {
    let ratio = f64::from(seconds) / cost(scenario, seconds, 3)?;
    Ok(judge(format!("{name}: {ratio:.0} times real time"), &format!("{target} or more"), ratio >= target))
}

pub fn real_time() -> Outcome<bool> {
    let folder = tempfile::tempdir()?;
    for model in ["resnet50_b8", "llm_prefill"] {
        let imported =
            import(format!("{TRACES}/{model}.pt.trace.json.gz").as_ref(), &ImportOptions::default())?;
        std::fs::write(folder.path().join(model).with_extension("ron"), imported.text())?;
    }
    std::fs::write(folder.path().join("models.ron"), MODELS)?;
    let (detector, models) =
        (Scenario::example("detector")?, Scenario::load(folder.path().join("models.ron"))?);
    let mut met = faster_than_real_time("detector", &detector, 1000, 1000.0)?;
    let native = 100.0 / cost(&detector.with(&["policy=Native"])?, 100, 3)?;
    println!("       detector, policy=Native: {native:.0} times real time");
    let partitions = ["resnet.sms=Count(64)", "prefill.sms=Rest"];
    for settings in POLICIES.chunks(1).chain([&partitions[..]]) {
        let name = format!("ResNet-50 beside prefill, {}", settings[0]);
        met &= faster_than_real_time(&name, &models.with(settings)?, 10, 10.0)?;
    }
    Ok(met)
}

/// Runs first, so that the peak of memory is its own.
pub fn scaling() -> Outcome<bool> {
    let detector = Scenario::example("detector")?;
    // Ten short runs take turns with one long one, so that a busy machine slows both alike.
    let (mut short, mut long) = (0.0, 0.0);
    for _ in 0..10 {
        short += (0..10).map(|_| cost(&detector, 100, 1)).sum::<Outcome<f64>>()? / 10.0;
        long += cost(&detector, 1000, 1)?;
    }
    let growth = long / short;
    let mut met = judge(
        format!("ten times the duration costs {growth:.1} times as much"),
        "11 or less",
        growth <= 11.0,
    );

    let day = cost(&detector, 86_400, 1)?;
    let megabytes = getrusage(UsageWho::RUSAGE_SELF)?.max_rss() as f64 * 1024.0 / 1e6;
    met &= judge(format!("a day takes {day:.1} s and {megabytes:.0} MB"), "200 MB", megabytes <= 200.0);

    Ok(met)
}
