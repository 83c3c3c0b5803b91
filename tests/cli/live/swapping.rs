//! Memory that follows demand, with real processes on the stub card. Each server checks its own data.

use std::time::Duration;

use cotenant_live::MemoryStatus;
use nix::sys::signal::Signal;

use super::rig::{Program, Rig, eventually, signal};

/// Two of these do not fit in the budget together.
const MODEL: &str = "plain=20 pieces=10 plain=10 plain=10 plain=10";
const BUDGET: &str = "--vram-budget 100MiB";

impl Program {
    /// Has a server carry out `command`, and returns its answer.
    #[track_caller]
    pub fn run(&mut self, command: &str) -> String {
        self.say(command);
        self.await_done(command)
    }

    #[track_caller]
    pub fn await_done(&mut self, command: &str) -> String {
        let line = self.await_text(&format!("done {} in ", command.split('=').next().unwrap()));
        line.split_once(':').unwrap().1.to_owned()
    }

    /// Whether it says nothing for a while.
    pub fn is_blocked(&mut self) -> bool {
        !self.listen(600)
    }
}

impl Rig {
    /// Starts a server that goes idle at once, and waits until it has carried out `commands`.
    #[track_caller]
    pub fn server(&self, name: &str, options: &str, commands: &str) -> Program {
        let patience = if options.contains("--yield-after") { "" } else { "--yield-after 0s" };
        let mut program = self.exec(&format!("--name {name} {patience} {options} -- server {commands} ping"));
        program.await_done("ping");
        assert!(!program.said.contains("error"), "{}", program.said);
        program
    }

    fn memory(&self, name: &str) -> MemoryStatus {
        self.entry(name).unwrap().memory.unwrap()
    }

    #[track_caller]
    pub fn await_idle(&self, name: &str) {
        eventually(&format!("{name} is idle"), || self.memory(name).idle_s);
    }
}

fn serve_by_turns(rig: &Rig, servers: &mut [Program; 2]) {
    for turn in 0..4 {
        servers[turn % 2].run("check");
    }
    assert!(rig.peak() <= 100, "the card held {} MiB", rig.peak());
    assert_eq!(rig.suspensions(), 0);
}

#[test]
fn servers_that_do_not_fit_together_both_answer_with_no_options() {
    let rig = Rig::new(BUDGET);
    let mut servers = ["a", "b"].map(|name| {
        let mut program = rig.exec(&format!("--name {name} -- server {MODEL} ping"));
        program.await_done("ping");
        program
    });
    assert_eq!([rig.state("a"), rig.state("b")], ["swapped", "resident"]);
    let away = rig.memory("a").on_host_mib;
    assert!((20..=40).contains(&away), "only the shortfall moves, and not {away} MiB");
    servers[0].run("ping");
    servers[0].run("info");
    rig.stays("a", "swapped");
    servers[0].run("check");
    assert_eq!([rig.state("a"), rig.state("b")], ["resident", "swapped"]);
    assert_eq!((rig.memory("a").swaps, rig.memory("a").waits), (1, 1));
    assert!(rig.run("status").stdout.contains("on host"));
    assert!(rig.peak() <= 100);
    servers.into_iter().for_each(Program::finish);
}

#[test]
fn an_idle_tenant_yields_whatever_its_priority_from_totals_and_under_mps() {
    for (options, pids) in [("", "none"), ("--mps", "own")] {
        let mut rig = Rig::idle();
        rig.set("pids", pids);
        rig.serve(&format!("{BUDGET} {options}"));
        let mut servers = [rig.server("a", "--priority 9", MODEL), rig.server("b", "", MODEL)];
        serve_by_turns(&rig, &mut servers);
        servers.into_iter().for_each(Program::finish);
        rig.stop_daemon();
    }
}

