//! As the native policy, on streams whose priorities follow the tenants'.

use std::collections::BTreeSet;

use super::interface::{Policy, Rank};
use super::native::Native;
use crate::Nanos;
use crate::lane::{Decision, Lane};

/// Cards from sm80 on have six stream priorities.
const LEVELS: usize = 6;

#[derive(Debug, Default)]
pub(super) struct Priority(Native);

impl Policy for Priority {
    fn decide(&mut self, lane: &mut Lane, decision: &mut Decision) -> Nanos {
        self.0.decide(lane, decision)
    }

    fn unheld_until(&self, lane: &Lane, slot: usize) -> Nanos {
        self.0.unheld_until(lane, slot)
    }

    /// With more ranks than levels, the least urgent tenants share the lowest.
    fn stream_priorities(&self, ranks: &[Rank]) -> Vec<u32> {
        let distinct: BTreeSet<_> = ranks.iter().collect();
        let crowded = distinct.len().saturating_sub(LEVELS);
        ranks
            .iter()
            .map(|rank| distinct.range::<&Rank, _>(..rank).count().saturating_sub(crowded) as u32)
            .collect()
    }
}
