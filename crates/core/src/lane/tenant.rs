//! One tenant's jobs and grants, from arrival to completion or drop.

use std::collections::VecDeque;

use super::estimator::Estimator;
use super::footprint::Footprint;
use super::forecast::Forecast;
use super::work::Work;
use crate::governor::{Access, Change};
use crate::{
    Command, DropCause, Grant, GrantId, Ground, JobId, Nanos, Note, Queue, Ratio, Rhythm, TenantId, Terms,
};

/// A tenant whose launch failed rests this long, so that a broken one cannot spin the host.
const PAUSE_AFTER_FAILURE: Nanos = Nanos::millis(1);
/// The card is held this long past the expected end of a foreground tenant's load.
const LOAD_PATIENCE: Nanos = Nanos::millis(50);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub id: JobId,
    pub arrived: Nanos,
    pub size: Ratio,
}

/// The least that a tenant can be granted next.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// How long it should take.
    pub length: Nanos,
    /// What it holds.
    pub footprint: Footprint,
}

/// A grant that has not been seen to end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flight {
    pub id: GrantId,
    pub job: JobId,
    pub ground: Ground,
    pub footprint: Footprint,
    pub issued: Nanos,
    pub estimate: Nanos,
    pub span: Nanos,
    pub worth: Nanos,
    /// Whether nothing hinders it, so that its time says something about its pieces.
    pub is_undisturbed: bool,
}

/// A tenant, as a policy sees it.
#[derive(Debug)]
pub struct Tenant {
    pub(crate) id: TenantId,
    pub(crate) terms: Terms,
    pub(crate) access: Access,
    pub(crate) work: Work,
    pub(crate) jobs: VecDeque<Job>,
    /// All for the first job, unless that was abandoned.
    pub(crate) flights: VecDeque<Flight>,
    /// When those should have ended.
    pub(crate) busy_until: Nanos,
    /// The worth of all its grants that have ended.
    pub(crate) progress: Nanos,
    /// When the last job that others may have made late arrived, and when it ended.
    pub(crate) last_miss: Option<(Nanos, Nanos)>,
    /// How long before an anticipated job the card is cleared.
    pub(crate) lead: Nanos,
    pub(crate) forecast: Option<Forecast>,
    pub(crate) estimator: Estimator,
    /// Whether its jobs are steps that later ones build on, so that dropping one gains nothing.
    pub(crate) has_steps: bool,
    next: Option<Piece>,
    arrivals: u64,
    failed: bool,
    paused_until: Option<Nanos>,
    /// When it last ran, or began to wait.
    pub(super) unserved_since: Nanos,
    evicted: bool,
}

impl Tenant {
    pub(crate) fn new(id: TenantId, terms: Terms) -> Self {
        Self {
            id,
            access: Access::Future,
            work: Work::new(&terms),
            jobs: VecDeque::new(),
            flights: VecDeque::new(),
            busy_until: Nanos::ZERO,
            progress: Nanos::ZERO,
            last_miss: None,
            lead: Nanos::ZERO,
            forecast: Forecast::new(&terms).filter(|_| terms.deadline.is_some()),
            estimator: Estimator::default(),
            has_steps: false,
            next: None,
            arrivals: 0,
            failed: false,
            paused_until: None,
            unserved_since: Nanos::ZERO,
            evicted: false,
            terms,
        }
    }

    /// What it asked for.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Whether it has a deadline.
    pub fn is_foreground(&self) -> bool {
        self.terms.deadline.is_some()
    }

    /// See [`Event::StepDeadline`](crate::Event::StepDeadline).
    pub(crate) fn set_step_deadline(&mut self, deadline: Nanos) {
        (self.terms.deadline, self.has_steps) = (self.terms.deadline.and(Some(deadline)), true);
    }

    /// Its grants that have not been seen to end.
    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    /// The next piece of the job that it may work on now, if any is left to grant.
    pub fn next_piece(&self) -> Option<&Piece> {
        self.next.as_ref()
    }

