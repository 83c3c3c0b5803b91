//! Whether the tenants of one lane all get their time.

use cotenant_core::analysis::{FloorPlan, Keeping, Load, Shape, Stream, tolerances};
use cotenant_core::{Config, Nanos, Policy, Queue, Ratio, Rhythm};

use super::company::{Company, companies};
use super::{Conflict, ConflictKind, Member, is_unbounded, listed, percent};

/// Tenants that run at once lose time to each other, by process switches above all.
const OVERLAP_COST: Ratio = Ratio::percent(120);

#[derive(Debug, Default)]
pub(super) struct Verdict {
    pub conflicts: Vec<Conflict>,
    /// A tenant, its slack, and what it can count on.
    pub outlooks: Vec<(usize, Option<Nanos>, String)>,
    pub notes: Vec<String>,
}

pub(super) fn judge(members: &[Member], config: &Config) -> Verdict {
    let mut verdict = Verdict::default();
    for company in companies(members, config) {
        if config.policy == Policy::Sliced || company.members.len() == 1 {
            company.judge_floors(&mut verdict);
            company.judge_deadlines(&mut verdict);
            company.note_starvation(&mut verdict);
        } else {
            company.judge_unsliced(&mut verdict);
        }
    }
    verdict.conflicts.sort_by_key(|conflict| conflict.index);
    verdict.conflicts.dedup_by_key(|conflict| conflict.index);
    // The outlook with the least slack comes last, and stands.
    verdict.outlooks.sort_by_key(|&(_, slack, _)| std::cmp::Reverse(slack));
    verdict.notes.sort();
    verdict.notes.dedup();
    verdict
}

impl<'a> Company<'a> {
    pub(super) fn all(&self) -> impl Iterator<Item = (usize, &'a Member, &Load)> {
        self.members.iter().zip(&self.loads).enumerate().map(|(at, (member, load))| (at, *member, load))
    }

    /// The longest that a tenant can keep the lane from one that turns up more urgent.
    fn hold(&self, load: &Load) -> Nanos {
        load.longest.max(self.plan.short) + self.plan.short + self.config.handover * 2
    }

    fn judge_floors(&self, verdict: &mut Verdict) {
        for (at, member, _) in self.all() {
            let Some(floor) = member.terms.floor.filter(|&floor| floor > Ratio::ZERO) else { continue };
            let promise = format!("floor of {} in every {}", percent(floor), member.terms.window);
            match self.floor_problem(at) {
                Some(why) => {
                    let problem = format!("{:?} may fall below its {promise}: {why}", member.name());
                    verdict.conflicts.push(Conflict::new(ConflictKind::Floor, member, problem));
                }
                None => {
                    let how = match self.plan.keeping {
                        Keeping::Gaps => "without delaying any foreground job",
                        _ => "by going ahead of the foreground when it must",
                    };
                    verdict.outlooks.push((member.index, None, format!("keeps its {promise} {how}")));
                }
            }
        }
    }

    fn floor_problem(&self, at: usize) -> Option<String> {
        let (member, load) = (self.members[at], &self.loads[at]);
        let window = member.terms.window;
        if load.longest > window {
            return Some(format!("one piece of it takes {}, longer than the window", load.longest));
        }
        let Some(floor) = self.plan.floors[at].filter(|_| self.plan.keeping != Keeping::Beyond) else {
            return Some(self.lack_of_room(at));
        };
        let (_, blocker, longest) =
            self.all().filter(|other| other.0 != at).max_by_key(|other| other.2.longest)?;
        let hold = self.hold(longest).max(self.plan.long * 2) * OVERLAP_COST;
        (hold > floor.leeway() && !longest.has_floor())
            .then(|| format!("a piece of {:?} holds the card for {}", blocker.name(), longest.longest))
    }

