//! What the registry of one card tells those of the host's other cards, and takes from them.

use cotenant_core::{Bytes, Event, Nanos, Ratio, TenantId, WaitCause};

use super::messages::ClientId;
use super::state::Registry;
use super::tenant::{Client, Tenant};
use super::{admission, pinning};
use crate::ask::{Ask, Eviction};
use crate::books::{Demand, Record};
use crate::placement::{Need, Occupant, Room};
use crate::system::process::Process;
use crate::timing::Timing;

/// A tenant as it comes to a card that it did not ask for.
pub struct Guest {
    record: Record,
    clients: Vec<Client>,
}

impl Guest {
    pub fn of(tenant: &Tenant) -> Self {
        // With no gate to ask first, it is only charged what it is seen to hold.
        let cap = tenant.record.demand.cap.filter(|_| tenant.is_gated());
        let demand = Demand { cap, is_counted: false, is_swapped: false, ..tenant.record.demand };
        let record = Record {
            requested: cap.unwrap_or_default(),
            reserved: false,
            observed: Bytes::ZERO,
            frozen: None,
            mps: false,
            sms: None,
            demand,
            is_on_several: true,
            is_guest: true,
            awaits_waking: false,
            ..tenant.record.clone()
        };
        Self { record, clients: tenant.clients.clone() }
    }

    pub fn clients(&self) -> Vec<ClientId> {
        self.clients.iter().map(|client| client.id).collect()
    }
}

/// The share of the card's time that `timing` takes. Until a foreground has been `measured`, its jobs are taken to
/// use half of their deadline.
fn time_for(timing: Option<Timing>, measured: Option<Ratio>) -> Ratio {
    let timing = timing.unwrap_or_default();
    let guess = timing.deadline().map(|it| Ratio::of(it / 2, timing.period.unwrap_or(it)));
    let share = guess.map(|guess| measured.unwrap_or(guess).max(Ratio(1)));
    share.or(timing.floor()).unwrap_or(Ratio::ZERO).min(Ratio::ONE)
}

fn is_uncounted(tenant: &Tenant, name: &str) -> bool {
    let record = &tenant.record;
    record.name == name && record.is_on_several && tenant.is_running() && !record.demand.is_counted
}

impl Registry {
    /// What `ask` comes to, with the scenario's terms for its name.
    pub fn need(&self, ask: &Ask) -> Need {
        let preset = self.cx.rules.presets.get(&ask.name).cloned().unwrap_or_default();
        Need {
            vram: ask.vram.unwrap_or(preset.vram.bytes),
            priority: ask.priority.unwrap_or(preset.priority),
            may_evict: ask.may_evict.unwrap_or(preset.vram.may_evict),
            time: time_for(ask.timing.map(|asked| asked.or(preset.timing)), None),
        }
    }

    /// The card as the tenant of `client` finds it. `measured` gives the share of its time that a foreground uses.
    pub fn room(&self, client: ClientId, measured: impl Fn(TenantId) -> Option<Ratio>) -> Room {
        let rules = &self.cx.rules;
        let occupant = |tenant: &Tenant| {
            let (record, terms) = (&tenant.record, tenant.vram_terms(rules));
            let vram = record.requested.max(record.charge());
            Occupant {
                vram,
                stays: if tenant.leaving {
                    Bytes::ZERO
                } else if terms.pinned {
                    vram
                } else {
                    terms.stays
                },
                priority: record.priority,
                // The memory of one that has left is to be had, but not yet.
                is_idle: tenant.idle_since().is_some() || tenant.leaving,
                takes_turns: terms.max_wait != Nanos::MAX && !tenant.has_deadline(),
                time: time_for(record.timing.filter(|_| !tenant.leaving), measured(tenant.key.id)),
                is_foreground: tenant.has_deadline(),
            }
        };
        let others = self.tenants.all().filter(|it| self.members.get(&client) != Some(&it.key));
        let occupants: Vec<_> = others.map(occupant).collect();
        Room {
            budget: rules.budget,
            limit: self.monitor.accounts.limit(rules),
            is_closed: self.is_blind() || occupants.len() >= rules.max_tenants as usize,
            occupants,
        }
    }

    /// Whether the last try at reading the card failed.
    pub fn is_blind(&self) -> bool {
        self.monitor.is_blind()
    }

    /// Whether a tenant is about to be found to have left, so that its name and its room are soon free.
    pub fn expects_a_departure(&self) -> bool {
        let is_going = |it: &Tenant| !it.leaving && (it.missing.is_some() || it.notice_given.is_some());
        !self.is_blind() && self.tenants.all().any(is_going)
    }

    pub fn has_tenant_called(&self, name: &str) -> bool {
        self.tenants.all().any(|it| it.record.name == name && !it.leaving)
    }

    fn member(&self, client: ClientId) -> Option<&Tenant> {
        let key = self.members.get(&client)?;
        self.tenants.get(key.id).filter(|tenant| tenant.key == *key)
    }

