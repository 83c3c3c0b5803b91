//! How far a background's long kernels must be narrowed for the foregrounds to run beside them.

use cotenant_core::{Nanos, Ratio};
use cotenant_meter::{LONG_LAUNCH, SHARES};

use crate::space::{AIM, Access, FULL};
use crate::tenant::Tenant;

const LONG: Nanos = Nanos(LONG_LAUNCH);

/// What all the foregrounds of a card can bear.
#[derive(Clone, Copy, Debug)]
pub struct Bearing {
    /// The least part of the SMs on which their kernels end in time, were each to fill the card.
    needed: Ratio,
    /// The longest kernel that is better left whole, and the longest that they could wait for.
    whole: Nanos,
    slack: Nanos,
}

impl Bearing {
    pub const ANY: Self = Self { needed: Ratio::ZERO, whole: Nanos::MAX, slack: Nanos::MAX };

    /// Turns are best for a foreground that fills the card, so it leaves whole whatever fits its gaps.
    pub fn with(self, foreground: &Tenant) -> Self {
        let (work, deadline) = (foreground.typical.median(), foreground.terms.deadline.unwrap_or_default());
        let gap = foreground.period().map_or(deadline, |period| period - foreground.lead) - Nanos(work.time);
        // The kernels of one that waits for its host are mostly small, which is margin enough.
        let limit = if foreground.busy_share() > Some(FULL) { deadline * AIM } else { deadline };
        let needed = if work.time == 0 { Ratio::ONE } else { Ratio::of(Nanos(work.busy), limit) };
        Self {
            needed: Ratio(self.needed.0.saturating_add(needed.0)),
            whole: self.whole.min(if foreground.space.overlap.is_some() { LONG } else { gap.max(LONG) }),
            slack: self.slack.min(deadline - Nanos(work.time)),
        }
    }

    /// The widest share of the SMs, in percent, that leaves them enough; nothing if none does or none is called for.
    /// One failure can be the host's, and each further one makes it narrower.
    pub fn share_for(self, background: &Tenant) -> Option<u64> {
        let is_called_for = background.access() == Access::Mps && background.longest_launch() >= self.whole;
        let enough =
            SHARES.into_iter().filter(|&it| is_called_for && Ratio::percent(100 - it) >= self.needed);
        enough.take(background.space.failures().max(1)).last()
    }

    /// Whether they can run beside a background whose longest launch on all SMs is that long.
    pub fn bears(self, whole: Nanos) -> bool {
        whole < LONG.min(self.slack)
    }
}