    /// How long the part of its first job that is yet to be granted should take.
    pub fn remaining(&self) -> Nanos {
        self.jobs.front().map_or(Nanos::ZERO, |job| self.work.remaining() * self.scale(job.size))
    }

    /// How long a whole job of that `size` should take.
    pub(crate) fn job_time(&self, size: Ratio) -> Nanos {
        self.work.shape.job * self.scale(size)
    }

    /// What the estimates of a job of that `size` are multiplied by.
    pub(crate) fn scale(&self, size: Ratio) -> Ratio {
        if self.work.is_listed() { size * self.estimator.factor() } else { Ratio::ONE }
    }

    /// The job that it may work on now.
    pub(crate) fn current(&self) -> Option<&Job> {
        let may_run = match self.access {
            Access::Resident => true,
            Access::Leaving if self.is_foreground() => true,
            Access::Draining | Access::Leaving => self.work.has_begun(),
            _ => false,
        };
        self.jobs.front().filter(|_| may_run && self.paused_until.is_none())
    }

    /// When its current job came or last had the card.
    pub(crate) fn waiting_since(&self) -> Nanos {
        self.current().map_or(Nanos::ZERO, |job| job.arrived).max(self.unserved_since)
    }

    /// The deadline of its current job.
    pub(crate) fn due(&self) -> Option<Nanos> {
        Some(self.current()?.arrived + self.terms.deadline?)
    }

    /// Whether it has its memory, or is about to.
    pub(crate) fn is_present(&self) -> bool {
        !matches!(self.access, Access::Future | Access::Absent | Access::Closed)
    }

    /// Whether it is draining or leaving and has nothing more to finish.
    pub(crate) fn is_drained(&self) -> bool {
        let owed = self.work.has_begun() || self.access == Access::Leaving && !self.jobs.is_empty();
        matches!(self.access, Access::Draining | Access::Leaving) && !owed && self.flights.is_empty()
    }

    /// How long after its start a job comes to a piece that `work` hinders.
    pub(crate) fn lead_in(&self, work: &Footprint) -> Option<Nanos> {
        let phases = &self.work.phases;
        work.hinders(&phases.whole).then(|| phases.before_hindered(0, work)).flatten()
    }

    /// When the jobs that it has come to a piece that `work` hinders; `Nanos::MAX` if they do not.
    pub(crate) fn hindered_at(&self, work: &Footprint, now: Nanos) -> Nanos {
        let (Some(job), Some(lead_in)) = (self.current(), self.lead_in(work)) else { return Nanos::MAX };
        if self.flights.iter().any(|flight| work.hinders(&flight.footprint)) {
            return now;
        }
        let start = self.busy_until.max(now);
        let another_follows = self.jobs.len() > 1 || self.terms.rhythm == Rhythm::Backlogged;
        let in_the_next =
            || (another_follows && !self.work.is_paused()).then(|| start + self.remaining() + lead_in);
        self.work
            .hindered_at(work, now, start, self.scale(job.size))
            .or_else(in_the_next)
            .unwrap_or(Nanos::MAX)
    }

    /// From when it will need the card for a job that it cannot run yet, and when to stop waiting for that.
    pub(crate) fn expected(&self) -> Option<(Nanos, Nanos)> {
        let forecast = self.forecast.as_ref();
        let arrival = || forecast.and_then(|it| it.next().map(|at| (at - self.lead, at + it.patience())));
        match self.access {
            Access::Future | Access::Resident => arrival(),
            Access::Loading(ready) if self.is_foreground() && ready < Nanos::MAX => {
                let at = if self.jobs.is_empty() { arrival()?.0.max(ready) } else { ready };
                Some((at, at + LOAD_PATIENCE))
            }
            _ => None,
        }
    }

    /// Whether a foreground job of its could need the SMs with no warning.
    pub(crate) fn is_sudden(&self) -> bool {
        self.is_foreground()
            && self.access != Access::Closed
            && (self.expected().is_none() || self.work.is_paused())
    }

