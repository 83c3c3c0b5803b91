//! The tenants that share a set of SMs, the grants in flight among them, and the indexes that keep
//! a decision logarithmic in their number.

mod planning;

use std::collections::{BTreeMap, VecDeque};

use super::tenant::Tenant;
use super::tournament::Tournament;
use crate::analysis::{Keeping, LanePlan};
use crate::governor::Access;
use crate::{Command, Config, Grant, GrantId, Ground, JobId, Nanos, Policy, Ratio};

/// Background tenants of one priority change places after this much card time, or this many handovers.
const TURN: Nanos = Nanos::millis(8);
const HANDOVERS_PER_TURN: u64 = 200;
/// How far off the host's view of a grant's end is taken to be.
const SIGHTING_ERROR: Nanos = Nanos::micros(3);

#[derive(Clone, Copy, Debug)]
pub(super) struct Flight {
    pub slot: usize,
    pub ground: Ground,
    id: GrantId,
    job: JobId,
    issued: Nanos,
    estimate: Nanos,
    span: Nanos,
    worth: Nanos,
    /// Whether it has the lane to itself, so that its time says something about its pieces.
    alone: bool,
}

/// The tenant whose floor earned it the last grant, and the time that it has had in a row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stint {
    pub slot: usize,
    pub had: Nanos,
    pub forced: bool,
}

#[derive(Debug)]
pub(super) struct Lane {
    pub config: Config,
    pub plan: LanePlan,
    pub flights: VecDeque<Flight>,
    /// When the grants in flight should have ended.
    pub busy_until: Nanos,
    /// When the last grant ended, and on what ground it had run.
    pub last_end: (Nanos, Ground),
    /// When a floor last took the card by force; jobs that came before then waited for it.
    pub last_forced: Nanos,
    /// When a top priority that does not fit beside the floors last lost a job to them.
    pub top_shed: Option<Nanos>,
    pub stint: Option<Stint>,
    /// Tenants with a job that they may run: by priority and deadline, and by priority and turn.
    pub foreground: Tournament,
    pub background: Tournament,
    /// By when each foreground tenant will need the card.
    pub expected: Tournament,
    /// Floors: by when they fall behind their pace, by when they also need slack, and by their latest start.
    pub paces: Tournament,
    pub slack_claims: Tournament,
    pub latest_starts: Tournament,
    /// Floors, once one of them must run: by when their turns must start, each needing the time from which it may.
    pub forced_turns: Tournament,
    pub timers: Tournament,
    /// Foreground tenants that may need the card with no warning.
    pub sudden: usize,
    /// Without slices: tenants that may have a job to launch.
    pub launchable: Vec<usize>,
    /// Open-ended foreground tenants, each with the standing that it was last told.
    pub standings: Vec<(usize, Nanos)>,
    seats: Vec<Option<Tenant>>,
    vacant: Vec<usize>,
    /// For each background priority, the most that any of its tenants has been served.
    turn_clocks: BTreeMap<i32, Nanos>,
    replan_at: Nanos,
    planned_at: Nanos,
}

