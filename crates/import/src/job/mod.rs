//! Finds the jobs in a trace, and a typical one among them.

mod accounting;
pub mod host;
mod order;
mod repetition;
mod typical;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use self::accounting::{GpuTime, LeftOut, Reason};
pub use self::order::{Job, Timeline};
use self::repetition::{Repeats, Sequence};
pub use self::typical::{Step, Typical};
use crate::text::excerpt;
use crate::trace::{Id, Interned, Work};
use crate::{ImportError, ImportOptions};

/// What marked the jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FoundBy {
    /// The profiler's steps.
    ProfilerSteps,
    /// The range that the user named.
    Range,
    /// The number of jobs that the user gave.
    Count,
    /// Kernels that repeat between pauses.
    RepetitionAndPauses,
    /// Kernels that repeat.
    Repetition,
    /// Nothing: the whole trace is one job.
    WholeTrace,
}

/// Never empty.
pub fn find(timeline: &Timeline, options: &ImportOptions) -> Result<(Vec<Job>, FoundBy), ImportError> {
    if let Some(wanted) = &options.range {
        return named(timeline, wanted).map(|jobs| (jobs, FoundBy::Range));
    }
    let steps = in_ranges(timeline, |name| name.starts_with("ProfilerStep"));
    if !steps.is_empty() && options.jobs.is_none() {
        return Ok((steps, FoundBy::ProfilerSteps));
    }
    let kernels: Vec<u32> =
        (0..timeline.issued.len() as u32).filter(|&at| timeline.is_kernel(at as usize)).collect();
    let (jobs, found_by) = match options.jobs {
        Some(jobs) if jobs == 0 || jobs > kernels.len() => {
            return Err(ImportError::TooManyJobs { jobs, kernels: kernels.len() });
        }
        Some(jobs) => {
            let edge = |job: usize| job * kernels.len() / jobs;
            ((0..jobs).map(|job| edge(job)..edge(job + 1)).collect(), FoundBy::Count)
        }
        None => match repeats(timeline, &kernels) {
            Some(repeats) if repeats.confirmed => (repeats.jobs, FoundBy::RepetitionAndPauses),
            Some(repeats) => (repeats.jobs, FoundBy::Repetition),
            None => (std::iter::once(0..kernels.len()).collect(), FoundBy::WholeTrace),
        },
    };
    Ok((
        jobs.into_iter()
            .map(|job| edge(timeline, &kernels, job.start)..edge(timeline, &kernels, job.end))
            .collect(),
        found_by,
    ))
}

/// Where the copies before a kernel divide: those to the host end the previous job, and the rest start the next.
fn edge(timeline: &Timeline, kernels: &[u32], kernel: usize) -> usize {
    let Some(previous) = kernel.checked_sub(1) else { return 0 };
    let between =
        kernels[previous] as usize + 1..kernels.get(kernel).map_or(timeline.issued.len(), |&at| at as usize);
    let is_result = |&at: &usize| {
        matches!(timeline.trace.launch(timeline.activity(at)).work, Work::HostCopy { to_host: true, .. })
    };
    match between.clone().rfind(is_result) {
        _ if kernel == kernels.len() => between.end,
        Some(result) => result + 1,
        None => between.start,
    }
}

fn named(timeline: &Timeline, wanted: &str) -> Result<Vec<Job>, ImportError> {
    let exact = in_ranges(timeline, |name| name == wanted);
    let jobs = if exact.is_empty() { in_ranges(timeline, |name| name.contains(wanted)) } else { exact };
    if !jobs.is_empty() {
        return Ok(jobs);
    }
    let mut lengths = BTreeMap::new();
    for range in &timeline.trace.ranges {
        let length: &mut i64 = lengths.entry(&timeline.trace.texts[range.name]).or_default();
        *length = length.saturating_add(range.span.length());
    }
    let longest: BTreeSet<_> = lengths.into_iter().map(|(name, length)| (-length, name)).collect();
    let names: Vec<_> =
        longest.into_iter().take(8).map(|(_, name)| format!("\"{}\"", excerpt(name))).collect();
    let present = if names.is_empty() {
        "it has no ranges".into()
    } else {
        format!("its longest are {}", names.join(", "))
    };
    Err(ImportError::NoSuchRange { wanted: excerpt(wanted), present })
}

/// What was issued in each outermost range with a fitting name.
fn in_ranges(timeline: &Timeline, fits: impl Fn(&str) -> bool) -> Vec<Job> {
    let ranges = timeline.trace.ranges.iter().filter(|range| fits(&timeline.trace.texts[range.name]));
    let mut spans: Vec<_> = ranges.map(|range| range.span).collect();
    spans.sort_unstable_by_key(|span| (span.start, -span.end));
    spans.dedup_by(|inner, outer| inner.end <= outer.end);
    let position = |time: i64| timeline.issued.partition_point(|&(issued, _)| issued < time);
    let jobs = spans.into_iter().map(|span| position(span.start)..position(span.end));
    jobs.filter(|job| job.clone().any(|at| timeline.is_kernel(at))).collect()
}

/// Jobs whose inputs vary in size run the same kernels on other grids, so names alone are tried too.
fn repeats(timeline: &Timeline, kernels: &[u32]) -> Option<Repeats> {
    let mut sequence = sequence(timeline, kernels);
    let exact = sequence.repeats();
    if exact.as_ref().is_some_and(|repeats| repeats.confirmed) {
        return exact;
    }
    let (trace, mut names) = (&timeline.trace, Interned::<String>::default());
    let name_of: Vec<_> =
        (0..trace.launches.len() as Id).map(|launch| names.id(trace.name(launch))).collect();
    sequence.launches.iter_mut().for_each(|launch| *launch = name_of[*launch as usize]);
    sequence.repeats().filter(|repeats| repeats.confirmed).or(exact)
}

fn sequence(timeline: &Timeline, kernels: &[u32]) -> Sequence {
    /// An idle span so many times the usual one, and longer than a launch takes, is a pause.
    const UNUSUAL: i64 = 10;
    const LAUNCH_NANOS: i64 = 50_000;
    const SAMPLE: usize = 10_000;
    let at = |kernel: usize| kernels[kernel] as usize;
    let idle_before = timeline.idle_before();
    let idle = |kernel: usize| idle_before[at(kernel - 1) + 1..=at(kernel)].iter().sum::<i64>();
    let mut idles: Vec<_> = (1..kernels.len()).take(SAMPLE).map(idle).collect();
    idles.sort_unstable();
    let long = idles.get(idles.len() / 2).map_or(0, |usual| usual.saturating_mul(UNUSUAL)).max(LAUNCH_NANOS);
    let waited =
        |&kernel: &usize| timeline.waited(timeline.issued[at(kernel - 1)].0, timeline.issued[at(kernel)].0);
    let mut pauses: Vec<_> = (1..kernels.len()).filter(waited).collect();
    let never_waits = pauses.is_empty() && !timeline.trace.waits.is_empty();
    if pauses.is_empty() {
        pauses = (1..kernels.len()).filter(|&kernel| idle(kernel) > long).collect();
    }
    let launches = (0..kernels.len()).map(|kernel| timeline.activity(at(kernel)).launch).collect();
    Sequence { launches, pauses, never_waits }
}
