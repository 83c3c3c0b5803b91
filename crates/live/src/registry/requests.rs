//! What clients ask of the registry, and what becomes of a tenant when they go.

use cotenant_core::TenantId;

use super::messages::{ClientId, Order};
use super::state::Registry;
use super::tenant::{Client, Tenant};
use super::{admission, eviction, pinning, steering};
use crate::system::socket::Peer;
use crate::wire::{Action, Join, Reply, Request};

impl Registry {
    /// The tenant that `join` speaks for again, if any.
    pub fn returning(&self, peer: Peer, join: &Join) -> Option<TenantId> {
        admission::returning(&self.tenants, peer.process?, join)
    }

    /// Refuses a client of which no card has heard.
    pub fn turn_away(&mut self, client: ClientId, name: &str, why: &str) {
        let reason = format!("{name} is refused: {why}");
        self.cx.say(&reason);
        self.cx.refusals += 1;
        self.cx.orders.push(Order::Dismiss(client, Reply::Refused { reason }));
    }

    /// Carries out an operator's order, and returns what to tell them.
    pub fn steer(&mut self, peer: Peer, name: &str, action: Action) -> Result<String, String> {
        let is_it = |it: &&mut Tenant| it.record.name == name && it.is_declared() && !it.leaving;
        let tenant = self.tenants.all_mut().find(is_it);
        let tenant = tenant
            .ok_or_else(|| format!("there is no tenant called {name:?}; `cotenant status` lists them"))?;
        steering::steer(tenant, peer, action, &mut self.cx)
    }

    /// Takes a `join` or an `attach`, or what follows one. An error is the client's fault.
    pub fn request(&mut self, client: ClientId, peer: Peer, request: Request) -> Result<(), String> {
        let cx = &mut self.cx;
        cx.has_news |= !matches!(request, Request::Lease | Request::Done)
            || self
                .members
                .get(&client)
                .and_then(|key| self.tenants.get(key.id))
                .is_some_and(Tenant::is_gated);
        match (request, self.members.get(&client).and_then(|&key| self.tenants.find(key))) {
            (Request::Join(join), _) => {
                let id = admission::join(&mut self.tenants, peer, &join, cx)?;
                self.connect(id, Client { id: client, joined: true, unloads: join.unloads });
            }
            (Request::Attach { name, unloads, .. }, _) => {
                let tenant = self.tenant_of(peer, &name);
                let id = tenant.ok_or_else(|| format!("this user has no tenant called {name:?}"))?.key.id;
                self.connect(id, Client { id: client, joined: false, unloads });
            }
            (Request::Lease, Some(tenant)) => tenant.ask_lease(client, cx)?,
            (Request::Done, Some(tenant)) => tenant.leases.end(client, cx),
            (Request::Unloaded { ok }, Some(tenant)) => eviction::unloaded(tenant, ok, cx),
            (Request::Leave, Some(tenant))
                if !tenant.clients.iter().any(|it| it.id == client && it.joined) =>
            {
                return Err("only the connection that joined can leave".into());
            }
            (Request::Leave, Some(tenant)) if tenant.admitted => {
                tenant.notice_given.get_or_insert(cx.now);
                cx.sampling.hurry();
            }
            (Request::Leave, Some(&mut Tenant { key, .. })) => self.withdraw(key.id),
            // Under `--observe`, it runs although it would have been refused.
            (Request::Lease, None) => cx.send(client, Reply::Granted),
            (Request::Leave, None) => cx.orders.push(Order::Dismiss(client, Reply::Left)),
            _ => {}
        }
        Ok(())
    }

    fn connect(&mut self, id: TenantId, client: Client) {
        let tenant = &mut self.tenants[id];
        self.members.insert(client.id, tenant.key);
        tenant.clients.push(client);
        if tenant.admitted && tenant.is_declared() {
            tenant.welcome(client.id, &mut self.cx);
            pinning::review(&mut self.tenants, &mut self.cx);
        }
    }

    /// A tenant that has been admitted outlives its connections: its processes may hold memory.
    pub fn disconnected(&mut self, client: ClientId) {
        self.cx.sampling.remove_reader(client);
        let Some(tenant) = self.members.remove(&client).and_then(|key| self.tenants.find(key)) else {
            return;
        };
        tenant.clients.retain(|other| other.id != client);
        tenant.leases.end(client, &mut self.cx);
        if tenant.admitted {
            self.cx.sampling.expect_an_exit(self.cx.now);
        } else if tenant.clients.is_empty() {
            let id = tenant.key.id;
            self.withdraw(id);
        }
    }

    /// Takes back a request that has not been granted.
    fn withdraw(&mut self, id: TenantId) {
        if self.tenants[id].is_declared() { self.tenants[id].leave(&mut self.cx) } else { self.forget(id) }
    }

    pub(super) fn refuse(&mut self, id: TenantId, why: &str) {
        self.members.retain(|_, key| *key != self.tenants[id].key);
        admission::refuse(&mut self.tenants[id], why, &mut self.cx);
        self.withdraw(id);
    }

    /// Drops a tenant that the governor does not know, or no longer.
    pub(super) fn forget(&mut self, id: TenantId) {
        let Some(tenant) = self.tenants.remove(id) else { return };
        self.cx.unsaved |= tenant.admitted && !tenant.leaving;
        self.cx.orders.extend(tenant.clients.iter().map(|client| Order::Dismiss(client.id, Reply::Left)));
        self.cx.orders.push(Order::Forget(id));
    }
}
