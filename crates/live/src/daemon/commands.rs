//! Carrying out the governor's commands, and passing its notes on to the clients that they concern.

use cotenant_core::{Bytes, Command, Event, Nanos, Note, Refusal, TenantId, WaitCause};

use super::Daemon;
use super::clients::Role;
use super::errands::Outcome;
use super::tenant::{Phase, Tenant};
use crate::driver::suspension::Setback;
use crate::wire::Reply;
use crate::{Eviction, Figures};

const RESUME_RETRY: Nanos = Nanos::seconds(1);

impl Daemon {
    pub(super) fn carry_out(&mut self, command: &Command) {
        let (Command::Run(cotenant_core::Grant { tenant, .. })
        | Command::Load { tenant, .. }
        | Command::Release { tenant, .. }
        | Command::Note { tenant, .. }) = *command;
        if self.tenants.get(tenant).is_none() {
            return;
        }
        match command {
            Command::Run(grant) if self.gates.has(tenant) => self.gates.grant(grant, self.now),
            Command::Run(grant) => self.grant(grant),
            Command::Load { .. } => self.load(tenant),
            Command::Release { cause, .. } => self.release_after_leases(tenant, *cause),
            Command::Note { note, .. } => self.take_note(tenant, note),
        }
    }

    /// A program allocates for itself, so there is nothing to load unless it is suspended.
    fn load(&mut self, id: TenantId) {
        let tenant = &mut self.tenants[id];
        let returns = tenant.admitted && !tenant.record.reserved && !self.settings.observe;
        (tenant.record.reserved, tenant.waiting, tenant.phase) = (true, None, Phase::Loading);
        (tenant.is_new, tenant.told) = (false, None);
        self.unsaved = true;
        if tenant.record.frozen.is_some() && !tenant.leaving {
            return self.resume(id);
        }
        self.loaded(id);
        if returns {
            if self.ledger.figures() != Figures::PerProcess {
                self.observe(id, Bytes::ZERO);
            }
            self.tell_unloader(id, &Reply::Reload);
            self.announce(id, "has its reservation back");
        } else if !self.tenants[id].leaving {
            self.admit(id);
            let record = &self.tenants[id].record;
            self.journal.say(format!("{} is admitted with {}", record.name, record.requested));
        }
    }

    fn loaded(&mut self, id: TenantId) {
        let tenant = &mut self.tenants[id];
        (tenant.phase, tenant.loaded, tenant.complaint) = (Phase::Resident, self.now, None);
        self.events.push(Event::Loaded { tenant: id });
    }

    pub(super) fn admit(&mut self, id: TenantId) {
        if !std::mem::replace(&mut self.tenants[id].admitted, true) {
            self.unsaved = true;
            self.tell(id, &Reply::Admitted);
        }
    }

    pub(super) fn resume(&mut self, id: TenantId) {
        let tenant = &mut self.tenants[id];
        let (serial, record, suspender) = (tenant.serial, tenant.record.clone(), self.suspender.clone());

        tenant.busy = true;
        self.errands.queue(move || {
            let result = suspender.map_err(Setback::Failed).and_then(|suspender| suspender.resume(&record));
            Outcome::Resumed(id, serial, result)
        });
    }

    pub(super) fn resumed(&mut self, id: TenantId, result: Result<(), Setback>) {
        let tenant = &mut self.tenants[id];
        let was_loading = matches!(tenant.phase, Phase::Loading);
        tenant.busy = false;
        self.unsaved = true;
        self.timetable.hurry(self.now);
        match result {
            Ok(()) => {
                tenant.record.frozen = None;
                if was_loading {
                    self.loaded(id);
                    self.announce(id, "is resumed");
                }
            }
            Err(setback) => {
                tenant.retry = self.now + RESUME_RETRY;
                if was_loading {
                    (tenant.phase, tenant.record.reserved) = (Phase::Absent, false);
                    let out_of_memory = matches!(setback, Setback::NoRoom { .. });
                    self.events.push(Event::LoadFailed { tenant: id, out_of_memory });
                }
                self.complain(id, format!("cannot be resumed yet: {setback}"));
            }
        }
    }

    fn take_note(&mut self, id: TenantId, note: &Note) {
        match *note {
            Note::Waiting { cause } => self.keep_waiting(id, cause),
            Note::Refused { cause } => self.refuse(id, cause),
            Note::Draining { by } => self.tenants[id].draining = Some(by),
            Note::Spared => self.spare(id),
            Note::Unheld { until } => self.gates.set_standing(id, until),
            Note::Dropped { .. } if self.gates.has(id) => self.gates.job_dropped(id),
            Note::Dropped { job, .. } => self.job_dropped(id, job),
            Note::ReleaseOverdue => {
                self.announce(id, "has not freed its memory in time, and stays charged for it")
            }
            Note::Departed => {
                if self.tenants[id].admitted {
                    self.journal.say(format!("{} has left", self.tenants[id].record.name));
                }
                self.forget(id);
            }
            Note::Renewed { .. } | Note::Completed { .. } => {}
        }
    }

