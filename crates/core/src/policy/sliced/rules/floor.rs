//! The floor, in every window, at the least cost to the foreground: in gaps, then in slack, and last by force.

use crate::policy::sliced::lookahead::{Lookahead, Obstacle};
use crate::policy::sliced::playback::Order;
use crate::policy::sliced::queues::{Queues, Stint};
use crate::policy::sliced::round::{Entry, Offer, Round};
use crate::ranking::Ranking;
use crate::{Ground, Nanos};

/// A floor that could not meet some window if it waited any longer takes the card.
pub(super) fn at_its_latest_start(round: &mut Round) {
    each_due(
        round,
        |it| &it.latest_starts,
        |it| it == Ground::Floor,
        |round, offer| {
            if !round.overruns().any(|it| it.hinders(&offer.footprint) && round.queues.is_overtaken(it)) {
                force(round, offer);
            }
        },
    );
}

/// Where the foreground does not wait out a floor's long piece, the floor does not wait out one of the foreground's.
/// Past its latest start it waits out nobody's.
pub(super) fn force(round: &mut Round, offer: &Offer) {
    let plan = &round.queues.plan;
    let entry = match () {
        () if plan.interrupts && offer.length > plan.near && offer.rivals.until > round.now + plan.near => {
            Entry::AtOnce
        }
        () if round.queues.latest_starts.key(offer.slot).is_some_and(|at| at <= round.now) => Entry::Urgent,
        () => Entry::After,
    };
    round.grant(offer, Ground::Floor, entry, plan.short);
}

/// A floor that gaps alone could not keep goes ahead of the foreground, if that makes no job late but those of
/// priorities which cannot be served anyway.
pub(super) fn in_slack(round: &mut Round) {
    each_due(
        round,
        |it| &it.needs_slack,
        |it| it == Ground::Slack,
        |round, offer| {
            let (plan, needed) = (&round.queues.plan, round.foreground_needs(offer, |_| true));
            let (budget, lowest_served) = (plan.short, plan.lowest_served);
            // Nobody knows when an overdue grant ends, and the foreground would wait for it too.
            let is_behind_overdue =
                !offer.rivals.until.is_zero() && offer.rivals.until + plan.near < round.now;
            if offer.start + offer.length <= needed
                || offer.start > round.horizon()
                || is_behind_overdue
                || round.is_behind_an_overrun(offer)
            {
                return;
            }
            let obstacle = Some(Obstacle::of(round, offer, budget));
            let spares = |lowest: i32| {
                Lookahead::new(round, obstacle, |it| it.terms.priority >= lowest)
                    .late(Order::Deadline)
                    .is_none()
            };
            if spares(i32::MIN) {
                round.grant(offer, Ground::Slack, Entry::After, budget);
            } else if lowest_served > i32::MIN && spares(lowest_served) || is_last_gap(round, offer, needed) {
                force(round, offer);
            }
        },
    );
}

/// A piece that must cost a miss costs the fewest when the foreground has just finished.
fn is_last_gap(round: &Round, offer: &Offer, gap_end: Nanos) -> bool {
    let Some(account) = &round.queues.records[offer.slot].account else { return false };
    let next_gap =
        round.queues.expected.first().map(|(_, it)| gap_end + round.lane.tenant(it).work.shape.job);
    round.queues.pending.len() == 0
        && offer.length > round.queues.plan.long
        && Some(account.latest_start()) < next_gap
}

/// A floor that is behind its pace goes before other background, in time that no foreground needs.
pub(super) fn at_its_pace(round: &mut Round) {
    each_due(
        round,
        |it| &it.behind_pace,
        |_| true,
        |round, offer| {
            let room = round.foreground_needs(offer, |_| true) - offer.start;
            if offer.length <= room && !holds_up_one_that_is_due(round, offer) {
                round.grant(offer, Ground::Pace, Entry::After, round.background_slice(offer, room));
            }
        },
    );
}

/// Whether another floor is past its latest start and only briefly off the SMs. Floors allow for one long piece of
/// each other's, not for one at every copy.
pub(super) fn holds_up_one_that_is_due(round: &Round, offer: &Offer) -> bool {
    round.floor_needs(offer).is_some_and(|(at, slot)| {
        at < offer.start + offer.length && round.queues.latest_starts.key(slot) <= Some(offer.start)
    })
}

/// Visits the floor whose stint, on a ground that `goes_on`, is not over; then those whose time in a `queue` has come.
#[inline]
fn each_due(
    round: &mut Round,
    queue: impl Fn(&Queues) -> &Ranking<Nanos>,
    goes_on: impl Fn(Ground) -> bool,
    visit: impl Fn(&mut Round, &Offer),
) {
    if let Some(Stint { slot, ground, had }) = round.queues.stint
        && goes_on(ground)
        && round.queues.records[slot].account.as_ref().is_some_and(|it| had < it.plan.stint)
        && let Some(offer) = round.offer(slot)
    {
        visit(round, &offer);
    }
    let horizon = round.horizon();
    round.walk(
        |queues, position| queue(queues).get(position).filter(|&(at, _)| at <= horizon).map(|(_, slot)| slot),
        |round, slot| {
            if let Some(offer) = round
                .offer(slot)
                .filter(|offer| queue(round.queues).key(slot) <= Some(offer.start.min(horizon)))
            {
                visit(round, &offer);
            }
        },
    );
}
