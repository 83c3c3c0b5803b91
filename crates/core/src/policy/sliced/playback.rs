//! Whether some jobs would be on time, if they took turns in an order or the driver shared the card among them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use crate::{Config, Nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Priority,
    Deadline,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    /// From when it can use the SMs, for how long, and by when that must be over.
    pub release: Nanos,
    pub cost: Nanos,
    pub due: Nanos,
    /// By how much it would be early with the card to itself.
    pub spare: Nanos,
    pub priority: i32,
    pub process: u32,
    /// How long it may go on after a more urgent job has come, and how long it runs before it has to wait for its host.
    pub grain: Nanos,
    pub burst: Nanos,
    /// Whether it would be late even with the card to itself.
    pub is_lost: bool,
}

impl Job {
    fn late_at(&self, end: Nanos) -> Option<i32> {
        (end > self.due && !self.is_lost).then_some(self.priority)
    }
}

/// The highest priority with a job that could be on time and is not, if `jobs` run one at a time in that `order`.
/// They are sorted by release.
pub(super) fn in_order(jobs: &[Job], order: Order, handover: Nanos) -> Option<i32> {
    let mut coming = jobs.iter().enumerate().peekable();
    let (mut ready, mut now, mut late) = (BinaryHeap::new(), Nanos::ZERO, None);
    loop {
        while let Some((index, job)) = coming.next_if(|(_, job)| job.release <= now) {
            let rank = if order == Order::Priority { job.priority } else { 0 };
            ready.push((rank, Reverse(job.due), index, job.cost));
        }
        match (ready.pop(), coming.peek().map(|(_, job)| job.release)) {
            (None, None) => return late,
            (None, Some(release)) => now = release,
            (Some((rank, due, index, left)), Some(release)) if release + jobs[index].grain < now + left => {
                let stops = release + jobs[index].grain;
                ready.push((rank, due, index, left - (stops - now)));
                now = stops;
            }
            (Some((_, _, index, left)), _) => {
                now += handover + left;
                late = late.max(jobs[index].late_at(now));
            }
        }
    }
}

/// The same if all are launched beside other processes' `kernels` of those lengths, from `start` on. The driver gives
/// each process a turn, and moves on early from one that has nothing to run.
pub(super) fn by_turns(jobs: &[Job], start: Nanos, mut kernels: Vec<Nanos>, config: &Config) -> Option<i32> {
    const MOST_ROUNDS: usize = 4_096;
    let mut coming = jobs.iter().peekable();
    let mut processes: BTreeMap<u32, Process> =
        jobs.iter().map(|it| (it.process, Process::default())).collect();
    let (mut now, mut late) = (start, None);
    for _ in 0..MOST_ROUNDS {
        if processes.values().all(|it| it.queue.is_empty()) {
            let Some(next) = coming.peek() else { return late };
            let alone = (next.release - now) / kernels.len().max(1) as u64;
            kernels.iter_mut().for_each(|left| *left -= alone);
            now = now.max(next.release);
            processes.values_mut().for_each(|it| it.passed = next.release);
        }
        kernels.retain(|left| !left.is_zero());
        for left in &mut kernels {
            let runs = config.turn.min(*left);
            (now, *left) = (now + config.handover + runs, *left - runs);
        }
        while let Some(job) = coming.next_if(|job| job.release <= now + config.turn) {
            processes.entry(job.process).or_default().queue.push_back((*job, job.cost));
        }
        let (began, working) = (now, processes.values().filter(|it| !it.queue.is_empty()).count());
        let handover = if kernels.len() + working > 1 { config.handover } else { Nanos::ZERO };
        for process in processes.values_mut() {
            late = late.max(process.take_turn(&mut now, config.turn, handover));
        }
        // With the kernels over, nothing else moves the clock on to a job that is about to come.
        now += if kernels.is_empty() && now == began { config.handover } else { Nanos::ZERO };
    }
    processes.values().flat_map(|it| &it.queue).map(|(job, _)| job.late_at(now)).fold(late, Option::max)
}

#[derive(Default)]
struct Process {
    /// Its jobs, each with the time that it still needs.
    queue: VecDeque<(Job, Nanos)>,
    /// When its last turn ended, or would have.
    passed: Nanos,
}

impl Process {
    /// Moves `now` on, and returns the priority of a job that has ended late. The next job waits for the host, so
    /// the turn ends there.
    fn take_turn(&mut self, now: &mut Nanos, turn: Nanos, handover: Nanos) -> Option<i32> {
        if let Some((job, left)) = self.queue.front_mut().filter(|(job, _)| job.release <= *now) {
            // At worst it came just after its process had been passed over.
            job.due -= job.release - self.passed;
            let runs = turn.min(*left).min(job.burst);
            (*now, *left) = (*now + handover + runs, *left - runs);
        }
        self.passed = *now;
        self.queue.front().filter(|(_, left)| left.is_zero())?;
        self.queue.pop_front()?.0.late_at(*now)
    }
}