    /// When the card first heard of the client's tenant, if that waits to be admitted with no room on its way.
    pub fn waiting_since(&self, client: ClientId) -> Option<Nanos> {
        let waits =
            |it: &&Tenant| !it.admitted && it.waiting.is_some_and(|cause| cause != WaitCause::Releases);
        self.member(client).filter(waits).map(|tenant| tenant.loaded)
    }

    /// Whether the client's tenant has a reservation while a running tenant of several cards waits for room.
    pub fn holds_up_another(&self, client: ClientId) -> bool {
        let has_work = |it: &Tenant| it.idle_since().is_none() && !it.is_kept_out;
        let waits = |it: &Tenant| it.waiting.is_some() || !it.record.reserved && has_work(it);
        self.member(client).is_some_and(|it| !it.record.charge().is_zero())
            && self.tenants.all().any(|it| it.record.is_on_several && it.admitted && !it.leaving && waits(it))
    }

    /// Whether the client's tenant has a reservation while one of a higher priority waits for room.
    pub fn holds_up_a_superior(&self, client: ClientId) -> bool {
        let Some(own) = self.member(client).filter(|it| !it.record.charge().is_zero()) else { return false };
        self.tenants.all().any(|it| it.waiting.is_some() && it.record.priority > own.record.priority)
    }

    /// Whether the client's tenant is evicted by unloading, which empties all its cards.
    pub fn unloads(&self, client: ClientId) -> bool {
        self.member(client).is_some_and(|it| it.record.eviction == Eviction::Unload)
    }

    /// Has the client's tenant give up its reservation and stay out, or else ask for it again.
    pub fn cede(&mut self, client: ClientId, cedes: bool) {
        let Some(tenant) = self.member(client).map(|it| it.key.id) else { return };
        self.tenants[tenant].is_kept_out = cedes;
        self.cx.events.push(if cedes { Event::Evict { tenant } } else { Event::Wake { tenant } });
    }

    /// Whether the client's tenant has been evicted and is not yet back.
    pub fn keeps_out(&self, client: ClientId) -> bool {
        self.member(client).is_some_and(|it| !it.record.reserved || it.is_releasing())
    }

    /// Notes that the tenant called `name` is on another card too.
    pub fn share_tenant(&mut self, name: &str) {
        for tenant in self.tenants.all_mut().filter(|it| it.record.name == name && !it.leaving) {
            self.cx.unsaved |= !std::mem::replace(&mut tenant.record.is_on_several, true);
        }
        pinning::review(&mut self.tenants, &mut self.cx);
    }

    /// Whether there is a tenant called `name` whose memory no gate has counted here yet.
    pub fn doubts_gates_of(&self, name: &str) -> bool {
        self.tenants.all().any(|it| is_uncounted(it, name))
    }

    pub fn trust_gates_of(&mut self, name: &str) {
        self.tenants
            .all_mut()
            .filter(|it| is_uncounted(it, name))
            .for_each(|it| it.record.demand.is_counted = true);
        (self.cx.unsaved, self.cx.has_news) = (true, true);
        pinning::review(&mut self.tenants, &mut self.cx);
    }

    /// Takes on a tenant that runs already, and asks for its reservation. Says whether there was a place for it.
    pub fn take_guest(&mut self, Guest { mut record, clients }: Guest) -> bool {
        if self.tenants.all().count() >= self.cx.rules.max_tenants as usize
            || self.tenants.all().any(|it| it.record.name == record.name)
        {
            return false;
        }
        record.demand.cap = record.demand.cap.map(|cap| cap.min(self.cx.rules.budget));
        record.fit_for_return(self.cx.rules.budget);
        let id = self.tenants.add(record, self.cx.now, true);
        let tenant = &mut self.tenants[id];
        self.members.extend(clients.iter().map(|client| (client.id, tenant.key)));
        (tenant.is_new, tenant.clients) = (true, clients);
        pinning::review(&mut self.tenants, &mut self.cx);
        admission::introduce(&mut self.tenants[id], &mut self.cx);
        true
    }

    /// The processes that the last sample found on the card, and in none of its tenants.
    pub fn strangers(&self) -> Vec<Process> {
        // A tenant that has come since then may own any of them.
        if self.tenants.all().any(|it| it.loaded > self.cx.sampling.taken()) {
            return Vec::new();
        }
        let listed = self.monitor.accounts.reading.iter().flat_map(|it| it.listed.iter().flatten());
        let is_strange = |&process: &Process| !self.tenants.all().any(|it| it.record.tree.contains(process));
        listed.filter_map(|entry| entry.process).filter(is_strange).collect()
    }

    /// The host memory that this card's swaps have taken, or have been told that they may.
    pub fn host_promised(&self) -> Bytes {
        self.tenants.all().map(|it| it.holdings.sum(|it| Bytes(it.orders.host.max(it.report().host)))).sum()
    }
}
