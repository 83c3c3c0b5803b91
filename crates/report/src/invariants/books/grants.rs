//! Grants: each is of the next pieces of the next job, and ends in order.

use cotenant_core::{Grant, GrantId, Ground, Nanos, Ratio, Rhythm, TenantId};

use super::Books;
use crate::invariants::lane::Lane;
use crate::invariants::tenant::{Flight, Memory, Tenant};
use crate::invariants::{Charges, require};

/// How long a tenant whose launch failed may be left to rest.
const REST: Nanos = Nanos::millis(1);

pub(super) fn start(tenant: &mut Tenant, lane: &mut Lane, grant: &Grant, now: Nanos, charges: &mut Charges) {
    let Grant { id, job, ref pieces, span, ground, .. } = *grant;
    let resident = !tenant.crashed && (tenant.memory == Memory::Resident || tenant.is_draining());
    require!(charges, Bookkeeping, tenant, resident, "was granted the card while {:?}", tenant.memory);
    let next = tenant.next_in_line().map(|it| (it.id, it.granted, it.size));
    let within = !pieces.is_empty() && (tenant.pieces == 0 || pieces.end <= tenant.pieces);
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

impl Books {
    pub(super) fn end_grant(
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
            job.over |= job.finished >= tenant.pieces && tenant.pieces > 0;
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

    pub(super) fn void_grants(&mut self, id: TenantId) -> Option<()> {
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
}

fn see_stretch(tenant: &mut Tenant, time: Nanos, estimate: Nanos, now: Nanos) {
    let stretch = Ratio::of(time, estimate.max(Nanos(1)));
    tenant.stretch.see(stretch, now);
    tenant.worst_stretch = tenant.worst_stretch.max(stretch);
}
