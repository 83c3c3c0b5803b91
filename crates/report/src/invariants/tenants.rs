//! The tenants present, by identifier, and which of them this step has touched.

use std::ops::Index;

use cotenant_core::TenantId;

use super::tenant::Tenant;

#[derive(Debug, Default)]
pub(super) struct Tenants {
    places: Vec<Option<Tenant>>,
    /// Those that this step's events and commands name, each once.
    touched: Vec<TenantId>,
}

impl Tenants {
    pub(super) fn get(&self, id: &TenantId) -> Option<&Tenant> {
        self.places.get(id.index())?.as_ref()
    }

    /// For the checker's own notes on a tenant.
    pub(super) fn get_mut(&mut self, id: &TenantId) -> Option<&mut Tenant> {
        self.places.get_mut(id.index())?.as_mut()
    }

    /// For what the log says of a tenant: it is looked at when the step ends.
    pub(super) fn touch(&mut self, id: TenantId) -> Option<&mut Tenant> {
        let tenant = self.places.get_mut(id.index())?.as_mut()?;
        if !std::mem::replace(&mut tenant.touched, true) {
            tenant.queued = tenant.jobs.len();
            self.touched.push(id);
        }
        Some(tenant)
    }

    pub(super) fn touched(&self) -> impl Iterator<Item = &Tenant> {
        self.touched.iter().filter_map(|id| self.get(id))
    }

    pub(super) fn update_touched(&mut self, mut change: impl FnMut(&mut Tenant)) {
        self.touched.iter().for_each(|id| self.places[id.index()].iter_mut().for_each(&mut change));
    }

    /// Ends a step.
    pub(super) fn forget_touches(&mut self) {
        for id in self.touched.drain(..) {
            if let Some(tenant) = &mut self.places[id.index()] {
                tenant.touched = false;
            }
        }
    }

    pub(super) fn insert(&mut self, tenant: Tenant) {
        let index = tenant.id.index();
        self.places.resize_with(self.places.len().max(index + 1), || None);
        self.places[index] = Some(tenant);
    }

    pub(super) fn remove(&mut self, id: TenantId) {
        self.places[id.index()] = None;
    }

    /// One more than the largest identifier so far.
    pub(super) fn places(&self) -> usize {
        self.places.len()
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Tenant> + Clone {
        self.places.iter().flatten()
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut Tenant> {
        self.places.iter_mut().flatten()
    }
}

impl Index<&TenantId> for Tenants {
    type Output = Tenant;

    fn index(&self, id: &TenantId) -> &Tenant {
        self.get(id).expect("a lane forgets a tenant when it departs")
    }
}
