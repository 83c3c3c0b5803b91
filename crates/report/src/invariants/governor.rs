//! The governor's promises.

use cotenant_core::{Bytes, Command, DropCause, Nanos, Note, Refusal, ReleaseCause, TenantId};

use super::books::Books;
use super::tenant::{Memory, Tenant};
use super::violation::{Violations, require};

/// How long a tenant that has returned from an eviction is safe from the next.
const RETURN_PROTECTION: Nanos = Nanos::seconds(1);
/// How long after a failed load or release the governor may leave that tenant alone.
const BACK_OFF: Nanos = Nanos::seconds(2);
/// How long a request that can be met may go unanswered.
const GRACE: Nanos = Nanos::seconds(1);

/// Bytes, signed: tenants seen to outgrow their reservations can leave less than no room.
fn signed(bytes: Bytes) -> i128 {
    bytes.0.into()
}

fn total<'a>(tenants: impl Iterator<Item = &'a Tenant>) -> i128 {
    tenants.map(|tenant| signed(tenant.charge())).sum()
}

fn free(books: &Books) -> i128 {
    let vram = &books.config.vram;
    signed(vram.budget.min(vram.capacity - books.outsiders))
        - signed(vram.contexts)
        - total(books.tenants.values())
}

/// The most that the tenant could be asking for: it may have been seen to outgrow its reservation.
fn wanted(tenant: &Tenant) -> i128 {
    signed(tenant.terms.vram.bytes.max(tenant.reserved).max(tenant.observed))
}

fn is_on_its_way_back(tenant: &Tenant) -> bool {
    match tenant.memory {
        Memory::Draining { .. } => true,
        Memory::Releasing { overdue, .. } => !overdue,
        Memory::Resident | Memory::Loading => tenant.going,
        Memory::Absent | Memory::Waiting => false,
    }
}

fn has_just_failed(books: &Books, tenant: &Tenant) -> bool {
    tenant.failed_at.is_some_and(|at| books.now < at + BACK_OFF)
}

/// Whether nothing at all speaks against evicting `tenant` for `request`.
fn is_plainly_evictable(books: &Books, tenant: &Tenant, request: &Tenant) -> bool {
    let vram = &tenant.terms.vram;
    let protection = if tenant.returning {
        vram.min_residency.max(RETURN_PROTECTION).max(vram.load_time)
    } else {
        vram.min_residency
    };
    let open = tenant.terms.priority < request.terms.priority && !vram.pinned && request.terms.vram.may_evict;
    open && tenant.is_settled()
        && books.now >= tenant.loaded_at + protection
        && !has_just_failed(books, tenant)
}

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
            let (free, asked) = (free(books), tenant.terms.vram.bytes);
            let (added, shown) = (bytes - tenant.observed, Bytes(u64::try_from(free).unwrap_or(0)));
            require!(
                violations,
                Budget,
                tenant,
                added.is_zero() || signed(added) <= free,
                "was given {bytes} with {shown} free"
            );
            require!(violations, Budget, tenant, bytes >= asked, "was charged {bytes} of its {asked}");
        }
        Command::Release { cause: ReleaseCause::EvictedFor(_), .. } => {
            check_eviction(books, tenant, violations)
        }
        Command::Release { cause: ReleaseCause::LoadTimedOut, .. } => {
            let overdue = tenant.memory == Memory::Loading && books.now >= load_limit(books, tenant);
            require!(violations, Eviction, tenant, overdue, "had its load undone before the time-out");
        }
        Command::Note { note: Note::Draining { by }, .. } => {
            check_victim(books, tenant, by, rest, violations)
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
            let early = started && tenant.is_draining() && books.now < drain_limit(books, tenant);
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
    tenant.since + tenant.terms.vram.load_time + books.config.vram.timeouts.load
}

fn drain_limit(books: &Books, tenant: &Tenant) -> Nanos {
    tenant.since + books.config.vram.timeouts.drain
}

fn may_refuse(books: &Books, tenant: &Tenant, cause: Refusal) -> bool {
    let vram = &books.config.vram;
    let mut others = books.tenants.values().filter(|it| it.id != tenant.id && it.present);
    tenant.must_refuse.contains(&cause)
        || match cause {
            Refusal::DuplicateName => others.any(|it| it.terms.name == tenant.terms.name),
            Refusal::TooManyTenants => others.count() >= vram.max_tenants as usize,
            Refusal::TooLarge => wanted(tenant) > signed(vram.budget.min(vram.capacity) - vram.contexts),
            Refusal::TimedOut => {
                tenant.failed_at.is_some() || books.now >= tenant.since + tenant.terms.vram.patience
            }
        }
}

