//! The daemon's log across restarts, in parts, and on a full disk.

use std::os::unix::fs::symlink;
use std::process::Command;

use cotenant_report::Results;

use super::rig::{Program, Rig, eventually};
use crate::support::Outcome;

/// The numbers of the earlier parts of `log`.
fn parts(rig: &Rig) -> Vec<u32> {
    (1..200).filter(|number| rig.sandbox.path(&format!("log.{number}")).exists()).collect()
}

/// Makes the daemon's writes fail past so many bytes of any file, as on a full disk.
fn limit_files(rig: &Rig, bytes: &str) {
    let (pid, limit) = (format!("--pid={}", rig.daemon_pid().unwrap()), format!("--fsize={bytes}:"));
    Outcome::of(Command::new("prlimit").args([pid, limit])).exits(0);
}

#[test]
fn a_restart_keeps_the_earlier_logs() {
    let mut rig = Rig::new("--log log");
    for name in ["first", "second"] {
        rig.tenant(name, 1, "").finish();
        assert!(rig.stop_daemon().success());
        rig.restart();
    }
    rig.status();
    for (part, name) in [("log.1", "first"), ("log.2", "second")] {
        rig.run(&format!("replay {part}")).exits(0);
        assert!(Results::read(rig.sandbox.path(part)).unwrap().tenant(name).is_some());
    }
}

#[test]
fn each_part_replays_by_itself_and_tenants_do_not_notice_the_change() {
    let mut rig = Rig::new("--log log --log-part-size 1KiB");
    let low = rig.tenant("low", 6, "");
    let high = rig.tenant("high", 6, "--priority 2");
    let mut waiter = rig.ask("waiter", 6, "--priority 1");
    waiter.await_text("waits");
    let mut leaser = rig.claim("leaser", 1).pinned().join().unwrap();
    let mut leases = 0;
    eventually("there are several parts", || {
        (0..20).for_each(|_| drop(leaser.lease().unwrap()));
        leases += 20;
        (parts(&rig).len() >= 3).then_some(())
    });
    assert_eq!(["low", "high", "waiter"].map(|name| rig.state(name)), ["suspended", "resident", "waiting"]);
    high.finish();
    waiter.await_holding();
    waiter.finish();
    low.finish();
    assert!(rig.stop_daemon().success());
    let mut completed = 0;
    for part in parts(&rig).into_iter().map(|number| format!("log.{number}")).chain(["log".into()]) {
        rig.run(&format!("replay {part}")).exits(0);
        rig.run(&format!("report {part}")).exits(0);
        let results = Results::read(rig.sandbox.path(&part)).unwrap();
        assert!(!results.warnings.concat().contains("cut short"), "{part}");
        completed += results.tenant("leaser").map_or(0, |tenant| tenant.completed);
    }
    // Leases that follow each other closely can make one job.
    assert!((leases / 2..=leases).contains(&completed), "{completed} of {leases}");
    assert_eq!(rig.suspensions(), 1);
}

#[test]
fn gated_tenants_keep_their_gates_and_figures_across_parts() {
    let mut rig = Rig::new("--log log --log-part-size 1KiB");
    let _camera = rig.exec("--name camera --period 20ms -- launcher period=20 kernels=2");
    let _batch = rig.exec("--name batch --minimum-background-progress-pct 20 -- launcher kernel=500");
    let gate = |name| rig.entry(name).and_then(|tenant| tenant.gate).unwrap_or_default();
    eventually("they take turns", || (gate("batch").held > 0 && gate("camera").jobs > Some(0)).then_some(()));
    for _ in 0..2 {
        let (before, jobs) = (parts(&rig).len(), gate("camera").jobs);
        eventually("a part begins", || (parts(&rig).len() > before).then_some(()));
        let (camera, batch) = (gate("camera"), gate("batch"));
        assert!(camera.jobs >= jobs && batch.scheduled, "{camera:?} {batch:?}");
        let go_on = || gate("camera").jobs > camera.jobs && gate("batch").launches > batch.launches + 10;
        eventually("both go on", || go_on().then_some(()));
    }
    assert!(rig.stop_daemon().success());
    for part in parts(&rig).into_iter().map(|number| format!("log.{number}")).chain(["log".into()]) {
        rig.run(&format!("replay {part}")).exits(0);
        rig.run(&format!("report {part}")).exits(0);
    }
}

#[test]
fn only_the_daemons_oldest_parts_are_removed() {
    let mut rig = Rig::idle();
    rig.sandbox.write("log.1", "somebody's notes");
    rig.serve("--log log --log-part-size 1MiB --log-total-size 1MiB");
    for _ in 0..3 {
        rig.status();
        assert!(rig.stop_daemon().success());
        rig.restart();
    }
    rig.status();
    rig.stop_daemon();
    assert_eq!((parts(&rig), rig.sandbox.read("log.1")), (vec![1, 4], "somebody's notes".into()));
}

#[test]
fn the_log_cannot_take_the_place_of_another_file() {
    let rig = Rig::idle();
    let scenario = r#"Scenario(device: "h100", duration: "1s", tenants: [(name: "a", arrivals: Backlogged, work: Timed(solo: "1ms"))])"#;
    rig.sandbox.write("s.ron", scenario);
    rig.sandbox.write("notes", "precious");
    symlink("socket.books", rig.sandbox.path("link")).unwrap();
    std::fs::hard_link(rig.sandbox.path("s.ron"), rig.sandbox.path("twin")).unwrap();
    for log in [
        "s.ron",
        "twin",
        "notes",
        "socket",
        "socket.lock",
        "card/../socket.books",
        "socket.books.new",
        "link",
    ] {
        rig.run(&format!("serve --scenario s.ron --log {log}")).exits(2).complains("name another file");
    }
    assert_eq!([rig.sandbox.read("s.ron"), rig.sandbox.read("notes")], [scenario, "precious"]);
}

#[test]
fn a_full_disk_stops_only_the_storing_and_is_told() {
    let mut rig = Rig::new("--log log");
    let low = rig.tenant("low", 8, "");
    limit_files(&rig, "200");
    let high = rig.tenant("high", 8, "--priority 1");
    let warnings = |rig: &Rig| rig.status().warnings.concat();
    eventually("the log has failed", || warnings(&rig).contains("cannot store the log").then_some(()));
    assert!(warnings(&rig).contains("cannot store the books"));
    assert!(!rig.sandbox.path("socket.books").exists(), "old books would hide the suspension");
    limit_files(&rig, "unlimited");
    eventually("it stores again", || warnings(&rig).is_empty().then_some(()));
    rig.await_journal("can store the log again");
    assert!(rig.sandbox.read("socket.books").contains("stopped_before"));
    high.finish();
    low.finish();
    assert!(rig.stop_daemon().success());
    ["replay log.1", "replay log"].into_iter().for_each(|command| _ = rig.run(command).exits(0));
}

#[test]
fn the_log_can_go_to_standard_output() {
    let rig = Rig::idle();
    let mut daemon = Program::start(rig.cotenant("serve --log -"));
    daemon.await_text("cotenant-log");
    rig.tenant("a", 1, "").finish();
    daemon.await_text("departed");
}

#[test]
fn a_daemon_starts_with_no_room_for_its_log() {
    let rig = Rig::new("--log /dev/full");
    rig.tenant("a", 1, "").finish();
    rig.await_journal("cannot store the log: /dev/full: No space left on device");
    rig.run("status").prints("cannot store the log");
}
