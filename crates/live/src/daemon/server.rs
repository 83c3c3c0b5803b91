//! The daemon's event loop, as one more [`Gpu`]: it passes messages among clients, threads, gates and the registry.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use cotenant_core::{
    Bytes, Card, Command, Config, Event, Findings, Gpu, GpuError, Header, Nanos, Policy, REVISION, Setup,
    SmCount,
};
use cotenant_gate::{LAYOUT, MemoryOrders};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::connections::{Clients, Hangup, Role};
use super::gates::{Gates, HANDOVER, SLICE, memory};
use super::metrics;
use super::mps::Mps;
use super::sampler::Sampler;
use super::settings::Settings;
use super::storage::Storage;
use super::threads::{Journal, Outcome, Threads};
use crate::books::Books;
use crate::driver::nvml;
use crate::driver::suspension::Suspender;
use crate::error::{Doing, Error};
use crate::registry::{ClientId, Order, Registry, SuspendError, Task};
use crate::status::{Status, TenantStatus};
use crate::system::process::{self, Process};
use crate::system::shared_page::SharedPage;
use crate::system::socket::{Peer, SocketPath, group_id};
use crate::wire::{Reply, Request};

/// What epoll reports besides clients, which it knows by their index.
const LISTENER: u64 = u64::MAX;
const OUTCOMES: u64 = u64::MAX - 1;
const SIGNALS: u64 = u64::MAX - 2;

/// Between looks for stalled clients, and tries at storing books that could not be stored.
const SWEEP: Nanos = Nanos::seconds(1);
/// How long a stopping daemon waits for the driver calls under way.
const LAST_CALLS: Duration = Duration::from_secs(60);
const BOOKS: &str = "the books";

/// Governs the processes that register on one socket. Give it to [`drive`](cotenant_core::drive).
pub struct Daemon {
    registry: Registry,
    gates: Gates,
    mps: Mps,
    clients: Clients,
    storage: Storage,
    threads: Threads,
    journal: Journal,
    signals: SignalFd,
    epoll: Epoll,
    suspender: Result<Suspender, String>,
    device: Option<String>,
    warnings: Vec<String>,
    /// What cannot be stored just now, and why.
    unstored: BTreeMap<&'static str, String>,
    /// What is to be written on gates' pages.
    allowances: BTreeMap<ClientId, MemoryOrders>,
    origin: Instant,
    sweep: Nanos,
    /// What the scheduler has yet to hear.
    events: Vec<Event>,
    closed: bool,
}