    /// When [`on_timer`](Self::on_timer) is due.
    pub(super) fn timer(&self) -> Nanos {
        // A floor runs whatever is believed of it, and must go on believing the worst.
        let is_unserved = self.flights.is_empty() && self.current().is_some() && self.terms.floor.is_none();
        let doubt = self.estimator.doubt().filter(|_| is_unserved).map(|doubt| self.unserved_since + doubt);
        self.paused_until.or(doubt).unwrap_or(Nanos::MAX)
    }

    pub(super) fn on_timer(&mut self, now: Nanos) {
        if self.paused_until.take().is_none() {
            self.estimator.forget();
        }
        self.unserved_since = now;
    }

    /// Stops waiting for what [`expected`](Self::expected) announced.
    pub(crate) fn give_up(&mut self, now: Nanos) {
        match (&mut self.forecast, self.access) {
            (_, Access::Loading(_)) => self.access = Access::Loading(Nanos::MAX),
            (Some(forecast), _) => forecast.skip(now),
            (None, _) => {}
        }
    }

    /// Called after every change.
    pub(super) fn find_next_piece(&mut self) {
        let job = self.current().filter(|_| !self.failed);
        self.next = job
            .zip(self.work.next())
            .map(|(job, (estimate, footprint))| Piece { length: estimate * self.scale(job.size), footprint });
    }

    /// Grants as much of the current job as fits in `budget`, and at least one piece, to begin at `start`.
    pub(super) fn grant(
        &mut self,
        id: GrantId,
        ground: Ground,
        budget: Nanos,
        now: Nanos,
        start: Nanos,
    ) -> Option<Grant> {
        let (job, footprint) = (*self.current()?, self.next?.footprint);
        let (scale, is_listed) = (self.scale(job.size), self.work.is_listed());
        let portion = self.work.take(budget / scale);
        let sized = |time: Nanos| if job.size.is_one() || !is_listed { time } else { time * job.size };
        let (span, estimate, worth) =
            (portion.estimate * scale, sized(portion.estimate), sized(portion.worth));
        let is_undisturbed = ground != Ground::Unscheduled;
        self.flights.push_back(Flight {
            id,
            job: job.id,
            ground,
            footprint,
            issued: now,
            estimate,
            span,
            worth,
            is_undisturbed,
        });
        self.busy_until = start + span;
        Some(Grant {
            id,
            tenant: self.id,
            job: job.id,
            pieces: portion.pieces,
            span,
            sms: portion.sms,
            size: job.size,
            ground,
        })
    }

    pub(crate) fn arrive(&mut self, at: Nanos, size: Ratio, out: &mut Vec<Command>) {
        if let Some(forecast) = &mut self.forecast {
            forecast.arrived(at);
        }
        let job = self.new_job(at, size);
        let started = usize::from(self.work.has_begun());
        let waiting = self.jobs.len() - started;
        if let (Queue::Latest, Some(replaced)) = (self.terms.queue, self.jobs.get(started)) {
            self.last_miss = Some((replaced.arrived, at));
        }
        match (self.access, self.terms.queue) {
            (Access::Leaving | Access::Closed, _) => return self.note_drop(job, DropCause::TenantGone, out),
            (_, Queue::Fifo(limit)) if waiting >= limit.max(1) as usize => {
                return self.note_drop(job, DropCause::QueueFull, out);
            }
            (_, Queue::Latest) => self.drop_from(started, DropCause::Replaced, out),
            (_, Queue::Fifo(_)) if self.jobs.is_empty() => self.unserved_since = at,
            (_, Queue::Fifo(_)) => {}
        }
        self.jobs.push_back(job);
    }

