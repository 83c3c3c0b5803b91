//! Taking memory back by the tenant's own method, and crediting it only once it is seen free.

use std::collections::BTreeSet;

use cotenant_core::{Bytes, Event, Nanos, ReleaseCause, TenantId};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::Daemon;
use super::clients::ClientId;
use super::errands::Outcome;
use super::ledger::{Claims, NOISE};
use super::tenant::Phase;
use crate::books::Frozen;
use crate::driver::suspension::Setback;
use crate::system::process::Process;
use crate::wire::Reply;
use crate::{Eviction, Figures};

/// Between SIGTERM and SIGKILL, at most.
const GRACE: Nanos = Nanos::seconds(10);
/// How long the card's total may lag behind a release before the difference counts as an outsider's.
const LAG: Nanos = Nanos::seconds(2);
/// An unload is over when the figure has stood for this long.
const QUIET: Nanos = Nanos::millis(500);
/// What a process with nothing loaded may hold for its context and libraries.
const CONTEXT: Bytes = Bytes::mib(1536);

pub struct Release {
    /// Who it is for, if it is an eviction.
    beneficiary: Option<String>,
    began: Nanos,
    stage: Stage,
    /// Only surveys begun after this can tell how the stage went.
    since: Nanos,
    /// The processes already suspended, stopped or asked to end.
    handled: BTreeSet<Process>,
    /// How many of the governor's commands this answers.
    owed: u32,
}

#[derive(Clone, Copy)]
enum Stage {
    Pending,
    /// The driver or the tenant's unload command is at work.
    Acting(Watch),
    /// The memory should be coming free.
    Settling(Watch),
}

/// The figure that an unload should bring down: the tenant's own, or failing that the card's.
#[derive(Clone, Copy)]
struct Watch {
    figures: Figures,
    /// What the tenant held before, or the most that it can have held.
    held: Bytes,
    before: Bytes,
    last: Bytes,
    changed: Nanos,
}

impl Daemon {
    pub(super) fn release(&mut self, id: TenantId, cause: ReleaseCause) {
        let beneficiary = match cause {
            ReleaseCause::EvictedFor(other) => self.tenants.get(other).map(|other| other.record.name.clone()),
            ReleaseCause::Left | ReleaseCause::LoadTimedOut => None,
        };
        // A lease still held has outlasted the drain time-out.
        self.finish_grants(id);
        self.timetable.hurry(self.now);
        let tenant = &mut self.tenants[id];
        match &mut tenant.phase {
            Phase::Releasing(release) => return release.owed += 1,
            Phase::Loading => self.events.push(Event::Loaded { tenant: id }),
            _ => {}
        }
        let (began, handled) = (self.now, BTreeSet::new());
        tenant.phase = Phase::Releasing(Release {
            beneficiary,
            began,
            stage: Stage::Pending,
            since: began,
            handled,
            owed: 1,
        });
    }

    fn under_way(&mut self, id: TenantId) -> Option<&mut Release> {
        match &mut self.tenants[id].phase {
            Phase::Releasing(release) => Some(release),
            _ => None,
        }
    }

    fn enter(&mut self, id: TenantId, stage: Stage) {
        let now = self.now;
        if let Some(release) = self.under_way(id) {
            (release.stage, release.since) = (stage, now);
        }
    }

    /// Takes a release as far as a survey begun at `begun` allows.
    pub(super) fn advance_release(&mut self, id: TenantId, begun: Nanos) {
        let tenant = &self.tenants[id];
        let Phase::Releasing(release) = &tenant.phase else { return };
        if begun < release.since || (tenant.busy && !tenant.leaving) {
            return;
        }
        let overdue = self.now - release.began > self.settings.timeouts.release;
        match (tenant.record.eviction, release.stage) {
            _ if tenant.leaving && !self.is_seen_free(id) => {}
            _ if tenant.leaving => self.released(id),
            _ if self.settings.observe => self.pretend(id),
            (Eviction::Terminate, _) => self.terminate(id),
            (Eviction::Never, _) => self.release_failed(id, "it is pinned"),
            (Eviction::Suspend, Stage::Settling(_)) if self.has_unhandled(id) && !overdue => self.suspend(id),
            (Eviction::Suspend, Stage::Settling(_)) if self.is_seen_free(id) => self.released(id),
            (Eviction::Unload, Stage::Settling(watch)) if self.has_settled(id, watch) => self.released(id),
            _ if overdue => self.release_failed(id, "its memory did not come free in time"),
            // Its supervisor has been told to go ahead, but has yet to start anything.
            (Eviction::Suspend, Stage::Pending) if !self.has_unhandled(id) => {}
            (Eviction::Suspend, Stage::Pending) if !self.gates.allows_lock(id) => {}
            (Eviction::Suspend, Stage::Pending) => self.suspend(id),
            (Eviction::Unload, Stage::Pending) => self.unload(id),
            (Eviction::Unload, Stage::Acting(_)) if self.unloader(id).is_none() => {
                self.release_failed(id, "the connection that unloads it has closed");
            }
            (_, Stage::Acting(_) | Stage::Settling(_)) => {}
        }
    }

