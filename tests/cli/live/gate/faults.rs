//! Nothing that dies or hangs keeps a gate shut.

use nix::sys::signal::Signal;

use super::super::rig::signal;
use super::{MS, Program, Rig, eventually, watch};

/// A background that starves behind a foreground that never rests, with their pids.
fn starved(rig: &Rig, foreground: &str) -> [(Program, i32); 2] {
    let foreground = rig.launcher("camera", "--deadline 10ms", foreground);
    rig.await_gate("camera", |gate| gate.launches > 0);
    let background = rig.launcher("batch", "", "");
    await_starving(rig);
    [foreground, background]
}

/// One job with nothing but kernels in it, so that no pause of the host's can end it.
const ENDLESS: &str = "kernels=1000000 kernel=5000 pause=1";

fn await_starving(rig: &Rig) {
    eventually("the background is held", || {
        let (from, _) = watch(200);
        rig.launches("batch").last().is_none_or(|it| it.called < from).then_some(())
    });
}

/// Does `fault`, after which the background must launch within a second.
#[track_caller]
fn opens_after(rig: &mut Rig, fault: impl FnOnce(&mut Rig)) {
    let from = cotenant_gate::now();
    fault(rig);
    let next =
        eventually("the background runs", || rig.launches("batch").into_iter().find(|it| it.called > from));
    assert!(next.called - from < 1000 * MS, "it took {} ms", (next.called - from) / MS);
}

/// The clock ticks that a process has run for, which are 10 ms each.
fn cpu_ticks(pid: i32) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|it| it.parse::<u64>().unwrap()).sum()
}

#[test]
fn a_held_process_sleeps() {
    let rig = Rig::new("");
    let programs = starved(&rig, ENDLESS);
    let before = cpu_ticks(programs[1].1);
    watch(1000);
    assert!(cpu_ticks(programs[1].1) - before <= 5);
    rig.await_gate("batch", |gate| gate.min_window_progress_pct.is_some_and(|least| least < 5.0));
}

#[test]
fn gates_open_when_the_daemon_dies_and_shut_for_the_next() {
    let mut rig = Rig::new("");
    let _programs = starved(&rig, ENDLESS);
    opens_after(&mut rig, Rig::kill_daemon);
    let before = rig.launches("batch").len() as u64;
    rig.restart();
    rig.await_gate("batch", |gate| gate.scheduled && gate.launches >= before);
    await_starving(&rig);
    opens_after(&mut rig, |rig| assert!(rig.stop_daemon().success()));
}

#[test]
fn gates_open_while_the_daemon_hangs() {
    let mut rig = Rig::new("");
    let (_programs, daemon) = (starved(&rig, ENDLESS), rig.daemon_pid().unwrap());
    opens_after(&mut rig, |_| signal(daemon, Signal::SIGSTOP));
    signal(daemon, Signal::SIGCONT);
    await_starving(&rig);
}

#[test]
fn a_foreground_that_stalls_or_dies_mid_job_holds_nobody() {
    let mut rig = Rig::new("");
    let programs = starved(&rig, ENDLESS);
    opens_after(&mut rig, |_| signal(programs[0].1, Signal::SIGSTOP));
    signal(programs[0].1, Signal::SIGCONT);
    await_starving(&rig);
    opens_after(&mut rig, |_| signal(programs[0].1, Signal::SIGKILL));
}

#[test]
fn a_job_that_never_ends_holds_nobody() {
    for arguments in ["kernels=1 kernel=60000000", "kernels=2 pause=60000"] {
        let mut rig = Rig::new("");
        let _background = rig.launcher("batch", "", "");
        let _foreground = rig.launcher("camera", "--deadline 10ms", arguments);
        rig.await_gate("camera", |gate| gate.launches > 0 && gate.scheduled);
        watch(50);
        opens_after(&mut rig, |_| {});
    }
}

#[test]
fn a_stopped_background_gives_up_its_turn() {
    let mut rig = Rig::new("");
    let (_first, pid) = rig.launcher("first", "--priority 5 --minimum-background-progress-pct 10", "");
    let _second = rig.launcher("batch", "", "");
    await_starving(&rig);
    opens_after(&mut rig, |_| signal(pid, Signal::SIGSTOP));
}