    fn judge_deadlines(&self, verdict: &mut Verdict) {
        let forced = self.plan.floors.iter().flatten().filter(|_| self.plan.keeping >= Keeping::Foreground);
        let taken = |floor: &FloorPlan| {
            let cost = floor.by_force.within * floor.share + self.plan.stint + self.plan.long;
            Stream { cost, period: floor.by_force.within, jitter: floor.quota * floor.by_force.rate - cost }
        };
        let forced: Vec<Stream> = forced.map(taken).collect();
        let released: Vec<_> = self.all().map(|(_, member, load)| once_loaded(member, load)).collect();
        let (alone, with_floors) = (tolerances(&released, &[]), tolerances(&released, &forced));
        for (at, member, _) in self.all() {
            let Some(deadline) = member.terms.deadline else { continue };
            let (blocking, blocker) = self.blocking(at, &released[at]);
            let needed = blocking + queue_shortfall(member, self.config);
            let slack = if member.terms.rhythm == Rhythm::Backlogged {
                self.closed_loop(at)
            } else {
                with_floors[at]
            };
            let random = self.all().find(|(_, it, load)| is_unbounded(&it.terms) && self.can_delay(load, at));
            let why = match slack {
                _ if let Some((_, random, _)) = random => {
                    format!(
                        "the arrivals of {:?} are random, so any number of jobs can come at once",
                        random.name()
                    )
                }
                Some(slack) if slack >= needed => {
                    let outlook = format!("meets its {deadline} deadline with {} to spare", slack - blocking);
                    verdict.outlooks.push((member.index, Some(slack - blocking), outlook));
                    continue;
                }
                _ => match (alone[at], blocker) {
                    (None, _) => self.overload(at),
                    (Some(slack), Some(blocker)) if slack < blocking && slack >= needed - blocking => {
                        self.blocked_by(blocker, blocking, slack)
                    }
                    (Some(slack), _) if slack < needed => {
                        "its queue can be full when a job comes, and then drops one".to_owned()
                    }
                    _ => self.floors_take_too_much(),
                },
            };
            let problem = format!("{:?} may miss its {deadline} deadline: {why}", member.name());
            verdict.conflicts.push(Conflict::new(ConflictKind::Deadline, member, problem));
        }
    }

    pub(super) fn can_delay(&self, load: &Load, at: usize) -> bool {
        load.deadline.is_some() && load.priority >= self.loads[at].priority
    }

    /// A backlogged tenant has one job at a time, so only that job must fit before its deadline.
    fn closed_loop(&self, at: usize) -> Option<Nanos> {
        let rivals =
            self.all().any(|(other, _, load)| other != at && (load.has_floor() || self.can_delay(load, at)));
        let load = once_loaded(self.members[at], &self.loads[at]);
        load.deadline?.0.checked_sub(load.stream.cost.0).map(Nanos).filter(|_| !rivals)
    }

    /// The longest that less urgent work can hold the card once a job of `at` waits, and whose work that is.
    fn blocking(&self, at: usize, own: &Load) -> (Nanos, Option<usize>) {
        let foreground = || self.all().filter(|it| it.2.deadline.is_some());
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
        self.all().map(blocks).max().unwrap_or_default()
    }

    fn note_starvation(&self, verdict: &mut Verdict) {
        let periodic = self.all().filter(|it| it.2.periodic && it.2.deadline.is_some()).map(|it| it.2.stream);
        let Some(gap) = periodic.map(|stream| stream.period - stream.cost).min() else { return };
        for (_, member, load) in self.all().filter(|it| it.2.deadline.is_none() && !it.2.has_floor()) {
            if load.longest > gap {
                verdict.notes.push(format!(
                    "{:?} will starve: it has no floor, and its {} piece fits none of the foreground's gaps, of {gap} at most",
                    member.name(),
                    Shape::of(&member.terms.pieces).longest,
                ));
            }
        }
    }

    /// Without slices, a job is sure to be done only once everything that came with it is.
    fn judge_unsliced(&self, verdict: &mut Verdict) {
        let pooled = |(_, member, load): (usize, &Member, &Load)| {
            let Stream { cost, .. } = load.stream;
            Stream { cost: cost * OVERLAP_COST, ..once_loaded(member, load).stream }
        };
        let random = self.members.iter().any(|member| is_unbounded(&member.terms));
        let policy = self.config.policy.name();
        for (at, member, load) in self.all().filter(|it| it.2.deadline.is_some() || it.2.has_floor()) {
            let others: Vec<_> = self.all().filter(|other| other.0 != at).map(pooled).collect();
            let mut own = once_loaded(member, load);
            own.stream.cost = own.stream.cost * OVERLAP_COST;
            let slack = tolerances(&[own], &others)[0].filter(|_| !random);
            if let Some(slack) = slack.filter(|&slack| slack >= queue_shortfall(member, self.config)) {
                verdict.outlooks.push((
                    member.index,
                    Some(slack),
                    format!("meets its deadline with {slack} to spare"),
                ));
                continue;
            }
            let (kind, promise) = if load.has_floor() {
                (ConflictKind::Floor, "floor")
            } else {
                (ConflictKind::Deadline, "deadline")
            };
            let rivals = listed(self.all().filter(|other| other.0 != at).map(|other| other.1.name()));
            let problem = format!(
                "Nothing keeps the {promise} of {:?}: under the {policy} policy, {rivals} can hold the card",
                member.name()
            );
            verdict.conflicts.push(Conflict::new(kind, member, problem));
        }
    }
}

/// A tenant's load as the card sees it: jobs that wait for its memory come late, and bunched.
fn once_loaded(member: &Member, load: &Load) -> Load {
    let mut load = *load;
    load.stream.jitter += member.late;
    load.deadline = load.deadline.map(|deadline| deadline - member.late);
    load
}

/// How long before its deadline a job must be done, so that it has started before later ones overflow its queue.
fn queue_shortfall(member: &Member, config: &Config) -> Nanos {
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
