//! The registry's inputs, each passed to the rules that it concerns.

use std::collections::BTreeMap;

use cotenant_core::{Bytes, Command, Event, Nanos, Note, ReleaseCause, TenantId, Terms, VramTerms};

use cotenant_gate::MemoryOrders;

use super::context::{Context, Rules};
use super::eviction::{self, Surroundings};
use super::messages::{ClientId, GateReading, Order, Sample, SuspendError, TenantKey};
use super::monitor::{self, Monitor};
use super::report::Report;
use super::tenant::{Client, Phase, Tenant};
use super::tenants::Tenants;
use super::{admission, demand, mps, pinning, steering, swapping};
use crate::books::Record;
use crate::status::Figures;
use crate::system::socket::Peer;
use crate::wire::{Action, Join, Reply, Request};

/// The tenants of one card.
pub struct Registry {
    /// The host sets its time, and takes its events and orders.
    pub cx: Context,
    pub(super) tenants: Tenants,
    pub(super) monitor: Monitor,
    /// The tenant that each connection joined or attached to.
    pub(super) members: BTreeMap<ClientId, TenantKey>,
    /// Tenants that have yet to be told why they wait.
    unexplained: Vec<TenantId>,
    /// When the gates' allowances next need a look.
    allowances_due: Nanos,
}

impl Registry {
    /// Takes over the tenants of an earlier daemon, of whom the governor hears after the first sample.
    pub fn new(rules: Rules, earlier: Vec<Record>) -> Self {
        let mut tenants = Tenants::default();
        for mut record in earlier {
            if record.demand.is_swapped && record.frozen.is_none() {
                // It may have lent room, or been lent some. Its gates will tell how much it holds.
                (record.reserved, record.observed) = (false, record.short_of_all());
            }
            if !record.reserved {
                record.fit_for_return(rules.budget);
            }
            tenants.add(record, Nanos::ZERO, true);
        }
        let (monitor, members, unexplained, allowances_due) = Default::default();
        Self { cx: Context::new(rules), tenants, monitor, members, unexplained, allowances_due }
    }

    pub fn tenants(&self) -> &Tenants {
        &self.tenants
    }

