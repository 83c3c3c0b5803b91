//! Leases from Rust.

use std::sync::mpsc;
use std::time::Duration;

use cotenant::live::{Error, Tenant};

use super::rig::{Program, Rig, eventually};

#[test]
fn a_claim_is_held_until_its_tenant_is_dropped() {
    let rig = Rig::new("--no-device --vram-budget 10GiB");
    let first = rig.claim("first", 6).join().unwrap();
    let second = || rig.claim("second", 6).patience(Duration::ZERO).join();
    assert!(matches!(second(), Err(Error::NoRoom(why)) if why.contains("first holds 6 GiB")));
    assert!(matches!(rig.claim("first", 1).join(), Err(Error::Refused(_))));
    drop(first.try_clone().unwrap());
    assert_eq!(rig.status().used_mib, 6144);
    drop(first);
    second().unwrap();
}

#[test]
fn a_lease_holds_off_eviction_only_until_the_drain_time_out() {
    let rig = Rig::new("--drain-timeout 200ms");
    let mut hog = rig.claim("hog", 8).on_unload(|| true).join().unwrap();
    let lease = hog.lease().unwrap();
    let high = rig.tenant("high", 8, "--priority 1");
    drop(lease);
    assert!(matches!(hog.lease_within(Duration::from_millis(50)), Err(Error::NoRoom(_))));
    high.finish();
    let _lease = hog.lease().unwrap();
    assert_eq!(rig.entry("hog").map(|entry| (entry.leases, entry.evictions)), Some((1, 1)));
}

#[test]
fn a_draining_victim_is_spared_if_the_request_goes_away() {
    let rig = Rig::new("");
    let mut victim = rig.claim("victim", 8).on_unload(|| panic!("it was not needed")).join().unwrap();
    let mut other = victim.try_clone().unwrap();
    let _lease = victim.lease().unwrap();
    let high = rig.ask("high", 8, "--priority 1");
    rig.await_state("victim", "draining");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| other.lease_within(super::rig::PATIENCE).map(drop));
        rig.stays("victim", "draining");
        drop(high);
        waiting.join().unwrap().unwrap();
    });
    assert_eq!(rig.state("victim"), "resident");
}

#[test]
fn leases_outlive_the_daemon() {
    let mut rig = Rig::new("");
    let (unloads, unloaded) = mpsc::channel();
    let mut tenant = rig.claim("a", 8).on_unload(move || unloads.send(()).is_ok()).join().unwrap();
    let lease = tenant.lease().unwrap();
    rig.kill_daemon();
    drop(lease);
    drop(tenant.lease().unwrap());
    rig.restart();
    eventually("a lease is on the books", || {
        tenant.lease().ok().filter(|_| rig.entry("a").unwrap().leases == 1).map(drop)
    });
    let high = rig.tenant("high", 8, "--priority 1");
    unloaded.try_recv().unwrap();
    rig.kill_daemon();
    assert!(tenant.lease_within(Duration::from_millis(200)).is_err(), "it is evicted, daemon or none");
    high.finish();
    drop(tenant.lease_within(super::rig::PATIENCE).unwrap());
}

/// Started under `exec`, this test is the tenant's program.
#[test]
fn a_program_under_exec_takes_leases_for_its_tenant() {
    if std::env::var_os("STUB_FOLDER").is_some() {
        let mut tenant = Tenant::current().unwrap().unwrap();
        let _lease = tenant.lease().unwrap();
        println!("leased");
        return drop(std::io::stdin().read_line(&mut String::new()));
    }
    let rig = Rig::new("");
    let mut command = rig.cotenant("exec --name child --vram 8GiB --terminate --");
    command.arg(std::env::current_exe().unwrap()).args(["a_program_under_exec_takes_leases", "--nocapture"]);
    let mut child = Program::start(command);
    child.await_text("leased");
    let mut high = rig.ask("high", 8, "--priority 1");
    rig.await_state("child", "draining");
    rig.stays("child", "draining");
    child.end_input();
    high.await_holding();
}
