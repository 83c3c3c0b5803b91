//! No waste: once a long piece has spoiled the foreground's worst latencies, holding background gains little. Work that
//! the foreground can get on beside then runs at once, as long as no job would be late.

use super::{harm, leeway, starving};
use crate::analysis::choices::LEAVES_ROOM;
use crate::policy::sliced::lookahead::Obstacle;
use crate::policy::sliced::round::{Entry, Offer, Round};
use crate::{Ground, Nanos};

pub(super) fn long_pieces(round: &mut Round) {
    let now = round.now;
    if round.overruns().next().is_none()
        && !(round.queues.can_overlap && round.queues.long_pieces.is_spoiled(now))
    {
        return;
    }
    let is_due = move |&(at, _): &(Nanos, usize)| at <= now;
    round.walk(|queues, position| queues.behind_pace.get(position).filter(is_due).map(|it| it.1), offer);
    // The grants that are made here are no reason for more of them.
    let is_long =
        |(_, slot)| round.lane.tenant(slot).flights.iter().any(|it| it.span > round.queues.plan.long);
    if !round.queues.wants_it_all
        && (round.queues.long_pieces.is_spoiled(now) || round.lane.busy.iter().any(is_long))
    {
        round.walk(|queues, position| queues.background.get(position).map(|it| it.1), offer);
    }
}

fn offer(round: &mut Round, slot: usize) {
    let (now, plan) = (round.now, &round.queues.plan);
    let (near, long) = (plan.near, plan.long);
    let Some(offer) = round.offer(slot).filter(|it| can_start(round, it)) else { return };
    // Jobs wait for wide slices, which a narrow kernel makes several times as long.
    let is_slowed = !offer.footprint.is_narrow()
        && round.overruns().any(|it| it.is_narrow() && it.process == offer.footprint.process);
    let budget = if is_slowed { round.queues.plan.short } else { long };
    // A floor does not wait out another's long piece.
    let is_urgent = round.is_behind_an_overrun(&offer)
        && !offer.rivals.until.is_zero()
        && (round.queues.latest_starts.key(slot).is_some_and(|at| at <= now)
            || leeway::time_to_spare(round, slot, 1) < long * 2);
    if !is_urgent {
        if now < round.queues.records[slot].next_try
            || !gains_by_it(round, &offer)
            || would_be_packed(round, &offer)
            || starving::makes_way(round, slot)
            || leeway::cannot_bear(round, &offer)
        {
            return;
        }
        if !harm::is_harmless(round, slot, Obstacle::at_once(round, &offer, budget)) {
            round.queues.records[slot].next_try = now + near;
            return;
        }
    }
    round.grant(&offer, Ground::Slack, Entry::AtOnce, budget);
}

/// Whether the card would take it on beside the long pieces of others. A process that runs dry loses its turn, so
/// one grant is queued behind another, unless that is so long that nothing can be said of its end.
pub(super) fn can_start(round: &Round, offer: &Offer) -> bool {
    let (piece, tenant) = (&offer.footprint, round.lane.tenant(offer.slot));
    let is_own = |it| tenant.flights.iter().any(|flight| flight.footprint == it);
    // A job that waits for a long piece in its own process would also wait for each turn that others take from that.
    let is_waited_for =
        |process| round.queues.foreground.iter().any(|&it| round.lane.tenant(it).terms.process == process);
    piece.uses_sms()
        && round.overruns().all(|it| it.process == piece.process || !is_waited_for(it.process))
        && tenant.flights.iter().all(|it| it.span <= round.queues.plan.long * 2)
        && round.overruns().all(|&it| it.process != piece.process || it.is_narrow() || is_own(it))
}

/// A long, narrow kernel that starts beside a wide one is packed onto the first SMs to come free, and then takes many
/// times as long.
fn would_be_packed(round: &Round, offer: &Offer) -> bool {
    let piece = &offer.footprint;
    let flights = round.lane.busy.iter().flat_map(|(_, slot)| &round.lane.tenant(slot).flights);
    piece.is_narrow()
        && offer.length > round.queues.plan.long
        && flights.map(|it| it.footprint).any(|it| it.process == piece.process && it.width >= LEAVES_ROOM)
}

/// Whether it would otherwise wait, and neither the foreground nor a floor would have to wait for it instead.
fn gains_by_it(round: &Round, offer: &Offer) -> bool {
    let (piece, queues) = (&offer.footprint, &*round.queues);
    let is_apart =
        || queues.foreground.iter().all(|&it| round.lane.tenant(it).terms.process != piece.process);
    let is_beside_narrow = || round.overruns().any(|it| it.is_narrow() && it.process == piece.process);
    let would_wait = round.overruns().next().is_some()
        || offer.length > queues.plan.short
            && offer.start + offer.length > round.foreground_needs(offer, |_| true);
    let is_owed = queues.behind_pace.key(offer.slot).is_some_and(|at| at <= round.now);
    would_wait
        && (piece.is_narrow() || offer.length <= queues.plan.long && is_beside_narrow() || is_apart())
        && (is_owed || round.floor_needs(offer).is_none_or(|(at, _)| round.now + offer.length <= at))
}
