//! Which foreground jobs give way to a floor that they cannot all fit beside.

use super::{Choice, Outlook};
use crate::scheduler::ledger::Ledger;
use crate::{Ground, Nanos, Rhythm};

impl Outlook<'_> {
    /// A job that a floor has made late, or is sure to, is dropped if finishing it would pass the lateness on.
    /// A floor that is hard pressed comes back for its time a window later, so a periodic job would do that.
    pub(super) fn must_shed(&self, choice: Choice) -> bool {
        let tenant = self.lane.tenant(choice.slot);
        let (Some(job), Some(deadline)) = (tenant.current(), tenant.terms.deadline) else { return false };
        // Its successor would arrive at this very moment, and be no better off.
        if tenant.terms.rhythm == Rhythm::Backlogged && job.arrived == self.now {
            return false;
        }
        let undisturbed = self.start + tenant.remaining();
        let forced =
            self.pressing_ledger(undisturbed).map_or(Nanos::ZERO, |it| it.forced_before(undisturbed));
        let held_up = job.arrived < self.lane.last_forced && self.lane.flights.is_empty();
        let threatened = !forced.is_zero() && tenant.in_flight == 0 && self.now <= job.arrived + deadline;
        if !held_up && !threatened {
            return false;
        }
        let end = undisturbed + forced;
        let made_late =
            end > job.arrived + deadline && tenant.expected(tenant.shape.job, job.size) <= deadline;
        let passes_on = || {
            self.lane.plan.sheds
                || !forced.is_zero() && tenant.forecast.is_some()
                || tenant.following().is_some_and(|(at, takes)| end + takes > at + deadline)
                || self.lane.foreground.first(Nanos::MAX, Nanos::MAX, |other| other != choice.slot).is_some()
        };
        made_late && tenant.may_be_shed() && passes_on()
    }

    /// Where periodic jobs cannot all run, those that go are spread out, and not left to the end of a window.
    pub(super) fn is_over_ration(&self, choice: Choice) -> bool {
        let tenant = self.lane.tenant(choice.slot);
        if !self.lane.plan.rations
            || Some(tenant.terms.priority) != self.lane.plan.overloaded_top
            || tenant.forecast.is_none()
            || tenant.has_begun()
        {
            return false;
        }
        let end = self.start + tenant.remaining();
        tenant.may_be_shed()
            && self.pressing_ledger(Nanos::MAX).is_some_and(|ledger| ledger.falls_short() < end)
    }

    /// While the top priority is losing jobs to a floor, lower ones give the floor all the time that it can use.
    pub(super) fn floor_before_lower(&self, waiting: usize) -> Option<Choice> {
        let (lane, room) = (self.lane, self.gap().max(self.reach()));
        let slot = lane.latest_starts.due(Nanos::MAX)?;
        let yields = Some(lane.tenant(waiting).terms.priority) < lane.plan.overloaded_top
            && self.start < lane.top_shed? + lane.tenant(slot).terms.window * 2;
        let budget = lane.plan.short.min(room);
        (yields && self.piece(slot) <= room).then_some(Choice { slot, ground: Ground::Floor, budget })
    }

    /// The account of the floor whose latest start is first, if that is by `until` and it cannot run out of work.
    fn pressing_ledger(&self, until: Nanos) -> Option<&Ledger> {
        let tenant = self.lane.tenant(self.lane.latest_starts.due(until)?);
        tenant.ledger.as_ref().filter(|_| tenant.terms.rhythm == Rhythm::Backlogged)
    }
}
