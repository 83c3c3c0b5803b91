//! Who gives up memory, for whom, when, and how much.

use cotenant_core::{Bytes, Command, Nanos, Note, ReleaseCause, TenantId};

use super::books::Books;
use super::room::{free, is_on_its_way_back, is_plainly_evictable, need, signed, take_turns, total};
use super::tenant::{Memory, Tenant};
use super::violation::{Violations, require};

/// Judges the release of `bytes`, or of all, for `by`. `rest` are the step's commands from that one on.
pub(super) fn check_eviction(
    books: &Books,
    victim: &Tenant,
    (by, bytes): (TenantId, Option<Bytes>),
    rest: &[Command],
    violations: &mut Violations,
) {
    if victim.is_out {
        check_choice(books, victim, by, rest, violations);
    } else {
        require!(violations, WholePlan, victim, victim.is_draining(), "was evicted by no plan");
    }
    let request = books.tenants.get(&by).filter(|it| it.is_request());
    // A job outlasts a swap, so nobody waits past its limit for one to end.
    let is_hurried = request.is_some_and(|it| it.has_waited(books.now) >= it.terms.vram.max_wait);
    check_release(books, victim, bytes, is_hurried && bytes.is_some(), violations);
    let Some(request) = request else { return };
    let (name, lacking) = (&request.terms.name, lacking(books, request));
    let is_needed = match bytes {
        Some(bytes) => signed(bytes) <= lacking,
        None => signed(victim.movable()) < lacking || victim.movable().is_zero(),
    };
    require!(violations, Victims, victim, is_needed, "gave up more than {name} lacks");
}

/// What holds for any eviction, the operator's included.
pub(super) fn check_release(
    books: &Books,
    victim: &Tenant,
    bytes: Option<Bytes>,
    is_hurried: bool,
    violations: &mut Violations,
) {
    let can_leave = bytes.map_or(victim.terms.vram.stays.is_zero(), |bytes| bytes <= victim.movable());
    require!(violations, Eviction, victim, can_leave, "was told to give up memory that cannot leave");
    let busy = victim.jobs.front().is_some_and(|job| job.granted > 0 && !job.over);
    let early = busy && is_owed_its_job(books, victim) && !is_hurried;
    require!(violations, Eviction, victim, !early, "was evicted before its job in flight was done");
}

/// A job that waits for an allocation would never end.
pub(super) fn is_owed_its_job(books: &Books, victim: &Tenant) -> bool {
    victim.is_draining() && victim.demand.asked.is_none() && books.now < drain_limit(books, victim)
}

pub(super) fn drain_limit(books: &Books, tenant: &Tenant) -> Nanos {
    tenant.since + books.config.vram.timeouts.drain
}

/// The most that `request` can lack: what is free may be spoken for by other requests.
fn lacking(books: &Books, request: &Tenant) -> i128 {
    let is_rival = |it: &&Tenant| {
        it.id != request.id
            && it.is_request()
            && (it.terms.priority >= request.terms.priority || it.demand.has_room_made)
    };
    need(request) - free(books) + books.tenants.values().filter(is_rival).map(need).sum::<i128>()
}

fn must_yield(books: &Books, victim: &Tenant, request: &Tenant) -> bool {
    let (own, theirs) = (victim.terms.priority, request.terms.priority);
    let equals = books.tenants.values().filter(|it| it.terms.priority == theirs).count() as u64;
    // A program that is growing may be in the middle of its turn.
    let is_due = request.memory == Memory::Resident
        || request.has_waited(books.now) >= request.terms.vram.max_wait / (equals + 1);
    own < theirs
        || victim.is_out
        || victim.may_be_idle(books.now)
        || own == theirs && victim.demand.asked.is_some()
        || take_turns(victim, request) && is_due
}

/// Judges the choice of `victim` to make room for `by`.
pub(super) fn check_choice(
    books: &Books,
    victim: &Tenant,
    by: TenantId,
    rest: &[Command],
    violations: &mut Violations,
) {
    require!(violations, Eviction, victim, !victim.terms.vram.pinned, "is pinned, but was told to make room");
    let is_safe = books.now < victim.safe_until && !victim.is_out;
    require!(violations, Eviction, victim, !is_safe, "was denied its minimum residency");
    let request = books.tenants.get(&by).filter(|it| it.is_request() && it.terms.vram.may_evict);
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
        must_yield(books, victim, request),
        "made room for {name}, whose priority is no higher, before it was idle or had had its turn"
    );

    // Victims named earlier in this step are on their way by now, so the plan is whole at each of its commands.
    let next_word = |it: &Tenant| {
        rest.iter().filter(|command| command.tenant() == it.id).find_map(|command| match *command {
            Command::Note { note: Note::Draining { by }, .. }
            | Command::Release { cause: ReleaseCause::EvictedFor(by), .. } => Some(Some(by)),
            Command::Note { note: Note::Spared, .. } => Some(None),
            _ => None,
        })
    };
    let tenants = || books.tenants.values();
    let coming = tenants().filter(|it| next_word(it) == Some(Some(by)) || is_on_its_way_back(it));
    require!(
        violations,
        WholePlan,
        victim,
        free(books) + total(coming, Tenant::charge) >= need(request),
        "was told to make room for {name}, which still cannot fit"
    );

    // What follows in this step is then a later plan, made when more was known.
    if rest.contains(&Command::Note { tenant: victim.id, note: Note::Spared }) {
        return;
    }
    let chosen = |it: &Tenant| match it.memory {
        Memory::Releasing { overdue: true, .. } => false,
        Memory::Releasing { .. } => it.makes_room_for() == Some(by),
        _ => next_word(it).unwrap_or(it.makes_room_for()) == Some(by),
    };
    let least = |it: &Tenant| match it.memory {
        Memory::Releasing { .. } => it.giving.unwrap_or(Bytes::MAX).min(it.charge()),
        _ if it.terms.vram.movable.is_zero() => it.charge(),
        _ => it.movable(),
    };
    let (lacking, others) = (lacking(books, request), || tenants().filter(|it| it.id != victim.id));
    require!(
        violations,
        Victims,
        victim,
        total(others().filter(|it| chosen(it)), least) < lacking,
        "was told to make room that {name} does not need"
    );
    if victim.memory != Memory::Resident || victim.may_be_idle(books.now) {
        return;
    }
    let is_lower = |it: &&Tenant| {
        it.terms.priority < victim.terms.priority && (chosen(it) || is_plainly_evictable(books, it, request))
    };
    // Parts go before wholes.
    let instead =
        |it: &Tenant| if victim.movable().is_zero() { it.releasable() } else { it.movable() }.min(least(it));
    require!(
        violations,
        Victims,
        victim,
        total(others().filter(is_lower), instead) < lacking,
        "made room for {name} where lower priorities would have done"
    );
}
