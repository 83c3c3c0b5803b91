//! What has been seen of one gated tenant: for the scheduler's plans, and for `status`.

use std::collections::VecDeque;

use cotenant_core::{Nanos, Ratio};

use crate::{LatencyStatus, Timing};

/// Latencies are those of so many jobs, and plans follow so many.
const KEPT: usize = 4096;
const TYPICAL_OF: usize = 9;
/// Progress is sampled this often in a window.
const SAMPLES: u64 = 64;
/// A long launch is remembered for at least this long, and at most twice as long.
const MEMORY: Nanos = Nanos::seconds(10);

#[derive(Debug, Default)]
pub struct Figures {
    pub jobs: u64,
    pub misses: u64,
    latencies: VecDeque<Nanos>,
    starved: Nanos,
    /// Times, and `starved` at each; the first is a window old, once there is such.
    samples: VecDeque<(Nanos, Nanos)>,
    pub progress: Option<Ratio>,
    pub least_progress: Option<Ratio>,
    /// The longest launch in the present span of `MEMORY` and in the one before, and the present one's number.
    longest: ([Nanos; 2], u64),
}

impl Figures {
    pub fn add_job(&mut self, latency: Nanos, timing: &Timing) {
        self.jobs += 1;
        self.misses += u64::from(timing.deadline().is_some_and(|deadline| latency > deadline));
        self.latencies.truncate(KEPT - 1);
        self.latencies.push_front(latency);
    }

    /// The median of the latest jobs' latencies.
    pub fn typical_job(&self) -> Nanos {
        let mut latest: Vec<_> = self.latencies.iter().take(TYPICAL_OF).copied().collect();
        latest.sort_unstable();
        latest.get(latest.len() / 2).copied().unwrap_or_default()
    }

    pub fn latency(&self) -> Option<LatencyStatus> {
        let mut sorted = Vec::from(self.latencies.clone());
        sorted.sort_unstable();
        let at = |percent: usize| {
            Some(sorted.get((sorted.len() * percent).div_ceil(100).checked_sub(1)?)?.as_millis())
        };
        Some(LatencyStatus { p50: at(50)?, p99: at(99)?, max: at(100)? })
    }

    /// Progress is the part of a window in which the tenant was not held with nothing in flight.
    pub fn add_starved(&mut self, starved: Nanos, now: Nanos, window: Nanos) {
        self.starved += starved;
        if self.samples.back().is_some_and(|&(at, _)| now - at < window / SAMPLES) {
            return;
        }
        self.samples.push_back((now, self.starved));
        while self.samples.get(1).is_some_and(|&(at, _)| now - at >= window) {
            self.samples.pop_front();
        }
        let (since, earlier) = self.samples[0];
        if now - since >= window {
            let progress = Ratio::of(now - since - (self.starved - earlier), now - since);
            self.progress = Some(progress);
            self.least_progress = Some(self.least_progress.map_or(progress, |least| least.min(progress)));
        }
    }

    /// Starts the window afresh. The worst is kept.
    pub fn forget_progress(&mut self) {
        self.samples.clear();
        self.progress = None;
    }

    pub fn add_launch(&mut self, length: Nanos, now: Nanos) {
        let ([present, before], span) = &mut self.longest;
        if std::mem::replace(span, now.0 / MEMORY.0) != *span {
            *before = std::mem::take(present);
        }
        *present = length.max(*present);
    }

    pub fn longest(&self) -> Nanos {
        self.longest.0[0].max(self.longest.0[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_window_is_remembered() {
        let (mut figures, tick) = (Figures::default(), Nanos::millis(50));
        for step in 0..80 {
            let starved = if (25..40).contains(&step) { tick } else { Nanos::ZERO };
            figures.add_starved(starved, tick * step, Nanos::seconds(1));
        }
        assert_eq!((figures.progress, figures.least_progress), (Some(Ratio::ONE), Some(Ratio::percent(25))));
    }

    #[test]
    fn latencies_and_misses_are_counted() {
        let (mut figures, timing) =
            (Figures::default(), Timing { period: Some(Nanos::millis(97)), ..Timing::default() });
        assert_eq!(figures.latency(), None);
        (1..=100).for_each(|millis| figures.add_job(Nanos::millis(millis), &timing));
        assert_eq!(figures.latency(), Some(LatencyStatus { p50: 50.0, p99: 99.0, max: 100.0 }));
        assert_eq!((figures.misses, figures.typical_job()), (3, Nanos::millis(96)));
    }
}
