//! The VRAM governor: who holds memory, who waits for it, and who must give it up.

mod admission;
mod claim;
mod eviction;

use std::collections::{BTreeMap, VecDeque};

pub(crate) use self::claim::Access;
use self::claim::Claim;
pub use self::claim::Residency;
use crate::{Bytes, Command, Event, Nanos, Note, Refusal, ReleaseCause, TenantId, Terms, VramConfig};

/// A tenant back from eviction stays at least this long, so that two cannot swap without end.
const STAY_AFTER_RETURN: Nanos = Nanos::seconds(1);

/// The books on a card's memory.
#[derive(Debug)]
pub struct Governor {
    config: VramConfig,
    claims: BTreeMap<TenantId, Claim>,
    outsiders: Bytes,
    tickets: u64,
    changes: VecDeque<Change>,
    wake: Nanos,
}

/// A change in what a tenant may do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub tenant: TenantId,
    pub access: Access,
    /// Whether the governor has forgotten it.
    pub departed: bool,
}

/// What a tenant holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holding {
    /// Who.
    pub tenant: TenantId,
    /// Where it stands.
    pub residency: Residency,
    /// What counts as used on its behalf.
    pub charge: Bytes,
}

impl Governor {
    /// What counts as used: tenants' charges, until their memory is seen free, and further contexts.
    pub fn used(&self) -> Bytes {
        self.config.contexts + self.claims.values().map(Claim::charge).sum()
    }

    /// What could be reserved now.
    pub fn free(&self) -> Bytes {
        self.limit() - self.used()
    }

    /// Tenants that have joined and not yet departed.
    pub fn count(&self) -> usize {
        self.claims.values().filter(|claim| claim.is_present()).count()
    }

    /// The tenant of that name that is present.
    pub fn holding(&self, name: &str) -> Option<Holding> {
        let (&tenant, claim) =
            self.claims.iter().find(|(_, claim)| claim.is_present() && claim.name == name)?;
        Some(Holding { tenant, residency: claim.residency, charge: claim.charge() })
    }

    fn limit(&self) -> Bytes {
        self.config.budget.min(self.config.capacity - self.outsiders)
    }

    pub(crate) fn new(config: VramConfig) -> Self {
        let (claims, changes) = Default::default();
        Self { config, claims, outsiders: Bytes::ZERO, tickets: 0, changes, wake: Nanos::MAX }
    }

    pub(crate) fn next_wake(&self) -> Nanos {
        self.wake
    }

    pub(crate) fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    pub(crate) fn declare(&mut self, id: TenantId, terms: &Terms) {
        self.claims.insert(id, Claim::new(terms.name.clone(), terms.priority, terms.vram.clone()));
    }

    /// A draining tenant has nothing more to finish, so there is nothing to wait for.
    pub(crate) fn drained(&mut self, id: TenantId) {
        let claim = self.claims.get_mut(&id);
        if let Some(claim) = claim.filter(|claim| matches!(claim.residency, Residency::Draining(_))) {
            (claim.timeout, self.wake) = (Nanos::ZERO, Nanos::ZERO);
        }
    }

    pub(crate) fn handle(&mut self, event: &Event, now: Nanos, out: &mut Vec<Command>) {
        self.wake = Nanos::ZERO;
        match *event {
            Event::Joined { tenant } => self.join(tenant, now, out),
            Event::Adopted { tenant, resident } => self.adopt(tenant, resident, now),
            Event::Left { tenant } => self.leave(tenant, false, now),
            Event::Crashed { tenant } => self.leave(tenant, true, now),
            Event::Loaded { tenant } => self.loaded(tenant, now),
            Event::LoadFailed { tenant, .. } => self.load_failed(tenant, now),
            Event::Released { tenant } => self.released(tenant, now),
            Event::ReleaseFailed { tenant } => self.release_failed(tenant, now),
            Event::Outsiders { bytes } => self.outsiders = bytes,
            Event::Observed { tenant, bytes } => {
                self.claims.entry(tenant).and_modify(|claim| claim.observed = bytes);
            }
            Event::Revised { tenant, ref vram } => {
                self.claims.entry(tenant).and_modify(|claim| claim.terms = vram.clone());
            }
            _ => {}
        }
    }

    /// Acts on time-outs, then serves requests. Any change of state asks for another call.
    pub(crate) fn decide(&mut self, now: Nanos, out: &mut Vec<Command>) {
        self.wake = Nanos::MAX;
        // Requests come first, since one that has gone spares its victims.
        self.serve_requests(now, out);
        for id in self.select(|claim| claim.timeout <= now) {
            self.time_out(id, now, out);
        }
        let timers = self.claims.values().flat_map(|claim| [claim.timeout, claim.undisturbed_until]);
        self.wake = timers.filter(|&at| at > now).fold(self.wake, Nanos::min);
    }

    fn join(&mut self, id: TenantId, now: Nanos, out: &mut Vec<Command>) {
        let Some(claim) = self.claims.get(&id).filter(|claim| claim.residency == Residency::Declared) else {
            return;
        };
        let refusal = if self.holding(&claim.name).is_some() {
            Some(Refusal::DuplicateName)
        } else if self.count() >= self.config.max_tenants as usize {
            Some(Refusal::TooManyTenants)
        } else {
            let room = self.config.budget - self.config.contexts;
            (self.config.governed && claim.terms.bytes > room).then_some(Refusal::TooLarge)
        };
        // A request is looked at once before its patience can run out.
        let patience_ends = now + claim.terms.patience;
        match refusal {
            Some(cause) => self.refuse(id, cause, out),
            None => self.request(id, patience_ends),
        }
    }

