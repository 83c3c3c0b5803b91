//! Splits a late job's delay among its causes.
//!
//! A job is first in its tenant's line from some instant until it ends. Of that time, what its own
//! length and the backend's [`Losses`] do not account for goes to the tenants that had work on its
//! lane meanwhile. The time before, which it spent behind its tenant's earlier jobs, is shared out as
//! theirs was, so that a backlog is blamed on what built it up.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use cotenant_core::{GrantId, JobId, Losses, Nanos, Ratio, TenantId};

use crate::{Cause, Delay, Explanation, LateJob};

/// Turns remembered on each lane; a longer wait is taken to have been like them throughout.
const MOST_TURNS: usize = 1 << 12;
/// Causes listed for one tenant; past them, other tenants go unnamed.
const MOST_CAUSES: usize = 32;
const WORST_JOBS: usize = 5;

/// A cause, with the other tenant behind it if there is one.
type Culprit = (Cause, Option<Arc<str>>);

/// Time by culprit.
#[derive(Clone, Debug, Default)]
pub(super) struct Split(BTreeMap<Culprit, Nanos>);

impl Split {
    pub(super) fn add(&mut self, mut culprit: Culprit, time: Nanos) {
        if self.0.len() >= MOST_CAUSES && !self.0.contains_key(&culprit) {
            culprit.1 = None;
        }
        if !time.is_zero() {
            *self.0.entry(culprit).or_default() += time;
        }
    }

    fn total(&self) -> Nanos {
        self.0.values().copied().sum()
    }

    /// Adds exactly `time`, in the proportions of `weights`, or `otherwise` if there are none.
    fn share(&mut self, mut time: Nanos, weights: &Self, otherwise: Cause) {
        let mut weight_left = weights.total();
        for (culprit, &weight) in &weights.0 {
            let part = u128::from(time.0) * u128::from(weight.0) / u128::from(weight_left.max(weight).0);
            self.add(culprit.clone(), Nanos(part as u64));
            time -= Nanos(part as u64);
            weight_left -= weight;
        }
        self.add((otherwise, None), time);
    }

    pub(super) fn delays(&self) -> Vec<Delay> {
        let mut parts: Vec<_> = self.0.iter().collect();
        parts.sort_by_key(|&(_, &time)| std::cmp::Reverse(time));
        let delay = |((cause, behind), time): (&Culprit, &Nanos)| Delay {
            cause: *cause,
            behind: behind.as_deref().map(str::to_owned),
            ms: time.as_millis(),
        };
        parts.into_iter().map(delay).collect()
    }
}

/// A stretch for which a tenant had work on a lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    /// The tenant's place in the order of declaration.
    pub(super) who: u64,
    pub(super) tenant: TenantId,
    pub(super) first_grant: GrantId,
    pub(super) from: Nanos,
    pub(super) until: Nanos,
    /// What a job that waits for it is said to wait for.
    pub(super) cause: Cause,
    pub(super) on_sms: bool,
}

/// The recent past of one lane.
#[derive(Clone, Debug, Default)]
pub(super) struct LaneHistory {
    /// In order of their ends.
    turns: VecDeque<Turn>,
    /// Grants in flight whose ground is a floor, whatever it costs.
    pub(super) floors_in_flight: u32,
    /// When the last such grant ended.
    pub(super) floor_ended: Nanos,
    /// The last tenant with a floor that ran.
    pub(super) last_floor: Option<Arc<str>>,
    /// The highest priority with a deadline that has been on it.
    pub(super) top_foreground: Option<i32>,
}

impl LaneHistory {
    #[inline]
    pub(super) fn record(&mut self, turn: Turn) {
        if let Some(last) = self.turns.back_mut()
            && (last.who, last.until, last.cause, last.on_sms)
                == (turn.who, turn.from, turn.cause, turn.on_sms)
        {
            last.until = turn.until;
            return;
        }
        if self.turns.len() == MOST_TURNS {
            self.turns.pop_front();
        }
        self.turns.push_back(turn);
    }

