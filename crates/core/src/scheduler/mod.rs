//! The scheduler: events and the time go in, commands and the next wake-up come out.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::governor::Governor;
use crate::lane::{Decision, Lane, Tenant};
use crate::policy::{self, Policy};
use crate::ranking::Ranking;
use crate::{Command, Config, Event, Nanos, Note, TenantId, Terms};

/// Goes up whenever the same events could give other commands, so that `replay` can tell an older log.
pub const REVISION: u32 = 3;

/// The one scheduler: a policy for each lane, and the VRAM governor.
#[derive(Debug)]
pub struct Scheduler {
    config: Config,
    new_policy: policy::Maker,
    governor: Governor,
    lanes: Vec<Scheduled>,
    lane_numbers: BTreeMap<u32, usize>,
    /// When each lane next needs a decision.
    wakes: Ranking<Nanos>,
    /// Indexed by tenant.
    places: Vec<Option<Place>>,
    grants_made: u64,
    now: Nanos,
}

#[derive(Debug)]
struct Scheduled {
    lane: Lane,
    policy: Box<dyn Policy>,
    /// The slots of tenants that list no pieces, each with the last [`Note::Unheld`] that it got.
    unheld: Vec<(usize, Nanos)>,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    lane: usize,
    slot: usize,
    /// What the governor was last told.
    has_jobs: bool,
}

impl Scheduler {
    /// A scheduler with no tenants.
    pub fn new(config: Config) -> Self {
        Self::with_policy(config, policy::of)
    }

    /// The same, with each lane's policy made by `new_policy`.
    pub fn with_policy(config: Config, new_policy: policy::Maker) -> Self {
        Self {
            governor: Governor::new(config.vram.clone()),
            config,
            new_policy,
            lanes: Vec::new(),
            lane_numbers: BTreeMap::new(),
            wakes: Ranking::default(),
            places: Vec::new(),
            grants_made: 0,
            now: Nanos::ZERO,
        }
    }

    /// Takes in `events`, then appends to `commands` all that should be done at `now`.
    pub fn step(&mut self, now: Nanos, events: &[Event], commands: &mut Vec<Command>) {
        // `Nanos::MAX` means never, so the clock stops short of it.
        self.now = now.clamp(self.now, Nanos(u64::MAX / 2));
        for event in events {
            self.handle(event, commands);
            self.follow_governor(commands);
        }
        while self.governor.next_wake() <= self.now {
            self.governor.decide(self.now, commands);
            self.follow_governor(commands);
        }
        while let Some(lane) = self.wakes.due(self.now) {
            let wake = self.decide(lane, commands);
            self.wakes.set_time(lane, wake.max(self.now + Nanos(1)));
        }
    }

    /// When `step` must be called even if nothing happens.
    pub fn next_wake(&self) -> Nanos {
        self.wakes.time().min(self.governor.next_wake())
    }

    /// The books on memory.
    pub fn governor(&self) -> &Governor {
        &self.governor
    }

    fn handle(&mut self, event: &Event, out: &mut Vec<Command>) {
        let now = self.now;
        match *event {
            Event::Declared { tenant, ref terms } => self.declare(tenant, terms),
            Event::Arrived { tenant, at, size } => {
                self.update(tenant, |it| it.arrive(at.min(now), size, out))
            }
            Event::Finished { tenant, grant, worth, .. } => {
                self.in_lane(tenant, |lane, slot| {
                    lane.grant_ended(slot, grant, |listed| worth.or(Some(listed)), now, out)
                });
            }
            Event::GrantFailed { tenant, grant } => {
                self.in_lane(tenant, |lane, slot| lane.grant_ended(slot, grant, |_| None, now, out));
            }
            Event::JobEnded { tenant, at, late_anyway } => {
                self.in_lane(tenant, Lane::void_grants);
                self.update(tenant, |it| {
                    let earlier = it.last_miss;
                    let is_excused = late_anyway || !it.is_late(at.unwrap_or(now));
                    it.end_job(None, now, out);
                    it.last_miss = if is_excused { earlier } else { it.last_miss };
                });
            }
            Event::Needs { tenant, span, sms, .. } => {
                self.update(tenant, |it| it.work.tell(span, sms, &it.terms, now))
            }
            Event::Retimed { tenant, ref pieces, lead } => self.update(tenant, |it| {
                it.work.retime(pieces, &it.terms);
                it.lead = lead;
            }),
            Event::StepDeadline { tenant, deadline } => {
                self.update(tenant, |it| it.set_step_deadline(deadline))
            }
            Event::Serves { .. } | Event::Request { .. } => {}
            Event::Crashed { tenant } => {
                self.governor.handle(event, now, out);
                self.in_lane(tenant, Lane::void_grants);
            }
            Event::Reprioritised { tenant, priority } => {
                self.governor.handle(event, now, out);
                self.in_lane(tenant, |lane, slot| lane.reprioritise(slot, priority));
            }
            _ => self.governor.handle(event, now, out),
        }
    }

