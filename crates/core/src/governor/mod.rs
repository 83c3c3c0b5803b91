//! The VRAM governor: who holds memory, who waits for it, and who must give it up.

mod admission;
mod claim;
mod eviction;
mod operator;
#[cfg(test)]
mod tests;
mod yielding;

use std::collections::{BTreeMap, VecDeque};

pub(crate) use self::claim::Access;
use self::claim::Claim;
pub use self::claim::Residency;
use crate::{Bytes, Command, Event, Nanos, Note, Refusal, ReleaseCause, TenantId, Terms, VramConfig};

/// The books on a card's memory.
#[derive(Debug)]
pub struct Governor {
    config: VramConfig,
    claims: BTreeMap<TenantId, Claim>,
    outsiders: Bytes,
    tickets: u64,
    changes: VecDeque<Change>,
    wake: Nanos,
    /// Whether any request waits, so that it matters at once who has work.
    is_contended: bool,
}

/// A change in what a tenant may do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub tenant: TenantId,
    pub access: Access,
    /// Whether the governor has forgotten it.
    pub departed: bool,
    /// Whether a job that it has begun can go on when its memory is back.
    pub keeps_job: bool,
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
        Self {
            config,
            claims,
            outsiders: Bytes::ZERO,
            tickets: 0,
            changes,
            wake: Nanos::MAX,
            is_contended: false,
        }
    }

    pub(crate) fn next_wake(&self) -> Nanos {
        self.wake
    }

    pub(crate) fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    pub(crate) fn declare(&mut self, id: TenantId, terms: &Terms) {
        self.claims.insert(id, Claim::new(terms));
    }

    /// A tenant's lane has got its first job, or has ended its last.
    pub(crate) fn set_has_jobs(&mut self, id: TenantId, has_jobs: bool, now: Nanos) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        claim.note_work(now, |claim| claim.has_jobs = has_jobs);
        if claim.can_idle() && (self.is_contended || claim.is_out) {
            self.wake = Nanos::ZERO;
        }
    }

    /// A draining tenant has nothing more to finish, so there is nothing to wait for.
    pub(crate) fn drained(&mut self, id: TenantId) {
        let claim = self.claims.get_mut(&id);
        if let Some(claim) = claim.filter(|claim| matches!(claim.residency, Residency::Draining(_))) {
            (claim.timeout, claim.drain_ends, self.wake) = (Nanos::ZERO, Nanos::ZERO, Nanos::ZERO);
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
            Event::Revised { tenant, ref vram } => self.note_work(tenant, now, |it| it.terms = vram.clone()),
            Event::Activity { tenant, busy } => self.note_work(tenant, now, |it| it.is_busy = busy),
            Event::Asked { tenant, bytes } => {
                self.note_work(tenant, now, |it| it.asked = (bytes > it.terms.bytes).then_some(bytes));
            }
            Event::Reprioritised { tenant, priority } => {
                self.claims.entry(tenant).and_modify(|claim| claim.priority = priority);
            }
            Event::Evict { tenant } => self.order_out(tenant),
            Event::KeptOut { tenant } => _ = self.claims.entry(tenant).and_modify(|it| it.is_kept_out = true),
            Event::Wake { tenant } => self.wake_up(tenant, out),
            _ => {}
        }
    }

    fn note_work(&mut self, id: TenantId, now: Nanos, change: impl FnOnce(&mut Claim)) {
        self.claims.entry(id).and_modify(|claim| claim.note_work(now, change));
    }

    /// Acts on time-outs, then serves requests. Any change of state asks for another call.
    pub(crate) fn decide(&mut self, now: Nanos, out: &mut Vec<Command>) {
        self.wake = Nanos::MAX;
        self.carry_out_orders(now, out);
        for id in self.select(|claim| claim.leaving && claim.asked.is_some()) {
            self.deny(id, out);
        }
        // Requests come first, since one that has gone spares its victims.
        self.serve_requests(now, out);
        // A job that waits for an allocation will not end.
        let is_stuck =
            |claim: &Claim| claim.asked.is_some() && matches!(claim.residency, Residency::Draining(_));
        for id in self.select(|claim| claim.timeout <= now || is_stuck(claim)) {
            self.time_out(id, now, out);
        }
        let timers = self.claims.values().flat_map(|claim| [claim.timeout, claim.rests_until]);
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
            None => self.request(id, patience_ends, now),
        }
    }

    fn request(&mut self, id: TenantId, patience_ends: Nanos, now: Nanos) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        let residency = if claim.was_evicted { Residency::Evicted } else { Residency::Waiting };
        (claim.residency, claim.is_out, claim.patience_ends) = (residency, claim.was_evicted, patience_ends);
        claim.queue(now, &mut self.tickets);
        self.enter(id, residency, patience_ends);
    }

    fn adopt(&mut self, id: TenantId, resident: bool, now: Nanos) {
        let Some(claim) = self.claim_in(id, |it| it == Residency::Declared) else { return };
        (claim.was_evicted, claim.is_emptied) = (!resident, claim.terms.movable.is_zero());
        if resident {
            claim.residency = Residency::Loading;
            self.loaded(id, now);
        } else {
            self.request(id, Nanos::MAX, now);
        }
    }

    fn leave(&mut self, id: TenantId, crashed: bool, now: Nanos) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        let was_leaving = std::mem::replace(&mut claim.leaving, true);
        let (residency, timeout) = (claim.residency, claim.timeout);
        if !matches!(residency, Residency::Releasing(_)) {
            claim.giving = None;
        }
        match residency {
            Residency::Evicted if claim.holds_a_rest() => self.release_the_rest(id, now),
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
        (claim.loaded_at, claim.turn_began, claim.quiet_since) = (now, now, now);
        claim.safe_until = now + claim.terms.min_residency;
        (claim.failures, claim.is_emptied, claim.is_woken) = (0, false, false);
        if claim.leaving {
            self.enter(id, Residency::Draining(ReleaseCause::Left), now);
        } else {
            self.enter(id, Residency::Resident, Nanos::MAX);
        }
    }

    fn load_failed(&mut self, id: TenantId, now: Nanos) {
        if let Some(claim) = self.claim_in(id, |it| it == Residency::Loading) {
            claim.back_off(now);
            self.ask_again(id, now);
        }
    }

    fn released(&mut self, id: TenantId, now: Nanos) {
        let Some(claim) = self.claim_in(id, |it| matches!(it, Residency::Releasing(_))) else { return };
        if claim.residency == Residency::Releasing(ReleaseCause::LoadTimedOut) {
            claim.back_off(now);
        } else if claim.is_out && claim.giving.is_some() && claim.observed >= claim.held_before {
            // Nothing moved, and asking again at once would spin.
            claim.back_off(now);
        } else {
            (claim.was_evicted, claim.patience_ends, claim.has_turn) = (true, Nanos::MAX, false);
            (claim.rests_until, claim.failures) = (now, 0);
        }
        self.ask_again(id, now);
    }

    /// A tenant without its memory goes back among the requests, unless it has left.
    fn ask_again(&mut self, id: TenantId, now: Nanos) {
        match self.claims.get(&id) {
            Some(claim) if !claim.leaving => self.request(id, claim.patience_ends, now),
            Some(claim) if claim.holds_a_rest() => self.release_the_rest(id, now),
            _ => self.depart(id),
        }
    }

    /// An evicted tenant that leaves gives up what had not moved.
    fn release_the_rest(&mut self, id: TenantId, now: Nanos) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        (claim.dead, claim.is_out, claim.giving) = (true, true, None);
        self.enter(id, Residency::Draining(ReleaseCause::Left), now);
    }

    fn release_failed(&mut self, id: TenantId, now: Nanos) {
        let Some(claim) = self.claim_in(id, |it| matches!(it, Residency::Releasing(_))) else { return };
        claim.back_off(now);
        claim.giving = None;
        let retry = claim.rests_until;
        match claim.residency {
            _ if claim.leaving => self.enter(id, Residency::Draining(ReleaseCause::Left), retry),
            Residency::Releasing(ReleaseCause::EvictedFor(_) | ReleaseCause::Operator) => {
                (claim.is_emptied, claim.is_kept_out) =
                    (false, claim.is_kept_out && (claim.is_out || claim.is_ordered_out));
                let residency = if claim.is_out { Residency::Evicted } else { Residency::Resident };
                self.enter(id, residency, Nanos::MAX)
            }
            releasing => self.enter(id, releasing, retry),
        }
    }

    fn time_out(&mut self, id: TenantId, now: Nanos, out: &mut Vec<Command>) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        let cause = match claim.residency {
            Residency::Waiting => return self.refuse(id, Refusal::TimedOut, out),
            Residency::Loading => {
                claim.giving = None;
                ReleaseCause::LoadTimedOut
            }
            Residency::Draining(cause) => cause,
            // The pause after a failed release has ended.
            Residency::Releasing(cause) if claim.timeout == claim.rests_until => cause,
            residency => {
                out.push(Command::Note { tenant: id, note: Note::ReleaseOverdue });
                return self.enter(id, residency, Nanos::MAX);
            }
        };
        self.release(id, cause, now, out);
    }

    fn release(&mut self, id: TenantId, cause: ReleaseCause, now: Nanos, out: &mut Vec<Command>) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        let bytes = claim.giving;
        claim.dead |= claim.leaving;
        (claim.rests_until, claim.held_before, claim.is_emptied) =
            (Nanos::MAX, claim.charge(), bytes.is_none());
        out.push(Command::Release { tenant: id, cause, bytes });
        self.enter(id, Residency::Releasing(cause), now + self.config.timeouts.release);
        if let (ReleaseCause::EvictedFor(by), Some(_)) = (cause, bytes) {
            self.claims.entry(by).and_modify(|request| request.is_swapping_in = true);
        }
    }

    fn spare(&mut self, id: TenantId, out: &mut Vec<Command>) {
        out.push(Command::Note { tenant: id, note: Note::Spared });
        self.enter(id, Residency::Resident, Nanos::MAX);
    }

    /// The tenant runs on at its old size.
    fn deny(&mut self, id: TenantId, out: &mut Vec<Command>) {
        out.push(Command::Note { tenant: id, note: Note::Denied });
        self.claims.entry(id).and_modify(|claim| (claim.asked, claim.said) = (None, None));
        self.wake = Nanos::ZERO;
    }

    fn refuse(&mut self, id: TenantId, cause: Refusal, out: &mut Vec<Command>) {
        out.push(Command::Note { tenant: id, note: Note::Refused { cause } });
        self.enter(id, Residency::Refused, Nanos::MAX);
    }

    fn depart(&mut self, tenant: TenantId) {
        self.claims.remove(&tenant);
        self.changes.push_back(Change { tenant, access: Access::Closed, departed: true, keeps_job: false });
    }

    fn enter(&mut self, tenant: TenantId, residency: Residency, timeout: Nanos) {
        let Some(claim) = self.claims.get_mut(&tenant) else { return };
        (claim.residency, claim.timeout, self.wake) = (residency, timeout, Nanos::ZERO);
        self.changes.push_back(Change {
            tenant,
            access: claim.access(),
            departed: false,
            keeps_job: !claim.is_emptied,
        });
    }

    fn claim_in(&mut self, id: TenantId, state: impl Fn(Residency) -> bool) -> Option<&mut Claim> {
        self.claims.get_mut(&id).filter(|claim| state(claim.residency))
    }

    fn select(&self, wanted: impl Fn(&Claim) -> bool) -> Vec<TenantId> {
        self.claims.iter().filter(|(_, claim)| wanted(claim)).map(|(&id, _)| id).collect()
    }
}
