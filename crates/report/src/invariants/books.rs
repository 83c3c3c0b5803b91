//! Follows the log: the tenants, their grants in flight, and the time that each lane has lost.

use std::collections::BTreeMap;

use cotenant_core::{
    Bytes, Command, Config, Event, Grant, GrantId, JobId, Losses, Nanos, Note, Ratio, ReleaseCause, Rhythm,
    SmCount, Step, TenantId, Terms,
};

use super::tenant::{Flight, Job, Memory, Tenant};
use super::tenants::Tenants;
use super::violation::{Promise, Violations, require};
use super::{demand, jobs, memory};
use crate::worth::PieceTable;

/// How long a tenant whose launch failed may be left to rest.
const REST: Nanos = Nanos::millis(1);
/// A grant that takes no more than this much of its estimate is on time.
const ON_TIME: Ratio = Ratio::percent(102);
/// So is a program that has the card to itself for no more than this much of the work that it gets done.
const METERED: Ratio = Ratio::percent(105);

/// Tenants that compete for the same SMs.
#[derive(Debug, Default)]
pub(super) struct Lane {
    pub(super) members: Vec<TenantId>,
    /// How many of them have a deadline or a floor.
    pub(super) promises: usize,
    /// All the time lost to what the scheduler does not control.
    pub(super) lost: Nanos,
    /// Until when each of these programs launches beside those that have the SMs.
    sharers: BTreeMap<TenantId, Nanos>,
    /// Until when those did that have stopped.
    was_shared_until: Nanos,
    /// The last step that came late, and by how much.
    pub(super) stall: (Nanos, Nanos),
    last_to_end: Option<TenantId>,
}

impl Lane {
    fn shared_until(&self) -> Nanos {
        self.sharers.values().copied().fold(self.was_shared_until, Nanos::max)
    }

    fn stop_sharing(&mut self, id: TenantId, now: Nanos) {
        if let Some(until) = self.sharers.remove(&id) {
            self.was_shared_until = self.was_shared_until.max(until.min(now));
        }
    }
}

/// The state of a run, as far as its log has come.
#[derive(Debug)]
pub(super) struct Books {
    pub(super) config: Config,
    pub(super) now: Nanos,
    pub(super) tenants: Tenants,
    pub(super) lanes: Vec<Lane>,
    lane_numbers: BTreeMap<u32, usize>,
    next_grant: GrantId,
    pub(super) outsiders: Bytes,
    /// Whether its governor went by priority alone, whatever the terms default to.
    pub(super) by_priority_alone: bool,
    /// When the governor must next be looked at: at once if a step touches memory.
    pub(super) governor_due: Nanos,
}

impl Books {
    pub(super) fn new(config: Config) -> Self {
        let (tenants, lanes, lane_numbers, now, outsiders) = Default::default();
        Self {
            config,
            now,
            tenants,
            lanes,
            lane_numbers,
            next_grant: GrantId(0),
            outsiders,
            by_priority_alone: false,
            governor_due: now,
        }
    }

    pub(super) fn begin_step(&mut self, step: &Step, violations: &mut Violations) {
        violations.now = step.at;
        if step.at < self.now {
            violations.add(Promise::Bookkeeping, None, format_args!("goes back in time from {}", self.now));
        }
        self.now = step.at.max(self.now);
        let arrival = |event: &Event| if let Event::Arrived { at, .. } = *event { Some(at) } else { None };
        let first = step.events.iter().filter_map(arrival).min().unwrap_or(self.now);
        // A scheduler must allow for the time that it takes to hear of a job, but not for a stalled host.
        let lateness = self.now - first - self.config.handover;
        if !lateness.is_zero() {
            self.lanes
                .iter_mut()
                .for_each(|lane| (lane.lost, lane.stall) = (lane.lost + lateness, (step.at, lateness)));
        }
    }

