//! Serves the requests that wait for memory, in order of priority.
//!
//! No plan is remembered between passes: each one plans again from what is held and what is on its way
//! back, so no failure can leave a stale plan behind.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use super::eviction::{self, Victim};
use super::yielding::Request;
use super::{Claim, Governor, Residency};
use crate::{Bytes, Command, Nanos, Note, ReleaseCause, TenantId, WaitCause};

/// The books during one pass. Sums are wide, since sizes come from users.
struct Pass {
    now: Nanos,
    limit: u128,
    /// What is used, and what earlier requests have set aside.
    committed: u128,
    /// What is used now but will come free.
    returning: u128,
    /// Those that have memory, or are given some in this pass.
    holders: BTreeSet<TenantId>,
    /// Holders that earlier requests count on, and those requests themselves.
    spoken_for: BTreeSet<TenantId>,
    /// Those for which memory is moving, and which may be filling it already.
    filling: BTreeSet<TenantId>,
    /// Those that are to go on draining.
    victims: BTreeSet<TenantId>,
    /// How many requests there are of each priority.
    equals: BTreeMap<i32, u64>,
    /// A victim that is counted on but cannot go yet. Until it can, no later plan is whole either.
    protected: Option<TenantId>,
}

fn narrow(bytes: u128) -> Bytes {
    Bytes(u64::try_from(bytes).unwrap_or(u64::MAX))
}

impl Governor {
    pub(super) fn serve_requests(&mut self, now: Nanos, out: &mut Vec<Command>) {
        for claim in self.claims.values_mut() {
            claim.queue(now, &mut self.tickets);
        }
        let mut pass = self.open_pass(now);
        let requests =
            self.requests_in_order(narrow((pass.limit + pass.returning).saturating_sub(pass.committed)));
        self.is_contended = !requests.is_empty();
        for id in requests {
            // An earlier request may have taken its memory.
            if self.claims[&id].wants_room() {
                let cause = self.serve(id, &mut pass, out);
                self.explain(id, cause, out);
            }
        }
        for id in self.select(|claim| claim.draining_for().is_some()) {
            if !pass.victims.contains(&id) {
                self.spare(id, out);
            }
        }
    }

    /// By priority and then ticket; but a request for which memory has moved goes first once the `room` that is free or
    /// on its way will do, and one that may not evict does not take the room that another has made.
    fn requests_in_order(&self, room: Bytes) -> Vec<TenantId> {
        let wanting = || self.claims.iter().filter(|(_, claim)| claim.wants_room());
        let place = |claim: &Claim| {
            (!claim.is_swapping_in || claim.need() > room, Reverse(claim.priority), claim.ticket)
        };
        let last_evictor = wanting().filter(|(_, it)| it.has_victims).map(|(_, it)| place(it)).max();
        let order = |(&id, claim): (&TenantId, &Claim)| {
            let behind = last_evictor.filter(|_| !claim.terms.may_evict);
            (behind.max(Some(place(claim))), behind.is_some(), place(claim), id)
        };
        let mut requests: Vec<_> = wanting().map(order).collect();
        requests.sort_unstable();
        requests.into_iter().map(|(.., id)| id).collect()
    }

    fn open_pass(&self, now: Nanos) -> Pass {
        let total =
            |part: fn(&Claim) -> Bytes| self.claims.values().map(|it| u128::from(part(it).0)).sum::<u128>();
        let mut equals = BTreeMap::new();
        for claim in self.claims.values().filter(|claim| claim.wants_room()) {
            *equals.entry(claim.priority).or_default() += 1;
        }
        Pass {
            now,
            limit: if self.config.governed { self.limit().0.into() } else { u128::MAX / 2 },
            committed: u128::from(self.config.contexts.0) + total(Claim::charge),
            returning: total(Claim::returning),
            holders: self.select(|it| !equals.is_empty() && !it.charge().is_zero()).into_iter().collect(),
            spoken_for: BTreeSet::new(),
            filling: self.claims.values().filter_map(Claim::swapping_out_for).collect(),
            victims: BTreeSet::new(),
            equals,
            protected: None,
        }
    }

