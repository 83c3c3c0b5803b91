//! No waste: an eager program leaves the card idle for most of each job, in moments too brief to hand out. Background
//! takes the driver's turns with it where that gains more time than the job loses, and leaves the job well on time.

use super::harm::is_eager;
use super::{beside, harm, leeway};
use crate::analysis::choices::KEPT_BESIDE_EAGER;
use crate::lane::Tenant;
use crate::policy::sliced::lookahead::Obstacle;
use crate::policy::sliced::round::{Entry, Round};
use crate::{Ground, Nanos};

pub(super) fn by_turns(round: &mut Round) {
    if round.queues.pending.first().is_some_and(|(_, slot)| is_eager(round.lane.tenant(slot))) {
        round.walk(|queues, position| queues.background.get(position).map(|it| it.1), offer);
    }
}

fn offer(round: &mut Round, slot: usize) {
    let (now, background, turn) = (round.now, round.lane.tenant(slot), round.lane.config.turn);
    let pays = now >= round.queues.records[slot].next_try
        && round.queues.pending.iter().all(|(_, it)| pays(round.lane.tenant(it), background, turn));
    let Some(offer) = round.offer(slot).filter(|it| pays && beside::can_start(round, it)) else { return };
    if leeway::cannot_bear(round, &offer)
        || round.floor_needs(&offer).is_some_and(|(at, _)| at < now + offer.length)
    {
        return;
    }
    // Background that mostly copies has no use for a long slice.
    let plan = &round.queues.plan;
    let budget = (plan.long * background.work.phases.on_sms).max(plan.near + Nanos(1));
    if harm::leaves_spare(round, Obstacle::at_once(round, &offer, budget), KEPT_BESIDE_EAGER) {
        round.grant(&offer, Ground::Slack, Entry::AtOnce, budget);
    } else {
        round.queues.records[slot].next_try = now + round.queues.plan.long;
    }
}

/// Each time that a job comes back to the SMs, it waits for half a `turn` on average.
fn pays(foreground: &Tenant, background: &Tenant, turn: Nanos) -> bool {
    let (job, phases) = (foreground.work.shape.job, &foreground.work.phases);
    let lost = (turn * phases.entries / 2 + job * phases.on_sms) * background.work.phases.on_sms;
    is_eager(foreground) && foreground.terms.process != background.terms.process && lost < job
}
