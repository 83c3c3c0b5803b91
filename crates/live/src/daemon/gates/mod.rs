//! Time slices for real processes. The scheduler decides; this reads the gates' pages for it, and writes its
//! grants on them.

mod alerts;
mod figures;
mod floors;
mod gated;
mod parking;
mod port;
mod turns;

use std::collections::BTreeMap;

use cotenant_core::{Config, Grant, Nanos, TenantId, Terms};
use cotenant_gate::LAYOUT;

use self::alerts::{Alert, Stage};
use self::gated::{Gated, Regime};
use self::port::Port;
pub use self::turns::{HANDOVER, SLICE};
use super::Daemon;
use super::clients::{ClientId, Role};
use super::tenant::{Phase, Tenant};
use crate::system::shared_page::SharedPage;
use crate::system::socket::Peer;
use crate::wire::Reply;
use crate::{Eviction, GateStatus};

/// Between the signs of life that keep gates shut.
const BEAT: Nanos = Nanos::millis(100);

#[derive(Default)]
pub struct Gates {
    tenants: BTreeMap<TenantId, Gated>,
    alerts: BTreeMap<(TenantId, Alert), Stage>,
    /// When the alerts are next reviewed.
    review: Nanos,
}

impl Gates {
    /// Takes on a tenant if it is gated, and returns what the scheduler is to know of it.
    pub fn declare(&mut self, id: TenantId, tenant: &Tenant, config: &Config) -> Terms {
        // A lease takes no turn with anybody.
        let terms = Terms { lane: id.0 + 1, process: id.0, ..tenant.terms() };
        let Some(timing) = tenant.record.timing else { return terms };
        self.tenants.insert(id, Gated::new(id, terms, timing, config));
        self.tenants[&id].terms.clone()
    }

    /// Opens a departed tenant's gates, and returns their connections.
    pub fn forget(&mut self, id: TenantId) -> Vec<ClientId> {
        self.alerts.retain(|&(other, _), _| other != id);
        self.tenants.remove(&id).into_iter().flat_map(|gated| gated.ports).map(|(client, _)| client).collect()
    }

    pub fn open_all(&mut self) {
        self.tenants.values_mut().for_each(|gated| gated.ports.clear());
    }

