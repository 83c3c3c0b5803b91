//! Tenants that are suspended and resumed under the gate.

use nix::sys::signal::Signal;

use super::super::rig::signal;
use super::{ENDLESS, Program, Rig, eventually, watch};

impl Rig {
    /// Has `batch` suspended, until the program that is returned ends.
    #[track_caller]
    fn displace_batch(&self) -> Program {
        let newcomer = self.tenant("newcomer", 6, "--priority 5 --no-gate");
        self.await_state("batch", "suspended");
        newcomer
    }

    /// Ends the `newcomer`, and waits until `batch` launches again.
    #[track_caller]
    fn bring_batch_back(&self, newcomer: Program) {
        let before = self.launches("batch").len();
        newcomer.finish();
        eventually("it launches again", || (self.launches("batch").len() > before + 3).then_some(()));
    }
}

#[test]
fn a_tenant_is_suspended_in_mid_job_and_makes_every_launch_once() {
    for options in ["", "--deadline 1s", "--record batch.ron"] {
        let rig = Rig::new("");
        let mut batch = rig.holder("batch", 6, options, "threads=2 jobs=2 kernels=40 kernel=5000");
        rig.await_gate("batch", |gate| gate.launches > 0);
        rig.displace_batch().finish();
        batch.await_text("finished");
        assert_eq!((rig.gate("batch").launches, rig.launches("batch").len()), (160, 160), "{options}");
        batch.finish();
    }
}

#[test]
fn a_held_launch_stays_held_through_a_suspension() {
    let mut rig = Rig::new("--log log");
    let (_camera, camera) = rig.launcher("camera", "--deadline 10ms --pinned", ENDLESS);
    rig.await_gate("camera", |gate| gate.launches > 0);
    let _batch = rig.holder("batch", 6, "", "");
    // A busy host can stall the camera, which gives the card away for a moment.
    eventually("a suspension lets no launch through", || {
        let (from, _) = watch(100);
        rig.displace_batch().finish();
        rig.await_state("batch", "resident");
        watch(50);
        rig.launches("batch").iter().all(|it| it.called < from).then_some(())
    });
    signal(camera, Signal::SIGKILL);
    let before = rig.launches("batch").len();
    eventually("it launches again", || (rig.launches("batch").len() > before + 3).then_some(()));
    rig.check_log();
}

#[test]
fn a_suspension_is_part_of_no_window() {
    let rig = Rig::new("");
    let _camera = rig.launcher("camera", "--period 100ms --pinned", "jobs=0");
    let _batch = rig.holder("batch", 6, "--minimum-background-progress-pct 20 --progress-window 1500ms", "");
    rig.await_gate("batch", |gate| gate.progress_pct.is_some());
    let newcomer = rig.displace_batch();
    let (away, _) = (rig.gate("batch"), watch(1600));
    assert_eq!((away.progress_pct, away.scheduled), (None, false));
    assert_eq!(rig.gate("batch").min_window_progress_pct, away.min_window_progress_pct);
    rig.bring_batch_back(newcomer);
    let back = rig.await_gate("batch", |gate| gate.progress_pct.is_some());
    assert!(back.min_window_progress_pct > Some(0.0) && back.longest_launch_ms < Some(1600.0), "{back:?}");
}

#[test]
fn work_that_waits_for_a_held_launch_does_not_prevent_a_suspension() {
    let rig = Rig::new("");
    rig.set("patience", "200");
    let _camera = rig.launcher("camera", "--period 100ms --pinned", "jobs=0");
    let _batch = rig.holder("batch", 6, "", "kernels=1 kernel=20000 act=spin");
    rig.await_gate("batch", |gate| gate.scheduled && gate.held > 0);
    let newcomer = rig.displace_batch();
    rig.bring_batch_back(newcomer);
}

#[test]
fn a_daemon_may_die_while_a_gate_holds_a_suspended_tenant() {
    let mut rig = Rig::new("");
    let _camera = rig.launcher("camera", "--period 100ms --pinned", "jobs=0");
    // Kernels this long are all timed.
    let _batch = rig.holder("batch", 6, "", "kernel=5000");
    rig.await_gate("batch", |gate| gate.scheduled && gate.held > 0);
    let newcomer = rig.displace_batch();
    rig.kill_daemon();
    watch(700);
    rig.restart();
    rig.await_gate("batch", |gate| gate.processes == 1);
    assert_eq!(rig.state("batch"), "suspended");
    rig.bring_batch_back(newcomer);
    rig.await_gate("batch", |gate| gate.scheduled);

    let newcomer = rig.displace_batch();
    rig.kill_daemon();
    rig.bring_batch_back(newcomer);
}
