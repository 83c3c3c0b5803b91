//! One GPU's activities in the order in which the host issued them.

use std::collections::BTreeMap;

use crate::trace::{Activity, Call, Id, Operator, Trace, Work};

/// The issue time of work that was launched before the profiler started.
pub const BEFORE_TRACE: i64 = i64::MIN;

/// Positions in a [`Timeline`]; at least one is a kernel's.
pub type Job = std::ops::Range<usize>;

/// A trace cut down to one GPU, sorted for look-ups.
pub struct Timeline {
    pub trace: Trace,
    /// When each activity was issued, ascending, with its position in the trace.
    pub issued: Vec<(i64, u32)>,
    /// The nanoseconds of the activities on other GPUs.
    pub elsewhere: i128,
    /// Positions of operators, by their external identifier and start.
    by_external: Vec<u32>,
}

impl Timeline {
    pub fn new(mut trace: Trace, gpu: u32) -> Self {
        let launches = &trace.launches;
        let others = trace.activities.iter().filter(|activity| launches[activity.launch].gpu != gpu);
        let elsewhere = others.map(|activity| i128::from(activity.span.length())).sum();
        trace.activities.retain(|activity| launches[activity.launch].gpu == gpu);
        trace
            .activities
            .sort_unstable_by_key(|activity| (activity.span, activity.correlation, activity.launch));
        let processes: std::collections::BTreeSet<_> =
            trace.activities.iter().map(|a| a.correlation.process).collect();
        trace.ranges.retain(|range| processes.contains(&range.process));
        trace.waits.retain(|(process, _)| processes.contains(process));
        trace.syncs.sort_unstable_by_key(|sync| (sync.end, sync.start));
        trace.calls.sort_unstable();
        trace.operators.sort_unstable_by_key(|op| (op.thread, op.span.start, -op.span.end, op.external));
        let mut by_external: Vec<_> = (0..trace.operators.len() as u32).collect();
        by_external.sort_unstable_by_key(|&at| {
            (trace.operators[at as usize].external, trace.operators[at as usize].span, at)
        });
        let mut timeline = Self { trace, issued: Vec::new(), elsewhere, by_external };
        timeline.issued = timeline.issue_times();
        let fetches: Vec<_> =
            timeline.trace.activities.iter().filter_map(|it| timeline.blocking_fetch(it)).collect();
        timeline.trace.waits.extend(fetches);
        timeline.trace.waits.sort_unstable_by_key(|&(_, end)| end);
        timeline
    }

    /// A program may wait for its result in `cudaMemcpy`, and never call anything named for synchronising.
    fn blocking_fetch(&self, activity: &Activity) -> Option<(u32, i64)> {
        let Work::HostCopy { to_host: true, .. } = self.trace.launch(activity).work else { return None };
        let call = self.call(activity).filter(|call| call.end >= activity.span.end)?;
        Some((call.correlation.process, call.end))
    }

    /// For each position, how long the card had nothing to do before it, while the host had yet to issue it.
    pub fn idle_before(&self) -> Vec<i64> {
        let mut busy_until = self.trace.activities[0].span.start;
        let idle_since = |activity: &Activity| {
            let since = busy_until;
            busy_until = busy_until.max(activity.span.end);
            since
        };
        let since: Vec<_> = self.trace.activities.iter().map(idle_since).collect();
        let idle = |&(issued, at): &(i64, u32)| {
            let (since, start) = (since[at as usize], self.trace.activities[at as usize].span.start);
            if issued > since { (start - since).max(0) } else { 0 }
        };
        self.issued.iter().map(idle).collect()
    }

    /// Work without a call goes with what came before it on its stream; on a stream without calls, by its start.
    fn issue_times(&self) -> Vec<(i64, u32)> {
        let stream = |activity: &Activity| self.trace.launch(activity).stream;
        let activities = &self.trace.activities;
        let mut latest = BTreeMap::new();
        for activity in activities {
            if !latest.contains_key(&stream(activity)) && self.call(activity).is_some() {
                latest.insert(stream(activity), BEFORE_TRACE);
            }
        }
        let time = |activity: &Activity| match latest.get_mut(&stream(activity)) {
            Some(latest) => {
                *latest = self.call(activity).map_or(*latest, |call| call.start.max(*latest));
                *latest
            }
            None => activity.span.start,
        };
        let mut issued: Vec<_> = activities.iter().map(time).zip(0..).collect();
        issued.sort_unstable();
        issued
    }

    pub fn activity(&self, position: usize) -> &Activity {
        &self.trace.activities[self.issued[position].1 as usize]
    }

    pub fn is_kernel(&self, position: usize) -> bool {
        self.trace.is_kernel(self.activity(position))
    }

    /// Whether the host waited for the GPU between these two instants.
    pub fn waited(&self, from: i64, until: i64) -> bool {
        let next = self.trace.waits.partition_point(|&(_, end)| end <= from);
        self.trace.waits.get(next).is_some_and(|&(_, end)| end <= until)
    }

    /// Joined traces use an identifier more than once, so the latest call before the activity is taken.
    pub fn call(&self, activity: &Activity) -> Option<&Call> {
        let calls = &self.trace.calls;
        let after = calls.partition_point(|call| {
            (call.correlation, call.start) <= (activity.correlation, activity.span.start)
        });
        // The two clocks can be a few microseconds apart.
        let nearest = [after.checked_sub(1), Some(after)].into_iter().filter_map(|at| calls.get(at?));
        nearest.into_iter().find(|call| call.correlation == activity.correlation && call.correlation.id != 0)
    }

    /// The innermost operator that launched an activity: a number for this run of it, and its signature.
    pub fn operator(&self, activity: &Activity) -> Option<(usize, Id)> {
        /// The operators that end inside another before it launches are few.
        const LOOK_BACK: usize = 32;
        let operators = &self.trace.operators;
        let call = self.call(activity);
        let time = call.map_or(activity.span.start, |call| call.start);
        let key = |op: &Operator| (op.external, op.span.start);
        let after =
            self.by_external.partition_point(|&at| key(&operators[at as usize]) <= (activity.external, time));
        let named = after.checked_sub(1).map(|at| self.by_external[at] as usize).filter(|&at| {
            // Profilers of 2023 wrote the correlation there, which may by chance be an operator's identifier.
            let sound = call
                .map_or(activity.external != activity.correlation.id, |_| operators[at].span.contains(time));
            activity.external != 0 && operators[at].external == activity.external && sound
        });
        let enclosing = || {
            let thread = call?.thread;
            let after = operators.partition_point(|op| (op.thread, op.span.start) <= (thread, time));
            (after.saturating_sub(LOOK_BACK)..after)
                .rfind(|&at| operators[at].thread == thread && operators[at].span.contains(time))
        };
        named.or_else(enclosing).map(|at| (at, operators[at].signature))
    }
}
