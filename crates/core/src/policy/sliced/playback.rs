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
    pub slot: usize,
    pub priority: i32,
    pub process: u32,
    /// How long it may go on after a more urgent job has come, and how long it runs before it has to wait for its host.
    pub grain: Nanos,
    pub burst: Nanos,
    /// Whether it would be late even with the card to itself.
    pub is_lost: bool,
}

/// The highest priority with jobs that could be on time and are not, and how many those are. The less is the better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Late {
    pub priority: Option<i32>,
    jobs: u32,
}

impl Late {
    pub fn is_none(self) -> bool {
        self.jobs == 0
    }

    fn count(&mut self, job: &Job, end: Nanos) {
        let priority = Some(job.priority);
        if end > job.due && !job.is_lost && priority >= self.priority {
            *self = Self { priority, jobs: if priority == self.priority { self.jobs + 1 } else { 1 } };
        }
    }
}

/// Which `jobs` are late if they run one at a time in that `order`. They are sorted by release.
pub(super) fn in_order(jobs: &[Job], order: Order, handover: Nanos) -> Late {
    let mut coming = jobs.iter().enumerate().peekable();
    let (mut ready, mut now, mut late) = (BinaryHeap::new(), Nanos::ZERO, Late::default());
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
                late.count(&jobs[index], now);
            }
        }
    }
}

/// The same if all are launched beside other processes' `kernels` of those lengths, from `start` on. The driver gives
/// each process a turn, and moves on early from one that has nothing to run. A job that finds the kernels alone finds
/// `phase` left of their turn; with none given, every job comes at the worst moment.
pub(super) fn by_turns(
    jobs: &[Job],
    start: Nanos,
    mut kernels: Vec<Nanos>,
    config: &Config,
    phase: Option<Nanos>,
) -> Late {
    const MOST_ROUNDS: usize = 4_096;
    let mut coming = jobs.iter().peekable();
    let mut processes: BTreeMap<u32, Process> =
        jobs.iter().map(|it| (it.process, Process::default())).collect();
    let (mut now, mut late) = (start, Late::default());
    for _ in 0..MOST_ROUNDS {
        let was_idle = processes.values().all(|it| it.queue.is_empty());
        if was_idle {
            let Some(next) = coming.peek() else { return late };
            let alone = (next.release - now) / kernels.len().max(1) as u64;
            kernels.iter_mut().for_each(|left| *left -= alone);
            now = now.max(next.release);
            processes.values_mut().for_each(|it| it.passed = next.release);
        }
        kernels.retain(|left| !left.is_zero());
        for left in &mut kernels {
            let runs = phase.filter(|_| was_idle).unwrap_or(config.turn).min(*left);
            (now, *left) = (now + config.handover + runs, *left - runs);
        }
        while let Some(job) = coming.next_if(|job| job.release <= now + config.turn) {
            processes.entry(job.process).or_default().queue.push_back((*job, job.cost));
        }
        let (began, working) = (now, processes.values().filter(|it| !it.queue.is_empty()).count());
        let handover = if kernels.len() + working > 1 { config.handover } else { Nanos::ZERO };
        processes.values_mut().for_each(|it| it.take_turn(&mut now, config.turn, handover, phase.is_none()));
        for process in processes.values_mut() {
            // Nobody knows who goes first, so at worst each went last.
            let waited = if was_idle && phase.is_none() { now - process.passed } else { Nanos::ZERO };
            if let Some((job, left)) = process.queue.front_mut().filter(|it| it.0.release <= process.passed) {
                job.due -= waited;
                if left.is_zero() {
                    late.count(job, process.passed);
                    process.queue.pop_front();
                }
            }
        }
        // With the kernels over, nothing else moves the clock on to a job that is about to come.
        now += if kernels.is_empty() && now == began { config.handover } else { Nanos::ZERO };
    }
    processes.values().flat_map(|it| &it.queue).for_each(|(job, _)| late.count(job, now));
    late
}

#[derive(Default)]
struct Process {
    /// Its jobs, each with the time that it still needs.
    queue: VecDeque<(Job, Nanos)>,
    /// When its last turn ended, or would have.
    passed: Nanos,
}

impl Process {
    /// Moves `now` on. The next job waits for the host, so the turn ends with the first.
    fn take_turn(&mut self, now: &mut Nanos, turn: Nanos, handover: Nanos, at_worst: bool) {
        if let Some((job, left)) = self.queue.front_mut().filter(|(job, _)| job.release <= *now) {
            // At worst it came just after its process had been passed over.
            job.due -= (job.release - self.passed) * u64::from(at_worst);
            let runs = turn.min(*left).min(job.burst);
            (*now, *left) = (*now + handover + runs, *left - runs);
        }
        self.passed = *now;
    }
}
