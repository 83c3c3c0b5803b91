//! A foreground holds launches on its own card, and on no other.

use cotenant_live::GateStatus;
use nix::sys::signal::Signal;

use super::super::rig::signal;
use super::{ENDLESS, Rig, eventually};

const BATCH: &str = "kernels=20 kernel=2000";

impl Rig {
    fn gate_on(&self, name: &str, card: u32) -> GateStatus {
        let entry = self.status().tenants.into_iter().find(|it| it.name == name && it.gpu == Some(card));
        entry.and_then(|it| it.gate).unwrap_or_default()
    }

    /// By the stub's record.
    fn launches_on(&self, name: &str, card: u64) -> usize {
        self.launches(name).iter().filter(|it| it.card == card).count()
    }

    /// Waits until `name` has launched much more on the `free` card, in a spell in which it launched nothing on `held`.
    #[track_caller]
    fn await_running_only_on(&self, free: (&str, u64), held: (&str, u64)) {
        let counts = || [free, held].map(|(name, card)| self.launches_on(name, card));
        let mut before = counts();
        eventually(&format!("{free:?} runs while {held:?} is held"), || {
            let now = counts();
            before = if now[1] == before[1] { before } else { now };
            (now[0] > before[0] + 200).then_some(())
        });
    }
}

#[test]
fn a_foreground_holds_nobody_on_another_card() {
    let rig = Rig::four("");
    let others = [0, 2, 3].map(|card| (card, format!("batch{card}")));
    let _others = others.each_ref().map(|(card, name)| rig.launcher(name, &format!("--gpu {card}"), BATCH));
    let _neighbour = rig.launcher("neighbour", "--gpu 1", BATCH);
    let _foreground = rig.launcher("camera", "--gpu 1 --deadline 1000s", ENDLESS);
    rig.await_gate("neighbour", |gate| gate.scheduled);
    for (card, name) in others {
        rig.await_running_only_on((&name, card.into()), ("neighbour", 1));
        let gate = rig.gate_on(&name, card);
        assert!(gate.held == 0 && !gate.scheduled && gate.launches > 200, "{gate:?}");
    }
}

#[test]
fn a_process_on_two_cards_is_held_only_on_the_foregrounds_also_after_a_restart() {
    let mut rig = Rig::four("");
    let _wide = rig.launcher("wide", "--gpu 0,3", &format!("threads=2 devices=2 {BATCH}"));
    let (_foreground, camera) = rig.launcher("camera", "--gpu 3 --deadline 1000s", ENDLESS);
    eventually("it takes turns on card 3", || rig.gate_on("wide", 3).scheduled.then_some(()));
    rig.await_running_only_on(("wide", 0), ("wide", 3));
    assert!(rig.gate_on("wide", 0).held == 0 && !rig.gate_on("wide", 0).scheduled);

    rig.restart();
    signal(camera, Signal::SIGKILL);
    let _foreground = rig.launcher("another", "--gpu 0 --deadline 1000s", ENDLESS);
    rig.await_running_only_on(("wide", 3), ("wide", 0));
}

#[test]
fn launches_on_a_card_that_is_not_governed_are_never_held() {
    let rig = Rig::four("--gpu 2");
    let both = "env CUDA_VISIBLE_DEVICES=0,1 STUB_LAUNCHES=wide.launches launcher threads=2 devices=2";
    let _wide = rig.exec(&format!("--name wide -- {both} {BATCH}"));
    eventually("its threads run", || (rig.launches_on("wide", 0) > 0).then_some(()));
    let _foreground = rig.launcher("camera", "--deadline 1000s", ENDLESS);
    rig.await_running_only_on(("wide", 0), ("wide", 2));
}
