//! When a tenant's memory is open to another's request.

use super::claim::{Claim, Residency};
use super::eviction::{Candidate, Rank};
use crate::{Bytes, Nanos, TenantId};

/// A busy tenant back from eviction stays at least this long, so that two cannot swap without end.
const STAY_AFTER_RETURN: Nanos = Nanos::seconds(1);
/// A turn lasts at least this many swaps.
const SWAPS_IN_A_TURN: u64 = 10;

/// A request that does not fit.
pub(super) struct Request<'a> {
    pub id: TenantId,
    pub claim: &'a Claim,
    pub short: Bytes,
    /// The requests of its priority, itself included.
    pub equals: u64,
    pub now: Nanos,
}

impl Request<'_> {
    /// Whether `holder` would give way to it at some time.
    pub fn could_take_from(&self, holder: &Claim) -> bool {
        let yields = holder.priority < self.claim.priority
            || holder.is_out
            || holder.can_idle()
            || self.takes_turns_with(holder);
        self.claim.terms.may_evict && !holder.terms.pinned && yields
    }

    fn takes_turns_with(&self, holder: &Claim) -> bool {
        holder.priority == self.claim.priority
            && !holder.has_deadline
            && holder.terms.max_wait.max(self.claim.terms.max_wait) < Nanos::MAX
    }

    /// `holder` as a victim, or else when it will be one if nothing changes.
    pub fn candidate(&self, tenant: TenantId, holder: &Claim) -> Result<Candidate, Nanos> {
        let (now, idle_at) = (self.now, holder.idle_at(self.short));
        let is_inferior = holder.priority < self.claim.priority;
        let (rank, busy_until) = if holder.draining_for() == Some(self.id) {
            (Rank::Draining, Nanos::ZERO)
        } else if holder.is_out {
            (Rank::Out, Nanos::ZERO)
        } else if idle_at <= now {
            (Rank::Idle, Nanos::ZERO)
        } else if holder.is_blocked && holder.priority <= self.claim.priority {
            // A tenant that waits for memory itself gives up what it has, or two could wait for each other.
            (Rank::Busy, Nanos::ZERO)
        } else if is_inferior {
            let has_returned = holder.was_evicted && holder.has_work();
            let stay = if has_returned { STAY_AFTER_RETURN.max(holder.return_took) } else { Nanos::ZERO };
            (Rank::Busy, holder.loaded_at + stay)
        } else if self.takes_turns_with(holder) {
            let (due, earliest) = self.end_of_turn(holder);
            if due > now {
                return Err(due.min(idle_at));
            }
            (Rank::Busy, earliest.min(idle_at))
        } else {
            return Err(idle_at);
        };
        let protected_until = match holder.residency {
            Residency::Draining(_) => Nanos::ZERO,
            Residency::Resident => busy_until.max(holder.safe_until).max(holder.rests_until),
            Residency::Evicted => holder.rests_until,
            _ => Nanos::MAX,
        };
        let protected_until = Some(protected_until).filter(|&until| until > now);
        let rank = match rank {
            _ if holder.draining_for().is_some() => Rank::Draining,
            _ if protected_until.is_some() => Rank::Busy,
            rank => rank,
        };
        Ok(Candidate {
            tenant,
            rank,
            priority: holder.priority,
            protected_until,
            last_used: if rank == Rank::Busy { Nanos::ZERO } else { holder.quiet_since },
            part: holder.movable(),
            whole: holder.releasable(),
        })
    }

    /// When the turn of `holder` is over, and the earliest that it may then go.
    ///
    /// Those that wait share `max_wait` evenly, with one share over for the jobs that end each turn.
    fn end_of_turn(&self, holder: &Claim) -> (Nanos, Nanos) {
        let (claim, since) = (self.claim, self.claim.waiting_since.unwrap_or(self.now));
        let swap = holder.terms.return_time(self.short) + claim.terms.return_time(self.short);
        let shortest =
            if holder.terms.min_residency.is_zero() { swap * SWAPS_IN_A_TURN } else { Nanos::ZERO };
        let began = if holder.residency == Residency::Loading { Nanos::MAX } else { holder.turn_began };
        let share = if claim.is_in_its_turn(self.now) {
            Nanos::ZERO
        } else {
            claim.terms.max_wait / (self.equals + 1)
        };
        let earliest = began + shortest;
        ((began.max(since) + share).max(earliest).min(since + claim.terms.max_wait), earliest)
    }
}
