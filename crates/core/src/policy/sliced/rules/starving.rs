//! No starving: background that gaps do not serve runs beside the foreground or in its slack, if no job is then late.

use super::floor;
use crate::analysis::choices::{
    CAUTION, KEPT_BESIDE_OTHERS, KEPT_IN_HAND, LONGEST_LEAD, LONGEST_WAIT_FOR_A_GAP, TRICKLE,
};
use crate::policy::sliced::lookahead::{Lookahead, Obstacle};
use crate::policy::sliced::playback::Order;
use crate::policy::sliced::round::{Entry, Offer, Round};
use crate::{Ground, Nanos, Ratio};

/// A piece that fits no gap runs on past the end of one.
pub(super) fn past_the_gap(round: &mut Round, offer: &Offer, gap_end: Nanos) {
    // A short piece is left to the trickle, and a program's next one may not be known yet.
    if round.is_behind_an_overrun(offer)
        || offer.length <= round.queues.plan.short
        || makes_way(round, offer.slot)
    {
        return;
    }
    let (now, queues) = (round.now, &mut *round.queues);
    let record = &mut queues.records[offer.slot];
    if gap_end <= now || record.refused == Some(gap_end) {
        return;
    }
    let waited = now - *record.passed_over.get_or_insert(gap_end);
    let shortest = queues.starving.oversized.map_or(Nanos::MAX, |(length, _)| length);
    let fits_no_gap = offer.length >= shortest.min(queues.widest_gap)
        || offer.length > queues.starving.gap.1
            && waited >= queues.longest_period.clamp(Nanos(1), LONGEST_WAIT_FOR_A_GAP);
    if !fits_no_gap && !queues.starving.is_spoiled(now) {
        return;
    }
    if !is_harmless(round, offer.slot, Obstacle::of(round, offer, Nanos::ZERO)) {
        // It would only be worse later in this gap.
        round.queues.records[offer.slot].refused = Some(gap_end);
        let (queues, record) = (&*round.queues, &round.queues.records[offer.slot]);
        // A floor that finds no slack will take the card anyway. The sooner it does, the sooner we know the cost.
        let is_on_trial =
            if record.borne.is_zero() { waited >= LONGEST_WAIT_FOR_A_GAP } else { has_never_missed(round) };
        if is_on_trial && record.account.is_some() && queues.is_overtaken(&offer.footprint) {
            floor::force(round, offer);
        }
    } else if round.grant(offer, Ground::Slack, Entry::After, Nanos::ZERO) && fits_no_gap {
        round.queues.starving.oversized = Some((shortest.min(offer.length), now));
    }
}

/// Where the foreground leaves no gaps at all, background gets a trickle out of its slack.
pub(super) fn in_slack(round: &mut Round) {
    let (queues, budget) = (&*round.queues, round.queues.plan.short);
    let has_no_floor = |slot: &usize| queues.records[*slot].account.is_none();
    // A piece that ran on past a gap begins no stint.
    let is_owed = |had: Nanos| had < queues.plan.stint && queues.starving.from <= round.now + had * TRICKLE;
    let stint = queues.stint.filter(|it| it.ground == Ground::Slack && is_owed(it.had)).map(|it| it.slot);
    let next = || queues.background.iter().map(|(_, slot)| slot).find(has_no_floor);
    let slot =
        stint.filter(has_no_floor).or_else(|| (queues.starving_from() <= round.now).then(next).flatten());
    let Some(offer) = slot.filter(|_| queues.pending.len() > 0).and_then(|slot| round.offer(slot)) else {
        return;
    };
    let spares_floors =
        round.floor_needs(&offer).is_none_or(|(at, _)| offer.start + offer.length.max(budget) <= at);
    if !offer.footprint.can_hinder() || offer.start > round.horizon() || round.is_behind_an_overrun(&offer) {
        return;
    }
    if spares_floors && is_harmless(round, offer.slot, Obstacle::of(round, &offer, budget)) {
        round.grant(&offer, Ground::Slack, Entry::After, budget);
    } else {
        round.queues.starving.from = round.queues.starving.from.max(round.now + round.queues.plan.long);
    }
}

