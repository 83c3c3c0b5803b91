//! What sharing a card does, shown by whole scenarios under the scheduler.

use cotenant_core::{Bytes, Nanos};
use cotenant_report::Results;

use super::rig::{Checks, Rig, Seen, ensure, waves};

pub const CHECKS: Checks =
    &[("sharing/bandwidth", bandwidth), ("sharing/governor", governor), ("sharing/slices", slices)];

fn scenario(duration: &str, settings: &str, tenants: &[String]) -> String {
    format!(
        r#"Scenario(device: "h200", duration: "{duration}", {settings} tenants: [{}])"#,
        tenants.join(", ")
    )
}

fn median_ms(results: &Results) -> f64 {
    results.tenants[0].latency_ms.p50.unwrap_or(f64::NAN)
}

/// A partition limits SMs and nothing else.
fn bandwidth(rig: &mut Rig) -> Seen {
    let sms = rig.subject.layout().sms().0 / 4;
    // A small card, too, must finish some copies in the run.
    let mib = (32 * sms).min(1024);
    let copying = |name: &str, sms: &str| {
        format!(
            r#"(name: "{name}", sms: {sms}, arrivals: Backlogged, work: Kernels([(blocks: 8192, threads: 256, bytes: "{mib}MiB")]))"#
        )
    };
    let tenants = [copying("victim", &format!("Count({sms})")), copying("neighbour", "Rest")];
    let alone = rig.scenario("copy-alone", &scenario("50ms", "policy: Native,", &tenants[..1]))?;
    let beside = rig.scenario("copy-beside-copy", &scenario("50ms", "policy: Native,", &tenants))?;
    let (victim, neighbour) = (&beside.tenants[0].sm_ids, &beside.tenants[1].sm_ids);
    ensure!(
        !victim.is_empty() && victim.iter().all(|sm| !neighbour.contains(sm)),
        "they ran on {victim:?} and {neighbour:?}"
    );
    let (alone, beside) = (median_ms(&alone), median_ms(&beside));
    let seen = format!(
        "a copy on {} SMs takes {alone:.3} ms alone, and {:.2} times that beside a copy on {} other SMs",
        victim.len(),
        beside / alone,
        neighbour.len()
    );
    ensure!(beside > 1.1 * alone, "{seen}");
    Ok(seen)
}

/// The two tenants do not fit on the card together, whatever the budget.
fn governor(rig: &mut Rig) -> Seen {
    let session = rig.start(vec![waves("a", Nanos::millis(1), 1)])?;
    let each = Bytes::mib((session.card.free / 5 * 3).as_mib());
    // The fifth of the card that is short goes out and comes back, at over 40 MiB a millisecond.
    let swap_ms = each.as_mib() / 3 / 40;
    session.finish()?;
    let holding = |name: &str, terms: &str| {
        format!(
            r#"(name: "{name}", {terms} vram: "{}MiB", arrivals: Every("50ms"), work: Timed(solo: "5ms", pieces: 5))"#,
            each.as_mib()
        )
    };
    let tenants = [
        holding("resident", r#"min_residency: "0ms","#),
        holding("urgent", &format!(r#"priority: 1, joins: "150ms", leaves: "{}ms","#, 900 + swap_ms)),
    ];
    // A load waits until the driver has wiped what was released, which takes an H200 a third of a second here.
    let governed =
        rig.scenario("governor-on", &scenario(&format!("{}ms", 1800 + 2 * swap_ms), "", &tenants))?;
    let ungoverned = rig.scenario("governor-off", &scenario("400ms", "governor: Off,", &tenants))?;
    let [resident, urgent] = [&governed.tenants[0], &governed.tenants[1]];
    ensure!(
        resident.evictions == 1 && urgent.completed > 0,
        "{} evictions let the urgent tenant do {} jobs",
        resident.evictions,
        urgent.completed
    );
    ensure!(
        resident.completed > 5,
        "the evicted tenant did not come back: it did {} jobs",
        resident.completed
    );
    ensure!(governed.vram.out_of_memory == 0, "the card ran out of memory under the governor");
    ensure!(
        ungoverned.vram.out_of_memory > 0 && ungoverned.tenants[1].completed == 0,
        "two tenants of {each} fitted together"
    );
    Ok(format!(
        "one tenant of {each} is evicted for another and comes back; with no governor the second runs out of memory"
    ))
}

/// A detector beside a long job, as in the first example.
fn slices(rig: &mut Rig) -> Seen {
    let tenants = [
        r#"(name: "detector", priority: 10, arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "13ms", pieces: 100))"#,
        r#"(name: "vlm", arrivals: Backlogged, minimum_background_progress_pct: 20, progress_window: "200ms", work: Timed(solo: "90ms", pieces: 180))"#,
    ]
    .map(String::from);
    let native = rig.scenario("detector-native", &scenario("500ms", "policy: Native,", &tenants))?;
    let sliced = rig.scenario("detector-sliced", &scenario("500ms", "", &tenants))?;
    let seen = format!(
        "of {} deadlines, plain streams miss {} and slices {}, while the background gets at least {:.0}%",
        sliced.tenants[0].arrived,
        native.deadline_misses(),
        sliced.deadline_misses(),
        sliced.tenants[1].min_window_progress_pct.unwrap_or(0.0)
    );
    ensure!(sliced.deadline_misses() == 0 && sliced.tenants[1].floor_held == Some(true), "{seen}");
    Ok(seen)
}
