//! Whether a company's deadlines hold. There is an argument for each way in which the scheduler can keep them, and
//! any one is enough.

use cotenant_core::analysis::{FloorPlan, Keeping, Load, Shape, Stream, tolerances};
use cotenant_core::{Config, Nanos, Queue, Ratio, Rhythm, Uses};

use super::assessment::{Conflict, ConflictKind, Verdict};
use super::company::{Company, OVERLAP_COST};
use super::member::{Member, is_kernel};

/// For each member, the least time that its jobs have to spare; nothing if they can be late.
type Slacks = Vec<Option<Nanos>>;

pub(super) fn judge(company: &Company, verdict: &mut Verdict) {
    let loads = company.once_loaded();
    let in_order = company.in_order(&loads, &company.forced(|_| true));
    let mut slacks = in_order.clone();
    if company.all().any(|(at, _, load)| load.deadline.is_some() && !company.is_enough(at, in_order[at])) {
        for other in [
            company.by_deadline(),
            company.floors_in_slack(),
            company.beside_other_processes(),
            company.overlapping(),
        ] {
            slacks.iter_mut().zip(other).for_each(|(slack, other)| *slack = other.max(*slack));
        }
    }
    // Background that fits no gap may take any slack that there is.
    let gap = company.sure_gap();
    let is_taken = company.loads.iter().any(|it| it.deadline.is_none() && it.longest > gap);
    for (at, member, _) in company.all() {
        let Some(deadline) = member.terms.deadline else { continue };
        let random = company.all().find(|(_, it, load)| it.is_unbounded() && company.can_delay(load, at));
        let why = match (random, slacks[at]) {
            (Some((_, it, _)), _) => {
                format!("the arrivals of {:?} are random, so any number of jobs can come at once", it.name())
            }
            (_, Some(slack)) if company.is_enough(at, slacks[at]) => {
                let spare = if is_taken { Nanos::ZERO } else { slack };
                let outlook = match spare.is_zero() {
                    true => {
                        format!("meets its {deadline} deadline, and others may use its time to spare")
                    }
                    false => format!("meets its {deadline} deadline with {spare} to spare"),
                };
                verdict.outlooks.push((member.index, Some(spare), outlook));
                continue;
            }
            _ => company.why_late(&loads, at),
        };
        let problem = format!("{:?} may miss its {deadline} deadline: {why}", member.name());
        verdict.conflicts.push(Conflict::new(ConflictKind::Deadline, member, problem));
    }
}