#[test]
fn a_reservation_is_the_card_that_the_program_sees_and_cannot_pass() {
    let rig = Rig::new("");
    let mut capped = rig.server("capped", "--vram 2GiB", "untouched=1000 plain=24");
    assert_eq!(capped.run("info"), "[1024, 2048, 2048, 1024, 2048]");
    for call in ["untouched=1026", "pieces=1026", "pool=1026"] {
        assert_eq!(capped.run(call), "error 2", "{call}");
    }
    assert_eq!([capped.run("untouched=1024"), capped.run("pool=2")], ["", "error 2"]);
    capped.run("free");
    // Within its reservation it needs no daemon.
    signal(rig.daemon_pid().unwrap(), Signal::SIGSTOP);
    assert_eq!(capped.run("pool=2"), "");
    signal(rig.daemon_pid().unwrap(), Signal::SIGCONT);
    assert_eq!(rig.peak(), 2048);
    capped.finish();
}

#[test]
fn what_the_driver_takes_unasked_counts_against_a_reservation_at_once() {
    let rig = Rig::new("");
    let mut capped = rig.exec(
        "--name capped --vram 1GiB -- server untouched=500 unseen=200 untouched=400 untouched=324 ping",
    );
    capped.await_done("ping");
    assert_eq!((capped.said.matches("error 2").count(), rig.peak()), (1, 1024), "{}", capped.said);
}

#[test]
fn the_processes_of_a_tenant_share_its_reservation() {
    let rig = Rig::new("");
    let script = "exec 3<&0; server untouched=60 <&3 & until [ -e go ]; do sleep 0.01; done; server untouched=60 untouched=40 ping";
    let mut both = rig.exec(&format!("--name both --vram 100MiB -- sh -c '{script}'"));
    both.await_done("untouched");
    rig.sandbox.write("go", "");
    both.await_done("ping");
    assert_eq!((both.said.matches("error 2").count(), rig.peak()), (1, 100), "{}", both.said);
}

#[test]
fn an_allocation_fails_only_if_no_room_can_be_made() {
    let rig = Rig::new(BUDGET);
    let pinned = rig.server("pinned", "--pinned", "untouched=60");
    let mut other = rig.server("other", "--priority 9", "plain=10");
    eventually("it sees the budget, less what is pinned", || {
        (other.run("info") == "[30, 100, 100, 30, 100]").then_some(())
    });
    assert_eq!([other.run("plain=32"), other.run("plain=30")], ["error 2", ""]);
    pinned.finish();
    assert_eq!([other.run("plain=60"), other.run("plain=2")], ["", "error 2"]);
    other.finish();
}

#[test]
fn a_busy_superior_stays_and_busy_equals_take_turns() {
    let rig = Rig::new(BUDGET);
    let mut low = rig.server("low", "--max-wait 300ms", MODEL);
    // With no time before it yields, a host that stalled it for 0.1 s would make it idle.
    let mut high = rig.server("high", "--max-wait 300ms --priority 1 --yield-after 2s", MODEL);
    rig.await_idle("high");
    high.say("work=600000");
    eventually("it works", || rig.memory("high").idle_s.is_none().then_some(()));
    low.say("check");
    eventually("it waits for high", || rig.entry("low")?.waiting.filter(|it| it.contains("high holds")));
    assert!(low.is_blocked());
    assert_eq!(rig.run("priority high 0").exits(0).stdout, "high has priority 0\n");
    low.await_done("check");
    rig.await_state("high", "resident");
    assert!(rig.peak() <= 100);
}

#[test]
fn with_never_only_priority_evicts() {
    let rig = Rig::new(BUDGET);
    let never = "--yield-after never --max-wait NEVER";
    let first = rig.server("first", never, MODEL);
    let mut equal = rig.exec(&format!("--name equal {never} -- server {MODEL} ping"));
    equal.await_done("ping");
    assert!(equal.said.contains("error 2"), "{}", equal.said);
    assert_eq!(equal.run("info"), "[0, 100, 100, 0, 100]", "it is not shown what it cannot have");
    equal.finish();
    let superior = rig.server("superior", &format!("{never} --priority 1"), MODEL);
    assert_eq!(rig.state("first"), "swapped");
    superior.finish();
    rig.await_state("first", "resident");
    first.finish();
}

#[test]
fn nothing_moves_during_a_capture_or_under_work_in_flight() {
    let rig = Rig::new(BUDGET);
    let mut low = rig.server("low", "", &format!("{MODEL} capture"));
    let mut high = rig.exec("--name high --priority 1 -- server plain=60");
    assert!(high.is_blocked());
    assert_eq!(rig.memory("low").on_host_mib, 0);
    low.say("end\nkernel=300");
    high.await_done("plain");
    high.finish();
    low.finish();
}