    fn request(&mut self, id: TenantId, patience_ends: Nanos) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        self.tickets += 1;
        (claim.ticket, claim.patience_ends) = (self.tickets, patience_ends);
        let residency = if claim.was_evicted { Residency::Evicted } else { Residency::Waiting };
        self.enter(id, residency, patience_ends);
    }

    fn adopt(&mut self, id: TenantId, resident: bool, now: Nanos) {
        let Some(claim) = self.claim_in(id, |it| it == Residency::Declared) else { return };
        claim.was_evicted = !resident;
        if resident {
            claim.residency = Residency::Loading;
            self.loaded(id, now);
        } else {
            self.request(id, Nanos::MAX);
        }
    }

    fn leave(&mut self, id: TenantId, crashed: bool, now: Nanos) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        let was_leaving = std::mem::replace(&mut claim.leaving, true);
        let (residency, timeout) = (claim.residency, claim.timeout);
        match residency {
            Residency::Resident | Residency::Draining(_) if crashed => {
                claim.dead = true;
                self.enter(id, Residency::Draining(ReleaseCause::Left), now);
            }
            Residency::Resident | Residency::Draining(_) if !was_leaving => {
                self.enter(id, Residency::Draining(ReleaseCause::Left), now + self.config.timeouts.drain);
            }
            Residency::Resident | Residency::Draining(_) => {}
            Residency::Loading | Residency::Releasing(_) => {
                claim.dead = true;
                self.enter(id, residency, timeout);
            }
            _ => self.depart(id),
        }
    }

    fn loaded(&mut self, id: TenantId, now: Nanos) {
        let Some(claim) = self.claim_in(id, |it| it == Residency::Loading) else { return };
        let after_return =
            if claim.was_evicted { STAY_AFTER_RETURN.max(claim.terms.load_time) } else { Nanos::ZERO };
        (claim.undisturbed_until, claim.failures) = (now + claim.terms.min_residency.max(after_return), 0);
        if claim.leaving {
            self.enter(id, Residency::Draining(ReleaseCause::Left), now);
        } else {
            self.enter(id, Residency::Resident, Nanos::MAX);
        }
    }

    fn load_failed(&mut self, id: TenantId, now: Nanos) {
        if let Some(claim) = self.claim_in(id, |it| it == Residency::Loading) {
            claim.back_off(now);
            self.ask_again(id);
        }
    }

    fn released(&mut self, id: TenantId, now: Nanos) {
        let Some(claim) = self.claim_in(id, |it| matches!(it, Residency::Releasing(_))) else { return };
        if claim.residency == Residency::Releasing(ReleaseCause::LoadTimedOut) {
            claim.back_off(now);
        } else {
            (claim.was_evicted, claim.patience_ends) = (true, Nanos::MAX);
            (claim.undisturbed_until, claim.failures) = (now, 0);
        }
        self.ask_again(id);
    }

    /// A tenant that holds nothing goes back among the requests, unless it has left.
    fn ask_again(&mut self, id: TenantId) {
        match self.claims.get(&id) {
            Some(claim) if !claim.leaving => self.request(id, claim.patience_ends),
            _ => self.depart(id),
        }
    }

    fn release_failed(&mut self, id: TenantId, now: Nanos) {
        let Some(claim) = self.claim_in(id, |it| matches!(it, Residency::Releasing(_))) else { return };
        claim.back_off(now);
        let retry = claim.undisturbed_until;
        match claim.residency {
            _ if claim.leaving => self.enter(id, Residency::Draining(ReleaseCause::Left), retry),
            Residency::Releasing(ReleaseCause::EvictedFor(_)) => {
                self.enter(id, Residency::Resident, Nanos::MAX)
            }
            releasing => self.enter(id, releasing, retry),
        }
    }

    fn time_out(&mut self, id: TenantId, now: Nanos, out: &mut Vec<Command>) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        let cause = match claim.residency {
            Residency::Waiting => return self.refuse(id, Refusal::TimedOut, out),
            Residency::Loading => ReleaseCause::LoadTimedOut,
            Residency::Draining(cause) => cause,
            // The pause after a failed release has ended.
            Residency::Releasing(cause) if claim.timeout == claim.undisturbed_until => cause,
            residency => {
                out.push(Command::Note { tenant: id, note: Note::ReleaseOverdue });
                return self.enter(id, residency, Nanos::MAX);
            }
        };
        claim.dead |= claim.leaving;
        claim.undisturbed_until = Nanos::MAX;
        out.push(Command::Release { tenant: id, cause });
        self.enter(id, Residency::Releasing(cause), now + self.config.timeouts.release);
    }

    fn refuse(&mut self, id: TenantId, cause: Refusal, out: &mut Vec<Command>) {
        out.push(Command::Note { tenant: id, note: Note::Refused { cause } });
        self.enter(id, Residency::Refused, Nanos::MAX);
    }

    fn depart(&mut self, tenant: TenantId) {
        self.claims.remove(&tenant);
        self.changes.push_back(Change { tenant, access: Access::Closed, departed: true });
    }

    fn enter(&mut self, tenant: TenantId, residency: Residency, timeout: Nanos) {
        let Some(claim) = self.claims.get_mut(&tenant) else { return };
        (claim.residency, claim.timeout, self.wake) = (residency, timeout, Nanos::ZERO);
        self.changes.push_back(Change { tenant, access: claim.access(), departed: false });
    }

    fn claim_in(&mut self, id: TenantId, state: impl Fn(Residency) -> bool) -> Option<&mut Claim> {
        self.claims.get_mut(&id).filter(|claim| state(claim.residency))
    }

    fn select(&self, wanted: impl Fn(&Claim) -> bool) -> Vec<TenantId> {
        self.claims.iter().filter(|(_, claim)| wanted(claim)).map(|(&id, _)| id).collect()
    }
}
