//! Giving a tenant its reservation, and resuming it if it was suspended.

use cotenant_core::{Bytes, Event, Nanos};

use super::context::Context;
use super::holdings::SETTLING;
use super::messages::{Order, SuspendError, Task};
use super::tenant::{Phase, Tenant};
use super::terms;
use crate::wire::Reply;

const RESUME_RETRY: Nanos = Nanos::seconds(1);

impl Tenant {
    /// A program allocates for itself, so there is nothing to load unless it is suspended. `is_seen` if the driver
    /// tells what it holds.
    pub fn load(&mut self, bytes: Bytes, is_seen: bool, cx: &mut Context) {
        (self.record.requested, self.told_terms.bytes, self.holdings.asked) = (bytes, bytes, None);
        self.holdings.settles = cx.now + SETTLING;
        if self.is_resident() {
            (self.waiting, self.told, cx.unsaved) = (None, None, true);
            return cx.events.push(Event::Loaded { tenant: self.key.id });
        }
        let returns = self.admitted && !self.is_new && !self.record.reserved && !cx.rules.observe;
        let was_swapped = std::mem::take(&mut self.record.demand.is_swapped);
        (self.record.reserved, self.waiting, self.phase) = (true, None, Phase::Loading);
        (self.is_new, self.told, cx.unsaved) = (false, None, true);
        if self.record.frozen.is_some() && !self.leaving {
            return self.resume(cx);
        }
        self.loaded(cx);
        if returns && was_swapped {
            cx.say(format!("{} is swapped in", self.record.name));
        } else if returns {
            if !is_seen {
                self.observe(Bytes::ZERO, cx);
            }
            cx.orders.extend(self.unloader().map(|client| Order::Send(client, Reply::Reload)));
            self.announce("has its reservation back", cx);
        } else if !self.leaving {
            self.admit(cx);
            cx.say(format!("{} is admitted with {}", self.record.name, self.record.requested));
        }
    }

    fn loaded(&mut self, cx: &mut Context) {
        (self.phase, self.loaded, self.complaint) = (Phase::Resident, cx.now, None);
        self.safe_until = cx.now + self.told_terms.min_residency;
        cx.events.push(Event::Loaded { tenant: self.key.id });
    }

    pub fn start_task(&mut self, inbound: Bytes) -> Box<Task> {
        self.busy = true;
        let spares_others = terms::follows_demand(&self.record, &self.holdings);
        Box::new(Task {
            key: self.key,
            record: self.record.clone(),
            on_card: self.on_card.clone(),
            inbound,
            spares_others,
        })
    }

    /// Whether it has its reservation, and a suspension that nobody is undoing.
    pub fn is_owed_resumption(&self) -> bool {
        self.record.reserved && self.record.frozen.is_some() && !self.busy && !self.leaving
    }

    pub fn resume(&mut self, cx: &mut Context) {
        cx.orders.push(Order::Resume(self.start_task(Bytes::ZERO)));
    }

    pub fn resumed(&mut self, result: Result<(), SuspendError>, cx: &mut Context) {
        let was_loading = matches!(self.phase, Phase::Loading);
        (self.busy, cx.unsaved) = (false, true);
        cx.sampling.hurry();
        if let Phase::Releasing(release) = &mut self.phase {
            // An earlier sample may show its processes stopped, and the next suspension would leave them so.
            release.since = cx.now;
        }
        let Err(error) = result else {
            (self.record.frozen, self.holdings.has_called) = (None, false);
            if was_loading {
                self.loaded(cx);
                self.announce("is resumed", cx);
            }
            return;
        };
        self.retry = cx.now + RESUME_RETRY;
        match error {
            _ if !was_loading => {}
            // A restore that has not returned may still be filling the card, so its room is lent to nobody.
            SuspendError::TimedOut(..) => {}
            // From here on only an eviction can take its room, however later tries end.
            SuspendError::Partly(_) => self.loaded(cx),
            _ => {
                (self.phase, self.record.reserved) = (Phase::Absent, false);
                let out_of_memory = matches!(error, SuspendError::NoRoom { .. });
                cx.events.push(Event::LoadFailed { tenant: self.key.id, out_of_memory });
            }
        }
        self.complain(format!("cannot be resumed yet: {error}"), cx);
    }
}
