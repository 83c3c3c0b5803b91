//! Low latency without waste: background gets all that no foreground needs, and ends before one does.

use super::{floor, starving};
use crate::analysis::choices::SLOWED_BESIDE;
use crate::policy::sliced::round::{Entry, Round};
use crate::{Ground, Nanos};

pub(super) fn in_turn(round: &mut Round) {
    round.walk(|queues, position| queues.background.get(position).map(|(_, slot)| slot), offer);
}

pub(super) fn offer(round: &mut Round, slot: usize) {
    let Some(mut offer) = round.offer(slot) else { return };
    // A long kernel that leaves SMs free is not waited for, but slows what runs beside it.
    let mut slowed = 1;
    if offer.rivals.until > round.horizon() && offer.rivals.leave_room() {
        (offer.start, slowed) = (offer.start - (offer.rivals.until - round.now), SLOWED_BESIDE);
    }
    // Floors' latest starts already allow for one piece of each other's, but not for one after they are due.
    let has_floor = round.queues.records[slot].account.is_some();
    let before_floors = round.floor_needs(&offer).map_or(Nanos::MAX, |(at, _)| at - offer.start);
    if offer.length > before_floors
        && (!has_floor || before_floors.is_zero() || floor::holds_up_one_that_is_due(round, &offer))
    {
        return;
    }
    // What a floor in need loses to a long piece, the foreground pays for.
    let hinders = |floor| offer.footprint.hinders(&round.lane.tenant(floor).work.phases.whole);
    if !has_floor
        && offer.length > round.queues.plan.long
        && round.queues.needs_slack.due(round.now).is_some_and(hinders)
    {
        return;
    }
    let gap_end = round.foreground_needs(&offer, |_| true);
    if round.queues.long_pieces.gap.0 != gap_end {
        round.queues.long_pieces.gap = (gap_end, gap_end - offer.start);
    }
    if offer.start + offer.length * slowed <= gap_end {
        let budget = round.background_slice(&offer, (gap_end - offer.start) / slowed).min(before_floors);
        let entry = if offer.rivals.keep_a_floor && !has_floor {
            Entry::After
        } else {
            Entry::Beside { is_urgent: false }
        };
        round.grant(&offer, Ground::Spare, entry, budget);
    } else if slowed == 1 {
        starving::past_the_gap(round, &offer, gap_end);
    }
}
