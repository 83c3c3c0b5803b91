//! Unmodified programs in real containers.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use cotenant_live::GateStatus;
use nix::fcntl::{Flock, FlockArg};

use super::engine::{ANY, Engine};
use crate::live::rig::{PATIENCE, Program, Rig, eventually};
use crate::stub_driver::STUBS;
use crate::support::Outcome;

/// Two of these do not fit in the budget together.
const MODEL: &str = "plain=20 pieces=10 plain=10 plain=10 plain=10";
const BUDGET: &str = "--vram-budget 100MiB";
/// Runs a program with no variables but the stub's.
const BARE: &str = "env -i STUB_FOLDER=/card STUB_PROC=/host-proc";

fn gate(rig: &Rig, name: &str) -> GateStatus {
    rig.entry(name).and_then(|tenant| tenant.gate).unwrap_or_default()
}

#[track_caller]
fn await_gate(rig: &Rig, name: &str, check: impl Fn(&GateStatus) -> bool) {
    eventually(&format!("the gate of {name} shows it"), || check(&gate(rig, name)).then_some(()));
}

#[track_caller]
fn await_states(rig: &Rig, states: [&str; 2]) {
    eventually(&format!("a and b are {states:?}"), || {
        (["a", "b"].map(|it| rig.state(it)) == states).then_some(())
    });
}

#[track_caller]
fn await_no_outsiders(rig: &Rig) {
    eventually("all memory is a tenant's", || (rig.status().outsiders_mib == 0).then_some(()));
}

#[track_caller]
fn await_nothing_left(engine: &Engine) {
    eventually("the card is empty", || {
        Some(engine.rig.status()).filter(|it| it.tenants.is_empty() && it.used_mib == 0)
    });
    eventually("the supervisors have ended", || engine.supervisors().is_empty().then_some(()));
}

#[track_caller]
fn is_refused(outcome: Outcome, reason: &str) {
    assert!(outcome.code != Some(0) && outcome.stdout.is_empty(), "{outcome:?}");
    outcome.complains(reason);
}

#[test]
#[ignore = "needs root and Podman"]
fn as_root_containers_are_admitted_capped_swapped_and_released_across_a_restart() {
    let mut engine = Engine::new(BUDGET);
    let mut a =
        engine.server("a", "-e COTENANT_VRAM=70MiB --user 1234:1234 --cap-drop all --read-only", MODEL);
    assert_eq!([a.run("info"), a.run("plain=20")], ["[10, 70, 70, 10, 70]", "error 2"]);
    let mut b = engine.server("b", "--uidmap 0:200000:65536 --gidmap 0:200000:65536", MODEL);
    await_states(&engine.rig, ["swapped", "resident"]);
    for _ in 0..2 {
        a.run("check");
        await_states(&engine.rig, ["resident", "swapped"]);
        engine.rig.restart();
        b.run("check");
        await_states(&engine.rig, ["swapped", "resident"]);
        assert_eq!(a.run("plain=20"), "error 2");
    }
    assert!(engine.rig.peak() <= 100, "the card held {} MiB", engine.rig.peak());
    assert_eq!(engine.rig.suspensions(), 0);
    await_no_outsiders(&engine.rig);
    Outcome::of(&mut engine.podman("kill b")).exits(0);
    a.finish();
    await_nothing_left(&engine);
}

#[test]
#[ignore = "needs root and Podman"]
fn as_root_a_background_container_is_held_for_a_foreground_one_across_a_restart() {
    let mut engine = Engine::new("");
    let mut camera =
        engine.tenant("camera", "-e COTENANT_PERIOD=100ms", "launcher period=100 kernels=4 kernel=10000");
    camera.await_text("started ");
    let _batch = engine.tenant("batch", "-e COTENANT_FLOOR=5", "launcher kernels=100 kernel=4000");
    for restarts in [false, true] {
        if restarts {
            engine.rig.restart();
        }
        await_gate(&engine.rig, "batch", |gate| gate.scheduled && gate.floor_pct == Some(5.0));
        let held = gate(&engine.rig, "batch").held;
        await_gate(&engine.rig, "batch", |gate| gate.held > held + 10);
        await_gate(&engine.rig, "camera", |gate| gate.period_ms == Some(100.0) && gate.jobs > Some(3));
    }
}

