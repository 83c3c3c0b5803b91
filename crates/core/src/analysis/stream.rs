//! Bounds on the work that a tenant's jobs can bring in any span.

use crate::{Nanos, Ratio};

/// Jobs of `cost` that come one a `period`, each up to `jitter` late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    /// Card time for one job.
    pub cost: Nanos,
    /// Above zero.
    pub period: Nanos,
    /// A jitter of several periods describes a burst.
    pub jitter: Nanos,
}

impl Stream {
    /// Its share of the card in the long run, rounded up.
    pub fn share(&self) -> Ratio {
        Ratio(Ratio::of(self.cost, self.period).0.saturating_add(1))
    }

    /// Jobs after the first that can arrive within `span` of it.
    pub(super) fn followers(&self, span: Nanos) -> u64 {
        (span + self.jitter).0 / self.period.0.max(1)
    }

    /// The most that it can run in a span at whose start it has nothing waiting.
    pub(super) fn work_within(&self, span: Nanos) -> Nanos {
        let followers = self.followers(span);
        let last_arrival = self.period * followers - self.jitter;
        self.cost * followers + self.cost.min(span - last_arrival)
    }

    /// The most work that can both arrive and fall due within `span`.
    pub(super) fn due_within(&self, deadline: Nanos, span: Nanos) -> Nanos {
        if span < deadline { Nanos::ZERO } else { self.cost * self.followers(span - deadline) + self.cost }
    }
}

/// A straight line above the work of some streams: `burst + share * span`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub share: Ratio,
    pub burst: Nanos,
}

impl Line {
    pub const FLAT: Self = Self { share: Ratio::ZERO, burst: Nanos::ZERO };

    pub fn with(self, stream: &Stream) -> Self {
        Self {
            share: Ratio(self.share.0.saturating_add(stream.share().0)),
            burst: self.burst + (stream.cost - stream.cost * stream.share()) + stream.jitter * stream.share(),
        }
    }

    /// The share of the card that the streams leave.
    pub fn left(self) -> Ratio {
        Ratio(Ratio::ONE.0.saturating_sub(self.share.0))
    }

    pub fn slack_at(self, span: Nanos, not_due: Nanos) -> Option<Nanos> {
        (span * self.left() + not_due).0.checked_sub(self.burst.0).map(Nanos)
    }
}
