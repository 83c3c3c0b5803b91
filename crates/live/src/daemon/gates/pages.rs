//! The gates of all tenants, and the card that they report to.

use std::collections::BTreeMap;

use cotenant_card::{Access, Arrivals, Card, Mode, Presence};
use cotenant_core::{Command, Event, Nanos, Queue, Ratio, Rhythm, TenantId, Terms};

use super::alerts::Alerts;
use super::connection::Connection;
use crate::books::Record;
use crate::registry::{ClientId, Registry, Tenant, Tenants};
use crate::status::{GateStatus, LatencyStatus};
use crate::system::process::Process;
use crate::system::shared_page::SharedPage;

/// What the card loses when it changes process: the driver's switch, and a sleeper's waking.
pub const HANDOVER: Nanos = Nanos::micros(200);
/// Slices while a job could come unannounced. With two in flight, a kernel of this length can always be
/// launched before the one ahead of it has ended.
pub const SLICE: Nanos = Nanos::micros(800);
/// The driver does not take turns among the clients of MPS, so to the scheduler they are one process.
const MPS_PROCESS: u32 = u32::MAX;
/// Between the signs of life that keep gates shut.
const BEAT: Nanos = Nanos::millis(100);

pub struct Gates {
    pub alerts: Alerts,
    card: Card,
    connections: Vec<Connection>,
    /// For each gated tenant: its promise, and what its processes that have ended had counted.
    settled: BTreeMap<TenantId, GateStatus>,
}

impl Default for Gates {
    fn default() -> Self {
        let (alerts, connections, settled) = Default::default();
        Self { alerts, card: Card::new(HANDOVER), connections, settled }
    }
}

impl Gates {
    /// Takes on a gated tenant, and revises what the scheduler is to know of it. One that is declared again has a
    /// new scheduler, as when the log begins a new part, and keeps its gates and its figures.
    pub fn declare(&mut self, id: TenantId, terms: &mut Terms, record: &Record, now: Nanos) {
        let Some(timing) = record.timing else { return };
        terms.rhythm = match (timing.period, timing.deadline) {
            (Some(period), _) => Rhythm::Periodic { period, jitter: Nanos::ZERO, first: None },
            (None, Some(deadline)) => Rhythm::Random { gap: deadline },
            (None, None) => terms.rhythm,
        };
        (terms.deadline, terms.floor, terms.window) = (timing.deadline(), timing.floor(), timing.window());
        // All gated tenants share the first lane.
        (terms.queue, terms.pieces, terms.lane) = (Queue::default(), Vec::new(), 0);
        terms.process = if record.mps { MPS_PROCESS } else { terms.process };
        let lead = timing.lead(if record.mps { HANDOVER } else { Nanos::ZERO });
        self.card.add(id, terms.clone(), lead, Arrivals::Found, now);
        if record.mps {
            self.card.set_access(id, if record.sms.is_some() { Access::Limited } else { Access::Mps });
        }
        self.settled.entry(id).or_insert(GateStatus {
            period_ms: timing.period.map(Nanos::as_millis),
            deadline_ms: timing.deadline().map(Nanos::as_millis),
            floor_pct: timing.floor().map(percent),
            ..GateStatus::default()
        });
    }

    /// Opens a departed tenant's gates, and returns their connections.
    pub fn forget(&mut self, id: TenantId) -> Vec<ClientId> {
        self.alerts.forget(id);
        self.card.remove(id);
        self.settled.remove(&id);
        self.connections.extract_if(.., |it| it.tenant == id).map(|it| it.client).collect()
    }

    pub fn connections(&self) -> &[Connection] {
        &self.connections
    }

    pub fn open_all(&mut self) {
        self.connections.drain(..).for_each(|it| self.card.disconnect(it.tenant, it.client.0));
    }

    /// Whether grants may be running out, so that waking must be exact.
    pub fn is_timing(&self) -> bool {
        self.card.is_scheduling()
    }

    pub fn command(&mut self, command: &Command, now: Nanos) {
        if self.settled.contains_key(&command.tenant()) {
            self.card.command(command, now);
        }
    }

    /// Whether the driver may lock the tenant's processes now.
    pub fn allows_lock(&self, id: TenantId) -> bool {
        self.card.tenant(id).is_none_or(|tenant| tenant.allows_lock())
    }

    /// The tenant's work did not end under the driver's lock.
    pub fn lock_failed(&mut self, id: TenantId) {
        self.card.lock_failed(id);
    }

    pub fn case_for_mps(&self) -> Option<String> {
        self.card.case_for_mps()
    }

