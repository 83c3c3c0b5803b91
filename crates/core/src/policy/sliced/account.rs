//! A floor's account: when the tenant should run to keep pace, when it needs slack, and when it must run.

use std::collections::VecDeque;

use crate::analysis::choices::{MARKS_PER_WINDOW, WINDOW_MARGIN};
use crate::analysis::{FloorPlan, Service};
use crate::{Nanos, Ratio};

/// A window that starts at `at`, when `done` had been completed, needs a further quota before it ends.
#[derive(Clone, Copy, Debug)]
struct Mark {
    at: Nanos,
    done: Nanos,
}

/// Kept only while the tenant is resident and has work.
#[derive(Debug)]
pub(super) struct Account {
    pub plan: FloorPlan,
    /// The windows still short of their quota that no later one outdoes, so that the most pressing is first:
    /// at the unaided rate, the forced one, the undisturbed one, and the fastest that any plan could have.
    windows: [VecDeque<Mark>; 4],
    last: Mark,
    in_flight: Nanos,
    /// Work moves this on, and the tenant is behind its pace when time passes it.
    pace: Nanos,
}

impl Account {
    pub fn open(plan: FloorPlan, done: Nanos, now: Nanos) -> Self {
        let last = Mark { at: now, done };
        Self { plan, windows: [[last]; 4].map(Into::into), last, in_flight: Nanos::ZERO, pace: now }
    }

    /// At a faster rate, windows that others outdid can be the most pressing again.
    pub fn set_plan(&mut self, plan: FloorPlan) {
        let [planned @ .., all] = &mut self.windows;
        for (marks, (old, rate)) in planned.iter_mut().zip(rates(&self.plan).into_iter().zip(rates(&plan))) {
            if old != rate {
                marks.clear();
                all.iter().for_each(|&mark| push(marks, mark, rate));
            }
        }
        self.plan = plan;
    }

    /// The tenant has completed `done` in all, and has grants worth `in_flight`.
    pub fn follow(&mut self, done: Nanos, in_flight: Nanos, now: Nanos) {
        let (plan, gained) = (self.plan, done - self.last.done);
        self.in_flight = in_flight;
        if gained.is_zero() {
            return;
        }
        self.pace = (self.pace + gained * plan.pace).clamp(now - plan.window, now + plan.rest);
        let merges = now - self.last.at < plan.window / MARKS_PER_WINDOW;
        self.last = Mark { at: if merges { self.last.at } else { now }, done };

        for (marks, rate) in self.windows.iter_mut().zip(rates(&plan)) {
            while marks
                .front()
                .is_some_and(|old| old.done + plan.enough <= done || old.at + plan.window < now)
            {
                marks.pop_front();
            }
            push(marks, self.last, rate);
        }
    }

    /// From when it goes before other background.
    pub fn behind_pace(&self) -> Nanos {
        (self.pace + self.in_flight * self.plan.pace).min(self.needs_slack())
    }

    /// From when it needs the foreground's slack to meet every window.
    pub fn needs_slack(&self) -> Nanos {
        self.latest(&self.windows[0], self.plan.unaided).min(self.latest_start())
    }

    /// The last moment at which its next piece can start with every window still met.
    pub fn latest_start(&self) -> Nanos {
        self.latest(&self.windows[1], self.plan.by_force)
    }

    /// The last moment at which its pieces in flight can end, if it then runs without a break, and loses what `shared`
    /// gives for the time that it needs.
    pub fn must_land_by(&self, shared: impl Fn(Nanos) -> Nanos) -> Nanos {
        let marks = &self.windows[2];
        let by = |mark: &Mark| {
            let is_met = mark.done + self.plan.enough <= self.last.done + self.in_flight;
            let needs = if is_met { Nanos::ZERO } else { self.owed(mark) * self.plan.undisturbed };
            mark.at + (self.plan.window - self.plan.window / WINDOW_MARGIN) - needs - shared(needs)
        };
        marks
            .front()
            .into_iter()
            .chain([self.pressing(marks), &self.last])
            .map(by)
            .min()
            .unwrap_or(Nanos::MAX)
    }

    /// The card time that it will have taken by force, if other work wants the card until `until`.
    pub fn forced_before(&self, until: Nanos) -> Nanos {
        let (marks, service) = (&self.windows[1], self.plan.by_force);
        let reached = marks.partition_point(|mark| self.latest_for(mark, service) < until);
        reached.checked_sub(1).map_or(Nanos::ZERO, |last| self.owed(&marks[last]))
    }

    fn owed(&self, mark: &Mark) -> Nanos {
        mark.done + self.plan.quota - (self.last.done + self.in_flight)
    }

    fn latest_for(&self, mark: &Mark, service: Service) -> Nanos {
        mark.at + service.within - self.owed(mark) * service.rate
    }

    fn latest(&self, marks: &VecDeque<Mark>, service: Service) -> Nanos {
        self.latest_for(self.pressing(marks), service)
    }

    fn pressing<'a>(&'a self, marks: &'a VecDeque<Mark>) -> &'a Mark {
        let granted = self.last.done + self.in_flight;
        marks.iter().find(|mark| mark.done + self.plan.enough > granted).unwrap_or(&self.last)
    }
}

fn rates(plan: &FloorPlan) -> [Ratio; 4] {
    [plan.unaided.rate, plan.by_force.rate, plan.undisturbed, Ratio::ONE]
}

/// Adds a `mark` in place of those that are less pressing at that `rate`.
#[inline]
fn push(marks: &mut VecDeque<Mark>, mark: Mark, rate: Ratio) {
    while marks.back().is_some_and(|old| old.at + (mark.done - old.done) * rate >= mark.at) {
        marks.pop_back();
    }
    marks.push_back(mark);
}
