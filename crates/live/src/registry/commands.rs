//! Carrying out what the scheduler decides.

use cotenant_core::{Bytes, Command, Note, ReleaseCause, TenantId};

use super::messages::Order;
use super::state::Registry;
use super::{admission, eviction, swapping};
use crate::status::Figures;

impl Registry {
    /// Carries out one of the scheduler's commands, but for those about a gated tenant's launches.
    pub fn command(&mut self, id: TenantId, command: &Command) {
        if self.tenants.get(id).is_none() {
            return;
        }
        let (tenant, cx) = (&mut self.tenants[id], &mut self.cx);
        cx.has_news |= !matches!(
            command,
            Command::Run(_) | Command::Note { note: Note::Unheld { .. } | Note::Completed { .. }, .. }
        );
        match *command {
            Command::Run(ref grant) if !tenant.is_gated() => {
                tenant.leases.start_job(grant.id, cx);
                if tenant.leaving {
                    tenant.leases.finish_job(cx);
                }
            }
            Command::Load { bytes, .. } => {
                tenant.load(bytes, self.monitor.accounts.figures() == Figures::PerProcess, cx)
            }
            Command::Release { cause, bytes, .. } => self.release_after_leases(id, (cause, bytes)),
            Command::Note { note: Note::Denied, .. } => {
                (tenant.waiting, tenant.holdings.asked) = (None, None);
                tenant.holdings.refuse();
            }
            Command::Note { note: Note::Waiting { cause }, .. } => {
                tenant.waiting = Some(cause);
                self.unexplained.push(id);
            }
            Command::Note { note: Note::Refused { cause }, .. } => {
                let why = admission::explain(cause, tenant, &cx.rules);
                self.refuse(id, &why);
            }
            Command::Note { note: Note::Draining { by }, .. } => tenant.draining = Some(by),
            Command::Note { note: Note::Spared, .. } => tenant.spare(cx),
            Command::Note { note: Note::Dropped { job, .. }, .. } if tenant.leases.drop_job(job) => {
                tenant.queue_job(cx)
            }
            Command::Note { note: Note::ReleaseOverdue, .. } => {
                tenant.announce("has not freed its memory in time, and stays charged for it", cx);
            }
            Command::Note { note: Note::Departed, .. } => {
                cx.orders
                    .extend(tenant.admitted.then(|| Order::Say(format!("{} has left", tenant.record.name))));
                self.forget(id);
            }
            _ => {}
        }
    }

    /// The governor has waited only for leases that it knows as a running job.
    fn release_after_leases(&mut self, id: TenantId, order: (ReleaseCause, Option<Bytes>)) {
        let tenant = &mut self.tenants[id];
        let is_leased = tenant.leases.held() > 0
            && tenant.holdings.asked.is_none()
            && !tenant.leases.is_job_running()
            && !self.cx.rules.observe;
        match (tenant.deferred.take(), order.0) {
            (None, ReleaseCause::EvictedFor(other)) if is_leased && tenant.is_resident() => {
                tenant.draining = Some(other);
                tenant.deferred = Some((order, self.cx.now + self.cx.rules.timeouts.drain));
            }
            (earlier, _) => {
                earlier.into_iter().map(|it| it.0).chain([order]).for_each(|it| self.release(id, it))
            }
        }
    }

    pub(super) fn release(&mut self, id: TenantId, (cause, bytes): (ReleaseCause, Option<Bytes>)) {
        let other = if let ReleaseCause::EvictedFor(other) = cause { self.tenants.get(other) } else { None };
        let (beneficiary, borrower) = other.map(|other| (other.record.name.clone(), other.key.id)).unzip();
        let tenant = &mut self.tenants[id];
        let bytes = bytes.filter(|_| !tenant.is_releasing() && tenant.is_counted());
        eviction::begin(tenant, beneficiary, &mut self.cx);
        bytes.into_iter().for_each(|bytes| swapping::begin(tenant, bytes, borrower, &mut self.cx));
        self.cx.has_news = true;
    }
}
