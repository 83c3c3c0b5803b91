//! The daemon dies at the worst times.

use super::rig::Rig;

#[test]
fn a_restarted_daemon_recovers_its_books_and_resumes_what_was_suspended() {
    for pids in ["own", "none"] {
        let mut rig = Rig::new("");
        rig.set("pids", pids);
        let low = rig.tenant("low", 6, "");
        let gone = rig.tenant("gone", 2, "--pinned");
        let mut high = rig.tenant("high", 6, "--priority 2");
        let mut waiter = rig.ask("waiter", 6, "--priority 1");
        waiter.await_text("waits");
        // With no supervisor left, only the books know of it.
        low.kill_supervisor();
        rig.kill_daemon();
        high.hold(6000);
        gone.finish();
        rig.restart();
        rig.run("exec --vram 5GiB --no-wait -- true").exits(1).complains("high holds 6 GiB");
        assert_eq!([rig.state("low"), rig.state("gone")], ["suspended", "absent"]);
        rig.await_state("waiter", "waiting");
        high.finish();
        waiter.await_holding();
        waiter.finish();
        low.finish();
    }
}

#[test]
fn a_daemon_killed_in_the_middle_of_a_suspension_or_a_resumption_leaves_nobody_stuck() {
    let mut rig = Rig::new("");
    let mut low = rig.tenant("low", 8, "");
    rig.set("stall", "");
    let high = rig.ask("high", 8, "--priority 1");
    rig.await_lock();
    rig.kill_daemon();
    drop(high);
    rig.unset("stall");
    rig.restart();
    low.hold(8000);

    let high = rig.tenant("high", 8, "--priority 1");
    rig.set("stall", "");
    high.finish();
    rig.await_state("low", "resuming");
    rig.restart();
    rig.run("exec --vram 8GiB --no-wait -- true").exits(1).complains("low holds 8 GiB");
    rig.unset("stall");
    low.finish();
}

#[test]
fn a_resumption_waits_until_the_card_really_has_room() {
    let mut rig = Rig::new("");
    let mut low = rig.tenant("low", 8, "");
    let high = rig.tenant("high", 8, "--priority 1");
    rig.set("stall", "");
    high.finish();
    rig.await_state("low", "resuming");
    rig.kill_daemon();
    rig.unset("stall");
    let game = rig.outsider(5);
    rig.restart();
    rig.await_journal("low cannot be resumed yet: it needs 8 GiB, and the card has 5 GiB free");
    game.finish();
    low.hold(1);
}

#[test]
fn with_no_daemon_suspended_tenants_resume_themselves_within_the_budget() {
    let mut rig = Rig::new("--vram-budget 5GiB");
    let mut first = rig.tenant("first", 4, "");
    let mut second = rig.tenant("second", 4, "--priority 1");
    let third = rig.tenant("third", 4, "--priority 2");
    assert!(rig.stop_daemon().success());
    rig.await_journal("first stays suspended until there is room");
    third.finish();
    first.end_input();
    second.await_text("is suspended");
    second.finish();
    first.await_text("has resumed by itself");
    first.finish();
    assert_eq!(rig.peak(), 4096);
}

#[test]
fn tenants_register_again_if_the_books_are_lost() {
    let mut rig = Rig::new("");
    let _a = rig.tenant("a", 6, "");
    rig.kill_daemon();
    std::fs::remove_file(rig.sandbox.path("socket.books")).unwrap();
    rig.restart();
    rig.await_state("a", "resident");
    assert_eq!((rig.status().used_mib, rig.status().outsiders_mib), (6144, 0));
}

#[test]
fn a_smaller_budget_after_a_restart_strands_nobody() {
    let mut rig = Rig::new("");
    let low = rig.tenant("low", 8, "");
    let high = rig.tenant("high", 8, "--priority 1");
    rig.kill_daemon();
    rig.run("serve --no-device --vram-budget 1GiB").exits(2).complains("low is suspended on card 0");
    rig.serve("--vram-budget 4GiB");
    rig.run("exec --vram 1GiB --no-wait -- true").exits(1);
    high.finish();
    low.finish();
}

#[test]
fn a_process_that_only_has_a_tenants_pid_is_left_alone() {
    let mut rig = Rig::new("");
    let tenant = rig.tenant("a", 8, "--terminate");
    let worker = tenant.worker().unwrap();
    rig.status();
    rig.kill_daemon();
    tenant.finish();
    // Process start times count in hundredths of a second.
    std::thread::sleep(std::time::Duration::from_millis(30));
    let mut stranger = rig.outsider(1);
    let books = rig.sandbox.read("socket.books");
    let edited = books.replace(&format!("\"pid\":{worker},"), &format!("\"pid\":{},", stranger.pid()));
    assert_ne!(books, edited);
    rig.sandbox.write("socket.books", edited);
    rig.restart();
    rig.tenant("high", 8, "--priority 1").finish();
    stranger.hold(1);
    assert_eq!(rig.status().evictions, 0);
}

#[test]
fn damaged_books_are_reported_not_guessed_at() {
    let mut rig = Rig::new("");
    rig.status();
    rig.kill_daemon();
    rig.sandbox.write("socket.books", "{\"version\":1,");
    rig.run("serve").exits(2).complains("socket.books").complains("remove the file");
}
