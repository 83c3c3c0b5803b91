//! One job that stands for all that a trace holds.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_core::Nanos;

use super::order::{BEFORE_TRACE, Job, Timeline};
use crate::trace::Activity;

/// Medians are taken over at most this many jobs, spread over the trace.
const MOST_SAMPLES: usize = 101;
/// A queued kernel starts within this of its predecessor's end; after a longer gap it was waiting for the host.
const QUEUED_NANOS: i64 = 4_000;

/// An operation of the typical job.
pub struct Step {
    pub activity: Activity,
    pub solo: Nanos,
    /// The part of `solo` that is charged to what ran beside it on other streams.
    pub overlap: Nanos,
    /// The host's work before it waits for the card, if it does so before its gap.
    pub sync: Option<Nanos>,
    pub host_gap: Nanos,
}

pub struct Typical {
    /// In the order in which they started.
    pub steps: Vec<Step>,
    /// The part of a job's time, up to the next one's start, for which the card had nothing to do.
    pub idle: f64,
    /// From the first start to the last end, in the job whose host gaps are taken; or to the next start, if jobs overlap.
    pub elapsed: Nanos,
}

impl Typical {
    /// The commonest sequence of launches, with each one's median time.
    pub fn of(timeline: &Timeline, jobs: &[Job], sms: u32, keeps_syncs: bool) -> Self {
        let alike = commonest(timeline, jobs);
        let samples: Vec<_> = alike.iter().step_by(alike.len().div_ceil(MOST_SAMPLES)).collect();
        let shown = samples[samples.len() / 2].clone();
        let mut order: Vec<_> = (0..shown.len()).collect();
        order.sort_by_key(|&step| timeline.activity(shown.start + step).span.start);
        let activities: Vec<_> = order.iter().map(|&step| *timeline.activity(shown.start + step)).collect();
        // A host is only ever slowed, as in a first step, so one middling job gives the gaps: the quicker of two.
        let mut gaps: Vec<_> = samples.iter().map(|job| (host_gaps(timeline, job, &order), job)).collect();
        gaps.sort_by_cached_key(|(gaps, _)| gaps.iter().sum::<i64>());
        let (gaps, middling) = &gaps[(gaps.len() - 1) / 2];
        let shares = own_shares(timeline, &activities, sms);
        let syncs = if keeps_syncs { syncs(timeline, middling, &order) } else { vec![None; order.len()] };
        let steps = activities.into_iter().enumerate().map(|(index, activity)| {
            let solo =
                median(samples.iter().map(|job| timeline.activity(job.start + order[index]).span.length()));
            let overlap = Nanos((solo.0 as f64 * (1.0 - shares[index])).round() as u64).min(solo);
            let (sync, host_gap) =
                syncs[index].map_or((None, Nanos(gaps[index] as u64)), |it| (Some(it.0), it.1));
            Step { activity, solo, overlap, sync, host_gap }
        });
        let steps: Vec<_> = steps.collect();
        let first_start = |job: &Job| timeline.activity(job.start).span.start;
        let period = match jobs {
            [_] => elapsed(timeline, &jobs[0]),
            _ => median(
                jobs.windows(2).take(MOST_SAMPLES).map(|pair| first_start(&pair[1]) - first_start(&pair[0])),
            ),
        };
        let busy: Nanos = steps.iter().map(|step| step.solo - step.overlap).sum();
        let idle = (period - busy).as_seconds() / period.max(Nanos(1)).as_seconds();
        Self { steps, idle, elapsed: elapsed(timeline, middling).min(period) }
    }
}

fn elapsed(timeline: &Timeline, job: &Job) -> Nanos {
    let spans = || job.clone().map(|at| timeline.activity(at).span);
    let (start, end) = (spans().map(|it| it.start).min(), spans().map(|it| it.end).max());
    Nanos(start.zip(end).map_or(0, |(start, end)| end.abs_diff(start)))
}

fn median(values: impl Iterator<Item = i64>) -> Nanos {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    Nanos(values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]).max(0) as u64)
}

