//! Follows the log, and checks that its books balance.

use std::collections::BTreeMap;

use cotenant_core::{
    Bytes, Command, Config, DropCause, Event, Grant, GrantId, Ground, JobId, Nanos, Note, Queue, Ratio,
    ReleaseCause, Rhythm, TenantId, Terms,
};

use super::lane::Lane;
use super::roll::Roll;
use super::tenant::{Flight, Job, Memory, Tenant};
use super::{Charges, Promise, require};

/// How long a tenant whose launch failed may be left to rest.
const REST: Nanos = Nanos::millis(1);

/// The state of a run, as far as its log has come.
#[derive(Debug)]
pub(super) struct Books {
    pub(super) config: Config,
    pub(super) now: Nanos,
    pub(super) tenants: Roll,
    pub(super) lanes: Vec<Lane>,
    lane_numbers: BTreeMap<u32, usize>,
    pub(super) next_grant: GrantId,
    pub(super) outsiders: Bytes,
    /// How late this step is, as its arrivals show.
    lateness: Nanos,
    /// Tenants that rest after a failed launch.
    resting: Vec<TenantId>,
    /// When the governor must next be looked at: at once if a step touches memory.
    pub(super) governor_due: Nanos,
}

impl Books {
    pub(super) fn new(config: Config) -> Self {
        let (tenants, lanes, lane_numbers, resting, now) = Default::default();
        Self {
            config,
            now,
            tenants,
            lanes,
            lane_numbers,
            next_grant: GrantId(0),
            outsiders: Bytes::ZERO,
            lateness: now,
            resting,
            governor_due: now,
        }
    }

    pub(super) fn lane_of(&self, tenant: &Tenant) -> &Lane {
        &self.lanes[tenant.lane]
    }

    pub(super) fn of<'a>(&'a self, list: &'a [TenantId]) -> impl Iterator<Item = &'a Tenant> + Clone {
        list.iter().map(|id| &self.tenants[id])
    }

    fn seat(&mut self, tenant: TenantId) -> Option<(&mut Tenant, &mut Lane)> {
        let tenant = self.tenants.touch(tenant)?;
        let lane = &mut self.lanes[tenant.lane];
        lane.touched = true;
        Some((tenant, lane))
    }

    pub(super) fn begin_step(&mut self, now: Nanos, charges: &mut Charges) {
        if now < self.now {
            charges.add(Promise::Bookkeeping, None, format_args!("goes back in time from {}", self.now));
        }
        (self.now, self.lateness) = (now.max(self.now), Nanos::ZERO);
        self.lanes.iter_mut().for_each(|lane| lane.touched = false);
    }

    pub(super) fn begin_commands(&mut self) {
        if !self.lateness.is_zero() {
            self.lanes.iter_mut().for_each(|lane| lane.lost += self.lateness);
        }
        let now = self.now;
        for id in std::mem::take(&mut self.resting) {
            let Some((tenant, _)) = self.seat(id) else { continue };
            tenant.rests_until.take_if(|until| *until <= now);
            if tenant.rests_until.is_some() {
                self.resting.push(id);
            }
        }
    }

