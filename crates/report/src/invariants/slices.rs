//! Deadlines, latency and waste: who was given the card, and who was not.

use std::cmp::Reverse;

use cotenant_core::{Command, DropCause, Grant, Ground, Nanos, Note, Policy, Ratio, Rhythm};

use super::books::Books;
use super::lane::Lane;
use super::tenant::{Job, Memory, Tenant};
use super::{Charges, floor, require};

/// Grants that one tenant may have in flight: one running, and one queued so that the card does not idle.
const MOST_IN_FLIGHT: usize = 2;
/// What a scheduler may keep in hand before a periodic arrival, beyond the overruns that it has seen.
const MARGIN: Nanos = Nanos::micros(100);

/// Judges a grant by what is in flight before it.
pub(super) fn before_grant(books: &Books, grant: &Grant, charges: &mut Charges) {
    let Some(tenant) = books.tenants.get(&grant.tenant) else { return };
    let (ground, lane, sliced) = (grant.ground, books.lane_of(tenant), books.config.policy == Policy::Sliced);
    let fitting = match ground {
        Ground::Unscheduled => !sliced,
        Ground::Deadline => tenant.is_foreground(),
        Ground::Spare => !tenant.is_foreground(),
        Ground::Pace | Ground::Slack | Ground::Floor => tenant.terms.floor.is_some(),
    };
    require!(charges, Deadlines, tenant, fitting, "ran on the ground {ground:?}, which is not open to it");
    let starts_job = tenant.is_draining() && grant.pieces.start == 0;
    require!(charges, Eviction, tenant, !starts_job, "started job {} while draining", grant.job.0);
    if !sliced {
        return;
    }
    require!(
        charges,
        Latency,
        tenant,
        tenant.in_flight < MOST_IN_FLIGHT,
        "has over {MOST_IN_FLIGHT} grants in flight"
    );
    match ground {
        Ground::Spare | Ground::Pace => {
            check_slice_length(books, lane, tenant, grant, charges);
            if let Some((arrival, whose)) = next_arrival(books, lane) {
                let end = lane.busy_until(books.now) + grant.span;
                let (over, name) = (end - arrival, &whose.terms.name);
                let in_time = over <= books.config.handover;
                require!(
                    charges,
                    Deadlines,
                    tenant,
                    in_time,
                    "was set to run {over} into the next period of {name}"
                );
            }
        }
        Ground::Slack | Ground::Floor => {
            let needed = floor::may_need(books, tenant, grant);
            require!(
                charges,
                Latency,
                tenant,
                needed,
                "took the foreground's time while far above its floor"
            );
        }
        Ground::Deadline | Ground::Unscheduled => {}
    }
}

/// A job that comes unannounced waits for the slices in flight, so they must be short.
fn check_slice_length(books: &Books, lane: &Lane, tenant: &Tenant, grant: &Grant, charges: &mut Charges) {
    let divisible = grant.pieces.end.saturating_sub(grant.pieces.start) > 1
        && grant.span > tenant.need * Ratio::percent(110);
    if divisible && grant.span > books.config.slice * 2 + books.config.handover {
        let unannounced = |it: &Tenant| !matches!(it.terms.rhythm, Rhythm::Periodic { .. });
        let exposed = books.of(&lane.foreground).any(|it| it.is_settled() && unannounced(it));
        require!(
            charges,
            Latency,
            tenant,
            !exposed,
            "got {} at once while a job could come unannounced",
            grant.span
        );
    }
}

/// Background that was meant to make way must never be what makes a periodic job miss.
pub(super) fn before_completion(books: &Books, command: &Command, charges: &mut Charges) {
    let Command::Note { tenant, note: Note::Completed { job, .. } } = command else { return };
    let Some(tenant) = books.tenants.get(tenant) else { return };
    let (Some(deadline), Some(position)) = (tenant.terms.deadline, tenant.position(*job)) else { return };
    let (job, lane) = (&tenant.jobs[position], books.lane_of(tenant));
    let late = books.now - (job.arrived + deadline);
    if late <= lane.lost - job.lost_before + books.config.handover * 2 || late > job.blocked {
        return;
    }
    let forced = lane.floor_ended.is_some_and(|at| at > job.arrived);
    let surprised =
        |it: &Tenant| it.promised_arrival(books.now).is_none() || it.since > job.arrived - deadline;
    let excused = forced || books.of(&lane.foreground).any(surprised);
    require!(
        charges,
        Deadlines,
        tenant,
        excused,
        "missed by {late} after waiting {} for background",
        job.blocked
    );
}