impl Daemon {
    /// Takes the socket and recovers the books. Messages for the operator go to `journal`.
    ///
    /// Call it before starting any thread: it blocks SIGTERM, SIGINT and SIGHUP, each of which closes the daemon.
    pub fn open(settings: Settings, journal: impl FnMut(&str) + Send + 'static) -> Result<Self, Error> {
        if !process::proc_is_ours() {
            return Err(Error::Invalid("/proc must be mounted for the daemon's own PID namespace".into()));
        }
        let socket = SocketPath::new(settings.socket.as_deref())?;
        let group = settings.group.as_deref().map(group_id).transpose()?;
        let signals = take_signals()?;
        let no_card =
            |why| Error::Device(format!("no usable GPU: {why}; --no-device keeps the books without one"));
        let card = settings.gpu.map(nvml::Card::open).transpose().map_err(no_card)?;
        let usage = card.as_ref().map(nvml::Card::usage).transpose().map_err(no_card)?;
        let capacity = usage.map(|usage| usage.used + usage.free).or(settings.budget);
        let capacity = capacity.ok_or_else(|| Error::Invalid("--no-device needs a --vram-budget".into()))?;
        let (storage, earlier) = Storage::open(socket.clone(), settings.gpu)?;
        let serve_metrics = |address| {
            metrics::serve(address, socket.clone())
                .map_err(|error| Error::Invalid(format!("cannot serve metrics on {address}: {error}")))
        };
        let metrics = settings.metrics.map(serve_metrics).transpose()?;
        let mps = Mps::open(&socket, card.as_ref(), settings.mps.as_deref())?;
        // Clients can connect, and wait, while the driver takes its seconds to start.
        let listener = socket.listen(group)?;
        let suspender = card.clone().ok_or_else(|| "there is no device".into());
        let suspender = suspender.and_then(|card| Suspender::open(card, settings.timeouts.release));
        let (rules, warnings) =
            settings.rules(card.as_ref(), capacity, mps.sms, suspender.as_ref().err().cloned());
        let device = card.as_ref().map(|card| card.name.clone());
        let (threads, journal) = (Threads::start(Sampler::new(card))?, Journal::start(journal)?);
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).doing("make an epoll")?;
        for (source, token) in
            [(listener.as_fd(), LISTENER), (threads.ready.as_fd(), OUTCOMES), (signals.as_fd(), SIGNALS)]
        {
            epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN, token)).doing("watch a descriptor")?;
        }
        let (name, socket) = (device.as_deref().unwrap_or("no device"), socket.path().display());
        journal.say(format!("listening on {socket}: {name}, a budget of {}", rules.budget));
        warnings.iter().for_each(|warning| journal.say(warning));
        metrics.inspect(|address| journal.say(format!("metrics at http://{address}/metrics")));
        let (registry, clients) = (Registry::new(rules, earlier), Clients::new(listener, group.is_some()));
        let ((gates, unstored, allowances, sweep, events, closed), origin) =
            (Default::default(), Instant::now());
        let mut daemon = Self {
            registry,
            gates,
            mps,
            clients,
            storage,
            threads,
            journal,
            signals,
            epoll,
            suspender,
            device,
            warnings,
            unstored,
            allowances,
            origin,
            sweep,
            events,
            closed,
        };
        // The governor hears of earlier tenants and of the outsiders before any client is let in.
        daemon.sample_if_due();
        let first =
            daemon.threads.outcomes.recv().map_err(|_| Error::Device("the first sample failed".into()))?;
        daemon.take_outcome(first).map(|()| daemon)
    }

    /// What the log of this daemon's run starts with; its `config` is for the scheduler.
    pub fn header(&self) -> Header {
        let vram = self.registry.cx.rules.vram();
        Header {
            scheduler_revision: REVISION,
            backend: "live".into(),
            device: self.device.clone().unwrap_or_else(|| "no device".into()),
            sms: SmCount::ZERO,
            seed: 0,
            config: Config {
                policy: Policy::Sliced,
                slice: SLICE,
                handover: HANDOVER,
                turn: Config::usual_turn(),
                vram,
            },
            warnings: self.warnings.clone(),
        }
    }

    /// Whether a new scheduler could take over between two steps, as it must for a log that begins now to replay.
    pub fn can_change_scheduler(&self) -> bool {
        self.events.is_empty() && self.registry.is_at_rest()
    }

    /// Makes the next events tell a new scheduler where every tenant stands.
    pub fn change_scheduler(&mut self) {
        self.registry.redeclare();
        self.take_orders();
    }

    /// Tells the operator, and `status`, why `what` cannot be stored, or with no `error` that it can again.
    pub fn report_storage(&mut self, what: &'static str, error: Option<String>) {
        match error.map(|error| format!("cannot store {what}: {error}")) {
            Some(text) if self.unstored.insert(what, text.clone()).as_ref() != Some(&text) => {
                self.journal.say(text)
            }
            None if self.unstored.remove(what).is_some() => {
                self.journal.say(format!("can store {what} again"))
            }
            _ => {}
        }
    }

    fn clock(&self) -> Nanos {
        Nanos(self.origin.elapsed().as_nanos() as u64)
    }

    fn run_until(&mut self, until: Nanos) -> Result<(), Error> {
        loop {
            let (now, observe) = (self.registry.cx.now, self.registry.cx.rules.observe);
            self.read_memory_reports();
            let mut wake = self.registry.tick();
            self.take_orders();
            wake = wake.min(self.gates.tend(self.registry.tenants(), observe, now, &mut self.events));
            self.gates.alerts.news.drain(..).for_each(|(id, text)| self.registry.announce(id, &text));
            self.sweep(now);
            self.commit()?;
            if !self.events.is_empty() {
                return Ok(());
            }
            // The governor has answered every event, so the books are whole.
            if self.answer_status_requests(now) {
                continue;
            }
            self.sample_if_due();
            self.poll(until.min(wake).min(self.sweep).min(self.registry.cx.sampling.next_wake()))?;
            if !self.events.is_empty() || self.registry.cx.now >= until || self.closed {
                return Ok(());
            }
        }
    }

    fn read_memory_reports(&mut self) {
        self.gates.connections().iter().for_each(|it| memory::read(it, &mut self.registry));
    }

    fn sweep(&mut self, now: Nanos) {
        if now >= self.sweep {
            self.sweep = now + SWEEP;
            self.registry.cx.unsaved |= self.unstored.contains_key(BOOKS);
            self.mps.complaints.try_iter().for_each(|complaint| self.journal.say(complaint));
            for id in self.clients.stalled(now) {
                self.journal.say("dropped a client: it stalled");
                self.disconnect(id);
            }
        }
    }

    fn sample_if_due(&mut self) {
        self.registry.next_sample().into_iter().for_each(|sample| self.threads.sample(sample));
    }

    /// Queues what the registry has decided; [`commit`](Self::commit) lets it out.
    fn take_orders(&mut self) {
        for mut event in std::mem::take(&mut self.registry.cx.events) {
            if let Event::Declared { tenant, terms } = &mut event {
                self.gates.declare(
                    *tenant,
                    terms,
                    &self.registry.tenants()[*tenant].record,
                    self.registry.cx.now,
                );
            }
            self.events.push(event);
        }
        for order in std::mem::take(&mut self.registry.cx.orders) {
            match order {
                Order::Send(client, reply) => self.clients.send(client, &reply),
                Order::Dismiss(client, reply) => self.clients.dismiss(client, &reply),
                Order::Memory(client, orders) => _ = self.allowances.insert(client, orders),
                Order::Say(line) => self.journal.say(line),
                // The daemon may have been started by a tenant.
                Order::Signal(process, ..) if process.pid == Pid::this().as_raw() => {}
                Order::Signal(process, signal, user)
                    if self
                        .registry
                        .tenants()
                        .all()
                        .any(|it| it.record.mps && it.record.tree.contains(process)) =>
                {
                    self.mps.signal(process, signal, user)
                }
                Order::Signal(process, signal, user) => _ = process.signal(signal, user),
                Order::Suspend(task) => self.queue(task, |driver, task| {
                    Outcome::Suspended(task.key, driver.and_then(|it| it.suspend(task)))
                }),
                Order::Resume(task) => self.queue(task, |driver, task| {
                    Outcome::Resumed(task.key, driver.and_then(|it| it.resume(&task.record)))
                }),
                Order::Forget(id) => {
                    self.gates.forget(id).into_iter().for_each(|it| self.clients.dismiss(it, &Reply::Left))
                }
            }
        }
    }

    fn queue(&mut self, task: Box<Task>, work: fn(Result<Suspender, SuspendError>, &Task) -> Outcome) {
        let suspender = self.suspender.clone().map_err(SuspendError::Failed);
        self.threads.queue(move || work(suspender, &task));
    }

    /// Stores the books, and only then acts on them: whenever the daemon is killed, they cover all that it did.
    fn commit(&mut self) -> Result<(), Error> {
        self.take_orders();
        if std::mem::take(&mut self.registry.cx.unsaved) {
            let rules = &self.registry.cx.rules;
            let stored = self.storage.store(&Books::new(rules.gpu, rules.budget, self.registry.records()));
            self.report_storage(BOOKS, stored.err().map(|error| error.to_string()));
        }
        let allowances = std::mem::take(&mut self.allowances);
        self.gates.connections().iter().for_each(|it| memory::write(it, &allowances));
        self.threads.start_queued()?;
        self.clients.flush(self.registry.cx.now, &self.epoll).into_iter().for_each(|id| self.disconnect(id));
        Ok(())
    }

    fn poll(&mut self, until: Nanos) -> Result<(), Error> {
        let mut millis = (until - self.clock()).0.div_ceil(1_000_000);
        if self.gates.is_timing() {
            // epoll counts in milliseconds, which is longer than a slice.
            let limit = Duration::from_nanos((until - self.clock()).0).into();
            let _ = ppoll(&mut [PollFd::new(self.epoll.0.as_fd(), PollFlags::POLLIN)], Some(limit), None);
            millis = 0;
        }
        let mut ready = [EpollEvent::empty(); 64];
        let count = match self.epoll.wait(&mut ready, PollTimeout::from(millis.min(60_000) as u16)) {
            Err(Errno::EINTR) => 0,
            count => count.doing("wait for clients")?,
        };
        self.registry.cx.now = self.clock();
        for event in &ready[..count] {
            match event.data() {
                LISTENER => _ = self.clients.accept(self.registry.cx.now, &self.epoll),
                OUTCOMES => {
                    let _ = self.threads.ready.read();
                    while let Ok(outcome) = self.threads.outcomes.try_recv() {
                        self.take_outcome(outcome)?;
                    }
                }
                SIGNALS => self.closed |= self.signals.read_signal().is_ok_and(|signal| signal.is_some()),
                index => {
                    if event.events().contains(EpollFlags::EPOLLOUT) {
                        self.clients.writable(ClientId(index as usize));
                    }
                    self.receive(ClientId(index as usize));
                }
            }
        }
        Ok(())
    }

    fn take_outcome(&mut self, outcome: Outcome) -> Result<(), Error> {
        match outcome {
            Outcome::Sampled(sample) => {
                self.read_memory_reports();
                self.registry.sampled(sample, |id| self.gates.allows_lock(id)).map_err(Error::Device)?;
            }
            Outcome::Suspended(key, result) => {
                if matches!(result, Err(SuspendError::Busy(_))) {
                    self.gates.lock_failed(key.id);
                }
                self.registry.suspended(key, result);
            }
            Outcome::Resumed(key, result) => self.registry.resumed(key, result),
        }
        self.take_orders();
        Ok(())
    }

    fn receive(&mut self, id: ClientId) {
        let Some(client) = self.clients.get_mut(id) else { return };
        let mut requests = Vec::new();
        let received = client.receive(self.registry.cx.now, &mut requests);
        let served = requests.into_iter().try_for_each(|request| self.serve(id, request));
        let reader = self.clients.get_mut(id).filter(|client| client.role == Role::Status);
        match served.map_err(Hangup::Misbehaved).and(received) {
            Ok(()) => {}
            // `echo request | socat` closes its half before the answer comes.
            Err(Hangup::Closed) if reader.is_some_and(|client| client.stop_reading(&self.epoll)) => {}
            Err(Hangup::Closed) => self.disconnect(id),
            Err(Hangup::Misbehaved(reason)) => {
                self.journal
                    .say(format!("dropped a client: {}", String::from_iter(reason.escape_debug().take(200))));
                self.detach(id);
                self.clients.dismiss(id, &Reply::Error { reason });
            }
        }
    }

    /// Who a client is comes from the kernel, never from what it says.
    fn serve(&mut self, id: ClientId, request: Request) -> Result<(), String> {
        let Some(client) = self.clients.get_mut(id).filter(|client| !client.is_closing()) else {
            return Ok(());
        };
        let (is_opening, peer) = (request.opens_connection()?, client.peer);
        match (request, client.role) {
            (_, Role::Unknown) if !is_opening => {
                return Err("the first request must be join, attach or status".into());
            }
            (Request::Status { .. }, Role::Unknown) => {
                client.role = Role::Status;
                self.registry.cx.sampling.add_reader(id, self.registry.cx.now);
            }
            (Request::Gate { layout, name, process, .. }, Role::Unknown) => {
                self.connect_gate(id, peer, process, &name, layout)
            }
            (Request::Steer { name, action, .. }, Role::Unknown) => {
                let answer = self.registry.steer(peer, &name, action);
                self.clients.dismiss(
                    id,
                    &answer.map_or_else(|reason| Reply::Refused { reason }, |text| Reply::Notice { text }),
                );
            }
            // Every waking looks at the pages.
            (Request::Ring, Role::Gate(_)) => {}
            (request, role) if role == Role::Unknown || role == Role::Tenant && !is_opening => {
                client.role = Role::Tenant;
                self.registry.request(id, peer, request)?;
            }
            _ => return Err("join, attach and status each need a connection of their own".into()),
        }
        self.take_orders();
        Ok(())
    }

    /// A gate that is turned away stays open, and asks again later.
    fn connect_gate(
        &mut self,
        client: ClientId,
        peer: Peer,
        process: Option<Process>,
        name: &str,
        layout: u32,
    ) {
        let tenant =
            self.registry.tenant_of(peer, name).filter(|tenant| tenant.is_gated() && layout == LAYOUT);
        let tenant = tenant.filter(|it| process.is_none() || it.record.tree.is_container_of(peer.process));
        let peer = Peer { process: process.or(peer.process), ..peer };
        let Some((id, (page, descriptor))) = tenant.and_then(|it| Some((it.key.id, SharedPage::new().ok()?)))
        else {
            let reason = format!("this user has no tenant called {name:?} with a gate of layout {LAYOUT}");
            return self.clients.dismiss(client, &Reply::Error { reason });
        };
        page.memory.order(&self.registry.gate_connected(id, client, peer));
        self.gates.connect(id, client, page, peer.process, self.clock());
        self.clients.hand_over(client, Role::Gate(id), descriptor);
    }

    fn disconnect(&mut self, id: ClientId) {
        self.detach(id);
        self.clients.remove(id);
    }

    fn detach(&mut self, id: ClientId) {
        if let Some(gate) = self.gates.connections().iter().find(|it| it.client == id) {
            memory::read(gate, &mut self.registry);
            self.registry.gate_disconnected(gate.tenant, id);
        }
        self.gates.disconnect(id);
        self.registry.disconnected(id);
        self.take_orders();
        self.allowances.remove(&id);
    }

    /// Says whether anyone was answered.
    fn answer_status_requests(&mut self, now: Nanos) -> bool {
        let readers = self.registry.cx.sampling.take_readers(now);
        if readers.is_empty() {
            return false;
        }
        let status = self.registry.report().status(|tenant, status| TenantStatus {
            gate: self.gates.status(tenant.key.id),
            alerts: self.gates.alerts.of(tenant.key.id),
            ..status
        });
        let advice = self.gates.case_for_mps().filter(|_| !status.mps);
        let warnings = self.warnings.iter().chain(&status.warnings).chain(self.unstored.values());
        let warnings = warnings.cloned().chain(advice).collect();
        let reply = Reply::Status(Box::new(Status { device: self.device.clone(), warnings, ..status }));
        readers.into_iter().for_each(|id| self.clients.dismiss(id, &reply));
        true
    }

    fn wind_up(&mut self) -> Result<(), Error> {
        self.storage.remove("");
        self.closed = true;
        self.gates.open_all();
        self.await_driver()?;
        self.registry.resume_all();
        self.await_driver()?;
        let records = self.registry.records();
        for record in records.iter().filter(|record| record.frozen.is_some()) {
            self.journal.say(format!("{} stays suspended until there is room for it", record.name));
        }
        if records.is_empty() {
            self.storage.remove(".books");
        }
        Ok(())
    }

    fn await_driver(&mut self) -> Result<(), Error> {
        self.commit()?;
        while self.registry.tenants().all().any(|tenant| tenant.busy) {
            match self.threads.outcomes.recv_timeout(LAST_CALLS) {
                Ok(Outcome::Sampled(_)) => {}
                Ok(outcome) => self.take_outcome(outcome)?,
                Err(_) => break,
            }
        }
        self.commit()
    }
}

