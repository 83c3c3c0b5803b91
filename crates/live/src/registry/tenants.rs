//! The tenants, by the identifiers that the scheduler knows them by.

use cotenant_core::{Nanos, TenantId};

use super::messages::TenantKey;
use super::tenant::Tenant;
use crate::books::Record;

#[derive(Default)]
pub struct Tenants {
    slots: Vec<Option<Tenant>>,
    serials: u64,
}

impl Tenants {
    pub fn add(&mut self, record: Record, since: Nanos, admitted: bool) -> TenantId {
        self.serials += 1;
        let index = self.slots.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let key = TenantKey { id: TenantId(index as u32), serial: self.serials };
        self.slots[index] = Some(Tenant::new(key, record, since, admitted));
        key.id
    }

    pub fn remove(&mut self, id: TenantId) -> Option<Tenant> {
        self.slots.get_mut(id.index())?.take()
    }

    pub fn get(&self, id: TenantId) -> Option<&Tenant> {
        self.slots.get(id.index())?.as_ref()
    }

    /// Nothing if the tenant has gone, even if another has its identifier.
    pub fn find(&mut self, key: TenantKey) -> Option<&mut Tenant> {
        self.slots.get_mut(key.id.index())?.as_mut().filter(|tenant| tenant.key == key)
    }

    pub fn all(&self) -> impl Iterator<Item = &Tenant> {
        self.slots.iter().flatten()
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Tenant> {
        self.slots.iter_mut().flatten()
    }

    /// In the order of coming.
    pub fn ids(&self) -> Vec<TenantId> {
        let mut keys: Vec<_> = self.all().map(|tenant| (tenant.key.serial, tenant.key.id)).collect();
        keys.sort_unstable();
        keys.into_iter().map(|(_, id)| id).collect()
    }

    /// The tenants under `exec` inside which this one was started, nearest first.
    pub fn ancestors<'a>(&'a self, tenant: &'a Tenant) -> impl Iterator<Item = &'a Tenant> {
        let parent = |child: &&'a Tenant| {
            let root = child.record.parent?;
            self.all().find(|other| other.record.tree.root == root && !other.leaving)
        };
        std::iter::successors(Some(tenant), parent).skip(1).take(self.slots.len())
    }
}

impl std::ops::Index<TenantId> for Tenants {
    type Output = Tenant;

    fn index(&self, id: TenantId) -> &Tenant {
        self.get(id).expect("identifiers are forgotten with their tenants")
    }
}

impl std::ops::IndexMut<TenantId> for Tenants {
    fn index_mut(&mut self, id: TenantId) -> &mut Tenant {
        self.slots[id.index()].as_mut().expect("identifiers are forgotten with their tenants")
    }
}
