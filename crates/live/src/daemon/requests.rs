//! What clients ask, turned into events. Who a client is comes from the kernel, never from what it says.

use cotenant_core::{Bytes, Event, TenantId};
use nix::unistd::geteuid;

use super::Daemon;
use super::clients::{ClientId, Hangup, Role};
use super::start::Preset;
use super::tenant::Phase;
use crate::Eviction;
use crate::books::{Frozen, Record};
use crate::system::census::Tree;
use crate::system::socket::Peer;
use crate::wire::{Join, Reply, Request, VERSION};

/// How many requests may be on their way to being refused, beyond the tenants that the governor allows.
const OVERFLOW: usize = 4096;

impl Daemon {
    pub(super) fn accept(&mut self) {
        let Ok((stream, _)) = self.listener.accept() else { return };
        // The socket's mode keeps others out already; this holds even if somebody loosens it.
        let is_welcome = |peer: &Peer| self.shared || peer.user == geteuid().as_raw() || peer.user == 0;
        let Some(peer) = Peer::of(&stream).filter(is_welcome) else { return };
        if self.clients.iter().count() >= self.max_clients {
            let Some(oldest) = self.clients.oldest_visitor() else { return };
            self.disconnect(oldest);
        }
        self.clients.add(stream, peer, self.now, &self.epoll);
    }

    pub(super) fn listen_to(&mut self, id: ClientId) {
        let Some(client) = self.clients.get_mut(id) else { return };
        let mut requests = std::mem::take(&mut self.requests);
        let received = client.receive(self.now, &mut requests);
        let served = requests.drain(..).try_for_each(|request| self.serve(id, request));
        self.requests = requests;
        match served.map_err(Hangup::Misbehaved).and(received) {
            Ok(()) => {}
            // `echo request | socat` closes its half before the answer comes.
            Err(Hangup::Closed) if self.keep_for_answer(id) => {}
            Err(Hangup::Closed) => self.disconnect(id),
            Err(Hangup::Misbehaved(reason)) => {
                self.journal.say(format!(
                    "dropped a client: {}",
                    reason.escape_debug().take(200).collect::<String>()
                ));
                self.detach(id);
                self.clients.dismiss(id, &Reply::Error { reason });
            }
        }
    }

    fn keep_for_answer(&mut self, id: ClientId) -> bool {
        let inquirer = self.clients.get_mut(id).filter(|client| matches!(client.role, Role::Inquirer(_)));
        inquirer.is_some_and(|client| client.stop_reading(&self.epoll))
    }

    fn serve(&mut self, id: ClientId, request: Request) -> Result<(), String> {
        let Some(client) = self.clients.get_mut(id).filter(|client| !client.is_closing()) else {
            return Ok(());
        };
        let (role, joined, peer) = (client.role, client.joined, client.peer);
        match (request, role) {
            (Request::Lease, Role::Tenant(tenant)) => return self.ask_lease(tenant, id),
            (Request::Done, Role::Tenant(tenant)) => self.end_lease(tenant, id),
            (Request::Lease, Role::Unbooked) => self.clients.send(id, &Reply::Granted),
            (Request::Leave, Role::Unbooked) => self.clients.dismiss(id, &Reply::Left),
            (Request::Done | Request::Unloaded { .. }, Role::Unbooked) => {}
            (Request::Unloaded { ok }, Role::Tenant(tenant)) => self.unloaded(tenant, ok),
            (Request::Leave, Role::Tenant(tenant)) if joined => self.give_notice(tenant),
            (Request::Status { version }, Role::Visitor) => {
                check_version(version)?;
                client.role = Role::Inquirer(self.now);
                self.timetable.expect_inquirer(self.now);
            }
            (Request::Join(join), Role::Visitor) => return self.join(id, peer, *join),
            (Request::Attach { version, name, unloads }, Role::Visitor) => {
                check_version(version)?;
                return self.attach(id, peer, &name, unloads);
            }
            (Request::Gate { version, layout, name }, Role::Visitor) => {
                check_version(version)?;
                self.connect_gate(id, peer, &name, layout);
            }
            // Every waking looks at the pages.
            (Request::Ring, Role::Gate(_)) => {}
            (Request::Leave, Role::Tenant(_)) => {
                return Err("only the connection that joined can leave".into());
            }
            (_, Role::Visitor) => return Err("the first request must be join, attach or status".into()),
            _ => return Err("join, attach and status each need a connection of their own".into()),
        }
        Ok(())
    }

    fn join(&mut self, client: ClientId, peer: Peer, join: Join) -> Result<(), String> {
        check_version(join.version)?;
        join.ask.check().map_err(|error| error.to_string())?;
        let root = peer.process.ok_or(
            "the daemon cannot see this process: it has ended, or the daemon is not in its PID namespace or an outer one",
        )?;
        // A client whose daemon was killed cannot know whether it had been entered in the books.
        let returning = self.tenants.iter().find(|(_, tenant)| {
            let is_its_own = tenant.record.tree.root == root && tenant.record.name == join.ask.name;
            let is_spoken_for =
                tenant.clients.iter().any(|&other| self.clients.get(other).is_some_and(|other| other.joined));
            is_its_own && !tenant.leaving && tenant.notice_given.is_none() && (join.running || !is_spoken_for)
        });
        let id = match returning {
            Some((id, _)) => id,
            None if self.tenants.all().count()
                >= (self.settings.max_tenants as usize + OVERFLOW).min(TenantId::LIMIT as usize) =>
            {
                return Err("too many tenants are asking at once".into());
            }
            None => {
                let record = self.record(Tree::new(root, peer.user, join.mark.clone()), &join);
                self.timetable.hurry(self.now);
                self.tenants.add(record, self.now, join.running)
            }
        };
        self.link(client, id, join.unloads, true);
        Ok(())
    }