    /// An event that names no present tenant or grant is ignored, as the scheduler must ignore it.
    pub(super) fn event(&mut self, event: &Event, charges: &mut Charges) -> Option<()> {
        let now = self.now;
        if !matches!(event, Event::Arrived { .. } | Event::Finished { .. }) {
            self.governor_due = Nanos::ZERO;
        }
        match *event {
            Event::Declared { tenant, ref terms } => self.declare(tenant, terms),
            Event::Outsiders { bytes } => self.outsiders = bytes,
            Event::Arrived { tenant, at, size } => self.arrive(tenant, at.min(now), size)?,
            Event::Finished { tenant, grant, .. } => self.end_grant(tenant, grant, true, charges)?,
            Event::GrantFailed { tenant, grant } => self.end_grant(tenant, grant, false, charges)?,
            Event::Spent { tenant, grant, worth } => {
                self.seat(tenant)?.1.flights.iter_mut().find(|flight| flight.id == grant)?.worth = worth;
                self.end_grant(tenant, grant, true, charges)?;
            }
            Event::Needs { tenant, span } => self.seat(tenant)?.0.need = span,
            Event::Retimed { tenant, ref pieces, .. } => {
                self.seat(tenant)?.0.longest_piece = pieces.iter().map(|run| run.estimate).max()?;
            }
            Event::JobEnded { tenant } => {
                self.void_grants(tenant)?;
                self.seat(tenant)?.0.jobs.front_mut()?.over = true;
            }
            Event::Crashed { tenant } => {
                self.void_grants(tenant)?;
                let tenant = self.seat(tenant)?.0;
                tenant.leave(now);
                tenant.crashed = true;
            }
            Event::Left { tenant } => self.seat(tenant)?.0.leave(now),
            Event::Revised { tenant, ref vram } => {
                let tenant = self.seat(tenant)?.0;
                (tenant.terms.vram, tenant.reserved) = (vram.clone(), vram.bytes);
            }
            Event::Observed { tenant, bytes } => self.seat(tenant)?.0.observed = bytes,
            Event::Joined { tenant }
            | Event::Adopted { tenant, .. }
            | Event::Loaded { tenant }
            | Event::LoadFailed { tenant, .. }
            | Event::Released { tenant }
            | Event::ReleaseFailed { tenant } => move_memory(self.seat(tenant)?.0, event, now),
        }
        Some(())
    }

    fn declare(&mut self, id: TenantId, terms: &Terms) {
        if id.0 < TenantId::LIMIT && self.tenants.get(&id).is_none() {
            let lane = *self.lane_numbers.entry(terms.lane).or_insert(self.lanes.len());
            self.lanes.resize_with(self.lane_numbers.len(), Lane::default);
            self.lanes[lane].seat(id, terms);
            self.tenants.insert(Tenant::new(id, terms, lane));
        }
    }

    fn arrive(&mut self, tenant: TenantId, arrived: Nanos, size: Ratio) -> Option<()> {
        self.lateness = self.lateness.max(self.now - arrived);
        let heard = self.now;
        let (tenant, lane) = self.seat(tenant)?;
        let (id, blocked, lost_before) = (tenant.next_job, Nanos::ZERO, lane.lost);
        let (granted, finished, over, failed) = (0, 0, false, false);
        tenant.jobs.push_back(Job {
            id,
            arrived,
            heard,
            size,
            granted,
            finished,
            over,
            failed,
            blocked,
            lost_before,
        });
        tenant.queued += 1;
        (tenant.next_job, tenant.last_arrival) = (JobId(id.0 + 1), Some(arrived));
        Some(())
    }

    fn end_grant(
        &mut self,
        id: TenantId,
        grant: GrantId,
        finished: bool,
        charges: &mut Charges,
    ) -> Option<()> {
        let (now, handover) = (self.now, self.config.handover);
        let (tenant, lane) = self.seat(id)?;
        let position = lane.flights.iter().position(|it| it.id == grant && it.tenant == id)?;
        let in_order = lane.flights.iter().take(position).all(|earlier| earlier.tenant != id);
        require!(charges, Bookkeeping, tenant, in_order, "ended grant {} before an earlier one", grant.0);
        let flight = lane.flights.remove(position)?;
        let began = flight.granted.max(lane.free_at);
        let took = now - began - if flight.granted >= lane.free_at { handover } else { Nanos::ZERO };
        let lost = if finished { took - flight.span } else { flight.span.max(now - began) + REST };
        (lane.free_at, lane.lost, lane.worst_overrun) = (now, lane.lost + lost, lane.worst_overrun.max(lost));
        if flight.ground == Ground::Floor {
            lane.floor_ended = Some(now);
        }
        // What was decided on the strength of the declared times cannot be undone once they prove short.
        lane.lost += took.min(flight.span) - flight.estimate * Ratio::percent(102);
        tenant.in_flight -= 1;
        see_stretch(tenant, now - began, flight.estimate, now);
        tenant.watch.credit(if finished { flight.worth } else { Nanos::ZERO });
        if let Some(position) = tenant.position(flight.job) {
            let job = &mut tenant.jobs[position];
            job.failed |= !finished;
            if job.failed {
                tenant.rests_until = Some(now + REST);
                tenant.watch.forfeit(now + REST * 2);
            }
            job.finished = job.finished.saturating_add(if finished { flight.pieces } else { 0 });
            job.over |= job.finished >= tenant.pieces && !tenant.terms.open_ended;
        }
        if tenant.rests_until.is_some() {
            self.resting.push(id);
        }
        if matches!(flight.ground, Ground::Spare | Ground::Pace | Ground::Slack) {
            self.note_blocking(id, &flight);
        }
        Some(())
    }

