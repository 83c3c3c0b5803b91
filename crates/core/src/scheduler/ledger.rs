//! A floor's account: when the tenant should next run to keep pace, and when it must.

use std::collections::VecDeque;

use crate::Nanos;
use crate::analysis::FloorPlan;

/// Completions closer together than this part of the horizon share one mark, which bounds the marks.
const MARKS_PER_HORIZON: u64 = 1024;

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
    /// Those of them that no later one outdoes at the plan's forced rate, so the most pressing is first.
    pressing: VecDeque<Mark>,
    done: Nanos,
    in_flight: Nanos,
    /// A clock for each of the plan's paces. Work moves it on; the tenant is behind when time passes it.
    clocks: [Nanos; 2],
}

impl Ledger {
    pub fn open(plan: FloorPlan, now: Nanos) -> Self {
        let marks = VecDeque::from([Mark { at: now, done: Nanos::ZERO }]);
        let clocks = plan.paces().map(|pace| now + pace.rest);
        Self { plan, pressing: marks.clone(), marks, done: Nanos::ZERO, in_flight: Nanos::ZERO, clocks }
    }

    pub fn follow(&mut self, plan: FloorPlan) {
        let reordered = plan.forced_rate != self.plan.forced_rate;
        self.plan = plan;
        if reordered {
            self.pressing.clear();
            (0..self.marks.len()).for_each(|position| self.rank(self.marks[position]));
        }
    }

    /// From when it goes before other background.
    pub fn claims_gaps(&self) -> Nanos {
        self.clocks[0]
    }

    /// From when it may spend the foreground's slack.
    pub fn claims_slack(&self) -> Nanos {
        self.clocks[1]
    }

    /// The last moment at which its next piece can start with every window still met.
    pub fn latest_start(&self) -> Nanos {
        self.pressing.front().map_or(Nanos::MAX, |mark| {
            let owed = mark.done + self.plan.quota - (self.done + self.in_flight);
            mark.at + self.plan.horizon - owed * self.plan.forced_rate
        })
    }

    pub fn grant(&mut self, worth: Nanos) {
        self.revalue(Nanos::ZERO, worth);
        self.close_met_windows();
    }

    /// A grant in flight is worth `actual`, and not what was `planned`.
    pub fn revalue(&mut self, planned: Nanos, actual: Nanos) {
        self.in_flight = self.in_flight - planned + actual;
        for (clock, pace) in self.clocks.iter_mut().zip(self.plan.paces()) {
            *clock = *clock + actual * pace.rate - planned * pace.rate;
        }
    }

    /// A grant of `worth` has ended; if it failed, it is owed again.
    pub fn settle(&mut self, worth: Nanos, completed: bool, now: Nanos) {
        let worth = worth.min(self.in_flight);
        self.in_flight -= worth;
        self.done += if completed { worth } else { Nanos::ZERO };
        for (clock, pace) in self.clocks.iter_mut().zip(self.plan.paces()) {
            *clock = (*clock).clamp(now - self.plan.horizon, now + pace.rest + self.in_flight * pace.rate);
        }
        let close_by = |last: &Mark| now - last.at < self.plan.horizon / MARKS_PER_HORIZON;
        let mut mark = Mark { at: now, done: self.done };
        if let Some(last) = self.marks.back().copied().filter(close_by) {
            mark.at = last.at;
            self.marks.pop_back();
        }
        self.marks.push_back(mark);
        self.rank(mark);
        self.close_met_windows();
    }

    fn rank(&mut self, mark: Mark) {
        let outdone = |old: &Mark| old.at + (mark.done - old.done) * self.plan.forced_rate >= mark.at;
        while self.pressing.back().is_some_and(outdone) {
            self.pressing.pop_back();
        }
        self.pressing.push_back(mark);
    }

    fn close_met_windows(&mut self) {
        let met = |mark: &Mark| mark.done + self.plan.quota <= self.done + self.in_flight;
        for marks in [&mut self.marks, &mut self.pressing] {
            while marks.front().is_some_and(met) {
                marks.pop_front();
            }
        }
    }
}
