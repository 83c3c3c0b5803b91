//! A floor's account: when the tenant should next run to keep pace, and when it must.

use std::collections::VecDeque;
use std::ops::Range;

use crate::Nanos;
use crate::analysis::{FloorPlan, MARKS_PER_HORIZON, Service};

/// A window that starts at `at`, when `done` had been completed, needs a further quota before it ends.
#[derive(Clone, Copy, Debug)]
struct Mark {
    at: Nanos,
    done: Nanos,
}

/// Kept only while the tenant is resident and has work.
#[derive(Debug)]
pub(super) struct Ledger {
    plan: FloorPlan,
    /// Windows still short of their quota, oldest first.
    marks: VecDeque<Mark>,
    /// Those of them that no later one outdoes, so the most pressing is first: if served by slack, and by force.
    by_slack: VecDeque<Mark>,
    by_force: VecDeque<Mark>,
    done: Nanos,
    in_flight: Nanos,
    /// Whether a grant can turn out to be worth less than planned, so that none in flight closes a window.
    is_unsure: bool,
    /// Work moves this on, and the tenant is behind its pace when time passes it.
    pace: Nanos,
    /// The same at the rate that just meets every window.
    even: Nanos,
    opened: Nanos,
    /// When its share of the lane allows it the next slice by force.
    next_ration: Nanos,
}

impl Ledger {
    pub fn open(plan: FloorPlan, is_unsure: bool, now: Nanos) -> Self {
        let marks = VecDeque::from([Mark { at: now, done: Nanos::ZERO }]);
        let (by_slack, by_force) = (marks.clone(), marks.clone());
        Self {
            plan,
            marks,
            by_slack,
            by_force,
            done: Nanos::ZERO,
            in_flight: Nanos::ZERO,
            is_unsure,
            pace: now + plan.rest,
            even: now,
            opened: now,
            next_ration: now,
        }
    }

    pub fn follow(&mut self, plan: FloorPlan) {
        let old = std::mem::replace(&mut self.plan, plan);
        if (old.by_slack.rate, old.by_force.rate) != (plan.by_slack.rate, plan.by_force.rate) {
            self.by_slack.clear();
            self.by_force.clear();
            (0..self.marks.len()).for_each(|position| self.rank(self.marks[position]));
        }
    }

    /// From when it goes before other background.
    pub fn claims_gaps(&self) -> Nanos {
        self.pace
    }

    /// The most that it can run from `start` without getting further ahead of its pace than is remembered.
    pub fn headroom(&self, start: Nanos) -> Nanos {
        (start + self.plan.rest - self.pace) / self.plan.pace
    }

    /// From when it needs the foreground's slack to meet every window.
    pub fn claims_slack(&self) -> Nanos {
        self.latest(&self.by_slack, self.plan.by_slack)
    }

    /// The last moment at which its next piece can start with every window still met.
    pub fn latest_start(&self) -> Nanos {
        self.latest(&self.by_force, self.plan.by_force)
    }

    /// From when it is further behind an even rate than a busy foreground explains.
    pub fn falls_short(&self) -> Nanos {
        self.even + self.plan.lag
    }

    /// The worth that it will have taken by force, if other work wants the card until `until`.
    pub fn forced_before(&self, until: Nanos) -> Nanos {
        let reached = self.by_force.partition_point(|mark| self.latest_for(mark, self.plan.by_force) < until);
        reached.checked_sub(1).map_or(Nanos::ZERO, |last| self.owed(&self.by_force[last]))
    }

    /// When a turn of that `length`, due at `latest_start`, may start: from then, until it would end later than
    /// if floors had the card in their shares. Of the turns that may start, the first that must goes first, or a
    /// floor with long turns would get more than its share.
    pub fn forced_turn(&self, latest_start: Nanos, length: Nanos) -> Range<Nanos> {
        let start = latest_start.max(self.next_ration);
        let owed = self.by_force.front().map_or(Nanos::ZERO, |mark| self.owed(mark));
        let in_shares = (length * self.plan.dilation).min(owed * self.plan.by_force.rate);
        // A long window's reserve is more than all the margin of a short one.
        start..start + (in_shares - length) + self.plan.reserve
    }

    /// When a tenant whose estimates are untried should run a first piece, in time to learn that they are low.
    pub fn trial(&self) -> Nanos {
        self.opened + self.plan.leeway() / 4
    }

    /// Counts `worth` granted by force. However far behind a stall has left it, a floor gets no more
    /// than its share while other floors are due, or its debt would cost them their windows.
    pub fn ration(&mut self, worth: Nanos, now: Nanos) {
        let on_time = now - self.plan.margin;
        let in_debt = self.latest_start() < on_time;
        let due = self.next_ration.clamp(on_time, now) + worth * self.plan.by_force.rate;
        self.next_ration = if in_debt { due } else { Nanos::ZERO };
    }

    fn latest(&self, pressing: &VecDeque<Mark>, service: Service) -> Nanos {
        pressing.front().map_or(Nanos::MAX, |mark| self.latest_for(mark, service))
    }

    fn latest_for(&self, mark: &Mark, service: Service) -> Nanos {
        mark.at + service.within - self.owed(mark) * service.rate
    }

    fn owed(&self, mark: &Mark) -> Nanos {
        mark.done + self.plan.quota - (self.done + self.in_flight)
    }

    pub fn grant(&mut self, worth: Nanos) {
        self.revalue(Nanos::ZERO, worth);
        self.close_met_windows();
    }

    /// A grant in flight is worth `actual`, and not what was `planned`.
    pub fn revalue(&mut self, planned: Nanos, actual: Nanos) {
        self.in_flight = self.in_flight - planned + actual;
        self.pace = self.pace + actual * self.plan.pace - planned * self.plan.pace;
        self.even = self.even + actual * self.plan.even - planned * self.plan.even;
    }

    /// A grant of `worth` has ended; if it failed, it is owed again.
    pub fn settle(&mut self, worth: Nanos, completed: bool, now: Nanos) {
        let (worth, horizon) = (worth.min(self.in_flight), self.plan.by_force.within);
        self.in_flight -= worth;
        self.done += if completed { worth } else { Nanos::ZERO };
        self.pace = self.pace.clamp(now - horizon, now + self.plan.rest + self.in_flight * self.plan.pace);
        self.even = self.even.clamp(now - horizon, now + self.plan.lag + self.in_flight * self.plan.even);
        let mut mark = Mark { at: now, done: self.done };
        if let Some(last) =
            self.marks.back().copied().filter(|last| now - last.at < horizon / MARKS_PER_HORIZON)
        {
            mark.at = last.at;
            self.marks.pop_back();
        }
        self.marks.push_back(mark);
        self.rank(mark);
        self.close_met_windows();
    }

    fn rank(&mut self, mark: Mark) {
        for (pressing, service) in
            [(&mut self.by_slack, self.plan.by_slack), (&mut self.by_force, self.plan.by_force)]
        {
            while pressing.back().is_some_and(|old| old.at + (mark.done - old.done) * service.rate >= mark.at)
            {
                pressing.pop_back();
            }
            pressing.push_back(mark);
        }
    }

    fn close_met_windows(&mut self) {
        let sure = if self.is_unsure { self.done } else { self.done + self.in_flight };
        let met = |mark: &Mark| mark.done + self.plan.enough <= sure;
        for marks in [&mut self.marks, &mut self.by_slack, &mut self.by_force] {
            while marks.front().is_some_and(met) {
                marks.pop_front();
            }
        }
    }
}