#[test]
#[ignore = "needs root and Podman"]
fn as_root_all_that_runs_in_a_container_is_its_tenant_and_nothing_else_is() {
    let engine = Engine::new("");
    let rig = &engine.rig;
    let mut rich = engine.server("rich", "-e COTENANT_VRAM=1GiB", "plain=50");
    // It claims to be the other, and shares its PID namespace as a pod's containers can.
    let greeting = format!(r#"{{"op":"gate","version":1,"layout":{},"name":"rich"}}"#, cotenant_gate::LAYOUT);
    let posing = format!("-e 'COTENANT_GATE={greeting}' -e COTENANT_SOCKET={}", rig.socket().display());
    let mut poor =
        engine.server("poor", &format!("-e COTENANT_VRAM=64MiB --pid container:rich {posing}"), "plain=20");
    assert_eq!(
        [poor.run("info"), rich.run("info")],
        ["[44, 64, 64, 44, 64]", "[974, 1024, 1024, 974, 1024]"]
    );

    let mut visitor =
        Program::start(engine.podman(&format!("exec -i -u 99 poor {BARE} /bin/server plain=30 ping")));
    visitor.await_done("ping");
    assert_eq!(visitor.run("plain=20"), "error 2", "the cap is the whole container's");
    // Only the driver knows of this one's memory.
    let mut ungated = Program::start(engine.podman(&format!("exec -i rich {BARE} /bin/program 100")));
    ungated.await_holding();
    let held =
        || ["rich", "poor"].map(|name| rig.entry(name).unwrap()).map(|it| (it.pids.len(), it.observed_mib));
    eventually("each is charged its own", || (held() == [(2, Some(150)), (2, Some(50))]).then_some(()));
    await_no_outsiders(rig);

    let listing =
        Outcome::of(&mut engine.podman(&format!("exec poor ls /.cotenant {}", rig.socket().display())));
    assert_eq!(listing.complains("No such file").stdout, "/.cotenant:\ngate-of-container.so\ngates\nturns\n");
    for socket in ["gates", "turns"] {
        let path = format!("/proc/{}/root/.cotenant/{socket}", rig.entry("rich").unwrap().pids[0]);
        let mut outsider = UnixStream::connect(path).unwrap();
        outsider.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(outsider.read(&mut [0]).unwrap(), 0, "a process outside the container is sent nothing");
    }
    [visitor, ungated, poor].into_iter().for_each(Program::finish);
    rig.await_state("poor", "absent");
    rich.run("check");
}

#[test]
#[ignore = "needs root and Podman"]
fn as_root_a_container_that_cannot_be_a_tenant_does_not_start_and_says_why() {
    let mut engine = Engine::new("");
    let _holder = engine.rig.tenant("holder", 8, "--pinned");
    for (options, reason) in [
        ("-e COTENANT_VRAM=lots", "cannot use COTENANT_VRAM=lots"),
        ("-e COTENANT_VRAM=11GiB", "can never fit"),
        ("-e COTENANT_VRAM=4GiB -e COTENANT_NO_WAIT=1", "is not admitted"),
        ("--device cotenant.dev/gpu=0", "more than one of cotenant's devices"),
    ] {
        is_refused(engine.run(&format!("{ANY} {options}"), "ls /"), reason);
    }
    eventually("only the holder is left", || (engine.rig.status().tenants.len() == 1).then_some(()));
    engine.rig.kill_daemon();
    is_refused(engine.run(ANY, "ls /"), "start one with `cotenant serve`, or write the spec again");
    let libc = format!("image/lib/{}-linux-gnu/libc.so.6", std::env::consts::ARCH);
    let mut old = std::fs::read(engine.path(&libc)).unwrap();
    let is_version = |text: &[u8]| text.starts_with(b"GLIBC_2.") && text[8..].iter().all(u8::is_ascii_digit);
    for at in Vec::from_iter(old.windows(10).enumerate().filter(|it| is_version(it.1)).map(|it| it.0)) {
        old[at + 8..at + 10].copy_from_slice(b"17");
    }
    engine.rig.sandbox.write(&libc, old);
    is_refused(engine.run(ANY, "ls /"), "the image has glibc 2.17");
    eventually("the supervisors have ended", || engine.supervisors().is_empty().then_some(()));
}

#[test]
#[ignore = "needs root and Podman"]
fn as_root_a_claim_is_one_tenant_on_its_own_terms_and_can_be_restarted() {
    let engine = Engine::new("");
    engine.rig.run("cdi --claim 7-a --gpu 0 --vram 64MiB --output cdi/claim.json").exits(0);
    let claim =
        "--device cotenant.dev/claim=7-a -e COTENANT_VRAM=1GiB -e COTENANT_PRIORITY=9 -e COTENANT_PORT=80";
    let mut first = engine.start(&format!("{claim} --name first"), "server plain=20");
    assert_eq!(first.run("info"), "[44, 64, 64, 44, 64]");
    assert_eq!(engine.rig.entry("7-a").unwrap().priority, 0);
    is_refused(engine.run(claim, "ls /"), "a tenant of that name is already present");

    first.finish();
    Outcome::of(&mut engine.podman("container cleanup first")).exits(0);
    let mut again = Program::start(engine.podman("start --attach --interactive first"));
    again.await_done("plain");
    assert_eq!(again.run("info"), "[44, 64, 64, 44, 64]");
    again.finish();
    await_nothing_left(&engine);
}

#[test]
#[ignore = "needs root and Podman"]
fn as_root_an_image_keeps_its_own_preloads_and_its_static_programs() {
    let engine = Engine::new("");
    for name in ["listed", "named"] {
        std::fs::copy(STUBS.join("libbystander.so"), engine.path(&format!("image/lib/{name}.so"))).unwrap();
    }
    engine.rig.sandbox.write("image/etc/ld.so.preload", "/lib/listed.so");
    let script = "sh -c 'ldconfig --version && while read line; do echo $line; done < /proc/$$/maps'";
    let outcome = engine.run(&format!("{ANY} -e LD_PRELOAD=/lib/named.so"), script).exits(0);
    assert!(!outcome.stderr.contains("ld.so"), "{}", outcome.stderr);
    outcome.prints("ldconfig (").prints("/lib/listed.so").prints("/lib/named.so").prints("/.cotenant/gate-");
    assert_eq!(engine.rig.sandbox.read("image/etc/ld.so.preload"), "/lib/listed.so");
}

#[test]
#[ignore = "needs root and Podman"]
fn as_root_a_container_that_cannot_swap_is_suspended_and_comes_back_with_no_daemon() {
    let mut engine = Engine::new("");
    let mut low =
        engine.tenant("low", "-e COTENANT_VRAM=8GiB -e COTENANT_SUSPEND=1 --user 1234", "program 8192");
    low.await_holding();
    let high = engine.rig.tenant("high", 8, "--priority 1");
    engine.rig.await_state("low", "suspended");
    assert_eq!(engine.rig.suspensions(), 1);
    engine.rig.kill_daemon();
    high.finish();
    low.hold(8000);
    low.finish();
    assert_eq!(engine.rig.peak(), 8192);
}

#[test]
#[ignore = "needs root and Podman"]
fn as_root_with_no_daemon_a_container_takes_room_in_turn_with_the_hosts_tenants() {
    let mut engine = Engine::new(BUDGET);
    let mut server = engine.server("a", "", "plain=20");
    engine.rig.kill_daemon();
    assert_eq!(server.run("untouched=200"), "error 2", "it keeps to the budget");
    let folder = std::fs::File::open(engine.path("")).unwrap();
    let turn = Flock::lock(folder, FlockArg::LockExclusive).unwrap();
    server.say("untouched=60");
    let waiter = format!("-> FLOCK ADVISORY WRITE {} ", engine.supervisors()[0]);
    let locks =
        || Vec::from_iter(std::fs::read_to_string("/proc/locks").unwrap().split_whitespace()).join(" ");
    eventually("its supervisor waits for the turn", || locks().contains(&waiter).then_some(()));
    assert_eq!(engine.rig.peak(), 20);
    drop(turn);
    assert_eq!(server.await_done("untouched"), "");
    server.finish();
}

#[test]
#[ignore = "needs root and Podman"]
fn as_root_a_container_is_shown_the_card_that_it_is_given() {
    let mut rig = Rig::with_cards(2);
    rig.serve("");
    let engine = Engine::on(rig);
    let used = || [0, 1].map(|card| engine.rig.peak_on(card));
    let _holder = engine.rig.tenant("holder", 8, "--gpu 0 --pinned");
    let mut picked = engine.server("picked", "-e COTENANT_VRAM=4GiB", "plain=20");
    assert_eq!((engine.rig.entry("picked").unwrap().gpu, used()), (Some(1), [8192, 20]));
    let script = "bash -c 'echo $CUDA_VISIBLE_DEVICES; CUDA_VISIBLE_DEVICES=own env'";
    let shown = Outcome::of(&mut engine.podman(&format!("exec picked {script}"))).exits(0);
    shown.prints(&format!("{}\n", engine.rig.status().cards[1].uuid)).prints("CUDA_VISIBLE_DEVICES=own");

    let own = engine.server("own", "-e CUDA_VISIBLE_DEVICES=0", "plain=40");
    let mut given = engine.start("--device cotenant.dev/gpu=1 -e CUDA_VISIBLE_DEVICES=0", "server plain=10");
    given.await_done("plain");
    assert_eq!((engine.rig.entry("own").unwrap().gpu, used()), (Some(0), [8232, 30]));
    await_no_outsiders(&engine.rig);
    picked.run("check");
    // A program that is shown both cards has a gate on each.
    let mut wide =
        engine.server("wide", "-e CUDA_VISIBLE_DEVICES=0,1 -e COTENANT_VRAM=64MiB", "device=1 plain=20");
    assert_eq!([wide.run("info"), wide.run("plain=50")], ["[44, 64, 64, 44, 64]", "error 2"]);
    [picked, own, given, wide].into_iter().for_each(Program::finish);
}

#[test]
#[ignore = "needs root and Podman"]
fn as_root_a_daemon_with_no_privileges_governs_roots_containers() {
    let engine = Engine::on(Rig::idle());
    let rig = &engine.rig;
    // The build's folder may be closed to other users.
    std::fs::copy(env!("CARGO_BIN_EXE_cotenant"), engine.path("cotenant")).unwrap();
    for name in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        std::fs::copy(STUBS.join(name), engine.path(name)).unwrap();
    }
    std::os::unix::fs::chown(engine.path(""), Some(1234), None).unwrap();
    let command = |line: &str| {
        let mut command = Command::new(engine.path("cotenant"));
        command.args(line.split(' ')).uid(1234).env("COTENANT_SOCKET", rig.socket());
        command.env("LD_LIBRARY_PATH", engine.path("")).env("STUB_FOLDER", engine.path("card"));
        command
    };
    // The copy cannot be run while a process that another test has just forked holds it open.
    eventually("the copy runs", || command("--version").output().ok());
    let mut daemon = Program::start(command(&format!("serve {BUDGET} --min-residency 0s")));
    daemon.await_text("listening on");

    let mut a = engine.server("a", "", "plain=20");
    let mut visitor =
        Program::start(engine.podman(&format!("exec -i a {BARE} /bin/server plain=20 plain=20 ping")));
    visitor.await_done("ping");
    let held = || rig.entry("a").map(|it| (it.pids.len(), it.memory.map(|it| it.on_card_mib)));
    eventually("both are the container's", || (held() == Some((2, Some(60)))).then_some(()));
    await_no_outsiders(rig);
    let _b = engine.server("b", "", MODEL);
    await_states(rig, ["swapped", "resident"]);
    let _ = (a.run("check"), visitor.run("check"));
    assert!(rig.peak() <= 100);
}
