//! The requests of a language model. Its jobs are steps, so its results count these instead.

use std::collections::BTreeMap;

use cotenant_core::{JobId, Nanos, Wait};

use super::blame::Service;
use super::latency::Latencies;
use crate::TenantResults;

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub arrived: Nanos,
    pub last_token: Option<Nanos>,
    /// The wait under way that the deadline limits: when it began, and the tenant's service until then.
    pub waiting: Option<(Nanos, Service)>,
    pub has_missed: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Requests {
    pub wait: Wait,
    pub open: BTreeMap<JobId, Request>,
    /// When one last ended with others open.
    pub crowded_until: Nanos,
    pub counts: TenantResults,
    pub first_token: Latencies,
    pub between_tokens: Latencies,
}

impl Requests {
    pub fn new(wait: Wait) -> Self {
        Self { wait, ..Self::default() }
    }

    pub fn open(&self) -> Vec<JobId> {
        self.open.keys().copied().collect()
    }

    /// The waits under way, each with the time that it began.
    pub fn waits(&self) -> impl Iterator<Item = (JobId, Nanos)> {
        self.open.iter().filter_map(|(&id, it)| Some((id, it.waiting?.0)))
    }

    /// The requests that would miss their first deadline if the run ended at `now`.
    pub fn overdue(
        &self,
        deadline: Option<Nanos>,
        now: Nanos,
    ) -> impl Iterator<Item = (JobId, (Nanos, Service))> {
        let on_time = self.open.iter().filter(|it| !it.1.has_missed);
        on_time.filter_map(move |(&id, it)| {
            Some((id, it.waiting.filter(|since| since.0 + deadline.unwrap_or(Nanos::MAX) <= now)?))
        })
    }

    /// Puts its counts in place of those of the steps.
    pub fn report(&self, results: &mut TenantResults, deadline: Option<Nanos>, now: Nanos) {
        let TenantResults { arrived, completed, dropped, drops, deadline_misses, misses_for_floors, .. } =
            self.counts;
        (results.arrived, results.completed, results.dropped, results.drops) =
            (arrived, completed, dropped, drops);
        results.deadline_misses = deadline_misses + self.overdue(deadline, now).count() as u64;
        (results.misses_for_floors, results.deadline_for) = (misses_for_floors, self.wait);
        results.first_token_ms = Some(self.first_token.summary());
        results.between_tokens_ms = Some(self.between_tokens.summary());
    }
}