#[test]
fn shared_memory_stays_and_the_rest_moves() {
    let rig = Rig::new(BUDGET);
    let mut servers = [rig.server("a", "", &format!("{MODEL} share fork")), rig.server("b", "", MODEL)];
    serve_by_turns(&rig, &mut servers);
    rig.run("evict a").exits(0);
    eventually("only what it has shared is left", || (rig.memory("a").on_card_mib == 20).then_some(()));
    servers[0].run("fork");
    rig.run("wake a").exits(0);
    servers[0].run("share");
    servers.into_iter().for_each(Program::finish);
}

#[test]
fn a_process_with_no_gate_opens_small_buffers_and_the_owner_is_told_of_any_other() {
    // A 64th of this is 20 MiB.
    let rig = Rig::new("--vram-budget 1280MiB");
    let mut owner = rig.server("a", "", "plain=8");
    assert_eq!(owner.run("lend"), "");
    assert_eq!(["untouched=600", "odd=6", "lend", "check"].map(|it| owner.run(it)), [""; 4]);
    assert_eq!(rig.memory("a").movable_mib, 600);
    assert!(!rig.journal().contains("IPC"), "{}", rig.journal());
    for allocation in ["plain=2", "odd=6"] {
        assert_eq!([allocation, "lend"].map(|it| owner.run(it)), ["", "refused"]);
    }
    eventually("it is told", || (owner.listen(10), owner.said.find("start it with `exec --pinned`")).1);
    assert_eq!(rig.journal().matches("a has made a CUDA IPC handle").count(), 1);
    let mut pinned = rig.server("pinned", "--pinned", "untouched=100 plain=16");
    assert_eq!(pinned.run("lend"), "");
    [owner, pinned].into_iter().for_each(Program::finish);
}

#[test]
fn what_cannot_be_swapped_is_suspended_and_its_next_call_brings_it_back() {
    let rig = Rig::new(BUDGET);
    let mut pooled = rig.server("pooled", "", "pool=16 pool=16 pool=16 pool=12");
    let mut other = rig.server("other", "", MODEL);
    assert_eq!(rig.state("pooled"), "suspended");
    pooled.run("ping");
    rig.stays("pooled", "suspended");
    pooled.run("check");
    other.run("check");
    // One that is suspended in the middle of its work returns with no further call.
    pooled.say("work=1500");
    rig.await_state("pooled", "resident");
    rig.run("priority other 1").exits(0);
    other.run("check");
    pooled.await_done("work");
    assert!(rig.peak() <= 100);
    other.finish();
    pooled.finish();
}

#[test]
fn a_suspended_program_whose_next_call_has_no_hook_still_comes_back() {
    let rig = Rig::new(BUDGET);
    let mut pooled = rig.server("pooled", "--max-wait 1s", "pool=16 pool=16 pool=16 pool=12");
    let other = rig.server("other", "", MODEL);
    rig.await_journal("pooled is suspended");
    // It is linked to the driver, and asks for its device before it allocates.
    assert_eq!(pooled.run("pieces=2"), "");
    [other, pooled].into_iter().for_each(|it| it.finish());
    assert!(rig.peak() <= 100);
}

#[test]
fn memory_that_is_away_can_be_freed_and_a_reset_frees_all() {
    let rig = Rig::new(BUDGET);
    let mut server = rig.server("a", "", "plain=10 pieces=10 plain=10");
    rig.await_idle("a");
    assert_eq!(rig.run("evict a").exits(0).stdout, "a is evicted until it has work\n");
    eventually("all of it is away", || (rig.memory("a").on_host_mib == 30).then_some(()));
    server.run("free");
    server.run("free");
    assert_eq!((rig.state("a").as_str(), rig.memory("a").on_host_mib), ("swapped", 10));
    server.run("check");
    server.run("reset");
    eventually("it holds nothing", || (rig.entry("a").unwrap().charged_mib == 0).then_some(()));
    eventually("the host has its memory back", || (rig.status().host_used_mib == 0).then_some(()));
}

