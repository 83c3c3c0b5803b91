//! Whether a tenant has work and wants memory, and how much of its memory can go, as the log shows it.

use cotenant_core::{Bytes, Event, Nanos};

use super::tenant::{Memory, Tenant};

/// The least time without work after which a tenant that names none may be taken for idle.
const LEAST_IDLE: Nanos = Nanos::seconds(2);

impl Tenant {
    fn can_idle(&self) -> bool {
        let vram = &self.terms.vram;
        !vram.pinned && !self.is_foreground() && vram.yield_after != Some(Nanos::MAX)
    }

    fn has_work(&self) -> bool {
        let demand = &self.demand;
        demand.busy || demand.woken || demand.asked.is_some() || !self.jobs.is_empty() || !self.can_idle()
    }

    fn has_been_quiet_for(&self, span: Nanos, now: Nanos) -> bool {
        let since = if self.demand.had_work { now } else { self.demand.worked_at };
        !self.has_work() && now >= since + span
    }

    pub(super) fn may_be_idle(&self, now: Nanos) -> bool {
        self.has_been_quiet_for(self.terms.vram.yield_after.unwrap_or(LEAST_IDLE), now)
    }

    pub(super) fn is_plainly_idle(&self, now: Nanos) -> bool {
        let usual = LEAST_IDLE.max(self.longest_return() * 5);
        self.has_been_quiet_for(self.terms.vram.yield_after.unwrap_or(usual), now)
    }

    pub(super) fn longest_return(&self) -> Nanos {
        let vram = &self.terms.vram;
        vram.swap_time + if vram.movable.is_zero() { vram.load_time } else { Nanos::ZERO }
    }

    /// Whether it waits for memory: to start, to return or to grow.
    pub(super) fn is_request(&self) -> bool {
        match self.memory {
            Memory::Waiting => !self.returning || self.has_work() && !self.demand.kept_out,
            Memory::Resident => self.demand.asked.is_some(),
            _ => false,
        }
    }

    pub(super) fn has_waited(&self, now: Nanos) -> Nanos {
        now - self.demand.waiting_since.unwrap_or(now)
    }

    /// The footprint that it asks for.
    pub(super) fn asks(&self) -> Bytes {
        self.terms.vram.bytes.max(self.demand.asked.unwrap_or_default())
    }

    /// The part of its charge that can leave piecewise.
    pub(super) fn movable(&self) -> Bytes {
        let vram = &self.terms.vram;
        match self.is_out {
            true if self.is_emptied => Bytes::ZERO,
            true => vram.movable.min(self.observed - (vram.bytes - vram.movable)),
            false => vram.movable.min(self.charge()),
        }
    }

    /// The part that can leave by any means.
    pub(super) fn releasable(&self) -> Bytes {
        let goes_whole = self.terms.vram.stays.is_zero() && !(self.is_out && self.is_emptied);
        if goes_whole { self.charge() } else { self.movable() }
    }
}

pub(super) fn follow(tenant: &mut Tenant, event: &Event) {
    let (vram, has_work) = (&tenant.terms.vram, tenant.has_work());
    let has_loaded = tenant.returning || !matches!(tenant.memory, Memory::Absent | Memory::Waiting);
    let demand = &mut tenant.demand;
    demand.had_work |= has_work;
    match *event {
        Event::Activity { busy, .. } => demand.busy = busy,
        Event::Asked { bytes, .. } => demand.asked = (bytes > vram.bytes).then_some(bytes),
        Event::Evict { .. } if has_loaded && (vram.stays.is_zero() || !vram.movable.is_zero()) => {
            demand.woken = false;
            tenant.demand.kept_out |= tenant.has_work();
            tenant.demand.ordered_out = true;
        }
        Event::KeptOut { .. } => demand.kept_out = true,
        Event::Wake { .. } => {
            (demand.ordered_out, demand.kept_out) = (false, false);
            demand.woken = tenant.is_out || matches!(tenant.memory, Memory::Releasing { .. });
        }
        _ => {}
    }
}

/// Notes when it began to wait for memory, or that it waits no more.
pub(super) fn queue(tenant: &mut Tenant, now: Nanos) {
    if tenant.is_request() {
        tenant.demand.waiting_since.get_or_insert(now);
    } else if matches!(tenant.memory, Memory::Resident | Memory::Waiting) {
        (tenant.demand.waiting_since, tenant.demand.has_room_made) = (None, false);
    }
}

/// For a tenant that the step has touched.
pub(super) fn after_step(tenant: &mut Tenant, now: Nanos) {
    let has_work = tenant.has_work();
    if std::mem::replace(&mut tenant.demand.had_work, has_work) {
        tenant.demand.worked_at = now;
    }
    queue(tenant, now);
}
