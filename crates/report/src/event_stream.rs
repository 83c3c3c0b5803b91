//! Turns a run's steps into the events that pictures show.

use std::collections::BTreeMap;

use cotenant_core::{Header, Nanos, Observer, Step, TenantId};

use crate::tally::{JobEnd, RunEvent, Stretch, Tally};

#[derive(Debug)]
pub(crate) struct EventStream {
    tally: Tally,
    /// Each tenant's last stretch, which may yet grow.
    open: BTreeMap<TenantId, Stretch>,
}

impl EventStream {
    pub(crate) fn new(header: &Header) -> Self {
        Self { tally: Tally::with_events(header), open: BTreeMap::new() }
    }

    pub(crate) fn step(&mut self, step: &Step, out: &mut Vec<RunEvent>) {
        self.tally.step(step);
        for event in self.tally.take_events() {
            match event {
                RunEvent::Ran(stretch) => {
                    if !self.open.get_mut(&stretch.tenant).is_some_and(|open| open.absorb(&stretch)) {
                        out.extend(self.open.insert(stretch.tenant, stretch).map(RunEvent::Ran));
                    }
                }
                RunEvent::JobEnded(JobEnd { tenant, job, .. }) => {
                    if self.open.get(&tenant).is_some_and(|open| open.job == job) {
                        out.extend(self.open.remove(&tenant).map(RunEvent::Ran));
                    }
                    out.push(event);
                }
                _ => out.push(event),
            }
        }
    }

    /// The stretches that have not been given out yet, as far as they have come by `now`.
    pub(crate) fn pending(&self, now: Nanos) -> impl Iterator<Item = Stretch> {
        self.open.values().copied().chain(self.tally.running(now))
    }

    /// Gives what was still under way when the run ended at `now`.
    pub(crate) fn finish(&self, now: Nanos, out: &mut Vec<RunEvent>) {
        out.extend(self.pending(now).map(RunEvent::Ran));
        out.extend(self.tally.unfinished(now).map(RunEvent::JobEnded));
    }

    /// When the last step was.
    pub(crate) fn now(&self) -> Nanos {
        self.tally.now
    }
}
