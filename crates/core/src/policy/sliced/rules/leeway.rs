//! The floor comes first: how long it can still be held up by the long pieces in flight and by what runs beside them.

use crate::Nanos;
use crate::analysis::choices::SHARING_COST;
use crate::lane::Flight;
use crate::policy::sliced::round::{Offer, Round};

/// Whether a floor would fall short if the `offer` were launched beside a long piece, its own or another's. That puts
/// off the piece's end, which the floor needs or waits for.
pub(super) fn cannot_bear(round: &Round, offer: &Offer) -> bool {
    let is_beside = offer.rivals.are_long
        || !round.queues.overtaken_by(offer.slot).is_zero()
        || round.is_behind_an_overrun(offer);
    let is_pressed = |slot: usize| {
        let whole = &round.lane.tenant(slot).work.phases.whole;
        // Between processes the floor also waits for the driver's turn.
        let turn = round.lane.config.turn * u64::from(whole.process != offer.footprint.process);
        slot != offer.slot
            && round.queues.records[slot].account.is_some()
            && offer.footprint.hinders(whole)
            && time_to_spare(round, slot, 0)
                < offer.length.max(round.slice(offer)) + wait(round, slot).max(turn)
    };
    let next_due = round.queues.latest_starts.iter().take(2).map(|(_, slot)| slot);
    is_beside && round.lane.busy.iter().map(|(_, slot)| slot).chain(next_due).any(is_pressed)
}

/// How long a floor with nothing in flight would wait for the pieces that it cannot get on beside.
fn wait(round: &Round, slot: usize) -> Nanos {
    let floor = round.lane.tenant(slot);
    let whole = &floor.work.phases.whole;
    let is_in_way = |it: &Flight| {
        let leaves_room = it.footprint.is_narrow() || it.footprint.process != whole.process;
        floor.flights.is_empty()
            && it.footprint.hinders(whole)
            && !(round.queues.is_overrun(it) && leaves_room)
    };
    let others = round.lane.busy.iter().filter(|it| round.lane.tenant(it.1).flights.iter().any(is_in_way));
    others.map(|(_, other)| ends(round, other) - round.now).max().unwrap_or_default()
}

/// How much longer a floor can be held up, if it shares the card with others' long pieces and with so many `more`.
pub(super) fn time_to_spare(round: &Round, slot: usize, more: u64) -> Nanos {
    let (Some(account), floor) = (&round.queues.records[slot].account, round.lane.tenant(slot)) else {
        return Nanos::MAX;
    };
    let long = round.others(slot).filter_map(|it| it.flights.iter().find(|it| round.queues.is_overrun(it)));
    let (count, spans) = long.fold((0, Nanos::ZERO), |(count, spans), it| (count + 1, spans + it.span));
    let shared = |owed: Nanos| (owed * (count + more)).min(spans * (1 + more)) * SHARING_COST;
    account.must_land_by(shared)
        - if floor.flights.is_empty() { round.now } else { ends(round, slot).max(round.now) }
}

/// When the grants that `slot` has in flight should have ended, given what has been launched beside them.
fn ends(round: &Round, slot: usize) -> Nanos {
    let beside = round.others(slot).flat_map(|it| &it.flights);
    let beside =
        beside.filter(|it| it.footprint.uses_sms() && !round.queues.is_overrun(it)).map(|it| it.span);
    round.lane.tenant(slot).busy_until + (round.queues.overtaken_by(slot) + beside.sum()) * SHARING_COST
}
