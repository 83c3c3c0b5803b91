//! What a recording shows of the host: where it waited for the card, and what it did between jobs.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_core::Nanos;

use super::order::{Job, Timeline};
use crate::trace::Span;

/// A program that pauses between jobs for under this part of a job is running flat out, so the pause is its own work.
const FLAT_OUT: i64 = 10;
/// Jobs whose pauses are compared to find where they begin.
const SAMPLES: usize = 15;

impl Timeline {
    /// The first wait between two issues that outlasted all earlier work, which ended at `busy_until`.
    pub(super) fn sync_between(&self, from: i64, until: i64, busy_until: i64) -> Option<Span> {
        let syncs = &self.trace.syncs;
        let next = syncs.partition_point(|sync| sync.end <= from || sync.end < busy_until);
        syncs.get(next).copied().filter(|sync| sync.end <= until)
    }
}

/// Repeats can be found from any point in a job. Moves equal `jobs` so that each begins after its longest pause.
pub fn aligned(timeline: &Timeline, jobs: Vec<Job>) -> Vec<Job> {
    let later = jobs.get(1..).unwrap_or_default();
    let Some(length) = later.get(later.len() / 2).map(Job::len) else { return jobs };
    let alike: Vec<_> = later.iter().filter(|job| job.len() == length).collect();
    let pauses = timeline.idle_before();
    let usual = |step: usize| {
        let samples = alike.iter().step_by(alike.len().div_ceil(SAMPLES));
        median(samples.map(|job| pauses[job.start + step]).collect())
    };
    let (longest, shift) = (0..length).map(|step| (usual(step), step)).max().unwrap_or_default();
    if longest <= usual(0) {
        return jobs;
    }
    let fits = |job: &Job| job.end <= pauses.len() && job.clone().any(|at| timeline.is_kernel(at));
    let moved: Vec<_> = alike.iter().map(|job| job.start + shift..job.end + shift).filter(fits).collect();
    if moved.is_empty() { jobs } else { moved }
}

/// The host's work before a job's first launch. A declared job begins where the program said; any other, where the
/// program stopped sleeping.
pub fn lead(timeline: &Timeline, jobs: &[Job], elapsed: Nanos, are_declared: bool) -> Nanos {
    let trace = &timeline.trace;
    let named = |name: &'static str| {
        trace.ranges.iter().filter(move |it| trace.texts[it.name] == name).map(|it| it.span)
    };
    let issue = |job: &Job| timeline.issued[job.start].0;
    if are_declared {
        let starts: BTreeSet<_> = named("ProfilerStep").map(|span| span.start).collect();
        let lead = |job| Some(issue(job) - starts.range(..=issue(job)).next_back()?);
        return Nanos(median(jobs.iter().filter_map(lead).collect()) as u64);
    }
    let (pauses, later) = (timeline.idle_before(), || jobs.iter().skip(1));
    let pause = median(later().map(|job| pauses[job.start]).collect());
    if pause < elapsed.0 as i64 / FLAT_OUT {
        return Nanos(pause as u64);
    }
    let work: BTreeMap<_, _> = named("HostWork").map(|span| (span.end, span.length())).collect();
    let worked = median(later().map(|job| work.get(&issue(job)).copied().unwrap_or(0)).collect());
    Nanos(worked.min(pause) as u64)
}

fn median(mut times: Vec<i64>) -> i64 {
    times.sort_unstable();
    times.get(times.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}
