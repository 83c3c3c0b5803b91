//! The tenants that share a set of SMs, with their jobs and their grants in flight. A lane keeps the books, and its
//! policy makes the decisions.

mod estimator;
mod footprint;
mod forecast;
mod phases;
mod pieces;
mod tenant;
mod work;

pub use self::footprint::Footprint;
pub(crate) use self::tenant::Flight;
pub use self::tenant::{Piece, Tenant};
use crate::ranking::Ranking;
use crate::{Command, Config, GrantId, Ground, Nanos};

/// How far off the host's view of a grant's end is taken to be.
const SIGHTING_ERROR: Nanos = Nanos::micros(3);

/// One moment's decisions.
#[derive(Debug)]
pub struct Decision<'a> {
    /// The time.
    pub now: Nanos,
    pub(crate) grants_made: &'a mut u64,
    pub(crate) commands: &'a mut Vec<Command>,
}

/// Tenants that compete for the same SMs. Each has a slot, which is another's once it has departed.
#[derive(Debug)]
pub struct Lane {
    pub(crate) config: Config,
    /// The slots with grants in flight.
    pub(crate) busy: Ranking<()>,
    /// Goes up when a tenant comes, goes, changes its priority, or gains or loses its memory.
    pub(crate) roster: u64,
    tenants: Vec<Option<Tenant>>,
    vacant: Vec<usize>,
    changed: Vec<usize>,
    timers: Ranking<Nanos>,
}

impl Lane {
    pub(crate) fn new(config: &Config) -> Self {
        let (busy, timers, config) = (Ranking::default(), Ranking::default(), config.clone());
        Self { config, busy, roster: 0, tenants: Vec::new(), vacant: Vec::new(), changed: Vec::new(), timers }
    }

    /// The tenant in `slot`, unless it has departed.
    pub fn get(&self, slot: usize) -> Option<&Tenant> {
        self.tenants.get(slot)?.as_ref()
    }

    /// Every tenant, with its slot.
    pub fn tenants(&self) -> impl Iterator<Item = (usize, &Tenant)> {
        self.tenants.iter().enumerate().filter_map(|(slot, tenant)| Some((slot, tenant.as_ref()?)))
    }

    /// Fills `into` with the slots that have changed since the last call, in the order of the changes.
    pub fn take_changed(&mut self, into: &mut Vec<usize>) {
        into.clear();
        std::mem::swap(into, &mut self.changed);
    }

    /// Grants the tenant in `slot` as much of its job as fits in `budget`, and at least one piece, if it has one.
    /// Returns the span.
    pub fn grant(&mut self, slot: usize, ground: Ground, budget: Nanos, decision: &mut Decision) -> Nanos {
        let (id, now, handover) = (GrantId(*decision.grants_made), decision.now, self.config.handover);
        let made = self.update(slot, |tenant| {
            let start = if tenant.flights.is_empty() { now + handover } else { tenant.busy_until.max(now) };
            tenant.grant(id, ground, budget, now, start)
        });
        let Some(grant) = made else { return Nanos::ZERO };
        if ground != Ground::Unscheduled && self.busy.len() > 1 {
            self.note_disturbances(slot);
        }
        let span = grant.span;
        *decision.grants_made += 1;
        decision.commands.push(Command::Run(grant));
        span
    }

    /// Marks the grants that the latest one of `slot` hinders, and that one if they hinder it.
    fn note_disturbances(&mut self, slot: usize) {
        let Some(mut latest) = self.tenant(slot).flights.back().copied() else { return };
        for (_, other) in self.busy.iter().filter(|&(_, other)| other != slot) {
            for flight in self.tenants[other].iter_mut().flat_map(|tenant| &mut tenant.flights) {
                flight.is_undisturbed &= !latest.footprint.hinders(&flight.footprint);
                latest.is_undisturbed &= !flight.footprint.hinders(&latest.footprint);
            }
        }
        self.tenant_mut(slot).flights.back_mut().into_iter().for_each(|flight| *flight = latest);
    }

    pub(crate) fn tenant(&self, slot: usize) -> &Tenant {
        self.get(slot).expect("a slot is forgotten when its tenant is removed")
    }

    fn tenant_mut(&mut self, slot: usize) -> &mut Tenant {
        self.tenants[slot].as_mut().expect("a slot is forgotten when its tenant is removed")
    }

    /// The only way to change a tenant, so that its policy always hears of it.
    #[inline]
    pub(crate) fn update<T>(&mut self, slot: usize, change: impl FnOnce(&mut Tenant) -> T) -> T {
        let tenant = self.tenant_mut(slot);
        let (access, result) = (tenant.access, change(tenant));
        tenant.find_next_piece();
        let (has_moved, is_busy, timer) =
            (tenant.access != access, !tenant.flights.is_empty(), tenant.timer());
        self.roster += u64::from(has_moved);
        self.busy.set(slot, is_busy.then_some(()));
        self.timers.set_time(slot, timer);
        if self.changed.last() != Some(&slot) {
            self.changed.push(slot);
        }
        result
    }

    pub(crate) fn add(&mut self, tenant: Tenant) -> usize {
        let slot = self.vacant.pop().unwrap_or(self.tenants.len());
        self.tenants.resize_with(self.tenants.len().max(slot + 1), || None);
        self.tenants[slot] = Some(tenant);
        self.roster += 1;
        self.update(slot, |_| slot)
    }

    pub(crate) fn remove(&mut self, slot: usize) {
        self.void_grants(slot);
        self.timers.set(slot, None);
        self.tenants[slot] = None;
        self.vacant.push(slot);
        self.roster += 1;
    }

    pub(crate) fn reprioritise(&mut self, slot: usize, priority: i32) {
        self.roster += 1;
        self.update(slot, |tenant| tenant.terms.priority = priority);
    }

    /// Forgets a tenant's grants in flight.
    pub(crate) fn void_grants(&mut self, slot: usize) {
        self.update(slot, |tenant| (tenant.busy_until, _) = (Nanos::ZERO, tenant.flights.clear()));
    }

    /// A grant has ended, with the worth that `outcome` gives for that of its pieces, or has failed with none.
    pub(crate) fn grant_ended(
        &mut self,
        slot: usize,
        id: GrantId,
        outcome: impl FnOnce(Nanos) -> Option<Nanos>,
        now: Nanos,
        out: &mut Vec<Command>,
    ) {
        let handover = self.config.handover;
        self.update(slot, |tenant| {
            let position = tenant.flights.iter().position(|flight| flight.id == id);
            let Some(flight) = position.and_then(|position| tenant.flights.remove(position)) else { return };
            let (worth, began) = (outcome(flight.worth), flight.issued.max(tenant.unserved_since));
            // A grant that found the card idle also took a handover, or some part of one.
            let (took, waited) = (now - began, flight.issued + handover - began);
            let is_telling = flight.is_undisturbed && flight.footprint.uses_sms() && tenant.work.is_listed();
            if is_telling && worth.is_some() && !took.is_zero() {
                tenant
                    .estimator
                    .learn(flight.estimate, took - waited - SIGHTING_ERROR..=took + SIGHTING_ERROR);
            }
            tenant.land(&flight, worth, now, out);
        });
    }

    pub(crate) fn run_timers(&mut self, now: Nanos) {
        while let Some(slot) = self.timers.due(now) {
            self.update(slot, |tenant| tenant.on_timer(now));
        }
    }

    pub(crate) fn next_timer(&self) -> Nanos {
        self.timers.time()
    }
}
