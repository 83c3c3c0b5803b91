//! What one tenant has asked of the governor, and holds.

use crate::{Bytes, Nanos, ReleaseCause, TenantId, Terms, VramTerms, WaitCause};

/// Where a tenant stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Residency {
    /// It has not asked for memory yet.
    #[default]
    Declared,
    /// It has asked and waits for room.
    Waiting,
    /// It was evicted, in part or whole, and returns when it has work and there is room.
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

#[derive(Debug, Default)]
pub(super) struct Claim {
    pub name: String,
    pub priority: i32,
    pub has_deadline: bool,
    pub terms: VramTerms,
    pub residency: Residency,
    pub observed: Bytes,
    /// When its present state times out.
    pub timeout: Nanos,
    /// Failures in a row, and until when it is then neither loaded nor released.
    pub failures: u32,
    pub rests_until: Nanos,
    pub leaving: bool,
    /// Whether it can run no more: it crashed, or its memory went before its work did.
    pub dead: bool,

    /// What its backend and its lane last said.
    pub is_busy: bool,
    pub has_jobs: bool,
    /// When it last had work.
    pub quiet_since: Nanos,

    /// The larger footprint that an allocation waits for.
    pub asked: Option<Bytes>,
    pub waiting_since: Option<Nanos>,
    /// When its request's patience ends.
    pub patience_ends: Nanos,
    /// Its place among requests of one priority.
    pub ticket: u64,
    pub said: Option<WaitCause>,
    /// Whether that allocation has had to wait for a busy tenant. It stays set for the whole wait: what others may then
    /// take changes why this one waits, and the two would otherwise change each other without end.
    pub is_blocked: bool,
    /// Whether tenants have been evicted for its present request, and whether their memory has begun to move.
    pub has_victims: bool,
    pub is_swapping_in: bool,
    /// Whether one of them was resident.
    pub has_stopped_another: bool,

    /// When a load under way should end.
    pub ready_at: Nanos,
    pub loaded_at: Nanos,
    /// When the minimum residency that it had then is over.
    pub safe_until: Nanos,
    /// What its last load should have taken.
    pub return_took: Nanos,
    /// When it loaded, or stopped another tenant in order to grow.
    pub turn_began: Nanos,
    /// Whether it stopped another for this turn.
    pub has_turn: bool,

    /// Until when it may go on with its job as a victim, unless the request cannot wait that long.
    pub drain_ends: Nanos,
    /// What it is to give up as a victim, if not all.
    pub giving: Option<Bytes>,
    /// Its charge before the release under way.
    pub held_before: Bytes,
    pub was_evicted: bool,
    /// Whether it is evicted, even if more of its memory is being released.
    pub is_out: bool,
    /// Whether it has been released whole since it loaded.
    pub is_emptied: bool,

    /// The operator's orders: one to go that is yet to be carried out, one to stay out, and one to return.
    pub is_ordered_out: bool,
    pub is_kept_out: bool,
    pub is_woken: bool,
}

impl Claim {
    pub fn new(terms: &Terms) -> Self {
        Self {
            name: terms.name.clone(),
            priority: terms.priority,
            has_deadline: terms.deadline.is_some(),
            terms: terms.vram.clone(),
            timeout: Nanos::MAX,
            patience_ends: Nanos::MAX,
            ..Self::default()
        }
    }

    /// Whether it counts towards the limit on tenants and holds its name.
    pub fn is_present(&self) -> bool {
        !matches!(self.residency, Residency::Declared | Residency::Refused)
    }

    pub fn can_idle(&self) -> bool {
        !self.terms.pinned && !self.has_deadline && self.terms.yield_after != Some(Nanos::MAX)
    }

    /// One that cannot be idle is always taken to have work.
    pub fn has_work(&self) -> bool {
        self.is_busy || self.has_jobs || self.asked.is_some() || self.is_woken || !self.can_idle()
    }

    /// From when it counts as idle to a request that would take `bytes`, if nothing changes.
    pub fn idle_at(&self, bytes: Bytes) -> Nanos {
        if self.has_work() || self.residency == Residency::Loading {
            return Nanos::MAX;
        }
        self.quiet_since + self.terms.idle_after(bytes)
    }

