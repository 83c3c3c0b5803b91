//! What part of the card some work holds, and whether that is in the way of other work.

use crate::analysis::choices::LEAVES_ROOM;
use crate::{Nanos, Ratio, Terms};

/// A copy up to this long delays another by no more than a slice would.
const BRIEF_COPY: Nanos = Nanos::micros(500);

/// What a stretch of one tenant's work holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// See [`Terms::process`].
    pub process: u32,
    /// See [`Terms::partition`].
    pub partition: u32,
    /// The largest share of its SMs that it has blocks on; zero if it runs no kernel.
    pub width: Ratio,
    /// The share of their throughput that it takes on average.
    pub fill: Ratio,
    /// The share of the time in which it runs a kernel.
    pub duty: Ratio,
    /// The threads of its largest block, if it does not take all the SMs.
    pub threads: u32,
    /// Its longest copy to the card, and to the host.
    pub copies: [Nanos; 2],
}

impl Footprint {
    /// That of a tenant's work on the host.
    pub(crate) fn nothing(terms: &Terms) -> Self {
        let (none, process, partition) = (Ratio::ZERO, terms.process, terms.partition);
        Self { process, partition, width: none, fill: none, duty: none, threads: 0, copies: [Nanos::ZERO; 2] }
    }

    /// That of kernels which keep all of a tenant's SMs busy.
    pub(crate) fn all_sms(terms: &Terms) -> Self {
        Self { width: Ratio::ONE, fill: Ratio::ONE, duty: Ratio::ONE, ..Self::nothing(terms) }
    }

    /// Whether it runs kernels.
    pub fn uses_sms(&self) -> bool {
        self.width > Ratio::ZERO
    }

    /// Whether it runs kernels that leave SMs free, so that any other can get on beside them.
    pub fn is_narrow(&self) -> bool {
        self.uses_sms() && self.width < LEAVES_ROOM
    }

    /// How many times as long a later kernel takes on an SM that has one of its blocks. Each of its warps takes half
    /// the turns that are left on one of the SM's four schedulers.
    pub fn slowdown(&self) -> u64 {
        1 << self.threads.div_ceil(128).min(8)
    }

    /// Whether it can be in the way of anything.
    pub fn can_hinder(&self) -> bool {
        self.uses_sms() || self.copies.iter().any(|&copy| copy > BRIEF_COPY)
    }

    /// Whether `other` would have to wait for it, or run more slowly beside it.
    #[inline]
    pub fn hinders(&self, other: &Self) -> bool {
        self.width_seen_by(other) + other.width.0 > Ratio::ONE.0 || self.delays_copies_of(other)
    }

    /// A copy holds up the next in its direction until it ends.
    #[inline]
    pub fn delays_copies_of(&self, other: &Self) -> bool {
        (0..2).any(|way| self.copies[way] > BRIEF_COPY && !other.copies[way].is_zero())
    }

    /// The millionths of `other`'s SMs that it keeps from it. The driver runs one process at a time.
    #[inline]
    pub fn width_seen_by(&self, other: &Self) -> u64 {
        self.seen_by(other, self.width, if self.uses_sms() { Ratio::ONE } else { Ratio::ZERO })
    }

    /// The millionths of their throughput that it takes from `other`, on average.
    pub fn fill_seen_by(&self, other: &Self) -> u64 {
        self.seen_by(other, self.fill, self.duty)
    }

    #[inline]
    fn seen_by(&self, other: &Self, in_process: Ratio, from_another: Ratio) -> u64 {
        let share_sms = self.partition == other.partition || self.partition == 0 || other.partition == 0;
        match (self.process == other.process, share_sms) {
            (false, _) => from_another.0,
            (true, true) => in_process.0,
            (true, false) => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernels(process: u32, partition: u32, percent: u64) -> Footprint {
        let width = Ratio::percent(percent);
        Footprint {
            process,
            partition,
            width,
            fill: width,
            duty: Ratio::ONE,
            threads: 0,
            copies: [Nanos::ZERO; 2],
        }
    }

    #[test]
    fn kernels_hinder_each_other_if_they_do_not_fit_side_by_side() {
        assert!(!kernels(0, 0, 40).hinders(&kernels(0, 0, 60)));
        assert!(kernels(0, 0, 41).hinders(&kernels(0, 0, 60)));
        assert!(kernels(0, 0, 10).hinders(&kernels(1, 0, 10)));
        assert!(!kernels(0, 1, 100).hinders(&kernels(0, 2, 100)));
        assert!(kernels(0, 0, 100).hinders(&kernels(0, 2, 100)));
    }

    #[test]
    fn a_copy_hinders_only_copies_in_its_direction_and_only_if_it_is_long() {
        let copy = |copies: [u64; 2]| Footprint { copies: copies.map(Nanos::micros), ..kernels(1, 0, 0) };
        assert!(copy([5_000, 0]).hinders(&copy([10, 0])));
        assert!(!copy([5_000, 0]).hinders(&copy([0, 5_000])));
        assert!(!copy([100, 0]).hinders(&copy([5_000, 0])));
        assert!(
            !copy([5_000, 0]).hinders(&kernels(0, 0, 100)) && !kernels(0, 0, 100).hinders(&copy([5_000, 0]))
        );
    }
}
