//! A tenant that has the card to itself pays little, and its jobs are still found.

use super::{MS, Rig};

#[test]
fn the_gate_seldom_calls_the_driver() {
    const LAUNCHES: u64 = 10_000;
    let rig = Rig::new("");
    // Besides its launches the program makes 25 calls, and the gate 10 when it meets the card.
    for (name, options, most) in [("background", "", 35), ("foreground", "--deadline 33ms", LAUNCHES / 4)] {
        let (mut program, _) = rig.launcher(name, options, "jobs=20 kernels=500 kernel=4");
        let calls: u64 = program.await_text("finished after ").trim_end_matches(" calls").parse().unwrap();
        assert!(calls - LAUNCHES <= most, "{calls} calls as {name}");
        assert_eq!(rig.gate(name).launches, LAUNCHES);
        program.finish();
    }
}

#[test]
fn a_job_of_short_kernels_lasts_until_they_have_ended_however_the_program_waits() {
    let mut rig = Rig::new("--log log");
    for wait in ["context", "stream", "copy", "never"] {
        let arguments = format!("period=250 kernels=100 kernel=200 wait={wait}");
        let program = rig.launcher(wait, "--period 250ms", &arguments);
        // A busy host only adds, but the job must still end well before the next.
        rig.await_gate(wait, |gate| {
            gate.jobs > Some(6) && (19.5..160.0).contains(&gate.latency_ms.unwrap().p50)
        });
        drop(program);
        rig.await_state(wait, "absent");
    }
    assert!(rig.stop_daemon().success());
    rig.run("replay log").exits(0);
}

#[test]
fn jobs_that_the_card_keeps_up_with_are_found_and_counted_though_skimmed() {
    let rig = Rig::new("");
    let (mut program, _) =
        rig.launcher("brisk", "--period 20ms", "jobs=60 script=h20000 kernels=40 kernel=1");
    program.await_text("finished");
    let gate = rig.await_gate("brisk", |gate| gate.jobs >= Some(50));
    // There are 59, and one more whenever a busy host stalls the program in mid-job.
    let pauses = rig.launches("brisk").windows(2).filter(|it| it[1].called - it[0].called > 2 * MS).count();
    assert!(gate.launches == 2400 && gate.jobs <= Some(pauses as u64 + 11), "{pauses} pauses: {gate:?}");
    assert!(gate.latency_ms.unwrap().p50 < 5.0);
}

#[test]
fn heavy_work_behind_brief_waits_is_seen_to_its_end() {
    let rig = Rig::new("");
    let arguments = "period=60 steps=10 kernels=100 kernel=200 wait=never";
    let _program = rig.launcher("mixed", "--period 60ms --deadline 10ms", arguments);
    rig.await_gate("mixed", |gate| gate.jobs > Some(20) && gate.latency_ms.unwrap().p50 > 19.0);
}

#[test]
fn a_program_that_has_fallen_behind_has_its_jobs_parted_at_its_copies() {
    let rig = Rig::new("");
    let (mut program, _) =
        rig.launcher("late", "--period 10ms", "jobs=10 kernels=4 kernel=5000 wait=copy lull=20");
    program.await_text("finished");
    rig.await_gate("late", |gate| gate.jobs >= Some(10) && gate.deadline_misses >= Some(5));
}

#[test]
fn it_is_held_once_it_has_company() {
    let rig = Rig::new("");
    let _low = rig.launcher("low", "--deadline 1s", "kernels=100 kernel=200");
    assert!(!rig.await_gate("low", |gate| gate.launches > 200).scheduled);
    let _high = rig.launcher("high", "--period 100ms --priority 1", "period=100 kernels=4 kernel=10000");
    rig.await_gate("low", |gate| gate.scheduled && gate.held > 0);
}
