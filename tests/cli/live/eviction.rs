//! Each method of eviction, and each way in which it fails.

use nix::sys::signal::Signal;

use super::rig::{Rig, eventually, process_state, signal};

#[test]
fn a_victim_is_suspended_and_resumed_with_or_without_its_own_figures() {
    for (pids, figures) in [("own", "per_process"), ("none", "totals"), ("foreign", "totals")] {
        let rig = Rig::new("");
        rig.set("pids", pids);
        let mut low = rig.tenant("low", 8, "");
        let high = rig.tenant("high", 6, "--priority 1 --no-wait");
        low.await_text("low is suspended to make room for high");
        let status = rig.run("status --json").exits(0).json();
        assert_eq!((&status["figures"], &status["used_mib"]), (&figures.into(), &6144.into()));
        assert_eq!(rig.run("status").stdout.contains("works from totals"), figures == "totals");
        assert!(rig.entry("low").unwrap().waiting.unwrap().contains("high holds 6 GiB"));
        high.finish();
        low.await_text("low is resumed");
        low.finish();
        assert_eq!((rig.suspensions(), rig.status().used_mib), (1, 0));
    }
}

#[test]
fn a_victim_that_has_not_reached_the_card_yet_is_kept_off_it() {
    let rig = Rig::new("");
    let mut slow = rig.exec("--name slow --vram 8GiB -- sh -c 'echo I am $$; read go; exec program 8192'");
    let pid = slow.await_text("I am ").parse().unwrap();
    let high = rig.tenant("high", 8, "--priority 1");
    slow.say("go");
    eventually("it is stopped", || (process_state(pid) == Some('T')).then_some(()));
    high.finish();
    slow.await_holding();
}

#[test]
fn every_process_of_a_victim_is_suspended() {
    let rig = Rig::new("");
    let mut pair =
        rig.exec("--name pair --vram 8GiB -- sh -c 'exec 3<&0; program 4096 <&3 & program 4096; wait'");
    assert_ne!(pair.await_holding(), pair.await_holding());
    rig.tenant("high", 10, "--priority 1").finish();
    pair.finish();
    assert_eq!(rig.suspensions(), 2);
}

#[test]
fn a_tenant_past_its_reservation_is_charged_and_given_back_what_it_held() {
    let rig = Rig::new("");
    let mut greedy = rig.tenant("greedy", 1, "");
    greedy.hold(7168);
    assert_eq!(rig.status().used_mib, 7168);
    let high = rig.tenant("high", 5, "--priority 1");
    rig.stays("greedy", "suspended");
    high.finish();
    greedy.finish();
}

#[test]
fn a_victim_that_the_driver_cannot_suspend_runs_on_pinned() {
    let rig = Rig::new("");
    rig.set("refuse", "");
    let mut low = rig.tenant("low", 8, "");
    rig.run("exec --vram 8GiB --priority 1 --no-wait -- true")
        .exits(1)
        .complains("low holds 8 GiB (priority 0, pinned)");
    low.hold(4096);
    rig.run("status").prints("low is pinned: the driver could not checkpoint");
}

#[test]
fn nothing_is_suspended_that_the_host_has_no_room_for() {
    const PEBIBYTE: u64 = 1 << 20;
    let mut rig = Rig::idle();
    rig.set("capacity", &(PEBIBYTE << 10).to_string());
    rig.serve("");
    let mut vast = rig.tenant("vast", PEBIBYTE, "");
    let _high = rig.ask("high", 1, "--priority 1");
    vast.await_text("cannot be evicted: the host has");
    vast.hold(PEBIBYTE << 10);
    assert_eq!(rig.suspensions(), 0);
}

#[test]
fn a_stopped_victim_is_left_alone_until_it_runs() {
    let rig = Rig::new("");
    let mut low = rig.tenant("low", 8, "");
    let worker = low.worker().unwrap();
    signal(worker, Signal::SIGSTOP);
    eventually("it is stopped", || (process_state(worker) == Some('T')).then_some(()));
    let mut high = rig.ask("high", 8, "--priority 1");
    low.await_text("is stopped");
    rig.stays("high", "waiting");
    assert_eq!(process_state(worker), Some('T'), "Ctrl-Z was undone");
    signal(worker, Signal::SIGCONT);
    high.await_holding();
}

#[test]
fn a_victim_may_die_while_it_is_being_suspended() {
    let rig = Rig::new("");
    let low = rig.tenant("low", 8, "");
    rig.set("stall", "");
    let mut high = rig.ask("high", 8, "--priority 1");
    rig.await_lock();
    low.kill_all();
    high.await_holding();
    rig.await_state("low", "absent");
    rig.unset("stall");
    rig.stays("low", "absent");
}