/// A job is shed only for a floor that has held it up, or that needs its time.
pub(super) fn before_shedding(books: &Books, command: &Command, charges: &mut Charges) {
    let Command::Note { tenant, note: Note::Dropped { job, arrived, cause: DropCause::Shed } } = command
    else {
        return;
    };
    let Some(tenant) = books.tenants.get(tenant) else { return };
    let (lane, due) = (books.lane_of(tenant), *arrived + tenant.terms.deadline.unwrap_or_default());
    let needed = lane.floor_ended.is_some_and(|at| at > *arrived) || floor::may_need_a_job(books, lane, due);
    require!(charges, Deadlines, tenant, needed, "lost job {} to floors that had time to spare", job.0);
}

/// Judges the step's grants by who was left waiting, and idle lanes by who could have run.
pub(super) fn after_step(books: &Books, commands: &[Command], charges: &mut Charges) {
    for tenant in books.tenants.touched().filter(|it| it.is_settled() && it.in_flight == 0) {
        let idle = tenant.terms.rhythm == Rhythm::Backlogged && tenant.jobs.is_empty();
        require!(charges, Liveness, tenant, !idle, "is backlogged but has no job");
        let held = books.config.policy != Policy::Sliced && tenant.runnable().is_some();
        require!(charges, Liveness, tenant, !held, "has work that the policy should have launched");
    }
    if books.config.policy != Policy::Sliced {
        return;
    }
    for command in commands {
        if let Command::Run(grant) = command {
            check_order(books, grant, charges);
        }
    }
    for lane in books.lanes.iter().filter(|lane| lane.touched && lane.flights.is_empty()) {
        check_idleness(books, lane, charges);
    }
}

fn check_order(books: &Books, grant: &Grant, charges: &mut Charges) {
    let Some(tenant) = books.tenants.get(&grant.tenant).filter(|_| grant.ground != Ground::Floor) else {
        return;
    };
    let Some(granted) = tenant.position(grant.job).map(|position| &tenant.jobs[position]) else { return };
    let lane = books.lane_of(tenant);
    // Only a tenant that outranks this one can have been wronged.
    let rivals = if grant.ground == Ground::Spare { &lane.background[..] } else { &[] };
    let background = books.of(rivals).filter(|it| it.terms.priority > tenant.terms.priority);
    let foreground = books
        .of(&lane.foreground)
        .filter(|it| !tenant.is_foreground() || it.terms.priority >= tenant.terms.priority);
    for (other, job) in waiting(foreground.chain(background)).filter(|(other, _)| other.id != tenant.id) {
        let name = &other.terms.name;
        if other.is_foreground() && tenant.is_foreground() {
            // A job that is already late has no claim on those of its own priority.
            let ((priority, Reverse(due)), own) = (urgency(other, job), urgency(tenant, granted));
            let fair = (priority, Reverse(due)) <= own
                || priority == own.0 && due < books.now
                || may_hold(books, lane, other, job);
            require!(charges, Deadlines, tenant, fair, "ran ahead of a more urgent job of {name}");
        } else if other.is_foreground() {
            require!(
                charges,
                Latency,
                tenant,
                may_hold(books, lane, other, job),
                "ran while a job of {name} waited"
            );
        } else if !tenant.is_draining() && !tenant.going {
            let fair = !surely_fits(books, lane, other, job);
            require!(
                charges,
                Deadlines,
                tenant,
                fair || has_floor_at_stake(books, lane, other),
                "ran ahead of {name}, which has a higher priority"
            );
        }
    }
}