fn check_eviction(books: &Books, tenant: &Tenant, violations: &mut Violations) {
    require!(violations, WholePlan, tenant, tenant.is_draining(), "was evicted by no plan");
    let busy = tenant.jobs.front().is_some_and(|job| job.granted > 0 && !job.over);
    let early = busy && books.now < drain_limit(books, tenant);
    require!(violations, Eviction, tenant, !early, "was evicted before its job in flight was done");
}

fn check_victim(books: &Books, victim: &Tenant, by: TenantId, rest: &[Command], violations: &mut Violations) {
    let vram = &victim.terms.vram;
    require!(violations, Eviction, victim, !vram.pinned, "is pinned, but was told to make room");
    require!(
        violations,
        Eviction,
        victim,
        books.now >= victim.loaded_at + vram.min_residency,
        "was denied its minimum residency"
    );
    let request = books.tenants.get(&by).filter(|it| it.memory == Memory::Waiting && it.terms.vram.may_evict);
    require!(
        violations,
        Victims,
        victim,
        request.is_some(),
        "was told to make room for no request that may evict"
    );
    let Some(request) = request else { return };
    let name = &request.terms.name;
    require!(
        violations,
        Victims,
        victim,
        victim.terms.priority < request.terms.priority,
        "made room for {name}, whose priority is no higher"
    );

    // Victims named earlier in this step are draining by now, so the plan is whole at each of its notes.
    let named = |it: &Tenant| rest.contains(&Command::Note { tenant: it.id, note: Note::Draining { by } });
    let chosen = |it: &&Tenant| {
        named(it)
            || matches!(it.memory, Memory::Draining { by: whom } | Memory::Releasing { by: Some(whom), overdue: false } if whom == by)
    };
    let tenants = || books.tenants.values();
    let at_best = free(books) + total(tenants().filter(|it| named(it) || is_on_its_way_back(it)));
    require!(
        violations,
        WholePlan,
        victim,
        at_best >= signed(request.terms.vram.bytes - request.observed),
        "was told to make room for {name}, which still cannot fit"
    );

    // What is free, or comes back for other reasons, may be spoken for by other requests.
    let rivals: i128 = tenants()
        .filter(|it| {
            it.id != by
                && it.memory == Memory::Waiting
                && (it.terms.priority >= request.terms.priority || has_victims(books, it))
        })
        .map(wanted)
        .sum();
    let lacking = wanted(request) - (free(books) - rivals);
    let planned = total(tenants().filter(chosen));
    require!(
        violations,
        Victims,
        victim,
        planned - signed(victim.charge()) < lacking,
        "was told to make room that {name} does not need"
    );
    let lower = |it: &&Tenant| {
        it.terms.priority < victim.terms.priority && (chosen(it) || is_plainly_evictable(books, it, request))
    };
    require!(
        violations,
        Victims,
        victim,
        total(tenants().filter(lower)) < lacking,
        "made room for {name} where lower priorities would have done"
    );
}

fn has_victims(books: &Books, request: &Tenant) -> bool {
    let for_it = |it: &Tenant| matches!(it.memory, Memory::Draining { by } | Memory::Releasing { by: Some(by), .. } if by == request.id);
    books.tenants.values().any(for_it)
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
    let waiting = books.tenants.values().filter(|it| it.memory == Memory::Waiting && !it.going);
    let first = waiting.clone().max_by_key(|it| it.terms.priority)?;
    let tied = waiting.filter(|it| it.terms.priority == first.terms.priority);
    tied.max_by_key(|it| wanted(it))
}

/// Whether the governor, with nothing else under way, could load the request or evict for it.
fn is_servable(books: &Books, request: &Tenant) -> bool {
    let tenants = || books.tenants.values();
    let evictable =
        total(tenants().filter(|it| !request.returning && is_plainly_evictable(books, it, request)));
    let quiet =
        !tenants().any(|it| it.memory == Memory::Loading || is_on_its_way_back(it) && !it.charge().is_zero());
    quiet && !tenants().any(|it| has_just_failed(books, it)) && free(books) + evictable >= wanted(request)
}
