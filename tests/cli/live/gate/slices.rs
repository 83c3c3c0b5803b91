//! Promises reach the card, its orders reach the gates, and what it finds reaches `status`.

use super::Rig;

const PERIODIC: &str = "period=100 kernels=4 kernel=10000";

#[test]
fn background_is_held_for_a_foreground_and_both_get_on() {
    let mut rig = Rig::new("--log log");
    let _foreground = rig.launcher("camera", "--period 100ms", PERIODIC);
    let _background = rig.launcher("batch", "", "kernels=100 kernel=4000");
    rig.await_gate("batch", |gate| {
        gate.scheduled && gate.held > 50 && gate.progress_pct.is_some_and(|it| it < 90.0)
    });
    let gate = rig.await_gate("camera", |gate| gate.jobs > Some(8));
    assert!(gate.latency_ms.unwrap().p50 > 39.0, "{gate:?}");
    rig.run("status").prints("100 ms every 100 ms").prints("worst window");
    rig.check_log();
}

#[test]
fn a_scenarios_floor_holds_back_a_foreground_that_wants_the_whole_card() {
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
    rig.await_gate("batch", |gate| gate.floor_pct == Some(30.0) && gate.launches > 100);
    rig.await_gate("camera", |gate| gate.held > 0 && gate.deadline_misses > Some(10));
    rig.await_status("camera: no clear pause came before");
    rig.check_log();
}

#[test]
fn a_declared_job_spans_the_hosts_pauses() {
    let rig = Rig::new("");
    let (mut program, _) = rig.launcher("staged", "--period 100ms", "period=100 jobs=4 kernels=4 pause=30");
    program.await_text("finished");
    // The launch that fails at its start is a job too.
    let gate = rig.await_gate("staged", |gate| gate.jobs == Some(5));
    assert!(gate.latency_ms.unwrap().p50 >= 34.0, "{gate:?}");
}

#[test]
fn an_alert_reaches_its_tenant_and_status() {
    let rig = Rig::new("");
    let (mut lump, _) = rig.launcher("lump", "--deadline 10ms", "kernels=1 kernel=30000");
    assert!(
        lump.await_text("lump has a single kernel or graph of ").contains("longer than its own deadline")
    );
    rig.await_status("WARNING: lump has a single");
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