    /// Loads one request, or says why it waits.
    fn serve(&mut self, id: TenantId, pass: &mut Pass, out: &mut Vec<Command>) -> Option<WaitCause> {
        let claim = self.claims.get(&id)?;
        let wanted = pass.committed + u128::from(claim.need().0);
        if wanted <= pass.limit || claim.need().is_zero() {
            pass.committed = wanted;
            if claim.residency != Residency::Resident && claim.rests_until > pass.now {
                pass.spoken_for.insert(id);
                return Some(WaitCause::Retry);
            }
            pass.holders.insert(id);
            self.load(id, pass.now, out);
            return None;
        }
        let short = narrow(wanted.saturating_sub(pass.limit + pass.returning));
        let request = Request { id, claim, short, equals: pass.equals[&claim.priority], now: pass.now };
        let (victims, opens) = self.choose_victims(&request, pass);
        let Some(victims) = victims else {
            // It sets nothing aside, so smaller requests may pass it; it is still served first when room comes.
            let cause = self.obstacle(&request, pass);
            self.wake = self.wake.min(opens);
            return Some(cause);
        };
        pass.committed = wanted;
        pass.returning += victims.iter().map(|victim| u128::from(victim.frees.0)).sum::<u128>();
        pass.spoken_for.extend(victims.iter().map(|victim| victim.tenant).chain([id]));
        let protected = victims.iter().find(|victim| victim.protected_until.is_some());
        pass.protected = protected.map(|victim| victim.tenant).or(pass.protected);
        if let Some(victim) = pass.protected {
            self.wake =
                victims.iter().filter_map(|it| it.protected_until).fold(self.wake.min(opens), Nanos::min);
            return Some(WaitCause::Protected { victim });
        }
        for victim in victims {
            pass.victims.insert(victim.tenant);
            self.evict(victim, id, pass.now, out);
        }
        Some(WaitCause::Releases)
    }

    /// Also returns when another holder will be open to the request, or go idle.
    fn choose_victims(&self, request: &Request, pass: &Pass) -> (Option<Vec<Victim>>, Nanos) {
        let (mut candidates, mut opens) = (Vec::new(), Nanos::MAX);
        for &id in pass.holders.difference(&pass.spoken_for).filter(|&&id| id != request.id) {
            let holder = &self.claims[&id];
            if !holder.can_be_victim() || !request.could_take_from(holder) {
                continue;
            }
            match request.candidate(id, holder) {
                Ok(mut candidate) => {
                    if pass.filling.contains(&id) {
                        (candidate.rank, candidate.protected_until) =
                            (eviction::Rank::Busy, Some(Nanos::MAX));
                    }
                    candidates.push(candidate);
                    opens = Some(holder.idle_at(request.short))
                        .filter(|&at| at > pass.now)
                        .map_or(opens, |at| at.min(opens));
                }
                Err(at) => opens = opens.min(at),
            }
        }
        (eviction::plan(candidates, request.short), opens)
    }

    /// Why a request that has no plan waits: for tenants that may yet give way, or because even they would not do.
    fn obstacle(&self, request: &Request, pass: &Pass) -> WaitCause {
        let own = u128::from(request.claim.charge().0) + u128::from(request.claim.need().0);
        let (mut lasting, mut largest) = (u128::from(self.config.contexts.0) + own, None);
        for &id in pass.holders.iter().filter(|&&id| id != request.id) {
            let holder = &self.claims[&id];
            let open = if request.could_take_from(holder) { holder.releasable() } else { Bytes::ZERO };
            lasting += u128::from((holder.charge() - open.max(holder.returning())).0);
            largest = largest.max((!open.is_zero()).then_some((!holder.is_out, open, id)));
        }
        match largest {
            Some((.., holder)) if lasting <= pass.limit => WaitCause::Busy { holder },
            // Then it is earlier requests that are in its way, and they may still give way or go.
            None if lasting <= pass.limit && request.claim.asked.is_some() => WaitCause::Releases,
            None if lasting <= pass.limit => WaitCause::NoRoom { short: request.short },
            _ => WaitCause::NoRoom { short: narrow(lasting - pass.limit) },
        }
    }