#[test]
fn a_piece_that_is_mapped_anew_while_it_is_away_keeps_its_bytes() {
    let rig = Rig::new(BUDGET);
    let mut server = rig.server("a", "", "pieces=10");
    rig.await_idle("a");
    rig.run("evict a").exits(0);
    eventually("it is away", || (rig.memory("a").on_host_mib == 10).then_some(()));
    server.run("remap");
    server.finish();
}

#[test]
fn of_two_that_wait_for_each_other_in_captures_one_is_refused() {
    let rig = Rig::new(BUDGET);
    let mut servers = ["a", "b"].map(|name| rig.server(name, "--max-wait 100ms", "plain=40 capture"));
    servers.iter_mut().for_each(|it| it.say("untouched=40\nend"));
    let answers = servers.each_mut().map(|it| it.await_done("untouched"));
    assert!(answers.contains(&"error 2".into()), "{answers:?}");
    servers.into_iter().for_each(Program::finish);
}

#[test]
fn neither_a_pools_leftovers_nor_a_capture_that_a_reset_ended_hold_room() {
    let rig = Rig::new(BUDGET);
    let mut server = rig.server("a", "", "capture reset untouched=60 free untouched=60 free unseen=88");
    eventually("that is seen", || (rig.memory("a").on_card_mib == 88).then_some(()));
    assert_eq!(server.run("pool=16"), "");
}

#[test]
fn with_no_daemon_tenants_allocate_side_by_side_and_processes_keep_to_their_reservation() {
    let mut rig = Rig::new("");
    let mut free = ["a", "b"].map(|name| rig.server(name, "", ""));
    let script = "exec 3<&0; (read line <&3; echo untouched=70) | server ping & (sleep 1; read line <&3; echo untouched=70) | server ping; wait";
    let mut capped = rig.exec(&format!("--name capped --vram 100MiB -- sh -c '{script}'"));
    (0..2).for_each(|_| _ = capped.await_done("ping"));
    rig.stays("capped", "resident");
    rig.kill_daemon();
    capped.say("\n");
    free.iter_mut().for_each(|it| it.say("untouched=4\n".repeat(50).trim_end()));
    for server in &mut free {
        (0..50).for_each(|_| assert_eq!(server.await_done("untouched"), ""));
    }
    assert!([(); 2].map(|()| capped.await_done("untouched")).contains(&"error 2".into()), "{}", capped.said);
}

#[test]
fn a_busy_tenant_that_the_operator_evicts_stays_out_until_it_is_woken() {
    let mut rig = Rig::new(BUDGET);
    let mut server = rig.server("a", "", "plain=10");
    rig.await_idle("a");
    server.say("work=600000");
    eventually("it works", || rig.memory("a").idle_s.is_none().then_some(()));
    assert_eq!(rig.run("evict a").exits(0).stdout, "a is evicted until it is woken\n");
    rig.await_state("a", "swapped");
    std::thread::sleep(Duration::from_millis(300));
    rig.stays("a", "swapped");
    rig.kill_daemon();
    rig.restart();
    eventually("the next daemon knows", || rig.run("status").stdout.find("`cotenant wake a` brings it back"));
    eventually("it is away", || {
        (rig.state("a") == "swapped" && rig.memory("a").on_host_mib == 10).then_some(())
    });
    rig.stays("a", "swapped");
    rig.run("wake a").exits(0);
    rig.await_state("a", "resident");
    rig.kill_daemon();
    rig.restart();
    rig.await_state("a", "resident");
    std::thread::sleep(Duration::from_secs(1));
    rig.stays("a", "resident");
    let _pinned = rig.server("p", "--pinned", "");
    assert!(rig.run("evict p").exits(1).stderr.contains("p is pinned"));
    assert!(rig.run("wake nobody").exits(1).stderr.contains("no tenant called \"nobody\""));
}

