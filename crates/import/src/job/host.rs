//! What a recording shows of the host: where it waited for the card, and what it did between jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use cotenant_core::Nanos;

use super::order::{Job, Timeline};
use crate::trace::{Interned, Span};

/// A program that pauses between jobs for under this part of a job is running flat out, so the pause is its own work.
const FLAT_OUT: i64 = 10;
/// In nanoseconds. A shorter one is no more than the host takes between two launches.
const SHORTEST_PAUSE: i64 = 50_000;
const FEWEST_JOBS: usize = 3;

impl Timeline {
    /// The first wait between two issues that outlasted all earlier work, which ended at `busy_until`.
    pub(super) fn sync_between(&self, from: i64, until: i64, busy_until: i64) -> Option<Span> {
        let syncs = &self.trace.syncs;
        let next = syncs.partition_point(|sync| sync.end <= from || sync.end < busy_until);
        syncs.get(next).copied().filter(|sync| sync.end <= until)
    }
}

/// The jobs between the longest pauses that part most of the recording into like stretches. Repetition alone can begin a job
/// at any of its waits, and takes equal steps for jobs.
pub fn between_pauses(timeline: &Timeline) -> Option<Vec<Job>> {
    let (trace, issued) = (&timeline.trace, &timeline.issued);
    let may_part = |&(at, pause): &(usize, i64)| {
        at > 0
            && pause >= SHORTEST_PAUSE
            && (trace.waits.is_empty() || timeline.waited(issued[at - 1].0, issued[at].0))
    };
    let pauses: Vec<_> = timeline.idle_before().into_iter().enumerate().filter(may_part).collect();
    // Inputs that vary in size run the same kernels on other grids.
    let mut known = Interned::<String>::default();
    let names: Vec<_> =
        (0..issued.len()).map(|at| known.id(trace.name(timeline.activity(at).launch))).collect();
    let parted_by = |least: i64| {
        let inner = pauses.iter().filter(|it| it.1 >= least).map(|it| it.0);
        let edges: Vec<_> = [0].into_iter().chain(inner).chain([issued.len()]).collect();
        let mut groups: BTreeMap<_, Vec<Job>> = BTreeMap::new();
        edges.windows(2).for_each(|it| groups.entry(&names[it[0]..it[1]]).or_default().push(it[0]..it[1]));
        let is_most =
            |jobs: &Vec<Job>| jobs.len() >= FEWEST_JOBS && jobs.len() * jobs[0].len() * 2 > issued.len();
        groups.into_values().find(is_most).filter(|jobs| jobs[0].clone().any(|at| timeline.is_kernel(at)))
    };
    let longest = pauses.iter().map(|it| it.1).max();
    let limits = successors(longest, |limit| Some(limit / 5 * 4)).take_while(|&it| it >= SHORTEST_PAUSE);
    // A limit amid the jitter of the pauses can join jobs by chance, so the next must agree with it.
    let mut length = None;
    limits.map(parted_by).find(|jobs| {
        let before = std::mem::replace(&mut length, jobs.as_ref().map(|jobs| jobs[0].len()));
        before.is_some() && before == length
    })?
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
