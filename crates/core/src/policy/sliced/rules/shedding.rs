//! A floor costs as few misses as it can: a job that it makes late is dropped if finishing it would make others late.

use crate::governor::Access;
use crate::lane::Tenant;
use crate::policy::sliced::round::{Offer, Round};
use crate::{Nanos, Ratio, Rhythm};

pub(super) fn is_due(round: &Round, tenant: &Tenant, offer: &Offer) -> bool {
    let queues = &*round.queues;
    let (Some(job), Some(deadline)) = (tenant.current(), tenant.terms.deadline) else { return false };
    // A program runs its own job whatever is decided, and a backlog's next job would be no better off.
    let may_go = tenant.work.is_listed() && tenant.terms.rhythm != Rhythm::Backlogged && !tenant.has_steps;
    if queues.latest_starts.len() == 0 && job.arrived >= queues.last_forced
        || !may_go
        || !tenant.flights.is_empty()
        || tenant.access != Access::Resident
    {
        return false;
    }
    let undisturbed = offer.start.min(round.horizon()) + tenant.remaining();
    let holds_it_for_long = |slot: &usize| {
        let floor = round.lane.tenant(*slot);
        floor.terms.rhythm == Rhythm::Backlogged && !queues.is_overtaken(&floor.work.phases.whole)
    };
    let pressing = queues.latest_starts.due(undisturbed).filter(holds_it_for_long);
    let account = pressing.and_then(|slot| queues.records[slot].account.as_ref());
    let forced = account.map_or(Nanos::ZERO, |it| it.forced_before(undisturbed));

    let (end, due) = (undisturbed + forced, job.arrived + deadline);
    // A grant that failed, or that a program gave back unused, has held nobody up.
    let has_the_card = queues.stint.is_some_and(|it| {
        let (record, runs) = (&queues.records[it.slot], round.lane.tenant(it.slot).in_flight() > 0);
        record.account.is_some() && (runs || record.ran_until >= job.arrived)
    });
    let is_forced = round.lane.busy.iter().any(|(_, slot)| queues.records[slot].is_forced);
    let is_for_a_floor = job.arrived < queues.last_forced || is_forced || has_the_card && !forced.is_zero();
    let next = tenant.jobs.get(1).map(|job| job.arrived).or_else(|| tenant.expected().map(|(at, _)| at));
    let passes_it_on = queues.plan.lowest_served > i32::MIN
        || queues.pending.len() > 1
        || next.is_some_and(|at| end + tenant.job_time(Ratio::ONE) > at + deadline);
    is_for_a_floor && end > due && tenant.job_time(job.size) <= deadline && passes_it_on
}
