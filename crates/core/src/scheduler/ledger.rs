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
    pub plan: FloorPlan,
    /// Windows still short of their quota, most pressing first. One that a later one outdoes is left out.
    marks: VecDeque<Mark>,
    done: Nanos,
    in_flight: Nanos,
    pace: Nanos,
}

impl Ledger {
    pub fn open(plan: FloorPlan, now: Nanos) -> Self {
        let marks = VecDeque::from([Mark { at: now, done: Nanos::ZERO }]);
        Self { plan, marks, done: Nanos::ZERO, in_flight: Nanos::ZERO, pace: now + plan.rest }
    }

    /// From when it is behind its pace.
    pub fn pace(&self) -> Nanos {
        self.pace
    }

    /// The last moment at which its next piece can start with every window still met.
    pub fn latest_start(&self) -> Nanos {
        self.marks.front().map_or(Nanos::MAX, |mark| {
            let owed = mark.done + self.plan.quota - (self.done + self.in_flight);
            mark.at + self.plan.horizon - owed * self.plan.forced_rate
        })
    }

    pub fn grant(&mut self, worth: Nanos) {
        self.in_flight += worth;
        self.pace += worth * self.plan.pace_rate;
        self.close_met_windows();
    }

    /// A grant in flight is worth `actual`, and not what was `planned`.
    pub fn revalue(&mut self, planned: Nanos, actual: Nanos) {
        self.in_flight = self.in_flight - planned + actual;
        self.pace = self.pace + actual * self.plan.pace_rate - planned * self.plan.pace_rate;
    }

    /// A grant of `worth` has ended; if it failed, it is owed again.
    pub fn settle(&mut self, worth: Nanos, completed: bool, now: Nanos) {
        let worth = worth.min(self.in_flight);
        self.in_flight -= worth;
        self.done += if completed { worth } else { Nanos::ZERO };
        let ahead = now + self.plan.rest + self.in_flight * self.plan.pace_rate;
        self.pace = self.pace.clamp(now - self.plan.horizon, ahead);

        let mut mark = Mark { at: now, done: self.done };
        if let Some(last) =
            self.marks.back().filter(|last| now - last.at < self.plan.horizon / MARKS_PER_HORIZON)
        {
            mark.at = last.at;
        }
        let outdone = |old: &Mark| old.at + (mark.done - old.done) * self.plan.forced_rate >= mark.at;
        while self.marks.back().is_some_and(outdone) {
            self.marks.pop_back();
        }
        self.marks.push_back(mark);
        self.close_met_windows();
    }

    fn close_met_windows(&mut self) {
        while self.marks.front().is_some_and(|mark| mark.done + self.plan.quota <= self.done + self.in_flight)
        {
            self.marks.pop_front();
        }
    }
}
