//! One lane as the log shows it.

use std::collections::VecDeque;

use cotenant_core::{GrantId, Nanos, Ratio, TenantId, Terms};

use super::tenant::Flight;

#[derive(Debug, Default)]
pub(super) struct Lane {
    pub(super) foreground: Vec<TenantId>,
    pub(super) background: Vec<TenantId>,
    /// Those of either kind that have a floor.
    pub(super) floors: Vec<TenantId>,
    /// Whether this step has named any of them.
    pub(super) touched: bool,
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
    pub(super) fn seat(&mut self, id: TenantId, terms: &Terms) {
        if terms.deadline.is_some() {
            self.foreground.push(id)
        } else {
            self.background.push(id)
        }
        self.floors.extend(terms.floor.map(|_| id));
        self.had_floor |= terms.floor.is_some();
    }

    pub(super) fn unseat(&mut self, id: TenantId) {
        for list in [&mut self.foreground, &mut self.background, &mut self.floors] {
            list.retain(|&other| other != id);
        }
    }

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
