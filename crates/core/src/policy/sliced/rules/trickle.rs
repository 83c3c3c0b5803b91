//! No starving: where the foreground leaves no gaps at all, background gets a trickle out of its slack.

use super::harm::is_harmless;
use crate::analysis::choices::TRICKLE;
use crate::policy::sliced::lookahead::Obstacle;
use crate::policy::sliced::round::{Entry, Round};
use crate::{Ground, Nanos};

pub(super) fn in_slack(round: &mut Round) {
    let (queues, budget) = (&*round.queues, round.queues.plan.short);
    let has_no_floor = |slot: &usize| queues.records[*slot].account.is_none();
    // A piece that ran on past a gap begins no stint.
    let is_owed = |had: Nanos| had < queues.plan.stint && queues.hungry_from <= round.now + had * TRICKLE;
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
        round.queues.hungry_from = round.queues.hungry_from.max(round.now + round.queues.plan.long);
    }
}
