//! Random starts, exits and kills on four cards. The judge is the stub, which knows nothing of the daemon's books.

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Program, Rig, eventually, of_card, uuid};

const BUDGET_MIB: u64 = 8192;
const CROWD: usize = 16;
/// Operations between audits.
const ROUND: usize = 100;

#[derive(Debug, Default)]
struct Counts {
    operations: usize,
    starts: usize,
    exits: usize,
    client_kills: usize,
    daemon_kills: usize,
}

struct Trial {
    programs: Vec<Program>,
    rig: Rig,
    random: ChaCha8Rng,
    counts: Counts,
}

impl Trial {
    fn operate(&mut self) {
        self.counts.operations += 1;
        self.bury();
        if self.rig.daemon_pid().is_none() && self.random.random_bool(0.6) {
            self.rig.restart();
        }
        let (roll, chosen) = (self.random.random_range(0..100), self.random.random_range(0..CROWD));
        match self.programs.get_mut(chosen) {
            _ if roll < 3 && self.rig.daemon_pid().is_some() => {
                self.rig.kill_daemon();
                self.counts.daemon_kills += 1;
            }
            Some(program) if roll < 50 => {
                program.end_input();
                self.counts.exits += 1;
            }
            Some(program) => {
                let group = Pid::from_raw(program.pid());
                match [program.supervisor(), program.worker(), None][roll % 3].map(Pid::from_raw) {
                    Some(victim) if getpgid(Some(victim)) == Ok(group) => _ = kill(victim, Signal::SIGKILL),
                    _ => program.kill_all(),
                }
                self.counts.client_kills += 1;
            }
            None => self.start(),
        }
    }

    fn start(&mut self) {
        self.counts.starts += 1;
        let (gib, priority) = (self.random.random_range(2..=6), self.random.random_range(0..4));
        let manner = ["", "", "", "--no-wait", "--pinned", "--terminate", "--no-evict"]
            .choose(&mut self.random)
            .unwrap();
        let (card, step) = (self.random.random_range(0..4), self.random.random_range(1..4));
        let (flag, visible) = match self.random.random_range(0..8) {
            0 => (format!("--gpu {card}"), None),
            1 => (format!("--gpu {card},{}", uuid((card + step) % 4)), None),
            2 => (String::new(), Some(card.to_string())),
            3 => (String::new(), Some(format!("{card},{}", (card + step) % 4))),
            _ => (String::new(), None),
        };
        // It takes all that it reserves on every card that it can see.
        let mut command = self.rig.cotenant(&format!(
            "exec --name t{} --vram {gib}GiB --priority {priority} {manner} {flag} -- program {}",
            self.counts.starts,
            gib << 10
        ));
        command.envs(visible.map(|list| ("CUDA_VISIBLE_DEVICES", list)));
        let mut program = Program::start(command);
        // Most starts get as far as an answer; the rest race with the next operation.
        if self.random.random_bool(0.7) {
            program.listen(1000);
        }
        self.programs.push(program);
    }

    fn bury(&mut self) {
        self.programs.retain_mut(|program| {
            while program.listen(0) {}
            !program.is_over
        });
    }

    /// Everyone must be able to finish, and leave nothing behind.
    fn audit(&mut self) {
        if self.rig.daemon_pid().is_none() {
            self.rig.restart();
        }
        self.programs.iter_mut().for_each(Program::end_input);
        eventually("nobody is left suspended or waiting", || {
            (self.bury(), self.programs.is_empty().then_some(())).1
        });
        eventually("no reservation is left", || self.rig.status().tenants.is_empty().then_some(()));
        assert!(self.peaks().iter().all(|&peak| peak <= BUDGET_MIB), "the cards held {:?} MiB", self.peaks());
    }

    fn peaks(&self) -> [u64; 4] {
        [0, 1, 2, 3].map(|card| self.rig.peak_on(card))
    }

    /// Whether every card has been nearly full, and tenants have had to make way.
    fn has_been_crowded(&self) -> bool {
        self.peaks().iter().all(|&peak| peak >= BUDGET_MIB - 1024) && self.rig.suspensions() > 1
    }
}

fn try_at_random(operations: usize, seed: u64) {
    let seed = std::env::var("COTENANT_TEST_SEED").map_or(seed, |base| seed + base.parse::<u64>().unwrap());
    // The cards have room to spare, so nothing but the daemon keeps the tenants within the budget.
    let mut rig = Rig::with_cards(4);
    (0..4).for_each(|card| rig.set(&of_card(card, "capacity"), "1000000"));
    rig.set("order", "2,0,1,3");
    rig.serve(&format!("--vram-budget {BUDGET_MIB}MiB"));
    let mut trial = Trial {
        programs: Vec::new(),
        rig,
        random: ChaCha8Rng::seed_from_u64(seed),
        counts: Counts::default(),
    };
    for round in 0.. {
        if trial.counts.operations >= operations && trial.has_been_crowded() {
            break;
        }
        assert!(round < 10 + operations / ROUND, "too little happened to prove anything");
        // Each way of listing processes gets its turn, under a daemon that has seen no other.
        trial.rig.set("pids", ["own", "foreign", "own", "none"][round % 4]);
        trial.rig.restart();
        (0..ROUND).for_each(|_| trial.operate());
        trial.audit();
    }
    let (counts, suspensions) = (&trial.counts, trial.rig.suspensions());
    println!("seed {seed}: {counts:?}, {suspensions} suspensions, peaks of {:?} MiB", trial.peaks());
}

#[test]
fn random_operations_keep_the_budget_of_every_card() {
    try_at_random(200, 1);
}

#[test]
#[ignore = "takes minutes"]
fn a_thousand_random_operations_keep_the_budget_of_every_card() {
    try_at_random(1_000, 2);
}
