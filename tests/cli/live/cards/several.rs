//! Tenants that are on several cards at once.

use std::time::Duration;

use super::{Rig, eventually, uuid};

#[test]
fn it_starts_only_with_its_reservation_on_each_and_leaves_them_all() {
    let mut rig = Rig::four("");
    let blocker = rig.tenant("blocker", 8, "--gpu 3 --pinned");
    rig.run("exec --gpu 1,3 --vram 4GiB --no-wait -- true").exits(1).complains("(card 3)");
    let mut wide = rig.ask("wide", 4, "--gpu 3,1");
    rig.await_states("wide", &["1 resident", "3 waiting"]);
    rig.restart();
    rig.await_states("wide", &["1 resident", "3 waiting"]);
    blocker.finish();
    wide.await_holding();
    assert_eq!((rig.cards_of(&wide), rig.used_mib()), (vec![1, 3], vec![0, 4096, 0, 4096]));
    rig.run("status").prints("wide is pinned: it is on several cards");
    wide.finish();
    rig.await_states("wide", &[]);
    let shown = rig.run("exec --gpu 3,1 -- printenv CUDA_VISIBLE_DEVICES").stdout;
    assert_eq!(shown, format!("{},{}\n", uuid(3), uuid(1)));
}

#[test]
fn a_program_that_gives_up_keeps_no_card() {
    let rig = Rig::four("");
    let _blocker = rig.tenant("blocker", 8, "--gpu 1 --pinned");
    assert!(rig.claim("wide", 4).gpu("0,1").patience(Duration::ZERO).join().is_err());
    rig.await_states("wide", &[]);
}

#[test]
fn it_is_terminated_for_either_card() {
    let rig = Rig::four("");
    let mut wide = rig.tenant("wide", 8, "--gpu 0,1 --terminate");
    let _high = rig.tenant("high", 8, "--gpu 1 --priority 1");
    assert!(!wide.wait().success());
    rig.await_states("wide", &[]);
}

#[test]
fn a_lease_needs_every_card() {
    let rig = Rig::four("");
    let mut wide = rig.claim("wide", 8).gpu("0,1").on_unload(|| true).join().unwrap();
    drop(wide.lease().unwrap());
    let high = rig.tenant("high", 8, "--gpu 1 --priority 1");
    assert_eq!(rig.states("wide"), ["0 resident", "1 evicted"]);
    assert!(wide.lease_within(Duration::from_millis(200)).is_err());
    high.finish();
    let _lease = wide.lease().unwrap();
    let entries = rig.status().tenants.into_iter().filter(|it| it.name == "wide");
    assert_eq!(Vec::from_iter(entries.map(|it| it.leases)), [1, 1]);
}

#[test]
fn a_program_with_no_gate_is_charged_on_a_card_that_it_turns_to() {
    let rig = Rig::four("");
    let mut stray = rig.exec("--name stray --gpu 0 --no-gate -- env CUDA_VISIBLE_DEVICES=3 program 2048");
    stray.await_holding();
    rig.await_states("stray", &["0 resident", "3 resident"]);
    let card = &rig.status().cards[3];
    assert_eq!((card.used_mib, card.outsiders_mib), (2048, 0));
    stray.finish();
    rig.await_states("stray", &[]);
}

#[test]
fn one_that_waits_for_its_second_card_gives_its_first_to_a_superior() {
    for method in ["", "--terminate", "--unload true"] {
        let rig = Rig::four("");
        let blocker = rig.tenant("blocker", 8, "--gpu 1 --pinned");
        let mut wide = rig.ask("wide", 8, &format!("--gpu 0,1 {method}"));
        rig.await_states("wide", &["0 resident", "1 waiting"]);
        let high = rig.tenant("high", 8, "--gpu 0 --priority 5 --pinned");
        blocker.finish();
        rig.await_states("wide", &["0 waiting"]);
        high.finish();
        wide.await_holding();
        wide.finish();
    }
}

#[test]
fn two_that_are_unloaded_do_not_each_keep_a_card_that_the_other_needs() {
    let rig = Rig::four("");
    let start = |name: &str, priority: i32| {
        let options = format!("--priority {priority} --unload true --reload 'touch {name}.reloaded'");
        let mut program =
            rig.exec(&format!("--name {name} --gpu 0,1 --vram 8GiB {options} -- sh -c 'echo up; cat'"));
        program.await_text("up");
        program
    };
    let (first, _second) = (start("first", 0), start("second", 1));
    rig.run("priority second 0").exits(0);
    rig.tenant("high", 8, "--gpu 0 --priority 5").finish();
    let await_reload = |name| {
        eventually("it reloads", || rig.sandbox.path(&format!("{name}.reloaded")).exists().then_some(()))
    };
    await_reload("first");
    first.finish();
    await_reload("second");
}
