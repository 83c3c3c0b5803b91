//! When a foreground that is alone has its launches only counted.
//!
//! A program that the card keeps up with is bound by its host, and pays for every instruction of the gate. Its work
//! ends when its wait for the card does, so the launches between two waits need no clock and no estimate.

use crate::MICROSECOND;

/// A wait that is over this soon found little work in flight.
const BRIEF_WAIT: u64 = 250 * MICROSECOND;
/// So many of those in a row show the program's habit.
const HABIT: u32 = 8;
/// One stretch between waits in so many is still metered, to keep the launches' costs up to date.
const METERED_ONCE_IN: u32 = 16;

#[derive(Debug, Default)]
pub struct Skimming {
    brief_waits: u32,
    /// While launches are skimmed, how many kernels had been counted when the gate last looked.
    counted: Option<u64>,
}

impl Skimming {
    /// Starts to skim, at that count of kernels, if the program's habit allows it; says whether it did.
    #[inline]
    pub fn start(&mut self, kernels: u64) -> bool {
        let starts = self.brief_waits >= HABIT && !self.brief_waits.is_multiple_of(METERED_ONCE_IN);
        self.counted = starts.then_some(kernels);
        starts
    }

    /// Whether launches have been skimmed since the last look.
    pub fn has_moved(&mut self, kernels: u64) -> bool {
        self.counted.as_mut().is_some_and(|counted| std::mem::replace(counted, kernels) != kernels)
    }

    /// Says whether it was skimming.
    pub fn stop(&mut self) -> bool {
        self.counted.take().is_some()
    }

    /// The program has waited for the card for so long.
    pub fn waited(&mut self, time: u64) {
        self.brief_waits = if time <= BRIEF_WAIT { self.brief_waits.wrapping_add(1) } else { 0 };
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
            skimming.waited(micros * MICROSECOND);
            skimming.start(0)
        };
        waits.iter().map(after).collect()
    }

    #[test]
    fn a_habit_of_brief_waits_is_skimmed_but_for_samples() {
        let metered: Vec<_> = (1..).zip(skimmed(&[40; 40])).filter(|it| !it.1).map(|it| it.0).collect();
        assert_eq!(metered, [1, 2, 3, 4, 5, 6, 7, 16, 32]);
    }

    #[test]
    fn one_long_wait_ends_it() {
        let waits = [&[40; 9][..], &[3000], &[40; 7]].concat();
        assert_eq!(skimmed(&waits)[8..], [&[true][..], &[false; 8]].concat());
    }

    #[test]
    fn only_skimmed_launches_count_as_movement() {
        let mut skimming = Skimming { brief_waits: HABIT, counted: None };
        assert!(!skimming.has_moved(5) && skimming.start(5));
        assert_eq!([5, 9, 9].map(|kernels| skimming.has_moved(kernels)), [false, true, false]);
    }
}
