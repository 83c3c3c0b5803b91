//! Programs that must not be suspended, and a driver that fails or hangs.

use nix::sys::signal::Signal;

use super::rig::{Program, Rig, signal};

const PAIR: &str = "sh -c 'exec 3<&0; program 4096 <&3 & program 4096; wait'";

/// A request that needs the memory of `low` is turned away, and `low` is left as it was.
#[track_caller]
fn assert_pinned(rig: &Rig, why: &str) {
    rig.run("exec --vram 8GiB --priority 1 --no-wait -- true").exits(1).complains("(priority 0, pinned)");
    rig.await_state("low", "resident");
    let pinned = rig.entry("low").unwrap().pinned.unwrap();
    assert!(pinned.contains(why), "{pinned}");
    assert_eq!(rig.suspensions(), 0);
}

#[test]
fn a_program_that_has_used_ipc_or_managed_memory_is_pinned_even_by_the_next_daemon() {
    for (act, why, pids) in
        [("manage", "managed memory", "own"), ("export", "IPC", "none"), ("import", "IPC", "own")]
    {
        let mut rig = Rig::new("");
        rig.set("pids", pids);
        let mut low = rig.exec(&format!("--name low --vram 8GiB -- launcher hold=8000 jobs=1 act={act}"));
        low.await_text("finished");
        rig.restart();
        assert_pinned(&rig, why);
        low.finish();
    }
}

#[test]
fn ranks_are_pinned_with_or_without_a_gate() {
    for (line, processes, why) in [
        ("-- env WORLD_SIZE=2 program 8192".to_owned(), 1, "several ranks"),
        ("--no-gate -- env OMPI_COMM_WORLD_SIZE=4 program 8192".to_owned(), 1, "several ranks"),
        (format!("--no-gate -- {PAIR}"), 2, "no gate"),
    ] {
        let rig = Rig::new("");
        let mut low = rig.exec(&format!("--name low --vram 8GiB {line}"));
        (0..processes).for_each(|_| _ = low.await_holding());
        assert!(rig.entry("low").unwrap().pinned.is_some(), "it shows before anybody needs the memory");
        assert_pinned(&rig, why);
        low.finish();
    }
}

#[test]
fn a_job_of_one_rank_is_suspended() {
    let rig = Rig::new("");
    let mut low = rig.exec("--name low --vram 8GiB --no-gate -- env WORLD_SIZE=1 program 8192");
    low.await_holding();
    rig.tenant("high", 8, "--priority 1").finish();
    low.finish();
    assert_eq!(rig.suspensions(), 1);
}

fn victim(options: &str, knob: &str, value: &str) -> (Rig, Program) {
    let rig = Rig::new(options);
    rig.set("pids", "none");
    let low = rig.tenant("low", 8, "");
    rig.set(knob, value);
    (rig, low)
}

#[test]
fn a_process_whose_state_cannot_be_read_is_not_taken_to_hold_nothing() {
    let (rig, mut low) = victim("", "error", "801");
    assert_pinned(&rig, "CUDA error 801");
    low.hold(8000);

    let (rig, mut low) = victim("", "error", "304");
    let mut high = rig.ask("high", 8, "--priority 1");
    high.await_text("low cannot be evicted: the driver could not read the state of process");
    low.hold(8000);
    assert_eq!(rig.state("high"), "waiting");
    rig.unset("error");
    high.await_holding();
}

#[test]
fn a_step_of_a_suspension_that_hangs_is_given_up_and_undone() {
    let hang = |call| {
        let (rig, mut low) = victim("--release-timeout 500ms", "hang", call);
        let high = rig.ask("high", 8, "--priority 1");
        assert!(
            low.await_text("low cannot be evicted: the driver's call to ").contains("timed out"),
            "{call}"
        );
        // It runs on while the driver is still stuck.
        low.hold(8000);
        assert_eq!(rig.state("high"), "waiting", "{call}");
        drop(high);
        rig.await_state("high", "absent");
        rig.unset("hang");
        rig.await_state("low", "resident");
        low.finish();
    };
    std::thread::scope(|scope| {
        ["GetState", "Lock", "Checkpoint"].map(|call| scope.spawn(move || hang(call))).map(drop)
    });
}

