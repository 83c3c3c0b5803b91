//! Deadlines and floors, judged by when the stub's kernels ran.

use super::{MS, Rig, eventually, in_some_spell, time_within};

const PERIODIC: &str = "period=100 kernels=4 kernel=10000";

#[test]
fn background_fills_the_gaps_and_clears_the_card_for_each_job() {
    let mut rig = Rig::new("--log log");
    let _foreground = rig.launcher("camera", "--period 100ms", PERIODIC);
    let _background = rig.launcher("batch", "", "kernels=100 kernel=4000");
    rig.await_gate("camera", |gate| gate.jobs > Some(5));
    in_some_spell(1000, |from, to| {
        let (camera, batch) = (rig.launches("camera"), rig.launches("batch"));
        let jobs = camera.chunks_exact(4).filter(|job| job[0].start > from && job[3].end < to);
        let disturbed = jobs.filter(|job| time_within(&batch, job[0].start, job[3].end) > 0).count();
        let share = time_within(&batch, from, to) * 100 / (to - from);
        (
            disturbed <= 1 && (40..62).contains(&share),
            format!("{disturbed} jobs disturbed, {share}% of a free 60%"),
        )
    });
    let gate = rig.await_gate("camera", |gate| (39.0..50.0).contains(&gate.latency_ms.unwrap().p50));
    assert_eq!(gate.held, 0, "it has a standing grant");
    rig.run("status").prints("100 ms every 100 ms").prints("worst window");
    rig.check_log();
}

#[test]
fn a_floor_holds_against_a_foreground_that_wants_the_whole_card() {
    let mut rig = Rig::idle();
    let tenant = |name, terms| format!("(name: \"{name}\", {terms}, work: Timed(solo: \"1ms\"))");
    let camera = tenant("camera", "arrivals: Every(\"30ms\"), deadline: \"30ms\"");
    let batch = tenant("batch", "arrivals: Backlogged, minimum_background_progress_pct: 30");
    rig.sandbox.write(
        "s.ron",
        format!("Scenario(device: \"h200\", duration: \"1s\", tenants: [{camera}, {batch}])"),
    );
    rig.serve("--scenario s.ron --log log");
    let _foreground = rig.launcher("camera", "", "kernels=10 kernel=5000");
    let _background = rig.launcher("batch", "", "kernels=20 kernel=4000");
    rig.await_gate("batch", |gate| gate.scheduled && gate.floor_pct == Some(30.0));
    in_some_spell(2200, |from, to| {
        let (camera, batch) = (rig.launches("camera"), rig.launches("batch"));
        let windows = (from..to - 1000 * MS).step_by(10 * MS as usize);
        let least =
            windows.map(|start| time_within(&batch, start, start + 1000 * MS) / (10 * MS)).min().unwrap();
        let share = time_within(&camera, from, to) * 100 / (to - from);
        (
            least >= 25 && (40..76).contains(&share),
            format!("{least}% in the worst window, {share}% for the camera"),
        )
    });
    assert!(rig.gate("camera").deadline_misses > Some(10));
    rig.check_log();
}

#[test]
fn a_floor_that_the_gaps_can_keep_never_takes_the_whole_card() {
    for (floor, kernel, has_company) in [(20, 30, false), (70, 500, false), (50, 500, true)] {
        let mut rig = Rig::new("--log log");
        let _company = has_company.then(|| rig.launcher("idle", "", "jobs=0"));
        let _foreground = rig.launcher("camera", "--period 50ms", "period=50 kernels=2 kernel=1000");
        let options = format!("--minimum-background-progress-pct {floor}");
        let _background = rig.launcher("batch", &options, &format!("kernels=1000 kernel={kernel}"));
        rig.await_gate("batch", |gate| gate.scheduled && gate.held > 0);
        let before = rig.gate("camera").jobs.unwrap();
        rig.await_gate("camera", |gate| gate.jobs > Some(before + 5));
        assert!(rig.stop_daemon().success());
        // However the host runs, a floor's first window opens with time to spare.
        let log = rig.sandbox.read("log");
        let steps = log.lines().skip(1).map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let standings = steps.filter_map(|step| {
            let mut commands = step["commands"].as_array()?.iter();
            let until = commands.find_map(|it| it["note"]["note"]["unheld"]["until"].as_u64())?;
            (until < u64::MAX).then(|| until.saturating_sub(step["at"].as_u64().unwrap()))
        });
        let spare = standings.into_iter().next().unwrap();
        assert!(spare > 50 * MS, "a floor of {floor}% left the camera {spare} ns");
    }
}

