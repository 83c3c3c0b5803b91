//! `exec` stands for its command: codes, signals, streams and terminals.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::rig::{Program, Rig, eventually, process_state, signal};
use crate::support::Outcome;

const BOOKS_ONLY: &str = "--no-device --vram-budget 10GiB";

#[test]
fn the_commands_code_output_and_arguments_pass_through() {
    let rig = Rig::new(BOOKS_ONLY);
    let outcome = rig.run(r#"exec --name a --vram 9GiB --priority -5 -- sh -c 'echo "$1|$COTENANT_TENANT"; exit 7' sh '--x $y'"#);
    assert_eq!((outcome.code, outcome.stdout.as_str(), outcome.stderr.as_str()), (Some(7), "--x $y|a\n", ""));
    rig.run("exec --name a --vram 9GiB --no-wait -- sh -c 'kill -9 $$'").exits(137);
    rig.run("exec --name a --vram 9GiB --no-wait -- no-such-program").exits(127).complains("no-such-program");
    rig.run("exec --name a --vram 9GiB --no-wait -- /").exits(126);
    assert_eq!(rig.status().tenants, []);
}

#[test]
fn the_command_inherits_no_blocked_signal_and_no_descriptor() {
    let rig = Rig::new(BOOKS_ONLY);
    for probe in ["grep -E ^Sig(Blk|Ign) /proc/self/status", "ls /proc/self/fd"] {
        let words: Vec<_> = probe.split(' ').collect();
        let bare = Outcome::of(Command::new(words[0]).args(&words[1..])).exits(0);
        assert_eq!(rig.run(&format!("exec -- {probe}")).exits(0).stdout, bare.stdout);
    }
}

#[test]
fn a_request_waits_in_order_of_priority_or_says_who_holds_the_memory() {
    let rig = Rig::new(BOOKS_ONLY);
    let holder = rig.tenant("holder", 9, "");
    for impatience in ["--no-wait", "--timeout 50ms"] {
        let outcome = rig.run(&format!("exec --name llm --vram 9GiB --priority 5 {impatience} -- echo ran"));
        assert_eq!(outcome.exits(1).complains("holder holds 9 GiB").stdout, "");
    }
    let mut low = rig.ask("low", 9, "");
    low.await_text("low waits");
    let mut high = rig.ask("high", 9, "--priority 1");
    high.await_text("high waits");
    rig.run("status").prints("9 GiB of 10 GiB used").prints("high waits: there is no room");
    let status = rig.run("status --json").json();
    assert_eq!((&status["budget_mib"], &status["used_mib"]), (&10240.into(), &9216.into()));
    let row = |index: usize| {
        ["name", "state", "reserved_mib"].map(|field| status["tenants"][index][field].to_string())
    };
    assert_eq!([row(0), row(1)], [["\"holder\"", "\"resident\"", "9216"], ["\"low\"", "\"waiting\"", "0"]]);
    holder.finish();
    high.await_holding();
    high.finish();
    low.await_holding();
}

#[test]
fn what_can_never_be_admitted_is_refused_with_the_reason() {
    let rig = Rig::new(&format!("{BOOKS_ONLY} --max-tenants 2"));
    let _a = rig.tenant("a", 1, "");
    rig.run("exec --name a -- true").exits(1).complains("already present");
    let _b = rig.tenant("b", 1, "");
    rig.run("exec --name c -- true").exits(1).complains("limit of 2 tenants");
    assert_eq!((rig.status().used_mib, rig.status().refusals), (2048, 2));
}

#[test]
fn bad_options_and_a_missing_daemon_run_nothing() {
    let rig = Rig::idle();
    for options in [
        "--vram 9",
        "--vram -1GiB",
        "--vram 99999999999TiB",
        "--name ''",
        "--name '\x1b[2J'",
        "--unload '\"'",
        "--pinned --terminate",
    ] {
        assert_eq!(rig.run(&format!("exec {options} -- echo ran")).exits(2).stdout, "", "{options}");
    }
    assert_eq!(rig.run("exec -- echo ran").exits(3).complains("cotenant serve").stdout, "");
    rig.run("status").exits(3).complains("no daemon answers");
}

#[test]
fn signals_reach_the_command() {
    let rig = Rig::new(BOOKS_ONLY);
    let script = "trap 'echo got USR1' USR1; trap 'exit 42' TERM; echo ready; while :; do sleep 0.01; done";
    let mut program = rig.exec(&format!("-- sh -c \"{script}\""));
    program.await_text("ready");
    signal(program.pid(), Signal::SIGUSR1);
    program.await_text("got USR1");
    signal(program.pid(), Signal::SIGTERM);
    assert_eq!(program.wait().code(), Some(42));
}

#[test]
fn a_signal_ends_a_wait_for_admission() {
    let rig = Rig::new(BOOKS_ONLY);
    let _holder = rig.tenant("holder", 9, "");
    for (ending, code) in [(Signal::SIGTERM, Some(143)), (Signal::SIGKILL, None)] {
        let mut waiter = rig.ask("waiter", 9, "");
        waiter.await_text("waits");
        signal(waiter.pid(), ending);
        assert_eq!(waiter.wait().code(), code);
        rig.await_state("waiter", "absent");
    }
}

#[test]
fn a_signal_ends_a_command_that_a_suspension_has_stopped() {
    let rig = Rig::new("");
    let mut low = rig.exec("--name low --vram 8GiB -- sh -c 'echo ready; read never'");
    low.await_text("ready");
    let _high = rig.tenant("high", 8, "--priority 1");
    signal(low.pid(), Signal::SIGTERM);
    assert_eq!(low.wait().code(), Some(143));
}

#[test]
fn the_reservation_outlasts_either_process_of_exec() {
    let rig = Rig::new(BOOKS_ONLY);
    for (wrapper, supervisor) in [(true, false), (false, true), (true, true)] {
        let mut tenant = rig.tenant("a", 8, "");
        if supervisor {
            tenant.kill_supervisor();
        }
        if wrapper {
            signal(tenant.pid(), Signal::SIGKILL);
        }
        rig.stays("a", "resident");
        assert_eq!(rig.entry("a").unwrap().pids, [tenant.worker().unwrap()]);
        tenant.end_input();
        assert_eq!(tenant.wait().success(), !wrapper);
        rig.await_state("a", "absent");
    }
}

#[test]
fn exec_returns_with_its_command_while_a_daemonised_child_keeps_the_memory() {
    let rig = Rig::new(BOOKS_ONLY);
    let line =
        "exec --name a --vram 8GiB -- sh -c 'env -i setsid sleep 60 >/dev/null 2>&1 & echo $!; exit 5'";
    let orphan: i32 = rig.run(line).exits(5).stdout.trim().parse().unwrap();
    let entry = rig.entry("a");
    signal(orphan, Signal::SIGKILL);
    assert_eq!(entry.map(|entry| (entry.reserved_mib, entry.pids)), Some((8192, vec![orphan])));
    rig.await_state("a", "absent");
}

#[test]
fn a_tenant_started_by_a_tenant_is_charged_once() {
    let rig = Rig::new("");
    let inner = format!("'{}' exec --name inner --vram 4GiB -- program 4096", env!("CARGO_BIN_EXE_cotenant"));
    let mut outer = rig.exec(&format!("--name outer --vram 1GiB -- {inner}"));
    outer.await_holding();
    assert_eq!(rig.status().used_mib, 5120);
    outer.finish();
}

#[test]
fn a_nested_tenant_never_waits_for_or_evicts_the_one_around_it() {
    let rig = Rig::new("");
    let nested = |outer: &str, inner: &str| {
        let inner = format!("'{}' exec --name inner {inner} -- echo ran", env!("CARGO_BIN_EXE_cotenant"));
        format!("--name outer --vram 6GiB {outer} -- {inner}")
    };
    for (outer, inner) in [("", ""), ("--terminate", "--priority 1"), ("", "--priority 1")] {
        let outcome = rig.run(&format!("exec {}", nested(outer, &format!("--vram 6GiB {inner}")))).exits(1);
        assert_eq!(outcome.complains("it was started inside outer, and only 4 GiB").stdout, "");
    }
    let other = rig.tenant("other", 3, "--pinned");
    let mut outer = rig.exec(&nested("--terminate", "--vram 4GiB --priority 1"));
    outer.await_text("outer holds 6 GiB (priority 0, pinned)");
    other.finish();
    outer.await_text("ran");
    assert_eq!(rig.status().evictions, 0);
}

#[test]
fn a_stopped_request_starts_nothing_and_claims_nothing_until_it_is_continued() {
    let rig = Rig::new(BOOKS_ONLY);
    for is_typed in [true, false] {
        let holder = rig.tenant("holder", 9, "");
        let mut command = Command::new("env");
        command
            .args(["--default-signal", env!("CARGO_BIN_EXE_cotenant"), "exec", "--socket"])
            .arg(rig.socket());
        command.args(["--name", "waiter", "--vram", "9GiB", "--", "echo", "ran"]);
        let mut waiter = Program::start(command);
        waiter.await_text("waits");
        if is_typed {
            killpg(Pid::from_raw(waiter.pid()), Signal::SIGTSTP).unwrap();
            rig.await_state("waiter", "absent");
        } else {
            signal(waiter.pid(), Signal::SIGSTOP);
            eventually("it is stopped", || (process_state(waiter.pid()) == Some('T')).then_some(()));
        }
        holder.finish();
        rig.await_state("waiter", "absent");
        while waiter.listen(100) {}
        assert!(!waiter.said.contains("ran") && rig.status().used_mib == 0, "{}", waiter.said);
        killpg(Pid::from_raw(waiter.pid()), Signal::SIGCONT).unwrap();
        waiter.await_text("ran");
        waiter.finish();
    }
}

#[test]
fn signals_that_were_ignored_stay_ignored() {
    let rig = Rig::new(BOOKS_ONLY);
    let ignored = |before: &[&str]| {
        let mut command = Command::new("env");
        command.arg("--ignore-signal=PIPE,CHLD,HUP").args(before).args([
            "grep",
            "SigIgn",
            "/proc/self/status",
        ]);
        Outcome::of(command.env("COTENANT_SOCKET", rig.socket())).exits(0).stdout
    };
    assert_eq!(ignored(&[env!("CARGO_BIN_EXE_cotenant"), "exec", "--"]), ignored(&[]));
}

#[test]
fn exec_waits_a_little_for_a_daemon_that_is_starting() {
    let mut rig = Rig::idle();
    let mut early = rig.ask("early", 1, "--no-wait");
    eventually("it has looked for the daemon", || early.supervisor());
    assert!(!early.listen(300), "{}", early.said);
    rig.serve(BOOKS_ONLY);
    early.await_holding();
}

/// Runs `exec` as the leader of a session on a terminal, types `keys` once the command is ready, and hangs up.
fn on_a_terminal(rig: &Rig, script: &str, keys: &[u8]) -> Program {
    on_a_terminal_with(rig, &[], script, keys)
}

fn on_a_terminal_with(rig: &Rig, options: &[&str], script: &str, keys: &[u8]) -> Program {
    // Other tests start programs meanwhile, which must not inherit it.
    let mut master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
    let name = grantpt(&master).and_then(|()| unlockpt(&master)).and_then(|()| ptsname_r(&master)).unwrap();
    // A test run that was started in the background has Ctrl-C ignored, and would hand that down.
    let mut command = Command::new("env");
    command
        .args(["--default-signal", "sh", "-c", r#"exec setsid --wait --ctty "$@" <"$0""#])
        .arg(name)
        .arg(env!("CARGO_BIN_EXE_cotenant"));
    command.arg("exec").args(options).args(["--", "sh", "-c", script]).current_dir(rig.sandbox.path(""));
    command.envs(rig.cotenant("").get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("TMPDIR", rig.sandbox.path(""));
    let mut program = Program::start(command);
    program.await_text("ready");
    master.write_all(keys).unwrap();
    if !keys.is_empty() {
        program.wait();
    }
    program
}

#[test]
fn the_command_has_the_terminal() {
    let rig = Rig::new(BOOKS_ONLY);
    on_a_terminal(&rig, "echo ready; read line; test -t 0 && echo typed $line", b"hello\n")
        .await_text("typed hello");
    let counting = "trap 'echo INT' INT; echo ready; sleep 5; sleep 0.3; echo over";
    let mut program = on_a_terminal(&rig, counting, b"\x03");
    program.await_text("over");
    assert_eq!(program.said.matches("INT").count(), 1, "Ctrl-C must come once");
    let status = on_a_terminal(&rig, "echo ready; exec sleep 20", b"\x03").wait();
    assert!(
        !status.success() && status.code() != Some(130),
        "exec must die of Ctrl-C: {:?}",
        status.signal()
    );
    let mut program =
        on_a_terminal(&rig, "trap 'echo hung up; exit' HUP; echo ready; while :; do sleep 0.01; done", b"");
    program.await_text("hung up");
    eventually("all have left", || rig.status().tenants.is_empty().then_some(()));
}

#[test]
fn a_recording_that_is_ended_with_ctrl_c_is_written() {
    let (rig, script) = (
        Rig::new(""),
        "launcher jobs=12 kernels=5 kernel=4000 period=40 </dev/null; echo ready; exec sleep 20",
    );
    let status = on_a_terminal_with(&rig, &["--record", "job.ron"], script, b"\x03").wait();
    assert!(!status.success() && status.code() != Some(130), "exec must die of Ctrl-C: {status}");
    assert!(rig.sandbox.read("job.ron").contains("stub kernel"));
    let mut names = std::fs::read_dir(rig.sandbox.path("")).unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(names.find(|it| it.len() == 15 && it.to_string_lossy().starts_with("cotenant-")), None);
}

#[test]
fn an_unload_command_that_does_not_exist_is_pointed_out_at_the_start() {
    let rig = Rig::new("");
    rig.run("exec --unload no-such-program -- true").exits(0).complains("so --unload will fail");
    assert!(!rig.run("exec --unload true --reload /bin/sh -- true").exits(0).stderr.contains("will fail"));
}

#[test]
fn an_unload_command_that_needs_a_shell_is_refused() {
    let rig = Rig::new(BOOKS_ONLY);
    rig.run("exec --unload 'echo a && echo b' -- true").exits(2).complains("sh -c");
    rig.run(r#"exec --unload "sh -c 'echo a && echo b'" -- true"#).exits(0);
}
