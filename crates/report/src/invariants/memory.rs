//! Where each tenant's memory is: it moves only from a state that allows the move.

use cotenant_core::{Bytes, Event, Nanos, Note, ReleaseCause, TenantId};

use super::tenant::{Memory, Tenant};
use super::violation::{Promise, Violations, require};

pub(super) fn follow(tenant: &mut Tenant, event: &Event, now: Nanos) {
    let holds_a_rest = !tenant.is_emptied && !tenant.observed.is_zero();
    let asks_again = if tenant.going && !holds_a_rest { Memory::Absent } else { Memory::Waiting };
    let memory = match (event, tenant.memory) {
        (Event::Joined { .. }, Memory::Absent) if !tenant.going => Memory::Waiting,
        (Event::Adopted { resident: false, .. }, Memory::Absent) => {
            (tenant.returning, tenant.is_emptied) = (true, tenant.terms.vram.movable.is_zero());
            Memory::Waiting
        }
        (Event::Adopted { .. }, Memory::Absent) | (Event::Loaded { .. }, Memory::Loading) => {
            (tenant.loaded_at, tenant.turn_began, tenant.demand.worked_at) = (now, now, now);
            (tenant.is_emptied, tenant.demand.woken) = (false, false);
            tenant.safe_until = now + tenant.terms.vram.min_residency;
            Memory::Resident
        }
        (Event::LoadFailed { .. }, Memory::Loading) => {
            tenant.failed_at = Some(now);
            asks_again
        }
        (Event::Released { .. }, Memory::Releasing { by, .. }) => {
            tenant.returning |= by.is_some();
            if tenant.is_out && tenant.giving.is_some() && tenant.observed >= tenant.held_before {
                tenant.failed_at = Some(now);
            }
            asks_again
        }
        (Event::ReleaseFailed { .. }, Memory::Releasing { by, .. }) => {
            tenant.failed_at = Some(now);
            tenant.is_emptied &= by.is_none();
            tenant.demand.kept_out &= tenant.is_out || tenant.demand.ordered_out;
            match by {
                Some(_) if tenant.is_out => Memory::Waiting,
                Some(_) => Memory::Resident,
                None => Memory::Releasing { by, overdue: true },
            }
        }
        _ => return,
    };
    tenant.present |= tenant.memory == Memory::Absent;
    tenant.is_out |= memory == Memory::Waiting && tenant.returning;
    tenant.set_memory(memory, now);
}

/// A tenant that the operator has ordered out drains, with no note of it.
pub(super) fn obey(tenant: &mut Tenant, now: Nanos) {
    if tenant.demand.ordered_out && !tenant.going {
        drain(tenant, tenant.id, now);
    }
}

fn drain(tenant: &mut Tenant, by: TenantId, now: Nanos) {
    match tenant.memory {
        Memory::Resident => tenant.set_memory(Memory::Draining { by }, now),
        Memory::Draining { .. } => tenant.memory = Memory::Draining { by },
        _ => return,
    }
    tenant.was_victim = true;
}

pub(super) fn load(tenant: &mut Tenant, bytes: Bytes, now: Nanos, violations: &mut Violations) {
    require!(violations, Bookkeeping, tenant, tenant.is_request(), "was loaded without asking");
    let demand = &mut tenant.demand;
    if demand.has_room_made {
        tenant.turn_began = now;
    }
    (demand.asked, demand.waiting_since, demand.has_room_made, demand.worked_at) = (None, None, false, now);
    (tenant.terms.vram.bytes, tenant.is_out, demand.ordered_out) = (bytes, false, false);
    if tenant.memory != Memory::Resident {
        tenant.set_memory(Memory::Loading, now);
    }
}

pub(super) fn release(
    tenant: &mut Tenant,
    (cause, bytes): (ReleaseCause, Option<Bytes>),
    now: Nanos,
    violations: &mut Violations,
) {
    let holds = match tenant.memory {
        Memory::Absent => false,
        Memory::Waiting => tenant.is_out && !tenant.observed.is_zero(),
        _ => true,
    };
    require!(violations, Bookkeeping, tenant, holds, "was released while it held nothing");
    (tenant.giving, tenant.is_emptied, tenant.held_before) = (bytes, bytes.is_none(), tenant.charge());
    let by = match cause {
        ReleaseCause::EvictedFor(by) => Some(by),
        ReleaseCause::Operator => {
            tenant.demand.ordered_out = false;
            Some(tenant.id)
        }
        ReleaseCause::Left => {
            require!(violations, Bookkeeping, tenant, tenant.going, "was released as gone, but had not left");
            None
        }
        ReleaseCause::LoadTimedOut => {
            tenant.failed_at = Some(now);
            None
        }
    };
    tenant.set_memory(Memory::Releasing { by, overdue: false }, now);
}

pub(super) fn take_note(tenant: &mut Tenant, note: &Note, now: Nanos, violations: &mut Violations) {
    match (note, tenant.memory) {
        (Note::Refused { .. }, _) => {
            (tenant.going, tenant.present) = (true, false);
            tenant.must_refuse.clear();
            if tenant.memory == Memory::Waiting {
                tenant.set_memory(Memory::Absent, now);
            }
        }
        (&Note::Draining { by }, Memory::Resident | Memory::Draining { .. }) => drain(tenant, by, now),
        (Note::Spared, Memory::Draining { .. }) => {
            tenant.set_memory(Memory::Resident, now);
            obey(tenant, now);
        }
        (Note::Denied, _) => tenant.demand.asked = None,
        (Note::ReleaseOverdue, Memory::Releasing { by, .. }) => {
            tenant.memory = Memory::Releasing { by, overdue: true }
        }
        (Note::Waiting { .. }, _) if tenant.is_request() => {}
        (_, memory) => violations.add(
            Promise::Bookkeeping,
            Some(tenant),
            format_args!("was noted {note:?} while {memory:?}"),
        ),
    }
}
