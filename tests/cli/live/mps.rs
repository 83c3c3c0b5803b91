//! `serve --mps` and `exec --sms`, with a stand-in for MPS's control program.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use nix::sys::signal::Signal;

use super::rig::{Rig, eventually, process_state, signal};
use crate::support::Outcome;

const START: &str = "start GPU-abababab-abab-abab-abab-abababababab\n";
const QUIT: &str = "quit with 0 clients\n";

/// The priority, the limit and the cards that a command is given.
fn settings(rig: &Rig, options: &str) -> String {
    let show = "echo $CUDA_MPS_CLIENT_PRIORITY/$CUDA_MPS_ACTIVE_THREAD_PERCENTAGE/$CUDA_VISIBLE_DEVICES";
    let mut command = rig.cotenant(&format!("exec {options} -- sh -c '{show}'"));
    Outcome::of(command.env("CUDA_VISIBLE_DEVICES", "3")).exits(0).stdout.trim().to_owned()
}

#[track_caller]
fn await_orders(rig: &Rig, orders: &[&str]) {
    eventually(&format!("MPS has had {orders:?}"), || (rig.card("mps") == orders.concat()).then_some(()));
}

#[test]
fn tenants_join_a_private_server_and_are_charged_but_pinned() {
    let rig = Rig::new("--mps");
    assert_eq!(rig.sandbox.path("socket.mps").metadata().unwrap().mode() & 0o777, 0o700);
    assert_eq!([settings(&rig, ""), settings(&rig, "--period 10ms")], ["1//", "0//"]);
    let (tenant, _outsider) = (rig.tenant("train", 6, ""), rig.outsider(1));
    assert!(rig.sandbox.path(&format!("card/clients/{}", tenant.worker().unwrap())).exists());
    let status = rig.status();
    assert_eq!((status.tenants[0].observed_mib, status.outsiders_mib), (Some(6144), 1024));
    assert!(rig.run("status").stdout.contains("train is pinned: the driver cannot suspend a client of MPS"));
    rig.run("exec --vram 6GiB --priority 5 --no-wait -- true").exits(1).complains("pinned");
}

#[test]
fn the_server_outlives_daemons_for_as_long_as_it_has_a_tenant() {
    let mut rig = Rig::new("--mps");
    let tenant = rig.tenant("train", 2, "--sms 50%");
    assert!(rig.stop_daemon().success());
    rig.restart();
    rig.kill_daemon();
    std::fs::remove_file(rig.sandbox.path("socket.books")).unwrap();
    rig.restart();
    let entry = eventually("the tenant is back", || rig.entry("train"));
    assert!(entry.mps && entry.sm_limit.is_some() && entry.pinned.is_some());
    rig.kill_daemon();
    assert_eq!(rig.card("mps"), START);
    tenant.finish();
    await_orders(&rig, &[START, QUIT]);
    rig.restart();
    rig.kill_daemon();
    await_orders(&rig, &[START, QUIT, START, QUIT]);
}

#[test]
fn the_server_waits_for_a_client_whose_exec_was_killed() {
    let mut rig = Rig::new("--mps");
    let mut tenant = rig.tenant("train", 2, "");
    let supervisor = tenant.supervisor().unwrap();
    signal(supervisor, Signal::SIGKILL);
    eventually("the supervisor has gone", || process_state(supervisor).is_none().then_some(()));
    rig.kill_daemon();
    tenant.hold(1024);
    tenant.finish();
    await_orders(&rig, &[START, QUIT]);
}

#[track_caller]
fn await_stop(pid: i32) {
    eventually("it is stopped", || (process_state(pid) == Some('T')).then_some(()));
}

#[test]
fn a_client_with_neighbours_is_stopped_before_a_signal_kills_it() {
    let rig = Rig::new("--mps");
    let _neighbour = rig.tenant("neighbour", 1, "");
    let mut victim = rig.tenant("victim", 6, "--terminate");
    let mut other = rig.exec("--vram 6GiB --priority 5 -- program 100");
    await_stop(victim.worker().unwrap());
    assert_eq!(victim.wait().code(), Some(128 + 15));
    other.await_holding();
    signal(other.pid(), Signal::SIGTERM);
    await_stop(other.worker().unwrap());
    assert_eq!(other.wait().code(), Some(128 + 15));
}