    /// Changes what is known of its work.
    pub fn note_work(&mut self, now: Nanos, change: impl FnOnce(&mut Self)) {
        if self.has_work() {
            self.quiet_since = now;
        }
        change(self);
    }

    /// A program grows in many steps, and waits for its turn only at the first.
    pub fn is_in_its_turn(&self, now: Nanos) -> bool {
        self.has_turn
            && self.residency == Residency::Resident
            && now < self.turn_began + self.terms.max_wait / 2
    }

    pub fn wants_room(&self) -> bool {
        match self.residency {
            Residency::Waiting => true,
            Residency::Evicted => self.has_work() && !self.is_kept_out,
            Residency::Resident => self.asked.is_some(),
            _ => false,
        }
    }

    /// Takes a place among the requests, or gives it up. One whose memory is taken while it waits keeps its place.
    pub fn queue(&mut self, now: Nanos, tickets: &mut u64) {
        self.is_blocked &= self.asked.is_some();
        if self.wants_room() && self.waiting_since.is_none() {
            *tickets += 1;
            (self.ticket, self.waiting_since) = (*tickets, Some(now));
        } else if !self.wants_room() && matches!(self.residency, Residency::Resident | Residency::Evicted) {
            (self.waiting_since, self.said) = (None, None);
            (self.has_victims, self.is_swapping_in, self.has_stopped_another) = (false, false, false);
        }
    }

    /// What counts as used on its behalf.
    pub fn charge(&self) -> Bytes {
        match self.residency {
            Residency::Declared | Residency::Refused => Bytes::ZERO,
            residency if self.is_out || residency == Residency::Waiting => self.observed,
            _ => self.terms.bytes.max(self.observed),
        }
    }

    pub fn wanted(&self) -> Bytes {
        self.terms.bytes.max(self.asked.unwrap_or_default())
    }

    /// What loading it would add to its charge.
    pub fn need(&self) -> Bytes {
        self.wanted() - self.charge()
    }

    /// The part of its charge that can leave piecewise.
    pub fn movable(&self) -> Bytes {
        match self.is_out {
            true if self.is_emptied => Bytes::ZERO,
            true => self.terms.movable.min(self.observed - (self.terms.bytes - self.terms.movable)),
            false => self.terms.movable.min(self.charge()),
        }
    }

    /// The part of its charge that can leave by any means.
    pub fn releasable(&self) -> Bytes {
        let can_go_whole = self.terms.stays.is_zero() && !(self.is_out && self.is_emptied);
        if can_go_whole { self.charge() } else { self.movable() }
    }

    /// Whether it was swapped out in part, and still holds the rest.
    pub fn holds_a_rest(&self) -> bool {
        self.was_evicted && !self.is_emptied && !self.observed.is_zero()
    }

    /// Whether a request can count on more of its memory, now or once what is under way has ended.
    pub fn can_be_victim(&self) -> bool {
        let is_settled =
            matches!(self.residency, Residency::Resident | Residency::Loading | Residency::Evicted);
        !self.leaving && (is_settled || self.draining_for().is_some())
    }

    /// What can be counted on to come free. Victims that are still draining are planned again in each pass.
    pub fn returning(&self) -> Bytes {
        let counts = match self.residency {
            Residency::Draining(ReleaseCause::EvictedFor(_)) => false,
            Residency::Releasing(ReleaseCause::EvictedFor(_)) => true,
            Residency::Draining(_) | Residency::Releasing(_) => self.failures == 0,
            _ => false,
        };
        match self.giving {
            _ if !counts || self.timeout == Nanos::MAX => Bytes::ZERO,
            // An evicted tenant's charge falls as its memory moves.
            Some(part) if self.is_out => part - (self.held_before - self.charge()),
            Some(part) => part.min(self.charge()),
            None => self.charge(),
        }
    }

    /// The tenant that its memory is moving for.
    pub fn swapping_out_for(&self) -> Option<TenantId> {
        match self.residency {
            Residency::Releasing(ReleaseCause::EvictedFor(by)) if self.timeout < Nanos::MAX => {
                self.giving.map(|_| by)
            }
            _ => None,
        }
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
        self.rests_until = now + Nanos::millis(100 << self.failures.min(4));
        self.failures = self.failures.saturating_add(1);
    }
}