    /// Notes how long a background grant kept each anticipated job that came while it ran.
    fn note_blocking(&mut self, id: TenantId, flight: &Flight) {
        let now = self.now;
        for other in &self.lanes[self.tenants[&id].lane].foreground {
            let Some(tenant) = self.tenants.get_mut(other).filter(|it| it.since < flight.granted) else {
                continue;
            };
            if let (Rhythm::Periodic { first: Some(_), .. }, Some(job)) =
                (tenant.terms.rhythm, tenant.jobs.front_mut())
                && job.arrived > flight.granted
            {
                // A grant that was queued ahead is also late by what the one before it overran.
                (job.blocked, job.lost_before) = (now - job.arrived, job.lost_before.min(flight.lost_before));
            }
        }
    }

    fn void_grants(&mut self, id: TenantId) -> Option<()> {
        let now = self.now;
        let (tenant, lane) = self.seat(id)?;
        let spans: Nanos = lane.flights.iter().filter(|it| it.tenant == id).map(|it| it.span).sum();
        if std::mem::take(&mut tenant.in_flight) > 0 {
            // Its kernels may still hold the card, or have held it for longer than the log could show.
            lane.lost += spans.max(now - lane.free_at.max(lane.flights[0].granted));
            lane.free_at = now;
            lane.flights.retain(|flight| flight.tenant != id);
        }
        Some(())
    }

    pub(super) fn command(&mut self, command: &Command, charges: &mut Charges) {
        let (Command::Run(Grant { tenant: id, .. })
        | Command::Load { tenant: id, .. }
        | Command::Release { tenant: id, .. }
        | Command::Note { tenant: id, .. }) = *command;
        let (now, next_grant) = (self.now, self.next_grant);
        if !matches!(
            command,
            Command::Run(_)
                | Command::Note {
                    note: Note::Renewed { .. } | Note::Completed { .. } | Note::Dropped { .. },
                    ..
                }
        ) {
            self.governor_due = Nanos::ZERO;
        }
        let Some((tenant, lane)) = self.seat(id) else {
            return charges.add(
                Promise::Bookkeeping,
                None,
                format_args!("commands tenant {}, which is not there", id.0),
            );
        };
        match *command {
            Command::Run(ref grant) => {
                require!(
                    charges,
                    Bookkeeping,
                    tenant,
                    grant.id == next_grant,
                    "got grant {} out of turn",
                    grant.id.0
                );
                start_grant(tenant, lane, grant, now, charges);
                self.next_grant = GrantId(grant.id.0.saturating_add(1));
            }
            Command::Load { bytes, .. } => {
                require!(
                    charges,
                    Bookkeeping,
                    tenant,
                    tenant.memory == Memory::Waiting,
                    "was loaded without asking"
                );
                tenant.reserved = bytes;
                tenant.set_memory(Memory::Loading, now);
            }
            Command::Release { cause, .. } => release(tenant, cause, now, charges),
            Command::Note { note: Note::Renewed { job }, .. } => {
                let due = tenant.terms.rhythm == Rhythm::Backlogged && job == tenant.next_job;
                require!(charges, Bookkeeping, tenant, due, "was given job {}, which is not its next", job.0);
                self.arrive(id, now, Ratio::ONE);
            }
            Command::Note { note: Note::Departed, .. } => {
                // The scheduler may have forgotten it before it heard of a job that came in this step.
                let clear = tenant.going
                    && tenant.jobs.iter().all(|job| job.heard == now)
                    && matches!(tenant.memory, Memory::Absent | Memory::Waiting);
                require!(
                    charges,
                    Bookkeeping,
                    tenant,
                    clear,
                    "departed without leaving, or with jobs or memory"
                );
                lane.unseat(id);
                self.void_grants(id);
                self.tenants.remove(id);
            }
            Command::Note { ref note, .. } => take_note(tenant, lane, note, now, charges),
        }
    }