    fn declare(&mut self, id: TenantId, terms: &Terms) {
        if id.0 >= TenantId::LIMIT || self.place(id).is_some() {
            return;
        }
        let lane = *self.lane_numbers.entry(terms.lane).or_insert_with(|| {
            let policy = (self.new_policy)(self.config.policy);
            self.lanes.push(Scheduled { lane: Lane::new(&self.config), policy, unheld: Vec::new() });
            self.lanes.len() - 1
        });
        let tenant = Tenant::new(id, terms.clone());
        let (is_listed, slot) = (tenant.work.is_listed(), self.lanes[lane].lane.add(tenant));
        self.lanes[lane].unheld.extend((!is_listed).then_some((slot, Nanos::ZERO)));
        self.places.resize(self.places.len().max(id.index() + 1), None);
        self.places[id.index()] = Some(Place { lane, slot, has_jobs: false });
        self.wakes.set_time(lane, self.now);
        self.governor.declare(id, terms);
    }

    fn place(&self, tenant: TenantId) -> Option<Place> {
        *self.places.get(tenant.index())?
    }

    fn update(&mut self, tenant: TenantId, change: impl FnOnce(&mut Tenant)) {
        self.in_lane(tenant, |lane, slot| lane.update(slot, change));
    }

    /// Changes a tenant's lane, marks it for a decision, and tells the governor of its work.
    fn in_lane(&mut self, tenant: TenantId, change: impl FnOnce(&mut Lane, usize)) {
        let Some(Some(place)) = self.places.get_mut(tenant.index()) else { return };
        self.wakes.set_time(place.lane, self.now);
        let (lane, slot) = (&mut self.lanes[place.lane].lane, place.slot);
        change(lane, slot);
        let has_jobs = !lane.tenant(slot).jobs.is_empty();
        if std::mem::replace(&mut place.has_jobs, has_jobs) != has_jobs {
            self.governor.set_has_jobs(tenant, has_jobs, self.now);
        }
        if lane.tenant(slot).is_drained() {
            self.governor.drained(tenant);
        }
    }

    fn follow_governor(&mut self, out: &mut Vec<Command>) {
        let now = self.now;
        while let Some(change) = self.governor.next_change() {
            self.update(change.tenant, |tenant| tenant.set_access(change, now, out));
            if let Some(Place { lane, slot, .. }) = self.place(change.tenant).filter(|_| change.departed) {
                self.lanes[lane].lane.remove(slot);
                self.lanes[lane].unheld.retain(|&(other, _)| other != slot);
                self.places[change.tenant.index()] = None;
                out.push(Command::Note { tenant: change.tenant, note: Note::Departed });
            }
        }
    }

    fn decide(&mut self, lane: usize, commands: &mut Vec<Command>) -> Nanos {
        let Scheduled { lane, policy, unheld } = &mut self.lanes[lane];
        lane.run_timers(self.now);
        let wake = policy
            .decide(lane, &mut Decision { now: self.now, grants_made: &mut self.grants_made, commands });
        for (slot, told) in unheld {
            let until = policy.unheld_until(lane, *slot);
            if std::mem::replace(told, until) != until {
                commands.push(Command::Note { tenant: lane.tenant(*slot).id, note: Note::Unheld { until } });
            }
        }
        wake.min(lane.next_timer())
    }
}
