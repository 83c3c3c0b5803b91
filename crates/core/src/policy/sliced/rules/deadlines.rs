//! Deadlines, by priority and then earliest first; a more urgent job gives way only so that both are on time.

use std::cmp::Reverse;

use super::{floor, leeway, shedding};
use crate::analysis::choices::{GIVES_WAY_WITHIN, KEPT_IN_HAND, LEAVES_ROOM, MOST_PASSED_OVER};
use crate::governor::Access;
use crate::lane::Tenant;
use crate::policy::sliced::lookahead::{Lookahead, Obstacle};
use crate::policy::sliced::playback::{Late, Order};
use crate::policy::sliced::round::{Entry, Offer, Round};
use crate::{DropCause, Ground, Nanos, Ratio};

pub(super) fn in_order(round: &mut Round) {
    if let Some(((priority, due), top)) =
        round.queues.pending.first().filter(|_| round.queues.pending.len() > 1)
    {
        let earliest = round.queues.pending.iter().take(MOST_PASSED_OVER).min_by_key(|&((_, due), _)| due);
        let earliest = earliest.filter(|&((other, other_due), _)| other != priority && other_due < due);
        let running = round.lane.tenant(top).flights.iter().map(|it| it.footprint).filter(|it| it.uses_sms());
        let next = round.lane.tenant(top).next_piece().map(|it| it.footprint);
        let leaves_room = running.chain(next).any(|it| it.fill < LEAVES_ROOM);
        if (earliest.is_some() || leaves_room) && !round.is_full() {
            let jobs = Lookahead::new(round, None, |_| true);
            let late = jobs.late(Order::Priority);
            match earliest.filter(|_| gives_way(round, jobs, priority.0, late)) {
                Some((_, slot)) => offer(round, slot),
                // Taking turns is too slow, so jobs that leave room share it, unless that is with a lower priority
                // and they cannot afford to be slowed.
                None => {
                    round.is_crowded =
                        late.priority == Some(priority.0) || !late.is_none() && has_time_to_spare(round, top)
                }
            }
        }
    }
    round.walk(|queues, position| queues.pending.get(position).map(|(_, slot)| slot), offer);
}

/// Whether the `top` priority should wait for an earlier deadline. That must save jobs which are `late` otherwise, or
/// nearly so, and leave its own well on time.
fn gives_way(round: &Round, mut jobs: Lookahead, top: i32, late: Late) -> bool {
    let (by_deadline, mut tight) = (jobs.late(Order::Deadline), jobs.clone());
    // To get in, a job may have to share the card with another process.
    let (turn, is_apart) = (round.lane.config.turn, u64::from(round.queues.process.is_none()));
    tight.hurry(|job| (job.due - job.release - job.cost) * GIVES_WAY_WITHIN + (job.cost + turn) * is_apart);
    jobs.hurry(|job| job.spare * KEPT_IN_HAND[1] * u64::from(job.priority == top));
    (by_deadline < late || by_deadline.priority < tight.late(Order::Priority).priority)
        && jobs.late(Order::Deadline).priority < Some(top)
}

fn has_time_to_spare(round: &Round, slot: usize) -> bool {
    let tenant = round.lane.tenant(slot);
    tenant.due() > Some(tenant.busy_until.max(round.now) + tenant.remaining() * 2)
}

pub(super) fn offer(round: &mut Round, slot: usize) {
    let (tenant, now) = (round.lane.tenant(slot), round.now);
    let offer = round.offer(slot);
    if offer.is_some_and(|it| leeway::cannot_bear(round, &it)) {
        round.claim_flights(slot);
        return round.hold(slot);
    }
    // Beside another process's long kernel, each change from one foreground to the next would cost a turn of it.
    // Beside a narrow one or a copy, a job that it slows would hold up those that it does not.
    if round.overruns().any(|it| it.width < LEAVES_ROOM || it.process != tenant.terms.process) {
        offer
            .into_iter()
            .for_each(|it| _ = round.grant(&it, Ground::Deadline, Entry::AtOnce, round.queues.plan.long));
        return;
    }
    let Some(offer) = offer else { return round.claim_flights(slot) };
    if shedding::is_due(round, tenant, &offer) {
        round.lane.update(slot, |tenant| tenant.end_job(Some(DropCause::Shed), now, round.decision.commands));
        round.claim_nothing(slot);
        round.wake = now;
        return;
    }
    // A long piece of background is not waited for, so it does not put off the start.
    let start = offer.start.min(round.horizon().max(tenant.busy_until));
    let floor_needs = round.floor_needs(&offer);
    if let Some((_, floor)) = floor_needs.filter(|&(at, _)| at < start + offer.length) {
        round.claim_flights(slot);
        if let Some(offer) =
            round.offer(floor).filter(|it| it.footprint.uses_sms() == offer.footprint.uses_sms())
        {
            floor::force(round, &offer);
        }
        return round.hold(slot);
    }
    // An equal that is already late may be ranked behind it, and then each would wait for the other.
    let is_ahead = |other: &Tenant| other.terms.priority > tenant.terms.priority || other.due() >= Some(now);
    let room =
        round.foreground_needs(&offer, |other| urgency(other) > urgency(tenant) && is_ahead(other)) - start;
    if offer.length > room.max(round.lane.config.slice) && must_wait(round, tenant, &Offer { start, ..offer })
    {
        round.claim_flights(slot);
        return round.hold(slot);
    }
    let before_floors = floor_needs.map_or(Nanos::MAX, |(at, _)| at - start);
    let budget = round.slice(&offer).min(room.max(round.queues.plan.short)).min(before_floors);
    let entry = if round.is_crowded { Entry::Beside { is_urgent: true } } else { Entry::Urgent };
    let queues = &*round.queues;
    let spoils_others = offer.footprint.is_narrow()
        && offer.length > queues.plan.long * 2
        && queues.foreground.len() > 1
        && queues.process.is_some();
    if round.grant(&offer, Ground::Deadline, entry, budget) && spoils_others {
        round.queues.long_pieces.spoil(Nanos::MAX, now);
    }
}

fn urgency(tenant: &Tenant) -> (i32, Reverse<Option<Nanos>>) {
    (tenant.terms.priority, Reverse(tenant.due()))
}

/// Whether a long piece would make a job of a higher priority late; or one of its own, while it can afford to wait
/// for a better moment.
fn must_wait(round: &Round, tenant: &Tenant, offer: &Offer) -> bool {
    let (priority, obstacle) = (tenant.terms.priority, Obstacle::of(round, offer, Nanos::ZERO));
    let others =
        |it: &Tenant| it.id != tenant.id && it.terms.priority >= priority && it.access != Access::Future;
    let Some(late) = Lookahead::new(round, Some(obstacle), others).late(Order::Deadline).priority else {
        return false;
    };
    let next_chance = round.queues.expected.iter().find(|&(_, slot)| slot != offer.slot);
    let can_wait = next_chance.is_some_and(|(at, slot)| {
        let (other, waited) = (round.lane.tenant(slot), round.now - tenant.waiting_since());
        let after_it = at.max(round.now) + other.job_time(Ratio::ONE);
        // Within two periods it has seen every moment that there is.
        other.forecast.as_ref().is_some_and(|it| waited < it.period * 2)
            && Some(after_it + (after_it - round.now) + tenant.remaining() * 2) < tenant.due()
    });
    late > priority || can_wait
}
