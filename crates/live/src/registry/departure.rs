//! A tenant's way out.

use cotenant_core::{Event, Nanos};

use super::context::Context;
use super::tenant::Tenant;

/// How long a tenant whose processes cannot be found is given the benefit of a doubt.
pub const DOUBT: Nanos = Nanos::millis(500);

impl Tenant {
    /// Tells the governor, once, that it has left.
    pub fn leave(&mut self, cx: &mut Context) {
        self.leases.finish_job(cx);
        self.depart(Event::Left { tenant: self.key.id }, cx);
    }

    fn depart(&mut self, how: Event, cx: &mut Context) {
        if !std::mem::replace(&mut self.leaving, true) {
            cx.events.push(how);
            cx.unsaved |= self.admitted;
        }
    }

    /// Finds out from a sample begun at `begun` whether it has left or crashed.
    pub fn check_for_departure(&mut self, begun: Nanos, in_doubt: bool, cx: &mut Context) {
        let is_missing = self.admitted && self.record.tree.members.is_empty();
        // A container's supervisor says that it leaves only after its processes have ended.
        let may_be_heard_of = in_doubt || !self.clients.is_empty();
        self.missing = (is_missing && may_be_heard_of).then(|| self.missing.unwrap_or(cx.now));
        // One that leaves while suspended is resumed first.
        let may_go = self.record.frozen.is_none() || self.record.workers().next().is_none();
        if self.notice_given.is_some_and(|at| at <= begun && may_go) {
            self.leave(cx);
        } else if is_missing && !self.leaving && self.missing.is_none_or(|since| cx.now - since > DOUBT) {
            self.leases.forget_jobs();
            self.depart(Event::Crashed { tenant: self.key.id }, cx);
        }
    }
}