    /// Puts a change of cause on the record, and turns down growth for which there will be no room.
    fn explain(&mut self, id: TenantId, cause: Option<WaitCause>, out: &mut Vec<Command>) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        let changed = cause.as_ref().map(discriminant) != claim.said.as_ref().map(discriminant);
        claim.said = cause;
        claim.is_swapping_in &= cause == Some(WaitCause::Releases);
        if claim.asked.is_some() && matches!(cause, Some(WaitCause::Busy { .. })) && !claim.is_blocked {
            // What a blocked tenant holds is open to requests that this pass has already seen.
            (claim.is_blocked, self.wake) = (true, Nanos::ZERO);
        }
        match cause {
            Some(WaitCause::NoRoom { .. }) if claim.asked.is_some() => self.deny(id, out),
            Some(cause) if changed && (claim.residency == Residency::Waiting || claim.asked.is_some()) => {
                out.push(Command::Note { tenant: id, note: Note::Waiting { cause } });
            }
            _ => {}
        }
    }

    fn load(&mut self, id: TenantId, now: Nanos, out: &mut Vec<Command>) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        let cost = if claim.was_evicted && !claim.is_emptied {
            claim.terms.return_time(claim.need())
        } else {
            claim.terms.load_time
        };
        if std::mem::take(&mut claim.has_stopped_another) && !claim.is_in_its_turn(now) {
            (claim.has_turn, claim.turn_began) = (true, now);
        }
        claim.terms.bytes = claim.wanted();
        out.push(Command::Load { tenant: id, bytes: claim.terms.bytes });
        (claim.asked, claim.waiting_since, claim.has_victims, claim.quiet_since) = (None, None, false, now);
        claim.is_blocked = false;
        if claim.residency == Residency::Resident {
            return self.wake = Nanos::ZERO;
        }
        // Memory that moved for it was filled as it came free.
        claim.ready_at = if claim.is_swapping_in && claim.was_evicted { now } else { now + cost };
        (claim.return_took, claim.is_out) = (cost, false);
        let timeout = now + claim.terms.load_time + claim.terms.swap_time + self.config.timeouts.load;
        self.enter(id, Residency::Loading, timeout);
    }

    fn evict(&mut self, victim: Victim, by: TenantId, now: Nanos, out: &mut Vec<Command>) {
        let (id, cause) = (victim.tenant, ReleaseCause::EvictedFor(by));
        let is_out = self.claims[&id].is_out;
        let Some(request) = self.claims.get_mut(&by) else { return };
        request.has_victims = true;
        request.has_stopped_another |= !is_out;
        // A job goes on after a swap, so nobody need wait past its limit for one to end.
        let limit = request.waiting_since.filter(|_| !victim.is_whole).map(|it| it + request.terms.max_wait);
        let Some(claim) = self.claims.get_mut(&id) else { return };
        claim.giving = (!victim.is_whole).then_some(victim.frees);
        if is_out {
            return self.release(id, cause, now, out);
        }
        if claim.draining_for().is_none() {
            claim.drain_ends = now + self.config.timeouts.drain;
        }
        claim.timeout = claim.drain_ends.min(limit.unwrap_or(Nanos::MAX));
        if claim.draining_for() != Some(by) {
            out.push(Command::Note { tenant: id, note: Note::Draining { by } });
            let timeout = claim.timeout;
            self.enter(id, Residency::Draining(cause), timeout);
        }
    }
}