    /// An event that names no present tenant or grant is ignored, as the scheduler must ignore it.
    pub(super) fn event(&mut self, event: &Event, violations: &mut Violations) -> Option<()> {
        let (now, tenants) = (self.now, &mut self.tenants);
        if !matches!(
            event,
            Event::Arrived { .. }
                | Event::Finished { .. }
                | Event::Needs { .. }
                | Event::JobEnded { .. }
                | Event::Request { .. }
                | Event::StepDeadline { .. }
        ) {
            self.governor_due = Nanos::ZERO;
        }
        match *event {
            Event::Declared { tenant, ref terms } => self.declare(tenant, terms),
            Event::Outsiders { bytes } => self.outsiders = bytes,
            Event::Arrived { tenant, at, size } => arrive(tenants.touch(tenant)?, at.min(now), size, now),
            Event::Finished { tenant, grant, worth, ref losses } => {
                let (tenant, flight) = self.end_grant(tenant, grant, worth, losses, violations)?;
                tenant.done += worth.unwrap_or(flight.work.worth);
                let (pieces, position) = (tenant.pieces, tenant.position(flight.job)?);
                let job = &mut tenant.jobs[position];
                job.finished = job.finished.saturating_add(flight.work.count);
                job.over |= pieces > 0 && job.finished >= pieces;
                if job.failed {
                    tenant.rests_until = now + REST;
                }
            }
            Event::GrantFailed { tenant, grant } => {
                let (tenant, flight) = self.end_grant(tenant, grant, None, &Losses::default(), violations)?;
                let (lane, position) = (tenant.lane, tenant.position(flight.job));
                tenant.rests_until = now + REST;
                position.into_iter().for_each(|position| tenant.jobs[position].failed = true);
                self.lanes[lane].lost += flight.work.estimate + REST;
            }
            Event::Needs { tenant, span, sms, beside } => {
                let tenant = tenants.touch(tenant)?;
                self.lanes[tenant.lane].stop_sharing(tenant.id, now);
                if beside {
                    self.lanes[tenant.lane].sharers.insert(tenant.id, now + span);
                }
                tenant.paused = sms == Some(SmCount::ZERO);
                if !tenant.paused && span > tenant.longest_launch {
                    tenant.longest_launch = span;
                    tenant.measure();
                }
            }
            Event::Retimed { tenant, ref pieces, .. } => {
                let tenant = tenants.touch(tenant).filter(|it| !it.is_listed())?;
                tenant.table = PieceTable::new(pieces);
                tenant.measure();
            }
            Event::JobEnded { tenant, .. } => {
                let tenant = self.void_grants(tenant)?;
                tenant.paused = false;
                tenant.jobs.iter_mut().find(|job| !job.over)?.over = true;
                let (id, lane) = (tenant.id, tenant.lane);
                self.lanes[lane].stop_sharing(id, now);
            }
            Event::Crashed { tenant } => {
                let tenant = self.void_grants(tenant)?;
                tenant.leave(now);
                tenant.crashed = true;
                // Its kernels may still hold the card.
                let (lane, piece) = (tenant.lane, tenant.lengths.piece);
                self.lanes[lane].lost += piece.max(self.config.slice) * 2;
            }
            // The commands of this step may still end the job before, so the checker takes up a deadline after them.
            Event::StepDeadline { .. } | Event::Serves { .. } | Event::Request { .. } => {}
            Event::Left { tenant } => tenants.touch(tenant)?.leave(now),
            Event::Revised { tenant, ref vram } => {
                tenants.touch(tenant)?.revise(vram, self.by_priority_alone)
            }
            Event::Observed { tenant, bytes } => tenants.touch(tenant)?.observed = bytes,
            Event::Reprioritised { tenant, priority } => tenants.touch(tenant)?.terms.priority = priority,
            Event::Activity { tenant, .. }
            | Event::Asked { tenant, .. }
            | Event::Evict { tenant }
            | Event::KeptOut { tenant }
            | Event::Wake { tenant } => demand::follow(tenants.touch(tenant)?, event),
            Event::Joined { tenant }
            | Event::Adopted { tenant, .. }
            | Event::Loaded { tenant }
            | Event::LoadFailed { tenant, .. }
            | Event::Released { tenant }
            | Event::ReleaseFailed { tenant } => memory::follow(tenants.touch(tenant)?, event, now),
        }
        Some(())
    }

