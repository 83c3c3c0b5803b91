//! What the scheduler asks of a policy.

use std::fmt::Debug;

use crate::Nanos;
use crate::lane::{Decision, Lane};

/// Whether a tenant is foreground, and its priority. The greater is the more urgent.
pub type Rank = (bool, i32);

/// Decides who runs in one lane, and for how long.
pub trait Policy: Debug + Send {
    /// Makes every grant that is due, and returns when to be called again if nothing happens.
    /// It is also called after every change to the lane.
    fn decide(&mut self, lane: &mut Lane, decision: &mut Decision) -> Nanos;

    /// Until when the tenant in `slot` would get whatever it asked for, so that it need not ask.
    fn unheld_until(&self, _lane: &Lane, _slot: usize) -> Nanos {
        Nanos::ZERO
    }

    /// The stream priority for each of a card's tenants; zero is the lowest.
    fn stream_priorities(&self, ranks: &[Rank]) -> Vec<u32> {
        vec![0; ranks.len()]
    }

    /// Whether it holds tenants back to keep deadlines and floors.
    fn keeps_promises(&self) -> bool {
        false
    }
}
