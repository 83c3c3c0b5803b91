//! The governor's promises.

use cotenant_core::{Bytes, Command, DropCause, Nanos, Note, Refusal, ReleaseCause, TenantId};

use super::books::Books;
use super::room::{
    could_fit, free, has_just_failed, has_victims, is_on_its_way_back, may_be_protected, need, signed,
};
use super::tenant::{Memory, Tenant};
use super::victims::{check_choice, check_eviction, check_release, drain_limit, is_owed_its_job};
use super::violation::{Violations, require};

/// How long a request that can be met may go unanswered.
const GRACE: Nanos = Nanos::seconds(1);

/// Works out whether a tenant that has just joined must be refused.
pub(super) fn joined(books: &mut Books, id: TenantId) {
    let Some(tenant) =
        books.tenants.get(&id).filter(|it| it.memory == Memory::Waiting && it.since == books.now)
    else {
        return;
    };
    let vram = &books.config.vram;
    let others = books
        .tenants
        .values()
        .filter(|it| it.id != id && it.present && !it.going && it.must_refuse.is_empty());
    let grounds = [
        (Refusal::DuplicateName, others.clone().any(|it| it.terms.name == tenant.terms.name)),
        (Refusal::TooManyTenants, others.count() >= vram.max_tenants as usize),
        (Refusal::TooLarge, tenant.terms.vram.bytes > vram.budget - vram.contexts),
    ];
    let grounds = grounds.into_iter().filter_map(|(refusal, holds)| holds.then_some(refusal)).collect();
    if let Some(tenant) = books.tenants.get_mut(&id) {
        tenant.must_refuse = grounds;
    }
}

/// Judges `command`, the first of `rest`, by the state before it.
pub(super) fn before_command(
    books: &Books,
    command: &Command,
    rest: &[Command],
    violations: &mut Violations,
) {
    let (Command::Load { tenant, .. } | Command::Release { tenant, .. } | Command::Note { tenant, .. }) =
        command
    else {
        return;
    };
    let Some(tenant) = books.tenants.get(tenant) else { return };
    match *command {
        Command::Load { bytes, .. } => {
            let (free, asked) = (free(books), tenant.asks());
            let (added, shown) = (bytes - tenant.charge(), Bytes(u64::try_from(free).unwrap_or(0)));
            require!(
                violations,
                Budget,
                tenant,
                added.is_zero() || signed(added) <= free,
                "was given {bytes} with {shown} free"
            );
            require!(violations, Budget, tenant, bytes >= asked, "was charged {bytes} of its {asked}");
        }
        Command::Release { cause: ReleaseCause::EvictedFor(by), bytes, .. } => {
            check_eviction(books, tenant, (by, bytes), rest, violations)
        }
        Command::Release { cause: ReleaseCause::Operator, bytes, .. } => {
            require!(violations, Eviction, tenant, tenant.demand.ordered_out, "was evicted by no order");
            check_release(books, tenant, bytes, false, violations);
        }
        Command::Note { note: Note::Denied, .. } => {
            let is_founded = tenant.demand.asked.is_some() && (tenant.going || !could_fit(books, tenant));
            require!(violations, Refusals, tenant, is_founded, "was denied room that it could have had");
        }
        Command::Release { cause: ReleaseCause::LoadTimedOut, .. } => {
            let overdue = tenant.memory == Memory::Loading && books.now >= load_limit(books, tenant);
            require!(violations, Eviction, tenant, overdue, "had its load undone before the time-out");
        }
        Command::Note { note: Note::Draining { by }, .. } => {
            check_choice(books, tenant, by, rest, violations)
        }
        Command::Note { note: Note::Refused { cause }, .. } => {
            require!(
                violations,
                Refusals,
                tenant,
                may_refuse(books, tenant, cause),
                "was refused as {cause:?}, which was not so"
            );
        }
        Command::Note { note: Note::Dropped { job, cause: DropCause::Evicted, .. }, .. } => {
            let started = tenant.position(job).is_some_and(|position| tenant.jobs[position].granted > 0);
            let early = started && is_owed_its_job(books, tenant);
            require!(
                violations,
                Eviction,
                tenant,
                !early,
                "lost job {} in flight before the time-out",
                job.0
            );
        }
        _ => {}
    }
}

fn load_limit(books: &Books, tenant: &Tenant) -> Nanos {
    tenant.since + tenant.terms.vram.load_time + tenant.terms.vram.swap_time + books.config.vram.timeouts.load
}

