//! Random starts, exits and kills. The judge is the stub card, which knows nothing of the daemon's books.

use std::collections::BTreeSet;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::rig::{Program, Rig, eventually};

const BUDGET_MIB: u64 = 8192;
const CROWD: usize = 8;
/// Operations between audits.
const ROUND: usize = 250;

#[derive(Debug, Default)]
struct Counts {
    starts: usize,
    /// Starts that came to hold memory.
    ran: usize,
    exits: usize,
    client_kills: usize,
    daemon_kills: usize,
}

struct Trial {
    tenants: Vec<Tenant>,
    rig: Rig,
    random: ChaCha8Rng,
    counts: Counts,
}

struct Tenant {
    name: String,
    program: Program,
    /// It has been told to end, which it cannot while it waits or is suspended.
    ending: bool,
}

impl Trial {
    fn operate(&mut self) {
        self.check_peak();
        self.bury();
        let active: Vec<_> = (0..self.tenants.len()).filter(|&index| !self.tenants[index].ending).collect();
        let chosen = active.choose(&mut self.random).copied();
        if self.rig.daemon_pid().is_none() && self.random.random_bool(0.6) {
            self.rig.restart();
        }
        match (self.random.random_range(0..100), chosen) {
            (0..4, _) if self.rig.daemon_pid().is_some() => {
                self.rig.kill_daemon();
                self.counts.daemon_kills += 1;
            }
            (4..30, _) if !self.tenants.is_empty() => self.kill_client(),
            (roll, Some(index)) if roll < 55 || self.tenants.len() >= CROWD => {
                self.tenants[index].program.end_input();
                self.tenants[index].ending = true;
                self.counts.exits += 1;
            }
            _ => self.start(),
        }
    }

    fn start(&mut self) {
        self.counts.starts += 1;
        let name = format!("t{}", self.counts.starts);
        let (gib, priority) = (self.random.random_range(1..=5), self.random.random_range(0..5));
        let options = ["", "", "", "", "--no-wait", "--pinned", "--terminate", "--no-evict"]
            .choose(&mut self.random)
            .unwrap();
        let (whole, half) = (gib << 10, gib << 9);
        let command = match self.random.random_range(0..6) {
            0 => format!("sh -c 'exec 3<&0; program {whole} <&3 &'"),
            1 => format!("sh -c 'exec 3<&0; program {half} <&3 & program {half}'"),
            _ => format!("program {whole}"),
        };
        let mut program = self
            .rig
            .exec(&format!("--name {name} --vram {gib}GiB --priority {priority} {options} -- {command}"));
        // Most starts get as far as an answer; the rest race with the next operation.
        if self.random.random_bool(0.8) {
            program.listen(1000);
        }
        self.tenants.push(Tenant { name, program, ending: false });
    }

    fn kill_client(&mut self) {
        self.counts.client_kills += 1;
        let program = &self.tenants.choose(&mut self.random).unwrap().program;
        let victim = match self.random.random_range(0..5) {
            0 => Some(program.pid()),
            1 => program.supervisor(),
            2 => program.worker(),
            _ => return program.kill_all(),
        };
        let group = Ok(Pid::from_raw(program.pid()));
        if let Some(pid) = victim.map(Pid::from_raw).filter(|&pid| nix::unistd::getpgid(Some(pid)) == group) {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }

    /// Forgets the tenants whose processes have all ended.
    fn bury(&mut self) {
        self.tenants.retain_mut(|Tenant { program, .. }| {
            while program.listen(0) {}
            self.counts.ran += usize::from(program.is_over && program.worker().is_some());
            !program.is_over
        });
    }

    /// The books must come to name exactly the living, and then everyone must be able to finish.
    fn audit(&mut self) {
        if self.rig.daemon_pid().is_none() {
            self.rig.restart();
        }
        eventually("the books name exactly the tenants that are alive", || {
            let status = self.rig.status();
            assert!(status.used_mib <= BUDGET_MIB, "{status}");
            self.bury();
            let alive: BTreeSet<_> = self.tenants.iter().map(|tenant| &tenant.name).collect();
            (status.tenants.iter().map(|tenant| &tenant.name).collect::<BTreeSet<_>>() == alive).then_some(())
        });
        self.tenants.iter_mut().for_each(|tenant| tenant.program.end_input());
        eventually("nobody is left suspended or waiting", || {
            (self.bury(), self.tenants.is_empty().then_some(())).1
        });
        eventually("no reservation is left", || {
            Some(self.rig.status()).filter(|status| status.tenants.is_empty())
        });
        self.check_peak();
    }

    /// Before each operation too, so that the end of the daemon's journal shows the cause.
    fn check_peak(&self) {
        let peak = self.rig.peak();
        assert!(peak <= BUDGET_MIB, "the card held {peak} MiB");
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        for Tenant { name, program, .. } in &self.tenants {
            eprintln!("{name} is left: {:?}\n{}", program.processes(), program.said);
        }
    }
}

fn try_at_random(operations: usize, seed: u64) {
    let seed = std::env::var("COTENANT_TEST_SEED").map_or(seed, |base| seed + base.parse::<u64>().unwrap());
    // The card has room to spare, so nothing but the daemon keeps the tenants within the budget.
    let mut rig = Rig::idle();
    rig.set("capacity", "1000000");
    rig.serve(&format!("--vram-budget {BUDGET_MIB}MiB"));
    let mut trial = Trial {
        tenants: Vec::new(),
        rig,
        random: ChaCha8Rng::seed_from_u64(seed),
        counts: Counts::default(),
    };
    // How much an operation brings about depends on the machine's speed, so a dull run goes on for longer.
    let mut round = 0;
    while round < operations / ROUND
        || trial.counts.ran <= operations / 10
        || trial.rig.suspensions() <= operations / 100
    {
        assert!(round < 5 * operations / ROUND, "too little happened to prove anything: {:?}", trial.counts);
        // Each way of listing processes gets its turn, under a daemon that has seen no other.
        trial.rig.set("pids", ["own", "foreign", "own", "none"][round % 4]);
        trial.rig.restart();
        (0..ROUND).for_each(|_| trial.operate());
        trial.audit();
        round += 1;
    }
    let (counts, suspensions) = (&trial.counts, trial.rig.suspensions());
    println!("seed {seed}: {counts:?}, {suspensions} suspensions, a peak of {} MiB", trial.rig.peak());
    assert_eq!(counts.starts + counts.exits + counts.client_kills + counts.daemon_kills, round * ROUND);
}

#[test]
fn five_hundred_random_operations_keep_the_budget_and_strand_nobody() {
    try_at_random(500, 1);
}

#[test]
#[ignore = "takes a minute"]
fn ten_thousand_random_operations_keep_the_budget_and_strand_nobody() {
    // Four daemons at once, since each spends much of its time waiting for its tenants.
    std::thread::scope(|scope| {
        for seed in 2..6 {
            scope.spawn(move || try_at_random(2_500, seed));
        }
    });
}
