//! The running account of one tenant.

use std::collections::VecDeque;
use std::sync::Arc;

use cotenant_core::{DropCause, GrantId, Ground, JobId, Losses, Nanos, PieceRun, Ratio, TenantId, Terms};

use super::blame::{Blame, Case, Lane, Service, Split, Turn};
use super::latency::Latencies;
use super::memory::Holding;
use super::story::{Happening, Stint, Story};
use super::window::Windows;
use crate::worth::PieceTable;
use crate::{Cause, TenantResults};

/// Deadlines of dropped jobs kept one by one; further ones that lie close together count as the earliest of them.
const EXACT_DEADLINES: usize = 1 << 14;

/// A grant in flight.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flight {
    pub(super) id: GrantId,
    pub(super) job: JobId,
    pub(super) granted: Nanos,
    pub(super) sum: PieceRun,
    pub(super) cause: Cause,
    pub(super) ground: Ground,
}

/// A job that has not ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) id: JobId,
    pub(super) arrived: Nanos,
    /// The step that told of it.
    heard: Nanos,
}

/// Dropped jobs whose deadlines have yet to pass, since the run may end before they do.
#[derive(Clone, Debug)]
struct Doomed {
    due: Nanos,
    jobs: u64,
    for_floors: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Account {
    pub(super) id: TenantId,
    /// Its place in the order of declaration.
    pub(super) serial: u64,
    pub(super) name: Arc<str>,
    pub(super) terms: Terms,
    pub(super) lane: usize,
    pub(super) pieces: PieceTable,
    pub(super) counts: TenantResults,
    pub(super) holding: Holding,
    pub(super) latencies: Latencies,
    pub(super) blame: Blame,
    pub(super) flights: VecDeque<Flight>,
    /// In order.
    pub(super) jobs: VecDeque<Job>,
    doomed: VecDeque<Doomed>,
    windows: Windows,
    service: Service,
    /// When its last grant ended.
    free_at: Nanos,
    /// When its last job that had run ended.
    served_at: Nanos,
    resident: bool,
    /// Its last stretch without memory; the end is the largest time while that lasts.
    absence: (Nanos, Nanos),
}

impl Account {
    pub(super) fn new(id: TenantId, serial: u64, terms: &Terms, lane: usize, now: Nanos) -> Self {
        let counts = TenantResults {
            name: terms.name.clone(),
            granted_sms: terms.sms.0,
            priority: terms.priority,
            deadline_ms: terms.deadline.map(Nanos::as_millis),
            floor_pct: terms.floor.map(as_percent),
            window_ms: terms.window.as_millis(),
            ..TenantResults::default()
        };
        Self {
            id,
            serial,
            name: terms.name.as_str().into(),
            terms: Terms { pieces: Vec::new(), ..terms.clone() },
            lane,
            pieces: PieceTable::new(&terms.pieces),
            counts,
            holding: Holding::default(),
            latencies: Latencies::default(),
            blame: Blame::default(),
            flights: VecDeque::new(),
            jobs: VecDeque::new(),
            doomed: VecDeque::new(),
            windows: Windows::new(terms.window.max(Nanos(1))),
            service: Service::default(),
            free_at: now,
            served_at: now,
            resident: false,
            absence: (now, Nanos::MAX),
        }
    }

    #[inline]
    pub(super) fn set_resident(&mut self, resident: bool, now: Nanos) {
        if std::mem::replace(&mut self.resident, resident) == resident {
            return;
        }
        self.absence = if resident { (self.absence.0, now) } else { (now, Nanos::MAX) };
        if resident && !self.jobs.is_empty() { self.windows.resume(now) } else { self.windows.pause(now) }
    }

    /// Whether it has had its memory and has work, but has finished none of it.
    pub(super) fn never_ran(&self) -> bool {
        self.resident && self.windows.done().is_zero() && self.flights.is_empty() && !self.jobs.is_empty()
    }

