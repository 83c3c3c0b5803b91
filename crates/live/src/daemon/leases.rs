//! Leases. To the scheduler one is a job: it arrives, is granted, and finishes.

use cotenant_core::{Event, Grant, JobId, Losses, Ratio, TenantId};

use super::Daemon;
use super::clients::ClientId;
use crate::wire::Reply;

impl Daemon {
    pub(super) fn ask_lease(&mut self, id: TenantId, client: ClientId) -> Result<(), String> {
        let tenant = &mut self.tenants[id];
        let is_ready = tenant.admitted && tenant.is_declared();
        let jobs = &mut tenant.jobs;
        if !is_ready {
            return Err("a lease must wait for `admitted`".into());
        }
        if jobs.holders.contains(&client) || jobs.waiters.contains(&client) {
            return Err("a connection holds one lease at a time".into());
        }
        // A draining tenant's job takes on no more leases, or a busy one would never end.
        let joins_job = !jobs.grants.is_empty() && tenant.draining.is_none();
        if joins_job || self.settings.observe {
            jobs.holders.push(client);
            self.clients.send(client, &Reply::Granted);
        } else {
            jobs.waiters.push(client);
        }
        if !joins_job {
            self.queue_job(id);
        }
        Ok(())
    }

    fn queue_job(&mut self, id: TenantId) {
        let tenant = &mut self.tenants[id];
        if tenant.jobs.queued.is_none() && !tenant.leaving {
            tenant.jobs.queued = Some(JobId(tenant.jobs.arrived));
            tenant.jobs.arrived += 1;
            self.events.push(Event::Arrived { tenant: id, at: self.now, size: Ratio::ONE });
        }
    }

    pub(super) fn grant(&mut self, grant: &Grant) {
        let jobs = &mut self.tenants[grant.tenant].jobs;
        jobs.queued = None;
        jobs.grants.push(grant.id);
        self.serve_waiters(grant.tenant);
        let tenant = &self.tenants[grant.tenant];
        if tenant.jobs.holders.is_empty() || tenant.leaving {
            self.finish_grants(grant.tenant);
        }
    }

    /// The job in flight takes on leases again.
    pub(super) fn spare(&mut self, id: TenantId) {
        self.tenants[id].draining = None;
        if !self.tenants[id].jobs.grants.is_empty() {
            self.serve_waiters(id);
        }
    }

    fn serve_waiters(&mut self, id: TenantId) {
        let jobs = &mut self.tenants[id].jobs;
        for client in jobs.waiters.drain(..) {
            jobs.holders.push(client);
            self.clients.send(client, &Reply::Granted);
        }
    }

    pub(super) fn job_dropped(&mut self, id: TenantId, job: JobId) {
        let jobs = &mut self.tenants[id].jobs;
        if jobs.queued.take_if(|queued| *queued == job).is_some() && !jobs.waiters.is_empty() {
            self.queue_job(id);
        }
    }

    /// Ends the client's lease, or its wait for one.
    pub(super) fn end_lease(&mut self, id: TenantId, client: ClientId) {
        let jobs = &mut self.tenants[id].jobs;
        jobs.waiters.retain(|&other| other != client);
        jobs.holders.retain(|&other| other != client);
        if jobs.holders.is_empty() {
            self.finish_grants(id);
        }
    }

    pub(super) fn finish_grants(&mut self, tenant: TenantId) {
        let grants = self.tenants[tenant].jobs.grants.drain(..);
        self.events.extend(grants.map(|grant| Event::Finished { tenant, grant, losses: Losses::default() }));
    }
}