/// The driver starts threads of its own, which must not take these signals either.
fn take_signals() -> Result<SignalFd, Error> {
    let hangup = Some(Signal::SIGHUP).filter(|&signal| !process::is_ignored(signal));
    let stops: SigSet = [Signal::SIGTERM, Signal::SIGINT].into_iter().chain(hangup).collect();
    // A file that reaches its size limit is then a failed write, as on a full disk.
    (stops | Signal::SIGXFSZ).thread_block().doing("block signals")?;
    SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).doing("take signals")
}

fn failed(error: Error) -> GpuError {
    GpuError::Failed(error.to_string())
}

impl Gpu for Daemon {
    fn prepare(&mut self, setup: &Setup) -> Result<Card, GpuError> {
        if !setup.tenants.is_empty() {
            let reason = "the daemon launches no work: its tenants are programs that register".into();
            return Err(GpuError::Unsupported { tenant: None, reason });
        }
        self.origin = Instant::now();
        Ok(Card {
            turn: cotenant_core::Config::usual_turn(),
            name: self.device.clone().unwrap_or_else(|| "no device".into()),
            sms: SmCount::ZERO,
            free: self.registry.cx.rules.capacity,
            contexts: Bytes::ZERO,
            handover: HANDOVER,
            tenants: Vec::new(),
            warnings: self.warnings.clone(),
        })
    }

    fn submit(&mut self, command: &Command) -> Result<(), GpuError> {
        self.gates.command(command, self.registry.cx.now);
        self.registry.command(command.tenant(), command);
        self.take_orders();
        Ok(())
    }

    fn wait(&mut self, until: Nanos, events: &mut Vec<Event>) -> Result<Nanos, GpuError> {
        self.run_until(until).map_err(failed)?;
        events.append(&mut self.events);
        Ok(self.registry.cx.now)
    }

    fn is_closed(&self) -> bool {
        self.closed
    }

    fn finish(&mut self) -> Result<Findings, GpuError> {
        self.wind_up().map(|()| Findings::default()).map_err(failed)
    }
}