    pub(super) fn arrive(&mut self, at: Nanos, now: Nanos) {
        self.jobs.push_back(Job { id: JobId(self.counts.arrived), arrived: at, heard: now });
        self.counts.arrived += 1;
        if self.resident {
            self.windows.resume(at.max(self.absence.1));
        }
    }

    /// The stretch for which `flight` has had the tenant's stream, up to `now`.
    #[inline]
    pub(super) fn turn(&self, flight: &Flight, now: Nanos) -> Turn {
        let (who, tenant, from) = (self.serial, self.id, flight.granted.max(self.free_at));
        Turn { who, tenant, first_grant: flight.id, from, until: now, cause: flight.cause }
    }

    /// Takes a grant off the card, finished with `losses` or else failed.
    #[inline]
    pub(super) fn land(
        &mut self,
        flight: &Flight,
        losses: Option<&Losses>,
        lane: &mut Lane,
        story: &mut Story,
        now: Nanos,
    ) {
        lane.record(self.turn(flight, now));
        if flight.ground == Ground::Floor {
            lane.floors_in_flight -= 1;
            lane.floor_ended = now;
        }
        if let Some(losses) = losses {
            self.credit(flight, losses, now);
        }
        story.tell(|| {
            let PieceRun { worth: work, traffic, .. } =
                losses.map_or(PieceRun::timed(0, Nanos::ZERO), |_| flight.sum);
            Happening::Ran(Stint {
                work,
                traffic,
                least_window: self.windows.take_recent(),
                ..Stint::of(self, flight, now)
            })
        });
        self.free_at = now;
    }

    #[inline]
    fn credit(&mut self, flight: &Flight, losses: &Losses, now: Nanos) {
        self.windows.credit(now, flight.sum.worth);
        if self.service.job != flight.job {
            self.service = Service { job: flight.job, ..Service::default() };
        }
        self.service.last_grant = flight.id;
        self.service.took += now - flight.granted.max(self.free_at);
        self.service.worth += flight.sum.worth;
        self.service.estimate += flight.sum.estimate;
        self.service.losses.bandwidth += losses.bandwidth;
        self.service.losses.blocks += losses.blocks;
        self.service.losses.power += losses.power;
        self.service.losses.processes += losses.processes;
    }

    /// The oldest job, if its deadline has passed by `now`.
    pub(super) fn overdue(&self, now: Nanos) -> Option<(JobId, Nanos)> {
        let front = self.jobs.front()?;
        (front.arrived + self.terms.deadline? <= now).then_some((front.id, front.arrived))
    }

    /// What the tenant itself knows of a late job that has not yet been ended.
    pub(super) fn case(&self, job: JobId, arrived: Nanos, now: Nanos) -> Case {
        let front = self.jobs.front().filter(|front| front.id == job);
        let first = if front.is_some() { arrived.max(self.served_at).min(now) } else { arrived };
        let unserved = Service { last_grant: GrantId(u64::MAX), ..Service::default() };
        let served = self.service.job == job && !self.service.worth.is_zero();
        let service = if served { self.service } else { unserved };
        let running = self.flights.front().map_or(Nanos::ZERO, |flight| now - self.turn(flight, now).from);
        let own_flight = self.flights.front().filter(|flight| flight.job == job);
        let waited = match front {
            Some(front) => (now - first.max(front.heard) - service.took - running, Cause::Held),
            None => (now - first, Cause::OwnBacklog),
        };
        let newest = self.jobs.back().map_or(arrived, |job| job.arrived);
        Case {
            job,
            arrived,
            first,
            ended: now,
            deadline: self.terms.deadline.unwrap_or(Nanos::MAX),
            gap: (newest - arrived) / (self.jobs.len() as u64).saturating_sub(1),
            service,
            under_way: own_flight.map_or(Nanos::ZERO, |flight| flight.sum.worth.min(running)),
            waited,
            absent: self.absence.1.min(now) - self.absence.0.max(first),
            rivals: Split::default(),
        }
    }

    pub(super) fn complete(&mut self, job: JobId, now: Nanos) {
        self.counts.completed += 1;
        self.served_at = now;
        self.end(job, now);
    }

