//! Nothing that dies or hangs keeps a gate shut.

use std::io::{IoSliceMut, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use cotenant_gate::LAYOUT;
use nix::sys::signal::Signal;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

use super::super::rig::signal;
use super::{ENDLESS, Program, Rig, eventually, watch};

/// A background that starves behind a foreground that never rests, with their pids.
fn starved(rig: &Rig, foreground: &str) -> [(Program, i32); 2] {
    let foreground = rig.launcher("camera", "--deadline 10ms", foreground);
    rig.await_gate("camera", |gate| gate.launches > 0);
    let background = rig.launcher("batch", "", "");
    await_starving(rig);
    [foreground, background]
}

fn await_starving(rig: &Rig) {
    eventually("the background is held", || {
        let (from, _) = watch(200);
        rig.launches("batch").last().is_none_or(|it| it.called < from).then_some(())
    });
}

/// Does `fault`, after which the background must get through whole jobs. How soon is tested on a simulated clock.
#[track_caller]
fn opens_after(rig: &mut Rig, fault: impl FnOnce(&mut Rig)) {
    let from = cotenant_gate::now();
    fault(rig);
    eventually("the background runs", || {
        rig.launches("batch").into_iter().filter(|it| it.called > from).nth(30)
    });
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

fn greet(rig: &Rig, name: &str, layout: u32) -> UnixStream {
    let mut stream = UnixStream::connect(rig.socket()).unwrap();
    writeln!(stream, r#"{{"op":"gate","version":1,"layout":{layout},"name":"{name}"}}"#).unwrap();
    stream
}

#[test]
fn a_gate_of_another_release_or_of_no_tenant_gets_no_page() {
    let rig = Rig::new("");
    let _tenant = rig.launcher("camera", "--period 10ms", "jobs=0");
    for (name, layout) in [("camera", LAYOUT + 1), ("nobody", LAYOUT)] {
        let mut answer = String::new();
        greet(&rig, name, layout).read_to_string(&mut answer).unwrap();
        assert!(answer.contains("no tenant called"), "{answer}");
    }
}

/// A program with a stray pointer can write anything to its page.
#[test]
fn nonsense_on_a_page_does_the_daemon_no_harm() {
    let mut rig = Rig::new("--log log");
    let _camera = rig.launcher("camera", "--period 10ms", "jobs=0");
    let _batch = rig.launcher("batch", "--minimum-background-progress-pct 20", "");
    for name in ["camera", "batch"] {
        let mut stream = greet(&rig, name, LAYOUT);
        let (mut reply, mut space) = ([0; 64], nix::cmsg_space!(i32));
        let mut buffers = [IoSliceMut::new(&mut reply)];
        let message =
            recvmsg::<()>(stream.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC);
        let Some(ControlMessageOwned::ScmRights(sent)) = message.unwrap().cmsgs().unwrap().next() else {
            panic!()
        };
        let page = std::fs::File::options().write(true).open(format!("/proc/self/fd/{}", sent[0])).unwrap();
        assert!(page.set_len(0).is_err());
        let mut state = 1u64;
        for _ in 0..60 {
            let words = (0..size_of::<cotenant_gate::Page>() / 8).flat_map(|_| {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                [0, 7, state, u64::MAX, cotenant_gate::now()][(state >> 33) as usize % 5].to_ne_bytes()
            });
            page.write_all_at(&words.collect::<Vec<_>>(), 0).unwrap();
            writeln!(stream, r#"{{"op":"ring"}}"#).unwrap();
            assert_ne!(rig.state(name), "absent");
        }
    }
    opens_after(&mut rig, |_| {});
    assert!(rig.stop_daemon().success());
    rig.run("replay log").exits(0);
    rig.run("report log").prints("camera");
}
