//! What concerns several tenants at once: who is held at all, and who makes way.

use std::collections::BTreeMap;

use cotenant_core::{Command, Event, Nanos, SmCount, TenantId, Terms};
use cotenant_meter::{Job, Orders, Report};

use crate::alerts::{self, Alert};
use crate::beside;
use crate::copies::{Copies, Tally};
use crate::gaps::Gap;
use crate::space::Access;
use crate::suspension::Suspension;
use crate::tenant::{Arrivals, Mode, Tenant};

/// Where a tenant stands with its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It has it, and will keep it.
    Running,
    /// It is suspended, or on its way there or back.
    Suspended,
    /// It is moving to the host. As `Absent`, but foregrounds are watched for their gaps.
    Swapping,
    /// Anything else. Nothing holds it, so that it can finish or unload.
    Absent,
}

/// The metered tenants of one GPU. Times in reports and orders are on the scheduler's clock.
#[derive(Clone, Debug, Default)]
pub struct Card {
    handover: Nanos,
    tenants: BTreeMap<TenantId, Tenant>,
    /// How many of them have work on the SMs, and until when work of two tenants was there.
    on_sms: usize,
    contended: Nanos,
    /// The last to have come onto them. The next waits for a change of process.
    latest: Option<TenantId>,
    /// Whether any background runs beside the foreground.
    is_space_shared: bool,
    /// Whether the scheduler has run tenants that have no meters.
    has_strangers: bool,
    /// Whether any tenant's copies are held, and if so when the foregrounds' present gap ends.
    holds_copies: bool,
    gap_ends: Option<Nanos>,
}

impl Card {
    /// A card that loses `handover` when it changes process.
    pub fn new(handover: Nanos) -> Self {
        Self { handover, ..Self::default() }
    }

    /// Takes on a tenant that lists no pieces. Background is to end `lead` before each of its anticipated jobs. One
    /// that is added again has a new scheduler, and keeps its processes and its figures.
    pub fn add(&mut self, id: TenantId, terms: Terms, lead: Nanos, arrivals: Arrivals, now: Nanos) {
        match self.tenants.get_mut(&id) {
            Some(tenant) => tenant.restart(terms, self.handover, now),
            None => _ = self.tenants.insert(id, Tenant::new(id, terms, lead, arrivals, self.handover)),
        }
    }

    /// Says how a tenant reaches the card, if not directly. Clients of MPS must have one `process` in their terms.
    pub fn set_access(&mut self, id: TenantId, access: Access) {
        self.tenants.entry(id).and_modify(|tenant| tenant.space.access = access);
    }

    /// Forgets a tenant and its grants. If it was a foreground, the harm that others did may have been to it alone.
    pub fn remove(&mut self, id: TenantId) {
        let Some(gone) = self.tenants.remove(&id) else { return };
        self.on_sms -= usize::from(gone.is_on_sms);
        for tenant in self.tenants.values_mut().filter(|_| gone.is_foreground()) {
            tenant.space.forgive();
            tenant.copies = Copies::default();
        }
    }

    /// The tenant, if it has been added.
    pub fn tenant(&self, id: TenantId) -> Option<&Tenant> {
        self.tenants.get(&id)
    }

    /// Whether grants may be running out, so that the time to [`tend`](Self::tend) must be kept exactly.
    pub fn is_scheduling(&self) -> bool {
        self.tenants.values().any(|tenant| tenant.mode == Mode::Scheduled)
    }

    /// Whether any launches are more than counted.
    pub fn is_metering(&self) -> bool {
        self.tenants.values().any(|tenant| tenant.mode != Mode::Counted)
    }

    /// Takes the latest report of one of a tenant's processes, and the jobs that have `ended` there since its last.
    pub fn report(&mut self, id: TenantId, process: usize, report: Report, ended: impl Iterator<Item = Job>) {
        self.tenants.entry(id).and_modify(|tenant| tenant.take_report(process, report, ended));
    }

    /// A process has gone.
    pub fn disconnect(&mut self, id: TenantId, process: usize) {
        self.tenants.entry(id).and_modify(|tenant| {
            tenant.processes.0.remove(&process);
            tenant.wake = Nanos::ZERO;
        });
    }

    /// Takes any of the scheduler's commands.
    pub fn command(&mut self, command: &Command, now: Nanos) {
        match (self.tenants.get_mut(&command.tenant()), command) {
            (Some(tenant), _) => tenant.command(command, now),
            (None, Command::Run(grant)) if grant.sms != Some(SmCount::ZERO) => {
                (self.contended, self.has_strangers) = (self.contended.max(now + grant.span), true);
            }
            (None, _) => {}
        }
    }

    /// A tenant's work did not end under the driver's lock. It may have waited for a launch that was held, so its
    /// gates stay open for later tries.
    pub fn lock_failed(&mut self, id: TenantId) {
        self.tenants.entry(id).and_modify(|tenant| tenant.may_shut = false);
    }

