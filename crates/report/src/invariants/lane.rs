//! One lane as the log shows it.

use std::collections::VecDeque;

use cotenant_core::{GrantId, Nanos, Ratio, TenantId};

use super::tenant::Flight;

#[derive(Debug, Default)]
pub(super) struct Lane {
    pub(super) tenants: Vec<TenantId>,
    /// In the order of their grants.
    pub(super) flights: VecDeque<Flight>,
    /// When its last grant ended.
    pub(super) free_at: Nanos,
    /// All the time lost to what the scheduler does not control.
    pub(super) lost: Nanos,
    /// The most that one grant has outrun its span.
    pub(super) worst_overrun: Nanos,
    /// When a grant last ended whose ground was a floor, whatever that costs.
    pub(super) floor_ended: Option<Nanos>,
    /// Whether any tenant with a floor has been on it.
    pub(super) had_floor: bool,
}

impl Lane {
    /// When the grants in flight will have ended, if they run one after another for their spans.
    pub(super) fn busy_until(&self, now: Nanos) -> Nanos {
        self.flights.iter().fold(self.free_at, |free, flight| free.max(flight.granted) + flight.span).max(now)
    }

    /// Whether every grant before `grant` has ended.
    pub(super) fn is_past(&self, grant: GrantId) -> bool {
        self.flights.front().is_none_or(|oldest| oldest.id >= grant)
    }
}

/// The largest of the ratios seen in the last one to two periods, and at least the latest.
#[derive(Clone, Copy, Debug)]
pub(super) struct RecentMax {
    period: Nanos,
    began: Nanos,
    current: Ratio,
    previous: Ratio,
}

impl RecentMax {
    pub(super) fn new(period: Nanos) -> Self {
        Self { period, began: Nanos::ZERO, current: Ratio::ONE, previous: Ratio::ONE }
    }

    pub(super) fn see(&mut self, ratio: Ratio, now: Nanos) {
        if now - self.began > self.period {
            (self.began, self.previous, self.current) = (now, self.current, Ratio::ONE);
        }
        self.current = self.current.max(ratio);
    }

    pub(super) fn get(&self) -> Ratio {
        self.current.max(self.previous)
    }
}
