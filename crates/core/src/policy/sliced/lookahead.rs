//! Plays the foreground's jobs forward, those that wait and those that are anticipated, to see if any would be late.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::playback::{self, Job, Late, Order};
use super::round::{Offer, Round};
use crate::analysis::choices::{IN_FLIGHT, LOOKAHEAD_JOBS, LOOKAHEAD_MARGIN, TURN_PHASES};
use crate::lane::{Footprint, Lane, Tenant};
use crate::{Config, Nanos, Queue, Ratio};

/// Work that would be started before them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Obstacle {
    footprint: Footprint,
    start: Nanos,
    until: Nanos,
    /// Whether jobs would be launched beside it, rather than wait for its end.
    pub is_overtaken: bool,
    /// Whether the kernels that other backgrounds have running go on beside it.
    pub has_company: bool,
    /// Whether its length allows for narrow kernels that slow it, which leaves little else to go wrong.
    pub is_slowed: bool,
    /// Whether each job is taken to come at the worst moment of the driver's turns.
    pub at_worst: bool,
}

impl Obstacle {
    /// The `offer`, granted with that `budget`.
    pub fn of(round: &Round, offer: &Offer, budget: Nanos) -> Self {
        let (footprint, start, is_overtaken) =
            (offer.footprint, offer.start, offer.length > round.queues.plan.near);
        Self {
            footprint,
            start,
            until: start + offer.length.max(budget) * LOOKAHEAD_MARGIN,
            is_overtaken,
            has_company: false,
            is_slowed: false,
            at_worst: true,
        }
    }

    /// The same, launched at once beside whatever other backgrounds have running.
    pub fn at_once(round: &Round, offer: &Offer, budget: Nanos) -> Self {
        let own: Nanos = round.lane.tenant(offer.slot).flights.iter().map(|it| it.span).sum();
        // Narrow kernels that other backgrounds have running in its process slow it, and slow the jobs further.
        let mut footprint = offer.footprint;
        let backgrounds = round.others(offer.slot).filter(|it| !it.is_foreground());
        let kernels =
            backgrounds.filter_map(|it| it.flights.iter().map(|it| it.footprint).rfind(Footprint::uses_sms));
        let threads =
            kernels.filter(|it| it.is_narrow() && it.process == footprint.process).map(|it| it.threads).sum();
        let slowdown = if footprint.is_narrow() { 1 } else { Footprint { threads, ..footprint }.slowdown() };
        footprint.threads += threads;
        let until = round.now + (own + offer.length.max(budget)) * slowdown * LOOKAHEAD_MARGIN;
        let (start, is_slowed) = (round.now, slowdown > 1);
        Self { footprint, start, until, is_overtaken: true, has_company: true, is_slowed, at_worst: true }
    }

    /// The same, going on for so much `longer`, with the jobs taken to come when they are expected.
    pub fn lasting(self, longer: Nanos) -> Self {
        Self { until: self.until + longer, at_worst: false, ..self }
    }

    /// What is left of its own kernels, and of those that go on beside it in other processes.
    fn kernels(&self, round: &Round) -> Vec<Nanos> {
        let others = round.lane.busy.iter().map(|(_, slot)| round.lane.tenant(slot));
        let others = others.filter(|it| {
            self.has_company && !it.is_foreground() && it.terms.process != self.footprint.process
        });
        // They have had at least their share of the turns.
        let sharers = round.lane.busy.len().max(round.queues.foreground.len() + 2) as u64;
        let left = |tenant: &Tenant| -> Nanos {
            let flights = tenant.flights.iter().filter(|it| it.footprint.uses_sms());
            flights.map(|it| (it.span - (round.now - it.issued) / sharers).max(round.queues.plan.long)).sum()
        };
        others.map(left).chain([self.until - self.start]).collect()
    }
}

/// The jobs up to the first moment at which the card would be free again.
#[derive(Clone, Debug)]
pub(super) struct Lookahead<'a> {
    jobs: Vec<Job>,
    config: &'a Config,
    at_worst: bool,
    /// When the obstacle starts and its kernels' lengths, if the driver would interrupt those for them.
    interrupted: Option<(Nanos, Vec<Nanos>)>,
}

