//! Deadlines and latency: how long a foreground's jobs waited for work with a weaker claim, or on an idle card.

use std::collections::VecDeque;

use cotenant_core::{JobId, Nanos, Ratio, Rhythm};

use super::scene::{Claim, LONG_SLICE, Period, Scene};
use crate::invariants::tenant::{Activity, Job, Tenant};
use crate::invariants::violation::{Violations, require};

/// How programs slow each other can only be guessed, so a few misses are forgiven, and then one job in so many.
const FORGIVEN_MISSES: u64 = 2;
const JOBS_PER_MISS: u64 = 50;
/// After so many arrivals at even intervals, a phase should have been learned.
const LEARNED_AFTER: u32 = 24;
/// A job that has waited this long for weaker claims is judged without waiting for its end.
const STUCK: Nanos = Nanos::seconds(1);
/// The time that a job takes alone, as a share of its estimate or its measured worth.
const OWN_TIME: Ratio = Ratio::percent(112);

/// The time of the job that is first in line.
#[derive(Clone, Copy, Debug, Default)]
struct JobTime {
    id: Option<JobId>,
    /// Its tenant's work and its lane's lost time when it became first.
    done: Nanos,
    lost: Nanos,
    /// How long it ran, and how much of that beside kernels with a weaker claim and beside background.
    ran: Nanos,
    beside: [Nanos; 2],
    /// How long it was held for weaker claims, and how much of that could not be avoided.
    held: Nanos,
    unavoidable: Nanos,
}

/// A late job. What its lane lost meanwhile is known only once the grants in flight at its end have ended.
#[derive(Clone, Copy, Debug)]
struct Miss {
    ended: Nanos,
    late: Nanos,
    /// What it lost to weaker claims, and its lane's lost time when it became first.
    delay: Nanos,
    lost: Nanos,
}

#[derive(Debug, Default)]
pub(super) struct Account {
    job: JobTime,
    last_activity: Activity,
    /// For how long it has now been held for weaker claims.
    passed_over: Nanos,
    /// The last arrival, the interval before it, and how many in a row have been like that.
    arrivals: (Nanos, Nanos, u32),
    jobs: u64,
    avoidable_misses: u64,
    misses: VecDeque<Miss>,
    /// In this period: the delay by background or on an idle card, and how much is allowed.
    delay: Nanos,
    allowed: Nanos,
}

impl Account {
    pub(super) fn enter(
        &mut self,
        tenant: &Tenant,
        activity: Activity,
        scene: &Scene,
        violations: &mut Violations,
    ) {
        self.judge_misses(tenant, scene.oldest_grant, scene.lost - scene.stall, violations);
        let resumes = std::mem::replace(&mut self.last_activity, activity) != activity;
        let Some(job) = tenant.jobs.front().filter(|_| activity != Activity::None) else { return };
        if self.job.id != Some(job.id) {
            self.begin_job(tenant, job, scene);
        } else if resumes && activity == Activity::OffSms {
            self.allow(scene.blocking(scene.background_piece), scene.blocking(scene.foreground_piece));
        }
        let (own, rival, length) = (Claim::of(tenant), scene.running.besides(tenant.id), scene.length());
        let is_weaker = match (rival, own) {
            // A job that is already late has no claim on those of its own priority.
            (Claim::Job { priority, .. }, Claim::Job { priority: own, due })
                if priority == own && due.0 < scene.time.end =>
            {
                false
            }
            _ => rival < own,
        };
        self.passed_over =
            if activity == Activity::Held && is_weaker { self.passed_over + length } else { Nanos::ZERO };
        // A long piece may be held back for a floor, or for a job that would come before its end.
        let may_be_held = tenant.lengths.piece > scene.slice
            && self.passed_over <= scene.blocking(tenant.lengths.piece) + scene.uncertainty
            && (scene.floors > Ratio::ZERO
                || scene.priorities.besides(tenant.id) >= Some(tenant.terms.priority));
        let by_background = if rival <= Claim::Background { length } else { Nanos::ZERO };
        match activity {
            // Work that began before the tenant came could not allow for it.
            _ if !is_weaker || scene.oldest_grant < tenant.since => {}
            Activity::Held if may_be_held => {}
            Activity::Held => {
                (self.job.held, self.delay) = (self.job.held + length, self.delay + by_background)
            }
            Activity::Kernels if scene.on_sms > 1 && !scene.all_fit => {
                self.job.ran += length;
                self.job.beside = [self.job.beside[0] + length, self.job.beside[1] + by_background];
            }
            _ => self.job.ran += length,
        }
        let stuck = self.job.held - self.job.unavoidable - (scene.lost - self.job.lost);
        if stuck > STUCK && scene.slack.is_zero() {
            require!(
                violations,
                Deadlines,
                tenant,
                false,
                "has waited {stuck} with job {} for less urgent work",
                job.id.0
            );
            self.job.unavoidable = Nanos::MAX;
        }
    }

