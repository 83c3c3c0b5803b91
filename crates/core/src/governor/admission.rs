//! Serves the requests that wait for memory, in order of priority.
//!
//! Nothing is remembered between passes: each one plans again from what is held and what is on its way
//! back, so no failure can leave a stale plan behind.

use std::cmp::Reverse;
use std::mem::discriminant;

use super::eviction::{self, Candidate};
use super::{Governor, Residency};
use crate::{Bytes, Command, Nanos, Note, ReleaseCause, TenantId, WaitCause};

/// The books during one pass. Sums are wide, since sizes come from users.
struct Pass {
    limit: u128,
    /// What is used, and what waiting requests of higher priority have set aside.
    committed: u128,
    /// What is used now but will come free.
    returning: u128,
    candidates: Vec<Candidate>,
    /// A victim that is counted on but cannot go yet. Until it can, no later plan is whole either.
    protected: Option<TenantId>,
}

impl Governor {
    pub(super) fn serve_requests(&mut self, now: Nanos, out: &mut Vec<Command>) {
        let mut pass = self.open_pass(now);
        let mut awaited = false;
        for id in self.requests_in_order() {
            let cause = self.serve(id, &mut pass, now, out);
            awaited |= matches!(cause, Some(WaitCause::Releases | WaitCause::Protected { .. }));
            let Some(claim) = self.claims.get_mut(&id) else { continue };
            let changed = cause.as_ref().map(discriminant) != claim.said.as_ref().map(discriminant);
            claim.said = cause;
            if let Some(cause) = cause.filter(|_| changed && claim.residency == Residency::Waiting) {
                out.push(Command::Note { tenant: id, note: Note::Waiting { cause } });
            }
        }
        // A request that has lost its room to a higher one leaves its victims to that one.
        let needless =
            |by: TenantId| !awaited || self.claims.get(&by).is_none_or(|claim| !claim.wants_room());
        for id in self.select(|claim| claim.draining_for().is_some_and(needless)) {
            out.push(Command::Note { tenant: id, note: Note::Spared });
            self.enter(id, Residency::Resident, Nanos::MAX);
        }
    }

    /// By priority and then ticket; but one that may not evict does not take the room that another has made.
    fn requests_in_order(&self) -> Vec<TenantId> {
        let wanting = || self.claims.iter().filter(|(_, claim)| claim.wants_room());
        let place = |claim: &super::Claim| (Reverse(claim.priority), claim.ticket);
        let last_evictor = wanting().filter(|(_, it)| it.has_victims).map(|(_, it)| place(it)).max();
        let order = |(&id, claim): (&TenantId, &super::Claim)| {
            let behind = last_evictor.filter(|_| !claim.terms.may_evict);
            (behind.max(Some(place(claim))), behind.is_some(), place(claim), id)
        };
        let mut requests: Vec<_> = wanting().map(order).collect();
        requests.sort_unstable();
        requests.into_iter().map(|(.., id)| id).collect()
    }

    fn open_pass(&self, now: Nanos) -> Pass {
        let total = |counts: fn(&super::Claim) -> bool| -> u128 {
            self.claims.values().filter(|claim| counts(claim)).map(|claim| u128::from(claim.charge().0)).sum()
        };
        let candidate = |(&tenant, claim): (&TenantId, &super::Claim)| {
            let protected_until = match claim.residency {
                _ if claim.terms.pinned || claim.leaving => return None,
                Residency::Resident => Some(claim.undisturbed_until).filter(|&until| until > now),
                Residency::Loading => Some(Nanos::MAX),
                _ => return None,
            };
            Some(Candidate { tenant, priority: claim.priority, charge: claim.charge(), protected_until })
        };
        let mut candidates: Vec<_> = self.claims.iter().filter_map(candidate).collect();
        eviction::order(&mut candidates);
        Pass {
            limit: if self.config.governed { self.limit().0.into() } else { u128::MAX / 2 },
            committed: u128::from(self.config.contexts.0) + total(|_| true),
            returning: total(super::Claim::is_returning_memory),
            candidates,
            protected: None,
        }
    }

    /// Loads one request, or says why it waits.
    fn serve(
        &mut self,
        id: TenantId,
        pass: &mut Pass,
        now: Nanos,
        out: &mut Vec<Command>,
    ) -> Option<WaitCause> {
        let claim = self.claims.get_mut(&id)?;
        let wanted = pass.committed + u128::from(claim.need().0);
        if wanted <= pass.limit || claim.need().is_zero() {
            pass.committed = wanted;
            if claim.undisturbed_until > now {
                return Some(WaitCause::Retry);
            }
            out.push(Command::Load { tenant: id, bytes: claim.terms.bytes });
            (claim.ready_at, claim.has_victims) = (now + claim.terms.load_time, false);
            let timeout = claim.ready_at + self.config.timeouts.load;
            self.enter(id, Residency::Loading, timeout);
            return None;
        }
        let short =
            Bytes(u64::try_from(wanted.saturating_sub(pass.limit + pass.returning)).unwrap_or(u64::MAX));
        let candidates = if claim.terms.may_evict { &pass.candidates[..] } else { &[] };
        let victims = match eviction::plan(candidates, claim.priority, short) {
            Ok(victims) => victims,
            // It sets nothing aside, so smaller requests may pass it; it is still served first when room comes.
            Err(short) => return Some(WaitCause::NoRoom { short }),
        };
        pass.committed = wanted;
        pass.returning += victims.iter().map(|victim| u128::from(victim.charge.0)).sum::<u128>();
        pass.candidates.retain(|candidate| victims.iter().all(|victim| victim.tenant != candidate.tenant));
        let protected = victims.iter().find(|victim| victim.protected_until.is_some());
        pass.protected = protected.map(|victim| victim.tenant).or(pass.protected);
        if let Some(victim) = pass.protected {
            return Some(WaitCause::Protected { victim });
        }
        claim.has_victims |= !victims.is_empty();
        for victim in victims {
            out.push(Command::Note { tenant: victim.tenant, note: Note::Draining { by: id } });
            let draining = Residency::Draining(ReleaseCause::EvictedFor(id));
            self.enter(victim.tenant, draining, now + self.config.timeouts.drain);
        }
        Some(WaitCause::Releases)
    }
}