impl<'a> Lookahead<'a> {
    /// The jobs of the tenants that `counts`, behind an `obstacle` if there is one.
    pub fn new(round: &'a Round, mut obstacle: Option<Obstacle>, counts: impl Fn(&Tenant) -> bool) -> Self {
        let (lane, now, given) = (&*round.lane, round.now, obstacle);
        let kernels = given.map(|it| it.kernels(round)).unwrap_or_default();
        obstacle.iter_mut().for_each(|it| it.until = it.start + kernels.iter().copied().sum());
        // Each entry is a tenant's next job: when it can begin, and its number among those that the tenant has.
        let pending = round.queues.pending.iter().take(LOOKAHEAD_JOBS).map(|(_, slot)| slot);
        let mut next: BinaryHeap<_> =
            pending.filter(|&it| counts(lane.tenant(it))).map(|it| Reverse((now, it, 0))).collect();
        let is_idle = |tenant: &Tenant| tenant.current().is_none() && counts(tenant);
        let mut idle =
            round.queues.expected.iter().filter(|&(_, slot)| is_idle(lane.tenant(slot))).peekable();
        let (mut jobs, mut busy_until) = (Vec::new(), now);
        while jobs.len() < LOOKAHEAD_JOBS {
            let horizon = obstacle.map_or(busy_until, |it| it.until.max(busy_until));
            let soonest = next.peek().map_or(horizon, |entry| entry.0.0.min(horizon));
            next.extend(
                idle.next_if(|&(at, _)| at <= soonest).map(|(at, slot)| Reverse((at.max(now), slot, 0))),
            );
            let Some(Reverse((begins, slot, number))) = next.pop().filter(|entry| entry.0.0 <= horizon)
            else {
                break;
            };
            let (job, off_sms) = job(round, slot, number, begins, obstacle.as_mut());
            busy_until = busy_until.max(job.release) + job.cost + lane.config.handover;
            let follows = arrival(lane.tenant(slot), number + 1)
                .map(|(at, _)| at.max(job.release + job.cost + off_sms));
            next.extend(follows.map(|at| Reverse((at, slot, number + 1))));
            jobs.push(job);
        }
        if let Some(obstacle) = obstacle.filter(|it| it.is_overtaken) {
            pile_up(&mut jobs, obstacle.until, round.queues.plan.long * IN_FLIGHT as u64);
        }
        jobs.sort_by_key(|job| job.release);
        let is_interrupted = |it: &Obstacle| {
            it.is_overtaken
                && it.footprint.uses_sms()
                && jobs.iter().any(|job| job.process != it.footprint.process)
        };
        Self {
            interrupted: given.filter(is_interrupted).map(|it| (it.start, kernels)),
            jobs,
            config: &lane.config,
            at_worst: given.is_some_and(|it| it.at_worst),
        }
    }

    /// Makes each job due earlier, by what `margin` gives for it.
    pub fn hurry(&mut self, margin: impl Fn(&Job) -> Nanos) {
        self.jobs.iter_mut().for_each(|job| job.due -= margin(job));
    }

    /// Makes each job due earlier by the longest copy of another's that it could come to wait for.
    pub fn allow_for_copies(&mut self, lane: &Lane) {
        let whole = |slot: usize| &lane.tenant(slot).work.phases.whole;
        let mut copiers: Vec<_> = self
            .jobs
            .iter()
            .map(|job| job.slot)
            .filter(|&it| whole(it).delays_copies_of(whole(it)))
            .collect();
        copiers.sort_unstable();
        copiers.dedup();
        self.hurry(|job| {
            let (own, others) =
                (whole(job.slot), copiers.iter().filter(|&&it| it != job.slot).map(|&it| whole(it)));
            let waits = others.flat_map(|other| {
                let most = if other.process == own.process { Nanos::MAX } else { lane.config.turn / 2 };
                (0..2).filter(|&way| !own.copies[way].is_zero()).map(move |way| other.copies[way].min(most))
            });
            waits.max().unwrap_or_default()
        });
    }

    /// Whether some job is late whatever is done.
    pub fn has_lost_jobs(&self) -> bool {
        self.jobs.iter().any(|job| job.is_lost)
    }

    /// Which jobs are late if they run in that `order`.
    pub fn late(&self, order: Order) -> Late {
        let Some((start, kernels)) = &self.interrupted else {
            return playback::in_order(&self.jobs, order, self.config.handover);
        };
        let play = |phase| playback::by_turns(&self.jobs, *start, kernels.clone(), self.config, phase);
        if self.at_worst {
            return play(None);
        }
        let phases = (1..=TURN_PHASES).rev().map(|it| self.config.turn * it / TURN_PHASES);
        phases.map(|it| play(Some(it))).find(|it| !it.is_none()).unwrap_or_default()
    }
}

