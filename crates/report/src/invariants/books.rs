//! Follows the log, and hands each event and command to the book that it belongs in.

mod grants;
mod jobs;
mod memory;

use std::collections::BTreeMap;

use cotenant_core::{
    Bytes, Command, Config, Event, Grant, GrantId, Nanos, Note, Ratio, Rhythm, TenantId, Terms,
};

use super::lane::Lane;
use super::roll::Roll;
use super::tenant::{Memory, Tenant};
use super::{Charges, Promise, require};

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
            Event::Finished { tenant, grant, worth: None, .. } => {
                self.end_grant(tenant, grant, true, charges)?
            }
            Event::GrantFailed { tenant, grant } => self.end_grant(tenant, grant, false, charges)?,
            Event::Finished { tenant, grant, worth: Some(worth), .. } => {
                self.seat(tenant)?.1.flights.iter_mut().find(|flight| flight.id == grant)?.worth = worth;
                self.end_grant(tenant, grant, true, charges)?;
            }
            Event::Needs { tenant, span, .. } => self.seat(tenant)?.0.need = span,
            Event::Retimed { tenant, ref pieces, .. } => {
                self.seat(tenant)?.0.longest_piece = pieces.iter().map(|run| run.estimate).max()?;
            }
            Event::JobEnded { tenant } => {
                self.void_grants(tenant)?;
                self.seat(tenant)?.0.jobs.iter_mut().find(|job| !job.over)?.over = true;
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
            | Event::ReleaseFailed { tenant } => memory::follow(self.seat(tenant)?.0, event, now),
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
                grants::start(tenant, lane, grant, now, charges);
                self.next_grant = GrantId(grant.id.0.saturating_add(1));
            }
            Command::Load { bytes, .. } => memory::load(tenant, bytes, now, charges),
            Command::Release { cause, .. } => memory::release(tenant, cause, now, charges),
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
            Command::Note { note: Note::Completed { job, arrived }, .. } => {
                jobs::completed(tenant, job, arrived, charges)
            }
            Command::Note { note: Note::Dropped { job, arrived, cause }, .. } => {
                jobs::dropped(tenant, lane, (job, arrived), cause, charges)
            }
            Command::Note { note: Note::Unheld { .. }, .. }
                if tenant.pieces == 0 && tenant.is_foreground() => {}
            Command::Note { ref note, .. } => memory::take_note(tenant, note, now, charges),
        }
    }
}
