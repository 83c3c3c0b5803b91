//! The daemon's options, its socket and its log.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;

use super::rig::{Program, Rig};
use crate::support::{Outcome, in_repository};

#[test]
fn the_log_of_a_live_run_replays_to_the_same_decisions() {
    let mut rig = Rig::new("--log run.jsonl");
    let mut game = rig.outsider(1);
    let mut leaser = rig.claim("leaser", 1).pinned().join().unwrap();
    (0..3).for_each(|_| drop(leaser.lease().unwrap()));
    let low = rig.tenant("low", 6, "");
    let high = rig.tenant("high", 6, "--priority 1");
    rig.run("exec --name huge --vram 20GiB -- true").exits(1);
    game.hold(512);
    high.kill_all();
    low.finish();
    drop(leaser);
    assert!(rig.stop_daemon().success());
    rig.run("replay run.jsonl").exits(0);
    let results = cotenant_report::Results::read(rig.sandbox.path("run.jsonl")).unwrap();
    let of = |name| results.tenant(name).unwrap();
    assert_eq!((of("leaser").completed, of("low").evictions, of("huge").refusals), (3, 1, 1));

    let log = rig.sandbox.read("run.jsonl");
    rig.sandbox.write("edited.jsonl", log.replace("\"priority\":1,", "\"priority\":0,"));
    rig.run("replay edited.jsonl").exits(1);
}

#[test]
fn the_log_of_a_restarted_daemon_replays_too() {
    let mut rig = Rig::new("--log run.jsonl");
    let low = rig.tenant("low", 6, "");
    let high = rig.tenant("high", 6, "--priority 1");
    rig.restart();
    high.finish();
    low.finish();
    rig.stop_daemon();
    assert!(rig.sandbox.read("run.jsonl").contains("adopted"));
    rig.run("replay run.jsonl").exits(0);
}

#[test]
fn the_log_of_the_run_on_an_h100_replays_or_is_older_and_still_opens() {
    let log = in_repository("measure/rows/h100/daemon-log.jsonl");
    let rig = Rig::idle();
    let header = cotenant_report::LogReader::open(&log).unwrap().header().clone();
    let command = if header.scheduler_revision == cotenant_core::REVISION { "replay" } else { "report" };
    Outcome::of(rig.cotenant(command).arg(log)).exits(0);
}

#[test]
fn the_socket_is_its_owners_or_a_groups() {
    let group = nix::unistd::getegid().as_raw();
    for (options, mode) in [(String::new(), 0o600), (format!("--group {group}"), 0o660)] {
        let mut rig = Rig::new(&options);
        let socket = rig.socket().metadata().unwrap();
        assert_eq!((socket.mode() & 0o777, socket.gid()), (mode, group));
        assert!(rig.stop_daemon().success());
        assert!(!rig.socket().exists());
    }
    Rig::idle().run("serve --group no-such-group").exits(2).complains("no-such-group");
}

#[test]
#[ignore = "needs root"]
fn as_root_another_user_is_kept_out_even_if_the_socket_is_opened_up() {
    let rig = Rig::new("--no-device --vram-budget 1GiB");
    std::fs::copy(env!("CARGO_BIN_EXE_cotenant"), rig.sandbox.path("cotenant")).unwrap();
    for path in [rig.sandbox.path(""), rig.socket()] {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
    }
    let status_as = |user| {
        let mut client = std::process::Command::new(rig.sandbox.path("cotenant"));
        client.args(["status", "--socket"]).arg(rig.socket()).uid(user);
        // The copy cannot be run while a process that another test has just forked holds it open.
        super::rig::eventually("the copy runs", || client.output().ok()).status.code()
    };
    assert_eq!([status_as(0), status_as(65_534)], [Some(0), Some(3)]);
}

#[test]
fn a_second_daemon_and_other_peoples_files_are_left_alone() {
    let rig = Rig::new("--log run.jsonl");
    let _a = rig.tenant("a", 1, "");
    rig.run("serve --log run.jsonl").exits(2).complains("a daemon already answers");
    assert_eq!(rig.state("a"), "resident");
    rig.sandbox.write("notes", "precious");
    rig.run("serve --socket notes").exits(2).complains("not a socket");
    assert_eq!(rig.sandbox.read("notes"), "precious");
    let _listener = UnixListener::bind(rig.sandbox.path("other")).unwrap();
    rig.run("serve --socket other").exits(2).complains("in use");
    rig.run(&format!("serve --socket {}", "x".repeat(120))).exits(2).complains("107 bytes");
}

#[test]
fn a_daemon_needs_a_card_or_a_budget() {
    let rig = Rig::idle();
    rig.run("serve --no-device").exits(2).complains("--vram-budget");
    rig.run("serve --gpu 1").exits(3).complains("no such card");
    rig.unset("capacity");
    rig.run("serve --vram-budget 1GiB").exits(3).complains("--no-device");
    assert!(!rig.socket().exists());
}

#[test]
fn the_budget_is_at_most_the_card_and_unlisted_memory_is_an_outsiders() {
    let rig = Rig::new("--vram-budget 16GiB");
    let _a = rig.tenant("a", 1, "");
    rig.status();
    rig.set("unlisted", "3072");
    let status = rig.status();
    assert_eq!((status.budget_mib, status.outsiders_mib, status.free_mib), (10240, 3072, 6144));
    assert!(status.warnings[0].contains("more than the card has"));
}

