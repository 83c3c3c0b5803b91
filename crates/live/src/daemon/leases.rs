//! Leases. To the scheduler one is a job: it arrives, is granted, and finishes.
//!
//! A gated tenant's jobs are its launches, so the daemon keeps its leases, and holds back its eviction for them.

use cotenant_core::{Event, Grant, JobId, Losses, Nanos, Ratio, ReleaseCause, TenantId};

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
        if self.gates.has(id) {
            jobs.waiters.push(client);
            return Ok(());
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

    pub(super) fn release_after_leases(&mut self, id: TenantId, cause: ReleaseCause) {
        let tenant = &mut self.tenants[id];
        let is_leased = self.gates.has(id) && !tenant.jobs.holders.is_empty() && !self.settings.observe;
        match (tenant.jobs.deferred.take(), cause) {
            (None, ReleaseCause::EvictedFor(other)) if is_leased && tenant.is_resident() => {
                tenant.draining = Some(other);
                tenant.jobs.deferred = Some((cause, self.now + self.settings.timeouts.drain));
            }
            (earlier, _) => {
                earlier.into_iter().map(|it| it.0).chain([cause]).for_each(|it| self.release(id, it))
            }
        }
    }

    /// Grants gated tenants' leases and lets their evictions go ahead; returns when to be called again.
    pub(super) fn tend_gated_leases(&mut self) -> Nanos {
        let (mut wake, mut due) = (Nanos::MAX, Vec::new());
        for id in self.gates.ids() {
            let tenant = &mut self.tenants[id];
            let has_memory = tenant.is_running() && tenant.record.frozen.is_none() || self.settings.observe;
            let jobs = &mut tenant.jobs;
            for client in jobs.waiters.extract_if(.., |_| has_memory) {
                jobs.holders.push(client);
                self.clients.send(client, &Reply::Granted);
            }
            let is_due =
                |&mut (_, limit): &mut _| jobs.holders.is_empty() || tenant.leaving || limit <= self.now;
            due.extend(jobs.deferred.take_if(is_due).map(|(cause, _)| (id, cause)));
            wake = wake.min(jobs.deferred.map_or(Nanos::MAX, |(_, limit)| limit));
        }
        due.into_iter().for_each(|(id, cause)| self.release(id, cause));
        wake
    }

    pub(super) fn finish_grants(&mut self, tenant: TenantId) {
        let grants = self.tenants[tenant].jobs.grants.drain(..);
        self.events.extend(grants.map(|grant| Event::Finished {
            tenant,
            grant,
            worth: None,
            losses: Losses::default(),
        }));
    }
}
