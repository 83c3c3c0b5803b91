//! No waste: once a long piece has spoiled the foreground's worst latencies, holding background gains little. Work that
//! the foreground can get on beside then runs at once, as long as no job would be late.

use super::starving;
use crate::policy::sliced::lookahead::Obstacle;
use crate::policy::sliced::round::{Entry, Round};
use crate::{Ground, Nanos};

pub(super) fn long_pieces(round: &mut Round) {
    if round.overruns().next().is_none() && !round.queues.starving.is_spoiled(round.now) {
        return;
    }
    let now = round.now;
    let behind = move |&(at, _): &(Nanos, usize)| at <= now;
    round.walk(|queues, position| queues.behind_pace.get(position).filter(behind).map(|it| it.1), offer);
    round.walk(|queues, position| queues.background.get(position).map(|it| it.1), offer);
}

fn offer(round: &mut Round, slot: usize) {
    let (now, queues) = (round.now, &*round.queues);
    let Some(offer) = round.offer(slot).filter(|it| it.footprint.uses_sms()) else { return };
    let (piece, record) = (&offer.footprint, &queues.records[slot]);
    let is_behind = round.is_behind_an_overrun(&offer);
    let can_pass = round.overruns().all(|it| it.process != piece.process || it.is_narrow());
    if !can_pass || round.lane.tenant(slot).in_flight() > 0 {
        return;
    }
    let is_urgent = is_behind && queues.latest_starts.key(slot).is_some_and(|at| at <= now);
    if !is_urgent {
        let is_apart =
            || queues.foreground.iter().all(|&it| round.lane.tenant(it).terms.process != piece.process);
        let is_short = offer.length <= queues.plan.short;
        let is_beside = round.overruns().next().is_some();
        let fits_the_gap = || offer.start + offer.length <= round.foreground_needs(&offer, |_| true);
        let holds_a_floor = || {
            let floor = round.floor_needs(&offer).filter(|_| record.account.is_none());
            floor.is_some_and(|(at, _)| at < now + offer.length)
        };
        let can_share = piece.is_narrow() || is_behind && offer.length <= queues.plan.long || is_apart();
        if now < record.next_try
            || !is_beside && (is_short || fits_the_gap())
            || !can_share
            || holds_a_floor()
        {
            return;
        }
        if !starving::is_harmless(round, Obstacle::at_once(round, &offer)) {
            round.queues.records[slot].next_try = now + round.queues.plan.near;
            return;
        }
    }
    if round.grant(&offer, Ground::Slack, Entry::AtOnce, round.queues.plan.long) {
        round.queues.starving.overran(offer.length, round.lane.tenant(slot).busy_until, now);
    }
}
