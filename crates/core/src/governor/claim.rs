//! What one tenant has asked of the governor, and holds.

use crate::{Bytes, Nanos, ReleaseCause, TenantId, VramTerms, WaitCause};

/// Where a tenant stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Residency {
    /// It has not asked for memory yet.
    Declared,
    /// It has asked and waits for room.
    Waiting,
    /// It was evicted and returns when there is room.
    Evicted,
    /// Its memory is reserved and being filled.
    Loading,
    /// It has its memory.
    Resident,
    /// It is finishing its work before its memory is released.
    Draining(ReleaseCause),
    /// Its memory has been released but not yet seen free.
    Releasing(ReleaseCause),
    /// It was turned away.
    Refused,
}

/// What a tenant may do with the card, as its lane needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// It has yet to join.
    Future,
    /// It has no memory; its jobs wait.
    Absent,
    /// It should have its memory at this time.
    Loading(Nanos),
    Resident,
    /// It may finish the job that it has started.
    Draining,
    /// As `Draining`, and a foreground tenant may finish those that wait; no more are taken.
    Leaving,
    /// It will never run again.
    Closed,
}

#[derive(Debug)]
pub(super) struct Claim {
    pub name: String,
    pub priority: i32,
    pub terms: VramTerms,
    pub residency: Residency,
    pub observed: Bytes,
    /// When its present state times out.
    pub timeout: Nanos,
    /// When its request's patience ends.
    pub patience_ends: Nanos,
    /// Before this it is not evicted, and after a failure it is not loaded or released again.
    pub undisturbed_until: Nanos,
    /// When a load under way should end.
    pub ready_at: Nanos,
    /// Failures in a row.
    pub failures: u32,
    /// Its place among requests of one priority.
    pub ticket: u64,
    pub said: Option<WaitCause>,
    /// Whether tenants have been evicted for its present request.
    pub has_victims: bool,
    pub was_evicted: bool,
    pub leaving: bool,
    /// Whether it can run no more: it crashed, or its memory went before its work did.
    pub dead: bool,
}

impl Claim {
    pub fn new(name: String, priority: i32, terms: VramTerms) -> Self {
        Self {
            name,
            priority,
            terms,
            residency: Residency::Declared,
            observed: Bytes::ZERO,
            timeout: Nanos::MAX,
            patience_ends: Nanos::MAX,
            undisturbed_until: Nanos::ZERO,
            ready_at: Nanos::ZERO,
            failures: 0,
            ticket: 0,
            said: None,
            has_victims: false,
            was_evicted: false,
            leaving: false,
            dead: false,
        }
    }

    /// Whether it counts towards the limit on tenants and holds its name.
    pub fn is_present(&self) -> bool {
        !matches!(self.residency, Residency::Declared | Residency::Refused)
    }

    pub fn wants_room(&self) -> bool {
        matches!(self.residency, Residency::Waiting | Residency::Evicted)
    }

    /// What counts as used on its behalf.
    pub fn charge(&self) -> Bytes {
        match self.residency {
            Residency::Declared | Residency::Refused => Bytes::ZERO,
            Residency::Waiting | Residency::Evicted => self.observed,
            _ => self.terms.bytes.max(self.observed),
        }
    }

    /// What loading it would add to its charge.
    pub fn need(&self) -> Bytes {
        self.terms.bytes - self.observed
    }

    /// Whether its memory can be counted on to come free.
    pub fn is_returning_memory(&self) -> bool {
        let (Residency::Draining(cause) | Residency::Releasing(cause)) = self.residency else { return false };
        // A victim that failed before was chosen again by counting on it; otherwise it would be spared at once.
        self.timeout < Nanos::MAX && (self.failures == 0 || matches!(cause, ReleaseCause::EvictedFor(_)))
    }

    /// The tenant that it is draining for.
    pub fn draining_for(&self) -> Option<TenantId> {
        match self.residency {
            Residency::Draining(ReleaseCause::EvictedFor(by)) => Some(by),
            _ => None,
        }
    }

    pub fn access(&self) -> Access {
        match self.residency {
            _ if self.dead => Access::Closed,
            Residency::Declared => Access::Future,
            Residency::Refused => Access::Closed,
            Residency::Draining(_) if self.leaving => Access::Leaving,
            Residency::Draining(_) => Access::Draining,
            Residency::Resident => Access::Resident,
            Residency::Loading => Access::Loading(self.ready_at),
            Residency::Waiting | Residency::Evicted | Residency::Releasing(_) => Access::Absent,
        }
    }

    /// Counts a failure, and pauses for longer with each in a row.
    pub fn back_off(&mut self, now: Nanos) {
        self.undisturbed_until = now + Nanos::millis(100 << self.failures.min(4));
        self.failures = self.failures.saturating_add(1);
    }
}