    /// Gives a language model's next step its deadline.
    pub(super) fn set_step_deadline(&mut self, event: &Event) -> Option<()> {
        let Event::StepDeadline { tenant, deadline } = *event else { return None };
        self.tenants.touch(tenant)?.terms.deadline.as_mut().map(|it| *it = deadline)
    }

    fn declare(&mut self, id: TenantId, terms: &Terms) {
        if id.0 < TenantId::LIMIT && self.tenants.get(&id).is_none() {
            let lane = *self.lane_numbers.entry(terms.lane).or_insert(self.lanes.len());
            let mut tenant = Tenant::new(id, terms, lane);
            tenant.revise(&terms.vram, self.by_priority_alone);
            self.lanes.resize_with(self.lane_numbers.len(), Lane::default);
            self.lanes[lane].members.push(id);
            self.lanes[lane].promises += usize::from(tenant.has_promise());
            self.tenants.insert(tenant);
        }
    }

    /// Takes a grant off the card. What it overran by is lost, unless that was for sharing the SMs, which the
    /// scheduler chose. The simulator tells how long that took, but is not believed of a program, so that its log is
    /// judged as a daemon's is. There the sharers are taken to halve it, and time alone that got no work done is lost too.
    fn end_grant(
        &mut self,
        id: TenantId,
        grant: GrantId,
        worth: Option<Nanos>,
        losses: &Losses,
        violations: &mut Violations,
    ) -> Option<(&mut Tenant, Flight)> {
        let tenant = self.tenants.touch(id)?;
        let position = tenant.flights.iter().position(|it| it.id == grant)?;
        require!(
            violations,
            Bookkeeping,
            tenant,
            position == 0,
            "ended grant {} before an earlier one",
            grant.0
        );
        let flight = tenant.flights.remove(position)?;
        let is_told = tenant.is_listed() && !losses.is_none();
        let shared = if is_told { losses.blocks + losses.processes } else { tenant.crowded / 2 };
        let handover = if flight.granted >= tenant.began { self.config.handover } else { Nanos::ZERO };
        let (time, expected) = (self.now - tenant.began - handover, flight.work.estimate);
        let has_switched = self.lanes[tenant.lane].last_to_end.replace(id) != Some(id);
        let (took, alone) =
            (time - shared, if has_switched { time } else { self.now - tenant.began } - tenant.crowded);
        let had_company = tenant.began < self.lanes[tenant.lane].shared_until();
        (tenant.began, tenant.crowded) = (self.now, Nanos::ZERO);
        self.lanes[tenant.lane].lost += took - expected * ON_TIME;
        if let Some(worth) = worth {
            // Work is measured in lumps, so one grant may be credited with the last one's.
            let (used, ahead) = (alone.min(expected), tenant.ahead + worth * METERED);
            self.lanes[tenant.lane].lost += used - ahead;
            // A foreground may have launched far ahead while it was not held.
            let past = (alone - handover).max(worth - tenant.lengths.piece) - expected * ON_TIME;
            tenant.misused[1] += if tenant.is_foreground() { Nanos::ZERO } else { past };
            // Kernels may wait for their own copy, and that for another tenant's.
            let job = tenant.table.whole_job();
            let is_excused = had_company || job.idle * 3 > job.estimate;
            tenant.misused[1] += if is_excused { Nanos::ZERO } else { used - ahead - losses.blocks };
            tenant.ahead = (ahead - used).min(tenant.lengths.piece.max(self.config.slice) * 2);
        } else if tenant.is_listed() && took > expected * tenant.slowdown {
            tenant.slowdown = Ratio::of(took, expected.max(Nanos(1)));
            tenant.measure();
        }
        Some((tenant, flight))
    }

    /// Forgets a tenant's grants in flight, but not what they had overrun by.
    pub(super) fn void_grants(&mut self, id: TenantId) -> Option<&mut Tenant> {
        let tenant = self.tenants.touch(id)?;
        if let Some(first) = tenant.flights.front() {
            self.lanes[tenant.lane].lost +=
                self.now - tenant.began - first.work.estimate - self.config.handover;
            tenant.flights.clear();
        }
        Some(tenant)
    }