#[test]
fn observing_reports_what_it_would_do_and_does_none_of_it() {
    let rig = Rig::new("--observe --vram-budget 3GiB");
    let mut low = rig.tenant("low", 2, "--terminate");
    let high = rig.tenant("high", 2, "--priority 1");
    let _late = rig.tenant("late", 2, "--no-wait --priority -1");
    rig.tenant("huge", 4, "").finish();
    rig.await_journal("low would be evicted (terminate) to make room for high");
    rig.await_journal("late would wait: ");
    rig.await_journal("huge would be refused");
    assert_eq!([rig.state("low"), rig.state("late")], ["evicted", "waiting"]);
    drop(rig.claim("leaser", 2).priority(-1).join().unwrap().lease().unwrap());
    assert_eq!(rig.status().outsiders_mib, 0);
    rig.run("status").prints("observing only");
    high.finish();
    rig.await_state("low", "resident");
    low.hold(1);
}

#[test]
fn a_scenario_gives_the_budget_and_named_tenants_their_terms() {
    let mut rig = Rig::idle();
    let tenant =
        |name, terms| format!(r#"(name: "{name}", {terms}, arrivals: Backlogged, work: Timed(solo: "1ms"))"#);
    let tenants =
        [tenant("llm", r#"vram: "6GiB", priority: 5"#), tenant("game", r#"vram: "1GiB", pinned: true"#)]
            .join(",");
    rig.sandbox.write(
        "card.ron",
        format!(r#"Scenario(device: "h100", duration: "1s", vram_budget: "8GiB", tenants: [{tenants}])"#),
    );
    rig.serve("--scenario card.ron");
    let mut programs =
        ["--name llm", "--name game --vram 2GiB"].map(|options| rig.exec(&format!("{options} -- program 1")));
    programs.iter_mut().for_each(|program| _ = program.await_holding());
    let terms =
        |name| rig.entry(name).map(|entry| (entry.reserved_mib, entry.priority, entry.pinned.is_some()));
    assert_eq!(
        (rig.status().budget_mib, terms("llm"), terms("game")),
        (8192, Some((6144, 5, false)), Some((2048, 0, true)))
    );
    let split = rig.sandbox.read("card.ron").replace("priority: 5", "sms: Count(32)");
    rig.sandbox.write("split.ron", split);
    rig.run("serve --scenario split.ron")
        .exits(2)
        .complains("split.ron: tenant \"llm\" has `sms`")
        .complains("add --mps");
    rig.sandbox.write("mps.ron", rig.sandbox.read("card.ron").replace("tenants:", "mps: true, tenants:"));
    rig.run("serve --scenario mps.ron").exits(2).complains("`mps: true`").complains("add --mps");
    rig.sandbox.write("bad.ron", "Scenario(");
    rig.run("serve --scenario bad.ron").exits(2).complains("bad.ron");
}

#[test]
fn metrics_are_served_only_where_asked() {
    let sockets = |rig: &Rig| {
        rig.status();
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", rig.daemon_pid().unwrap())).unwrap();
        let links: Vec<_> = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok()).collect();
        let is_its_own =
            |inode: &&str| links.iter().any(|link| *link.to_string_lossy() == format!("socket:[{inode}]"));
        table.lines().filter_map(|line| line.split_whitespace().nth(9)).filter(is_its_own).count()
    };
    assert_eq!(sockets(&Rig::new("")), 0);

    let rig = Rig::new("--metrics 127.0.0.1:0");
    assert_eq!(sockets(&rig), 1);
    let _a = rig.tenant(r#"'a"b'"#, 2, "");
    rig.await_journal("/metrics");
    let journal = rig.journal();
    let address = journal.split("http://").nth(1).unwrap().split('/').next().unwrap();
    let _silent = TcpStream::connect(address).unwrap();
    let get = |path| {
        let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nHost: x\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).map(|_| page).unwrap()
    };
    let page = get("/metrics");
    assert!(page.contains("\ncotenant_tenant_observed_bytes{tenant=\"a\\\"b\"} 2147483648\n"), "{page}");
    assert!(get("/").starts_with("HTTP/1.1 404"));
}

#[test]
fn a_daemon_whose_messages_are_not_read_goes_on() {
    let rig = Rig::idle();
    let _daemon = Program::start(rig.cotenant("serve --no-device --vram-budget 1GiB"));
    super::rig::eventually("it answers", || cotenant_live::status(Some(&rig.socket())).ok());
    // Together these are told in more than a pipe holds.
    for _ in 0..400 {
        rig.claim(&"n".repeat(128), 2).join().unwrap_err();
    }
    assert_eq!(rig.status().refusals, 400);
}

#[test]
fn the_unit_runs_the_daemon_with_the_options_given() {
    let unit = Rig::idle().run("serve --print-unit --vram-budget 16GiB --log '100% $of it'").exits(0).stdout;
    assert!(unit.contains(" serve --vram-budget 16GiB --log \"100%% $$of it\"\n"), "{unit}");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit() {
    let rig = Rig::idle();
    rig.sandbox.write("cotenant.service", rig.run("serve --print-unit --log 'a b'").exits(0).stdout);
    let mut verify = std::process::Command::new("systemd-analyze");
    let outcome = Outcome::of(verify.arg("verify").arg(rig.sandbox.path("cotenant.service"))).exits(0);
    assert!(!outcome.stderr.contains("cotenant.service"), "{}", outcome.stderr);
}