    fn begin_job(&mut self, tenant: &Tenant, job: &Job, scene: &Scene) {
        let (last, interval, even) = self.arrivals;
        let is_even = (job.arrived - last).0.abs_diff(interval.0) <= scene.handover.0 / 4;
        self.arrivals = (job.arrived, job.arrived - last, if is_even { even.saturating_add(1) } else { 0 });
        self.job = JobTime { id: Some(job.id), done: tenant.done, lost: scene.lost, ..JobTime::default() };
        let (piece, short) = (scene.background_piece, scene.blocking(Nanos::ZERO));
        let is_outranked = scene.priorities.besides(tenant.id) >= Some(tenant.terms.priority);
        let for_jobs =
            if scene.foregrounds > 1 { scene.blocking(scene.foreground_piece) } else { Nanos::ZERO };
        match tenant.terms.rhythm {
            Rhythm::Periodic { period, jitter, first }
                if (first.is_some() || even >= LEARNED_AFTER) && tenant.since + period < job.arrived =>
            {
                // Background that fits the gaps ends in time. Other background may cost latency, but no deadline.
                let fits = scene.foregrounds == 1
                    && scene.floors == Ratio::ZERO
                    && scene.blocking(piece) + scene.jobs * OWN_TIME + jitter < period;
                let on_time = scene.handover * 2 + scene.slice / 8;
                self.allowed += if fits { on_time } else { scene.blocking(piece) };
                self.job.unavoidable = on_time + if is_outranked { for_jobs } else { for_jobs.min(short) };
            }
            Rhythm::Periodic { .. } => self.allow(scene.blocking(piece.max(LONG_SLICE)), for_jobs),
            _ => self.allow(scene.blocking(piece), for_jobs),
        }
    }

    /// The tenant may want the SMs without warning, and must then wait for what is in flight.
    fn allow(&mut self, for_background: Nanos, for_jobs: Nanos) {
        self.allowed += for_background;
        self.job.unavoidable += for_background.max(for_jobs);
    }

    pub(super) fn end_job(&mut self, tenant: &Tenant, id: JobId, scene: &Scene, now: Nanos) {
        let Some(job) = tenant.jobs.front().filter(|job| job.id == id && self.job.id == Some(id)) else {
            return;
        };
        let JobTime { done, ran, beside, held, unavoidable, .. } = self.job;
        let slowed = ran - tenant.lengths.job.max(tenant.done - done) * OWN_TIME - scene.handover * 2;
        self.delay += slowed.min(beside[1]);
        let delay = held + slowed.min(beside[0]) - unavoidable;
        let late = now - (job.arrived + tenant.terms.deadline.unwrap_or(Nanos::MAX));
        self.jobs += 1;
        if !late.is_zero() && late < delay {
            self.misses.push_back(Miss { ended: now, late, delay, lost: self.job.lost });
        }
    }

    /// Judges the jobs that ended late before the `oldest_grant` in flight was made, now that their lane has `lost` so much.
    pub(super) fn judge_misses(
        &mut self,
        tenant: &Tenant,
        oldest_grant: Nanos,
        lost: Nanos,
        violations: &mut Violations,
    ) {
        while let Some(miss) = self.misses.front().copied().filter(|it| it.ended <= oldest_grant) {
            self.misses.pop_front();
            let (late, lost) = (miss.late, lost - miss.lost);
            let avoidable = miss.delay - lost;
            if late <= lost || avoidable <= late {
                continue;
            }
            self.avoidable_misses += 1;
            let (misses, jobs) = (self.avoidable_misses, self.jobs);
            let is_rare = misses <= FORGIVEN_MISSES + jobs / JOBS_PER_MISS;
            require!(
                violations,
                Deadlines,
                tenant,
                is_rare,
                "missed by {late} after losing {avoidable} to less urgent work, as {misses} of {jobs} jobs have"
            );
        }
    }

    pub(super) fn judge_latency(&mut self, tenant: &Tenant, period: &Period, violations: &mut Violations) {
        let (delay, length) = (std::mem::take(&mut self.delay), period.length);
        // Background that the gaps do not feed may have a little of the foreground's time.
        let is_hungry = period.spare < length / 4 || period.busy > length / 2;
        let trickle = if is_hungry { period.spare.min(length / 5) } else { Nanos::ZERO };
        let excess = delay - self.allowed - trickle - period.lost * 2;
        // A job that is under way keeps its allowance.
        self.allowed = (self.allowed - delay).min(self.job.unavoidable);
        require!(
            violations,
            Latency,
            tenant,
            excess <= length / 200,
            "lost {delay} of {length} to background or on an idle card"
        );
    }
}