#[test]
fn a_client_that_survives_a_signal_is_stopped_for_one_that_kills_it() {
    let rig = Rig::new("--mps");
    let _neighbour = rig.tenant("neighbour", 1, "");
    let mut tenant = rig.exec("-- sh -c 'trap \"\" TERM; exec program 100'");
    tenant.await_holding();
    // Signals are passed on in order, and the second one is fatal.
    signal(tenant.pid(), Signal::SIGTERM);
    tenant.hold(200);
    signal(tenant.pid(), Signal::SIGALRM);
    await_stop(tenant.worker().unwrap());
    assert_eq!(tenant.wait().code(), Some(128 + Signal::SIGALRM as i32));
}

#[test]
fn a_server_that_cannot_start_or_has_gone_is_an_error() {
    let mut rig = Rig::idle();
    let missing = Outcome::of(rig.cotenant("serve --mps").env("PATH", "/nowhere"));
    missing.exits(3).complains("there is no nvidia-cuda-mps-control on the PATH");
    rig.set("mps-error", "no such luck");
    rig.run("serve --mps").exits(3).complains("no such luck; its logs are in");
    rig.unset("mps-error");
    rig.run("serve --mps --group 0").exits(2);
    rig.serve("--mps");
    std::fs::remove_file(rig.sandbox.path("socket.mps/pipe/control")).unwrap();
    rig.run("exec -- true").exits(3).complains("restart `cotenant serve --mps`");
}

#[test]
fn a_command_that_a_busy_server_turns_away_is_sent_again() {
    let rig = Rig::new("--mps");
    let script = "#!/bin/sh\n[ -e \"$0.tried\" ] && exit\n: >\"$0.tried\"\n\
                  echo Cannot send command to MPS control daemon process\nexit 1\n";
    let program = rig.sandbox.path("busy/nvidia-cuda-mps-control");
    rig.sandbox.write("busy/nvidia-cuda-mps-control", script);
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    Outcome::of(rig.cotenant("exec -- /bin/true").env("PATH", program.parent().unwrap())).exits(0);
    assert!(program.with_extension("tried").exists());
}

#[test]
fn a_limit_is_enforced_or_refused() {
    let mut rig = Rig::new("");
    rig.run("exec --sms 75% -- true").exits(1).complains("start the daemon with `cotenant serve --mps`");
    for limit in ["0", "0%", "101%", "-4", "half"] {
        rig.run(&format!("exec --sms {limit} -- true")).exits(2).complains("expected a number of SMs");
    }
    rig.serve("--mps");
    // The stub's card has 68 SMs.
    assert_eq!(
        [settings(&rig, "--sms 75%"), settings(&rig, "--sms 34 --deadline 1s")],
        ["1/75/", "0/50.74/"]
    );
    rig.run("exec --sms 69 -- true").exits(1).complains("give a limit from 1 to 68");
    let _tenant = rig.tenant("train", 1, "--sms 34");
    assert!(rig.run("status").stdout.contains("train is limited to 34 SMs"));
}

#[test]
fn a_scenarios_sms_are_limits() {
    let mut rig = Rig::idle();
    let work = r#"arrivals: Backlogged, work: Timed(solo: "1ms")"#;
    let tenants = format!(r#"(name: "a", sms: Count(16), {work}), (name: "b", sms: Rest, {work})"#);
    rig.sandbox
        .write("card.ron", format!(r#"Scenario(device: "h100", duration: "1s", tenants: [{tenants}])"#));
    rig.serve("--mps --scenario card.ron");
    let given = ["--name a", "--name b", "--name b --sms 10%"].map(|options| settings(&rig, options));
    assert_eq!(given, ["1/24.26/", "1/77.21/", "1/10/"]);
    assert!(rig.claim("a", 1).join().unwrap_err().to_string().contains("start it with `cotenant exec`"));
}
