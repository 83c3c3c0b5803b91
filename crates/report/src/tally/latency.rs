//! Percentiles: exact while the samples fit, and within 0.05% after that.

use cotenant_core::Nanos;

use crate::Latency;

/// Samples that all tenants together may keep: 32 MB, and as much again while vectors grow.
pub(crate) const SAMPLE_ALLOWANCE: usize = 4 << 20;
/// Samples that one tenant may keep.
const MOST_SAMPLES: usize = 1 << 20;
/// Samples are drawn from the allowance in lots of this many; the first lot is free.
const LOT: usize = 256;
/// A bucket is at most a 1,024th of its value wide.
const PRECISION_BITS: u32 = 10;
const OCTAVE: usize = 1 << PRECISION_BITS;

/// One tenant's latencies.
#[derive(Clone, Debug, Default)]
pub(crate) struct Latencies {
    samples: Vec<Nanos>,
    /// Empty until the samples are given up; then an octave's buckets are made when first needed.
    octaves: Vec<Vec<u64>>,
    count: u64,
    sum: u128,
    min: Nanos,
    max: Nanos,
}

impl Latencies {
    #[inline]
    pub(crate) fn record(&mut self, latency: Nanos, allowance: &mut usize) {
        self.min = if self.count == 0 { latency } else { self.min.min(latency) };
        self.max = self.max.max(latency);
        self.count += 1;
        self.sum += u128::from(latency.0);
        if !self.samples.is_empty() && self.samples.len().is_multiple_of(LOT) {
            self.draw_lot(allowance);
        }
        if self.octaves.is_empty() { self.samples.push(latency) } else { self.add_to_bucket(latency) }
    }

    /// What it has drawn from the allowance.
    pub(crate) fn drawn(&self) -> usize {
        self.samples.len().saturating_sub(1) / LOT * LOT
    }

    fn draw_lot(&mut self, allowance: &mut usize) {
        if *allowance >= LOT && self.samples.len() < MOST_SAMPLES {
            *allowance -= LOT;
            return;
        }
        *allowance += self.drawn();
        self.octaves.resize((65 - PRECISION_BITS) as usize, Vec::new());
        for sample in std::mem::take(&mut self.samples) {
            self.add_to_bucket(sample);
        }
    }

    fn add_to_bucket(&mut self, latency: Nanos) {
        let octave = (64 - latency.0.leading_zeros()).saturating_sub(PRECISION_BITS);
        let buckets = &mut self.octaves[octave as usize];
        buckets.resize(OCTAVE, 0);
        buckets[(latency.0 >> octave.saturating_sub(1)) as usize % OCTAVE] += 1;
    }

    /// The nearest-rank quantile for each of `millionths`, which ascend; nothing if there are no samples.
    pub(crate) fn quantiles(&self, millionths: &[u64]) -> Vec<Nanos> {
        let rank =
            |&share: &u64| (u128::from(self.count) * u128::from(share)).div_ceil(1_000_000).max(1) as u64;
        let ranks = millionths.iter().map(rank).filter(|&rank| rank <= self.count);
        if !self.octaves.is_empty() {
            return ranks.map(|rank| self.in_buckets(rank)).collect();
        }
        let mut sorted = self.samples.clone();
        sorted.sort_unstable();
        ranks.map(|rank| sorted[rank as usize - 1]).collect()
    }

    fn in_buckets(&self, rank: u64) -> Nanos {
        let mut seen = 0;
        for (octave, buckets) in self.octaves.iter().enumerate() {
            for (bucket, count) in buckets.iter().enumerate() {
                seen += count;
                if seen >= rank {
                    let width = 1u64 << octave.saturating_sub(1);
                    let low = (bucket + if octave == 0 { 0 } else { OCTAVE }) as u64 * width;
                    return Nanos(low + width / 2).clamp(self.min, self.max);
                }
            }
        }
        self.max
    }

    pub(crate) fn summary(&self) -> Latency {
        let [p50, p90, p99] = self.quantiles(&[500_000, 900_000, 990_000])[..] else {
            return Latency::default();
        };
        let mean = Nanos((self.sum / u128::from(self.count)) as u64);
        let [p50, p90, p99, min, max, mean] =
            [p50, p90, p99, self.min, self.max, mean].map(|it| Some(it.as_millis()));
        Latency { p50, p99, max, min, mean, p90 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn squares(count: u64, mut allowance: usize) -> Latencies {
        let mut latencies = Latencies::default();
        (1..=count).rev().for_each(|n| latencies.record(Nanos(n * n), &mut allowance));
        latencies
    }

    #[test]
    fn percentiles_are_exact_by_nearest_rank() {
        assert_eq!(
            squares(1000, SAMPLE_ALLOWANCE).quantiles(&[500_000, 990_000]),
            [Nanos(250_000), Nanos(980_100)]
        );
        assert_eq!(squares(0, SAMPLE_ALLOWANCE).summary(), Latency::default());
    }

    #[test]
    fn past_the_allowance_they_are_within_a_two_thousandth() {
        let shares: Vec<u64> = (0..=100).map(|percent| percent * 10_000).collect();
        let (exact, bucketed) = (squares(20_000, SAMPLE_ALLOWANCE), squares(20_000, 1000));
        assert!(bucketed.samples.is_empty());
        for (exact, near) in exact.quantiles(&shares).into_iter().zip(bucketed.quantiles(&shares)) {
            assert!(exact.0.abs_diff(near.0) * 2000 <= exact.0, "{exact} against {near}");
        }
    }
}