    fn is_seen_free(&self, id: TenantId) -> bool {
        let tenant = &self.tenants[id];
        let Phase::Releasing(release) = &tenant.phase else { return false };
        // What a program that left and runs on still holds is an outsider's, and will not go by itself.
        let runs_on = tenant.leaving && tenant.record.workers().next().is_some();
        let total_agrees = self.ledger.lag(Claims::of(&self.tenants, self.settings.observe)) < NOISE
            || self.now - release.since > LAG;
        !tenant.admitted || (tenant.tree_bytes.is_zero() && (total_agrees || runs_on))
    }

    fn has_unhandled(&self, id: TenantId) -> bool {
        let tenant = &self.tenants[id];
        matches!(&tenant.phase, Phase::Releasing(release) if tenant.record.workers().any(|worker| !release.handled.contains(&worker)))
    }

    fn watch(&self, id: TenantId) -> Watch {
        let (tenant, figures, used) = (&self.tenants[id], self.ledger.figures(), self.ledger.used());
        let (held, before) = match figures {
            Figures::PerProcess => (tenant.record.observed, tenant.tree_bytes),
            Figures::Totals | Figures::None => {
                (tenant.record.requested.min(used - self.ledger.outsiders), used)
            }
        };
        Watch { figures, held, before, last: before, changed: self.now }
    }

    fn suspend(&mut self, id: TenantId) {
        let (Ok(suspender), None) = (self.suspender.clone(), &self.tenants[id].pinned) else {
            return self.release_failed(id, "it has become pinned");
        };
        let watch = self.watch(id);
        let others = self.tenants.all().filter(|other| other.busy && other.is_releasing());
        let inbound = watch.held + others.filter_map(|other| Some(other.record.frozen.as_ref()?.bytes)).sum();
        let tenant = &mut self.tenants[id];
        let Phase::Releasing(release) = &mut tenant.phase else { return };
        release.handled.extend(tenant.record.workers());
        let stopped_before = tenant.record.workers().filter(|worker| worker.is_stopped()).collect();
        let frozen = tenant.record.frozen.get_or_insert(Frozen { stopped_before, bytes: Bytes::ZERO });
        frozen.bytes = frozen.bytes.max(watch.held);
        let (serial, record, listed) = (tenant.serial, tenant.record.clone(), tenant.on_card.clone());
        tenant.busy = true;
        self.unsaved = true;
        self.enter(id, Stage::Acting(watch));
        self.errands
            .queue(move || Outcome::Suspended(id, serial, suspender.suspend(&record, &listed, inbound)));
    }

    pub(super) fn suspended(&mut self, id: TenantId, result: Result<(), Setback>) {
        self.tenants[id].busy = false;
        self.timetable.hurry(self.now);
        match result {
            Err(setback) if !self.tenants[id].leaving => {
                self.release_failed(id, &setback.to_string());
                match setback {
                    Setback::Unsupported(process, why) => {
                        self.tenants[id].obstacle = Some((process, why));
                        self.review_pin(id);
                    }
                    Setback::Busy(_) => self.gates.lock_failed(id),
                    Setback::NoRoom { .. } | Setback::Failed(_) => {}
                }
            }
            _ => self.settle(id),
        }
    }

    fn settle(&mut self, id: TenantId) {
        if let Some(&mut Release { stage: Stage::Acting(watch), .. }) = self.under_way(id) {
            self.enter(id, Stage::Settling(Watch { changed: self.now, ..watch }));
        }
    }

    pub(super) fn unloader(&self, id: TenantId) -> Option<ClientId> {
        let unloads = |&client: &ClientId| self.clients.get(client).is_some_and(|client| client.unloads);
        self.tenants[id].clients.iter().copied().find(unloads)
    }

    pub(super) fn tell_unloader(&mut self, id: TenantId, reply: &Reply) {
        if let Some(client) = self.unloader(id) {
            self.clients.send(client, reply);
        }
    }