    pub(super) fn end_step(&self, charges: &mut Charges) {
        for tenant in self.tenants.touched() {
            let ended = tenant.jobs.front().filter(|job| job.over || (job.failed && tenant.in_flight == 0));
            require!(
                charges,
                Bookkeeping,
                tenant,
                ended.is_none(),
                "has a job that is over but was never ended"
            );
            require!(
                charges,
                Bookkeeping,
                tenant,
                !tenant.crashed || tenant.jobs.is_empty(),
                "kept jobs after its crash"
            );
            let running = tenant.jobs.iter().take_while(|job| job.granted > 0).count().max(1);
            let (waiting, bound) = (tenant.jobs.len().saturating_sub(running), queue_bound(tenant));
            require!(
                charges,
                Bookkeeping,
                tenant,
                waiting <= bound,
                "has {waiting} jobs in a queue of {bound}"
            );
        }
    }
}

fn queue_bound(tenant: &Tenant) -> usize {
    match tenant.terms.queue {
        Queue::Fifo(bound) => bound.max(1) as usize,
        Queue::Latest => 1,
    }
}

fn see_stretch(tenant: &mut Tenant, time: Nanos, estimate: Nanos, now: Nanos) {
    let stretch = Ratio::of(time, estimate.max(Nanos(1)));
    tenant.stretch.see(stretch, now);
    tenant.worst_stretch = tenant.worst_stretch.max(stretch);
}

fn move_memory(tenant: &mut Tenant, event: &Event, now: Nanos) {
    let asks_again = if tenant.going { Memory::Absent } else { Memory::Waiting };
    let memory = match (event, tenant.memory) {
        (Event::Joined { .. }, Memory::Absent) if !tenant.going => Memory::Waiting,
        (Event::Adopted { resident: false, .. }, Memory::Absent) => {
            tenant.returning = true;
            Memory::Waiting
        }
        (Event::Adopted { .. }, Memory::Absent) | (Event::Loaded { .. }, Memory::Loading) => {
            tenant.loaded_at = now;
            Memory::Resident
        }
        (Event::LoadFailed { .. }, Memory::Loading) => {
            tenant.failed_at = Some(now);
            asks_again
        }
        (Event::Released { .. }, Memory::Releasing { by, .. }) => {
            tenant.returning |= by.is_some();
            asks_again
        }
        (Event::ReleaseFailed { .. }, Memory::Releasing { by, .. }) => {
            tenant.failed_at = Some(now);
            if by.is_some() { Memory::Resident } else { Memory::Releasing { by, overdue: true } }
        }
        _ => return,
    };
    tenant.present |= tenant.memory == Memory::Absent;
    tenant.set_memory(memory, now);
}

fn start_grant(tenant: &mut Tenant, lane: &mut Lane, grant: &Grant, now: Nanos, charges: &mut Charges) {
    let Grant { id, job, ref pieces, span, ground, .. } = *grant;
    let resident = !tenant.crashed && (tenant.memory == Memory::Resident || tenant.is_draining());
    require!(charges, Bookkeeping, tenant, resident, "was granted the card while {:?}", tenant.memory);
    let next = tenant.next_in_line().map(|it| (it.id, it.granted, it.size));
    let within = !pieces.is_empty() && (tenant.terms.open_ended || pieces.end <= tenant.pieces);
    let in_order = within && next == Some((job, pieces.start, grant.size));
    require!(
        charges,
        Bookkeeping,
        tenant,
        in_order,
        "was granted pieces {pieces:?} of job {} out of order",
        job.0
    );
    if let Some(position) = tenant.position(job) {
        tenant.jobs[position].granted = pieces.end;
    }
    let sum = tenant.table.sum(grant);
    see_stretch(tenant, span, sum.estimate, now);
    tenant.in_flight += 1;
    let (pieces, estimate, worth) = (sum.count, sum.estimate, sum.worth);
    lane.flights.push_back(Flight {
        id,
        tenant: tenant.id,
        job,
        granted: now,
        lost_before: lane.lost,
        span,
        ground,
        pieces,
        estimate,
        worth,
    });
}

