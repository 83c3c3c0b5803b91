//! Deadlines come before background: whether a piece that runs in the foreground's time would make a job late.

use crate::analysis::choices::{
    CAUTION, EAGER_ENTRIES, EAGER_ON_SMS, KEPT_BESIDE_OTHERS, KEPT_FOR_THE_HOST, KEPT_IN_HAND,
    LONGEST_WAIT_FOR_A_GAP,
};
use crate::lane::Tenant;
use crate::policy::sliced::lookahead::{Lookahead, Obstacle};
use crate::policy::sliced::playback::Order;
use crate::policy::sliced::queues::Queues;
use crate::policy::sliced::round::Round;
use crate::{Nanos, Ratio};

/// Whether the `obstacle` that a background asks for would make no job late, with a margin that suits its need.
pub(super) fn is_harmless(round: &mut Round, slot: usize, obstacle: Obstacle) -> bool {
    let waited = round.now - round.lane.tenant(slot).waiting_since();
    round.queues.records[slot].has_starved |= waited > LONGEST_WAIT_FOR_A_GAP;
    let (queues, record) = (&*round.queues, &round.queues.records[slot]);
    let has_floor = record.account.is_some();
    // Jobs that were on time beside what a floor had to take by force are believed over the guess.
    if has_floor && record.borne > queues.longest_period && has_never_missed(round) {
        return true;
    }
    let is_busy = queues.foreground.len() > 1 || queues.background.len() > 1;
    let kept = match () {
        () if has_floor => Ratio::ZERO,
        () if obstacle.has_company && !obstacle.is_slowed && is_busy && waited <= LONGEST_WAIT_FOR_A_GAP => {
            KEPT_BESIDE_OTHERS
        }
        () => KEPT_IN_HAND[usize::from(queues.foreground.len() > 1)],
    };
    // One delay on top of another is hard to foresee.
    if !has_floor && queues.pending.iter().any(|(_, slot)| round.lane.tenant(slot).jobs.len() > 1) {
        return false;
    }
    let is_delicate = !has_floor
        && obstacle.is_overtaken
        && queues.foreground.iter().any(|&it| is_eager(round.lane.tenant(it)));
    let has_starved = record.has_starved && !obstacle.has_company;
    let for_good = obstacle.lasting(queues.longest_period * 2);
    let fits = leaves_spare(round, obstacle, kept);
    if fits && (!is_delicate || leaves_spare(round, obstacle, KEPT_FOR_THE_HOST)) {
        return true;
    }
    // It needs no margin if the jobs could bear it for good. Background that picked its moments with none would find
    // every error of the guess.
    (fits || has_starved) && leaves_spare(round, for_good, Ratio::ZERO)
}

/// Whether each job would end with the `kept` part of its spare time left.
pub(super) fn leaves_spare(round: &mut Round, obstacle: Obstacle, kept: Ratio) -> bool {
    if is_cautious(round) {
        return false;
    }
    let mut jobs = Lookahead::new(round, Some(obstacle), |_| true);
    jobs.hurry(|job| job.spare * kept);
    if kept > Ratio::ZERO {
        jobs.allow_for_copies(round.lane);
    }
    !jobs.has_lost_jobs() && jobs.late(Order::Deadline).is_none()
}

/// How two programs slow each other is only a guess, so a miss is believed over it, for as long as that tenant stays
/// and the background that ran beside it has work.
fn is_cautious(round: &mut Round) -> bool {
    let Queues { foreground, records, long_pieces, .. } = &mut *round.queues;
    let ((from, until, culprit), mut is_cautious) = (long_pieces.overran, false);
    // It ends late, beside the foreground.
    let is_near = |&(arrived, ended): &(Nanos, Nanos)| from < ended && arrived < until + (until - from) * 2;
    for &slot in &*foreground {
        let cautious_until = &mut records[slot].cautious_until;
        if let Some((arrived, ended)) = round.lane.tenant(slot).last_miss.filter(is_near) {
            *cautious_until = (ended + (ended - arrived) * CAUTION).max(*cautious_until);
            let blamed_until = long_pieces.blamed.entry(culprit).or_default();
            *blamed_until = (*cautious_until).max(*blamed_until);
        }
        is_cautious |= round.now < *cautious_until;
    }
    long_pieces.blamed.retain(|_, until| round.now < *until);
    let has_work = |&slot: &usize| round.lane.get(slot).is_some_and(|it| it.current().is_some());
    is_cautious && long_pieces.blamed.keys().any(has_work)
}

/// Whether its host sets the pace of its jobs.
pub(super) fn is_eager(tenant: &Tenant) -> bool {
    tenant.work.phases.entries >= EAGER_ENTRIES && tenant.work.phases.on_sms < EAGER_ON_SMS
}

pub(super) fn has_never_missed(round: &Round) -> bool {
    round.queues.foreground.iter().all(|&it| round.lane.tenant(it).last_miss.is_none())
}
