//! The running account of one tenant.

use std::collections::VecDeque;
use std::sync::Arc;

use cotenant_core::{
    Bytes, DropCause, Grant, GrantId, Ground, JobId, Losses, Nanos, PieceRun, Ratio, SmCount, TenantId, Terms,
};

use super::blame::{Blame, LaneHistory, Service, Turn};
use super::events::{EventSink, RunEvent, Stretch};
use super::latency::Latencies;
use super::requests::Requests;
use super::window::Windows;
use crate::worth::PieceTable;
use crate::{Cause, TenantResults};

/// Deadlines of dropped jobs kept one by one; further ones that lie close together count as the earliest of them.
const EXACT_DEADLINES: usize = 1 << 14;

/// A tenant with work that makes no progress for this long, beyond its windows and pieces, is starved.
const LONGEST_STALL: Nanos = Nanos::seconds(2);
/// So is one that completes nothing, unless it has had work for less than this or half of the run, or else its
/// job is too long for that time and has had this share of it, or too little time to tell.
const SHORTEST_TRIAL: Nanos = Nanos::seconds(1);
const LEAST_PROGRESS: Ratio = Ratio::percent(1);

/// What one tenant holds and has asked for.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Holding {
    pub(super) reserved: Bytes,
    pub(super) observed: Bytes,
    /// Whether those count against the budget now.
    pub(super) charged: bool,
    /// Whether its last release was an eviction.
    pub(super) evicted: bool,
    /// Whether its present request has been counted as a refusal.
    pub(super) refused: bool,
    /// Whether a load is under way, or what a swap under way is to move.
    pub(super) loading: bool,
    pub(super) swapping: Option<Bytes>,
    pub(super) swap_began: Nanos,
    /// What it has had moved to the host so far.
    pub(super) swapped: Bytes,
    /// Since when it has said that it is busy, and since when an allocation has waited.
    pub(super) busy_since: Option<Nanos>,
    pub(super) asked_at: Option<Nanos>,
}

impl Holding {
    pub(super) fn charge(&self) -> Bytes {
        if self.charged { self.reserved.max(self.observed) } else { self.observed }
    }
}

/// A grant in flight.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flight {
    pub(super) id: GrantId,
    pub(super) job: JobId,
    pub(super) granted: Nanos,
    pub(super) sum: PieceRun,
    pub(super) cause: Cause,
    pub(super) on_sms: bool,
    pub(super) ground: Ground,
}

/// A job that has not ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) id: JobId,
    pub(super) arrived: Nanos,
    /// The step that told of it.
    pub(super) heard: Nanos,
    /// When it ended, once its tenant has said so.
    pub(super) ended: Option<Nanos>,
}