fn release(tenant: &mut Tenant, cause: ReleaseCause, now: Nanos, charges: &mut Charges) {
    let holds = !matches!(tenant.memory, Memory::Absent | Memory::Waiting);
    require!(charges, Bookkeeping, tenant, holds, "was released while it held nothing");
    let by = match cause {
        ReleaseCause::EvictedFor(by) => Some(by),
        ReleaseCause::Left => {
            require!(charges, Bookkeeping, tenant, tenant.going, "was released as gone, but had not left");
            None
        }
        ReleaseCause::LoadTimedOut => {
            tenant.failed_at = Some(now);
            None
        }
    };
    tenant.set_memory(Memory::Releasing { by, overdue: false }, now);
}

fn take_note(tenant: &mut Tenant, lane: &Lane, note: &Note, now: Nanos, charges: &mut Charges) {
    match (note, tenant.memory) {
        (&Note::Completed { job, arrived }, _) => {
            let unfinished = end_job(tenant, job, arrived, charges).is_some_and(|it| !it.over || it.failed);
            require!(
                charges,
                Bookkeeping,
                tenant,
                !unfinished,
                "completed job {} with pieces unfinished",
                job.0
            );
        }
        (&Note::Dropped { job, arrived, cause }, _) => {
            let founded =
                end_job(tenant, job, arrived, charges).is_none_or(|it| may_drop(tenant, lane, &it, cause));
            require!(
                charges,
                Bookkeeping,
                tenant,
                founded,
                "lost job {} as {cause:?}, which was not so",
                job.0
            );
        }
        (Note::Refused { .. }, _) => {
            (tenant.going, tenant.present) = (true, false);
            tenant.must_refuse.clear();
            if tenant.memory == Memory::Waiting {
                tenant.set_memory(Memory::Absent, now);
            }
        }
        (&Note::Draining { by }, Memory::Resident | Memory::Draining { .. }) => {
            tenant.was_victim = true;
            tenant.set_memory(Memory::Draining { by }, now);
        }
        (Note::Spared, Memory::Draining { .. }) => tenant.set_memory(Memory::Resident, now),
        (Note::ReleaseOverdue, Memory::Releasing { by, .. }) => {
            tenant.memory = Memory::Releasing { by, overdue: true }
        }
        (Note::Waiting { .. }, Memory::Waiting) => {}
        (Note::Standing { .. }, _) if tenant.terms.open_ended && tenant.is_foreground() => {}
        (_, memory) => charges.add(
            Promise::Bookkeeping,
            Some(tenant),
            format_args!("was noted {note:?} while {memory:?}"),
        ),
    }
}

fn end_job(tenant: &mut Tenant, job: JobId, arrived: Nanos, charges: &mut Charges) -> Option<Job> {
    let ended = tenant.position(job).and_then(|position| tenant.jobs.remove(position));
    require!(
        charges,
        Bookkeeping,
        tenant,
        ended.is_some(),
        "ended job {}, which had ended or never came",
        job.0
    );
    let same = ended.as_ref().is_none_or(|it| it.arrived == arrived);
    require!(charges, Bookkeeping, tenant, same, "ended job {} with another arrival time", job.0);
    ended
}

fn may_drop(tenant: &Tenant, lane: &Lane, job: &Job, cause: DropCause) -> bool {
    let latest = tenant.terms.queue == Queue::Latest;
    match cause {
        DropCause::QueueFull => !latest && job.granted == 0 && tenant.queued > queue_bound(tenant),
        DropCause::Replaced => latest && job.granted == 0 && job.id.0 + 1 < tenant.next_job.0,
        DropCause::Shed => lane.had_floor && tenant.is_foreground(),
        DropCause::Failed => job.failed,
        DropCause::Evicted => tenant.was_victim,
        // The note that refuses a tenant may follow those that drop its jobs.
        DropCause::TenantGone => tenant.going || tenant.memory == Memory::Waiting,
    }
}
