//! Under MPS, the card's choice reaches gates and `status`.

use super::Rig;

#[test]
fn a_limited_background_runs_beside_the_foreground_until_a_floor_needs_turns() {
    let mut rig = Rig::new("--mps --log log");
    let work = "period=20 kernels=10 kernel=300";
    let _foreground = rig.launcher("camera", "--deadline 600s", work);
    let _limited = rig.launcher("video", "--sms 75%", work);
    let before = rig.await_gate("video", |gate| gate.beside);
    rig.await_gate("video", |gate| gate.beside && !gate.scheduled && gate.launches > before.launches + 100);
    assert!(rig.run("status").stdout.contains("video runs beside the foreground"));
    // No sharing by space is safe for so high a floor.
    let floored = rig.launcher("train", "--minimum-background-progress-pct 90", work);
    rig.await_gate("video", |gate| gate.scheduled && !gate.beside);
    assert!(rig.run("status").stdout.contains("video takes turns"));
    drop(floored);
    rig.await_gate("video", |gate| gate.beside);
    assert!(rig.stop_daemon().success());
    rig.run("replay log").exits(0);
}