/// Jobs that wait on the card `until` an obstacle ends have each launched a `head` already. Those run first, in no
/// order that we chose.
fn pile_up(jobs: &mut [Job], until: Nanos, head: Nanos) {
    let mut end = until;
    for job in jobs.iter_mut().filter(|job| job.release == until) {
        let launched = job.cost.min(head.max(job.grain));
        (job.cost, end) = (job.cost - launched, end + launched);
    }
    jobs.iter_mut().filter(|job| (until..end).contains(&job.release)).for_each(|job| job.release = end);
}

/// When a tenant's job of that `number` came or will come, and its size.
fn arrival(tenant: &Tenant, number: usize) -> Option<(Nanos, Ratio)> {
    if let Some(job) = tenant.jobs.get(number) {
        return Some((job.arrived, job.size));
    }
    let forecast = tenant.forecast.as_ref()?;
    Some((forecast.next()? + forecast.period * (number - tenant.jobs.len()) as u64, Ratio::ONE))
}

/// A tenant's job that `begins` then, and the time that it takes beyond its cost.
fn job(
    round: &Round,
    slot: usize,
    number: usize,
    begins: Nanos,
    obstacle: Option<&mut Obstacle>,
) -> (Job, Nanos) {
    let tenant = round.lane.tenant(slot);
    let (now, config, phases) = (round.now, &round.lane.config, &tenant.work.phases);
    let (arrived, size) = arrival(tenant, number).unwrap_or((begins, Ratio::ONE));
    let is_under_way = number == 0 && tenant.current().is_some();
    let whole = tenant.job_time(size);
    let mut time = whole;
    if is_under_way {
        // What is in flight of a job that lists no pieces need not be all used.
        time = whole.min(tenant.remaining() + (tenant.busy_until - now));
        // Nor is it known at once what others' turns have cost it.
        let sharers = 1 + round.overruns().filter(|it| it.process != tenant.terms.process).count() as u64;
        if sharers > 1 && obstacle.is_some() {
            time = time.max(whole - (now - arrived) / sharers);
        }
    }
    let due = arrived + allowed(tenant, time);
    let spare = due - arrived - whole;
    let (is_lost, time) = (now.max(arrived) + time > due, time * LOOKAHEAD_MARGIN);
    // What is left of a job may be all its kernels.
    let on_sms = time.min(whole * LOOKAHEAD_MARGIN * phases.on_sms);
    let mut cost = if round.queues.is_narrow { on_sms * phases.whole.width } else { on_sms };
    let (mut release, mut off_sms) = (begins.max(arrived), time - cost);

    let mut is_unordered = false;
    let hindered = |obstacle: &Obstacle| match is_under_way {
        true => Some(tenant.hindered_at(&obstacle.footprint, now) - now),
        false => tenant.lead_in(&obstacle.footprint),
    };
    if let Some(obstacle) = obstacle
        && let Some(lead_in) = hindered(obstacle).filter(|&lead_in| release + lead_in < obstacle.until)
    {
        let (its, left) = (obstacle.footprint, obstacle.until - release - lead_in);
        let is_beside = obstacle.is_overtaken && its.uses_sms();
        if is_beside && its.process != tenant.terms.process {
            obstacle.until += on_sms + config.handover * 2;
            // Its host works on while the kernel has its turn.
            (release, off_sms) = (release + lead_in, off_sms - lead_in - config.turn * (phases.entries - 1));
        } else if is_beside && its.is_narrow() {
            cost += left.min(on_sms * phases.whole.fill * its.slowdown());
            (obstacle.until, is_unordered) = (obstacle.until + on_sms, true);
        } else {
            off_sms -= lead_in;
            release = obstacle.until;
        }
    }
    let grain = match tenant.work.shape.longest * tenant.scale(size) {
        _ if round.queues.is_narrow => Nanos::ZERO,
        _ if is_unordered => cost,
        longest if round.queues.process.is_some() => longest,
        longest => longest.min(config.turn * 2),
    };
    let (priority, process, burst) =
        (tenant.terms.priority, tenant.terms.process, cost / phases.entries + Nanos(1));
    (
        Job { release, cost, due: due - off_sms, spare, priority, process, grain, burst, slot, is_lost },
        off_sms,
    )
}

/// How long a job that takes `time` has: it must also start before later ones push it out of its queue.
fn allowed(tenant: &Tenant, time: Nanos) -> Nanos {
    let places = match tenant.terms.queue {
        Queue::Fifo(places) => places.max(1),
        Queue::Latest => 1,
    };
    let may_wait = tenant.forecast.as_ref().map_or(Nanos::MAX, |it| it.period * u64::from(places));
    tenant.terms.deadline.unwrap_or(Nanos::MAX).min(may_wait + time)
}
