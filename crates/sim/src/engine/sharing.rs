//! How the cohorts on one SM share its execution units and its port to memory.

use super::Launch;
use super::bank::{Bank, Cohort};
use crate::cost::{Pace, Rank, larger, smaller};
use crate::physics::{Physics, Reach};

/// The least share of what it could use that a cohort gets, whatever is ahead of it.
const LEAST_SHARE: f64 = 1e-4;
/// Fitted on the H200: what older tensor warps keep of an SM that single precision has filled.
const TENSOR_SHARE: f64 = 0.16;
/// Fitted on the H100 and the H200: what warps that stop for memory leave to younger ones, however many they are.
const TRAFFIC_LEAVES: f64 = 0.25;
/// An SM has this many schedulers. Each older warp on one takes half of the turns that are left.
const SCHEDULERS: u32 = 4;

/// What a cohort would do alone on its SM.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Needs {
    /// The blocks and the stage that this was worked out for.
    blocks: u32,
    in_sequel: bool,
    rank: Rank,
    pub uses: Uses,
    pub pace: Pace,
    /// Its time on the execution units, the share of them that it would use, and the share that it leaves to younger warps.
    work: f64,
    appetite: f64,
    leaves: f64,
    /// Its time alone, if it uses them at all.
    busy: f64,
    /// The share of the port that it would use.
    port: f64,
}

/// What blocks use beside the SM's ordinary units.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Uses {
    pub memory: bool,
    pub tensor: bool,
}

impl Needs {
    #[inline(always)]
    fn of(physics: &Physics, cohort: &Cohort, launch: &Launch) -> Self {
        let (cost, blocks, warps) =
            (launch.cost(cohort.in_sequel), cohort.blocks, launch.grid.footprint.warps);
        let (pace, work) = (cost.pace(physics, blocks, warps), f64::from(blocks) * cost.pipe);
        let (time, busy) = (pace.time(launch.grid.stretch), work > 0.0);
        let halvings = (blocks * warps).div_ceil(SCHEDULERS).min(30);
        Self {
            blocks,
            in_sequel: cohort.in_sequel,
            rank: cost.rank,
            uses: Uses { memory: cost.uses_memory(), tensor: cost.pipe_reach == Reach::Tensor },
            pace,
            work,
            busy: if busy { time } else { 0.0 },
            // Most blocks that compute do nothing else, and a division is slow.
            appetite: if !busy {
                0.0
            } else if work == time {
                1.0
            } else {
                work / time
            },
            leaves: f64::from(1u32 << (30 - halvings)) / f64::from(1u32 << 30),
            port: if cost.port > 0.0 { f64::from(blocks) * cost.port / pace.time(1.0) } else { 0.0 },
        }
    }
}

impl Bank {
    /// Works out what each cohort gets of the SM, and returns what any of them uses.
    #[inline(always)]
    pub(super) fn share(&mut self, physics: &Physics, launches: &[Launch]) -> Uses {
        let (mut appetite, mut port, mut uses) = (0.0, 0.0, Uses::default());
        for cohort in &mut self.cohorts {
            if (cohort.needs.blocks, cohort.needs.in_sequel) != (cohort.blocks, cohort.in_sequel) {
                cohort.needs = Needs::of(physics, cohort, &launches[cohort.stream as usize]);
                (cohort.stale, cohort.least) = (true, cohort.needs.busy * self.slowdown.unwrap_or(0.0));
            }
            appetite += cohort.needs.appetite;
            port += cohort.needs.port;
            uses.memory |= cohort.needs.uses.memory;
            uses.tensor |= cohort.needs.uses.tensor;
        }
        let crowded = self.cohorts.len() > 1;
        self.port_delay = if crowded { larger(port, 1.0) } else { 1.0 };
        let contended = crowded && appetite > 1.0;
        if contended && physics.seniority > 0.0 {
            share_by_seniority(&mut self.cohorts, physics.seniority);
            self.slowdown = None;
        } else {
            let slowdown = if contended { appetite } else { 0.0 };
            if self.slowdown.replace(slowdown) != Some(slowdown) {
                self.cohorts.iter_mut().for_each(|cohort| cohort.limit(cohort.needs.busy * slowdown));
            }
        }
        uses
    }
}

impl Cohort {
    #[inline(always)]
    fn limit(&mut self, least: f64) {
        self.stale |= least != self.least;
        self.least = least;
    }
}

/// Serves the cohorts by rank and then by age, and blends that with shares in proportion to their appetites.
#[inline]
fn share_by_seniority(cohorts: &mut [Cohort], seniority: f64) {
    let mut appetites = [0.0; 3];
    cohorts.iter().for_each(|cohort| appetites[cohort.needs.rank as usize] += cohort.needs.appetite);
    let mut behind = appetites[0] + appetites[1] + appetites[2];
    let (fairness, mut left) = (larger((1.0 - seniority) / behind, LEAST_SHARE), 1.0);
    for rank in (0..appetites.len()).filter(|&rank| appetites[rank] > 0.0) {
        let (mut overtakes, mut peers) = ([false; 3], appetites[rank]);
        for cohort in cohorts.iter_mut().filter(|cohort| cohort.needs.appetite > 0.0) {
            let Needs { work, appetite, leaves, .. } = cohort.needs;
            if cohort.needs.rank as usize != rank {
                overtakes[cohort.needs.rank as usize] = cohort.needs.rank as usize > rank;
                continue;
            }
            (behind, peers) = (behind - appetite, peers - appetite);
            // It holds on to less against older warps, and to everything against younger ones that stall.
            let leaves = if overtakes[Rank::Traffic as usize] {
                larger(leaves, 0.5)
            } else if peers > 1e-9 && rank == Rank::Traffic as usize {
                larger(leaves, TRAFFIC_LEAVES)
            } else if peers > 1e-9 {
                leaves
            } else if overtakes[Rank::Other as usize] {
                larger(leaves, TENSOR_SHARE)
            } else {
                0.0
            };
            let offered = larger(left - smaller(left * leaves, behind), 0.0);
            let senior = smaller(appetite, offered);
            left = larger(left - senior, 0.0);
            // Its appetite is that under its own load on memory, and with fewer blocks it can go faster.
            let share = if cohort.needs.uses.memory { offered } else { senior };
            cohort.limit(work / (seniority * share + fairness * appetite));
        }
    }
}
