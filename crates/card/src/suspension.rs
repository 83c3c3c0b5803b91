//! Keeping a tenant's gates shut while the driver suspends and resumes it.
//!
//! With open gates it would fill the card's queue just before the driver's lock and just after it, at the cost
//! of others' deadlines. But once locked it can launch nothing, so work that waits for a held launch would never
//! end: the lock must wait until the work in flight has ended, or the gates have been open for a while.

use cotenant_core::Nanos;

/// How long work in flight has to end, beyond twice the longest launch, and the most in all.
const CLEARING: Nanos = Nanos::millis(250);
const LONGEST_CLEARING: Nanos = Nanos::seconds(2);
/// For the held launches to be made.
const OPENING: Nanos = Nanos::millis(50);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Suspension {
    #[default]
    None,
    /// The gates are shut, and the work in flight has until then to end.
    Clearing(Nanos),
    Clear,
    /// It did not, so the gates are open, and the lock waits until then.
    Opening(Nanos),
    Open,
}

impl Suspension {
    /// What follows for a tenant that is being suspended or resumed.
    pub fn next(self, is_working: bool, longest: Nanos, now: Nanos) -> Self {
        match self {
            Self::None => Self::Clearing(now + (CLEARING + longest * 2).min(LONGEST_CLEARING)),
            Self::Clearing(_) if !is_working => Self::Clear,
            Self::Clearing(until) if until <= now => Self::Opening(now + OPENING),
            Self::Opening(until) if until <= now => Self::Open,
            _ => self,
        }
    }

    pub fn holds(self) -> bool {
        matches!(self, Self::Clearing(_) | Self::Clear)
    }

    pub fn allows_lock(self) -> bool {
        matches!(self, Self::None | Self::Clear | Self::Open)
    }
}
