//! Learns how long a tenant's pieces really take, as a factor on the estimates that it came with.
//!
//! A tenant has one workload and one partition, so one factor is per workload and partition size.

use std::ops::RangeInclusive;

use crate::{Nanos, Ratio};

const KEPT: usize = 8;
/// Pieces are planned this much longer than they have been seen to take.
const PAD: Ratio = Ratio(1_004_000);
/// Factors up to this count as agreeing with the estimate.
const AGREEING: Ratio = Ratio::percent(105);
const FIRST_DOUBT: Nanos = Nanos::millis(500);
const LAST_DOUBT: Nanos = Nanos::seconds(32);

/// Plans by the second slowest of the recent grants: one outlier changes nothing, two are believed,
/// and a heavy tail is forgotten after a few ordinary grants.
#[derive(Debug)]
pub(crate) struct Estimator {
    recent: [Ratio; KEPT],
    samples: usize,
    factor: Ratio,
    doubt: Nanos,
}

impl Default for Estimator {
    fn default() -> Self {
        Self { recent: [Ratio::ONE; KEPT], samples: 0, factor: PAD, doubt: FIRST_DOUBT }
    }
}

impl Estimator {
    /// What to multiply an estimate by, to be fairly sure of not overrunning.
    pub fn factor(&self) -> Ratio {
        self.factor
    }

    /// Whether the estimates have met the card yet.
    pub fn is_tried(&self) -> bool {
        self.samples > 0
    }

    /// Takes in that work of `estimate` took some time within `took`, as far as the host can tell.
    pub fn learn(&mut self, estimate: Nanos, took: RangeInclusive<Nanos>) {
        let last = self.recent[(self.samples + KEPT - 1) % KEPT];
        let nearest = |believed: Nanos| believed.clamp(*took.start(), *took.end());
        let sample = match [Ratio::ONE, last].into_iter().find(|&held| took.contains(&(estimate * held))) {
            Some(held) => held,
            None => {
                Ratio::of(nearest(estimate * last), estimate).clamp(Ratio(1_000), Ratio::percent(100_000))
            }
        };
        if sample <= AGREEING {
            self.doubt = FIRST_DOUBT;
        }
        // The first sample counts twice, so that a bad estimate is corrected at once.
        for _ in 0..1 + usize::from(self.samples == 0) {
            self.recent[self.samples % KEPT] = sample;
            self.samples += 1;
        }
        let top_two = self.recent.iter().fold((Ratio::ZERO, Ratio::ZERO), |(first, second), &sample| {
            (first.max(sample), second.max(first.min(sample)))
        });
        self.factor = top_two.1 * PAD;
    }

    /// How long the tenant may wait unserved before a slow spell is taken to be over. Without this,
    /// a piece believed too long for any gap would never run, and so never be seen to be short again.
    pub fn doubt(&self) -> Option<Nanos> {
        (self.factor > AGREEING * PAD).then_some(self.doubt)
    }

    /// Goes back to the estimates, and waits longer before doing so again.
    pub fn forget(&mut self) {
        *self = Self { doubt: (self.doubt * 4).min(LAST_DOUBT), ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(times: &[u64]) -> u64 {
        let mut estimator = Estimator::default();
        times.iter().for_each(|&took| estimator.learn(Nanos(100), Nanos(took)..=Nanos(took)));
        (Nanos(100) * estimator.factor()).0
    }

    #[test]
    fn wrong_estimates_are_corrected_both_ways() {
        assert_eq!(after(&[200]), 200);
        assert_eq!(after(&[50; 6]), 50);
    }

    #[test]
    fn one_outlier_is_ignored_and_a_tail_passes() {
        assert_eq!(after(&[100, 100, 5_000]), 100);
        assert_eq!(after(&[100, 300, 100, 200]), 200);
        assert_eq!(after(&[100, 300, 300, 100, 100, 100, 100, 100, 100, 100]), 100);
    }
}