impl Lane {
    pub fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            plan: LanePlan::new(&[], config),
            flights: VecDeque::new(),
            busy_until: Nanos::ZERO,
            last_end: (Nanos::ZERO, Ground::Spare),
            last_forced: Nanos::ZERO,
            top_shed: None,
            stint: None,
            foreground: Tournament::default(),
            background: Tournament::default(),
            expected: Tournament::default(),
            paces: Tournament::default(),
            slack_claims: Tournament::default(),
            latest_starts: Tournament::default(),
            forced_turns: Tournament::default(),
            timers: Tournament::default(),
            sudden: 0,
            launchable: Vec::new(),
            standings: Vec::new(),
            seats: Vec::new(),
            vacant: Vec::new(),
            turn_clocks: BTreeMap::new(),
            replan_at: Nanos::MAX,
            planned_at: Nanos::ZERO,
        }
    }

    pub fn tenant(&self, slot: usize) -> &Tenant {
        self.seats[slot].as_ref().expect("a slot is forgotten when its tenant is removed")
    }

    pub fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.seats.iter().flatten()
    }

    fn tenant_mut(&mut self, slot: usize) -> &mut Tenant {
        self.seats[slot].as_mut().expect("a slot is forgotten when its tenant is removed")
    }

    /// The only way to change a tenant, so that the indexes always follow.
    pub fn update<T>(&mut self, slot: usize, now: Nanos, change: impl FnOnce(&mut Tenant) -> T) -> T {
        let result = change(self.tenant_mut(slot));
        self.index(slot, now);
        result
    }

    pub fn add(&mut self, tenant: Tenant, now: Nanos) -> usize {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.seats.push(None);
            self.seats.len() - 1
        });
        if tenant.terms.pieces.is_empty() && tenant.is_foreground() {
            self.standings.push((slot, Nanos::ZERO));
        }
        self.seats[slot] = Some(tenant);
        self.replan_at = now;
        self.index(slot, now);
        slot
    }

    pub fn set_access(&mut self, slot: usize, access: Access, now: Nanos, out: &mut Vec<Command>) {
        self.update(slot, now, |tenant| tenant.set_access(access, now, out));
        self.replan_at = now;
    }

    /// Removes a tenant whose access is closed.
    pub fn remove(&mut self, slot: usize, now: Nanos) {
        self.void_grants(slot, now);
        self.timers.remove(slot);
        self.stint.take_if(|stint| stint.slot == slot);
        self.launchable.retain(|&other| other != slot);
        self.standings.retain(|&(other, _)| other != slot);
        self.seats[slot] = None;
        self.vacant.push(slot);
    }

    /// Forgets a tenant's grants in flight; the time that they had counts towards its floor.
    pub fn void_grants(&mut self, slot: usize, now: Nanos) {
        let worth = self.flights.iter().filter(|flight| flight.slot == slot).map(|flight| flight.worth).sum();
        let Some(first) = self.flights.iter().find(|flight| flight.slot == slot) else { return };
        self.last_end = (now, first.ground);
        self.flights.retain(|flight| flight.slot != slot);
        self.update(slot, now, |tenant| {
            tenant.in_flight = 0;
            if let Some(ledger) = &mut tenant.ledger {
                ledger.settle(worth, true, now);
            }
        });
        self.project(now);
    }

    /// Grants the current job of `slot` as many pieces as fit in `budget`, and at least one.
    pub fn grant(
        &mut self,
        slot: usize,
        budget: Nanos,
        ground: Ground,
        id: GrantId,
        now: Nanos,
    ) -> Option<Grant> {
        let (start, turn) = (self.start(now), self.turn());
        let alone = self.flights.front().is_none_or(|flight| flight.slot == slot && flight.alone);
        if !alone && ground != Ground::Unscheduled {
            self.flights.iter_mut().for_each(|flight| flight.alone = false);
        }
        let tenant = self.seats[slot].as_mut()?;
        let job = *tenant.current()?;
        let (pieces, estimate, worth) = tenant.take(job.size, budget);
        let span = tenant.expected(estimate, Ratio::ONE);
        if let Some(ledger) = tenant.ledger.as_mut().filter(|_| ground == Ground::Floor) {
            ledger.ration(worth, start);
        }
        if !tenant.is_foreground() {
            // Time spent with no work, or with no gap to fit in, is not saved up.
            let clock = self.turn_clocks.entry(tenant.terms.priority).or_default();
            *clock = tenant.served.max(*clock);
            tenant.served = tenant.served.max(*clock - turn) + span;
        }
        let grant =
            Grant { id, tenant: tenant.id, job: job.id, pieces, span, sms: None, size: job.size, ground };
        self.flights.push_back(Flight {
            slot,
            ground,
            id,
            job: job.id,
            issued: now,
            estimate,
            span,
            worth,
            alone,
        });
        self.busy_until = start + span;
        let had = span + self.stint.filter(|stint| stint.slot == slot).map_or(Nanos::ZERO, |stint| stint.had);
        let for_floor = matches!(ground, Ground::Pace | Ground::Slack | Ground::Floor);
        self.stint = for_floor.then_some(Stint { slot, had, forced: ground == Ground::Floor });
        self.index(slot, now);
        Some(grant)
    }

    /// When a grant made at `now` would get the card.
    pub fn start(&self, now: Nanos) -> Nanos {
        if self.flights.is_empty() { now + self.config.handover } else { self.busy_until.max(now) }
    }

    /// A grant in flight turns out to be worth `worth`.
    pub fn revalue(&mut self, slot: usize, id: GrantId, worth: Nanos) {
        let Some(flight) = self.flights.iter_mut().find(|flight| flight.id == id && flight.slot == slot)
        else {
            return;
        };
        let planned = std::mem::replace(&mut flight.worth, worth);
        if let Some(ledger) = &mut self.tenant_mut(slot).ledger {
            ledger.revalue(planned, worth);
        }
    }

    pub fn grant_ended(&mut self, slot: usize, id: GrantId, ok: bool, now: Nanos, out: &mut Vec<Command>) {
        let position = self.flights.iter().position(|flight| flight.id == id && flight.slot == slot);
        let Some(flight) = position.and_then(|position| self.flights.remove(position)) else { return };
        let (previous_end, _) = std::mem::replace(&mut self.last_end, (now, flight.ground));
        if flight.ground == Ground::Floor {
            self.last_forced = now;
        }
        // A grant that found the card idle also took a handover, or some part of one.
        let took = now - flight.issued.max(previous_end);
        let waited = flight.issued + self.config.handover - flight.issued.max(previous_end);
        let telling = ok && flight.alone && flight.ground != Ground::Unscheduled && !took.is_zero();
        let drifted = self.update(slot, now, |tenant| {
            if telling && !tenant.terms.pieces.is_empty() {
                tenant
                    .estimator
                    .learn(flight.estimate, took - waited - SIGHTING_ERROR..=took + SIGHTING_ERROR);
            }
            tenant.grant_ended(flight.job, flight.worth, ok, now, out);
            let (planned, factor) = (tenant.planned_factor.0, tenant.estimator.factor().0);
            planned.abs_diff(factor) > planned / 200
        });
        if drifted {
            self.replan_soon();
        }
        self.project(now);
    }

    fn project(&mut self, now: Nanos) {
        if self.config.policy == Policy::Sliced {
            self.busy_until = now + self.flights.iter().map(|flight| flight.span).sum();
        }
    }

    fn turn(&self) -> Nanos {
        TURN.max(self.config.handover * HANDOVERS_PER_TURN)
    }

    fn index(&mut self, slot: usize, now: Nanos) {
        let turn = self.turn();
        let Some(tenant) = self.seats[slot].as_mut() else { return };
        self.timers.set_time(slot, tenant.timer());
        if self.config.policy != Policy::Sliced {
            if tenant.in_flight == 0 && tenant.current().is_some() {
                self.launchable.push(slot);
            }
            return;
        }
        let rank = i32::MAX.abs_diff(tenant.terms.priority);
        let need = tenant.next_piece().unwrap_or_default();
        if tenant.is_foreground() {
            tenant.ranked_at = now;
            match tenant.ranked_by(now) {
                Some(time) => self.foreground.set(slot, rank, time, Nanos::ZERO),
                None => self.foreground.remove(slot),
            }
            self.expected.set_time(slot, tenant.needs_card().map_or(Nanos::MAX, |(at, _)| at));
            let sudden = tenant.is_sudden();
            self.sudden += usize::from(sudden);
            self.sudden -= usize::from(std::mem::replace(&mut tenant.counted_sudden, sudden));
            return;
        }
        // Someone waits for a draining tenant's memory, so it goes first.
        let rank = if tenant.access == Access::Resident { rank.max(1) } else { 0 };
        match tenant.current() {
            Some(_) => self.background.set(slot, rank, tenant.served / turn.0, need),
            None => self.background.remove(slot),
        }
        if tenant.planned_busy == Some(!tenant.has_jobs()) {
            tenant.planned_busy = None;
            self.replan_at = now;
        }
        tenant.keep_ledger(now);
        match tenant.ledger.as_ref().filter(|_| tenant.current().is_some()) {
            Some(ledger) => {
                self.paces.set(slot, 0, ledger.claims_gaps(), need);
                if self.plan.keeping != Keeping::Gaps {
                    self.slack_claims.set(slot, 0, ledger.claims_slack().max(ledger.claims_gaps()), need);
                } else {
                    self.slack_claims.remove(slot);
                }
                let untried = self.plan.keeping >= Keeping::Force && tenant.is_untried();
                let trial = if untried { ledger.trial() } else { Nanos::MAX };
                let latest_start = ledger.latest_start().min(trial);
                self.latest_starts.set_time(slot, latest_start);
                let turn = ledger.forced_turn(latest_start, need.max(self.plan.stint));
                if latest_start < Nanos::MAX {
                    self.forced_turns.set(slot, 0, turn.end, turn.start);
                } else {
                    self.forced_turns.remove(slot);
                }
            }
            None => {
                self.paces.remove(slot);
                self.slack_claims.remove(slot);
                self.latest_starts.remove(slot);
                self.forced_turns.remove(slot);
            }
        }
    }
}
