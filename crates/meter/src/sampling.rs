//! When a foreground that is alone needs only a sample of its launches metered.
//!
//! A program that the card keeps up with is bound by its host, and pays for every instruction of the gate. Its work
//! ends when its wait for the card does, so the short kernels between two waits need only be added up.

use crate::time::MICROSECOND;

/// A wait that is over this soon found little work in flight.
const BRIEF_WAIT: u64 = 250 * MICROSECOND;
/// So many of those in a row show that the host sets the pace.
const ENOUGH: u32 = 8;
/// One stretch between waits in so many is still metered, to keep the launches' costs up to date. It is prime,
/// so as not to fall in step with a job's waits.
const METERED_ONCE_IN: u32 = 17;

#[derive(Clone, Debug, Default)]
pub struct Sampling {
    brief_waits: u32,
    stretches: u32,
    waited_jobs: u32,
}

impl Sampling {
    /// Whether the present stretch need only be added up.
    #[inline]
    pub fn skips(&self) -> bool {
        self.brief_waits >= ENOUGH && !self.stretches.is_multiple_of(METERED_ONCE_IN)
    }

    /// The program has waited for the card for so long. A second wait can end the sampling, but does not start it.
    pub fn waited(&mut self, time: u64, follows_launches: bool) {
        let count = self.brief_waits.saturating_add(follows_launches.into());
        self.brief_waits = if time <= BRIEF_WAIT { count } else { 0 };
        self.stretches = self.stretches.wrapping_add(follows_launches.into());
    }

    /// A job is over. The program may have left the card without having `waited` for it.
    pub fn end_job(&mut self, waited: bool) {
        *self = match waited {
            true => Self { waited_jobs: self.waited_jobs.saturating_add(1), ..*self },
            false => Self { stretches: self.stretches, ..Self::default() },
        };
    }

    /// Whether the host sets the pace, and each job can be expected to end with a wait.
    pub fn is_settled(&self) -> bool {
        self.brief_waits >= ENOUGH && self.waited_jobs >= ENOUGH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skipped(waits: &[u64]) -> Vec<bool> {
        let mut sampling = Sampling::default();
        let after = |&micros: &u64| {
            sampling.waited(micros * MICROSECOND, true);
            sampling.skips()
        };
        waits.iter().map(after).collect()
    }

    #[test]
    fn after_eight_brief_waits_only_samples_are_metered() {
        let metered: Vec<_> = (1..).zip(skipped(&[40; 40])).filter(|it| !it.1).map(|it| it.0).collect();
        assert_eq!(metered, [1, 2, 3, 4, 5, 6, 7, 17, 34]);
    }

    #[test]
    fn it_is_settled_only_while_every_job_ends_with_a_wait() {
        let mut sampling = Sampling::default();
        let settled = (0..20).filter(|&job| {
            (0..50).for_each(|_| sampling.waited(40 * MICROSECOND, true));
            sampling.end_job(job != 9);
            sampling.is_settled()
        });
        assert_eq!(Vec::from_iter(settled), [7, 8, 17, 18, 19]);
    }

    #[test]
    fn one_long_wait_ends_it() {
        let waits = [&[40; 9][..], &[3000], &[40; 7]].concat();
        assert_eq!(skipped(&waits)[8..], [&[true][..], &[false; 8]].concat());
    }

    #[test]
    fn the_stretch_before_a_long_wait_in_every_job_is_sampled_too() {
        let stretches = skipped(&[&[40; 10][..], &[3000]].concat().repeat(17));
        assert_eq!(stretches.iter().skip(9).step_by(11).filter(|&&it| !it).count(), 1);
    }

    #[test]
    fn a_long_wait_behind_a_brief_one_ends_it_too() {
        let mut sampling = Sampling { brief_waits: ENOUGH, stretches: 1, waited_jobs: 0 };
        assert!(sampling.skips());
        sampling.waited(3000 * MICROSECOND, false);
        assert!(!sampling.skips());
    }
}