/// The largest group of jobs with the same launches; among groups of one size, that of middling time.
/// Of two that is the quicker, since a first job also loads weights and tunes kernels.
fn commonest(timeline: &Timeline, jobs: &[Job]) -> Vec<Job> {
    let mut groups: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    for (index, job) in jobs.iter().enumerate() {
        // FNV-1a; the length beside it keeps a collision harmless.
        let hash = job.clone().fold(0xcbf2_9ce4_8422_2325_u64, |hash, at| {
            // Copies often vary in size between jobs that are otherwise alike.
            let launch = if timeline.is_kernel(at) { timeline.activity(at).launch } else { u32::MAX };
            (hash ^ u64::from(launch)).wrapping_mul(0x100_0000_01b3)
        });
        groups.entry((job.len(), hash)).or_default().push(index as u32);
    }
    let most = groups.values().map(Vec::len).max();
    let mut groups: Vec<_> = groups.into_values().filter(|group| Some(group.len()) == most).collect();
    let busy = |job: Job| job.map(|at| i128::from(timeline.activity(at).span.length())).sum::<i128>();
    groups.sort_by_cached_key(|group| busy(jobs[group[0] as usize].clone()));
    let [lower, upper] = [groups.len() - 1, groups.len()].map(|twice| &groups[twice / 2]);
    let chosen = std::cmp::min_by_key(lower, upper, |group| elapsed(timeline, &jobs[group[0] as usize]));
    chosen.iter().map(|&index| jobs[index as usize].clone()).collect()
}

/// The time from each issue to the next, for a host that starts with the card idle.
fn host_gaps(timeline: &Timeline, job: &Job, order: &[usize]) -> Vec<i64> {
    let first = job.start + order[0];
    let (first_start, first_issue) = (timeline.activity(first).span.start, timeline.issued[first].0);
    let (mut busy_until, mut issued) = (first_start, 0);
    let gap = |&step: &usize| {
        let (activity, issue) = (timeline.activity(job.start + step), timeline.issued[job.start + step].0);
        let started = activity.span.start - first_start;
        let offset = if first_issue != BEFORE_TRACE && timeline.call(activity).is_some() {
            // A call that waited for an earlier job's work would not have to here.
            (issue - first_issue).min(started)
        } else if activity.span.start - busy_until > QUEUED_NANOS {
            started
        } else {
            issued
        };
        busy_until = busy_until.max(activity.span.end);
        let gap = (offset - issued).max(0);
        issued += gap;
        gap
    };
    order.iter().map(gap).collect()
}

/// For each step that follows a wait for all earlier ones: the host's work before that wait, and after it.
fn syncs(timeline: &Timeline, job: &Job, order: &[usize]) -> Vec<Option<(Nanos, Nanos)>> {
    let (mut issued, mut busy_until) = (None, i64::MIN);
    let around = |&step: &usize| {
        let issue = timeline.issued[job.start + step].0;
        let found = issued.and_then(|last: i64| {
            let sync = timeline.sync_between(last, issue, busy_until)?;
            Some((Nanos(sync.start.max(last).abs_diff(last)), Nanos(issue.abs_diff(sync.end))))
        });
        issued = issued.max(Some(issue));
        busy_until = busy_until.max(timeline.activity(job.start + step).span.end);
        found
    };
    order.iter().map(around).collect()
}

/// The part of each activity's time that is its own, so that on one stream they take as long as they did together.
///
/// Kernels that run at once divide that time by the SMs that they can fill; copies beside a kernel are free.
fn own_shares(timeline: &Timeline, activities: &[Activity], sms: u32) -> Vec<f64> {
    let weight = |index: usize| match timeline.trace.launch(&activities[index]).work.shape(sms) {
        Some(shape) => u64::from(shape.blocks.clamp(1, sms)) << 20,
        None => 1,
    };
    let edges = activities
        .iter()
        .enumerate()
        .flat_map(|(index, a)| [(a.span.start, false, index), (a.span.end, true, index)]);
    let edges: BTreeSet<_> = edges.collect();
    // The time that a unit of weight has been given since the card was last idle, and at each activity's start.
    let (mut given, mut shares) = (0.0, vec![0.0; activities.len()]);
    let (mut running, mut before) = (0, 0);
    for (time, ends, index) in edges {
        given = if running == 0 { 0.0 } else { given + (time - before) as f64 / running as f64 };
        before = time;
        let length = activities[index].span.length() as f64;
        (running, shares[index]) = match ends {
            false => (running + weight(index), given),
            true if length == 0.0 => (running - weight(index), 1.0),
            true => (running - weight(index), (given - shares[index]) * weight(index) as f64 / length),
        };
    }
    shares
}