/// Dropped jobs whose deadlines have yet to pass, since the run may end before they do.
#[derive(Clone, Debug)]
struct DroppedJobs {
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
    /// What it has said of its next launch, if it lists no pieces.
    pub(super) next_launch: Nanos,
    /// How long its usual job takes alone, if that is known.
    pub(super) job_length: Option<Nanos>,
    /// The size of its first job.
    first_size: Option<Ratio>,
    /// What its longest grant should have taken.
    longest_grant: Nanos,
    /// How long it has had work, until when it last got or ran out of some.
    worked: (Nanos, Nanos),
    pub(super) counts: TenantResults,
    pub(super) holding: Holding,
    pub(super) latencies: Latencies,
    pub(super) blame: Blame,
    /// Only for a language model. Its `service` then adds up over all its steps.
    pub(super) requests: Option<Box<Requests>>,
    pub(super) flights: VecDeque<Flight>,
    /// In order.
    pub(super) jobs: VecDeque<Job>,
    not_yet_due: VecDeque<DroppedJobs>,
    windows: Windows,
    pub(super) service: Service,
    /// When its last grant ended.
    free_at: Nanos,
    /// When its last job that had run ended.
    pub(super) served_at: Nanos,
    pub(super) resident: bool,
    pub(super) was_resident: bool,
    /// Its last stretch without memory; the end is the largest time while that lasts.
    pub(super) absence: (Nanos, Nanos),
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
            next_launch: Nanos::ZERO,
            job_length: Some(PieceRun::joined(&terms.pieces).estimate).filter(|it| !it.is_zero()),
            first_size: None,
            longest_grant: Nanos::ZERO,
            worked: (Nanos::ZERO, now),
            counts,
            holding: Holding::default(),
            latencies: Latencies::default(),
            blame: Blame::default(),
            requests: None,
            flights: VecDeque::new(),
            jobs: VecDeque::new(),
            not_yet_due: VecDeque::new(),
            windows: Windows::new(terms.window.max(Nanos(1))),
            service: Service::default(),
            free_at: now,
            served_at: now,
            resident: false,
            was_resident: false,
            absence: (now, Nanos::MAX),
        }
    }

    #[inline]
    pub(super) fn set_resident(&mut self, resident: bool, now: Nanos) {
        if std::mem::replace(&mut self.resident, resident) == resident {
            return;
        }
        self.was_resident = true;
        self.absence = if resident { (self.absence.0, now) } else { (now, Nanos::MAX) };
        if resident && !self.jobs.is_empty() { self.windows.resume(now) } else { self.windows.pause(now) }
    }

    /// Whether it has made steady progress, however little.
    pub(super) fn is_steady(&self, now: Nanos) -> bool {
        self.windows.longest_stall(now) < LONGEST_STALL && self.windows.done() >= now * LEAST_PROGRESS
    }

    /// For how long it was starved, if it was.
    pub(super) fn starved_for(&self, now: Nanos) -> Option<Nanos> {
        if self.pieces.whole_job().count > 0 && self.terms.sms == SmCount::ZERO {
            // A daemon's lease: its work is not seen.
            return None;
        }
        let size = self.first_size?;
        let stall = self.windows.longest_stall(now);
        if stall > LONGEST_STALL.max(self.terms.window * 2) + self.longest_grant * 4 {
            return Some(stall);
        }
        let evicted_for = now - self.absence.0.max(self.worked.1);
        if self.was_resident
            && !self.resident
            && !self.jobs.is_empty()
            && evicted_for > LONGEST_STALL.max(now / 2)
        {
            return Some(evicted_for);
        }
        let with_work = self.worked.0 + if self.jobs.is_empty() { Nanos::ZERO } else { now - self.worked.1 };
        let had = with_work - self.terms.vram.load_time;
        // A grant that has not outlasted its length by much is taken to be under way.
        let running = self.flights.front().map(|it| (now - self.turn(it, now).from, it.sum.estimate));
        let under_way = running.filter(|&(time, length)| time <= length * 4).map_or(Nanos::ZERO, |it| it.0);
        let is_long = self.job_length.is_none_or(|it| it * size * 2 > had)
            && (had < SHORTEST_TRIAL || self.windows.done() + under_way >= had * LEAST_PROGRESS);
        let had_a_chance = had >= SHORTEST_TRIAL.min(now / 2).max(Nanos(1));
        (self.counts.completed == 0 && (self.counts.drops.failed > 0 || had_a_chance && !is_long))
            .then_some(with_work)
    }

    pub(super) fn arrive(&mut self, at: Nanos, size: Ratio, now: Nanos) {
        self.first_size.get_or_insert(size);
        if self.jobs.is_empty() {
            self.worked.1 = at;
        }
        self.jobs.push_back(Job { id: JobId(self.counts.arrived), arrived: at, heard: now, ended: None });
        self.counts.arrived += 1;
        if self.resident {
            self.windows.resume(at.max(self.absence.1));
        }
    }

    /// The stretch for which `flight` has had the tenant's stream, up to `now`.
    #[inline]
    pub(super) fn turn(&self, flight: &Flight, now: Nanos) -> Turn {
        let (who, tenant, from) = (self.serial, self.id, flight.granted.max(self.free_at));
        Turn {
            who,
            tenant,
            first_grant: flight.id,
            from,
            until: now,
            cause: flight.cause,
            on_sms: flight.on_sms,
        }
    }

    /// The same for pictures, with no work done yet.
    pub(super) fn stretch(&self, flight: &Flight, now: Nanos) -> Stretch {
        let (tenant, job, ground, from) = (self.id, flight.job, flight.ground, self.turn(flight, now).from);
        Stretch {
            tenant,
            job,
            ground,
            from,
            until: now,
            work: Nanos::ZERO,
            traffic: Bytes::ZERO,
            least_window: None,
        }
    }

    /// What a grant holds, and the length of its pieces.
    #[inline]
    pub(super) fn contents(&mut self, grant: &Grant) -> (PieceRun, Nanos) {
        let is_listed = self.pieces.whole_job().count > 0;
        let sum = if is_listed { self.pieces.sum(grant) } else { PieceTable::span_of(grant) };
        self.longest_grant = self.longest_grant.max(sum.estimate);
        (sum, if is_listed { sum.estimate / sum.count.max(1) } else { std::mem::take(&mut self.next_launch) })
    }

    /// Takes a grant off the card, finished with `losses` or else failed.
    #[inline]
    pub(super) fn land(
        &mut self,
        flight: &Flight,
        losses: Option<&Losses>,
        lane: &mut LaneHistory,
        sink: &mut EventSink,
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
        sink.emit(|| {
            let PieceRun { worth: work, traffic, .. } =
                losses.map_or(PieceRun::timed(0, Nanos::ZERO), |_| flight.sum);
            RunEvent::Ran(Stretch {
                work,
                traffic,
                least_window: self.windows.take_recent(),
                ..self.stretch(flight, now)
            })
        });
        self.free_at = now;
    }

    #[inline]
    fn credit(&mut self, flight: &Flight, losses: &Losses, now: Nanos) {
        self.windows.credit(now, flight.sum.worth);
        if self.service.job != flight.job && self.requests.is_none() {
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

    pub(super) fn complete(&mut self, job: JobId, now: Nanos) {
        self.counts.completed += 1;
        self.served_at = now;
        self.end(job, now);
    }

    pub(super) fn drop_job(
        &mut self,
        job: JobId,
        arrived: Nanos,
        cause: DropCause,
        lane: &LaneHistory,
        now: Nanos,
    ) {
        self.counts.count_drop(cause);
        if let Some(deadline) = self.terms.deadline {
            let crowded_out = matches!(cause, DropCause::QueueFull | DropCause::Replaced);
            let for_floor = cause == DropCause::Shed || (crowded_out && lane.floor_ran_after(arrived));
            self.await_deadline(
                DroppedJobs { due: arrived + deadline, jobs: 1, for_floors: for_floor.into() },
                deadline,
                now,
            );
        }
        self.end(job, now);
    }

    fn await_deadline(&mut self, job: DroppedJobs, deadline: Nanos, now: Nanos) {
        let crowded = self.not_yet_due.len() >= EXACT_DEADLINES;
        match self.not_yet_due.back_mut() {
            Some(last) if crowded && job.due - last.due <= deadline / EXACT_DEADLINES as u64 => {
                last.jobs += job.jobs;
                last.for_floors += job.for_floors;
            }
            _ => self.not_yet_due.push_back(job),
        }
        while let Some(passed) = self.not_yet_due.front().filter(|it| it.due <= now) {
            self.counts.deadline_misses += passed.jobs;
            self.counts.misses_for_floors += passed.for_floors;
            self.not_yet_due.pop_front();
        }
    }

    /// Jobs left over at its departure came later in the same step, when the scheduler had forgotten it.
    pub(super) fn forget_unheard_jobs(&mut self) {
        self.counts.arrived -= self.jobs.drain(..).count() as u64;
    }

    /// Whether its results could still change after `now`, though it has left.
    pub(super) fn awaits_deadlines(&self, now: Nanos) -> bool {
        self.not_yet_due.iter().any(|it| it.due > now)
    }

    fn end(&mut self, job: JobId, now: Nanos) {
        if self.jobs.front().is_some_and(|first| first.id == job) {
            self.jobs.pop_front();
        } else if let Ok(position) = self.jobs.binary_search_by_key(&job, |it| it.id) {
            self.jobs.remove(position);
        }
        if self.jobs.is_empty() {
            self.windows.pause(now);
            self.worked = (self.worked.0 + (now - self.worked.1), now);
        }
    }

    /// Its results, if the run ends at `now`.
    pub(super) fn results(&self, lane: &LaneHistory, now: Nanos) -> TenantResults {
        let mut results = self.counts.clone();
        for passed in self.not_yet_due.iter().filter(|it| it.due <= now) {
            results.deadline_misses += passed.jobs;
            results.misses_for_floors += passed.for_floors;
        }
        if let Some(deadline) = self.terms.deadline {
            for &Job { arrived, .. } in self.jobs.iter().filter(|job| job.arrived + deadline <= now) {
                results.deadline_misses += 1;
                results.misses_for_floors += u64::from(self.resident && lane.floor_ran_after(arrived));
            }
        }
        self.requests.iter().for_each(|requests| requests.report(&mut results, self.terms.deadline, now));
        let least = self.windows.least(now).map(|work| Ratio::of(work, self.terms.window.max(Nanos(1))));
        results.latency_ms = self.latencies.summary();
        results.progress_pct = progress(self.windows.done(), now);
        results.min_window_progress_pct = least.map(as_percent);
        results.floor_held = least.zip(self.terms.floor).map(|(least, floor)| least >= floor);
        results.starved = self.starved_for(now).is_some();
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

/// Work counts when it ends, so a span can seem to hold more than all of its time.
fn as_percent(ratio: Ratio) -> f64 {
    ratio.min(Ratio::ONE).0 as f64 / 1e4
}