#[test]
fn the_operators_order_outlasts_the_work_and_the_daemon_however_the_tenant_is_evicted() {
    let mut rig = Rig::new("");
    let (mut server, suspended) = (rig.server("a", "", "pieces=10"), rig.tenant("b", 1, "--no-gate"));
    eventually("it is evicted just after its work", || {
        server.run("check");
        rig.run("evict a").exits(0).stdout.find("until it is woken")
    });
    rig.run("evict b").exits(0).prints("until it is woken");
    rig.await_state("a", "swapped");
    rig.await_state("b", "suspended");
    rig.await_idle("a");
    rig.run("evict a").exits(0).prints("until it is woken");
    rig.restart();
    rig.await_idle("a");
    server.say("check");
    assert!(server.is_blocked());
    assert_eq!([rig.state("a"), rig.state("b")], ["swapped", "suspended"]);
    assert_eq!(rig.suspensions(), 1);
    ["wake a", "wake b"].into_iter().for_each(|order| _ = rig.run(order).exits(0));
    server.await_done("check");
    [server, suspended].into_iter().for_each(Program::finish);
}

#[test]
fn the_operator_cannot_evict_a_client_of_mps_that_has_nothing_to_swap() {
    let mut rig = Rig::new("--mps");
    let mut program = rig.exec("--name a -- launcher jobs=1");
    program.await_text("finished");
    eventually("it is seen to hold nothing", || (rig.entry("a").unwrap().charged_mib == 0).then_some(()));
    let refusal = rig.run("evict a").exits(1).stderr.clone();
    assert!(refusal.contains("has no memory to swap, and cannot be suspended"), "{refusal}");
    rig.stays("a", "resident");
    program.finish();
    rig.stop_daemon();
}

#[test]
fn a_daemon_that_is_killed_in_the_middle_of_a_swap_loses_nothing() {
    let mut rig = Rig::new(BUDGET);
    let mut servers = [rig.server("a", "", MODEL), rig.server("b", "", MODEL)];
    rig.set("stall", "");
    servers[0].say("check");
    rig.await_state("b", "releasing");
    rig.kill_daemon();
    rig.unset("stall");
    rig.restart();
    servers[0].await_done("check");
    serve_by_turns(&rig, &mut servers);
    // With no daemon at all, it comes back once there is room.
    rig.kill_daemon();
    let [mut a, b] = servers;
    a.say("check");
    assert!(a.is_blocked());
    b.finish();
    a.await_done("check");
    assert_eq!([a.run("plain=42"), a.run("plain=10")], ["error 2", ""]);
    a.finish();
    assert!(rig.peak() <= 100);
}

#[test]
fn a_host_with_room_for_one_swap_at_a_time_still_serves_both() {
    let rig = Rig::new("--vram-budget 200MiB --host-budget 320MiB");
    let model = "plain=16 ".repeat(11);
    let mut servers = [rig.server("a", "", &model), rig.server("b", "", &model)];
    for server in &mut servers {
        server.run("check");
        eventually("swaps are within their budget", || (rig.status().host_used_mib <= 320).then_some(()));
    }
    assert_eq!(rig.suspensions(), 0);
}

#[test]
fn a_swap_is_held_for_a_foregrounds_job_and_ends_although_that_does_not() {
    let rig = Rig::new(BUDGET);
    let mut server = rig.server("a", "", "plain=20");
    // How long the first copy was put off, and the bytes of each, out and back.
    let mut swap = || {
        rig.set("copies", "");
        rig.await_idle("a");
        let began = cotenant_gate::now();
        rig.run("evict a").exits(0);
        rig.await_state("a", "swapped");
        server.run("check");
        let numbers: Vec<u64> = rig.card("copies").split_whitespace().map(|it| it.parse().unwrap()).collect();
        (Duration::from_nanos(numbers[0] - began), Vec::from_iter(numbers.chunks(2).map(|it| it[1])))
    };
    assert_eq!(swap().1, [20 << 20; 2], "with no foreground, a piece is one copy");
    let mut busy = rig.exec("--name busy --deadline 600s -- launcher kernels=1000000 kernel=5000 pause=1");
    busy.await_text("started ");
    let copies = eventually("a swap is held, and goes in steps both ways", || {
        let (held, copies) = swap();
        (held >= Duration::from_millis(200) && copies.iter().all(|&it| it < 10 << 20)).then_some(copies)
    });
    assert_eq!(copies.iter().sum::<u64>(), 40 << 20);
}

#[test]
fn status_can_be_watched() {
    let rig = Rig::new(BUDGET);
    let mut watcher = Program::start(rig.cotenant("status --watch"));
    watcher.await_text("no tenants");
    let _server = rig.server("later", "", "");
    watcher.await_text("later");
}