fn may_refuse(books: &Books, tenant: &Tenant, cause: Refusal) -> bool {
    let vram = &books.config.vram;
    let mut others = books.tenants.values().filter(|it| it.id != tenant.id && it.present);
    tenant.must_refuse.contains(&cause)
        || match cause {
            Refusal::DuplicateName => others.any(|it| it.terms.name == tenant.terms.name),
            Refusal::TooManyTenants => others.count() >= vram.max_tenants as usize,
            Refusal::TooLarge => {
                signed(tenant.asks().max(tenant.observed))
                    > signed(vram.budget.min(vram.capacity) - vram.contexts)
            }
            Refusal::TimedOut => {
                tenant.failed_at.is_some() || books.now >= tenant.since + tenant.terms.vram.patience
            }
        }
}

pub(super) fn after_step(books: &mut Books, violations: &mut Violations) {
    if books.now < books.governor_due && !books.tenants.touched().any(|it| it.going) {
        return;
    }
    let limits =
        books.tenants.values().filter_map(|it| time_out(books, it)).filter(|&limit| limit >= books.now);
    books.governor_due = limits.fold(books.now + GRACE / 16, Nanos::min);
    let servable =
        first_request(books).filter(|request| is_servable(books, request)).map(|request| request.id);
    for tenant in books.tenants.values() {
        check_time_outs(books, tenant, violations);
        let unrefused = tenant.must_refuse.first().filter(|_| !tenant.going);
        require!(
            violations,
            Refusals,
            tenant,
            unrefused.is_none(),
            "was not refused as {:?}",
            tenant.must_refuse[0]
        );
    }
    for tenant in books.tenants.values_mut() {
        tenant.must_refuse.clear();
        tenant.servable_since =
            (servable == Some(tenant.id)).then(|| tenant.servable_since.unwrap_or(books.now));
        let ignored = tenant.servable_since.take_if(|since| books.now > *since + GRACE).is_some();
        require!(
            violations,
            Liveness,
            tenant,
            !ignored,
            "still waits for memory that it could have had for {GRACE}"
        );
    }
}

/// When the tenant's present wait must end.
fn time_out(books: &Books, tenant: &Tenant) -> Option<Nanos> {
    match tenant.memory {
        Memory::Waiting if tenant.returning || tenant.going => None,
        Memory::Waiting => Some(tenant.since + tenant.terms.vram.patience),
        Memory::Loading => Some(load_limit(books, tenant)),
        Memory::Draining { .. } => Some(drain_limit(books, tenant)),
        Memory::Releasing { overdue: false, .. } => Some(tenant.since + books.config.vram.timeouts.release),
        Memory::Absent | Memory::Resident | Memory::Releasing { .. } => None,
    }
}

fn check_time_outs(books: &Books, tenant: &Tenant, violations: &mut Violations) {
    // A request whose victims are on their way out may be allowed to see them go.
    let overdue =
        time_out(books, tenant).is_some_and(|limit| books.now > limit) && !has_victims(books, tenant);
    require!(violations, Eviction, tenant, !overdue, "has been {:?} past its time-out", tenant.memory);
    let drained = tenant.memory == Memory::Resident
        && tenant.going
        && tenant.jobs.is_empty()
        && tenant.flights.is_empty();
    require!(
        violations,
        Liveness,
        tenant,
        !drained || has_just_failed(books, tenant),
        "has left, but its memory was not released"
    );
}

/// The request that no other can be ahead of.
fn first_request(books: &Books) -> Option<&Tenant> {
    let waiting = books.tenants.values().filter(|it| it.is_request() && !it.going);
    waiting.max_by_key(|it| (it.terms.priority, need(it)))
}

/// Whether the governor, with nothing else under way, could load the request or evict for it.
fn is_servable(books: &Books, request: &Tenant) -> bool {
    let is_unsettled = |it: &Tenant| {
        it.memory == Memory::Loading
            || is_on_its_way_back(it) && !it.charge().is_zero()
            || has_just_failed(books, it)
    };
    // The governor waits for a victim that it prefers, even if another could go now.
    let is_awaited = |it: &Tenant| {
        let mut requests = books.tenants.values().filter(|other| other.is_request());
        it.memory == Memory::Resident
            && requests.any(|other| other.id != it.id && may_be_protected(books, it, other))
    };
    let tenants = || books.tenants.values();
    !tenants().any(is_unsettled) && could_fit(books, request) && !tenants().any(is_awaited)
}
