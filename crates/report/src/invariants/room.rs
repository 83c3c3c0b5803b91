//! The room on the card, and the room that the governor could make.

use cotenant_core::{Bytes, Nanos};

use super::books::Books;
use super::tenant::{Memory, Tenant};

/// How long a tenant that has returned from an eviction is safe from the next, at least.
const RETURN_PROTECTION: Nanos = Nanos::seconds(1);
/// How long after a failed load or release the governor may leave that tenant alone.
const BACK_OFF: Nanos = Nanos::seconds(2);
/// How many swaps a turn may be made to last.
const SWAPS_IN_A_TURN: u64 = 10;

/// Bytes, signed: tenants seen to outgrow their reservations can leave less than no room.
pub(super) fn signed(bytes: Bytes) -> i128 {
    bytes.0.into()
}

pub(super) fn total<'a>(tenants: impl Iterator<Item = &'a Tenant>, part: impl Fn(&Tenant) -> Bytes) -> i128 {
    tenants.map(|tenant| signed(part(tenant))).sum()
}

pub(super) fn free(books: &Books) -> i128 {
    let vram = &books.config.vram;
    signed(vram.budget.min(vram.capacity - books.outsiders))
        - signed(vram.contexts)
        - total(books.tenants.values(), Tenant::charge)
}

/// What a request would add to its tenant's charge.
pub(super) fn need(tenant: &Tenant) -> i128 {
    signed(tenant.asks() - tenant.charge())
}

pub(super) fn is_on_its_way_back(tenant: &Tenant) -> bool {
    match tenant.memory {
        Memory::Draining { .. } => true,
        Memory::Releasing { overdue, .. } => !overdue,
        Memory::Resident | Memory::Loading | Memory::Waiting => tenant.going,
        Memory::Absent => false,
    }
}

pub(super) fn has_just_failed(books: &Books, tenant: &Tenant) -> bool {
    tenant.failed_at.is_some_and(|at| books.now < at + BACK_OFF)
}

pub(super) fn has_victims(books: &Books, request: &Tenant) -> bool {
    books.tenants.values().any(|it| it.makes_room_for() == Some(request.id))
}

pub(super) fn take_turns(holder: &Tenant, request: &Tenant) -> bool {
    holder.terms.priority == request.terms.priority
        && !holder.is_foreground()
        && holder.terms.vram.max_wait.max(request.terms.vram.max_wait) < Nanos::MAX
}

/// Whether a resident `tenant` may still be safe from `request`.
pub(super) fn may_be_protected(books: &Books, tenant: &Tenant, request: &Tenant) -> bool {
    let stay = if take_turns(tenant, request) {
        tenant.turn_began + (tenant.longest_return() + request.longest_return()) * SWAPS_IN_A_TURN
    } else if tenant.returning && tenant.terms.priority < request.terms.priority {
        tenant.loaded_at + RETURN_PROTECTION.max(tenant.terms.vram.load_time).max(tenant.terms.vram.swap_time)
    } else {
        Nanos::ZERO
    };
    books.now < tenant.safe_until || books.now < stay && !tenant.is_plainly_idle(books.now)
}

/// Whether nothing at all speaks against evicting `tenant` for `request`.
pub(super) fn is_plainly_evictable(books: &Books, tenant: &Tenant, request: &Tenant) -> bool {
    let yields = tenant.terms.priority < request.terms.priority
        || tenant.is_plainly_idle(books.now)
        || take_turns(tenant, request) && request.has_waited(books.now) >= request.terms.vram.max_wait;
    let is_open = match tenant.memory {
        Memory::Resident => yields && !may_be_protected(books, tenant, request),
        Memory::Waiting => tenant.is_out,
        _ => false,
    };
    is_open
        && request.terms.vram.may_evict
        && tenant.id != request.id
        && !(tenant.terms.vram.pinned || tenant.going || tenant.demand.has_room_made)
        && !has_just_failed(books, tenant)
}

/// Whether `request` would fit after the evictions that are plainly open to it.
pub(super) fn could_fit(books: &Books, request: &Tenant) -> bool {
    let evictable = books.tenants.values().filter(|it| is_plainly_evictable(books, it, request));
    free(books) + total(evictable, Tenant::releasable) >= need(request)
}