#[test]
fn a_victim_is_terminated_only_if_it_asked_for_that() {
    let rig = Rig::new("--release-timeout 600ms");
    let mut polite = rig.tenant("polite", 4, "--terminate");
    let mut stubborn =
        rig.exec("--name stubborn --vram 4GiB --terminate -- sh -c 'trap \"\" TERM; exec program 4096'");
    stubborn.await_holding();
    let _high = rig.tenant("high", 10, "--priority 1");
    assert_eq!([polite.wait().code(), stubborn.wait().code()], [Some(143), Some(137)]);
    polite.await_text("polite is terminated to make room for high");
}

#[test]
fn an_unload_that_fails_or_frees_nothing_leaves_the_victim_charged() {
    let cases = [
        ("false", "its unload failed"),
        ("/no/such/program", "cannot run"),
        ("true", "did not come free in time"),
    ];
    for (command, complaint) in cases {
        let rig = Rig::new("--release-timeout 300ms");
        let mut server = rig.tenant("server", 8, &format!("--unload {command}"));
        let _high = rig.ask("high", 8, "--priority 1");
        server.await_text(complaint);
        assert_eq!((rig.state("high"), rig.status().used_mib), ("waiting".into(), 8192));
    }
}

#[test]
fn a_failed_unload_of_a_server_that_holds_nothing_makes_room() {
    for pids in ["own", "none"] {
        let rig = Rig::new("");
        rig.set("pids", pids);
        let mut server = rig.exec("--name server --vram 8GiB --unload false -- program 400");
        server.await_holding();
        rig.tenant("high", 8, "--priority 1 --no-wait").finish();
        server.await_text("server is unloaded to make room for high");
    }
}

#[test]
fn a_failed_unload_is_told_once_to_the_waiter_and_is_no_eviction_in_the_report() {
    let mut rig = Rig::new("--log log");
    let _game = rig.outsider(1);
    let _server = rig.tenant("server", 8, "--unload 'sh -c \"echo >> tries; false\"'");
    let mut high = rig.ask("high", 8, "--priority 1");
    high.await_text("high waits: server cannot be evicted: its unload failed");
    eventually("it is tried again", || (rig.sandbox.read("tries").len() > 2).then_some(()));
    while high.listen(0) {}
    assert_eq!(high.said.lines().count(), 2, "{}", high.said);
    rig.stop_daemon();
    let report = rig.run("report log").prints("its 8 GiB fit in the 9 GiB free; other programs hold 1 GiB");
    let report = report.prints("server is asked to free 8 GiB for high").prints("the release failed");
    assert!(!report.stdout.contains("is evicted"), "{}", report.stdout);
}

#[test]
fn a_waiter_is_told_how_long_its_victim_is_safe() {
    let rig = Rig::new("--min-residency 600s");
    let _low = rig.tenant("low", 8, "");
    let mut high = rig.ask("high", 8, "--priority 1");
    let rest = high.await_text("low has only just loaded, and cannot be evicted for another ");
    let seconds: f64 = rest.split_once(" s;").unwrap().0.parse().unwrap();
    assert!((500.0..=600.0).contains(&seconds), "{rest}");
}

#[test]
fn an_unload_command_is_given_to_no_shell() {
    let rig = Rig::new("--no-device --vram-budget 10GiB");
    let _server = rig.tenant("server", 1, r#"--unload 'touch "a b" $HOME;c'"#);
    rig.run("exec --vram 10GiB --priority 1 -- true").exits(0);
    assert!(rig.sandbox.path("a b").exists() && rig.sandbox.path("$HOME;c").exists());
}

#[test]
fn a_tenant_with_no_usable_method_is_pinned() {
    let rig = Rig::new("--no-device --vram-budget 10GiB");
    let _plain = rig.tenant("plain", 4, "");
    let server = rig.tenant("server", 4, "--unload true");
    assert_eq!(rig.entry("server").unwrap().pinned, None);
    signal(server.supervisor().unwrap(), Signal::SIGKILL);
    eventually("it is pinned", || rig.entry("server").unwrap().pinned);
    rig.run("exec --vram 4GiB --priority 9 --no-wait -- true")
        .exits(1)
        .complains("plain holds 4 GiB (priority 0, pinned)");
}

#[test]
fn a_tenant_can_wait_its_turn_without_evicting() {
    let rig = Rig::new("");
    let low = rig.tenant("low", 8, "");
    let mut high = rig.ask("high", 8, "--priority 1 --no-evict");
    high.await_text("no room");
    low.finish();
    high.await_holding();
    assert_eq!(rig.suspensions(), 0);
}
