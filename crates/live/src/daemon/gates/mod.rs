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

use cotenant_core::{Command, Config, Event, Nanos, Note, TenantId, Terms};

use self::alerts::Alerts;
use self::gated::{Gated, Regime};
use self::port::Port;
pub use self::turns::{HANDOVER, SLICE};
use crate::ask::Eviction;
use crate::registry::{ClientId, Phase, Tenant, Tenants};
use crate::status::GateStatus;
use crate::system::process::Process;
use crate::system::shared_page::SharedPage;
use crate::timing::Timing;

/// Between the signs of life that keep gates shut.
const BEAT: Nanos = Nanos::millis(100);

#[derive(Default)]
pub struct Gates {
    tenants: BTreeMap<TenantId, Gated>,
    pub alerts: Alerts,
}

impl Gates {
    /// Takes on a gated tenant, and returns what the scheduler is to know of it. One that is declared again has a
    /// new scheduler, as when the log begins a new part, and keeps its gates and its figures.
    pub fn declare(
        &mut self,
        id: TenantId,
        terms: Terms,
        timing: Timing,
        config: &Config,
        now: Nanos,
    ) -> Terms {
        let known = self.tenants.entry(id).and_modify(|gated| gated.restart(terms.clone(), now));
        known.or_insert_with(|| Gated::new(id, terms, timing, config)).terms.clone()
    }

    /// Opens a departed tenant's gates, and returns their connections.
    pub fn forget(&mut self, id: TenantId) -> Vec<ClientId> {
        self.alerts.forget(id);
        self.tenants.remove(&id).into_iter().flat_map(|gated| gated.ports).map(|(client, _)| client).collect()
    }

    pub fn open_all(&mut self) {
        self.tenants.values_mut().for_each(|gated| gated.ports.clear());
    }

    /// Whether grants may be running out, so that waking must be exact.
    pub fn is_timing(&self) -> bool {
        self.tenants.values().any(|gated| gated.regime == Regime::Scheduled)
    }

    /// Takes those of the scheduler's commands that are about a gated tenant's launches.
    pub fn command(&mut self, id: TenantId, command: &Command, now: Nanos) {
        let Some(gated) = self.tenants.get_mut(&id) else { return };
        match *command {
            Command::Run(ref grant) => gated.turns.grant(grant, now),
            Command::Note { note: Note::Unheld { until }, .. } => gated.turns.standing = until,
            Command::Note { note: Note::Dropped { .. }, .. } => gated.turns.forget_job(),
            _ => {}
        }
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

    pub fn connect(
        &mut self,
        id: TenantId,
        client: ClientId,
        page: SharedPage,
        process: Option<Process>,
        now: Nanos,
    ) {
        self.tenants.entry(id).and_modify(|gated| gated.ports.push((client, Port::new(page, process, now))));
    }

    pub fn disconnect(&mut self, tenant: &Tenant, client: ClientId, now: Nanos, events: &mut Vec<Event>) {
        let Some(gated) = self.tenants.get_mut(&tenant.key.id) else { return };
        if tenant.is_running() {
            gated.take_ended_jobs(now, events);
        }
        for (_, port) in gated.ports.extract_if(.., |(other, _)| *other == client) {
            gated.counted = gated.counted.plus(port.counts());
        }
    }

    /// Brings the gates and the scheduler up to date with each other, and returns when to be called again.
    pub fn tend(&mut self, all: &Tenants, observe: bool, now: Nanos, events: &mut Vec<Event>) -> Nanos {
        if self.tenants.is_empty() {
            self.alerts = Alerts::default();
            return Nanos::MAX;
        }
        self.choose_regimes(all, observe, now);
        self.describe_floors(all, now, events);
        let tenants = &mut self.tenants;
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
        self.alerts.review(all, tenants, now);
        wake
    }

    /// The scheduler plans only for tenants that have their memory, or are getting it.
    fn describe_floors(&mut self, all: &Tenants, now: Nanos, events: &mut Vec<Event>) {
        let is_planned = |id: TenantId| matches!(all[id].phase, Phase::Loading | Phase::Resident);
        let gated = self.tenants.iter();
        let is_shared = gated.filter(|&(&id, gated)| !gated.is_foreground() && is_planned(id)).count() > 1;
        for gated in self.tenants.values_mut() {
            gated.set_company(is_shared, now, events);
        }
    }

    /// Nobody is held unless there is a promise to keep, and somebody to keep it against.
    fn choose_regimes(&mut self, all: &Tenants, observe: bool, now: Nanos) {
        let is_present = |id: TenantId, gated: &Gated| !gated.ports.is_empty() && all[id].is_running();
        let present = || self.tenants.iter().filter(|&(&id, gated)| is_present(id, gated));
        let is_shared = present().count() > 1;
        let is_promised = !observe && present().any(|(_, gated)| gated.timing.is_promised());
        for (&id, gated) in &mut self.tenants {
            gated.park(is_promised && is_away(&all[id]), now);
            if !all[id].is_running() {
                gated.interrupt(now);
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
    let is_going = tenant.is_releasing() || tenant.draining.is_some() && tenant.leases.held() == 0;
    let is_gone = tenant.record.frozen.is_some() && !tenant.is_resident();
    tenant.record.eviction == Eviction::Suspend && !tenant.leaving && (is_going || is_gone)
}
