//! A kernel ends with its slowest SM.
//!
//! The engine serves an SM's like blocks by age, which is what most SMs of a card do. But where a later kernel
//! has moved in behind a kernel's last blocks, it gets ahead of them on a few SMs. That costs the card
//! nothing, so only the earlier kernel's end is put off.

use cotenant_core::Nanos;

use super::Engine;
use crate::cost::Rank;
use crate::physics::nanos;

/// Fitted on the H100 and the H200: the share of the later blocks' arithmetic that goes first on the worst
/// SM. Blocks with traffic lose their place whenever they stop for it, and then all of it does.
const AHEAD: f64 = 0.35;
/// Likewise: only so much of that arithmetic counts, in waves of the earlier kernel.
const MOST_WAVES: f64 = 2.0;

impl Engine {
    /// Takes note that a launch with no blocks left to place has just left a bank.
    pub(super) fn overtake(&mut self, stream: u32, first: usize) {
        let own = &self.launches[stream as usize];
        let (rank, mut arithmetic) = (own.grid.cost.rank, 0.0);
        for cohort in &self.banks[first].cohorts {
            let rival = &self.launches[cohort.stream as usize];
            if rival.serial > own.serial && rival.grid.cost.rank == rank {
                arithmetic +=
                    f64::from(cohort.blocks) * rival.grid.costs().map(|cost| cost.pipe).sum::<f64>();
            }
        }
        let share = if rank == Rank::Traffic { 1.0 } else { AHEAD };
        let delay = nanos(share * self.physics.seniority * arithmetic.min(MOST_WAVES * own.grid.wave));
        let own = &mut self.launches[stream as usize];
        own.overtaken_until = own.overtaken_until.max(self.now + delay);
    }

    /// How long the slowest SM still has the blocks of a kernel that has just ended on the others.
    #[inline]
    pub fn overrun(&self, stream: u32) -> Nanos {
        self.launches[stream as usize].overtaken_until - self.now
    }
}
