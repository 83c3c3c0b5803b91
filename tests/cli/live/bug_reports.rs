//! Ways in which other GPU memory managers have been reported to fail.

use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::rig::{Rig, eventually, signal};

#[test]
fn a_new_request_to_a_draining_victim_holds_up_no_load() {
    let rig = Rig::new("");
    let (unloads, unloaded) = mpsc::channel();
    let mut victim = rig.claim("victim", 8).on_unload(move || unloads.send(()).is_ok()).join().unwrap();
    let mut latecomer = victim.try_clone().unwrap();
    let lease = victim.lease().unwrap();
    let mut urgent = rig.ask("urgent", 8, "--priority 1");
    rig.await_state("victim", "draining");
    std::thread::scope(|scope| {
        let request = scope.spawn(|| latecomer.lease().map(drop));
        rig.stays("victim", "draining");
        assert!(unloaded.try_recv().is_err(), "it was evicted in the middle of a request");
        drop(lease);
        urgent.await_holding();
        rig.tenant("later", 2, "").finish();
        assert!(!request.is_finished(), "it was given a lease while evicted");
        urgent.finish();
        request.join().unwrap().unwrap();
    });
    assert_eq!(unloaded.try_iter().count(), 1);
}

#[test]
fn a_model_that_can_never_fit_evicts_nobody() {
    let rig = Rig::new("");
    let _small = rig.tenant("small", 2, "");
    let _fixed = rig.tenant("fixed", 4, "--pinned");
    rig.run("exec --name huge --vram 11GiB --priority 9 -- true").exits(1).complains("can never fit");
    let mut large = rig.ask("large", 7, "--priority 9");
    large.await_text("fixed holds 4 GiB (priority 0, pinned)");
    rig.stays("small", "resident");
    assert_eq!(rig.suspensions(), 0);
}

#[test]
fn an_unload_that_returns_early_frees_nothing_yet() {
    for pids in ["own", "none"] {
        let rig = Rig::new("");
        rig.set("pids", pids);
        let mut server = rig.tenant("server", 8, "--unload 'echo unloading'");
        let mut urgent = rig.ask("urgent", 8, "--priority 1");
        server.await_text("unloading");
        std::thread::sleep(Duration::from_millis(700));
        rig.stays("urgent", "waiting");
        assert_eq!(rig.status().used_mib, 8192);
        server.hold(0);
        urgent.await_holding();
    }
}

#[test]
fn a_crashed_tenants_memory_is_not_waited_for_once_it_is_free() {
    for pids in ["own", "none"] {
        let rig = Rig::new("--release-timeout 1h --drain-timeout 1h");
        rig.set("pids", pids);
        let mut crasher = rig.tenant("crasher", 8, "--pinned");
        crasher.kill_all();
        eventually("all its processes have ended", || (!crasher.listen(10) && crasher.is_over).then_some(()));
        // A process closes its files a moment before it is dead.
        eventually("all are dead", || crasher.processes().iter().all(|it| it.contains(") Z ")).then_some(()));
        rig.tenant("crasher", 8, "--timeout 10s").finish();
    }
}

#[test]
fn a_crashed_tenants_memory_is_waited_for_while_it_is_not() {
    let rig = Rig::new("");
    let _bystander = rig.tenant("bystander", 2, "");
    let crasher = rig.tenant("crasher", 8, "--priority 5");
    rig.status();
    rig.set("linger", "");
    crasher.kill_all();
    rig.await_state("crasher", "leaving");
    let mut next = rig.ask("next", 2, "--priority 1");
    next.await_text("on its way back");
    rig.stays("next", "waiting");
    rig.unset("linger");
    next.await_holding();
    assert_eq!(rig.suspensions(), 0);
}

#[test]
fn an_orphan_keeps_the_reservation_after_its_parent_is_killed() {
    let rig = Rig::new("");
    let mut parent = rig.exec("--name family --vram 8GiB -- sh -c 'exec 3<&0; env -u COTENANT_MARK program 8000 <&3 & echo I am $$; wait'");
    let shell = parent.await_text("I am ").parse().unwrap();
    eventually("the child allocates", || (parent.listen(10), parent.worker()).1);
    signal(shell, Signal::SIGKILL);
    assert_eq!(parent.wait().code(), Some(137));
    rig.run("exec --vram 8GiB --no-wait -- true").exits(1).complains("family holds 8 GiB");
    assert_eq!(rig.entry("family").unwrap().observed_mib, Some(8000));
    parent.end_input();
    rig.await_state("family", "absent");
}

#[test]
fn tenants_that_start_together_do_not_count_each_others_loading() {
    for pids in ["own", "none", "foreign"] {
        let rig = Rig::new("");
        rig.set("pids", pids);
        let mut pair = ["a", "b"].map(|name| rig.exec(&format!("--name {name} --vram 4GiB -- program 1024")));
        for mib in [2048, 4096] {
            pair.iter_mut().for_each(|tenant| tenant.hold(mib));
            let status = rig.status();
            assert_eq!((status.used_mib, status.outsiders_mib), (8192, 0), "{pids}");
        }
        rig.tenant("c", 2, "--no-wait").finish();
    }
}

#[test]
fn a_small_request_spares_a_large_tenant() {
    let rig = Rig::new("");
    let _large = rig.tenant("large", 7, "");
    let _small = rig.tenant("small", 2, "");
    let _fits = rig.tenant("fits", 1, "--priority 5");
    assert_eq!(rig.suspensions(), 0);
    let _needs_room = rig.tenant("needs-room", 1, "--priority 5");
    assert_eq!([rig.state("large"), rig.state("small")], ["resident", "suspended"]);
}

#[test]
fn models_that_do_not_fit_together_do_not_swap_on_every_request() {
    let rig = Rig::new("--min-residency 1h");
    let _first = rig.tenant("first", 8, "");
    for _ in 0..3 {
        rig.run("exec --vram 8GiB --no-wait -- true").exits(1).complains("no room");
        rig.run("exec --vram 8GiB --priority 1 --no-wait -- true")
            .exits(1)
            .complains("has only just loaded, and cannot be evicted for another");
    }
    assert_eq!(rig.suspensions(), 0);
}

#[test]
fn an_idle_process_is_charged_for_its_context() {
    let rig = Rig::new("");
    let mut server = rig.tenant("server", 8, "--unload 'echo unloading' --reload 'echo reloading'");
    let mut urgent = rig.ask("urgent", 9, "--priority 1");
    server.await_text("unloading");
    server.hold(526);
    urgent.await_holding();
    let entry = rig.entry("server").unwrap();
    assert_eq!((entry.state.as_str(), entry.reserved_mib, entry.charged_mib), ("evicted", 0, 526));
    rig.run("exec --vram 1GiB --no-wait -- true").exits(1).complains("server holds 526 MiB");
    urgent.finish();
    server.await_text("reloading");
    assert_eq!(rig.status().used_mib, 8192);
}

#[test]
fn an_outsider_grows_and_shrinks() {
    for pids in ["own", "foreign"] {
        let rig = Rig::new("");
        rig.set("pids", pids);
        let mut game = rig.outsider(2);
        rig.tenant("early", 8, "--no-wait").finish();
        game.hold(5120);
        let mut late = rig.ask("late", 8, "--priority 9");
        late.await_text("other programs hold 5 GiB");
        rig.stays("late", "waiting");
        game.hold(1024);
        late.await_holding();
        assert_eq!(rig.suspensions(), 0, "an outsider is never touched");
    }
}