    pub(super) fn drop_job(&mut self, job: JobId, arrived: Nanos, cause: DropCause, lane: &Lane, now: Nanos) {
        let drops = &mut self.counts.drops;
        *match cause {
            DropCause::QueueFull => &mut drops.queue_full,
            DropCause::Replaced => &mut drops.replaced,
            DropCause::Shed => &mut drops.shed,
            DropCause::Failed => &mut drops.failed,
            DropCause::Evicted => &mut drops.evicted,
            DropCause::TenantGone => &mut drops.tenant_gone,
        } += 1;
        self.counts.dropped += 1;
        if let Some(deadline) = self.terms.deadline {
            let crowded_out = matches!(cause, DropCause::QueueFull | DropCause::Replaced);
            let for_floor = cause == DropCause::Shed || (crowded_out && lane.floor_ran_after(arrived));
            self.doom(
                Doomed { due: arrived + deadline, jobs: 1, for_floors: for_floor.into() },
                deadline,
                now,
            );
        }
        self.end(job, now);
    }

    fn doom(&mut self, job: Doomed, deadline: Nanos, now: Nanos) {
        let crowded = self.doomed.len() >= EXACT_DEADLINES;
        match self.doomed.back_mut() {
            Some(last) if crowded && job.due - last.due <= deadline / EXACT_DEADLINES as u64 => {
                last.jobs += job.jobs;
                last.for_floors += job.for_floors;
            }
            _ => self.doomed.push_back(job),
        }
        while let Some(passed) = self.doomed.front().filter(|it| it.due <= now) {
            self.counts.deadline_misses += passed.jobs;
            self.counts.misses_for_floors += passed.for_floors;
            self.doomed.pop_front();
        }
    }

    /// Jobs left over at its departure came later in the same step, when the scheduler had forgotten it.
    pub(super) fn forget_unheard_jobs(&mut self) {
        self.counts.arrived -= self.jobs.drain(..).count() as u64;
    }

    /// Whether its results could still change after `now`, though it has left.
    pub(super) fn awaits_deadlines(&self, now: Nanos) -> bool {
        self.doomed.iter().any(|it| it.due > now)
    }

    fn end(&mut self, job: JobId, now: Nanos) {
        if self.jobs.front().is_some_and(|first| first.id == job) {
            self.jobs.pop_front();
        } else if let Ok(position) = self.jobs.binary_search_by_key(&job, |it| it.id) {
            self.jobs.remove(position);
        }
        if self.jobs.is_empty() {
            self.windows.pause(now);
        }
    }

    /// Its results, if the run ends at `now`.
    pub(super) fn results(&self, lane: &Lane, now: Nanos) -> TenantResults {
        let mut results = self.counts.clone();
        for passed in self.doomed.iter().filter(|it| it.due <= now) {
            results.deadline_misses += passed.jobs;
            results.misses_for_floors += passed.for_floors;
        }
        if let Some(deadline) = self.terms.deadline {
            for &Job { arrived, .. } in self.jobs.iter().filter(|job| job.arrived + deadline <= now) {
                results.deadline_misses += 1;
                results.misses_for_floors += u64::from(self.resident && lane.floor_ran_after(arrived));
            }
        }
        let least = self.windows.least(now).map(|work| Ratio::of(work, self.terms.window.max(Nanos(1))));
        results.latency_ms = self.latencies.summary();
        results.progress_pct = progress(self.windows.done(), now);
        results.min_window_progress_pct = least.map(as_percent);
        results.floor_held = least.zip(self.terms.floor).map(|(least, floor)| least >= floor);
        results.explanation = self.blame.explanation();
        results
    }

    pub(super) fn work_done(&self) -> Nanos {
        self.windows.done()
    }
}

pub(super) fn progress(work: Nanos, passed: Nanos) -> Option<f64> {
    (!passed.is_zero()).then(|| as_percent(Ratio::of(work, passed)))
}

fn as_percent(ratio: Ratio) -> f64 {
    ratio.0 as f64 / 1e4
}
