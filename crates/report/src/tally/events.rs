//! What pictures show of a run: who had the card when, how each job ended, and who held memory.

use std::sync::Arc;

use cotenant_core::{Bytes, DropCause, Ground, JobId, Nanos, SmCount, TenantId};

use super::blame::Split;
use crate::{Decision, Delay};

/// Grants are joined into one stretch up to this long, so that a picture of an endless job still moves.
const LONGEST_STRETCH: Nanos = Nanos::millis(250);

/// Something that a picture of the run shows.
#[derive(Clone, Debug)]
pub(crate) enum RunEvent {
    Declared(TenantInfo),
    Ran(Stretch),
    JobEnded(JobEnd),
    /// A tenant's charge against the budget has changed.
    Holds {
        tenant: TenantId,
        bytes: Bytes,
    },
    /// Part of a tenant's memory has moved to the host.
    Swapped {
        tenant: TenantId,
        bytes: Bytes,
        from: Nanos,
        until: Nanos,
    },
    Outsiders(Bytes),
    Decided {
        tenant: TenantId,
        decision: Decision,
    },
}

/// Who a tenant's identifier stands for from now on.
#[derive(Clone, Debug)]
pub(crate) struct TenantInfo {
    pub(crate) tenant: TenantId,
    pub(crate) name: Arc<str>,
    pub(crate) lane: u32,
    pub(crate) sms: SmCount,
    pub(crate) deadline: Option<Nanos>,
}

/// Grants of one job, on one ground, that followed each other without a gap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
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

impl Stretch {
    /// Takes in the `next`, if it follows on.
    pub(crate) fn absorb(&mut self, next: &Self) -> bool {
        let joins = (self.job, self.ground, self.until) == (next.job, next.ground, next.from)
            && next.until - self.from <= LONGEST_STRETCH;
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
pub(super) struct EventSink(pub(super) Option<Vec<RunEvent>>);

impl EventSink {
    #[inline]
    pub(super) fn emit(&mut self, event: impl FnOnce() -> RunEvent) {
        if let Some(events) = &mut self.0 {
            events.push(event());
        }
    }
}