    /// A `flight`, no longer among its own, has ended with so much `worth`, or has failed with none.
    pub(super) fn land(&mut self, flight: &Flight, worth: Option<Nanos>, now: Nanos, out: &mut Vec<Command>) {
        self.busy_until = now + self.flights.iter().map(|it| it.span).sum();
        self.unserved_since = now;
        self.progress += worth.unwrap_or_default();
        if self.jobs.front().is_none_or(|first| first.id != flight.job) {
            return;
        }
        self.work.give_back(flight.estimate, worth.unwrap_or_default());
        self.failed |= worth.is_none();
        if self.flights.is_empty() && self.failed {
            self.paused_until = Some(now + PAUSE_AFTER_FAILURE);
            self.end_job(Some(DropCause::Failed), now, out);
        } else if self.flights.is_empty() && self.work.next().is_none() {
            self.end_job(None, now, out);
        }
    }

    /// Whether the first job is late if it ends `at` that time.
    pub(crate) fn is_late(&self, at: Nanos) -> bool {
        self.jobs.front().zip(self.terms.deadline).is_some_and(|(job, deadline)| at > job.arrived + deadline)
    }

    /// Completes the first job, or drops it for `cause`.
    pub(crate) fn end_job(&mut self, cause: Option<DropCause>, now: Nanos, out: &mut Vec<Command>) {
        let is_late = self.is_late(now);
        let Some(job) = self.jobs.pop_front() else { return };
        self.work.start_over(&self.terms);
        self.failed = false;
        if cause.map_or(is_late, |cause| cause == DropCause::Shed) {
            self.last_miss = Some((job.arrived, now));
        }
        match cause {
            Some(cause) => self.note_drop(job, cause, out),
            None => self.note(Note::Completed { job: job.id, arrived: job.arrived }, out),
        }
        self.renew(now, out);
    }

    /// Follows the governor's word on whether it may use the card.
    pub(crate) fn set_access(&mut self, change: Change, now: Nanos, out: &mut Vec<Command>) {
        let Change { access, keeps_job, .. } = change;
        let before = std::mem::replace(&mut self.access, access);
        match access {
            Access::Closed => {
                self.drop_from(0, DropCause::TenantGone, out);
                self.work.start_over(&self.terms);
            }
            Access::Leaving if !self.is_foreground() => {
                self.drop_from(usize::from(self.work.has_begun()), DropCause::TenantGone, out);
            }
            Access::Absent => {
                self.evicted |= matches!(before, Access::Resident | Access::Draining);
                if self.work.has_begun() && !keeps_job {
                    self.end_job(Some(DropCause::Evicted), now, out);
                }
            }
            Access::Resident if std::mem::take(&mut self.evicted) => {
                let deadline = self.terms.deadline.unwrap_or(Nanos::MAX);
                while self.jobs.front().is_some_and(|job| job.arrived + deadline < now) {
                    self.end_job(Some(DropCause::Evicted), now, out);
                }
            }
            _ => {}
        }
        self.unserved_since = now;
        self.renew(now, out);
    }

    fn renew(&mut self, now: Nanos, out: &mut Vec<Command>) {
        let present = !matches!(self.access, Access::Future | Access::Leaving | Access::Closed);
        if self.terms.rhythm == Rhythm::Backlogged && present && self.jobs.is_empty() {
            let job = self.new_job(now, Ratio::ONE);
            self.jobs.push_back(job);
            self.note(Note::Renewed { job: job.id }, out);
        }
    }

    fn new_job(&mut self, arrived: Nanos, size: Ratio) -> Job {
        self.arrivals += 1;
        Job { id: JobId(self.arrivals - 1), arrived, size }
    }

    fn drop_from(&mut self, position: usize, cause: DropCause, out: &mut Vec<Command>) {
        for job in self.jobs.range(position..) {
            self.note_drop(*job, cause, out);
        }
        self.jobs.truncate(position);
    }

    fn note_drop(&self, job: Job, cause: DropCause, out: &mut Vec<Command>) {
        self.note(Note::Dropped { job: job.id, arrived: job.arrived, cause }, out);
    }

    fn note(&self, note: Note, out: &mut Vec<Command>) {
        out.push(Command::Note { tenant: self.id, note });
    }
}
