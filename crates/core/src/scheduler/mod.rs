//! The scheduler: events and the time go in, commands and the next wake-up come out.

mod estimator;
mod forecast;
mod lane;
mod ledger;
mod pieces;
mod slicing;
mod standing;
mod tenant;
#[cfg(test)]
mod tests;
mod tournament;
mod unsliced;

use std::collections::BTreeMap;

use self::lane::Lane;
use self::tenant::Tenant;
use self::tournament::Tournament;
use crate::governor::Governor;
use crate::{Command, Config, Event, GrantId, Nanos, Note, Policy, TenantId, Terms};

/// Goes up whenever the same events could give other commands, so that `replay` can tell an older log.
pub const REVISION: u32 = 2;

/// The one scheduler, with its VRAM governor.
#[derive(Debug)]
pub struct Scheduler {
    config: Config,
    governor: Governor,
    lanes: Vec<Lane>,
    lane_numbers: BTreeMap<u32, usize>,
    /// When each lane next needs a decision.
    wakes: Tournament,
    /// Indexed by tenant.
    places: Vec<Option<Place>>,
    grant_ids: GrantIds,
    now: Nanos,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    lane: usize,
    slot: usize,
}

#[derive(Debug, Default)]
struct GrantIds(u64);

impl GrantIds {
    fn next(&mut self) -> GrantId {
        self.0 += 1;
        GrantId(self.0 - 1)
    }
}

impl Scheduler {
    /// A scheduler with no tenants.
    pub fn new(config: Config) -> Self {
        Self {
            governor: Governor::new(config.vram.clone()),
            config,
            lanes: Vec::new(),
            lane_numbers: BTreeMap::new(),
            wakes: Tournament::default(),
            places: Vec::new(),
            grant_ids: GrantIds::default(),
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
            let wake = self.dispatch(lane, commands);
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
                self.in_lane(tenant, |lane, slot| {
                    lane.update(slot, now, |it| it.arrive(at.min(now), size, out))
                });
            }
            Event::Finished { tenant, grant, worth: None, .. } => {
                self.in_lane(tenant, |lane, slot| lane.grant_ended(slot, grant, true, now, out));
            }
            Event::GrantFailed { tenant, grant } => {
                self.in_lane(tenant, |lane, slot| lane.grant_ended(slot, grant, false, now, out));
            }
            Event::JobEnded { tenant } => self.in_lane(tenant, |lane, slot| {
                lane.void_grants(slot, now);
                lane.update(slot, now, |it| it.end_job(None, now, out));
            }),
            Event::Finished { tenant, grant, worth: Some(worth), .. } => {
                self.in_lane(tenant, |lane, slot| {
                    lane.revalue(slot, grant, worth);
                    lane.grant_ended(slot, grant, true, now, out);
                })
            }
            Event::Needs { tenant, span, .. } => {
                self.in_lane(tenant, |lane, slot| lane.update(slot, now, |it| it.needs(span)));
            }
            Event::Retimed { tenant, ref pieces, lead } => self.in_lane(tenant, |lane, slot| {
                lane.update(slot, now, |it| it.retime(pieces, lead));
                lane.replan_soon();
            }),
            Event::Crashed { tenant } => {
                self.governor.handle(event, now, out);
                self.in_lane(tenant, |lane, slot| lane.void_grants(slot, now));
            }
            _ => self.governor.handle(event, now, out),
        }
    }

    fn declare(&mut self, id: TenantId, terms: &Terms) {
        if id.0 >= TenantId::LIMIT || self.place(id).is_some() {
            return;
        }
        let lane = *self.lane_numbers.entry(terms.lane).or_insert_with(|| {
            self.lanes.push(Lane::new(&self.config));
            self.lanes.len() - 1
        });
        let slot = self.lanes[lane].add(Tenant::new(id, terms.clone()), self.now);
        self.places.resize(self.places.len().max(id.index() + 1), None);
        self.places[id.index()] = Some(Place { lane, slot });
        self.wakes.set_time(lane, self.now);
        self.governor.declare(id, terms);
    }

    fn place(&self, tenant: TenantId) -> Option<Place> {
        *self.places.get(tenant.index())?
    }

    /// Changes a tenant's lane, marks it for a decision, and tells the governor if the tenant has drained.
    fn in_lane(&mut self, tenant: TenantId, change: impl FnOnce(&mut Lane, usize)) {
        let Some(Place { lane, slot }) = self.place(tenant) else { return };
        change(&mut self.lanes[lane], slot);
        self.wakes.set_time(lane, self.now);
        if self.lanes[lane].tenant(slot).is_drained() {
            self.governor.drained(tenant);
        }
    }

    fn follow_governor(&mut self, out: &mut Vec<Command>) {
        let now = self.now;
        while let Some(change) = self.governor.next_change() {
            self.in_lane(change.tenant, |lane, slot| lane.set_access(slot, change.access, now, out));
            if let Some(Place { lane, slot }) = self.place(change.tenant).filter(|_| change.departed) {
                self.lanes[lane].remove(slot, now);
                self.places[change.tenant.index()] = None;
                out.push(Command::Note { tenant: change.tenant, note: Note::Departed });
            }
        }
    }

    fn dispatch(&mut self, lane: usize, out: &mut Vec<Command>) -> Nanos {
        let (lane, now) = (&mut self.lanes[lane], self.now);
        while let Some(slot) = lane.timers.due(now) {
            lane.update(slot, now, |tenant| tenant.on_timer(now));
            lane.replan_soon();
        }
        let wake = if self.config.policy == Policy::Sliced {
            let wake = slicing::dispatch(lane, now, &mut self.grant_ids, out);
            standing::review(lane, out);
            wake
        } else {
            unsliced::dispatch(lane, now, &mut self.grant_ids, out);
            Nanos::MAX
        };
        wake.min(lane.timers.time())
    }
}