/// Whether the `obstacle` that a background asks for would make no job late, with a margin that suits its need.
pub(super) fn is_harmless(round: &mut Round, slot: usize, mut obstacle: Obstacle) -> bool {
    let waited = round.now - round.lane.tenant(slot).waiting_since();
    round.queues.records[slot].has_starved |= waited > LONGEST_WAIT_FOR_A_GAP;
    let (queues, record) = (&*round.queues, &round.queues.records[slot]);
    let has_floor = record.account.is_some();
    // Jobs that were on time beside what a floor had to take by force are believed over the guess.
    if has_floor && record.borne > queues.longest_period && has_never_missed(round) {
        return true;
    }
    let is_busy = queues.foreground.len() > 1 || queues.background.len() > 1;
    obstacle.is_pressing = record.has_starved && !obstacle.has_company;
    let kept = match () {
        () if has_floor => Ratio::ZERO,
        () if obstacle.has_company && is_busy && waited <= LONGEST_WAIT_FOR_A_GAP => KEPT_BESIDE_OTHERS,
        () if obstacle.is_pressing => Ratio::ZERO,
        () => KEPT_IN_HAND[usize::from(queues.foreground.len() > 1)],
    };
    // One delay on top of another is hard to foresee.
    let is_behind = queues.pending.iter().any(|(_, slot)| round.lane.tenant(slot).jobs.len() > 1);
    leaves_spare(round, obstacle, kept) && (has_floor || !is_behind)
}

/// Whether each job would end with the `kept` part of its spare time left.
pub(super) fn leaves_spare(round: &mut Round, obstacle: Obstacle, kept: Ratio) -> bool {
    let starving = &mut round.queues.starving;
    // How two programs slow each other is only a guess, so a miss is believed over it.
    let misses = round.queues.foreground.iter().filter_map(|&slot| round.lane.tenant(slot).last_miss);
    let (from, until) = starving.overran;
    // It ends late, beside the foreground.
    let is_near = |&(arrived, ended): &(Nanos, Nanos)| from < ended && arrived < until + (until - from) * 2;
    for (arrived, ended) in misses.filter(is_near) {
        starving.cautious_until = starving.cautious_until.max(ended + (ended - arrived) * CAUTION);
    }
    if round.now < starving.cautious_until {
        return false;
    }
    let mut jobs = Lookahead::new(round, Some(obstacle), |_| true);
    jobs.hurry(|job| job.spare * kept);
    !jobs.has_lost_jobs() && jobs.late(Order::Deadline).is_none()
}

fn has_never_missed(round: &Round) -> bool {
    round.queues.foreground.iter().all(|&it| round.lane.tenant(it).last_miss.is_none())
}

/// Whether a background stays out of the foreground's time for the sake of the one whose turn it is: while that
/// catches up in the gaps, or for a spell in which it gets a clear try. Such spells come ever more seldom.
pub(super) fn makes_way(round: &Round, slot: usize) -> bool {
    let queues = &*round.queues;
    let Some((_, first)) = queues.background.first().filter(|&(_, first)| first != slot) else {
        return false;
    };
    let other = round.lane.tenant(first);
    let waited = round.now - other.waiting_since();
    let Some(doublings) = (waited.0 / LONGEST_WAIT_FOR_A_GAP.0).checked_ilog2() else {
        let fits = |length| {
            length <= queues.plan.long || waited < queues.longest_period && length < queues.widest_gap
        };
        return other.next_piece().is_some_and(|it| it.footprint.uses_sms() && fits(it.length))
            && queues.records[slot].served > queues.records[first].served + LONGEST_LEAD;
    };
    let spell = queues.longest_period * 2 + queues.starving.oversized.map_or(Nanos::ZERO, |it| it.0);
    other.flights.is_empty() && waited - LONGEST_WAIT_FOR_A_GAP * (1 << doublings) < spell.min(waited / 4)
}
