//! What has been seen of one tenant, for `status`.

use std::collections::VecDeque;

use cotenant_core::{Nanos, Ratio};
use cotenant_meter::Job;

use crate::reading::LONGEST;

/// Latencies are those of so many jobs.
const KEPT: usize = 4096;
/// Loading a model repeats a few kernels, so it looks like jobs until the model's first run. Those that come before a
/// job of start-up are part of it, if their kernels took less than this in all.
const LOADING: u64 = Nanos::millis(50).0;
/// Progress is sampled this often in a window.
const SAMPLES: u64 = 64;

/// A tenant's jobs and progress.
#[derive(Clone, Debug, Default)]
pub struct Figures {
    /// Jobs that have ended, but for those of the program's `startup`.
    pub jobs: u64,
    /// Jobs in which the program was loading, or ran its code for the first time. They are part of no other figure.
    pub startup: u64,
    /// Those that were late, and the `skipped` periods.
    pub misses: u64,
    /// Periods in which no job began, because the last was late.
    pub skipped: u64,
    /// Jobs whose beginning is a guess.
    pub unsure: u64,
    /// The share of its progress alone that it made in the last window.
    pub progress: Option<Ratio>,
    /// The least that this has been.
    pub least_progress: Option<Ratio>,
    latencies: VecDeque<Nanos>,
    /// A bit for each of the latest jobs, set if it was late.
    were_late: u64,
    /// How long the kernels of its `jobs` have run.
    busy: u64,
    lost: Nanos,
    /// Times, and `lost` at each; the first is a window old, once there is such.
    samples: VecDeque<(Nanos, Nanos)>,
}

impl Figures {
    pub(crate) fn add_job(&mut self, job: &Job, deadline: Nanos) {
        if job.is_startup {
            if self.busy < LOADING {
                self.startup += std::mem::take(&mut self.jobs);
                (self.misses, self.skipped, self.unsure, self.were_late, self.latencies) = Default::default();
            }
            return self.startup += 1;
        }
        self.busy = self.busy.saturating_add(job.work.busy);
        let latency = (Nanos(job.ended) - Nanos(job.began)).min(LONGEST);
        self.jobs += 1;
        self.unsure += u64::from(job.is_unsure);
        self.skipped = self.skipped.saturating_add(job.skipped);
        self.misses = self.misses.saturating_add(job.skipped).saturating_add((latency > deadline).into());
        self.were_late = self.were_late << 1 | u64::from(latency > deadline);
        self.latencies.truncate(KEPT - 1);
        self.latencies.push_front(latency);
    }

    /// Whether more of its latest jobs were late than a start-up or a busy host explains.
    pub(crate) fn keeps_missing(&self) -> bool {
        self.were_late.count_ones() > 3
    }

    /// The median, the 99th percentile and the longest of the latest jobs' latencies.
    pub fn latencies(&self) -> Option<[Nanos; 3]> {
        let mut sorted = Vec::from(self.latencies.clone());
        sorted.sort_unstable();
        let at = |percent: usize| sorted[(sorted.len() * percent).div_ceil(100) - 1];
        (!sorted.is_empty()).then(|| [50, 99, 100].map(at))
    }

    pub(crate) fn add_lost(&mut self, lost: Nanos, now: Nanos, window: Nanos) {
        self.lost += lost;
        if self.samples.back().is_some_and(|&(at, _)| now - at < window / SAMPLES) {
            return;
        }
        self.samples.push_back((now, self.lost));
        while self.samples.get(1).is_some_and(|&(at, _)| now - at >= window) {
            self.samples.pop_front();
        }
        let (since, earlier) = self.samples[0];
        if now - since >= window {
            let progress = Ratio::of(now - since - (self.lost - earlier), now - since);
            self.progress = Some(progress);
            self.least_progress = Some(self.least_progress.map_or(progress, |least| least.min(progress)));
        }
    }

    /// Starts the window afresh. The worst is kept.
    pub(crate) fn forget_progress(&mut self) {
        self.samples.clear();
        self.progress = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_window_is_remembered() {
        let (mut figures, tick) = (Figures::default(), Nanos::millis(50));
        for step in 0..80 {
            let lost = if (25..40).contains(&step) { tick } else { Nanos::ZERO };
            figures.add_lost(lost, tick * step, Nanos::seconds(1));
        }
        assert_eq!((figures.progress, figures.least_progress), (Some(Ratio::ONE), Some(Ratio::percent(25))));
    }

    #[test]
    fn late_jobs_and_skipped_periods_are_misses() {
        let mut figures = Figures::default();
        assert_eq!(figures.latencies(), None);
        for millis in 1..=100 {
            let job = Job { ended: Nanos::millis(millis).0, skipped: millis / 100 * 2, ..Job::default() };
            figures.add_job(&job, Nanos::millis(97));
        }
        assert_eq!(figures.latencies(), Some([50, 99, 100].map(Nanos::millis)));
        assert_eq!((figures.jobs, figures.misses, figures.skipped), (100, 5, 2));
    }
}