#[test]
fn floors_that_take_the_whole_card_share_it_and_are_called_out() {
    let rig = Rig::new("");
    let (mut camera, _) = rig.launcher("camera", "--period 100ms", PERIODIC);
    let _floors = [("first", 45), ("second", 42)].map(|(name, floor)| {
        rig.launcher(name, &format!("--minimum-background-progress-pct {floor}"), "kernels=1000 kernel=500")
    });
    camera.await_text("camera is held most of the time by floors that add up to 87%");
    in_some_spell(700, |from, to| {
        let [first, second] = ["first", "second"].map(|name| time_within(&rig.launches(name), from, to));
        (first.abs_diff(second) < first / 4, format!("they had {first} and {second} ns"))
    });
}

#[test]
fn a_floor_that_cannot_be_kept_is_called_out() {
    let rig = Rig::new("");
    let floor = |priority| format!("--minimum-background-progress-pct 70 --priority {priority}");
    let _first = rig.launcher("first", &floor(2), "kernels=1000 kernel=500");
    let (mut second, _) = rig.launcher("second", &floor(1), "kernels=1000 kernel=500");
    second.await_text("second gets less than its floor, since the floors add up to 140%");
}

#[test]
fn the_higher_foreground_goes_first() {
    let mut rig = Rig::new("--log log");
    let _low = rig.launcher("low", "--deadline 1s --priority 1", "kernels=100 kernel=4000");
    let _high = rig.launcher("high", "--period 100ms --priority 2", PERIODIC);
    rig.await_gate("high", |gate| gate.jobs > Some(5));
    in_some_spell(1000, |from, to| {
        let (low, high) = (rig.launches("low"), rig.launches("high"));
        let overlap: u64 = high.iter().map(|it| time_within(&low, it.start.max(from), it.end.min(to))).sum();
        (
            overlap < 40 * MS && time_within(&low, from, to) > 300 * MS,
            format!("they shared {overlap} ns of 400 ms"),
        )
    });
    rig.check_log();
}

#[test]
fn a_declared_job_spans_the_hosts_pauses() {
    let rig = Rig::new("");
    let (mut program, _) = rig.launcher("staged", "--period 100ms", "period=100 jobs=4 kernels=4 pause=30");
    program.await_text("finished");
    let gate = rig.await_gate("staged", |gate| gate.latency_ms.is_some_and(|latency| latency.p50 >= 34.0));
    // The launch that fails at its start is a job too.
    assert!((3..=5).contains(&gate.jobs.unwrap()), "{gate:?}");
}

#[test]
fn a_launch_too_long_for_any_gap_is_called_out() {
    let rig = Rig::new("");
    let _foreground = rig.launcher("camera", "--period 100ms", PERIODIC);
    let (mut background, _) = rig.launcher("lump", "", "kernels=1 kernel=80000");
    let alert = background.await_text("lump has a single kernel or graph of ");
    assert!(alert.contains("camera leaves room for") && alert.contains("starves"), "{alert}");
    eventually("status warns", || {
        rig.run("status").stdout.contains("WARNING: lump has a single").then_some(())
    });
}

#[test]
fn a_process_on_the_card_without_a_gate_is_called_out() {
    let rig = Rig::new("");
    let _foreground = rig.launcher("camera", "--period 100ms", PERIODIC);
    let mut ungated = rig.tenant("rogue", 1, "--no-gate");
    ungated.await_text("rogue uses the GPU without passing the gate");
    rig.run("status").prints("WARNING: rogue uses the GPU without passing the gate");
    assert_eq!(rig.entry("camera").unwrap().alerts, [""; 0]);
}
