//! Where a trace's GPU time goes: into the workload, or into a named part that is left out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::order::{Job, Timeline};
use super::typical::Typical;
use crate::trace::{Id, short_name};

/// Why GPU time is not in the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// It was launched before the first job.
    BeforeJobs,
    /// It was launched between two jobs.
    BetweenJobs,
    /// It was launched after the last job.
    AfterJobs,
    /// Its job runs other kernels than the written one, or takes under half or over twice as long.
    UnlikeJobs,
    /// The other jobs took so much longer than the written one; less than zero if they were quicker.
    Variation,
    /// It ran on another GPU.
    OtherGpus,
}

/// GPU time that the workload does not stand for.
#[derive(Clone, Debug, Serialize)]
pub struct LeftOut {
    /// Why.
    pub reason: Reason,
    /// How much.
    pub time_us: f64,
    /// The kernels and copies that take most of it.
    pub longest: Vec<String>,
}

/// The times of a trace's kernels, graphs, copies and memsets, summed.
#[derive(Clone, Debug, Serialize)]
pub struct GpuTime {
    /// All in the file: that in the workload, and all that is left out.
    pub total_us: f64,
    /// The jobs that the written one stands for.
    pub jobs: usize,
    /// The written job's, once for each of those.
    pub in_workload_us: f64,
    /// The rest.
    pub left_out: Vec<LeftOut>,
}

impl GpuTime {
    pub(crate) fn of(timeline: &Timeline, jobs: &[Job], typical: &Typical) -> Self {
        let trace = &timeline.trace;
        let time = |at: usize| i128::from(timeline.activity(at).span.length());
        let written: i128 = typical.steps.iter().map(|step| i128::from(step.solo.0)).sum();
        let names: BTreeSet<_> = typical.steps.iter().map(|step| trace.name(step.activity.launch)).collect();
        let is_written: Vec<_> =
            (0..trace.launches.len() as Id).map(|id| names.contains(trace.name(id))).collect();

        // For each activity, nothing if the written job stands for it.
        let mut reasons = vec![Some(Reason::BetweenJobs); timeline.issued.len()];
        reasons[..jobs[0].start].fill(Some(Reason::BeforeJobs));
        reasons[jobs[jobs.len() - 1].end..].fill(Some(Reason::AfterJobs));
        let mut alike = 0;
        for job in jobs {
            let all: i128 = job.clone().map(time).sum();
            let shared: i128 =
                job.clone().filter(|&at| is_written[timeline.activity(at).launch as usize]).map(time).sum();
            let is_alike = shared * 4 >= all * 3 && (written / 2..=written * 2).contains(&all);
            alike += usize::from(is_alike);
            reasons[job.clone()].fill((!is_alike).then_some(Reason::UnlikeJobs));
        }

        let mut parts: BTreeMap<Option<Reason>, BTreeMap<Id, i128>> = BTreeMap::new();
        for (at, reason) in reasons.into_iter().enumerate() {
            *parts.entry(reason).or_default().entry(timeline.activity(at).launch).or_default() += time(at);
        }
        let in_workload = written * alike as i128;
        let variation = parts.remove(&None).unwrap_or_default().values().sum::<i128>() - in_workload;
        let named = parts.into_iter().filter_map(|(reason, launches)| {
            let mut times = BTreeMap::new();
            for (&launch, time) in &launches {
                *times.entry(short_name(trace.name(launch))).or_insert(0) += time;
            }
            let mut longest: Vec<_> = times.keys().cloned().collect();
            longest.sort_by_key(|name| Reverse(times[name]));
            longest.truncate(3);
            Some((reason?, launches.values().sum(), longest))
        });
        let unnamed =
            [(Reason::Variation, variation, vec![]), (Reason::OtherGpus, timeline.elsewhere, vec![])];
        let micros = |nanos: i128| nanos as f64 / 1e3;
        let left_out = named.chain(unnamed).filter(|part| part.1 != 0);
        Self {
            total_us: micros((0..timeline.issued.len()).map(time).sum::<i128>() + timeline.elsewhere),
            jobs: alike,
            in_workload_us: micros(in_workload),
            left_out: left_out
                .map(|(reason, time, longest)| LeftOut { reason, time_us: micros(time), longest })
                .collect(),
        }
    }
}