    pub fn status(&self, id: TenantId) -> Option<GateStatus> {
        let (tenant, settled) = self.card.tenant(id).zip(self.settled.get(&id))?;
        let (figures, is_foreground) = (&tenant.figures, tenant.terms.deadline.is_some());
        let latencies = figures.latencies().filter(|_| is_foreground).map(|it| it.map(Nanos::as_millis));
        let connections = self.connections.iter().filter(|it| it.tenant == id);
        let mut status = GateStatus {
            processes: connections.clone().count(),
            scheduled: tenant.mode == Mode::Scheduled,
            beside: tenant.mode == Mode::Beside,
            narrowed_pct: tenant.narrowed_to().map(percent),
            copies_held: tenant.has_copies_held(),
            busy_pct: tenant.busy_share().filter(|_| is_foreground).map(percent),
            jobs: is_foreground.then_some(figures.jobs),
            deadline_misses: is_foreground.then_some(figures.misses),
            skipped_periods: settled.period_ms.map(|_| figures.skipped),
            unsure_jobs: is_foreground.then_some(figures.unsure),
            startup_jobs: is_foreground.then_some(figures.startup),
            latency_ms: latencies.map(|[p50, p99, max]| LatencyStatus { p50, p99, max }),
            progress_pct: figures.progress.map(percent),
            min_window_progress_pct: figures.least_progress.map(percent),
            longest_launch_ms: Some(tenant.longest_launch()).filter(|it| !it.is_zero()).map(Nanos::as_millis),
            ..settled.clone()
        };
        connections.for_each(|it| it.add_counts(&mut status));
        Some(status)
    }

    /// The share of the card's time that a foreground's jobs take, once that has been measured.
    pub fn time_used(&self, id: TenantId) -> Option<Ratio> {
        let status = self.status(id)?;
        let job = status.latency_ms?.p50 * status.busy_pct.unwrap_or(100.0) / 100.0;
        Some(Ratio::from_f64(job / status.period_ms.or(status.deadline_ms)?))
    }

    pub fn connect(
        &mut self,
        id: TenantId,
        client: ClientId,
        page: SharedPage,
        process: Option<Process>,
        now: Nanos,
    ) {
        self.connections.push(Connection::new(id, client, page, process, now));
    }

    /// The jobs that it ended just before still count.
    pub fn disconnect(&mut self, client: ClientId) {
        for mut gone in self.connections.extract_if(.., |it| it.client == client) {
            gone.read(&mut self.card);
            self.card.disconnect(gone.tenant, client.0);
            self.settled.entry(gone.tenant).and_modify(|status| gone.add_counts(status));
        }
    }

    /// Brings the gates and the scheduler up to date with each other, and returns when to be called again.
    pub fn tend(&mut self, all: &Tenants, observe: bool, now: Nanos, events: &mut Vec<Event>) -> Nanos {
        if self.settled.is_empty() {
            self.alerts = Alerts::default();
            return Nanos::MAX;
        }
        self.connections.iter_mut().for_each(|it| it.read(&mut self.card));
        self.card.choose_modes(|id| presence(&all[id]), !observe, now);
        let wake = self.card.tend(now, events);
        self.connections.iter().for_each(|it| it.write(&self.card, now));
        self.alerts.review(all, &self.card, &self.connections, now);
        if self.card.is_metering() { wake.min(now + BEAT) } else { wake }
    }

    /// Tells each gate how long its swaps have before another tenant's job, and returns when to be called again.
    pub fn pace_swaps(&self, registry: &Registry) -> Nanos {
        let (all, may_hold, mut wake) = (registry.tenants(), registry.may_hold_swaps(), Nanos::MAX);
        // A foreground that waits for memory may be waiting for this very swap.
        let gap_without = |own: Option<TenantId>| {
            self.card.gap(|id| may_hold && Some(id) != own && !all[id].holdings.is_waiting(), registry.cx.now)
        };
        let of_backgrounds = gap_without(None);
        for gate in &self.connections {
            let is_foreground = self.card.tenant(gate.tenant).is_some_and(|it| it.terms.deadline.is_some());
            let gap = if is_foreground { gap_without(Some(gate.tenant)) } else { of_backgrounds };
            gate.write_gap(gap);
            wake = gap.map_or(wake, |it| wake.min(it.expires));
        }
        wake
    }
}

/// A tenant with a lease left to finish is not yet on its way to suspension.
fn presence(tenant: &Tenant) -> Presence {
    let is_going = tenant.is_releasing() || tenant.draining.is_some() && tenant.leases.held() == 0;
    let is_gone = tenant.record.frozen.is_some() && !tenant.is_resident();
    match () {
        () if tenant.is_for_suspension() && !tenant.leaving && (is_going || is_gone) => Presence::Suspended,
        () if tenant.swap().is_some() => Presence::Swapping,
        () if tenant.is_running() => Presence::Running,
        () => Presence::Absent,
    }
}

fn percent(share: Ratio) -> f64 {
    (share.min(Ratio::ONE).as_f64() * 1e4).round() / 1e2
}
