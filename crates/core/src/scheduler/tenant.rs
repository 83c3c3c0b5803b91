//! One tenant's jobs, from arrival to completion or drop.

use std::collections::VecDeque;
use std::ops::Range;

use super::estimator::Estimator;
use super::forecast::Forecast;
use super::ledger::Ledger;
use super::pieces::Pieces;
use crate::analysis::{FloorPlan, Shape};
use crate::governor::Access;
use crate::{Command, DropCause, JobId, Nanos, Note, PieceRun, Queue, Ratio, Rhythm, TenantId, Terms};

/// A tenant whose launch failed rests this long, so that a broken one cannot spin the host.
const PAUSE_AFTER_FAILURE: Nanos = Nanos::millis(1);
/// The card is held this long past the expected end of a foreground tenant's load.
const LOAD_PATIENCE: Nanos = Nanos::millis(50);

#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub id: JobId,
    pub arrived: Nanos,
    pub size: Ratio,
}

#[derive(Debug)]
pub(super) struct Tenant {
    pub id: TenantId,
    pub terms: Terms,
    pub shape: Shape,
    pub access: Access,
    pub estimator: Estimator,
    pub floor: Option<FloorPlan>,
    pub ledger: Option<Ledger>,
    /// Card time received, on the clock of its priority; equal priorities take turns by it.
    pub served: Nanos,
    /// The factor that the lane's plan was made with.
    pub planned_factor: Ratio,
    /// Whether it had jobs then, if the plan depends on that.
    pub planned_busy: Option<bool>,
    /// How far past one of its arrivals a less urgent piece may run.
    pub tolerance: Nanos,
    /// The longest piece of its own that no more urgent tenant can be hurt by.
    pub harmless: Nanos,
    /// Whether the lane counts it as able to need the card unannounced.
    pub counted_sudden: bool,
    /// When the lane last ranked it.
    pub ranked_at: Nanos,
    /// Grants in flight, all of them for the first job unless that was abandoned.
    pub in_flight: u32,
    pub forecast: Option<Forecast>,
    pieces: Pieces,
    jobs: VecDeque<Job>,
    arrivals: u64,
    /// Pieces of the first job that have been granted.
    granted: u64,
    /// For an open-ended tenant: the fewest pieces that its next grant may have, and how long before an
    /// anticipated job the card is cleared.
    least: u64,
    lead: Nanos,
    failed: bool,
    paused_until: Option<Nanos>,
    unserved_since: Nanos,
    evicted: bool,
    has_run: bool,
}

impl Tenant {
    pub fn new(id: TenantId, terms: Terms) -> Self {
        let estimator = Estimator::default();
        let unlisted = [PieceRun { worth: Nanos::micros(45), ..PieceRun::timed(1, Nanos::micros(50)) }];
        let pieces = if terms.pieces.is_empty() { &unlisted[..] } else { &terms.pieces };
        Self {
            id,
            shape: Shape::of(pieces),
            access: Access::Future,
            planned_factor: estimator.factor(),
            planned_busy: None,
            estimator,
            floor: None,
            ledger: None,
            served: Nanos::ZERO,
            tolerance: Nanos::ZERO,
            harmless: Nanos::MAX,
            counted_sudden: false,
            ranked_at: Nanos::ZERO,
            in_flight: 0,
            forecast: Forecast::new(&terms).filter(|_| terms.deadline.is_some()),
            pieces: Pieces::new(pieces),
            jobs: VecDeque::new(),
            arrivals: 0,
            granted: 0,
            least: 1,
            lead: Nanos::ZERO,
            failed: false,
            paused_until: None,
            unserved_since: Nanos::ZERO,
            evicted: false,
            has_run: false,
            terms,
        }
    }

