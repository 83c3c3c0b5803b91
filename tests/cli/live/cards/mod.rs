//! Hosts with several cards. Which card a process is on is asked of the stub, never of the daemon.

mod memory;
mod placement;
mod random;
mod several;
mod unified;

use super::rig::{Program, Rig, eventually, of_card};

fn uuid(card: u32) -> String {
    format!("GPU-{}", [4, 2, 2, 2, 6].map(|bytes| format!("{:x}", 0xab + card).repeat(bytes)).join("-"))
}

impl Rig {
    /// Four cards of 10 GiB under a daemon with `options`. CUDA takes card 2 for the fastest.
    pub fn four(options: &str) -> Self {
        let mut rig = Self::with_cards(4);
        rig.set("order", "2,0,1,3");
        rig.serve(options);
        rig
    }

    /// The cards of which the program's worker holds anything.
    fn cards_of(&self, program: &Program) -> Vec<u32> {
        let own = format!("{}-", program.worker().unwrap());
        let holds = |&card: &u32| {
            let held = self.sandbox.path("card").join(of_card(card, "held")).read_dir();
            held.into_iter().flatten().any(|it| it.unwrap().file_name().to_str().unwrap().starts_with(&own))
        };
        (0..4).filter(holds).collect()
    }

    /// The tenant's state on each of its cards.
    fn states(&self, name: &str) -> Vec<String> {
        let entries = self.status().tenants.into_iter().filter(|it| it.name == name);
        entries.map(|it| format!("{} {}", it.gpu.unwrap(), it.state)).collect()
    }

    #[track_caller]
    fn await_states(&self, name: &str, states: &[&str]) {
        eventually(&format!("{name} is {states:?}"), || (self.states(name) == states).then_some(()));
    }

    fn used_mib(&self) -> Vec<u64> {
        self.status().cards.iter().map(|card| card.used_mib).collect()
    }
}