    pub fn report(&self) -> Report<'_> {
        Report { tenants: &self.tenants, accounts: &self.monitor.accounts, cx: &self.cx }
    }

    /// What the books must hold.
    pub fn records(&self) -> Vec<Record> {
        let present = self.tenants.ids().into_iter().map(|id| &self.tenants[id]);
        let record = |tenant: &Tenant| {
            // What was only reported as evicted still runs.
            let runs = self.cx.rules.observe && tenant.record.frozen.is_none();
            Record { reserved: tenant.record.reserved || runs, ..tenant.record.clone() }
        };
        present.filter(|tenant| tenant.admitted && !tenant.leaving).map(record).collect()
    }

    /// The tenant called `name`, if it runs as the peer's user.
    pub fn tenant_of(&self, peer: Peer, name: &str) -> Option<&Tenant> {
        let present = self.tenants.all().filter(|it| it.admitted && it.is_declared() && !it.leaving);
        present.into_iter().find(|tenant| tenant.record.name == name && tenant.record.tree.user == peer.user)
    }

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

    /// Passes on what the gates have to say of a tenant.
    pub fn announce(&mut self, id: TenantId, what: &str) {
        self.tenants[id].announce(what, &mut self.cx);
    }

    /// Takes on the gate of one of a tenant's processes, and returns what must stand on its page from the start.
    pub fn gate_connected(&mut self, id: TenantId, client: ClientId, peer: Peer) -> MemoryOrders {
        demand::connect(&mut self.tenants[id], client, peer.process, &mut self.cx)
    }

    pub fn gate_reported(&mut self, id: TenantId, client: ClientId, reading: &GateReading) {
        if demand::take_report(&mut self.tenants[id], client, reading, &mut self.cx) {
            pinning::review(&mut self.tenants, &mut self.cx);
        }
    }

    pub fn gate_disconnected(&mut self, id: TenantId, client: ClientId) {
        if self.tenants.get(id).is_some() {
            self.tenants[id].holdings.remove(client, self.cx.now);
            self.cx.has_news = true;
            self.cx.sampling.expect_an_exit(self.cx.now);
        }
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
            tenant.hung_up = self.cx.now;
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

    fn refuse(&mut self, id: TenantId, why: &str) {
        self.members.retain(|_, key| *key != self.tenants[id].key);
        admission::refuse(&mut self.tenants[id], why, &mut self.cx);
        self.withdraw(id);
    }

    /// Drops a tenant that the governor does not know, or no longer.
    fn forget(&mut self, id: TenantId) {
        let Some(tenant) = self.tenants.remove(id) else { return };
        self.cx.unsaved |= tenant.admitted && !tenant.leaving;
        self.cx.orders.extend(tenant.clients.iter().map(|client| Order::Dismiss(client.id, Reply::Left)));
        self.cx.orders.push(Order::Forget(id));
    }

    /// Carries out one of the scheduler's commands, but for those about a gated tenant's launches.
    pub fn command(&mut self, id: TenantId, command: &Command) {
        if self.tenants.get(id).is_none() {
            return;
        }
        let (tenant, cx) = (&mut self.tenants[id], &mut self.cx);
        cx.has_news |= !matches!(
            command,
            Command::Run(_) | Command::Note { note: Note::Unheld { .. } | Note::Completed { .. }, .. }
        );
        match *command {
            Command::Run(ref grant) if !tenant.is_gated() => {
                tenant.leases.start_job(grant.id, cx);
                if tenant.leaving {
                    tenant.leases.finish_job(cx);
                }
            }
            Command::Load { bytes, .. } => {
                tenant.load(bytes, self.monitor.accounts.figures() == Figures::PerProcess, cx)
            }
            Command::Release { cause, bytes, .. } => self.release_after_leases(id, (cause, bytes)),
            Command::Note { note: Note::Denied, .. } => {
                (tenant.waiting, tenant.holdings.asked) = (None, None);
                tenant.holdings.refuse();
            }
            Command::Note { note: Note::Waiting { cause }, .. } => {
                tenant.waiting = Some(cause);
                self.unexplained.push(id);
            }
            Command::Note { note: Note::Refused { cause }, .. } => {
                let why = admission::explain(cause, tenant, &cx.rules);
                self.refuse(id, &why);
            }
            Command::Note { note: Note::Draining { by }, .. } => tenant.draining = Some(by),
            Command::Note { note: Note::Spared, .. } => tenant.spare(cx),
            Command::Note { note: Note::Dropped { job, .. }, .. } if tenant.leases.drop_job(job) => {
                tenant.queue_job(cx)
            }
            Command::Note { note: Note::ReleaseOverdue, .. } => {
                tenant.announce("has not freed its memory in time, and stays charged for it", cx);
            }
            Command::Note { note: Note::Departed, .. } => {
                cx.orders
                    .extend(tenant.admitted.then(|| Order::Say(format!("{} has left", tenant.record.name))));
                self.forget(id);
            }
            _ => {}
        }
    }

    /// The governor has waited only for leases that it knows as a running job.
    fn release_after_leases(&mut self, id: TenantId, order: (ReleaseCause, Option<Bytes>)) {
        let tenant = &mut self.tenants[id];
        let is_leased = tenant.leases.held() > 0
            && tenant.holdings.asked.is_none()
            && !tenant.leases.is_job_running()
            && !self.cx.rules.observe;
        match (tenant.deferred.take(), order.0) {
            (None, ReleaseCause::EvictedFor(other)) if is_leased && tenant.is_resident() => {
                tenant.draining = Some(other);
                tenant.deferred = Some((order, self.cx.now + self.cx.rules.timeouts.drain));
            }
            (earlier, _) => {
                earlier.into_iter().map(|it| it.0).chain([order]).for_each(|it| self.release(id, it))
            }
        }
    }

    fn release(&mut self, id: TenantId, (cause, bytes): (ReleaseCause, Option<Bytes>)) {
        let other = if let ReleaseCause::EvictedFor(other) = cause { self.tenants.get(other) } else { None };
        let (beneficiary, borrower) = other.map(|other| (other.record.name.clone(), other.key.id)).unzip();
        let tenant = &mut self.tenants[id];
        let bytes = bytes.filter(|_| !tenant.is_releasing() && tenant.is_counted());
        eviction::begin(tenant, beneficiary, &mut self.cx);
        bytes.into_iter().for_each(|bytes| swapping::begin(tenant, bytes, borrower, &mut self.cx));
        self.cx.has_news = true;
    }

    fn tend_gates(&mut self, is_sampled: bool) {
        if std::mem::take(&mut self.cx.has_news) || is_sampled || self.cx.now >= self.allowances_due {
            self.allowances_due =
                demand::tend(&mut self.tenants, &self.monitor.accounts, is_sampled, &mut self.cx);
        }
    }

    /// Does what is due once a step's commands are carried out, and returns when to be called again.
    pub fn tick(&mut self) -> Nanos {
        for id in std::mem::take(&mut self.unexplained) {
            if let Some(reason) = self.report().news_of_wait(id) {
                self.tenants[id].tell_why_it_waits(reason, &mut self.cx);
            }
        }
        let (mut wake, mut due, cx) = (Nanos::MAX, Vec::new(), &mut self.cx);
        for tenant in self.tenants.all_mut() {
            if tenant.is_gated() && tenant.is_running() && tenant.record.frozen.is_none() {
                tenant.leases.grant_waiters(cx);
            }
            match tenant.deferred {
                Some((_, limit)) if tenant.leases.held() > 0 && !tenant.leaving && limit > cx.now => {
                    wake = wake.min(limit)
                }
                _ => due.extend(tenant.deferred.take().map(|(cause, _)| (tenant.key.id, cause))),
            }
        }
        due.into_iter().for_each(|(id, cause)| self.release(id, cause));
        self.tend_gates(false);
        wake.min(self.allowances_due)
    }

    /// What the host is to look at, if a sample is due.
    pub fn next_sample(&mut self) -> Option<Sample> {
        monitor::next_sample(&mut self.tenants, &mut self.cx)
    }

    /// `may_lock` says whether a tenant's gates are ready for its suspension. Fails once the card has been
    /// unreadable for too long.
    pub fn sampled(&mut self, sample: Sample, may_lock: impl Fn(TenantId) -> bool) -> Result<(), String> {
        let Sample { begun, in_doubt, .. } = sample;
        if !self.monitor.take(sample, &mut self.tenants, &mut self.cx)? {
            return Ok(());
        }
        for tenant in self.tenants.all_mut().filter(|tenant| tenant.is_declared()) {
            tenant.check_for_departure(begun, in_doubt, &mut self.cx);
        }
        let ids = self.tenants.ids();
        ids.iter().for_each(|&id| self.move_memory(id, begun, &may_lock));
        admission::find_parents(&mut self.tenants);
        pinning::review(&mut self.tenants, &mut self.cx);
        // Those that come are introduced last, so that the governor meets them with the rest up to date.
        ids.iter().for_each(|&id| self.introduce(id, begun, in_doubt));
        self.monitor.count_outsiders(&self.tenants, &mut self.cx);
        self.tend_gates(true);
        let is_moving = |it: &Tenant| {
            it.is_releasing() && (it.swap().is_none() || it.leaving)
                || !it.is_declared()
                || it.missing.is_some()
        };
        self.cx.sampling.finished(begun, self.cx.now, ids.len(), self.tenants.all().any(is_moving));
        Ok(())
    }

    fn move_memory(&mut self, id: TenantId, begun: Nanos, may_lock: impl Fn(TenantId) -> bool) {
        if self.tenants[id].is_releasing() {
            let card = Surroundings::new(&self.tenants, &self.monitor.accounts, may_lock(id), &self.cx);
            eviction::advance(&mut self.tenants[id], begun, &card, &mut self.cx);
        }
        let tenant = &mut self.tenants[id];
        let is_staying = matches!(tenant.phase, Phase::Resident | Phase::Loading);
        if is_staying && tenant.is_owed_resumption() && self.cx.now >= tenant.retry {
            tenant.resume(&mut self.cx);
        }
    }

    fn introduce(&mut self, id: TenantId, begun: Nanos, in_doubt: bool) {
        let tenant = &self.tenants[id];
        let is_ready = admission::is_ready(&self.tenants, tenant, begun, self.cx.now);
        let unenforced = || mps::objection(&tenant.record, &self.cx.rules).filter(|_| !tenant.admitted);
        match admission::deadlock(&self.tenants, tenant, self.cx.rules.budget).or_else(unenforced) {
            _ if !is_ready && !tenant.is_declared() => {}
            Some(why) => self.refuse(id, &why),
            None if !is_ready => {}
            None if tenant.record.tree.members.is_empty() && !in_doubt => self.forget(id),
            None => admission::introduce(&mut self.tenants[id], &mut self.cx),
        }
    }

    pub fn suspended(&mut self, key: TenantKey, result: Result<(), SuspendError>) {
        if let Some(tenant) = self.tenants.find(key) {
            eviction::suspended(tenant, result, &mut self.cx);
            pinning::review(&mut self.tenants, &mut self.cx);
        }
    }

    pub fn resumed(&mut self, key: TenantKey, result: Result<(), SuspendError>) {
        if let Some(tenant) = self.tenants.find(key) {
            tenant.resumed(result, &mut self.cx);
        }
    }

    /// Whether the scheduler waits for no answer, so that another could take its place.
    pub fn is_at_rest(&self) -> bool {
        let is_changing =
            |it: &Tenant| it.draining.is_some() || matches!(it.phase, Phase::Loading | Phase::Releasing(_));
        // One that has left may hold its memory for ever, and any scheduler can be told that.
        self.cx.events.is_empty() && !self.tenants.all().any(|it| is_changing(it) && !it.is_gone())
    }

    /// Tells a new scheduler all that the last one knew, while [at rest](Self::is_at_rest).
    pub fn redeclare(&mut self) {
        let cx = &mut self.cx;
        cx.events.push(Event::Outsiders { bytes: self.monitor.accounts.kept() });
        let mut ids = self.tenants.ids();
        ids.retain(|&id| self.tenants[id].is_declared());
        ids.sort_by_key(|&id| self.tenants[id].is_new);
        for id in ids {
            let tenant = &mut self.tenants[id];
            // Adoption starts the minimum residency anew, so it is given what is left of it.
            let terms = tenant.terms(&cx.rules);
            let min_residency = tenant.loaded + terms.vram.min_residency - cx.now;
            tenant.declare(Terms { vram: VramTerms { min_residency, ..terms.vram.clone() }, ..terms }, cx);
            tenant.revise(cx);
            tenant.leases.forget_jobs();
            tenant.queue_job(cx);
            if let Phase::Releasing(release) = &mut tenant.phase {
                release.owed = 0;
                cx.events.push(Event::Left { tenant: id });
            }
        }
    }

    /// For a daemon that stops: resumes every tenant that has its reservation. The others need room that is not there.
    pub fn resume_all(&mut self) {
        for tenant in self.tenants.all_mut().filter(|tenant| tenant.is_owed_resumption()) {
            tenant.phase = Phase::Resident;
            tenant.resume(&mut self.cx);
        }
    }
}
