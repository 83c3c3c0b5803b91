//! A run retold for pictures: who had the card when, how each job ended, and who held memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use cotenant_core::{Bytes, DropCause, Ground, Header, JobId, Nanos, Observer, SmCount, Step, TenantId};

use super::Tally;
use super::blame::Split;
use super::tenant::{Account, Flight, Job};
use crate::{Decision, Delay};

/// Grants are joined into one stint up to this long, so that a picture of an endless job still moves.
const LONGEST_STINT: Nanos = Nanos::millis(250);

/// Something that a picture of the run shows.
#[derive(Clone, Debug)]
pub(crate) enum Happening {
    Declared(Introduction),
    Ran(Stint),
    JobEnded(JobEnd),
    /// A tenant's charge against the budget has changed.
    Holds {
        tenant: TenantId,
        bytes: Bytes,
    },
    Outsiders(Bytes),
    Decided {
        tenant: TenantId,
        decision: Decision,
    },
}

/// Who a tenant's identifier stands for from now on.
#[derive(Clone, Debug)]
pub(crate) struct Introduction {
    pub(crate) tenant: TenantId,
    pub(crate) name: Arc<str>,
    pub(crate) lane: u32,
    pub(crate) sms: SmCount,
    pub(crate) deadline: Option<Nanos>,
}

/// Grants of one job, on one ground, that followed each other without a gap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stint {
    pub(crate) tenant: TenantId,
    pub(crate) job: JobId,
    pub(crate) ground: Ground,
    pub(crate) from: Nanos,
    pub(crate) until: Nanos,
    /// What its finished pieces take alone on the whole card.
    pub(crate) work: Nanos,
    pub(crate) traffic: Bytes,
    /// The least work in the sliding windows that closed meanwhile.
    pub(crate) least_window: Option<Nanos>,
}

impl Stint {
    /// The time for which `flight` has had its tenant's stream, with no work done yet.
    pub(super) fn of(account: &Account, flight: &Flight, now: Nanos) -> Self {
        let (tenant, job, ground, from) =
            (account.id, flight.job, flight.ground, account.turn(flight, now).from);
        Self {
            tenant,
            job,
            ground,
            from,
            until: now,
            work: Nanos::ZERO,
            traffic: Bytes::ZERO,
            least_window: None,
        }
    }

    fn absorb(&mut self, next: &Self) -> bool {
        let joins = (self.job, self.ground, self.until) == (next.job, next.ground, next.from)
            && next.until - self.from <= LONGEST_STINT;
        if joins {
            (self.until, self.work, self.traffic) =
                (next.until, self.work + next.work, self.traffic + next.traffic);
            self.least_window = self.least_window.into_iter().chain(next.least_window).min();
        }
        joins
    }
}

#[derive(Clone, Debug)]
pub(crate) struct JobEnd {
    pub(crate) tenant: TenantId,
    pub(crate) job: JobId,
    pub(crate) arrived: Nanos,
    pub(crate) at: Nanos,
    pub(crate) outcome: Outcome,
}

impl JobEnd {
    /// When it was clear that the job would miss `deadline`, if it did: at the deadline, or when it was dropped before.
    pub(crate) fn missed_at(&self, deadline: Option<Nanos>) -> Option<Nanos> {
        let due = self.arrived + deadline?;
        match self.outcome {
            Outcome::Done => None,
            Outcome::Unfinished if due > self.at => None,
            _ => Some(due.min(self.at)),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Done,
    Late(Lateness),
    Dropped(DropCause),
    /// The run ended first.
    Unfinished,
}

/// A late job's delay.
#[derive(Clone, Debug)]
pub(crate) struct Lateness(pub(super) Split);

impl Lateness {
    /// By cause, largest first.
    pub(crate) fn causes(&self) -> Vec<Delay> {
        self.0.delays()
    }
}

/// Where a tally puts what happens, if anyone is listening.
#[derive(Clone, Debug, Default)]
pub(super) struct Story(Option<Vec<Happening>>);

impl Story {
    #[inline]
    pub(super) fn tell(&mut self, happening: impl FnOnce() -> Happening) {
        if let Some(happenings) = &mut self.0 {
            happenings.push(happening());
        }
    }
}

/// Turns steps into happenings.
#[derive(Debug)]
pub(crate) struct Narrator {
    tally: Tally,
    /// Each tenant's last stint, which may yet grow.
    open: BTreeMap<TenantId, Stint>,
}

impl Narrator {
    pub(crate) fn new(header: &Header) -> Self {
        let mut tally = Tally::new(header);
        (tally.story, tally.ledger.story) = (Story(Some(Vec::new())), Story(Some(Vec::new())));
        tally.sample_allowance = 0;
        Self { tally, open: BTreeMap::new() }
    }

    pub(crate) fn step(&mut self, step: &Step, out: &mut Vec<Happening>) {
        self.tally.step(step);
        let stories = [&mut self.tally.story, &mut self.tally.ledger.story];
        for happening in
            stories.into_iter().filter_map(|story| story.0.as_mut()).flat_map(|told| told.drain(..))
        {
            match happening {
                Happening::Ran(stint) => {
                    if !self.open.get_mut(&stint.tenant).is_some_and(|open| open.absorb(&stint)) {
                        out.extend(self.open.insert(stint.tenant, stint).map(Happening::Ran));
                    }
                }
                Happening::JobEnded(JobEnd { tenant, job, .. }) => {
                    if self.open.get(&tenant).is_some_and(|open| open.job == job) {
                        out.extend(self.open.remove(&tenant).map(Happening::Ran));
                    }
                    out.push(happening);
                }
                _ => out.push(happening),
            }
        }
    }

    /// The stints that have not been told yet, as far as they have come by `now`.
    pub(crate) fn untold(&self, now: Nanos) -> impl Iterator<Item = Stint> {
        let accounts = self.tally.accounts.iter().flatten();
        let running =
            accounts.filter_map(move |account| Some(Stint::of(account, account.flights.front()?, now)));
        self.open.values().copied().chain(running)
    }

    /// Tells what was still under way when the run ended at `now`.
    pub(crate) fn finish(&self, now: Nanos, out: &mut Vec<Happening>) {
        out.extend(self.untold(now).map(Happening::Ran));
        for account in self.tally.accounts.iter().flatten() {
            let unfinished = |&Job { id: job, arrived, .. }| JobEnd {
                tenant: account.id,
                job,
                arrived,
                at: now,
                outcome: Outcome::Unfinished,
            };
            out.extend(account.jobs.iter().map(unfinished).map(Happening::JobEnded));
        }
    }

    /// When the last step was.
    pub(crate) fn now(&self) -> Nanos {
        self.tally.now
    }
}