    /// Who holds the memory is told once the whole step has been carried out.
    fn keep_waiting(&mut self, id: TenantId, cause: WaitCause) {
        self.tenants[id].waiting = Some(cause);
        self.timetable.unexplained.push(id);
    }

    pub(super) fn explain_waits(&mut self) {
        for id in std::mem::take(&mut self.timetable.unexplained) {
            let Some(tenant) = self.tenants.get(id).filter(|tenant| !tenant.leaving) else { continue };
            let Some(reason) = self.wait_reason(tenant) else { continue };
            let soon = tenant.waiting == Some(WaitCause::Releases);
            // An eviction that keeps failing is no news each time that it is tried.
            let is_retried = |victim: &Tenant| victim.draining == Some(id) && victim.complaint.is_some();
            let is_retry = soon && self.tenants.all().any(is_retried);
            if tenant.told.as_ref().is_some_and(|told| is_retry || *told == reason) {
                continue;
            }
            let tenant = &mut self.tenants[id];
            tenant.told = Some(reason.clone());
            let waits = if self.settings.observe { "would wait" } else { "waits" };
            self.journal.say(format!("{} {waits}: {reason}", tenant.record.name));
            if !tenant.admitted {
                self.tell(id, &Reply::Waiting { soon, reason });
            }
        }
    }

    fn refuse(&mut self, id: TenantId, cause: Refusal) {
        let record = &self.tenants[id].record;
        let why = match cause {
            Refusal::DuplicateName => "a tenant of that name is already present".to_owned(),
            Refusal::TooManyTenants => {
                format!("the limit of {} tenants is reached", self.settings.max_tenants)
            }
            Refusal::TooLarge => {
                format!(
                    "{} can never fit: it is more than the whole budget of {}",
                    record.requested, self.budget
                )
            }
            Refusal::TimedOut => "it waited too long".to_owned(),
        };
        let is = if self.settings.observe { "would be" } else { "is" };
        let reason = format!("{} {is} refused: {why}", record.name);
        self.journal.say(&reason);
        self.refusals += 1;
        for client in std::mem::take(&mut self.tenants[id].clients) {
            if let Some(client) = self.clients.get_mut(client) {
                client.role = if self.settings.observe { Role::Unbooked } else { Role::Visitor };
            }
            if !self.settings.observe {
                self.clients.dismiss(client, &Reply::Refused { reason: reason.clone() });
            }
        }
        self.unsaved |= std::mem::take(&mut self.tenants[id].admitted);
        self.depart(id, Event::Left { tenant: id });
    }

    /// Why the tenant's method of eviction cannot be used.
    pub(super) fn pin_reason(&self, id: TenantId) -> Option<String> {
        let tenant = &self.tenants[id];
        let tree = &tenant.record.tree;
        let me = nix::unistd::geteuid();
        let shares_process = || {
            self.tenants
                .iter()
                .any(|(other, with)| other != id && with.record.tree.root == tree.root && !with.leaving)
        };
        match tenant.record.eviction {
            Eviction::Never => Some("it asked to be".into()),
            Eviction::Unload => {
                self.unloader(id).is_none().then(|| "nothing is connected to unload it".into())
            }
            _ if !me.is_root() && me.as_raw() != tree.user => Some("the daemon runs as another user".into()),
            Eviction::Terminate => None,
            Eviction::Suspend => match (&self.suspender, &tenant.obstacle) {
                (Err(why), _) => Some(format!("it cannot be suspended: {why}")),
                (_, Some((process, why))) if tree.contains(*process) => Some(why.clone()),
                _ => shares_process().then(|| "it shares its process with another tenant".into()),
            },
        }
    }

    pub(super) fn review_pin(&mut self, id: TenantId) {
        let reason = self.pin_reason(id);
        let earlier = std::mem::replace(&mut self.tenants[id].pinned, reason);
        if earlier.is_some() != self.tenants[id].pinned.is_some() {
            self.revise(id);
        }
    }

    pub(super) fn revise(&mut self, id: TenantId) {
        let tenant = &self.tenants[id];
        if !tenant.leaving {
            self.events.push(Event::Revised { tenant: id, vram: tenant.vram_terms() });
        }
    }

    pub(super) fn tell(&mut self, id: TenantId, reply: &Reply) {
        for &client in &self.tenants[id].clients {
            self.clients.send(client, reply);
        }
    }

    /// Tells the operator, and the tenant's user if a supervisor is there to pass it on.
    pub(super) fn announce(&mut self, id: TenantId, what: &str) {
        let tenant = &self.tenants[id];
        let text = format!("{} {what}", tenant.record.name);
        if tenant.record.supervised && !self.settings.observe {
            for &client in &tenant.clients {
                if self.clients.get(client).is_some_and(|client| client.joined) {
                    self.clients.send(client, &Reply::Notice { text: text.clone() });
                }
            }
        }
        self.journal.say(text);
    }

    /// As `announce`, but not again for a retry that fails in the same way.
    pub(super) fn complain(&mut self, id: TenantId, what: String) {
        if self.tenants[id].complaint.as_ref() != Some(&what) {
            self.announce(id, &what);
            self.tenants[id].complaint = Some(what);
        }
    }
}