    pub fn is_foreground(&self) -> bool {
        self.terms.deadline.is_some()
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Whether it has never run, so that its estimates could be far off.
    pub fn is_untried(&self) -> bool {
        !self.has_run && !self.terms.pieces.is_empty()
    }

    /// Whether some of its first job has been granted.
    pub fn has_begun(&self) -> bool {
        self.granted > 0 || self.in_flight > 0
    }

    /// Whether its job can be dropped for a floor. A live process runs its own whatever is decided.
    pub fn may_be_shed(&self) -> bool {
        self.access == Access::Resident && !self.terms.pieces.is_empty()
    }

    /// The job that it may work on now.
    pub fn current(&self) -> Option<&Job> {
        let may_run = match self.access {
            Access::Resident => true,
            Access::Leaving if self.is_foreground() => true,
            Access::Draining | Access::Leaving => self.granted > 0,
            _ => false,
        };
        self.jobs.front().filter(|_| may_run && self.paused_until.is_none())
    }

    /// When its current job came or last had the card.
    pub fn waiting_since(&self) -> Nanos {
        self.current().map_or(Nanos::ZERO, |job| job.arrived).max(self.unserved_since)
    }

    /// The deadline of its current job.
    pub fn due(&self) -> Option<Nanos> {
        Some(self.current()?.arrived + self.terms.deadline?)
    }

    /// The time by which its current job is ranked. For a late one that is when the tenant could have
    /// caught up, or one tenant's backlog would make all of its priority late.
    pub fn ranked_by(&self, now: Nanos) -> Option<Nanos> {
        let waiting = || self.expected(self.shape.job, Ratio::ONE) * (self.jobs.len() as u64 - 1);
        self.due().map(|due| if due < now { now + self.remaining() + waiting() } else { due })
    }

    /// Whether it is draining or leaving and has nothing more to finish.
    pub fn is_drained(&self) -> bool {
        let owed = self.granted > 0 || self.access == Access::Leaving && !self.jobs.is_empty();
        matches!(self.access, Access::Draining | Access::Leaving) && !owed && self.in_flight == 0
    }

    /// How long the next piece of the current job should take; `None` if none is left to grant.
    pub fn next_piece(&self) -> Option<Nanos> {
        let job = self.current().filter(|_| !self.failed && self.granted < self.last_piece())?;
        Some(self.expected(self.pieces.estimate(self.granted) * self.least, job.size))
    }

    /// How long the rest of the first job should take.
    pub fn remaining(&self) -> Nanos {
        let rest = self.pieces.totals(self.granted.min(self.pieces.count())..self.pieces.count()).0;
        self.jobs.front().map_or(Nanos::ZERO, |job| self.expected(rest, job.size))
    }

    /// When the job after the current one came or is expected, and how long it should take.
    pub fn following(&self) -> Option<(Nanos, Nanos)> {
        let waiting = self.jobs.get(1).map(|job| (job.arrived, job.size));
        let (at, size) = waiting.or_else(|| Some((self.forecast.as_ref()?.next()?, Ratio::ONE)))?;
        Some((at, self.expected(self.shape.job, size)))
    }

    pub fn expected(&self, estimate: Nanos, size: Ratio) -> Nanos {
        sized(estimate, size) * self.estimator.factor()
    }

    /// Takes as many pieces of the current job as fit in `budget`, and at least one.
    /// Returns them with their estimate and their worth.
    pub fn take(&mut self, size: Ratio, budget: Nanos) -> (Range<u64>, Nanos, Nanos) {
        let end = self.pieces.reach(self.granted, budget / (size * self.estimator.factor()));
        let end = end.max(self.granted.saturating_add(std::mem::replace(&mut self.least, 1)));
        let pieces = self.granted..end.min(self.last_piece());
        self.granted = pieces.end;
        (self.in_flight, self.has_run) = (self.in_flight + 1, true);
        let (estimate, worth) = self.pieces.totals(pieces.clone());
        let worth = sized(worth, size);
        if let Some(ledger) = &mut self.ledger {
            ledger.grant(worth);
        }
        (pieces, sized(estimate, size), worth)
    }

    pub fn needs(&mut self, span: Nanos) {
        if self.terms.pieces.is_empty() {
            self.least = span.0.div_ceil(self.pieces.estimate(self.granted).0).max(1);
        }
    }

    pub fn retime(&mut self, pieces: &[PieceRun], lead: Nanos) {
        if self.terms.pieces.is_empty() {
            (self.shape, self.lead) = (Shape::of(pieces), lead);
        }
    }

    fn last_piece(&self) -> u64 {
        if self.terms.pieces.is_empty() { u64::MAX } else { self.pieces.count() }
    }

    /// From when it will need the card for a job that it cannot run yet, and when to stop waiting for that.
    pub fn needs_card(&self) -> Option<(Nanos, Nanos)> {
        let forecast = self.forecast.as_ref();
        let expected = || forecast.and_then(|it| it.next().map(|at| (at - self.lead, at + it.patience())));
        match self.access {
            Access::Future | Access::Resident => expected(),
            Access::Loading(ready) if self.is_foreground() => {
                let at = if self.jobs.is_empty() { expected()?.0.max(ready) } else { ready };
                Some((at, at + LOAD_PATIENCE))
            }
            _ => None,
        }
    }

    /// Stops waiting for what [`needs_card`](Self::needs_card) announced.
    pub fn give_up(&mut self, now: Nanos) {
        match (&mut self.forecast, self.access) {
            (_, Access::Loading(_)) => self.access = Access::Loading(Nanos::MAX),
            (Some(forecast), _) => forecast.skip(now),
            (None, _) => {}
        }
    }

    /// Whether a foreground job of its could become runnable with no warning.
    pub fn is_sudden(&self) -> bool {
        self.is_foreground()
            && self.access != Access::Closed
            && self.needs_card().is_none_or(|it| it.0 == Nanos::MAX)
    }

    /// When [`on_timer`](Self::on_timer) is due.
    pub fn timer(&self) -> Nanos {
        // A floor runs whatever is believed of it, and must go on believing the worst.
        let unserved = self.in_flight == 0 && self.current().is_some() && self.floor.is_none();
        let doubt = self.estimator.doubt().filter(|_| unserved).map(|doubt| self.unserved_since + doubt);
        self.paused_until.or(doubt).unwrap_or(Nanos::MAX)
    }

    pub fn on_timer(&mut self, now: Nanos) {
        if self.paused_until.take().is_none() {
            self.estimator.forget();
        }
        self.unserved_since = now;
    }

    /// Opens the floor's ledger when work starts to wait, and closes it when none does.
    pub fn keep_ledger(&mut self, now: Nanos) {
        let resident = matches!(self.access, Access::Resident | Access::Draining | Access::Leaving);
        match self.floor.filter(|_| resident && self.has_jobs()) {
            Some(plan) if self.ledger.is_none() => {
                self.ledger = Some(Ledger::open(plan, self.terms.pieces.is_empty(), now));
            }
            Some(_) => {}
            None => self.ledger = None,
        }
    }

    pub fn arrive(&mut self, at: Nanos, size: Ratio, out: &mut Vec<Command>) {
        if let Some(forecast) = &mut self.forecast {
            forecast.arrived(at);
        }
        let job = self.new_job(at, size);
        let started = usize::from(self.granted > 0);
        let waiting = self.jobs.len() - started;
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

    /// One of its grants, for `job`, has ended.
    pub fn grant_ended(&mut self, job: JobId, worth: Nanos, ok: bool, now: Nanos, out: &mut Vec<Command>) {
        self.in_flight -= 1;
        self.unserved_since = now;
        if let Some(ledger) = &mut self.ledger {
            ledger.settle(worth, ok, now);
        }
        if self.jobs.front().is_none_or(|first| first.id != job) {
            return;
        }
        self.failed |= !ok;
        if self.in_flight == 0 && self.failed {
            self.paused_until = Some(now + PAUSE_AFTER_FAILURE);
            self.end_job(Some(DropCause::Failed), now, out);
        } else if self.in_flight == 0 && self.granted == self.last_piece() {
            self.end_job(None, now, out);
        }
    }

    /// Completes the first job, or drops it for `cause`.
    pub fn end_job(&mut self, cause: Option<DropCause>, now: Nanos, out: &mut Vec<Command>) {
        let Some(job) = self.jobs.pop_front() else { return };
        (self.granted, self.least, self.failed) = (0, 1, false);
        match cause {
            Some(cause) => self.note_drop(job, cause, out),
            None => self.note(Note::Completed { job: job.id, arrived: job.arrived }, out),
        }
        self.renew(now, out);
    }

    /// Follows the governor's word on whether it may use the card.
    pub fn set_access(&mut self, access: Access, now: Nanos, out: &mut Vec<Command>) {
        let before = std::mem::replace(&mut self.access, access);
        match access {
            Access::Closed => {
                self.drop_from(0, DropCause::TenantGone, out);
                self.granted = 0;
            }
            Access::Leaving if !self.is_foreground() => {
                self.drop_from(usize::from(self.granted > 0), DropCause::TenantGone, out);
            }
            Access::Absent => {
                self.evicted |= matches!(before, Access::Resident | Access::Draining);
                if self.granted > 0 {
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

fn sized(time: Nanos, size: Ratio) -> Nanos {
    if size.is_one() { time } else { time * size }
}
