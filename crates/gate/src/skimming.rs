//! When a foreground that is alone has its launches only counted.
//!
//! A program that the card keeps up with is bound by its host, and pays for every instruction of the gate. Its work
//! ends when its wait for the card does, so the launches between two waits need no clock and no estimate.
//! If it suddenly launches long kernels and does not wait for them, that one job is seen to end too soon.

use crate::MICROSECOND;

/// A wait that is over this soon found little work in flight.
const BRIEF_WAIT: u64 = 250 * MICROSECOND;
/// So many of those in a row show the program's habit.
const HABIT: u32 = 8;
/// One stretch between waits in so many is still metered, to keep the launches' costs up to date. It is prime,
/// so as not to fall in step with a job's waits.
const METERED_ONCE_IN: u32 = 17;
/// A stretch of more kernels than this is not the program's habit.
const LONGEST_STRETCH: u64 = 4096;

#[derive(Debug, Default)]
pub struct Skimming {
    brief_waits: u32,
    /// While launches are skimmed, how many kernels had been counted when the gate last looked.
    counted: Option<u64>,
    /// The count at which skimming last began.
    began: u64,
}

impl Skimming {
    /// Starts to skim, at that count of kernels, if the program's habit allows it; says whether it did.
    #[inline]
    pub fn start(&mut self, kernels: u64) -> bool {
        let starts = self.brief_waits >= HABIT && !self.brief_waits.is_multiple_of(METERED_ONCE_IN);
        (self.counted, self.began) = (starts.then_some(kernels), kernels);
        starts
    }

    /// Whether launches have been skimmed since the last look.
    pub fn has_moved(&mut self, kernels: u64) -> bool {
        self.counted.as_mut().is_some_and(|counted| std::mem::replace(counted, kernels) != kernels)
    }

    /// Whether it has skimmed too many launches without a wait.
    pub fn has_overrun(&self) -> bool {
        self.counted.is_some_and(|counted| counted.wrapping_sub(self.began) > LONGEST_STRETCH)
    }

    /// Says whether it was skimming.
    pub fn stop(&mut self) -> bool {
        self.counted.take().is_some()
    }

    /// The program has waited for the card for so long. A second wait can end the habit, but does not add to it.
    pub fn waited(&mut self, time: u64, follows_launches: bool) {
        let count = self.brief_waits.wrapping_add(follows_launches.into());
        self.brief_waits = if time <= BRIEF_WAIT { count } else { 0 };
    }

    /// The program has left the card without waiting for it.
    pub fn break_habit(&mut self) {
        self.brief_waits = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skimmed(waits: &[u64]) -> Vec<bool> {
        let mut skimming = Skimming::default();
        let after = |&micros: &u64| {
            skimming.waited(micros * MICROSECOND, true);
            skimming.start(0)
        };
        waits.iter().map(after).collect()
    }

    #[test]
    fn a_habit_of_brief_waits_is_skimmed_but_for_samples() {
        let metered: Vec<_> = (1..).zip(skimmed(&[40; 40])).filter(|it| !it.1).map(|it| it.0).collect();
        assert_eq!(metered, [1, 2, 3, 4, 5, 6, 7, 17, 34]);
    }

    #[test]
    fn one_long_wait_ends_it() {
        let waits = [&[40; 9][..], &[3000], &[40; 7]].concat();
        assert_eq!(skimmed(&waits)[8..], [&[true][..], &[false; 8]].concat());
    }

    #[test]
    fn only_skimmed_launches_count_as_movement() {
        let mut skimming = Skimming { brief_waits: HABIT, ..Skimming::default() };
        assert!(!skimming.has_moved(5) && skimming.start(5));
        assert_eq!([5, 9, 9].map(|kernels| skimming.has_moved(kernels)), [false, true, false]);
        assert!(!skimming.has_overrun() && skimming.has_moved(6 + LONGEST_STRETCH) && skimming.has_overrun());
    }

    #[test]
    fn a_long_wait_behind_a_brief_one_ends_it_too() {
        let mut skimming = Skimming { brief_waits: HABIT, ..Skimming::default() };
        skimming.waited(3000 * MICROSECOND, false);
        assert!(!skimming.start(0));
    }
}