    pub(super) fn turns_after(&self, instant: Nanos) -> impl Iterator<Item = Turn> {
        self.turns.iter().rev().take_while(move |turn| turn.until > instant).copied()
    }

    /// The instant before which turns may have been forgotten.
    pub(super) fn remembers_from(&self) -> Nanos {
        if self.turns.len() < MOST_TURNS { Nanos::ZERO } else { self.turns[0].from }
    }

    pub(super) fn floor_ran_after(&self, instant: Nanos) -> bool {
        self.floors_in_flight > 0 || self.floor_ended > instant
    }
}

/// What the finished grants of the job that is first in line add up to.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Service {
    pub(super) job: JobId,
    pub(super) last_grant: GrantId,
    /// How long they had the tenant's stream.
    pub(super) took: Nanos,
    /// Their time alone on the whole card.
    pub(super) worth: Nanos,
    /// Their time alone on the tenant's SMs.
    pub(super) estimate: Nanos,
    pub(super) losses: Losses,
}

/// What is known of one late job.
pub(super) struct Case {
    pub(super) job: JobId,
    pub(super) arrived: Nanos,
    /// When it became first in line.
    pub(super) first: Nanos,
    pub(super) ended: Nanos,
    pub(super) deadline: Nanos,
    /// The mean time between the arrivals from this job to the last one waiting.
    pub(super) gap: Nanos,
    pub(super) service: Service,
    /// What that service is, as a cause of delay.
    pub(super) own_work: Cause,
    /// The most that it can have done in a grant that has not ended.
    pub(super) under_way: Nanos,
    /// How long since `first` the tenant was without its memory.
    pub(super) absent: Nanos,
    /// How long since `first` the scheduler knew of the job and gave it nothing, and why if no rival was the reason.
    pub(super) waited: (Nanos, Cause),
    /// How long since `first` each other tenant had work on the lane.
    pub(super) rivals: Split,
    /// The same for those in other processes, as what the driver switched to.
    pub(super) processes: Split,
    /// Tenants of other lanes that had work on its SMs, as MPS allows. They weigh by their SMs.
    pub(super) beside: Split,
}

impl Case {
    pub(super) fn add_rival(&mut self, turn: Turn, name: Option<Arc<str>>, in_another_process: bool) {
        let time = turn.until.min(self.ended) - turn.from.max(self.first);
        if in_another_process {
            self.processes.add((Cause::ProcessSwitch, name.clone()), time);
        }
        self.rivals.add((turn.cause, name), time);
    }

    /// Takes the rivals, which are known only `from` that instant on, to have had the same shares before it.
    pub(super) fn extend_rivals(&mut self, from: Nanos) {
        if self.first < from && from < self.ended {
            let scale = Ratio::of(self.ended - self.first - self.absent, self.ended - from).max(Ratio::ONE);
            self.rivals.0.values_mut().for_each(|time| *time = *time * scale);
        }
    }

    /// The time that the job was first in line by cause, less the part that is no delay.
    fn at_the_front(&self) -> Split {
        let Service { worth, estimate, losses, .. } = self.service;
        let mut left = self.ended - self.first;
        let mut take = |time: Nanos| {
            let taken = time.min(left);
            left -= taken;
            taken
        };
        let mut split = Split::default();
        split.add((Cause::Reload, None), take(self.absent));
        take(worth.min(self.deadline));
        split.add((self.own_work, None), take(worth - self.deadline));
        split.share(take(losses.processes), &self.processes, Cause::ProcessSwitch);
        for (cause, time) in [
            (Cause::Bandwidth, losses.bandwidth),
            (Cause::Power, losses.power),
            (Cause::Partition, estimate - worth),
        ] {
            split.add((cause, None), take(time));
        }
        split.share(take(self.rivals.total()), &self.rivals, Cause::Queued);
        split.share(take(losses.blocks - self.rivals.total()), &self.beside, Cause::Queued);
        split.add((self.waited.1, None), take(self.waited.0 - self.absent - self.rivals.total()));
        split.add((self.own_work, None), worth + take(self.under_way) - worth.max(self.deadline));
        split.add((Cause::Unexplained, None), take(Nanos::MAX));
        split
    }
}