    pub fn has(&self, id: TenantId) -> bool {
        self.tenants.contains_key(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = TenantId> {
        self.tenants.keys().copied()
    }

    /// Whether grants may be running out, so that waking must be exact.
    pub fn is_timing(&self) -> bool {
        self.tenants.values().any(|gated| gated.regime == Regime::Scheduled)
    }

    pub fn grant(&mut self, grant: &Grant, now: Nanos) {
        self.tenants.entry(grant.tenant).and_modify(|gated| gated.turns.grant(grant, now));
    }

    pub fn set_standing(&mut self, id: TenantId, until: Nanos) {
        self.tenants.entry(id).and_modify(|gated| gated.turns.standing = until);
    }

    pub fn job_dropped(&mut self, id: TenantId) {
        self.tenants.entry(id).and_modify(|gated| gated.turns.forget_job());
    }

    /// Whether the driver may lock the tenant's processes now.
    pub fn allows_lock(&self, id: TenantId) -> bool {
        self.tenants.get(&id).is_none_or(|gated| gated.parking.allows_lock())
    }

    /// The tenant's work did not end under the driver's lock. It may have waited for a launch that was held.
    pub fn lock_failed(&mut self, id: TenantId) {
        self.tenants.entry(id).and_modify(|gated| gated.may_park = false);
    }

    pub fn status(&self, id: TenantId) -> Option<GateStatus> {
        self.tenants.get(&id).map(Gated::status)
    }
}

impl Daemon {
    /// A gate that is turned away stays open, and asks again later.
    pub(super) fn connect_gate(&mut self, client: ClientId, peer: Peer, name: &str, layout: u32) {
        let id = self.tenant_of(peer, name).filter(|&id| self.gates.has(id) && layout == LAYOUT);
        let Some((id, (page, descriptor))) = id.and_then(|id| Some((id, SharedPage::new().ok()?))) else {
            let reason = format!("this user has no tenant called {name:?} with a gate of layout {LAYOUT}");
            return self.clients.dismiss(client, &Reply::Error { reason });
        };
        let port = Port::new(page, peer.process, self.clock());
        self.gates.tenants.entry(id).and_modify(|gated| gated.ports.push((client, port)));
        self.clients.hand_over(client, Role::Gate(id), descriptor);
    }

    pub(super) fn disconnect_gate(&mut self, id: TenantId, client: ClientId) {
        let Some(gated) = self.gates.tenants.get_mut(&id) else { return };
        if self.tenants[id].is_running() {
            gated.take_ended_jobs(self.now, &mut self.events);
        }
        for (_, port) in gated.ports.extract_if(.., |(other, _)| *other == client) {
            gated.counted = gated.counted.plus(port.counts());
        }
    }

    /// Brings the gates and the scheduler up to date with each other, and returns when to be called again.
    pub(super) fn tend_gates(&mut self) -> Nanos {
        if self.gates.tenants.is_empty() {
            self.gates.alerts.clear();
            return Nanos::MAX;
        }
        self.choose_regimes();
        self.describe_floors();
        let (now, events, tenants) = (self.now, &mut self.events, &mut self.gates.tenants);
        let arrivals: Vec<_> =
            tenants.iter_mut().filter_map(|(&id, gated)| gated.follow(now, events).then_some(id)).collect();
        let mut wake = Nanos::MAX;
        for (id, gated) in tenants.iter_mut() {
            if arrivals.iter().any(|other| other != id) {
                gated.turns.make_way(now, events);
            }
            let beat = if gated.ports.is_empty() { Nanos::MAX } else { now + BEAT };
            wake = wake.min(gated.advance(now, events)).min(beat);
        }
        self.review_alerts();
        wake.min(self.tend_gated_leases())
    }

    /// The scheduler plans only for tenants that have their memory, or are getting it.
    fn describe_floors(&mut self) {
        let is_planned = |id: TenantId| matches!(self.tenants[id].phase, Phase::Loading | Phase::Resident);
        let gated = self.gates.tenants.iter();
        let is_shared = gated.filter(|&(&id, gated)| !gated.is_foreground() && is_planned(id)).count() > 1;
        for gated in self.gates.tenants.values_mut() {
            gated.set_company(is_shared, self.now, &mut self.events);
        }
    }

    /// Nobody is held unless there is a promise to keep, and somebody to keep it against.
    fn choose_regimes(&mut self) {
        let is_present =
            |id: TenantId, gated: &Gated| !gated.ports.is_empty() && self.tenants[id].is_running();
        let present = || self.gates.tenants.iter().filter(|&(&id, gated)| is_present(id, gated));
        let is_shared = present().count() > 1;
        let is_promised = !self.settings.observe && present().any(|(_, gated)| gated.timing.is_promised());
        for (&id, gated) in &mut self.gates.tenants {
            gated.park(is_promised && is_away(&self.tenants[id]), self.now);
            if !self.tenants[id].is_running() {
                gated.interrupt(self.now);
            }
            gated.regime = match () {
                () if gated.parking.holds() => Regime::Parked,
                () if !is_present(id, gated) => Regime::Counted,
                () if is_shared && is_promised => Regime::Scheduled,
                () if !gated.is_foreground() => Regime::Counted,
                () if is_shared => Regime::Watched,
                () => Regime::Alone,
            };
        }
    }
}

/// Whether the tenant is suspended, or on its way there or back with no lease left to finish.
fn is_away(tenant: &Tenant) -> bool {
    let is_going = tenant.is_releasing() || tenant.draining.is_some() && tenant.jobs.holders.is_empty();
    let is_gone = tenant.record.frozen.is_some() && !tenant.is_resident();
    tenant.record.eviction == Eviction::Suspend && !tenant.leaving && (is_going || is_gone)
}