#[test]
fn a_resumption_that_hangs_keeps_its_room_and_ends_when_the_driver_does() {
    let hang = |call| {
        let (rig, mut low) = victim("--release-timeout 1s", "hang", call);
        rig.tenant("high", 8, "--priority 1").finish();
        assert!(low.await_text("low cannot be resumed yet: ").contains("timed out"), "{call}");
        rig.run("exec --vram 8GiB --no-wait -- true").exits(1).complains("low holds 8 GiB");
        rig.unset("hang");
        rig.await_state("low", "resident");
        low.finish();
    };
    std::thread::scope(|scope| ["Restore", "Unlock"].map(|call| scope.spawn(move || hang(call))).map(drop));
}

#[test]
fn a_resumption_that_fails_keeps_its_room_only_if_memory_has_come_back() {
    for (call, keeps_room) in [("Restore", false), ("Unlock", true)] {
        let (rig, mut low) = victim("", "fail", call);
        rig.tenant("high", 8, "--priority 1").finish();
        assert!(low.await_text("low cannot be resumed yet: ").contains("CUDA error 304"), "{call}");
        if keeps_room {
            rig.stays("low", "resuming");
            rig.run("exec --vram 8GiB --no-wait -- true").exits(1).complains("low holds 8 GiB");
        } else {
            rig.await_state("low", "suspended");
        }
        rig.unset("fail");
        low.finish();
    }
}

#[test]
fn a_process_that_takes_memory_just_after_it_was_found_to_have_none_is_suspended() {
    // It has the driver and the device, and starts CUDA a moment after it has been stopped and continued.
    const STARTING: &str = r#"
        exec 3<"$STUB_FOLDER/dev/nvidiactl"
        trap 'read -t 0.05; exec program 8192' CONT
        echo ready
        while :; do read -t 0.01; done
    "#;
    for pids in ["none", "own"] {
        let rig = Rig::new("");
        rig.set("pids", pids);
        rig.set("late", "400");
        rig.sandbox.write("starting", STARTING);
        let mut low =
            rig.exec("--name low --vram 8GiB --no-gate -- env LD_PRELOAD=libcuda.so.1 bash starting");
        low.await_text("ready");
        rig.tenant("high", 8, "--priority 1").finish();
        low.await_holding();
        assert_eq!(rig.peak(), 8192, "{pids}");
    }
}

#[test]
fn a_suspended_program_that_a_shell_continues_waits_for_room_in_its_first_call() {
    for (options, pids) in [("", "own"), ("--suspend", "none")] {
        let rig = Rig::new("");
        rig.set("pids", pids);
        rig.set("capacity", "1000000");
        rig.sandbox.write("starting", "echo ready; read line; echo starts; exec server untouched=7000 ping");
        let mut low = rig.exec(&format!("--name low --vram 8GiB {options} -- sh starting"));
        low.await_text("ready");
        let high = rig.tenant("high", 8, "--priority 1");
        low.await_text("low is suspended");
        low.say("go");
        // As `fg` does after Ctrl-Z.
        signal(-low.pid(), Signal::SIGCONT);
        low.await_text("starts");
        assert!(low.is_blocked(), "{}", low.said);
        high.finish();
        assert_eq!((low.await_done("untouched"), rig.peak()), (String::new(), 8192), "{pids}");
    }
}

#[test]
fn a_program_with_managed_variables_is_pinned_with_or_without_a_gate() {
    for (line, pids, why) in [
        ("--no-gate -- env LD_PRELOAD=libmanaged.so launcher", "none", "`__managed__` variables in"),
        ("-- sh -c 'LD_PRELOAD=\"$LD_PRELOAD libmanaged.so\" exec launcher $@' sh", "own", "libmanaged.so"),
        ("-- launcher act=variable", "own", "managed memory"),
    ] {
        let rig = Rig::new("");
        rig.set("pids", pids);
        let mut low = rig.exec(&format!("--name low --vram 8GiB {line} hold=8000 jobs=1"));
        low.await_text("finished");
        assert_pinned(&rig, why);
        low.finish();
    }
}
