//! Copies that are held for a foreground that misses its deadlines, and those that block.

use std::time::Duration;

use super::super::rig::Rig;

#[test]
fn copies_that_are_held_keep_their_bytes() {
    let rig = Rig::new("");
    let _spill = rig.launcher("spill", "", "kernels=0 act=spill");
    // It is always in a job, and always late.
    let _camera = rig.launcher("camera", "--deadline 5ms", "kernels=2 kernel=200000 pause=1");
    // A round is four parts, after which the program compares them.
    rig.await_gate("spill", |gate| gate.held > 12);
}

#[test]
fn a_job_goes_on_while_a_small_copy_to_the_host_blocks() {
    let rig = Rig::new("");
    let _company = rig.launcher("company", "", "jobs=0");
    let _reader = rig.launcher("reader", "--deadline 160ms", "script=h50000,k9,o64 kernels=0 wait=never");
    rig.await_gate("reader", |gate| gate.scheduled && gate.jobs > Some(10));
    rig.set("stall", "");
    std::thread::sleep(Duration::from_secs(1));
    rig.unset("stall");
    rig.await_gate("reader", |gate| gate.latency_ms.is_some_and(|it| it.max > 300.0));
}
