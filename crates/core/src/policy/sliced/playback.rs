//! Whether some jobs would be on time, if they took turns in an order or the driver shared the card among them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;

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

/// The same if all are launched beside the kernels of so many `others` processes, which alone would take `span`. The driver
/// gives each process a turn, and moves on early from one that has nothing to run.
pub(super) fn by_turns(jobs: &[Job], span: Range<Nanos>, others: u64, config: &Config) -> Option<i32> {
    const MOST_ROUNDS: usize = 4_096;
    let mut coming = jobs.iter().peekable();
    let mut processes: BTreeMap<u32, VecDeque<(&Job, Nanos)>> = BTreeMap::new();
    let (mut now, mut length, mut late) = (span.start, span.end - span.start, None);
    for _ in 0..MOST_ROUNDS {
        // At worst, a job comes just as the kernel's turn begins.
        let next = coming.peek().map_or(Nanos::MAX, |job| job.release);
        let alone = if processes.is_empty() { next - now } else { Nanos::ZERO };
        if alone == Nanos::MAX - now {
            return late;
        }
        let turn = ((config.turn + config.handover) * others - config.handover).min(length - alone);
        (now, length) = (now + alone + turn, length - alone - turn);
        while let Some(job) = coming.next_if(|job| job.release <= now) {
            processes.entry(job.process).or_default().push_back((job, job.cost));
        }
        for queue in processes.values_mut() {
            let mut turn = config.turn;
            now += config.handover;
            while let Some((job, left)) = queue.front_mut() {
                let runs = turn.min(*left).min(job.burst);
                (now, turn, *left) = (now + runs, turn - runs, *left - runs);
                if !left.is_zero() {
                    break;
                }
                late = late.max(job.late_at(now));
                queue.pop_front();
            }
        }
        processes.retain(|_, queue| !queue.is_empty());
        now += if length.is_zero() { Nanos::ZERO } else { config.handover };
    }
    processes.values().flatten().map(|(job, _)| job.late_at(now)).fold(late, Option::max)
}
