//! Jobs: each ends once and for a true reason, and no queue outgrows its bound.

use cotenant_core::{DropCause, JobId, Nanos, Queue, Ratio, TenantId};

use super::Books;
use crate::invariants::lane::Lane;
use crate::invariants::tenant::{Job, Memory, Tenant};
use crate::invariants::{Charges, require};

impl Books {
    pub(super) fn arrive(&mut self, tenant: TenantId, arrived: Nanos, size: Ratio) -> Option<()> {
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

    pub(in crate::invariants) fn end_step(&self, charges: &mut Charges) {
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

pub(super) fn completed(tenant: &mut Tenant, job: JobId, arrived: Nanos, charges: &mut Charges) {
    let unfinished = end_job(tenant, job, arrived, charges).is_some_and(|it| !it.over || it.failed);
    require!(charges, Bookkeeping, tenant, !unfinished, "completed job {} with pieces unfinished", job.0);
}

pub(super) fn dropped(
    tenant: &mut Tenant,
    lane: &Lane,
    (job, arrived): (JobId, Nanos),
    cause: DropCause,
    charges: &mut Charges,
) {
    let founded = end_job(tenant, job, arrived, charges).is_none_or(|it| may_drop(tenant, lane, &it, cause));
    require!(charges, Bookkeeping, tenant, founded, "lost job {} as {cause:?}, which was not so", job.0);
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

fn queue_bound(tenant: &Tenant) -> usize {
    match tenant.terms.queue {
        Queue::Fifo(bound) => bound.max(1) as usize,
        Queue::Latest => 1,
    }
}