/// One tenant's late jobs.
#[derive(Clone, Debug, Default)]
pub(super) struct Blame {
    late_jobs: u64,
    dropped_jobs: u64,
    total: Split,
    worst: Vec<(Nanos, LateJob)>,
    /// What has delayed the present backlog's late jobs while each was first in line.
    backlog: Split,
    /// When the last late job ended.
    backlog_until: Nanos,
}

impl Blame {
    /// Takes in a late job, and returns its delay.
    pub(super) fn add(&mut self, case: &Case) -> Split {
        if self.backlog_until <= case.arrived {
            self.backlog.0.clear();
        }
        let front = case.at_the_front();
        let mut split = front.clone();
        split.share(case.first - case.arrived, &self.backlog, Cause::OwnBacklog);
        front.0.into_iter().for_each(|(culprit, time)| self.backlog.add(culprit, time));
        // Work that takes longer than the gaps between arrivals builds a backlog with no help from others.
        self.backlog.add((Cause::OwnBacklog, None), case.service.worth.min(case.deadline) - case.gap);
        self.backlog_until = case.ended;
        self.late_jobs += 1;
        split.0.iter().for_each(|(culprit, &time)| self.total.add(culprit.clone(), time));
        self.rank(case, &split);
        split
    }

    /// The same for a further late wait of a job that has been counted.
    pub(super) fn add_again(&mut self, case: &Case) -> Split {
        let split = self.add(case);
        self.late_jobs -= 1;
        split
    }

    /// Takes in a job that was dropped after a wait. One that waited behind a late job shares that job's causes.
    pub(super) fn add_dropped(&mut self, case: &Case, front_arrived: Option<Nanos>) {
        self.dropped_jobs += 1;
        match front_arrived.filter(|&arrived| arrived < self.backlog_until && case.absent.is_zero()) {
            Some(_) => self.total.share(case.ended - case.arrived, &self.backlog, Cause::OwnBacklog),
            None => {
                case.at_the_front().0.into_iter().for_each(|(culprit, time)| self.total.add(culprit, time))
            }
        }
    }

    /// Takes in a job that found the queue full. It loses its whole deadline to what delays the `front` of the queue.
    pub(super) fn add_turned_away(&mut self, front: &Case) {
        self.dropped_jobs += 1;
        let weights = if front.arrived < self.backlog_until { &self.backlog } else { &front.at_the_front() };
        self.total.share(front.deadline, weights, Cause::OwnBacklog);
    }

    /// A job that is shed before its deadline gives the rest of its time to the floor that last took `lane`.
    pub(super) fn add_forgone(&mut self, case: &Case, lane: &LaneHistory) {
        self.total.add((Cause::Floor, lane.last_floor.clone()), case.arrived + case.deadline - case.ended);
    }

    fn rank(&mut self, case: &Case, split: &Split) {
        let latency = case.ended - case.arrived;
        let place = self.worst.partition_point(|&(longer, _)| longer >= latency);
        if place < WORST_JOBS {
            let (arrived_s, latency_ms) = (case.arrived.as_seconds(), latency.as_millis());
            self.worst.insert(
                place,
                (latency, LateJob { job: case.job.0, arrived_s, latency_ms, causes: split.delays() }),
            );
            self.worst.truncate(WORST_JOBS);
        }
    }

    pub(super) fn explanation(&self) -> Option<Explanation> {
        (self.late_jobs + self.dropped_jobs > 0).then(|| Explanation {
            late_jobs: self.late_jobs,
            dropped_jobs: self.dropped_jobs,
            delay_ms: self.total.total().as_millis(),
            causes: self.total.delays(),
            worst: self.worst.iter().map(|(_, job)| job.clone()).collect(),
        })
    }
}
