//! Where each tenant's memory is: it moves only from a state that allows the move.

use cotenant_core::{Bytes, Event, Nanos, Note, ReleaseCause};

use super::tenant::{Memory, Tenant};
use super::violation::{Promise, Violations, require};

pub(super) fn follow(tenant: &mut Tenant, event: &Event, now: Nanos) {
    let asks_again = if tenant.going { Memory::Absent } else { Memory::Waiting };
    let memory = match (event, tenant.memory) {
        (Event::Joined { .. }, Memory::Absent) if !tenant.going => Memory::Waiting,
        (Event::Adopted { resident: false, .. }, Memory::Absent) => {
            tenant.returning = true;
            Memory::Waiting
        }
        (Event::Adopted { .. }, Memory::Absent) | (Event::Loaded { .. }, Memory::Loading) => {
            tenant.loaded_at = now;
            Memory::Resident
        }
        (Event::LoadFailed { .. }, Memory::Loading) => {
            tenant.failed_at = Some(now);
            asks_again
        }
        (Event::Released { .. }, Memory::Releasing { by, .. }) => {
            tenant.returning |= by.is_some();
            asks_again
        }
        (Event::ReleaseFailed { .. }, Memory::Releasing { by, .. }) => {
            tenant.failed_at = Some(now);
            if by.is_some() { Memory::Resident } else { Memory::Releasing { by, overdue: true } }
        }
        _ => return,
    };
    tenant.present |= tenant.memory == Memory::Absent;
    tenant.set_memory(memory, now);
}

pub(super) fn load(tenant: &mut Tenant, bytes: Bytes, now: Nanos, violations: &mut Violations) {
    require!(violations, Bookkeeping, tenant, tenant.memory == Memory::Waiting, "was loaded without asking");
    tenant.reserved = bytes;
    tenant.set_memory(Memory::Loading, now);
}

pub(super) fn release(tenant: &mut Tenant, cause: ReleaseCause, now: Nanos, violations: &mut Violations) {
    let holds = !matches!(tenant.memory, Memory::Absent | Memory::Waiting);
    require!(violations, Bookkeeping, tenant, holds, "was released while it held nothing");
    let by = match cause {
        ReleaseCause::EvictedFor(by) => Some(by),
        ReleaseCause::Operator => None,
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
        (&Note::Draining { by }, Memory::Resident | Memory::Draining { .. }) => {
            tenant.was_victim = true;
            tenant.set_memory(Memory::Draining { by }, now);
        }
        (Note::Spared, Memory::Draining { .. }) => tenant.set_memory(Memory::Resident, now),
        (Note::ReleaseOverdue, Memory::Releasing { by, .. }) => {
            tenant.memory = Memory::Releasing { by, overdue: true }
        }
        (Note::Waiting { .. }, Memory::Waiting) => {}
        (_, memory) => violations.add(
            Promise::Bookkeeping,
            Some(tenant),
            format_args!("was noted {note:?} while {memory:?}"),
        ),
    }
}