    pub(super) fn command(&mut self, command: &Command, violations: &mut Violations) {
        if let Command::Note { note: Note::Draining { by }, .. }
        | Command::Release { cause: ReleaseCause::EvictedFor(by), .. } = command
            && let Some(request) = self.tenants.get_mut(by)
        {
            request.demand.has_room_made = true;
        }
        let (Command::Run(Grant { tenant: id, .. })
        | Command::Load { tenant: id, .. }
        | Command::Release { tenant: id, .. }
        | Command::Note { tenant: id, .. }) = *command;
        let (now, governor_due) = (self.now, std::mem::take(&mut self.governor_due));
        let Some(tenant) = self.tenants.touch(id) else {
            return violations.add(
                Promise::Bookkeeping,
                None,
                format_args!("commands tenant {}, which is not there", id.0),
            );
        };
        match *command {
            Command::Load { bytes, .. } => return memory::load(tenant, bytes, now, violations),
            Command::Release { cause, bytes, .. } => {
                return memory::release(tenant, (cause, bytes), now, violations);
            }
            Command::Run(ref grant) => {
                require!(
                    violations,
                    Bookkeeping,
                    tenant,
                    grant.id == self.next_grant,
                    "got grant {} out of turn",
                    grant.id.0
                );
                self.next_grant = GrantId(grant.id.0.saturating_add(1));
                jobs::granted(tenant, grant, violations);
                start_grant(tenant, grant, now);
            }
            Command::Note { ref note, .. } => match *note {
                Note::Renewed { job } => {
                    let due = tenant.terms.rhythm == Rhythm::Backlogged && job == tenant.next_job;
                    require!(
                        violations,
                        Bookkeeping,
                        tenant,
                        due,
                        "was given job {}, which is not its next",
                        job.0
                    );
                    arrive(tenant, now, Ratio::ONE, now);
                }
                Note::Completed { job, arrived } => jobs::completed(tenant, job, arrived, violations),
                Note::Dropped { job, arrived, cause } => {
                    jobs::dropped(tenant, (job, arrived), cause, violations)
                }
                Note::Unheld { until } if !tenant.is_listed() => tenant.unheld_until = until,
                Note::Departed => return self.depart(id, violations),
                _ => return memory::take_note(tenant, note, now, violations),
            },
        }
        self.governor_due = governor_due;
    }

    fn depart(&mut self, id: TenantId, violations: &mut Violations) {
        let now = self.now;
        let Some(tenant) = self.void_grants(id) else { return };
        // The scheduler may have forgotten it before it heard of a job that came in this step.
        let clear = tenant.going
            && tenant.jobs.iter().all(|job| job.heard == now)
            && matches!(tenant.memory, Memory::Absent | Memory::Waiting);
        require!(violations, Bookkeeping, tenant, clear, "departed without leaving, or with jobs or memory");
        let (lane, has_promise) = (tenant.lane, tenant.has_promise());
        self.lanes[lane].members.retain(|&other| other != id);
        self.lanes[lane].stop_sharing(id, now);
        self.lanes[lane].promises -= usize::from(has_promise);
        self.tenants.remove(id);
    }
}

fn arrive(tenant: &mut Tenant, arrived: Nanos, size: Ratio, heard: Nanos) {
    tenant.jobs.push_back(Job { id: tenant.next_job, arrived, heard, size, ..Job::default() });
    (tenant.next_job, tenant.queued) = (JobId(tenant.next_job.0 + 1), tenant.queued + 1);
    if size > tenant.size {
        tenant.size = size;
        tenant.measure();
    }
}

/// Listed pieces are held to their terms, whatever the scheduler expects of them. Without any, the span is an order.
fn start_grant(tenant: &mut Tenant, grant: &Grant, now: Nanos) {
    if tenant.flights.is_empty() {
        (tenant.began, tenant.crowded) = (now, Nanos::ZERO);
    }
    let work = if tenant.is_listed() { tenant.table.sum(grant) } else { PieceTable::span_of(grant) };
    tenant.flights.push_back(Flight { id: grant.id, job: grant.job, granted: now, work });
}