fn check_idleness(books: &Books, lane: &Lane, charges: &mut Charges) {
    if let Some((tenant, job)) =
        waiting(books.of(&lane.foreground)).max_by_key(|(tenant, job)| urgency(tenant, job))
    {
        let held = crosses_a_more_urgent_tenant(books, lane, tenant, job);
        require!(charges, Liveness, tenant, held, "has job {} waiting on an idle card", job.id.0);
        return;
    }
    if arrival_before(books, lane, books.now + MARGIN, |_| true) {
        return;
    }
    for (tenant, job) in waiting(books.of(&lane.background)) {
        let wasted = surely_fits(books, lane, tenant, job) && !has_floor_at_stake(books, lane, tenant);
        require!(charges, NoWaste, tenant, !wasted, "has work that fits, but the card was left idle");
    }
}

fn waiting<'a>(tenants: impl Iterator<Item = &'a Tenant>) -> impl Iterator<Item = (&'a Tenant, &'a Job)> {
    tenants.filter(|tenant| !tenant.jobs.is_empty()).filter_map(|tenant| Some((tenant, tenant.runnable()?)))
}

fn urgency(tenant: &Tenant, job: &Job) -> (i32, Reverse<Nanos>) {
    (tenant.terms.priority, Reverse(job.arrived + tenant.terms.deadline.unwrap_or(Nanos::MAX)))
}

/// The next arrival that is anticipated.
fn next_arrival<'a>(books: &'a Books, lane: &'a Lane) -> Option<(Nanos, &'a Tenant)> {
    let foreground = books.of(&lane.foreground).filter(|it| it.is_settled());
    foreground
        .filter_map(|it| Some((it.promised_arrival(books.now)?, it)))
        .min_by_key(|&(arrival, _)| arrival)
}

/// The latest that a cautious scheduler could expect the next piece of `job` to end.
fn cautious_end(books: &Books, lane: &Lane, tenant: &Tenant, job: &Job) -> Nanos {
    let reserve = books.config.handover * 2 + lane.worst_overrun * 2 + MARGIN;
    lane.busy_until(books.now) + tenant.next_piece_at_most(job) + reserve
}

/// Whether any arrival that the scheduler may be keeping the card for comes before `end`; it may keep
/// it for a tenant that is not resident yet.
fn arrival_before(books: &Books, lane: &Lane, end: Nanos, among: impl Fn(&Tenant) -> bool) -> bool {
    let mut foreground = books.of(&lane.foreground).filter(|it| among(it));
    let early = |it: &Tenant| match it.terms.rhythm {
        _ if it.memory == Memory::Loading && it.since + it.terms.vram.load_time < end => true,
        Rhythm::Periodic { first: None, .. } => true,
        _ => it.next_arrival().is_some_and(|arrival| arrival < end),
    };
    foreground.any(early)
}

fn surely_fits(books: &Books, lane: &Lane, tenant: &Tenant, job: &Job) -> bool {
    !arrival_before(books, lane, cautious_end(books, lane, tenant, job), |_| true)
}

fn crosses_a_more_urgent_tenant(books: &Books, lane: &Lane, tenant: &Tenant, job: &Job) -> bool {
    arrival_before(books, lane, cautious_end(books, lane, tenant, job), |it| {
        (it.terms.priority, Reverse(it.terms.deadline))
            > (tenant.terms.priority, Reverse(tenant.terms.deadline))
    })
}

/// Whether the next piece of `tenant` could keep another tenant from its floor.
fn has_floor_at_stake(books: &Books, lane: &Lane, tenant: &Tenant) -> bool {
    let Some(job) = tenant.runnable() else { return false };
    let end = cautious_end(books, lane, tenant, job);
    books.of(&lane.floors).any(|other| other.id != tenant.id && floor::may_be_due(books, other, end))
}

/// Whether the scheduler has a reason to hold a foreground job back.
fn may_hold(books: &Books, lane: &Lane, tenant: &Tenant, job: &Job) -> bool {
    crosses_a_more_urgent_tenant(books, lane, tenant, job) || has_floor_at_stake(books, lane, tenant)
}
