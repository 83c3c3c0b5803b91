//! What follows from the host's slow work: a sample, a suspension or a resumption.

use cotenant_core::{Nanos, TenantId};

use super::eviction::{self, Surroundings};
use super::messages::{Sample, SuspendError, TenantKey};
use super::state::Registry;
use super::tenant::{Phase, Tenant};
use super::{admission, monitor, mps, pinning};

impl Registry {
    /// What the host is to look at, if a sample is due.
    pub fn next_sample(&mut self) -> Option<Sample> {
        monitor::next_sample(&mut self.tenants, &mut self.cx)
    }

    /// `may_lock` says whether a tenant's gates are ready for its suspension. Fails once the card has been
    /// unreadable for too long.
    pub fn sampled(&mut self, sample: Sample, may_lock: impl Fn(TenantId) -> bool) -> Result<(), String> {
        let Sample { begun, in_doubt, .. } = sample;
        if !self.monitor.take(sample, &mut self.tenants, &mut self.cx)? {
            return Ok(());
        }
        for tenant in self.tenants.all_mut().filter(|tenant| tenant.is_declared()) {
            tenant.check_for_departure(begun, in_doubt, &mut self.cx);
        }
        let ids = self.tenants.ids();
        ids.iter().for_each(|&id| self.move_memory(id, begun, in_doubt, &may_lock));
        admission::find_parents(&mut self.tenants);
        pinning::review(&mut self.tenants, &mut self.cx);
        // Those that come are introduced last, so that the governor meets them with the rest up to date.
        ids.iter().for_each(|&id| self.introduce(id, begun, in_doubt));
        self.monitor.count_outsiders(&self.tenants, &mut self.cx);
        self.tend_gates(true);
        let is_moving = |it: &Tenant| {
            it.is_releasing() && (it.swap().is_none() || it.leaving)
                || !it.is_declared()
                || it.missing.is_some()
        };
        self.cx.sampling.finished(begun, self.cx.now, ids.len(), self.tenants.all().any(is_moving));
        Ok(())
    }

    fn move_memory(
        &mut self,
        id: TenantId,
        begun: Nanos,
        in_doubt: bool,
        may_lock: impl Fn(TenantId) -> bool,
    ) {
        if self.tenants[id].is_releasing() {
            let card = Surroundings::new(&self.tenants, &self.monitor.accounts, may_lock(id), &self.cx);
            eviction::advance(&mut self.tenants[id], begun, in_doubt, &card, &mut self.cx);
        }
        let tenant = &mut self.tenants[id];
        let is_staying = matches!(tenant.phase, Phase::Resident | Phase::Loading);
        if is_staying && tenant.is_owed_resumption() && self.cx.now >= tenant.retry {
            tenant.resume(&mut self.cx);
        }
    }

    fn introduce(&mut self, id: TenantId, begun: Nanos, in_doubt: bool) {
        let tenant = &self.tenants[id];
        let is_ready = admission::is_ready(&self.tenants, tenant, begun, self.cx.now);
        let unenforced = || mps::objection(&tenant.record, &self.cx.rules).filter(|_| !tenant.admitted);
        match admission::deadlock(&self.tenants, tenant, self.cx.rules.budget).or_else(unenforced) {
            _ if !is_ready && !tenant.is_declared() => {}
            Some(why) => self.refuse(id, &why),
            None if !is_ready => {}
            None if tenant.record.tree.members.is_empty() && !in_doubt => self.forget(id),
            None => admission::introduce(&mut self.tenants[id], &mut self.cx),
        }
    }

    pub fn suspended(&mut self, key: TenantKey, result: Result<(), SuspendError>) {
        if let Some(tenant) = self.tenants.find(key) {
            eviction::suspended(tenant, result, &mut self.cx);
            pinning::review(&mut self.tenants, &mut self.cx);
        }
    }

    pub fn resumed(&mut self, key: TenantKey, result: Result<(), SuspendError>) {
        if let Some(tenant) = self.tenants.find(key) {
            tenant.resumed(result, &mut self.cx);
        }
    }
}