impl Company<'_> {
    fn once_loaded(&self) -> Vec<Load> {
        self.all().map(|(_, member, load)| once_loaded(member, load)).collect()
    }

    fn is_enough(&self, at: usize, slack: Option<Nanos>) -> bool {
        slack >= Some(queue_shortfall(self.members[at], self.config))
    }

    /// The longest piece that is sure to find a gap between the jobs that are anticipated.
    pub fn sure_gap(&self) -> Nanos {
        let periodic =
            || self.loads.iter().filter(|it| it.periodic && it.deadline.is_some()).map(|it| it.stream);
        let idle = 1.0 - periodic().map(|it| Ratio::of(it.cost + it.jitter, it.period).as_f64()).sum::<f64>();
        let per_nano: f64 = periodic().map(|it| 1.0 / it.period.0 as f64).sum();
        Nanos((idle / per_nano) as u64)
    }

    /// What the floors that `hold` the foreground back can take by force.
    fn forced(&self, hold: impl Fn(usize) -> bool) -> Vec<Stream> {
        let taken = |floor: FloorPlan| {
            let cost = floor.by_force.within * floor.share + self.plan.stint + self.plan.long;
            Stream { cost, period: floor.by_force.within, jitter: floor.quota * floor.by_force.rate - cost }
        };
        let floors = (0..self.loads.len()).filter(|&at| self.plan.keeping >= Keeping::Foreground && hold(at));
        floors.filter_map(|at| self.plan.floors[at].map(taken)).collect()
    }

    /// Jobs run one at a time, by priority and then earliest deadline.
    fn in_order(&self, loads: &[Load], forced: &[Stream]) -> Slacks {
        let slack = |(at, tolerance): (usize, Option<Nanos>)| {
            let is_backlog = self.members[at].terms.rhythm == Rhythm::Backlogged;
            less(
                if is_backlog { self.closed_loop(loads, at) } else { tolerance }?,
                self.blocking(loads, at).0,
            )
        };
        tolerances(loads, forced).into_iter().enumerate().map(slack).collect()
    }

    /// A higher priority gives way if the scheduler foresees that all are then on time.
    fn by_deadline(&self) -> Slacks {
        let loads: Vec<_> = self.once_loaded().into_iter().map(|it| ranked(it, 0)).collect();
        let slacks = self.in_order(&loads, &self.forced(|_| true));
        let holds = |(at, load): (usize, &Load)| {
            load.deadline.is_none() || load.periodic && self.is_enough(at, slacks[at])
        };
        if loads.iter().enumerate().all(holds) { self.just_in_time() } else { Vec::new() }
    }

    /// Floors take the time that jobs have to spare, and that is enough for them never to take more.
    fn floors_in_slack(&self) -> Slacks {
        let loads: Vec<_> = self.once_loaded().into_iter().map(Load::without_floor).collect();
        let foreground = || loads.iter().enumerate().filter(|it| it.1.deadline.is_some());
        let slacks = self.in_order(&loads, &[]);
        let spare = |(at, load): (usize, &Load)| {
            less(slacks[at].filter(|_| load.periodic)?, queue_shortfall(self.members[at], self.config))
        };
        let Some(Some(least)) = foreground().map(spare).min() else { return Vec::new() };
        let left =
            Ratio(foreground().fold(Ratio::ONE.0, |left, it| left.saturating_sub(it.1.stream.share().0)));
        // Jobs that are due before their period ends get ahead of their share.
        let ahead = |it: &Load| {
            (it.stream.period + it.stream.jitter - it.deadline.unwrap_or_default()) * it.stream.share()
        };
        let ahead: Nanos = foreground().map(|it| ahead(it.1)).sum();
        let hold =
            loads.iter().filter(|it| it.deadline.is_none()).map(|it| self.hold(it)).max().unwrap_or_default();
        // A piece that is longer than the slack waits out the end of a gap.
        let supply = left * Ratio::of(hold, hold + (hold - least));
        let is_served = |it: &FloorPlan| {
            it.quota * it.by_force.rate + ahead + hold <= it.quota * it.unaided.rate * supply
        };
        let holds = hold <= least + self.sure_gap() && self.plan.floors.iter().flatten().all(is_served);
        if holds { self.just_in_time() } else { Vec::new() }
    }

    fn just_in_time(&self) -> Slacks {
        self.members.iter().map(|member| Some(queue_shortfall(member, self.config))).collect()
    }

    /// Jobs are launched beside the long kernels of other processes, and the driver gives each process its turns.
    pub fn beside_other_processes(&self) -> Slacks {
        let (mut loads, near) = (self.once_loaded(), self.plan.near);
        let is_interrupted = |at: usize| {
            let (member, load) = (self.members[at], &self.loads[at]);
            let mut others = member.pieces(|it| !is_kernel(it) && it != Uses::Host);
            self.loads.iter().all(|it| it.deadline.is_none() || it.process != load.process)
                && load.longest > near
                && others.all(|run| run.estimate * member.size() <= near)
                && (!load.has_floor() || self.plan.interrupts)
        };
        let interrupted: Vec<bool> = (0..loads.len()).map(is_interrupted).collect();
        let others = interrupted.iter().filter(|&&it| it).count() as u64;
        let (turn, handover) = (self.config.turn, self.config.handover);
        for ((load, member), &is_interrupted) in loads.iter_mut().zip(&self.members).zip(&interrupted) {
            if is_interrupted {
                load.longest = near;
            } else if load.deadline.is_some() {
                let turns = load.stream.cost.0 / turn.0.max(1) + member.entries();
                load.stream.cost += (turn + handover * 2) * others * turns;
            }
        }
        let has_short_pieces = |at: usize| self.members[at].pieces(is_kernel).any(|run| run.estimate <= near);
        self.in_order(&loads, &self.forced(|at| !interrupted[at] || has_short_pieces(at)))
    }

    /// Jobs run in each other's host gaps, and side by side if their kernels are small. One is on time if there is
    /// room before its deadline for itself and for what the others take of the card meanwhile.
    fn overlapping(&self) -> Slacks {
        let (loads, forced) = (self.once_loaded(), self.forced(|_| true));
        let slack = |(at, own): (usize, &Load)| {
            let (member, deadline) = (self.members[at], own.deadline?);
            let is_alike =
                |other: &Member| other.terms.deadline.is_none() || other.terms.process == own.process;
            let widest =
                self.members.iter().filter(|it| it.terms.deadline.is_some()).map(|it| it.width).max()?;
            let width = if self.members.iter().all(|it| is_alike(it)) { widest } else { Ratio::ONE };
            let jobs = |it: &Stream, span: Nanos| (span + it.jitter).0.div_ceil(it.period.0.max(1));
            let taken = |(position, other, _): (usize, &Member, _)| {
                let Load { stream, priority, deadline: its, .. } = loads[position];
                let pauses: Nanos =
                    other.pieces(|it| it == Uses::Host).map(|it| it.estimate * it.count).sum();
                let cost = stream.cost * Ratio::of(other.job() - pauses * other.size(), other.job()) * width
                    + self.config.handover * 2 * other.entries();
                let span =
                    if priority > own.priority { deadline + its.unwrap_or_default() } else { deadline };
                (if position == at { stream.cost } else { cost }) * jobs(&stream, span)
            };
            let rivals: Nanos = self.all().filter(|it| self.can_delay(it.2, at)).map(taken).sum();
            let floors: Nanos = forced.iter().map(|it| it.cost * (jobs(it, deadline) + 1)).sum();
            // Any other job may have just begun a piece each time that this one comes back from its host.
            let others = self.all().filter(|it| it.0 != at && it.2.deadline.is_some());
            let hold = others.map(|it| self.hold(it.2)).fold(self.blocking(&loads, at).0, Nanos::max);
            let is_bounded = member.terms.rhythm != Rhythm::Backlogged;
            less(deadline, rivals + floors + hold * member.entries()).filter(|_| is_bounded)
        };
        loads.iter().enumerate().map(slack).collect()
    }

    /// A backlogged tenant has one job at a time, so only that job must fit before its deadline.
    fn closed_loop(&self, loads: &[Load], at: usize) -> Option<Nanos> {
        let rivals =
            self.all().any(|(other, _, it)| other != at && (it.has_floor() || self.can_delay(it, at)));
        less(loads[at].deadline?, loads[at].stream.cost).filter(|_| !rivals)
    }

    /// The longest that less urgent work can hold the card once a job of `at` waits, and whose work that is.
    fn blocking(&self, loads: &[Load], at: usize) -> (Nanos, Option<usize>) {
        let (own, all) = (&loads[at], || self.all().map(|(it, member, _)| (it, member, &loads[it])));
        let foreground = || all().filter(|it| it.2.deadline.is_some());
        let surprises = foreground().any(|(_, member, load)| !load.periodic || member.waits_for_room);
        let less_urgent = |load: &Load| {
            load.priority < own.priority || load.priority == own.priority && load.deadline > own.deadline
        };
        // A less urgent job may have put two slices in among a long piece that promises nothing.
        let overtakers = foreground().filter(|it| it.0 != at && less_urgent(it.2));
        let overtaking = overtakers.map(|it| it.2.longest.max(self.plan.short) * 2).max().unwrap_or_default();
        let is_overtaken = |load: &Load| !load.has_floor() && self.hold(load) > self.plan.short * 4;
        let blocks = |(other, member, load): (usize, &Member, &Load)| {
            let hold = self.hold(load);
            // A neighbour that wakes up makes slices run past the end that was planned for them.
            let overrun = (hold + self.plan.long * 2) * Ratio(member.slowdown.0 - Ratio::ONE.0);
            let time = match load.deadline {
                Some(_) if other == at || !less_urgent(load) => Nanos::ZERO,
                Some(_) => hold + overrun,
                None if surprises && is_overtaken(load) => hold * OVERLAP_COST + overrun + overtaking,
                None if surprises => hold * OVERLAP_COST + overrun,
                None if load.has_floor() && self.plan.keeping != Keeping::Gaps => hold + overrun,
                None => overrun,
            };
            (time, Some(other).filter(|_| !time.is_zero()))
        };
        all().map(blocks).max().unwrap_or_default()
    }

    fn why_late(&self, loads: &[Load], at: usize) -> String {
        let ((blocking, blocker), shortfall) =
            (self.blocking(loads, at), queue_shortfall(self.members[at], self.config));
        match (tolerances(loads, &[])[at], blocker) {
            (None, _) => self.overload(at),
            (Some(slack), Some(blocker)) if (shortfall..blocking).contains(&slack) => {
                self.blocked_by(blocker, blocking, slack)
            }
            (Some(slack), _) if slack < blocking + shortfall => {
                "its queue can be full when a job comes, and then drops one".to_owned()
            }
            _ => self.floors_take_too_much(),
        }
    }
}

