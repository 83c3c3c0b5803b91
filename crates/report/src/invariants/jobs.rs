//! Jobs: each is granted in order and ends once, for a true reason, and no queue outgrows its bound.

use cotenant_core::{DropCause, Grant, Ground, JobId, Nanos, Queue, Rhythm};

use super::tenant::{Job, Memory, Tenant};
use super::violation::{Violations, require};

pub(super) fn granted(tenant: &mut Tenant, grant: &Grant, violations: &mut Violations) {
    let Grant { job, ref pieces, ground, .. } = *grant;
    let resident = !tenant.crashed && (tenant.memory == Memory::Resident || tenant.is_draining());
    require!(violations, Bookkeeping, tenant, resident, "was granted the card while {:?}", tenant.memory);
    let next = tenant.next_in_line().filter(|it| (it.id, it.size) == (job, grant.size));
    let follows =
        |next: &Job| !pieces.is_empty() && pieces.start == next.granted && pieces.end <= tenant.pieces;
    let in_order = next.is_some_and(|next| !tenant.is_listed() || follows(next));
    require!(
        violations,
        Bookkeeping,
        tenant,
        in_order,
        "was granted pieces {pieces:?} of job {} out of order",
        job.0
    );
    let starts_job = tenant.is_draining() && next.is_none_or(|it| it.granted == 0);
    require!(violations, Eviction, tenant, !starts_job, "started job {} while draining", job.0);
    // Results blame delays by the ground.
    let fitting = match ground {
        Ground::Unscheduled => true,
        Ground::Deadline => tenant.is_foreground(),
        Ground::Spare | Ground::Slack => !tenant.is_foreground(),
        Ground::Pace | Ground::Floor => tenant.terms.floor.is_some(),
    };
    require!(
        violations,
        Bookkeeping,
        tenant,
        fitting,
        "ran on the ground {ground:?}, which is not open to it"
    );
    if let Some(position) = tenant.position(job) {
        tenant.jobs[position].granted = pieces.end.max(1);
    }
}

pub(super) fn after_step(tenant: &Tenant, violations: &mut Violations) {
    let ended = tenant.jobs.front().is_some_and(|job| job.over || (job.failed && tenant.flights.is_empty()));
    require!(violations, Bookkeeping, tenant, !ended, "has a job that is over but was never ended");
    let undead = tenant.crashed && !tenant.jobs.is_empty();
    require!(violations, Bookkeeping, tenant, !undead, "kept jobs after its crash");
    let running = tenant.jobs.iter().take_while(|job| job.granted > 0).count().max(1);
    let (waiting, bound) = (tenant.jobs.len().saturating_sub(running), queue_bound(tenant));
    require!(violations, Bookkeeping, tenant, waiting <= bound, "has {waiting} jobs in a queue of {bound}");
}

/// A backlog never runs dry, and where the policy `holds_nobody` no job waits.
pub(super) fn check_launched(tenant: &Tenant, holds_nobody: bool, now: Nanos, violations: &mut Violations) {
    if tenant.is_settled() && tenant.flights.is_empty() {
        let idle = tenant.terms.rhythm == Rhythm::Backlogged && tenant.jobs.is_empty();
        require!(violations, Liveness, tenant, !idle, "is backlogged but has no job");
        let held = holds_nobody && tenant.runnable(now).is_some();
        require!(violations, NoWaste, tenant, !held, "is held, though there is no promise to keep");
    }
}

pub(super) fn completed(tenant: &mut Tenant, job: JobId, arrived: Nanos, violations: &mut Violations) {
    let unfinished = end_job(tenant, job, arrived, violations).is_some_and(|it| !it.over || it.failed);
    require!(violations, Bookkeeping, tenant, !unfinished, "completed job {} with pieces unfinished", job.0);
}

pub(super) fn dropped(
    tenant: &mut Tenant,
    (job, arrived): (JobId, Nanos),
    cause: DropCause,
    violations: &mut Violations,
) {
    let founded = end_job(tenant, job, arrived, violations).is_none_or(|it| may_drop(tenant, &it, cause));
    require!(violations, Bookkeeping, tenant, founded, "lost job {} as {cause:?}, which was not so", job.0);
}

fn end_job(tenant: &mut Tenant, job: JobId, arrived: Nanos, violations: &mut Violations) -> Option<Job> {
    let ended = tenant.position(job).and_then(|position| tenant.jobs.remove(position));
    require!(
        violations,
        Bookkeeping,
        tenant,
        ended.is_some(),
        "ended job {}, which had ended or never came",
        job.0
    );
    let same = ended.as_ref().is_none_or(|it| it.arrived == arrived);
    require!(violations, Bookkeeping, tenant, same, "ended job {} with another arrival time", job.0);
    ended
}

fn may_drop(tenant: &Tenant, job: &Job, cause: DropCause) -> bool {
    let latest = tenant.terms.queue == Queue::Latest;
    match cause {
        DropCause::QueueFull => !latest && job.granted == 0 && tenant.queued > queue_bound(tenant),
        DropCause::Replaced => latest && job.granted == 0 && job.id.0 + 1 < tenant.next_job.0,
        DropCause::Shed => tenant.is_foreground(),
        DropCause::Failed => job.failed,
        DropCause::Evicted => tenant.was_victim,
        // The note that refuses a tenant may follow those that drop its jobs.
        DropCause::TenantGone => tenant.going || tenant.memory == Memory::Waiting,
    }
}

fn queue_bound(tenant: &Tenant) -> usize {
    match tenant.terms.queue {
        Queue::Fifo(bound) => bound.max(1) as usize,
        Queue::Latest => 1,
    }
}
