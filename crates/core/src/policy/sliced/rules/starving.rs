//! No starving: a piece that fits no gap runs on past the end of one, if no job is then late.

use super::floor;
use super::harm::{has_never_missed, is_harmless};
use crate::analysis::choices::{LONGEST_LEAD, LONGEST_WAIT_FOR_A_GAP};
use crate::policy::sliced::lookahead::Obstacle;
use crate::policy::sliced::round::{Entry, Offer, Round};
use crate::{Ground, Nanos};

pub(super) fn past_the_gap(round: &mut Round, offer: &Offer, gap_end: Nanos) {
    // A short piece is left to the trickle, and a program's next one may not be known yet.
    if round.is_behind_an_overrun(offer)
        || offer.length <= round.queues.plan.short
        || makes_way(round, offer.slot)
    {
        return;
    }
    let (now, queues) = (round.now, &mut *round.queues);
    let (record, gap) = (&mut queues.records[offer.slot], (gap_end, queues.pending.len()));
    if gap_end <= now || record.refused == Some(gap) {
        return;
    }
    let waited = now - *record.passed_over.get_or_insert(gap_end);
    let shortest = queues.long_pieces.shortest().unwrap_or(Nanos::MAX);
    let fits_no_gap = offer.length >= shortest.min(queues.widest_gap)
        || offer.length > queues.long_pieces.gap.1
            && waited >= queues.longest_period.clamp(Nanos(1), LONGEST_WAIT_FOR_A_GAP);
    let fits_no_gap = fits_no_gap && offer.length > queues.plan.fits_gaps;
    if !fits_no_gap && !queues.long_pieces.is_spoiled(now) {
        return;
    }
    if !is_harmless(round, offer.slot, Obstacle::of(round, offer, Nanos::ZERO)) {
        // It would only be worse later in this gap, unless a job that seemed to pause turns out to be over.
        round.queues.records[offer.slot].refused = Some(gap);
        let (queues, record) = (&*round.queues, &round.queues.records[offer.slot]);
        // A floor that finds no slack will take the card anyway. The sooner it does, the sooner we know the cost.
        let is_on_trial =
            if record.borne.is_zero() { waited >= LONGEST_WAIT_FOR_A_GAP } else { has_never_missed(round) };
        if is_on_trial && record.account.is_some() && queues.is_overtaken(&offer.footprint) {
            floor::force(round, offer);
        }
    } else if round.grant(offer, Ground::Slack, Entry::After, Nanos::ZERO) && fits_no_gap {
        round.queues.long_pieces.spoil(offer.length, now);
    }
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
    let spell = queues.longest_period * 2 + queues.long_pieces.shortest().unwrap_or_default();
    other.flights.is_empty() && waited - LONGEST_WAIT_FOR_A_GAP * (1 << doublings) < spell.min(waited / 4)
}