    /// The daemon runs no commands: the tenant's own client does, with its own rights.
    fn unload(&mut self, id: TenantId) {
        self.tell_unloader(id, &Reply::Unload);
        self.enter(id, Stage::Acting(self.watch(id)));
    }

    pub(super) fn unloaded(&mut self, id: TenantId, ok: bool) {
        let was_asked = matches!(self.under_way(id), Some(Release { stage: Stage::Acting(_), .. }));
        if was_asked && self.tenants[id].record.eviction == Eviction::Unload && !self.tenants[id].leaving {
            if ok {
                self.settle(id)
            } else {
                self.release_failed(id, "its unload failed")
            }
            self.timetable.hurry(self.now);
        }
    }

    /// An unload call may return seconds before the memory is free, and leaves the context behind. Whatever
    /// remains stays charged, so the only risk in stopping early is that somebody else is evicted for it.
    fn has_settled(&mut self, id: TenantId, mut watch: Watch) -> bool {
        let figure = if watch.figures == Figures::PerProcess {
            self.tenants[id].tree_bytes
        } else {
            self.ledger.used()
        };
        if figure.max(watch.last) - figure.min(watch.last) >= NOISE {
            (watch.last, watch.changed) = (figure, self.now);
        }
        if let Some(release) = self.under_way(id) {
            release.stage = Stage::Settling(watch);
        }
        let fall = watch.before - figure;
        let was_idle = watch.held <= CONTEXT.min(self.tenants[id].record.requested / 2);
        let has_fallen = fall >= NOISE.min(watch.held / 2);
        let is_empty = fall >= watch.held;
        let settled = is_empty || ((has_fallen || was_idle) && self.now - watch.changed >= QUIET);
        if settled && self.ledger.figures() == Figures::Totals {
            self.observe(id, (watch.held - fall).min(CONTEXT));
        }
        settled
    }

    /// The tenant then leaves or crashes like any other.
    fn terminate(&mut self, id: TenantId) {
        let grace = GRACE.min(self.settings.timeouts.release / 2);
        let tenant = &mut self.tenants[id];
        let Phase::Releasing(release) = &mut tenant.phase else { return };
        let (user, is_first) = (tenant.record.tree.user, release.handled.is_empty());
        for worker in tenant.record.workers().filter(|worker| worker.pid != Pid::this().as_raw()) {
            if self.now - release.began > grace {
                worker.signal(Signal::SIGKILL, user);
            }
            if release.handled.insert(worker) {
                worker.signal(Signal::SIGTERM, user);
                worker.signal(Signal::SIGCONT, user);
            }
        }
        if is_first && !release.handled.is_empty() {
            self.count_eviction(id, "is terminated");
        }
    }

    fn pretend(&mut self, id: TenantId) {
        self.count_eviction(id, &format!("would be evicted ({})", self.tenants[id].record.eviction));
        self.conclude(id, Phase::Absent, Event::Released { tenant: id });
        self.observe(id, Bytes::ZERO);
    }

    fn released(&mut self, id: TenantId) {
        let tenant = &mut self.tenants[id];
        if tenant.leaving {
            self.observe(id, Bytes::ZERO);
        } else {
            let fate = if tenant.record.frozen.is_some() { "is suspended" } else { "is unloaded" };
            if tenant.record.fit_for_return(self.budget) {
                self.revise(id);
            }
            self.count_eviction(id, fate);
        }
        self.conclude(id, Phase::Absent, Event::Released { tenant: id });
    }

    /// A tenant that was partly suspended is resumed by the next survey.
    fn release_failed(&mut self, id: TenantId, why: &str) {
        self.complain(id, format!("cannot be evicted: {why}"));
        self.conclude(id, Phase::Resident, Event::ReleaseFailed { tenant: id });
    }

    fn count_eviction(&mut self, id: TenantId, fate: &str) {
        let beneficiary = self.under_way(id).and_then(|release| release.beneficiary.clone());
        self.announce(
            id,
            &format!(
                "{fate} to make room{}",
                beneficiary.map_or(String::new(), |name| format!(" for {name}"))
            ),
        );
        self.evictions += 1;
        self.tenants[id].evictions += 1;
        self.tenants[id].complaint = None;
    }

    fn conclude(&mut self, id: TenantId, next: Phase, answer: Event) {
        let tenant = &mut self.tenants[id];
        tenant.record.reserved = matches!(next, Phase::Resident);
        tenant.draining = None;
        if let Phase::Releasing(release) = std::mem::replace(&mut tenant.phase, next) {
            self.events.extend(std::iter::repeat_n(answer, release.owed as usize));
        }
        self.unsaved |= !tenant.leaving;
    }
}
