//! One tenant's leases. To the scheduler, leases that overlap are one job: it arrives, is granted, and finishes.
//!
//! A gated tenant's jobs are its launches, so the scheduler never hears of its leases.

use cotenant_core::{Event, GrantId, JobId, Losses, Ratio, TenantId};

use super::context::Context;
use super::messages::ClientId;
use crate::wire::Reply;

pub struct Leases {
    tenant: TenantId,
    /// How many jobs the scheduler has been told of.
    arrived: u64,
    queued: Option<JobId>,
    grants: Vec<GrantId>,
    holders: Vec<ClientId>,
    waiters: Vec<ClientId>,
}

impl Leases {
    pub fn new(tenant: TenantId) -> Self {
        Self {
            tenant,
            arrived: 0,
            queued: None,
            grants: Vec::new(),
            holders: Vec::new(),
            waiters: Vec::new(),
        }
    }

    pub fn held(&self) -> usize {
        self.holders.len()
    }

    /// Whether any is held or waited for.
    pub fn are_wanted(&self) -> bool {
        self.held() + self.waiters.len() > 0
    }

    pub fn is_job_running(&self) -> bool {
        !self.grants.is_empty()
    }

    pub fn ask(&mut self, client: ClientId) -> Result<(), String> {
        if self.holders.contains(&client) || self.waiters.contains(&client) {
            return Err("a connection holds one lease at a time".into());
        }
        self.waiters.push(client);
        Ok(())
    }

    pub fn grant_waiters(&mut self, cx: &mut Context) {
        for client in self.waiters.drain(..) {
            self.holders.push(client);
            cx.send(client, Reply::Granted);
        }
    }

    /// Asks the scheduler for a job, if anybody needs one and none is queued.
    pub fn queue_job(&mut self, cx: &mut Context) {
        if self.queued.is_none() && self.are_wanted() {
            self.queued = Some(JobId(self.arrived));
            self.arrived += 1;
            cx.events.push(Event::Arrived { tenant: self.tenant, at: cx.now, size: Ratio::ONE });
        }
    }

    pub fn start_job(&mut self, grant: GrantId, cx: &mut Context) {
        self.queued = None;
        self.grants.push(grant);
        self.grant_waiters(cx);
        if self.holders.is_empty() {
            self.finish_job(cx);
        }
    }

    /// Says whether anybody was waiting for that job.
    pub fn drop_job(&mut self, job: JobId) -> bool {
        self.queued.take_if(|queued| *queued == job).is_some() && !self.waiters.is_empty()
    }

    /// Ends the client's lease, or its wait for one.
    pub fn end(&mut self, client: ClientId, cx: &mut Context) {
        self.waiters.retain(|&other| other != client);
        self.holders.retain(|&other| other != client);
        if self.holders.is_empty() {
            self.finish_job(cx);
        }
    }

    pub fn finish_job(&mut self, cx: &mut Context) {
        let finished =
            |grant| Event::Finished { tenant: self.tenant, grant, worth: None, losses: Losses::default() };
        cx.events.extend(self.grants.drain(..).map(finished));
    }

    /// For a scheduler that has voided the jobs, or never knew them. The leases stay.
    pub fn forget_jobs(&mut self) {
        (self.arrived, self.queued) = (0, None);
        self.grants.clear();
    }
}