    /// Nobody is held unless there is a promise to keep and somebody to keep it against, nor ever without `may_hold`.
    pub fn choose_modes(&mut self, presence: impl Fn(TenantId) -> Presence, may_hold: bool, now: Nanos) {
        let is_present =
            |id, tenant: &Tenant| !tenant.processes.0.is_empty() && presence(id) == Presence::Running;
        let present = || self.tenants.iter().filter(|&(&id, tenant)| is_present(id, tenant));
        let is_shared = present().count() > 1;
        let has_swap = self.tenants.keys().any(|&id| presence(id) == Presence::Swapping);
        let is_promised = may_hold && present().any(|(_, tenant)| tenant.is_promised());
        for (&id, tenant) in &mut self.tenants {
            let (is_working, longest) = (tenant.processes.have_work_in_flight(), tenant.longest_launch());
            let shuts = is_promised && tenant.may_shut && presence(id) == Presence::Suspended;
            tenant.suspension =
                if shuts { tenant.suspension.next(is_working, longest, now) } else { Suspension::None };
            if presence(id) != Presence::Running {
                tenant.interrupt(now);
            }
            tenant.wake = now;
            tenant.mode = match () {
                // Its jobs are the scheduler's, and begin with a grant.
                () if tenant.arrivals == Arrivals::Scripted => Mode::Scheduled,
                () if tenant.suspension.holds() => Mode::Suspended,
                () if !is_present(id, tenant) => Mode::Counted,
                () if is_shared && is_promised => Mode::Scheduled,
                () if !tenant.is_foreground() => Mode::Counted,
                () if is_shared || has_swap => Mode::Watched,
                () => Mode::Alone,
            };
        }
        self.is_space_shared = beside::choose(&mut self.tenants);
        self.review_copies(now);
    }

    fn review_copies(&mut self, now: Nanos) {
        let mut tally = Tally::default();
        let copied =
            self.tenants.values().filter(|it| !it.is_foreground()).map(|it| it.processes.copied()).max();
        for tenant in self.tenants.values_mut().filter(|it| it.is_foreground()) {
            tenant.lateness.copied = copied.unwrap_or_default();
            tally = Tally {
                jobs: tally.jobs + tenant.figures.jobs,
                misses: tally.misses.saturating_add(tenant.lateness.hindered),
            };
        }
        self.holds_copies = false;
        for tenant in self.tenants.values_mut().filter(|it| !it.is_promised()) {
            tenant.copies.review(tally, tenant.processes.copied(), now);
            self.holds_copies |= tenant.has_copies_held();
        }
    }

    /// A foreground's job has arrived, so nothing more is launched in time that was thought to be free. The card
    /// does this by itself for the jobs that meters find.
    pub fn make_way(&mut self, now: Nanos) {
        for tenant in self.tenants.values_mut().filter(|it| it.has_grants() && !it.is_foreground()) {
            tenant.grants.make_way(now);
            tenant.wake = now;
        }
    }

    /// Appends what the scheduler should hear by `now`, and returns when to be called again if nothing is reported.
    pub fn tend(&mut self, now: Nanos, events: &mut Vec<Event>) -> Nanos {
        if self.on_sms > 1 || self.is_space_shared && beside::is_working(&self.tenants) {
            self.contended = self.contended.max(now);
        }
        let (mut has_arrival, mut wake, sharer) = (false, Nanos::MAX, self.sharer());
        for (&id, tenant) in &mut self.tenants {
            if std::mem::replace(&mut tenant.may_share, sharer == Some(id)) != tenant.may_share {
                tenant.wake = now;
            }
            if tenant.wake <= now {
                let was_on_sms = tenant.is_on_sms;
                has_arrival |= tenant.tend(now, self.contended - self.handover * 2, events);
                self.on_sms = self.on_sms + usize::from(tenant.is_on_sms) - usize::from(was_on_sms);
                if tenant.is_on_sms && !was_on_sms && self.latest.replace(id).is_some_and(|it| it != id) {
                    self.contended = self.contended.max(now + self.handover);
                }
            }
            wake = wake.min(tenant.wake);
        }
        if has_arrival {
            self.make_way(now);
            return self.tend(now, events);
        }
        if self.is_space_shared {
            wake = wake.min(beside::bound(&mut self.tenants, now));
        }
        let gap = self.holds_copies.then(|| self.gap(|_| true, now)).flatten();
        self.gap_ends = gap.map(|it| it.ends);
        gap.map_or(wake, |it| wake.min(it.expires))
    }

    /// The foreground that may launch without grants while its host sets the pace. It would delay another foreground
    /// or a floor's forced turn, and only the driver's turns let its kernels past those of others.
    fn sharer(&self) -> Option<TenantId> {
        let scheduled = || self.tenants.iter().filter(|(_, it)| it.mode == Mode::Scheduled);
        let (&id, foreground) = scheduled().find(|(_, it)| it.is_foreground())?;
        let can_share = |other: &Tenant| {
            !other.is_foreground()
                && !other.grants.are_forced()
                && other.terms.process != foreground.terms.process
        };
        (!self.has_strangers && scheduled().all(|(&other, it)| other == id || can_share(it))).then_some(id)
    }

    /// What the meters of a tenant's processes are to be told.
    pub fn orders(&self, id: TenantId) -> Orders {
        let Some(tenant) = self.tenants.get(&id) else { return Orders::default() };
        let is_contended =
            self.on_sms > 1 || self.is_space_shared && (tenant.is_foreground() || self.on_sms > 0);
        tenant.orders(if is_contended { Nanos::MAX } else { self.contended }, self.gap_ends)
    }

    /// The time that swaps have before the next job of any foreground that `counts`; nothing if there is none.
    pub fn gap(&self, counts: impl Fn(TenantId) -> bool, now: Nanos) -> Option<Gap> {
        self.tenants.iter().filter_map(|(&id, it)| it.gap(now).filter(|_| counts(id))).reduce(Gap::within)
    }

    /// What MPS would buy, if tenants without it are seen to take turns at a cost that it could spare them.
    pub fn case_for_mps(&self) -> Option<String> {
        beside::case_for_mps(&self.tenants)
    }

    /// What stands in the way of a tenant's or its neighbours' promises, and no schedule can mend.
    pub fn alerts(&self, id: TenantId) -> impl Iterator<Item = (Alert, String)> {
        let tenant = self.tenants.get(&id);
        tenant.into_iter().flat_map(move |tenant| alerts::of(id, tenant, &self.tenants, self.handover))
    }
}