fn ranked(mut load: Load, priority: i32) -> Load {
    load.priority = priority;
    load
}

fn less(time: Nanos, taken: Nanos) -> Option<Nanos> {
    time.0.checked_sub(taken.0).map(Nanos)
}

/// A tenant's load as the card sees it: jobs that wait for its memory come late, and bunched.
pub(super) fn once_loaded(member: &Member, load: &Load) -> Load {
    let mut load = *load;
    load.stream.jitter += member.late;
    load.deadline = load.deadline.map(|deadline| deadline - member.late);
    load
}

/// How long before its deadline a job must be done, so that it has started before later ones overflow its queue.
pub(super) fn queue_shortfall(member: &Member, config: &Config) -> Nanos {
    let (Some(deadline), stream) = (member.terms.deadline, member.load(config).stream) else {
        return Nanos::ZERO;
    };
    let places = match member.terms.queue {
        Queue::Fifo(places) => places,
        Queue::Latest => 1,
    };
    let overflows_after = stream.period * u64::from(places) - stream.jitter;
    match member.terms.rhythm {
        Rhythm::Backlogged => Nanos::ZERO,
        _ if overflows_after <= member.late => Nanos::MAX,
        Rhythm::Periodic { .. } => {
            deadline - overflows_after - Shape::of(&member.terms.pieces).job * Ratio::percent(90)
        }
        _ => deadline - overflows_after,
    }
}