    fn record(&self, tree: Tree, join: &Join) -> Record {
        let ask = &join.ask;
        let Preset { priority, vram, timing } =
            self.settings.presets.get(&ask.name).cloned().unwrap_or_default();
        let requested = ask.vram.unwrap_or(vram.bytes);
        // The books that would say whether it was suspended are lost, so it is resumed to be sure.
        let doubt = (join.running && self.suspender.is_ok())
            .then(|| Frozen { stopped_before: Vec::new(), bytes: requested });
        Record {
            name: ask.name.clone(),
            tree,
            supervised: join.supervisor,
            priority: ask.priority.unwrap_or(priority),
            eviction: ask.eviction.unwrap_or(if vram.pinned { Eviction::Never } else { Eviction::Suspend }),
            may_evict: ask.may_evict.unwrap_or(vram.may_evict),
            min_residency: if vram.min_residency.is_zero() {
                self.settings.min_residency
            } else {
                vram.min_residency
            },
            requested,
            reserved: join.running,
            observed: Bytes::ZERO,
            frozen: doubt,
            timing: ask.timing.map(|asked| asked.or(timing)),
        }
    }

    /// The tenant called `name`, if it runs as the peer's user.
    pub(super) fn tenant_of(&self, peer: Peer, name: &str) -> Option<TenantId> {
        let found = self.tenants.iter().find(|(_, tenant)| {
            let is_present = tenant.admitted && tenant.is_declared() && !tenant.leaving;
            is_present && tenant.record.name == name && tenant.record.tree.user == peer.user
        });
        found.map(|(id, _)| id)
    }

    fn attach(&mut self, client: ClientId, peer: Peer, name: &str, unloads: bool) -> Result<(), String> {
        let id =
            self.tenant_of(peer, name).ok_or_else(|| format!("this user has no tenant called {name:?}"))?;
        self.link(client, id, unloads, false);
        Ok(())
    }

    fn link(&mut self, id: ClientId, tenant: TenantId, unloads: bool, joined: bool) {
        let Some(client) = self.clients.get_mut(id) else { return };
        (client.role, client.unloads, client.joined) = (Role::Tenant(tenant), unloads, joined);
        self.tenants[tenant].clients.push(id);
        if self.tenants[tenant].admitted && self.tenants[tenant].is_declared() {
            self.clients.send(id, &Reply::Admitted);
            self.review_pin(tenant);
        }
    }

    fn give_notice(&mut self, id: TenantId) {
        if self.tenants[id].admitted {
            self.tenants[id].notice_given.get_or_insert(self.now);
            self.timetable.hurry(self.now);
        } else {
            self.withdraw(id);
        }
    }

    /// Takes back a request that has not been granted.
    fn withdraw(&mut self, id: TenantId) {
        match self.tenants[id].phase {
            Phase::Asking { .. } => self.forget(id),
            _ => self.depart(id, Event::Left { tenant: id }),
        }
    }

    /// Tells the governor, once, that a tenant has left or crashed.
    pub(super) fn depart(&mut self, id: TenantId, how: Event) {
        if std::mem::replace(&mut self.tenants[id].leaving, true) {
            return;
        }
        match how {
            Event::Crashed { .. } => self.tenants[id].jobs.grants.clear(),
            _ => self.finish_grants(id),
        }
        self.events.push(how);
        self.unsaved |= self.tenants[id].admitted;
    }

    /// Drops a tenant that the governor does not know, or no longer.
    pub(super) fn forget(&mut self, id: TenantId) {
        let Some(tenant) = self.tenants.remove(id) else { return };
        self.unsaved |= tenant.admitted && !tenant.leaving;
        for id in tenant.clients.into_iter().chain(self.gates.forget(id)) {
            if let Some(client) = self.clients.get_mut(id) {
                client.role = Role::Visitor;
            }
            self.clients.dismiss(id, &Reply::Left);
        }
    }

    pub(super) fn disconnect(&mut self, id: ClientId) {
        self.detach(id);
        self.clients.remove(id);
    }

    /// A tenant that has been admitted outlives its connections: its processes may hold memory.
    fn detach(&mut self, id: ClientId) {
        let Some(client) = self.clients.get_mut(id) else { return };
        let tenant = match std::mem::replace(&mut client.role, Role::Visitor) {
            Role::Tenant(tenant) => tenant,
            Role::Gate(tenant) => return self.disconnect_gate(tenant, id),
            _ => return,
        };
        self.tenants[tenant].clients.retain(|&other| other != id);
        self.end_lease(tenant, id);
        if self.tenants[tenant].admitted {
            self.tenants[tenant].hung_up = self.now;
            self.timetable.stay_alert(self.now);
        } else if self.tenants[tenant].clients.is_empty() {
            self.withdraw(tenant);
        }
    }
}

fn check_version(version: u32) -> Result<(), String> {
    if version == VERSION {
        return Ok(());
    }
    Err(format!(
        "the daemon speaks version {VERSION} of the protocol, not {version}; restart it from the client's release"
    ))
}
